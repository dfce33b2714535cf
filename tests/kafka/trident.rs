//! A topic as a Trident source, in both forms, and `kafka_word_count --exactly-once`.

use std::time::Duration;

use microburst::kafka::{KafkaTopic, StartOffset, StringScheme};
use microburst::metrics::{Metrics, Reading};
use microburst::prelude::*;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::job::{Job, each, source};
use crate::killing::{kill_thirty_times, recount};
use crate::server::{PATIENCE, comes_true};
use crate::services::{Topic, client_settings};
use crate::word_count::{catch_up, command};

#[test]
#[ignore = "starts Kafka"]
fn failed_commits_count_each_record_once() {
    let topic = Topic::filled(3, 100);
    for job in Job::both() {
        job.catch_up(&topic, |seen| if seen % 50 == 30 { Err(Failure::new("no")) } else { Ok(()) })
            .unwrap();
        assert_eq!(job.counts(), each(0..100, 3));
    }
}

#[test]
#[ignore = "starts Kafka"]
fn new_records_and_partitions_are_followed_from_the_configured_start() {
    for job in Job::both() {
        let topic = Topic::filled(1, 5);
        let mut config = topic.spout().kafka;
        config.start_offset_time = StartOffset::TimestampMillis(3000);
        let source = KafkaTopic::new(&config, StringScheme).unwrap();
        let running = job.topology(source, |_| Ok(())).start(Config::default().pin(false)).unwrap();
        assert!(comes_true(|| job.counts() == each(2..5, 1)));
        topic.fill(0, 5..50);
        assert!(comes_true(|| job.counts() == each(2..50, 1)));
        running.deactivate();
        topic.grow(2);
        let writer: BaseProducer = client_settings(&topic.brokers).create().unwrap();
        writer.send(topic.record(1).payload(b"50")).unwrap();
        writer.flush(PATIENCE).unwrap();
        running.activate();
        assert!(comes_true(|| job.counts() == each(2..51, 1)), "{:?}", job.counts());
        running.stop(Duration::from_secs(60)).unwrap();
    }
}

#[test]
#[ignore = "starts Kafka"]
fn transaction_markers_and_aborted_records_are_passed() {
    let topic = Topic::filled(1, 0);
    let mut settings = client_settings(&topic.brokers);
    let writer: BaseProducer = settings.set("transactional.id", &topic.name).create().unwrap();
    writer.init_transactions(PATIENCE).unwrap();
    for (numbers, commits) in [(0..20, true), (20..25, false), (25..45, true), (45..50, false)] {
        writer.begin_transaction().unwrap();
        for number in numbers {
            writer.send(BaseRecord::<(), _>::to(&topic.name).payload(&number.to_string())).unwrap();
        }
        writer.flush(PATIENCE).unwrap();
        if commits {
            writer.commit_transaction(PATIENCE)
        } else {
            writer.abort_transaction(PATIENCE)
        }
        .unwrap();
    }
    for job in Job::both() {
        // A marker reaches the log a moment after its transaction has ended.
        assert!(comes_true(|| {
            job.catch_up(&topic, |seen| if seen == 25 { Err(Failure::new("no")) } else { Ok(()) })
                .unwrap();
            job.counts() == each((0..20).chain(25..45), 1)
        }));
    }
}

#[test]
#[ignore = "starts Kafka"]
fn only_an_opaque_source_survives_the_loss_of_a_batchs_records() {
    let (topic, [transactional, opaque]) = (Topic::filled(1, 30), Job::both());
    for job in [&transactional, &opaque] {
        job.catch_up(&topic, |_| Err(Failure::fatal("crash"))).unwrap_err();
    }
    topic.delete_before(10);
    let error = transactional.catch_up(&topic, |_| Ok(())).unwrap_err();
    assert!(error.contains("no longer has all its records from offset 0 to 20"), "{error}");
    opaque.catch_up(&topic, |_| Ok(())).unwrap();
    assert_eq!(opaque.counts(), each(10..30, 1));
}

#[test]
#[ignore = "starts Kafka"]
fn a_bad_record_and_a_missing_topic_are_named() {
    let (mut topic, [job, fresh]) = (Topic::filled(1, 2), Job::both());
    topic.write(None, Some(b"\xff"));
    let error = job.catch_up(&topic, |_| Ok(())).unwrap_err();
    assert!(error.contains("offset 2 of partition 0"), "{error}");

    let state = tempfile::tempdir().unwrap();
    let (status, counts, log) = catch_up(&topic, state.path(), &["--exactly-once"]);
    assert_eq!((status, &*counts), (0, "1\t0\n1\t1\n"), "{log}");
    assert!(log.contains("skipping offset 2 of partition 0"), "{log}");

    topic.name = "absent".into();
    let error = job.catch_up(&topic, |_| Ok(())).unwrap_err();
    assert!(error.contains("an unfinished batch reads"), "{error}");
    let error = fresh.catch_up(&topic, |_| Ok(())).unwrap_err();
    assert!(error.contains("no topic `absent`"), "{error}");
}

#[test]
#[ignore = "starts Kafka"]
fn the_example_counts_exactly_through_thirty_kills() {
    let (topic, state, mut all) =
        (Topic::filled(3, 0), tempfile::tempdir().unwrap(), String::new());
    let counts = kill_thirty_times(|run| {
        for partition in 0..3 {
            let first = 50 * (run as i64 % 7 + i64::from(partition));
            topic.fill(partition, first..first + 200);
            all.extend((first..first + 200).map(|number| format!("{number}\n")));
        }
        let mut command = command(&topic, state.path());
        command.args([
            "--exactly-once",
            "--until-caught-up",
            "--batch-records",
            "40",
            "--top",
            "0",
        ]);
        command
    });
    assert_eq!(counts, recount(&all));
}

#[test]
#[ignore = "starts Kafka"]
fn the_lag_is_what_the_latest_batch_left_unread() {
    let ([job, _], topic) = (Job::both(), Topic::filled(1, 100));
    let lags = |metrics: &Metrics| {
        let meters = metrics.tasks.iter().flat_map(|task| &task.meters);
        meters.filter(|it| it.name == "kafka_lag").map(|it| it.reading).collect::<Vec<_>>()
    };
    let stuck = job.topology(source(&topic), |_| Err(Failure::fatal("stuck")));
    let error = stuck.run(Config::default().pin(false)).unwrap_err();
    // From one to four batches of 20 have begun.
    let lag = lags(&error.report().unwrap().metrics);
    assert!([80.0, 60.0, 40.0, 20.0].iter().any(|&it| lag == [Reading::Gauge(it)]), "{lag:?}");
    let whole = job.topology(source(&topic).until_caught_up(), |_| Ok(()));
    let report = whole.run(Config::default().pin(false)).unwrap();
    assert_eq!(lags(&report.metrics), [Reading::Gauge(0.0)]);
}

#[test]
#[ignore = "starts Kafka"]
fn a_task_with_more_partitions_than_it_fetches_at_once_counts_exactly() {
    let topic = Topic::filled(20, 50);
    for job in Job::both() {
        job.catch_up(&topic, |seen| if seen == 30 { Err(Failure::new("no")) } else { Ok(()) })
            .unwrap();
        assert_eq!(job.counts(), each(0..50, 20));
    }
}
