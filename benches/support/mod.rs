//! A source and a sink of numbers, around the topology that a benchmark measures.

use std::ops::Range;
use std::time::{Duration, Instant};

use microburst::Stream;
use microburst::prelude::*;

/// An unoptimized build runs a benchmark only for its checks, so it does less.
pub(crate) const fn scaled(items: u64) -> u64 {
    if cfg!(debug_assertions) { items / 100 } else { items }
}

struct Numbers(Range<u64>);

impl Component for Numbers {
    type Output = u64;
}

impl Spout for Numbers {
    type Id = ();

    #[inline]
    fn next(&mut self, out: &mut SpoutEmitter<u64, ()>) -> Result<Next, Failure> {
        let Some(number) = self.0.next() else { return Ok(Next::Done) };
        out.emit_tracked(number, ())?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, _: Self::Id, _: FailReason) {}
}

/// Adds a bolt that emits each input `copies` times.
pub(crate) fn repeat(
    topology: &mut TopologyBuilder,
    id: &str,
    input: &Stream<u64>,
    copies: u32,
) -> Stream<u64> {
    let repeat =
        move |n: Input<u64>, out: &mut Emitter<u64>| Ok((0..copies).try_for_each(|_| out.emit(n))?);
    topology.bolt_fn(id, 1, repeat).shuffle_grouping(input).output()
}

/// Times `roots` messages through the bolts that `declare` adds, and checks that all were acked.
pub(crate) fn time(
    roots: u64,
    config: Config,
    declare: impl FnOnce(&mut TopologyBuilder, Stream<u64>),
) -> Duration {
    let mut topology = TopologyBuilder::new("bench");
    let numbers = topology.spout("numbers", 1, move |_| Numbers(0..roots)).output();
    declare(&mut topology, numbers);
    let topology = topology.build().unwrap();
    let began = Instant::now();
    let report = topology.run(config).unwrap();
    let elapsed = began.elapsed();
    assert_eq!(report.metrics.of("numbers").acked, roots);
    elapsed
}
