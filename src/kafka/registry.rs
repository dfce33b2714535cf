//! The brokers that have registered themselves in ZooKeeper.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;

use super::{KafkaConfig, KafkaError, ZkHosts};
use crate::io::store::StoreError;
use crate::io::store::zookeeper::{Session, if_present};

pub(super) struct Registry {
    session: Arc<Session>,
    servers: String,
    ids_path: String,
    protocol: String,
}

/// The node `<broker_path>/ids/<id>`.
#[derive(Deserialize)]
struct Registration {
    /// Of the plain-text listener, if there is one. Old brokers give nothing else.
    host: Option<String>,
    port: Option<i32>,
    /// Each as `LISTENER://HOST:PORT`.
    #[serde(default)]
    endpoints: Vec<String>,
    #[serde(default)]
    listener_security_protocol_map: HashMap<String, String>,
}

impl Registry {
    pub(super) fn new(hosts: &ZkHosts, config: &KafkaConfig) -> Self {
        Self {
            session: Session::shared(&hosts.servers, config.socket_timeout),
            servers: hosts.servers.clone(),
            ids_path: format!("{}/ids", hosts.broker_path.trim_end_matches('/')),
            protocol: config.properties.get("security.protocol").unwrap_or("plaintext").to_owned(),
        }
    }

    /// The addresses at which live brokers speak the configured security protocol.
    pub(super) fn brokers(&self) -> Result<Vec<String>, KafkaError> {
        let nodes = self.session.run(async |client| {
            let mut nodes = Vec::new();
            for id in if_present(client.list_children(&self.ids_path).await)?.unwrap_or_default() {
                nodes
                    .extend(if_present(client.get_data(&format!("{}/{id}", self.ids_path)).await)?);
            }
            Ok(nodes)
        })?;
        let brokers: Vec<_> =
            nodes.iter().flat_map(|(it, _)| addresses(it, &self.protocol)).collect();
        if brokers.is_empty() {
            let Self { servers, ids_path, protocol, .. } = self;
            return Err(KafkaError::Store(StoreError::Unavailable {
                server: "Kafka".to_owned(),
                reason: format!("ZooKeeper at {servers} lists no {protocol} broker in {ids_path}"),
            }));
        }
        Ok(brokers)
    }
}

fn addresses(node: &[u8], protocol: &str) -> Vec<String> {
    let Ok(broker) = serde_json::from_slice::<Registration>(node) else { return Vec::new() };
    if let ([], Some(host), Some(port)) = (&broker.endpoints[..], &broker.host, broker.port) {
        return vec![format!("{host}:{port}")];
    }
    let usable = |endpoint: &String| {
        let (listener, address) = endpoint.split_once("://")?;
        let speaks = broker.listener_security_protocol_map.get(listener).map_or(listener, |it| it);
        speaks.eq_ignore_ascii_case(protocol).then(|| address.to_owned())
    };
    broker.endpoints.iter().filter_map(usable).collect()
}

#[cfg(test)]
mod tests {
    use super::addresses;

    #[test]
    fn the_listener_is_chosen_by_its_protocol() {
        let node = br#"{"host":null,"port":-1,"endpoints":["IN://a:1","OUT://b:2","SSL://c:3"],
            "listener_security_protocol_map":{"IN":"SASL_PLAINTEXT","OUT":"SASL_SSL"}}"#;
        assert_eq!(addresses(node, "sasl_ssl"), ["b:2"]);
        assert_eq!(addresses(node, "ssl"), ["c:3"]);
        assert!(addresses(node, "plaintext").is_empty());
        assert_eq!(addresses(br#"{"host":"old","port":9092}"#, "plaintext"), ["old:9092"]);
    }
}
