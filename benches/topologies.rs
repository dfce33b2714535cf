//! Whole acked topologies, by grouping and by number of tasks.

mod support;

use criterion::{BenchmarkId, Criterion, Throughput};
use microburst::prelude::*;

use support::{repeat, scaled, time};

/// Roots per iteration, enough to hide the start of a run.
const ROOTS: u64 = scaled(1_000_000);

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let mut group = criterion.benchmark_group("topologies");
    group.throughput(Throughput::Elements(ROOTS));
    let groupings =
        ["shuffle", "fields", "partial key", "all", "custom"].map(|grouping| (grouping, 2));
    for (grouping, tasks) in
        groupings.into_iter().chain([8, 32, 128, 1024].map(|tasks| ("fields", tasks)))
    {
        let declare = |topology: &mut TopologyBuilder, numbers| {
            let passed = repeat(topology, "pass", &numbers, 1);
            let sink = topology.bolt_fn("sink", tasks, |_: Input<u64>, _: &mut Emitter<()>| Ok(()));
            match grouping {
                "shuffle" => sink.shuffle_grouping(&passed),
                "fields" => sink.fields_grouping(&passed, WholeTuple),
                "partial key" => sink.partial_key_grouping(&passed, WholeTuple),
                "all" => sink.all_grouping(&passed),
                _ => sink.custom_grouping(&passed, |n, tasks, chosen| {
                    chosen.push(tasks[n.to_native() as usize % 2])
                }),
            };
        };
        group.bench_function(BenchmarkId::new(grouping, tasks), |bencher| {
            bencher.iter_custom(|iterations| time(iterations * ROOTS, Config::default(), declare));
        });
    }
    group.finish();
    criterion.final_summary();
}
