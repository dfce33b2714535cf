//! The way down through a packet's headers, and through any tunnels, to its TCP segment.

use std::fmt;

use etherparse::{EtherType, IpNumber, LaxSlicedPacket, TransportSlice};
use pcap_parser::Linktype;

use super::file::Packet;
use super::segment::Segment;

/// An overlay inside an overlay is rare, and more than this is no real network's.
const MAX_TUNNELS: usize = 4;

/// VXLAN's registered port, and Linux's own, which Flannel and Cilium use.
const VXLAN_PORTS: [u16; 2] = [4789, 8472];
const VXLAN_GPE_PORT: u16 = 4790;
const GENEVE_PORT: u16 = 6081;
/// WireGuard's usual port, and those that Calico and Cilium give it.
const WIREGUARD_PORTS: [u16; 3] = [51820, 51821, 51871];
const IPSEC_PORT: u16 = 4500;

/// What a tunnel header says follows it, where that is not an ordinary EtherType.
const ETHERNET_FRAME: u16 = 0x6558;
const ERSPAN_2: u16 = 0x88be;

/// What a packet is, if it holds no TCP segment that can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Other {
    UnsupportedLink(i32),
    Fragment,
    Encrypted(&'static str),
    UnreadableTunnel(&'static str),
    Udp,
    Icmp,
    IpProtocol(u8),
    NotIp,
    Malformed,
}

impl fmt::Display for Other {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::UnsupportedLink(link) => write!(f, "link type {link}{}", link_name(link)),
            Self::Fragment => f.write_str("IP fragments"),
            Self::Encrypted(tunnel) => write!(f, "encrypted in a tunnel ({tunnel})"),
            Self::UnreadableTunnel(why) => write!(f, "in a tunnel that cannot be read ({why})"),
            Self::Udp => f.write_str("UDP"),
            Self::Icmp => f.write_str("ICMP"),
            Self::IpProtocol(number) => write!(f, "of IP protocol {number}"),
            Self::NotIp => f.write_str("not IP, such as ARP"),
            Self::Malformed => f.write_str("with a malformed or cut header"),
        }
    }
}

fn link_name(link: i32) -> &'static str {
    match link {
        9 => " (PPP)",
        10 => " (FDDI)",
        105 | 127 => " (802.11)",
        189 | 220 | 249 => " (USB)",
        239 => " (NFLOG)",
        252 => " (Wireshark's exported PDUs)",
        258 => " (PKTAP)",
        _ => "",
    }
}

type Layers<'a> = Result<LaxSlicedPacket<'a>, Other>;

pub(super) fn segment_of<'a>(packet: &Packet<'a>) -> Result<Segment<'a>, Other> {
    let mut layers = link(packet.link, packet.data)?;
    for _ in 0..=MAX_TUNNELS {
        match Segment::of(&layers, packet.time_ns) {
            Some(segment) => return Ok(segment),
            None => layers = unwrap_tunnel(&layers)?,
        }
    }
    Err(Other::UnreadableTunnel("nested too deeply"))
}

fn link(link: Linktype, data: &[u8]) -> Layers<'_> {
    match link {
        Linktype::ETHERNET => typed(ETHERNET_FRAME, data),
        Linktype::LINUX_SLL => typed(word(data, 14)?, after(data, 16)?),
        Linktype::LINUX_SLL2 => typed(word(data, 0)?, after(data, 20)?),
        Linktype::NULL | Linktype::LOOP => ip(after(data, 4)?),
        // 12 and 14 are what Linux and OpenBSD once wrote for raw IP.
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 | Linktype(12 | 14) => ip(data),
        other => Err(Other::UnsupportedLink(other.0)),
    }
}

fn unwrap_tunnel<'a>(outer: &LaxSlicedPacket<'a>) -> Layers<'a> {
    let Some(payload) = outer.ip_payload() else {
        return Err(if outer.stop_err.is_some() { Other::Malformed } else { Other::NotIp });
    };
    match (payload.ip_number, &outer.transport) {
        _ if payload.fragmented => Err(Other::Fragment),
        (_, Some(TransportSlice::Udp(udp))) => udp_tunnel(udp.destination_port(), udp.payload()),
        (IpNumber::IPV4 | IpNumber::IPV6, _) => ip(payload.payload),
        (IpNumber::GRE, _) => gre(payload.payload),
        (IpNumber::ENCAPSULATING_SECURITY_PAYLOAD, _) => Err(Other::Encrypted("IPsec")),
        (IpNumber::ICMP | IpNumber::IPV6_ICMP, _) => Err(Other::Icmp),
        (IpNumber::TCP | IpNumber::UDP, _) => Err(Other::Malformed),
        (other, _) => Err(Other::IpProtocol(other.0)),
    }
}

fn udp_tunnel(port: u16, data: &[u8]) -> Layers<'_> {
    match (port, data) {
        // RFC 8926: the version, then the length of the options in words of four bytes.
        (GENEVE_PORT, [first @ 0..0x40, ..]) => {
            typed(word(data, 2)?, after(data, 8 + 4 * usize::from(*first))?)
        }
        (GENEVE_PORT, _) => Err(Other::UnreadableTunnel("Geneve")),
        (VXLAN_GPE_PORT, [_, _, _, 1 | 2, ..]) => ip(after(data, 8)?),
        (VXLAN_GPE_PORT, [_, _, _, 0 | 3, ..]) => typed(ETHERNET_FRAME, after(data, 8)?),
        (VXLAN_GPE_PORT, _) => Err(Other::UnreadableTunnel("VXLAN-GPE")),
        _ if VXLAN_PORTS.contains(&port) => typed(ETHERNET_FRAME, after(data, 8)?),
        _ if WIREGUARD_PORTS.contains(&port) => Err(Other::Encrypted("WireGuard")),
        (IPSEC_PORT, _) => Err(Other::Encrypted("IPsec")),
        // VXLAN may use any port. There, only RFC 7348's exact header with IP inside is believed.
        (_, [0x08, 0, 0, 0, _, _, _, 0, frame @ ..]) => {
            typed(ETHERNET_FRAME, frame).ok().filter(|inner| inner.net.is_some()).ok_or(Other::Udp)
        }
        _ => Err(Other::Udp),
    }
}

/// RFC 2784 and 2890: a checksum, a key and a sequence number each take a word, if flagged.
fn gre(data: &[u8]) -> Layers<'_> {
    const CHECKSUM_KEY_SEQUENCE: u16 = 0xb000;
    const SEQUENCE: u16 = 0x1000;
    const ROUTING_OR_VERSION: u16 = 0x4007;
    let flags = word(data, 0)?;
    let inner = after(data, 4 + 4 * (flags & CHECKSUM_KEY_SEQUENCE).count_ones() as usize)?;
    match EtherType(word(data, 2)?) {
        _ if flags & ROUTING_OR_VERSION != 0 => Err(Other::UnreadableTunnel("GRE")),
        // A switch's mirror port. Its first type has no sequence numbers, and no header of its own.
        EtherType(ERSPAN_2) if flags & SEQUENCE == 0 => typed(ETHERNET_FRAME, inner),
        EtherType(ERSPAN_2) => typed(ETHERNET_FRAME, after(inner, 8)?),
        kind @ (EtherType::IPV4 | EtherType::IPV6 | EtherType(ETHERNET_FRAME)) => {
            typed(kind.0, inner)
        }
        _ => Err(Other::UnreadableTunnel("GRE")),
    }
}

fn typed(ether_type: u16, data: &[u8]) -> Layers<'_> {
    match ether_type {
        ETHERNET_FRAME => LaxSlicedPacket::from_ethernet(data).map_err(|_| Other::Malformed),
        other => Ok(LaxSlicedPacket::from_ether_type(EtherType(other), data)),
    }
}

fn ip(data: &[u8]) -> Layers<'_> {
    LaxSlicedPacket::from_ip(data).map_err(|_| Other::Malformed)
}

fn after(data: &[u8], header_len: usize) -> Result<&[u8], Other> {
    data.get(header_len..).ok_or(Other::Malformed)
}

fn word(data: &[u8], at: usize) -> Result<u16, Other> {
    after(data, at)?.first_chunk().copied().map(u16::from_be_bytes).ok_or(Other::Malformed)
}
