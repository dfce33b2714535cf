//! The file spout.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use microburst::metrics::{Metrics, Reading};
use microburst::prelude::*;
use microburst::testkit::Simulation;
use microburst::{FileSpout, Line, Output, RunError};

use crate::support::*;

/// The lines that were acked, and a bolt that fails each line `failures` times first.
fn read(
    content: &[u8],
    failures: u32,
    tune: fn(FileSpout) -> FileSpout,
) -> Result<Vec<Line>, RunError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    let mut topology = TopologyBuilder::new("test");
    let lines = topology.spout("lines", 1, move |_| FileSpout::open(&file).map(tune)).output();
    let mut failed = std::collections::HashMap::new();
    let flaky = move |line: Input<Line>, out: &mut Emitter<Line>| {
        let so_far = failed.entry(line.number).or_insert(0);
        *so_far += 1;
        if *so_far > failures { Ok(out.emit(line)?) } else { Err(Failure::new("flaky")) }
    };
    let passed = topology.bolt_fn("flaky", 1, flaky).all_grouping(&lines).output();
    let output = topology.output("output", &passed, usize::MAX);
    let mut simulation = simulate(topology, Config::default());
    simulation.settle();
    simulation.finish().map(|_| output.collect())
}

fn texts(content: &str) -> Vec<String> {
    let lines = read(content.as_bytes(), 0, |spout| spout).unwrap();
    assert!(lines.iter().map(|line| line.number).eq(1..=lines.len() as u64));
    lines.into_iter().map(|line| line.text).collect()
}

#[test]
fn line_ends_and_a_byte_order_mark_do_not_show() {
    for content in ["a\n\nb é\n", "a\r\n\r\nb é", "a\r\rb é\r", "\u{feff}a\n\r\nb é"] {
        assert_eq!(texts(content), ["a", "", "b é"], "{content:?}");
    }
    assert!(texts("").is_empty() && texts("\u{feff}").is_empty());
}

#[test]
fn lines_survive_wherever_a_block_ends() {
    for (line_end, padding) in
        ["\r\n", "\r", "\n"].into_iter().flat_map(|it| (0..5).map(move |n| (it, n)))
    {
        let mut lines = vec!["x".repeat((32 << 10) - 12 + padding)];
        lines.extend(["€", "", "€", "", "\u{feff}", "end"].map(String::from));
        assert_eq!(texts(&lines.join(line_end)), lines);
    }
}

#[test]
fn a_long_line_comes_whole_or_wrapped_at_white_space() {
    let long = "ünïcode words ".repeat(20_000);
    assert_eq!(texts(&format!("{long}\nnext")), [&long, "next"]);

    let parts = read(format!("{long}\r\nnext").as_bytes(), 0, |spout| spout.wrap_at(100)).unwrap();
    let (last, parts) = parts.split_last().unwrap();
    assert_eq!((last.number, last.text.as_str()), (2, "next"));
    assert!(parts.iter().all(|part| part.number == 1 && part.text.len() < 120));
    assert!(parts.iter().all(|part| part.text.ends_with(' ')));
    assert_eq!(parts.iter().map(|part| part.text.as_str()).collect::<String>(), long);
}

#[test]
fn failed_lines_are_replayed_up_to_a_limit() {
    let content: String = (1..=5000).map(|n| format!("this is line {n}\n")).collect();
    let mut lines = read(content.as_bytes(), 2, |spout| spout.max_attempts(3)).unwrap();
    lines.sort_by_key(|line| line.number);
    assert!(lines.iter().map(|line| line.text.as_str()).eq(content.lines()));

    let error = read(b"poison", 3, |spout| spout.max_attempts(3)).unwrap_err().to_string();
    let end = ": line 1 has failed 3 times; the last failure was in task 1 of `flaky`: flaky";
    assert!(error.ends_with(end), "{error}");
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let error = |content: &[u8]| read(content, 0, |spout| spout).unwrap_err().to_string();
    assert!(
        error(&[&b"fine\r\n".repeat(10_000)[..], b"caf\xe9\n"].concat())
            .ends_with(": line 10001 is not UTF-8")
    );
    assert!(error(b"cut short \xe2\x82").ends_with(": line 1 is not UTF-8"));
    assert!(error(b"\xff\xfea\0\n\0").contains("looks like UTF-16"));

    let refusal = |path: &Path| FileSpout::open(path).err().unwrap().to_string();
    assert!(refusal("no/such/file".as_ref()).starts_with("no/such/file: "));
    assert_eq!(refusal(".".as_ref()), ".: is a directory");
}

#[test]
#[cfg(target_os = "linux")]
fn lines_from_a_pipe_leave_before_the_spout_blocks_again() {
    use std::os::fd::AsRawFd;

    let (reader, mut writer) = std::io::pipe().unwrap();
    let mut topology = TopologyBuilder::new("test");
    let open =
        move |_: &TaskContext| FileSpout::open(format!("/proc/self/fd/{}", reader.as_raw_fd()));
    let lines = topology.spout("lines", 1, open).dedicated_thread().output();
    let output = topology.output("output", &lines, 1000);
    let running = topology.build().unwrap().start(Config::default()).unwrap();
    writer.write_all("line\n".repeat(1000).as_bytes()).unwrap();
    assert!((1..=1000).all(|number| output.recv_timeout(PATIENCE).unwrap().number == number));
    drop(writer);
    running.wait().unwrap();
}

fn start(
    paths: &[&Path],
    config: Config,
    tune: fn(FileSpout) -> FileSpout,
) -> (Simulation, Output<Line>) {
    let (mut topology, paths) =
        (TopologyBuilder::new("test"), paths.iter().map(|it| it.to_path_buf()));
    let paths: Vec<_> = paths.collect();
    let lines = topology.spout("lines", 1, move |_| FileSpout::open_all(&paths).map(tune)).output();
    let output = topology.output("output", &lines, 5);
    (simulate(topology, config), output)
}

/// The lines of the next second, as `NUMBER TEXT`, sorted.
fn news((simulation, output): &mut (Simulation, Output<Line>)) -> Vec<String> {
    simulation.advance(Duration::from_secs(1));
    let mut lines: Vec<_> =
        output.try_iter().map(|it| format!("{} {}", it.number, it.text)).collect();
    lines.sort();
    lines
}

fn meters(metrics: Metrics) -> Vec<(String, Reading)> {
    metrics.tasks.into_iter().flat_map(|it| it.meters).map(|it| (it.name, it.reading)).collect()
}

#[test]
fn lines_that_are_not_utf8_are_skipped_or_mended_and_counted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |policy| {
        let mut run = start(&[file.path()], Config::default(), policy);
        let lines = news(&mut run);
        run.0.finish().map(|report| (lines, meters(report.metrics)))
    };
    fs::write(&file, b"\xef\xbb\xbf\xff\na\r\nespa\xf1ol\r\n\xef\xbf\xbd\n\xe2\x82").unwrap();
    let (skipped, counted) = read(FileSpout::skip_bad_lines).unwrap();
    assert_eq!(skipped, ["2 a", "4 \u{fffd}"]);
    assert_eq!(counted, [("bad_lines".into(), Reading::Counter(3))]);
    let (mended, counted) = read(FileSpout::replace_bad_bytes).unwrap();
    assert_eq!(mended, ["1 \u{fffd}", "2 a", "3 espa\u{fffd}ol", "4 \u{fffd}", "5 \u{fffd}"]);
    assert_eq!(counted, [("bad_lines".into(), Reading::Counter(3))]);

    fs::write(&file, b"\xff\xfea\0\n\0").unwrap();
    assert!(read(FileSpout::skip_bad_lines).unwrap_err().to_string().contains("UTF-16"));
}

#[test]
fn no_more_lines_are_in_flight_than_allowed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "line\n".repeat(1000)).unwrap();
    let (mut simulation, _output) =
        start(&[file.path()], Config::default().max_pending(10), |it| it);
    simulation.settle();
    assert_eq!(simulation.metrics().of("lines").pending, 10);
}

#[test]
#[cfg(unix)]
fn a_followed_log_gives_each_whole_line_once_through_its_rotations() {
    let dir = tempfile::tempdir().unwrap();
    let [log, rotated, oldest] = ["log", "log.1", "log.2"].map(|name| dir.path().join(name));
    let append = |path: &Path, text: &str| {
        let file = File::options().append(true).create(true).open(path);
        file.unwrap().write_all(text.as_bytes()).unwrap();
    };
    append(&log, "a\nb");
    append(&rotated, "earlier\nunfinished");
    let run = &mut start(&[&rotated, &log], Config::default(), FileSpout::follow);
    assert_eq!(news(run), ["1 a", "1 earlier"]);

    fs::rename(&rotated, &oldest).unwrap();
    fs::rename(&log, &rotated).unwrap();
    append(&rotated, "b\n");
    assert_eq!(news(run), ["2 bb"]);
    append(&log, "c\n");
    append(&rotated, "d\n");
    assert_eq!(news(run), ["1 c", "3 d"]);

    // It has grown past the old end before the spout looks again.
    fs::write(&log, "after truncation\n").unwrap();
    assert_eq!(news(run), ["1 after truncation"]);
    assert_eq!(meters(run.0.metrics()), [("files_truncated".into(), Reading::Counter(1))]);

    run.0.advance(Duration::from_secs(60));
    assert_eq!(news(run), ["2 unfinished"]);
    run.0.drain();
    assert!(news(run).is_empty() && run.0.is_finished());
}

#[test]
fn a_line_whose_failure_must_recur_is_not_replayed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "line\n").unwrap();
    let (mut topology, calls) = (TopologyBuilder::new("test"), Log::default());
    let lines = topology.spout("lines", 1, move |_| FileSpout::open(&file)).output();
    let log = calls.clone();
    let inflate = move |_: Input<Line>, out: &mut Emitter<String>| {
        log.push(());
        Ok(out.emit("x".repeat(1 << 20))?)
    };
    let inflated = topology.bolt_fn("inflate", 1, inflate).all_grouping(&lines).output();
    let _output = topology.output("output", &inflated, 1);
    let simulation = simulate(topology, Config::default().max_tuple_bytes(4096));
    let error = simulation.finish().unwrap_err().to_string();
    assert!(error.contains(": line 1 would fail on every attempt: "), "{error}");
    assert!(error.contains("above the limit of 4096 bytes"), "{error}");
    assert_eq!(calls.take().len(), 1);
}
