//! One poll for all of a context's sockets, turned by whichever thread is waiting.
//!
//! A thread that has to wait takes the poll and leads a turn. Others follow: they sleep until that
//! turn ends, and look again. So a lone receiver is woken by the kernel itself, with no hand-off.
//!
//! Locks are taken in this order: the list of slots, one endpoint, the lead.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::task::Wake;
use std::time::{Duration, Instant};

use mio::event::{Event, Source};
use mio::{Events, Interest, Poll, Registry, Token};

use super::direct_read::DirectRead;
use super::endpoint::Endpoint;
use crate::wait::{Deadline, lock};
use crate::wake::Doorbell;

const DOORBELL: Token = Token(usize::MAX);
/// A token is a slot's key above this many bits, and the endpoint's own socket number in them.
const SOCKET_BITS: u32 = 16;
/// In place of a due time: an event or a request is waiting for the endpoint's next step. The endpoint's own
/// due time knows nothing of that, so only a step may overwrite this.
const STEP_REQUIRED: u64 = 0;

/// An endpoint, and what can be known of it without its lock.
pub(super) struct Slot<E: ?Sized> {
    key: usize,
    /// [`Endpoint::due`], in nanoseconds from the reactor's epoch, or [`STEP_REQUIRED`]. Written under the lock.
    due_ns: AtomicU64,
    /// Belongs to the background flusher.
    pub(super) unflushed: AtomicU8,
    endpoint: Mutex<E>,
}

pub(super) type AnySlot = Arc<Slot<dyn Endpoint>>;

impl<E: ?Sized> Slot<E> {
    /// After a change to the endpoint's timers or events, call [`Reactor::publish`].
    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, E> {
        lock(&self.endpoint)
    }
}

/// An endpoint's way to the poll.
#[derive(Clone)]
pub(super) struct Io {
    reactor: Arc<Reactor>,
    key: usize,
}

impl Io {
    /// Watches `source`, whose events will carry the number `socket`.
    pub(super) fn register(&self, source: &mut impl Source, socket: usize) -> io::Result<()> {
        let token = Token(self.key << SOCKET_BITS | socket);
        self.reactor.registry.register(source, token, Interest::READABLE | Interest::WRITABLE)
    }

    /// Has the endpoint stepped soon. For threads that hold none of the reactor's locks.
    pub(super) fn request_step(&self) {
        if let Some(Some(slot)) = self.reactor.slots().get(self.key) {
            let _endpoint = slot.lock();
            slot.due_ns.store(STEP_REQUIRED, Relaxed);
            self.reactor.doorbell.ring();
        }
    }
}

/// The poll and the endpoints of one context, shared by its threads as leader and followers.
///
/// A *turn* is one poll, followed by a step of each endpoint that is ready or due. One thread at a time, the
/// leader, runs a turn. The *generation* counts the moments at which a waiter should look again.
///
/// To wait for a condition, read the [`generation`](Self::generation), check the condition, and pass the
/// generation to [`wait_as_user`](Self::wait_as_user), which does not sleep if it has moved on meanwhile.
/// [`block_on`](Self::block_on) is that loop. To change an endpoint outside a turn, use
/// [`update`](Self::update), so that a sleeping leader learns of its new timers.
pub(super) struct Reactor {
    slots: Mutex<Vec<Option<AnySlot>>>,
    lead: Mutex<Lead>,
    /// Rises under the lead's lock when a turn ends, or something else may concern a waiter.
    generation: AtomicU64,
    next_generation: Condvar,
    /// Gets the leader out of the poll.
    doorbell: Doorbell,
    registry: Registry,
    epoch: Instant,
    /// What the next `drive` returns.
    news: AtomicBool,
    /// A user's thread has done or awaited a turn, so the background thread can stand by.
    pub(super) user_is_polling: AtomicBool,
    /// How often a receiver has run out of messages and waited.
    pub(super) receiver_waits: AtomicU64,
}

struct Lead {
    /// Absent while a thread leads.
    poller: Option<Box<Poller>>,
    followers: usize,
}

struct Poller {
    poll: Poll,
    events: Events,
    direct_read: DirectRead,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiter {
    User,
    Background,
}

struct PollWaker(mio::Waker);

impl Wake for PollWaker {
    fn wake(self: Arc<Self>) {
        if let Err(error) = self.0.wake() {
            tracing::error!(%error, "cannot wake the poll");
        }
    }
}

impl Wake for Reactor {
    fn wake(self: Arc<Self>) {
        self.announce_news();
    }
}

impl Reactor {
    pub(super) fn new() -> io::Result<Arc<Self>> {
        let poll = Poll::new()?;
        let waker = PollWaker(mio::Waker::new(poll.registry(), DOORBELL)?);
        let (events, direct_read) = (Events::with_capacity(1024), DirectRead::default());
        Ok(Arc::new(Self {
            slots: Mutex::default(),
            registry: poll.registry().try_clone()?,
            lead: Mutex::new(Lead {
                poller: Some(Box::new(Poller { poll, events, direct_read })),
                followers: 0,
            }),
            generation: AtomicU64::new(0),
            next_generation: Condvar::new(),
            doorbell: Doorbell::new(Arc::new(waker).into()),
            epoch: Instant::now(),
            news: AtomicBool::new(false),
            user_is_polling: AtomicBool::new(false),
            receiver_waits: AtomicU64::new(0),
        }))
    }

    pub(super) fn slots(&self) -> MutexGuard<'_, Vec<Option<AnySlot>>> {
        lock(&self.slots)
    }

    /// Takes in the endpoint that `make` returns, until it is [removed](Self::remove).
    pub(super) fn add<E: Endpoint, Error>(
        self: &Arc<Self>,
        make: impl FnOnce(Io) -> Result<E, Error>,
    ) -> Result<Arc<Slot<E>>, Error> {
        let mut slots = self.slots();
        let key = slots.iter().position(Option::is_none).unwrap_or_else(|| {
            slots.push(None);
            slots.len() - 1
        });
        let endpoint = Mutex::new(make(Io { reactor: self.clone(), key })?);
        let slot =
            Arc::new(Slot { key, due_ns: STEP_REQUIRED.into(), unflushed: 0.into(), endpoint });
        slots[key] = Some(slot.clone());
        self.doorbell.ring();
        Ok(slot)
    }

    pub(super) fn remove<E>(&self, slot: &Slot<E>) {
        self.slots()[slot.key] = None;
    }

    /// Tells waiting threads of the timers and news that `endpoint` got outside a turn.
    pub(super) fn publish<E: Endpoint + ?Sized>(&self, slot: &Slot<E>, endpoint: &mut E) {
        let (before_ns, due_ns) = (slot.due_ns.load(Relaxed), self.nanos(endpoint.due()));
        if before_ns != STEP_REQUIRED {
            slot.due_ns.store(due_ns, Relaxed);
        }
        if due_ns < before_ns {
            self.doorbell.ring();
        }
        if endpoint.take_news() {
            self.announce_news();
        }
    }

    fn announce_news(&self) {
        self.news.store(true, SeqCst);
        self.interrupt();
    }

    /// Has every waiting thread look again.
    pub(super) fn interrupt(&self) {
        self.advance(&lock(&self.lead));
        self.doorbell.ring();
    }

    fn advance(&self, lead: &Lead) {
        self.generation.fetch_add(1, SeqCst);
        if lead.followers > 0 {
            self.next_generation.notify_all();
        }
    }

    /// Read this before looking at what you will [`wait`](Self::wait) for.
    pub(super) fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    pub(super) fn drive(&self, deadline: Deadline) -> io::Result<bool> {
        let seen = self.generation();
        let deadline = if self.news.load(SeqCst) { Deadline::Now } else { deadline };
        self.wait(Waiter::User, seen, deadline)?;
        Ok(self.news.swap(false, SeqCst))
    }

    /// Does or awaits turns until `check` has an answer, or `deadline` has passed.
    pub(super) fn block_on<T>(
        &self,
        deadline: Deadline,
        mut check: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        loop {
            let seen = self.generation();
            let answer = check();
            if answer.is_some() || deadline.has_passed() {
                return answer;
            }
            self.wait_as_user(seen, deadline);
        }
    }

    /// [`wait`](Self::wait) on a user's thread.
    pub(super) fn wait_as_user(&self, seen: u64, deadline: Deadline) {
        self.wait_or_log(Waiter::User, seen, deadline);
    }

    /// For callers with no way to report a broken poll. They carry on, slowly.
    pub(super) fn wait_or_log(&self, waiter: Waiter, seen: u64, deadline: Deadline) {
        if let Err(error) = self.wait(waiter, seen, deadline) {
            tracing::error!(%error, "cannot poll");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Leads a turn, or follows one. It does not sleep if the generation is no longer `seen`.
    fn wait(&self, waiter: Waiter, seen: u64, deadline: Deadline) -> io::Result<()> {
        let note_user =
            || (waiter == Waiter::User).then(|| self.user_is_polling.store(true, Relaxed));
        let mut lead = lock(&self.lead);
        let Some(mut poller) = lead.poller.take() else {
            note_user();
            if self.generation() == seen {
                lead.followers += 1;
                deadline.wait(&self.next_generation, lead).followers -= 1;
            }
            return Ok(());
        };
        drop(lead);

        let is_done =
            deadline == Deadline::Now && self.read_directly(&poller.direct_read).is_some();
        let polled = if is_done { Ok(()) } else { self.poll(&mut poller, seen, deadline) };

        note_user();
        let mut lead = lock(&self.lead);
        lead.poller = Some(poller);
        self.advance(&lead);
        polled.or_else(|error| match error.kind() {
            io::ErrorKind::Interrupted => Ok(()),
            _ => Err(error),
        })
    }

    fn sleep_time(&self, seen: u64, deadline: Deadline) -> Option<Duration> {
        if deadline == Deadline::Now {
            return Some(Duration::ZERO);
        }
        self.doorbell.announce_sleep();
        if self.generation() != seen {
            return Some(Duration::ZERO);
        }
        let timers = self.slots().iter().flatten().map(|slot| slot.due_ns.load(Relaxed)).min();
        let wake_ns = timers.unwrap_or(u64::MAX).min(self.nanos(deadline));
        (wake_ns != u64::MAX)
            .then(|| Duration::from_nanos(wake_ns).saturating_sub(self.epoch.elapsed()))
    }

    fn poll(&self, poller: &mut Poller, seen: u64, deadline: Deadline) -> io::Result<()> {
        let Poller { poll, events, direct_read } = poller;
        let polled = poll.poll(events, self.sleep_time(seen, deadline));
        self.doorbell.retract_sleep();
        let (now, slots) = (Instant::now(), self.slots());
        direct_read.on_poll(events.iter().filter(|it| it.is_readable()).map(Event::token), now);
        for event in &*events {
            if let Some((slot, socket)) = find(&slots, event.token()) {
                let mut endpoint = slot.lock();
                endpoint.ready(socket, event);
                slot.due_ns.store(STEP_REQUIRED, Relaxed);
            }
        }
        self.step_due(&slots, now);
        polled
    }

    /// A turn that reads one socket in place of the poll. `None` if the poll has to be asked.
    fn read_directly(&self, direct_read: &DirectRead) -> Option<()> {
        let (now, slots) = (Instant::now(), self.slots());
        let (slot, socket) = find(&slots, direct_read.socket(now)?)?;
        let mut endpoint = slot.lock();
        if !endpoint.accepts_messages_from(socket) {
            return None;
        }
        endpoint.assume_readable(socket);
        slot.due_ns.store(STEP_REQUIRED, Relaxed);
        drop(endpoint);
        self.step_due(&slots, now);
        Some(())
    }

    fn step_due(&self, slots: &[Option<AnySlot>], now: Instant) {
        let now_ns = self.nanos(Deadline::At(now));
        for slot in slots.iter().flatten().filter(|slot| slot.due_ns.load(Relaxed) <= now_ns) {
            let mut endpoint = slot.lock();
            endpoint.step(now);
            slot.due_ns.store(self.nanos(endpoint.due()), Relaxed);
            if endpoint.take_news() {
                self.news.store(true, SeqCst);
            }
        }
    }

    /// Lets the clients finish until `deadline`, while the servers still serve, then closes all.
    pub(super) fn close_all(&self, deadline: Deadline) {
        let slots: Vec<_> = self.slots().iter().flatten().cloned().collect();
        self.close(slots, deadline);
    }

    pub(super) fn close(&self, slots: Vec<AnySlot>, deadline: Deadline) {
        let mut busy = slots.clone();
        self.block_on(deadline, || {
            busy.retain(|slot| {
                self.update(slot, |endpoint| endpoint.poll_close(Instant::now())).is_pending()
            });
            busy.is_empty().then_some(())
        });
        for slot in &slots {
            self.update(slot, |endpoint| endpoint.close_now(Instant::now()));
        }
        self.interrupt();
    }

    /// Changes an endpoint outside a turn.
    pub(super) fn update<E: Endpoint + ?Sized, T>(
        &self,
        slot: &Slot<E>,
        change: impl FnOnce(&mut E) -> T,
    ) -> T {
        let mut endpoint = slot.lock();
        let result = change(&mut endpoint);
        self.publish(slot, &mut endpoint);
        result
    }

    fn nanos(&self, deadline: Deadline) -> u64 {
        let nanos = match deadline {
            Deadline::Now => 0,
            Deadline::At(instant) => {
                (instant.saturating_duration_since(self.epoch).as_nanos().try_into())
                    .unwrap_or(u64::MAX)
            }
            Deadline::Never => u64::MAX,
        };
        nanos.max(STEP_REQUIRED + 1)
    }
}

/// The slot that `token` belongs to, and the number of its socket there.
fn find(slots: &[Option<AnySlot>], Token(token): Token) -> Option<(&AnySlot, usize)> {
    Some((slots.get(token >> SOCKET_BITS)?.as_ref()?, token % (1 << SOCKET_BITS)))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Idle {
        io: Io,
        steps: u32,
    }

    impl Endpoint for Idle {
        fn ready(&mut self, _: usize, _: &Event) {}

        fn step(&mut self, _: Instant) {
            self.steps += 1;
        }

        fn due(&self) -> Deadline {
            Deadline::Never
        }

        fn take_news(&mut self) -> bool {
            false
        }

        fn poll_close(&mut self, _: Instant) -> std::task::Poll<()> {
            std::task::Poll::Ready(())
        }

        fn close_now(&mut self, _: Instant) {}
    }

    #[test]
    fn a_change_outside_a_turn_does_not_cancel_a_step_that_is_required() {
        let reactor = Reactor::new().unwrap();
        let slot = reactor.add(|io| io::Result::Ok(Idle { io, steps: 0 })).unwrap();
        let io = slot.lock().io.clone();
        for steps in 1..=2 {
            reactor.update(&slot, |_| ());
            reactor.drive(Deadline::Now).unwrap();
            reactor.drive(Deadline::Now).unwrap();
            assert_eq!(slot.lock().steps, steps);
            io.request_step();
        }
        reactor.remove(&slot);
    }
}
