//! The user's handle on a server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::pacer::Pacer;
use super::{RingsRead, Server};
use crate::inbox::{Cursor, Reading};
use crate::tcp::Runtime;
use crate::tcp::reactor::{Reactor, Slot};
use crate::wait::Deadline;
use crate::{Batch, CloseReport, Event, IConnection, Message, PeerId, RecvError, Stats};

pub(in crate::tcp) struct Receiver {
    handle: ServerHandle,
    cursor: Cursor,
}

struct ServerHandle {
    slot: Arc<Slot<Server>>,
    runtime: Runtime,
    pacer: Pacer,
}

/// Where a receiver looks for messages.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Inbox,
    InboxOrRings,
}

impl Receiver {
    pub(in crate::tcp) fn new(slot: Arc<Slot<Server>>, runtime: Runtime) -> Self {
        Self {
            handle: ServerHandle { slot, runtime, pacer: Pacer::default() },
            cursor: Cursor::default(),
        }
    }
}

impl ServerHandle {
    fn fetch(&mut self, batch: &mut Batch, timeout: Duration) -> Result<usize, RecvError> {
        let Self { slot, runtime: Runtime { config, reactor, background }, pacer } = self;
        let mut take = |source| take(slot, reactor, pacer, source, batch);
        if timeout.is_zero() && background.is_none() {
            return take(Source::InboxOrRings).unwrap_or(Ok(0));
        }
        let first_answer = if reactor.activity().is_only_reading_rings() {
            reactor.skip_turn();
            take(Source::InboxOrRings).or(timeout.is_zero().then_some(Ok(0)))
        } else {
            // A ring that is never empty must not keep the sockets from their turn.
            take(Source::Inbox)
        };
        first_answer.unwrap_or_else(|| {
            let answer = reactor.spin_on(config.spin, timeout, || take(Source::InboxOrRings));
            if answer.is_some() {
                reactor.receiver_waits.fetch_add(1, Relaxed);
            }
            answer.unwrap_or(Ok(0))
        })
    }
}

/// Fills an empty batch. `None` if there is nothing, and the server is still open.
#[inline]
fn take(
    slot: &Slot<Server>,
    reactor: &Reactor,
    pacer: &mut Pacer,
    source: Source,
    batch: &mut Batch,
) -> Option<Result<usize, RecvError>> {
    pacer.wait();
    let server = &mut *slot.lock();
    let mut is_due = server.delivery.inbox.is_full();
    if source == Source::InboxOrRings && server.has_rings && server.delivery.inbox.batch.is_empty()
    {
        // What the caller takes at once is no news for `drive`.
        let had_news = server.delivery.journal.news;
        is_due = server.read_rings() == RingsRead::NeedsStep;
        server.delivery.journal.news = had_news;
        pacer.on_read(server.delivery.inbox.batch.len());
    }
    let count = server.delivery.inbox.take(batch);
    if is_due {
        reactor.publish(slot, server);
    }
    match count {
        0 => server.listener.is_none().then_some(Err(RecvError::Closed)),
        count => Some(Ok(count)),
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
        let ServerHandle { slot, runtime, .. } = &self.handle;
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
