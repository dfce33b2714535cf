use std::net::TcpListener;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use microburst::kafka::{
    BoltConfig, DEAD_LETTERS, DeadLetter, KafkaBolt, KafkaSpout, Outgoing, StringScheme,
};
use microburst::prelude::*;

use crate::run::{engine, read_all};
use crate::server::PATIENCE;
use crate::services::Topic;

/// Emits each text once, and reports whether it was acked.
struct Texts(std::vec::IntoIter<String>, Sender<(String, bool)>);

impl Component for Texts {
    type Output = String;
}

impl Spout for Texts {
    type Id = String;

    fn next(&mut self, out: &mut SpoutEmitter<String, String>) -> Result<Next, Failure> {
        let Some(text) = self.0.next() else { return Ok(Next::Done) };
        out.emit_tracked(&text, text.clone())?;
        Ok(Next::Emitted)
    }

    fn ack(&mut self, text: String) {
        self.1.send((text, true)).unwrap();
    }

    fn fail(&mut self, text: String, _: FailReason) {
        self.1.send((text, false)).unwrap();
    }
}

/// Returns the texts that failed.
pub(crate) fn write(
    config: BoltConfig,
    engine: Config,
    texts: impl IntoIterator<Item: ToString>,
    to_record: impl Fn(&str) -> Outgoing + Clone + Send + 'static,
) -> Result<Vec<String>, String> {
    let texts: Vec<_> = texts.into_iter().map(|text| text.to_string()).collect();
    let (count, (sender, verdicts)) = (texts.len(), mpsc::channel());
    let mut topology = TopologyBuilder::new("test");
    let texts = topology
        .spout("texts", 1, move |_| Texts(texts.clone().into_iter(), sender.clone()))
        .output();
    let bolt = move |_: &_| {
        let to_record = to_record.clone();
        KafkaBolt::new(&config, move |text: Input<String>| Ok(to_record(text.archived())))
    };
    topology.bolt("kafka", 1, bolt).shuffle_grouping(&texts);
    topology.build().unwrap().run(engine).map_err(|error| error.to_string())?;
    let verdicts: Vec<_> = verdicts.try_iter().collect();
    assert_eq!(verdicts.len(), count);
    Ok(verdicts.into_iter().filter(|(_, acked)| !acked).map(|(text, _)| text).collect())
}

fn as_value(text: &str) -> Outgoing<'_> {
    Outgoing::new(text.as_bytes())
}

#[test]
#[ignore = "starts Kafka"]
fn records_arrive_in_order_through_a_small_queue_with_acks_or_without() {
    for acks in [true, false] {
        let topic = Topic::filled(1, 0);
        let mut config = BoltConfig::new([&topic.brokers], &topic.name);
        config.max_unconfirmed_bytes = 10_000;
        config.properties.set("compression.type", if acks { "zstd" } else { "gzip" });
        assert!(write(config, engine().acks(acks), 0..1000, as_value).unwrap().is_empty());
        let expected = (0..1000).map(|number| (number, None, Some(number.to_string())));
        assert_eq!(topic.contents(), Vec::from_iter(expected));
        assert_eq!(read_all(&topic.spout()).unwrap().0.len(), 1000);
    }
}

#[test]
#[ignore = "starts Kafka"]
fn a_refused_record_fails_its_tuple_alone() {
    let (topic, other) = (Topic::filled(1, 0), Topic::filled(1, 0));
    let (config, name) = (BoltConfig::new([&topic.brokers], &topic.name), other.name.clone());
    let texts = ["keyed", "huge", "tombstone", "bad topic", "bad partition", "elsewhere"];
    let mut failed = write(config, engine(), texts, move |text| match text {
        "keyed" => as_value(text).key(b"key"),
        "huge" => Outgoing::new(vec![0; 2_000_000]),
        "tombstone" => Outgoing::tombstone(b"key"),
        "bad topic" => as_value(text).topic("no\0such"),
        "bad partition" => as_value(text).partition(7),
        _ => as_value(text).topic(name.clone()),
    })
    .unwrap();
    failed.sort();
    assert_eq!(failed, ["bad partition", "bad topic", "huge"]);
    let key = || Some("key".to_owned());
    assert_eq!(topic.contents(), [(0, key(), Some("keyed".into())), (1, key(), None)]);
    assert_eq!(other.contents(), [(0, None, Some("elsewhere".into()))]);
}

#[test]
#[ignore = "starts Kafka"]
fn a_record_as_large_as_the_topic_allows_is_written() {
    let topic = Topic::filled(1, 0);
    let config = BoltConfig::new([&topic.brokers], &topic.name);
    let failed = write(config, engine(), ["large"], |_| Outgoing::new(vec![b'x'; 1_020_000]));
    assert!(failed.unwrap().is_empty());
    assert_eq!(topic.contents()[0].2.as_ref().unwrap().len(), 1_020_000);
}

/// Copies 100 records with `bad` in place of one. Returns the reason on that one's dead letter.
fn copy_with(bad: Outgoing<'static>) -> String {
    let (from, to) = (Topic::filled(1, 100), Topic::unborn());
    to.create(1, &[("max.message.bytes", "10000")]);
    let (mut spout, config) = (from.spout(), BoltConfig::new([&to.brokers], &to.name));
    spout.until_caught_up = true;

    let (sender, letters) = mpsc::channel();
    let mut topology = TopologyBuilder::new("test");
    let mut spout =
        topology.spout("read", 1, move |_| KafkaSpout::with_scheme(&spout, StringScheme));
    let (texts, dead) = (spout.output(), spout.stream(DEAD_LETTERS));
    let bolt = move |_: &_| {
        let bad = bad.clone();
        KafkaBolt::new(&config, move |text: Input<String>| {
            Ok(if text.as_str() == "30" { bad.clone() } else { as_value(text.archived()) })
        })
    };
    topology.bolt("write", 1, bolt).shuffle_grouping(&texts);
    let keep = move |letter: Input<DeadLetter>, _: &mut Emitter<()>| {
        Ok(sender.send(letter.deserialize()?)?)
    };
    topology.bolt_fn("dead", 1, keep).shuffle_grouping(&dead);
    let running = topology.build().unwrap().start(engine()).unwrap();
    assert!(running.wait_until_ended(PATIENCE));
    running.wait().unwrap();

    let mut written: Vec<i64> =
        to.contents().into_iter().map(|it| it.2.unwrap().parse().unwrap()).collect();
    written.sort_unstable();
    assert_eq!(written, Vec::from_iter((0..30).chain(31..100)));
    let [letter] = Vec::from_iter(letters.try_iter()).try_into().unwrap();
    assert_eq!(letter.offset, 30);
    letter.reason
}

#[test]
#[ignore = "starts Kafka"]
fn a_record_that_is_too_large_becomes_a_dead_letter_and_those_in_its_batch_arrive() {
    let reason = copy_with(Outgoing::new(vec![0; 20_000]));
    assert!(reason.contains("too large"), "{reason}");
}

#[test]
#[ignore = "starts Kafka"]
fn a_timestamp_of_0_is_refused_and_not_replaced() {
    let reason = copy_with(as_value("30").timestamp_millis(0));
    assert!(reason.contains("timestamp of 0"), "{reason}");
}

#[test]
fn what_no_broker_confirms_is_never_acked() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let broker = silent.local_addr().unwrap();
    let toml = format!("brokers = ['{broker}']\ntopic = 'lines'\ndelivery_timeout_ms = 100");
    let config = BoltConfig::from_toml(&toml).unwrap();
    assert_eq!(config.delivery_timeout, Duration::from_millis(100));
    assert_eq!(write(config.clone(), engine(), ["a", "b"], as_value).unwrap(), ["a", "b"]);

    let error = write(config, engine().acks(false), ["a", "b"], as_value).unwrap_err();
    assert!(
        error.contains(&format!("2 records were not confirmed by Kafka at {broker}")),
        "{error}"
    );
}
