//! The writer's side of the loan area: which parts are out, and with whom.
//!
//! A loan is first an [`Extent`], which the user fills. Sending it hands it to the reader, who sets its bit in the
//! header once its last view is gone. The writer keeps the only record of where loans lie, in its own memory.

use std::mem::offset_of;
use std::sync::Arc;

use super::{Header, LOAN_ALIGN, MAX_LOANS, Segment, SlotSet};
use crate::ring::sync::Ordering;
use crate::wire::native::LoanFrame;

impl Segment {
    /// Whether a loan of `len` bytes fits once all others are back.
    pub(crate) fn can_ever_lend(&self, len: usize) -> bool {
        (1..=self.layout.loan_bytes).contains(&len)
    }
}

/// The two ways by which loans come back.
pub(crate) struct Returns {
    segment: Arc<Segment>,
    /// The loans that the user has dropped unsent. It is out of the reader's reach, so that the reader cannot
    /// free a loan that the user still holds.
    abandoned: SlotSet,
}

impl Returns {
    /// Whether a loan has come back since the lender last looked.
    pub(crate) fn any(&self) -> bool {
        let mut words = self.abandoned.iter().chain(&self.segment.header().returned.0);
        words.any(|word| word.load(Ordering::Relaxed) != 0)
    }
}

/// Hands out parts of the loan area. No two that are out overlap, or have the same slot.
pub(crate) struct Lender {
    returns: Arc<Returns>,
    /// The loans that are out, in the order of their offsets.
    out: Vec<Entry>,
    free_slots: Vec<usize>,
}

struct Entry {
    slot: usize,
    offset: usize,
    end: usize,
    holder: Holder,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    User,
    Reader,
}

impl Lender {
    pub(crate) fn new(segment: Arc<Segment>) -> Self {
        Self {
            returns: Arc::new(Returns { segment, abandoned: SlotSet::default() }),
            out: Vec::with_capacity(MAX_LOANS),
            free_slots: (0..MAX_LOANS).rev().collect(),
        }
    }

    pub(crate) fn returns(&self) -> Arc<Returns> {
        self.returns.clone()
    }

    /// Lends the first gap that is long enough. Taking the first keeps to the few buffers that were freed last,
    /// which are still in cache.
    pub(crate) fn lend(&mut self, len: usize) -> Option<Extent> {
        if !self.returns.segment.can_ever_lend(len) {
            return None;
        }
        self.take_back();
        let (mut index, mut offset, size) = (0, 0, len.next_multiple_of(LOAN_ALIGN));
        while let Some(next) = self.out.get(index).filter(|next| next.offset - offset < size) {
            (index, offset) = (index + 1, next.end);
        }
        if offset + size > self.returns.segment.layout.loan_bytes {
            return None;
        }
        let slot = self.free_slots.pop()?;
        self.out.insert(index, Entry { slot, offset, end: offset + size, holder: Holder::User });
        Some(Extent { returns: self.returns.clone(), slot: Some(slot), offset, len })
    }

    /// Passes a loan to the reader, and returns the frame that tells it so. Another lender's loan is given back.
    pub(crate) fn hand_over(&mut self, task: u32, mut extent: Extent) -> Result<LoanFrame, Extent> {
        let is_ours = Arc::ptr_eq(&extent.returns, &self.returns);
        let Some(entry) = self.out.iter_mut().find(|it| is_ours && Some(it.slot) == extent.slot)
        else {
            return Err(extent);
        };
        (entry.holder, extent.slot) = (Holder::Reader, None);
        Ok(LoanFrame {
            task,
            slot: entry.slot as u32,
            offset: entry.offset as u32,
            len: extent.len as u32,
        })
    }

    fn take_back(&mut self) {
        let Returns { segment, abandoned } = &*self.returns;
        // One transfer of the line then serves both the load and the swap.
        segment.storage.prefetch_for_write(offset_of!(Header, returned));
        for (holder, set) in
            [(Holder::User, abandoned), (Holder::Reader, &segment.header().returned.0)]
        {
            for (index, word) in set.iter().enumerate() {
                if word.load(Ordering::Relaxed) == 0 {
                    continue;
                }
                // Pairs with the release by which the holder set a bit, after its last access to that loan.
                let bits = word.swap(0, Ordering::Acquire);
                let is_back = |entry: &mut Entry| {
                    entry.holder == holder
                        && entry.slot / 64 == index
                        && bits >> (entry.slot % 64) & 1 == 1
                };
                self.free_slots.extend(self.out.extract_if(.., is_back).map(|entry| entry.slot));
            }
        }
    }
}

/// Marks a loan as back, and wakes a writer that may be waiting for one.
pub(super) fn give_back(segment: &Segment, set: &SlotSet, slot: usize) {
    set[slot / 64].fetch_or(1 << (slot % 64), Ordering::Release);
    segment.writer_bell().ring();
}

/// A part of the loan area that the user holds. It keeps the mapping alive.
pub(crate) struct Extent {
    returns: Arc<Returns>,
    /// Absent once it has been handed over.
    slot: Option<usize>,
    offset: usize,
    len: usize,
}

impl Extent {
    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}

impl AsRef<[u8]> for Extent {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        let Segment { storage, layout, .. } = &*self.returns.segment;
        // SAFETY: `lend` chose a range within the loan area, and lends it to nobody else until we are dropped or
        // handed over. The reader does not know of it before then, and is trusted: see the parent module.
        unsafe { storage.read(layout.loans_start() + self.offset, self.len) }
    }
}

impl AsMut<[u8]> for Extent {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        let Segment { storage, layout, .. } = &*self.returns.segment;
        // SAFETY: as in `as_ref`, and we are borrowed mutably.
        unsafe { storage.write(layout.loans_start() + self.offset, self.len) }
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            give_back(&self.returns.segment, &self.returns.abandoned, slot);
        }
    }
}
