//! Stopping when Kafka is not as it should be.
//!
//! A stop that ran out of time reports `Stopped`, so these tests need no clock.

use std::net::TcpListener;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use microburst::kafka::{Progress, SpoutConfig, StaticHosts, ZkProgress};

use crate::run::{Run, read_all};
use crate::services::{Topic, start_kafka};

const NEVER: Duration = Duration::from_secs(86_400);

/// A spout with three acks that it has not saved.
fn with_unsaved_acks(topic: &Topic, progress: Progress) -> Run {
    let mut config = topic.spout();
    (config.progress, config.state_update_interval) = (progress, NEVER);
    config.kafka.socket_timeout = Duration::from_secs(300);
    let run = Run::start(&config, 1);
    run.ack(3);
    run
}

#[test]
#[ignore = "starts Kafka"]
fn after_the_topic_is_deleted() {
    let topic = Topic::filled(1, 3);
    let run = with_unsaved_acks(&topic, topic.spout().progress);
    let metrics = run.metrics.clone();
    topic.delete();
    run.await_warning("has no topic");
    run.stop().unwrap();
    assert_eq!(metrics.partitions()[&0].saved_offset, 3);
}

#[test]
#[ignore = "starts Kafka"]
fn while_another_spout_takes_over() {
    let topic = Topic::filled(1, 3);
    let run = with_unsaved_acks(&topic, Progress::ConsumerGroup);
    let mut successor = topic.spout();
    successor.progress = Progress::ConsumerGroup;
    assert_eq!(read_all(&successor).unwrap().0.len(), 3);
    let error = run.stop().unwrap_err();
    assert!(error.contains("has taken over partition 0"), "{error}");
}

#[test]
#[ignore = "starts Kafka"]
fn with_the_broker_stopped() {
    let mut broker = start_kafka(&[]);
    let topic = Topic::unborn_on(&broker.address());
    topic.create(1, &[]);
    topic.fill(0, 0..3);
    let in_store = with_unsaved_acks(&topic, topic.spout().progress);
    let in_group = with_unsaved_acks(&topic, Progress::ConsumerGroup);
    broker.stop();

    in_store.await_warning(&broker.address());
    let metrics = in_store.metrics.clone();
    in_store.stop().unwrap();
    assert_eq!(metrics.partitions()[&0].saved_offset, 3);

    let error = in_group.stop_within(Duration::from_secs(4)).unwrap_err();
    assert!(
        error.contains(&format!("the last progress on `{}` was not saved", topic.name)),
        "{error}"
    );
}

#[test]
#[ignore = "starts Kafka"]
fn a_run_that_could_never_start_on_its_partitions_is_not_complete() {
    let (topic, silent) = (Topic::filled(2, 3), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut zookeeper = ZkProgress::new([silent.local_addr().unwrap().to_string()], "/spouts");
    zookeeper.session_timeout = Duration::from_millis(200);
    let mut config = topic.spout();
    config.progress = Progress::ZooKeeper(zookeeper);
    let run = Run::start(&config, 1);
    run.await_warning("ZooKeeper");
    let error = run.stop().unwrap_err();
    let complaint = format!("partitions [0, 1] of `{}` were never read", topic.name);
    assert!(error.contains(&complaint) && error.contains("ZooKeeper"), "{error}");
}

#[test]
fn the_process_can_exit_while_clients_open_and_close() {
    const IN_CHILD: &str = "MICROBURST_TEST_EXIT";
    if env::var_os(IN_CHILD).is_some() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let hosts = StaticHosts::new([silent.local_addr().unwrap().to_string()]);
        let mut config = SpoutConfig::new(hosts, "lines", "id");
        config.progress = Progress::Memory;
        for client in 0..16 {
            // Tasks with the same settings would share a client.
            config.kafka.client_id = client.to_string();
            let config = config.clone();
            thread::spawn(move || Run::start(&config, 1).wait());
        }
        let _first_clients: Vec<_> = silent.incoming().take(2).collect();
        process::exit(0);
    }
    for _ in 0..20 {
        let child = Command::new(env::current_exe().unwrap())
            .args(["--exact", "shutdown::the_process_can_exit_while_clients_open_and_close"])
            .env(IN_CHILD, "")
            .output();
        let status = child.unwrap().status;
        assert!(status.success(), "{status}");
    }
}
