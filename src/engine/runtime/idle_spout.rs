//! What stands in for every spout under [`Cluster::idle_spouts`](crate::Cluster::idle_spouts).

use super::role::Factory;
use super::spout_role::SpoutRole;
use crate::engine::base::Failure;
use crate::engine::component::{Component, FailReason, Next, Spout, SpoutEmitter};

/// Keeps the spout's streams open until the run drains. It emits nothing, so its output type need not be theirs.
struct IdleSpout;

impl Component for IdleSpout {
    type Output = ();
}

impl Spout for IdleSpout {
    type Id = ();

    fn next(&mut self, _: &mut SpoutEmitter<(), ()>) -> Result<Next, Failure> {
        Ok(Next::Idle)
    }

    fn fail(&mut self, (): (), _: FailReason) {}
}

pub(super) fn factory() -> Factory {
    Factory::new(|context, _| Ok(Box::new(SpoutRole::new(IdleSpout, context))))
}
