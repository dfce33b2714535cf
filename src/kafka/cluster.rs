//! Questions to the brokers. Each blocks for up to the socket timeout.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use serde::Serialize;

use super::client::{Client, Listener, config_error, consumer_settings};
use super::start::Log;
use super::{Hosts, KafkaConfig, KafkaError, StartOffset};
use crate::engine::base::lock;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Broker {
    pub(crate) host: String,
    pub(crate) port: i32,
}

/// The cluster that holds one topic, wherever its brokers are at present.
pub(crate) struct Cluster {
    config: KafkaConfig,
    /// The consumer group whose offsets the connection is to reach, if any.
    group: Option<String>,
    find_brokers: Box<dyn Fn() -> Result<Vec<String>, KafkaError> + Send + Sync>,
    connection: Mutex<Option<Arc<Connection>>>,
    leaders: Mutex<BTreeMap<i32, Option<Broker>>>,
}

/// A client that does not fetch. A broker answers each connection in order, so questions sent
/// beside fetches would wait for those that it holds.
pub(crate) struct Connection {
    pub(crate) client: Client,
    pub(crate) brokers: Vec<String>,
    topic: String,
}

impl Cluster {
    /// Contacts nothing yet.
    pub(crate) fn new(config: KafkaConfig, group: Option<String>) -> Self {
        let find_brokers: Box<dyn Fn() -> _ + Send + Sync> = match config.hosts.clone() {
            Hosts::Static(hosts) => Box::new(move || Ok(hosts.brokers.clone())),
            #[cfg(feature = "zookeeper")]
            Hosts::ZooKeeper(hosts) => {
                let registry = super::registry::Registry::new(&hosts, &config);
                Box::new(move || registry.brokers())
            }
            #[cfg(not(feature = "zookeeper"))]
            Hosts::ZooKeeper(_) => Box::new(|| Err(super::config::no_zookeeper("hosts"))),
        };
        Self {
            config,
            group,
            find_brokers,
            connection: Mutex::default(),
            leaders: Mutex::default(),
        }
    }

    pub(crate) fn config(&self) -> &KafkaConfig {
        &self.config
    }

    pub(crate) fn connection(&self) -> Result<Arc<Connection>, KafkaError> {
        let current = lock(&self.connection).clone();
        current.map_or_else(|| self.connect((self.find_brokers)()?), Ok)
    }

    /// Looks the brokers up again, and reconnects if there is a new one, since a client that has
    /// lost all the brokers it knew cannot learn of others. Returns whether it did.
    pub(crate) fn follow_brokers(&self) -> Result<bool, KafkaError> {
        let Some(current) = lock(&self.connection).clone() else { return Ok(false) };
        let brokers = (self.find_brokers)()?;
        let any_new = brokers.iter().any(|broker| !current.brokers.contains(broker));
        if any_new {
            self.connect(brokers)?;
        }
        Ok(any_new)
    }

    fn connect(&self, brokers: Vec<String>) -> Result<Arc<Connection>, KafkaError> {
        let mut settings = consumer_settings(&self.config);
        settings.set("bootstrap.servers", brokers.join(",")).remove("statistics.interval.ms");
        match &self.group {
            Some(group) => settings.set("group.id", group),
            None => settings.remove("group.id"),
        };
        let client = settings.create_with_context(Listener::default()).map_err(config_error)?;
        let connection = Arc::new(Connection { client, brokers, topic: self.config.topic.clone() });
        // Closing a client can be slow, so the old one is dropped after the lock is.
        let _old = lock(&self.connection).replace(connection.clone());
        Ok(connection)
    }

    /// Asks for the topic's partitions, each with its leader if it has one.
    pub(crate) fn partitions(&self) -> Result<BTreeMap<i32, Option<Broker>>, KafkaError> {
        let KafkaConfig { topic, socket_timeout, .. } = &self.config;
        let connection = self.connection()?;
        connection.drain_events();
        let earlier = connection.client.context().take_complaint();
        let metadata = connection.client.fetch_metadata(Some(topic), *socket_timeout);
        let metadata = metadata.map_err(|error| {
            connection.unavailable(earlier.unwrap_or_else(|| error.to_string()))
        })?;
        let found =
            metadata.topics().first().map(|it| (it, it.error().map(RDKafkaErrorCode::from)));
        let partitions = match found {
            Some((found, None)) => found.partitions(),
            None | Some((_, Some(RDKafkaErrorCode::UnknownTopicOrPartition))) => {
                let brokers = connection.brokers.join(",");
                return Err(KafkaError::MissingTopic { brokers, topic: topic.clone() });
            }
            Some((_, Some(code))) => return Err(connection.unavailable(code)),
        };
        let broker = |id| {
            let broker = metadata.brokers().iter().find(|broker| broker.id() == id)?;
            Some(Broker { host: broker.host().to_owned(), port: broker.port() })
        };
        let leaders: BTreeMap<_, _> =
            partitions.iter().map(|it| (it.id(), broker(it.leader()))).collect();
        lock(&self.leaders).clone_from(&leaders);
        Ok(leaders)
    }

    /// The leader as of the last call to [`partitions`](Self::partitions).
    pub(crate) fn leader(&self, partition: i32) -> Option<Broker> {
        lock(&self.leaders).get(&partition).cloned().flatten()
    }

    /// Asks for the extent of each partition's log, and the offset of `start` in it.
    pub(crate) fn logs(
        &self,
        partitions: &[i32],
        start: StartOffset,
    ) -> Result<Vec<Log>, KafkaError> {
        // In this order, a log that moves meanwhile cannot put the three out of order.
        let earliest = self.offsets(partitions, Offset::Beginning)?;
        let starts = match start {
            StartOffset::Earliest => earliest.clone(),
            StartOffset::Latest => vec![None; partitions.len()],
            StartOffset::TimestampMillis(time) => self.offsets(partitions, Offset::Offset(time))?,
        };
        let latest = self.offsets(partitions, Offset::End)?;
        let log = |index: usize| {
            let (earliest, latest) = (earliest[index]?, latest[index]?);
            Some(Log { offsets: earliest..latest, start: starts[index].unwrap_or(latest) })
        };
        match (0..partitions.len()).map(log).collect() {
            Some(logs) => Ok(logs),
            None => Err(self.connection()?.unavailable("the broker gave no offset")),
        }
    }

    fn offsets(&self, partitions: &[i32], at: Offset) -> Result<Vec<Option<i64>>, KafkaError> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let connection = self.connection()?;
        let question = partition_list(&self.config.topic, partitions.iter().map(|&id| (id, at)));
        let ask = || -> KafkaResult<_> {
            let answer =
                connection.client.offsets_for_times(question, self.config.socket_timeout)?;
            answer.elements().iter().map(|it| it.error().map(|()| number(it.offset()))).collect()
        };
        ask().map_err(|error| connection.unavailable(error))
    }
}

impl Connection {
    /// The error for a failed call, with its cause if librdkafka has reported one.
    pub(crate) fn unavailable(&self, error: impl ToString) -> KafkaError {
        self.drain_events();
        KafkaError::Unavailable {
            brokers: self.brokers.join(","),
            topic: self.topic.clone(),
            reason: self.client.context().take_complaint().unwrap_or_else(|| error.to_string()),
        }
    }

    fn drain_events(&self) {
        while self.client.poll(Duration::from_millis(1)).is_some() {}
    }
}

pub(crate) fn partition_list(
    topic: &str,
    offsets: impl IntoIterator<Item = (i32, Offset)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(topic, partition).set_offset(offset).expect("no offset is negative");
    }
    list
}

pub(crate) fn number(offset: Offset) -> Option<i64> {
    match offset {
        Offset::Offset(number) if number >= 0 => Some(number),
        _ => None,
    }
}
