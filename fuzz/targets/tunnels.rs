//! Tunnels: any bytes inside a stack of them, and a real segment, which has to come out again.

#![no_main]

use etherparse::{IpNumber, PacketBuilder};
use microburst::transport::Protocol;
use microburst::transport::wire::storm;

const PORT: u16 = 6700;
const ETHERNET: &[u8] = b"\x02\0\0\0\0\x01\x02\0\0\0\0\x02\x08\0";

enum Carrier {
    Udp(u16),
    Ip(u8),
}

/// Each tunnel's carrier, its header, and the link header inside that.
const TUNNELS: [(Carrier, &[u8], &[u8]); 8] = [
    (Carrier::Udp(4789), b"\x08\0\0\0\0\0\x2a\0", ETHERNET),
    (Carrier::Udp(9999), b"\x08\0\0\0\0\0\x2a\0", ETHERNET),
    (Carrier::Udp(4790), b"\x0c\0\0\x01\0\0\x2a\0", b""),
    (Carrier::Udp(6081), b"\x01\0\x65\x58\0\0\x2a\0opts", ETHERNET),
    (Carrier::Ip(47), b"\0\0\x08\0", b""),
    (Carrier::Ip(47), b"\xb0\0\x65\x58csumkey_seq_", ETHERNET),
    (Carrier::Ip(47), b"\x10\0\x88\xbeseq_erspan__", ETHERNET),
    (Carrier::Ip(4), b"", b""),
];

fn carry(carrier: &Carrier, body: &[u8]) -> Vec<u8> {
    let (ip, mut packet) =
        (PacketBuilder::ipv4([198, 51, 100, 1], [198, 51, 100, 2], 64), Vec::new());
    match *carrier {
        Carrier::Udp(port) => ip.udp(50_000, port).write(&mut packet, body),
        Carrier::Ip(protocol) => ip.write(&mut packet, IpNumber(protocol), body),
    }
    .unwrap();
    packet
}

fn segment(payload: &[u8]) -> Vec<u8> {
    let (mut stream, mut packet) = (Vec::new(), Vec::new());
    Protocol::Storm.encode_message(1, payload, &mut stream).unwrap();
    storm::Control::EndOfBatch.encode(&mut stream);
    let tcp =
        PacketBuilder::ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64).tcp(40_000, PORT, 1, 1000).syn();
    tcp.write(&mut packet, &stream).unwrap();
    packet
}

/// The payloads in a capture of `packet` inside these tunnels.
fn read(tunnels: &[u8], packet: Vec<u8>) -> Vec<Vec<u8>> {
    let packet = tunnels.iter().fold(packet, |inner, &tunnel| {
        let (carrier, header, link) = &TUNNELS[usize::from(tunnel) % TUNNELS.len()];
        carry(carrier, &[header, *link, &inner].concat())
    });
    let len = packet.len() as u32;
    let headers =
        [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 101, 0, 0, len, len].map(u32::to_le_bytes);
    microburst_fuzz::read_capture(&[headers.as_flattened(), &packet].concat(), PORT)
}

libfuzzer_sys::fuzz_target!(|input: (u8, [u8; 6], &[u8])| {
    let (depth, tunnels, bytes) = input;
    let (stack, bytes) = (&tunnels[..usize::from(depth) % 6], &bytes[..bytes.len().min(10_000)]);
    read(stack, carry(&TUNNELS[usize::from(tunnels[5]) % TUNNELS.len()].0, bytes));
    let expected = if stack.len() <= 4 { vec![bytes] } else { vec![] };
    assert_eq!(read(stack, segment(bytes)), expected);
});
