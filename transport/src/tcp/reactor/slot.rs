//! An endpoint's place in the reactor, and its way back to the poll.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use mio::event::Source;
use mio::{Interest, Token};

use super::Reactor;
use crate::shm::os;
use crate::tcp::endpoint::{Activity, Endpoint};
use crate::wait::lock;

/// A token is a slot's key above this many bits, and the endpoint's own socket number in them.
const SOCKET_BITS: u32 = 16;
/// The socket number of every wake-up from shared memory. It need not tell which ring, since a turn reads all.
const SHARED_MEMORY: usize = u16::MAX as usize - 1;
/// In place of a due time: an event or a request is waiting for the endpoint's next step. The endpoint's own
/// due time knows nothing of that, so only a step may overwrite this.
pub(super) const STEP_REQUIRED: u64 = 0;

/// An endpoint, and what can be known of it without its lock.
pub(in crate::tcp) struct Slot<E: ?Sized> {
    pub(super) key: usize,
    /// [`Endpoint::due`], in nanoseconds from the reactor's epoch, or [`STEP_REQUIRED`]. Written under the lock.
    pub(super) due_ns: AtomicU64,
    /// [`Endpoint::activity`]. Written under the lock.
    pub(super) activity: AtomicU8,
    /// Belongs to the background flusher.
    pub(in crate::tcp) unflushed: AtomicU8,
    endpoint: Mutex<E>,
}

pub(in crate::tcp) type AnySlot = Arc<Slot<dyn Endpoint>>;

impl<E> Slot<E> {
    pub(super) fn new(key: usize, endpoint: E) -> Self {
        let (due_ns, endpoint) = (STEP_REQUIRED.into(), Mutex::new(endpoint));
        Self { key, due_ns, activity: 0.into(), unflushed: 0.into(), endpoint }
    }
}

impl<E: ?Sized> Slot<E> {
    pub(super) fn activity(&self) -> Activity {
        Activity(self.activity.load(Relaxed))
    }

    /// After a change to the endpoint's timers or events, call [`Reactor::publish`].
    #[inline]
    pub(in crate::tcp) fn lock(&self) -> MutexGuard<'_, E> {
        lock(&self.endpoint)
    }
}

/// An endpoint's way to the poll.
#[derive(Clone)]
pub(in crate::tcp) struct Io {
    pub(super) reactor: Arc<Reactor>,
    pub(super) key: usize,
}

impl Io {
    /// Watches `source`, whose events will carry the number `socket`.
    pub(in crate::tcp) fn register(
        &self,
        source: &mut impl Source,
        socket: usize,
    ) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.reactor.registry.register(source, self.token(socket), interest)
    }

    /// Has `event` wake the poll, until the result is dropped.
    pub(in crate::tcp) fn watch(&self, event: os::Event) -> io::Result<Watch> {
        event.register(&self.reactor.registry, self.token(SHARED_MEMORY))?;
        Ok(Watch { reactor: self.reactor.clone(), event })
    }

    fn token(&self, socket: usize) -> Token {
        Token(self.key << SOCKET_BITS | socket)
    }

    /// Has the endpoint stepped soon. For threads that hold none of the reactor's locks.
    pub(in crate::tcp) fn request_step(&self) {
        if let Some(Some(slot)) = self.reactor.slots().get(self.key) {
            let _endpoint = slot.lock();
            slot.due_ns.store(STEP_REQUIRED, Relaxed);
            self.reactor.doorbell.ring();
        }
    }
}

pub(in crate::tcp) struct Watch {
    reactor: Arc<Reactor>,
    event: os::Event,
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Err(error) = self.event.deregister(&self.reactor.registry) {
            tracing::error!(%error, "cannot stop watching shared memory");
        }
    }
}

/// The slot that `token` belongs to, and the number of its socket there.
pub(super) fn find(slots: &[Option<AnySlot>], Token(token): Token) -> Option<(&AnySlot, usize)> {
    Some((slots.get(token >> SOCKET_BITS)?.as_ref()?, token % (1 << SOCKET_BITS)))
}
