//! The bolt around a spout's emitter.

use std::collections::BTreeMap;

use super::{BatchEmitter, TridentSpout};
use crate::engine::base::Failure;
use crate::engine::component::{BasicBolt, Component, Emitter, TaskContext};
use crate::engine::tuple::Input;
use crate::trident::Batch;
use crate::trident::batch::{Announcer, Commit, Start, Step, Success};
use crate::trident::progress::Codec;

pub(in crate::trident) struct EmitterBolt<S: TridentSpout> {
    emitter: S::Emitter,
    codec: Codec,
    announcer: Announcer,
    /// The last attempt at each transaction in flight, if it was emitted in full.
    emitted: BTreeMap<u64, Batch>,
}

impl<S: TridentSpout> EmitterBolt<S> {
    pub(in crate::trident) fn new(emitter: S::Emitter) -> Self {
        let codec = Codec::of::<S::Metadata>();
        Self { emitter, codec, announcer: Announcer::new(), emitted: BTreeMap::new() }
    }
}

impl<S: TridentSpout> Component for EmitterBolt<S> {
    type Output = S::Output;

    fn close(&mut self, _: &TaskContext) -> Result<(), Failure> {
        self.emitter.close()
    }
}

impl<S: TridentSpout> BasicBolt<Start> for EmitterBolt<S> {
    fn execute(
        &mut self,
        start: Input<Start>,
        out: &mut Emitter<S::Output>,
    ) -> Result<(), Failure> {
        let (batch, oldest_txid) = (Batch::from(&start.batch), start.oldest_txid.to_native());
        let metadata = self.codec.decode("metadata", &start.metadata).map_err(Failure::fatal)?;
        self.emitted.retain(|txid, _| (oldest_txid..batch.txid).contains(txid));
        self.announcer.oldest_txid = oldest_txid;
        self.announcer.announce(batch, Step::Open, out)?;
        self.emitter.emit_batch(batch, metadata, out).inspect_err(|failure| {
            tracing::warn!(task = ?out.context(), %batch, %failure, "failing a batch");
        })?;
        self.emitted.insert(batch.txid, batch);
        Ok(self.announcer.announce(batch, Step::End, out)?)
    }
}

impl<S: TridentSpout> BasicBolt<Commit> for EmitterBolt<S> {
    fn execute(
        &mut self,
        commit: Input<Commit>,
        _: &mut Emitter<S::Output>,
    ) -> Result<(), Failure> {
        let batch = Batch::from(&commit.0);
        if self.emitted.get(&batch.txid) != Some(&batch) {
            return Err(Failure::new(format!("this task did not emit {batch}")));
        }
        self.emitter.commit(batch)
    }
}

impl<S: TridentSpout> BasicBolt<Success> for EmitterBolt<S> {
    fn execute(&mut self, done: Input<Success>, _: &mut Emitter<S::Output>) -> Result<(), Failure> {
        self.emitter.success(Batch::from(&done.0)).map_err(Failure::fatal)
    }
}
