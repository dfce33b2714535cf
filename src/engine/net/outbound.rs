//! Our connection to one peer's server.

use std::time::Duration;

use microburst_transport::{Event, IConnection, Stats};

use super::message::{Message, Sender};
use super::{Activity, NoRoom};
use crate::engine::base::TaskId;

/// Stands for the task in messages that concern none.
const NO_TASK: TaskId = TaskId(0);

/// Carries all that we say to one peer. What the peer says arrives at our server instead.
pub(super) struct Outbound {
    connection: Box<dyn IConnection>,
    sender: Sender,
    has_unflushed: bool,
    /// The final counters of the connections that this one has replaced.
    earlier: Stats,
}

impl Outbound {
    pub(super) fn new(connection: Box<dyn IConnection>, sender: Sender) -> Self {
        Self { connection, sender, has_unflushed: false, earlier: Stats::default() }
    }

    /// Sends a message about the flow to or from `task`.
    pub(super) fn send(&mut self, task: TaskId, message: Message) -> Result<(), NoRoom> {
        let sent = message.encode(self.sender, |parts| {
            let len = parts.iter().map(|part| part.len()).sum();
            self.connection.try_send_with(task.0.into(), len, &mut |mut space| {
                for part in parts {
                    let (head, rest) = space.split_at_mut(part.len());
                    head.copy_from_slice(part);
                    space = rest;
                }
                len
            })
        });
        self.has_unflushed |= sent.is_ok();
        sent.map_err(|_| NoRoom)
    }

    /// Sends a message that concerns the whole worker.
    pub(super) fn send_to_worker(&mut self, message: Message) -> Result<(), NoRoom> {
        self.send(NO_TASK, message)
    }

    #[inline]
    pub(super) fn flush(&mut self) -> Activity {
        if !std::mem::take(&mut self.has_unflushed) {
            return Activity::Idle;
        }
        // A broken connection shows as an event.
        self.connection.try_flush().ok();
        Activity::Worked
    }

    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        self.connection.next_event()
    }

    /// Unsent messages need no report here. The transport counts them, and the peer works out from the
    /// next [`Progress`](super::message::Progress) which tuples it missed.
    pub(super) fn close(&mut self, timeout: Duration) {
        drop(self.connection.close(timeout));
    }

    pub(super) fn replace(&mut self, connection: Box<dyn IConnection>) {
        self.close(Duration::ZERO);
        self.earlier = self.stats();
        self.connection = connection;
    }

    pub(super) fn stats(&self) -> Stats {
        let (mut stats, earlier) = (self.connection.stats(), &self.earlier);
        stats.accepted += earlier.accepted;
        stats.written += earlier.written;
        stats.confirmed += earlier.confirmed;
        stats.fate_unknown += earlier.fate_unknown;
        stats.dropped.interrupted += earlier.dropped.interrupted;
        stats.dropped.closed += earlier.dropped.closed;
        stats.connections += earlier.connections;
        for (&reason, count) in &earlier.failures {
            *stats.failures.entry(reason).or_default() += count;
        }
        stats.last_failure = stats.last_failure.or_else(|| earlier.last_failure.clone());
        stats
    }
}
