//! At least once: what is saved, and when.

use std::collections::BTreeSet;
use std::time::Duration;

use microburst::kafka::{KafkaSpout, Message, MetadataScheme, Record, Scheme};
use microburst::metrics::Reading;
use microburst::prelude::*;
use rdkafka::producer::{BaseProducer, Producer};

use crate::run::{Run, engine, read_all};
use crate::server::{PATIENCE, comes_true};
use crate::services::{Topic, client_settings};

const NEVER: Duration = Duration::from_secs(86_400);

#[test]
#[ignore = "starts Kafka"]
fn with_acks_off_all_records_flow_and_progress_is_saved() {
    let topic = Topic::filled(1, 5000);
    let mut config = topic.spout();
    config.max_unacked_bytes = 10_000;
    let run = Run::custom(&config, 1, MetadataScheme, engine().acks(false));
    assert!(run.ack(5000).into_iter().map(|(_, offset)| offset).eq(0..5000));
    run.await_saved(&[5000]);
    run.stop().unwrap();
}

#[test]
#[ignore = "starts Kafka"]
fn fetching_waits_at_the_memory_limit_and_retries_do_not() {
    let topic = Topic::filled(1, 5000);
    let mut config = topic.spout();
    config.max_unacked_bytes = 10_000;
    // A limit on how far behind to start must not touch records that are under way.
    config.kafka.max_offset_behind = Some(1);
    let run = Run::start(&config, 1);

    let mut seen = BTreeSet::new();
    let mut failures = 0;
    while run.metrics.counts().fetch_waits == 0 || failures < 4 * seen.len() {
        let delivery = run.next();
        seen.insert(delivery.offset);
        delivery.fail();
        failures += 1;
    }
    assert!(seen.len() < 500, "{} records are held", seen.len());
    assert_eq!(run.metrics.partitions()[&0].saved_offset, 0);

    assert_eq!(BTreeSet::from_iter(run.ack(5000)).len(), 5000);
    run.await_saved(&[5000]);
    let counts = run.metrics.counts();
    assert_eq!((counts.read, counts.acked, counts.failures), (5000, 5000, failures as u64));
    run.stop().unwrap();
}

#[test]
#[ignore = "starts Kafka"]
fn after_a_long_stall_reading_goes_on_with_no_gap_and_no_repeat() {
    let topic = Topic::filled(1, 1000);
    let mut config = topic.spout();
    (config.max_unacked_bytes, config.kafka.socket_timeout) = (2000, Duration::from_secs(1));
    let run = Run::custom(&config, 1, MetadataScheme, engine().max_pending(1));
    let first = run.next();
    // With nothing acked, a further wait begins only when one has run out.
    assert!(comes_true(|| run.metrics.counts().fetch_waits > 0));
    let waits = run.metrics.counts().fetch_waits;
    assert!(comes_true(|| run.metrics.counts().fetch_waits > waits));
    first.ack();
    assert!(run.ack(999).into_iter().map(|(_, offset)| offset).eq(1..1000));
    run.stop().unwrap();
}

#[test]
#[ignore = "starts Kafka"]
fn a_record_counts_only_when_all_its_tuples_are_acked() {
    #[derive(Clone, Copy)]
    struct Twice;

    impl Scheme for Twice {
        type Output = Message;

        fn decode(&mut self, record: Record, out: &mut Emitter<Message>) -> Result<(), Failure> {
            MetadataScheme.decode(record, out)?;
            MetadataScheme.decode(record, out)
        }
    }

    let topic = Topic::filled(1, 3);
    let run = Run::custom(&topic.spout(), 1, Twice, engine());
    let mut tuples = run.take(6);
    let held = tuples.remove(3);
    tuples.into_iter().for_each(|tuple| _ = tuple.ack());
    assert!(comes_true(|| run.metrics.counts().acked == 2));
    run.await_saved(&[1]);

    held.fail();
    assert_eq!(run.ack(2), [(0, 1), (0, 1)]);
    run.await_saved(&[3]);
    run.stop().unwrap();
}

#[test]
#[ignore = "starts Kafka"]
fn a_record_that_times_out_is_emitted_again() {
    let topic = Topic::filled(1, 1);
    let impatient = engine().message_timeout(Duration::from_millis(50));
    let run = Run::custom(&topic.spout(), 1, MetadataScheme, impatient);
    let (late, again) = (run.next(), run.next());
    assert_eq!(late.ack(), (0, 0));
    assert_eq!(again.offset, 0);
    assert_eq!(run.metrics.partitions()[&0].saved_offset, 0);
}

#[test]
#[ignore = "starts Kafka"]
fn progress_is_saved_while_max_pending_throttles_the_spout() {
    let topic = Topic::filled(1, 100);
    let run = Run::custom(&topic.spout(), 1, MetadataScheme, engine().max_pending(2));
    run.ack(5);
    let _held = run.take(2);
    run.await_saved(&[5]);
    let partition = &run.metrics.partitions()[&0];
    assert_eq!((partition.completed_offset, partition.lag()), (5, 95));
    assert!(comes_true(|| run.metrics.partitions()[&0].emitted_offset == Some(6)));
}

#[test]
#[ignore = "starts Kafka"]
fn each_partitions_lag_is_a_gauge_of_the_task_that_reads_it() {
    let topic = Topic::filled(2, 10);
    let run = Run::start(&topic.spout(), 2);
    let (first, _held): (Vec<_>, Vec<_>) =
        run.take(20).into_iter().partition(|it| it.partition == 0 && it.offset < 4);
    first.into_iter().for_each(|delivery| _ = delivery.ack());
    let shows = |task: usize, lag: f64| {
        let meters = run.running.metrics().tasks.remove(task).meters;
        let labels = [("partition", task.to_string()), ("topic", topic.name.clone())];
        let labels = labels.map(|(name, value)| (name.to_owned(), value));
        matches!(&meters[..], [it] if it.name == "kafka_lag" && it.labels == labels && it.reading == Reading::Gauge(lag))
    };
    assert!(comes_true(|| shows(0, 6.0) && shows(1, 10.0)), "{:#?}", run.running.metrics());
    topic.write(None, Some(b"more"));
    assert!(comes_true(|| shows(0, 7.0)), "{:#?}", run.running.metrics());
}

#[test]
#[ignore = "starts Kafka"]
fn progress_is_saved_while_a_full_ring_holds_the_spout_back() {
    struct AcksFive;

    impl Component for AcksFive {
        type Output = ();
    }

    impl BasicBolt<Message> for AcksFive {
        fn execute(&mut self, input: Input<Message>, out: &mut Emitter<()>) -> Result<(), Failure> {
            if input.offset == 4 {
                out.pause();
            }
            Ok(())
        }
    }

    let topic = Topic::filled(1, 2000);
    let mut config = topic.spout();
    // Long enough for the ring to fill before the first update.
    config.state_update_interval = Duration::from_secs(1);
    let metrics = microburst::kafka::KafkaMetrics::new();
    let shared = metrics.clone();
    let spout = move |_: &_| {
        KafkaSpout::with_scheme(&config, MetadataScheme).map(|it| it.with_metrics(&shared))
    };
    let mut topology = TopologyBuilder::new("test");
    let records = topology.spout("kafka", 1, spout).output();
    topology.bolt("stuck", 1, |_| AcksFive).shuffle_grouping(&records);
    let _running = topology.build().unwrap().start(engine().ring_bytes(4096)).unwrap();
    assert!(comes_true(|| metrics.partitions().get(&0).is_some_and(|it| it.saved_offset == 5)));
    assert!(metrics.counts().read < 2000);
}

#[test]
#[ignore = "starts Kafka"]
fn progress_is_saved_on_deactivation_and_on_closing() {
    let topic = Topic::filled(1, 10);
    let mut config = topic.spout();
    config.state_update_interval = NEVER;
    let run = Run::custom(&config, 1, MetadataScheme, engine().max_pending(1));
    run.ack(3);
    let fourth = run.next();
    run.running.deactivate();
    run.await_saved(&[3]);

    fourth.ack();
    run.stop().unwrap();
    assert_eq!(read_all(&config).unwrap().0, Vec::from_iter(4..10));
}

#[test]
#[ignore = "starts Kafka"]
fn progress_passes_transaction_markers_and_aborted_records() {
    let topic = Topic::filled(1, 0);
    let mut settings = client_settings(&topic.brokers);
    let producer: BaseProducer = settings.set("transactional.id", &topic.name).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let transact = |commit: bool| {
        producer.begin_transaction().unwrap();
        (0..2).for_each(|_| producer.send(topic.record(0).payload(b"x")).unwrap());
        producer.flush(PATIENCE).unwrap();
        match commit {
            true => producer.commit_transaction(PATIENCE).unwrap(),
            false => producer.abort_transaction(PATIENCE).unwrap(),
        }
    };

    let run = Run::start(&topic.spout(), 1);
    [true, false, true, false].into_iter().for_each(transact);
    assert_eq!(run.ack(4), [(0, 0), (0, 1), (0, 6), (0, 7)]);
    run.await_saved(&[12]);
    assert!(comes_true(|| run.metrics.lag() == 0));
    run.stop().unwrap();

    let (offsets, metrics) = read_all(&topic.spout()).unwrap();
    assert_eq!((offsets, metrics.partitions()[&0].saved_offset), (vec![0, 1, 6, 7], 12));
}

#[test]
#[ignore = "starts Kafka"]
fn progress_passes_what_compaction_removed() {
    let topic = Topic::unborn();
    let eager =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    topic.create(1, &eager);
    topic.write(Some(b"kept"), Some(b"first"));
    let mut end = 1;
    assert!(comes_true(|| {
        topic.write(Some(b"replaced"), Some(b"again"));
        end += 1;
        topic.contents().len() < end
    }));

    let (offsets, metrics) = read_all(&topic.spout()).unwrap();
    assert!(offsets.len() < end && offsets[0] == 0 && offsets.last() == Some(&(end as i64 - 1)));
    assert_eq!((metrics.partitions()[&0].saved_offset, metrics.counts().lost), (end as i64, 0));
}

#[test]
#[ignore = "starts Kafka"]
fn a_bounded_read_ends_where_the_log_did_when_it_began() {
    let topic = Topic::filled(1, 300);
    let mut config = topic.spout();
    (config.until_caught_up, config.max_unacked_bytes) = (true, 1000);
    let run = Run::start(&config, 1);
    let first = run.next();
    topic.fill(0, 300..310);
    first.ack();
    assert_eq!(run.ack_to_the_end().unwrap().len(), 299);
    assert_eq!(read_all(&config).unwrap().0, Vec::from_iter(300..310));
}

#[test]
#[ignore = "starts Kafka"]
fn fetch_metrics_cover_one_bucket_and_follow_the_fetch_settings() {
    let topic = Topic::filled(1, 0);
    let mut config = topic.spout();
    config.kafka.metrics_bucket_size = Duration::from_millis(500);
    config.kafka.fetch_max_wait = Duration::from_millis(150);
    config.kafka.fetch_size_bytes = 1;
    (0..20).for_each(|number| topic.fill(0, number..number + 1));
    let run = Run::start(&config, 1);
    let fetch = || run.metrics.partitions().get(&0).map(|it| it.fetch).unwrap_or_default();

    // At that fetch size, each record takes a request.
    assert!(comes_true(
        || Some(fetch()).is_some_and(|it| it.records > 0 && it.calls + 1 >= it.records)
    ));
    run.ack(20);
    // With nothing new, the broker holds each request.
    let waited = Duration::from_millis(140);
    assert!(comes_true(
        || Some(fetch()).is_some_and(|it| it.records == 0 && it.latency_mean >= waited)
    ));
    let partition = &run.metrics.partitions()[&0];
    assert_eq!((partition.earliest_offset, partition.latest_offset), (0, 20));
    assert_eq!(partition.leader.as_ref(), Some(&topic.brokers));
    run.stop().unwrap();
}
