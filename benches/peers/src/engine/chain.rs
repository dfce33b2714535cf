//! Six cheap steps on 48 B events, none of which leaves its core.

use microburst::prelude::*;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;

use super::THREADS;
use super::sources::{BySlices, Expected, Numbered, OneByOne, Run, share, sum};
use super::timely_driver::{Batches, add_up, sum_on_workers};
use crate::harness::{PerSize, Size};

const EVENTS: u64 = 8_000_000;
const EVENTS_PER_ROUND: u64 = 4096;

#[microburst::tuple]
#[derive(Clone, Copy)]
struct Event {
    id: u64,
    user: u64,
    time: u64,
    price: u64,
    count: u64,
    flags: u64,
}

impl Event {
    #[inline(always)]
    fn read(event: &ArchivedEvent) -> Self {
        let ArchivedEvent { id, user, time, price, count, flags } = *event;
        let [id, user, time, price, count, flags] =
            [id, user, time, price, count, flags].map(u64::from);
        Self { id, user, time, price, count, flags }
    }

    /// Steps 0, 2, 3 and 5 change an event.
    #[inline(always)]
    fn changed<const STEP: usize>(mut self) -> Self {
        match STEP {
            0 => self.price = self.price * 3 + 1,
            2 => self.time += self.count,
            3 => self.flags ^= self.user >> 3,
            5 => self.user = self.user.rotate_left(7) ^ self.price,
            _ => {}
        }
        self
    }

    /// Steps 1 and 4 each drop one event in 64.
    #[inline(always)]
    fn passes<const STEP: usize>(&self) -> bool {
        match STEP {
            1 => self.user & 63 != 0,
            4 => self.count != 7,
            _ => true,
        }
    }

    #[inline(always)]
    fn step<const STEP: usize>(self) -> Option<Self> {
        self.passes::<STEP>().then(|| self.changed::<STEP>())
    }

    #[inline(always)]
    fn all_steps(self) -> Option<Self> {
        self.step::<0>()?.step::<1>()?.step::<2>()?.step::<3>()?.step::<4>()?.step::<5>()
    }

    #[inline(always)]
    fn folded(&self) -> u64 {
        self.id ^ self.user ^ self.time ^ self.price ^ self.count ^ self.flags
    }
}

impl Numbered for Event {
    #[inline]
    fn new(id: u64) -> Self {
        let x = (id + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let x = x ^ x >> 29;
        Self { id, user: x >> 20, time: id * 3, price: x & 0xffff, count: x >> 58, flags: 0 }
    }

    #[inline]
    fn digest(event: &ArchivedEvent) -> u64 {
        Self::read(event).folded()
    }
}

static EXPECTED_SUM: PerSize<u64> = PerSize::new(|size| {
    sum((0..size.of(EVENTS)).filter_map(|id| Some(Event::new(id).all_steps()?.folded())))
});

#[inline]
fn bolt<const STEP: usize>(event: Input<Event>, out: &mut Emitter<Event>) -> Result<(), Failure> {
    if let Some(event) = Event::read(&event).step::<STEP>() {
        out.emit(event)?;
    }
    Ok(())
}

pub(super) fn ours<const ACKED: bool>(size: Size) -> f64 {
    let (tuples, sum, run) = (size.of(EVENTS), *EXPECTED_SUM.get(size), Run::begin());
    let mut topology = TopologyBuilder::new("chain");
    let source =
        move |task: &TaskContext| OneByOne::<Event, ACKED>::new(share(tuples, task.task_index()));
    let events = topology.spout("source", THREADS, source).output();
    let events = topology.bolt_fn("0", THREADS, bolt::<0>).identity_grouping(&events).output();
    let events = topology.bolt_fn("1", THREADS, bolt::<1>).identity_grouping(&events).output();
    let events = topology.bolt_fn("2", THREADS, bolt::<2>).identity_grouping(&events).output();
    let events = topology.bolt_fn("3", THREADS, bolt::<3>).identity_grouping(&events).output();
    let events = topology.bolt_fn("4", THREADS, bolt::<4>).identity_grouping(&events).output();
    let events = topology.bolt_fn("5", THREADS, bolt::<5>).identity_grouping(&events).output();
    topology.bolt("sum", THREADS, run.sink::<false>()).identity_grouping(&events);
    run.finish(topology, &Expected { tuples, acked: ACKED.then_some(tuples), sum })
}

pub(super) fn fused(size: Size) -> f64 {
    let (tuples, sum, run) = (size.of(EVENTS), *EXPECTED_SUM.get(size), Run::begin());
    let mut topology = TopologyBuilder::new("chain");
    let source = move |task: &TaskContext| BySlices::<Event>::new(share(tuples, task.task_index()));
    let events = topology.spout("source", THREADS, source).output();
    let steps = events
        .map(|event| Event::read(&event).changed::<0>())
        .filter(Event::passes::<1>)
        .map(Event::changed::<2>)
        .map(Event::changed::<3>)
        .filter(Event::passes::<4>)
        .map(Event::changed::<5>);
    let events = topology.fuse("steps", THREADS, steps).identity_grouping(&events).output();
    topology.bolt("sum", THREADS, run.sink::<true>()).identity_grouping(&events);
    run.finish(topology, &Expected { tuples, acked: Some(BySlices::<Event>::count(tuples)), sum })
}

/// Takes a step in place, and passes the same `Vec` on.
fn operator(
    events: Batches<Event>,
    step: impl Fn(Event) -> Option<Event> + 'static,
) -> Batches<Event> {
    events.unary::<CapacityContainerBuilder<_>, _, _, _>(Pipeline, "step", |_, _| {
        move |input, output| {
            input.for_each(|time, events| {
                events.retain_mut(|event| step(*event).map(|stepped| *event = stepped).is_some());
                output.session(&time).give_container(events);
            });
        }
    })
}

fn timely_with(size: Size, steps: fn(Batches<Event>) -> Batches<Event>) -> f64 {
    let expected = *EXPECTED_SUM.get(size);
    sum_on_workers(size.of(EVENTS), EVENTS_PER_ROUND, expected, Event::new, move |events, total| {
        add_up(steps(events), Pipeline, total, Event::folded)
    })
}

pub(super) fn timely(size: Size) -> f64 {
    timely_with(size, |events| {
        let events = operator(operator(events, Event::step::<0>), Event::step::<1>);
        let events = operator(operator(events, Event::step::<2>), Event::step::<3>);
        operator(operator(events, Event::step::<4>), Event::step::<5>)
    })
}

pub(super) fn timely_fused(size: Size) -> f64 {
    timely_with(size, |events| operator(events, Event::all_steps))
}
