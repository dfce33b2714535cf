use std::net::TcpListener;
use std::time::Duration;

use microburst::Cluster;
use microburst::kafka::{
    Behind, Hosts, JsonScheme, KafkaConfig, KafkaTopic, MetadataScheme, Progress, RkyvScheme,
    SkipTo, SpoutConfig, StartOffset, StaticHosts, ValuesScheme,
};
use microburst::store::LocalStores;

use crate::run::{Run, engine};

const MS: Duration = Duration::from_millis(1);

#[test]
fn the_manuals_toml_sets_every_setting() {
    let manual = include_str!("../../docs/kafka.md");
    let toml = manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let config = SpoutConfig::from_toml(toml).unwrap();

    assert_eq!((&*config.id, config.deployment.as_deref()), ("word-count", Some("release-8")));
    assert_eq!((config.state_update_interval, config.max_unacked_bytes), (500 * MS, 8 << 20));
    assert!(config.until_caught_up);
    let retry = config.retry;
    assert_eq!((retry.initial_delay, retry.multiplier), (100 * MS, 1.5));
    assert_eq!((retry.max_delay, retry.limit), (60_000 * MS, Some(20)));
    let Progress::ZooKeeper(zookeeper) = config.progress else { panic!() };
    assert_eq!((zookeeper.servers.len(), zookeeper.port, &*zookeeper.root), (2, 2182, "/spouts"));
    assert_eq!(zookeeper.session_timeout, 20_000 * MS);

    let kafka = config.kafka;
    assert!(!format!("{kafka:?}").contains("secret"));
    let Hosts::Static(hosts) = kafka.hosts else { panic!() };
    assert_eq!((hosts.brokers.len(), hosts.partitions), (2, Some(vec![0, 1])));
    assert_eq!((&*kafka.topic, &*kafka.client_id), ("lines", "counter"));
    assert_eq!((kafka.fetch_size_bytes, kafka.buffer_size_bytes), (2 << 20, 1 << 20));
    assert_eq!((kafka.socket_timeout, kafka.fetch_max_wait), (30_000 * MS, 500 * MS));
    assert_eq!((kafka.metrics_bucket_size, kafka.refresh_interval), (10_000 * MS, 60_000 * MS));
    assert_eq!(kafka.scheme, ValuesScheme::KeyValue);
    assert_eq!(kafka.start_offset_time, StartOffset::TimestampMillis(1_700_000_000_000));
    assert_eq!((kafka.max_offset_behind, kafka.skip_to), (Some(100_000), SkipTo::Target));
    assert!(kafka.force_from_start && !kafka.use_start_offset_time_if_out_of_range);
    assert_eq!((kafka.force_from_earliest, kafka.behind), (true, Some(Behind::StartOffsetTime)));
    assert_eq!(kafka.properties.get("sasl.password"), Some("secret"));
}

#[test]
fn the_other_forms_parse() {
    let kafka = "topic = 't'\nhosts.zookeeper.servers = 'zk:2181'\nstart_offset_time = 'latest'";
    let config = KafkaConfig::from_toml(kafka).unwrap();
    assert!(matches!(config.hosts, Hosts::ZooKeeper(hosts) if hosts.broker_path == "/brokers"));
    assert_eq!(config.start_offset_time, StartOffset::Latest);

    let progress = |line| SpoutConfig::from_toml(&format!("id = 'i'\n{line}\n[kafka]\n{kafka}"));
    assert!(matches!(progress("").unwrap().progress, Progress::File(_)));
    assert!(matches!(progress("progress = 'memory'").unwrap().progress, Progress::Memory));
    let group = progress("progress = 'consumer_group'").unwrap().progress;
    assert!(matches!(group, Progress::ConsumerGroup));
}

#[test]
fn a_wrong_setting_is_named() {
    let valid = "id = 'i'\nkafka.topic = 't'\nkafka.hosts.static.brokers = ['b']\n";
    let with = |line: &str| format!("{valid}{line}");
    for (toml, complaint) in [
        (String::new(), "`id` is missing"),
        (valid.replace("'i'", "'a//b'"), "`id`"),
        (valid.replace("'t'", "''"), "`topic` is missing"),
        (valid.replace("'t'", "'a b'"), "\"a b\" is not a topic name"),
        (valid.replace("'b'", ""), "no broker"),
        (valid.replace("'b'", "'b:99999'"), "\"b:99999\" is not HOST or HOST:PORT"),
        (with("kafka.hosts.static.partitions = [-1]"), "`partitions`"),
        (with("kafka.fetch_size = 1"), "line 4: unknown field `fetch_size`"),
        (with("kafka.fetch_size_bytes = 0"), "fetch"),
        (with("kafka.socket_timeout_ms = 4294977296"), "socket"),
        (with("kafka.scheme = 'avro'"), "unknown variant `avro`"),
        (with("kafka.start_offset_time.timestamp_ms = -2"), "negative"),
        (with("kafka.force_from_start = true"), "needs `deployment`"),
        (with("kafka.properties.no.such = 'secret'"), "`no.such`"),
        (with("kafka.properties.sasl.password = secret"), "line 4"),
        (with("kafka.properties.enable.auto.commit = true"), "`enable.auto.commit` cannot be set"),
        (with("state_update_interval_ms = 0"), "`state_update_interval`"),
        (with("retry.multiplier = nan"), "`multiplier`"),
        (with("progress.zookeeper.root = '/a'"), "no ZooKeeper server"),
    ] {
        let error = SpoutConfig::from_toml(&toml).expect_err(&toml).to_string();
        assert!(error.contains(complaint) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn trident_takes_a_typed_scheme_and_refuses_settings_that_would_skip_or_repeat() {
    let mut config = KafkaConfig::new(StaticHosts::new(["b"]), "t");
    assert!(KafkaTopic::new(&config, JsonScheme::<u64>::default()).is_ok());
    config.max_offset_behind = Some(5);
    let error = KafkaTopic::new(&config, RkyvScheme::<u64>::default()).unwrap_err();
    assert!(error.to_string().contains("do not apply to Trident"), "{error}");
}

#[test]
fn a_worker_that_may_move_refuses_to_keep_progress_in_a_file() {
    let state = tempfile::tempdir().unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = StaticHosts::new([silent.local_addr().unwrap().to_string()]);
    let mut config = SpoutConfig::new(hosts, "lines", "id");
    config.progress = Progress::File(state.path().into());
    let cluster = Cluster::new(0, ["127.0.0.1:0"]).local_stores(LocalStores::Refuse);
    let error =
        Run::custom(&config, 1, MetadataScheme, engine().cluster(cluster)).wait().unwrap_err();
    assert!(error.contains(state.path().to_str().unwrap()), "{error}");
}
