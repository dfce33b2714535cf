//! Byte streams from real Storm workers, in the folder that `MICROBURST_STORM_WIRE` names. Beside
//! each `NAME.bin` is what Storm made of it: `NAME.jsonl`, and for tuples `NAME.tuples.txt`.

use std::fs;
use std::path::{Path, PathBuf};

use microburst::Value;
use microburst::kryo::{StormTuple, decode_values};
use microburst_transport::wire::storm::Control;
use microburst_transport::wire::{Decoder, Direction, Frame, Protocol};
use serde_json::{Value as Json, json};

use crate::{hex, unhex};

fn files(suffix: &str) -> Vec<PathBuf> {
    let folder = std::env::var_os("MICROBURST_STORM_WIRE").expect("MICROBURST_STORM_WIRE is set");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let found = Vec::from_iter(paths.filter(|path| path.to_string_lossy().ends_with(suffix)));
    assert!(!found.is_empty(), "no file ends in {suffix}");
    found
}

fn json_lines(path: &Path) -> Vec<Json> {
    fs::read_to_string(path).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

/// A stream's messages as Storm lists them, and its bytes as we write its frames.
fn transcribe(stream: &[u8], piece_len: usize) -> (Vec<Json>, Vec<u8>) {
    let mut decoder = Decoder::new(Protocol::Storm, Direction::ToServer);
    let (mut lines, mut rewritten) = (Vec::new(), Vec::new());
    for piece in stream.chunks(piece_len) {
        decoder.feed(piece);
        while let Some(frame) = decoder.next_frame().unwrap() {
            match frame {
                Frame::Message { task, payload } => {
                    lines.push(json!({"task": task, "payload": hex(payload)}));
                    Protocol::Storm.encode_message(task, payload, &mut rewritten).unwrap();
                }
                Frame::Storm(control) => {
                    if let Control::LoadReport(payload) = control {
                        assert!(matches!(decode_values(payload).unwrap()[..], [Value::Map(_)]));
                        lines.push(json!({"task": -1, "payload": hex(payload)}));
                    }
                    control.encode(&mut rewritten);
                }
                other => panic!("{other:?} is not Storm's"),
            }
        }
    }
    (lines, rewritten)
}

#[test]
#[ignore = "needs MICROBURST_STORM_WIRE"]
fn every_stream_decodes_to_its_messages_and_encodes_to_its_bytes() {
    for path in files(".bin") {
        let stream = fs::read(&path).unwrap();
        let expected = (json_lines(&path.with_extension("jsonl")), stream.clone());
        for piece_len in [1, 7, stream.len()] {
            assert!(
                transcribe(&stream, piece_len) == expected,
                "{path:?} in pieces of {piece_len}"
            );
        }
    }
}

fn describe(value: &Value) -> Json {
    match value {
        Value::Null => json!({"null": null}),
        Value::Bool(truth) => json!({"boolean": truth.to_string()}),
        Value::Int(number) => json!({"integer": number.to_string()}),
        Value::Long(number) => json!({"long": number.to_string()}),
        Value::Float(number) => json!({"float": format!("{number:?}")}),
        Value::Double(number) => json!({"double": format!("{number:?}")}),
        Value::String(text) => json!({"string": text}),
        Value::Bytes(bytes) => json!({"bytes": hex(bytes)}),
        other => panic!("no capture has {other:?}"),
    }
}

#[test]
#[ignore = "needs MICROBURST_STORM_WIRE"]
fn every_tuple_decodes_to_what_storm_read() {
    for path in files(".tuples.txt") {
        let stream = fs::read(path.with_extension("").with_extension("bin")).unwrap();
        let decoded = transcribe(&stream, stream.len()).0.into_iter().map(|line| {
            let tuple = StormTuple::decode(&unhex(line["payload"].as_str().unwrap())).unwrap();
            let ids = tuple
                .anchors
                .iter()
                .map(|anchor| [anchor.root, anchor.edge].map(|id| id.to_string()));
            let stream = ["default", "other"][tuple.stream as usize - 1];
            json!({
                "source_task": tuple.source_task,
                "stream": stream,
                "anchors": Vec::from_iter(ids),
                "values": Vec::from_iter(tuple.values.iter().map(describe)),
            })
        });
        assert_eq!(Vec::from_iter(decoded), json_lines(&path), "{path:?}");
    }
}

#[test]
#[ignore = "needs MICROBURST_STORM_WIRE"]
fn every_tuple_encodes_to_what_storm_wrote() {
    let lists = ["anchored.jsonl", "real_topology_26710.jsonl"].into_iter().flat_map(files);
    for line in lists.flat_map(|path| json_lines(&path)) {
        let payload = line["payload"].as_str().unwrap();
        assert_eq!(hex(&StormTuple::decode(&unhex(payload)).unwrap().encode().unwrap()), payload);
    }
}
