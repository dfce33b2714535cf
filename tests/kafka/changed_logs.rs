//! Logs that are not what they were: made anew, cut short or damaged.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use microburst::kafka::{Progress, SpoutConfig, StartOffset};
use rdkafka::producer::{BaseProducer, Producer};

use crate::job::{Job, each};
use crate::run::{Run, read_all};
use crate::server::{PATIENCE, comes_true};
use crate::services::{
    Topic, client_settings, in_memory, in_zookeeper, kafka_settings, start_kafka,
};
use crate::start::slow_reader;

fn strict(config: &SpoutConfig) -> SpoutConfig {
    let mut config = config.clone();
    config.kafka.use_start_offset_time_if_out_of_range = false;
    config
}

#[test]
#[ignore = "starts Kafka and ZooKeeper"]
fn a_topic_made_anew_between_runs_is_read_from_its_start() {
    let topic = Topic::filled(1, 100);
    let configs = [in_memory().1, in_zookeeper()].map(|progress| {
        let mut config = topic.spout();
        config.progress = progress;
        assert_eq!(read_all(&config).unwrap().0.len(), 100);
        config.kafka.start_offset_time = StartOffset::Latest;
        config
    });
    topic.make_anew(0..150);
    for config in configs {
        let error = read_all(&strict(&config)).unwrap_err();
        assert!(error.contains("deleted and made anew"), "{error}");

        let (offsets, metrics) = read_all(&config).unwrap();
        assert_eq!((offsets, metrics.counts().rewinds), (Vec::from_iter(0..150), 1));
        assert!(metrics.last_warning().unwrap().contains("deleted and made anew"));
        assert!(read_all(&config).unwrap().0.is_empty());
    }
}

#[test]
#[ignore = "starts Kafka"]
fn a_topic_that_is_made_anew_and_outgrows_a_running_spout_is_read_from_its_start() {
    let (topic, config) = slow_reader();
    let run = Run::start(&config, 1);
    // While this is held, nothing is fetched, so no offset is ever out of range.
    let held = run.next();
    assert!(comes_true(|| run.metrics.counts().fetch_waits > 0));
    topic.make_anew(0..600);
    held.ack();
    assert!(run.rest().any(|delivery| delivery.ack() == (0, 0)));
    assert!(run.ack(599).into_iter().map(|(_, offset)| offset).eq(1..600));
    run.await_saved(&[600]);
    assert_eq!(run.metrics.counts().rewinds, 1);
    run.stop().unwrap();
}

#[test]
#[ignore = "starts Kafka"]
fn trident_counts_a_topic_made_anew_once_whatever_its_length() {
    let (topic, jobs) = (Topic::filled(1, 40), Job::both());
    jobs.iter().for_each(|job| job.catch_up(&topic, |_| Ok(())).unwrap());
    for numbers in [40..100, 100..160, 160..170] {
        topic.make_anew(numbers.clone());
        for job in &jobs {
            job.catch_up(&topic, |_| Err(microburst::Failure::fatal("crash"))).unwrap_err();
            job.catch_up(&topic, |_| Ok(())).unwrap();
            assert_eq!(job.counts(), each(0..numbers.end, 1));
        }
    }
}

#[test]
#[ignore = "starts Kafka"]
fn reading_goes_back_to_where_a_log_was_cut_short() {
    let mut broker = start_kafka(&[]);
    let topic = Topic::unborn_on(&broker.address());
    topic.create(1, &[]);
    topic.fill(0, 0..5);
    let segment = topic.first_segment();
    let kept_bytes = segment.metadata().unwrap().len();
    topic.fill(0, 5..10);

    let [shorter, as_long, longer, in_group] =
        [in_memory().1, in_memory().1, in_memory().1, Progress::ConsumerGroup].map(|progress| {
            let mut config = topic.spout();
            config.progress = progress;
            assert_eq!(read_all(&config).unwrap().0.len(), 10);
            config
        });
    let ([early, late], [interrupted, _]) = (Job::both(), Job::both());
    [&early, &late].iter().for_each(|job| job.catch_up(&topic, |_| Ok(())).unwrap());
    interrupted.catch_up(&topic, |_| Err(microburst::Failure::fatal("crash"))).unwrap_err();
    let mut config = topic.spout();
    config.kafka.socket_timeout = std::time::Duration::from_secs(5);
    let running = Run::start(&config, 1);
    running.ack(10);

    // What a replica that lagged would have, if it were elected.
    broker.stop();
    File::options().write(true).open(&segment).unwrap().set_len(kept_bytes).unwrap();
    fs::remove_file(segment.with_extension("index")).unwrap();
    broker.start(&kafka_settings(&[]));

    topic.fill(0, 10..12);
    assert_eq!(read_all(&shorter).unwrap().0, [5, 6]);
    early.catch_up(&topic, |_| Ok(())).unwrap();
    assert_eq!(early.counts(), each(0..12, 1));

    topic.fill(0, 12..15);
    assert_eq!(read_all(&as_long).unwrap().0, [5, 6, 7, 8, 9]);
    late.catch_up(&topic, |_| Ok(())).unwrap();
    assert_eq!(late.counts(), each(0..15, 1));
    let error = interrupted.catch_up(&topic, |_| Ok(())).unwrap_err();
    assert!(error.contains("no longer has all its records"), "{error}");

    topic.fill(0, 15..17);
    let error = read_all(&strict(&longer)).unwrap_err();
    assert!(error.contains("has lost the records that it had at offsets 5..10"), "{error}");
    for config in [longer, in_group] {
        let (offsets, metrics) = read_all(&config).unwrap();
        assert_eq!((offsets, metrics.counts().rewinds), (Vec::from_iter(5..12), 1));
        assert!(read_all(&config).unwrap().0.is_empty());
    }
    let again = BTreeSet::from_iter(running.ack(7).into_iter().map(|(_, offset)| offset));
    assert_eq!(again, BTreeSet::from_iter(5..12));
    running.await_saved(&[12]);
    running.stop().unwrap();
}

#[test]
#[ignore = "starts Kafka"]
fn a_damaged_record_is_an_error_and_is_not_emitted() {
    let topic = Topic::filled(1, 0);
    for text in ["first", "second", "pay 100", "last"] {
        topic.write(None, Some(text.as_bytes()));
    }
    let segment = topic.first_segment();
    let at = fs::read(&segment).unwrap().windows(7).position(|it| it == b"pay 100").unwrap();
    File::options().write(true).open(segment).unwrap().write_at(b"9", at as u64 + 4).unwrap();

    let run = Run::start(&topic.spout(), 1);
    assert!(run.rest().all(|delivery| delivery.ack().1 < 2));
    let error = run.wait().unwrap_err();
    assert!(error.contains("partition 0") && error.contains("failed CRC32C check"), "{error}");
    for job in Job::both() {
        let error = job.catch_up(&topic, |_| Ok(())).unwrap_err();
        assert!(error.contains("failed CRC32C check") && job.counts().is_empty(), "{error}");
    }
}

#[test]
#[ignore = "starts Kafka"]
fn a_small_batch_that_unpacks_to_70_mb_is_read_or_the_limit_is_named() {
    let (topic, value) = (Topic::filled(1, 0), vec![b'x'; 500_000]);
    let writer: BaseProducer = client_settings(&topic.brokers)
        .set("compression.type", "zstd")
        .set("batch.num.messages", "140")
        .set("batch.size", "200000000")
        .set("message.max.bytes", "200000000")
        .set("linger.ms", "60000")
        .create()
        .unwrap();
    (0..140).for_each(|_| writer.send(topic.record(0).payload(&value)).unwrap());
    writer.flush(PATIENCE).unwrap();

    let mut config = topic.spout();
    assert_eq!(read_all(&config).unwrap().0.len(), 140);
    config.progress = in_memory().1;
    config.kafka.properties.set("receive.message.max.bytes", 20_000_000);
    let error = read_all(&config).unwrap_err();
    assert!(error.contains("`receive.message.max.bytes`"), "{error}");
}
