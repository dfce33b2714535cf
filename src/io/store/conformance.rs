//! The tests that every [`Store`] passes, for use on your own.
//!
//! ```
//! use microburst::store::{MemoryStore, conformance};
//!
//! let store = MemoryStore::new();
//! conformance::check(|| store.clone());
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use super::{Lease, Store, StoreError, Transaction};

const WRITERS: usize = 4;
const ROUNDS: usize = 10;

/// Checks a store against the contract of [`Store`].
///
/// Each call of `open` must give a handle on the same store, which starts empty. Handles are used
/// side by side, and all are dropped between cases.
///
/// # Panics
///
/// If the store breaks the contract, or gives an error where none is due.
pub fn check<S: Store>(open: impl Fn() -> S) {
    values_are_kept_exactly(&open());
    keys_above_and_below_are_independent(&open());
    a_folder_lists_its_own_values(&open());
    many_values_come_in_the_order_of_their_keys(&open());
    a_failed_condition_writes_nothing(&open());
    conditions_see_the_store_before_the_writes(&open());
    bad_keys_and_empty_values_are_refused(&open());
    a_new_claim_fences_the_old(&open(), &open());
    racing_writers_lose_no_update(&[(); WRITERS].map(|()| open()));
    racing_claims_get_distinct_epochs(&[(); WRITERS].map(|()| open()));

    commit(&open(), Transaction::new().put("reopened", "kept"));
    assert_value(&open(), "reopened", Some("kept"));
}

fn values_are_kept_exactly(store: &dyn Store) {
    assert_value(store, "exact/none", None);
    let bytes: Vec<u8> = (0..=255).cycle().take(100_000).collect();
    commit(store, Transaction::new().put("exact/größe 1", "old"));
    commit(store, Transaction::new().put("exact/größe 1", bytes.clone()));
    assert!(get(store, "exact/größe 1") == Some(bytes), "a binary value came back changed");

    commit(store, Transaction::new().delete("exact/größe 1").delete("exact/never/written"));
    assert_value(store, "exact/größe 1", None);
    commit(store, Transaction::new().put("exact/last", "1").delete("exact/last"));
    assert_value(store, "exact/last", None);
    commit(store, Transaction::new());
}

fn many_values_come_in_the_order_of_their_keys(store: &dyn Store) {
    commit(store, Transaction::new().put("many/a", "1").put("many/b", "2"));
    let keys = ["many/b", "many/none", "many/a", "many", "many/b"].map(String::from);
    let expected = [Some("2"), None, Some("1"), None, Some("2")].map(|it| it.map(Vec::from));
    assert_eq!(store.get_many(&keys).expect("`get_many` failed"), expected);
}

fn keys_above_and_below_are_independent(store: &dyn Store) {
    commit(store, Transaction::new().put("tree/a/b", "below"));
    assert_value(store, "tree/a", None);
    commit(store, Transaction::new().expect("tree/a", None).put("tree/a", "above"));
    assert_value(store, "tree/a", Some("above"));
    commit(store, Transaction::new().delete("tree/a"));
    assert_value(store, "tree/a", None);
    assert_value(store, "tree/a/b", Some("below"));

    commit(store, Transaction::new().delete("tree/a/b").put("tree/a/b/c", "deeper"));
    assert_value(store, "tree/a/b", None);
    commit(store, Transaction::new().delete("tree/a/b/c"));
    assert_value(store, "tree/a/b", None);
}

fn a_folder_lists_its_own_values(store: &dyn Store) {
    let keys = ["list", "list/2", "list/10", "list/deep/1", "list-x/1", "list0", "lists/1"];
    commit(store, keys.iter().fold(Transaction::new(), |all, &key| all.put(key, key)));
    let expected = [("10", "list/10"), ("2", "list/2")].map(|(name, it)| (name.into(), it.into()));
    assert_eq!(store.list("list").expect("list"), BTreeMap::from(expected));
    assert_eq!(store.list("list/absent").expect("list"), BTreeMap::new());
}

fn a_failed_condition_writes_nothing(store: &dyn Store) {
    commit(store, Transaction::new().put("atomic/a", "1").put("atomic/b", "1"));
    let writes = Transaction::new().put("atomic/a", "2").delete("atomic/b").put("atomic/c/d", "2");
    for (key, value) in [("atomic/a", Some("0")), ("atomic/b", None), ("atomic/x", Some("1"))] {
        let outcome = store.commit(&writes.clone().expect(key, value.map(str::as_bytes)));
        assert!(
            matches!(&outcome, Err(StoreError::Conflict { key: named }) if named == key),
            "expecting {value:?} in `{key}` gave {outcome:?}"
        );
        assert_value(store, "atomic/a", Some("1"));
        assert_value(store, "atomic/b", Some("1"));
        assert_value(store, "atomic/c", None);
        assert_value(store, "atomic/c/d", None);
    }
}

fn conditions_see_the_store_before_the_writes(store: &dyn Store) {
    let create = Transaction::new().put("before/a", "1").expect("before/a", None);
    commit(store, create.expect("before/not/there", None));
    assert_value(store, "before/not", None);
    assert_value(store, "before/not/there", None);
    commit(store, Transaction::new().delete("before/a").expect("before/a", Some(b"1")));
    assert_value(store, "before/a", None);
}

fn bad_keys_and_empty_values_are_refused(store: &dyn Store) {
    let valid = Transaction::new().put("refused/valid", "1");
    for key in ["", "/a", "a/", "a//b", "a/../b", ".", "a\0b", "a\nb", "\u{1f600}"] {
        let outcomes = [
            store.get(key).map(drop),
            store.list(key).map(drop),
            store.commit(&valid.clone().put(key, "1")),
            store.commit(&valid.clone().expect(key, None)),
        ];
        for outcome in outcomes {
            assert!(matches!(outcome, Err(StoreError::Invalid { .. })), "{key:?} gave {outcome:?}");
        }
    }
    let outcome = store.commit(&valid.put("refused/empty", ""));
    assert!(matches!(outcome, Err(StoreError::Invalid { .. })), "an empty value gave {outcome:?}");
    assert_value(store, "refused/valid", None);
}

fn a_new_claim_fences_the_old(first: &dyn Store, second: &dyn Store) {
    let write = |lease, value| Transaction::new().under(lease).put("fence/value", value);
    let old = Lease::claim(first, "fence/owner").expect("claim");
    commit(first, write(&old, "1"));
    let new = Lease::claim(second, "fence/owner").expect("claim");
    commit(second, write(&new, "2"));
    // The first owner's return must not revive the lease that it had before.
    let back = Lease::claim(first, "fence/owner").expect("claim");
    for stale in [&old, &new] {
        let outcome = first.commit(&write(stale, "stale"));
        assert!(matches!(outcome, Err(StoreError::Fenced { .. })), "{stale:?} gave {outcome:?}");
    }
    assert_value(first, "fence/value", Some("2"));
    commit(first, write(&back, "3"));
    assert_value(second, "fence/value", Some("3"));
}

fn racing_writers_lose_no_update(stores: &[impl Store]) {
    race(stores, |store| {
        loop {
            let old = get(store, "race/tally");
            let new = [old.as_deref().unwrap_or_default(), b"|"].concat();
            let append = Transaction::new().expect("race/tally", old.as_deref());
            match store.commit(&append.put("race/tally", new.clone()).put("race/copy", new)) {
                Err(StoreError::Conflict { .. }) => continue,
                outcome => break outcome.expect("commit"),
            }
        }
    });
    let tally = "|".repeat(WRITERS * ROUNDS);
    assert_value(&stores[0], "race/tally", Some(&tally));
    assert_value(&stores[0], "race/copy", Some(&tally));
}

fn racing_claims_get_distinct_epochs(stores: &[impl Store]) {
    let epochs = race(stores, |store| Lease::claim(store, "race/owner").expect("claim").epoch());
    assert_eq!(BTreeSet::from_iter(epochs), (1..=(WRITERS * ROUNDS) as u64).collect());
}

/// Runs `round` repeatedly on each store, all at once, and gathers the results.
fn race<T: Send>(stores: &[impl Store], round: impl Fn(&dyn Store) -> T + Sync) -> Vec<T> {
    let round = &round;
    thread::scope(|scope| {
        let spawn = |store| scope.spawn(move || [(); ROUNDS].map(|()| round(store)));
        let writers: Vec<_> = stores.iter().map(|store| spawn(store)).collect();
        writers.into_iter().flat_map(|writer| writer.join().expect("a racing writer")).collect()
    })
}

#[track_caller]
fn commit(store: &dyn Store, transaction: Transaction) {
    store.commit(&transaction).expect("commit");
}

#[track_caller]
fn get(store: &dyn Store, key: &str) -> Option<Vec<u8>> {
    store.get(key).expect("get")
}

#[track_caller]
fn assert_value(store: &dyn Store, key: &str, expected: Option<&str>) {
    let value = get(store, key);
    let value = value.as_deref().map(String::from_utf8_lossy);
    assert_eq!(value.as_deref(), expected, "the value of `{key}`");
}
