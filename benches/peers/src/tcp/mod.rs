//! The transport over loopback, against tokio, ZeroMQ and bare sockets.
//!
//! Each side has two pinned threads. Whatever threads a library adds may run on either core.

mod bare;
mod ours;
mod tokio;
mod zeromq;

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use crate::harness::{Case, Size, millions_per_second};

pub(crate) const CASES: &[Case] = &[
    Case {
        name: "tcp-64",
        peer_name: "tokio",
        unit: "M/s",
        ours: |size| rate(size.of(16_000_000), ours::small),
        peer: |size| rate(size.of(8_000_000), tokio::small),
    },
    Case {
        name: "tcp-64-zmq",
        peer_name: "ZeroMQ PUSH/PULL",
        unit: "M/s",
        ours: |size| rate(size.of(16_000_000), ours::small),
        peer: |size| rate(size.of(2_000_000), zeromq::small),
    },
    Case {
        name: "tcp-64k",
        peer_name: "raw TCP",
        unit: "GB/s",
        ours: |size| bandwidth(size, ours::large),
        peer: |size| bandwidth(size, bare::large),
    },
    Case {
        name: "tcp-rtt",
        peer_name: "mio busy-poll",
        unit: "µs",
        ours: |size| ours::spinning_round_trip(size.of(20_000)),
        peer: |size| bare::spinning_round_trip(size.of(20_000)),
    },
    Case {
        name: "tcp-rtt-zmq",
        peer_name: "ZeroMQ PAIR",
        unit: "µs",
        ours: |size| ours::round_trip(size.of(4_000)),
        peer: |size| zeromq::round_trip(size.of(4_000)),
    },
];

const SMALL: usize = 64;
const LARGE: usize = 64 << 10;
/// The peers' buffer size, and what the large messages are cut from.
const BUFFER: usize = 256 << 10;

fn rate(messages: u64, run: fn(u64) -> Duration) -> f64 {
    millions_per_second(messages, run(messages))
}

/// `run` sends the messages of a whole buffer so many times.
fn bandwidth(size: Size, run: fn(u64) -> Duration) -> f64 {
    let buffers = size.of(8_000);
    millions_per_second(buffers * BUFFER as u64, run(buffers)) / 1e3
}

fn numbered(number: u64) -> [u8; SMALL] {
    let mut payload = [0x5a; SMALL];
    payload[..8].copy_from_slice(&number.to_le_bytes());
    payload
}

fn check(payload: &[u8], number: u64) {
    assert!(payload.len() == SMALL && payload[..8] == number.to_le_bytes());
}

/// Each byte is the index of the large message that it is in.
fn large_messages() -> Vec<u8> {
    (0..BUFFER).map(|offset| (offset / LARGE) as u8).collect()
}

fn socket_pair() -> [TcpStream; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    [client, listener.accept().unwrap().0].map(|socket| {
        socket.set_nodelay(true).unwrap();
        socket
    })
}
