//! The spout that calls enter a topology by, and the bolt that results leave it by.

use std::task::Waker;

use super::{Drpc, DrpcError};
use crate::engine::base::Failure;
use crate::engine::component::{
    BasicBolt, Component, Emitter, FailReason, Next, Spout, SpoutEmitter, TaskContext,
};
use crate::engine::tuple::Input;

/// Names a call, as Storm's return info does. Pass it along to the [`Reply`].
#[microburst_macros::tuple(derive(Debug))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub(crate) u64);

impl From<&ArchivedCallId> for CallId {
    fn from(id: &ArchivedCallId) -> Self {
        Self(id.0.to_native())
    }
}

/// What a [`DrpcSpout`] emits.
#[microburst_macros::tuple(derive(Debug))]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The call.
    pub id: CallId,
    /// Its argument.
    pub args: String,
}

impl ArchivedRequest {
    /// The reply to this request.
    pub fn reply(&self, result: impl Into<String>) -> Reply {
        Reply { id: CallId::from(&self.id), result: result.into() }
    }
}

/// What [`ReturnResults`] takes.
#[microburst_macros::tuple(derive(Debug))]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The call.
    pub id: CallId,
    /// Its result.
    pub result: String,
}

/// Emits one function's calls. A call whose tree fails is failed, and is not replayed.
///
/// It serves the callers of its own process, so among several workers, place it and its
/// [`ReturnResults`] on theirs.
#[derive(Clone, Debug)]
pub struct DrpcSpout {
    drpc: Drpc,
    function: usize,
}

impl DrpcSpout {
    pub(super) fn new(drpc: Drpc, function: usize) -> Self {
        Self { drpc, function }
    }

    pub(crate) fn take_call(&self) -> Option<(CallId, String)> {
        self.drpc.exchange().take(self.function)
    }
}

impl Component for DrpcSpout {
    type Output = Request;

    fn open(&mut self, context: &TaskContext) -> Result<(), Failure> {
        self.drpc.exchange().add_server(self.function, context.waker().clone());
        Ok(())
    }

    fn close(&mut self, context: &TaskContext) -> Result<(), Failure> {
        let callers = self.drpc.exchange().remove_server(self.function, context.waker());
        callers.into_iter().for_each(Waker::wake);
        Ok(())
    }
}

impl Spout for DrpcSpout {
    type Id = CallId;

    fn next(&mut self, out: &mut SpoutEmitter<Request, CallId>) -> Result<Next, Failure> {
        let Some((id, args)) = self.take_call() else { return Ok(Next::Idle) };
        if out.emit_tracked(Request { id, args }, id).is_err() {
            self.fail(id, FailReason::Failed);
        }
        Ok(Next::Emitted)
    }

    fn fail(&mut self, id: CallId, reason: FailReason) {
        let error =
            if reason == FailReason::Stopped { DrpcError::Shutdown } else { DrpcError::Failed };
        self.drpc.complete(id, Err(error));
    }
}

/// Hands each result to its caller. One for a call that is over is ignored.
#[derive(Clone, Debug)]
pub struct ReturnResults(pub(super) Drpc);

impl Component for ReturnResults {
    type Output = ();
}

impl BasicBolt<Reply> for ReturnResults {
    fn execute(&mut self, reply: Input<Reply>, _: &mut Emitter<()>) -> Result<(), Failure> {
        self.0.complete(CallId::from(&reply.id), Ok(reply.result.as_str().into()));
        Ok(())
    }
}
