//! The acked spout against a bare rdkafka poll loop, on one topic of a broker that this starts.
//!
//! Each run is a process of its own, so that its peak memory can be told. It is timed from before
//! its client exists until its last record is processed, and for the spout, acked and saved.

#[allow(dead_code, reason = "the tests share this file")]
#[path = "../tests/store/server.rs"]
mod server;

use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs};

use microburst::kafka::{KafkaSpout, Progress, RawScheme, SpoutConfig, StaticHosts};
use microburst::prelude::*;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const TOPIC: &str = "numbers";
const PARTITIONS: i32 = 4;
const RECORDS: u64 = 5_000_000;
const RECORD_BYTES: usize = 64;
const PAIRS: usize = 7;

fn number_in(value: &[u8]) -> u64 {
    u64::from_le_bytes(*value.first_chunk().unwrap())
}

fn bare(broker: &str) -> u64 {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", broker)
        .set("group.id", "bare")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        // As the spout sets them. With librdkafka's defaults this loop would mostly be idle.
        .set("fetch.queue.backoff.ms", "5")
        .set("fetch.wait.max.ms", "100")
        .set("check.crcs", "true")
        .create()
        .unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range(TOPIC, 0, PARTITIONS - 1);
    partitions.set_all_offsets(Offset::Offset(0)).unwrap();
    consumer.assign(&partitions).unwrap();
    let records = consumer.iter().take(RECORDS as usize);
    let sum = records.map(|record| number_in(record.unwrap().payload().unwrap())).sum();
    // Closing is not part of the loop.
    std::mem::forget(consumer);
    sum
}

fn spout(broker: &str) -> u64 {
    static TOTAL: AtomicU64 = AtomicU64::new(0);

    struct Sum(u64);

    impl Component for Sum {
        type Output = ();

        fn finish(&mut self, _: &mut Emitter<()>) -> Result<(), Failure> {
            TOTAL.fetch_add(self.0, Ordering::Relaxed);
            Ok(())
        }
    }

    impl BasicBolt<Vec<u8>> for Sum {
        fn execute(&mut self, value: Input<Vec<u8>>, _: &mut Emitter<()>) -> Result<(), Failure> {
            self.0 += number_in(&value);
            Ok(())
        }
    }

    let state = tempfile::tempdir().unwrap();
    let mut config = SpoutConfig::new(StaticHosts::new([broker]), TOPIC, "bench");
    (config.progress, config.until_caught_up) = (Progress::File(state.path().into()), true);
    let mut topology = TopologyBuilder::new("bench");
    let records = topology.spout("kafka", 1, move |_| KafkaSpout::with_scheme(&config, RawScheme));
    let records = records.output();
    topology.bolt("sum", 1, |_| Sum(0)).shuffle_grouping(&records);
    topology.build().unwrap().run(Config::default()).unwrap();
    TOTAL.load(Ordering::Relaxed)
}

fn fill(broker: &str) {
    let mut settings = ClientConfig::new();
    let producer: BaseProducer = settings.set("bootstrap.servers", broker).create().unwrap();
    let mut value = [b'x'; RECORD_BYTES];
    for number in 0..RECORDS {
        value[..8].copy_from_slice(&number.to_le_bytes());
        let partition = (number % PARTITIONS as u64) as i32;
        let record = || BaseRecord::<(), _>::to(TOPIC).partition(partition).payload(&value);
        while producer.send(record()).is_err() {
            producer.poll(Duration::from_millis(5));
        }
    }
    producer.flush(server::PATIENCE).unwrap();
}

/// In the child: prints millions of records a second, and peak resident MiB where Linux tells it.
fn report(read: fn(&str) -> u64, broker: &str) {
    let started = Instant::now();
    assert_eq!(read(broker), RECORDS * (RECORDS - 1) / 2);
    let rate = RECORDS as f64 / started.elapsed().as_secs_f64() / 1e6;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak =
        status.split("VmHWM:").nth(1).and_then(|it| it.split_whitespace().next()?.parse().ok());
    println!("{rate} {}", peak.unwrap_or(f64::NAN) / 1024.0);
}

fn measure(side: &str, broker: &str) -> (f64, f64) {
    let output = Command::new(env::current_exe().unwrap()).args([side, broker]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let output = String::from_utf8(output.stdout).unwrap();
    let (rate, memory) = output.trim().split_once(' ').unwrap();
    (rate.parse().unwrap(), memory.parse().unwrap())
}

fn compare() {
    let mut kafka = server::Server::new("kafka");
    kafka.start(&[format!("num.partitions={PARTITIONS}")]);
    let broker = kafka.address();
    fill(&broker);
    measure("bare", &broker);

    let mut ratios = [(); PAIRS].map(|()| {
        let ((ours, our_memory), (peer, peer_memory)) =
            (measure("spout", &broker), measure("bare", &broker));
        println!(
            "spout {ours:.2} M/s in {our_memory:.0} MiB, bare {peer:.2} M/s in {peer_memory:.0} MiB"
        );
        ours / peer
    });
    ratios.sort_by(f64::total_cmp);
    println!(
        "median ratio {:.2}, from {:.2} to {:.2}",
        ratios[PAIRS / 2],
        ratios[0],
        ratios[PAIRS - 1]
    );
}

fn main() {
    let args: Vec<_> = env::args().skip(1).collect();
    match &args[..] {
        // The steps can be run one by one against a broker of your own, to profile them.
        [step, broker] if step == "fill" => fill(broker),
        [step, broker] if step == "bare" => report(bare, broker),
        [step, broker] if step == "spout" => report(spout, broker),
        // `cargo test --all-targets` runs this without the flag.
        _ if args.iter().any(|arg| arg == "--bench") => compare(),
        _ => {}
    }
}
