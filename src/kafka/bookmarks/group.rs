use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};
use serde::{Deserialize, Serialize};

use super::{Bookmarks, Identity, Offsets};
use crate::engine::base::lock;
use crate::kafka::KafkaError;
use crate::kafka::cluster::{Cluster, partition_list, position_list};
use crate::kafka::position::{Position, TopicId};
use crate::kafka::start::Stored;

const VERSION: u32 = 1;
/// A group without members loses an offset `offsets.retention.minutes` after its last commit, and that
/// can be as little as one minute.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(15);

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
    /// Counts the partition's owners. The leader epoch has a place in the commit itself.
    epoch: u64,
    #[serde(rename = "topicId", skip_serializing_if = "Option::is_none")]
    topic_id: Option<TopicId>,
}

impl InGroup {
    pub(super) fn new(identity: Identity, cluster: Arc<Cluster>) -> Self {
        Self { identity, cluster, epochs: Mutex::default() }
    }

    fn read(
        &self,
        partitions: impl IntoIterator<Item = i32>,
    ) -> Result<BTreeMap<i32, (Position, Tag)>, KafkaError> {
        let config = self.cluster.config();
        let connection = self.cluster.connection()?;
        let question =
            partition_list(&config.topic, partitions.into_iter().map(|id| (id, Offset::Invalid)));
        let answer = connection.client.committed_offsets(question, config.socket_timeout);
        let answer = answer.map_err(|error| connection.unavailable(error))?;
        let positions = connection.positions(&answer)?;
        let commits = answer.elements().into_iter().filter_map(|commit| {
            let mut position = *positions.get(&commit.partition())?;
            let tag: Tag = serde_json::from_str(commit.metadata()).unwrap_or_default();
            position.lineage.topic_id = tag.topic_id;
            Some((commit.partition(), (position, tag)))
        });
        Ok(commits.collect())
    }

    fn write(&self, offsets: &Offsets, epochs: &BTreeMap<i32, u64>) -> Result<(), KafkaError> {
        let connection = self.cluster.connection()?;
        let positions = Vec::from_iter(offsets.clone());
        let list = position_list(&self.cluster.config().topic, &positions);
        for (mut commit, (partition, position)) in list.elements().into_iter().zip(positions) {
            let tag = Tag {
                version: VERSION,
                deployment: Some(self.identity.deployment.clone()),
                epoch: epochs[&partition],
                topic_id: position.lineage.topic_id,
            };
            commit.set_metadata(serde_json::to_string(&tag).expect("a tag always serializes"));
        }
        connection.client.commit(&list, CommitMode::Sync).map_err(|it| connection.unavailable(it))
    }
}

impl Bookmarks for InGroup {
    fn claim(&self, partition: i32) -> Result<Option<Stored>, KafkaError> {
        let Some((position, tag)) = self.read([partition])?.remove(&partition) else {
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
        Ok(Some(Stored { position, by_this_deployment }))
    }

    fn save(&self, offsets: &Offsets) -> Result<(), KafkaError> {
        let epochs = lock(&self.epochs).clone();
        for (partition, (_, tag)) in self.read(offsets.keys().copied())? {
            if epochs.get(&partition).is_some_and(|&ours| tag.epoch > ours) {
                return Err(self.identity.taken_over(&self.cluster, partition));
            }
        }
        self.write(offsets, &epochs)
    }

    fn renewal_interval(&self) -> Option<Duration> {
        Some(RENEWAL_INTERVAL)
    }
}
