//! How a component emits.

use std::marker::PhantomData;
use std::time::Instant;

use super::{Collector, Source, TaskContext};
use crate::engine::ack::{Anchoring, Anchors};
use crate::engine::base::{Failure, TaskId, impl_debug};
use crate::engine::flow::Outbox;
use crate::engine::plan::StreamId;
use crate::engine::tuple::{AsTuple, Tuple};

/// Emits tuples of type `T` on one stream.
///
/// It never blocks. What does not fit downstream waits in a spill, and the task gets no more input
/// until that has drained. Tuples leave when the task's turn ends.
///
/// ```
/// use microburst::prelude::*;
///
/// const BLANKS: StreamId<()> = StreamId::new("blanks");
///
/// fn trim(text: Input<String>, out: &mut Emitter<String>) -> Result<(), Failure> {
///     match text.trim() {
///         "" => out.to(BLANKS)?.emit(())?,
///         trimmed => out.emit(trimmed)?,
///     }
///     Ok(())
/// }
/// ```
pub struct Emitter<'a, T> {
    collector: &'a mut Collector,
    outbox: &'a mut Outbox,
    /// Its type is `T`: receivers rely on that to read without validating.
    outlet: usize,
    anchoring: Anchoring<'a>,
    _type: PhantomData<fn(T) -> T>,
}

impl_debug!(Emitter<'a, T> {});

impl<'a, T: Tuple> Emitter<'a, T> {
    /// An emitter for the default stream of a component whose `Output` is `T`.
    #[inline]
    pub(crate) fn new(
        collector: &'a mut Collector,
        outbox: &'a mut Outbox,
        anchoring: Anchoring<'a>,
    ) -> Self {
        Self { collector, outbox, outlet: 0, anchoring, _type: PhantomData }
    }

    /// Sends a tuple to each subscriber, by its grouping. On an error, nothing was sent.
    #[inline(always)]
    pub fn emit(&mut self, value: impl AsTuple<T>) -> Result<(), EmitError> {
        self.collector.emit(self.outbox, self.outlet, self.anchoring, value)
    }

    /// Sends a tuple to one task, which subscribes to this stream by direct grouping.
    pub fn emit_direct(&mut self, task: TaskId, value: impl AsTuple<T>) -> Result<(), EmitError> {
        self.collector.emit_direct(self.outbox, self.outlet, self.anchoring, task, &value)
    }

    /// An emitter for another of the component's streams, with the same anchors.
    pub fn to<U: Tuple>(&mut self, stream: StreamId<U>) -> Result<Emitter<'_, U>, EmitError> {
        Emitter::<T>::new(self.collector, self.outbox, self.anchoring).into_stream(stream)
    }

    pub(super) fn into_stream<U: Tuple>(
        self,
        id: StreamId<U>,
    ) -> Result<Emitter<'a, U>, EmitError> {
        let Self { collector, outbox, anchoring, .. } = self;
        let outlet = collector.find_outlet::<U>(id.name())?;
        Ok(Emitter { collector, outbox, outlet, anchoring, _type: PhantomData })
    }

    /// An emitter whose tuples join the trees of `parents`, in place of this one's.
    #[inline]
    pub fn anchored<'b>(&'b mut self, parents: &'b impl Anchors) -> Emitter<'b, T> {
        self.with(Anchoring::to(parents))
    }

    /// An emitter whose tuples join no tree, so that their failure replays nothing.
    #[inline]
    pub fn unanchored(&mut self) -> Emitter<'_, T> {
        self.with(Anchoring::None)
    }

    #[inline]
    pub(super) fn with<'b>(&'b mut self, anchoring: Anchoring<'b>) -> Emitter<'b, T> {
        Emitter { outlet: self.outlet, ..Emitter::new(self.collector, self.outbox, anchoring) }
    }

    /// Restarts the message timeout of the trees that this emitter is anchored to, without waiting
    /// for the turn to end.
    pub fn reset_timeout(&mut self) {
        self.collector.reset_timeout(self.outbox, self.anchoring);
    }

    /// Takes no more input, which pushes back on the tasks upstream, until [`resume`](Self::resume).
    /// The hooks `wake` and `tick` go on.
    pub fn pause(&mut self) {
        self.collector.set_paused(true);
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&mut self) {
        self.collector.set_paused(false);
    }

    /// From [`finish`](crate::Component::finish): asks for another call of it once this output has found
    /// room. A large result can then leave in parts, rather than wait in memory all at once.
    pub fn finish_later(&mut self) {
        self.collector.finishes_later = true;
    }

    /// Where the tuple being executed came from. `None` outside `execute`.
    pub fn source(&self) -> Option<Source<'_>> {
        self.collector.source()
    }

    #[inline]
    pub(crate) fn source_task(&self) -> TaskId {
        self.collector.source_task()
    }

    /// The latest failure of a tuple in this worker, with its task, for a spout to quote when it gives up.
    pub fn last_failure(&self) -> Option<String> {
        self.collector.context.run.last_failure()
    }

    /// Treats `failure` as if `execute` had returned it: it comes back only if it ends the run.
    pub(crate) fn note_failure(&mut self, failure: Failure) -> Result<(), Failure> {
        if failure.is_fatal() {
            return Err(failure);
        }
        self.collector.last_failure = Some(failure);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn may_go_on(&self) -> bool {
        !self.collector.halted
    }

    /// The task's context.
    pub fn context(&self) -> &TaskContext {
        &self.collector.context
    }

    /// When this turn began, on the run's clock. It costs nothing to ask.
    #[inline]
    pub fn now(&self) -> Instant {
        self.collector.now
    }
}

/// A tuple was not emitted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EmitError {
    /// Its archive is above [`Config::max_tuple_bytes`](crate::Config::max_tuple_bytes).
    #[error("the tuple is above the limit of {limit} bytes")]
    #[non_exhaustive]
    TooLarge {
        /// The limit.
        limit: usize,
    },
    /// An opaque field's own code failed to serialize it.
    #[error("the tuple cannot be serialized: {0}")]
    Unserializable(String),
    /// A [`Values`](crate::Values) tuple does not have one value for each of the stream's fields.
    #[error("the tuple has {values} values, and its stream {fields} fields")]
    #[non_exhaustive]
    WrongArity {
        /// The number of values.
        values: usize,
        /// The number of fields.
        fields: usize,
    },
    /// The component has not declared a stream of this name and type.
    #[error("the component declares no stream `{0}` of that type")]
    UnknownStream(String),
    /// `emit` was called on a stream whose subscribers use direct grouping.
    #[error("stream `{0}` has direct subscribers: use `emit_direct`")]
    DirectStream(String),
    /// `emit_direct` or a custom grouping named a task that is not one of its subscribers.
    #[error("task {task} does not subscribe to stream `{stream}` by {grouping} grouping")]
    #[non_exhaustive]
    NotSubscribed {
        /// The task that was named.
        task: TaskId,
        /// The stream's name.
        stream: String,
        /// `direct` or `custom`.
        grouping: &'static str,
    },
    /// It would join more than 65,535 trees.
    #[error("a tuple cannot be anchored to more than 65,535 trees")]
    TooManyAnchors,
    /// One call has emitted more than [`Config::max_spill_bytes`](crate::Config::max_spill_bytes)
    /// beyond what a receiver had room for.
    #[error("more than {limit} bytes are waiting for one receiver")]
    #[non_exhaustive]
    SpillFull {
        /// The limit.
        limit: usize,
    },
}

impl EmitError {
    /// Whether the same input would meet it again. The others depend on the user's own code.
    pub(crate) fn is_permanent(&self) -> bool {
        !matches!(self, Self::Unserializable(_) | Self::NotSubscribed { .. })
    }
}
