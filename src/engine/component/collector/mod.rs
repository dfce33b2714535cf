//! Everything that leaves one task: its tuples, and its signals to spouts.

mod emit;
mod settle;

use std::any::TypeId;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::route::Outlets;
use super::{EmitError, Source, TaskContext};
use crate::engine::ack::{AckBatch, Anchor, AnchorBytes, Random, RootId, Signal};
use crate::engine::base::{Failure, TaskId};
use crate::engine::flow::{FrameHeader, LinkId, Outbox};
use crate::engine::metrics::{Counts, TaskCounters};
use crate::engine::tuple::{Staging, Tuple};

pub(crate) struct Collector {
    pub(crate) context: TaskContext,
    /// When the current turn began.
    pub(crate) now: Instant,
    pub(crate) counts: Counts,
    pub(crate) counters: Arc<TaskCounters>,
    pub(crate) last_failure: Option<Failure>,
    /// The header of the frame being executed.
    pub(crate) executing: FrameHeader,
    /// The task takes no further tuple: it is paused, waits for a spill, or holds too many receipts.
    pub(crate) halted: bool,
    paused: bool,
    /// The component's `finish` has asked to be called again.
    pub(crate) finishes_later: bool,
    /// The links whose spills this task has added to, and waits for.
    blocked_on: Vec<LinkId>,
    outlets: Outlets,
    max_tuple_bytes: usize,
    random: Random,
    acks: AckBatch,
    last_child: LastChild,
    /// Of the receipts that are detached, those that belong to no tree.
    held_untracked: u64,
    spare_mail: Vec<(Signal, Anchor)>,
    staging: Staging,
    /// Scratch lists for a tuple that is not written in place.
    targets: Vec<LinkId>,
    chosen: Vec<TaskId>,
    anchors: Vec<AnchorBytes>,
}

/// The latest tracked tuple that was written in place, while its frame is still open. An ack for the same
/// tree is folded into its edge, and so needs no message of its own: in a chain of bolts, only the last
/// one talks to the spout. Whatever can close a frame forgets it.
#[derive(Clone, Copy)]
struct LastChild {
    root: RootId,
    link: LinkId,
    /// The record's offset in the link's open frame. Once forgotten, it is one that no frame has.
    at: usize,
}

impl LastChild {
    #[inline]
    fn forget(&mut self) {
        self.at = usize::MAX;
    }
}

impl Collector {
    pub(crate) fn new(context: TaskContext, outbox: &Outbox) -> Self {
        Self {
            now: context.now(),
            counts: Counts::default(),
            counters: Arc::clone(context.run.counters(context.task_id())),
            last_failure: None,
            executing: FrameHeader::NONE,
            halted: false,
            paused: false,
            finishes_later: false,
            blocked_on: Vec::new(),
            outlets: Outlets::new(&context, outbox),
            max_tuple_bytes: context.run.config.max_tuple_bytes,
            random: Random::new(context.run.next_seed()),
            acks: AckBatch::new(),
            last_child: LastChild { root: RootId::NONE, link: LinkId::default(), at: usize::MAX },
            held_untracked: 0,
            spare_mail: Vec::new(),
            staging: Staging::default(),
            targets: Vec::new(),
            chosen: Vec::new(),
            anchors: Vec::new(),
            context,
        }
    }

    pub(crate) fn find_outlet<T: Tuple>(&self, name: &str) -> Result<usize, EmitError> {
        let streams = &self.context.run.graph.streams[self.context.component().streams.clone()];
        let found =
            streams.iter().position(|it| it.type_id == TypeId::of::<T>() && it.name == name);
        found.ok_or_else(|| EmitError::UnknownStream(name.into()))
    }

    pub(crate) fn forget_last_child(&mut self) {
        self.last_child.forget();
    }

    pub(crate) fn end_turn(&mut self, outbox: &mut Outbox) {
        self.forget_last_child();
        // An ack for no tree pushes the last real one out. A full batch is never left, so there is room.
        self.acks.push(Anchor::NONE);
        self.send_acks(outbox);
        self.staging.trim();
    }

    pub(crate) fn share_metrics(&mut self) {
        self.counters.share(&self.counts);
        if let Some(failure) = self.last_failure.take() {
            tracing::debug!(task = ?self.context, %failure, "a tuple failed");
            self.context.run.note_failure(self.context.task_id(), failure.to_string());
        }
    }

    /// Counts the time from the turn's start to `now` as busy, and returns it.
    #[inline]
    pub(crate) fn book_time(&mut self, now: Instant) -> Duration {
        let spent = now - self.now;
        self.counts.busy_ns += spent.as_nanos() as u64;
        spent
    }

    /// Starts or stops the clock of the time held back.
    pub(crate) fn set_held_back(&self, is_held: bool, now: Instant) {
        self.counters.set_held_back(is_held, self.context.run.ns_since_start(now));
    }

    pub(crate) fn wait_for_spill(&mut self, outbox: &Outbox, link: LinkId) {
        if outbox.spilled(link) > 0 && !self.blocked_on.contains(&link) {
            self.counts.held_back += u64::from(self.blocked_on.is_empty());
            self.blocked_on.push(link);
            self.halted = true;
        }
    }

    #[inline]
    pub(crate) fn is_blocked(&self) -> bool {
        !self.blocked_on.is_empty()
    }

    /// Forgets the spills that have drained.
    #[inline]
    pub(crate) fn unblock(&mut self, outbox: &Outbox) {
        if self.is_blocked() {
            self.blocked_on.retain(|&link| outbox.spilled(link) > 0);
            self.set_paused(self.paused);
            self.set_held_back(self.is_blocked(), self.now);
        }
    }

    pub(crate) fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.halted = paused || self.is_blocked() || self.holds_too_many();
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused
    }

    #[inline]
    pub(crate) fn source_task(&self) -> TaskId {
        self.executing.source()
    }

    pub(crate) fn source(&self) -> Option<Source<'_>> {
        let graph = &self.context.run.graph;
        let stream =
            self.executing.kind().map(|_| &graph.streams[usize::from(self.executing.stream())])?;
        Some(Source {
            component: &graph.components[stream.component].id,
            task: self.source_task(),
            stream: &stream.name,
            fields: &stream.fields,
        })
    }
}
