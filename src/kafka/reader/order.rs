//! What the scout tells the fetcher.

use crate::kafka::position::{Lineage, Position};
use crate::kafka::start::Log;

pub(super) enum Order {
    Read(Vec<Cursor>),
    /// There are new brokers to start from.
    Reconnect,
    /// Which logs the partitions have now. librdkafka reads on at the old offsets in a topic that was
    /// made anew, so we have to notice that.
    Compare(Vec<(i32, Lineage)>),
    NoMorePartitions,
}

/// Where the fetcher stands in one partition.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) partition: i32,
    /// Everything before this has been put in a batch.
    pub(super) next: Position,
    /// Where the log ended when the cursor was last placed.
    pub(super) known_end: i64,
    /// The log may have been cut short, and its leader has yet to say. Until it has, even a cursor at
    /// the log's end may have records to read.
    pub(super) is_in_doubt: bool,
}

impl Cursor {
    pub(super) fn new(partition: i32, next: Position, log: &Log) -> Self {
        Self { partition, next, known_end: log.offsets.end, is_in_doubt: log.may_have_lost(next) }
    }
}
