//! A Trident topology that counts a topic's records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use microburst::kafka::{KafkaTopic, StringScheme};
use microburst::prelude::*;
use microburst::store::MemoryStore;
use microburst::trident::{
    Count, MapState, MemoryMap, Opaque, Transactional, TridentBuilder, TridentTopology,
};

use crate::services::Topic;

/// Counts each record's text, with progress and counts that outlast a run.
pub(crate) struct Job {
    pub(crate) store: MemoryStore,
    counts: MapState<String, u64, MemoryMap<String, u64>>,
    is_opaque: bool,
}

impl Job {
    pub(crate) fn both() -> [Self; 2] {
        [
            (MapState::transactional(MemoryMap::new()), false),
            (MapState::opaque(MemoryMap::new()), true),
        ]
        .map(|(counts, is_opaque)| Self { store: MemoryStore::new(), counts, is_opaque })
    }

    /// `check` hears the running number of each new value, and may fail its commit.
    pub(crate) fn topology(
        &self,
        source: KafkaTopic<StringScheme>,
        check: fn(u64) -> Result<(), Failure>,
    ) -> TridentTopology {
        let topology = TridentBuilder::new("count").store(Arc::new(self.store.clone()));
        let texts = match self.is_opaque {
            true => topology.stream("texts", 2, Opaque(source.batch_records(20))),
            false => topology.stream("texts", 2, Transactional(source.batch_records(20))),
        };
        let seen = Arc::new(AtomicU64::new(0));
        let counted = texts.group_by_ref(|it| it.as_str()).persistent_aggregate(
            "counts",
            &self.counts,
            Count,
        );
        counted
            .new_values()
            .flat_map(move |_, _: &mut Emitter<()>| check(seen.fetch_add(1, Ordering::Relaxed)));
        topology.build().unwrap()
    }

    /// An opaque count that takes all that it can in one batch.
    pub(crate) fn of_one_task(&self, source: KafkaTopic<StringScheme>) -> TridentTopology {
        let topology = TridentBuilder::new("count").store(Arc::new(self.store.clone()));
        let texts = topology.stream("texts", 1, Opaque(source));
        texts.group_by_ref(|it| it.as_str()).persistent_aggregate("counts", &self.counts, Count);
        topology.build().unwrap()
    }

    pub(crate) fn catch_up(
        &self,
        topic: &Topic,
        check: fn(u64) -> Result<(), Failure>,
    ) -> Result<(), String> {
        let source = source(topic).until_caught_up();
        self.topology(source, check)
            .run(Config::default().pin(false))
            .map(drop)
            .map_err(|it| it.to_string())
    }

    pub(crate) fn counts(&self) -> BTreeMap<String, u64> {
        self.counts.entries().unwrap().into_iter().collect()
    }
}

pub(crate) fn source(topic: &Topic) -> KafkaTopic<StringScheme> {
    KafkaTopic::new(&topic.spout().kafka, StringScheme).unwrap()
}

pub(crate) fn each(numbers: impl IntoIterator<Item = i64>, count: u64) -> BTreeMap<String, u64> {
    numbers.into_iter().map(|number| (number.to_string(), count)).collect()
}
