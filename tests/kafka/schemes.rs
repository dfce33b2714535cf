//! Each scheme, and what becomes of records that fail.

use std::sync::mpsc;

use microburst::kafka::{
    DEAD_LETTERS, DeadLetter, JsonScheme, KafkaMetrics, KafkaSpout, KeyValue, KeyValueScheme,
    Message, MetadataScheme, RawScheme, Record, RkyvScheme, Scheme, SpoutConfig, StringScheme,
    ValuesScheme,
};
use microburst::prelude::*;
use microburst::{Retained, Tuple, Value, Values, values};

use crate::run::engine;
use crate::services::Topic;

const MAX_TUPLE_BYTES: usize = 4096;

pub(crate) struct Outcome<T> {
    pub(crate) tuples: Vec<T>,
    dead_letters: Vec<DeadLetter>,
    metrics: KafkaMetrics,
}

/// Reads to the end through a bolt that fails the tuples that `accept` refuses.
fn read_with<S: Scheme<Output: Send>>(
    mut config: SpoutConfig,
    make: impl Fn(&SpoutConfig) -> KafkaSpout<S> + Send + 'static,
    accept: fn(&S::Output) -> bool,
) -> Result<Outcome<S::Output>, String> {
    fn keep<T: Tuple>(
        kept: mpsc::Sender<T>,
        accept: fn(&T) -> bool,
    ) -> impl FnMut(Input<T>, &mut Emitter<()>) -> Result<(), Failure> + Clone {
        move |input, _| {
            let tuple = Some(input.deserialize()?).filter(accept).ok_or(Failure::new("refused"))?;
            kept.send(tuple).unwrap();
            Ok(())
        }
    }

    config.until_caught_up = true;
    let ((to_tuples, tuples), (to_dead, dead)) = (mpsc::channel(), mpsc::channel());
    let metrics = KafkaMetrics::new();
    let shared = metrics.clone();
    let mut topology = TopologyBuilder::new("test");
    let mut spout = topology.spout("kafka", 1, move |_| make(&config).with_metrics(&shared));
    let (records, dead_letters) = (spout.output(), spout.stream(DEAD_LETTERS));
    topology.bolt_fn("tuples", 1, keep(to_tuples, accept)).shuffle_grouping(&records);
    topology.bolt_fn("dead", 1, keep(to_dead, |_| true)).shuffle_grouping(&dead_letters);
    let engine = engine().max_tuple_bytes(MAX_TUPLE_BYTES);
    topology.build().unwrap().run(engine).map_err(|error| error.to_string())?;
    Ok(Outcome {
        tuples: tuples.try_iter().collect(),
        dead_letters: dead.try_iter().collect(),
        metrics,
    })
}

pub(crate) fn read<S: Scheme<Output: Send>>(
    topic: &Topic,
    scheme: fn() -> S,
) -> Outcome<S::Output> {
    let make = move |config: &_| KafkaSpout::with_scheme(config, scheme()).unwrap();
    read_with(topic.spout(), make, |_| true).unwrap()
}

fn read_values(topic: &Topic, scheme: ValuesScheme) -> Outcome<Values> {
    let mut config = topic.spout();
    config.kafka.scheme = scheme;
    let outcome = read_with(config, |config| KafkaSpout::new(config).unwrap(), |_| true).unwrap();
    assert!(outcome.tuples.iter().all(|tuple| tuple.len() == scheme.fields().len()));
    outcome
}

fn topic_of(values: &[&[u8]]) -> Topic {
    let topic = Topic::filled(1, 0);
    values.iter().for_each(|value| topic.write(None, Some(value)));
    topic
}

impl<T> Outcome<T> {
    fn dead_offsets(&self) -> Vec<i64> {
        self.dead_letters.iter().map(|letter| letter.offset).collect()
    }
}

#[test]
#[ignore = "starts Kafka"]
fn the_text_schemes_skip_tombstones_and_keep_empty_values() {
    let topic = Topic::filled(1, 0);
    topic.write(Some(b"key"), Some(b"value"));
    topic.write(Some(b"gone"), None);
    topic.write(None, Some(b""));

    assert_eq!(read(&topic, || RawScheme).tuples, [&b"value"[..], b""]);
    let strings = read(&topic, || StringScheme);
    assert_eq!(strings.tuples, ["value", ""]);
    assert_eq!((strings.metrics.counts().tombstones, strings.metrics.lag()), (1, 0));
    let pair =
        |key: Option<&str>, value: &str| KeyValue { key: key.map(Into::into), value: value.into() };
    assert_eq!(
        read(&topic, || KeyValueScheme).tuples,
        [pair(Some("key"), "value"), pair(None, "")]
    );

    let Message { topic: name, partition, offset, timestamp_millis, key, value } =
        read(&topic, || MetadataScheme).tuples.remove(1);
    assert_eq!((name, partition, offset), (topic.name.clone(), 0, 1));
    assert_eq!((timestamp_millis.is_some(), key, value), (true, Some(b"gone".to_vec()), None));

    let (name, map) = (&*topic.name, vec![(Value::from("key"), Value::from("value"))]);
    for (scheme, expected) in [
        (ValuesScheme::Raw, [values![&b"value"[..]], values![&b""[..]]]),
        (ValuesScheme::String, [values!["value"], values![""]]),
        (ValuesScheme::KeyValue, [values![map], values![""]]),
        (ValuesScheme::StringWithTopic, [values!["value", name], values!["", name]]),
        (ValuesScheme::StringWithMetadata, [values!["value", 0, 0_i64], values!["", 0, 2_i64]]),
    ] {
        assert_eq!(read_values(&topic, scheme).tuples, expected);
    }
}

#[test]
#[ignore = "starts Kafka"]
fn json_is_parsed_into_a_type_or_into_values() {
    #[microburst::tuple]
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Sale {
        cents: u64,
    }

    let nested = |depth| {
        format!("{}\"a string too long to be inline\"{}", "[".repeat(depth), "]".repeat(depth))
    };
    let (deep, too_deep) = (nested(60), nested(61));
    let topic = topic_of(&[
        br#"{"cents":5}"#,
        b"{",
        br#"[null,true,1.5,"a"]"#,
        deep.as_bytes(),
        too_deep.as_bytes(),
    ]);
    let typed = read(&topic, JsonScheme::<Sale>::default);
    assert_eq!((typed.dead_offsets(), typed.tuples), (vec![1, 2, 3, 4], vec![Sale { cents: 5 }]));

    let dynamic = read_values(&topic, ValuesScheme::Json);
    let list = vec![Value::Null, true.into(), 1.5.into(), "a".into()];
    assert_eq!(
        dynamic.tuples[..2],
        [values![vec![(Value::from("cents"), Value::Long(5))]], values![list]]
    );
    assert!(Retained::<Values>::new(&dynamic.tuples[2]).is_ok(), "another worker would refuse it");
    assert_eq!(dynamic.dead_offsets(), [1, 4]);
}

#[test]
#[ignore = "starts Kafka"]
fn archives_are_aligned_and_validated() {
    #[microburst::tuple]
    #[derive(Debug, PartialEq)]
    struct Wide {
        text: String,
        long: u64,
        huge: u128,
    }

    let wide = |n: usize| Wide {
        text: "x".repeat(n),
        long: u64::MAX - n as u64,
        huge: u128::MAX - n as u128,
    };
    let topic = topic_of(&[b"", &[0xbf; 48]]);
    for n in 0..20 {
        let archive = Retained::<Wide>::new(wide(n)).unwrap();
        topic.write(Some(&vec![0; n]), Some(archive.as_input().archive_bytes()));
    }
    let outcome = read(&topic, RkyvScheme::<Wide>::default);
    assert_eq!(outcome.tuples, Vec::from_iter((0..20).map(wide)));
    assert_eq!(outcome.dead_offsets(), [0, 1]);
}

#[test]
#[ignore = "starts Kafka"]
fn a_record_that_cannot_be_emitted_becomes_a_dead_letter_and_progress_goes_on() {
    let topic = topic_of(&[b"before", b"\xff", &[b'x'; MAX_TUPLE_BYTES], b"after"]);
    let outcome = read(&topic, || StringScheme);
    assert_eq!(outcome.tuples, ["before", "after"]);
    let [garbled, huge] = &outcome.dead_letters[..] else { panic!("{:?}", outcome.dead_letters) };
    assert_eq!((&garbled.topic, garbled.partition, garbled.offset), (&topic.name, 0, 1));
    assert_eq!((garbled.value.as_deref(), garbled.attempts), (Some(&b"\xff"[..]), 1));
    assert!(garbled.reason.contains("utf-8") && !garbled.content_omitted, "{garbled:?}");
    assert!(huge.reason.contains("above the limit") && huge.content_omitted, "{huge:?}");
    assert_eq!(outcome.metrics.partitions()[&0].saved_offset, 4);

    // Nor does it stall a topology that takes no dead letters.
    let mut config = topic.spout();
    config.until_caught_up = true;
    let metrics = KafkaMetrics::new();
    let shared = metrics.clone();
    let mut topology = TopologyBuilder::new("test");
    topology.spout("kafka", 1, move |_| {
        KafkaSpout::with_scheme(&config, StringScheme).unwrap().with_metrics(&shared)
    });
    topology.build().unwrap().run(engine()).unwrap();
    assert_eq!((metrics.counts().dead_letters, metrics.partitions()[&0].saved_offset), (1, 4));
}

#[test]
#[ignore = "starts Kafka"]
fn the_retry_limit_bounds_the_attempts_of_failed_and_undecodable_records() {
    let topic = topic_of(&[b"before", b"poison", b"\xff", b"after"]);
    let mut config = topic.spout();
    config.retry.limit = Some(2);
    let make = |config: &_| KafkaSpout::with_scheme(config, StringScheme).unwrap();
    let mut outcome = read_with(config, make, |text| text != "poison").unwrap();
    assert_eq!(outcome.tuples, ["before", "after"]);
    outcome.dead_letters.sort_by_key(|letter| letter.offset);
    let letters = outcome.dead_letters.iter().map(|letter| (letter.offset, letter.attempts));
    assert_eq!(Vec::from_iter(letters), [(1, 3), (2, 3)]);
    assert_eq!(outcome.dead_letters[0].reason, "a bolt failed it");
    assert!(outcome.dead_letters[0].timestamp_millis.is_some());
    let counts = outcome.metrics.counts();
    assert_eq!((counts.read, counts.acked, counts.dead_letters, counts.failures), (4, 2, 2, 6));
}

#[test]
#[ignore = "starts Kafka"]
fn a_mistake_in_the_topology_ends_the_run_and_loses_no_record() {
    struct Misdirected;

    impl Scheme for Misdirected {
        type Output = u8;

        fn decode(&mut self, _: Record, out: &mut Emitter<u8>) -> Result<(), Failure> {
            Ok(out.to(StreamId::<u8>::new("undeclared"))?.emit(0)?)
        }
    }

    let topic = topic_of(&[b"precious"]);
    let config = topic.spout();
    let make = |config: &_| KafkaSpout::with_scheme(config, Misdirected).unwrap();
    let error = read_with(config.clone(), make, |_| true).err().unwrap();
    assert!(error.contains("no stream `undeclared`"), "{error}");
    assert_eq!(crate::run::read_all(&config).unwrap().0, [0]);
}
