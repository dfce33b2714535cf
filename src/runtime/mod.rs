//! Running a topology: executors step tasks, and tasks call components.

mod bolt_role;
mod collector;
mod control;
mod cores;
mod dispatch;
mod executor;
mod launch;
mod placement;
mod rings;
mod role;
mod route;
mod spout_role;
mod state;
mod task;
mod wiring;

pub(crate) use bolt_role::BoltRole;
pub(crate) use collector::Collector;
pub use control::{Control, Running, Stepper};
pub use dispatch::Accepts;
pub(crate) use dispatch::{ConsumeFn, consume};
pub(crate) use executor::Executor;
pub(crate) use launch::{start, start_stepped};
pub(crate) use role::{Factory, Role};
pub(crate) use spout_role::SpoutRole;
pub(crate) use state::{Clock, Mode, RunState};
pub(crate) use wiring::wire;
