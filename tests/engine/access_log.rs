//! The `access_log` example, as a process.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Output, Stdio};

use crate::support::example;

fn request(target: &str) -> String {
    format!("::1 - - [03/Mar/2026:10:00:00 +0000] \"GET {target} HTTP/1.1\" 200 5 \"-\" \"curl\"\n")
}

fn access_log(log: impl AsRef<[u8]>) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, log).unwrap();
    example("access_log").arg(file.path()).args(["--tick-ms", "5"]).output().unwrap()
}

/// The sums over all ticks, by `PATH<TAB>TEAM`.
fn totals(output: &Output) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    for row in str::from_utf8(&output.stdout).unwrap().lines() {
        let (count, rest) = row.split_once('\t').unwrap();
        *totals.entry(rest.into()).or_default() += count.parse::<u64>().unwrap();
    }
    totals
}

#[test]
fn every_request_counts_once_though_lookups_lag() {
    let log: String = (0..1200).map(|n| request(&format!("/shop/{}?page={n}", n % 400))).collect();
    let output = access_log(&log);
    assert!(output.status.success(), "{output:?}");
    assert_eq!(totals(&output), (0..400).map(|n| (format!("/shop/{n}\tshop"), 3)).collect());
}

#[test]
fn a_line_without_a_request_is_named_and_the_rest_count() {
    let log = format!("\u{feff}{}\r\nrotated\r\n{}", request("/"), request("/").trim_end());
    let output = access_log(&log);
    assert_eq!(totals(&output), [("/\tweb".into(), 2)].into());
    assert_eq!(output.status.code(), Some(1));
    let errors = "line 3 holds no request: \"rotated\"\nerror: lines left out: 1\n";
    assert_eq!(String::from_utf8_lossy(&output.stderr), errors);
}

#[test]
fn a_byte_that_is_not_utf8_is_named_and_every_request_counts() {
    let odd =
        b"::1 - - [03/Mar/2026:10:00:00 +0000] \"GET / HTTP/1.1\" 200 5 \"-\" \"espa\xf1ol\"\n";
    let output = access_log([request("/").as_bytes(), odd, request("/").as_bytes()].concat());
    assert!(output.status.success(), "{output:?}");
    assert_eq!(totals(&output), [("/\tweb".into(), 3)].into());
    assert!(String::from_utf8_lossy(&output.stderr).contains("line 2 is not UTF-8"), "{output:?}");
}

#[cfg(unix)]
#[test]
fn a_tick_prints_counts_while_the_log_is_still_open() {
    let mut command = example("access_log");
    command.args(["/dev/stdin", "--tick-ms", "5"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut rows = BufReader::new(child.stdout.take().unwrap()).lines();
    for _ in 0..2 {
        child.stdin.as_ref().unwrap().write_all(request("/docs/a").as_bytes()).unwrap();
        assert_eq!(rows.next().unwrap().unwrap(), "1\t/docs/a\tdocs");
    }
    assert!(child.wait().unwrap().success());
}
