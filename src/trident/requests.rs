//! DRPC calls as batches, which have no master and are never replayed.

use std::collections::BTreeSet;

use super::Batch;
use super::batch::{Announcer, Step};
use crate::engine::base::Failure;
use crate::engine::component::{Component, FailReason, Next, Spout, SpoutEmitter, TaskContext};
use crate::storm::drpc::{CallId, DrpcSpout};

/// Emits each call's argument as a batch whose transaction id is the call's, which rises.
pub(super) struct RequestBatches {
    calls: DrpcSpout,
    announcer: Announcer,
    in_flight: BTreeSet<CallId>,
}

impl RequestBatches {
    pub(super) fn new(calls: DrpcSpout) -> Self {
        Self { calls, announcer: Announcer::new(), in_flight: BTreeSet::new() }
    }
}

impl Component for RequestBatches {
    type Output = String;

    fn open(&mut self, context: &TaskContext) -> Result<(), Failure> {
        self.calls.open(context)
    }

    fn close(&mut self, context: &TaskContext) -> Result<(), Failure> {
        self.calls.close(context)
    }
}

impl Spout for RequestBatches {
    type Id = CallId;

    fn next(&mut self, out: &mut SpoutEmitter<String, CallId>) -> Result<Next, Failure> {
        let Some((id, args)) = self.calls.take_call() else { return Ok(Next::Idle) };
        self.in_flight.insert(id);
        self.announcer.oldest_txid = self.in_flight.first().unwrap_or(&id).0;
        let (batch, mut root) = (Batch { txid: id.0, epoch: 0, attempt: 0 }, out.root());
        let mut emit = || {
            self.announcer.announce(batch, Step::Open, &mut root.emitter())?;
            root.emit(args.as_str())?;
            self.announcer.announce(batch, Step::End, &mut root.emitter())
        };
        match emit() {
            Ok(()) => root.commit(id),
            Err(_) => self.fail(id, FailReason::Failed),
        }
        Ok(Next::Emitted)
    }

    fn ack(&mut self, id: CallId) {
        self.in_flight.remove(&id);
    }

    fn fail(&mut self, id: CallId, reason: FailReason) {
        self.in_flight.remove(&id);
        self.calls.fail(id, reason);
    }
}
