//! The TCP segment in a captured packet.

use std::net::{IpAddr, SocketAddr};

use etherparse::{EtherType, LaxNetSlice, LaxSlicedPacket, TransportSlice};
use pcap_parser::Linktype;

use super::file::Packet;

pub(super) struct Segment<'a> {
    pub(super) time_ns: u64,
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
    pub(super) seq: u32,
    pub(super) ack: Option<u32>,
    pub(super) syn: bool,
    pub(super) fin: bool,
    pub(super) reset: bool,
    /// Set where one of the sender's writes ended.
    pub(super) push: bool,
    /// Whether the capture's snapshot length cut `data` short.
    pub(super) snapped: bool,
    pub(super) data: &'a [u8],
}

#[derive(Debug, thiserror::Error)]
#[error("link type {} is not supported; these are: Ethernet, Linux cooked, loopback and raw IP", link_name(*.0))]
pub(super) struct UnsupportedLink(pub(super) Linktype);

fn link_name(link: Linktype) -> String {
    let name = match link.0 {
        9 => "PPP",
        10 => "FDDI",
        105 | 127 => "802.11",
        189 | 220 | 249 => "USB",
        239 => "NFLOG",
        252 => "Wireshark's exported PDUs",
        258 => "PKTAP",
        other => return other.to_string(),
    };
    format!("{} ({name})", link.0)
}

impl<'a> Segment<'a> {
    /// `None` for a packet that is not TCP, or is an IP fragment.
    pub(super) fn of(packet: &Packet<'a>) -> Result<Option<Self>, UnsupportedLink> {
        let data = packet.data;
        let ip_at = |start: usize| LaxSlicedPacket::from_ip(data.get(start..)?).ok();
        let cooked = |type_at: usize, start: usize| {
            let ether_type = u16::from_be_bytes(*data.get(type_at..)?.first_chunk()?);
            Some(LaxSlicedPacket::from_ether_type(EtherType(ether_type), data.get(start..)?))
        };
        let sliced = match packet.link {
            Linktype::ETHERNET => LaxSlicedPacket::from_ethernet(data).ok(),
            Linktype::LINUX_SLL => cooked(14, 16),
            Linktype::LINUX_SLL2 => cooked(0, 20),
            Linktype::NULL | Linktype::LOOP => ip_at(4),
            // 12 and 14 are what Linux and OpenBSD once wrote for raw IP.
            Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 | Linktype(12 | 14) => ip_at(0),
            other => return Err(UnsupportedLink(other)),
        };
        Ok(sliced.and_then(|sliced| Self::from_layers(&sliced, packet.time_ns)))
    }

    fn from_layers(sliced: &LaxSlicedPacket<'a>, time_ns: u64) -> Option<Self> {
        let Some(TransportSlice::Tcp(tcp)) = &sliced.transport else {
            return None;
        };
        let (from, to): (IpAddr, IpAddr) = match sliced.net.as_ref()? {
            LaxNetSlice::Ipv4(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            LaxNetSlice::Ipv6(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            LaxNetSlice::Arp(_) => return None,
        };
        Some(Self {
            time_ns,
            from: (from, tcp.source_port()).into(),
            to: (to, tcp.destination_port()).into(),
            seq: tcp.sequence_number(),
            ack: tcp.ack().then(|| tcp.acknowledgment_number()),
            syn: tcp.syn(),
            fin: tcp.fin(),
            reset: tcp.rst(),
            push: tcp.psh(),
            snapped: sliced.ip_payload()?.incomplete,
            // What a reset carries is a diagnostic, and no part of the stream.
            data: if tcp.rst() { &[] } else { tcp.payload() },
        })
    }
}
