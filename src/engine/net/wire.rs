//! The connection to one peer.

use std::time::Duration;

use microburst_transport::{Event, IConnection, Stats};

use super::message::{Message, Sender};
use crate::engine::base::TaskId;

/// Stands for the task in messages that concern none.
const NO_TASK: TaskId = TaskId(0);

pub(super) struct Wire {
    connection: Box<dyn IConnection>,
    sender: Sender,
    unflushed: bool,
    /// The final counters of the connections that this one has replaced.
    earlier: Stats,
}

impl Wire {
    pub(super) fn new(connection: Box<dyn IConnection>, sender: Sender) -> Self {
        Self { connection, sender, unflushed: false, earlier: Stats::default() }
    }

    /// Says whether there was room. What is refused stays due, and is offered again.
    pub(super) fn send(&mut self, task: TaskId, message: Message) -> bool {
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
        self.unflushed |= sent.is_ok();
        sent.is_ok()
    }

    /// Like [`send`](Self::send), for a message to the worker itself.
    pub(super) fn tell(&mut self, message: Message) -> bool {
        self.send(NO_TASK, message)
    }

    /// Says whether anything was sent since the last flush.
    #[inline]
    pub(super) fn flush(&mut self) -> bool {
        let any = std::mem::take(&mut self.unflushed);
        if any {
            // A broken connection shows as an event.
            self.connection.try_flush().ok();
        }
        any
    }

    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        self.connection.next_event()
    }

    /// End markers account for the tuples that this leaves behind, and the counters for the rest.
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
