//! What a task sees of its component, whatever its type.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::engine::ack::{Anchoring, Mailbox};
use crate::engine::base::{Failure, lock};
use crate::engine::component::{Collector, Component, Emitter, TaskContext};
use crate::engine::flow::{Cursor, Frame, Inlet, Kind, LinkId, Outbox};
use crate::engine::run::Mode;

/// What sets a spout's turns apart from a bolt's.
pub(crate) trait Role {
    fn component(&mut self) -> &mut dyn AnyComponent;

    /// Takes input and calls the component. Says whether the task has reached its end.
    fn work(&mut self, inlets: &mut [Inlet], turn: &mut Turn) -> Result<bool, Failure>;

    /// When, after its turn at `now`, it needs another even if nothing arrives.
    fn timer(&self, now: Instant) -> Option<Instant>;

    /// A hook has run, and may have given the component something to do.
    fn stir(&mut self) {}

    /// The run is cut short.
    fn abandon(&mut self, _collector: &mut Collector) {}
}

#[derive(Clone, Copy)]
pub(crate) enum Hook {
    Open,
    Tick,
    Wake,
    Flush,
    Finish,
    Close,
}

/// A [`Component`] without its output type.
pub(crate) trait AnyComponent: Any {
    fn call(&mut self, hook: Hook, turn: &mut Turn) -> Result<(), Failure>;
}

impl<C: Component> AnyComponent for C {
    fn call(&mut self, hook: Hook, turn: &mut Turn) -> Result<(), Failure> {
        turn.worked = true;
        let mut out = Emitter::new(turn.collector, turn.outbox, Anchoring::None);
        match hook {
            Hook::Open => self.open(out.context()),
            Hook::Tick => self.tick(&mut out),
            Hook::Wake => self.wake(&mut out),
            Hook::Flush => self.flush(&mut out),
            Hook::Finish => self.finish(&mut out),
            Hook::Close => self.close(out.context()),
        }
    }
}

/// Executes a frame as the type of one of a bolt's inputs.
pub(crate) type ConsumeFn = fn(&mut dyn Any, &Frame, &mut Cursor, &mut Turn) -> Result<(), Failure>;

type Make = dyn FnMut(&TaskContext, &[ConsumeFn]) -> Result<Box<dyn Role>, Failure> + Send;

/// Makes a component for each of its tasks.
#[derive(Clone)]
pub(crate) struct Factory {
    make: Arc<Mutex<Make>>,
    /// One for each of the component's subscriptions in the graph, in their order. Each reads frames as its
    /// stream's type: `build` compared the type ids.
    consumers: Arc<[ConsumeFn]>,
}

impl Factory {
    pub(crate) fn new(
        make: impl FnMut(&TaskContext, &[ConsumeFn]) -> Result<Box<dyn Role>, Failure> + Send + 'static,
    ) -> Self {
        Self { make: Arc::new(Mutex::new(make)), consumers: Arc::default() }
    }

    pub(crate) fn with_consumers(self, consumers: Arc<[ConsumeFn]>) -> Self {
        Self { consumers, ..self }
    }

    pub(super) fn make(&self, context: &TaskContext) -> Result<Box<dyn Role>, Failure> {
        lock(&self.make)(context, &self.consumers)
    }
}

/// What a role works with during one turn.
pub(crate) struct Turn<'a> {
    pub(super) collector: &'a mut Collector,
    pub(super) outbox: &'a mut Outbox,
    pub(super) mailbox: &'a Arc<Mailbox>,
    links: &'a [LinkId],
    pub(super) mode: Mode,
    /// The tuples that it may still execute or ask for.
    pub(super) budget: u32,
    pub(super) worked: bool,
}

impl<'a> Turn<'a> {
    #[inline]
    pub(super) fn new(
        collector: &'a mut Collector,
        outbox: &'a mut Outbox,
        mailbox: &'a Arc<Mailbox>,
        links: &'a [LinkId],
    ) -> Self {
        Self { collector, outbox, mailbox, links, mode: Mode::Inactive, budget: 0, worked: false }
    }

    /// Books tuples that a bolt executed, of which it did not ack `unacked` on the spot.
    #[inline]
    pub(super) fn account(&mut self, executed: u32, unacked: u32) {
        self.budget -= executed;
        self.worked |= executed > 0;
        self.collector.counts.executed += u64::from(executed);
        self.collector.counts.acked += u64::from(executed - unacked);
    }

    /// Asks the tasks downstream to flush, behind all that was sent to them.
    pub(super) fn send_flush(&mut self) {
        self.worked = true;
        self.collector.forget_last_child();
        for &link in self.links {
            self.outbox.push_marker(link, Kind::Flush);
            self.collector.wait_for_spill(self.outbox, link);
        }
    }
}
