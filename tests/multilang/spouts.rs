use std::collections::VecDeque;
use std::io::Write;
use std::sync::mpsc::{self, Receiver, Sender};

use microburst::multilang::ShellError;
use microburst::prelude::*;
use microburst::{Values, values};
use serde_json::{Value as Json, json};

use crate::{Storm, handshake};

/// Emits its numbers until they are acked: 0 untracked, 2 as two tuples, and 13 as an error.
struct Numbers {
    unsent: VecDeque<i64>,
    calls: Sender<String>,
}

impl Numbers {
    fn log(&self, call: impl ToString) {
        self.calls.send(call.to_string()).unwrap();
    }
}

impl Component for Numbers {
    type Output = Values;

    fn close(&mut self, _: &TaskContext) -> Result<(), Failure> {
        self.log("close");
        Ok(())
    }
}

impl Spout for Numbers {
    type Id = i64;

    fn next(&mut self, out: &mut SpoutEmitter<Values, i64>) -> Result<Next, Failure> {
        match self.unsent.pop_front() {
            None => return Ok(Next::Done),
            Some(0) => out.emit(values![0])?,
            Some(2) => {
                let mut root = out.root();
                root.emit(values![2])?;
                root.emit(values![-2])?;
                root.commit(2);
            }
            Some(13) => return Err(Failure::new("unlucky")),
            Some(number) => out.emit_tracked(values![number], number)?,
        }
        Ok(Next::Emitted)
    }

    fn ack(&mut self, number: i64) {
        self.log(format!("ack {number}"));
    }

    fn fail(&mut self, number: i64, _: FailReason) {
        self.log(format!("fail {number}"));
        self.unsent.push_back(number);
    }

    fn activate(&mut self) {
        self.log("activate");
    }

    fn deactivate(&mut self) {
        self.log("deactivate");
    }
}

fn launch(handshake: &Json, numbers: impl Into<VecDeque<i64>>) -> (Storm, Receiver<String>) {
    let (unsent, (calls, log)) = (numbers.into(), mpsc::channel());
    let make = move |_: &TaskContext| Numbers { unsent: unsent.clone(), calls: calls.clone() };
    let mut storm = Storm::launch(handshake, |shell| shell.run_spout(make));
    assert!(command(&mut storm, "activate", &"".into()).is_empty());
    (storm, log)
}

fn command(storm: &mut Storm, command: &str, id: &Json) -> Vec<Json> {
    storm.send(json!({ "command": command, "id": id }));
    storm.until_sync()
}

/// The numbers and ids that a few commands bring: one may be cut short by a slow call.
fn take(storm: &mut Storm) -> (Vec<i64>, Vec<Json>) {
    let emits = (0..10).flat_map(|_| command(storm, "next", &"".into()));
    emits.map(|emit| (emit["tuple"][0].as_i64().unwrap(), emit["id"].clone())).unzip()
}

#[test]
fn storms_verdicts_reach_the_spout() {
    let (mut storm, log) = launch(&handshake(), [0, 1, 2]);
    let (numbers, ids) = take(&mut storm);
    assert_eq!(numbers, [0, 1, 2, -2]);
    assert_eq!(ids.iter().map(Json::is_string).collect::<Vec<_>>(), [false, true, true, true]);

    command(&mut storm, "ack", &ids[2]);
    assert!(command(&mut storm, "fail", &ids[1]).is_empty(), "only `next` makes it emit");
    assert!(log.try_iter().eq(["activate", "fail 1"]));
    command(&mut storm, "ack", &ids[3]);
    command(&mut storm, "ack", &ids[3]);
    command(&mut storm, "deactivate", &"".into());
    assert!(take(&mut storm).0.is_empty());
    command(&mut storm, "activate", &"".into());
    let (numbers, ids) = take(&mut storm);
    assert_eq!(numbers, [1]);
    command(&mut storm, "ack", &ids[0]);

    // It is done and closed, and Storm goes on asking.
    assert!(take(&mut storm).0.is_empty());
    assert!(log.try_iter().eq(["ack 2", "deactivate", "activate", "ack 1", "close"]));
    storm.close().0.unwrap();
}

#[test]
fn it_keeps_to_storms_pending_limit_and_hears_of_what_is_left_at_the_end() {
    let mut handshake = handshake();
    handshake["conf"]["topology.max.spout.pending"] = 2.into();
    let (mut storm, log) = launch(&handshake, [3, 4, 5, 6]);
    let (numbers, ids) = take(&mut storm);
    assert_eq!(numbers, [3, 4]);
    command(&mut storm, "ack", &ids[0]);
    assert_eq!(take(&mut storm).0, [5]);
    storm.close().0.unwrap();
    let mut calls: Vec<_> = log.try_iter().collect();
    calls.sort();
    assert_eq!(calls, ["ack 3", "activate", "close", "deactivate", "fail 4", "fail 5"]);
}

#[test]
fn an_error_is_told_while_storm_still_listens() {
    let (mut storm, _log) = launch(&handshake(), [13]);
    storm.send(json!({ "command": "next" }));
    assert_eq!(storm.reply(), json!({ "command": "error", "msg": "task 6 of `ours`: unlucky" }));
    assert!(matches!(storm.close().0, Err(ShellError::Run(_))));

    let (mut storm, _log) = launch(&handshake(), [1]);
    storm.send(json!({ "command": "dance" }));
    let error = storm.close().0.unwrap_err().to_string();
    assert!(
        error.starts_with("expected a command for a spout: unknown variant `dance`"),
        "{error}"
    );
}

#[test]
fn a_spouts_log_comes_before_the_sync_at_which_storm_stops_reading() {
    let (sender, logs) = mpsc::channel();
    let (calls, _heard) = mpsc::channel();
    let mut storm = Storm::launch(&handshake(), move |shell| {
        sender.send(shell.log()).unwrap();
        shell.run_spout(move |_| Numbers { unsent: [1].into(), calls: calls.clone() })
    });
    writeln!(logs.recv().unwrap(), "said between commands").unwrap();
    let replies = command(&mut storm, "activate", &"".into());
    assert_eq!(replies, [json!({ "command": "log", "msg": "said between commands" })]);
}
