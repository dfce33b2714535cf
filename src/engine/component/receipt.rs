//! The duty to ack or fail a tuple, as a value.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use crate::engine::ack::{AnchorBytes, Anchors, Lineage, Mailbox, Signal};

/// The engine's side of a [`Receipt`]. It reads the verdict when `execute` returns, so a receipt
/// needs no destructor, and one that is dropped or forgotten has failed.
pub(crate) struct Ticket<'a> {
    pub(crate) anchors: &'a [AnchorBytes],
    /// The XOR of the edges of the tuples that were anchored to this one.
    pub(crate) children: Cell<u64>,
    /// `None` once detached.
    pub(crate) verdict: Cell<Option<Signal>>,
    mailbox: &'a Arc<Mailbox>,
}

impl<'a> Ticket<'a> {
    #[inline]
    pub(crate) fn new(anchors: &'a [AnchorBytes], mailbox: &'a Arc<Mailbox>) -> Self {
        Self { anchors, children: Cell::new(0), verdict: Cell::new(Some(Signal::Fail)), mailbox }
    }

    #[inline]
    pub(crate) fn receipt(&self) -> Receipt<'_> {
        let lineage = Lineage { anchors: self.anchors, children: &self.children };
        Receipt { lineage, verdict: &self.verdict, mailbox: self.mailbox }
    }
}

/// Decides the fate of the tuple that came with it. Dropping it fails the tuple.
#[must_use = "a receipt that is dropped fails its tuple"]
pub struct Receipt<'a> {
    lineage: Lineage<'a>,
    verdict: &'a Cell<Option<Signal>>,
    mailbox: &'a Arc<Mailbox>,
}

impl Receipt<'_> {
    /// The tuple is processed. Its trees complete once all that was anchored to it is too.
    #[inline]
    pub fn ack(self) {
        self.verdict.set(Some(Signal::Ack));
    }

    /// Fails every tree that the tuple belongs to.
    pub fn fail(self) {}

    /// Keeps the receipt beyond this call, to settle it later or from another thread.
    pub fn detach(self) -> DetachedReceipt {
        self.verdict.set(None);
        DetachedReceipt {
            anchors: self.lineage.anchors.into(),
            children: self.lineage.children.get().into(),
            verdict: Signal::Fail,
            mailbox: Arc::clone(self.mailbox),
        }
    }
}

/// A [`Receipt`] that can be stored and sent to other threads. Dropping it fails the tuple.
///
/// [`Bolt`](crate::Bolt) has an example, and `examples/access_log.rs` sends them to a thread.
#[must_use = "a receipt that is dropped fails its tuple"]
pub struct DetachedReceipt {
    anchors: SmallVec<[AnchorBytes; 1]>,
    /// Atomic only so that the receipt is `Sync`, which `?` asks of a channel's error that holds one.
    children: AtomicU64,
    /// What dropping it posts.
    verdict: Signal,
    mailbox: Arc<Mailbox>,
}

impl DetachedReceipt {
    /// The tuple is processed. Its trees complete once all that was anchored to it is too.
    pub fn ack(mut self) {
        self.verdict = Signal::Ack;
    }

    /// Fails every tree that the tuple belongs to.
    pub fn fail(self) {}

    /// Fails them for a reason that a replay would meet again. See
    /// [`Spout::fail_permanently`](crate::Spout::fail_permanently).
    pub fn fail_permanently(mut self, cause: &str) {
        self.mailbox.post_cause(cause);
        self.verdict = Signal::FailPermanently;
    }

    /// Restarts the message timeout of the tuple's trees.
    pub fn reset_timeout(&self) {
        self.mailbox.post(Signal::ResetTimeout, &self.anchors, 0);
    }

    /// A parent for many children, which then take the fast path of `emit`.
    pub(crate) fn lineage(&mut self) -> Lineage<'_> {
        Lineage { anchors: &self.anchors, children: Cell::from_mut(self.children.get_mut()) }
    }
}

impl Drop for DetachedReceipt {
    fn drop(&mut self) {
        self.mailbox.post(self.verdict, &self.anchors, *self.children.get_mut());
    }
}

impl fmt::Debug for Receipt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").field("trees", &self.lineage.anchors.len()).finish()
    }
}

impl fmt::Debug for DetachedReceipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DetachedReceipt").field("trees", &self.anchors.len()).finish()
    }
}

impl Anchors for Receipt<'_> {
    fn each(&self, visit: &mut dyn FnMut(Lineage)) {
        visit(self.lineage);
    }

    #[inline]
    fn only(&self) -> Option<Lineage<'_>> {
        Some(self.lineage)
    }
}

impl Anchors for DetachedReceipt {
    fn each(&self, visit: &mut dyn FnMut(Lineage)) {
        let edges = Cell::new(0);
        visit(Lineage { anchors: &self.anchors, children: &edges });
        if edges.get() != 0 {
            self.children.fetch_xor(edges.get(), Ordering::Relaxed);
        }
    }
}
