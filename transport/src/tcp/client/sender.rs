//! The user's handle on a client, which decides when a message is written and by whom.
//!
//! Under the background driver a lone message is written by its sender, at once. Messages that
//! follow closely are gathered: the sender writes each full batch, and the flusher the last one.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Client, Phase};
use crate::slab::copy_of;
use crate::tcp::Runtime;
use crate::tcp::channel::Flush;
use crate::tcp::reactor::Slot;
use crate::wait::Deadline;
use crate::{CloseReport, Event, IConnection, SendError, Stats, WhenFull};

/// A message that comes sooner than this after a write is part of a burst. A write takes about a
/// tenth of it, which bounds what writing at once can cost a busy sender.
const BURST_GAP: Duration = Duration::from_micros(50);
/// A thread that sends to many clients in turn is in a burst too, though each client sees only lone
/// messages. After this many clients without a pause, it stops writing each message at once.
const FAN_OUT: u32 = 16;
/// Below this, copying a payload is cheaper than giving the kernel one more slice.
const SHARE_BYTES: usize = 8 << 10;

pub(in crate::tcp) struct Sender {
    slot: Arc<Slot<Client>>,
    runtime: Runtime,
    /// The reactor's count of receivers' waits, as of the last lone message.
    receiver_waits: Cell<u64>,
}

impl Sender {
    pub(in crate::tcp) fn new(slot: Arc<Slot<Client>>, runtime: Runtime) -> Self {
        Self { slot, runtime, receiver_waits: 0.into() }
    }

    /// Lets `push` append a message of up to `len` bytes, once there is room for it.
    #[inline(always)]
    fn submit(
        &self,
        task: u32,
        len: usize,
        when_full: WhenFull,
        push: impl FnOnce(&mut Client),
    ) -> Result<(), SendError> {
        let config = &*self.runtime.config;
        config.protocol.check(task, len, config.max_message_bytes)?;
        let mut client = self.slot.lock();
        if client.phase != Phase::Open || !client.buffer.has_room(len) {
            drop(client);
            let Some(with_room) = self.make_room(len, when_full)? else { return Ok(()) };
            client = with_room;
        }
        // Whoever made the buffer non-empty has already seen to it that it gets written.
        let is_first = client.buffer.is_empty();
        push(&mut client);
        client.journal.stats.accepted += 1;
        if is_first || client.buffer.bytes() >= client.write_at_bytes {
            self.dispatch(&mut client);
        }
        Ok(())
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
        self.submit(task, payload.len(), self.runtime.config.when_full, |client| {
            client.buffer.push(task, payload.len(), copy_of(payload));
        })
    }

    fn send_bytes(&mut self, task: u32, payload: Bytes) -> Result<(), SendError> {
        if payload.len() < SHARE_BYTES {
            return self.send(task, &payload);
        }
        self.submit(task, payload.len(), self.runtime.config.when_full, |client| {
            // These bytes fill no buffer of ours, so a batch of them can be four times as large.
            client.write_at_bytes += payload.len() / 4 * 3;
            client.buffer.push_shared(task, payload);
        })
    }

    fn try_send_with(
        &mut self,
        task: u32,
        max_len: usize,
        fill: &mut dyn FnMut(&mut [u8]) -> usize,
    ) -> Result<(), SendError> {
        self.submit(task, max_len, WhenFull::Error, |client| {
            client.buffer.push(task, max_len, fill)
        })
    }

    fn flush(&mut self, timeout: Duration) -> Result<bool, SendError> {
        let reactor = &self.runtime.reactor;
        let outcome = reactor.block_on(Deadline::after(timeout), || {
            reactor.update(&self.slot, |client| match client.phase {
                Phase::Open => (client.write() == Flush::Complete).then_some(Ok(true)),
                Phase::Closing | Phase::Closed => Some(Err(SendError::Closed)),
            })
        });
        outcome.unwrap_or(Ok(false))
    }

    fn next_event(&mut self) -> Option<Event> {
        self.slot.lock().journal.next_event()
    }

    fn stats(&self) -> Stats {
        self.slot.lock().stats()
    }

    fn close(&mut self, timeout: Duration) -> CloseReport {
        self.runtime.reactor.close(vec![self.slot.clone()], Deadline::after(timeout));
        let client = &mut *self.slot.lock();
        CloseReport::of_client(client.buffer.drain(), &mut client.journal.stats)
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.close(self.runtime.config.linger).log_leftovers();
        self.runtime.reactor.remove(&self.slot);
    }
}
