use std::time::Duration;

use serde::Deserialize;

use super::KafkaError;
use super::config::{millis, require};

const LONGEST_DELAY: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// When a failed record is emitted again.
///
/// After its `n`th failure it waits `initial_delay × multiplierⁿ⁻¹`, and at most `max_delay`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RetryPolicy {
    /// Default: 10 ms.
    #[serde(rename = "initial_delay_ms", deserialize_with = "millis")]
    pub initial_delay: Duration,
    /// Default: 2.
    pub multiplier: f64,
    /// Default: 10 s.
    #[serde(rename = "max_delay_ms", deserialize_with = "millis")]
    pub max_delay: Duration,
    /// How many retries a record gets before it becomes a [`DeadLetter`](super::DeadLetter).
    /// Default: no limit, except that a record that cannot be decoded gets none.
    pub limit: Option<u32>,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            initial_delay: Duration::from_millis(10),
            multiplier: 2.0,
            max_delay: Duration::from_secs(10),
            limit: None,
        }
    }
}

impl RetryPolicy {
    pub(super) fn validate(&self) -> Result<(), KafkaError> {
        require((1.0..f64::INFINITY).contains(&self.multiplier), "`multiplier` must be 1 or more")?;
        require(self.max_delay <= LONGEST_DELAY, "`max_delay` is over a year")
    }

    pub(super) fn delay_after(&self, failures: u32) -> Duration {
        // Kept finite, since an initial delay of 0 times infinity is not a number.
        let growth = self.multiplier.powf(f64::from(failures.saturating_sub(1))).min(f64::MAX);
        let delay = Duration::try_from_secs_f64(self.initial_delay.as_secs_f64() * growth);
        delay.unwrap_or(Duration::MAX).min(self.max_delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_is_capped_however_many_failures() {
        let policy = RetryPolicy::default();
        assert_eq!(policy.delay_after(10), Duration::from_millis(5120));
        for failures in [11, 2000, u32::MAX] {
            assert_eq!(policy.delay_after(failures), policy.max_delay);
        }
        let at_once = RetryPolicy { initial_delay: Duration::ZERO, ..policy };
        assert_eq!(at_once.delay_after(u32::MAX), Duration::ZERO);
    }
}
