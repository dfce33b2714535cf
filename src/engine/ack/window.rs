//! How many trees a spout task may have in flight.
//!
//! When tuples queue for longer than the timeout, each one expires before it is reached, and its replay
//! joins the same queue: the topology stays busy and completes nothing. The sign is acks that come too
//! late while none comes in time. The window then halves until the queue is short enough, and each
//! completion widens it again. Tuples that are merely lost send no late acks, and do not narrow it.

#[derive(Debug)]
pub(crate) struct Window {
    size: usize,
    max: usize,
    /// A tree has expired, and none has completed since.
    starved: bool,
}

impl Window {
    pub(crate) fn new(max: usize) -> Self {
        Self { size: max, max, starved: false }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(crate) fn on_completed(&mut self, trees: u64) {
        (self.size, self.starved) = (self.max.min(self.size + trees as usize), false);
    }

    pub(crate) fn on_expired(&mut self) {
        self.starved = true;
    }

    /// Some acks since the last sweep were for trees that were gone.
    pub(crate) fn on_late_acks(&mut self) {
        if self.starved {
            self.size = self.size.div_ceil(2);
        }
    }
}
