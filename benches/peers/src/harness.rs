//! Runs both sides of a case in alternating pairs, and reports the medians.

use std::hint::spin_loop;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

/// Does the work once, checks its result, and returns its figure.
pub(crate) type Side = fn(Size) -> f64;

/// One comparison.
pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) peer_name: &'static str,
    pub(crate) unit: &'static str,
    ours: Side,
    peer: Side,
}

/// How much work a run does.
#[derive(Clone, Copy)]
pub(crate) enum Size {
    Full,
    /// Enough to check the results, and too little to time.
    Brief,
}

impl Size {
    /// The number of items in a run that has `full` of them at full size.
    pub(crate) fn of(self, full: u64) -> u64 {
        match self {
            Size::Full => full,
            Size::Brief => full.div_ceil(200),
        }
    }
}

/// An input or a right answer, which is made once, outside the timed part of a run.
pub(crate) struct PerSize<T> {
    make: fn(Size) -> T,
    made: [OnceLock<T>; 2],
}

impl<T> PerSize<T> {
    pub(crate) const fn new(make: fn(Size) -> T) -> Self {
        Self { make, made: [OnceLock::new(), OnceLock::new()] }
    }

    pub(crate) fn get(&self, size: Size) -> &T {
        self.made[size as usize].get_or_init(|| (self.make)(size))
    }
}

/// Spins until `attempt` succeeds.
#[inline]
pub(crate) fn insist(mut attempt: impl FnMut() -> bool) {
    while !attempt() {
        spin_loop();
    }
}

pub(crate) fn millions_per_second(items: u64, elapsed: Duration) -> f64 {
    items as f64 / elapsed.as_secs_f64() / 1e6
}

/// Pins the calling thread to the `nth` allowed core. Call it on a new thread: others inherit a pin.
pub(crate) fn pin(nth: usize) {
    let cores = core_affinity::get_core_ids().expect("the allowed cores are known");
    assert!(core_affinity::set_for_current(cores[nth % cores.len()]));
}

/// Runs the two on a core each.
pub(crate) fn on_two_cores<T: Send>(
    first: impl FnOnce() -> T + Send,
    second: impl FnOnce() + Send,
) -> T {
    thread::scope(|scope| {
        scope.spawn(|| {
            pin(1);
            second();
        });
        let first = scope.spawn(|| {
            pin(0);
            first()
        });
        first.join().expect("the run is correct")
    })
}

/// The time from the start of both until the receiver has everything.
pub(crate) fn time_stream(receive: impl FnOnce() + Send, send: impl FnOnce() + Send) -> Duration {
    let start = Instant::now();
    let timed_receive = || {
        receive();
        start.elapsed()
    };
    on_two_cores(timed_receive, send)
}

/// The median time of `call` in microseconds. It gets the number of each call.
pub(crate) fn median_time(calls: u64, mut call: impl FnMut(u64)) -> f64 {
    median((0..calls).map(|number| {
        let start = Instant::now();
        call(number);
        start.elapsed().as_secs_f64() * 1e6
    }))
}

/// The median time of `ping` in microseconds, while `echo` answers it.
pub(crate) fn time_round_trips(
    trips: u64,
    ping: impl FnMut(u64) + Send,
    mut echo: impl FnMut() + Send,
) -> f64 {
    // Each side's state moves to its own thread, so that the two share no cache line by accident.
    on_two_cores(move || median_time(trips, ping), move || (0..trips).for_each(move |_| echo()))
}

pub(crate) struct Outcome {
    pub(crate) ours: f64,
    pub(crate) peer: f64,
    /// The median of ours over the peer's, pair by pair.
    pub(crate) ratio: f64,
}

impl Case {
    pub(crate) const fn new(
        name: &'static str,
        unit: &'static str,
        ours: Side,
        (peer_name, peer): (&'static str, Side),
    ) -> Self {
        Self { name, peer_name, unit, ours, peer }
    }

    pub(crate) fn measure(&self, pairs: usize, size: Size) -> Outcome {
        // The sides take turns to go first, so that neither always inherits the other's heap or heat.
        let run_pair = |pair: usize| {
            if pair.is_multiple_of(2) {
                ((self.ours)(size), (self.peer)(size))
            } else {
                let peer = (self.peer)(size);
                ((self.ours)(size), peer)
            }
        };
        let runs: Vec<(f64, f64)> = (0..pairs).map(run_pair).collect();
        Outcome {
            ours: median(runs.iter().map(|(ours, _)| *ours)),
            peer: median(runs.iter().map(|(_, peer)| *peer)),
            ratio: median(runs.iter().map(|(ours, peer)| ours / peer)),
        }
    }
}

pub(crate) fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let [median] = quantiles(figures, [0.5]);
    median
}

pub(crate) fn quantiles<const N: usize>(
    figures: impl IntoIterator<Item = f64>,
    shares: [f64; N],
) -> [f64; N] {
    let mut sorted: Vec<f64> = figures.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    shares.map(|share| {
        let rank = share * (sorted.len() - 1) as f64;
        sorted[rank.floor() as usize].midpoint(sorted[rank.ceil() as usize])
    })
}
