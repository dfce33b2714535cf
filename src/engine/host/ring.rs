//! Items on their way from one writer to one reader, who never wait for each other.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use crossbeam_utils::CachePadded;
use rtrb::{Consumer, Producer, PushError, RingBuffer};

use super::FeedError;
use crate::engine::base::lock;

/// The first ring is at most this large. If the capacity allows, a full ring is followed by one twice its size.
const FIRST_RING_BYTES: usize = 1 << 20;

/// The two ends of a queue that holds exactly `capacity` items, and at least one.
pub(super) fn new<T>(capacity: usize) -> (Writer<T>, Reader<T>) {
    let capacity = capacity.max(1);
    let slots = (FIRST_RING_BYTES / size_of::<T>().max(1)).clamp(1, capacity);
    let (producer, consumer) = RingBuffer::new(slots);
    let shared = Arc::new(Shared { read: CachePadded::default(), next_rings: Mutex::default() });
    let (ring, end) = (Some(producer), capacity as u64);
    let writer = Writer { ring, written: 0, end, capacity, shared: Arc::clone(&shared) };
    (writer, Reader { ring: consumer, read: 0, shared })
}

struct Shared<T> {
    read: CachePadded<AtomicU64>,
    /// A ring is put here before the one that it follows is abandoned.
    next_rings: Mutex<VecDeque<Consumer<T>>>,
}

pub(super) struct Writer<T> {
    /// `None` once it is closed.
    ring: Option<Producer<T>>,
    written: u64,
    /// Up to this count there is room, as of its last look at the reader's.
    end: u64,
    capacity: usize,
    shared: Arc<Shared<T>>,
}

impl<T> Writer<T> {
    #[inline]
    pub(super) fn push(&mut self, item: T) -> Result<(), FeedError<T>> {
        let Some(ring) = &mut self.ring else { return Err(FeedError::Closed(item)) };
        if self.written == self.end {
            let read = self.shared.read.load(Ordering::Acquire);
            self.end = read.saturating_add(self.capacity as u64);
            if self.written == self.end {
                return Err(FeedError::Full(item));
            }
        }
        if let Err(PushError::Full(item)) = ring.push(item) {
            self.shared.grow(ring, self.capacity, item);
        }
        self.written += 1;
        Ok(())
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }

    pub(super) fn is_closed(&self) -> bool {
        self.ring.is_none()
    }

    /// Leaves this writer closed. The reader comes to the end once the one that is returned is dropped.
    pub(super) fn take(&mut self) -> Self {
        Self { ring: self.ring.take(), shared: Arc::clone(&self.shared), ..*self }
    }
}

impl<T> Shared<T> {
    #[cold]
    fn grow(&self, ring: &mut Producer<T>, capacity: usize, first: T) {
        let (mut producer, consumer) = RingBuffer::new(capacity.min(2 * ring.buffer().capacity()));
        assert!(producer.push(first).is_ok(), "a new ring has room");
        lock(&self.next_rings).push_back(consumer);
        *ring = producer;
    }
}

pub(super) struct Reader<T> {
    ring: Consumer<T>,
    read: u64,
    shared: Arc<Shared<T>>,
}

impl<T> Reader<T> {
    /// `Ready(None)` means that the writer is gone, and all that it wrote has been read.
    #[inline]
    pub(super) fn pop(&mut self) -> Poll<Option<T>> {
        let item = match self.ring.pop() {
            Ok(item) => Some(item),
            Err(_) if self.ring.is_abandoned() => self.pop_after_abandonment(),
            Err(_) => return Poll::Pending,
        };
        self.read += u64::from(item.is_some());
        self.shared.read.store(self.read, Ordering::Release);
        Poll::Ready(item)
    }

    #[cold]
    fn pop_after_abandonment(&mut self) -> Option<T> {
        // The writer may have pushed once more before it left.
        self.ring.pop().ok().or_else(|| {
            self.ring = lock(&self.shared.next_rings).pop_front()?;
            Some(self.ring.pop().expect("a further ring starts with an item"))
        })
    }

    /// The items that are there now.
    pub(super) fn try_iter(&mut self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| if let Poll::Ready(item) = self.pop() { item } else { None })
    }

    pub(super) fn read(&self) -> u64 {
        self.read
    }

    pub(super) fn len(&self) -> usize {
        self.ring.slots() + lock(&self.shared.next_rings).iter().map(Consumer::slots).sum::<usize>()
    }
}
