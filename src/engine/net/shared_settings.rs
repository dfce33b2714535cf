//! What all workers must agree on, beyond the topology in the handshake.

use crate::engine::plan::Cluster;
use crate::engine::run::RunState;
use crate::engine::tuple::KeyHasher;

/// The bits of the second number.
const ACKS: u64 = 1;
const IDLE_SPOUTS: u64 = 2;

/// The number of workers, the switches above, `credit_bytes`, and a hash of the placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SharedSettings(pub(super) [[u8; 8]; 4]);

impl SharedSettings {
    pub(super) fn new(run: &RunState, cluster: &Cluster) -> Self {
        let mut placement = KeyHasher::default();
        run.placement.hash(&mut placement);
        let switches =
            u64::from(run.config.acks) * ACKS + u64::from(cluster.idle_spouts) * IDLE_SPOUTS;
        let workers = cluster.addresses.len() as u64;
        Self([workers, switches, cluster.credit_bytes, placement.finish()].map(u64::to_le_bytes))
    }

    fn by_name(self) -> [(&'static str, u64); 6] {
        let [workers, switches, credit_bytes, placement] = self.0.map(u64::from_le_bytes);
        [
            ("number of workers", workers),
            ("acks setting", switches & ACKS),
            ("idle_spouts setting", (switches & IDLE_SPOUTS) / IDLE_SPOUTS),
            ("setting that this release does not know", switches & !(ACKS | IDLE_SPOUTS)),
            ("credit_bytes", credit_bytes),
            ("task placement", placement),
        ]
    }

    /// Names the first setting on which a peer differs.
    pub(super) fn difference(self, theirs: Self) -> Option<String> {
        let mut pairs = self.by_name().into_iter().zip(theirs.by_name());
        let ((name, here), (_, there)) = pairs.find(|(ours, theirs)| ours != theirs)?;
        Some(format!("its {name} differs: {there} there, {here} here"))
    }
}
