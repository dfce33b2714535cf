//! Sockets with no framing, read in a spin with no epoll: the limits that a transport can approach.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::{BUFFER, LARGE, LARGE_WRITE, SMALL, check, large_messages, numbered, socket_pair};
use crate::harness::{time_round_trips, time_stream};

/// Reads a socket that does not block, until something has come.
fn spin(mut socket: &TcpStream, buffer: &mut [u8]) -> usize {
    loop {
        match socket.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => return outcome.ok().filter(|&len| len > 0).expect("the socket is open"),
        }
    }
}

pub(super) fn large(writes: u64) -> Duration {
    let [mut sender, receiver] = socket_pair();
    receiver.set_nonblocking(true).unwrap();
    let source = large_messages();
    let receive = || {
        let (mut buffer, mut total) = (vec![0; BUFFER], 0);
        while total < writes as usize * LARGE_WRITE {
            let len = spin(&receiver, &mut buffer);
            total += len;
            assert_eq!(usize::from(buffer[len - 1]), (total - 1) % LARGE_WRITE / LARGE);
        }
    };
    time_stream(receive, || (0..writes).for_each(|_| sender.write_all(&source).unwrap()))
}

pub(super) fn spinning_round_trip(trips: u64) -> f64 {
    let [mut near, mut far] = socket_pair();
    [&near, &far].iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
    // One message is in flight, and one segment carries it, so one read gets it.
    let receive = |socket: &TcpStream| {
        let mut payload = [0; SMALL];
        assert_eq!(spin(socket, &mut payload), SMALL);
        payload
    };
    let ping = |number| {
        near.write_all(&numbered(number)).unwrap();
        check(&receive(&near), number);
    };
    let echo = || {
        let payload = receive(&far);
        far.write_all(&payload).unwrap();
    };
    time_round_trips(trips, ping, echo)
}
