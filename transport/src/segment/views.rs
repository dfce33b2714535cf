//! The reader's side of the loan area: payloads that are read in place, and given back when their last view goes.

use std::fmt;
use std::mem::offset_of;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use super::loans::give_back;
use super::{Header, LOAN_ALIGN, MAX_LOANS, Segment};
use crate::ring::sync::{AtomicUsize, Ordering};
use crate::wire::DecodeError;
use crate::wire::native::LoanFrame;

/// Makes views of the loans that the writer sends.
pub(crate) struct Viewer(Arc<Counts>);

/// The number of views of each slot. Counting here spares each loan an allocation for a count of its own.
struct Counts {
    segment: Arc<Segment>,
    views: [AtomicUsize; MAX_LOANS],
}

impl Viewer {
    pub(crate) fn new(segment: Arc<Segment>) -> Self {
        Self(Arc::new(Counts { segment, views: std::array::from_fn(|_| AtomicUsize::new(0)) }))
    }

    /// Checks a loan that the writer has sent, and makes its first view.
    pub(crate) fn open(&mut self, frame: LoanFrame) -> Result<View, DecodeError> {
        let [slot, offset, len] = [frame.slot, frame.offset, frame.len].map(|word| word as usize);
        let room = self.0.segment.layout.loan_bytes.checked_sub(offset);
        if room.is_none_or(|room| len > room) || !offset.is_multiple_of(LOAN_ALIGN) {
            return Err(DecodeError::Malformed("a loan outside the loan area"));
        }
        match self.0.views.get(slot) {
            // Only a view can be cloned, so a count of zero stays zero until this store.
            Some(views) if views.load(Ordering::Acquire) == 0 => views.store(1, Ordering::Relaxed),
            _ => return Err(DecodeError::Malformed("a loan whose slot is not free")),
        }
        // The payload's start and the word for its return then arrive while the message is being delivered.
        let Segment { storage, layout, .. } = &*self.0.segment;
        storage.prefetch_for_read(layout.loans_start() + offset);
        storage.prefetch_for_write(offset_of!(Header, returned));
        Ok(View { counts: self.0.clone(), slot, offset, len })
    }
}

/// A received loan. It keeps the mapping alive, so it outlives its connection and the writer's process.
pub(crate) struct View {
    counts: Arc<Counts>,
    slot: usize,
    offset: usize,
    len: usize,
}

impl AsRef<[u8]> for View {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        let Segment { storage, layout, .. } = &*self.counts.segment;
        // SAFETY: `open` checked that the range is within the loan area. The writer leaves it alone until the
        // slot's last view is dropped, and the slice borrows one. That trusts the writer: see the parent module.
        unsafe { storage.read(layout.loans_start() + self.offset, self.len) }
    }
}

impl Clone for View {
    fn clone(&self) -> Self {
        // This cannot overflow before the `Arc`'s count does, which aborts.
        self.counts.views[self.slot].fetch_add(1, Ordering::Relaxed);
        Self { counts: self.counts.clone(), ..*self }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        let Counts { segment, views } = &*self.counts;
        // The last view has to carry every other view's reads over to the writer.
        if views[self.slot].fetch_sub(1, Ordering::AcqRel) == 1 {
            give_back(segment, &segment.header().returned.0, self.slot);
        }
    }
}

// A view only reads, so a panic leaves nothing half done. A `Batch` holds views, and has always been both.
impl UnwindSafe for View {}
impl RefUnwindSafe for View {}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("len", &self.len).finish_non_exhaustive()
    }
}
