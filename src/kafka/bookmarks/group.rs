use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::{Bookmarks, Identity, Offsets};
use crate::engine::base::lock;
use crate::kafka::KafkaError;
use crate::kafka::cluster::{Cluster, number, partition_list};
use crate::kafka::start::Stored;

const VERSION: u32 = 1;

/// Offsets in a Kafka consumer group, where lag monitors look for them.
///
/// Kafka has no conditional commit. Each commit carries an epoch, and a save first checks that no
/// higher one is there; a writer that is frozen between that check and its commit can still set an
/// offset back until the new owner's next save. That repeats records, and never loses any.
pub(super) struct InGroup {
    identity: Identity,
    cluster: Arc<Cluster>,
    epochs: Mutex<BTreeMap<i32, u64>>,
}

/// A commit's metadata. Any that does not parse was written by another kind of consumer.
#[derive(Default, Deserialize, Serialize)]
struct Tag {
    version: u32,
    #[serde(rename = "topologyId")]
    deployment: Option<String>,
    epoch: u64,
}

impl InGroup {
    pub(super) fn new(identity: Identity, cluster: Arc<Cluster>) -> Self {
        Self { identity, cluster, epochs: Mutex::default() }
    }

    fn read(
        &self,
        partitions: impl IntoIterator<Item = i32>,
    ) -> Result<BTreeMap<i32, (i64, Tag)>, KafkaError> {
        let config = self.cluster.config();
        let connection = self.cluster.connection()?;
        let question =
            partition_list(&config.topic, partitions.into_iter().map(|id| (id, Offset::Invalid)));
        let answer = connection.client.committed_offsets(question, config.socket_timeout);
        let mut commits = BTreeMap::new();
        for commit in answer.map_err(|error| connection.unavailable(error))?.elements() {
            commit.error().map_err(|error| connection.unavailable(error))?;
            if let Some(offset) = number(commit.offset()) {
                let tag = serde_json::from_str(commit.metadata()).unwrap_or_default();
                commits.insert(commit.partition(), (offset, tag));
            }
        }
        Ok(commits)
    }

    fn write(&self, commits: impl IntoIterator<Item = (i32, i64, Tag)>) -> Result<(), KafkaError> {
        let connection = self.cluster.connection()?;
        let mut list = TopicPartitionList::new();
        for (partition, offset, tag) in commits {
            let mut commit = list.add_partition(&self.cluster.config().topic, partition);
            commit.set_offset(Offset::Offset(offset)).map_err(|it| connection.unavailable(it))?;
            commit.set_metadata(serde_json::to_string(&tag).expect("a tag always serializes"));
        }
        connection.client.commit(&list, CommitMode::Sync).map_err(|it| connection.unavailable(it))
    }
}

impl Bookmarks for InGroup {
    fn claim(&self, partition: i32) -> Result<Option<Stored>, KafkaError> {
        let Some((offset, tag)) = self.read([partition])?.remove(&partition) else {
            lock(&self.epochs).insert(partition, 1);
            return Ok(None);
        };
        if tag.version > VERSION {
            return Err(KafkaError::UnreadableProgress {
                key: format!("{}/partition_{partition}", self.identity.spout_id),
                reason: format!("it has version {}, and this release reads {VERSION}", tag.version),
            });
        }
        // The epoch takes effect with the first save, which comes before any reading.
        lock(&self.epochs).insert(partition, tag.epoch.saturating_add(1));
        let by_this_deployment = tag.deployment.as_ref() == Some(&self.identity.deployment);
        Ok(Some(Stored { offset, by_this_deployment }))
    }

    fn save(&self, offsets: &Offsets) -> Result<(), KafkaError> {
        let epochs = lock(&self.epochs).clone();
        for (partition, (_, tag)) in self.read(offsets.keys().copied())? {
            if epochs.get(&partition).is_some_and(|&ours| tag.epoch > ours) {
                return Err(self.identity.taken_over(&self.cluster, partition));
            }
        }
        self.write(offsets.iter().map(|(&partition, &offset)| {
            let deployment = Some(self.identity.deployment.clone());
            (partition, offset, Tag { version: VERSION, deployment, epoch: epochs[&partition] })
        }))
    }
}
