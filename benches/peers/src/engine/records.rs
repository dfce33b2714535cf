//! Records of about 200 B, with three strings and a list, added up by one of 10,000 keys.

use std::ops::Range;
use std::sync::LazyLock;

use foldhash::HashMap;
use microburst::prelude::*;
use microburst::tuple::Key;
use serde::{Deserialize, Serialize};
use timely::dataflow::channels::pact::Exchange;

use super::THREADS;
use super::sources::{Expected, Run, Sum, share, sum};
use super::timely_driver::{add_up, route, sum_on_workers};
use crate::harness::{PerSize, Size};

const RECORDS: u64 = 2_400_000;
const KEYS: u64 = 10_000;
const RECORDS_PER_ROUND: u64 = 1024;

/// timely asks for serde, though it moves records between threads without it.
#[microburst::tuple]
#[derive(Clone, Serialize, Deserialize)]
struct Visit {
    user: String,
    path: String,
    agent: String,
    items: Vec<u32>,
    cents: u64,
}

/// Sources go round these. Ours writes one into a ring, and timely's clones it.
static VISITS: LazyLock<Vec<Visit>> = LazyLock::new(|| {
    let mut rng = fastrand::Rng::with_seed(1);
    let visit = |key| Visit {
        user: format!("user-{key:011}"),
        path: (0..rng.usize(30..60)).map(|_| rng.lowercase()).collect(),
        agent: (0..rng.usize(50..80)).map(|_| rng.alphanumeric()).collect(),
        items: (0..rng.usize(4..12)).map(|_| rng.u32(..)).collect(),
        cents: rng.u64(..100_000),
    };
    (0..KEYS).map(visit).collect()
});

#[inline]
fn visit(number: u64) -> &'static Visit {
    &VISITS[(number % KEYS) as usize]
}

/// Each user's visits so far.
#[derive(Default)]
struct Users(HashMap<Box<str>, u64>);

impl Users {
    /// Reads every field. The digests add up to the right sum only if all of a user's visits meet here.
    #[inline]
    fn digest(
        &mut self,
        [user, path, agent]: [&str; 3],
        items: impl Iterator<Item = u32>,
        cents: u64,
    ) -> u64 {
        let visits = match self.0.get_mut(user) {
            Some(visits) => visits,
            None => self.0.entry(user.into()).or_default(),
        };
        *visits += 1;
        let last = |text: &str| text.bytes().last().map_or(0, u64::from);
        *visits + last(path) + last(agent) + sum(items.map(u64::from)) + cents
    }

    #[inline]
    fn digest_owned(&mut self, Visit { user, path, agent, items, cents }: &Visit) -> u64 {
        self.digest([user, path, agent], items.iter().copied(), *cents)
    }
}

static EXPECTED_SUM: PerSize<u64> = PerSize::new(|size| {
    let mut users = Users::default();
    sum((0..size.of(RECORDS)).map(|number| users.digest_owned(visit(number))))
});

struct Visits(Range<u64>);

impl Component for Visits {
    type Output = Visit;
}

impl Spout for Visits {
    type Id = u64;

    fn next(&mut self, out: &mut SpoutEmitter<Visit, u64>) -> Result<Next, Failure> {
        let Some(number) = self.0.next() else { return Ok(Next::Done) };
        out.emit_tracked(visit(number), number)?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, number: u64, reason: FailReason) {
        panic!("record {number} has failed: {reason:?}");
    }
}

struct ByUser(Users, Sum<false>);

impl Component for ByUser {
    type Output = ();

    fn finish(&mut self, out: &mut Emitter<()>) -> Result<(), Failure> {
        self.1.finish(out)
    }
}

impl BasicBolt<Visit> for ByUser {
    fn execute(&mut self, visit: Input<Visit>, _: &mut Emitter<()>) -> Result<(), Failure> {
        let ArchivedVisit { user, path, agent, items, cents } = &*visit;
        let items = items.iter().map(|item| item.to_native());
        self.1.add(self.0.digest([user, path, agent], items, cents.to_native()));
        Ok(())
    }
}

pub(super) fn ours(size: Size) -> f64 {
    let (tuples, sum, run) = (size.of(RECORDS), *EXPECTED_SUM.get(size), Run::begin());
    let (mut topology, sink) = (TopologyBuilder::new("records"), run.sink());
    let source = move |task: &TaskContext| Visits(share(tuples, task.task_index()));
    let visits = topology.spout("source", THREADS, source).output();
    let by_user = move |task: &TaskContext| ByUser(Users::default(), sink(task));
    topology.bolt("by user", THREADS, by_user).fields_grouping(&visits, Visit::USER);
    run.finish(topology, &Expected { tuples, acked: Some(tuples), sum })
}

pub(super) fn timely(size: Size) -> f64 {
    let (expected, owned) = (*EXPECTED_SUM.get(size), |number| visit(number).clone());
    sum_on_workers(size.of(RECORDS), RECORDS_PER_ROUND, expected, owned, |visits, total| {
        let by_user = Exchange::new(|visit: &Visit| route(|hasher| visit.user.hash_key(hasher)));
        let mut users = Users::default();
        add_up(visits, by_user, total, move |visit| users.digest_owned(visit))
    })
}
