//! Two processes on one host: our shared memory against a bare ring and iceoryx2.
//!
//! The sender makes one call a message. Both ends are pinned, and both spin.

mod bare;
#[cfg(feature = "iceoryx")]
mod iceoryx;
mod ours;

use std::hint::spin_loop;
use std::time::Instant;

use crate::harness::{Case, Size, median_time, millions_per_second, pin};
use crate::partner::{Job, Seat, in_two_processes};
use bare::Bare;
#[cfg(feature = "iceoryx")]
use iceoryx::Iceoryx;
use ours::Ours;

const SMALL: usize = 64;
const LARGE: usize = 1 << 20;

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("shm-rtt", "µs", |size| run(size, "our-rtt"), ("bare ring", |size| run(size, "bare-rtt"))),
    Case::new("shm-64", "M/s", |size| run(size, "our-64"), ("bare ring", |size| run(size, "bare-64"))),
    #[cfg(feature = "iceoryx")]
    Case::new("shm-rtt-iceoryx", "µs", |size| run(size, "our-rtt"), ("iceoryx2", |size| run(size, "iceoryx-rtt"))),
    #[cfg(feature = "iceoryx")]
    Case::new("shm-1m", "GB/s", |size| run(size, "our-1m"), ("iceoryx2", |size| run(size, "iceoryx-1m"))),
    #[cfg(feature = "iceoryx")]
    Case::new("shm-1m-untouched", "µs", |size| run(size, "our-untouched"), ("iceoryx2", |size| run(size, "iceoryx-untouched"))),
];

pub(crate) const JOBS: &[Job] = &[
    Job { name: "our-rtt", run: round_trip::<Ours<SMALL>, SMALL> },
    Job { name: "our-64", run: small_stream::<Ours<SMALL>> },
    Job { name: "our-1m", run: large_stream::<Ours<LARGE>> },
    Job { name: "our-untouched", run: round_trip::<Ours<LARGE>, 8> },
    Job { name: "bare-rtt", run: round_trip::<Bare, SMALL> },
    Job { name: "bare-64", run: small_stream::<Bare> },
    #[cfg(feature = "iceoryx")]
    Job { name: "iceoryx-rtt", run: round_trip::<Iceoryx<SMALL>, SMALL> },
    #[cfg(feature = "iceoryx")]
    Job { name: "iceoryx-1m", run: large_stream::<Iceoryx<LARGE>> },
    #[cfg(feature = "iceoryx")]
    Job { name: "iceoryx-untouched", run: round_trip::<Iceoryx<LARGE>, 8> },
];

/// The first process has the figure.
fn run(size: Size, job: &str) -> f64 {
    in_two_processes(size, job)[0][0]
}

/// One process's end of a channel in each direction, for messages of one size.
trait Duplex {
    fn open(seat: &Seat) -> Self;

    /// Waits for room, and lets `write` fill the message.
    fn send(&mut self, write: impl FnOnce(&mut [u8]));

    /// Shows `read` some of the messages that have come, which may be none.
    fn receive(&mut self, read: impl FnMut(&[u8]));
}

/// Sends and checks numbered messages. Each of the first `TOUCHED` bytes is written, and summed.
struct Numbering<D, const TOUCHED: usize> {
    duplex: D,
    sent: u64,
    received: u64,
}

impl<D: Duplex, const TOUCHED: usize> Numbering<D, TOUCHED> {
    /// Returns once a message has gone each way, so that connecting is not timed.
    fn open(seat: &Seat) -> Self {
        // A library's own threads start before the pin, and so may run on either core.
        let mut end = Self { duplex: D::open(seat), sent: 0, received: 0 };
        pin(seat.process);
        if seat.process == 0 {
            end.ping()
        } else {
            end.echo()
        }
        end
    }

    #[inline]
    fn send(&mut self) {
        let word = self.sent.to_le_bytes();
        self.duplex.send(|message| message[..TOUCHED].as_chunks_mut().0.fill(word));
        self.sent += 1;
    }

    #[inline]
    fn receive(&mut self, count: u64) {
        let end = self.received + count;
        while self.received < end {
            let before = self.received;
            self.duplex.receive(|message| {
                let words =
                    message[..TOUCHED].as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
                assert!(words.sum::<u64>() == self.received * (TOUCHED / 8) as u64);
                self.received += 1;
            });
            if self.received == before {
                spin_loop();
            }
        }
    }

    fn ping(&mut self) {
        self.send();
        self.receive(1);
    }

    fn echo(&mut self) {
        self.receive(1);
        self.send();
    }
}

fn round_trip<D: Duplex, const TOUCHED: usize>(seat: &Seat) -> [f64; 2] {
    let (trips, mut end) = (seat.size.of(50_000), Numbering::<D, TOUCHED>::open(seat));
    if seat.process == 0 {
        return [median_time(trips, |_| end.ping()), 0.0];
    }
    (0..trips).for_each(|_| end.echo());
    [0.0; 2]
}

/// In millions of messages a second. The time ends when the receiver has said that it has them all.
fn stream<D: Duplex, const BYTES: usize>(seat: &Seat, messages: u64) -> f64 {
    let (messages, mut end) = (seat.size.of(messages), Numbering::<D, BYTES>::open(seat));
    let began = Instant::now();
    if seat.process == 0 {
        (0..messages).for_each(|_| end.send());
        end.receive(1);
    } else {
        end.receive(messages);
        end.send();
    }
    millions_per_second(messages, began.elapsed())
}

fn small_stream<D: Duplex>(seat: &Seat) -> [f64; 2] {
    [stream::<D, SMALL>(seat, 8_000_000), 0.0]
}

fn large_stream<D: Duplex>(seat: &Seat) -> [f64; 2] {
    [stream::<D, LARGE>(seat, 2_000) * LARGE as f64 / 1e3, 0.0]
}
