//! `bench`. The figures themselves depend on the machine.

use serde_json::Value;

use crate::support::{Scratch, closed_port};

pub(crate) fn assert_plausible(row: &Value) {
    let [p50, p99, max] = ["p50_ns", "p99_ns", "max_ns"].map(|key| row[key].as_u64().unwrap());
    assert!(0 < p50 && p50 <= p99 && p99 <= max, "{row}");
    assert!(row["messages_per_second"].as_f64() > Some(0.0), "{row}");
}

#[test]
fn each_path_and_size_gets_a_row() {
    let scratch = Scratch::new();
    let rows =
        scratch.run("bench --duration 20ms --size 8,100000 --rate 1000 --json").ok().json_lines();
    let cases: Vec<_> = rows.iter().map(|row| format!("{} {}", row["over"], row["size"])).collect();
    assert_eq!(
        cases,
        [r#""threads" 8"#, r#""threads" 100000"#, r#""loopback" 8"#, r#""loopback" 100000"#]
    );
    rows.iter().for_each(assert_plausible);
    let table = scratch.run("bench --duration 10ms --over loopback --protocol storm").ok().stdout;
    assert!(table.starts_with("over ") && table.contains("\nloopback  64 B"), "{table}");
}

#[test]
fn a_load_that_cannot_be_kept_up_with_shows_as_latency() {
    // All 100,000 messages are due within 100 µs, and no machine sends the median one by 200 µs.
    let row =
        Scratch::new().run("bench --over loopback --duration 0.0001 --rate 1e9 --json").ok().json();
    assert!(row["p50_ns"].as_u64() > Some(100_000), "{row}");
}

#[test]
fn a_server_echoes_for_one_client_after_another() {
    let scratch = Scratch::new();
    let (server, address) = scratch.serve("bench --serve 0");
    for _ in 0..2 {
        assert_plausible(
            &scratch.run(&format!("bench --to {address} --duration 20ms --json")).ok().json(),
        );
    }
    server.stop("INT").ok();
    let (_socket, port) = closed_port();
    scratch.run(&format!("bench --to {port} --connect-timeout 0.2")).fails("no connection to");
}
