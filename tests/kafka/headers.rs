//! Headers, from the bolt through the spout and onto dead letters.

use std::sync::mpsc;

use microburst::kafka::{
    BoltConfig, DEAD_LETTERS_WITH_HEADERS, DeadLetterWithHeaders, Header, HeadersScheme,
    KafkaSpout, Outgoing, Record, Scheme, StringScheme,
};
use microburst::prelude::*;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::message::{Headers, Message};

use crate::bolt::write;
use crate::run::engine;
use crate::schemes::read;
use crate::services::Topic;

fn header(name: &str, value: Option<&[u8]>) -> Header {
    Header { name: name.to_owned(), value: value.map(<[u8]>::to_vec) }
}

#[test]
#[ignore = "starts Kafka"]
fn headers_are_written_and_read_in_order() {
    let topic = Topic::filled(1, 0);
    let config = BoltConfig::new([&topic.brokers], &topic.name);
    let failed = write(config, engine(), ["with", "without"], |text| match text {
        "with" => Outgoing::new(text.as_bytes())
            .header("trace", b"1")
            .headers([("none", None), ("", Some(&b""[..]))])
            .header("trace", b"\xff"),
        _ => Outgoing::new(text.as_bytes()),
    });
    assert!(failed.unwrap().is_empty());
    let expected = [
        header("trace", Some(b"1")),
        header("none", None),
        header("", Some(b"")),
        header("trace", Some(b"\xff")),
    ];

    let plain = topic.consumer("plain");
    plain.assign(&topic.at(0, Offset::Beginning)).unwrap();
    let first = plain.iter().next().unwrap().unwrap();
    assert!(
        first.headers().unwrap().iter().map(|it| header(it.key, it.value)).eq(expected.clone())
    );

    let messages = read(&topic, || HeadersScheme).tuples;
    assert_eq!((&messages[0].headers[..], &messages[1].headers[..]), (&expected[..], &[][..]));
    assert_eq!(messages[0].value.as_deref(), Some(&b"with"[..]));

    struct Trace;

    impl Scheme for Trace {
        type Output = Vec<u8>;

        fn decode(&mut self, record: Record, out: &mut Emitter<Vec<u8>>) -> Result<(), Failure> {
            Ok(out.emit(record.headers.unwrap().get("trace").unwrap_or(b"-"))?)
        }

        fn reads_headers(&self) -> bool {
            true
        }
    }
    assert_eq!(read(&topic, || Trace).tuples, [b"\xff", b"-"]);
}

#[test]
#[ignore = "starts Kafka"]
fn a_dead_letter_keeps_its_headers_as_long_as_they_fit() {
    let topic = Topic::filled(1, 0);
    let config = BoltConfig::new([&topic.brokers], &topic.name);
    let failed =
        write(config, engine(), ["small", "large value", "large header"], |text| match text {
            "small" => Outgoing::new(b"\xff").header("trace", b"1"),
            "large value" => Outgoing::new(vec![0xff; 5000]).header("trace", b"2"),
            _ => Outgoing::new(b"\xff").header("trace", vec![0; 5000]),
        });
    assert!(failed.unwrap().is_empty());

    let (mut config, (sender, letters)) = (topic.spout(), mpsc::channel());
    config.until_caught_up = true;
    let mut topology = TopologyBuilder::new("test");
    let mut spout =
        topology.spout("kafka", 1, move |_| KafkaSpout::with_scheme(&config, StringScheme));
    let dead = spout.stream(DEAD_LETTERS_WITH_HEADERS);
    let keep = move |letter: Input<DeadLetterWithHeaders>, _: &mut Emitter<()>| {
        Ok(sender.send(letter.deserialize()?)?)
    };
    topology.bolt_fn("dead", 1, keep).shuffle_grouping(&dead);
    topology.build().unwrap().run(engine().max_tuple_bytes(4096)).unwrap();

    let [whole, brief, bare] = letters.try_iter().collect::<Vec<_>>().try_into().unwrap();
    assert_eq!(
        (whole.letter.value, whole.headers),
        (Some(vec![0xff]), vec![header("trace", Some(b"1"))])
    );
    assert_eq!(
        (brief.letter.content_omitted, brief.headers),
        (true, vec![header("trace", Some(b"2"))])
    );
    assert!(bare.headers.is_empty() && bare.letter.reason.contains("headers are left out"));
}
