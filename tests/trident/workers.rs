//! Two workers in processes of their own, with progress and counts in ZooKeeper, under SIGKILL.

use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use microburst::prelude::*;
use microburst::store::{Store, ZooKeeperStore};
use microburst::trident::{
    Batch, Count, FileRange, Files, MapState, Opaque, PartitionedSpout, Readiness, StoreMap,
    TridentBuilder,
};
use microburst::{Cluster, Line};

use crate::killing::Killable;
use crate::server::{Server, comes_true, spare_port};
use crate::support::{contents, tally, text};

const SETTINGS: &str = "TRIDENT_TEST_WORKER";
const TEST: &str = "workers::two_workers_count_exactly_through_kills";

/// Files that are never exhausted, so that no worker ends while the other is away.
#[derive(Clone)]
struct Growing(Files);

impl PartitionedSpout for Growing {
    type Output = Line;
    type Position = FileRange;

    fn partitions(&mut self) -> Result<Vec<String>, Failure> {
        self.0.partitions()
    }

    fn is_ready(&mut self, path: &str, read: Option<&FileRange>) -> Result<Readiness, Failure> {
        Ok(self.0.is_ready(path, read)?.min(Readiness::AskAgainIn(Duration::from_millis(5))))
    }

    fn emit_new(
        &mut self,
        batch: Batch,
        path: &str,
        read: Option<&FileRange>,
        out: &mut Emitter<Line>,
    ) -> Result<FileRange, Failure> {
        self.0.emit_new(batch, path, read, out)
    }
}

type Counts = MapState<String, u64, StoreMap<String, u64>>;

fn open(zookeeper: &str) -> (Arc<dyn Store>, Counts) {
    let store: Arc<dyn Store> = Arc::new(ZooKeeperStore::new(zookeeper, "/words").unwrap());
    (Arc::clone(&store), MapState::opaque(StoreMap::open(store, "counts").unwrap()))
}

fn be_worker(settings: &str) {
    let [worker, first, second, zookeeper] = settings.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{settings}");
    };
    let (store, counts) = open(zookeeper);
    let topology = TridentBuilder::new("workers").store(store);
    let split = |line: Input<Line>, out: &mut Emitter<String>| {
        Ok(line.text.split_ascii_whitespace().try_for_each(|word| out.emit(word))?)
    };
    let files = Growing(Files::open(["a", "b"]).unwrap().batch_lines(1));
    let words = topology.stream("lines", 2, Opaque(files)).shuffle().flat_map(split);
    words.group_by_ref(|word| word.as_str()).persistent_aggregate("counts", &counts, Count);
    let cluster = Cluster::new(worker.parse().unwrap(), [first, second])
        .peer_timeout(Duration::from_secs(120));
    let config = Config::default().cluster(cluster).executors(1).pin(false);
    let _running = topology
        .build()
        .unwrap()
        .start(config.message_timeout(Duration::from_millis(500)))
        .unwrap();
    // Standard input ends when the test does.
    std::io::stdin().lines().for_each(drop);
}

/// The numbers of a process's descriptors and threads.
fn resources(worker: &Killable) -> [usize; 2] {
    let process = Path::new("/proc").join(worker.0.id().to_string());
    ["fd", "task"].map(|name| fs::read_dir(process.join(name)).unwrap().count())
}

#[test]
#[ignore = "starts ZooKeeper"]
fn two_workers_count_exactly_through_kills() {
    if let Ok(settings) = env::var(SETTINGS) {
        return be_worker(&settings);
    }
    let (mut zookeeper, dir) = (Server::new("zookeeper"), tempfile::tempdir().unwrap());
    zookeeper.start(&[]);
    let addresses = format!("{} {} {}", spare_port(), spare_port(), zookeeper.address());
    let start = |worker: usize| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([TEST, "--exact", "--ignored", "--nocapture"]).current_dir(&dir);
        command.env(SETTINGS, format!("{worker} {addresses}"));
        Killable::spawn(command.stdin(Stdio::piped()).stdout(Stdio::null()))
    };
    let mut files = ["a", "b"].map(|name| File::create(dir.path().join(name)).unwrap());
    let (mut all, mut rng) = (String::new(), fastrand::Rng::with_seed(2));
    let mut feed = |round: u64| {
        for (file, seed) in files.iter_mut().zip(2 * round..) {
            let lines = format!("round\n{}", text(seed, 3));
            file.write_all(lines.as_bytes()).unwrap();
            all += &lines;
        }
    };
    assert!(comes_true(|| ZooKeeperStore::new(&zookeeper.address(), "/")
        .unwrap()
        .get("up")
        .is_ok()));
    let (_, counts) = open(&zookeeper.address());
    let reaches = |round: u64| {
        comes_true(|| counts.multi_get(&["round".into()]).is_ok_and(|it| it[0] >= Some(2 * round)))
    };

    let mut workers = vec![start(0), start(1)];
    let mut at_first = None;
    for round in 1..=50 {
        feed(round);
        assert!(reaches(round), "no progress in round {round}");
        // The rest of the round's batches are now under way.
        thread::sleep(Duration::from_micros(rng.u64(..10_000)));
        // Worker 0 has the master, and first outlives the other 30 times.
        let victim = if round <= 30 { 1 } else { rng.usize(..2) };
        let now = resources(&workers[0]);
        let first = *at_first.get_or_insert(now);
        assert!(now[0] <= first[0] + 6 && now[1] <= first[1] + 2, "from {first:?} to {now:?}");
        drop(workers.remove(victim));
        workers.insert(victim, start(victim));
    }
    // Commits are in order, so this round's first follows all the text.
    files.iter_mut().for_each(|file| writeln!(file, "round").unwrap());
    assert!(reaches(51));
    let expected = tally(all.split_ascii_whitespace().chain(["round"; 2]).map(String::from));
    assert!(comes_true(|| contents(&counts) == expected), "{:?}", contents(&counts));
}
