//! `replay`. How exactly it keeps time is for the benchmark to show; here it must never be early.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use microburst::recording::Connection;
use microburst::transport::wire::storm;
use microburst::transport::{Handshake, Protocol};

use crate::support::{Outcome, Scratch, Sent, numbered};

const MILLI: Duration = Duration::from_millis(1);

/// Replays the file `r` into a listener, and returns how that went and what arrived.
fn replay(scratch: &Scratch, options: &str) -> (Outcome, Vec<Sent>) {
    let protocol = if options.contains("storm") { "storm" } else { "native" };
    let (listener, address) = scratch.serve(&format!("listen 0 --protocol {protocol}"));
    let outcome = scratch.run(&format!("replay r --to {address} {options}"));
    (outcome, listener.stop("INT").ok().messages())
}

#[test]
fn every_loop_is_scaled_and_lateness_is_reported() {
    let (scratch, gap_ns) = (Scratch::new(), 2000);
    scratch.record("r", &numbered(100_000), Duration::from_nanos(gap_ns));
    for speed in [0.5, 1.0, 10.0] {
        let (recorder, address) = scratch.serve("record 0 --out again --force");
        let report = scratch
            .run(&format!("replay r --to {address} --speed {speed} --loop 2 --json"))
            .ok()
            .json();
        recorder.stop("INT").ends(0, "recorded 200000 messages");
        assert!(report["duration_ns"].as_f64().unwrap() >= (199_999 * gap_ns) as f64 / speed);
        assert!(
            report["lateness"]["max_ns"].as_u64() >= report["lateness"]["last_p50_ns"].as_u64()
        );
        assert!(report["lateness"]["first_p50_ns"].as_u64() > Some(0));
    }
}

#[test]
fn a_rate_or_the_times_of_message_lines_set_the_pace() {
    let scratch = Scratch::new();
    scratch.write("r", "{\"task\":1,\"text\":\"a\",\"time_ns\":5}\n{\"task\":1,\"text\":\"b\",\"time_ns\":300000005}\n");
    for (options, least_ns) in [("--json", 300_000_000), ("--json --rate 10 --loop 3", 500_000_000)]
    {
        assert!(replay(&scratch, options).0.ok().json()["duration_ns"].as_u64() >= Some(least_ns));
    }
    replay(&scratch, "--speed 100x").0.ends(0, "lateness: median");
}

#[test]
fn flat_out_ignores_the_times() {
    let (scratch, messages) = (Scratch::new(), numbered(1000));
    scratch.record("r", &messages, Duration::from_secs(3600));
    for options in ["--speed max --loop 3", "--speed max --loop 3 --protocol storm"] {
        let (outcome, arrived) = replay(&scratch, options);
        outcome.ends(0, "replayed 3000 messages");
        assert!(arrived == vec![messages.clone(); 3].concat());
    }
}

#[test]
fn filters_pick_by_the_recorded_task_and_time_and_mappings_apply_once() {
    let scratch = Scratch::new();
    scratch.record("r", &numbered(100), MILLI);
    let (outcome, arrived) =
        replay(&scratch, "--task 1 --task 2 --from 0.03 --until 34ms --map-task 1=2,2=9 --loop 2");
    outcome.ok();
    let expected = [(2, "message 30".into()), (9, "message 31".into()), (2, "message 33".into())];
    assert_eq!(arrived, vec![expected; 2].concat());
    replay(&scratch, "--task 4").0.fails("the filters leave none of 100 messages");
}

#[test]
fn a_task_that_the_protocol_cannot_carry_is_counted_as_unsent() {
    let scratch = Scratch::new();
    scratch.record("r", &numbered(9), MILLI);
    let (outcome, arrived) = replay(&scratch, "--protocol storm --map-task 2=40000");
    outcome.fails("message 2: task 40000 is above 32767").fails("3 messages unsent, 6 sent");
    assert_eq!(arrived.len(), 6);
}

#[test]
fn a_damaged_recording_is_replayed_as_far_as_it_is_intact() {
    let (scratch, mut messages) = (Scratch::new(), numbered(100));
    scratch.record("r", &messages, Duration::ZERO);
    let mut file = scratch.read("r");
    let at = file.windows(10).position(|window| window == b"message 33").unwrap();
    file[at] ^= 1;
    scratch.write("r", file);
    messages.remove(33);
    let (outcome, arrived) = replay(&scratch, "--loop 2");
    outcome.fails(&format!("damaged at offset {}", at - 31));
    assert_eq!(arrived, vec![messages; 2].concat());
}

#[test]
fn the_recorded_topology_is_presented_unless_another_is_named() {
    let (scratch, mut connection) = (Scratch::new(), Connection::new(1, Protocol::Native));
    connection.handshake = Some(Handshake::new("recorded"));
    scratch.record_on(connection, "r", &numbered(4), MILLI);
    let (_listener, address) = scratch.serve("listen 0 --topology staging");
    scratch
        .run(&format!("replay r --to {address}"))
        .fails(r#"the client "recorded": 4 messages unsent"#);
    scratch.run(&format!("replay r --to {address} --topology staging")).ok();
}

#[test]
fn a_signal_ends_a_long_wait() {
    let scratch = Scratch::new();
    scratch.record("r", &numbered(2), Duration::from_secs(3600));
    for (passes, status) in [(1, 1), (0, 0)] {
        let (mut listener, address) = scratch.serve("listen 0");
        let replay = scratch.start(&format!("replay r --to {address} --loop {passes}"));
        listener.stdout.wait_for("payload");
        replay.stop("INT").ends(status, "replayed 1 message");
    }
}

#[test]
fn a_peer_that_goes_for_good_leaves_counts_that_add_up() {
    let scratch = Scratch::new();
    scratch.record("r", &numbered(2), MILLI);
    let (mut listener, address) = scratch.serve("listen 0");
    let replay = scratch
        .start(&format!("replay r --to {address} --loop 1000000 --connect-timeout 0.2 --json"));
    listener.stdout.wait_for("payload");
    listener.stop("KILL");
    let report = replay.finish().fails("no connection to").json();
    let counts = ["sent", "unsent", "unconfirmed"].map(|key| report[key].as_u64().unwrap());
    assert!(counts[1] > 0 && counts.iter().sum::<u64>() == 2_000_000, "{report}");
}

#[test]
fn a_storm_workers_report_of_a_full_queue_holds_the_replay_until_it_is_lifted() {
    const COUNT: usize = 40_000;
    const FRAME_BYTES: usize = 6 + 1000;
    let (scratch, server) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    scratch.record("r", &vec![(3, vec![0; 1000]); COUNT], Duration::ZERO);
    let address = server.local_addr().unwrap();
    let replay = scratch.start(&format!("replay r --to {address} --protocol storm --speed max"));
    let (mut socket, _) = server.accept().unwrap();
    let report = |mut socket: &std::net::TcpStream, status: &[u8]| {
        let mut frame = Vec::new();
        storm::Control::BackPressure(status).encode(&mut frame);
        socket.write_all(&frame).unwrap();
    };
    report(&socket, b"\x16\x0d\x02\x06\x02\x0d\x01\x82w");

    // Like Storm, this reads all that comes. What was under way before the report fills some buffers.
    let mut bytes = Vec::new();
    socket.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    assert!(socket.read_to_end(&mut bytes).is_err());
    assert!(bytes.len() < COUNT * FRAME_BYTES / 2, "{}", bytes.len());

    report(&socket, b"\x16\x0d\x01\x04\x0d\x02\x06\x82w");
    socket.set_read_timeout(None).unwrap();
    socket.read_to_end(&mut bytes).unwrap();
    drop(socket);
    assert!(bytes.len() >= COUNT * FRAME_BYTES);
    replay.finish().ends(0, "replayed 40000 messages");
}
