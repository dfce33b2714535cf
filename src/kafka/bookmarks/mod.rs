//! A spout's saved offsets, in a store or in a consumer group.

mod group;
mod store;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::cluster::Cluster;
use super::position::Position;
use super::start::Stored;
use super::{KafkaError, Progress};
use crate::engine::component::TaskContext;
use crate::io::store::{FileStore, MemoryStore, Store};

/// For each partition, the next record to read.
pub(super) type Offsets = BTreeMap<i32, Position>;

/// Both calls block. They may run at the same time, for different partitions.
pub(super) trait Bookmarks: Send + Sync {
    /// Shuts out the partition's last reader, and returns what it had saved.
    fn claim(&self, partition: i32) -> Result<Option<Stored>, KafkaError>;

    /// Saves offsets of claimed partitions, unless one of them has been claimed by another since.
    fn save(&self, offsets: &Offsets) -> Result<(), KafkaError>;

    /// How often offsets must be saved even if they have not changed, where they would expire.
    fn renewal_interval(&self) -> Option<Duration> {
        None
    }
}

/// Who is reading.
#[derive(Clone)]
pub(super) struct Identity {
    pub(super) spout_id: String,
    pub(super) topology_name: String,
    pub(super) deployment: String,
}

pub(super) fn open(
    progress: &Progress,
    identity: Identity,
    cluster: Arc<Cluster>,
    task: &TaskContext,
) -> Result<Arc<dyn Bookmarks>, KafkaError> {
    let store: Arc<dyn Store> = match progress {
        Progress::ConsumerGroup => return Ok(Arc::new(group::InGroup::new(identity, cluster))),
        Progress::File(dir) => Arc::new(FileStore::open(dir)?),
        Progress::ZooKeeper(zookeeper) => zookeeper.open()?,
        Progress::Memory => Arc::new(MemoryStore::new()),
        Progress::Store(store) => store.clone(),
    };
    // Whoever chose memory means to start afresh anywhere.
    if !matches!(progress, Progress::Memory) {
        task.check_store(&*store)?;
    }
    Ok(Arc::new(store::InStore::new(store, identity, cluster)))
}

impl Identity {
    fn taken_over(&self, cluster: &Cluster, partition: i32) -> KafkaError {
        let (id, topic) = (self.spout_id.clone(), cluster.config().topic.clone());
        KafkaError::TakenOver { id, topic, partition }
    }
}
