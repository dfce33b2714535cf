//! Stored progress: the first release's still resumes, and today's is byte for byte the golden files.

use microburst::kafka::{DeadLetterWithHeaders, Header, MessageWithHeaders, Progress};
use microburst::store::{Store, Transaction};
use microburst::tuple::Schema;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};

use crate::job::{Job, each};
use crate::run::read_all;
use crate::server::{PATIENCE, comes_true};
use crate::services::{Topic, in_memory};

const BOOKMARK: &str = include_str!("../golden/v2/kafka/bookmark.json");
const COMMIT_METADATA: &str = include_str!("../golden/v2/kafka/commit-metadata.json");
const TRIDENT_HISTORY: &str = include_str!("../golden/v2/kafka/trident-history.json");
/// The id in the golden files, which no topic of a test has.
const GOLDEN_ID: &str = "q3Zt-9FbR_mW0c1xkKp7Lw";

/// A topic with ten records. Its progress is that of the golden files, but for its id and its broker.
fn topic(name: &str) -> Topic {
    let mut topic = Topic::unborn();
    topic.name = name.to_owned();
    topic.create(1, &[]);
    topic.fill(0, 0..10);
    topic
}

fn as_golden(written: impl AsRef<[u8]>, topic: &Topic) -> String {
    let port = topic.brokers.rsplit(':').next().unwrap();
    let written = str::from_utf8(written.as_ref()).unwrap();
    written.replace(&topic.id(), GOLDEN_ID).replace(&format!(":{port}}}"), ":9092}")
}

#[test]
#[ignore = "starts Kafka"]
fn a_bookmark_gains_an_identity_and_is_then_held_to_it() {
    let (topic, (store, progress)) = (topic("golden"), in_memory());
    let mut config = topic.spout();
    config.progress = progress;
    let (key, first_release) =
        ("golden/partition_0", BOOKMARK.split(r#","topicId""#).next().unwrap());
    let first_release = first_release.replace(r#""offset":10"#, r#""offset":8"#) + "}";
    store.commit(&Transaction::new().put(key, first_release)).unwrap();
    assert_eq!(read_all(&config).unwrap().0, [8, 9]);
    assert_eq!(as_golden(store.get(key).unwrap().unwrap(), &topic), BOOKMARK);

    store.commit(&Transaction::new().put(key, BOOKMARK)).unwrap();
    assert_eq!(read_all(&config).unwrap().0.len(), 10);
}

#[test]
#[ignore = "starts Kafka"]
fn a_groups_commit_gains_an_identity_and_is_then_held_to_it() {
    let topic = topic("golden-group");
    let (consumer, mut config) = (topic.consumer(&topic.name), topic.spout());
    config.progress = Progress::ConsumerGroup;
    let commit = |metadata: &str| {
        let at_8 = topic.at(0, Offset::Offset(8));
        at_8.elements()[0].set_metadata(metadata);
        assert!(comes_true(|| consumer.commit(&at_8, CommitMode::Sync).is_ok()));
    };
    commit(r#"{"version":1,"topologyId":"test","epoch":0}"#);
    assert_eq!(read_all(&config).unwrap().0, [8, 9]);
    let committed = consumer.committed_offsets(topic.at(0, Offset::Invalid), PATIENCE).unwrap();
    assert_eq!(as_golden(committed.elements()[0].metadata(), &topic), COMMIT_METADATA);

    commit(COMMIT_METADATA);
    assert_eq!(read_all(&config).unwrap().0.len(), 10);
}

#[test]
#[ignore = "starts Kafka"]
fn tridents_positions_gain_an_identity_and_are_then_held_to_it() {
    let topic = topic("golden.trident");
    let key = "trident/spouts/texts/kafka/golden%2etrident%3a0";
    for job in Job::both() {
        let catch_up_after = |change: Transaction| {
            job.store.commit(&change).unwrap();
            job.catch_up(&topic, |_| Ok(())).map(|()| job.counts())
        };
        assert_eq!(catch_up_after(Transaction::new()).unwrap(), each(0..10, 1));
        assert_eq!(as_golden(job.store.get(key).unwrap().unwrap(), &topic), TRIDENT_HISTORY);

        // The first release stored the same ranges, and no history.
        assert_eq!(catch_up_after(Transaction::new().delete(key)).unwrap(), each(0..10, 1));
        assert!(as_golden(job.store.get(key).unwrap().unwrap(), &topic).contains(GOLDEN_ID));

        let of_another_topic = Transaction::new().put(key, TRIDENT_HISTORY);
        assert_eq!(catch_up_after(of_another_topic).unwrap(), each(0..10, 2));
        let newer = Transaction::new().put(key, r#"{"version":2,"changes":[]}"#);
        assert!(catch_up_after(newer).unwrap_err().contains("version 2"));
    }
}

#[test]
fn the_tuples_with_headers_keep_their_fingerprints() {
    let schemas = [
        Schema::of::<Header>(),
        Schema::of::<MessageWithHeaders>(),
        Schema::of::<DeadLetterWithHeaders>(),
    ];
    assert_eq!(
        schemas.map(|it| format!("{:016x}", it.fingerprint())),
        ["166eecda5a6207a1", "7f336ad52281e400", "7ec0688fba442c84"]
    );
}
