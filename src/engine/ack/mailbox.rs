//! Where detached receipts, on any thread, leave their verdicts for their task.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::task::Waker;

use super::{Anchor, AnchorBytes, RootId, Signal};
use crate::engine::base::lock;

/// It holds at most one verdict per detached receipt, and the task limits those.
pub(crate) struct Mailbox {
    mail: Mutex<Mail>,
    task: Waker,
}

#[derive(Default)]
pub(crate) struct Mail {
    pub(crate) verdicts: Vec<(Signal, Anchor)>,
    /// A set, so that it stays bounded however often a timeout is reset.
    pub(crate) resets: BTreeSet<RootId>,
    /// Why the latest permanent failure was one.
    pub(crate) cause: Option<String>,
    pub(crate) acked: u64,
    pub(crate) failed: u64,
    /// Of the acked and failed receipts, those that belonged to no tree.
    pub(crate) untracked: u64,
    pub(crate) untracked_failed: u64,
}

impl Mailbox {
    pub(crate) fn new(task: Waker) -> Self {
        Self { mail: Mutex::default(), task }
    }

    pub(crate) fn post(&self, signal: Signal, anchors: &[AnchorBytes], children: u64) {
        let untracked = u64::from(anchors.is_empty());
        let anchors = anchors.iter().map(|bytes| Anchor::from_bytes(bytes).with_children(children));
        let mut mail = lock(&self.mail);
        if signal == Signal::ResetTimeout {
            mail.resets.extend(anchors.map(|anchor| anchor.root));
        } else {
            let failed = u64::from(signal != Signal::Ack);
            mail.verdicts.extend(anchors.map(|anchor| (signal, anchor)));
            mail.acked += 1 - failed;
            mail.failed += failed;
            mail.untracked += untracked;
            mail.untracked_failed += untracked * failed;
        }
        drop(mail);
        self.task.wake_by_ref();
    }

    pub(crate) fn post_cause(&self, cause: &str) {
        lock(&self.mail).cause = Some(cause.into());
    }

    /// Takes all the mail. `spare` is an emptied list of verdicts, to reuse its memory.
    pub(crate) fn collect(&self, spare: Vec<(Signal, Anchor)>) -> Mail {
        std::mem::replace(&mut lock(&self.mail), Mail { verdicts: spare, ..Mail::default() })
    }
}
