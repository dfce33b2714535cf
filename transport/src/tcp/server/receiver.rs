//! The user's handle on a server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Server;
use crate::inbox::{Cursor, Reading};
use crate::tcp::Runtime;
use crate::tcp::reactor::Slot;
use crate::wait::Deadline;
use crate::{Batch, CloseReport, Event, IConnection, Message, PeerId, RecvError, Stats};

pub(in crate::tcp) struct Receiver {
    handle: ServerHandle,
    cursor: Cursor,
}

struct ServerHandle {
    slot: Arc<Slot<Server>>,
    runtime: Runtime,
}

impl Receiver {
    pub(in crate::tcp) fn new(slot: Arc<Slot<Server>>, runtime: Runtime) -> Self {
        Self { handle: ServerHandle { slot, runtime }, cursor: Cursor::default() }
    }
}

impl ServerHandle {
    /// Fills an empty batch from the inbox. `None` if the inbox is empty and the server is still open.
    fn take(&self, batch: &mut Batch) -> Option<Result<usize, RecvError>> {
        let mut server = self.slot.lock();
        let was_full = server.delivery.inbox.is_full();
        match server.delivery.inbox.take(batch) {
            0 => server.listener.is_none().then_some(Err(RecvError::Closed)),
            count => {
                if was_full {
                    self.runtime.reactor.publish(&self.slot, &mut server);
                }
                Some(Ok(count))
            }
        }
    }

    fn fetch(&self, batch: &mut Batch, timeout: Duration) -> Result<usize, RecvError> {
        let Runtime { config, reactor, background } = &self.runtime;
        if let Some(answer) = self.take(batch) {
            return answer;
        }
        if timeout.is_zero() && background.is_none() {
            return Ok(0);
        }
        let (deadline, spin) =
            (Deadline::after(timeout), Deadline::after(config.spin.min(timeout)));
        reactor.wait_as_user(reactor.generation(), Deadline::Now);
        let mut answer = self.take(batch);
        while answer.is_none() && !spin.has_passed() {
            // The sender may be waiting for this very core.
            std::thread::yield_now();
            reactor.wait_as_user(reactor.generation(), Deadline::Now);
            answer = self.take(batch);
        }
        let answer = answer.or_else(|| reactor.block_on(deadline, || self.take(batch)));
        if answer.is_some() {
            reactor.receiver_waits.fetch_add(1, Relaxed);
        }
        answer.unwrap_or(Ok(0))
    }
}

impl IConnection for Receiver {
    fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Message>, RecvError> {
        self.cursor.next(|batch| self.handle.fetch(batch, timeout))
    }

    fn recv_batch(&mut self, batch: &mut Batch, timeout: Duration) -> Result<usize, RecvError> {
        self.cursor.next_batch(batch, |batch| self.handle.fetch(batch, timeout))
    }

    fn pause_reading(&mut self, peer: PeerId) {
        self.handle
            .runtime
            .reactor
            .update(&self.handle.slot, |server| server.set_reading(peer, Reading::Paused));
    }

    fn resume_reading(&mut self, peer: PeerId) {
        self.handle
            .runtime
            .reactor
            .update(&self.handle.slot, |server| server.set_reading(peer, Reading::Allowed));
    }

    fn next_event(&mut self) -> Option<Event> {
        self.handle.slot.lock().delivery.journal.next_event()
    }

    fn stats(&self) -> Stats {
        self.handle.slot.lock().stats()
    }

    fn local_addr(&self) -> Option<SocketAddr> {
        Some(self.handle.slot.lock().address)
    }

    fn close(&mut self, _: Duration) -> CloseReport {
        let ServerHandle { slot, runtime } = &self.handle;
        runtime.reactor.close(vec![slot.clone()], Deadline::Now);
        let unreceived = self.cursor.drain(&mut slot.lock().delivery.inbox);
        CloseReport { unreceived, ..CloseReport::default() }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.close(Duration::ZERO).log_leftovers();
        self.handle.runtime.reactor.remove(&self.handle.slot);
    }
}
