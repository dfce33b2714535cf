//! Steps on a stream that compose into one bolt.

use microburst::prelude::*;

use crate::support::*;

#[microburst::tuple]
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Sale {
    item: String,
    cents: u64,
}

fn sale(item: &str, cents: u64) -> Sale {
    Sale { item: item.into(), cents }
}

fn values<T>(seen: &Log<(usize, T)>) -> Vec<T> {
    seen.take().into_iter().map(|(_, value)| value).collect()
}

#[test]
fn steps_give_what_an_iterator_gives_in_one_bolt() {
    let ((mut topology, source, verdicts), seen) = (numbers(500), Log::default());
    let steps = source
        .map(|n| *n * 3)
        .filter(|n| n % 2 == 0)
        .flat_map(|n| (0..n % 4).map(move |part| (n, part as usize)))
        .filter_map(|(n, part)| n.checked_sub(100 * part as u64))
        .map(|n| n.to_string());
    let texts = topology.fuse("steps", 1, steps).output();
    witness(&mut topology, "sink", 1, &seen).global_grouping(&texts);
    let metrics = run_simulated(topology).metrics;

    let expected: Vec<String> = (0..500u64)
        .map(|n| n * 3)
        .filter(|n| n % 2 == 0)
        .flat_map(|n| (0..n % 4).filter_map(move |part| n.checked_sub(100 * part)))
        .map(|n| n.to_string())
        .collect();
    assert_eq!(
        (metrics.of("steps").executed, metrics.of("steps").emitted),
        (500, expected.len() as u64)
    );
    assert_eq!(values(&seen), expected);
    assert_eq!(verdicts.sorted(), all_acked(500));
}

#[test]
fn each_kind_of_step_reads_the_input_in_place() {
    let sales = [sale("tea", 250), sale("water", 0), sale("green tea", 300)];
    let (mut topology, source, _) = scripted(sales, 1, Style::StayingOpen);
    let (paid, words, prices) = (Log::default(), Log::default(), Log::default());

    let steps = source.filter(|sale| sale.cents > 0).filter(|sale| sale.item.len() < 5);
    let stream = topology.fuse("paid", 1, steps).output();
    witness(&mut topology, "paid sink", 1, &paid).global_grouping(&stream);
    let steps = source.flat_map(|sale| Vec::from_iter(sale.item.split(' ').map(String::from)));
    let stream = topology.fuse("words", 1, steps).output();
    witness(&mut topology, "words sink", 1, &words).global_grouping(&stream);
    let steps = source.filter_map(|sale| sale.cents.to_native().checked_sub(1));
    let stream = topology.fuse("prices", 1, steps).output();
    witness(&mut topology, "prices sink", 1, &prices).global_grouping(&stream);

    simulate(topology, Config::default()).settle();
    assert_eq!(values(&paid), [sale("tea", 250)]);
    assert_eq!(values(&words), ["tea", "water", "green", "tea"]);
    assert_eq!(values(&prices), [249, 299]);
}

#[test]
fn a_grouping_replaces_the_shuffle_and_each_task_has_its_own_state() {
    let ((mut topology, source, _), seen) = (numbers(4), Log::default());
    let mut sum = 0;
    let running_sum = source.map(move |n| {
        sum += n.to_native();
        sum
    });
    let sums = topology.fuse("sum", 2, running_sum).all_grouping(&source).output();
    witness(&mut topology, "sink", 1, &seen).global_grouping(&sums);
    run_simulated(topology);
    assert_eq!(seen.sorted(), [0, 0, 1, 1, 3, 3, 6, 6].map(|sum| (0, sum)));
}

#[test]
fn a_failure_downstream_and_a_panic_in_a_step_each_replay_their_tuple() {
    let mut topology = TopologyBuilder::new("test");
    let (feed, spout) = topology.feed::<u64>("feed", 8);
    let (panicked, seen) = (Log::default(), Log::default());
    let steps = spout.output().flat_map(|n| [*n * 10, *n * 10 + 1]).map(move |n| {
        if n == 21 && !panicked.contains(&n) {
            panicked.push(n);
            panic!("once");
        }
        n
    });
    let parts = topology.fuse("steps", 1, steps).restart_on_panic(1).output();
    let log = seen.clone();
    let picky = move |n: Input<u64>, _: &mut Emitter<()>| {
        let fails = *n == 11 && !log.contains(&11);
        log.push(n.to_native());
        if fails { Err(Failure::new("once")) } else { Ok(()) }
    };
    topology.bolt_fn("picky", 1, picky).global_grouping(&parts);
    feed.send_all(1..=3).unwrap();
    feed.close();
    let counts = run_simulated(topology).metrics.of("feed");
    assert_eq!((counts.acked, counts.failed), (3, 2));
    assert_eq!(seen.sorted(), [10, 10, 11, 11, 20, 20, 21, 30, 31]);
}
