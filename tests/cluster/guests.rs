//! Guests: clients that are not workers, and send the tuples of another run.

use std::sync::{Arc, Mutex};

use microburst::prelude::*;
use microburst::traffic::{Catalog, TrafficError};
use microburst::transport::{self, Handshake, IConnection, IContext, Role, TcpContext};
use microburst::{Cluster, Problem, Running, TaskId, Topology};

use crate::support::*;

/// The messages that the bolts of a run get on the default stream of `component`, with their tasks.
fn record(topology: TopologyBuilder, component: &str) -> Vec<(u32, Vec<u8>)> {
    let tapped = Log::default();
    let log = tapped.clone();
    let tap = move |task: TaskId, payload: &[u8]| log.push((task.0.into(), payload.to_vec()));
    topology.build().unwrap().run(Config::default().tap(component, "default", tap)).unwrap();
    tapped.take()
}

fn visit(address: &str, handshake: Handshake) -> Box<dyn IConnection> {
    let (host, port) = address.rsplit_once(':').unwrap();
    let mut context = TcpContext::new(transport::Config::default()).unwrap();
    context.connect(&handshake.with_role(Role::Guest), host, port.parse().unwrap()).unwrap()
}

#[test]
fn a_worker_with_peers_holds_a_guest_back_and_still_hears_its_peers() {
    let (addresses, heard) = (free_addresses(2), Log::default());
    let gate = Arc::new(Mutex::new(()));
    let declare = |tuples: &[Vec<u8>]| {
        let (mut topology, source, _) = scripted(tuples.to_vec(), 1, Style::Once);
        let gate = Arc::clone(&gate);
        let pass_gate = move |_: Input<Vec<u8>>, _: &mut Emitter<()>| {
            drop(gate.lock());
            Ok(())
        };
        topology.bolt_fn("blocked", 1, pass_gate).dedicated_thread().shuffle_grouping(&source);
        let (feed, fed) = topology.feed::<u64>("feed", 16);
        let fed = fed.output();
        witness(&mut topology, "neighbour", 1, &heard).shuffle_grouping(&fed);
        (topology, feed)
    };
    let (recorded, feed) = declare(&[vec![7; 60_000]]);
    feed.close();
    let (task, payload) = record(recorded, "source").remove(0);

    let workers = [0, 1].map(|worker| {
        let (topology, feed) = declare(&[]);
        let config = Config::default().place_on_workers("blocked", [1]);
        let config = config.place_on_workers("neighbour", [1]);
        let cluster = Cluster::new(worker, &addresses).admit_guests().drain_together();
        let topology = topology.build().unwrap();
        (topology.handshake(), topology.start(config.cluster(cluster)).unwrap(), feed)
    });
    let shut_gate = gate.lock().unwrap();
    let [(handshake, first, feed), (_, second, _)] = workers;

    let (mut guest, mut sent) = (visit(&addresses[1], handshake), 0);
    for round in 0.. {
        let before = sent;
        while guest.try_send(task, &payload).is_ok() {
            sent += 1;
            assert!(sent < 2000, "120 MB were taken for a bolt that takes nothing");
        }
        // A round trip through the same server, which gives it time to read the guest if it would.
        feed.send(round).unwrap();
        heard.wait_for(round as usize + 1);
        if sent == before && round >= 50 {
            break;
        }
    }
    drop(shut_gate);
    assert!(guest.close(PATIENCE).is_clean());
    feed.close();
    assert_eq!(second.stop(PATIENCE).unwrap().metrics.of("blocked").executed, sent);
    first.wait().unwrap();
}

/// A guest's handshake for these streams of `target`, which it then knows by their positions.
fn by_name(target: &Topology, streams: &[&str]) -> Handshake {
    let (ours, theirs) =
        (Handshake::new(target.name()).with_property("match", "by name"), target.handshake());
    streams.iter().map(|stream| format!("schema of {stream}")).fold(ours, |ours, name| {
        let schema = theirs.property(&name).unwrap();
        ours.with_property(name, schema)
    })
}

/// Frames that hold `tuples`, as some other topology carried them.
fn frames_of<T: microburst::Tuple + Clone + Send>(
    tuples: impl IntoIterator<Item = T>,
) -> Vec<Vec<u8>> {
    let (mut topology, source, _) = scripted(tuples, 1, Style::Once);
    witness(&mut topology, "only", 1, &Log::default()).global_grouping(&source);
    record(topology, "source").into_iter().map(|(_, payload)| payload).collect()
}

fn discarded(running: Running) -> Vec<(u64, String)> {
    let error = running.stop(PATIENCE).unwrap_err();
    let discarded = error.report().unwrap().problems.iter().filter_map(|problem| match problem {
        Problem::Discarded { messages, cause, .. } => Some((*messages, cause.clone())),
        _ => None,
    });
    discarded.collect()
}

#[test]
fn a_guest_that_names_its_stream_is_routed_as_the_streams_own_task_would_be() {
    const BOLTS: [&str; 7] =
        ["fields", "partial", "shuffle", "all", "global", "identity", "custom"];
    let pairs: Vec<(String, u64)> = (0..3000).map(|n| (format!("key {}", n % 41), n)).collect();
    let declare = |logs: &[Log<(usize, (String, u64))>; 7], is_live: bool| {
        let (mut topology, source, _) = scripted(pairs.clone(), 1, Style::Once);
        if !is_live {
            topology.spout("unopened", 1, |_| -> Script<u64> { panic!("an idle spout was made") });
        }
        let by_parity = |pair: Input<(String, u64)>, tasks: &[TaskId], chosen: &mut Vec<TaskId>| {
            chosen.push(tasks[pair.1.to_native() as usize % 2]);
        };
        for (id, log) in BOLTS.into_iter().zip(logs) {
            let bolt = witness(&mut topology, id, 3, log);
            match id {
                "fields" => bolt.fields_grouping(&source, "0"),
                "partial" => bolt.partial_key_grouping(&source, "0"),
                "shuffle" => bolt.shuffle_grouping(&source),
                "all" => bolt.all_grouping(&source),
                "global" => bolt.global_grouping(&source),
                "identity" => bolt.identity_grouping(&source),
                _ => bolt.custom_grouping(&source, by_parity),
            };
        }
        topology.build().unwrap()
    };
    let (live, replayed) = (Default::default(), Default::default());
    declare(&live, true).run(Config::default()).unwrap();

    // The guest's worker has no task of `source`, so nothing else would flow from it to the other.
    let addresses = free_addresses(2);
    let handshake = by_name(&declare(&replayed, false), &["source/default"]);
    let [first, second] = [0, 1].map(|worker| {
        let cluster =
            Cluster::new(worker, &addresses).idle_spouts().drain_together().credit_bytes(2000);
        let cluster = if worker == 1 { cluster.admit_guests() } else { cluster };
        let config = Config::default().ring_bytes(1024).place_on_workers("source", [0]);
        declare(&replayed, false).start(config.cluster(cluster)).unwrap()
    });
    let mut guest = visit(&addresses[1], handshake);
    frames_of(pairs.clone()).iter().for_each(|frame| guest.send(0, frame).unwrap());
    assert!(guest.close(PATIENCE).is_clean());
    second.stop(PATIENCE).unwrap();
    assert_eq!(first.wait().unwrap().metrics.of("source").emitted, 0);

    for ((id, live), replayed) in BOLTS.into_iter().zip(live).zip(replayed) {
        // The sort is stable, so it keeps the order in which each task got its tuples.
        let [live, replayed] = [live, replayed].map(|log| {
            let mut seen = log.take();
            seen.sort_by_key(|(task, _)| *task);
            seen
        });
        let difference = live.iter().zip(&replayed).find(|(live, replayed)| live != replayed);
        assert_eq!((difference, replayed.len()), (None, live.len()), "{id}");
        assert!(live.len() >= pairs.len(), "{id}");
    }
}

#[test]
fn what_cannot_be_routed_for_a_guest_is_counted_with_its_cause() {
    const PICKED: StreamId<String> = StreamId::new("picked");
    const UNHEARD: StreamId<String> = StreamId::new("unheard");
    let declare = |seen: &Log<(usize, String)>| {
        let mut topology = TopologyBuilder::new("test");
        let mut source = topology.feed::<String>("source", 1).1;
        let (default, picked, _) = (source.output(), source.stream(PICKED), source.stream(UNHEARD));
        witness(&mut topology, "bolt", 1, seen).fields_grouping(&default, WholeTuple);
        witness(&mut topology, "direct", 1, seen).direct_grouping(&picked);
        topology.build().unwrap()
    };
    let frame = frames_of(["a whole sentence".to_owned()]).remove(0);
    let mut not_utf8 = frame.clone();
    not_utf8[frame.windows(5).position(|it| it == b"whole").unwrap()] = 0xff;
    let mut too_many = frame.clone();
    too_many[24] = 2;

    for (workers, stream, payload, cause, delivered) in [
        (1, 0, &not_utf8, "held a tuple that is not of its stream's type", 0),
        (1, 0, &too_many, "was malformed", 1),
        (1, 1, &frame, "direct grouping", 0),
        (1, 3, &frame, "a stream that it did not name", 0),
        (2, 0, &frame, "`idle_spouts`", 0),
    ] {
        let (addresses, seen) = (free_addresses(workers), Log::default());
        let mut running: Vec<_> = (0..workers)
            .map(|worker| {
                let cluster = Cluster::new(worker, &addresses).admit_guests().drain_together();
                let config = Config::default().place_on_workers("bolt", [workers - 1]);
                declare(&seen).start(config.cluster(cluster)).unwrap()
            })
            .collect();
        let streams = ["source/default", "source/picked", "source/unheard"];
        let mut guest = visit(&addresses[0], by_name(&declare(&seen), &streams));
        guest.send_batch(&[(2 << 16, &frame), (stream << 16, payload)]).unwrap();
        assert!(guest.close(PATIENCE).is_clean());
        let discarded = discarded(running.remove(0));
        assert!(matches!(&discarded[..], [(1, said)] if said.contains(cause)), "{discarded:?}");
        assert_eq!(seen.take().len(), delivered, "{cause}");
    }
}

#[test]
fn workers_must_agree_on_idle_spouts() {
    let addresses = free_addresses(2);
    let workers =
        [Cluster::new(0, &addresses).idle_spouts(), Cluster::new(1, &addresses)].map(|cluster| {
            let (mut topology, source, _) = numbers(1);
            witness(&mut topology, "bolt", 2, &Log::default()).shuffle_grouping(&source);
            topology.build().unwrap().start(Config::default().cluster(cluster)).unwrap()
        });
    let error = crate::first_error(workers);
    assert!(error.contains("its idle_spouts setting differs"), "{error}");
}

#[test]
fn a_frame_that_claims_four_billion_tuples_of_no_size_is_refused() {
    let mut frame = frames_of([()]).remove(0);
    // It keeps its header alone, with no anchors and the largest count.
    frame.truncate(32);
    frame[22..].copy_from_slice(&[0, 0, 0xff, 0xff, 0xff, 0xff, 16, 0, 0, 0]);

    let (address, seen) = (free_addresses(1).remove(0), Log::default());
    let (mut topology, source, _) = scripted::<()>([], 1, Style::Once);
    witness(&mut topology, "only", 1, &seen).global_grouping(&source);
    let topology = topology.build().unwrap();
    let handshakes = [(topology.handshake(), 1), (by_name(&topology, &["source/default"]), 0)];
    let catalog = Catalog::from_handshake(&handshakes[0].0).unwrap();
    assert_eq!(catalog.tuples(&frame).unwrap_err(), TrafficError::Malformed);

    let cluster = Cluster::new(0, [&address]).admit_guests();
    let running = topology.start(Config::default().cluster(cluster)).unwrap();
    for (handshake, task) in handshakes {
        let mut guest = visit(&address, handshake);
        guest.send(task, &frame).unwrap();
        assert!(guest.close(PATIENCE).is_clean());
    }
    let error = running.stop(PATIENCE).unwrap_err();
    let problems = &error.report().unwrap().problems;
    assert!(
        matches!(problems[..], [Problem::Dropped { .. }, Problem::Discarded { messages: 1, .. }]),
        "{problems:?}"
    );
    assert_eq!(seen.take(), []);
}
