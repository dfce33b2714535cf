//! Full rings, spills and large tuples.

use microburst::prelude::*;
use microburst::{EmitError, Idle, Metrics, Values, values};

use crate::support::*;

/// Has `fan` send `copies` of each root to `sink` over the smallest rings, and checks that every root is acked.
fn fan_out(
    roots: u64,
    copies: u64,
    fan_tasks: usize,
    sink_tasks: usize,
    config: Config,
) -> Metrics {
    let (mut topology, source, verdicts) = numbers(roots);
    let fan =
        move |n: Input<u64>, out: &mut Emitter<u64>| Ok((0..copies).try_for_each(|_| out.emit(n))?);
    let fanned = topology.bolt_fn("fan", fan_tasks, fan).shuffle_grouping(&source).output();
    topology
        .bolt_fn("sink", sink_tasks, |_: Input<u64>, _: &mut Emitter<()>| Ok(()))
        .shuffle_grouping(&fanned);
    let config = config.ring_bytes(64).message_timeout(None);
    let metrics = topology.build().unwrap().run(config).unwrap().metrics;
    assert_eq!(verdicts.sorted(), all_acked(roots));
    metrics
}

#[test]
fn the_smallest_rings_carry_a_fan_out_of_100() {
    for idle in [Idle::Park, Idle::SpinThenPark(SECOND / 100_000)] {
        let metrics = fan_out(100, 100, 2, 2, Config::default().executors(2).idle(idle));
        assert_eq!(metrics.of("sink").executed, 10_000);
        assert!(metrics.of("source").held_back > 0 && metrics.of("fan").held_back > 0);
    }
}

#[test]
fn hundreds_of_spills_at_once_all_drain_though_the_executors_sleep() {
    for executors in [1, 3] {
        let config = Config::default().executors(executors).idle(Idle::Park);
        assert_eq!(fan_out(20, 3000, 1, 300, config).of("sink").executed, 60_000);
    }
}

#[test]
fn tuples_of_every_size_keep_their_order() {
    let mut rng = fastrand::Rng::with_seed(2);
    let tuples: Vec<Vec<u8>> =
        (0..400).map(|_| vec![rng.u8(..); (1 << rng.u8(..18)) - rng.usize(..2)]).collect();
    for ring_bytes in [64, 4096, 1 << 18] {
        let ((mut topology, source, _), seen) =
            (scripted(tuples.clone(), 1, Style::Once), Log::default());
        let forwarded =
            witness(&mut topology, "first", 1, &Log::default()).all_grouping(&source).output();
        witness(&mut topology, "second", 1, &seen).all_grouping(&forwarded);
        topology
            .build()
            .unwrap()
            .run(Config::default().executors(2).ring_bytes(ring_bytes))
            .unwrap();
        assert!(seen.take().iter().map(|(_, tuple)| tuple).eq(&tuples), "rings of {ring_bytes}");
    }
}

#[test]
fn a_paused_bolt_stops_its_spout_within_a_ring() {
    let (mut topology, source, _) = numbers(100_000);
    let pause = |_: Input<u64>, out: &mut Emitter<()>| {
        out.pause();
        Ok(())
    };
    topology.bolt_fn("paused", 1, pause).all_grouping(&source);
    let mut simulation = simulate(topology, Config::default().acks(false).ring_bytes(4096));
    simulation.advance(SECOND);
    let metrics = simulation.metrics();
    assert!((100..=4096 / 8).contains(&metrics.of("source").emitted), "{metrics:?}");
    assert_eq!((metrics.of("source").held_back, metrics.of("paused").executed), (1, 1));
}

#[test]
fn a_bolt_at_its_limit_of_receipts_gets_no_more_input() {
    let ((mut topology, source, _), held) =
        (scripted(0..10, 1, Style::StayingOpen), Log::default());
    let log = held.clone();
    full_bolt(&mut topology, "holder", move |_, receipt, _| log.push(receipt.detach()))
        .all_grouping(&source);
    let mut simulation = simulate(topology, Config::default().max_detached(4));
    for expected in [4, 4, 2] {
        simulation.settle();
        assert_eq!(simulation.metrics().of("holder").pending, expected);
        held.take().into_iter().for_each(DetachedReceipt::ack);
    }
}

/// Runs `check` in a bolt that has a subscriber, and returns what that one received.
fn emitting<T: microburst::Tuple + Send>(config: Config, check: fn(&mut Emitter<T>)) -> Vec<T> {
    let (mut topology, source, verdicts) = numbers(1);
    let bolt = move |_: Input<u64>, out: &mut Emitter<T>| {
        check(out);
        Ok(())
    };
    let emitted = topology.bolt_fn("bolt", 1, bolt).all_grouping(&source).output();
    let output = topology.output("output", &emitted, usize::MAX);
    simulate(topology, config).finish().unwrap();
    assert_eq!(verdicts.take(), all_acked(1));
    output.collect()
}

#[test]
fn a_tuple_above_the_limit_is_an_error_to_its_emitter() {
    let received = emitting(Config::default().max_tuple_bytes(108), |out| {
        // Both with no frame open and with one.
        for _ in 0..2 {
            assert!(matches!(
                out.emit(vec![0u8; 101]),
                Err(EmitError::TooLarge { limit: 108, .. })
            ));
            assert_eq!(out.emit(vec![0u8; 100]), Ok(()));
        }
    });
    assert_eq!(received, [[0; 100]; 2]);
    let received = emitting(Config::default().max_tuple_bytes(108), |out| {
        assert!(matches!(out.emit([0u64; 14]), Err(EmitError::TooLarge { limit: 108, .. })));
    });
    assert!(received.is_empty());
}

#[test]
fn one_call_cannot_spill_without_bound() {
    let received = emitting(Config::default().ring_bytes(1024).max_spill_bytes(10_000), |out| {
        let refusal = (0u64..10_000).find_map(|n| out.emit(n).err());
        assert!(matches!(refusal, Some(EmitError::SpillFull { limit: 10_000, .. })));
    });
    assert!(
        (300..500).contains(&received.len())
            && received.iter().copied().eq(0..received.len() as u64)
    );
}

#[test]
fn a_dynamic_tuple_must_match_its_fields() {
    let mut topology = TopologyBuilder::new("test");
    let (feed, spout) = topology.feed::<Values>("feed", 1);
    spout.output_fields(["a", "b"]);
    feed.send(values![1]).unwrap();
    let error = simulate(topology, Config::default()).finish().unwrap_err();
    assert_eq!(
        error.to_string(),
        "task 1 of `feed`: the tuple has 1 values, and its stream 2 fields"
    );
    assert_eq!(feed.take_unprocessed(), [values![1]]);
}

#[test]
fn a_frozen_task_sets_the_pace_of_a_broadcast_and_the_metrics_name_it() {
    let (mut topology, source, _) = numbers(100_000);
    let freeze_second = |_: Input<u64>, out: &mut Emitter<()>| {
        if out.context().task_index() == 1 {
            out.pause();
        }
        Ok(())
    };
    topology.bolt_fn("bolt", 2, freeze_second).all_grouping(&source);
    let mut simulation = simulate(topology, Config::default().acks(false).ring_bytes(4096));
    simulation.settle();
    let [healthy, frozen, source] = [0, 1, 2].map(|task| simulation.metrics().tasks[task].counts);
    assert!(source.emitted < 1000 && healthy.executed == source.emitted, "{source:?}");
    assert!(healthy.backlog_bytes == 0 && frozen.backlog_bytes > 0 && frozen.executed == 1);
}

#[test]
fn a_large_result_leaves_in_parts_without_a_large_spill() {
    struct Countdown(std::ops::Range<u64>);

    impl Component for Countdown {
        type Output = u64;

        fn finish(&mut self, out: &mut Emitter<u64>) -> Result<(), Failure> {
            self.0.by_ref().take(10).try_for_each(|n| out.emit(n))?;
            if !self.0.is_empty() {
                out.finish_later();
            }
            Ok(())
        }
    }

    impl BasicBolt<u64> for Countdown {
        fn execute(&mut self, _: Input<u64>, _: &mut Emitter<u64>) -> Result<(), Failure> {
            Ok(())
        }
    }

    let (mut topology, source, _) = numbers(1);
    let result = topology.bolt("bolt", 1, |_| Countdown(0..5000)).all_grouping(&source).output();
    let output = topology.output("output", &result, 1);
    let config = Config::default().ring_bytes(256).max_spill_bytes(256);
    let running = topology.build().unwrap().start(config).unwrap();
    assert!(output.eq(0..5000));
    running.wait().unwrap();
}

#[test]
fn a_small_ring_that_overflows_grows_to_full_size_and_keeps_the_order() {
    let backlog_within = |budget_bytes| {
        let (mut topology, source, _) = numbers(100_000);
        let seen = Log::default();
        let log = seen.clone();
        topology
            .bolt("late", 64, move |_| LateStarter::new(&log))
            .global_grouping(&source)
            .tick_every(SECOND);
        let config = Config::default().acks(false).ring_budget_bytes(budget_bytes);
        let mut simulation = simulate(topology, config);
        simulation.settle();
        let backlog = simulation.metrics().of("late").backlog_bytes;
        simulation.finish().unwrap();
        assert!(seen.take().into_iter().eq(0..100_000));
        backlog >> 10
    };
    // It is the sum of all the link's rings, since the reader has not left the first.
    assert_eq!(
        [0, 24 << 10, 1 << 20].map(|budget| (backlog_within(budget) + 2) / 4 * 4),
        [4, 4 + 8 + 16, 4 + 8 + 16 + 32 + 64 + 128]
    );
}

#[test]
fn senders_that_share_a_full_ring_take_turns() {
    // An executor looks at each of a few tasks, and keeps a ready set for many.
    for senders in [4, 40] {
        let (total, seen) = (senders * 5000, Log::default());
        let (mut topology, source, _) = scripted(0..total, senders as usize, Style::Once);
        witness(&mut topology, "sink", 1, &seen).shuffle_grouping(&source);
        let config = Config::default().executors(1).ring_bytes(1024).acks(false);
        simulate(topology, config).finish().unwrap();

        let mut early = vec![0; senders as usize];
        for (_, number) in &seen.take()[..total as usize / 2] {
            early[(number % senders) as usize] += 1;
        }
        assert!(early.iter().all(|count| (2000..3000).contains(count)), "{early:?}");
    }
}
