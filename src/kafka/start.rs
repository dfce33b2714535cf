//! Where reading starts. `docs/kafka.md` has the decision table.

use std::ops::Range;

use serde::Deserialize;

use super::{KafkaConfig, KafkaError};

/// A place in a partition's log: Storm's `startOffsetTime`.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StartOffset {
    /// The oldest record that the log still has.
    Earliest,
    /// The next record to be written.
    Latest,
    /// The first record stamped at or after this many milliseconds since 1970, or else `Latest`.
    #[serde(rename = "timestamp_ms")]
    TimestampMillis(i64),
}

/// Where a spout goes that starts more than `max_offset_behind` behind its target.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SkipTo {
    /// To that distance behind the target, which skips as little as possible.
    Limit,
    /// To the target itself, as Storm does.
    Target,
}

/// What the brokers say of one partition.
#[derive(Clone, Debug)]
pub(crate) struct Log {
    /// Its end is the next offset to be written, which is a valid place to wait.
    pub(crate) offsets: Range<i64>,
    /// The offset for the configured start offset time.
    pub(crate) start: i64,
}

/// Progress found in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub(crate) offset: i64,
    pub(crate) by_this_deployment: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Start {
    pub(crate) offset: i64,
    pub(crate) reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    NoProgress,
    Forced,
    Resumed,
    TooFarBehind { from: i64 },
    OutOfRange { from: i64 },
}

/// Decides where a task starts to read a partition.
pub(crate) fn start_offset(
    config: &KafkaConfig,
    partition: i32,
    stored: Option<Stored>,
    log: &Log,
) -> Result<Start, KafkaError> {
    let from = match stored {
        None => return Ok(Start { offset: log.start, reason: Reason::NoProgress }),
        Some(Stored { by_this_deployment: false, .. }) if config.force_from_start => {
            return Ok(Start { offset: log.start, reason: Reason::Forced });
        }
        Some(stored) => stored.offset,
    };
    if let Some(max_behind) = config.max_offset_behind {
        // No valid offset is behind the earliest, so that as a target would turn the limit off.
        let earliest = config.start_offset_time == StartOffset::Earliest;
        let target = if earliest { log.offsets.end } else { log.start };
        let limit = target.saturating_sub_unsigned(max_behind);
        let offset = if config.skip_to == SkipTo::Limit { limit } else { target };
        if from < limit && offset >= log.offsets.start {
            return Ok(Start { offset, reason: Reason::TooFarBehind { from } });
        }
    }
    resume_offset(config, partition, from, log)
}

/// Decides where reading goes on from `from`, which the log may no longer hold.
pub(crate) fn resume_offset(
    config: &KafkaConfig,
    partition: i32,
    from: i64,
    log: &Log,
) -> Result<Start, KafkaError> {
    if (log.offsets.start..=log.offsets.end).contains(&from) {
        Ok(Start { offset: from, reason: Reason::Resumed })
    } else if config.use_start_offset_time_if_out_of_range {
        Ok(Start { offset: log.start, reason: Reason::OutOfRange { from } })
    } else {
        let (topic, log) = (config.topic.clone(), log.offsets.clone());
        Err(KafkaError::OffsetOutOfRange { topic, partition, offset: from, log })
    }
}

#[cfg(test)]
mod tests {
    use super::Reason::*;
    use super::StartOffset::*;
    use super::*;
    use crate::kafka::StaticHosts;

    /// The log holds 100..1000, and the timestamp falls on 600.
    fn decide(
        stored: Option<(i64, bool)>,
        configure: impl FnOnce(&mut KafkaConfig),
    ) -> Result<(i64, Reason), KafkaError> {
        let mut config = KafkaConfig::new(StaticHosts::default(), "topic");
        configure(&mut config);
        let start = match config.start_offset_time {
            Earliest => 100,
            Latest => 1000,
            TimestampMillis(_) => 600,
        };
        let stored =
            stored.map(|(offset, by_this_deployment)| Stored { offset, by_this_deployment });
        let start = start_offset(&config, 0, stored, &Log { offsets: 100..1000, start })?;
        Ok((start.offset, start.reason))
    }

    #[test]
    fn without_progress_no_limit_applies() {
        assert_eq!(decide(None, |it| it.max_offset_behind = Some(1)).unwrap(), (100, NoProgress));
    }

    #[test]
    fn force_spares_this_deployments_progress() {
        let force = |config: &mut KafkaConfig| config.force_from_start = true;
        assert_eq!(decide(Some((500, false)), force).unwrap(), (100, Forced));
        assert_eq!(decide(Some((500, true)), force).unwrap(), (500, Resumed));
    }

    #[test]
    fn both_ends_of_the_log_are_in_range() {
        let from = |offset| decide(Some((offset, false)), |_| ()).unwrap();
        assert_eq!(from(99), (100, OutOfRange { from: 99 }));
        assert_eq!(from(100), (100, Resumed));
        assert_eq!(from(1000), (1000, Resumed));
        assert_eq!(from(1001), (100, OutOfRange { from: 1001 }));
    }

    #[test]
    fn the_limit_must_be_exceeded_and_land_in_the_log() {
        let from = |offset, max_behind, start| {
            let limit = |config: &mut KafkaConfig| {
                config.max_offset_behind = Some(max_behind);
                config.start_offset_time = start;
            };
            decide(Some((offset, true)), limit).unwrap()
        };
        assert_eq!(from(950, 50, Latest), (950, Resumed));
        assert_eq!(from(949, 50, Latest), (950, TooFarBehind { from: 949 }));
        assert_eq!(from(949, 50, Earliest), (950, TooFarBehind { from: 949 }));
        assert_eq!(from(200, 50, TimestampMillis(1)), (550, TooFarBehind { from: 200 }));
        assert_eq!(from(0, 50, Earliest), (950, TooFarBehind { from: 0 }));
        assert_eq!(from(0, 950, Earliest), (100, OutOfRange { from: 0 }));
        assert_eq!(from(100, u64::MAX, Latest), (100, Resumed));
    }

    #[test]
    fn a_stored_zero_is_progress() {
        let mut config = KafkaConfig::new(StaticHosts::default(), "topic");
        config.start_offset_time = Latest;
        let stored = Some(Stored { offset: 0, by_this_deployment: false });
        let start = start_offset(&config, 0, stored, &Log { offsets: 0..9, start: 9 }).unwrap();
        assert_eq!(start, Start { offset: 0, reason: Resumed });
    }
}
