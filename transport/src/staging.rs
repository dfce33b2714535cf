//! A small buffer that one thread appends frames to without a lock, while another takes them.
//!
//! A client's send buffer is behind a lock, because a background thread writes it too. Taking that lock for
//! each small message would be most of the cost of a `send`. So a sender in a burst appends here, and whoever
//! next holds the lock moves everything to the send buffer in one copy.
//!
//! Unlike a [`ring`](crate::ring), it adds no header of its own and never wraps, so what is taken is a run
//! of frames as the socket wants them.

#![allow(unsafe_code)]

use std::fmt;

use crate::ring::Storage;
use crate::ring::sync::{Arc, AtomicBool, AtomicU64, Ordering};

/// It stays in the first-level cache.
const CAPACITY: usize = if cfg!(loom) { 64 } else { 16 << 10 };
/// Room behind the last frame, which its writer may use as scratch space.
const SLACK: usize = crate::PAYLOAD_ALIGN;

/// Makes a staging buffer, which starts closed.
pub fn new() -> (Appender, Taker) {
    let (shared, storage) = (Arc::new(Shared::default()), Storage::new(CAPACITY + SLACK));
    let (end, room) = (Position::default(), 0);
    (
        Appender { shared: shared.clone(), storage: storage.clone(), end, room },
        Taker { shared, storage, taken: end },
    )
}

#[derive(Default)]
struct Shared {
    /// The [`Position`] behind the last frame. The taker's acquiring load pairs with `append`.
    published: AtomicU64,
    /// Only advice to the appender. Memory safety does not depend on it.
    is_open: AtomicBool,
}

/// A place between two frames, counted from the buffer's start.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Position(u64);

impl Position {
    fn bytes(self) -> usize {
        self.0 as u32 as usize
    }

    fn frames(self) -> u64 {
        self.0 >> 32
    }

    fn after_frame(self, len: usize) -> Self {
        Self(self.0 + (1 << 32) + len as u64)
    }
}

/// The sender's end.
///
/// [`open`](Self::open) it, then [`append`](Self::append) while it [`has_room`](Self::has_room). The taker
/// may close it at any time, and neither end fences. So a frame can be appended just after the taker's last
/// look. Such a frame is not lost, since the next look finds it, but somebody has to look:
/// the appender, if [`is_open`](Self::is_open) is false after an append, and the taker a little later.
pub struct Appender {
    shared: Arc<Shared>,
    storage: Storage,
    end: Position,
    /// How many more bytes may be appended. `end + room` is within the capacity.
    room: usize,
}

impl Appender {
    /// Starts over at the front, with room for at most `room` bytes.
    ///
    /// # Panics
    /// If `taker` is another buffer's, or has not taken every frame.
    pub fn open(&mut self, taker: &mut Taker, room: usize) {
        assert!(Arc::ptr_eq(&self.shared, &taker.shared) && taker.taken == self.end);
        (self.end, taker.taken) = Default::default();
        self.room = room.min(CAPACITY);
        // Both ends are borrowed, so whatever shares the taker with other threads orders these.
        self.shared.published.store(0, Ordering::Relaxed);
        self.shared.is_open.store(true, Ordering::Relaxed);
    }

    /// Whether the taker has left it open, as far as this thread has seen.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.shared.is_open.load(Ordering::Relaxed)
    }

    /// Whether it is open, and takes a frame of `len` bytes.
    #[inline]
    pub fn has_room(&self, len: usize) -> bool {
        len <= self.room && self.is_open()
    }

    /// Publishes the frame that `write` makes and returns the length of, which is at most `max_len`. The slice
    /// that `write` gets is a little longer than that.
    ///
    /// # Panics
    /// If there is no room for `max_len` bytes, or the frame is longer.
    #[inline(always)]
    pub fn append(&mut self, max_len: usize, write: impl FnOnce(&mut [u8]) -> usize) {
        assert!(max_len <= self.room);
        // SAFETY: `room` keeps the frame within `CAPACITY`, and the storage has `SLACK` more. The range lies behind all that is published,
        // and the taker reads only what is.
        let len = write(unsafe { self.storage.write(self.end.bytes(), max_len + SLACK) });
        assert!(len <= max_len);
        self.room -= len;
        self.end = self.end.after_frame(len);
        self.shared.published.store(self.end.0, Ordering::Release);
    }
}

/// The end that belongs to the send buffer.
pub struct Taker {
    shared: Arc<Shared>,
    storage: Storage,
    taken: Position,
}

/// Whole frames, in the order of their appending.
#[derive(Debug)]
pub struct Frames<'a> {
    /// The frames, with no gaps.
    pub bytes: &'a [u8],
    /// How many there are.
    pub count: u64,
}

impl Taker {
    /// Whether the appender may be appending.
    pub fn is_open(&self) -> bool {
        self.shared.is_open.load(Ordering::Relaxed)
    }

    /// The frames that are published and not yet taken.
    pub fn peek(&self) -> Frames<'_> {
        self.frames(self.taken, Position(self.shared.published.load(Ordering::Acquire)))
    }

    /// Closes the buffer, and takes those frames.
    pub fn close_and_take(&mut self) -> Frames<'_> {
        self.shared.is_open.store(false, Ordering::Relaxed);
        let end = Position(self.shared.published.load(Ordering::Acquire));
        let start = std::mem::replace(&mut self.taken, end);
        self.frames(start, end)
    }

    fn frames(&self, start: Position, end: Position) -> Frames<'_> {
        // SAFETY: published bytes are in bounds, and are not written again before `Appender::open`. That
        // borrows this taker mutably, so the slice is gone by then.
        let bytes = unsafe { self.storage.read(start.bytes(), end.bytes() - start.bytes()) };
        Frames { bytes, count: end.frames() - start.frames() }
    }
}

impl fmt::Debug for Appender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Appender").field("room", &self.room).finish_non_exhaustive()
    }
}

impl fmt::Debug for Taker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Taker").finish_non_exhaustive()
    }
}
