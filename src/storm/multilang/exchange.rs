//! What the mirror's tasks share with the loop that talks to Storm. They are all on one thread, and
//! have a lock only because factories must be `Send`.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use super::ShellLog;
use super::wire::Replies;
use crate::engine::base::TaskId;
use crate::engine::component::{DetachedReceipt, Receipt};
use crate::engine::extension::{Anchoring, RootId};
use crate::engine::tuple::Values;

pub(super) type Shared = Arc<Mutex<Exchange>>;

pub(super) struct Exchange {
    pub(super) replies: Replies,
    pub(super) orders: Orders,
    /// Wakes the hosted component's task. `None` until that is open.
    pub(super) waker: Option<Waker>,
    pub(super) inputs: Inputs,
    /// The tuples that a hosted spout has in flight, by the id that Storm knows them by.
    pub(super) in_flight: HashMap<String, DetachedReceipt>,
    /// Storm has closed its pipe, so no more input or verdicts will come.
    pub(super) is_closed: bool,
}

/// The calls that Storm has asked for, and the hosted component has yet to get.
#[derive(Default)]
pub(super) struct Orders {
    pub(super) ticks: u64,
    pub(super) flush: bool,
    pub(super) nexts: u32,
}

impl Exchange {
    pub(super) fn shared(log: &ShellLog) -> Shared {
        Arc::new(Mutex::new(Self {
            replies: Replies::new(log),
            orders: Orders::default(),
            waker: None,
            inputs: Inputs::default(),
            in_flight: HashMap::new(),
            is_closed: false,
        }))
    }

    pub(super) fn order(&mut self, change: impl FnOnce(&mut Orders)) {
        change(&mut self.orders);
        self.waker.iter().for_each(Waker::wake_by_ref);
    }
}

/// Names an input here. Storm's own id is its word, and may repeat.
pub(super) type Serial = u64;

/// A hosted bolt's inputs. Each is the root of a tree in the mirror, so the trees of a tuple that the
/// bolt emits name the inputs to anchor it to.
#[derive(Default)]
pub(super) struct Inputs {
    sources: HashMap<TaskId, Source>,
    open: HashMap<Serial, Open>,
    trees: HashMap<RootId, Serial>,
    received: Serial,
    waiting: usize,
}

/// A task of Storm's that sends to this one.
struct Source {
    waker: Waker,
    waiting: VecDeque<Arrival>,
    /// Emitted and not yet executed. They reach the bolt in this order.
    under_way: VecDeque<Serial>,
}

pub(super) struct Arrival {
    pub(super) serial: Serial,
    pub(super) stream: String,
    pub(super) values: Values,
}

/// An input whose verdict Storm has not had.
struct Open {
    id: String,
    tree: Option<RootId>,
}

impl Inputs {
    pub(super) fn add_source(&mut self, task: TaskId, waker: Waker) {
        let (waiting, under_way) = Default::default();
        self.sources.insert(task, Source { waker, waiting, under_way });
    }

    /// Says whether `task` is a source.
    pub(super) fn push(&mut self, task: TaskId, id: &str, stream: String, values: Values) -> bool {
        let Some(source) = self.sources.get_mut(&task) else { return false };
        self.received += 1;
        self.waiting += 1;
        self.open.insert(self.received, Open { id: id.into(), tree: None });
        source.waiting.push_back(Arrival { serial: self.received, stream, values });
        source.waker.wake_by_ref();
        true
    }

    pub(super) fn pop(&mut self, task: TaskId) -> Option<Arrival> {
        let arrival = self.sources.get_mut(&task)?.waiting.pop_front()?;
        self.waiting -= 1;
        Some(arrival)
    }

    pub(super) fn on_emitted(&mut self, task: TaskId, serial: Serial) {
        if let Some(source) = self.sources.get_mut(&task) {
            source.under_way.push_back(serial);
        }
    }

    /// The bolt has reached the oldest input from `task`, whose receipt tells its tree.
    pub(super) fn on_executing(&mut self, task: TaskId, receipt: &Receipt) {
        let serial = self.sources.get_mut(&task).and_then(|source| source.under_way.pop_front());
        // It is no longer open if it timed out on the way.
        if let Some(serial) = serial
            && let Some(open) = self.open.get_mut(&serial)
        {
            Anchoring::to(receipt).each_root(|tree| open.tree = Some(tree));
            self.trees.extend(open.tree.map(|tree| (tree, serial)));
        }
    }

    /// Storm's ids of the inputs that a tuple descends from. It leaves out those that have failed,
    /// since anchoring to one would kill Storm's worker.
    pub(super) fn ancestors(&self, receipt: &Receipt) -> Vec<&str> {
        let mut ids = Vec::new();
        Anchoring::to(receipt).each_root(|tree| {
            let open = self.trees.get(&tree).and_then(|serial| self.open.get(serial));
            ids.extend(open.map(|open| open.id.as_str()));
        });
        ids
    }

    /// Forgets an input, and returns Storm's id of it.
    pub(super) fn settle(&mut self, serial: Serial) -> Option<String> {
        let Open { id, tree } = self.open.remove(&serial)?;
        tree.and_then(|tree| self.trees.remove(&tree));
        Some(id)
    }

    /// How many have not entered the mirror yet.
    pub(super) fn waiting(&self) -> usize {
        self.waiting
    }

    pub(super) fn has_open(&self) -> bool {
        !self.open.is_empty()
    }
}

pub(super) fn is_tracked(receipt: &Receipt) -> bool {
    !matches!(Anchoring::to(receipt), Anchoring::None)
}
