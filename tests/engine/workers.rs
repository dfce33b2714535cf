//! Several workers, each with its own engine, over loopback TCP or the in-process transport.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

use microburst::prelude::*;
use microburst::traffic::Catalog;
use microburst::transport::{self, IContext, LocalNetwork, Role, TcpContext};
use microburst::{Cluster, Problem, Report, RunError, Running, Tuple};

use crate::support::*;

fn start(topology: TopologyBuilder, config: Config, cluster: Cluster) -> Running {
    topology.build().unwrap().start(config.cluster(cluster)).unwrap()
}

/// Starts the last worker first, so that its peers are absent when it begins to send.
fn run_workers(
    count: usize,
    config: Config,
    tune: impl Fn(Cluster) -> Cluster,
    mut declare: impl FnMut(usize) -> TopologyBuilder,
) -> Vec<Result<Report, RunError>> {
    let addresses = free_addresses(count);
    let launch =
        |worker| start(declare(worker), config.clone(), tune(Cluster::new(worker, &addresses)));
    let workers: Vec<Running> = (0..count).rev().map(launch).collect();
    workers.into_iter().rev().map(Running::wait).collect()
}

fn complete(reports: Vec<Result<Report, RunError>>) -> Vec<Report> {
    reports.into_iter().map(Result::unwrap).collect()
}

#[test]
fn words_are_counted_across_two_workers() {
    let (by_word, global) = (Log::default(), Log::default());
    complete(run_workers(
        2,
        Config::default(),
        |it| it,
        |_| {
            let words = ["ant", "bee", "cat", "ant"].map(String::from);
            let (mut topology, source, _) = scripted(words, 3, Style::Once);
            let (mut counts, mut total) = (HashMap::<String, u64>::new(), 0u64);
            let count = move |word: Input<String>, out: &mut Emitter<(String, u64)>| {
                let count = counts.entry(word.to_string()).or_default();
                *count += 1;
                Ok(out.emit((word.to_string(), *count))?)
            };
            let tally = move |_: Input<String>, out: &mut Emitter<u64>| {
                total += 1;
                Ok(out.emit(total)?)
            };
            let counts =
                topology.bolt_fn("count", 4, count).fields_grouping(&source, WholeTuple).output();
            let totals = topology.bolt_fn("tally", 2, tally).global_grouping(&source).output();
            witness(&mut topology, "counts", 1, &by_word).all_grouping(&counts);
            witness(&mut topology, "totals", 1, &global).all_grouping(&totals);
            topology
        },
    ));
    let expected = [("ant", 1), ("ant", 2), ("bee", 1), ("cat", 1)];
    assert_eq!(by_word.sorted(), expected.map(|(word, count)| (0, (word.to_owned(), count))));
    assert_eq!(global.take(), [1, 2, 3, 4].map(|total| (0, total)));
}

#[test]
fn three_workers_resolve_every_tree_on_scarce_credit_over_any_transport() {
    let network = LocalNetwork::new();
    for in_process in [false, true] {
        let tune = |cluster: Cluster| match (cluster.credit_bytes(200), network.clone()) {
            (cluster, network) if in_process => {
                cluster.context(move |config| network.context(config))
            }
            (cluster, _) => cluster,
        };
        let reports = complete(run_workers(3, Config::default().ring_bytes(256), tune, |_| {
            let (mut topology, source, _) = scripted(0..600u64, 2, Style::Once);
            let fail_some = |n: Input<u64>, _: &mut Emitter<()>| match *n % 10 {
                0 => Err(Failure::new("planted")),
                _ => Ok(()),
            };
            let first = witness(&mut topology, "first", 3, &Log::default())
                .shuffle_grouping(&source)
                .output();
            topology.bolt_fn("second", 4, fail_some).all_grouping(&first);
            topology
        }));
        let total = |id| reports.iter().map(|it| it.metrics.of(id)).sum::<microburst::Counts>();
        assert_eq!(
            (total("source").acked, total("source").failed, total("second").executed),
            (540, 60, 2400)
        );
        assert!(reports.iter().all(|report| report.metrics.peers.len() == 2));
    }
}

#[test]
fn local_or_shuffle_stays_in_the_worker_when_it_can() {
    let config = Config::default().place_on_workers("source", [0]).place_on_workers("far", [1]);
    let (near, far) = (Log::default(), Log::default());
    complete(run_workers(
        2,
        config.place_on_workers("near", [1, 0]),
        |it| it,
        |_| {
            let (mut topology, source, _) = numbers(4);
            witness(&mut topology, "near", 4, &near).local_or_shuffle_grouping(&source);
            witness(&mut topology, "far", 2, &far).local_or_shuffle_grouping(&source);
            topology
        },
    ));
    assert_eq!(near.sorted(), [(1, 0), (1, 2), (3, 1), (3, 3)]);
    assert_eq!(far.sorted(), [(0, 0), (0, 2), (1, 1), (1, 3)]);
}

#[test]
fn odd_lengths_keep_wide_fields_aligned_over_tcp() {
    #[microburst::tuple]
    #[derive(Clone, Debug, PartialEq)]
    struct Wide {
        bytes: Vec<u8>,
        long: u64,
        wide: Vec<u128>,
    }

    let tuple = |n: u64| Wide {
        bytes: vec![1; n as usize % 37],
        long: n,
        wide: vec![u128::MAX - 1; n as usize % 3],
    };
    for acks in [true, false] {
        let seen = Log::default();
        complete(run_workers(
            2,
            Config::default().acks(acks),
            |it| it,
            |_| {
                let (mut topology, source, _) = scripted((0..500).map(tuple), 1, Style::Once);
                witness(&mut topology, "remote", 1, &seen).all_grouping(&source);
                topology
            },
        ));
        assert!(seen.take().into_iter().map(|(_, wide)| wide).eq((0..500).map(tuple)));
    }
}

#[test]
fn items_of_no_size_are_counted_through_structs_and_enums() {
    #[microburst::tuple]
    struct Both(Vec<()>, Either);

    #[microburst::tuple]
    enum Either {
        Neither,
        Units { units: Vec<()> },
    }

    // `Retained::new` validates the archive, as a task does for a tuple from another worker.
    let validate = |first, second| microburst::Retained::<Both>::new(Both(vec![(); first], second));
    let units = |count| Either::Units { units: vec![(); count] };
    assert!(
        validate(1 << 24, Either::Neither).is_ok() && validate(1 << 23, units(1 << 23)).is_ok()
    );
    for refused in
        [validate((1 << 24) + 1, Either::Neither), validate(1 << 23, units((1 << 23) + 1))]
    {
        let error = refused.err().unwrap().to_string();
        assert!(error.contains("more than 16777216 items of no size"), "{error}");
    }
}

fn pair_of<T: Tuple + Clone + Send>() -> TopologyBuilder {
    let (mut topology, source, _) = scripted::<T>([], 1, Style::Once);
    witness(&mut topology, "bolt", 1, &Log::default()).all_grouping(&source);
    topology
}

/// The first worker to learn of a difference ends, and its error is returned.
fn first_refusal(workers: [(TopologyBuilder, Config); 2]) -> String {
    let (addresses, errors) = (free_addresses(2), Log::default());
    for (worker, (topology, config)) in workers.into_iter().enumerate() {
        let (running, errors) =
            (start(topology, config, Cluster::new(worker, &addresses)), errors.clone());
        thread::spawn(move || errors.push(running.wait().unwrap_err().to_string()));
    }
    errors.wait_for(1);
    errors.take().remove(0)
}

#[test]
fn a_worker_with_another_schema_or_placement_is_refused_by_name() {
    macro_rules! tuples {
        ($($name:ident { $($field:ident),* })*) => {$(
            #[microburst::tuple]
            #[derive(Clone)]
            struct $name { $($field: u32),* }
        )*};
    }
    tuples!(Move { from, to } Swapped { to, from } Longer { from, to, via });

    let config = || Config::default().pin(false);
    for (other, shape) in
        [(pair_of::<Swapped>(), "{to:u32,from:u32}"), (pair_of::<Longer>(), "via:u32}")]
    {
        let error = first_refusal([(pair_of::<Move>(), config()), (other, config())]);
        assert!(
            error.contains(r#""schema of bolt/default" differs"#) && error.contains(shape),
            "{error}"
        );
    }
    let moved = config().place_on_workers("bolt", [0]);
    let error = first_refusal([(pair_of::<Move>(), config()), (pair_of::<Move>(), moved)]);
    assert!(error.contains("task placement"), "{error}");
}

#[test]
fn an_absent_peer_ends_the_run_with_its_address() {
    let addresses = free_addresses(2);
    let cluster = Cluster::new(0, &addresses).peer_timeout(SECOND / 20);
    let error = start(pair_of::<u64>(), Config::default(), cluster).wait().unwrap_err().to_string();
    assert!(
        error.starts_with(&format!("worker 1 at {}: unreachable for 50ms", addresses[1])),
        "{error}"
    );
}

#[test]
fn a_worker_listens_on_its_own_address_unless_told_another() {
    let (own, loopback) = (IpAddr::from([127, 0, 0, 2]), IpAddr::from([127, 0, 0, 1]));
    let cluster = Cluster::new(0, [format!("{own}:0")]);
    for (cluster, expected) in [(cluster.clone(), own), (cluster.listen_on(loopback), loopback)] {
        let cluster = cluster.context(move |config| {
            assert_eq!(config.interface, expected);
            microburst::transport::TcpContext::new(config)
        });
        start(pair_of::<u64>(), Config::default(), cluster).stop(PATIENCE).unwrap();
    }
}

#[test]
fn a_host_name_that_means_loopback_to_its_own_worker_is_named_as_the_cause() {
    let real: Vec<SocketAddr> = free_addresses(2).iter().map(|it| it.parse().unwrap()).collect();
    let addresses = [format!("ant:{}", real[0].port()), format!("bee:{}", real[1].port())];
    let run = |tune: fn(Cluster, IpAddr) -> Cluster| {
        let workers = [(0, "ant"), (1, "bee")].map(|(worker, own)| {
            let mut transport = transport::Config::default();
            let peer = real[1 - worker];
            transport.resolver = transport::Resolver::new(move |host, port| {
                Ok(vec![if host == own { ([127, 0, 1, 1], port).into() } else { peer }])
            });
            let cluster =
                tune(Cluster::new(worker, &addresses).transport(transport), real[worker].ip());
            start(pair_of::<u64>(), Config::default(), cluster)
        });
        workers.map(Running::wait)
    };
    for (outcome, host) in run(|it, _| it.peer_timeout(SECOND / 5)).into_iter().zip(["ant", "bee"])
    {
        let error = outcome.unwrap_err().to_string();
        let cause = format!(
            "listens on 127.0.1.1, which other hosts cannot reach, because that is what {host:?}"
        );
        assert!(error.contains(&cause) && error.contains("set `cluster.listen`"), "{error}");
    }
    complete(run(Cluster::listen_on).into());
}

#[test]
fn a_panic_in_one_worker_ends_the_other_with_its_cause() {
    let reports = run_workers(
        2,
        Config::default(),
        |it| it,
        |_| {
            let (mut topology, source, _) = numbers(1);
            full_bolt(&mut topology, "remote", |_, _, _| panic!("far away")).all_grouping(&source);
            topology
        },
    );
    let error = reports[0].as_ref().unwrap_err().to_string();
    assert!(
        error.starts_with("worker 1 at")
            && error.contains("task 1 of `remote`: panicked: far away"),
        "{error}"
    );
}

#[test]
fn a_stalled_task_does_not_stall_its_neighbour_on_the_same_connection() {
    let (addresses, seen) = (free_addresses(2), Log::default());
    let workers = [0, 1].map(|worker| {
        let (mut topology, flood, _) = numbers(20_000);
        let (feed, spout) = topology.feed::<u64>("feed", 100);
        let fed = spout.output();
        let stall = |_: Input<u64>, out: &mut Emitter<()>| {
            out.pause();
            Ok(())
        };
        topology.bolt_fn("stalled", 1, stall).all_grouping(&flood);
        witness(&mut topology, "neighbour", 1, &seen).all_grouping(&fed);
        let config = Config::default().acks(false).ring_bytes(1024).place_on_workers("source", [0]);
        let config = config.place_on_workers("stalled", [1]).place_on_workers("neighbour", [1]);
        (start(topology, config, Cluster::new(worker, &addresses).credit_bytes(1024)), feed)
    });
    for n in 0..200 {
        workers[0].1.send(n).unwrap();
        seen.wait_for(n as usize + 1);
    }
    assert!(workers[0].0.metrics().of("source").emitted < 1000);
}

/// Forwards connections to `target`, and cuts each of the first three in the middle of its traffic.
fn flaky_proxy(target: String) -> std::net::SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for limit in [5000, 5000, 5000, u64::MAX] {
            let (mut client, mut server) =
                (listener.accept().unwrap().0, TcpStream::connect(&target).unwrap());
            let (mut to_client, mut from_server) =
                (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || std::io::copy(&mut from_server, &mut to_client));
            std::io::copy(&mut (&client).take(limit), &mut server).ok();
            // These bytes were written by the worker, and never arrive.
            client.read_exact(&mut [0; 1000]).ok();
            server
                .flush()
                .and(server.shutdown(Shutdown::Both))
                .and(client.shutdown(Shutdown::Both))
                .ok();
        }
    });
    address
}

#[test]
fn a_broken_connection_is_replayed_with_acks_and_counted_without() {
    for acks in [true, false] {
        let (addresses, seen) = (free_addresses(2), Log::default());
        let mut workers = [1, 0].map(|worker| {
            let (mut topology, source, _) = scripted(0..5000u64, 1, Style::Replaying);
            witness(&mut topology, "remote", 1, &seen).all_grouping(&source);
            let mut addresses = addresses.clone();
            if worker == 0 {
                addresses[1] = flaky_proxy(addresses[1].clone()).to_string();
            }
            let config = Config::default().acks(acks).message_timeout(None).ring_bytes(1024);
            Some(start(topology, config, Cluster::new(worker, addresses).credit_bytes(8192)))
        });
        let [receiver, sender] = [0, 1].map(|nth| workers[nth].take().unwrap().wait());
        let mut seen = seen.sorted();
        if acks {
            seen.dedup();
            assert!(receiver.is_ok() && sender.unwrap().metrics.of("source").failed > 0);
            assert_eq!(seen.len(), 5000);
        } else {
            let lost = |problem: &Problem| match problem {
                Problem::LostInTransit { worker: 0, tuples, .. } => *tuples as usize,
                other => panic!("{other}"),
            };
            let lost: usize =
                receiver.unwrap_err().report().unwrap().problems.iter().map(lost).sum();
            assert_eq!(seen.len() + lost, 5000);
            assert!(sender.unwrap_err().to_string().contains("were lost with a connection"));
        }
    }
}

#[test]
fn tapped_traffic_can_be_read_and_sent_again_as_a_guest() {
    let declare = |words: &[&str], seen: &Log<(usize, String)>| {
        let (mut topology, source, _) =
            scripted(words.iter().map(|&it| it.to_owned()), 1, Style::Once);
        witness(&mut topology, "bolt", 1, seen).all_grouping(&source);
        topology.build().unwrap()
    };
    let (topology, tapped) = (declare(&["recorded earlier"], &Log::default()), Log::default());
    let (handshake, log) = (topology.handshake(), tapped.clone());
    let tap =
        move |task: microburst::TaskId, payload: &[u8]| log.push((task.0.into(), payload.to_vec()));
    topology.run(Config::default().tap("source", "default", tap)).unwrap();
    let (task, payload): (u32, Vec<u8>) = tapped.take().pop().unwrap();

    let catalog = Catalog::from_handshake(&handshake).unwrap();
    let mut batch = catalog.tuples(&payload).unwrap().unwrap();
    assert_eq!(
        (catalog.component_of(batch.source), batch.stream.name.as_str()),
        (Some("source"), "default")
    );
    assert!(
        batch.next().unwrap().unwrap().starts_with(b"recorded earlier") && batch.next().is_none()
    );

    let (address, seen) = (free_addresses(1).remove(0), Log::default());
    let running = declare(&[], &seen)
        .start(Config::default().cluster(Cluster::new(0, [&address]).admit_guests()));
    let (running, (host, port)) = (running.unwrap(), address.rsplit_once(':').unwrap());
    let mut context = TcpContext::new(transport::Config::default()).unwrap();
    let mut guest =
        context.connect(&handshake.with_role(Role::Guest), host, port.parse().unwrap()).unwrap();
    let at = payload.windows(8).position(|it| it == b"recorded").unwrap();
    let mut not_utf8 = payload.clone();
    not_utf8[at] = 0xff;
    guest
        .send_batch(&[(task, &not_utf8), (task, b"garbage"), (999, &payload), (task, &payload)])
        .unwrap();
    seen.wait_for(1);

    let error = running.stop(PATIENCE).unwrap_err();
    let report = error.report().unwrap();
    assert_eq!(
        (seen.take(), report.metrics.of("bolt").invalid),
        (vec![(0, "recorded earlier".into())], 1)
    );
    assert!(matches!(
        report.problems[..],
        [Problem::Dropped { tuples: 1, .. }, Problem::Discarded { messages: 2, .. }]
    ));
}
