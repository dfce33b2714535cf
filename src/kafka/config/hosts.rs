use serde::Deserialize;

use super::{no_zookeeper, require};
use crate::kafka::KafkaError;

/// How brokers are found. Either way, partitions are followed from leader to leader.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Hosts {
    /// From a list.
    Static(StaticHosts),
    /// From ZooKeeper. Needs the feature `zookeeper`.
    ZooKeeper(ZkHosts),
}

/// Brokers given by address. Any one that answers leads to the rest.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StaticHosts {
    /// Each as `HOST:PORT`, or `HOST` for port 9092.
    pub brokers: Vec<String>,
    /// The only partitions to read. Default: all, including those added later.
    pub partitions: Option<Vec<i32>>,
}

/// Brokers that register themselves in ZooKeeper, as those without KRaft do.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ZkHosts {
    /// ZooKeeper's servers: `HOST:PORT` with commas between, and optionally a root path after them.
    pub servers: String,
    /// The node under which Kafka keeps `ids`. Default: `/brokers`.
    #[serde(default = "default_broker_path")]
    pub broker_path: String,
}

impl StaticHosts {
    /// All partitions, through these brokers.
    pub fn new(brokers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { brokers: brokers.into_iter().map(Into::into).collect(), partitions: None }
    }

    /// Reads only these partitions.
    #[must_use]
    pub fn with_partitions(mut self, partitions: impl IntoIterator<Item = i32>) -> Self {
        self.partitions = Some(partitions.into_iter().collect());
        self
    }
}

impl ZkHosts {
    /// The brokers registered under `/brokers` on `servers`.
    pub fn new(servers: impl Into<String>) -> Self {
        Self { servers: servers.into(), broker_path: default_broker_path() }
    }
}

impl From<StaticHosts> for Hosts {
    fn from(hosts: StaticHosts) -> Self {
        Self::Static(hosts)
    }
}

impl From<ZkHosts> for Hosts {
    fn from(hosts: ZkHosts) -> Self {
        Self::ZooKeeper(hosts)
    }
}

impl Hosts {
    pub(in crate::kafka) fn fixed_partitions(&self) -> Option<&[i32]> {
        match self {
            Self::Static(hosts) => hosts.partitions.as_deref(),
            Self::ZooKeeper(_) => None,
        }
    }

    pub(super) fn validate(&self) -> Result<(), KafkaError> {
        match self {
            Self::Static(StaticHosts { brokers, partitions }) => {
                validate_brokers(brokers)?;
                let usable = |list: &Vec<i32>| list.iter().min().is_some_and(|&least| least >= 0);
                require(partitions.iter().all(usable), "`partitions` is empty, or one is negative")
            }
            Self::ZooKeeper(_) if !cfg!(feature = "zookeeper") => Err(no_zookeeper("hosts")),
            Self::ZooKeeper(hosts) => {
                require(!hosts.servers.is_empty(), "`hosts` names no ZooKeeper server")?;
                require(hosts.broker_path.starts_with('/'), "`broker_path` must start with `/`")
            }
        }
    }
}

pub(super) fn validate_brokers(brokers: &[String]) -> Result<(), KafkaError> {
    require(!brokers.is_empty(), "no broker is given")?;
    brokers.iter().flat_map(|list| list.split(',')).try_for_each(|broker| {
        let address = broker.rsplit("://").next().unwrap_or(broker).trim();
        let valid = match address.rsplit_once(':') {
            Some((host, port)) if !address.ends_with(']') => {
                !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0)
            }
            _ => !address.is_empty(),
        };
        require(valid, format!("the broker {broker:?} is not HOST or HOST:PORT"))
    })
}

fn default_broker_path() -> String {
    "/brokers".to_owned()
}
