//! How a worker's process ends.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::process::*;
use crate::server::comes_true;
use crate::support::free_addresses;

fn counter(dir: &Path, store: &str, variables: &[(&str, &str)]) -> Command {
    let mut command = worker(Command::new(word_count()), variables);
    command.current_dir(dir).args(["text", "--store", store]);
    command
}

#[test]
fn sigterm_to_one_worker_drains_all_and_the_next_run_repeats_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let text: String =
        (0..30_000).map(|number| format!("w{} w{}\n", number % 7, number % 50)).collect();
    fs::write(dir.path().join("text"), &text).unwrap();
    let mut addresses = free_addresses(3);
    let (monitor, addresses) = (addresses.pop().unwrap(), addresses.join(","));
    let start = |follow: &[&str]| {
        ["0", "1"].map(|index| {
            let variables = [
                ("CLUSTER_WORKER", index),
                ("CLUSTER_ADDRESSES", &addresses),
                ("ENGINE_MAX_PENDING", "2000"),
                ("CLUSTER_SHARED_MEMORY", "true"),
                ("PROCESS_MONITOR", if index == "0" { &monitor } else { "0" }),
            ];
            Process::spawn(counter(dir.path(), index, &variables).args(follow))
        })
    };
    let counted = || ["0", "1"].into_iter().flat_map(|it| counts_in(dir.path().join(it))).collect();

    let workers = start(&["--follow"]);
    assert!(comes_true(|| acked_lines(&monitor) > 0));
    let says_shared_memory =
        |page: String| page.contains(r#"peer_medium{medium="shared_memory",peer="1""#);
    assert!(comes_true(|| get(&monitor, "/metrics").is_some_and(says_shared_memory)));
    workers[1].terminate();
    drop(workers.map(|worker| worker.exits_with(0)));
    drop(start(&[]).map(|worker| worker.exits_with(0)));
    assert_eq!(recount(&text), counted());
}

#[test]
fn a_drain_that_cannot_end_is_cut_short_by_the_deadline() {
    let (dir, addresses) = (tempfile::tempdir().unwrap(), free_addresses(3));
    fs::write(dir.path().join("text"), "word\n").unwrap();
    let variables = [
        ("CLUSTER_WORKER", "0"),
        ("CLUSTER_ADDRESSES", &addresses[..2].join(",")),
        ("CLUSTER_PEER_TIMEOUT_MS", "600000"),
        ("CLUSTER_LOCAL_STORES", "warn"),
        ("PROCESS_DRAIN_TIMEOUT_MS", "500"),
        ("PROCESS_MONITOR", &addresses[2]),
    ];
    let worker = Process::spawn(&mut counter(dir.path(), "store", &variables));
    worker.wait_for_log("would not survive this worker's move");
    assert!(comes_true(|| get(&addresses[2], "/healthz").is_some()));
    assert_eq!(get(&addresses[2], "/readyz"), None);
    worker.terminate();
    assert!(worker.exits_with(1).contains("stopped before it had drained"));
}

#[test]
fn bad_settings_exit_with_78_and_name_the_file() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("worker.toml"), "[engine]\nacks = 1").unwrap();
    for (file, error) in
        [("worker.toml", "worker.toml, line 2: `engine.acks`"), ("none", "none: No such")]
    {
        let worker = Process::spawn(counter(dir.path(), "store", &[]).args(["--config", file]));
        assert!(worker.exits_with(78).contains(error));
    }
}
