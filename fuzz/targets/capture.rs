//! Packet captures: the file formats from raw bytes, and reassembly from a script of segments.

#![no_main]

use etherparse::{PacketBuilder, TcpHeader};

const CLIENT: ([u8; 4], u16) = ([127, 0, 0, 1], 40_000);
const SERVER: ([u8; 4], u16) = ([127, 0, 0, 1], 6700);
/// The header of a pcap file of raw IP packets, and a pcapng section's.
const PCAP: [u32; 6] = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 101];
const PCAPNG: [u32; 7] = [0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, u32::MAX, u32::MAX, 28];

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Each segment is its flags, its distance from the last one's end, its length, and its data.
fn capture_of(mut script: &[u8]) -> Vec<u8> {
    let (mut file, mut seq, mut seconds) = (words(&PCAP), u32::MAX - 100, 0);
    while let [flags, distance, len, rest @ ..] = script {
        let data;
        (data, script) = rest.split_at(rest.len().min((*len).into()));
        let flag = |bit: u8| flags >> bit & 1 == 1;
        seq = seq.wrapping_add_signed(i32::from(*distance as i8) << if flag(7) { 24 } else { 0 });
        seconds += u32::from(flag(6));
        let (from, to) = if flag(0) { (SERVER, CLIENT) } else { (CLIENT, SERVER) };
        let mut tcp = TcpHeader::new(from.1, to.1, seq, 1000);
        (tcp.psh, tcp.syn, tcp.fin, tcp.rst) = (flag(1), flag(2), flag(3), flag(4));
        (tcp.ack, tcp.acknowledgment_number) = (true, seq);
        let mut packet = Vec::new();
        PacketBuilder::ipv4(from.0, to.0, 64).tcp_header(tcp).write(&mut packet, data).unwrap();
        let snapped = if flag(5) { data.len() / 2 } else { 0 };
        let captured = &packet[..packet.len() - snapped];
        file.extend(words(&[seconds, 0, captured.len() as u32, packet.len() as u32]));
        file.extend(captured);
        seq = seq.wrapping_add(data.len() as u32);
    }
    file
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let file = match (input.0 % 4, input.1) {
        (0, bytes) => bytes.into(),
        (1, bytes) => [&words(&PCAP[..5]), bytes].concat(),
        (2, bytes) => [&words(&PCAPNG), bytes].concat(),
        (_, script) => capture_of(script),
    };
    microburst_fuzz::read_capture(&file, SERVER.1);
});
