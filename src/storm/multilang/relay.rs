//! The mirror's ends: spouts that stand for Storm's other tasks, and bolts that pass tuples to Storm.

use std::sync::Arc;

use super::exchange::{Arrival, Exchange, Serial, Shared, is_tracked};
use super::wire::Emit;
use crate::engine::base::{Failure, TaskId, lock};
use crate::engine::component::{
    Bolt, Component, Drain, Emitter, FailReason, Next, Receipt, Spout, SpoutEmitter, TaskContext,
};
use crate::engine::plan::StreamId;
use crate::engine::tuple::{Input, Values};
use crate::io::json::AsJson;

/// Emits what one of Storm's tasks has sent to the hosted bolt, and gives Storm the verdicts.
pub(super) struct FromStorm {
    exchange: Shared,
    /// `None` if it sends nothing here, and only holds its task id.
    receiver: Option<TaskId>,
}

impl FromStorm {
    pub(super) fn new(exchange: &Shared, receiver: Option<TaskId>, context: &TaskContext) -> Self {
        if receiver.is_some() {
            lock(exchange).inputs.add_source(context.task_id(), context.waker().clone());
        }
        Self { exchange: Arc::clone(exchange), receiver }
    }
}

impl Component for FromStorm {
    type Output = Values;
}

impl Spout for FromStorm {
    type Id = Serial;

    fn next(&mut self, out: &mut SpoutEmitter<Values, Serial>) -> Result<Next, Failure> {
        let Some(receiver) = self.receiver else { return Ok(Next::Done) };
        let (task, mut exchange) = (out.context().task_id(), lock(&self.exchange));
        let Some(Arrival { serial, stream, values }) = exchange.inputs.pop(task) else {
            return Ok(if exchange.is_closed { Next::Done } else { Next::Idle });
        };
        let mut root = out.root();
        let emitter = root.to(StreamId::<Values>::new(&stream));
        match emitter.and_then(|mut emitter| emitter.emit_direct(receiver, values)) {
            Ok(()) => {
                root.commit(serial);
                exchange.inputs.on_emitted(task, serial);
            }
            Err(error) => {
                exchange.replies.error(format_args!("a tuple from task {task} failed: {error}"));
                drop(exchange);
                self.fail(serial, FailReason::Failed);
            }
        }
        Ok(Next::Emitted)
    }

    fn ack(&mut self, serial: Serial) {
        let Exchange { inputs, replies, .. } = &mut *lock(&self.exchange);
        inputs.settle(serial).inspect(|id| replies.ack(id));
    }

    fn fail(&mut self, serial: Serial, _: FailReason) {
        let Exchange { inputs, replies, .. } = &mut *lock(&self.exchange);
        inputs.settle(serial).inspect(|id| replies.fail(id));
    }

    fn drain(&mut self) -> Drain {
        Drain::UntilDone
    }
}

/// Passes the hosted component's tuples to Storm.
#[derive(Clone)]
pub(super) struct ToStorm {
    pub(super) exchange: Shared,
    /// It stands for the task that the tuples are addressed to.
    pub(super) is_direct: bool,
    /// The tuples are a spout's, so each tracked one becomes a message of Storm's.
    pub(super) starts_trees: bool,
    pub(super) messages: u64,
}

impl Component for ToStorm {
    type Output = Values;
}

impl Bolt<Values> for ToStorm {
    fn execute(
        &mut self,
        input: Input<Values>,
        receipt: Receipt,
        out: &mut Emitter<Values>,
    ) -> Result<(), Failure> {
        let Exchange { inputs, replies, in_flight, is_closed, .. } = &mut *lock(&self.exchange);
        let task = out.context().task_id();
        let id = (self.starts_trees && is_tracked(&receipt)).then(|| {
            self.messages += 1;
            format!("{task}-{}", self.messages)
        });
        if *is_closed && id.is_some() {
            receipt.fail();
            return Ok(());
        }
        let emit = Emit {
            stream: out.source().map_or("", |source| source.stream),
            tuple: AsJson(&input[..]),
            task: self.is_direct.then_some(task.into()),
            anchors: inputs.ancestors(&receipt),
            id: id.as_deref(),
            need_task_ids: false,
        };
        if let Err(error) = replies.emit(&emit) {
            let failure = format!("a tuple on stream `{}` cannot be sent: {error}", emit.stream);
            replies.error(&failure);
            return Err(Failure::new(failure));
        }
        match id {
            Some(id) => drop(in_flight.insert(id, receipt.detach())),
            None => receipt.ack(),
        }
        Ok(())
    }
}
