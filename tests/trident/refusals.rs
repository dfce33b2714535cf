//! What `build` and a start refuse.

use std::sync::Arc;

use microburst::drpc::Drpc;
use microburst::prelude::*;
use microburst::store::{MemoryStore, Store, Transaction};
use microburst::trident::{
    Count, Guarantee, Kind, MapState, MemoryMap, Opaque, Transactional, TridentBuilder,
    TridentError, TridentTopology,
};

use crate::support::{Dice, Numbers, fixed, run};

fn pair(spout: Kind, state: Kind, required: Guarantee) -> Result<TridentTopology, TridentError> {
    let topology = TridentBuilder::new("pair").require(required);
    let numbers = Numbers::new(1, 1, &Dice::new(0, 0));
    let stream = match spout {
        Kind::Transactional => topology.stream("in", 1, Transactional(numbers)),
        Kind::Opaque => topology.stream("in", 1, Opaque(numbers)),
        _ => topology.spout_stream("in", 1, 1, |_| microburst::FileSpout::open("")).map(|_| 0),
    };
    let state = match state {
        Kind::Transactional => MapState::transactional(MemoryMap::new()),
        Kind::Opaque => MapState::opaque(MemoryMap::new()),
        _ => MapState::non_transactional(MemoryMap::new()),
    };
    stream.group_by(|_| ()).persistent_aggregate("total", &state, Count);
    topology.build()
}

#[test]
fn build_names_each_pairs_guarantee_and_refuses_a_weaker_one() {
    use Guarantee::{AtLeastOnce, ExactlyOnce, None};
    let kinds = [Kind::Transactional, Kind::Opaque, Kind::NonTransactional];
    let table = [
        [ExactlyOnce, ExactlyOnce, AtLeastOnce],
        [None, ExactlyOnce, AtLeastOnce],
        [None, AtLeastOnce, AtLeastOnce],
    ];
    for (spout, row) in kinds.into_iter().zip(table) {
        for (state, given) in kinds.into_iter().zip(row) {
            assert_eq!(pair(spout, state, given).unwrap().guarantees()["total"], given);
            assert_eq!(pair(spout, state, ExactlyOnce).is_ok(), given == ExactlyOnce);
        }
    }
    assert_eq!(
        pair(Kind::Opaque, Kind::Transactional, ExactlyOnce).unwrap_err().to_string(),
        "`total` must count exactly once, but opaque input and transactional state give no guarantee"
    );
}

#[test]
fn misuse_is_named() {
    let refusal = |declare: fn(&TridentBuilder, &Drpc)| {
        let topology = TridentBuilder::new("misuse");
        declare(&topology, &Drpc::default());
        topology.build().unwrap_err().to_string()
    };
    let unknown_field = refusal(|it, _| {
        it.stream("in", 2, fixed::<(u64, u64)>([[(1, 2)]])).partition_by("price").peek(|_| ());
    });
    assert!(unknown_field.contains("groups by field `price`"), "{unknown_field}");
    let mixed = refusal(|it, drpc| {
        it.drpc_stream(drpc, "f").merge(it.stream("in", 1, fixed::<String>([["a"]]))).peek(|_| ());
    });
    assert_eq!(mixed, "`drpc-f` is a DRPC stream, and cannot meet another spout's");
    let persisted = refusal(|it, drpc| {
        let state = MapState::opaque(MemoryMap::new());
        it.drpc_stream(drpc, "f").group_by(|_| ()).persistent_aggregate("calls", &state, Count);
    });
    assert_eq!(persisted, "`calls` is fed by a DRPC stream, which has no commits");
    let reply = refusal(|it, drpc| {
        it.stream("in", 1, fixed::<u64>([[1u64]])).reply(drpc, |_| Ok(String::new()))
    });
    assert_eq!(reply, "only a DRPC stream can reply");
    let stalled = TridentBuilder::new("stalled").max_in_flight(0).build().unwrap_err();
    assert_eq!(stalled.to_string(), "max_in_flight must be above 0");
}

fn counting(name: &str, store: &MemoryStore, batches: u64) -> TridentBuilder {
    let topology = TridentBuilder::new(name).store(Arc::new(store.clone()));
    let numbers = topology.stream("in", 1, fixed::<u64>((0..batches).map(|n| [n])));
    numbers.group_by(|_| ()).persistent_aggregate(
        "total",
        &MapState::opaque(MemoryMap::new()),
        Count,
    );
    topology
}

#[test]
fn a_store_of_another_topology_or_a_newer_format_is_left_untouched() {
    let store = MemoryStore::new();
    run(counting("first", &store, 1)).unwrap();
    let before = format!("{store:?}");
    let error = counting("second", &store, 1).build().unwrap_err().to_string();
    assert!(error.ends_with("belongs to the topology `first`, not to `second`"), "{error}");
    assert_eq!(format!("{store:?}"), before);

    let mut mark = store.get("trident/topology").unwrap().unwrap();
    mark[0] += 1;
    store.commit(&Transaction::new().put("trident/topology", mark)).unwrap();
    let before = format!("{store:?}");
    let error = counting("first", &store, 1).build().unwrap_err().to_string();
    assert!(error.contains("not one that this release knows"), "{error}");
    assert_eq!(format!("{store:?}"), before);
}

#[test]
fn a_new_memory_map_does_not_join_old_progress() {
    let store = MemoryStore::new();
    run(counting("job", &store, 1)).unwrap();
    let error = run(counting("job", &store, 2)).unwrap_err().to_string();
    assert!(error.contains("a new map in memory cannot go on from transaction 2"), "{error}");
}

#[test]
fn acks_are_needed() {
    let topology = counting("job", &MemoryStore::new(), 1).build().unwrap();
    let error = topology.run(Config::default().acks(false)).unwrap_err().to_string();
    assert!(error.contains("Trident needs acks"), "{error}");
}
