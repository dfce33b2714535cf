//! Against the outside world: real Storm's traffic, and MCAP's own readers.

use std::path::PathBuf;
use std::{env, fs};

use serde_json::Value;

use crate::support::{Scratch, Sent, numbered};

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

/// Reads the whole file by its index, and then one topic from some time on.
const JAVASCRIPT_READER: &str = r#"
const assert = require("node:assert");
const { McapIndexedReader } = require("@mcap/core");
const lz4 = require("lz4js");

const file = require("node:fs").readFileSync("r");
const readable = {
    size: async () => BigInt(file.length),
    read: async (offset, size) => file.subarray(Number(offset), Number(offset + size)),
};
const decompressHandlers = { lz4: (bytes, size) => lz4.decompress(bytes, Number(size)) };
McapIndexedReader.Initialize({ readable, decompressHandlers }).then(async (reader) => {
    const times = [];
    for await (const { channelId, logTime, data } of reader.readMessages({ validateCrcs: true })) {
        const task = Number(reader.channelsById.get(channelId).metadata.get("task"));
        console.log(JSON.stringify({ task, payload: Buffer.from(data).toString("hex") }));
        if (task === 2) times.push(logTime);
    }
    const [startTime, found] = [times[2000], []];
    for await (const { logTime } of reader.readMessages({ topics: ["task/2"], startTime })) found.push(logTime);
    assert.deepStrictEqual(found, times.filter((time) => time >= startTime));
});
"#;

/// Makes the recording `r`, once plain and once compressed, and has `check` look at it.
fn with_each_recording(check: impl Fn(&Scratch, &[Sent])) {
    for options in ["", " --compress"] {
        let (scratch, messages) = (Scratch::new(), numbered(9000));
        let (recorder, address) = scratch.serve(&format!("record 0 --out r --count 9000{options}"));
        scratch.send(&address, &messages).ok();
        recorder.finish().ok();
        check(&scratch, &messages);
    }
}

#[test]
#[ignore = "needs a node that finds the packages @mcap/core and lz4js"]
fn javascript_reads_our_recordings_by_their_index() {
    with_each_recording(|scratch, messages| {
        scratch.write("read.js", JAVASCRIPT_READER);
        assert!(scratch.shell("node read.js").finish().ok().messages() == messages);
    });
}

#[test]
#[ignore = "needs a python3 that has the package mcap"]
fn python_reads_our_recordings_and_we_read_its_copy() {
    with_each_recording(|scratch, messages| {
        scratch.write("read.py", PYTHON_READER);
        assert!(scratch.shell("python3 read.py").finish().ok().messages() == messages);
        scratch.write("rewrite.py", PYTHON_REWRITER);
        let copy = scratch.shell("python3 rewrite.py && $0 inspect rewritten --messages").finish();
        assert!(copy.ok().messages() == messages);
    });
}
