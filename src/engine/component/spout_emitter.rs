//! How a spout starts tuple trees.

use std::cell::Cell;
use std::num::NonZeroU64;
use std::ops::{Deref, DerefMut};

use super::{Collector, EmitError, Emitter};
use crate::engine::ack::{Anchoring, Pending, RootId, Window};
use crate::engine::base::{TaskId, impl_debug};
use crate::engine::flow::Outbox;
use crate::engine::plan::StreamId;
use crate::engine::tuple::{AsTuple, Tuple};

/// The messages that a spout task has handed over and not yet had back.
pub(crate) struct Roots<Id> {
    /// False with acks off.
    pub(crate) tracking: bool,
    pub(crate) pending: Pending<Id>,
    pub(crate) window: Window,
    /// Messages with nothing to wait for. They are acked when `next` has returned, by which time the
    /// spout has done its own bookkeeping.
    pub(crate) complete: Vec<Id>,
    /// Messages that found every slot taken. They are failed at the same moment.
    pub(crate) refused: Vec<Id>,
}

impl<Id> Roots<Id> {
    #[inline(always)]
    pub(crate) fn has_room(&self) -> bool {
        self.pending.len() + self.complete.len() < self.window.size()
    }

    /// Whether some message is [`complete`](Self::complete) or [`refused`](Self::refused).
    #[inline(always)]
    pub(crate) fn has_verdicts(&self) -> bool {
        self.complete.len() | self.refused.len() != 0
    }

    #[inline(always)]
    fn next_root(&mut self) -> Option<RootId> {
        if self.tracking { self.pending.next_root() } else { None }
    }

    #[inline(always)]
    fn commit(&mut self, root: Option<RootId>, edges: u64, id: Id) {
        match (root, NonZeroU64::new(edges)) {
            (Some(root), Some(edges)) => self.pending.insert(root, edges, id),
            (None, _) if self.tracking => self.refused.push(id),
            _ => self.complete.push(id),
        }
    }
}

/// A spout's [`Emitter`], which can also track messages. Plain `emit` sends a tuple that nobody tracks.
pub struct SpoutEmitter<'a, T, Id> {
    emitter: Emitter<'a, T>,
    pub(crate) roots: &'a mut Roots<Id>,
}

impl_debug!(SpoutEmitter<'a, T, Id> {});

impl<'a, T: Tuple, Id> SpoutEmitter<'a, T, Id> {
    #[inline]
    pub(crate) fn new(
        collector: &'a mut Collector,
        outbox: &'a mut Outbox,
        roots: &'a mut Roots<Id>,
    ) -> Self {
        Self { emitter: Emitter::new(collector, outbox, Anchoring::None), roots }
    }

    /// Whether `next` would be called again at once. A spout that emits several messages in one call asks
    /// before each further one, and so keeps to the limits on pending messages and on the length of a turn.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.emitter.may_go_on() && self.roots.has_room()
    }

    /// Emits a message of one tuple. `id` comes back in `ack` or `fail`, unless this is an error.
    #[inline(always)]
    pub fn emit_tracked(&mut self, value: impl AsTuple<T>, id: Id) -> Result<(), EmitError> {
        // What `root` does, in a form that stays in registers.
        let Some(root) = self.roots.next_root() else {
            return self.emitter.emit(value).map(|()| self.roots.commit(None, 0, id));
        };
        let edges = Cell::new(0);
        self.emitter.with(Anchoring::Tree { root, children: &edges }).emit_as_local(value)?;
        self.roots.commit(Some(root), edges.get(), id);
        Ok(())
    }

    /// Emits one message of all the `values`, as [`Emitter::emit_all`] does. They get one verdict, so a failure of any
    /// of them has the spout replay them all. `id` comes back in `ack` or `fail`, unless this is an error.
    #[inline]
    pub fn emit_all_tracked(
        &mut self,
        values: impl IntoIterator<Item: AsTuple<T>>,
        id: Id,
    ) -> Result<(), EmitError> {
        let mut message = self.root();
        message.emitter().emit_all(values)?;
        message.commit(id);
        Ok(())
    }

    /// Starts a message of any number of tuples, on any streams, which get one verdict together.
    #[inline(always)]
    pub fn root(&mut self) -> Root<'_, T, Id> {
        let Self { emitter, roots } = self;
        let id = roots.next_root();
        Root { emitter: emitter.unanchored(), roots, id, edges: Cell::new(0) }
    }
}

impl<'a, T, Id> Deref for SpoutEmitter<'a, T, Id> {
    type Target = Emitter<'a, T>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.emitter
    }
}

impl<T, Id> DerefMut for SpoutEmitter<'_, T, Id> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.emitter
    }
}

/// A message that a spout is emitting. If it is dropped without [`commit`](Self::commit), its tuples
/// still travel, and nobody hears of their fate.
///
/// ```
/// use microburst::prelude::*;
///
/// fn emit_words(line: &str, id: u64, out: &mut SpoutEmitter<String, u64>) -> Result<(), Failure> {
///     let mut message = out.root();
///     for word in line.split_ascii_whitespace() {
///         message.emit(word)?;
///     }
///     message.commit(id);
///     Ok(())
/// }
/// ```
#[must_use = "a message is tracked only once it is committed"]
pub struct Root<'a, T, Id> {
    emitter: Emitter<'a, T>,
    roots: &'a mut Roots<Id>,
    id: Option<RootId>,
    edges: Cell<u64>,
}

impl_debug!(Root<'a, T, Id> {});

impl<T: Tuple, Id> Root<'_, T, Id> {
    /// As [`Emitter::emit`], on the default stream.
    #[inline(always)]
    pub fn emit(&mut self, value: impl AsTuple<T>) -> Result<(), EmitError> {
        self.emitter().emit_as_local(value)
    }

    /// As [`Emitter::emit_direct`], on the default stream.
    pub fn emit_direct(&mut self, task: TaskId, value: impl AsTuple<T>) -> Result<(), EmitError> {
        self.emitter().emit_direct(task, value)
    }

    /// An emitter for another stream, whose tuples belong to this message.
    pub fn to<U: Tuple>(&mut self, stream: StreamId<U>) -> Result<Emitter<'_, U>, EmitError> {
        self.emitter().into_stream(stream)
    }

    /// An emitter for the default stream, whose tuples belong to this message.
    #[inline]
    pub fn emitter(&mut self) -> Emitter<'_, T> {
        let children = &self.edges;
        let anchoring = self.id.map_or(Anchoring::None, |root| Anchoring::Tree { root, children });
        self.emitter.with(anchoring)
    }

    /// Completes the message. `id` comes back in `ack` or `fail`; in `ack` if no task got a tuple.
    #[inline(always)]
    pub fn commit(self, id: Id) {
        self.roots.commit(self.id, self.edges.get(), id);
    }
}
