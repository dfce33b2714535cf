//! Which tasks get a tuple.

use std::collections::{BTreeMap, BTreeSet};

use microburst::prelude::*;
use microburst::{Declarer, EmitError, Stream, TaskId, Tuple, Values, values};

use crate::support::*;

#[microburst::tuple]
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Visit {
    user: String,
    page: u32,
    at: u64,
}

/// The task index that each tuple reached, in the order of the tuples.
fn route<T: Tuple + Clone + Send>(
    tuples: impl IntoIterator<Item = T>,
    tasks: usize,
    group: impl FnOnce(Declarer<Witness<T>>, &Stream<T>),
) -> Vec<(usize, T)> {
    let ((mut topology, source, _), seen) = (scripted(tuples, 1, Style::Once), Log::default());
    group(witness(&mut topology, "bolt", tasks, &seen), &source);
    simulate(topology, Config::default().max_pending(1)).finish().unwrap();
    seen.take()
}

fn per_task<T>(routed: &[(usize, T)], tasks: usize) -> Vec<usize> {
    (0..tasks).map(|task| routed.iter().filter(|(got, _)| *got == task).count()).collect()
}

fn tasks_per_key<T, K: Ord>(routed: &[(usize, T)], key: impl Fn(&T) -> K) -> BTreeSet<usize> {
    let mut tasks = BTreeMap::<K, BTreeSet<usize>>::new();
    routed.iter().for_each(|(task, tuple)| _ = tasks.entry(key(tuple)).or_default().insert(*task));
    tasks.values().map(BTreeSet::len).collect()
}

#[test]
fn shuffle_is_exactly_even() {
    let routed = route(0..30_000u64, 6, |bolt, source| _ = bolt.shuffle_grouping(source));
    assert_eq!(per_task(&routed, 6), [5000; 6]);
    let routed = route(0..60u64, 6, |bolt, source| _ = bolt.local_or_shuffle_grouping(source));
    assert_eq!(per_task(&routed, 6), [10; 6]);
}

#[test]
fn none_and_fields_spread_about_evenly() {
    let random = route(0..6000u64, 6, |bolt, source| _ = bolt.none_grouping(source));
    let keys = (0..6000u64).map(|n| n << 20);
    let keyed = route(keys, 6, |bolt, source| _ = bolt.fields_grouping(source, WholeTuple));
    for counts in [per_task(&random, 6), per_task(&keyed, 6)] {
        assert!(counts.iter().all(|count| (850..1150).contains(count)), "{counts:?}");
    }
}

#[test]
fn all_reaches_every_task_and_global_the_first() {
    let mut routed = route([7u64], 6, |bolt, source| _ = bolt.all_grouping(source));
    routed.sort_unstable();
    assert_eq!(routed, (0..6).map(|task| (task, 7)).collect::<Vec<_>>());
    let routed = route(0..9u64, 3, |bolt, source| _ = bolt.global_grouping(source));
    assert_eq!(per_task(&routed, 3), [9, 0, 0]);
    let routed = route(0..9u64, 3, |bolt, source| _ = bolt.fields_grouping(source, [""; 0]));
    assert_eq!(per_task(&routed, 3), [9, 0, 0]);
}

#[test]
fn identity_pairs_each_sender_with_one_task() {
    let ((mut topology, source, _), seen) = (scripted(0..6u64, 3, Style::Once), Log::default());
    witness(&mut topology, "bolt", 2, &seen).identity_grouping(&source);
    run_simulated(topology);
    assert_eq!(seen.sorted(), [(0, 0), (0, 2), (0, 3), (0, 5), (1, 1), (1, 4)]);
}

#[test]
fn a_second_subscription_replaces_the_first() {
    let routed =
        route(0..9u64, 3, |bolt, source| _ = bolt.all_grouping(source).global_grouping(source));
    assert_eq!(per_task(&routed, 3), [9, 0, 0]);
}

#[test]
fn fields_grouping_looks_at_its_fields_and_no_others() {
    let visits =
        || (0..400).map(|at| Visit { user: format!("user {}", at % 5), page: at as u32 % 7, at });
    let routed = route(visits(), 4, |bolt, source| _ = bolt.fields_grouping(source, Visit::USER));
    assert_eq!(tasks_per_key(&routed, |visit| visit.user.clone()), [1].into());

    let key = [Visit::USER, Visit::PAGE];
    let routed = route(visits(), 4, |bolt, source| _ = bolt.fields_grouping(source, key));
    assert_eq!(tasks_per_key(&routed, |visit| (visit.user.clone(), visit.page)), [1].into());
    assert!(!tasks_per_key(&routed, |visit| visit.user.clone()).contains(&1));
}

#[test]
fn dynamic_tuples_are_grouped_and_read_by_field_name() {
    let (mut topology, seen) = (TopologyBuilder::new("test"), Log::default());
    let (feed, spout) = topology.feed::<Values>("feed", 100);
    let source = spout.output_fields(["n", "word"]).output();
    let log = seen.clone();
    let read = move |tuple: Input<Values>, out: &mut Emitter<()>| {
        let word = out.source().unwrap().fields.select("word", &tuple).unwrap();
        log.push((out.context().task_index(), word.as_str().unwrap().to_owned()));
        Ok(())
    };
    topology.bolt_fn("read", 4, read).fields_grouping(&source, "word");
    (0..100).for_each(|n| feed.send(values![n, format!("word {}", n % 20)]).unwrap());
    drop(feed);
    run_simulated(topology);
    let routed = seen.take();
    assert_eq!(tasks_per_key(&routed, String::clone), [1].into());
    assert!(!per_task(&routed, 4).contains(&0));
}

#[test]
fn partial_key_alternates_between_two_tasks() {
    for key in 0..50u64 {
        let routed =
            route([key; 3], 6, |bolt, source| _ = bolt.partial_key_grouping(source, WholeTuple));
        let [x, y, again] = [0, 1, 2].map(|nth| routed[nth].0);
        assert!(x != y && again == x, "{routed:?}");
    }
}

#[test]
fn a_custom_grouping_picks_any_number_of_tasks() {
    let (mut topology, source, _) = scripted(["a", "b"].map(String::from), 1, Style::Once);
    let [two, three, none] = [(4, 2), (6, 3), (2, 0)].map(|(tasks, picks)| {
        let seen = Log::default();
        witness(&mut topology, &format!("picks {picks}"), tasks, &seen)
            .custom_grouping(&source, move |_, tasks, chosen| chosen.extend(&tasks[..picks]));
        seen
    });
    run_simulated(topology);
    let letters = |seen: Log<(usize, String)>| {
        let mut letters: Vec<_> = seen.take().into_iter().map(|(_, letter)| letter).collect();
        letters.sort();
        letters.concat()
    };
    assert_eq!([two, three, none].map(letters), ["aabb", "aaabbb", ""]);
}

#[test]
fn a_custom_grouping_that_strays_sends_nothing() {
    let ((mut topology, source, _), seen) = (numbers(1), Log::default());
    witness(&mut topology, "a", 1, &seen).all_grouping(&source);
    witness(&mut topology, "b", 1, &seen)
        .custom_grouping(&source, |_, _, chosen| chosen.push(TaskId(1)));
    let error = simulate(topology, Config::default()).finish().unwrap_err().to_string();
    assert_eq!(
        error,
        "task 3 of `source`: task 1 does not subscribe to stream `default` by custom grouping"
    );
    assert_eq!(seen.take(), []);
}

#[test]
fn direct_emits_reach_the_named_task_and_misuse_is_an_error() {
    const PLAIN: StreamId<u64> = StreamId::new("plain");
    const UNHEARD: StreamId<u64> = StreamId::new("unheard");
    let ((mut topology, source, verdicts), seen) = (numbers(6), Log::default());
    let dispatch = |n: Input<u64>, out: &mut Emitter<u64>| {
        let task = out.context().tasks_of("target")[n.to_native() as usize % 3];
        let stray = |outcome| match outcome {
            Err(EmitError::NotSubscribed { task, stream, grouping: "direct", .. }) => {
                (task, stream)
            }
            other => panic!("{other:?}"),
        };
        assert_eq!(out.emit(n), Err(EmitError::DirectStream("default".into())));
        assert_eq!(stray(out.emit_direct(TaskId(1), n)), (TaskId(1), "default".into()));
        assert_eq!(stray(out.to(PLAIN)?.emit_direct(task, n)), (task, "plain".into()));
        assert_eq!(stray(out.to(UNHEARD)?.emit_direct(task, n)), (task, "unheard".into()));
        Ok(out.emit_direct(task, n)?)
    };
    let mut dispatcher = topology.bolt_fn("dispatch", 1, dispatch).all_grouping(&source);
    let (direct, plain, _) =
        (dispatcher.output(), dispatcher.stream(PLAIN), dispatcher.stream(UNHEARD));
    witness(&mut topology, "target", 3, &seen).direct_grouping(&direct).all_grouping(&plain);
    run_simulated(topology);
    assert_eq!(seen.sorted(), [(0, 0), (0, 3), (1, 1), (1, 4), (2, 2), (2, 5)]);
    assert_eq!(verdicts.sorted(), all_acked(6));
}

#[test]
fn a_bolt_takes_several_types_from_named_streams() {
    const ODD: StreamId<String> = StreamId::new("odd");

    struct Merge;

    impl Component for Merge {
        type Output = String;
    }

    impl BasicBolt<u64> for Merge {
        fn execute(&mut self, n: Input<u64>, out: &mut Emitter<String>) -> Result<(), Failure> {
            Ok(out.emit(format!("{} {}", out.source().unwrap().stream, *n))?)
        }
    }

    impl Bolt<String> for Merge {
        fn execute(
            &mut self,
            text: Input<String>,
            receipt: Receipt,
            out: &mut Emitter<String>,
        ) -> Result<(), Failure> {
            let line = format!("{} {}", out.source().unwrap().stream, *text);
            out.anchored(&receipt).emit(line)?;
            receipt.ack();
            Ok(())
        }
    }

    let (mut topology, source, verdicts) = numbers(2);
    let sort = |n: Input<u64>, out: &mut Emitter<u64>| {
        let unknown = |name: &str| Some(EmitError::UnknownStream(name.into()));
        assert_eq!(out.to(StreamId::<u64>::new("odd")).err(), unknown("odd"));
        assert_eq!(out.to(StreamId::<String>::new("even")).err(), unknown("even"));
        Ok(if *n == 0 { out.emit(n) } else { out.to(ODD)?.emit("one") }?)
    };
    let mut sort = topology.bolt_fn("sort", 1, sort).all_grouping(&source);
    let (even, odd) = (sort.output(), sort.stream(ODD));
    let merged =
        topology.bolt("merge", 1, |_| Merge).all_grouping(&even).all_grouping(&odd).output();
    let output = topology.output("output", &merged, 2);
    run_simulated(topology);
    assert_eq!(output.collect::<Vec<_>>(), ["default 0", "odd one"]);
    assert_eq!(verdicts.sorted(), all_acked(2));
}

#[test]
fn tuples_of_tasks_that_share_frames_keep_their_source_order_and_trees() {
    const SIZES: [usize; 8] = [0, 3, 20, 20, 20, 16_350, 65_512, 65_520];
    type Numbered = ((u16, u64), String);
    let mut rng = fastrand::Rng::with_seed(1);
    for (senders, subscribers, ring_bytes) in [(3, 1, 64), (5, 2, 4096), (70, 1, 1 << 17)] {
        let ((mut topology, source, verdicts), seen) = (numbers(300), Log::default());
        let sizes: Vec<usize> = (0..300).map(|_| SIZES[rng.usize(..8)] + rng.usize(..8)).collect();
        let text = move |number: u64| "x".repeat(sizes[number as usize]);
        let make = text.clone();
        let number = move |n: Input<u64>, out: &mut Emitter<Numbered>| {
            Ok(out.emit(((out.context().task_id().0, n.to_native()), make(n.to_native())))?)
        };
        let texts = topology.bolt_fn("number", senders, number).shuffle_grouping(&source).output();
        for subscriber in 0..subscribers {
            let (log, text) = (seen.clone(), text.clone());
            let check = move |tuple: Input<Numbered>, out: &mut Emitter<()>| {
                let ((sender, number), found) = tuple.deserialize()?;
                assert!(out.source().unwrap().task.0 == sender && found == text(number));
                log.push((subscriber, sender, number));
                Ok(())
            };
            topology.bolt_fn(&format!("check-{subscriber}"), 1, check).global_grouping(&texts);
        }
        simulate(topology, Config::default().ring_bytes(ring_bytes)).finish().unwrap();

        let mut seen = seen.take();
        seen.sort_by_key(|&(subscriber, sender, _)| (subscriber, sender));
        assert!(seen.len() == 300 * subscribers && seen.is_sorted());
        assert_eq!(verdicts.sorted(), all_acked(300));
    }
}
