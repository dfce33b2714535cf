//! Tuples inside payloads, as `inspect` shows them.

use std::time::Duration;

use microburst::kryo::{Anchor, StormTuple};
use microburst::prelude::*;
use microburst::recording::{Connection, Recorder};
use microburst::testkit::Simulation;
use microburst::transport::Protocol;
use microburst::{Feed, Stream, Tuple, Value, Values, values};
use serde_json::json;

use crate::packets::storm_batch;
use crate::support::Scratch;

/// Records these tuples as the file `r`. `declare` adds the feed that they go through.
fn record<T: Tuple + Send>(
    scratch: &Scratch,
    tuples: Vec<T>,
    declare: fn(&mut TopologyBuilder) -> (Feed<T>, Stream<T>),
) {
    let mut topology = TopologyBuilder::new("t");
    let (feed, stream) = declare(&mut topology);
    topology
        .bolt_fn("sink", 1, |_: Input<T>, _: &mut Emitter<()>| Ok(()))
        .shuffle_grouping(&stream);
    let topology = topology.build().unwrap();
    let recorder = Recorder::create(scratch.path("r"), &topology).unwrap();
    let simulation =
        Simulation::new(topology, Config::default().record(&recorder, "source", "default"));
    assert!(tuples.into_iter().all(|tuple| feed.send(tuple).is_ok()));
    feed.close();
    simulation.unwrap().finish().unwrap();
    recorder.finish().unwrap();
}

fn source<T: Tuple + Send>(topology: &mut TopologyBuilder) -> (Feed<T>, Stream<T>) {
    let (feed, source) = topology.feed("source", 16);
    (feed, source.output())
}

#[test]
fn our_tuples_are_shown_by_their_recorded_schema() {
    #[microburst::tuple]
    struct Reading {
        sensor: String,
        celsius: Option<f32>,
    }
    let scratch = Scratch::new();
    let readings = [("roof", Some(-1.5)), ("cellar \u{1b}[2J", None)];
    record(
        &scratch,
        readings.map(|(sensor, celsius)| Reading { sensor: sensor.into(), celsius }).into(),
        source,
    );

    let found = scratch.run("inspect r --messages").ok();
    assert!(!found.stdout.contains('\u{1b}'));
    let lines = found.json_lines();
    let line = &lines[0];
    assert_eq!((&line["stream"], &line["source_task"]), (&json!("source/default"), &json!(2)));
    let expected = json!([{"sensor": "roof", "celsius": -1.5}, {"sensor": "cellar \u{1b}[2J", "celsius": null}]);
    let tuples = lines.iter().flat_map(|line| line["tuples"].as_array().unwrap().clone());
    assert_eq!(tuples.collect::<serde_json::Value>(), expected);

    let summary = scratch.run("inspect r --json").ok().json();
    assert_eq!(summary["tasks"][0]["component"], "sink");
    assert_eq!(
        [&summary["streams"][0]["tuples"], &summary["streams"][0]["messages"]],
        [2, lines.len()]
    );
    assert!(scratch.run("inspect r").ok().stdout.contains("\nsource/default       2 "));
}

#[test]
fn dynamic_values_are_shown_plainly_under_their_field_names() {
    let tuple = || vec![values!["the", 2_i64, vec![(Value::from(1), Value::from(&b"\xff"[..]))]]];
    let (bare, named) = (Scratch::new(), Scratch::new());
    record::<Values>(&bare, tuple(), source);
    record::<Values>(&named, tuple(), |topology| {
        let (feed, source) = topology.feed("source", 16);
        (feed, source.output_fields(["word", "count", "more"]).output())
    });
    assert_eq!(
        bare.run("inspect r --messages").ok().json()["tuples"],
        json!([["the", 2, [[1, "ff"]]]])
    );
    let expected = json!([{"word": "the", "count": 2, "more": [[1, "ff"]]}]);
    assert_eq!(named.run("inspect r --messages").ok().json()["tuples"], expected);
}

#[test]
fn a_payload_that_is_not_what_its_handshake_says_keeps_its_line() {
    let mut topology = TopologyBuilder::new("t");
    let _feed = topology.feed::<u8>("source", 1).0;
    let (scratch, mut connection) = (Scratch::new(), Connection::new(1, Protocol::Native));
    connection.handshake = Some(topology.build().unwrap().handshake());
    scratch.record_on(connection, "r", &[(1, b"junk".into())], Duration::ZERO);
    let line = scratch.run("inspect r --messages").ok().json();
    assert_eq!(line["payload"], "6a756e6b");
    assert!(line["undecoded"].as_str().unwrap().contains("not a worker's"));
}

#[test]
fn storms_tuples_are_shown_and_counted_by_stream() {
    let map = vec![(Value::from("k"), Value::from(f64::INFINITY))];
    let mut tuple = StormTuple::new(2, 4, values!["a\u{9b}", 7, true, None::<i32>, 0.1_f32, map]);
    tuple.anchors.push(Anchor { root: i64::MIN, edge: 5 });
    let (scratch, payload) = (Scratch::new(), tuple.encode().unwrap());
    scratch.write("s", storm_batch(&[(3, payload.clone()), (3, payload), (3, b"hello".into())]));

    let lines = scratch.run("inspect s --messages").ok().json_lines();
    let expected = json!({
        "source_task": 2, "stream": 4, "anchors": [["-9223372036854775808", "5"]],
        "values": ["a\u{9b}", 7, true, null, 0.1, {"k": "inf"}],
    });
    assert_eq!(lines[0]["tuple"], expected);
    assert!(lines[2]["undecoded"].as_str().unwrap().starts_with("not a Kryo tuple"));
    let stream = &scratch.run("inspect s --json").ok().json()["streams"][0];
    assert_eq!((&stream["stream"], &stream["tuples"]), (&json!("4 of task 2"), &json!(2)));
}
