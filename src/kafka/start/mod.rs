//! Where reading starts. `docs/kafka.md` has the decision table.

use std::ops::Range;

use serde::Deserialize;

use super::position::{Lineage, Position};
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

/// What `max_offset_behind` is a distance to.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Behind {
    /// The log's end.
    LogEnd,
    /// The offset of `start_offset_time`, as in Storm. With `Earliest`, nothing is ever skipped.
    StartOffsetTime,
}

/// What the brokers say of one partition.
#[derive(Clone, Debug)]
pub(crate) struct Log {
    /// The topic's id, and the present leader's epoch.
    pub(crate) lineage: Lineage,
    /// What can be read. It ends where the oldest open transaction begins, if there is one.
    pub(crate) offsets: Range<i64>,
    /// The next offset to be written. Any offset up to this is a valid place to wait.
    pub(crate) high_watermark: i64,
    /// The offset for the configured start offset time.
    pub(crate) start: i64,
}

impl Log {
    pub(crate) fn at(&self, offset: i64) -> Position {
        Position { offset, lineage: self.lineage }
    }

    /// Whether only a fetch can tell if the log still leads up to `position`. Behind an open
    /// transaction that has to wait, since a fetch there brings neither a record nor the log's end.
    pub(crate) fn may_have_lost(&self, position: Position) -> bool {
        let is_held_back = (self.offsets.end + 1..=self.high_watermark).contains(&position.offset);
        position.offset > 0 && position.lineage.is_older_than(self.lineage) && !is_held_back
    }

    /// Where to start in a partition that is newer than its reader. Its end would be too late: records
    /// may have come before the reader noticed it.
    pub(crate) fn start_of_new(&self, config: &KafkaConfig) -> i64 {
        if config.start_offset_time == StartOffset::Latest {
            self.offsets.start
        } else {
            self.start
        }
    }
}

/// Progress found in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub(crate) position: Position,
    pub(crate) by_this_deployment: bool,
}

/// Why a broker would not let reading go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Displacement {
    OutOfRange,
    /// The log no longer holds what was read, from this offset on if the broker can tell.
    Truncated {
        at: Option<i64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Start {
    pub(crate) position: Position,
    pub(crate) reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    NoProgress,
    Forced,
    Resumed,
    TooFarBehind { from: i64 },
    OutOfRange { from: i64 },
    Truncated { from: i64 },
    TopicReplaced,
}

impl Start {
    /// What to tell the user, if reading does not simply begin or go on.
    pub(crate) fn warning(&self, topic: &str, partition: i32) -> Option<String> {
        let (place, offset) = (format!("partition {partition} of `{topic}`"), self.position.offset);
        Some(match self.reason {
            Reason::NoProgress | Reason::Forced | Reason::Resumed => return None,
            Reason::TooFarBehind { from } => format!(
                "{place} is more than max_offset_behind behind: skipping offsets {from}..{offset}"
            ),
            Reason::OutOfRange { from } => format!(
                "offset {from} is out of range for {place}: reading from {offset}, which loses {} offsets",
                (offset - from).max(0)
            ),
            Reason::Truncated { .. } | Reason::TopicReplaced => {
                format!("{place} {}: reading from {offset}", self.change())
            }
        })
    }

    fn change(&self) -> String {
        match self.reason {
            Reason::Truncated { from } => {
                format!(
                    "has lost the records that it had at offsets {}..{from}",
                    self.position.offset
                )
            }
            _ => "belongs to a topic that was deleted and made anew".to_owned(),
        }
    }

    /// Going back in a log that has changed needs the same leave as leaving one that has moved on.
    fn if_allowed(self, config: &KafkaConfig, partition: i32) -> Result<Self, KafkaError> {
        if config.use_start_offset_time_if_out_of_range {
            return Ok(self);
        }
        Err(KafkaError::LogChanged {
            topic: config.topic.clone(),
            partition,
            change: self.change(),
        })
    }
}

/// Decides where a task starts to read a partition.
pub(crate) fn start(
    config: &KafkaConfig,
    partition: i32,
    stored: Option<Stored>,
    log: &Log,
) -> Result<Start, KafkaError> {
    let afresh = if config.force_from_earliest { log.offsets.start } else { log.start };
    let from = match stored {
        None => return Ok(Start { position: log.at(afresh), reason: Reason::NoProgress }),
        Some(Stored { by_this_deployment: false, .. }) if config.is_forced() => {
            return Ok(Start { position: log.at(afresh), reason: Reason::Forced });
        }
        Some(stored) => stored.position,
    };
    if let Some(max_behind) = config.max_offset_behind
        && !from.lineage.is_of_another_topic_than(log.lineage)
    {
        let target = match (config.behind, config.start_offset_time) {
            // No valid offset is behind the earliest, so that as a target turns the limit off.
            (Some(Behind::LogEnd), _) | (None, StartOffset::Earliest) => log.offsets.end,
            _ => log.start,
        };
        let limit = target.saturating_sub_unsigned(max_behind);
        let offset = if config.skip_to == SkipTo::Limit { limit } else { target };
        if from.offset < limit && offset >= log.offsets.start {
            let reason = Reason::TooFarBehind { from: from.offset };
            return Ok(Start { position: log.at(offset), reason });
        }
    }
    resume(config, partition, from, log)
}

/// Decides where reading goes on from `from`, which the log may no longer hold.
pub(crate) fn resume(
    config: &KafkaConfig,
    partition: i32,
    from: Position,
    log: &Log,
) -> Result<Start, KafkaError> {
    if from.lineage.is_of_another_topic_than(log.lineage) {
        let position = log.at(log.start_of_new(config));
        return Start { position, reason: Reason::TopicReplaced }.if_allowed(config, partition);
    }
    // Past the end of a log that was cut short, the first fetch says exactly where to go back to.
    let is_within_end = from.offset <= log.high_watermark || log.may_have_lost(from);
    if from.offset >= log.offsets.start && is_within_end {
        let position = Position { lineage: from.lineage.or(log.lineage), ..from };
        Ok(Start { position, reason: Reason::Resumed })
    } else if config.use_start_offset_time_if_out_of_range {
        Ok(Start { position: log.at(log.start), reason: Reason::OutOfRange { from: from.offset } })
    } else {
        let (topic, log) = (config.topic.clone(), log.offsets.start..log.high_watermark);
        Err(KafkaError::OffsetOutOfRange { topic, partition, offset: from.offset, log })
    }
}

/// As [`resume`], after a broker has refused to go on from `from`.
pub(crate) fn recover(
    config: &KafkaConfig,
    partition: i32,
    from: Position,
    displacement: Displacement,
    log: &Log,
) -> Result<Start, KafkaError> {
    let Displacement::Truncated { at } = displacement else {
        // The leader has had its say on the epoch, so the offset alone decides.
        return resume(config, partition, from.moved(from.offset, None), log);
    };
    let at = at.unwrap_or(log.offsets.start).max(log.offsets.start);
    if from.lineage.is_of_another_topic_than(log.lineage) || at >= from.offset {
        return resume(config, partition, from.moved(from.offset, None), log);
    }
    let reason = Reason::Truncated { from: from.offset };
    Start { position: log.at(at), reason }.if_allowed(config, partition)
}

#[cfg(test)]
mod tests;
