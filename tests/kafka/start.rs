//! The decision table of `docs/kafka.md`, row by row.

use microburst::kafka::StartOffset::{Earliest, Latest, TimestampMillis};
use microburst::kafka::{Behind, KafkaConfig, SkipTo, SpoutConfig, StartOffset};
use microburst::store::{Store, Transaction};

use crate::run::{Run, read_all};
use crate::services::{Topic, in_memory, with_each_progress};

const AT_60: StartOffset = TimestampMillis(60_500);
const OURS: &str = "this";
const OTHER: &str = "other";

#[derive(Debug, PartialEq)]
enum Outcome {
    From(i64),
    Skipping(u64, i64),
    Losing(u64, i64),
    Refused,
}
use Outcome::*;

/// Holds the offsets 20..100.
fn topic() -> Topic {
    let topic = Topic::filled(1, 100);
    topic.delete_before(20);
    topic
}

fn outcome(
    topic: &Topic,
    stored: Option<(i64, &str)>,
    start: StartOffset,
    configure: impl FnOnce(&mut SpoutConfig),
) -> Outcome {
    let (store, progress) = in_memory();
    if let Some((offset, deployment)) = stored {
        let json = format!(r#"{{"topology":{{"id":"{deployment}"}},"offset":{offset}}}"#);
        store.commit(&Transaction::new().put(format!("{}/partition_0", topic.name), json)).unwrap();
    }
    let mut config = topic.spout();
    config.progress = progress;
    config.deployment = Some(OURS.to_owned());
    config.kafka.start_offset_time = start;
    configure(&mut config);

    let (offsets, metrics) = match read_all(&config) {
        Ok(read) => read,
        Err(error) => {
            let offset = stored.unwrap().0;
            let named =
                format!("offset {offset} is out of range for partition 0 of `{}`", topic.name);
            assert!(error.contains(&named) && error.contains("20..100"), "{error}");
            return Refused;
        }
    };
    let first = offsets.first().copied().unwrap_or(100);
    assert_eq!(offsets, Vec::from_iter(first..100));
    assert_eq!(metrics.partitions()[&0].saved_offset, 100);
    let counts = metrics.counts();
    assert!(counts.skipped + counts.lost == 0 || metrics.last_warning().is_some());
    match (counts.skipped, counts.lost) {
        (0, 0) => From(first),
        (skipped, 0) => Skipping(skipped, first),
        (0, lost) => Losing(lost, first),
        _ => panic!("{counts:?}"),
    }
}

#[test]
#[ignore = "starts Kafka"]
fn with_no_progress_reading_starts_at_the_start_offset_time() {
    let topic = topic();
    assert_eq!(read_all(&topic.spout()).unwrap().0[0], 20, "the default is the earliest");
    let after_the_last = TimestampMillis(9_000_000);
    for (start, first) in [(Earliest, 20), (Latest, 100), (AT_60, 60), (after_the_last, 100)] {
        let limit = |config: &mut SpoutConfig| config.kafka.max_offset_behind = Some(1);
        assert_eq!(outcome(&topic, None, start, limit), From(first), "{start:?}");
    }
}

#[test]
#[ignore = "starts Kafka"]
fn progress_is_resumed_unless_forced_by_another_deployment() {
    let topic = topic();
    let force = |config: &mut SpoutConfig| config.kafka.force_from_start = true;
    assert_eq!(outcome(&topic, Some((40, OURS)), Latest, |_| ()), From(40));
    assert_eq!(outcome(&topic, Some((40, OTHER)), Latest, |_| ()), From(40));
    assert_eq!(outcome(&topic, Some((40, OURS)), Earliest, force), From(40));
    assert_eq!(outcome(&topic, Some((40, OTHER)), Earliest, force), From(20));
    assert_eq!(outcome(&topic, Some((40, OTHER)), AT_60, force), From(60));
}

#[test]
#[ignore = "starts Kafka"]
fn progress_too_far_behind_skips_ahead() {
    let topic = topic();
    let from = |stored, start, skip_to| {
        outcome(&topic, Some((stored, OURS)), start, |config| {
            config.kafka.max_offset_behind = Some(10);
            config.kafka.skip_to = skip_to;
        })
    };
    assert_eq!(from(90, Latest, SkipTo::Limit), From(90));
    assert_eq!(from(40, Latest, SkipTo::Limit), Skipping(50, 90));
    assert_eq!(from(40, Earliest, SkipTo::Limit), Skipping(50, 90));
    assert_eq!(from(40, AT_60, SkipTo::Limit), Skipping(10, 50));
    assert_eq!(from(40, Latest, SkipTo::Target), Skipping(60, 100));
    assert_eq!(from(40, AT_60, SkipTo::Target), Skipping(20, 60));
}

#[test]
#[ignore = "starts Kafka"]
fn storms_rules_are_options_and_ours_warn_where_they_differ() {
    let topic = topic();
    let behind = |start, behind| {
        outcome(&topic, Some((40, OURS)), start, |config| {
            (config.kafka.max_offset_behind, config.kafka.behind) = (Some(10), Some(behind));
        })
    };
    assert_eq!(behind(Earliest, Behind::StartOffsetTime), From(40));
    assert_eq!(behind(Latest, Behind::StartOffsetTime), Skipping(50, 90));
    assert_eq!(behind(AT_60, Behind::LogEnd), Skipping(50, 90));

    let force = |config: &mut SpoutConfig| config.kafka.force_from_earliest = true;
    assert_eq!(outcome(&topic, Some((40, OTHER)), Latest, force), From(20));
    assert_eq!(outcome(&topic, None, Latest, force), From(20));
    assert_eq!(outcome(&topic, Some((40, OURS)), Latest, force), From(40));

    let warning = |configure: fn(&mut KafkaConfig)| {
        let mut config = topic.spout();
        config.deployment = Some(OURS.to_owned());
        configure(&mut config.kafka);
        read_all(&config).unwrap().1.last_warning().unwrap_or_default()
    };
    assert!(warning(|it| it.max_offset_behind = Some(10)).contains("that Storm would keep"));
    let forced = warning(|it| (it.force_from_start, it.start_offset_time) = (true, Latest));
    assert!(forced.contains("set force_from_earliest"), "{forced}");
    let confirmed =
        warning(|it| (it.max_offset_behind, it.behind) = (Some(10), Some(Behind::LogEnd)));
    assert!(!confirmed.contains("Storm"), "{confirmed}");
}

#[test]
#[ignore = "starts Kafka"]
fn progress_out_of_range_restarts_or_is_refused() {
    let topic = topic();
    let from = |stored, start, allowed| {
        let allow = |it: &mut SpoutConfig| it.kafka.use_start_offset_time_if_out_of_range = allowed;
        outcome(&topic, Some((stored, OURS)), start, allow)
    };
    assert_eq!(from(5, Earliest, true), Losing(15, 20));
    assert_eq!(from(5, Latest, true), Losing(95, 100));
    assert_eq!(from(500, Earliest, true), From(20));
    assert_eq!(from(500, AT_60, true), From(60));
    assert_eq!(from(5, Earliest, false), Refused);
    assert_eq!(from(500, Earliest, false), Refused);
}

#[test]
#[ignore = "starts Kafka and ZooKeeper"]
fn force_applies_once_to_each_deployment() {
    with_each_progress(|progress| {
        let topic = Topic::filled(1, 10);
        let mut config = topic.spout();
        config.progress = progress;
        config.kafka.force_from_start = true;
        for (deployment, records) in [("1", 10), ("1", 0), ("2", 10), ("2", 0)] {
            config.deployment = Some(deployment.to_owned());
            assert_eq!(read_all(&config).unwrap().0.len(), records, "deployment {deployment}");
        }
    });
}

#[test]
#[ignore = "starts Kafka"]
fn starting_at_the_latest_is_remembered_though_nothing_was_read() {
    let topic = Topic::filled(1, 10);
    let mut config = topic.spout();
    config.kafka.start_offset_time = Latest;
    assert!(read_all(&config).unwrap().0.is_empty());
    topic.fill(0, 10..12);
    assert_eq!(read_all(&config).unwrap().0, [10, 11]);
}

/// A spout that reads little ahead, on a log of many small batches.
pub(crate) fn slow_reader() -> (Topic, SpoutConfig) {
    let topic = Topic::filled(1, 0);
    (0..50).for_each(|tens| topic.fill(0, tens * 10..tens * 10 + 10));
    let mut config = topic.spout();
    config.max_unacked_bytes = 1000;
    config.kafka.fetch_size_bytes = 100;
    config.kafka.properties.set("queued.min.messages", 1);
    (topic, config)
}

#[test]
#[ignore = "starts Kafka"]
fn a_head_deleted_while_running_is_counted_and_spares_fetched_records() {
    let (topic, config) = slow_reader();
    let run = Run::start(&config, 1);
    let first = run.next();
    topic.delete_before(400);
    first.fail();

    let mut offsets = std::collections::BTreeSet::new();
    while !(offsets.contains(&0) && offsets.contains(&499)) {
        offsets.insert(run.next().ack().1);
    }
    run.await_saved(&[500]);
    let lost = run.metrics.counts().lost;
    assert!(lost > 0 && (400..500).all(|offset| offsets.contains(&offset)));
    assert_eq!(offsets.len() as u64 + lost, 500);
    run.stop().unwrap();
}

#[test]
#[ignore = "starts Kafka"]
fn a_head_deleted_while_running_can_be_an_error() {
    let (topic, mut config) = slow_reader();
    config.kafka.use_start_offset_time_if_out_of_range = false;
    let run = Run::start(&config, 1);
    let first = run.next();
    topic.delete_before(400);
    first.ack();
    let error = run.ack_to_the_end().unwrap_err();
    assert!(error.contains("is out of range") && error.contains("400..500"), "{error}");
}

#[test]
#[ignore = "starts Kafka"]
fn a_topic_made_anew_while_running_is_read_from_its_start() {
    let topic = Topic::filled(1, 50);
    let run = Run::start(&topic.spout(), 1);
    run.ack(50);
    run.await_saved(&[50]);
    topic.delete();
    topic.create(1, &[]);
    topic.fill(0, 0..3);
    assert_eq!(run.ack(3), [(0, 0), (0, 1), (0, 2)]);
    run.await_saved(&[3]);
    run.stop().unwrap();
}
