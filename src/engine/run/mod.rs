//! What the executors of one run and its host share.

mod state;

pub(crate) use state::{Clock, Mode, RunState};
