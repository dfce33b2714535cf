//! A state at the end of the topology that checks the order of commits, and fails some.

use microburst::Retained;
use microburst::prelude::*;
use microburst::trident::{Batch, Kind, State};

use super::trip;
use crate::scene::{Scene, Shared};

#[derive(Clone)]
pub(super) struct Auditor {
    scene: Scene,
    fault_odds: Option<usize>,
    last_committed: Shared<u64>,
}

impl Auditor {
    pub(super) fn new(scene: &Scene, fault_odds: Option<usize>) -> Self {
        Self { scene: scene.clone(), fault_odds, last_committed: Shared::new(0) }
    }

    pub(super) fn see(
        &mut self,
        values: Vec<Retained<(u64, u64)>>,
        _: &mut Emitter<()>,
    ) -> Result<(), Failure> {
        let values = values.iter().map(|pair| (pair.0.to_native(), pair.1.to_native()));
        self.scene.note("new values", values.collect::<Vec<_>>());
        trip(&self.scene, self.fault_odds.map(|odds| odds / 4))
    }
}

impl State for Auditor {
    fn kind(&self) -> Kind {
        Kind::Opaque
    }

    fn begin_commit(&mut self, batch: Batch) -> Result<(), Failure> {
        let last = *self.last_committed.get();
        let is_in_order = (last..=last + 1).contains(&batch.txid);
        self.scene.require(is_in_order, || format!("{batch} commits after transaction {last}"));
        Ok(())
    }

    fn commit(&mut self, batch: Batch) -> Result<(), Failure> {
        self.scene.note("batch committed", batch);
        *self.last_committed.get() = batch.txid;
        Ok(())
    }

    fn may_block(&self) -> bool {
        false
    }
}
