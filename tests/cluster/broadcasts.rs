//! One stream to five tasks of another worker, and to one of its own, through a relay that counts bytes.

use microburst::prelude::*;
use microburst::{Cluster, Problem, Running};

use crate::relay::Relay;
use crate::support::*;

const TUPLES: usize = 2000;
const TUPLE_BYTES: usize = 1000;

fn tuples() -> impl Iterator<Item = String> {
    (0..TUPLES).map(|number| format!("{number:0TUPLE_BYTES$}"))
}

/// The spout's worker, the other, and the relay from the first to the second.
fn start(
    config: Config,
    is_on: [bool; 2],
    cuts: &[usize],
    logs: &[Log<(usize, String)>; 2],
) -> ([Running; 2], Relay) {
    let addresses = free_addresses(2);
    let relay = Relay::breaking_at(&addresses[1], cuts);
    let workers = [0, 1].map(|worker| {
        let (mut topology, source, _) = scripted(tuples(), 1, Style::Replaying);
        witness(&mut topology, "all", 5, &logs[0]).all_grouping(&source);
        witness(&mut topology, "one", 1, &logs[1]).shuffle_grouping(&source);
        let second = if worker == 0 { &relay.address } else { &addresses[1] };
        let cluster = Cluster::new(worker, [&addresses[0], second]).credit_bytes(50_000);
        let cluster = if is_on[worker] { cluster.broadcast_once() } else { cluster };
        let config = config.clone().message_timeout(None).place_on_workers("source", [0]);
        let config = config.place_on_workers("all", [0, 1, 1, 1, 1]).place_on_workers("one", [1]);
        topology.build().unwrap().start(config.cluster(cluster)).unwrap()
    });
    (workers, relay)
}

/// What each of the six tasks got, in order.
fn by_task([all, one]: [Log<(usize, String)>; 2]) -> Vec<Vec<String>> {
    let mut seen = vec![Vec::new(); 6];
    all.take().into_iter().for_each(|(task, text)| seen[task].push(text));
    seen[5].extend(one.take().into_iter().map(|(_, text)| text));
    seen
}

#[test]
fn a_tuple_crosses_once_where_both_workers_ask_for_that() {
    for (is_on, crossings) in [([true, true], 1), ([true, false], 5), ([false, true], 5)] {
        let logs = Default::default();
        let ([sender, receiver], relay) = start(Config::default(), is_on, &[], &logs);
        let counts = sender.wait().unwrap().metrics.of("source");
        receiver.wait().unwrap();
        assert_eq!((counts.acked, counts.failed), (TUPLES as u64, 0));
        assert!(by_task(logs).into_iter().all(|seen| seen.into_iter().eq(tuples())));
        assert_eq!(relay.bytes() / (TUPLES * TUPLE_BYTES), crossings, "{is_on:?}");
    }
}

#[test]
fn repeats_that_a_break_loses_are_replayed_with_acks_and_counted_without() {
    for acks in [true, false] {
        let logs = Default::default();
        let cuts = [300_000, 600_000, 900_000];
        let ([sender, receiver], _relay) =
            start(Config::default().acks(acks), [true; 2], &cuts, &logs);
        let (sent, received) = (sender.wait(), receiver.wait());
        let seen = by_task(logs);
        if acks {
            assert!(received.is_ok() && sent.unwrap().metrics.of("source").failed > 0);
            for mut seen in seen {
                seen.sort();
                seen.dedup();
                assert!(seen.into_iter().eq(tuples()));
            }
        } else {
            let lost = |problem: &Problem| match problem {
                Problem::LostInTransit { tuples, .. } => *tuples as usize,
                other => panic!("{other}"),
            };
            let lost: usize =
                received.unwrap_err().report().unwrap().problems.iter().map(lost).sum();
            assert!(seen.iter().all(|seen| seen.is_sorted_by(|a, b| a < b)));
            assert_eq!(seen.iter().map(Vec::len).sum::<usize>() + lost, 6 * TUPLES);
        }
    }
}
