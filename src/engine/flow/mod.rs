//! How bytes get from one task to another: frames, over links, to inlets.
//!
//! Each executor has one [`Outbox`], with one link for every task that its own tasks send to. The
//! other end of that link is one of the receiving task's [`Inlet`]s.

mod bell;
mod frame;
mod growth;
mod inlet;
mod link;
mod outbox;
mod spill;

pub(crate) use bell::{Bell, TaskWaker};
pub(crate) use frame::{Cursor, Frame, FrameHeader, Kind, Layout, Record};
pub(crate) use growth::{Junction, RingBudget};
pub(crate) use inlet::{Inlet, Taken};
pub(crate) use outbox::{LinkId, Outbox};
