//! The TCP segment in a captured packet.

use std::net::{IpAddr, SocketAddr};

use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};

/// The sender and the receiver.
pub(super) type Ends = (SocketAddr, SocketAddr);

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

impl<'a> Segment<'a> {
    pub(super) fn ends(&self) -> Ends {
        (self.from, self.to)
    }

    /// `None` for a packet that is not TCP, or is an IP fragment.
    pub(super) fn of(sliced: &LaxSlicedPacket<'a>, time_ns: u64) -> Option<Self> {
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
