use microburst::store::FileStore;

use crate::server::comes_true;
use crate::services::{Topic, kafka_settings, start_kafka};
use crate::takeover::stored_offset;
use crate::worker::{self, ENTRY_BYTES, Worker};

const PARTITIONS: usize = 4;
const EACH: usize = 250_000;

#[test]
#[ignore = "starts Kafka"]
fn a_million_records_survive_failures_kills_and_a_broker_restart() {
    worker::run_if_asked();
    let mut broker = start_kafka(&[]);
    let topic = Topic::unborn_on(&broker.address());
    topic.create(PARTITIONS as i32, &[]);
    (0..PARTITIONS as i32).for_each(|partition| topic.fill(partition, 0..EACH as i64));

    let dir = tempfile::tempdir().unwrap();
    let (state, processed) = (dir.path().join("state"), dir.path().join("processed"));
    let settings = format!(
        "progress.file = '{}'
         kafka.fetch_size_bytes = 100000
         kafka.properties.queued.min.messages = 10000",
        state.display()
    );
    let count = || processed.metadata().map_or(0, |file| file.len() as usize / ENTRY_BYTES);
    let mut random = fastrand::Rng::with_seed(5);
    let mut let_run = |worker: &mut Worker, records| {
        let enough = count() + random.usize(records);
        assert!(comes_true(|| count() >= enough || !worker.is_running()));
        assert!(worker.is_running(), "{:?}", worker.wait());
    };

    for kill in 0..10 {
        let mut worker = Worker::start(&topic, &settings, &processed);
        let_run(&mut worker, 1..60_000);
        if kill == 3 {
            broker.stop();
            let while_down = count();
            broker.start(&kafka_settings(&[]));
            // More than it can have read ahead, so the same process has reconnected.
            assert!(while_down < 800_000);
            let_run(&mut worker, 120_000..120_001);
        }
    }
    let after_kills = count();
    let to_the_end = format!("until_caught_up = true\n{settings}");
    Worker::start(&topic, &to_the_end, &processed).wait().unwrap();

    let mut seen = vec![[false; PARTITIONS]; EACH];
    for (partition, offset) in worker::processed(&processed) {
        seen[offset][partition] = true;
    }
    assert_eq!(seen.iter().position(|it| it.contains(&false)), None, "an offset was not processed");
    assert!(count() - after_kills < PARTITIONS * EACH, "the killed workers saved no progress");
    let store = FileStore::open(state).unwrap();
    for partition in 0..PARTITIONS as i32 {
        assert_eq!(stored_offset(&store, &topic.name, partition), Some(EACH as i64));
    }
    println!("processed {} records, {after_kills} of them by killed workers", count());
}
