//! What all workers must agree on, beyond the topology in the handshake.

use crate::engine::plan::Cluster;
use crate::engine::run::RunState;
use crate::engine::tuple::KeyHasher;

const NAMES: [&str; 4] = ["number of workers", "acks setting", "credit_bytes", "task placement"];

/// One number for each of [`NAMES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SharedSettings(pub(super) [[u8; 8]; NAMES.len()]);

impl SharedSettings {
    pub(super) fn new(run: &RunState, cluster: &Cluster) -> Self {
        let mut placement = KeyHasher::default();
        run.placement.hash(&mut placement);
        let (workers, acks) = (cluster.addresses.len() as u64, run.config.acks.into());
        Self([workers, acks, cluster.credit_bytes, placement.finish()].map(u64::to_le_bytes))
    }

    /// Names the first setting on which a peer differs.
    pub(super) fn difference(self, theirs: Self) -> Option<String> {
        let index = self.0.iter().zip(theirs.0).position(|(ours, theirs)| *ours != theirs)?;
        let [here, there] = [self, theirs].map(|it| u64::from_le_bytes(it.0[index]));
        Some(format!("its {} differs: {there} there, {here} here", NAMES[index]))
    }
}
