//! Files that are still being written, and that are rotated.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use microburst::Line;
use microburst::metrics::{Metrics, Reading};
use microburst::prelude::*;
use microburst::store::{MemoryStore, Store};
use microburst::testkit::Simulation;
use microburst::trident::{
    Batch, FileRange, Files, Opaque, PartitionedSpout, Readiness, Transactional, TridentBuilder,
    TridentSpout,
};

use crate::support::{Log, simulate};

/// A folder of logs, and the progress of the topology that reads them.
pub(crate) struct Logs {
    dir: tempfile::TempDir,
    store: MemoryStore,
}

/// A run, and the lines that it has read as `NUMBER TEXT`.
pub(crate) struct Run(pub(crate) Simulation, Log<String>);

impl Logs {
    pub(crate) fn new() -> Self {
        Self { dir: tempfile::tempdir().unwrap(), store: MemoryStore::new() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let file = File::options().append(true).create(true).open(self.path(name));
        file.unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub(crate) fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub(crate) fn files(&self, names: &[&str]) -> Files {
        Files::open(names.iter().map(|name| self.path(name))).unwrap().batch_lines(2)
    }

    /// The line `stop` ends the run in the middle of its batch, the first time only.
    pub(crate) fn start(&self, spout: impl TridentSpout<Output = Line>) -> Run {
        let topology = TridentBuilder::new("logs").store(Arc::new(self.store.clone()));
        let (lines, stopped) = (Log::new(), self.path("stopped"));
        let log = lines.clone();
        topology.stream("lines", 2, spout).flat_map(move |line, _: &mut Emitter<()>| {
            if line.text == "stop" && File::create_new(&stopped).is_ok() {
                return Err(Failure::fatal("stopped"));
            }
            log.push(format!("{} {}", line.number, line.text));
            Ok(())
        });
        Run(simulate(topology), lines)
    }

    pub(crate) fn read(&self, names: &[&str]) -> Result<Vec<String>, String> {
        self.start(Transactional(self.files(names))).finish()
    }
}

impl Run {
    pub(crate) fn finish(self) -> Result<Vec<String>, String> {
        self.0.finish().map(|_| self.1.take_sorted()).map_err(|error| error.to_string())
    }

    /// The lines of the next second.
    pub(crate) fn news(&mut self) -> Vec<String> {
        self.0.advance(Duration::from_secs(1));
        self.1.take_sorted()
    }
}

fn counter(metrics: &Metrics, name: &str) -> Vec<Reading> {
    let meters = metrics.tasks.iter().flat_map(|task| &task.meters);
    meters.filter(|meter| meter.name == name).map(|meter| meter.reading).collect()
}

#[test]
fn a_renamed_log_goes_on_and_the_new_one_at_its_path_starts() {
    let logs = Logs::new();
    logs.append("current", "a\nb\nc\n");
    assert_eq!(logs.read(&["current"]).unwrap(), ["1 a", "2 b", "3 c"]);
    logs.append("current", "d\n");
    logs.rename("current", "monday");
    // It starts with the same bytes, and is another file.
    logs.append("current", "a\nb\nc\ne\n");
    let lines = logs.read(&["current", "monday"]).unwrap();
    assert_eq!(lines, ["1 a", "2 b", "3 c", "4 d", "4 e"]);
    logs.rename("current", "tuesday");
    logs.rename("monday", "current");
    assert!(logs.read(&["current", "tuesday"]).unwrap().is_empty());
}

#[test]
fn an_unfinished_batch_is_replayed_from_a_renamed_log() {
    let logs = Logs::new();
    logs.append("current", "a\nstop\n");
    assert!(logs.read(&["current"]).unwrap_err().contains("stopped"));
    logs.rename("current", "monday");
    assert_eq!(logs.read(&["monday"]).unwrap(), ["1 a", "2 stop"]);
}

#[test]
fn a_log_that_was_copied_and_truncated_is_refused_until_its_copy_is_named() {
    let logs = Logs::new();
    logs.append("app.log", "a\n");
    logs.read(&["app.log"]).unwrap();
    logs.append("app.log", "b\n");
    fs::copy(logs.path("app.log"), logs.path("app.log.1")).unwrap();
    fs::write(logs.path("app.log"), "c\n").unwrap();
    assert!(logs.read(&["app.log"]).unwrap_err().contains("app.log: bytes 0 to 2 have changed"));
    assert_eq!(logs.read(&["app.log", "app.log.1"]).unwrap(), ["1 c", "2 b"]);
}

#[test]
fn unrelated_files_with_the_same_lines_each_count() {
    let logs = Logs::new();
    for name in ["job.txt", "job.copy", "next.txt"] {
        logs.append(name, "done\n");
    }
    assert_eq!(logs.read(&["job.txt"]).unwrap(), ["1 done"]);
    assert_eq!(logs.read(&["job.copy"]).unwrap(), ["1 done"]);
    fs::remove_file(logs.path("job.txt")).unwrap();
    assert_eq!(logs.read(&["next.txt"]).unwrap(), ["1 done"]);
}

#[test]
#[cfg(unix)]
fn a_swapped_link_leads_to_the_same_log_or_to_a_new_one() {
    let logs = Logs::new();
    let point_at = |name: &str, text: &str| {
        logs.append(name, text);
        std::os::unix::fs::symlink(name, logs.path("next")).unwrap();
        logs.rename("next", "link");
        logs.read(&["link"]).unwrap()
    };
    assert_eq!(point_at("blue", "a\n"), ["1 a"]);
    assert_eq!(point_at("green", "a\nb\n"), ["2 b"]);
    assert_eq!(point_at("red", "c\n"), ["1 c"]);
}

/// Passes on only the calls that the first release had, and so stores what that did.
#[derive(Clone)]
struct ByPathAlone(Files);

impl PartitionedSpout for ByPathAlone {
    type Output = Line;
    type Position = FileRange;

    fn partitions(&mut self) -> Result<Vec<String>, Failure> {
        self.0.partitions()
    }

    fn is_ready(&mut self, path: &str, read: Option<&FileRange>) -> Result<Readiness, Failure> {
        self.0.is_ready(path, read)
    }

    fn emit_new(
        &mut self,
        batch: Batch,
        path: &str,
        read: Option<&FileRange>,
        out: &mut Emitter<Line>,
    ) -> Result<FileRange, Failure> {
        self.0.emit_new(batch, path, read, out)
    }
}

#[test]
fn progress_without_an_identity_resumes_and_gains_one() {
    let logs = Logs::new();
    let entries = || logs.store.list("trident/spouts/lines/files").unwrap().len();
    logs.append("current", "a\n");
    logs.start(Opaque(ByPathAlone(logs.files(&["current"])))).finish().unwrap();
    assert_eq!(entries(), 0);

    fs::write(logs.path("current"), "other\n").unwrap();
    assert!(logs.read(&["current"]).unwrap_err().contains("have changed"));
    fs::write(logs.path("current"), "a\nb\n").unwrap();
    assert_eq!((logs.read(&["current"]).unwrap(), entries()), (vec!["2 b".to_owned()], 1));
    logs.rename("current", "monday");
    assert!(logs.read(&["monday"]).unwrap().is_empty());
}

#[test]
fn half_a_line_waits_if_asked_to_and_is_otherwise_an_error_once_it_grows() {
    let logs = Logs::new();
    let read = || logs.start(Transactional(logs.files(&["waiting"]).whole_lines())).finish();
    logs.append("waiting", b"accepted\nd\xc3");
    assert_eq!(read().unwrap(), ["1 accepted"]);
    logs.append("waiting", b"\xa9clined\n");
    assert_eq!(read().unwrap(), ["2 déclined"]);

    logs.append("hasty", "accepted\ndecl");
    assert_eq!(logs.read(&["hasty"]).unwrap(), ["1 accepted", "2 decl"]);
    logs.append("hasty", "ined\n");
    let error = logs.read(&["hasty"]).unwrap_err();
    assert!(error.contains("hasty: line 2 has grown since it was read"), "{error}");
}

#[test]
fn a_line_end_that_comes_late_makes_no_empty_line() {
    let logs = Logs::new();
    let parts = ["\u{feff}", "a", "\r", "\n", "b\r", "\nc", "\n\nd"];
    let read = |part| {
        logs.append("log", part);
        logs.read(&["log"]).unwrap()
    };
    assert_eq!(parts.map(read).concat(), ["1 a", "2 b", "3 c", "4 ", "5 d"]);
}

#[test]
fn a_line_that_is_not_utf8_is_skipped_or_mended_and_counted() {
    let read = |policy: fn(Files) -> Files| {
        let logs = Logs::new();
        logs.append("log", b"a\nespa\xf1ol\r\nb\n");
        let Run(simulation, lines) = logs.start(Transactional(policy(logs.files(&["log"]))));
        let metrics = simulation.finish().unwrap().metrics;
        assert_eq!(counter(&metrics, "bad_lines"), [Reading::Counter(1)]);
        lines.take_sorted()
    };
    assert_eq!(read(Files::skip_bad_lines), ["1 a", "3 b"]);
    assert_eq!(read(Files::replace_bad_bytes), ["1 a", "2 espa\u{fffd}ol", "3 b"]);
}

fn follows_through_rotations<S: TridentSpout<Output = Line>>(kind: fn(Files) -> S) {
    let logs = Logs::new();
    logs.append("app.log", "");
    let start = || logs.start(kind(logs.files(&["app.log"]).follow()));
    let mut run = start();
    assert!(run.news().is_empty());
    logs.append("app.log", "a\nb");
    assert_eq!(run.news(), ["1 a"]);

    logs.rename("app.log", "old");
    logs.append("old", "b\n");
    assert_eq!(run.news(), ["2 bb"]);
    logs.append("app.log", "c\n");
    logs.append("old", "d\n");
    assert_eq!(run.news(), ["1 c", "3 d"]);

    logs.append("app.log", "e\n");
    fs::copy(logs.path("app.log"), logs.path("app.log.1")).unwrap();
    fs::write(logs.path("app.log"), "f\n").unwrap();
    assert_eq!(run.news(), ["1 f", "2 e"]);

    fs::remove_file(logs.path("old")).unwrap();
    assert!(run.news().is_empty());
    assert_eq!(counter(&run.0.metrics(), "files_gone"), [Reading::Counter(1)]);
    run.0.drain();
    run.finish().unwrap();

    logs.append("app.log", "g\n");
    logs.rename("app.log", "while stopped");
    logs.append("app.log", "h\n");
    let mut run = start();
    assert_eq!(run.news(), ["1 h", "2 g"]);
    assert!(counter(&run.0.metrics(), "files_gone").is_empty());
}

#[test]
fn a_followed_log_gives_each_line_once_through_every_kind_of_rotation() {
    follows_through_rotations(Transactional);
    follows_through_rotations(Opaque);
}
