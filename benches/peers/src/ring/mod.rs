//! Our ring against rtrb and disruptor: 64 B messages between two cores, through as much memory on each side.

mod queues;

use std::hint::spin_loop;

use crate::harness::{Case, Size, insist, millions_per_second, time_round_trips, time_stream};
use queues::{Disruptor, Ours};
pub(crate) use queues::{Queue, Rtrb};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("ring-64", "M/s", one_by_one::<Ours>, ("rtrb or disruptor", |size| one_by_one::<Rtrb>(size).max(one_by_one::<Disruptor>(size)))),
    Case::new("ring-64-batch", "M/s", batched::<Ours>, ("rtrb or disruptor", |size| batched::<Rtrb>(size).max(batched::<Disruptor>(size)))),
    Case::new("ring-rtt", "ns", round_trip::<Ours>, ("rtrb or disruptor", |size| round_trip::<Rtrb>(size).min(round_trip::<Disruptor>(size)))),
];

const BATCH: usize = 256;

/// After taking fewer messages than this, our `drain` waits a moment for each that was missing, and so keeps
/// off the cache lines that are being written. The peers are given the same wait.
const GOOD_BATCH: u64 = 64;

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
    let mut last_taken = 0;
    let receive = move |next: &mut u64| {
        if !Q::WAITS_FOR_A_BATCH && last_taken > 1 {
            (last_taken..GOOD_BATCH).for_each(|_| spin_loop());
        }
        let before = *next;
        Q::receive_all(&mut receiver, |it| check(next, it));
        last_taken = *next - before;
    };
    let elapsed = time_stream(
        move || expect_all(total, receive),
        move || (0..total).for_each(|number| insist(|| Q::send(&mut sender, number))),
    );
    millions_per_second(total, elapsed)
}

fn batched<Q: Queue>(size: Size) -> f64 {
    let (total, (mut sender, mut receiver)) = (size.of(60_000) * BATCH as u64, Q::ends());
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
