use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::{millis, require};
use crate::io::store::Store;
use crate::kafka::KafkaError;

/// Where a spout keeps its progress.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Progress {
    /// A [`FileStore`](crate::store::FileStore) in this folder. One process at a time can use it.
    File(PathBuf),
    /// ZooKeeper, where and as Storm keeps it. Needs the feature `zookeeper`.
    #[serde(rename = "zookeeper")]
    ZooKeeper(ZkProgress),
    /// The offsets of the Kafka consumer group that the spout's id, or the property `group.id`, names.
    ConsumerGroup,
    /// Nowhere: the task forgets its progress when it ends.
    Memory,
    /// Any store. Not available in TOML.
    #[serde(skip)]
    Store(Arc<dyn Store>),
}

/// Storm's `zkServers`, `zkPort` and `zkRoot`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default = "ZkProgress::blank", deny_unknown_fields)]
#[non_exhaustive]
pub struct ZkProgress {
    /// Each as `HOST`, or as `HOST:PORT` to override `port`.
    pub servers: Vec<String>,
    /// Default: 2181.
    pub port: u16,
    /// The path under which each spout id has its node. Default: the root.
    pub root: String,
    /// About how long a request waits for a server. Default: 10 s.
    #[serde(rename = "session_timeout_ms", deserialize_with = "millis")]
    pub session_timeout: Duration,
}

impl ZkProgress {
    /// Progress under `root` on `servers`.
    pub fn new(
        servers: impl IntoIterator<Item = impl Into<String>>,
        root: impl Into<String>,
    ) -> Self {
        Self {
            servers: servers.into_iter().map(Into::into).collect(),
            port: 2181,
            root: root.into(),
            session_timeout: Duration::from_secs(10),
        }
    }

    fn blank() -> Self {
        Self::new([""; 0], "")
    }

    #[cfg(feature = "zookeeper")]
    pub(in crate::kafka) fn open(&self) -> Result<Arc<dyn Store>, KafkaError> {
        let address = |server: &String| match server.contains(':') && !server.ends_with(']') {
            true => server.clone(),
            false => format!("{server}:{}", self.port),
        };
        let servers = self.servers.iter().map(address).collect::<Vec<_>>().join(",");
        let open = crate::io::store::ZooKeeperStore::with_session_timeout;
        Ok(Arc::new(open(&servers, &self.root, self.session_timeout)?))
    }

    #[cfg(not(feature = "zookeeper"))]
    pub(in crate::kafka) fn open(&self) -> Result<Arc<dyn Store>, KafkaError> {
        Err(super::no_zookeeper("progress"))
    }
}

impl Progress {
    pub(super) fn validate(&self) -> Result<(), KafkaError> {
        match self {
            Self::File(dir) => require(!dir.as_os_str().is_empty(), "`progress` names no folder"),
            Self::ZooKeeper(zookeeper) => {
                require(!zookeeper.servers.is_empty(), "`progress` names no ZooKeeper server")?;
                // Opening only checks the settings: the store connects on first use.
                zookeeper.open().map(drop)
            }
            Self::ConsumerGroup | Self::Memory | Self::Store(_) => Ok(()),
        }
    }
}
