//! Four hosts and a real ZooKeeper, for three workers that count a growing text.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use microburst::store::{Store, Transaction, ZooKeeperStore};
use tempfile::TempDir;

use super::lab::{HUB, Host};
use super::process::{Process, word_count, worker};
use crate::server::{Server, comes_true};

pub(crate) struct Fleet {
    pub(crate) hosts: [Host; 4],
    zookeeper: Server,
    nodes: ZooKeeperStore,
    dir: TempDir,
    writer: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Fleet {
    /// Messages never time out, so only fast recovery replays them. `settings` end `[zookeeper]`.
    pub(crate) fn new(settings: &str) -> Self {
        let (zookeeper, dir) = (Server::new("zookeeper"), tempfile::tempdir().unwrap());
        let server = zookeeper.address().replace("127.0.0.1", HUB);
        let settings = format!(
            "engine = {{ message_timeout_ms = 0, executors = 1 }}
             process.monitor = '0.0.0.0:9100'
             cluster = {{ allow_restarts = true, peer_timeout_ms = 180_000 }}
             [zookeeper]
             servers = ['{server}']
             root = '/fleet/members'
             workers = 3
             {settings}"
        );
        fs::write(dir.path().join("worker.toml"), settings).unwrap();
        let mut text = File::create(dir.path().join("text")).unwrap();
        let (stop, stopped) = mpsc::channel();
        let writer = thread::spawn(move || {
            let mut rng = fastrand::Rng::with_seed(7);
            for number in 0.. {
                // One word names the line. The others take it to every counting task.
                let words: String =
                    ('a'..='z').map(|word| format!(" {word}{}", rng.u8(..2))).collect();
                text.write_all(format!("line{number}{words}\n").as_bytes()).unwrap();
                if stopped.recv_timeout(Duration::from_millis(10)) != Err(RecvTimeoutError::Timeout)
                {
                    break;
                }
            }
        });
        let nodes = ZooKeeperStore::new(&server, "/fleet").unwrap();
        Self {
            hosts: [0, 1, 2, 3].map(Host::new),
            zookeeper,
            nodes,
            dir,
            writer: Some((stop, writer)),
        }
    }

    pub(crate) fn start_zookeeper(&mut self) {
        self.zookeeper.start(&["clientPortAddress=0.0.0.0".into()]);
    }

    pub(crate) fn stop_zookeeper(&mut self) {
        self.zookeeper.stop();
    }

    pub(crate) fn store(&self) -> String {
        format!("zookeeper://{}/fleet/store", self.zookeeper.address().replace("127.0.0.1", HUB))
    }

    fn text(&self) -> PathBuf {
        self.dir.path().join("text")
    }

    pub(crate) fn start(&self, host: usize) -> Process {
        self.start_with(host, &self.store(), &[])
    }

    pub(crate) fn start_with(
        &self,
        host: usize,
        store: &str,
        variables: &[(&str, &str)],
    ) -> Process {
        let host = &self.hosts[host];
        let mut command = worker(host.command(word_count()), variables);
        command.env("MICROBURST_ZOOKEEPER_ADDRESS", format!("{}:6700", host.address));
        command.args(["--follow", "--store", store, "--config"]);
        Process::spawn(command.arg(self.dir.path().join("worker.toml")).arg(self.text()))
    }

    fn read(&self, key: &str) -> Option<String> {
        self.nodes.get(key).ok().flatten().map(|value| String::from_utf8(value).unwrap())
    }

    /// The host whose worker has `index` in ZooKeeper.
    pub(crate) fn holder(&self, index: usize) -> Option<usize> {
        let entry = self.read(&format!("members/workers/{index}"))?;
        self.hosts.iter().position(|host| entry.ends_with(&host.address))
    }

    /// Leaves the trace of another process that has had `index`.
    pub(crate) fn usurp(&self, index: usize) {
        let holder = Transaction::new().put(format!("members/holders/{index}"), "another");
        self.nodes.commit(&holder).unwrap();
    }

    /// Waits until the text, as long as it is now, is acked and the store says so.
    pub(crate) fn catch_up(&self) {
        let length = self.text().metadata().unwrap().len();
        let place = || self.read("store/lines/offset").map(|place| place.parse().unwrap());
        assert!(comes_true(|| place() >= Some(length)), "stuck at {:?} of {length}", place());
    }

    /// Returns all of it.
    pub(crate) fn end_text(&mut self) -> String {
        let (stop, writer) = self.writer.take().unwrap();
        drop(stop);
        writer.join().unwrap();
        fs::read_to_string(self.text()).unwrap()
    }
}
