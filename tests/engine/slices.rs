//! Slices, broadcasts, and forwarding a changed tuple.

use microburst::prelude::*;
use microburst::rkyv::munge::munge;
use microburst::testkit::BoltTest;
use microburst::{Declarer, Slice, SliceBolt, Stream};

use crate::support::*;

const LEN: u64 = if cfg!(miri) { 200 } else { 5000 };

/// Emits the numbers below `LEN` as one message, and logs its verdict.
struct OneSlice(bool, Log<Verdict>);

impl Component for OneSlice {
    type Output = u64;
}

impl Spout for OneSlice {
    type Id = ();

    fn next(&mut self, out: &mut SpoutEmitter<u64, ()>) -> Result<Next, Failure> {
        if !std::mem::replace(&mut self.0, true) {
            out.emit_all_tracked((0..LEN as u32).map(u64::from), ())?;
        }
        Ok(Next::Done)
    }

    fn ack(&mut self, (): ()) {
        self.1.push(Verdict::Acked);
    }

    fn fail(&mut self, (): (), _: FailReason) {
        self.1.push(Verdict::Failed);
    }
}

fn one_slice() -> (TopologyBuilder, Stream<u64>, Log<Verdict>) {
    let (mut topology, log) = (TopologyBuilder::new("test"), Log::default());
    let verdicts = log.clone();
    let stream = topology.spout("source", 1, move |_| OneSlice(false, verdicts.clone())).output();
    (topology, stream, log)
}

/// Logs each slice and passes it on, unless it holds the number to fail at.
struct BySlices(Log<Vec<u64>>, Option<u64>);

impl Component for BySlices {
    type Output = u64;
}

impl SliceBolt<u64> for BySlices {
    fn execute(&mut self, numbers: Slice<u64>, out: &mut Emitter<u64>) -> Result<(), Failure> {
        let plain: Vec<u64> = numbers.as_slice().iter().map(|n| n.to_native()).collect();
        assert!(numbers.iter().map(|n| n.to_native()).eq(plain.iter().copied()));
        let fails = self.1.is_some_and(|number| plain.contains(&number));
        self.0.push(plain);
        out.emit_all(numbers)?;
        if fails { Err(Failure::new("as planned")) } else { Ok(()) }
    }
}

fn by_slices<'a>(
    topology: &'a mut TopologyBuilder,
    log: &Log<Vec<u64>>,
    fails_at: Option<u64>,
) -> Declarer<'a, BySlices> {
    let log = log.clone();
    topology.bolt("slices", 1, move |_| BySlices(log.clone(), fails_at))
}

#[test]
fn a_slice_goes_through_any_grouping_in_order_and_gets_one_verdict() {
    type Subscribe =
        for<'a> fn(Declarer<'a, Witness<u64>>, &Stream<u64>) -> Declarer<'a, Witness<u64>>;
    let groupings: [(Subscribe, usize); 7] = [
        (|bolt, stream| bolt.shuffle_grouping(stream), 1),
        (|bolt, stream| bolt.none_grouping(stream), 1),
        (|bolt, stream| bolt.global_grouping(stream), 1),
        (|bolt, stream| bolt.fields_grouping(stream, WholeTuple), 1),
        (|bolt, stream| bolt.partial_key_grouping(stream, WholeTuple), 1),
        (|bolt, stream| bolt.all_grouping(stream), 3),
        (|bolt, stream| bolt.custom_grouping(stream, |_, tasks, to| to.extend(&tasks[1..])), 2),
    ];
    for (subscribe, copies) in groupings {
        let ((mut topology, numbers, verdicts), seen) = (one_slice(), Log::default());
        subscribe(witness(&mut topology, "witness", 3, &seen), &numbers);
        run_simulated(topology);
        let seen = seen.take();
        for task in 0..3 {
            assert!(seen.iter().filter(|it| it.0 == task).is_sorted_by(|a, b| a.1 < b.1));
        }
        assert_eq!((seen.len(), verdicts.take()), (copies * LEN as usize, vec![Verdict::Acked]));
    }
}

#[test]
fn a_slice_is_not_acked_while_any_receiver_holds_any_of_its_tuples() {
    for held_back in [0, 1, LEN / 2, LEN - 1] {
        let ((mut topology, numbers, verdicts), held) = (one_slice(), Log::default());
        let passed =
            witness(&mut topology, "first", 1, &Log::default()).all_grouping(&numbers).output();
        witness(&mut topology, "other", 2, &Log::default()).all_grouping(&passed);
        let holder = held.clone();
        let hold = move |number, receipt: Receipt, _: &mut Emitter<u64>| match number == held_back {
            true => holder.push(receipt.detach()),
            false => receipt.ack(),
        };
        full_bolt(&mut topology, "holder", hold).all_grouping(&passed);
        let mut simulation = simulate(topology, Config::default());
        simulation.settle();
        assert_eq!(verdicts.take(), []);
        held.take().into_iter().for_each(DetachedReceipt::ack);
        simulation.settle();
        assert_eq!(verdicts.take(), [Verdict::Acked]);
    }
}

#[test]
fn one_failed_tuple_fails_its_slice_and_the_others_still_run() {
    let (mut topology, numbers, verdicts) = one_slice();
    let picky = |n: Input<u64>, out: &mut Emitter<u64>| {
        out.emit(n)?;
        if *n == LEN / 2 { Err(Failure::new("as planned")) } else { Ok(()) }
    };
    let passed = topology.bolt_fn("picky", 1, picky).shuffle_grouping(&numbers).output();
    witness(&mut topology, "witness", 1, &Log::default()).shuffle_grouping(&passed);
    let counts = run_simulated(topology).metrics.of("picky");
    assert_eq!((counts.acked, counts.failed, verdicts.take()), (LEN - 1, 1, vec![Verdict::Failed]));
}

#[test]
fn a_slice_bolt_takes_many_messages_at_once_and_fails_exactly_those() {
    let ((mut topology, numbers, verdicts), slices) = (numbers(LEN), Log::default());
    let passed =
        by_slices(&mut topology, &slices, Some(LEN / 2)).shuffle_grouping(&numbers).output();
    witness(&mut topology, "witness", 2, &Log::default()).shuffle_grouping(&passed);
    run_simulated(topology);

    let slices = slices.take();
    assert!(slices.concat().into_iter().eq(0..LEN));
    let failed = slices.iter().find(|slice| slice.contains(&(LEN / 2))).unwrap();
    assert!((2..=64).contains(&failed.len()), "{failed:?}");
    let verdict = |n| (n, if failed.contains(&n) { Verdict::Failed } else { Verdict::Acked });
    assert_eq!(verdicts.sorted(), (0..LEN).map(verdict).collect::<Vec<_>>());
}

#[test]
fn an_untracked_slice_that_fails_counts_each_tuple_as_dropped() {
    let ((mut topology, numbers, _), slices) = (one_slice(), Log::default());
    by_slices(&mut topology, &slices, Some(LEN - 1)).shuffle_grouping(&numbers);
    let error = simulate(topology, Config::default().acks(false)).finish().unwrap_err();
    let dropped = error.report().unwrap().metrics.of("slices").dropped;
    assert_eq!(dropped, slices.take().last().unwrap().len() as u64);
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn a_stalled_reader_of_a_broadcast_holds_its_sender_back_and_misses_nothing() {
    const COUNT: u64 = 100_000;
    let (mut topology, numbers, verdicts) = numbers(COUNT);
    let (late, prompt) = (Log::default(), Log::default());
    let seen = late.clone();
    topology
        .bolt("late", 1, move |_| LateStarter::new(&seen))
        .tick_every(SECOND)
        .all_grouping(&numbers);
    witness(&mut topology, "prompt", 1, &prompt).all_grouping(&numbers);
    let mut simulation = simulate(topology, Config::default().max_pending(COUNT as usize));
    simulation.settle();
    // A ring of 128 KiB and a frame or two of 16, at 24 bytes a tuple.
    assert!(simulation.metrics().of("source").emitted < (160 << 10) / 24);
    simulation.finish().unwrap();
    assert!(late.take().into_iter().eq(0..COUNT));
    assert!(prompt.take().into_iter().map(|(_, number)| number).eq(0..COUNT));
    assert_eq!(verdicts.sorted(), all_acked(COUNT));
}

#[test]
fn a_broadcast_keeps_its_order_with_the_senders_other_streams() {
    const ODD: StreamId<u64> = StreamId::new("odd");
    let ((mut topology, numbers, _), seen) = (numbers(LEN), Log::default());
    let deal = |n: Input<u64>, out: &mut Emitter<u64>| match n.to_native() % 701 {
        0 => Ok(out.to(ODD)?.emit(n)?),
        _ => Ok(out.emit(n)?),
    };
    let mut dealer = topology.bolt_fn("deal", 1, deal).shuffle_grouping(&numbers);
    let (most, odd) = (dealer.output(), dealer.stream(ODD));
    witness(&mut topology, "witness", 2, &seen).all_grouping(&most).global_grouping(&odd);
    run_simulated(topology);
    assert!(seen.take().into_iter().filter(|it| it.0 == 0).map(|it| it.1).eq(0..LEN));
}

#[test]
#[expect(unsafe_code, reason = "rkyv's `munge!` has some")]
fn a_changed_tuple_keeps_its_other_fields() {
    #[microburst::tuple]
    #[derive(Debug, PartialEq)]
    struct Order {
        customer: String,
        cents: u64,
    }

    struct Postage;

    impl Component for Postage {
        type Output = Order;
    }

    impl BasicBolt<Order> for Postage {
        fn execute(
            &mut self,
            order: Input<Order>,
            out: &mut Emitter<Order>,
        ) -> Result<(), Failure> {
            out.emit_changed(order, |copy| {
                munge!(let ArchivedOrder { mut cents, .. } = copy);
                *cents += 495;
            })?;
            Ok(out.emit(order)?)
        }
    }

    let order = |cents| Order { customer: "a name too long to lie inline".into(), cents };
    assert_eq!(BoltTest::new(|_| Postage).execute(order(5)), [order(500), order(5)]);
}
