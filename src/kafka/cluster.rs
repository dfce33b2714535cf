//! Questions to the brokers. Each blocks for up to the socket timeout.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde::Serialize;

use super::client::{Client, Listener, config_error, consumer_settings};
use super::native;
use super::position::{Lineage, Position, TopicId};
use super::start::Log;
use super::{Hosts, KafkaConfig, KafkaError, StartOffset};
use crate::engine::base::lock;

/// The process's connections, by their topic and settings.
static CONNECTIONS: Mutex<BTreeMap<(String, Settings), Weak<Connection>>> =
    Mutex::new(BTreeMap::new());

type Settings = BTreeMap<String, String>;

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
///
/// Tasks with the same settings share one, since each costs threads and descriptors for every broker.
pub(crate) struct Connection {
    pub(crate) client: Client,
    pub(crate) brokers: Vec<String>,
    pub(crate) topic: String,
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
        let connection = Connection::shared(&settings, brokers, &self.config.topic)?;
        // Closing a client can be slow, so the old one is dropped after the lock is.
        let _old = lock(&self.connection).replace(connection.clone());
        Ok(connection)
    }

    /// Asks for the topic's partitions, each with its leader if it has one.
    pub(crate) fn partitions(&self) -> Result<BTreeMap<i32, Option<Broker>>, KafkaError> {
        let KafkaConfig { topic, socket_timeout, .. } = &self.config;
        let connection = self.connection()?;
        let metadata = connection.client.fetch_metadata(Some(topic), *socket_timeout);
        let metadata = metadata.map_err(|error| connection.unavailable(error))?;
        connection.drain_events();
        connection.client.context().forget_complaint();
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

    pub(crate) fn topic_id(&self) -> Result<Option<TopicId>, KafkaError> {
        let connection = self.connection()?;
        native::topic_id(&connection.client, &self.config.topic, self.config.socket_timeout)
            .map_err(|error| connection.unavailable(error))
    }

    /// Asks for the extent of each partition's log, and the offset of `start` in it.
    pub(crate) fn logs(
        &self,
        partitions: &[i32],
        start: StartOffset,
    ) -> Result<BTreeMap<i32, Log>, KafkaError> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let KafkaConfig { topic, socket_timeout, .. } = &self.config;
        let connection = self.connection()?;
        let question = |at| partition_list(topic, partitions.iter().map(|&id| (id, at)));
        let ask = |at| {
            let answer = connection.client.offsets_for_times(question(at), *socket_timeout);
            connection.positions(&answer.map_err(|error| connection.unavailable(error))?)
        };

        // The id comes first, so that if the topic is replaced meanwhile the next look shows it. And in
        // this order, a log that moves cannot put the offsets out of order.
        let topic_id = self.topic_id()?;
        let earliest = ask(Offset::Beginning)?;
        let starts = match start {
            StartOffset::Earliest => earliest.clone(),
            StartOffset::Latest => BTreeMap::new(),
            StartOffset::TimestampMillis(time) => ask(Offset::Offset(time))?,
        };
        let stable = ask(Offset::End)?;
        let ends =
            native::high_watermarks(&connection.client, &question(Offset::End), *socket_timeout)
                .map_err(|error| connection.unavailable(error))?;

        let log = |partition: &i32| {
            let stable = stable.get(partition)?;
            let log = Log {
                lineage: Lineage { topic_id, ..stable.lineage },
                offsets: earliest.get(partition)?.offset..stable.offset,
                high_watermark: stable.offset.max(*ends.get(partition)?),
                start: starts.get(partition).unwrap_or(stable).offset,
            };
            Some((*partition, log))
        };
        let logs: Option<_> = partitions.iter().map(log).collect();
        logs.ok_or_else(|| connection.unavailable("the broker gave no offset"))
    }
}

impl Connection {
    fn shared(
        settings: &ClientConfig,
        brokers: Vec<String>,
        topic: &str,
    ) -> Result<Arc<Self>, KafkaError> {
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let key = (topic.to_owned(), settings.config_map().into_iter().map(owned).collect());
        let mut connections = lock(&CONNECTIONS);
        if let Some(connection) = connections.get(&key).and_then(Weak::upgrade) {
            return Ok(connection);
        }
        let client = settings.create_with_context(Listener::default()).map_err(config_error)?;
        let connection = Arc::new(Self { client, brokers, topic: topic.to_owned() });
        connections.retain(|_, it| it.strong_count() > 0);
        connections.insert(key, Arc::downgrade(&connection));
        Ok(connection)
    }

    /// The offsets and leader epochs in a broker's answer, for the partitions that have one.
    pub(crate) fn positions(
        &self,
        answer: &TopicPartitionList,
    ) -> Result<BTreeMap<i32, Position>, KafkaError> {
        let mut positions = BTreeMap::new();
        for (index, element) in answer.elements().iter().enumerate() {
            element.error().map_err(|error| self.unavailable(error))?;
            if let Some(offset) = number(element.offset()) {
                let position =
                    Position::default().moved(offset, native::leader_epoch(answer, index));
                positions.insert(element.partition(), position);
            }
        }
        Ok(positions)
    }

    /// The error for a failed call, with its cause if librdkafka has reported one.
    pub(crate) fn unavailable(&self, error: impl ToString) -> KafkaError {
        self.drain_events();
        let cause = self.client.context().complaint().map(|cause| format!(", after: {cause}"));
        KafkaError::Unavailable {
            brokers: self.brokers.join(","),
            topic: self.topic.clone(),
            reason: error.to_string() + &cause.unwrap_or_default(),
        }
    }

    fn drain_events(&self) {
        while self.client.poll(Duration::from_millis(1)).is_some() {}
    }
}

pub(crate) fn position_list(topic: &str, positions: &[(i32, Position)]) -> TopicPartitionList {
    let offsets = positions.iter().map(|(partition, it)| (*partition, Offset::Offset(it.offset)));
    let mut list = partition_list(topic, offsets);
    for (index, (_, position)) in positions.iter().enumerate() {
        if let Some(epoch) = position.lineage.leader_epoch {
            native::set_leader_epoch(&mut list, index, epoch);
        }
    }
    list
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
