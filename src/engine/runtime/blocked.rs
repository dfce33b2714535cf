//! The tasks of one executor that wait for a spill to drain.

use std::collections::VecDeque;

use crate::engine::flow::{LinkId, Outbox};

/// A queue of tasks for each link, the longest waiting first. A task is named by its slot, and is in at most one queue.
///
/// Tasks share links, so the first to resume may fill the ring again. The others then keep their places, at no cost,
/// and it joins the queue behind them. If all were simply asked in each step, the same task would win every time.
pub(super) struct Blocked {
    /// By link. An empty queue keeps its memory, so that steady back-pressure does not allocate.
    queues: Vec<VecDeque<usize>>,
    /// The links whose queues are not empty.
    links: Vec<LinkId>,
    /// By slot, the link in whose queue a task is.
    awaited: Vec<Option<LinkId>>,
}

impl Blocked {
    pub(super) fn new(slots: usize) -> Self {
        Self { queues: Vec::new(), links: Vec::new(), awaited: vec![None; slots] }
    }

    /// Puts a task at the back of the queue for `link`, unless it has a place there.
    pub(super) fn push(&mut self, slot: usize, link: LinkId) {
        match self.awaited[slot].replace(link) {
            Some(earlier) if earlier == link => return,
            Some(earlier) => {
                let queue = &mut self.queues[earlier.index()];
                queue.retain(|&queued| queued != slot);
                self.links.retain(|&other| other != earlier || !queue.is_empty());
            }
            None => {}
        }
        self.queues.resize_with(self.queues.len().max(link.index() + 1), VecDeque::new);
        if self.queues[link.index()].is_empty() {
            self.links.push(link);
        }
        self.queues[link.index()].push_back(slot);
    }

    /// Takes the first task that waits for a link whose spill is empty now. To go through all the links once, start
    /// with `passed` at 0, and call this until it returns `None`.
    #[inline]
    pub(super) fn pop_resumable(&mut self, outbox: &Outbox, passed: &mut usize) -> Option<usize> {
        *passed += self.links.iter().skip(*passed).position(|&link| !outbox.has_spill(link))?;
        let queue = &mut self.queues[self.links[*passed].index()];
        let slot = queue.pop_front()?;
        if queue.is_empty() {
            self.links.swap_remove(*passed);
        }
        self.awaited[slot] = None;
        Some(slot)
    }
}
