//! Finding brokers and partitions, and coping without them.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use microburst::kafka::{Progress, SpoutConfig, StartOffset, StaticHosts, ZkHosts};
use rdkafka::admin::TopicReplication;

use crate::run::{Run, read_all};
use crate::server::{Server, comes_true, spare_port};
use crate::services::{Topic, ZOOKEEPER, kafka_settings};

#[test]
#[ignore = "starts Kafka"]
fn partitions_are_dealt_to_tasks_and_new_ones_are_read_whole() {
    let topic = Topic::filled(2, 5);
    let mut config = topic.spout();
    config.kafka.start_offset_time = StartOffset::Latest;
    let run = Run::start(&config, 3);
    run.await_saved(&[5, 5]);

    topic.grow(5);
    (0..5).for_each(|partition| topic.fill(partition, 0..2));
    let mut read = BTreeSet::new();
    for delivery in run.take(10) {
        assert_eq!(delivery.task as i32, delivery.partition % 3);
        assert!(read.insert(delivery.ack()));
    }
    run.await_saved(&[7, 7, 2, 2, 2]);
    run.stop().unwrap();
}

#[test]
#[ignore = "starts Kafka"]
fn a_fixed_set_of_partitions_is_all_that_is_read() {
    let topic = Topic::filled(4, 1);
    let only = |partitions: [i32; 2]| {
        let mut config = topic.spout();
        config.kafka.hosts = StaticHosts::new([&topic.brokers]).with_partitions(partitions).into();
        config.until_caught_up = true;
        Run::start(&config, 3).ack_to_the_end()
    };
    assert_eq!(BTreeSet::from_iter(only([3, 1]).unwrap()), [(1, 0), (3, 0)].into());
    let error = only([0, 4]).unwrap_err();
    assert!(error.contains(&format!("`{}` has no partition 4", topic.name)), "{error}");
}

#[test]
#[ignore = "starts Kafka"]
fn a_missing_topic_is_named_and_waited_for() {
    let topic = Topic::unborn();
    // Creating another shows that the broker is up.
    Topic::filled(1, 0);
    let complaint = format!("Kafka at {} has no topic `{}`", topic.brokers, topic.name);
    assert!(read_all(&topic.spout()).unwrap_err().contains(&complaint));

    let run = Run::start(&topic.spout(), 1);
    run.await_warning(&complaint);
    topic.create(1, &[]);
    topic.fill(0, 0..2);
    assert_eq!(run.ack(2), [(0, 0), (0, 1)]);
    run.stop().unwrap();
}

#[test]
fn an_unreachable_broker_is_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let broker = silent.local_addr().unwrap().to_string();
    let mut config = SpoutConfig::new(StaticHosts::new([&broker]), "lines", "id");
    config.progress = Progress::Memory;
    config.kafka.socket_timeout = Duration::from_millis(200);
    let complaint = format!("cannot use topic `lines` on Kafka at {broker}");
    assert!(read_all(&config).unwrap_err().contains(&complaint));

    let run = Run::start(&config, 1);
    run.await_warning(&complaint);
    run.stop().unwrap();

    // Stopping does not wait for a question that is still open.
    config.kafka.socket_timeout = Duration::from_secs(300);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    config.kafka.hosts = StaticHosts::new([silent.local_addr().unwrap().to_string()]).into();
    let run = Run::start(&config, 1);
    let _asked = silent.accept().unwrap();
    run.stop().unwrap();
}

#[test]
#[ignore = "starts Kafka and ZooKeeper"]
fn leaders_are_followed_with_read_positions_and_pending_records_kept() {
    let root = format!("{}/cluster", ZOOKEEPER.address());
    let settings =
        |id| kafka_settings(&[format!("zookeeper.connect={root}"), format!("broker.id={id}")]);
    let [mut first, mut second] = [Server::new("kafka"), Server::new("kafka")];
    std::thread::scope(|scope| {
        scope.spawn(|| first.start(&settings(1)));
        second.start(&settings(2));
    });
    let topic = Topic::unborn_on(&format!("{},{}", first.address(), second.address()));
    topic.create_as(2, TopicReplication::Variable(&[&[1, 2], &[1, 2]]), &[]);
    (0..2).for_each(|partition| topic.fill(partition, 0..5));

    let [mut listed, mut registered] = [topic.spout(), topic.spout()];
    listed.kafka.hosts = StaticHosts::new([first.address()]).into();
    registered.kafka.hosts = ZkHosts::new(&root).into();
    let runs = [listed, registered].map(|mut config| {
        config.kafka.socket_timeout = Duration::from_secs(2);
        Run::start(&config, 1)
    });
    let await_leader = |run: &Run, broker: &Server| {
        let leads = |it: &microburst::kafka::PartitionMetrics| it.leader == Some(broker.address());
        assert!(comes_true(|| run.metrics.partitions().values().all(leads)));
    };
    let held = runs.each_ref().map(|run| run.take(10));

    first.stop();
    (0..2).for_each(|partition| topic.fill(partition, 5..7));
    for (run, held) in runs.iter().zip(held) {
        assert_eq!(BTreeSet::from_iter(run.ack(4)), [(0, 5), (0, 6), (1, 5), (1, 6)].into());
        await_leader(run, &second);
        run.await_saved(&[0, 0]);
        held.into_iter().for_each(|delivery| _ = delivery.ack());
        run.await_saved(&[7, 7]);
    }

    // With every known address gone, only ZooKeeper can say where the cluster is.
    let [listed, registered] = runs;
    listed.stop().unwrap();
    second.stop();
    second.move_to_another_port();
    second.start(&settings(2));
    let mut moved = Topic::unborn_on(&second.address());
    moved.name = topic.name;
    moved.fill(0, 7..8);
    assert_eq!(registered.ack(1), [(0, 7)]);
    await_leader(&registered, &second);
    registered.stop().unwrap();
}

#[test]
#[ignore = "starts Kafka"]
fn tls_and_sasl_work_through_properties() {
    let dir = tempfile::tempdir().unwrap();
    let file = |name| dir.path().join(name).to_str().unwrap().to_owned();
    let made = Command::new("openssl")
        .args(["req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=test"])
        .args([
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-keyout",
            &file("key"),
            "-out",
            &file("cert"),
        ])
        .output();
    assert!(made.unwrap().status.success());
    let pem = ["key", "cert"].map(|name| std::fs::read_to_string(file(name)).unwrap()).concat();
    std::fs::write(file("both"), pem).unwrap();

    let mut broker = Server::new("kafka");
    let secure = format!("127.0.0.1:{}", spare_port());
    broker.start(&kafka_settings(&[
        format!("listeners=PLAINTEXT://{},SASL_SSL://{secure}", broker.address()),
        format!("ssl.keystore.location={}", file("both")),
        "ssl.keystore.type=PEM".to_owned(),
        "sasl.enabled.mechanisms=PLAIN".to_owned(),
        "listener.name.sasl_ssl.plain.sasl.jaas.config=\
         org.apache.kafka.common.security.plain.PlainLoginModule required user_reader=\"right\";"
            .to_owned(),
    ]));
    let topic = Topic::unborn_on(&broker.address());
    topic.create(1, &[]);
    topic.fill(0, 0..3);

    let mut config = topic.spout();
    config.kafka.hosts = StaticHosts::new([secure]).into();
    config.progress = Progress::ConsumerGroup;
    (config.kafka.properties.set("security.protocol", "sasl_ssl"))
        .set("ssl.ca.location", file("cert"))
        .set("sasl.mechanism", "PLAIN")
        .set("sasl.username", "reader")
        .set("sasl.password", "right");
    assert_eq!(read_all(&config).unwrap().0, [0, 1, 2]);

    config.kafka.properties.set("sasl.password", "wrong");
    config.kafka.socket_timeout = Duration::from_secs(1);
    let run = Run::start(&config, 1);
    run.await_warning("Invalid username or password");
    run.stop().unwrap();
}
