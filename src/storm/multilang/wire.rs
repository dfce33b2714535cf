//! The protocol's messages. Each is JSON, followed by a line that says `end`.

use std::io::{self, BufRead, BufReader, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::ShellLog;
use crate::engine::base::TaskId;
use crate::engine::tuple::ArchivedValue;
use crate::io::json::AsJson;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// With the line break that Storm writes.
const END: &[u8] = b"end\n";

/// What a `ShellBolt` sends: a tuple, a tick or a heartbeat.
#[derive(Deserialize)]
pub(super) struct Delivery {
    pub(super) id: String,
    pub(super) stream: String,
    pub(super) task: i64,
    pub(super) tuple: Vec<Json>,
}

/// What a `ShellSpout` sends.
#[derive(Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub(super) enum Command {
    Next,
    Ack { id: String },
    Fail { id: String },
    Activate,
    Deactivate,
}

/// A message, or what is wrong with it. The next one can be read either way.
pub(super) type Parsed<T> = Result<T, String>;

pub(super) struct Reader {
    input: BufReader<Box<dyn Read + Send>>,
    message: Vec<u8>,
}

impl Reader {
    pub(super) fn new(input: impl Read + Send + 'static) -> Self {
        Self { input: BufReader::with_capacity(64 << 10, Box::new(input)), message: Vec::new() }
    }

    /// `None` at the end of the input. A message that the end cuts short was never sent.
    pub(super) fn next<T: DeserializeOwned>(&mut self) -> io::Result<Option<Parsed<T>>> {
        self.message.clear();
        let mut is_too_large = false;
        loop {
            let start = self.message.len();
            let room = MAX_MESSAGE_BYTES + END.len() - start;
            let read = (&mut self.input).take(room as u64).read_until(b'\n', &mut self.message)?;
            let line = &self.message[start..];
            if line == END {
                self.message.truncate(start);
                break;
            }
            let is_whole_line = line.ends_with(b"\n");
            if !is_whole_line && read < room {
                return Ok(None);
            }
            if !is_whole_line {
                self.input.skip_until(b'\n')?;
            }
            if self.message.len() > MAX_MESSAGE_BYTES {
                is_too_large = true;
                self.message.clear();
            }
        }
        Ok(Some(match is_too_large {
            true => Err(format!("it is above the limit of {MAX_MESSAGE_BYTES} bytes")),
            false => serde_json::from_slice(&self.message).map_err(|error| error.to_string()),
        }))
    }
}

#[derive(Serialize)]
#[serde(tag = "command", rename = "emit")]
pub(super) struct Emit<'a> {
    pub(super) stream: &'a str,
    pub(super) tuple: AsJson<'a, [ArchivedValue]>,
    /// The receiver of a direct emit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) task: Option<Receiver>,
    /// From a bolt: the ids of the parents.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) anchors: Vec<&'a str>,
    /// From a spout: what Storm will name in its verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) id: Option<&'a str>,
    pub(super) need_task_ids: bool,
}

#[derive(Serialize)]
pub(super) struct Receiver(u64);

impl From<TaskId> for Receiver {
    /// Storm 2.8 parses a small number as an `Integer`, and dies casting that to `Long`. It uses only the
    /// low 32 bits of a task id, so a higher bit makes the number a `Long` at no cost.
    fn from(task: TaskId) -> Self {
        Self(1 << 32 | u64::from(task.0))
    }
}

/// Messages for Storm, gathered so that one write carries a whole turn's.
pub(super) struct Replies {
    bytes: Vec<u8>,
    log: ShellLog,
}

impl Replies {
    pub(super) fn new(log: &ShellLog) -> Self {
        Self { bytes: Vec::new(), log: log.clone() }
    }

    pub(super) fn pid(&mut self, pid: u32) {
        self.push(&json!({ "pid": pid }));
    }

    pub(super) fn sync(&mut self) {
        // A `ShellSpout` stops reading at a `sync`.
        self.push_log();
        self.push(&json!({ "command": "sync" }));
    }

    pub(super) fn ack(&mut self, id: &str) {
        self.push(&json!({ "command": "ack", "id": id }));
    }

    pub(super) fn fail(&mut self, id: &str) {
        self.push(&json!({ "command": "fail", "id": id }));
    }

    /// Storm logs it, and shows it in its UI.
    pub(super) fn error(&mut self, message: impl ToString) {
        self.push(&json!({ "command": "error", "msg": message.to_string() }));
    }

    /// On an error, nothing was added.
    pub(super) fn emit(&mut self, emit: &Emit) -> serde_json::Result<()> {
        self.try_push(emit)
    }

    fn push_log(&mut self) {
        self.log.clone().take_lines(|line| self.push(&json!({ "command": "log", "msg": line })));
    }

    fn push(&mut self, message: &Json) {
        self.try_push(message).expect("a JSON value serializes");
    }

    fn try_push(&mut self, message: &impl Serialize) -> serde_json::Result<()> {
        let start = self.bytes.len();
        serde_json::to_writer(&mut self.bytes, message)
            .inspect_err(|_| self.bytes.truncate(start))?;
        self.bytes.push(b'\n');
        self.bytes.extend_from_slice(END);
        Ok(())
    }

    /// Adds the lines that have been logged, and returns the number of bytes written.
    pub(super) fn write_to(&mut self, output: &mut dyn Write) -> io::Result<usize> {
        self.push_log();
        let len = self.bytes.len();
        if len == 0 {
            return Ok(0);
        }
        let written = output.write_all(&self.bytes).and_then(|()| output.flush());
        self.bytes.clear();
        written.map(|()| len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_at_the_limit_is_read_and_one_above_is_skipped_whole() {
        let limit = MAX_MESSAGE_BYTES;
        for len in limit - 1..limit + 7 {
            // Its last line starts with the marker's letters, wherever the limit cuts it.
            let input = format!("\"{}end\"\nend\n7\nend\n", "a".repeat(len - "\"end\"\n".len()));
            let mut reader = Reader::new(io::Cursor::new(input));
            let first = reader.next::<serde::de::IgnoredAny>().unwrap().unwrap();
            assert_eq!(first.is_ok(), len <= limit, "{len}");
            assert_eq!(reader.next().unwrap(), Some(Ok(7)));
            assert_eq!(reader.next::<u8>().unwrap(), None);
        }
    }
}
