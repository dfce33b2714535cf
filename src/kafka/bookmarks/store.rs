use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::{Bookmarks, Identity, Offsets};
use crate::engine::base::lock;
use crate::io::store::{Lease, Store, StoreError, Transaction};
use crate::kafka::KafkaError;
use crate::kafka::cluster::{Broker, Cluster};
use crate::kafka::position::{Lineage, Position};
use crate::kafka::start::Stored;

const VERSION: u32 = 1;

/// Offsets under Storm's keys and in Storm's JSON, so that either can resume from the other.
pub(super) struct InStore {
    store: Arc<dyn Store>,
    identity: Identity,
    cluster: Arc<Cluster>,
    leases: Mutex<BTreeMap<i32, Lease>>,
}

#[derive(Deserialize, Serialize)]
struct Bookmark {
    /// Storm neither writes this nor minds it.
    version: Option<u32>,
    topology: Option<Topology>,
    offset: i64,
    partition: Option<i32>,
    #[serde(skip_deserializing)]
    broker: Option<Broker>,
    topic: Option<String>,
    /// Storm and our first release do not mind this either, and leave it out when they next save.
    #[serde(flatten)]
    lineage: Lineage,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Topology {
    id: String,
    name: String,
}

impl InStore {
    pub(super) fn new(store: Arc<dyn Store>, identity: Identity, cluster: Arc<Cluster>) -> Self {
        Self { store, identity, cluster, leases: Mutex::default() }
    }

    fn key(&self, partition: i32) -> String {
        format!("{}/partition_{partition}", self.identity.spout_id)
    }

    fn read(&self, partition: i32) -> Result<Option<Stored>, KafkaError> {
        let key = self.key(partition);
        let stored = self.store.get(&key)?.map(|json| self.decode(&json)).transpose();
        stored.map_err(|reason| KafkaError::UnreadableProgress { key, reason })
    }

    fn decode(&self, json: &[u8]) -> Result<Stored, String> {
        let Bookmark { version, topology, offset, topic, lineage, .. } =
            serde_json::from_slice(json).map_err(|error| error.to_string())?;
        let expected = &self.cluster.config().topic;
        if let Some(version) = version.filter(|&version| version != VERSION) {
            Err(format!("it has version {version}, and this release reads {VERSION}"))
        } else if let Some(topic) = topic.filter(|topic| topic != expected) {
            Err(format!("it is for topic `{topic}`, not `{expected}`; give each topic its own id"))
        } else if offset < 0 {
            Err(format!("its offset is {offset}"))
        } else {
            let by_this_deployment = topology.is_some_and(|it| it.id == self.identity.deployment);
            Ok(Stored { position: Position { offset, lineage }, by_this_deployment })
        }
    }

    fn encode(&self, partition: i32, Position { offset, lineage }: Position) -> Vec<u8> {
        let Identity { deployment, topology_name, .. } = &self.identity;
        let bookmark = Bookmark {
            version: Some(VERSION),
            topology: Some(Topology { id: deployment.clone(), name: topology_name.clone() }),
            offset,
            partition: Some(partition),
            broker: self.cluster.leader(partition),
            topic: Some(self.cluster.config().topic.clone()),
            lineage,
        };
        serde_json::to_vec(&bookmark).expect("strings and integers always serialize")
    }
}

impl Bookmarks for InStore {
    fn claim(&self, partition: i32) -> Result<Option<Stored>, KafkaError> {
        // A spout that cannot use this progress must not shut out one that can.
        self.read(partition)?;
        let owner = format!("{}/owners/partition_{partition}", self.identity.spout_id);
        let lease = Lease::claim(&*self.store, &owner)?;
        lock(&self.leases).insert(partition, lease);
        self.read(partition)
    }

    fn save(&self, offsets: &Offsets) -> Result<(), KafkaError> {
        let leases = lock(&self.leases).clone();
        let transaction =
            offsets.iter().fold(Transaction::new(), |all, (&partition, &position)| {
                all.under(&leases[&partition])
                    .put(self.key(partition), self.encode(partition, position))
            });
        self.store.commit(&transaction).map_err(|error| {
            let fenced =
                |lease: &Lease| matches!(&error, StoreError::Fenced { key } if key == lease.key());
            match leases.iter().find(|(_, lease)| fenced(lease)) {
                Some((&partition, _)) => self.identity.taken_over(&self.cluster, partition),
                None => error.into(),
            }
        })
    }
}
