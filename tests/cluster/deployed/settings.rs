//! What the settings mean, and how bad ones are refused.

use std::fs;

use microburst::cluster::{self, Settings};
use microburst::{Cluster, Config, Failure, Idle};

use super::process::in_repository;

/// The configuration that the topology would be started with.
fn config(text: &str, variables: &[(&str, &str)]) -> String {
    let settings = Settings::from_toml(text, variables.iter().copied()).unwrap();
    cluster::run(settings, |config| Err(Failure::new(format!("{config:?}"))))
        .unwrap_err()
        .to_string()
}

#[test]
fn the_environment_overrides_the_file() {
    assert_eq!(config("", &[("HOME", "/")]), format!("{:?}", Config::default()));
    let text = "\u{feff}[engine]\r\nmax_pending = 1_000\r\nidle = 'spin'\r\nmessage_timeout_ms = 0\r\n\
                [placement]\r\nword-count = [0]";
    let variables = [
        ("MICROBURST_ENGINE_IDLE", "park"),
        ("MICROBURST_PLACEMENT_WORD_COUNT", "1, 0"),
        ("MICROBURST_CLUSTER_ADDRESSES", "a:1,b:2"),
        ("MICROBURST_CLUSTER_WORKER", "1"),
    ];
    let expected = Config::default().max_pending(1000).idle(Idle::Park).message_timeout(None);
    let expected = expected.place_on_workers("word-count", [1, 0]);
    let expected = expected.cluster(Cluster::new(1, ["a:1", "b:2"]));
    assert_eq!(config(text, &variables), format!("{expected:?}"));
}

#[test]
fn a_pod_knows_its_index_and_its_peers_from_its_name() {
    let text = "stateful_set = { pod = 'top-10-1', service = 'jobs.prod.svc', replicas = 2 }";
    let cluster = Cluster::new(1, ["top-10-0.jobs.prod.svc:6700", "top-10-1.jobs.prod.svc:6700"]);
    assert_eq!(config(text, &[]), format!("{:?}", Config::default().cluster(cluster)));
}

#[test]
fn the_systemd_unit_and_its_file_make_a_worker() {
    let read = |name| fs::read_to_string(in_repository("deploy/systemd").join(name)).unwrap();
    let unit = read("word-count@.service").replace("%i", "2");
    let variables = unit.lines().filter_map(|it| it.strip_prefix("Environment=")?.split_once('='));
    let config = config(&read("worker.toml"), &variables.collect::<Vec<_>>());
    assert!(config.contains("Cluster(worker 2 of ["), "{config}");
}

#[test]
fn an_error_in_the_file_names_the_line_and_the_key() {
    let zookeeper = "[zookeeper]\nservers = ['z:1']\nroot = '/r'\nworkers = 2\n";
    for (text, expected) in [
        ("\n[engin]", "2: unknown section `engin`"),
        ("acks = true", "1: unknown key `acks`; try engine.acks"),
        ("[stateful_set]\npod = 'a-0'\nreplica = 1", "3: unknown key `stateful_set.replica`; try"),
        ("[engine]\n\nacks = 'yes'", "3: `engine.acks` must be true or false"),
        ("[engine]\nacks = yes", "2: `acks`: "),
        ("[engine]\nacks = true\nacks = false", "3: `acks`: duplicate key"),
        ("engine.executors = -1", "1: `engine.executors` must be a whole number"),
        ("engine.ring_bytes = 8", "1: `engine.ring_bytes` must be at least 64"),
        ("engine.executors = 9999999999999", "1: `engine.executors` must be "),
        ("engine.ring_bytes = 1_099_511_627_776", "1: `engine.ring_bytes` must be "),
        ("engine.ring_budget_bytes = 1_099_511_627_776", "1: `engine.ring_budget_bytes` must be "),
        ("cluster.idle_spouts = true", "1: `cluster.idle_spouts` needs a port for guests"),
        ("engine.cores = []", "1: `engine.cores` must be a list of one or more"),
        ("engine.message_timeout_ms = '30s'", "1: `engine.message_timeout_ms` must be a whole"),
        ("process.monitor = 'localhost'", "1: `process.monitor` must be HOST:PORT"),
        ("process.recording_folder = '/r'", "1: `process.recording_folder` needs "),
        ("placement.count = [1]", "1: `placement.count` must name workers below 1"),
        ("cluster.silence_timeout_ms = 0", "1: `cluster.silence_timeout_ms` must be from 1 ms"),
        ("cluster.shared_memory = 1", "1: `cluster.shared_memory` must be true, false or"),
        ("cluster.addresses = ['a:1']", "1: `cluster.worker` is missing"),
        ("[cluster]\nworker = 1\naddresses = ['a:1']", "2: `cluster.worker` must be an index"),
        ("[cluster]\nworker = 0\naddresses = ['a:1', 'a:1']", "3: `cluster.addresses` cannot be"),
        ("cluster.worker = 0\nzookeeper.root = '/r'", "2: `zookeeper.root` and `cluster.worker`"),
        (
            "stateful_set = { pod = 'a-2', service = 's', replicas = 2 }",
            "1: `stateful_set.pod` must",
        ),
        (&format!("{zookeeper}address = '0.0.0.0:1'"), "5: `zookeeper.address` must be the"),
        ("\ntls.authorities = '/absent'", "2: `tls.authorities` names /absent: No such file"),
    ] {
        let error = Settings::from_toml(text, []).unwrap_err().to_string();
        assert!(error.starts_with(&format!("the settings, line {expected}")), "{text}\n{error}");
    }
}

#[test]
fn an_error_in_the_environment_names_the_variable() {
    for (name, value, expected) in [
        ("MICROBURST_ACKS", "true", "unknown key"),
        ("MICROBURST_ENGINE_ACKS", "", "`engine.acks` must be true or false"),
        ("MICROBURST_ENGINE_MAX_PENDING", "0", "`engine.max_pending` must be from 1"),
        ("MICROBURST_STATEFUL_SET_POD", "a-0", "`stateful_set.service` is missing"),
    ] {
        let error = Settings::from_toml("engine.max_pending = 5", [(name, value)]).unwrap_err();
        assert!(error.to_string().starts_with(&format!("{name}: {expected}")), "{error}");
    }
}

#[test]
fn an_error_shows_the_users_text_as_text() {
    for (text, variable, expected) in [
        (r#"["a\u001b[2J"]"#, "HOME", r"unknown section `a\u{1b}[2J`"),
        (r#"engine."a\rb\u202e" = 1"#, "HOME", r"unknown key `engine.a\rb\u{202e}`"),
        (r#"placement."é\n" = [1]"#, "HOME", r"`placement.é\n` must name workers below 1"),
        (r#"tls.authorities = "/a\u0007""#, "HOME", r"names /a\u{7}: "),
        ("a\u{1b} = 1", "HOME", r"`a\u{1b}`: "),
        ("", "MICROBURST_\u{1b}[2J", r"MICROBURST_\u{1b}[2J: unknown key"),
    ] {
        let error = Settings::from_toml(text, [(variable, "1")]).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains(char::is_control), "{error:?}");
    }
}

#[test]
fn the_most_workers_that_there_can_be_are_checked() {
    let mut addresses: Vec<_> = (1..=u16::MAX).map(|port| format!("a:{port}")).collect();
    addresses[65_534] = "a:1".into();
    let variables = [("MICROBURST_CLUSTER_ADDRESSES", &*addresses.join(","))];
    let error = Settings::from_toml("cluster.worker = 0", variables).unwrap_err().to_string();
    assert!(error.ends_with("two workers have it"), "{error}");
}
