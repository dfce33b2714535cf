//! The three kinds of map, on both backings.

use std::collections::HashMap;
use std::sync::Arc;

use microburst::store::{FileStore, MemoryStore, Store};
use microburst::transport::LocalNetwork;
use microburst::trident::{
    BackingMap, Batch, Count, MapState, MemoryMap, State, StoreMap, TridentBuilder,
};
use microburst::{Cluster, Config};

use crate::support::{contents, fixed, split, tally, text};

type Map<B> = MapState<String, u64, B>;

fn attempt(txid: u64, attempt: u64) -> Batch {
    Batch { txid, epoch: 1, attempt }
}

fn add<B: BackingMap<String, u64>>(map: &mut Map<B>, key: &str, amount: u64) -> u64 {
    let (changes, mut result) = (HashMap::from([(key.to_owned(), amount)]), 0);
    let keep = |_: &String, &value: &u64| {
        result = value;
        Ok(())
    };
    map.multi_update(changes, |value, amount| Ok(value.unwrap_or(0) + amount), keep).unwrap();
    result
}

fn get<B: BackingMap<String, u64>>(map: &Map<B>, key: &str) -> Option<u64> {
    map.multi_get(&[key.into()]).unwrap()[0]
}

fn commit<B: BackingMap<String, u64>>(
    map: &mut Map<B>,
    batch: Batch,
    amounts: &[(&str, u64)],
) -> Vec<u64> {
    map.begin_commit(batch).unwrap();
    let results = amounts.iter().map(|&(key, amount)| add(map, key, amount)).collect();
    map.commit(batch).unwrap();
    results
}

fn in_store() -> StoreMap<String, u64> {
    StoreMap::open(Arc::new(MemoryStore::new()), "map").unwrap()
}

macro_rules! on_both_backings {
    ($(fn $name:ident($backing:ident) $body:block)*) => {$(
        #[test]
        fn $name() {
            fn check($backing: impl BackingMap<String, u64>) $body
            check(MemoryMap::new());
            check(in_store());
        }
    )*};
}

on_both_backings! {
    fn a_transactional_map_skips_a_replay(backing) {
        let map = &mut MapState::transactional(backing);
        assert_eq!(commit(map, attempt(1, 0), &[("a", 1), ("a", 2)]), [1, 3]);
        map.begin_commit(attempt(1, 1)).unwrap();
        assert_eq!(get(map, "a"), Some(3));
        assert_eq!([add(map, "a", 1), add(map, "a", 2), add(map, "b", 5)], [3, 3, 5]);
        assert_eq!(commit(map, attempt(2, 0), &[("a", 3), ("a", 1)]), [6, 7]);
    }

    fn an_opaque_map_recomputes_a_replay(backing) {
        let map = &mut MapState::opaque(backing);
        assert_eq!(commit(map, attempt(1, 0), &[("a", 1), ("a", 2)]), [1, 3]);
        map.begin_commit(attempt(1, 1)).unwrap();
        assert_eq!(get(map, "a"), None);
        assert_eq!(add(map, "a", 2), 2);
        assert_eq!(commit(map, attempt(2, 0), &[("a", 3), ("a", 1)]), [5, 6]);
    }

    fn a_non_transactional_map_applies_a_replay(backing) {
        let map = &mut MapState::non_transactional(backing);
        assert_eq!(commit(map, attempt(1, 0), &[("a", 1)]), [1]);
        assert_eq!(commit(map, attempt(1, 1), &[("a", 1)]), [2]);
    }

    fn an_opaque_value_depends_on_who_reads_it(backing) {
        let reader = || MapState::opaque(backing.clone());
        let map = &mut reader();
        commit(map, attempt(1, 0), &[("a", 10)]);
        commit(map, attempt(8, 0), &[("a", 1)]);
        assert_eq!(get(map, "a"), Some(11));

        let early = &mut reader();
        let read = early.begin_commit(attempt(7, 0)).and_then(|()| early.multi_get(&["a".into()]));
        assert!(read.is_err_and(|it| it.is_fatal() && it.to_string().contains("transaction 8")));

        let mut next = map.clone();
        next.begin_commit(attempt(9, 0)).unwrap();
        assert_eq!(get(&next, "a"), Some(11));
        map.begin_commit(attempt(8, 1)).unwrap();
        assert_eq!(get(map, "a"), Some(10));
    }

    fn keys_that_an_opaque_replay_lacks_are_rolled_back_even_after_a_restart(backing) {
        let map = &mut MapState::opaque(backing.clone());
        commit(map, attempt(1, 0), &[("old", 1)]);
        commit(map, attempt(2, 0), &[("old", 1), ("new", 1)]);
        let restarted = &mut MapState::opaque(backing);
        commit(restarted, Batch { txid: 2, epoch: 2, attempt: 0 }, &[]);
        assert_eq!(restarted.entries().unwrap(), [("old".into(), 1)]);
    }
}

#[test]
fn a_store_map_refuses_the_writes_of_a_replaced_attempt() {
    let backing = in_store();
    let (mut frozen, mut next) = (MapState::opaque(backing.clone()), MapState::opaque(backing));
    frozen.begin_commit(attempt(1, 0)).unwrap();
    commit(&mut next, attempt(1, 1), &[]);
    let late =
        frozen.multi_update(HashMap::from([("a".into(), 1)]), |_, one| Ok(one), |_, _| Ok(()));
    assert!(late.unwrap_err().to_string().contains("has been replaced"));
    assert_eq!(next.entries().unwrap(), []);
}

#[test]
fn a_store_map_keeps_any_key_on_disk_and_refuses_other_types() {
    let dir = tempfile::tempdir().unwrap();
    let store = || Arc::new(FileStore::open(dir.path()).unwrap());
    let open = || MapState::opaque(StoreMap::open(store(), "a/b").unwrap());
    let keys = ["", "/", "..", "the", "\0\u{ffff}", "a rather long key, out of line"];
    commit(&mut open(), attempt(1, 0), &keys.map(|key| (key, 1)));
    assert_eq!(commit(&mut open(), attempt(2, 0), &keys.map(|key| (key, 1))), [2; 6]);

    // A later release must look for a key in the same place.
    let places = store().list("trident/maps/a%2fb/entries").unwrap();
    assert!(places.contains_key("the%ff%ff%ff%ff%ff"), "{:?}", places.keys());
    assert!(places.contains_key(
        "a%20rather%20long%20key%2c%20out%20of%20line%00%00%9e%00%00%00%e0%ff%ff%ff"
    ));

    let error = StoreMap::<u64, u64>::open(store(), "a/b").unwrap_err();
    assert!(error.to_string().contains("another type"), "{error}");
}

#[test]
fn a_store_that_only_one_worker_reaches_holds_the_whole_map() {
    let (lines, network) = (text(1, 50), LocalNetwork::new());
    let workers = [0, 1].map(|worker| {
        let store: Arc<dyn Store> = Arc::new(MemoryStore::new());
        let counts = MapState::opaque(StoreMap::open(Arc::clone(&store), "counts").unwrap());
        let topology = TridentBuilder::new("local").store(store);
        let words = topology.stream("lines", 2, fixed([lines.lines()])).shuffle().flat_map(split);
        words.group_by_ref(|word| word.as_str()).persistent_aggregate("counts", &counts, Count);
        let network = network.clone();
        let cluster = Cluster::new(worker, [1, 2]).context(move |config| network.context(config));
        let config = Config::default().cluster(cluster).executors(1).pin(false);
        (topology.build().unwrap().start(config).unwrap(), counts)
    });
    let counts =
        workers.map(|(running, counts)| running.wait().map(|_| contents(&counts)).unwrap());
    assert_eq!(counts, [tally(lines.split_ascii_whitespace().map(String::from)), tally([])]);
}
