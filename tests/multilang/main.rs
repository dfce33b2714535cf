//! Shell components, with the test in Storm's place. `tests/storm/shells.rs` has Storm itself.

mod bolts;
mod spouts;

use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use microburst::multilang::{Shell, ShellError};
use serde_json::{Value as Json, json};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// The handshake of task 6, the second of the three of `ours`, which is a spout.
fn handshake() -> Json {
    json!({
        "pidDir": "/nowhere",
        "conf": { "topology.name": "test", "topology.message.timeout.secs": 600 },
        "context": {
            "taskid": 6,
            "componentid": "ours",
            "task->component": {
                "1": "Above", "2": "Above", "3": "__acker", "4": "__eventlogger",
                "5": "ours", "6": "ours", "7": "ours", "8": "picked", "9": "picked", "10": "rest",
            },
            "stream->outputfields": { "default": ["value"], "chosen": ["value"], "__ack_ack": ["id"] },
            "stream->target->grouping": {
                "default": { "rest": { "type": "SHUFFLE" } },
                "chosen": { "picked": { "type": "DIRECT" } },
                "__ack_ack": { "__acker": { "type": "FIELDS", "fields": ["id"] } },
            },
            "source->stream->fields": {},
        },
    })
}

fn framed(message: impl ToString) -> String {
    format!("{}\nend\n", message.to_string())
}

struct Storm {
    input: PipeWriter,
    replies: Receiver<Json>,
    child: JoinHandle<Result<(), ShellError>>,
}

impl Storm {
    fn launch(
        handshake: &Json,
        run: impl FnOnce(Shell) -> Result<(), ShellError> + Send + 'static,
    ) -> Self {
        let ((stdin, input), (output, stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let child = thread::spawn(move || run(Shell::over(stdin, stdout)?));
        let (sender, replies) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = BufReader::new(output).lines().map(Result::unwrap);
            while let Some(line) = lines.next() {
                assert_eq!(lines.next().unwrap(), "end");
                sender.send(serde_json::from_str(&line).unwrap()).ok();
            }
        });
        let mut storm = Self { input, replies, child };
        storm.send(handshake);
        assert_eq!(storm.reply(), json!({ "pid": std::process::id() }));
        storm
    }

    fn send(&mut self, message: impl ToString) {
        self.input.write_all(framed(message).as_bytes()).unwrap();
    }

    fn reply(&self) -> Json {
        self.replies.recv_timeout(PATIENCE).expect("a reply")
    }

    /// The replies before the next `sync`.
    fn until_sync(&self) -> Vec<Json> {
        std::iter::repeat_with(|| self.reply()).take_while(|it| it["command"] != "sync").collect()
    }

    /// Closes the input, and returns the outcome and the last replies.
    fn close(self) -> (Result<(), ShellError>, Vec<Json>) {
        drop(self.input);
        (self.child.join().unwrap(), self.replies.iter().collect())
    }
}

#[test]
fn what_is_not_a_handshake_is_named() {
    let mut lacking = handshake();
    lacking["context"].as_object_mut().unwrap().remove("taskid");
    for (input, cause) in [
        (String::new(), "the input is empty"),
        (framed("hello"), "expected value at line 1"),
        (framed(lacking), "missing field `taskid`"),
    ] {
        let error = Shell::over(io::Cursor::new(input), io::sink()).unwrap_err().to_string();
        assert!(error.starts_with("expected Storm's multilang handshake: "), "{error}");
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_handshake_tells_the_component_and_its_settings() {
    let shell = Shell::over(io::Cursor::new(framed(handshake())), io::sink()).unwrap();
    assert_eq!(shell.component_id(), "ours");
    assert_eq!(shell.setting("topology.message.timeout.secs"), Some(600_i64.into()));
    assert_eq!(shell.setting("absent"), None);
}
