//! Makes byte streams and packet captures.

use std::net::SocketAddr;
use std::time::Duration;

use etherparse::{PacketBuilder, TcpHeader};
use microburst::transport::wire::{native, storm};
use microburst::transport::{Handshake, Protocol};

use crate::support::Sent;

pub(crate) const START_NS: u64 = 1_700_000_000_000_000_000;
pub(crate) const GAP_NS: u64 = 1_500_000;

pub(crate) fn storm_batch(messages: &[Sent]) -> Vec<u8> {
    let mut bytes = frames(Protocol::Storm, messages);
    storm::Control::EndOfBatch.encode(&mut bytes);
    bytes
}

pub(crate) fn frames(protocol: Protocol, messages: &[Sent]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (task, payload) in messages {
        protocol.encode_message(*task, payload, &mut bytes).unwrap();
    }
    bytes
}

pub(crate) fn native_greeting(topology: &str) -> Vec<u8> {
    let hello = native::Hello::new(1, 1, Duration::from_secs(1), Handshake::new(topology));
    let mut bytes = Vec::new();
    native::Control::Preamble.encode(&mut bytes);
    native::Control::Hello(Box::new(hello)).encode(&mut bytes);
    bytes
}

/// The IP packets of one client's stream.
pub(crate) struct Flow {
    client: SocketAddr,
    server: SocketAddr,
    first_seq: u32,
}

impl Flow {
    pub(crate) fn new(client: &str, server: &str, first_seq: u32) -> Self {
        Self { client: client.parse().unwrap(), server: server.parse().unwrap(), first_seq }
    }

    pub(crate) fn syn(&self) -> Vec<u8> {
        self.segment(u32::MAX as usize, &[], |tcp| tcp.syn = true)
    }

    pub(crate) fn fin(&self, offset: usize) -> Vec<u8> {
        self.segment(offset, &[], |tcp| tcp.fin = true)
    }

    pub(crate) fn data(&self, offset: usize, data: &[u8]) -> Vec<u8> {
        self.segment(offset, data, |tcp| tcp.psh = true)
    }

    /// A whole connection, in which each write is cut into segments of up to `size` bytes.
    pub(crate) fn conversation(&self, writes: &[Vec<u8>], size: usize) -> Vec<Vec<u8>> {
        let (mut packets, mut offset) = (vec![self.syn()], 0);
        for write in writes {
            let end = offset + write.len();
            for data in write.chunks(size) {
                packets
                    .push(self.segment(offset, data, |tcp| tcp.psh = offset + data.len() == end));
                offset += data.len();
            }
        }
        packets.push(self.fin(offset));
        packets
    }

    fn segment(&self, offset: usize, data: &[u8], flag: impl FnOnce(&mut TcpHeader)) -> Vec<u8> {
        let seq = self.first_seq.wrapping_add(offset as u32);
        let mut tcp = TcpHeader::new(self.client.port(), self.server.port(), seq, 1000);
        flag(&mut tcp);
        let ip = match (self.client, self.server) {
            (SocketAddr::V4(a), SocketAddr::V4(b)) => {
                PacketBuilder::ipv4(a.ip().octets(), b.ip().octets(), 64)
            }
            (SocketAddr::V6(a), SocketAddr::V6(b)) => {
                PacketBuilder::ipv6(a.ip().octets(), b.ip().octets(), 64)
            }
            _ => panic!("mixed address families"),
        };
        let mut packet = Vec::new();
        ip.tcp_header(tcp).write(&mut packet, data).unwrap();
        packet
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Format {
    pub(crate) pcapng: bool,
    pub(crate) big_endian: bool,
    pub(crate) nanos: bool,
    pub(crate) link: u16,
}

pub(crate) const PCAP: Format = Format { pcapng: false, big_endian: false, nanos: false, link: 1 };

impl Format {
    /// A capture of these IP packets, [`GAP_NS`] apart.
    pub(crate) fn file(self, packets: &[Vec<u8>]) -> Vec<u8> {
        let mut file = self.header();
        for (n, packet) in (0..).zip(packets) {
            let mut frame = self.frame(packet);
            let (len, per_second) =
                (frame.len() as u32, if self.nanos { 1_000_000_000 } else { 1_000_000 });
            let ticks = (START_NS + n * GAP_NS) / (1_000_000_000 / per_second);
            file.extend(if self.pcapng {
                frame.resize(frame.len().next_multiple_of(4), 0);
                self.block(
                    6,
                    &[self.words(&[0, (ticks >> 32) as u32, ticks as u32, len, len]), frame]
                        .concat(),
                )
            } else {
                let (seconds, fraction) = (ticks / per_second, ticks % per_second);
                [self.words(&[seconds as u32, fraction as u32, len, len]), frame].concat()
            });
        }
        file
    }

    fn header(self) -> Vec<u8> {
        if !self.pcapng {
            let magic = if self.nanos { 0xa1b2_3c4d } else { 0xa1b2_c3d4 };
            return self.words(&[magic, self.halves(2, 4), 0, 0, 65535, self.link.into()]);
        }
        let section = self.words(&[0x1a2b_3c4d, self.halves(1, 0), u32::MAX, u32::MAX]);
        let mut interface = self.words(&[self.halves(self.link, 0), 65535]);
        if self.nanos {
            interface.extend(self.words(&[self.halves(9, 1)]));
            interface.extend([9, 0, 0, 0, 0, 0, 0, 0]);
        }
        [self.block(0x0a0d_0d0a, &section), self.block(1, &interface)].concat()
    }

    fn frame(self, packet: &[u8]) -> Vec<u8> {
        let ether_type: &[u8] = if packet[0] >> 4 == 4 { &[0x08, 0x00] } else { &[0x86, 0xdd] };
        match self.link {
            0 => [&[2, 0, 0, 0], packet].concat(),
            // With a VLAN tag, and the padding that short frames get.
            1 => [&[0; 12][..], &[0x81, 0, 0, 5], ether_type, packet, &[0; 6]].concat(),
            113 => [&[0; 14], ether_type, packet].concat(),
            276 => [ether_type, &[0; 18], packet].concat(),
            _ => packet.to_vec(),
        }
    }

    fn block(self, kind: u32, body: &[u8]) -> Vec<u8> {
        let len = body.len() as u32 + 12;
        [&self.words(&[kind, len]), body, &self.words(&[len])].concat()
    }

    fn halves(self, first: u16, second: u16) -> u32 {
        let (high, low) = if self.big_endian { (first, second) } else { (second, first) };
        u32::from(high) << 16 | u32::from(low)
    }

    fn words(self, words: &[u32]) -> Vec<u8> {
        let bytes = if self.big_endian { u32::to_be_bytes } else { u32::to_le_bytes };
        words.iter().copied().flat_map(bytes).collect()
    }
}
