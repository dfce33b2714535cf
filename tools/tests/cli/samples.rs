//! Against the outside world: real Storm's traffic, and Python's MCAP reader.

use std::path::PathBuf;
use std::{env, fs};

use serde_json::Value;

use crate::support::{Scratch, numbered};

/// The byte streams and captures in `$MICROBURST_STORM_WIRE`, each of which has a `.jsonl` beside it.
fn samples() -> Vec<PathBuf> {
    let folder = fs::canonicalize(env::var("MICROBURST_STORM_WIRE").unwrap()).unwrap();
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files
        .filter(|path| {
            path.extension()
                .is_some_and(|ext| ["bin", "pcap", "pcapng"].iter().any(|known| ext == *known))
        })
        .collect()
}

fn essentials(lines: &str) -> Vec<(Value, Value)> {
    let lines = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.map(|line| (line["task"].clone(), line["payload"].clone())).collect()
}

#[test]
#[ignore = "needs samples of Storm's traffic in $MICROBURST_STORM_WIRE"]
fn storms_streams_and_captures_read_as_storm_read_them() {
    let (scratch, samples) = (Scratch::new(), samples());
    assert!(samples.iter().any(|sample| sample.extension().unwrap() == "pcapng"));
    for sample in samples {
        let expected = essentials(&fs::read_to_string(sample.with_extension("jsonl")).unwrap());
        scratch.write("sample", fs::read(&sample).unwrap());
        let found = scratch.run("inspect sample --messages").ends(expected.is_empty().into(), "");
        assert_eq!(essentials(&found.stdout), expected, "{}", sample.display());
    }
}

const PYTHON_READER: &str = r#"
import json
from mcap.reader import make_reader

with open("r", "rb") as file:
    reader = make_reader(file, validate_crcs=True)
    for _, channel, message in reader.iter_messages():
        print(json.dumps({"task": int(channel.metadata["task"]), "payload": message.data.hex()}))
    assert sum(1 for _ in reader.iter_messages(topics=["task/2"])) == 3000
"#;

/// With that package's defaults: zstd, and an index of messages.
const PYTHON_REWRITER: &str = r#"
from mcap.reader import NonSeekingReader
from mcap.writer import Writer

with open("r", "rb") as source, open("rewritten", "wb") as target:
    writer, channels = Writer(target), {}
    writer.start()
    for schema, channel, message in NonSeekingReader(source, validate_crcs=True).iter_messages():
        if channel.id not in channels:
            schema_id = writer.register_schema(schema.name, schema.encoding, schema.data)
            channels[channel.id] = writer.register_channel(
                channel.topic, channel.message_encoding, schema_id, channel.metadata)
        writer.add_message(channels[channel.id], message.log_time, message.data, message.publish_time)
    writer.finish()
"#;

#[test]
#[ignore = "needs a python3 that has the package mcap"]
fn python_reads_our_recordings_and_we_read_its_copy() {
    for options in ["", " --compress"] {
        let (scratch, messages) = (Scratch::new(), numbered(9000));
        let (recorder, address) = scratch.serve(&format!("record 0 --out r --count 9000{options}"));
        scratch.send(&address, &messages).ok();
        recorder.finish().ok();
        scratch.write("read.py", PYTHON_READER);
        assert!(scratch.shell("python3 read.py").finish().ok().messages() == messages);
        scratch.write("rewrite.py", PYTHON_REWRITER);
        assert!(
            scratch
                .shell("python3 rewrite.py && $0 inspect rewritten --messages")
                .finish()
                .ok()
                .messages()
                == messages
        );
    }
}
