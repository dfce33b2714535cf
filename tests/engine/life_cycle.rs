//! Hooks, the end of a stream, stopping, and panics.

use std::sync::mpsc;
use std::time::Duration;

use microburst::Problem;
use microburst::prelude::*;
use microburst::testkit::BoltTest;

use crate::support::Verdict::*;
use crate::support::*;

/// Logs every call, and panics at the number 13.
struct Diary(Log<&'static str>);

impl Diary {
    fn note(&self, call: &'static str) -> Result<(), Failure> {
        self.0.push(call);
        Ok(())
    }
}

impl Component for Diary {
    type Output = u64;

    fn open(&mut self, _: &TaskContext) -> Result<(), Failure> {
        self.note("open")
    }

    fn tick(&mut self, _: &mut Emitter<u64>) -> Result<(), Failure> {
        self.note("tick")
    }

    fn finish(&mut self, out: &mut Emitter<u64>) -> Result<(), Failure> {
        out.emit(99)?;
        self.note("finish")
    }

    fn close(&mut self, _: &TaskContext) -> Result<(), Failure> {
        self.note("close")
    }
}

impl BasicBolt<u64> for Diary {
    fn execute(&mut self, n: Input<u64>, _: &mut Emitter<u64>) -> Result<(), Failure> {
        assert!(*n != 13, "unlucky");
        self.note("execute")
    }
}

impl Spout for Diary {
    type Id = ();

    fn next(&mut self, _: &mut SpoutEmitter<u64, ()>) -> Result<Next, Failure> {
        self.note("next").map(|()| Next::Idle)
    }

    fn activate(&mut self) {
        self.0.push("activate");
    }

    fn deactivate(&mut self) {
        self.0.push("deactivate");
    }

    fn fail(&mut self, _: Self::Id, _: FailReason) {}
}

fn diary(log: &Log<&'static str>) -> impl FnMut(&TaskContext) -> Diary + use<> {
    let log = log.clone();
    move |_| Diary(log.clone())
}

/// Sums its input three at a time, and what is left when told to flush.
#[derive(Default)]
struct Batcher(u64, Vec<DetachedReceipt>);

impl Component for Batcher {
    type Output = u64;

    fn tick(&mut self, out: &mut Emitter<u64>) -> Result<(), Failure> {
        self.flush(out)
    }

    fn flush(&mut self, out: &mut Emitter<u64>) -> Result<(), Failure> {
        if !self.1.is_empty() {
            out.anchored(&self.1).emit(std::mem::take(&mut self.0))?;
            self.1.drain(..).for_each(DetachedReceipt::ack);
        }
        Ok(())
    }
}

impl Bolt<u64> for Batcher {
    fn execute(
        &mut self,
        n: Input<u64>,
        receipt: Receipt,
        out: &mut Emitter<u64>,
    ) -> Result<(), Failure> {
        self.0 += n.to_native();
        self.1.push(receipt.detach());
        if self.1.len() == 3 { self.flush(out) } else { Ok(()) }
    }
}

#[test]
fn a_bolt_finishes_after_all_its_input_and_may_emit_then() {
    let ((mut topology, source, _), calls) = (scripted(0..2, 2, Style::Once), Log::default());
    let last = topology.bolt("bolt", 1, diary(&calls)).all_grouping(&source).output();
    let output = topology.output("output", &last, 1);
    run_simulated(topology);
    assert_eq!(calls.take(), ["open", "execute", "execute", "finish", "close"]);
    assert_eq!(output.collect::<Vec<_>>(), [99]);
}

#[test]
fn bolts_that_hold_receipts_are_flushed_at_the_end() {
    for acks in [true, false] {
        let (mut topology, source, verdicts) = numbers(10);
        let first =
            topology.bolt("first", 1, |_| Batcher::default()).all_grouping(&source).output();
        let second =
            topology.bolt("second", 1, |_| Batcher::default()).all_grouping(&first).output();
        let output = topology.output("output", &second, 10);
        let report = simulate(topology, Config::default().acks(acks)).finish().unwrap();
        assert_eq!((output.sum::<u64>(), report.elapsed), (45, Duration::ZERO));
        assert_eq!(verdicts.sorted(), all_acked(10));
    }
}

#[test]
fn with_acks_off_a_bolt_waits_for_its_receipts_and_reports_those_it_never_gets() {
    let ((mut topology, source, _), held) = (numbers(2), Log::default());
    let log = held.clone();
    full_bolt(&mut topology, "slow", move |_, receipt, _| log.push(receipt.detach()))
        .all_grouping(&source);
    let mut simulation = simulate(topology, Config::default().acks(false));
    simulation.advance(29 * SECOND);
    assert!(!simulation.is_finished());
    let mut receipts = held.take();
    receipts.pop().unwrap().ack();
    let error = simulation.finish().unwrap_err();
    assert_eq!(error.to_string(), "task 1 of `slow` failed 1 tuples that nothing replays");
}

#[test]
fn a_bolt_is_tested_alone_on_a_virtual_clock() {
    let mut test = BoltTest::declared(|_| Batcher::default(), |bolt| bolt.tick_every(10 * SECOND));
    assert_eq!([1, 2, 3, 4].map(|n| test.execute(n)), [vec![], vec![], vec![6], vec![]]);
    assert_eq!((test.counts().acked, test.counts().pending), (3, 1));
    assert_eq!([9, 1].map(|seconds| test.advance(seconds * SECOND)), [vec![], vec![4]]);
    test.execute(5);
    assert_eq!(test.finish(), [5]);
}

#[test]
fn a_spout_hears_of_each_change_of_mode_and_ticks_throughout() {
    let (mut topology, calls) = (TopologyBuilder::new("test"), Log::default());
    topology.spout("spout", 1, diary(&calls)).tick_every(SECOND);
    let mut simulation = simulate(topology, Config::default().start_inactive());
    simulation.advance(2 * SECOND);
    assert_eq!(calls.take(), ["open", "tick", "tick"]);
    simulation.activate();
    simulation.advance(SECOND);
    assert_eq!(calls.take(), ["activate", "next", "tick", "next"]);
    simulation.deactivate();
    simulation.advance(SECOND);
    assert_eq!(calls.take(), ["deactivate", "tick"]);
    simulation.drain();
    simulation.activate();
    simulation.finish().unwrap();
    assert_eq!(calls.take(), ["finish", "close"]);
}

#[test]
fn nothing_flows_before_activation() {
    let ((mut topology, source, verdicts), seen) = (numbers(1), Log::default());
    witness(&mut topology, "bolt", 1, &seen).all_grouping(&source);
    let mut simulation = simulate(topology, Config::default().start_inactive());
    simulation.advance(100 * SECOND);
    assert_eq!((simulation.metrics().of("source").emitted, seen.take()), (0, vec![]));
    simulation.activate();
    simulation.settle();
    assert_eq!((seen.take(), verdicts.take()), (vec![(0, 0)], all_acked(1)));
}

#[test]
fn a_spout_is_called_again_when_it_asked_to_be() {
    struct Metronome(Log<std::time::Instant>);

    impl Component for Metronome {
        type Output = ();
    }

    impl Spout for Metronome {
        type Id = ();

        fn next(&mut self, out: &mut SpoutEmitter<(), ()>) -> Result<Next, Failure> {
            self.0.push(out.now());
            Ok(Next::IdleUntil(out.now() + 2 * SECOND))
        }

        fn fail(&mut self, _: Self::Id, _: FailReason) {}
    }

    let (mut topology, calls) = (TopologyBuilder::new("test"), Log::default());
    let log = calls.clone();
    topology.spout("spout", 1, move |_| Metronome(log.clone()));
    let mut simulation = simulate(topology, Config::default());
    let start = simulation.now();
    simulation.advance(5 * SECOND);
    assert_eq!(calls.take(), [0, 2, 4].map(|seconds| start + seconds * SECOND));
}

#[test]
fn a_panic_ends_the_run_names_the_task_and_leaves_no_root_without_a_verdict() {
    let ((mut topology, source, verdicts), calls, bystander) =
        (numbers(20), Log::default(), Log::default());
    topology.bolt("bolt", 1, diary(&calls)).all_grouping(&source);
    topology.spout("bystander", 1, diary(&bystander));
    let error = topology.build().unwrap().run(Config::default()).unwrap_err();
    assert_eq!(error.to_string(), "task 1 of `bolt`: panicked: unlucky");
    assert_eq!((calls.take().last(), bystander.take().last()), (Some(&"execute"), Some(&"close")));

    let (counts, verdicts) = (error.report().unwrap().metrics.of("source"), verdicts.sorted());
    assert!(verdicts.iter().map(|(n, _)| *n).eq(0..counts.emitted));
    assert!(verdicts[13..].iter().all(|(_, verdict)| matches!(verdict, Failed | Stopped)));
}

#[test]
fn a_restart_policy_replaces_the_bolt_and_fails_only_the_tuple_in_hand() {
    for (unlucky, survives) in [(2, true), (3, false)] {
        let tuples = (0..unlucky).flat_map(|n| [13, n]);
        let ((mut topology, source, verdicts), calls) =
            (scripted(tuples, 1, Style::Once), Log::default());
        topology.bolt("bolt", 1, diary(&calls)).all_grouping(&source).restart_on_panic(2);
        let outcome = simulate(topology, Config::default()).finish();
        assert_eq!(calls.take().iter().filter(|&&call| call == "open").count(), 3);
        assert_eq!(outcome.is_ok(), survives);
        if let Ok(report) = outcome {
            assert_eq!(verdicts.sorted(), [(0, Acked), (1, Acked), (13, Failed), (13, Failed)]);
            assert_eq!(report.metrics.of("bolt").restarts, 2);
        }
    }
}

#[test]
fn a_factory_or_a_fatal_failure_ends_the_run() {
    let (mut topology, source, _) = numbers(1);
    topology
        .bolt("bolt", 1, |_| Err::<Batcher, _>(Failure::new("no database")))
        .all_grouping(&source);
    let error = topology.build().unwrap().run(Config::default()).unwrap_err();
    assert_eq!(error.to_string(), "task 1 of `bolt`: no database");

    let (mut topology, source, _) = numbers(1);
    let fatal = |_: Input<u64>, _: &mut Emitter<()>| Err(Failure::fatal("disk full"));
    topology.bolt_fn("bolt", 1, fatal).all_grouping(&source).restart_on_panic(5);
    let error = topology.build().unwrap().run(Config::default()).unwrap_err();
    assert_eq!(error.to_string(), "task 1 of `bolt`: disk full");
}

#[test]
fn a_panic_in_a_destructor_or_a_callback_drops_nothing_twice() {
    struct Id(u64, Log<u64>, bool);

    impl Drop for Id {
        fn drop(&mut self) {
            self.1.push(self.0);
            assert!(!(self.2 && self.0 == 5), "in a destructor");
        }
    }

    struct Fragile(u64, Log<u64>, bool);

    impl Component for Fragile {
        type Output = u64;
    }

    impl Spout for Fragile {
        type Id = Id;

        fn next(&mut self, out: &mut SpoutEmitter<u64, Id>) -> Result<Next, Failure> {
            for n in std::mem::replace(&mut self.0, 10)..10 {
                out.emit_tracked(n, Id(n, self.1.clone(), self.2))?;
            }
            Ok(Next::Done)
        }

        fn ack(&mut self, id: Id) {
            assert!(self.2 || id.0 != 5, "in a callback");
        }

        fn fail(&mut self, _: Self::Id, _: FailReason) {}
    }

    for (in_destructor, message) in [(true, "in a destructor"), (false, "in a callback")] {
        let (mut topology, dropped) = (TopologyBuilder::new("test"), Log::default());
        let log = dropped.clone();
        let source =
            topology.spout("spout", 1, move |_| Fragile(0, log.clone(), in_destructor)).output();
        witness(&mut topology, "bolt", 1, &Log::default()).all_grouping(&source);
        let error = simulate(topology, Config::default()).finish().unwrap_err();
        assert_eq!(error.to_string(), format!("task 2 of `spout`: panicked: {message}"));
        assert!(dropped.sorted().into_iter().eq(0..10));
    }
}

#[test]
fn stop_drains_what_is_in_flight() {
    let ((mut topology, source, verdicts), seen) =
        (scripted(0..50, 1, Style::StayingOpen), Log::default());
    let seen_stream = witness(&mut topology, "witness", 1, &seen).all_grouping(&source).output();
    topology.bolt("batcher", 1, |_| Batcher::default()).all_grouping(&seen_stream);
    let running = topology.build().unwrap().start(Config::default()).unwrap();
    seen.wait_for(50);
    running.stop(PATIENCE).unwrap();
    assert_eq!(verdicts.sorted(), all_acked(50));
}

#[test]
fn stop_returns_without_a_stuck_bolt_and_names_it() {
    let (mut topology, source, verdicts) = numbers(1);
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let stuck = move |_, _: Receipt, _: &mut Emitter<u64>| {
        entered.send(()).unwrap();
        released.recv().ok();
    };
    full_bolt(&mut topology, "stuck", stuck).all_grouping(&source).dedicated_thread();
    let running = topology.build().unwrap().start(Config::default()).unwrap();
    has_entered.recv().unwrap();
    let error = running.stop(Duration::ZERO).unwrap_err();
    let problems = &error.report().unwrap().problems;
    assert_eq!(problems[0], Problem::Stopped);
    assert!(error.to_string().contains("task 2 of `stuck` had not closed by the deadline"));
    verdicts.wait_for(1);
    assert_eq!(verdicts.take(), [(0, Stopped)]);
    drop(release);
}

#[test]
fn dropping_the_handle_aborts_the_run() {
    let (mut topology, calls) = (TopologyBuilder::new("test"), Log::default());
    topology.spout("spout", 1, diary(&calls));
    let running = topology.build().unwrap().start(Config::default()).unwrap();
    let control = running.control();
    drop(running);
    assert!(control.wait_until_ended(PATIENCE));
    assert!(calls.contains(&"close") && !calls.contains(&"finish"));
}

#[test]
fn a_panic_in_finish_is_never_restarted_away() {
    struct Totals;

    impl Component for Totals {
        type Output = ();

        fn finish(&mut self, _: &mut Emitter<()>) -> Result<(), Failure> {
            panic!("the totals are gone")
        }
    }

    impl BasicBolt<u64> for Totals {
        fn execute(&mut self, _: Input<u64>, _: &mut Emitter<()>) -> Result<(), Failure> {
            Ok(())
        }
    }

    let (mut topology, source, _) = numbers(1);
    topology.bolt("totals", 1, |_| Totals).all_grouping(&source).restart_on_panic(5);
    let error = simulate(topology, Config::default()).finish().unwrap_err();
    assert_eq!(error.report().unwrap().metrics.of("totals").restarts, 0);

    let mut topology = TopologyBuilder::new("test");
    topology.spout("spout", 1, diary(&Log::default())).restart_on_panic(1);
    assert!(topology.build().unwrap_err().to_string().starts_with("`spout` is a spout"));
}

#[test]
fn a_flush_follows_what_an_asynchronous_bolt_emits_later() {
    /// Emits for each input a tick later.
    struct Later(Vec<DetachedReceipt>);

    impl Component for Later {
        type Output = u64;

        fn tick(&mut self, out: &mut Emitter<u64>) -> Result<(), Failure> {
            let Some(receipt) = self.0.pop() else { return Ok(()) };
            out.anchored(&receipt).emit(1)?;
            receipt.ack();
            Ok(())
        }
    }

    impl Bolt<u64> for Later {
        fn execute(
            &mut self,
            _: Input<u64>,
            receipt: Receipt,
            _: &mut Emitter<u64>,
        ) -> Result<(), Failure> {
            self.0.push(receipt.detach());
            Ok(())
        }
    }

    let (mut topology, source, verdicts) = numbers(2);
    let later = topology
        .bolt("later", 1, |_| Later(Vec::new()))
        .all_grouping(&source)
        .tick_every(SECOND)
        .output();
    topology.bolt("batcher", 1, |_| Batcher::default()).all_grouping(&later);
    simulate(topology, Config::default().message_timeout(None)).finish().unwrap();
    assert_eq!(verdicts.sorted(), all_acked(2));
}

#[test]
fn a_batch_larger_than_the_pending_limit_is_flushed_before_it_times_out() {
    let (mut topology, source, verdicts) = numbers(10);
    topology.bolt("batcher", 1, |_| Batcher::default()).all_grouping(&source);
    simulate(topology, Config::default().max_pending(2)).finish().unwrap();
    assert_eq!(verdicts.sorted(), all_acked(10));
}

#[test]
fn a_tick_that_outlasts_its_interval_leaves_an_interval_for_tuples() {
    use std::time::{Duration, Instant};

    const INTERVAL: Duration = Duration::from_millis(1);

    struct SlowTick(Log<(Instant, Instant)>);

    impl Component for SlowTick {
        type Output = ();

        fn tick(&mut self, _: &mut Emitter<()>) -> Result<(), Failure> {
            let began = Instant::now();
            while began.elapsed() < 2 * INTERVAL {}
            self.0.push((began, Instant::now()));
            Ok(())
        }
    }

    impl BasicBolt<u64> for SlowTick {
        fn execute(&mut self, _: Input<u64>, _: &mut Emitter<()>) -> Result<(), Failure> {
            Ok(())
        }
    }

    let (mut topology, source, _) = scripted(0..1u64, 1, Style::StayingOpen);
    let ticks = Log::default();
    let log = ticks.clone();
    topology
        .bolt("slow", 1, move |_| SlowTick(log.clone()))
        .shuffle_grouping(&source)
        .tick_every(INTERVAL);
    let running = topology.build().unwrap().start(Config::default().pin(false)).unwrap();
    ticks.wait_for(5);
    running.stop(PATIENCE).unwrap();
    assert!(ticks.take().windows(2).all(|pair| pair[1].0 - pair[0].1 >= INTERVAL));
}
