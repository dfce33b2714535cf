//! `inspect`, and how files are told apart.

use std::time::Duration;

use microburst::recording::Connection;
use microburst::transport::{Handshake, Protocol};
use serde_json::json;

use crate::packets::{Flow, PCAP, native_greeting, storm_batch};
use crate::support::{Scratch, lines, numbered};

#[test]
fn the_summary_counts_each_task() {
    let scratch = Scratch::new();
    let messages =
        [(7, vec![0; 10]), (9, vec![0; 1000]), (7, vec![0; 30]), (7, vec![0; 20]), (9, vec![])];
    scratch.record("r", &messages, Duration::from_millis(500));
    let summary = scratch.run("inspect r --json").ok().json();
    assert_eq!([&summary["messages"], &summary["bytes"], &summary["median_size"]], [5, 1060, 20]);
    assert_eq!(summary["duration_ns"], 2_000_000_000);
    let expected = json!({
        "task": 7, "component": null, "messages": 3, "bytes": 60, "min_size": 10, "mean_size": 20.0, "max_size": 30,
        "duration_ns": 1_500_000_000, "messages_per_second": 1.5, "bytes_per_second": 30.0,
    });
    assert_eq!(summary["tasks"][0], expected);

    let text = scratch.run("inspect r").ok().stdout;
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("7 3 60 B 1.50 /s 30 B 10 B 20 B 30 B 1.50 s"), "{text}");
    assert!(words.contains("start 2023-11-14 22:13:20.000 UTC"), "{text}");
    assert_eq!(text.lines().find(|line| line.contains('│')).unwrap().matches('█').count(), 5);
}

#[test]
fn a_files_kind_is_told_from_its_content_also_through_a_pipe() {
    let (scratch, messages) = (Scratch::new(), numbered(50));
    let mut native = native_greeting("t");
    for (task, payload) in &messages {
        Protocol::Native.encode_message(*task, payload, &mut native).unwrap();
    }
    scratch.record("r", &messages, Duration::ZERO);
    let files = [
        ("mcap", scratch.read("r")),
        ("message lines", lines(&messages).into()),
        ("storm stream", storm_batch(&messages)),
        (
            "pcap",
            PCAP.file(
                &Flow::new("192.0.2.1:9", "192.0.2.9:6700", 1).conversation(&[native.clone()], 99),
            ),
        ),
        ("native stream", native),
    ];
    for (kind, file) in files {
        scratch.write("f.pcap", file);
        assert_eq!(scratch.run("inspect f.pcap --json").ok().json()["kind"], kind);
        assert_eq!(
            scratch.shell("cat f.pcap | $0 inspect - --messages").finish().ok().messages(),
            messages
        );
        // In two members, as `cat` joins them.
        let gzip = "(head -c 99 f.pcap | gzip; tail -c +100 f.pcap | gzip) > f.gz";
        for command in ["$0 inspect f.gz --messages", "$0 inspect - --messages < f.gz"] {
            let found = scratch.shell(&format!("{gzip}; {command}")).finish().ok();
            assert_eq!(found.messages(), messages);
        }
    }
}

#[test]
fn a_gzipped_file_is_sent_too_and_a_cut_one_gives_what_it_has() {
    let (scratch, messages) = (Scratch::new(), numbered(5000));
    scratch.write("f", lines(&messages));
    scratch.shell("gzip f; head -c 9000 f.gz > cut").finish().ok();
    let (listener, address) = scratch.serve("listen 0 --count 5000");
    scratch.run(&format!("send {address} f.gz")).ok();
    assert!(listener.finish().ok().messages() == messages);
    let kept = scratch.run("inspect cut --messages").fails("gzip, and damaged").messages();
    assert!(kept.len() > 1000 && messages.starts_with(&kept), "{}", kept.len());
}

#[test]
fn a_file_from_which_nothing_is_read_fails_with_its_cause() {
    let files: [(&[u8], &str); 7] = [
        (b"", "the file is empty"),
        (b"\r\n\r\n", "no message could be read"),
        (b"Dear reader,\n", "line 1: expected one JSON object"),
        (b"\x89PNG\r\n\x1a\n", "not a recording"),
        (&[0; 600], "not a recording"),
        (b"\x1f\x8b\x08\x00", "compressed with gzip"),
        (b"\x89MCAP", "cut short"),
    ];
    let scratch = Scratch::new();
    for (file, complaint) in files {
        scratch.write("f", file);
        for args in ["inspect f", "inspect f --messages", "replay f --to 0"] {
            assert_eq!(scratch.run(args).fails(complaint).stdout, "");
        }
    }
    scratch.run("inspect .").fails("Is a directory");
}

#[test]
fn a_file_that_is_cut_short_gives_its_messages_and_then_the_offset() {
    let (scratch, messages) = (Scratch::new(), numbered(10));
    scratch.write("s", &storm_batch(&messages)[..50]);
    let found =
        scratch.run("inspect s --messages").fails("at offset 45: the stream ends inside a frame");
    assert_eq!(found.messages(), messages[..3]);

    scratch.record("r", &messages, Duration::ZERO);
    let file = scratch.read("r");
    let at = file.windows(9).position(|window| window == b"message 6").unwrap();
    scratch.write("r", &file[..at]);
    let summary =
        scratch.run("inspect r --json").fails(&format!("intact up to offset {}", at - 31)).json();
    assert_eq!((&summary["messages"], &summary["complete"]), (&json!(6), &json!(false)));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let scratch = Scratch::new();
    scratch.record("r", &numbered(20_000), Duration::ZERO);
    let outcome = scratch.shell("$0 inspect r --messages | head -1").finish().ok();
    assert_eq!((outcome.messages(), &*outcome.stderr), (numbered(1), ""));
}

#[test]
fn no_control_character_from_a_file_reaches_the_terminal() {
    let hostile = "\u{1b}]0;owned\u{7}\u{7f}\u{9b}2J\u{202e}";
    let (scratch, mut connection) = (Scratch::new(), Connection::new(1, Protocol::Native));
    connection.handshake = Some(Handshake::new(hostile));
    scratch.record_on(connection, "r", &[(1, hostile.into())], Duration::ZERO);
    for args in
        ["inspect r", "inspect r --json", "inspect r --messages", &format!("inspect {hostile}")]
    {
        let outcome = scratch.run(args);
        let shown = outcome.stdout + &outcome.stderr;
        assert!(shown.contains("owned") || shown.contains("6f776e6564"), "{shown:?}");
        assert!(
            !shown.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'),
            "{shown:?}"
        );
    }
    assert_eq!(scratch.run("inspect r --json").json()["connections"][0]["topology"], hostile);
}
