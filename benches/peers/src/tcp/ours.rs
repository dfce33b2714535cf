//! Our side of each case. Each thread has a context of its own, as two processes would.

use std::time::Duration;

use microburst_transport::{
    Batch, Bytes, Config, Driver, Handshake, IConnection, IContext, TcpContext,
};

use super::{LARGE, LARGE_WRITE, check, large_messages, numbered};
use crate::harness::{time_round_trips, time_stream};

/// One thread's context, with a connection in each direction.
struct End {
    context: TcpContext,
    incoming: Box<dyn IConnection>,
    outgoing: Box<dyn IConnection>,
    batch: Batch,
}

fn ends(driver: Driver) -> [End; 2] {
    let handshake = Handshake::new("peers");
    let mut config = Config::default();
    config.driver = driver;
    config.linger = Duration::ZERO;
    let bound = [(); 2].map(|()| {
        let mut context = TcpContext::new(config.clone()).unwrap();
        (context.bind(&handshake, 0).unwrap(), context)
    });
    let mut ports =
        Vec::from_iter(bound.iter().map(|(server, _)| server.local_addr().unwrap().port()));
    bound.map(|(incoming, mut context)| {
        let outgoing = context.connect(&handshake, "127.0.0.1", ports.pop().unwrap()).unwrap();
        End { context, incoming, outgoing, batch: Batch::new() }
    })
}

impl End {
    /// Gives each of `count` payloads to `check`, with its number.
    fn receive(&mut self, count: u64, check: impl Fn(&[u8], u64)) {
        let mut number = 0;
        while number < count {
            self.incoming.recv_batch(&mut self.batch, Duration::MAX).unwrap();
            for message in self.batch.iter() {
                check(message.payload, number);
                number += 1;
            }
        }
    }

    fn spin(&mut self) {
        while self.incoming.recv_batch(&mut self.batch, Duration::ZERO).unwrap() == 0 {
            while !self.context.drive(Duration::ZERO).unwrap() {}
        }
    }
}

pub(super) fn small(count: u64) -> Duration {
    let [mut receiver, mut sender] = ends(Driver::Background);
    time_stream(
        || receiver.receive(count, check),
        || (0..count).for_each(|number| sender.outgoing.send(1, &numbered(number)).unwrap()),
    )
}

pub(super) fn large(writes: u64) -> Duration {
    let [mut receiver, mut sender] = ends(Driver::Background);
    let source = Bytes::from(large_messages());
    let per_write = (LARGE_WRITE / LARGE) as u64;
    let check = |payload: &[u8], number| {
        assert!(payload.len() == LARGE && u64::from(payload[LARGE - 1]) == number % per_write);
    };
    let send = || {
        for payload in (0..writes).flat_map(|_| source.chunks(LARGE)) {
            sender.outgoing.send_bytes(1, source.slice_ref(payload)).unwrap();
        }
    };
    time_stream(|| receiver.receive(writes * per_write, check), send)
}

pub(super) fn spinning_round_trip(trips: u64) -> f64 {
    let [mut near, mut far] = ends(Driver::Caller);
    let ping = |number| {
        near.outgoing.send(1, &numbered(number)).unwrap();
        near.outgoing.try_flush().unwrap();
        near.spin();
        check(near.batch.get(0).unwrap().payload, number);
    };
    let echo = || {
        far.spin();
        far.outgoing.send(1, far.batch.get(0).unwrap().payload).unwrap();
        // The first answer may have to wait for its connection.
        far.outgoing.flush(Duration::MAX).unwrap();
    };
    time_round_trips(trips, ping, echo)
}

pub(super) fn round_trip(trips: u64) -> f64 {
    let [mut near, mut far] = ends(Driver::Background);
    let ping = |number| {
        near.outgoing.send(1, &numbered(number)).unwrap();
        check(&near.incoming.recv().unwrap().payload, number);
    };
    let echo = || far.outgoing.send(1, &far.incoming.recv().unwrap().payload).unwrap();
    time_round_trips(trips, ping, echo)
}
