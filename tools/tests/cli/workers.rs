//! Replaying into live workers.

use std::collections::BTreeMap;
use std::time::Duration;

use microburst::prelude::*;
use microburst::recording::Recorder;
use microburst::{Cluster, Feed, Output, Topology, Tuple};

use crate::support::{PATIENCE, Scratch, closed_port};

/// Hands the host whatever is fed to it, or replayed to its one bolt.
fn relay<T: Tuple + Send>() -> (Topology, Feed<T>, Output<T>) {
    let mut topology = TopologyBuilder::new("relay");
    let (feed, source) = topology.feed::<T>("source", 1024);
    let source = source.output();
    let output = topology.output("sink", &source, 16);
    (topology.build().unwrap(), feed, output)
}

fn record_numbers(scratch: &Scratch, count: u64) {
    let (topology, feed, output) = relay::<u64>();
    let recorder = Recorder::create(scratch.path("r"), &topology).unwrap();
    let running = topology.start(Config::default().record(&recorder, "source", "default")).unwrap();
    std::thread::spawn(move || (0..count).for_each(|n| feed.send(n).unwrap()));
    assert_eq!(output.count() as u64, count);
    running.wait().unwrap();
    assert_eq!(recorder.finish().unwrap().dropped, 0);
}

#[test]
fn a_guests_tuples_reach_the_bolts_in_order() {
    let (scratch, (_socket, port), count) = (Scratch::new(), closed_port(), 20_000);
    record_numbers(&scratch, count);
    let (topology, _feed, output) = relay::<u64>();
    let worker =
        topology.start(Config::default().cluster(Cluster::new(0, [port]).admit_guests())).unwrap();
    let replay = scratch.start(&format!("replay r --to {port} --speed max --loop 2"));
    for expected in (0..count).chain(0..count) {
        assert_eq!(output.recv_timeout(PATIENCE), Ok(expected));
    }
    replay.finish().ok();
    worker.stop(PATIENCE).unwrap();
    assert_eq!(output.recv(), None);
}

#[test]
fn a_worker_that_takes_no_guests_or_another_schema_says_so() {
    let (scratch, (_first, closed), (_second, changed)) =
        (Scratch::new(), closed_port(), closed_port());
    record_numbers(&scratch, 1);
    let ((same, _feed, _output), (other, _other_feed, _other_output)) =
        (relay::<u64>(), relay::<i64>());
    let workers = [
        same.start(Config::default().cluster(Cluster::new(0, [closed]))),
        other.start(Config::default().cluster(Cluster::new(0, [changed]).admit_guests())),
    ];
    scratch.run(&format!("replay r --to {closed}")).fails("the server does not admit guests");
    scratch.run(&format!("replay r --to {changed}")).fails(r#""schema of source/default" differs"#);
    workers.into_iter().for_each(|worker| drop(worker.unwrap().stop(Duration::from_secs(5))));
}

#[test]
#[ignore = "needs the word_count example's binary in $MICROBURST_WORD_COUNT"]
fn two_workers_traffic_replayed_into_a_fresh_worker_gives_the_same_counts() {
    let mut random = fastrand::Rng::with_seed(7);
    let words: Vec<_> =
        (0..200_000).map(|_| format!("wörd{}", random.u32(..3000) * random.u32(..3))).collect();
    let mut counts = BTreeMap::<&str, u64>::new();
    words.iter().for_each(|word| *counts.entry(word).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let expected: String =
        counts.iter().map(|(word, count)| format!("{count}\t{word}\n")).collect();

    for acks in ["", "--no-acks"] {
        let (scratch, (_first, worker), (_second, fresh)) =
            (Scratch::new(), closed_port(), closed_port());
        scratch
            .write("text", words.chunks(10).map(|line| line.join(" ") + "\n").collect::<String>());
        let (recorder, proxy) =
            scratch.serve(&format!("record 0 --forward {worker} --out words.mcap"));
        let live = scratch.shell(&format!(
            "exec $MICROBURST_WORD_COUNT text --top 0 --workers 2 --proxy {proxy} {worker} {acks}"
        ));
        assert!(live.finish().ok().stdout == expected);
        recorder.stop("INT").ok();
        let streams = &scratch.run("inspect words.mcap --json").ok().json()["streams"];
        assert_eq!(streams[0]["tuples"], words.len());

        let counter =
            scratch.shell(&format!("exec $MICROBURST_WORD_COUNT --serve {fresh} --top 0"));
        scratch.run(&format!("replay words.mcap --to {fresh} --speed max")).ok();
        assert!(counter.stop("INT").ok().stdout == expected);
    }
}
