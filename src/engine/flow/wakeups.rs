//! The executors that have to hear of an outbox's frames, each told once for all of them.

use std::sync::Arc;

use super::Bell;

pub(super) struct Wakeups {
    /// Ours, which is never rung: an executor that has published takes another step anyway.
    pub(super) own_bell: Arc<Bell>,
    /// By executor, those that read any of our links.
    executors: Vec<Option<Executor>>,
    due: Vec<usize>,
}

struct Executor {
    bell: Arc<Bell>,
    /// One bit for each of its slots that has news.
    marks: Vec<u64>,
    is_due: bool,
}

impl Wakeups {
    pub(super) fn new(own_bell: Arc<Bell>) -> Self {
        Self { own_bell, executors: Vec::new(), due: Vec::new() }
    }

    pub(super) fn add_executor(&mut self, executor: usize, bell: &Arc<Bell>) {
        self.executors.resize_with(self.executors.len().max(executor + 1), || None);
        self.executors[executor].get_or_insert_with(|| Executor {
            bell: Arc::clone(bell),
            marks: vec![0; bell.words()],
            is_due: false,
        });
    }

    #[inline]
    pub(super) fn note(&mut self, executor: usize, slot: Option<usize>) {
        let Some(Executor { marks, is_due, .. }) = &mut self.executors[executor] else { return };
        if let Some(slot) = slot
            && let Some(marks) = marks.get_mut(slot / 64)
        {
            *marks |= 1 << (slot % 64);
        }
        if !std::mem::replace(is_due, true) {
            self.due.push(executor);
        }
    }

    #[inline]
    pub(super) fn ring(&mut self) {
        while let Some(executor) = self.due.pop() {
            let Some(Executor { bell, marks, is_due }) = &mut self.executors[executor] else {
                continue;
            };
            *is_due = false;
            for (word, bits) in marks.iter_mut().enumerate().filter(|(_, bits)| **bits != 0) {
                bell.mark(word, std::mem::take(bits));
            }
            if !Arc::ptr_eq(bell, &self.own_bell) {
                bell.door.ring();
            }
        }
    }
}
