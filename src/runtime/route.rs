//! Groupings at work: which links a tuple goes to.

use std::sync::Arc;

use super::RunState;
use crate::ack::Random;
use crate::flow::{Layout, LinkId, Outbox, Run};
use crate::topology::{Chooser, Grouping, Subscription};
use crate::tuple::{Key, KeyHasher};
use crate::{TaskContext, TaskId};

/// One stream of one task.
pub(super) struct Outlet {
    pub(super) stream: usize,
    pub(super) run: Run,
    pub(super) layout: Layout,
    pub(super) arity: Option<usize>,
    /// One per subscriber.
    pub(super) routes: Routes,
}

pub(super) enum Routes {
    /// The common case, in which a tuple is written straight to its ring.
    Sole(Picker),
    Several(Vec<Route>),
    /// Subscribers by direct grouping, sorted.
    Direct(Vec<TaskId>),
}

pub(super) enum Route {
    One(Picker),
    All(Box<[LinkId]>),
    Custom(Chooser, Vec<TaskId>),
}

/// A grouping that sends each tuple to one task.
pub(super) struct Picker {
    rule: Rule,
    links: Box<[LinkId]>,
}

enum Rule {
    First,
    InTurn { next: usize },
    Field(usize),
    Fields(Box<[usize]>),
    Random(Random),
    LessUsedOfTwo { key: Box<[usize]>, sent: Box<[u64]> },
}

impl Outlet {
    pub(super) fn new(stream: usize, context: &TaskContext, outbox: &Outbox) -> Self {
        let graph = &context.run.graph;
        let info = &graph.streams[stream];
        let (mut routes, mut direct) = (Vec::new(), Vec::new());
        for (bolt, subscription) in graph.subscribers(stream) {
            let tasks = &graph.components[bolt].tasks;
            match Route::new(subscription, tasks, context, outbox) {
                Some(route) => routes.push(route),
                None => direct.extend(tasks),
            }
        }
        let routes = match routes.pop() {
            None if !direct.is_empty() => Routes::Direct(direct),
            Some(Route::One(picker)) if routes.is_empty() => Routes::Sole(picker),
            last => Routes::Several(routes.into_iter().chain(last).collect()),
        };
        let run = Run::tuples(stream as u16, context.task_id());
        Self {
            stream,
            run: if info.schema.shape.has_opaque() { run.untrusted() } else { run },
            layout: info.layout,
            arity: info.has_declared_fields.then(|| info.fields.len()),
            routes,
        }
    }
}

impl Route {
    /// `None` for a direct grouping, which has no rule of its own.
    fn new(
        subscription: &Subscription,
        tasks: &[TaskId],
        context: &TaskContext,
        outbox: &Outbox,
    ) -> Option<Self> {
        let Subscription { grouping, key, .. } = subscription;
        let tasks = candidates(grouping, tasks, &context.run);
        let link = |&task| outbox.link_to(task).expect("every subscriber is wired");
        let links: Box<[LinkId]> = tasks.iter().map(link).collect();
        let rule = match (grouping, key.as_slice()) {
            (Grouping::Direct, _) => return None,
            (Grouping::Custom(make), _) => return Some(Self::Custom(make(), tasks)),
            _ if links.len() == 1 => Rule::First,
            (Grouping::All, _) => return Some(Self::All(links)),
            (Grouping::Global, _) | (Grouping::Fields(_), []) => Rule::First,
            // Senders start at different tasks, so that short streams spread too.
            (Grouping::Shuffle | Grouping::LocalOrShuffle, _) => {
                Rule::InTurn { next: context.task_index() % links.len() }
            }
            (Grouping::None, _) => Rule::Random(Random::new(context.run.next_seed())),
            (Grouping::Fields(_), &[field]) => Rule::Field(field),
            (Grouping::Fields(_), key) => Rule::Fields(key.into()),
            (Grouping::PartialKey(_), key) => {
                Rule::LessUsedOfTwo { key: key.into(), sent: vec![0; links.len()].into() }
            }
        };
        Some(Self::One(Picker { rule, links }))
    }
}

fn candidates(grouping: &Grouping, tasks: &[TaskId], run: &Arc<RunState>) -> Vec<TaskId> {
    let local: Vec<TaskId> = tasks.iter().copied().filter(|&task| run.is_local(task)).collect();
    match grouping {
        Grouping::LocalOrShuffle if !local.is_empty() => local,
        _ => tasks.to_vec(),
    }
}

impl Picker {
    #[inline]
    pub(super) fn pick(&mut self, tuple: &impl Key) -> LinkId {
        let count = self.links.len();
        let index = match &mut self.rule {
            Rule::First => 0,
            Rule::InTurn { next } => {
                std::mem::replace(next, if *next + 1 == count { 0 } else { *next + 1 })
            }
            Rule::Field(field) => scale(hash(tuple, &[*field]), count),
            rule => rule.pick_rarely(tuple, count),
        };
        self.links[index]
    }
}

impl Rule {
    /// The rules that are kept out of every `emit`'s inlined code.
    #[inline(never)]
    fn pick_rarely(&mut self, tuple: &impl Key, count: usize) -> usize {
        match self {
            Self::Fields(key) => scale(hash(tuple, key), count),
            Self::Random(random) => scale(random.next(), count),
            Self::LessUsedOfTwo { key, sent } => {
                let hash = hash(tuple, key);
                let first = scale(hash, count);
                let second = (first + 1 + scale(hash.rotate_left(32), count - 1)) % count;
                let chosen = if sent[second] < sent[first] { second } else { first };
                sent[chosen] += 1;
                chosen
            }
            Self::First | Self::InTurn { .. } | Self::Field(_) => unreachable!("`pick` has these"),
        }
    }
}

#[inline]
fn hash(tuple: &impl Key, fields: &[usize]) -> u64 {
    let mut hasher = KeyHasher::default();
    fields.iter().for_each(|&field| tuple.hash_field(field, &mut hasher));
    hasher.finish()
}

/// Maps a hash onto `0..count` by its high bits, without a division.
#[inline]
fn scale(hash: u64, count: usize) -> usize {
    ((u128::from(hash) * count as u128) >> 64) as usize
}
