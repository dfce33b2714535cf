//! 1 KiB tuples from two sources to each of eight subscribers, four on each core.

use std::hint::{black_box, spin_loop};
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use microburst::prelude::*;

use super::THREADS;
use super::numbers::sum_below;
use super::sources::{Expected, Numbered, OneByOne, Run, share, sum};
use crate::harness::{Size, millions_per_second, on_two_cores};

const TUPLES: u64 = 640_000;
const SUBSCRIBERS: usize = 8;
const PAYLOADS_PER_ARC: usize = 32;
const WORDS: usize = 128;
const WORDS_PER_LINE: usize = 8;

type Payload = [u64; WORDS];

/// A word of each cache line.
#[inline]
fn digest<W: Copy + Into<u64>>(payload: &[W; WORDS]) -> u64 {
    sum(payload.as_chunks::<WORDS_PER_LINE>().0.iter().map(|line| line[0].into()))
}

impl Numbered for Payload {
    #[inline]
    fn new(number: u64) -> Self {
        [number; WORDS]
    }

    #[inline]
    fn digest(payload: &Self::Archived) -> u64 {
        digest(payload)
    }
}

fn expected_sum(tuples: u64) -> u64 {
    sum_below(tuples) * (SUBSCRIBERS * WORDS / WORDS_PER_LINE) as u64
}

pub(super) fn ours(size: Size) -> f64 {
    let (tuples, run) = (size.of(TUPLES), Run::begin());
    let mut topology = TopologyBuilder::new("fan-out");
    let source =
        move |task: &TaskContext| OneByOne::<Payload, true>::new(share(tuples, task.task_index()));
    let payloads = topology.spout("source", THREADS, source).output();
    for nth in 0..SUBSCRIBERS {
        topology
            .bolt(&format!("subscriber {nth}"), 1, run.sink::<false>())
            .shuffle_grouping(&payloads);
    }
    run.finish(topology, &Expected { tuples, acked: Some(tuples), sum: expected_sum(tuples) })
}

/// Each thread makes payloads, shares them with the other, and runs its subscribers on both threads' own.
pub(super) fn arcs(size: Size) -> f64 {
    let (tuples, began) = (size.of(TUPLES), Instant::now());
    let [(to_first, at_first), (to_second, at_second)] =
        [(); 2].map(|()| crossbeam_channel::bounded(4));
    let mut second = 0;
    let first = on_two_cores(
        || swap_arcs(share(tuples, 0), to_second, &at_first),
        || second = swap_arcs(share(tuples, 1), to_first, &at_second),
    );
    assert_eq!(first + second, expected_sum(tuples));
    millions_per_second(tuples, began.elapsed())
}

fn swap_arcs(
    numbers: std::ops::Range<u64>,
    there: Sender<Arc<[Payload]>>,
    here: &Receiver<Arc<[Payload]>>,
) -> u64 {
    let mut total = 0;
    let mut deliver = |payloads: Arc<[Payload]>| {
        for _ in 0..SUBSCRIBERS / THREADS {
            // Each subscriber reads for itself.
            total += sum(black_box(&payloads).iter().map(digest));
        }
    };
    for first in numbers.clone().step_by(PAYLOADS_PER_ARC) {
        let batch = first..numbers.end.min(first + PAYLOADS_PER_ARC as u64);
        let payloads: Arc<[Payload]> = batch.map(Payload::new).collect();
        while there.try_send(Arc::clone(&payloads)).is_err() {
            here.try_recv().map_or_else(|_| spin_loop(), &mut deliver);
        }
        deliver(payloads);
        here.try_iter().for_each(&mut deliver);
    }
    drop(there);
    here.iter().for_each(deliver);
    total
}
