//! Many partitions and many tasks, each run in a process of its own with the usual 1,024 descriptors.

use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use microburst::kafka::{KafkaMetrics, KafkaSpout, Progress, RawScheme, ZkProgress};
use microburst::prelude::*;
use rdkafka::producer::{BaseProducer, Producer};

use crate::job::{Job, source};
use crate::run::engine;
use crate::server::PATIENCE;
use crate::services::{Topic, ZOOKEEPER, client_settings};

const TEST: &str = "scale::a_wide_backlog_is_read_by_one_trident_task_and_by_64_spout_tasks";
/// A child's role, brokers, topic and ZooKeeper server.
const ORDERS: &str = "MICROBURST_TEST_SCALE";
const PARTITIONS: i32 = 200;
/// In each partition. Together they are 300 MB, which is more than Trident may hold.
const RECORDS: u64 = 150;
const RECORD_BYTES: usize = 10_000;

#[test]
#[ignore = "starts Kafka and ZooKeeper"]
fn a_wide_backlog_is_read_by_one_trident_task_and_by_64_spout_tasks() {
    if let Ok(orders) = env::var(ORDERS) {
        let [role, brokers, name, zookeeper] = orders.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{orders}")
        };
        let mut topic = Topic::unborn_on(brokers);
        topic.name = name.to_owned();
        return if role == "trident" { count_exactly(&topic) } else { read(&topic, zookeeper) };
    }

    let topic = Topic::filled(PARTITIONS, 0);
    let writer: BaseProducer =
        client_settings(&topic.brokers).set("compression.type", "lz4").create().unwrap();
    for partition in 0..PARTITIONS {
        for number in 0..RECORDS {
            let text = number.to_string() + &" ".repeat(RECORD_BYTES);
            writer.send(topic.record(partition).payload(text.as_bytes())).unwrap();
        }
        writer.poll(Duration::ZERO);
    }
    writer.flush(PATIENCE).unwrap();

    for role in ["trident", "spouts"] {
        let child = Command::new("bash")
            .args(["-c", r#"ulimit -n 1024 && exec "$0" --ignored --nocapture --exact "$1""#])
            .arg(env::current_exe().unwrap())
            .arg(TEST)
            .env(ORDERS, format!("{role} {} {} {}", topic.brokers, topic.name, ZOOKEEPER.address()))
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&[child.stdout, child.stderr].concat()).into_owned();
        assert!(child.status.success() && said.contains("1 passed"), "{role}: {said}");
        println!("{said}");
    }
}

fn count_exactly(topic: &Topic) {
    let [_, job] = Job::both();
    let topology = job.of_one_task(source(topic).until_caught_up());
    topology.run(Config::default().executors(2).pin(false)).unwrap();
    let counts = job.counts();
    assert_eq!(counts.len() as u64, RECORDS);
    assert!(counts.values().all(|&count| count == PARTITIONS as u64));

    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: usize = peak.trim_end_matches("kB").trim().parse().unwrap();
    println!("Trident's peak: {} MiB", peak_kib >> 10);
    assert!(peak_kib < 256 << 10);
}

fn read(topic: &Topic, zookeeper: &str) {
    let (mut config, metrics) = (topic.spout(), KafkaMetrics::new());
    config.progress = Progress::ZooKeeper(ZkProgress::new([zookeeper], "/spouts"));
    config.kafka.refresh_interval = Duration::from_secs(5);
    config.state_update_interval = Duration::from_secs(2);
    let shared = metrics.clone();
    let mut topology = TopologyBuilder::new("test");
    topology.spout("kafka", 64, move |_| {
        KafkaSpout::with_scheme(&config, RawScheme).map(|it| it.with_metrics(&shared))
    });
    // The run is not bounded, so that all the tasks have their clients open at once.
    let running = topology.build().unwrap().start(engine()).unwrap();
    let is_read = || {
        let partitions = metrics.partitions();
        partitions.len() == PARTITIONS as usize
            && partitions.values().all(|it| it.saved_offset == RECORDS as i64)
    };
    assert!(crate::server::comes_true(is_read), "{:?}", metrics.last_warning());
    println!("64 tasks hold {} descriptors", fs::read_dir("/proc/self/fd").unwrap().count());
    running.stop(PATIENCE).unwrap();
    assert_eq!(metrics.counts().acked, RECORDS * PARTITIONS as u64);
}
