//! The user's handles on a local network's clients and servers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::LocalNetwork;
use super::registry::{Id, entry};
use crate::inbox::{Cursor, Reading};
use crate::loan::Loan;
use crate::slab::copy_of;
use crate::wait::Deadline;
use crate::{
    Batch, CloseReport, Config, Event, IConnection, Message, PeerId, RecvError, SendError, Stats,
    WhenFull,
};

pub(super) struct Sender {
    network: LocalNetwork,
    id: Id,
    config: Arc<Config>,
}

impl Sender {
    pub(super) fn new(network: LocalNetwork, id: Id, config: Arc<Config>) -> Self {
        Self { network, id, config }
    }

    fn submit(
        &self,
        task: u32,
        max_len: usize,
        when_full: WhenFull,
        fill: &mut dyn FnMut(&mut [u8]) -> usize,
    ) -> Result<(), SendError> {
        self.config.protocol.check(task, max_len, self.config.max_message_bytes)?;
        let deadline = if when_full == WhenFull::Block { Deadline::Never } else { Deadline::Now };
        let outcome = self.network.block_on(deadline, |registry| {
            let client = entry(&mut registry.clients, self.id);
            if !client.end.is_open {
                return Some(Err(SendError::Closed));
            }
            if client.has_room(max_len) {
                registry.send(self.id, task, max_len, fill);
            } else if when_full == WhenFull::Drop {
                client.end.journal.stats.accepted += 1;
                client.end.journal.stats.dropped.full += 1;
            } else {
                return None;
            }
            Some(Ok(()))
        });
        outcome.unwrap_or(Err(SendError::Full))
    }
}

impl IConnection for Sender {
    fn send(&mut self, task: u32, payload: &[u8]) -> Result<(), SendError> {
        self.submit(task, payload.len(), self.config.when_full, &mut copy_of(payload))
    }

    fn try_send_with(
        &mut self,
        task: u32,
        max_len: usize,
        fill: &mut dyn FnMut(&mut [u8]) -> usize,
    ) -> Result<(), SendError> {
        self.submit(task, max_len, WhenFull::Error, fill)
    }

    fn loan(&mut self, len: usize, timeout: Duration) -> Result<Loan, SendError> {
        self.config.protocol.check(0, len, self.config.max_message_bytes)?;
        let outcome = self.network.block_on(Deadline::after(timeout), |registry| {
            let client = entry(&mut registry.clients, self.id);
            if client.end.is_open {
                client.has_room(len).then(|| Ok(client.lend(len)))
            } else {
                Some(Err(SendError::Closed))
            }
        });
        outcome.unwrap_or(Err(SendError::Full))
    }

    fn send_loan(&mut self, task: u32, loan: Loan) -> Result<(), SendError> {
        self.config.protocol.check(task, loan.len(), self.config.max_message_bytes)?;
        // Loans that were made many at once, or by another connection, must not grow the queue without limit.
        let queued_bytes = self.network.inspect(|registry| registry.clients[&self.id].queued_bytes);
        if queued_bytes / 2 > self.config.send_buffer_bytes {
            return self.send(task, &loan);
        }
        self.network.change(|registry| {
            let is_open = registry.clients[&self.id].end.is_open;
            is_open.then(|| registry.enqueue(self.id, task, loan.into())).ok_or(SendError::Closed)
        })
    }

    fn flush(&mut self, timeout: Duration) -> Result<bool, SendError> {
        let outcome = self.network.block_on(Deadline::after(timeout), |registry| {
            let client = entry(&mut registry.clients, self.id);
            if client.end.is_open {
                client.queue.is_empty().then_some(Ok(true))
            } else {
                Some(Err(SendError::Closed))
            }
        });
        outcome.unwrap_or(Ok(false))
    }

    fn next_event(&mut self) -> Option<Event> {
        self.network
            .inspect(|registry| entry(&mut registry.clients, self.id).end.journal.next_event())
    }

    fn stats(&self) -> Stats {
        self.network.inspect(|registry| registry.clients[&self.id].stats())
    }

    fn close(&mut self, timeout: Duration) -> CloseReport {
        // Whatever does not leave in time is in the report.
        let _ = self.flush(timeout);
        self.network.change(|registry| {
            registry.close_client(self.id);
            let client = entry(&mut registry.clients, self.id);
            client.queued_bytes = 0;
            CloseReport::of_client(client.queue.drain(..).collect(), &mut client.end.journal.stats)
        })
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.close(self.config.linger).log_leftovers();
        self.network.inspect(|registry| registry.clients.remove(&self.id));
    }
}

pub(super) struct Receiver {
    network: LocalNetwork,
    id: Id,
    cursor: Cursor,
}

impl Receiver {
    pub(super) fn new(network: LocalNetwork, id: Id) -> Self {
        Self { network, id, cursor: Cursor::default() }
    }
}

fn fetch(
    network: &LocalNetwork,
    id: Id,
    batch: &mut Batch,
    timeout: Duration,
) -> Result<usize, RecvError> {
    let outcome = network.block_on(Deadline::after(timeout), |registry| {
        let server = entry(&mut registry.servers, id);
        match server.inbox.take(batch) {
            0 => (!server.end.is_open).then_some(Err(RecvError::Closed)),
            count => {
                registry.refill(id);
                Some(Ok(count))
            }
        }
    });
    outcome.unwrap_or(Ok(0))
}

impl IConnection for Receiver {
    fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Message>, RecvError> {
        self.cursor.next(|batch| fetch(&self.network, self.id, batch, timeout))
    }

    fn recv_batch(&mut self, batch: &mut Batch, timeout: Duration) -> Result<usize, RecvError> {
        self.cursor.next_batch(batch, |batch| fetch(&self.network, self.id, batch, timeout))
    }

    fn pause_reading(&mut self, peer: PeerId) {
        self.network.change(|registry| registry.set_reading(self.id, peer, Reading::Paused));
    }

    fn resume_reading(&mut self, peer: PeerId) {
        self.network.change(|registry| registry.set_reading(self.id, peer, Reading::Allowed));
    }

    fn next_event(&mut self) -> Option<Event> {
        self.network
            .inspect(|registry| entry(&mut registry.servers, self.id).end.journal.next_event())
    }

    fn stats(&self) -> Stats {
        self.network.inspect(|registry| registry.server_stats(self.id))
    }

    fn local_addr(&self) -> Option<SocketAddr> {
        Some(self.network.inspect(|registry| registry.servers[&self.id].end.address))
    }

    fn close(&mut self, _: Duration) -> CloseReport {
        let unreceived = self.network.change(|registry| {
            registry.close_server(self.id);
            self.cursor.drain(&mut entry(&mut registry.servers, self.id).inbox)
        });
        CloseReport { unreceived, ..CloseReport::default() }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.close(Duration::ZERO).log_leftovers();
        self.network.inspect(|registry| registry.servers.remove(&self.id));
    }
}
