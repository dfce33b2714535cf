//! A ring of 64 B slots in a shared mapping. It checks nothing, never sleeps, and cannot tell that its peer died.

#![expect(unsafe_code)]

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_utils::CachePadded;
use memmap2::MmapRaw;

use super::{Duplex, SMALL};
use crate::harness::insist;
use crate::partner::Seat;

const SLOTS: u64 = 4096;

/// All zeros is an empty ring.
#[repr(C)]
struct Layout {
    written: CachePadded<AtomicU64>,
    read: CachePadded<AtomicU64>,
    slots: [[u8; SMALL]; SLOTS as usize],
}

struct Ring(MmapRaw);

impl Ring {
    fn open(seat: &Seat, writer: usize) -> Self {
        let path = seat.folder.join(writer.to_string());
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path).unwrap();
        file.set_len(size_of::<Layout>() as u64).unwrap();
        Self(MmapRaw::map_raw(&file).unwrap())
    }

    #[inline]
    fn layout(&self) -> *mut Layout {
        self.0.as_mut_ptr().cast()
    }

    /// The counts of messages written and read.
    #[inline]
    fn counts(&self) -> (&AtomicU64, &AtomicU64) {
        // SAFETY: the mapping holds a `Layout`, aligned to a page, and both processes use these as atomics.
        unsafe { (&(*self.layout()).written, &(*self.layout()).read) }
    }

    #[inline]
    fn slot(&self, number: u64) -> *mut [u8; SMALL] {
        // SAFETY: the mapping holds a `Layout`.
        unsafe { &raw mut (*self.layout()).slots[(number % SLOTS) as usize] }
    }
}

pub(super) struct Bare {
    outgoing: Ring,
    incoming: Ring,
    sent: u64,
    /// What the peer had read of that when it was last asked.
    taken: u64,
    received: u64,
}

impl Duplex for Bare {
    fn open(seat: &Seat) -> Self {
        let (outgoing, incoming) =
            (Ring::open(seat, seat.process), Ring::open(seat, 1 - seat.process));
        Self { outgoing, incoming, sent: 0, taken: 0, received: 0 }
    }

    #[inline]
    fn send(&mut self, write: impl FnOnce(&mut [u8])) {
        let (written, read) = self.outgoing.counts();
        if self.sent - self.taken == SLOTS {
            insist(|| {
                self.taken = read.load(Ordering::Acquire);
                self.sent - self.taken < SLOTS
            });
        }
        // SAFETY: the peer has read what was in this slot, and does not look again until the store below.
        write(unsafe { &mut *self.outgoing.slot(self.sent) });
        self.sent += 1;
        written.store(self.sent, Ordering::Release);
    }

    #[inline]
    fn receive(&mut self, mut read: impl FnMut(&[u8])) {
        let (written, taken) = self.incoming.counts();
        let end = written.load(Ordering::Acquire);
        if end > self.received {
            // SAFETY: the peer has written these slots, and does not write them again until the store below.
            (self.received..end).for_each(|number| read(unsafe { &*self.incoming.slot(number) }));
            self.received = end;
            taken.store(end, Ordering::Release);
        }
    }
}
