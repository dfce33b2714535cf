//! What tuple trees cost, per root, as they grow deeper, wider and more numerous.

mod support;

use criterion::{BenchmarkId, Criterion, Throughput};
use microburst::prelude::*;

use support::{repeat, scaled, time};

/// Roots per iteration, enough to hide the start of a run.
const ROOTS: u64 = scaled(100_000);
const HELD_ROOTS: u64 = scaled(2_000_000);

/// Keeps its receipts until it is told to flush, so that as many roots are pending as are allowed.
struct Hold(Vec<DetachedReceipt>);

impl Component for Hold {
    type Output = ();

    fn flush(&mut self, _: &mut Emitter<()>) -> Result<(), Failure> {
        self.0.drain(..).for_each(DetachedReceipt::ack);
        Ok(())
    }
}

impl Bolt<u64> for Hold {
    fn execute(
        &mut self,
        _: Input<u64>,
        receipt: Receipt,
        _: &mut Emitter<()>,
    ) -> Result<(), Failure> {
        self.0.push(receipt.detach());
        Ok(())
    }
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let mut group = criterion.benchmark_group("acking");
    group.throughput(Throughput::Elements(ROOTS));
    let mut measure = |id: BenchmarkId, config: Config, depth: usize, fan_out: u32| {
        group.bench_function(id, |bencher| {
            bencher.iter_custom(|iterations| {
                time(iterations * ROOTS, config.clone(), |topology, numbers| {
                    let first = repeat(topology, "0", &numbers, fan_out);
                    let last = (1..depth)
                        .fold(first, |input, nth| repeat(topology, &nth.to_string(), &input, 1));
                    repeat(topology, "sink", &last, 0);
                })
            });
        });
    };
    for acks in [false, true] {
        measure(BenchmarkId::new("acks", acks), Config::default().acks(acks), 1, 1);
    }
    for depth in [2, 8] {
        measure(BenchmarkId::new("depth", depth), Config::default(), depth, 1);
    }
    for fan_out in [10, 100] {
        measure(BenchmarkId::new("fan-out", fan_out), Config::default(), 1, fan_out);
    }
    for pending in [1, 100] {
        measure(
            BenchmarkId::new("max pending", pending),
            Config::default().max_pending(pending),
            1,
            1,
        );
    }
    for pending in [1_000, 30_000, 1_000_000] {
        group.throughput(Throughput::Elements(HELD_ROOTS));
        group.bench_function(BenchmarkId::new("held", pending), |bencher| {
            let config = Config::default().max_pending(pending).max_detached(pending as u64);
            bencher.iter_custom(|iterations| {
                time(iterations * HELD_ROOTS, config.clone(), |topology, numbers| {
                    topology.bolt("hold", 1, |_| Hold(Vec::new())).shuffle_grouping(&numbers);
                })
            });
        });
    }
    group.finish();
    criterion.final_summary();
}
