//! A spout that replays each message until it is acked, also after a crash.

use std::collections::VecDeque;

use microburst::prelude::*;

use super::item::{Filler, Item, Post};
use super::ledger::{Message, RootId};

pub(super) struct Source<F> {
    post: Post<F>,
    waiting: VecDeque<Message>,
    pending: usize,
}

impl<F: Filler> Source<F> {
    pub(super) fn new(post: Post<F>) -> Self {
        let waiting = post.ledger.get().unfinished(post.place);
        Self { post, waiting, pending: 0 }
    }
}

impl<F: Filler> Component for Source<F> {
    type Output = Item<F>;
}

impl<F: Filler> Spout for Source<F> {
    type Id = (RootId, Message);

    fn next(&mut self, out: &mut SpoutEmitter<Item<F>, Self::Id>) -> Result<Next, Failure> {
        let Post { scene, plan, ledger, .. } = &self.post;
        let (now, pending) = (scene.now(), self.pending);
        scene.require(pending < plan.settings.max_pending, || format!("{pending} are pending"));
        let Some(&message) = self.waiting.front().filter(|message| message.release <= now) else {
            return Ok(match self.waiting.front() {
                Some(message) => Next::IdleUntil(out.now() + (message.release - now)),
                None if plan.settings.ends_early => Next::Done,
                None => Next::Idle,
            });
        };
        self.waiting.pop_front();
        if !message.is_tracked {
            ledger.get().finish(message);
            return self.post.send(&[], out).map(|()| Next::Emitted);
        }
        let id = ledger.get().open_root();
        let roots = if plan.acks { &[id][..] } else { &[] };
        self.pending += 1;
        if self.post.has_direct_subscribers() || scene.one_in(4) {
            let mut root = out.root();
            (0..scene.number(1..=2))
                .try_for_each(|_| self.post.send(roots, &mut root.emitter()))?;
            root.commit((id, message));
        } else if plan.has_slices && scene.one_in(3) {
            out.emit_all_tracked(self.post.slice(roots), (id, message))?;
        } else {
            out.emit_tracked(self.post.item(roots), (id, message))?;
        }
        Ok(Next::Emitted)
    }

    fn ack(&mut self, (root, message): Self::Id) {
        self.pending -= 1;
        let mut ledger = self.post.ledger.get();
        ledger.root_acked(root);
        ledger.finish(message);
    }

    fn fail(&mut self, (root, message): Self::Id, reason: FailReason) {
        self.pending -= 1;
        self.post.ledger.get().root_failed(root, reason);
        self.waiting.push_front(message);
    }
}
