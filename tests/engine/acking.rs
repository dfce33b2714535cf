//! Tuple trees: each root gets one verdict, and the right one.

use std::collections::BTreeSet;
use std::time::Duration;

use microburst::prelude::*;
use microburst::{Problem, Stream};

use crate::support::Verdict::*;
use crate::support::*;

fn pass(topology: &mut TopologyBuilder, id: &str, input: &Stream<u64>) -> Stream<u64> {
    witness(topology, id, 1, &Log::default()).shuffle_grouping(input).output()
}

/// A bolt that hands its receipts to the test.
fn holder(topology: &mut TopologyBuilder, input: &Stream<u64>) -> Log<DetachedReceipt> {
    let held = Log::default();
    let log = held.clone();
    full_bolt(topology, "holder", move |_, receipt, _| log.push(receipt.detach()))
        .all_grouping(input);
    held
}

#[test]
fn an_unacked_tuple_times_out_just_after_the_timeout_or_never() {
    for timeout in [Some(10 * SECOND), None] {
        let (mut topology, source, verdicts) = scripted(1..=3, 1, Style::StayingOpen);
        let mut held = Vec::new();
        let ack_odd = move |n, receipt: Receipt, _: &mut Emitter<u64>| match n % 2 {
            1 => receipt.ack(),
            _ => held.push(receipt.detach()),
        };
        full_bolt(&mut topology, "bolt", ack_odd).all_grouping(&source);
        let mut simulation = simulate(topology, Config::default().message_timeout(timeout));
        simulation.advance(10 * SECOND - Duration::from_millis(1));
        assert_eq!(verdicts.sorted(), [(1, Acked), (3, Acked)]);
        simulation.advance(10 * SECOND / 8);
        assert_eq!(verdicts.take(), timeout.map(|_| (2, TimedOut)).as_slice());
        simulation.advance(1000 * SECOND);
        assert_eq!(verdicts.take(), []);
    }
}

#[test]
fn a_diamond_completes_when_its_join_does() {
    let (mut topology, source, verdicts) = scripted([1, 2], 1, Style::StayingOpen);
    let gate = Log::default();
    let (left, right) =
        (pass(&mut topology, "left", &source), pass(&mut topology, "right", &source));
    let (mut held, log) = (Vec::new(), verdicts.clone());
    let join = move |_, receipt: Receipt, out: &mut Emitter<u64>| {
        held.push(receipt.detach());
        assert_eq!(log.take(), []);
        if held.len() == 4 {
            out.anchored(&held).emit(0).unwrap();
            held.drain(..).for_each(DetachedReceipt::ack);
        }
    };
    let joined =
        full_bolt(&mut topology, "join", join).all_grouping(&left).all_grouping(&right).output();
    // Below the join, one tuple is in two trees by two paths each, and has a child of its own.
    let log = gate.clone();
    let joined = pass(&mut topology, "after", &joined);
    full_bolt(&mut topology, "last", move |_, receipt, _| log.push(receipt.detach()))
        .all_grouping(&joined);

    let mut simulation = simulate(topology, Config::default());
    simulation.settle();
    assert_eq!(verdicts.take(), []);
    gate.take().pop().unwrap().ack();
    simulation.settle();
    assert_eq!(verdicts.sorted(), [(1, Acked), (2, Acked)]);
}

#[test]
fn a_repeated_anchor_gives_one_ack_per_root() {
    let (mut topology, source, verdicts) = numbers(3);
    let twice = |n, receipt: Receipt, out: &mut Emitter<u64>| {
        out.anchored(&[&receipt, &receipt]).emit(n).unwrap();
        receipt.ack();
    };
    let doubled = full_bolt(&mut topology, "twice", twice).all_grouping(&source).output();
    pass(&mut topology, "next", &doubled);
    run_simulated(topology);
    assert_eq!(verdicts.sorted(), all_acked(3));
}

#[test]
fn failing_a_joined_tuple_fails_every_root_at_once() {
    let (mut topology, source, verdicts) = scripted([1, 2], 2, Style::StayingOpen);
    let mut first = None;
    let join = move |_, receipt: Receipt, out: &mut Emitter<u64>| match first.take() {
        None => first = Some(receipt.detach()),
        Some(first) => {
            out.anchored(&(&first, &receipt)).emit(0).unwrap();
            first.ack();
            receipt.ack();
        }
    };
    let joined = full_bolt(&mut topology, "join", join).all_grouping(&source).output();
    full_bolt(&mut topology, "fail", |_, receipt, _| receipt.fail()).all_grouping(&joined);
    let mut simulation = simulate(topology, Config::default());
    simulation.settle();
    assert_eq!(verdicts.sorted(), [(1, Failed), (2, Failed)]);
}

#[test]
fn a_receipt_that_is_not_acked_fails_without_waiting() {
    let (mut topology, source, verdicts) = numbers(4);
    let neglect = |n, receipt: Receipt, _: &mut Emitter<u64>| match n {
        0 => _ = receipt,
        1 => drop(receipt.detach()),
        2 => receipt.detach().fail(),
        _ => receipt.detach().ack(),
    };
    full_bolt(&mut topology, "bolt", neglect).all_grouping(&source);
    let report = run_simulated(topology);
    assert_eq!(verdicts.sorted(), [(0, Failed), (1, Failed), (2, Failed), (3, Acked)]);
    assert_eq!((report.elapsed, report.metrics.of("bolt").failed), (Duration::ZERO, 3));
}

#[test]
fn a_bolt_that_fails_after_emitting_fails_its_root_whatever_its_children_do() {
    // Large fan-outs overflow a frame, so that children are under way before their parent returns.
    for (children, ring_bytes) in [(1, 1 << 18), (2, 1 << 18), (1, 64), (3000, 1 << 18), (100, 256)]
    {
        let (mut topology, source, verdicts) = numbers(40);
        let emit_then_fail = move |n: Input<u64>, out: &mut Emitter<u64>| {
            (0..children).try_for_each(|_| out.emit(n))?;
            if *n % 2 == 0 { Ok(()) } else { Err(Failure::new("odd")) }
        };
        let emitted = topology.bolt_fn("first", 1, emit_then_fail).all_grouping(&source).output();
        topology
            .bolt_fn("second", 1, |_: Input<u64>, _: &mut Emitter<()>| Ok(()))
            .all_grouping(&emitted);
        let report = topology
            .build()
            .unwrap()
            .run(Config::default().executors(3).ring_bytes(ring_bytes))
            .unwrap();
        let expected: Vec<_> =
            (0..40).map(|n| (n, if n % 2 == 0 { Acked } else { Failed })).collect();
        assert_eq!(verdicts.sorted(), expected);
        assert_eq!(report.metrics.tasks[0].last_failure.as_deref(), Some("odd"));
    }
}

#[test]
fn a_root_waits_for_a_parent_that_outlasts_its_children() {
    let (mut topology, source, verdicts) = scripted(0..5, 1, Style::StayingOpen);
    let held = Log::default();
    let log = held.clone();
    let emit_then_hold = move |n, receipt: Receipt, out: &mut Emitter<u64>| {
        out.anchored(&receipt).emit(n).unwrap();
        log.push(receipt.detach());
    };
    let emitted = full_bolt(&mut topology, "parent", emit_then_hold).all_grouping(&source).output();
    pass(&mut topology, "child", &emitted);
    let mut simulation = simulate(topology, Config::default());
    simulation.settle();
    assert_eq!((simulation.metrics().of("child").acked, verdicts.take()), (5, vec![]));
    held.take().into_iter().for_each(DetachedReceipt::ack);
    simulation.settle();
    assert_eq!(verdicts.sorted(), all_acked(5));
}

#[test]
fn an_unanchored_failure_spares_the_root_and_is_reported_as_a_loss() {
    let (mut topology, source, verdicts) = numbers(2);
    let detach = |n: Input<u64>, out: &mut Emitter<u64>| Ok(out.unanchored().emit(n)?);
    let loose = topology.bolt_fn("loose", 1, detach).all_grouping(&source).output();
    let refuse = |_: Input<u64>, _: &mut Emitter<()>| Err(Failure::new("no room"));
    topology.bolt_fn("refuse", 1, refuse).all_grouping(&loose);
    let error = simulate(topology, Config::default()).finish().unwrap_err();
    assert_eq!(verdicts.sorted(), all_acked(2));
    assert_eq!(
        error.to_string(),
        "task 2 of `refuse` failed 2 tuples that nothing replays: no room"
    );
    assert!(matches!(error.report().unwrap().problems[..], [Problem::Dropped { tuples: 2, .. }]));
}

#[test]
fn a_root_with_nothing_to_wait_for_is_acked_at_once() {
    let (topology, _, verdicts) = numbers(3);
    run_simulated(topology);
    assert_eq!(verdicts.take(), all_acked(3));

    let (mut topology, source, verdicts) = scripted(0..100, 1, Style::StayingOpen);
    let _held = holder(&mut topology, &source);
    let mut simulation = simulate(topology, Config::default().acks(false).max_pending(1));
    simulation.settle();
    assert_eq!(verdicts.take(), all_acked(100));
}

#[test]
fn max_pending_holds_the_spout_back() {
    let (mut topology, source, _) = scripted(0..100, 1, Style::StayingOpen);
    let held = holder(&mut topology, &source);
    let mut simulation = simulate(topology, Config::default().max_pending(7));
    simulation.settle();
    assert_eq!(
        (simulation.metrics().of("source").emitted, simulation.metrics().of("source").pending),
        (7, 7)
    );
    let mut receipts = held.take();
    receipts.drain(..3).for_each(DetachedReceipt::ack);
    simulation.settle();
    assert_eq!(simulation.metrics().of("source").emitted, 10);
}

#[test]
fn resetting_the_timeout_keeps_a_tree_alive() {
    let (mut topology, source, verdicts) = scripted([0, 1], 1, Style::StayingOpen);
    let held = holder(&mut topology, &source);
    let mut simulation = simulate(topology, Config::default().message_timeout(10 * SECOND));
    simulation.settle();
    let receipts = held.take();
    for _ in 0..5 {
        simulation.advance(9 * SECOND);
        receipts[1].reset_timeout();
    }
    receipts.into_iter().for_each(DetachedReceipt::ack);
    simulation.settle();
    assert_eq!(verdicts.take(), [(0, TimedOut), (1, Acked)]);
}

#[test]
fn a_child_resets_the_timeout_through_its_emitter() {
    let (mut topology, source, verdicts) = scripted([0], 1, Style::StayingOpen);
    let (poke, pokes) = topology.feed::<u64>("poke", 1);
    let pokes = pokes.output();
    let mut held = None;
    let keep_alive = move |n, receipt: Receipt, out: &mut Emitter<u64>| match (n, &held) {
        (1, Some(held)) => {
            out.anchored(held).reset_timeout();
            receipt.ack();
        }
        _ => held = Some(receipt.detach()),
    };
    full_bolt(&mut topology, "bolt", keep_alive).all_grouping(&source).all_grouping(&pokes);
    let mut simulation = simulate(topology, Config::default().message_timeout(10 * SECOND));
    simulation.advance(9 * SECOND);
    poke.send(1).unwrap();
    simulation.advance(9 * SECOND);
    assert_eq!(verdicts.take(), []);
    simulation.advance(3 * SECOND);
    assert_eq!(verdicts.take(), [(0, TimedOut)]);
}

#[test]
fn the_table_stays_bounded_and_ends_empty_under_loss_and_late_acks() {
    let (mut topology, source, verdicts) = scripted(0..5000, 1, Style::Replaying);
    let (lost, mut rng) = (Log::default(), fastrand::Rng::with_seed(1));
    let log = lost.clone();
    let lossy = move |_, receipt: Receipt, _: &mut Emitter<u64>| match rng.u8(..10) {
        0 => log.push(receipt.detach()),
        _ => receipt.ack(),
    };
    full_bolt(&mut topology, "lossy", lossy).all_grouping(&source);
    let mut simulation =
        simulate(topology, Config::default().max_pending(20).message_timeout(SECOND));
    let mut never_acked = Vec::new();
    for period in 0.. {
        assert!(period < 100 && simulation.metrics().of("source").pending <= 20);
        simulation.settle();
        let overdue = lost.take();
        simulation.advance(SECOND + SECOND / 8);
        if period % 2 == 0 {
            overdue.into_iter().for_each(DetachedReceipt::ack)
        } else {
            never_acked.push(overdue)
        }
        if simulation.is_finished() {
            break;
        }
    }
    let counts = simulation.finish().unwrap().metrics.of("source");
    let acked: Vec<_> =
        verdicts.sorted().into_iter().filter(|(_, verdict)| *verdict == Acked).collect();
    assert_eq!(acked, all_acked(5000));
    assert_eq!((counts.pending, counts.failed, counts.emitted), (0, 0, 5000 + counts.timed_out));
    assert!(counts.timed_out > 400);
}

#[test]
fn work_goes_on_when_the_queue_is_longer_than_the_timeout() {
    /// Takes one tuple per tick.
    struct Slow;

    impl Component for Slow {
        type Output = ();

        fn tick(&mut self, out: &mut Emitter<()>) -> Result<(), Failure> {
            out.resume();
            Ok(())
        }
    }

    impl BasicBolt<u64> for Slow {
        fn execute(&mut self, _: Input<u64>, out: &mut Emitter<()>) -> Result<(), Failure> {
            out.pause();
            Ok(())
        }
    }

    let (mut topology, source, verdicts) = scripted(0..300, 1, Style::Replaying);
    topology.bolt("slow", 1, |_| Slow).all_grouping(&source).tick_every(SECOND);
    let mut simulation =
        simulate(topology, Config::default().max_pending(100).message_timeout(10 * SECOND));
    for second in 0.. {
        assert!(second < 1500, "{:?}", simulation.metrics().of("source"));
        assert!(simulation.metrics().of("source").pending <= 100);
        simulation.advance(SECOND);
        if simulation.is_finished() {
            break;
        }
    }
    let counts = simulation.finish().unwrap().metrics.of("source");
    assert!(counts.timed_out > 0 && counts.failed == 0, "{counts:?}");
    let acked: BTreeSet<_> = verdicts.take().into_iter().filter(|(_, it)| *it == Acked).collect();
    assert_eq!(acked.len(), 300);
}

#[test]
fn random_trees_get_one_verdict_each_and_an_ack_means_all_was_processed() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut topology, source, verdicts) = scripted(0..60, rng.usize(1..3), Style::Once);
        let (mut streams, failures) = (vec![source], Log::default());
        for bolt in 0..rng.usize(1..6) {
            let (mut own, failures, verdicts) = (rng.fork(), failures.clone(), verdicts.clone());
            let execute = move |n: Input<u64>, out: &mut Emitter<u64>| {
                assert!(
                    !verdicts.contains(&(n.to_native(), Acked)),
                    "acked before it was processed"
                );
                (0..own.u8(..3)).try_for_each(|_| out.emit(n))?;
                if own.u8(..40) > 0 {
                    return Ok(());
                }
                failures.push(n.to_native());
                Err(Failure::new("planted"))
            };
            let mut declarer = topology.bolt_fn(&bolt.to_string(), rng.usize(1..4), execute);
            for _ in 0..rng.usize(1..3) {
                let input = &streams[rng.usize(..streams.len())];
                declarer = match rng.u8(..3) {
                    0 => declarer.shuffle_grouping(input),
                    1 => declarer.fields_grouping(input, WholeTuple),
                    _ => declarer.all_grouping(input),
                };
            }
            streams.push(declarer.output());
        }
        let config =
            Config::default().executors(rng.usize(1..4)).ring_bytes(64 << rng.u8(..8)).seed(seed);
        simulate(topology, config.message_timeout(None)).finish().unwrap();
        let failures = failures.take();
        let expected: Vec<_> =
            (0..60).map(|n| (n, if failures.contains(&n) { Failed } else { Acked })).collect();
        assert_eq!(verdicts.sorted(), expected, "seed {seed}");
    }
}
