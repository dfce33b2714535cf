//! How long to wait before trying again.

use std::time::Duration;

/// Doubling delays, less up to half as jitter so that clients do not return all at once.
pub(super) struct Backoff {
    min: Duration,
    max: Duration,
    ceiling: Duration,
    random: fastrand::Rng,
}

impl Backoff {
    pub(super) fn new(min: Duration, max: Duration, seed: u64) -> Self {
        Self { min, max, ceiling: min, random: fastrand::Rng::with_seed(seed) }
    }

    pub(super) fn next_delay(&mut self) -> Duration {
        let delay = self.ceiling.mul_f64(1.0 - self.random.f64() / 2.0);
        self.ceiling = (self.ceiling * 2).min(self.max);
        delay
    }

    /// Starts over if a connection was up for a while. One that is dropped at once does not
    /// count, or we would hammer a server that accepts and closes.
    pub(super) fn was_up_for(&mut self, time: Duration) {
        if time >= self.ceiling {
            self.ceiling = self.min;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn delays_double_to_the_limit_and_start_over_after_a_lasting_connection() {
        let mut backoff = Backoff::new(ms(10), ms(50), 1);
        for ceiling in [10, 20, 40, 50, 50] {
            assert!((ms(ceiling / 2)..=ms(ceiling)).contains(&backoff.next_delay()));
        }
        assert_ne!(backoff.next_delay(), backoff.next_delay());
        backoff.was_up_for(ms(1));
        assert!(backoff.next_delay() >= ms(25));
        backoff.was_up_for(ms(50));
        assert!(backoff.next_delay() <= ms(10));
    }
}
