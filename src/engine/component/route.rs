//! Groupings at work: which links a tuple goes to.

use super::TaskContext;
use crate::engine::ack::Random;
use crate::engine::base::TaskId;
use crate::engine::flow::{FrameHeader, Layout, LinkId, Outbox};
use crate::engine::plan::{Chooser, Grouping, Subscription};
use crate::engine::tuple::{Key, KeyHasher};

/// The streams of one task. The default one lies inline, a load closer to every `emit`.
pub(super) struct Outlets {
    default: Outlet,
    named: Vec<Outlet>,
}

impl Outlets {
    pub(super) fn new(context: &TaskContext, outbox: &Outbox) -> Self {
        let streams = context.component().streams.clone();
        let outlet = |stream| Outlet::new(stream, context, outbox);
        Self { default: outlet(streams.start), named: streams.skip(1).map(outlet).collect() }
    }

    #[inline(always)]
    pub(super) fn get(&mut self, index: usize) -> &mut Outlet {
        if index == 0 { &mut self.default } else { &mut self.named[index - 1] }
    }
}

/// One stream of one task.
pub(super) struct Outlet {
    pub(super) stream: usize,
    pub(super) header: FrameHeader,
    /// What each record names: this task if its frames are shared.
    pub(super) sender: TaskId,
    pub(super) layout: Layout,
    pub(super) arity: Option<usize>,
    /// One per subscriber.
    pub(super) routes: Routes,
}

#[repr(u8)]
pub(super) enum Routes {
    /// The common case, in which a tuple is written straight to its ring.
    Sole(Picker),
    Several(Vec<Route>),
    /// Subscribers by direct grouping, sorted.
    Direct(Vec<TaskId>),
}

pub(super) enum Route {
    One(Picker),
    All { first: LinkId, count: usize },
    Custom(Chooser, Vec<TaskId>),
}

/// A grouping that sends each tuple to one task.
pub(super) struct Picker {
    rule: Rule,
    /// The link to the subscriber's first task. A table would put one more load before every write.
    first: LinkId,
    count: usize,
}

#[repr(u8)]
enum Rule {
    First,
    InTurn { next: usize },
    Field(usize),
    Fields(Box<[usize]>),
    InTurnAmong { next: usize, tasks: Box<[usize]> },
    Random(Random),
    LessUsedOfTwo { key: Box<[usize]>, sent: Box<[u64]> },
}

impl Outlet {
    fn new(stream: usize, context: &TaskContext, outbox: &Outbox) -> Self {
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
        let is_too_large =
            matches!(info.layout, Layout::Fixed(size) if size > context.run.config.max_tuple_bytes);
        let routes = match routes.pop() {
            None if !direct.is_empty() => Routes::Direct(direct),
            Some(Route::One(picker)) if routes.is_empty() && !is_too_large => Routes::Sole(picker),
            last => Routes::Several(routes.into_iter().chain(last).collect()),
        };
        let own = FrameHeader::tuples(stream as u16, context.task_id());
        let (header, sender) = match info.schema.shape.has_opaque() {
            true => (own.untrusted(), TaskId::NONE),
            false if shares_frames(stream, context) => {
                (FrameHeader::shared(stream as u16), context.task_id())
            }
            false => (own, TaskId::NONE),
        };
        Self {
            stream,
            header,
            sender,
            layout: info.layout,
            arity: info.has_declared_fields.then(|| info.fields.len()),
            routes,
        }
    }
}

/// With many tasks on both sides, a frame for each pair would hold a tuple or two. Only a record of
/// variable size has room to name its sender, and only a task of this run knows to look there.
fn shares_frames(stream: usize, context: &TaskContext) -> bool {
    let (run, graph) = (&context.run, &context.run.graph);
    let mut receivers =
        graph.subscribers(stream).flat_map(|(bolt, _)| &graph.components[bolt].tasks);
    graph.streams[stream].layout == Layout::Variable
        && run.has_siblings(context.task_id())
        && receivers.all(|&task| run.is_local(task))
        && run.observers(stream).is_empty()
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
        let (first, count) =
            (outbox.link_to(tasks[0]).expect("every subscriber is wired"), tasks.len());
        let local: Box<[usize]> =
            (0..count).filter(|&nth| context.run.is_local(tasks[nth])).collect();
        // Senders start at different tasks, so that short streams spread too.
        let next = context.task_index();
        let rule = match (grouping, key.as_slice()) {
            (Grouping::Direct, _) => return None,
            (Grouping::Custom(make), _) => return Some(Self::Custom(make(), tasks.into())),
            _ if count == 1 => Rule::First,
            (Grouping::All, _) => return Some(Self::All { first, count }),
            (Grouping::Identity, _) => {
                let first = first.plus(next % count);
                return Some(Self::One(Picker { rule: Rule::First, first, count: 1 }));
            }
            (Grouping::Global, _) | (Grouping::Fields(_), []) => Rule::First,
            (Grouping::LocalOrShuffle, _) if (1..count).contains(&local.len()) => {
                Rule::InTurnAmong { next: next % local.len(), tasks: local }
            }
            (Grouping::Shuffle | Grouping::LocalOrShuffle, _) => {
                Rule::InTurn { next: next % count }
            }
            (Grouping::None, _) => Rule::Random(Random::new(context.run.next_seed())),
            (Grouping::Fields(_), &[field]) => Rule::Field(field),
            (Grouping::Fields(_), key) => Rule::Fields(key.into()),
            (Grouping::PartialKey(_), key) => {
                Rule::LessUsedOfTwo { key: key.into(), sent: vec![0; count].into() }
            }
        };
        Some(Self::One(Picker { rule, first, count }))
    }
}

impl Picker {
    #[inline(always)]
    pub(super) fn pick(&mut self, tuple: &impl Key) -> LinkId {
        let nth = match &mut self.rule {
            Rule::First => 0,
            Rule::InTurn { next } => take_turn(next, self.count),
            Rule::Field(field) => scale(hash(tuple, &[*field]), self.count),
            rule => rule.pick_rarely(tuple, self.count),
        };
        self.first.plus(nth)
    }
}

#[inline]
fn take_turn(next: &mut usize, count: usize) -> usize {
    std::mem::replace(next, if *next + 1 == count { 0 } else { *next + 1 })
}

impl Rule {
    /// The rules that are kept out of every `emit`'s inlined code.
    #[inline(never)]
    fn pick_rarely(&mut self, tuple: &impl Key, count: usize) -> usize {
        match self {
            Self::Fields(key) => scale(hash(tuple, key), count),
            Self::InTurnAmong { next, tasks } => tasks[take_turn(next, tasks.len())],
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

#[inline(always)]
fn hash(tuple: &impl Key, fields: &[usize]) -> u64 {
    let mut hasher = KeyHasher::default();
    for &field in fields {
        tuple.hash_field(field, &mut hasher);
    }
    hasher.finish()
}

/// Maps a hash onto `0..count` by its high bits, without a division.
#[inline]
fn scale(hash: u64, count: usize) -> usize {
    ((u128::from(hash) * count as u128) >> 64) as usize
}
