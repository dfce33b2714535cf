//! Captures from networks with address translation, tunnels and several workers.

use etherparse::{IpNumber, PacketBuilder};

use crate::captures::inspect;
use crate::packets::{Flow, Format, PCAP, storm_batch};
use crate::support::{Scratch, Sent, numbered};

fn conversation(client: &str, server: &str, first_seq: u32, messages: &[Sent]) -> Vec<Vec<u8>> {
    let writes: Vec<_> = messages.chunks(5).map(storm_batch).collect();
    Flow::new(client, server, first_seq).conversation(&writes, 1000)
}

/// Each packet of the first, then the same of the second, and so on.
fn interleaved(views: &[Vec<Vec<u8>>]) -> Vec<Vec<u8>> {
    (0..views[0].len()).flat_map(|n| views.iter().map(move |view| view[n].clone())).collect()
}

#[test]
fn a_connection_that_is_seen_before_and_after_nat_is_read_once() {
    let (messages, outside) = (numbered(30), ("192.0.2.1:40000", "192.0.2.9:6700"));
    let translations: [&[_]; 5] = [
        &[("192.0.2.1:40000", "172.17.0.2:6700")],
        &[("172.17.0.1:51000", "192.0.2.9:6700")],
        &[("172.17.0.1:51000", "172.17.0.2:6700")],
        &[("172.17.0.1:51000", "172.17.0.2:7000")],
        &[("192.0.2.1:40000", "10.0.0.2:6700"), ("172.17.0.1:51000", "172.17.0.2:6700")],
    ];
    for inside in translations {
        let views = [outside].into_iter().chain(inside.iter().copied());
        let views: Vec<_> = views.map(|(from, to)| conversation(from, to, 7, &messages)).collect();
        let packets = interleaved(&views);
        for options in ["", " --port 6700"] {
            let found = inspect(&PCAP.file(&packets), options).ends(0, "passed over");
            assert_eq!(found.messages(), messages, "{inside:?}{options}");
        }
        // The capture begins between two sightings of the first data.
        let found = inspect(&PCAP.file(&packets[views.len() + 1..]), "").fails("mid-stream");
        assert!(
            messages.ends_with(&found.messages()) && found.messages().len() >= 25,
            "{inside:?}"
        );
    }
}

#[test]
fn two_clients_that_send_the_same_are_both_read() {
    let messages = numbered(5);
    let views = [("192.0.2.1:40000", 7), ("192.0.2.2:40000", 8)]
        .map(|(client, first_seq)| conversation(client, "192.0.2.9:6700", first_seq, &messages));
    assert_eq!(
        inspect(&PCAP.file(&interleaved(&views)), "").ok().messages(),
        vec![messages; 2].concat()
    );
}

#[test]
fn workers_that_share_a_port_are_named_and_one_is_picked_by_its_host() {
    let messages = numbered(20);
    let file = PCAP.file(&interleaved(&[
        conversation("10.0.0.2:41000", "10.0.0.1:6700", 1, &messages[..10]),
        conversation("10.0.0.1:42000", "10.0.0.2:6700", 2, &messages[10..]),
    ]));
    for options in ["", " --port 6700"] {
        inspect(&file, options)
            .fails("--host: data goes to port 6700 of 10.0.0.2 (164 bytes), 10.0.0.1 (154 bytes)");
    }
    let found = inspect(&file, " --host 10.0.0.2").ends(0, "4 of port 6700 at other addresses");
    assert_eq!(found.messages(), messages[10..]);
    assert_eq!(inspect(&file, " --host 10.0.0.1,10.0.0.2").ok().messages().len(), 20);
    inspect(&file, " --host 10.0.0.3 --port 6700")
        .fails("no TCP connection to port 6700 of 10.0.0.3");
}

fn in_ip(protocol: u8, parts: &[&[u8]]) -> Vec<u8> {
    let (builder, mut packet) =
        (PacketBuilder::ipv4([198, 51, 100, 1], [198, 51, 100, 2], 64), Vec::new());
    builder.write(&mut packet, IpNumber(protocol), &parts.concat()).unwrap();
    packet
}

fn in_udp(port: u16, parts: &[&[u8]]) -> Vec<u8> {
    let (builder, mut packet) = (PacketBuilder::ipv6([1; 16], [2; 16], 64), Vec::new());
    builder.udp(50_000, port).write(&mut packet, &parts.concat()).unwrap();
    packet
}

const ETHERNET: &[u8] = b"\x02\0\0\0\0\x01\x02\0\0\0\0\x02\x08\0";
const VXLAN: &[u8] = b"\x08\0\0\0\0\0\x2a\0";

#[test]
fn what_is_inside_a_tunnel_is_read_and_only_once_if_it_is_seen_outside_too() {
    type Wrap = fn(&[u8]) -> Vec<u8>;
    let tunnels: [(&str, Wrap); 10] = [
        ("VXLAN", |ip| in_udp(4789, &[VXLAN, ETHERNET, ip])),
        ("VXLAN with group policy", |ip| in_udp(8472, &[b"\x88\0\0\x07\0\0\x2a\0", ETHERNET, ip])),
        ("VXLAN on any port", |ip| in_udp(9999, &[VXLAN, ETHERNET, ip])),
        ("VXLAN-GPE", |ip| in_udp(4790, &[b"\x0c\0\0\x01\0\0\x2a\0", ip])),
        ("Geneve", |ip| in_udp(6081, &[b"\x02\0\x65\x58\0\0\x2a\0", &[9; 8], ETHERNET, ip])),
        ("GRE", |ip| in_ip(47, &[b"\0\0\x08\0", ip])),
        ("GRE with every option", |ip| in_ip(47, &[b"\xb0\0\x65\x58", &[9; 12], ETHERNET, ip])),
        ("ERSPAN", |ip| in_ip(47, &[b"\x10\0\x88\xbe", &[9; 12], ETHERNET, ip])),
        ("IP in IP", |ip| in_ip(4, &[ip])),
        ("three deep", |ip| in_ip(41, &[&in_udp(4789, &[VXLAN, ETHERNET, &in_ip(4, &[ip])])])),
    ];
    let messages = numbered(10);
    let plain = conversation("10.244.1.4:40001", "10.244.0.9:6700", 1, &messages);
    for (name, wrap) in tunnels {
        let wrapped: Vec<_> = plain.iter().map(|packet| wrap(packet)).collect();
        assert_eq!(inspect(&PCAP.file(&wrapped), "").ok().messages(), messages, "{name}");
        let both = inspect(&PCAP.file(&interleaved(&[wrapped, plain.clone()])), "");
        assert_eq!(both.ends(0, "2 seen before").messages(), messages, "{name}");
    }
}

#[test]
fn whatever_is_passed_over_is_counted_and_named() {
    let mut fragment = in_ip(6, &[&[0; 40]]);
    fragment[6] = 0x20;
    let others = [
        in_udp(51820, &[&[4; 40]]),
        in_ip(50, &[&[4; 40]]),
        in_udp(53, &[b"query"]),
        in_udp(53, &[b"again"]),
        in_ip(47, &[b"\0\0\x88\x47 MPLS"]),
        in_ip(132, &[b"SCTP"]),
        in_ip(6, &[b"cut"]),
        fragment,
    ];
    let account = "1 IP fragments; 1 encrypted in a tunnel (IPsec); 1 encrypted in a tunnel \
        (WireGuard); 1 in a tunnel that cannot be read (GRE); 2 UDP; 1 of IP protocol 132; 1 with a malformed";
    let raw = Format { link: 101, ..PCAP };
    inspect(&raw.file(&others), "")
        .fails(&format!("no TCP data; passed over 8 packets: {account}"));

    let ours = conversation("192.0.2.1:40000", "192.0.2.9:6700", 1, &numbered(5));
    let ssh = Flow::new("192.0.2.1:40001", "192.0.2.9:22", 9).conversation(&[b"SSH".into()], 9);
    inspect(&raw.file(&[&ours[..], &ssh, &others].concat()), "")
        .ends(0, &format!("passed over 11 packets: 3 of other TCP ports; {account}"));
}

#[test]
#[ignore = "needs unshare, ip, nft and tcpdump, and leave to make network namespaces"]
fn a_real_capture_through_nat_and_vxlan_gives_each_message_once() {
    let (scratch, messages) = (Scratch::new(), numbered(9000));
    scratch.write("sent.jsonl", crate::support::lines(&messages));
    scratch.write("capture.sh", include_str!("capture.sh"));
    // As root, tcpdump would insist on changing its user, and the namespace has only one.
    let unshare = "unshare --map-user=1 --map-group=1 --keep-caps --net --mount --pid --kill-child";
    scratch.shell(&format!("exec {unshare} bash capture.sh $0")).finish().ok();
    for (capture, remark) in [("any.pcap", "seen before"), ("underlay.pcap", "")] {
        let found =
            scratch.run(&format!("inspect {capture} --port 6700 --messages")).ends(0, remark);
        assert!(found.messages() == messages, "{capture}: {}", found.stderr);
    }
    let outside = scratch.run("inspect any.pcap --host 192.0.2.1 --messages").ok();
    assert!(outside.messages() == messages);
}
