//! Each operation, on batches that are known.

use microburst::Tuple;
use microburst::prelude::*;
use microburst::trident::{
    Aggregator, Count, MapState, MemoryMap, Reducer, Sum, TridentBuilder, TridentStream,
};

use crate::support::{contents, fixed, run, split, tally};

/// What `build` makes of the batches 1 to 4, none, and 5 and 6, from two tasks. It is sorted.
fn of_numbers<U: Tuple + Send + Ord>(
    build: impl for<'t> FnOnce(TridentStream<'t, u64>) -> TridentStream<'t, U>,
) -> Vec<U> {
    let topology = TridentBuilder::new("streams");
    let numbers = topology.stream("numbers", 2, fixed::<u64>([1u64..5, 0..0, 5..7]));
    let output = build(numbers).output("output", 1000);
    run(topology).unwrap();
    let mut results: Vec<U> = output.collect();
    results.sort();
    results
}

#[derive(Clone)]
struct Sorted;

impl Reducer<u64> for Sorted {
    type Value = Vec<u64>;

    fn init(&self) -> Vec<u64> {
        Vec::new()
    }

    fn reduce(&self, numbers: &mut Vec<u64>, number: Input<u64>) -> Result<(), Failure> {
        numbers.push(number.to_native());
        numbers.sort_unstable();
        Ok(())
    }
}

/// Emits each group that is not empty.
#[derive(Clone)]
struct Groups;

impl<K> Aggregator<u64, K> for Groups {
    type State = Vec<u64>;
    type Output = Vec<u64>;

    fn init(&mut self, _: &K) -> Vec<u64> {
        Vec::new()
    }

    fn aggregate(
        &mut self,
        group: &mut Vec<u64>,
        number: Input<u64>,
        _: &mut Emitter<Vec<u64>>,
    ) -> Result<(), Failure> {
        Sorted.reduce(group, number)
    }

    fn complete(
        &mut self,
        _: K,
        group: Vec<u64>,
        out: &mut Emitter<Vec<u64>>,
    ) -> Result<(), Failure> {
        Ok(if group.is_empty() { Ok(()) } else { out.emit(group) }?)
    }
}

#[test]
fn tuples_are_mapped_and_filtered() {
    assert_eq!(
        of_numbers(|it| it.filter(|n| *n != 2).map(|n| 10 * *n).peek(|_| ())),
        [10, 30, 40, 50, 60]
    );
}

#[test]
fn streams_are_repartitioned() {
    let parts = |route: for<'t> fn(TridentStream<'t, u64>) -> TridentStream<'t, u64>| {
        of_numbers(|it| route(it).partition_aggregate(Groups))
    };
    assert_eq!(parts(|it| it), [&[1, 3][..], &[2, 4], &[5], &[6]]);
    assert_eq!(parts(|it| it.global()), [&[1, 2, 3, 4][..], &[5, 6]]);
    assert_eq!(parts(|it| it.broadcast()), [&[1, 2, 3, 4][..], &[1, 2, 3, 4], &[5, 6], &[5, 6]]);
    assert_eq!(parts(|it| it.shuffle()), [&[1, 4][..], &[2, 3], &[5], &[6]]);
    assert_eq!(
        parts(|it| it.partition(|n, _| usize::from(*n > 1))),
        [&[1][..], &[2, 3, 4], &[5, 6]]
    );
    assert_eq!(
        parts(|it| it.map(|_| 9).parallelism(5).partition_by(WholeTuple)),
        [&[9; 2][..], &[9; 4]]
    );
}

#[test]
fn batches_are_aggregated() {
    assert_eq!(of_numbers(|it| it.aggregate(Count)), [0, 2, 4]);
    assert_eq!(of_numbers(|it| it.aggregate(Sum(|n: Input<u64>| n.to_native()))), [0, 10, 11]);
    assert_eq!(of_numbers(|it| it.reduce(Sorted)), [&[][..], &[1, 2, 3, 4], &[5, 6]]);
}

#[test]
fn groups_are_aggregated() {
    assert_eq!(of_numbers(|it| it.group_by(|n| *n / 4).aggregate(Count)), [(0, 3), (1, 1), (1, 2)]);
    let reduced = of_numbers(|it| it.group_by(|n| *n / 4).reduce(Sorted));
    assert_eq!(reduced, [(0, vec![1, 2, 3]), (1, vec![4]), (1, vec![5, 6])]);
    let groups = of_numbers(|it| it.group_by(|n| *n / 4).aggregate_with(Groups));
    assert_eq!(groups, [&[1, 2, 3][..], &[4], &[5, 6]]);
}

#[test]
fn a_combiner_folds_before_the_shuffle() {
    let topology = TridentBuilder::new("fold");
    let counts = MapState::transactional(MemoryMap::new());
    let words = topology.stream("words", 2, fixed::<String>([["same"; 1000]]));
    words.group_by_ref(|word| word.as_str()).persistent_aggregate("counts", &counts, Count);
    let received = run(topology).unwrap().metrics.of("counts").executed;
    assert_eq!(contents(&counts), [("same".into(), 1000)].into());
    assert!((2..20).contains(&received), "{received}");
}

#[test]
fn a_stream_merges_and_joins_with_itself() {
    assert_eq!(of_numbers(|it| it.clone().merge(it).aggregate(Count)), [0, 4, 8]);
    let next =
        of_numbers(|it| it.clone().group_by(|n| *n + 1).join(it.group_by(|n| n.to_native())));
    assert_eq!(next, [(2, (1, 2)), (3, (2, 3)), (4, (3, 4)), (6, (5, 6))]);
}

#[test]
fn two_spouts_join_batch_by_batch_under_one_master() {
    let topology = TridentBuilder::new("join");
    let words = topology.stream("words", 2, fixed::<String>([["a", "b", "cc"], ["ddd", "", ""]]));
    let numbers = topology.stream("numbers", 1, fixed::<u64>([[1u64, 3]]));
    topology.stream("apart", 1, fixed::<u64>([[1u64]]));
    let words = words.filter(|word| !word.is_empty()).group_by(|word| word.len() as u64);
    let rows = words.outer_join(numbers.group_by(|n| n.to_native())).output("rows", 100);
    let metrics = run(topology).unwrap().metrics;

    let mut rows: Vec<_> = rows.collect();
    rows.sort();
    let word = |text: &str| Some(text.to_owned());
    let ones = [(1, (word("a"), Some(1))), (1, (word("b"), Some(1)))];
    let lone = [(2, (word("cc"), None)), (3, (None, Some(3))), (3, (word("ddd"), None))];
    assert_eq!(rows, [&ones[..], &lone].concat());
    // Each batch is acked twice: when it is processed, and when it commits.
    assert_eq!(["words-master", "apart-master"].map(|id| metrics.of(id).acked), [4, 2]);
}

#[test]
fn new_values_follow_each_commit_and_can_feed_another_state() {
    let topology = TridentBuilder::new("chain");
    let (counts, updates) =
        (MapState::transactional(MemoryMap::new()), MapState::opaque(MemoryMap::new()));
    let words = topology.stream("lines", 2, fixed::<String>([["a b a"], ["a"]])).flat_map(split);
    let new = words
        .group_by_ref(|it| it.as_str())
        .persistent_aggregate("counts", &counts, Count)
        .new_values();
    let output = new.clone().output("new", 100);
    new.group_by_ref(|it| it.0.as_str()).persistent_aggregate("updates", &updates, Count);
    run(topology).unwrap();

    let mut new: Vec<_> = output.collect();
    new.sort();
    assert_eq!(new, [("a".into(), 2), ("a".into(), 3), ("b".into(), 1)]);
    assert_eq!(contents(&updates), [("a".into(), 2), ("b".into(), 1)].into());
}

#[test]
fn a_reducer_persists() {
    let lists = MapState::transactional(MemoryMap::new());
    of_numbers(|it| {
        it.group_by(|n| *n / 4).persistent_reduce("lists", &lists, Sorted).new_values()
    });
    assert_eq!(
        lists.multi_get(&[0, 1, 2]).unwrap(),
        [Some(vec![1, 2, 3]), Some(vec![4, 5, 6]), None]
    );
}

#[test]
fn totals_hold_when_the_keys_keep_changing() {
    let batches =
        (0..30u64).map(|batch| (0..400).map(move |n| if n < 9 { n } else { 400 * batch + n }));
    let (topology, counts) = (TridentBuilder::new("churn"), MapState::opaque(MemoryMap::new()));
    let numbers = topology.stream("numbers", 1, fixed::<u64>(batches.clone()));
    numbers.group_by(|n| n.to_native()).persistent_aggregate("counts", &counts, Count);
    run(topology).unwrap();
    assert_eq!(contents(&counts), tally(batches.flatten()));
}
