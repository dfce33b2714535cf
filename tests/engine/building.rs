//! What `build` and `start` refuse, and how a topology shows itself.

use std::time::Duration;

use microburst::prelude::*;
use microburst::{Cluster, Fields, Stream, TaskId, Values};

use crate::support::*;

fn refusal(declare: impl FnOnce(&mut TopologyBuilder, &Stream<u64>)) -> String {
    let (mut topology, source, _) = numbers(0);
    declare(&mut topology, &source);
    topology.build().unwrap_err().to_string()
}

fn bolt<'a>(
    topology: &'a mut TopologyBuilder,
    id: &str,
    tasks: usize,
) -> microburst::Declarer<'a, Witness<u64>> {
    witness(topology, id, tasks, &Log::default())
}

#[test]
fn a_wrong_component_is_refused_by_name() {
    let declared =
        |id: &str, tasks| refusal(|it, source| _ = bolt(it, id, tasks).all_grouping(source));
    assert_eq!(declared("source", 1), "two components are called `source`");
    assert_eq!(declared("b", 0), "`b` has parallelism 0");
    assert_eq!(declared("z", 65_535), "`z` takes the topology past 65,535 tasks or streams");
    assert!(declared("b", usize::MAX).starts_with("`b` takes the topology past"));
    assert!(declared("__acker", 1).starts_with("the component id `__acker` is reserved"));
    assert!(declared("", 1).starts_with("the component id `` is reserved"));
    assert_eq!(refusal(|it, _| _ = bolt(it, "b", 1)), "bolt `b` has no input");
    assert_eq!(
        refusal(|it, source| _ = bolt(it, "b", 1).all_grouping(source).tick_every(Duration::ZERO)),
        "`b` has a tick interval of 0"
    );
}

#[test]
fn a_topology_needs_a_name_and_a_spout() {
    let error = |name| TopologyBuilder::new(name).build().unwrap_err().to_string();
    assert_eq!(error("empty"), "topology `empty` has no spout");
    for name in ["", "a/b", "a.b", "a:b", "a\\b"] {
        assert!(error(name).starts_with(&format!("the topology's name {name:?}")));
    }
}

#[test]
fn a_bad_subscription_is_refused_by_name() {
    let to = |stream: Stream<u64>| refusal(|it, _| _ = bolt(it, "b", 1).shuffle_grouping(&stream));
    let missing = |stream, upstream| {
        format!(
            "`b` subscribes to stream `{stream}` of `{upstream}`, which is not in this topology"
        )
    };
    assert_eq!(to(Stream::named("ghost", "default")), missing("default", "ghost"));
    assert_eq!(to(Stream::named("source", "side")), missing("side", "source"));
    let of_another_builder = numbers(0).1;
    assert_eq!(to(of_another_builder), missing("default", "source"));

    let mistyped = Stream::<i8>::named("source", "default");
    assert_eq!(
        refusal(|it, _| _ = witness(it, "b", 1, &Log::default()).all_grouping(&mistyped)),
        "`b` expects i8 from `source`, which emits u64"
    );
}

#[test]
fn a_field_is_checked_against_its_own_stream() {
    let error = refusal(|topology, _| {
        let mut spout = topology.feed::<Values>("feed", 1).1.output_fields(["word"]);
        let side = spout.stream_with_fields(StreamId::new("side"), Fields::new(["id", "tag"]));
        witness(topology, "b", 2, &Log::default()).fields_grouping(&side, "word");
    });
    assert_eq!(error, r#"`b` groups by field `word`, and its stream offers ["id", "tag"]"#);
}

#[test]
fn a_wrong_stream_is_refused_by_name() {
    let declared = |name| {
        refusal(|it, source| {
            _ = bolt(it, "b", 1).all_grouping(source).stream(StreamId::<u8>::new(name))
        })
    };
    assert_eq!(declared("default"), "stream `default` of `b` is declared twice");
    assert!(declared("__tick").starts_with("stream `__tick` of `b` has a reserved name"));
    assert_eq!(
        refusal(|it, _| _ = it.feed::<Values>("feed", 1).1.output_fields(["a", "a"])),
        "stream `default` of `feed` has two fields called `a`"
    );
    let mixed = refusal(|topology, source| {
        bolt(topology, "a", 1).direct_grouping(source);
        bolt(topology, "b", 1).all_grouping(source);
    });
    assert_eq!(
        mixed,
        "stream `default` of `source` has a direct subscriber, `a`, and one that is not, `b`"
    );
}

#[test]
fn a_cycle_is_refused_and_spelled_out() {
    let error = refusal(|topology, source| {
        let back = Stream::named("d", "default");
        let b = bolt(topology, "b", 1).all_grouping(source).all_grouping(&back).output();
        let c = bolt(topology, "c", 1).all_grouping(&b).output();
        bolt(topology, "d", 1).all_grouping(&c);
        bolt(topology, "after", 1).all_grouping(&c);
    });
    assert_eq!(error, "the topology has a cycle: c -> d -> b -> c");
}

#[test]
fn a_wrong_configuration_is_refused_by_name() {
    let error = |config| numbers(0).0.build().unwrap().start(config).unwrap_err().to_string();
    let config = Config::default;
    assert_eq!(error(config().max_pending(0)), "max_pending must be from 1 to 8,388,608");
    assert_eq!(error(config().executors(0)), "executors must be above 0");
    assert_eq!(error(config().ring_bytes(0)), "ring_bytes must be at least 64");
    assert!(error(config().message_timeout(Duration::MAX)).starts_with("message_timeout must be"));
    assert!(
        error(config().cores([100_000])).starts_with("core 100000 is not among the allowed cores")
    );
    assert!(
        error(config().place_on_workers("ghost", [0]))
            .ends_with("`ghost` is wrong: there is no such component")
    );
    assert!(
        error(config().place_on_workers("source", [1])).ends_with("there is no worker 1, only 1")
    );
    assert!(
        error(config().executors(2).place_on_executors("source", [2]))
            .ends_with("no executor 2, only 2")
    );
    assert!(
        error(config().tap("source", "side", |_, _| ()))
            .ends_with("it has no stream `side` to tap")
    );
    assert_eq!(
        error(config().cluster(Cluster::new(1, ["1"]))),
        "worker must be an index into the addresses"
    );
    assert_eq!(
        error(config().cluster(Cluster::new(0, ["host"]))),
        "worker address `host`: expected HOST:PORT"
    );
    assert!(
        error(config().cluster(Cluster::new(0, ["1", "127.0.0.1:1"])))
            .ends_with("two workers have it")
    );
}

#[test]
fn tasks_are_numbered_from_one_by_component_id() {
    let (mut topology, source, _) = numbers(1);
    let seen = Log::default();
    let log = seen.clone();
    bolt(&mut topology, "a", 2).all_grouping(&source);
    let report = move |_: Input<u64>, out: &mut Emitter<()>| {
        let task = out.context();
        assert_eq!(
            (task.topology_name(), task.component_id(), task.parallelism()),
            ("test", "z", 2)
        );
        assert_eq!(task.tasks_of("a"), [TaskId(1), TaskId(2)]);
        log.push((task.task_id().0, task.task_index(), out.source().unwrap().task.0));
        Ok(())
    };
    topology.bolt_fn("z", 2, report).all_grouping(&source);
    run_simulated(topology);
    assert_eq!(seen.sorted(), [(4, 0, 3), (5, 1, 3)]);
}

#[test]
fn a_topology_draws_itself() {
    let (mut topology, source, _) = numbers(0);
    let mut quoted = bolt(&mut topology, "say \"hi\"", 3).fields_grouping(&source, WholeTuple);
    let side = quoted.stream(StreamId::new("side"));
    bolt(&mut topology, "tail", 1).global_grouping(&side);
    let topology = topology.build().unwrap();
    assert_eq!(
        topology.to_graphviz(),
        r#"digraph "test" {
    rankdir=LR;
    c1 [label="source ×1", shape=ellipse];
    c0 [label="say \"hi\" ×3", shape=box];
    c2 [label="tail ×1", shape=box];
    c1 -> c0 [label="fields(*)"];
    c0 -> c2 [label="side: global"];
}
"#
    );
    assert_eq!(
        topology.to_mermaid(),
        r#"flowchart LR
    c1(["source ×1"])
    c0["say #34;hi#34; ×3"]
    c2["tail ×1"]
    c1 -->|"fields(*)"| c0
    c0 -->|"side: global"| c2
"#
    );
}
