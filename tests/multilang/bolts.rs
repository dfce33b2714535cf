use std::io::{self, Write};
use std::sync::mpsc;
use std::task::Waker;
use std::thread;

use microburst::multilang::{Shell, ShellError};
use microburst::prelude::*;
use microburst::{TaskId, Values, values};
use serde_json::{Value as Json, json};

use crate::{PATIENCE, Storm, framed};

const CHOSEN: StreamId<Values> = StreamId::new("chosen");

fn handshake() -> Json {
    let mut handshake = crate::handshake();
    let streams = json!({ "default": ["word"], "pairs": ["left", "right"] });
    handshake["context"]["source->stream->fields"] = json!({ "Above": streams });
    handshake
}

/// Does what its input says, and forwards any other.
#[derive(Default)]
struct Obedient {
    held: Vec<DetachedReceipt>,
}

impl Obedient {
    fn release(&mut self, why: &str, out: &mut Emitter<Values>) -> Result<(), Failure> {
        out.anchored(&self.held).emit(values![why])?;
        self.held.drain(..).for_each(DetachedReceipt::ack);
        Ok(())
    }
}

impl Component for Obedient {
    type Output = Values;

    fn tick(&mut self, out: &mut Emitter<Values>) -> Result<(), Failure> {
        self.release("tick", out)
    }

    fn flush(&mut self, out: &mut Emitter<Values>) -> Result<(), Failure> {
        if self.held.is_empty() { Ok(()) } else { self.release("flush", out) }
    }
}

impl Bolt<Values> for Obedient {
    fn execute(
        &mut self,
        input: Input<Values>,
        receipt: Receipt,
        out: &mut Emitter<Values>,
    ) -> Result<(), Failure> {
        match input[0].as_str().unwrap_or_default() {
            "hold" => {
                self.held.push(receipt.detach());
                return Ok(());
            }
            "refuse" => return Err(Failure::new("refused")),
            "panic" => panic!("as told"),
            "loose" => out.emit(values!["loose"])?,
            "direct" => out.anchored(&receipt).to(CHOSEN)?.emit_direct(TaskId(9), input)?,
            "nan" => out.anchored(&receipt).emit(values![f64::NAN])?,
            "bytes" => out.anchored(&receipt).emit(values![vec![1_u8, 255]])?,
            "context" => {
                let (task, source) = (out.context(), out.source().unwrap());
                let place = (task.task_index(), task.parallelism(), task.tasks_of("picked"));
                let facts = format!("{task:?} {place:?} {} {source:?}", task.topology_name());
                out.emit(values![facts])?;
            }
            _ => out.anchored(&receipt).emit(input)?,
        }
        receipt.ack();
        Ok(())
    }
}

fn launch() -> Storm {
    Storm::launch(&handshake(), |shell| shell.run_bolt(|_| Obedient::default()))
}

fn tuple(id: &str, value: impl Into<Json>) -> Json {
    json!({ "id": id, "comp": "Above", "stream": "default", "task": 1, "tuple": [value.into()] })
}

fn system(id: &str, stream: &str) -> Json {
    json!({ "id": id, "comp": null, "stream": stream, "task": -1, "tuple": [] })
}

/// Sends the messages and a heartbeat, and returns the replies before its answer.
fn exchange(storm: &mut Storm, messages: impl IntoIterator<Item = Json>) -> Vec<Json> {
    messages.into_iter().for_each(|message| storm.send(message));
    storm.send(system("0", "__heartbeat"));
    storm.until_sync()
}

fn emit(value: impl Into<Json>, anchors: &[&str]) -> Json {
    let mut emit = json!({
        "command": "emit", "stream": "default", "tuple": [value.into()], "need_task_ids": false,
    });
    if !anchors.is_empty() {
        emit["anchors"] = anchors.into();
    }
    emit
}

fn verdict(command: &str, id: &str) -> Json {
    json!({ "command": command, "id": id })
}

fn error(message: &str) -> Json {
    json!({ "command": "error", "msg": message })
}

#[test]
fn an_emit_names_its_anchors_and_comes_before_the_ack() {
    let mut storm = launch();
    let value = json!(["é\nend\n", null, true, i64::MIN, 0.1 + 0.2, 1e-300, { "key": [1] }]);
    let replies = exchange(&mut storm, [tuple("a", value.clone())]);
    assert_eq!(replies, [emit(value, &["a"]), verdict("ack", "a")]);
    assert_eq!(
        exchange(&mut storm, [tuple("b", "loose")]),
        [emit("loose", &[]), verdict("ack", "b")]
    );
    assert_eq!(exchange(&mut storm, [tuple("c", "bytes")])[0], emit([1, -1], &["c"]));
    let direct = &exchange(&mut storm, [tuple("d", "direct")])[0];
    assert_eq!((&direct["stream"], &direct["task"]), (&json!("chosen"), &json!((1_u64 << 32) + 9)));
    let (outcome, rest) = storm.close();
    assert!(outcome.is_ok() && rest.is_empty(), "{outcome:?} {rest:?}");
}

#[test]
fn the_context_and_the_source_are_storms() {
    let pair = json!({ "id": "a", "stream": "pairs", "task": 2, "tuple": ["context", 0] });
    let facts = "task 6 (ours[1]) (1, 3, [TaskId(8), TaskId(9)]) test Source { component: \"Above\", \
                 task: TaskId(2), stream: \"pairs\", fields: Fields([\"left\", \"right\"]) }";
    assert_eq!(exchange(&mut launch(), [pair])[0], emit(facts, &[]));
}

#[test]
fn a_tick_follows_the_tuples_before_it_and_is_acked() {
    let messages = [tuple("a", "hold"), tuple("b", "hold"), system("t", "__tick")];
    let acks = ["t", "a", "b"].map(|id| verdict("ack", id));
    let mut replies = exchange(&mut launch(), messages);
    assert_eq!(replies.remove(1), emit("tick", &["a", "b"]));
    assert_eq!(replies, acks);
}

#[test]
fn a_bolt_that_holds_tuples_is_flushed_by_a_silence_and_by_the_end() {
    let mut storm = launch();
    assert!(exchange(&mut storm, [tuple("a", "hold")]).is_empty());
    assert!(exchange(&mut storm, []).is_empty());
    assert_eq!(exchange(&mut storm, []), [emit("flush", &["a"]), verdict("ack", "a")]);
    storm.send(tuple("b", "hold"));
    assert_eq!(storm.close().1, [emit("flush", &["b"]), verdict("ack", "b")]);
}

#[test]
fn nothing_is_anchored_to_an_input_that_has_timed_out() {
    let mut handshake = handshake();
    handshake["conf"]["topology.message.timeout.secs"] = 1.into();
    let mut storm = Storm::launch(&handshake, |shell| shell.run_bolt(|_| Obedient::default()));
    storm.send(tuple("a", "hold"));
    assert_eq!(storm.reply(), verdict("fail", "a"));
    let replies = exchange(&mut storm, [system("t", "__tick")]);
    assert_eq!(replies, [verdict("ack", "t"), emit("tick", &[])]);
}

#[test]
fn a_bad_tuple_fails_with_its_cause_and_the_bolt_goes_on() {
    let with = |key: &str, value: Json| {
        let mut message = tuple("a", "word");
        message[key] = value;
        message
    };
    let deep = (0..70).fold(json!(0), |inner, _| json!([inner]));
    let mut storm = launch();
    for (message, cause) in [
        (tuple("a", "refuse"), "refused"),
        (tuple("a", "nan"), "a tuple on stream `default` cannot be sent: JSON has no NaN"),
        (tuple("a", deep), "a tuple from task 1 failed: JSON is nested more than 60 deep"),
        (
            with("task", 10.into()),
            "a tuple from task 10 failed: that task is not a source of this one",
        ),
        (
            with("task", 65_537.into()),
            "a tuple from task 65537 failed: that task is not a source of this one",
        ),
        (
            with("stream", "x".into()),
            "a tuple from task 1 failed: the component declares no stream `x` of that type",
        ),
        (
            with("tuple", json!([])),
            "a tuple from task 1 failed: the tuple has 0 values, and its stream 1 fields",
        ),
    ] {
        assert_eq!(exchange(&mut storm, [message]), [error(cause), verdict("fail", "a")]);
    }
    storm.send(r#"{"id":"a","tuple":[NaN]}"#);
    let skipped = error("a message from Storm was skipped: expected value at line 1 column 20");
    assert_eq!(
        exchange(&mut storm, [tuple("b", 1)]),
        [skipped, emit(1, &["b"]), verdict("ack", "b")]
    );
    storm.close().0.unwrap();
}

#[test]
fn a_panic_is_told_to_storm_and_ends_the_run_though_the_input_is_open() {
    let mut storm = launch();
    storm.send(tuple("a", "panic"));
    let cause = "task 6 of `ours`: panicked: as told";
    assert_eq!([storm.reply(), storm.reply()], [verdict("fail", "a"), error(cause)]);
    assert_eq!(storm.child.join().unwrap().unwrap_err().to_string(), cause);
}

#[test]
fn a_place_that_cannot_be_mirrored_is_refused() {
    for (pointer, value, cause) in [
        ("/context/taskid", json!(8), "task 8 is not one of `ours`"),
        ("/context/task->component/10", json!("Above"), "task 10 is out of the order"),
        ("/context/source->stream->fields", json!({ "ours": { "default": [] } }), "feeds itself"),
        ("/context/source->stream->fields", json!({}), "bolt `ours` has no input"),
    ] {
        let mut handshake = handshake();
        *handshake.pointer_mut(pointer).unwrap() = value;
        let storm = Storm::launch(&handshake, |shell| shell.run_bolt(|_| Obedient::default()));
        assert!(storm.reply()["msg"].as_str().unwrap().contains(cause), "{cause}");
        assert!(matches!(storm.close().0, Err(ShellError::Topology(_))));
    }
}

/// Takes no input after its first tuple, until it is told to.
struct Paused {
    resume: mpsc::Receiver<()>,
    has_paused: bool,
}

impl Component for Paused {
    type Output = Values;

    fn wake(&mut self, out: &mut Emitter<Values>) -> Result<(), Failure> {
        self.resume.try_iter().for_each(|()| out.resume());
        Ok(())
    }
}

impl BasicBolt<Values> for Paused {
    fn execute(&mut self, _: Input<Values>, out: &mut Emitter<Values>) -> Result<(), Failure> {
        if !std::mem::replace(&mut self.has_paused, true) {
            out.pause();
        }
        Ok(())
    }
}

#[test]
fn a_paused_bolt_holds_storm_back_and_stays_alive() {
    const TUPLES: usize = 20_000;
    let ((go, resume), (wakers, waker)) = (mpsc::channel(), mpsc::channel::<Waker>());
    let mut resume = Some(resume);
    let storm = Storm::launch(&handshake(), move |shell| {
        shell.run_bolt(move |task| {
            wakers.send(task.waker().clone()).unwrap();
            Paused { resume: resume.take().unwrap(), has_paused: false }
        })
    });
    let mut pipe = storm.input.try_clone().unwrap();
    let writer = thread::spawn(move || {
        (0..TUPLES).for_each(|n| write!(pipe, "{}", framed(tuple(&n.to_string(), n))).unwrap());
    });
    assert_eq!(storm.until_sync(), [verdict("ack", "0")]);
    assert!(!writer.is_finished());

    go.send(()).unwrap();
    waker.recv_timeout(PATIENCE).unwrap().wake();
    writer.join().unwrap();
    let (outcome, replies) = storm.close();
    outcome.unwrap();
    let acks = replies.into_iter().filter(|reply| reply["command"] != "sync");
    assert!(acks.eq((1..TUPLES).map(|n| verdict("ack", &n.to_string()))));
}

#[test]
fn damaged_input_never_panics_the_shell() {
    let messages = [handshake(), tuple("a", "hold"), system("t", "__tick"), tuple("b", "direct")];
    let whole = messages.map(framed).concat().into_bytes();
    let (mut random, mut completed) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..1000 {
        let mut bytes = whole.clone();
        bytes[random.usize(..whole.len())] = random.choice(*b"0179\"{}[]\n_a\xff").unwrap();
        let outcome = Shell::over(io::Cursor::new(bytes), io::sink())
            .and_then(|shell| shell.run_bolt(|_| Obedient::default()));
        assert!(!format!("{outcome:?}").contains("panicked"), "{outcome:?}");
        completed += usize::from(outcome.is_ok());
    }
    assert!((100..900).contains(&completed), "{completed}");
}

#[test]
fn the_log_goes_by_the_protocol_line_by_line_and_counts_what_it_drops() {
    let (sender, logs) = mpsc::channel();
    let mut storm = Storm::launch(&handshake(), move |shell| {
        sender.send(shell.log()).unwrap();
        shell.run_bolt(|_| Obedient::default())
    });
    let mut log = logs.recv().unwrap();
    let line = |text: &str| json!({ "command": "log", "msg": text });

    log.write_all(b"first\r\nend\nnot \xff text\nhalf").unwrap();
    assert_eq!(exchange(&mut storm, []), ["first", "end", "not \u{fffd} text"].map(line));
    log.write_all(b" a line\n").unwrap();
    assert_eq!(exchange(&mut storm, []), [line("half a line")]);

    log.write_all(&vec![b'\n'; (4 << 20) + 1]).unwrap();
    let notice = "4194305 bytes of this log were dropped, as they came too fast";
    assert_eq!(exchange(&mut storm, []), [line(notice)]);

    log.write_all(b"unfinished").unwrap();
    let (outcome, last) = storm.close();
    assert!(outcome.is_ok());
    assert_eq!(last, [line("unfinished")]);
}
