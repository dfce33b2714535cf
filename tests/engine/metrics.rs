//! What a snapshot says of time, latency and a component's own meters.

use std::time::Duration;

use microburst::metrics::{Counter, Gauge, Reading};
use microburst::prelude::*;

use crate::support::*;

#[test]
fn complete_latency_counts_every_ack_at_the_time_it_took() {
    let (mut topology, source, _) = scripted(0..300u64, 1, Style::StayingOpen);
    let receipts = Log::default();
    let held = receipts.clone();
    full_bolt(&mut topology, "hold", move |_, receipt, _| held.push(receipt.detach()))
        .shuffle_grouping(&source);
    let mut run = simulate(topology, Config::default());
    run.settle();
    let mut receipts = receipts.take().into_iter();
    run.advance(Duration::from_micros(100));
    receipts.by_ref().take(297).for_each(DetachedReceipt::ack);
    run.advance(SECOND);
    receipts.for_each(DetachedReceipt::ack);
    run.settle();

    let tasks = run.metrics().tasks;
    let latency = &tasks.iter().find(|task| task.component == "source").unwrap().complete_latency;
    assert_eq!(latency.count(), 300);
    assert_eq!(latency.sum(), 3 * SECOND + 300 * Duration::from_micros(100));
    let bounds = [0.99, 1.0].map(|quantile| latency.quantile(quantile).unwrap().as_micros());
    assert_eq!(bounds, [128, 1 << 20]);
}

#[test]
fn time_held_back_grows_while_the_task_waits_and_then_stands() {
    let (mut topology, source, _) = scripted(0..1000u64, 1, Style::StayingOpen);
    topology
        .bolt("late", 1, |_| LateStarter::new(&Log::default()))
        .shuffle_grouping(&source)
        .tick_every(5 * SECOND);
    let mut run = simulate(topology, Config::default().ring_bytes(256));
    let held_after = |seconds: u32| {
        run.advance(seconds * SECOND);
        Duration::from_nanos(run.metrics().of("source").held_back_ns)
    };
    assert_eq!([2, 1, 10, 10].map(held_after), [2, 3, 5, 5].map(|seconds| seconds * SECOND));
}

#[test]
fn busy_time_covers_the_time_in_execute() {
    let (mut topology, source, _) = numbers(100);
    let spent = Log::default();
    let log = spent.clone();
    let work = move |_: Input<u64>, _: &mut Emitter<()>| {
        let began = std::time::Instant::now();
        std::hint::black_box(vec![1u8; 100_000]);
        log.push(began.elapsed());
        Ok(())
    };
    topology.bolt_fn("work", 1, work).shuffle_grouping(&source);
    let report = topology.build().unwrap().run(Config::default().pin(false)).unwrap();
    let busy = Duration::from_nanos(report.metrics.of("work").busy_ns);
    assert!((spent.take().into_iter().sum()..=report.elapsed).contains(&busy));
}

struct Metered {
    odd: Counter,
    last: Gauge,
}

impl Component for Metered {
    type Output = ();
}

impl BasicBolt<u64> for Metered {
    fn execute(&mut self, n: Input<u64>, _: &mut Emitter<()>) -> Result<(), Failure> {
        assert!(*n != 4, "this bolt panics at 4");
        self.odd.add(*n % 2);
        self.last.set(n.to_native() as f64 / 2.0);
        Ok(())
    }
}

#[test]
fn a_components_own_meters_show_and_outlive_its_restart() {
    let (mut topology, source, _) = numbers(10);
    let make = |task: &TaskContext| Metered {
        odd: task.counter("seen", &[("parity", "odd"), ("base", "10")]),
        last: task.gauge("half_of_last", &[]),
    };
    topology.bolt("metered", 1, make).shuffle_grouping(&source).restart_on_panic(1);
    let report = run_simulated(topology);

    let [gauge, counter] = &report.metrics.tasks[0].meters[..] else { panic!("{report:?}") };
    assert_eq!((&*gauge.name, gauge.reading), ("half_of_last", Reading::Gauge(4.5)));
    assert_eq!((&*counter.name, counter.reading), ("seen", Reading::Counter(5)));
    assert_eq!(counter.labels, [("base".into(), "10".into()), ("parity".into(), "odd".into())]);
}

#[test]
fn a_run_is_ready_until_it_drains() {
    let (topology, _, _) = scripted(0..1u64, 1, Style::StayingOpen);
    let run = simulate(topology, Config::default());
    assert!(run.is_ready());
    run.drain();
    assert!(!run.is_ready());
}
