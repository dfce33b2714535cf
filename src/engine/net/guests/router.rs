//! Applies this topology's groupings to tuples that another run emitted.

use crate::engine::base::{TaskId, guard};
use crate::engine::flow::{Cursor, Frame, FrameHeader, FrameSpec, Layout, LinkId, Outbox, Record};
use crate::engine::net::message::Unusable;
use crate::engine::plan::{Chooser, Grouping, Picker, WithKey};
use crate::engine::run::RunState;
use crate::engine::tuple::MAX_ZERO_SIZED_ITEMS;

/// Stands in for one task on one of its streams, and chooses the receivers that the task would.
pub(super) struct Router {
    frames: FrameSpec<'static>,
    with_key: WithKey,
    /// Each subscriber's tasks, and how to choose among them.
    subscribers: Vec<(Vec<TaskId>, Choice)>,
    receivers: Vec<TaskId>,
}

enum Choice {
    One(Picker),
    All,
    Custom(Chooser),
    /// The sender named the task, and nothing says which it would name in this topology.
    Direct,
}

impl Router {
    pub(super) fn new(run: &RunState, stream: usize, sender_index: usize) -> Self {
        let (graph, info) = (&run.graph, &run.graph.streams[stream]);
        let subscribers = graph.subscribers(stream).map(|(bolt, subscription)| {
            let tasks = graph.components[bolt].tasks.clone();
            let local = run.local_positions(bolt);
            let picker =
                Picker::new(subscription, sender_index, tasks.len(), local, || run.next_seed());
            let choice = match (picker, &subscription.grouping) {
                (Some(picker), _) => Choice::One(picker),
                (None, Grouping::Custom(make)) => Choice::Custom(make()),
                (None, Grouping::Direct) => Choice::Direct,
                (None, _) => Choice::All,
            };
            (tasks, choice)
        });
        let sender = graph.components[info.component].tasks[sender_index];
        Self {
            frames: FrameSpec::plain(
                FrameHeader::tuples(stream as u16, sender).of_guest(),
                info.layout,
            ),
            with_key: info.with_key,
            subscribers: subscribers.collect(),
            receivers: Vec::new(),
        }
    }

    /// Sends each tuple of `frame` to its receivers, over the links that `link_to` finds, and without its
    /// anchors. A tuple that cannot be routed goes to nobody, and does not keep back those after it.
    pub(super) fn route(
        &mut self,
        frame: Frame,
        outbox: &mut Outbox,
        link_to: impl Fn(TaskId) -> Result<LinkId, Unusable>,
        mut on_full_link: impl FnMut(LinkId),
    ) -> Result<(), Unusable> {
        let FrameSpec { key, layout, .. } = self.frames;
        if layout == Layout::Fixed(0) && frame.count > MAX_ZERO_SIZED_ITEMS {
            return Err(Unusable::MALFORMED);
        }
        let (mut cursor, mut links, mut outcome) = (Cursor::default(), Vec::new(), Ok(()));
        for _ in 0..frame.count {
            let archive =
                frame.next_record(layout, &mut cursor).ok_or(Unusable::MALFORMED)?.archive;
            links.clear();
            let routed = self.choose_receivers(archive).and_then(|()| {
                self.receivers
                    .iter()
                    .try_for_each(|&task| link_to(task).map(|link| links.push(link)))
            });
            if routed.is_err() {
                outcome = routed;
                continue;
            }
            let record = Record { anchors: &[], archive, sender: TaskId::NONE };
            for &link in &links {
                if outbox.append_record(link, key, layout, record).is_none() {
                    outbox.open_with(link, self.frames, record);
                    // Only a new frame can begin a spill.
                    if outbox.spilled(link) > 0 {
                        on_full_link(link);
                    }
                }
            }
        }
        outcome
    }

    fn choose_receivers(&mut self, archive: &[u8]) -> Result<(), Unusable> {
        let Self { with_key, subscribers, receivers, .. } = self;
        receivers.clear();
        let mut outcome = Ok(());
        let validated = with_key(archive, &mut |key| {
            outcome = subscribers.iter_mut().try_for_each(|(tasks, choice)| {
                match choice {
                    Choice::One(picker) => receivers.push(tasks[picker.pick(&key)]),
                    Choice::All => receivers.extend(tasks.iter()),
                    Choice::Custom(choose) => receivers.extend(ask(choose, archive, tasks)?),
                    Choice::Direct => {
                        return Err(Unusable("was a guest's, for a stream with direct grouping"));
                    }
                }
                Ok(())
            });
        });
        validated.map_err(|_| Unusable("held a tuple that is not of its stream's type"))?;
        outcome
    }
}

/// Runs a custom grouping, which is the user's code.
fn ask(choose: &mut Chooser, archive: &[u8], tasks: &[TaskId]) -> Result<Vec<TaskId>, Unusable> {
    let mut chosen = Vec::new();
    let has_answered = guard(|| Ok(choose(archive, tasks, &mut chosen)?)).is_ok();
    match has_answered && chosen.iter().all(|task| tasks.binary_search(task).is_ok()) {
        true => Ok(chosen),
        false => Err(Unusable("held a tuple for which a custom grouping failed")),
    }
}
