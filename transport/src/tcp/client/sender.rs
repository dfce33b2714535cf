//! The user's handle on a client, which decides when a message is written and by whom.
//!
//! Under the background driver a lone message is written by its sender, at once. Messages that
//! follow closely are gathered: the sender writes each full batch, and the flusher the last one.
//! Small messages are gathered in a [`staging`](crate::staging) buffer, which takes no lock.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Client, Phase};
use crate::slab::copy_of;
use crate::staging::Appender;
use crate::tcp::Runtime;
use crate::tcp::channel::Flush;
use crate::tcp::reactor::Slot;
use crate::wait::Deadline;
use crate::{CloseReport, Config, Event, IConnection, Protocol, SendError, Stats, WhenFull};

/// A message that comes sooner than this after a write is part of a burst. A write takes about a
/// tenth of it, which bounds what writing at once can cost a busy sender.
const BURST_GAP: Duration = Duration::from_micros(50);
/// A thread that sends to many clients in turn is in a burst too, though each client sees only lone
/// messages. After this many clients without a pause, it stops writing each message at once.
const FAN_OUT: u32 = 16;
/// Below this, copying a payload is cheaper than giving the kernel one more slice.
const SHARE_BYTES: usize = 8 << 10;
/// Above this, copying a payload a second time costs more than the lock that staging it would save.
const MAX_STAGED_BYTES: usize = 1 << 10;

pub(in crate::tcp) struct Sender {
    staging: Appender,
    max_staged_bytes: usize,
    when_full: WhenFull,
    handle: ClientHandle,
}

struct ClientHandle {
    slot: Arc<Slot<Client>>,
    runtime: Runtime,
    /// The reactor's count of receivers' waits, as of the last lone message.
    receiver_waits: Cell<u64>,
}

impl Sender {
    pub(in crate::tcp) fn new(
        slot: Arc<Slot<Client>>,
        runtime: Runtime,
        staging: Appender,
    ) -> Self {
        let Config { max_message_bytes, when_full, .. } = *runtime.config;
        let max_staged_bytes = MAX_STAGED_BYTES.min(max_message_bytes);
        let handle = ClientHandle { slot, runtime, receiver_waits: 0.into() };
        Self { staging, max_staged_bytes, when_full, handle }
    }

    /// Accepts a message whose payload `fill` writes, without the lock if it can be staged.
    #[inline(always)]
    fn submit(
        &mut self,
        task: u32,
        max_len: usize,
        when_full: WhenFull,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), SendError> {
        // Naming the protocol lets the compiler fold the framing. Storm's is never staged.
        let frame_len = || Protocol::Native.frame_len(max_len);
        if max_len > self.max_staged_bytes || !self.staging.has_room(frame_len()) {
            return self.submit_locked(task, max_len, when_full, move |client| {
                client.buffer.push(task, max_len, fill);
            });
        }
        self.staging
            .append(frame_len(), |space| Protocol::Native.write_frame(task, max_len, space, fill));
        // The check has to follow the append. See `Appender` for why the processor need not be held to that.
        compiler_fence(SeqCst);
        if !self.staging.is_open() {
            self.handle.recover_staged();
        }
        Ok(())
    }

    /// Lets `push` append a message of up to `len` bytes, once there is room for it.
    #[inline(never)]
    fn submit_locked(
        &mut self,
        task: u32,
        len: usize,
        when_full: WhenFull,
        push: impl FnOnce(&mut Client),
    ) -> Result<(), SendError> {
        let config = &*self.handle.runtime.config;
        config.protocol.check(task, len, config.max_message_bytes)?;
        let mut guard = self.handle.lock();
        if guard.phase != Phase::Open || !guard.buffer.has_room(len) {
            drop(guard);
            let Some(with_room) = self.handle.make_room(len, when_full)? else { return Ok(()) };
            guard = with_room;
        }
        let client = &mut *guard;
        // Whoever made the buffer non-empty has already seen to it that it gets written.
        let is_first = client.buffer.is_empty();
        push(client);
        client.journal.stats.accepted += 1;
        if is_first || client.buffer.bytes() >= client.write_at_bytes {
            self.handle.dispatch(client);
        }
        if !client.buffer.is_empty() && config.protocol == Protocol::Native {
            let limit = client.write_at_bytes.min(config.send_buffer_bytes);
            self.staging.open(&mut client.staging, limit.saturating_sub(client.buffer.bytes()));
        }
        Ok(())
    }
}

impl ClientHandle {
    /// The client, with every message that was staged now in its buffer.
    fn lock(&self) -> MutexGuard<'_, Client> {
        let mut client = self.slot.lock();
        let was_empty = client.buffer.is_empty();
        client.take_staged();
        if was_empty && !client.buffer.is_empty() && client.phase == Phase::Open {
            self.dispatch(&mut client);
        }
        client
    }

    /// Sees to the writing of a message that was staged too late for the last write.
    #[cold]
    fn recover_staged(&self) {
        drop(self.lock());
    }

    /// The client once it has room, or `None` if the message is to be dropped.
    #[cold]
    fn make_room(
        &self,
        len: usize,
        when_full: WhenFull,
    ) -> Result<Option<MutexGuard<'_, Client>>, SendError> {
        let reactor = &self.runtime.reactor;
        loop {
            let seen = reactor.generation();
            let mut client = self.slot.lock();
            if client.phase != Phase::Open {
                return Err(SendError::Closed);
            }
            client.write();
            reactor.publish(&self.slot, &mut client);
            match when_full {
                _ if client.buffer.has_room(len) => return Ok(Some(client)),
                WhenFull::Error => return Err(SendError::Full),
                WhenFull::Drop => {
                    client.journal.stats.accepted += 1;
                    client.journal.stats.dropped.full += 1;
                    return Ok(None);
                }
                WhenFull::Block => drop(client),
            }
            reactor.wait_as_user(seen, Deadline::Never);
        }
    }

    /// Writes the buffer now, or sees to it that someone will.
    #[cold]
    fn dispatch(&self, client: &mut Client) {
        match &self.runtime.background {
            _ if client.buffer.bytes() >= client.write_at_bytes => _ = client.write(),
            Some(_) if self.is_lone(client) => _ = client.write(),
            Some(background) => return background.flush_soon(&self.slot),
            None => client.wants_step = true,
        }
        self.runtime.reactor.publish(&self.slot, client);
    }

    /// Whether the message should be written at once. If the program has waited to receive since its last
    /// send, this is a request or a reply, and no more will follow however short the gap was.
    fn is_lone(&self, client: &Client) -> bool {
        let waits = self.runtime.reactor.receiver_waits.load(Relaxed);
        self.receiver_waits.replace(waits) != waits || {
            let now = Instant::now();
            extend_streak(now) <= FAN_OUT && now - client.last_write >= BURST_GAP
        }
    }
}

/// Counts a batch that this thread begins, and returns how many it has begun since its last pause.
fn extend_streak(now: Instant) -> u32 {
    thread_local!(static STREAK: Cell<Option<(u32, Instant)>> = const { Cell::new(None) });
    let unbroken = STREAK.get().filter(|&(_, latest)| now - latest < BURST_GAP);
    let batches = unbroken.map_or(1, |(batches, _)| batches.saturating_add(1));
    STREAK.set(Some((batches, now)));
    batches
}

impl IConnection for Sender {
    fn send(&mut self, task: u32, payload: &[u8]) -> Result<(), SendError> {
        self.submit(task, payload.len(), self.when_full, copy_of(payload))
    }

    fn send_bytes(&mut self, task: u32, payload: Bytes) -> Result<(), SendError> {
        if payload.len() < SHARE_BYTES {
            return self.send(task, &payload);
        }
        self.submit_locked(task, payload.len(), self.when_full, |client| {
            // These bytes fill no buffer of ours, so a batch of them can be four times as large.
            client.write_at_bytes += payload.len() / 4 * 3;
            client.buffer.push_shared(task, payload);
        })
    }

    fn try_send(&mut self, task: u32, payload: &[u8]) -> Result<(), SendError> {
        self.submit(task, payload.len(), WhenFull::Error, copy_of(payload))
    }

    fn try_send_with(
        &mut self,
        task: u32,
        max_len: usize,
        fill: &mut dyn FnMut(&mut [u8]) -> usize,
    ) -> Result<(), SendError> {
        self.submit(task, max_len, WhenFull::Error, fill)
    }

    fn flush(&mut self, timeout: Duration) -> Result<bool, SendError> {
        let ClientHandle { slot, runtime: Runtime { reactor, .. }, .. } = &self.handle;
        let outcome = reactor.block_on(Deadline::after(timeout), || {
            reactor.update(slot, |client| match client.phase {
                Phase::Open => {
                    client.take_staged();
                    (client.write() == Flush::Complete).then_some(Ok(true))
                }
                Phase::Closing | Phase::Closed => Some(Err(SendError::Closed)),
            })
        });
        outcome.unwrap_or(Ok(false))
    }

    fn next_event(&mut self) -> Option<Event> {
        self.handle.slot.lock().journal.next_event()
    }

    fn stats(&self) -> Stats {
        self.handle.slot.lock().stats()
    }

    fn close(&mut self, timeout: Duration) -> CloseReport {
        let ClientHandle { slot, runtime, .. } = &self.handle;
        runtime.reactor.close(vec![slot.clone()], Deadline::after(timeout));
        let client = &mut *self.handle.lock();
        CloseReport::of_client(client.buffer.drain(), &mut client.journal.stats)
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.close(self.handle.runtime.config.linger).log_leftovers();
        self.handle.runtime.reactor.remove(&self.handle.slot);
    }
}
