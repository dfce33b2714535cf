//! Emitting and receiving a tuple on one thread, by its type, and validating one from outside.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{BenchmarkGroup, Criterion, Throughput, measurement::WallTime};
use microburst::prelude::*;
use microburst::{Retained, Tuple, values};

#[microburst::tuple]
#[derive(Clone)]
struct Trade {
    symbol: String,
    price: f64,
    lots: Vec<u32>,
}

struct Repeat<T>(T, u64);

impl<T: Tuple> Component for Repeat<T> {
    type Output = T;
}

impl<T: Tuple> Spout for Repeat<T> {
    type Id = ();

    fn next(&mut self, out: &mut SpoutEmitter<T, ()>) -> Result<Next, Failure> {
        let Some(left) = self.1.checked_sub(1) else { return Ok(Next::Done) };
        self.1 = left;
        out.emit(&self.0)?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, _: Self::Id, _: FailReason) {}
}

fn pass<T: Tuple + Clone + Send>(tuple: T, count: u64) -> Duration {
    let mut topology = TopologyBuilder::new("bench");
    let source = topology.spout("source", 1, move |_| Repeat(tuple.clone(), count)).output();
    let read = |tuple: Input<T>, _: &mut Emitter<()>| {
        black_box(&*tuple);
        Ok(())
    };
    topology.bolt_fn("sink", 1, read).global_grouping(&source);
    let began = Instant::now();
    let report = topology.build().unwrap().run(Config::default().executors(1)).unwrap();
    let elapsed = began.elapsed();
    assert_eq!(report.metrics.of("sink").executed, count);
    elapsed
}

fn measure<T: Tuple + Clone + Send>(group: &mut BenchmarkGroup<WallTime>, name: &str, tuple: T) {
    group.bench_function(format!("emit and read/{name}"), |bencher| {
        bencher.iter_custom(|count| pass(tuple.clone(), count));
    });
    let archive = Retained::<T>::new(&tuple).unwrap();
    let bytes = archive.as_input().archive_bytes();
    group.bench_function(format!("validate/{name}"), |bencher| {
        bencher.iter(|| Input::<T>::from_bytes(black_box(bytes)).unwrap());
    });
}

fn main() {
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    let mut group = criterion.benchmark_group("serialization");
    group.throughput(Throughput::Elements(1));
    measure(&mut group, "u64", 7u64);
    measure(&mut group, "word", String::from("burst"));
    measure(
        &mut group,
        "struct",
        Trade { symbol: "a longer symbol".into(), price: 1.5, lots: vec![1; 4] },
    );
    measure(&mut group, "values", values!["burst", 7i64, 1.5]);
    for bytes in [8, 64, 1 << 10, 16 << 10, 128 << 10, 1 << 20] {
        measure(&mut group, &format!("{bytes} B"), vec![0u8; bytes]);
    }
    group.finish();
    criterion.final_summary();
}
