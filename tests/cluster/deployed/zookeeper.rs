//! Workers, most of them in network namespaces, which find each other through a real ZooKeeper.

use std::fs;
use std::process::Command;

use microburst::store::{Store, ZooKeeperStore};

use super::fleet::Fleet;
use super::lab::isolated_test;
use super::process::{Process, counts_in, recount, word_count, worker};
use crate::relay::Relay;
use crate::server::{Server, comes_true};
use crate::support::free_addresses;

#[test]
#[ignore = "starts ZooKeeper, in namespaces"]
fn no_line_is_lost_to_kills_and_cuts() {
    isolated_test("zookeeper", "deployed::zookeeper::no_line_is_lost_to_kills_and_cuts", || {
        let mut fleet = Fleet::new("session_timeout_ms = 3000");
        let mut workers = [0, 1, 2, 3].map(|host| (host < 3).then(|| fleet.start(host)));
        fleet.start_zookeeper();
        fleet.catch_up();
        let [reader, killed, cut] = [0, 1, 2].map(|index| fleet.holder(index).unwrap());

        workers[3].insert(fleet.start(3)).wait_for_log("waiting as a spare");
        workers[killed] = None;
        assert!(comes_true(|| fleet.holder(1) == Some(3)));
        fleet.catch_up();

        // With no spare about, a worker that outstays its session gets its index back.
        fleet.hosts[cut].cut_off();
        assert!(comes_true(|| fleet.holder(2).is_none()));
        workers[reader].as_ref().unwrap().wait_for_log("lost touch with a worker worker=2");
        fleet.hosts[cut].rejoin();
        assert!(comes_true(|| fleet.holder(2) == Some(cut)));
        fleet.catch_up();

        // With one, it is fenced, and the run goes on without it.
        workers[killed].insert(fleet.start(killed)).wait_for_log("waiting as a spare");
        fleet.hosts[reader].cut_off();
        assert!(comes_true(|| fleet.holder(0) == Some(killed)));
        fleet.catch_up();
        fleet.hosts[reader].rejoin();
        let log = workers[reader].take().unwrap().exits_with(1);
        let is_fenced = |by| log.contains(&format!("another {by} has claimed"));
        assert!(is_fenced("process") || is_fenced("owner"), "{log}");

        // The workers outlast ZooKeeper.
        fleet.stop_zookeeper();
        workers[killed].as_ref().unwrap().wait_for_log("is unavailable");
        fleet.start_zookeeper();

        let text = fleet.end_text();
        fleet.catch_up();
        workers[cut].as_ref().unwrap().terminate();
        workers.into_iter().flatten().for_each(|worker| drop(worker.exits_with(0)));

        let (counted, expected) = (counts_in(fleet.store()), recount(&text));
        assert!(counted.keys().eq(expected.keys()));
        assert!(expected.iter().all(|(word, count)| counted[word] >= *count));
        let twice = counted.iter().filter(|(word, count)| word.starts_with("line") && **count > 1);
        println!("{} lines, none lost, {} counted again", text.lines().count(), twice.count());
    });
}

#[test]
#[ignore = "starts ZooKeeper, in namespaces"]
fn claims_are_refused_kept_and_released() {
    isolated_test("zookeeper", "deployed::zookeeper::claims_are_refused_kept_and_released", || {
        // No session expires during this test.
        let (mut fleet, folder) =
            (Fleet::new("session_timeout_ms = 600_000"), tempfile::tempdir().unwrap());
        fleet.start_zookeeper();
        let log = fleet.start_with(0, folder.path().to_str().unwrap(), &[]).exits_with(1);
        assert!(log.contains("would not survive this worker's move"), "{log}");

        let mut workers = [0, 1, 2].map(|host| Some(fleet.start(host)));
        fleet.catch_up();
        let log = fleet.start_with(3, &fleet.store(), &[("ZOOKEEPER_WORKERS", "4")]).exits_with(1);
        assert!(log.contains("it is one of 3 workers, and this one of 4"), "{log}");
        let log = fleet.start(1).exits_with(1);
        assert!(log.contains("cannot listen on 10.77.0.2, port 6700"), "{log}");

        let spare = fleet.start(3);
        spare.wait_for_log("waiting as a spare");
        workers[1] = None;
        workers[1] = Some(fleet.start(1));
        fleet.catch_up();
        spare.terminate();
        assert!(!spare.exits_with(0).contains("claimed an index"));

        // A worker that finds itself replaced ends, and takes no other with it.
        let host = fleet.holder(2).unwrap();
        fleet.usurp(2);
        let log = workers[host].take().unwrap().exits_with(1);
        assert!(log.contains("another process has claimed the index of this worker, 2"), "{log}");
        workers[host] = Some(fleet.start(host));
        fleet.catch_up();

        workers[0].as_ref().unwrap().terminate();
        workers.into_iter().flatten().for_each(|worker| drop(worker.exits_with(0)));
    });
}

#[test]
#[ignore = "starts ZooKeeper"]
fn workers_claim_their_indices_again_when_zookeeper_has_lost_its_data() {
    let [first, empty] = [(); 2].map(|()| {
        let mut server = Server::new("zookeeper");
        server.start(&[]);
        server
    });
    let (dir, addresses) = (tempfile::tempdir().unwrap(), free_addresses(3));
    fs::write(dir.path().join("text"), "one line\n").unwrap();
    let relays = [(); 3].map(|()| Relay::to(&first.address()));
    let start = |nth: usize, until: &str| {
        let variables = [
            ("ZOOKEEPER_SERVERS", relays[nth].address.as_str()),
            ("ZOOKEEPER_ROOT", "/members"),
            ("ZOOKEEPER_WORKERS", "2"),
            ("ZOOKEEPER_ADDRESS", &addresses[nth]),
            // The spare's sets how long it holds back, which must outlast a loaded machine's delays.
            ("ZOOKEEPER_SESSION_TIMEOUT_MS", if nth == 2 { "8000" } else { "4000" }),
            ("CLUSTER_LOCAL_STORES", "allow"),
        ];
        let mut command = worker(Command::new(word_count()), &variables);
        command.current_dir(&dir).args(["text", "--follow", "--store", &nth.to_string()]);
        let process = Process::spawn(&mut command);
        process.wait_for_log(until);
        process
    };
    let workers = [0, 1].map(|nth| start(nth, "claimed an index"));
    let spare = start(2, "waiting as a spare");
    workers.iter().for_each(|worker| worker.wait_for_log("in touch with a worker"));

    let wipe = |relay: &Relay| {
        relay.cut();
        relay.lead_to(&empty.address());
    };
    // The spare finds out first, and must not take a place that is still in use.
    wipe(&relays[2]);
    spare.wait_for_log("ZooKeeper has lost its data");
    relays[..2].iter().for_each(wipe);
    let nodes = ZooKeeperStore::new(&empty.address(), "/members").unwrap();
    for (index, worker) in workers.iter().enumerate() {
        worker.wait_for_log("claimed it again");
        let entry = nodes.get(&format!("workers/{index}")).unwrap().unwrap();
        let (host, port) = addresses[index].rsplit_once(':').unwrap();
        assert_eq!(String::from_utf8(entry).unwrap(), format!("v1 2 {port} {host}"));
    }

    spare.terminate();
    assert!(!spare.exits_with(0).contains("claimed an index"));
    workers[0].terminate();
    workers.into_iter().for_each(|worker| drop(worker.exits_with(0)));
}
