//! When each message is due. Every time is counted from the start, so no error can add up.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pace {
    /// The recorded times, this many times as fast.
    Scaled(f64),
    PerSecond(f64),
    FlatOut,
}

pub(super) struct Schedule {
    pace: Pace,
    /// When this pass began, on the replay's clock.
    pass_start_ns: f64,
    /// The recorded time of this pass's first message.
    origin_ns: Option<u64>,
    /// How far this pass has come in recorded time. It never goes back, though a file's times may.
    reached_ns: u64,
    /// The messages of this pass that had a due time.
    scheduled: u64,
}

impl Schedule {
    pub(super) fn new(pace: Pace) -> Self {
        Self { pace, pass_start_ns: 0.0, origin_ns: None, reached_ns: 0, scheduled: 0 }
    }

    /// When the next message is due, or `None` if it may go at any time.
    #[inline]
    pub(super) fn due(&mut self, time_ns: Option<u64>) -> Option<Duration> {
        let into_pass_ns = match self.pace {
            Pace::FlatOut => return None,
            Pace::PerSecond(rate) => self.scheduled as f64 * 1e9 / rate,
            Pace::Scaled(speed) => {
                let time_ns = time_ns?;
                let since_origin = time_ns.saturating_sub(*self.origin_ns.get_or_insert(time_ns));
                self.reached_ns = self.reached_ns.max(since_origin);
                self.reached_ns as f64 / speed
            }
        };
        self.scheduled += 1;
        Some(Duration::from_nanos((self.pass_start_ns + into_pass_ns) as u64))
    }

    /// The next message starts the file again, one mean gap after the last.
    pub(super) fn next_pass(&mut self) {
        let count = self.scheduled as f64;
        let pass_ns = match self.pace {
            Pace::PerSecond(rate) => count * 1e9 / rate,
            Pace::Scaled(speed) if count > 1.0 => {
                self.reached_ns as f64 / speed * count / (count - 1.0)
            }
            Pace::Scaled(_) | Pace::FlatOut => 0.0,
        };
        *self = Self { pass_start_ns: self.pass_start_ns + pass_ns, ..Self::new(self.pace) };
    }

    /// Lets the coming pass begin no sooner than `now`.
    pub(super) fn postpone(&mut self, now: Duration) {
        self.pass_start_ns = self.pass_start_ns.max(now.as_nanos() as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due_ns(schedule: &mut Schedule, time_ns: u64) -> u64 {
        schedule.due(Some(time_ns)).unwrap().as_nanos() as u64
    }

    #[test]
    fn every_pass_is_scaled_and_nothing_drifts() {
        const GAP_NS: u64 = 10_007;
        for speed in [0.5, 1.0, 10.0] {
            let mut schedule = Schedule::new(Pace::Scaled(speed));
            for pass in 0..3 {
                for n in 0..100_000 {
                    let due = due_ns(&mut schedule, 1_700_000_000_000_000_000 + n * GAP_NS);
                    let exact = ((pass * 100_000 + n) * GAP_NS) as f64 / speed;
                    assert!(due.abs_diff(exact as u64) <= 1, "{speed}x, pass {pass}, message {n}");
                }
                schedule.next_pass();
            }
        }
    }

    #[test]
    fn a_rate_ignores_the_times_and_runs_on_across_passes() {
        let mut schedule = Schedule::new(Pace::PerSecond(4.0));
        assert_eq!([9, 1].map(|time| due_ns(&mut schedule, time)), [0, 250_000_000]);
        schedule.next_pass();
        assert_eq!(schedule.due(None), Some(Duration::from_millis(500)));
    }

    #[test]
    fn a_time_that_goes_back_is_due_at_once() {
        let mut schedule = Schedule::new(Pace::Scaled(1.0));
        assert_eq!([50, 80, 10, 90].map(|time| due_ns(&mut schedule, time)), [0, 30, 30, 40]);
        assert_eq!(schedule.due(None), None);
    }
}
