//! Our ring against rtrb and disruptor: 64 B messages between two cores, through as much memory on each side.

mod queues;

use std::hint::spin_loop;

use crate::harness::{Case, Size, millions_per_second, time_round_trips, time_stream};
use queues::{Disruptor, Ours};
pub(crate) use queues::{Queue, Rtrb};

pub(crate) const CASES: &[Case] = &[
    Case {
        name: "ring-64",
        peer_name: "rtrb or disruptor",
        unit: "M/s",
        ours: one_by_one::<Ours>,
        peer: |size| one_by_one::<Rtrb>(size).max(one_by_one::<Disruptor>(size)),
    },
    Case {
        name: "ring-64-batch",
        peer_name: "rtrb or disruptor",
        unit: "M/s",
        ours: batched::<Ours>,
        peer: |size| batched::<Rtrb>(size).max(batched::<Disruptor>(size)),
    },
    Case {
        name: "ring-rtt",
        peer_name: "rtrb or disruptor",
        unit: "ns",
        ours: round_trip::<Ours>,
        peer: |size| round_trip::<Rtrb>(size).min(round_trip::<Disruptor>(size)),
    },
];

const BATCH: usize = 256;

/// A cache line of bytes, all written. The first and last eight hold its number.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Message([u8; 64]);

impl Message {
    #[inline]
    pub(crate) fn new(number: u64) -> Self {
        let mut bytes = [0; 64];
        bytes.as_chunks_mut().0.fill(number.to_le_bytes());
        Self(bytes)
    }
}

#[inline]
fn number_of(message: &[u8; 64]) -> u64 {
    let [first, .., last] = message.as_chunks().0 else { unreachable!() };
    assert!(first == last);
    u64::from_le_bytes(*first)
}

/// Spins until `attempt` succeeds.
#[inline]
pub(crate) fn insist(mut attempt: impl FnMut() -> bool) {
    while !attempt() {
        spin_loop();
    }
}

/// Takes messages with `receive` until `total` have come, in order.
#[inline]
fn expect_all(total: u64, mut receive: impl FnMut(&mut u64)) {
    let mut next = 0;
    while next < total {
        let before = next;
        receive(&mut next);
        if next == before {
            spin_loop();
        }
    }
}

#[inline]
fn check(next: &mut u64, number: u64) {
    assert!(number == *next);
    *next += 1;
}

fn one_by_one<Q: Queue>(size: Size) -> f64 {
    let (total, (mut sender, mut receiver)) = (size.of(10_000_000), Q::ends());
    let elapsed = time_stream(
        move || expect_all(total, |next| Q::receive(&mut receiver, |it| check(next, it))),
        move || (0..total).for_each(|number| insist(|| Q::send(&mut sender, number))),
    );
    millions_per_second(total, elapsed)
}

fn batched<Q: Queue>(size: Size) -> f64 {
    let (total, (mut sender, mut receiver)) = (size.of(100_000) * BATCH as u64, Q::ends());
    let firsts = (0..total).step_by(BATCH);
    let elapsed = time_stream(
        move || expect_all(total, |next| Q::receive_batch(&mut receiver, |it| check(next, it))),
        move || firsts.for_each(|first| insist(|| Q::send_batch(&mut sender, first))),
    );
    millions_per_second(total, elapsed)
}

fn round_trip<Q: Queue>(size: Size) -> f64 {
    let ((mut there, mut arrived), (mut back, mut returned)) = (Q::ends(), Q::ends());
    let wait = |receiver: &mut Q::Receiver| {
        let mut received = None;
        insist(|| {
            Q::receive(receiver, |number| received = Some(number));
            received.is_some()
        });
        received.unwrap()
    };
    let ping = move |number| assert!(Q::send(&mut there, number) && wait(&mut returned) == number);
    let echo = move || assert!(Q::send(&mut back, wait(&mut arrived)));
    1e3 * time_round_trips(size.of(100_000), ping, echo)
}
