//! Topologies that change between two runs on one store.

use std::sync::Arc;

use microburst::prelude::*;
use microburst::store::{MemoryStore, Store, Transaction};
use microburst::trident::{Count, MapState, MemoryMap, StoreMap, TridentBuilder, TridentStream};

use crate::support::{contents, fixed, run};

type Total = MapState<(), u64, StoreMap<(), u64>>;

struct Job(Arc<MemoryStore>);

#[derive(Clone, Copy, PartialEq)]
enum End {
    Clean,
    /// After the first commit has written the state.
    InACommit,
}

impl Job {
    fn new() -> Self {
        Self(Arc::default())
    }

    fn map(&self, name: &str) -> StoreMap<(), u64> {
        StoreMap::open(self.0.clone(), name).unwrap()
    }

    /// Merges spouts that each have one tuple in every transaction up to a last, and returns the total.
    fn count(&self, spouts: &[(&str, u64)], total: Total, end: End) -> Result<u64, String> {
        let topology = TridentBuilder::new("job").store(self.0.clone());
        let stream = |&(name, last): &(&str, u64)| {
            topology.stream(name, 1, fixed::<u64>((0..last).map(|n| [n])))
        };
        let merged = spouts.iter().map(stream).reduce(TridentStream::merge).unwrap();
        let totals = merged.group_by(|_| ()).persistent_aggregate("total", &total, Count);
        totals.new_values().flat_map(move |_, _: &mut Emitter<()>| match end {
            End::Clean => Ok(()),
            End::InACommit => Err(Failure::fatal("died")),
        });
        run(topology).map(|_| contents(&total)[&()]).map_err(|error| error.to_string())
    }

    fn exact(&self, spouts: &[(&str, u64)], map: &str, end: End) -> Result<u64, String> {
        self.count(spouts, MapState::transactional(self.map(map)), end)
    }

    /// Leaves the progress as the first release stored it.
    fn forget_groups(&self) {
        let keys = ["a", "b"].map(|spout| format!("trident/spouts/{spout}/group"));
        self.0.commit(&keys.iter().fold(Transaction::new(), Transaction::delete)).unwrap();
    }
}

#[track_caller]
fn assert_refused(outcome: Result<u64, String>, cause: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{outcome:?}");
}

#[test]
fn a_spout_that_died_in_a_commit_must_finish_it_before_it_is_merged() {
    for (b_batches, has_groups) in [(5, true), (5, false), (0, true), (0, false)] {
        let job = Job::new();
        if b_batches > 0 {
            job.exact(&[("b", b_batches)], "other", End::Clean).unwrap();
        }
        assert_refused(job.exact(&[("a", 2)], "total", End::InACommit), "died");
        if !has_groups {
            job.forget_groups();
        }
        let merged = || job.exact(&[("a", 2), ("b", 6)], "total", End::Clean);
        assert_refused(merged(), "the spout `a` has not finished transaction 1");
        assert_eq!(job.exact(&[("a", 2)], "total", End::Clean), Ok(2));
        // The group goes on after the last transaction of either.
        assert_eq!(merged(), Ok(2 + 6 - b_batches.max(2)));
    }
}

#[test]
fn a_group_that_died_in_its_first_commit_after_a_merge_goes_on() {
    let job = Job::new();
    job.exact(&[("a", 1)], "total", End::Clean).unwrap();
    job.exact(&[("b", 3)], "other", End::Clean).unwrap();
    assert_refused(job.exact(&[("a", 5), ("b", 5)], "total", End::InACommit), "died");
    assert_eq!(job.exact(&[("a", 5), ("b", 5)], "total", End::Clean), Ok(5));
}

#[test]
fn a_spout_leaves_an_unfinished_batch_only_if_the_state_can_undo_it() {
    let job = Job::new();
    assert_refused(job.exact(&[("a", 2), ("b", 2)], "total", End::InACommit), "died");
    assert_refused(job.exact(&[("a", 2)], "total", End::Clean), "`a` has not finished");

    let job = Job::new();
    let count = |spouts: &[_], end| job.count(spouts, MapState::opaque(job.map("total")), end);
    // The master of both takes its epoch from `b`, so the lease of `a` alone would repeat it.
    run({
        let topology = TridentBuilder::new("job").store(job.0.clone());
        topology.stream("b", 1, fixed::<u64>([] as [[u64; 0]; 0]));
        topology
    })
    .unwrap();
    assert_refused(count(&[("a", 2), ("b", 2)], End::InACommit), "died");
    assert_eq!(count(&[("a", 2)], End::Clean), Ok(2));
}

#[test]
fn a_renamed_map_is_refused_unless_it_starts_empty() {
    let job = Job::new();
    job.exact(&[("a", 4)], "total", End::Clean).unwrap();
    let renamed = job.exact(&[("a", 10)], "sum", End::Clean);
    assert_refused(renamed, "the map `sum` cannot go on from transaction 5");
    assert_eq!(job.exact(&[("a", 10)], "total", End::Clean), Ok(10));
    let new = MapState::transactional(job.map("sum").starts_empty());
    assert_eq!(job.count(&[("a", 12)], new, End::Clean), Ok(2));
    assert_eq!(job.exact(&[("a", 13)], "sum", End::Clean), Ok(3));

    let topology = TridentBuilder::new("job").store(job.0.clone());
    let recent = MapState::opaque(MemoryMap::new().starts_empty());
    let numbers = topology.stream("a", 1, fixed::<u64>((0..20u64).map(|n| [n])));
    numbers.group_by(|_| ()).persistent_aggregate("recent", &recent, Count);
    run(topology).unwrap();
    assert_eq!(contents(&recent)[&()], 7);
}

#[test]
fn a_renamed_spout_does_not_count_again_into_its_old_map() {
    for batches in [1, 3] {
        let job = Job::new();
        job.exact(&[("a", batches)], "total", End::Clean).unwrap();
        assert_refused(job.exact(&[("b", batches)], "total", End::Clean), "has already written it");
    }
}
