//! Recording a running worker, and replaying into a topology that is not the recorded one.

use std::path::Path;

use microburst::monitor::Monitor;
use microburst::prelude::*;
use microburst::recording::Recorder;
use microburst::testkit::Simulation;
use microburst::{Cluster, Feed, Output, Running, StreamId, TaskId, Topology, Tuple};

use crate::support::{PATIENCE, Scratch, TOOL, closed_port, eventually};

const ODD: StreamId<u64> = StreamId::new("odd");

/// Records `split/default`, the even numbers, and `split/odd`. Both go to each of three tasks of
/// one bolt, and are shared out among two tasks of another.
fn record_numbers(scratch: &Scratch, count: u64) {
    let mut topology = TopologyBuilder::new("t");
    let (feed, numbers) = topology.feed::<u64>("numbers", count as usize);
    let numbers = numbers.output();
    let split = |number: Input<u64>, out: &mut Emitter<u64>| match number.to_native() {
        even if even % 2 == 0 => Ok(out.emit(even)?),
        odd => Ok(out.to(ODD)?.emit(odd)?),
    };
    let mut split = topology.bolt_fn("split", 1, split).shuffle_grouping(&numbers);
    let (even, odd) = (split.output(), split.stream(ODD));
    let sink = |_: Input<u64>, _: &mut Emitter<()>| Ok(());
    topology.bolt_fn("some", 2, sink).shuffle_grouping(&even).shuffle_grouping(&odd);
    topology.bolt_fn("with all", 3, sink).all_grouping(&even).all_grouping(&odd);
    let topology = topology.build().unwrap();
    let recorder = Recorder::create(scratch.path("r"), &topology).unwrap();
    let config =
        Config::default().record(&recorder, "split", "default").record(&recorder, "split", "odd");
    let simulation = Simulation::new(topology, config).unwrap();
    (0..count).for_each(|number| feed.send(number).unwrap());
    feed.close();
    simulation.finish().unwrap();
    assert_eq!(recorder.finish().unwrap().dropped, 0);
}

/// Hands the host what is fed to `source`.
fn relay<T: Tuple + Send>(source: &str) -> (Topology, Feed<T>, Output<T>) {
    let mut topology = TopologyBuilder::new("t");
    let (feed, source) = topology.feed::<T>(source, 1024);
    let source = source.output();
    let output = topology.output("sink", &source, 4096);
    (topology.build().unwrap(), feed, output)
}

fn serve(topology: Topology, port: u16) -> Running {
    topology.start(Config::default().cluster(Cluster::new(0, [port]).admit_guests())).unwrap()
}

#[test]
fn a_stream_that_the_target_lacks_is_named_and_can_be_left_out_or_renamed() {
    let (scratch, (_socket, port)) = (Scratch::new(), closed_port());
    record_numbers(&scratch, 1000);
    let (topology, _feed, output) = relay::<u64>("source");
    let worker = serve(topology, port);
    let replay = |options: &str| scratch.run(&format!("replay r --to {port} --speed max{options}"));
    let arrivals = |count| (0..count).map(|_| output.recv_timeout(PATIENCE).unwrap());

    replay("")
        .fails("nothing was sent")
        .fails("no stream split/default")
        .fails("--skip-stream split/odd");
    replay(" --map-stream split/od=source/default").fails("no tuples of stream split/od to rename");
    replay(" --map-stream split/odd=source/default --skip-stream split/default").ok();
    assert!(arrivals(500).eq((1..1000).step_by(2)));
    replay(" --map-stream split/odd=source/default --map-stream split/default=source/default").ok();
    assert!(arrivals(1000).eq(0..1000));
    worker.stop(PATIENCE).unwrap();
    assert_eq!(output.recv(), None);
}

#[test]
fn a_changed_schema_is_refused_with_the_difference() {
    let (scratch, (_socket, port)) = (Scratch::new(), closed_port());
    record_numbers(&scratch, 10);
    let (topology, _feed, output) = relay::<i64>("split");
    let worker = serve(topology, port);
    let refusal = scratch.run(&format!("replay r --to {port} --stream split/default"));
    refusal.fails("stream split/default has changed").fails(r#" i64", the client"#);
    worker.stop(PATIENCE).unwrap();
    assert_eq!(output.recv(), None);
}

#[test]
fn two_workers_share_a_guests_tuples_by_their_own_grouping_and_lose_none() {
    let (scratch, ports, count) = (Scratch::new(), [closed_port(), closed_port()], 20_000);
    record_numbers(&scratch, count);
    let (sender, arrivals) = std::sync::mpsc::channel();
    let workers = [0, 1].map(|worker| {
        let mut topology = TopologyBuilder::new("t");
        let (feed, numbers) = topology.feed::<u64>("split", 1);
        let (numbers, sender) = (numbers.output(), sender.clone());
        let tell = move |number: Input<u64>, out: &mut Emitter<()>| {
            Ok(sender.send((number.to_native(), out.context().task_index(), worker))?)
        };
        let by_remainder = |number: Input<u64>, tasks: &[TaskId], chosen: &mut Vec<TaskId>| {
            chosen.push(tasks[number.to_native() as usize % tasks.len()]);
        };
        topology.bolt_fn("tell", 5, tell).custom_grouping(&numbers, by_remainder);
        let cluster =
            Cluster::new(worker, ports.each_ref().map(|it| it.1)).admit_guests().idle_spouts();
        (topology.build().unwrap().start(Config::default().cluster(cluster)).unwrap(), feed)
    });
    let replay =
        format!("replay r --to {} --speed max --map-stream split/odd=split/default", ports[0].1);
    scratch.run(&replay).ok();
    let mut found: Vec<_> = (0..count).map(|_| arrivals.recv_timeout(PATIENCE).unwrap()).collect();
    found.sort();
    assert!(
        (0..count).map(|n| (n, n as usize % 5)).eq(found.iter().map(|&(n, task, _)| (n, task)))
    );
    assert!(found.iter().any(|&(.., worker)| worker == 1));
    workers.iter().for_each(|(worker, _)| worker.control().drain());
    workers.into_iter().for_each(|(worker, _)| drop(worker.stop(PATIENCE).unwrap()));
    assert!(arrivals.try_recv().is_err());
}

#[test]
fn a_running_worker_records_between_a_start_and_a_stop_if_it_allows_that() {
    let (scratch, (topology, feed, output)) = (Scratch::new(), relay::<u64>("source"));
    let running = topology.start(Config::default()).unwrap();
    let closed = Monitor::bind("0", running.control()).unwrap();
    let open = Monitor::bind_with_recording("0", running.control(), scratch.path("kept")).unwrap();
    let (closed, open) = (closed.local_addr(), open.local_addr());
    let tap = |args: &str| scratch.run(&format!("tap {args}"));
    let pass = |numbers: std::ops::Range<u64>| {
        numbers.clone().for_each(|number| feed.send(number).unwrap());
        numbers.for_each(|number| assert_eq!(output.recv_timeout(PATIENCE), Ok(number)));
    };

    pass(0..100);
    tap(&format!("start {open} --stream sauce/default")).fails("no stream sauce/default, only");
    tap(&format!("start {open} --stream sink/default")).fails("no subscriber");
    tap(&format!("start {open} {closed} --stream source/default"))
        .fails("process.recording_folder");
    tap(&format!("stop {open}")).fails("it is not recording");
    tap(&format!("start {open} --stream source/default --stream source/default")).ok();
    tap(&format!("start {open} --stream source/default")).fails("recording source/default already");
    pass(100..200);
    eventually("a status", || !tap(&format!("status {open}")).ok().stdout.contains(": 0 messages"));
    assert!(tap(&format!("stop {open}")).ok().stdout.ends_with("written, 0 dropped\n"));
    pass(200..300);
    tap(&format!("start {open} --stream source/default --for 0")).ok();
    assert!(tap(&format!("status {open}")).ok().stdout.ends_with("not recording\n"));

    let lines = scratch.run("inspect kept --messages").ok().json_lines();
    let tuples = lines.iter().flat_map(|line| line["tuples"].as_array().unwrap());
    assert!(tuples.map(|tuple| tuple.as_u64().unwrap()).eq(100..200));
    running.stop(PATIENCE).unwrap();
}

/// The blocks of this kind in the walk-through.
fn blocks(kind: &str) -> Vec<&'static str> {
    let page = include_str!("../../../docs/recordings.md");
    let section = page.split("\n## ").find(|it| it.starts_with("Trying a changed build")).unwrap();
    section.split("```").filter_map(|block| block.strip_prefix(kind)?.strip_prefix('\n')).collect()
}

#[test]
#[ignore = "needs the payments example, which a plain `cargo test` of this package builds"]
fn the_walk_through_of_the_manual_finds_nothing_and_then_just_the_changed_rule() {
    // The first block builds the programs.
    let mut script = blocks("sh")[1..].concat();
    let ports = ["7001", "7002", "7003", "9102", "9103"].map(|port| (port, closed_port()));
    for (nth, (port, _)) in ports.iter().enumerate() {
        script = script.replace(port, &format!("<{nth}>"));
    }
    for (nth, (_, (_, free))) in ports.iter().enumerate() {
        script = script.replace(&format!("<{nth}>"), &free.to_string());
    }
    let (scratch, programs) = (Scratch::new(), Path::new(TOOL).parent().unwrap().display());
    scratch.write("walk.sh", format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"));
    let path = format!("{programs}:{programs}/examples:$PATH");
    let outcome = scratch.shell(&format!("exec env -i PATH=\"{path}\" bash -e walk.sh")).finish();
    let outcome = outcome.fails("audit: payment 0").fails("live and next differ");

    // Where a tuple stands among those of several senders is a matter of chance.
    let essence = |text: &str| {
        let lines = text.lines().filter(|line| !line.contains(": recording "));
        let mut lines: Vec<_> =
            lines.map(|it| it.rsplit("changed: ").next().unwrap().to_owned()).collect();
        lines.sort();
        lines
    };
    assert_eq!(essence(&outcome.stdout), essence(&blocks("text").concat()));
}
