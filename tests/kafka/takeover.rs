//! Progress as it passes between spouts: from Storm, to a replacement, and across crashes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures_lite::future::block_on;
use microburst::kafka::{Progress, StartOffset};
use microburst::store::{MemoryStore, Store, StoreError, Transaction, ZooKeeperStore};
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, Producer};
use serde_json::{Value, json};
use zookeeper_client::{Acls, Client, CreateMode};

use crate::run::{Run, read_all};
use crate::server::{PATIENCE, comes_true};
use crate::services::{
    Topic, ZOOKEEPER, client_settings, in_memory, in_zookeeper, with_each_progress,
};
use crate::worker::Worker;

pub(crate) fn stored_offset(store: &dyn Store, id: &str, partition: i32) -> Option<i64> {
    let json = store.get(&format!("{id}/partition_{partition}")).unwrap()?;
    Some(serde_json::from_slice::<Value>(&json).unwrap()["offset"].as_i64().unwrap())
}

#[test]
#[ignore = "starts Kafka and ZooKeeper"]
fn storms_progress_is_resumed_and_written_back_in_its_form() {
    let topic = Topic::filled(1, 10);
    let zookeeper = block_on(Client::connect(&ZOOKEEPER.address())).unwrap();
    let persistent = CreateMode::Persistent.with_acls(Acls::anyone_all());
    let folder = format!("/spouts/{}", topic.name);
    let path = format!("{folder}/partition_0");
    let storms = json!({
        "topology": { "id": "counts-7-1500000000", "name": "counts" },
        "offset": 6,
        "partition": 0,
        "broker": { "host": "gone", "port": 9092 },
        "topic": topic.name,
    });
    block_on(zookeeper.mkdir(&folder, &persistent)).unwrap();
    block_on(zookeeper.create(&path, storms.to_string().as_bytes(), &persistent)).unwrap();

    let mut config = topic.spout();
    config.progress = in_zookeeper();
    config.deployment = Some("release-8".to_owned());
    assert_eq!(read_all(&config).unwrap().0, [6, 7, 8, 9]);

    let port: u16 = topic.brokers.rsplit(':').next().unwrap().parse().unwrap();
    let ours = json!({
        "version": 1,
        "topology": { "id": "release-8", "name": "test" },
        "offset": 10,
        "partition": 0,
        "broker": { "host": "127.0.0.1", "port": port },
        "topic": topic.name,
        "topicId": topic.id(),
        "leaderEpoch": 0,
    });
    let written = block_on(zookeeper.get_data(&path)).unwrap().0;
    assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), ours);

    block_on(zookeeper.set_data(&path, b"", None)).unwrap();
    assert!(read_all(&config).unwrap_err().contains("cannot read the progress"));
}

#[test]
#[ignore = "starts Kafka"]
fn a_plain_consumers_group_is_resumed_and_can_be_read_back() {
    let topic = Topic::filled(1, 10);
    let consumer = topic.consumer(&topic.name);
    let at_7 = topic.at(0, Offset::Offset(7));
    assert!(comes_true(|| consumer.commit(&at_7, CommitMode::Sync).is_ok()));

    let mut config = topic.spout();
    config.progress = Progress::ConsumerGroup;
    assert_eq!(read_all(&config).unwrap().0, [7, 8, 9]);
    let committed = consumer.committed_offsets(at_7, PATIENCE).unwrap();
    assert_eq!(committed.elements()[0].offset(), Offset::Offset(10));
}

#[test]
#[ignore = "starts Kafka"]
fn an_idle_partitions_offset_is_committed_again_so_that_it_cannot_expire() {
    let topic = Topic::filled(1, 3);
    let mut config = topic.spout();
    config.progress = Progress::ConsumerGroup;
    let run = Run::start(&config, 1);
    run.ack(3);
    run.await_saved(&[3]);

    topic.delete_group(&topic.name);
    let consumer = topic.consumer(&topic.name);
    assert!(comes_true(|| {
        let committed = consumer.committed_offsets(topic.at(0, Offset::Invalid), PATIENCE);
        committed.is_ok_and(|it| it.elements()[0].offset() == Offset::Offset(3))
    }));
    run.stop().unwrap();
}

#[test]
#[ignore = "starts Kafka"]
fn an_open_transaction_shows_as_lag_and_does_not_put_later_progress_out_of_range() {
    let topic = Topic::filled(1, 2);
    let mut settings = client_settings(&topic.brokers);
    settings.set("transactional.id", &topic.name).set("transaction.timeout.ms", "600000");
    let writer: BaseProducer = settings.create().unwrap();
    writer.init_transactions(PATIENCE).unwrap();
    writer.begin_transaction().unwrap();
    writer.send(topic.record(0).payload(b"open")).unwrap();
    writer.flush(PATIENCE).unwrap();
    topic.fill(0, 3..1003);

    let (offsets, metrics) = read_all(&topic.spout()).unwrap();
    let partition = &metrics.partitions()[&0];
    assert_eq!((offsets, partition.stable_offset, partition.lag()), (vec![0, 1], 2, 1001));
    assert!(metrics.last_warning().unwrap().contains("holds back offsets 2..1003"));

    // A consumer that reads uncommitted records has got this far.
    let (consumer, at_1000) = (topic.consumer(&topic.name), topic.at(0, Offset::Offset(1000)));
    assert!(comes_true(|| consumer.commit(&at_1000, CommitMode::Sync).is_ok()));
    let mut config = topic.spout();
    config.progress = Progress::ConsumerGroup;
    assert!(read_all(&config).unwrap().0.is_empty());
    let committed = consumer.committed_offsets(at_1000, PATIENCE).unwrap();
    assert_eq!(committed.elements()[0].offset(), Offset::Offset(1000));

    let run = Run::start(&config, 1);
    run.await_saved(&[1000]);
    writer.commit_transaction(PATIENCE).unwrap();
    assert_eq!(run.ack(3), [(0, 1000), (0, 1001), (0, 1002)]);
    run.stop().unwrap();
}

#[test]
#[ignore = "starts Kafka"]
fn unreadable_progress_is_an_error_and_is_left_alone() {
    let topic = Topic::filled(1, 10);
    let key = format!("{}/partition_0", topic.name);
    for (stored, complaint) in [
        (r#"{"offset":4"#, "EOF"),
        (r#"{"topology":{"id":"a"}}"#, "missing field `offset`"),
        (r#"{"offset":"4"}"#, "invalid type"),
        (r#"{"offset":-1}"#, "its offset is -1"),
        (r#"{"version":2,"offset":4}"#, "version 2"),
        (r#"{"offset":4,"topic":"another"}"#, "it is for topic `another`"),
    ] {
        let (store, progress) = in_memory();
        store.commit(&Transaction::new().put(&key, stored)).unwrap();
        let mut config = topic.spout();
        config.progress = progress;
        let error = Run::start(&config, 1).ack_to_the_end().unwrap_err();
        assert!(error.contains(&key) && error.contains(complaint), "{error}");
        assert_eq!(store.get(&key).unwrap().unwrap(), stored.as_bytes());
    }
}

#[test]
#[ignore = "starts Kafka and ZooKeeper"]
fn old_acks_cannot_set_back_a_partition_that_moved_away_and_back() {
    with_each_progress(|progress| {
        let topic = Topic::filled(1, 10);
        let mut config = topic.spout();
        config.progress = progress;
        let first = Run::start(&config, 1);
        let held = first.take(10);

        topic.fill(0, 10..20);
        assert_eq!(read_all(&config).unwrap().0.len(), 20);
        let back = Run::start(&config, 1);
        back.await_saved(&[20]);

        held.into_iter().for_each(|delivery| _ = delivery.ack());
        let error = first.wait().unwrap_err();
        assert!(error.contains("has taken over partition 0"), "{error}");

        back.stop().unwrap();
        assert!(read_all(&config).unwrap().0.is_empty());
    });
}

#[test]
#[ignore = "starts Kafka and ZooKeeper"]
fn a_spout_frozen_past_its_session_cannot_overwrite_its_successor() {
    let topic = Topic::filled(1, 10);
    let store = ZooKeeperStore::new(&ZOOKEEPER.address(), "/spouts").unwrap();
    let stored = || stored_offset(&store, &topic.name, 0);
    let progress = format!(
        "progress.zookeeper = {{ servers = ['{}'], root = '/spouts', session_timeout_ms = 1000 }}",
        ZOOKEEPER.address()
    );
    let dir = tempfile::tempdir().unwrap();
    let mut frozen = Worker::start(&topic, &progress, &dir.path().join("processed"));
    assert!(comes_true(|| stored() == Some(10)));
    frozen.signal("STOP");

    // A session opened later, with the same timeout, that has been seen to expire.
    let connector = || Client::connector().with_session_timeout(Duration::from_secs(1));
    let later = block_on(connector().with_detached().connect(&ZOOKEEPER.address())).unwrap();
    let marker = format!("/{}-session", topic.name);
    block_on(later.create(&marker, b"1", &CreateMode::Ephemeral.with_acls(Acls::anyone_all())))
        .unwrap();
    drop(later);
    let top = ZooKeeperStore::new(&ZOOKEEPER.address(), "/").unwrap();
    assert!(comes_true(|| top.get(&marker[1..]).unwrap().is_none()));

    topic.fill(0, 10..20);
    let mut config = topic.spout();
    config.progress = in_zookeeper();
    assert_eq!(read_all(&config).unwrap().0.len(), 10);
    topic.fill(0, 20..30);

    // Only a new session can have told it this.
    frozen.signal("CONT");
    let error = frozen.wait().unwrap_err();
    assert!(error.contains("has taken over partition 0"), "{error}");
    assert_eq!(stored(), Some(20));
}

/// Dies at one commit, just before or just after it takes effect, and stays dead.
#[derive(Debug)]
struct Mortal {
    store: MemoryStore,
    commits_left: AtomicI64,
    last_takes_effect: bool,
}

impl Store for Mortal {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.store.get(key)
    }

    fn list(&self, folder: &str) -> Result<BTreeMap<String, Vec<u8>>, StoreError> {
        self.store.list(folder)
    }

    fn commit(&self, transaction: &Transaction) -> Result<(), StoreError> {
        match self.commits_left.fetch_sub(1, Ordering::Relaxed) {
            1.. => return self.store.commit(transaction),
            0 if self.last_takes_effect => self.store.commit(transaction)?,
            _ => {}
        }
        Err(StoreError::Io { path: "mortal".into(), cause: std::io::Error::other("crashed") })
    }
}

#[test]
#[ignore = "starts Kafka"]
fn a_crash_at_any_write_and_again_in_recovery_leaves_every_partition_a_position() {
    let topic = Topic::filled(16, 5);
    let mut config = topic.spout();
    // Were a position ever missing, its partition's records would be skipped.
    config.kafka.start_offset_time = StartOffset::Latest;
    config.until_caught_up = true;

    for crash_at in 0.. {
        let store = MemoryStore::new();
        let keys = (0..16).map(|partition| format!("{}/partition_{partition}", topic.name));
        let at_1 = keys.fold(Transaction::new(), |all, key| all.put(key, r#"{"offset":1}"#));
        store.commit(&at_1).unwrap();
        let mut acked = std::collections::BTreeSet::new();

        let survived = [crash_at, (crash_at * 7 + 3) % 20, 1_000_000].map(|commits| {
            let (commits_left, last_takes_effect) = (commits.into(), (commits + crash_at) % 3 == 0);
            let mortal = Mortal { store: store.clone(), commits_left, last_takes_effect };
            config.progress = Progress::Store(Arc::new(mortal));
            let run = Run::start(&config, 2);
            acked.extend(run.rest().map(|delivery| delivery.ack()));
            let outcome =
                run.wait().inspect_err(|error| assert!(error.contains("crashed"), "{error}"));
            for partition in 0..16 {
                let offset = stored_offset(&store, &topic.name, partition).unwrap();
                assert!((1..=5).contains(&offset));
                assert!((1..offset).all(|it| acked.contains(&(partition, it))), "{crash_at}");
            }
            outcome.is_ok()
        });
        assert!(survived[2]);
        assert_eq!(acked.len(), 16 * 4, "crash at {crash_at}");
        if survived[0] {
            // Sixteen claims, and each task's first and last save.
            assert!(crash_at >= 20);
            break;
        }
    }
}
