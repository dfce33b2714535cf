//! `diff`.

use std::time::Duration;

use microburst::kryo::{Anchor, StormTuple};
use microburst::prelude::*;
use microburst::recording::Recorder;
use microburst::testkit::Simulation;
use microburst::values;

use crate::packets::storm_batch;
use crate::support::{Scratch, Sent, lines, numbered};

/// Compares a recording of `a` with message lines of `b`.
fn diff(a: &[Sent], b: &[Sent], options: &str, status: i32) -> String {
    let scratch = Scratch::new();
    scratch.record("a", a, Duration::from_millis(1));
    scratch.write("b", lines(b));
    scratch.run(&format!("diff a b{options}")).ends(status, "").stdout
}

#[test]
fn only_each_tasks_own_order_counts_and_with_unordered_not_even_that() {
    let (a, mut b) = (numbered(30), numbered(30));
    b.sort_by_key(|(task, _)| *task);
    assert_eq!(diff(&a, &b, "", 0), "a and b hold the same 30 messages\n");
    b.swap(2, 5);
    let report = diff(&a, &b, "", 1);
    assert!(report.contains("task 1: the same 10 messages, but 2 in other places"), "{report}");
    assert!(
        report.contains(
            "message 3 of A is 3 of B, changed: \"message 6\"\n    from byte 8: \"6\" → \"15\""
        ),
        "{report}"
    );
    diff(&a, &b, " --unordered", 0);
    b[0].0 = 2;
    diff(&a, &b, " --unordered", 1);
}

#[test]
fn a_missing_or_repeated_message_is_one_difference_and_shifts_nothing() {
    let (a, mut b) = (numbered(3000), numbered(3000));
    b.remove(300);
    b.insert(2000, a[1].clone());
    let expected = "A: a\nB: b\n\n\
        messages to task 1: 1 of 1000 only in A, 0 of 999 only in B\n  \
        message 101 is only in A: \"message 300\"\n\n\
        messages to task 2: 0 of 1000 only in A, 1 of 1001 only in B\n  \
        message 668 is only in B: \"message 1\"\n";
    assert_eq!(diff(&a, &b, "", 1), expected);
    diff(&a, &b, " --task 3", 0);
}

#[test]
fn the_counts_are_exact_however_few_differences_are_shown() {
    let mut random = fastrand::Rng::with_seed(5);
    let [a, b] = [0, 1].map(|_| (0..5000).map(|_| (1, vec![random.u8(..40)])).collect::<Vec<_>>());
    let count = |side: &[Sent], byte| side.iter().filter(|(_, it)| *it == [byte]).count();
    let surplus: usize = (0..40).map(|byte| count(&a, byte).saturating_sub(count(&b, byte))).sum();
    let report = diff(&a, &b, " --unordered --show 3", 1);
    assert!(
        report.contains(&format!("{surplus} of 5000 only in A, {surplus} of 5000 only in B")),
        "{report}"
    );
    assert_eq!(report.matches("\n  message ").count(), 3, "{report}");
}

#[test]
fn files_that_cannot_be_read_whole_are_never_called_the_same() {
    let scratch = Scratch::new();
    scratch.write("a", lines(&numbered(3)));
    scratch.write("b", lines(&numbered(3)) + "junk");
    assert!(!scratch.run("diff a b").fails("b: incomplete").stdout.contains("same"));
    scratch.run("diff a a --task 9").fails("neither file has anything to compare");
    scratch.run("diff a absent").fails("absent: No such file");
}

#[microburst::tuple]
#[derive(Clone)]
struct Order {
    id: u128,
    customer: String,
    total: Price,
}

#[microburst::tuple]
#[derive(Clone)]
struct Price {
    cents: u64,
    quoted_at: u64,
}

fn orders(quoted_at: u64) -> Vec<Order> {
    let order = |n: u64| Order {
        id: u128::MAX - u128::from(n),
        customer: format!("customer \u{1b}{}", n % 7),
        total: Price { cents: n, quoted_at },
    };
    (0..200).map(order).collect()
}

/// Records what `tasks` tasks get, in batches of `burst`.
fn record(scratch: &Scratch, name: &str, orders: &[Order], tasks: usize, burst: usize) {
    let mut topology = TopologyBuilder::new("shop");
    let (feed, source) = topology.feed::<Order>("orders", 256);
    let source = source.output();
    topology
        .bolt_fn("billing", tasks, |_: Input<Order>, _: &mut Emitter<()>| Ok(()))
        .fields_grouping(&source, Order::CUSTOMER);
    let topology = topology.build().unwrap();
    let recorder = Recorder::create(scratch.path(name), &topology).unwrap();
    let mut simulation =
        Simulation::new(topology, Config::default().record(&recorder, "orders", "default"))
            .unwrap();
    for batch in orders.chunks(burst) {
        assert!(batch.iter().all(|order| feed.send(order.clone()).is_ok()));
        simulation.settle();
    }
    feed.close();
    simulation.finish().unwrap();
    recorder.finish().unwrap();
}

#[test]
fn tuples_are_compared_field_by_field_whatever_their_batches_and_tasks() {
    let (scratch, mut changed) = (Scratch::new(), orders(2));
    changed[150].total.cents = 1;
    changed[160].id -= 1000;
    record(&scratch, "a", &orders(1), 2, 200);
    record(&scratch, "rebatched", &orders(1), 2, 3);
    record(&scratch, "later", &orders(2), 2, 50);
    record(&scratch, "changed", &changed, 3, 50);
    assert_eq!(
        scratch.run("diff a rebatched").ok().stdout,
        "a and rebatched hold the same 200 tuples\n"
    );
    let report = scratch.run("diff a later").fails("differ").stdout;
    assert!(
        report.contains("\n    total.quoted_at: 1 → 2\n") && !report.contains('\u{1b}'),
        "{report}"
    );
    scratch.run("diff a later --ignore quoted_at,typo").ends(0, "no tuple has a field typo");

    let report = scratch
        .run("diff a changed --ignore quoted_at")
        .fails("billing has 2 tasks in A and 3 in B")
        .stdout;
    assert!(
        report.contains("orders/default to billing: 2 of 200 only in A, 2 of 200 only in B"),
        "{report}"
    );
    let mut changes: Vec<_> = report.lines().filter_map(|line| line.strip_prefix("    ")).collect();
    changes.sort();
    let id = format!("id: {} → {}", u128::MAX - 160, u128::MAX - 1160);
    assert_eq!(changes, [&id, "total.cents: 150 → 1"]);

    scratch.shell("$0 inspect a --messages > lines").finish().ok();
    scratch.run("diff a lines").ends(0, "whole payloads are compared");
}

#[test]
fn storms_tuples_are_compared_without_their_anchors() {
    let scratch = Scratch::new();
    for (name, root, count) in [("a", 1, 5), ("b", 2, 5), ("c", 3, 6)] {
        let mut tuple = StormTuple::new(2, 4, values!["the", count]);
        tuple.anchors.push(Anchor { root, edge: root });
        scratch.write(name, storm_batch(&[(3, tuple.encode().unwrap())]));
    }
    scratch.run("diff a b").ok();
    assert!(
        scratch.run("diff a c").fails("differ").stdout.ends_with("[\"the\",5]\n    [1]: 5 → 6\n")
    );
}
