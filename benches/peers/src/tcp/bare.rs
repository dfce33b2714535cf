//! Sockets with no framing: the limits that a transport can approach.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::{BUFFER, LARGE, SMALL, check, large_messages, numbered, socket_pair};
use crate::harness::{time_round_trips, time_stream};

pub(super) fn large(buffers: u64) -> Duration {
    let [mut sender, mut receiver] = socket_pair();
    let source = large_messages();
    let receive = || {
        let (mut buffer, mut total) = (vec![0; BUFFER], 0);
        while total < buffers as usize * BUFFER {
            let len = receiver.read(&mut buffer).unwrap();
            total += len;
            assert_eq!(usize::from(buffer[len - 1]), (total - 1) % BUFFER / LARGE);
        }
    };
    time_stream(receive, || (0..buffers).for_each(|_| sender.write_all(&source).unwrap()))
}

struct End {
    socket: TcpStream,
    poll: Poll,
    events: Events,
}

impl End {
    fn new(socket: std::net::TcpStream) -> Self {
        socket.set_nonblocking(true).unwrap();
        let (mut socket, poll) = (TcpStream::from_std(socket), Poll::new().unwrap());
        poll.registry().register(&mut socket, Token(0), Interest::READABLE).unwrap();
        Self { socket, poll, events: Events::with_capacity(1) }
    }

    /// One message is in flight, and one segment carries it, so one read gets it.
    fn spin(&mut self) -> [u8; SMALL] {
        let mut payload = [0; SMALL];
        loop {
            self.poll.poll(&mut self.events, Some(Duration::ZERO)).unwrap();
            if !self.events.is_empty() {
                match self.socket.read(&mut payload).map_err(|error| error.kind()) {
                    Ok(SMALL) => return payload,
                    other => assert_eq!(other, Err(ErrorKind::WouldBlock)),
                }
            }
        }
    }
}

pub(super) fn spinning_round_trip(trips: u64) -> f64 {
    let [mut near, mut far] = socket_pair().map(End::new);
    let ping = |number| {
        near.socket.write_all(&numbered(number)).unwrap();
        check(&near.spin(), number);
    };
    let echo = || {
        let payload = far.spin();
        far.socket.write_all(&payload).unwrap();
    };
    time_round_trips(trips, ping, echo)
}
