//! Packet captures.

use microburst::transport::Protocol;

use crate::packets::{Flow, Format, GAP_NS, PCAP, START_NS, frames, native_greeting, storm_batch};
use crate::support::{Outcome, Scratch, Sent, numbered};

fn flow() -> Flow {
    Flow::new("192.0.2.1:40000", "192.0.2.9:6700", u32::MAX - 100)
}

pub(crate) fn inspect(file: &[u8], options: &str) -> Outcome {
    let scratch = Scratch::new();
    scratch.write("capture", file);
    scratch.run(&format!("inspect capture --messages{options}"))
}

/// What a client writes: ten messages at a time, after its greeting if it has one.
fn writes(protocol: Protocol, messages: &[Sent]) -> Vec<Vec<u8>> {
    match protocol {
        Protocol::Storm => messages.chunks(10).map(storm_batch).collect(),
        _ => [native_greeting("t")]
            .into_iter()
            .chain(messages.chunks(10).map(|batch| frames(protocol, batch)))
            .collect(),
    }
}

#[test]
fn every_format_byte_order_time_unit_and_link_type_reads_alike() {
    let messages = numbered(20);
    let packets = flow().conversation(&writes(Protocol::Storm, &messages), 1000);
    for link in [0, 1, 101, 113, 276] {
        for bits in 0..8 {
            let format = Format {
                link,
                pcapng: bits & 1 > 0,
                big_endian: bits & 2 > 0,
                nanos: bits & 4 > 0,
            };
            let found = inspect(&format.file(&packets), "").ok();
            assert_eq!(found.messages(), messages, "{format:?}");
            assert_eq!(found.json_lines()[19]["time_ns"], START_NS + 2 * GAP_NS, "{format:?}");
        }
    }
}

#[test]
fn a_pcapng_file_may_have_sections_of_different_kinds() {
    let (messages, pcapng) = (numbered(20), Format { pcapng: true, ..PCAP });
    let packets = flow().conversation(&writes(Protocol::Storm, &messages), 1000);
    let second = Format { big_endian: true, link: 276, ..pcapng };
    let file = [pcapng.file(&packets[..2]), second.file(&packets[2..])].concat();
    assert_eq!(inspect(&file, "").ok().messages(), messages);
}

#[test]
fn a_capture_that_gives_nothing_says_why() {
    let packets = flow().conversation(&writes(Protocol::Storm, &numbered(5)), 1000);
    for pcapng in [false, true] {
        let format = Format { pcapng, ..PCAP };
        for options in ["", " --port 6700"] {
            inspect(&Format { link: 105, ..format }.file(&packets), options)
                .fails("link type 105 (802.11) is not supported");
        }
        inspect(&format.file(&[]), "").fails("holds no TCP data");
        inspect(&format.file(&packets), " --port 1").fails("no TCP connection to port 1");
    }
}

#[test]
fn disordered_segments_of_several_connections_are_put_together() {
    let mut random = fastrand::Rng::with_seed(4);
    let clients = [
        (flow(), Protocol::Storm),
        (Flow::new("192.0.2.2:40000", "192.0.2.9:6700", 7), Protocol::Native),
        (Flow::new("[2001:db8::1]:40000", "[2001:db8::9]:6700", 1 << 31), Protocol::Native),
    ];
    let messages = numbered(100);
    let mut packets: Vec<_> = clients.iter().map(|(flow, _)| flow.syn()).collect();
    for (flow, protocol) in &clients {
        let stream = writes(*protocol, &messages).concat();
        packets.extend(flow.conversation(std::slice::from_ref(&stream), 37));
        for at in (0..30).map(|_| random.usize(..stream.len() - 90)) {
            packets.push(flow.data(at, &stream[at..at + 90]));
        }
    }
    random.shuffle(&mut packets[clients.len()..]);
    // The first client's ports, used again.
    let again = Flow::new("192.0.2.1:40000", "192.0.2.9:6700", 5000);
    packets.extend(again.conversation(&writes(Protocol::Storm, &messages), 500));

    let found = inspect(&PCAP.file(&packets), "").ok();
    for connection in 1..=4 {
        let all = found.messages().into_iter().zip(found.json_lines());
        let own =
            all.filter(|(_, line)| line["connection"] == connection).map(|(message, _)| message);
        assert_eq!(own.collect::<Vec<_>>(), messages, "connection {connection}");
    }
}

#[test]
fn a_gap_is_reported_and_reading_goes_on_behind_it() {
    let messages = numbered(40);
    for (protocol, lost, whole, gap) in [
        (Protocol::Storm, 4, 13, "50 bytes at offset 202"),
        (Protocol::Native, 10, 11, "50 bytes at offset 426"),
    ] {
        let mut packets = flow().conversation(&writes(protocol, &messages), 50);
        packets.remove(if protocol == Protocol::Storm { lost + 2 } else { lost + 1 });
        let found = inspect(&PCAP.file(&packets), "")
            .fails(&format!("client 192.0.2.1:40000: a gap of {gap}"));
        assert_eq!(found.messages(), [&messages[..whole], &messages[20..]].concat());
    }
}

#[test]
fn a_lost_last_segment_is_a_gap_too() {
    let messages = numbered(20);
    let mut packets = flow().conversation(&writes(Protocol::Storm, &messages), 1000);
    packets.remove(2);
    let found = inspect(&PCAP.file(&packets), "").fails("a gap of 162 bytes at offset 152");
    assert_eq!(found.messages(), messages[..10]);
}

#[test]
fn a_capture_that_starts_mid_stream_is_reported_and_read_from_the_next_write() {
    let messages = numbered(30);
    for protocol in [Protocol::Storm, Protocol::Native] {
        let packets = flow().conversation(&writes(protocol, &messages), 50);
        let found = inspect(&PCAP.file(&packets[4..]), " --port 6700").fails("starts mid-stream");
        assert_eq!(found.messages(), messages[10..]);
    }
}

#[test]
fn a_short_snapshot_length_is_named() {
    let mut packets = flow().conversation(&writes(Protocol::Storm, &numbered(20)), 1000);
    packets.iter_mut().for_each(|packet| packet.truncate(96));
    inspect(&Format { link: 101, ..PCAP }.file(&packets), "").fails("capture with -s 0");
}

#[test]
fn a_file_that_is_cut_short_gives_its_whole_packets_and_the_offset() {
    let messages = numbered(20);
    let packets = flow().conversation(&writes(Protocol::Storm, &messages), 1000);
    for format in [PCAP, Format { pcapng: true, ..PCAP }] {
        let intact = format.file(&packets[..2]).len();
        let found = inspect(&format.file(&packets)[..intact + 100], "");
        assert_eq!(
            found.fails(&format!("intact up to offset {intact}")).messages(),
            messages[..10]
        );
    }
}

#[test]
fn the_port_is_asked_for_only_when_several_workers_were_captured() {
    let (messages, server) =
        (numbered(20), |port| Flow::new("192.0.2.1:40001", &format!("192.0.2.9:{port}"), 1));
    let mut packets = flow().conversation(&writes(Protocol::Storm, &messages), 1000);
    packets.extend(server(22).conversation(&[b"SSH-2.0\r\n".into()], 1000));
    assert_eq!(inspect(&PCAP.file(&packets), "").ok().messages(), messages);

    packets.extend(server(6701).conversation(&writes(Protocol::Native, &messages[..1]), 1000));
    inspect(&PCAP.file(&packets), "")
        .fails("pick the server with --port: data goes to 6700 (314 bytes), 6701");
    assert_eq!(inspect(&PCAP.file(&packets), " --port 6701").ok().messages(), messages[..1]);
}

#[test]
fn random_damage_never_crashes_the_reader() {
    let mut random = fastrand::Rng::with_seed(9);
    for round in 0..60 {
        let protocol = [Protocol::Storm, Protocol::Native][round % 2];
        let packets = flow().conversation(&writes(protocol, &numbered(20)), 60);
        let mut file = Format { pcapng: round % 4 > 1, ..PCAP }.file(&packets);
        let len = file.len();
        (0..8).for_each(|_| file[random.usize(4..len)] = random.u8(..));
        let outcome = inspect(&file, " --port 6700");
        assert!(matches!(outcome.status, Some(0 | 1)), "round {round}: {}", outcome.stderr);
    }
}
