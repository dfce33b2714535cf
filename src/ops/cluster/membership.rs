//! The keys that say who the workers are, and how they talk.

use std::time::Duration;

use microburst_transport::{self as transport, SharedMemory};

use super::WorkerError;
use super::settings::{Builder, rule};
use super::source::{Setting, Source};
use crate::engine::plan::{Cluster, LocalStores};

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a process has one")]
pub(super) enum Membership {
    Alone,
    /// A list of addresses, or a StatefulSet's names.
    Fixed(Cluster),
    /// The cluster has neither its index nor its addresses yet.
    #[cfg(feature = "zookeeper")]
    ZooKeeper(super::claim::Roster, Cluster),
}

impl Membership {
    pub(super) fn workers(&self) -> usize {
        match self {
            Self::Alone => 1,
            Self::Fixed(cluster) => cluster.addresses.len(),
            #[cfg(feature = "zookeeper")]
            Self::ZooKeeper(roster, _) => roster.workers,
        }
    }

    /// Whether it can tell which workers share its host, as it must to get cores of its own.
    pub(super) fn knows_its_neighbours(&self) -> bool {
        matches!(self, Self::Alone | Self::Fixed(_))
    }
}

/// The keys as they were given, before they are checked against each other.
pub(super) struct Keys {
    /// Everything but who the workers are.
    cluster: Cluster,
    local_stores: Option<LocalStores>,
    worker: Option<usize>,
    addresses: Option<Vec<String>>,
    stateful_set: StatefulSetKeys,
    zookeeper: ZooKeeperKeys,
    tls: TlsKeys,
}

struct StatefulSetKeys {
    pod: Option<String>,
    service: Option<String>,
    replicas: Option<u16>,
    port: Option<u16>,
}

#[cfg_attr(not(feature = "zookeeper"), expect(dead_code, reason = "they are refused by name"))]
struct ZooKeeperKeys {
    servers: Option<Vec<String>>,
    root: Option<String>,
    workers: Option<u16>,
    address: Option<String>,
    session_timeout: Option<Duration>,
}

#[cfg_attr(not(feature = "tls"), expect(dead_code, reason = "they are refused by name"))]
struct TlsKeys {
    authorities: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
    server_name: Option<String>,
}

impl Keys {
    pub(super) fn read(source: &mut Source) -> Result<Self, WorkerError> {
        let (worker, addresses) = (source.get("cluster.worker")?, source.get("cluster.addresses")?);
        let mut built = Cluster::new(0, [1]).transport(transport(source)?).drain_together();
        built.interface = source.get("cluster.listen")?;
        let cluster = Builder { source, built, validate: |it| rule(it.validate()) }
            .set("cluster.peer_timeout_ms", Cluster::peer_timeout)?
            .set("cluster.credit_bytes", Cluster::credit_bytes)?
            .set("cluster.allow_restarts", switch(Cluster::allow_restarts))?
            .set("cluster.broadcast_once", switch(Cluster::broadcast_once))?
            .set("cluster.admit_guests", switch(Cluster::admit_guests))?
            .set("cluster.idle_spouts", switch(Cluster::idle_spouts))?;
        Ok(Self {
            cluster: cluster.built,
            local_stores: source.get("cluster.local_stores")?,
            worker,
            addresses,
            stateful_set: StatefulSetKeys {
                pod: source.get("stateful_set.pod")?,
                service: source.get("stateful_set.service")?,
                replicas: source.get("stateful_set.replicas")?,
                port: source.get("stateful_set.port")?,
            },
            zookeeper: ZooKeeperKeys {
                servers: source.get("zookeeper.servers")?,
                root: source.get("zookeeper.root")?,
                workers: source.get("zookeeper.workers")?,
                address: source.get("zookeeper.address")?,
                session_timeout: source.get("zookeeper.session_timeout_ms")?,
            },
            tls: TlsKeys {
                authorities: source.get("tls.authorities")?,
                certificate: source.get("tls.certificate")?,
                key: source.get("tls.key")?,
                server_name: source.get("tls.server_name")?,
            },
        })
    }

    pub(super) fn into_membership(self, source: &Source) -> Result<Membership, WorkerError> {
        let Self { mut cluster, local_stores, worker, addresses, .. } = self;
        let list = addresses.as_ref().map(|_| "cluster.addresses");
        let list = list.or(worker.map(|_| "cluster.worker"));
        let kinds = [list, source.first_set("stateful_set"), source.first_set("zookeeper")];
        if let [first, second, ..] = kinds.into_iter().flatten().collect::<Vec<_>>()[..] {
            return Err(
                source.bad(second, format!("and `{first}` are two ways to name the workers"))
            );
        }
        self.tls.secure(&mut cluster, kinds[2].is_some(), source)?;
        // Shared memory cannot be required together with TLS.
        rule(cluster.transport.validate())
            .map_err(|rule| source.bad("cluster.shared_memory", rule))?;
        let stores = |default| local_stores.unwrap_or(default);
        match kinds {
            [Some(_), _, _] => {
                cluster.addresses = source.require("cluster.addresses", addresses)?;
                rule(cluster.validate()).map_err(|rule| source.bad("cluster.addresses", rule))?;
                cluster.worker = source.require("cluster.worker", worker)?;
                rule(cluster.validate()).map_err(|rule| source.bad("cluster.worker", rule))?;
                Ok(Membership::Fixed(cluster.local_stores(stores(LocalStores::Allow))))
            }
            [_, Some(_), _] => {
                // A pod starts before DNS has its name.
                cluster.interface.get_or_insert(std::net::Ipv4Addr::UNSPECIFIED.into());
                self.stateful_set.join(cluster.local_stores(stores(LocalStores::Warn)), source)
            }
            [_, _, Some(key)] => {
                self.zookeeper.join(cluster.local_stores(stores(LocalStores::Refuse)), key, source)
            }
            _ if cluster.admit_guests || cluster.idle_spouts => {
                let key = if cluster.admit_guests {
                    "cluster.admit_guests"
                } else {
                    "cluster.idle_spouts"
                };
                Err(source.bad(
                    key,
                    "needs a port for guests: set `cluster.addresses` and `cluster.worker`",
                ))
            }
            _ => Ok(Membership::Alone),
        }
    }
}

fn switch(turn_on: fn(Cluster) -> Cluster) -> impl FnOnce(Cluster, bool) -> Cluster {
    move |cluster, is_on| if is_on { turn_on(cluster) } else { cluster }
}

/// Timers that are shorter than the transport's own, so that a worker that is back is soon found.
fn transport(source: &mut Source) -> Result<transport::Config, WorkerError> {
    let mut built = transport::Config::default();
    built.silence_timeout = Duration::from_secs(4);
    built.handshake_timeout = Duration::from_secs(2);
    built.max_backoff = Duration::from_millis(200);
    let builder = Builder { source, built, validate: |it| rule(it.validate()) }
        .set("cluster.shared_memory", |mut config, shared_memory| {
            config.shared_memory = shared_memory;
            config
        })?
        .set("cluster.silence_timeout_ms", |mut config, timeout| {
            config.silence_timeout = timeout;
            config
        })?
        .set("cluster.connect_timeout_ms", |mut config, timeout| {
            config.handshake_timeout = timeout;
            config
        })?;
    Ok(builder.built)
}

fn count(key: &str, value: Option<u16>, source: &Source) -> Result<usize, WorkerError> {
    match source.require(key, value)? {
        0 => Err(source.bad(key, "must be above 0")),
        count => Ok(count.into()),
    }
}

impl StatefulSetKeys {
    fn join(self, mut cluster: Cluster, source: &Source) -> Result<Membership, WorkerError> {
        let pod = source.require("stateful_set.pod", self.pod)?;
        let service = source.require("stateful_set.service", self.service)?;
        let replicas = count("stateful_set.replicas", self.replicas, source)?;
        let port = count("stateful_set.port", self.port.or(Some(6700)), source)?;
        let parts = pod.rsplit_once('-').and_then(|(set, it)| Some((set, it.parse().ok()?)));
        let Some((set, ordinal)) = parts.filter(|&(_, ordinal)| ordinal < replicas) else {
            let rule =
                format!("must be NAME-ORDINAL, with an ordinal below the {replicas} replicas");
            return Err(source.bad("stateful_set.pod", rule));
        };
        cluster.worker = ordinal;
        cluster.addresses =
            (0..replicas).map(|it| format!("{set}-{it}.{service}:{port}")).collect();
        Ok(Membership::Fixed(cluster))
    }
}

impl ZooKeeperKeys {
    #[cfg(feature = "zookeeper")]
    fn join(
        self,
        mut cluster: Cluster,
        _: &str,
        source: &Source,
    ) -> Result<Membership, WorkerError> {
        let servers = source.require("zookeeper.servers", self.servers)?.join(",");
        let root = source.require("zookeeper.root", self.root)?;
        let root = root.trim_matches('/');
        crate::io::store::check_key(root)
            .map_err(|_| source.bad("zookeeper.root", "must be a path below `/`"))?;
        let workers = count("zookeeper.workers", self.workers, source)?;
        let address = source.require("zookeeper.address", self.address)?;
        cluster.addresses = vec![address.clone()];
        let is_wildcard =
            |host: &str| host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified());
        let (host, port) = match cluster.endpoint(0) {
            Ok((host, port @ 1..)) if !is_wildcard(host) => (host.into(), port),
            _ => {
                return Err(
                    source.bad("zookeeper.address", "must be the HOST:PORT that others reach")
                );
            }
        };
        let session_timeout = self.session_timeout.unwrap_or(Duration::from_secs(6));
        if !(100..=3_600_000).contains(&session_timeout.as_millis()) {
            return Err(
                source.bad("zookeeper.session_timeout_ms", "must be from 100 ms to an hour")
            );
        }
        let root = format!("/{root}");
        let roster =
            super::claim::Roster { servers, session_timeout, root, workers, home: (host, port) };
        Ok(Membership::ZooKeeper(roster, cluster))
    }

    #[cfg(not(feature = "zookeeper"))]
    fn join(self, _: Cluster, key: &str, source: &Source) -> Result<Membership, WorkerError> {
        Err(source.bad(key, "needs the Cargo feature `zookeeper`"))
    }
}

impl TlsKeys {
    #[cfg(feature = "tls")]
    fn secure(
        self,
        cluster: &mut Cluster,
        hosts_vary: bool,
        source: &Source,
    ) -> Result<(), WorkerError> {
        if source.first_set("tls").is_none() {
            return Ok(());
        }
        let read = |key, path| {
            let path: String = source.require(key, path)?;
            std::fs::read(&path).map_err(|error| source.bad(key, format!("names {path}: {error}")))
        };
        let unusable = |key| move |error| source.bad(key, format!("cannot be used: {error}"));
        let tls = transport::Tls::from_pem(
            &read("tls.authorities", self.authorities)?,
            &read("tls.certificate", self.certificate)?,
            &read("tls.key", self.key)?,
        );
        let mut tls = tls.map_err(unusable("tls.certificate"))?;
        if hosts_vary || self.server_name.is_some() {
            let name = source.require("tls.server_name", self.server_name)?;
            tls = tls.with_server_name(&name).map_err(unusable("tls.server_name"))?;
        }
        cluster.transport.tls = Some(tls);
        Ok(())
    }

    #[cfg(not(feature = "tls"))]
    fn secure(self, _: &mut Cluster, _: bool, source: &Source) -> Result<(), WorkerError> {
        let key = source.first_set("tls");
        key.map_or(Ok(()), |key| Err(source.bad(key, "needs the Cargo feature `tls`")))
    }
}

impl Setting for LocalStores {
    fn expected() -> String {
        r#""allow", "warn" or "refuse""#.into()
    }

    fn from_text(text: &str) -> Option<Self> {
        let choices = [("allow", Self::Allow), ("warn", Self::Warn), ("refuse", Self::Refuse)];
        choices.into_iter().find_map(|(name, choice)| (name == text).then_some(choice))
    }
}

impl Setting for SharedMemory {
    fn expected() -> String {
        r#"true, false or "required""#.into()
    }

    fn from_text(text: &str) -> Option<Self> {
        let choices =
            [("false", Self::Off), ("true", Self::WhenPossible), ("required", Self::Required)];
        choices.into_iter().find_map(|(name, choice)| (name == text).then_some(choice))
    }

    fn from_toml(value: &toml::de::DeValue) -> Option<Self> {
        let switched =
            value.as_bool().map(|is_on| if is_on { Self::WhenPossible } else { Self::Off });
        switched.or_else(|| Self::from_text(value.as_str()?))
    }
}
