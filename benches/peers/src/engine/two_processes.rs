//! Word count in two processes. Each answers with the words that it counted, and its time from when it was
//! connected.

use std::time::Duration;

use microburst::Cluster;
use microburst_transport::SharedMemory;

use super::text::{Table, Text};
use super::{timely_words, words};
use crate::harness::{Size, millions_per_second};
use crate::partner::{Job, Seat, in_two_processes};

pub(crate) const JOBS: &[Job] = &[
    Job { name: "text", run: |seat| [Text::of(seat.size).words() as f64, 0.0] },
    Job { name: "tcp", run: |seat| ours(seat, SharedMemory::Off, false) },
    Job { name: "tcp-acked", run: |seat| ours(seat, SharedMemory::Off, true) },
    Job { name: "shm-acked", run: |seat| ours(seat, SharedMemory::Required, true) },
    Job { name: "timely", run: |seat| answer(seat, timely_words::as_process(seat)) },
];

fn ours(seat: &Seat, shared_memory: SharedMemory, acks: bool) -> [f64; 2] {
    let cluster = Cluster::new(seat.process, &seat.addresses).shared_memory(shared_memory);
    answer(seat, words::as_process(Text::of(seat.size), cluster, acks))
}

fn answer(seat: &Seat, (table, elapsed): (Table, Duration)) -> [f64; 2] {
    [Text::of(seat.size).check_part(&table) as f64, elapsed.as_secs_f64()]
}

/// The longer of the two processes' times counts.
pub(super) fn rate(size: Size, job: &str) -> f64 {
    let [[total, _], _] = in_two_processes(size, "text");
    let [[first, first_time], [second, second_time]] = in_two_processes(size, job);
    assert_eq!(first + second, total);
    millions_per_second(total as u64, Duration::from_secs_f64(first_time.max(second_time)))
}
