use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use microburst::store::{FileStore, Store, StoreError, Transaction, conformance};

const WRITER_DIR: &str = "MICROBURST_TEST_WRITER_DIR";

#[test]
fn conforms() {
    let dir = tempfile::tempdir().unwrap();
    conformance::check(|| FileStore::open(dir.path().join("not/there/yet")).unwrap());
}

#[test]
fn a_killed_writer_leaves_whole_commits() {
    if let Some(dir) = env::var_os(WRITER_DIR) {
        return count_up(Path::new(&dir));
    }
    let dir = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..10 {
        let mut writer = Writer::start(dir.path());
        let reported = (0..random.u32(1..20)).map(|_| writer.next_commit()).last().unwrap();
        drop(writer);
        let store = FileStore::open(dir.path()).unwrap();
        assert!(number(&store, "a") >= reported);
        assert_eq!(number(&store, "a"), number(&store, "b"));
    }
}

#[test]
fn a_folder_that_another_process_holds_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = Writer::start(dir.path());
    writer.next_commit();
    let error = FileStore::open(dir.path()).unwrap_err();
    assert!(matches!(error, StoreError::Locked { .. }), "{error}");
    assert!(error.to_string().contains(dir.path().to_str().unwrap()), "{error}");
}

#[test]
fn a_newer_format_is_refused_and_left_untouched() {
    let dir = folder_with_a_value();
    fs::write(dir.path().join("format"), "microburst store 2\n").unwrap();
    let before = contents(dir.path());
    let error = FileStore::open(dir.path()).unwrap_err();
    assert!(error.to_string().contains("its format is \"microburst store 2\""), "{error}");
    assert!(contents(dir.path()) == before);
}

#[test]
fn a_damaged_database_is_an_error_and_never_an_empty_store() {
    let damages: [fn(&mut Vec<u8>); 5] = [
        Vec::clear,
        |bytes| bytes.truncate(100),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.fill(0x55),
        |bytes| {
            let at = bytes.windows(8).position(|it| it == b"precious").unwrap();
            bytes[at] ^= 1;
        },
    ];
    for (index, damage) in damages.into_iter().enumerate() {
        let dir = folder_with_a_value();
        let path = dir.path().join("store.redb");
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, bytes).unwrap();
        let outcome = FileStore::open(dir.path()).and_then(|store| store.get("key"));
        assert!(matches!(outcome, Err(StoreError::Unreadable { .. })), "{index}: {outcome:?}");
    }

    let dir = folder_with_a_value();
    fs::remove_file(dir.path().join("store.redb")).unwrap();
    let error = FileStore::open(dir.path()).unwrap_err();
    assert!(error.to_string().contains("store.redb"), "{error}");
}

#[test]
fn damage_to_the_last_commit_before_a_crash_does_not_bring_back_the_one_before() {
    let (dir, crashed) = (folder_with_a_value(), tempfile::tempdir().unwrap());
    let store = FileStore::open(dir.path()).unwrap();
    store.commit(&Transaction::new().put("key", "the last")).unwrap();
    // A copy of a store that is open is what a crash leaves.
    for (path, mut bytes) in contents(dir.path()) {
        if let Some(at) = bytes.windows(8).position(|it| it == b"the last") {
            bytes[at] ^= 1;
        }
        fs::write(crashed.path().join(path.file_name().unwrap()), bytes).unwrap();
    }
    let outcome = FileStore::open(crashed.path()).and_then(|store| store.get("key"));
    assert!(matches!(outcome, Err(StoreError::Unreadable { .. })), "{outcome:?}");
}

#[test]
fn a_crash_while_creating_the_folder_is_harmless() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("format"), "").unwrap();
    fs::write(dir.path().join("store.new"), "half a database").unwrap();
    assert_eq!(FileStore::open(dir.path()).unwrap().get("key").unwrap(), None);

    let dir = folder_with_a_value();
    fs::write(dir.path().join("format"), "").unwrap();
    assert_eq!(FileStore::open(dir.path()).unwrap().get("key").unwrap().unwrap(), b"precious");
}

fn folder_with_a_value() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let store = FileStore::open(dir.path()).unwrap();
    store.commit(&Transaction::new().put("key", "precious")).unwrap();
    dir
}

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn number(store: &FileStore, key: &str) -> u64 {
    store.get(key).unwrap().map_or(0, |value| u64::from_le_bytes(value.try_into().unwrap()))
}

/// Runs in the child, until it is killed or its output is closed.
fn count_up(dir: &Path) {
    let store = FileStore::open(dir).unwrap();
    for count in number(&store, "a") + 1.. {
        let value = count.to_le_bytes();
        store.commit(&Transaction::new().put("a", value).put("b", value)).unwrap();
        println!("committed {count}");
    }
}

/// This test binary again, running [`count_up`].
struct Writer {
    process: Child,
    output: std::io::Lines<BufReader<std::process::ChildStdout>>,
}

impl Writer {
    fn start(dir: &Path) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args(["--exact", "file::a_killed_writer_leaves_whole_commits", "--nocapture"])
            .env(WRITER_DIR, dir)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    fn next_commit(&mut self) -> u64 {
        let count = |line: String| line.split_once("committed ")?.1.parse().ok();
        self.output.find_map(|line| count(line.unwrap())).expect("the writer ended")
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
