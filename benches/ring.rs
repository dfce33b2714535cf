//! The ring between two threads, by record size and by records per publication.

use std::hint::spin_loop;
use std::thread;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput};
use microburst::transport::ring::{self, PeekError};

fn transfer(records: u64, len: usize, batch: u64) -> Duration {
    let (mut producer, mut consumer) = ring::new(256 << 10);
    let began = Instant::now();
    let writer = thread::spawn(move || {
        let record = vec![1; len];
        for nth in 1..=records {
            while producer.push(&record).is_err() {
                producer.publish();
                spin_loop();
            }
            if nth & (batch - 1) == 0 {
                producer.publish();
            }
        }
    });
    let mut received = 0;
    loop {
        match consumer.peek() {
            Ok(record) => received += u64::from(record[len - 1]),
            Err(PeekError::Empty) => consumer.release(),
            Err(PeekError::Closed) => break,
        }
        consumer.advance();
        if received & (batch - 1) == 0 {
            consumer.release();
        }
    }
    let elapsed = began.elapsed();
    writer.join().unwrap();
    assert_eq!(received, records);
    elapsed
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("ring");
    group.throughput(Throughput::Elements(1));
    for (len, batch) in [(8, 256), (64, 1), (64, 256), (4096, 1)] {
        group.bench_function(BenchmarkId::new(format!("{len} B, batches of"), batch), |bencher| {
            bencher.iter_custom(|records| transfer(records, len, batch));
        });
    }
    group.finish();
    criterion.final_summary();
}
