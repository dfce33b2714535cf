//! A spout in a process of its own, which tests can freeze and kill.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{self, Child, Command, Stdio};
use std::{env, thread};

use microburst::kafka::SpoutConfig;

use crate::run::Run;
use crate::server::comes_true;
use crate::services::Topic;

const CONFIG: &str = "MICROBURST_TEST_WORKER_CONFIG";
const PROCESSED: &str = "MICROBURST_TEST_WORKER_PROCESSED";
/// The test whose process becomes the worker.
const HOST_TEST: &str = "soak::a_million_records_survive_failures_kills_and_a_broker_restart";
pub(crate) const ENTRY_BYTES: usize = 4;

pub(crate) struct Worker(Child);

impl Worker {
    /// Reads `topic`, fails 1% of its tuples, and appends the rest to the file `processed`.
    pub(crate) fn start(topic: &Topic, more_toml: &str, processed: &Path) -> Self {
        let Topic { name, brokers, .. } = topic;
        let config = format!(
            "id = '{name}'
             state_update_interval_ms = 100
             max_unacked_bytes = 1000000
             kafka.topic = '{name}'
             kafka.hosts.static.brokers = ['{brokers}']
             {more_toml}"
        );
        let process = Command::new(env::current_exe().unwrap())
            .args(["--ignored", "--exact", HOST_TEST, "--nocapture"])
            .env(CONFIG, config)
            .env(PROCESSED, processed)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn();
        Self(process.unwrap())
    }

    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.0.id());
        assert!(Command::new("bash").args(["-c", &kill]).status().unwrap().success());
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    /// The error is what the worker printed.
    pub(crate) fn wait(&mut self) -> Result<(), String> {
        assert!(comes_true(|| !self.is_running()));
        let printed = io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        if self.0.wait().unwrap().success() { Ok(()) } else { Err(printed) }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Each entry's partition and offset.
pub(crate) fn processed(path: &Path) -> Vec<(usize, usize)> {
    let entry = |&[a, b, c, partition]: &[u8; ENTRY_BYTES]| {
        (partition.into(), u32::from_le_bytes([a, b, c, 0]) as usize)
    };
    fs::read(path).unwrap().as_chunks().0.iter().map(entry).collect()
}

/// Does not return in a process that [`Worker::start`] made.
pub(crate) fn run_if_asked() {
    let (Ok(config), Ok(path)) = (env::var(CONFIG), env::var(PROCESSED)) else { return };
    thread::spawn(|| {
        // The input ends when the test's process does.
        let _ = io::stdin().read(&mut [0]);
        process::exit(1);
    });
    let mut processed = File::options().create(true).append(true).open(path).unwrap();
    let mut random = fastrand::Rng::with_seed(processed.metadata().unwrap().len());
    let run = Run::start(&SpoutConfig::from_toml(&config).unwrap(), 2);
    while let Some(deliveries) = run.next_few() {
        let (failed, done): (Vec<_>, Vec<_>) =
            deliveries.into_iter().partition(|_| random.u8(..100) == 0);
        let entries = done.iter().map(|it| (it.partition as u32) << 24 | it.offset as u32);
        processed.write_all(&entries.flat_map(u32::to_le_bytes).collect::<Vec<_>>()).unwrap();
        done.into_iter().for_each(|delivery| _ = delivery.ack());
        failed.into_iter().for_each(|delivery| delivery.fail());
    }
    run.wait().unwrap();
    process::exit(0);
}
