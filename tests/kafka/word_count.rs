//! The example, as a user runs it.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::services::Topic;

static EXAMPLE: LazyLock<PathBuf> = LazyLock::new(|| {
    // Build scripts watch what Cargo tells this process about its package, and would run again.
    let about_us =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    let built = Command::new(env!("CARGO"))
        .env_clear()
        .envs(std::env::vars().filter(|(name, _)| !about_us(name)))
        .args(["build", "--all-features", "--example", "kafka_word_count", "--message-format=json"])
        .stderr(Stdio::inherit())
        .output();
    let messages = String::from_utf8(built.unwrap().stdout).unwrap();
    let executable = |line| {
        Some(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?.into())
    };
    messages.lines().find_map(executable).expect("the example builds")
});

pub(crate) fn command(topic: &Topic, state: &Path) -> Command {
    let port = topic.brokers.rsplit(':').next().unwrap();
    let mut command = Command::new(&*EXAMPLE);
    command.args(["--brokers", port, "--topic", &topic.name, "--state"]).arg(state);
    command
}

/// The exit status, standard output and standard error.
pub(crate) fn catch_up(topic: &Topic, state: &Path, more: &[&str]) -> (i32, String, String) {
    let output = command(topic, state).arg("--until-caught-up").args(more).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
#[ignore = "starts Kafka"]
fn counts_what_the_last_run_has_not() {
    let (topic, state) = (Topic::filled(3, 2), tempfile::tempdir().unwrap());
    for value in ["\u{feff}the cat\r\n".as_bytes(), b"\xff the", b"\tthe  \xc3\xa9", b""] {
        topic.write(None, Some(value));
    }
    let (status, counts, log) = catch_up(&topic, state.path(), &["--top", "0"]);
    assert_eq!((status, &*counts), (0, "3\t0\n3\t1\n2\tthe\n1\tcat\n1\té\n"), "{log}");
    assert!(log.contains("giving up on offset 3 of partition 0"), "{log}");

    topic.write(None, Some(b"b a b"));
    let (status, counts, log) = catch_up(&topic, state.path(), &["--top", "1"]);
    assert_eq!((status, &*counts), (0, "2\tb\n"), "{log}");
}

#[test]
#[ignore = "starts Kafka"]
fn a_signal_stops_it_and_between_them_two_runs_count_everything_once() {
    let (topic, state) = (Topic::filled(1, 0), tempfile::tempdir().unwrap());
    topic.write(None, Some(b"once"));
    topic.write(None, Some(b"\xff"));
    let mut command = command(&topic, state.path());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("giving up on offset 1")));

    let (status, _, complaint) = catch_up(&topic, state.path(), &[]);
    assert!(status == 1 && complaint.contains("in use by another process"), "{complaint}");

    Command::new("bash").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"1\tonce\n"[..]));
    assert_eq!(catch_up(&topic, state.path(), &[]).1, "");
}

#[test]
#[ignore = "starts Kafka"]
fn bad_input_is_named() {
    let (mut topic, state) = (Topic::filled(1, 0), tempfile::tempdir().unwrap());
    for (name, expected, complaint) in
        [("absent", 1, "no topic `absent`"), ("a b", 2, "not a topic name")]
    {
        topic.name = name.to_owned();
        let (status, counts, log) = catch_up(&topic, state.path(), &[]);
        assert_eq!((status, &*counts, log.matches(complaint).count()), (expected, "", 1), "{log}");
    }
}
