//! DRPC over HTTP, with curl as the client.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use microburst::Config;
use microburst::drpc::{Drpc, HttpServer, Limits};

use crate::drpc::exclaim;
use crate::killing::Killable;
use crate::support::{Log, example};

/// The status, and the body or the error's name.
fn curl(url: &str, options: &[&str]) -> (u16, String) {
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--noproxy",
        "*",
        "--max-time",
        "120",
        "--write-out",
        "\n%{http_code}",
        url,
    ]);
    let output = String::from_utf8(curl.args(options).output().unwrap().stdout).unwrap();
    match output.rsplit_once('\n').unwrap() {
        (body, "200") => (200, body.into()),
        (body, status) => {
            let error: serde_json::Value = serde_json::from_str(body).unwrap();
            assert!(!error["errorMessage"].as_str().unwrap().is_empty());
            (status.parse().unwrap(), error["error"].as_str().unwrap().into())
        }
    }
}

#[test]
fn storms_routes_and_statuses() {
    let drpc = Drpc::new(Limits::default().max_request_bytes(16));
    let running = exclaim(&drpc, &Log::new()).start(Config::default()).unwrap();
    let server = HttpServer::bind("0", &drpc).unwrap();
    assert!(server.local_addr().ip().is_loopback());
    let check = |path: &str, options: &[&str], status: u16, body: &str| {
        let url = format!("http://{}{path}", server.local_addr());
        assert_eq!(curl(&url, options), (status, body.into()), "{path} {options:?}");
    };
    let long = "x".repeat(17);
    check("/drpc/exclaim/a%20b+%C3%A9/c", &[], 200, "a b+é/c!!!");
    check("/drpc/exclaim", &[], 200, "!!!");
    check("/drpc/exclaim", &["--data", "a%20b"], 200, "a%20b!!!");
    check("/drpc/exclaim/fail", &[], 400, "FAILED_REQUEST");
    check("/drpc/exclaim/%ff", &[], 400, "BAD_REQUEST");
    check("/drpc/other/a", &[], 404, "UNKNOWN_FUNCTION");
    check("/", &[], 404, "NOT_FOUND");
    check("/drpc/exclaim", &["--request", "PUT"], 405, "METHOD_NOT_ALLOWED");
    check(&format!("/drpc/exclaim/{long}"), &[], 413, "REQUEST_TOO_LARGE");
    check("/drpc/exclaim", &["--data", &long], 413, "REQUEST_TOO_LARGE");
    check(
        "/drpc/exclaim",
        &["--data", &long, "--header", "Transfer-Encoding: chunked"],
        413,
        "REQUEST_TOO_LARGE",
    );
    running.stop(Duration::from_secs(60)).unwrap();
    check("/drpc/exclaim/a", &[], 503, "SERVER_SHUTDOWN");
}

#[test]
fn a_timeout_and_a_full_queue_have_their_statuses() {
    let drpc = Drpc::new(Limits::default().timeout(Duration::from_millis(20)).max_queued(1));
    let _unserved = drpc.spout("slow");
    let server = HttpServer::bind("127.0.0.1:0", &drpc).unwrap();
    let url = format!("http://{}/drpc/slow", server.local_addr());
    assert_eq!(curl(&url, &[]), (504, "SERVER_TIMEOUT".into()));
    let _queued = drpc.call("slow", "").unwrap();
    assert_eq!(curl(&url, &[]), (429, "QUEUE_FULL".into()));

    let taken = HttpServer::bind(&server.local_addr().to_string(), &drpc).unwrap_err();
    assert!(taken.to_string().contains(&server.local_addr().to_string()));
}

#[test]
fn curl_queries_the_running_example() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(
        dir.path().join("text"),
        "hello the man said\nthe\nthe man on the moon\nwhere are you\n",
    )
    .unwrap();
    let mut command = example("trident_word_count");
    command.args(["text", "--state", "state"]).current_dir(&dir);
    let mut serving = Killable::spawn(command.args(["--drpc", "0"]).stderr(Stdio::piped()));
    let line = BufReader::new(serving.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let url = line.strip_prefix("serving ").unwrap();

    let query = || curl(&format!("{url}man%20where%20you%20the"), &[]);
    let counted = (0..6000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        query() == (200, "[[8]]".into())
    });
    assert!(counted);
    assert_eq!(curl(&format!("{url}absent"), &[]), (200, "[[0]]".into()));

    let second = command.output().unwrap();
    assert_eq!(second.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&second.stderr).contains("in use by another process"));
}
