//! One task: its turns, its life cycle, and what happens when it panics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::role::{Factory, Hook, Role, Turn};
use crate::engine::ack::Mailbox;
use crate::engine::base::{Failure, guard};
use crate::engine::component::{Collector, TaskContext};
use crate::engine::flow::{Inlet, LinkId, Outbox, TaskWaker};
use crate::engine::plan::Problem;
use crate::engine::run::Mode;

/// A turn's budget of tuples adapts so that it lasts about this long: enough to pay for its flush, and
/// little enough that its neighbours and its own output do not wait.
const TARGET_TURN: Duration = Duration::from_micros(50);
/// Enough to hide a turn's own cost behind the cheapest tuples. It bounds the turn in which they turn slow.
const MAX_BUDGET: u32 = 2048;
/// Each receiver gets a frame per turn, so a task that has many takes turns long enough to fill them.
const TURN_PER_LINK: Duration = Duration::from_micros(2);
const BUDGET_PER_LINK: u32 = 64;

/// A task before it reaches its thread.
pub(super) struct TaskSeed {
    pub(super) context: TaskContext,
    pub(super) waker: Arc<TaskWaker>,
    pub(super) factory: Factory,
    pub(super) inlets: Vec<Inlet>,
    /// The links to its subscribers.
    pub(super) links: Vec<LinkId>,
    /// The links to the spouts upstream.
    pub(super) ack_links: Vec<LinkId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Worked,
    Idle,
    /// It waits for a spill, which nothing will tell it about: keep looking.
    Blocked,
    Ended,
}

pub(super) struct Task {
    seed: TaskSeed,
    /// Its component, if that has other tasks on this executor.
    family: Option<usize>,
    collector: Collector,
    mailbox: Arc<Mailbox>,
    /// `None` if the component could not be made or has panicked.
    role: Option<Box<dyn Role>>,
    /// False once it has begun to finish: a new component would lack the old one's results.
    may_restart: bool,
    wake_due: bool,
    next_tick: Option<Instant>,
    budget: u32,
    max_budget: u32,
    target_turn: Duration,
    spent_budget: bool,
    was_slow: bool,
}

impl Task {
    pub(super) fn open(seed: TaskSeed, outbox: &mut Outbox) -> Self {
        let context = &seed.context;
        let (tick, links) = (context.component().options.tick, seed.links.len() as u32);
        let (run, id) = (&context.run, context.task_id());
        let mut task = Self {
            family: run.has_siblings(id).then(|| run.graph.position_of(id)),
            collector: Collector::new(context.clone(), outbox),
            mailbox: Arc::new(Mailbox::new(context.waker().clone())),
            role: None,
            may_restart: true,
            wake_due: false,
            next_tick: tick.and_then(|interval| context.now().checked_add(interval)),
            budget: 1,
            max_budget: MAX_BUDGET.max(BUDGET_PER_LINK * links),
            target_turn: TARGET_TURN.max(TURN_PER_LINK * links),
            spent_budget: false,
            was_slow: false,
            seed,
        };
        task.collector.counters.watch(task.seed.inlets.iter().map(Inlet::junction));
        task.make_component(outbox);
        task
    }

    fn make_component(&mut self, outbox: &mut Outbox) {
        let (factory, context) = (self.seed.factory.clone(), self.seed.context.clone());
        let mut turn = Turn::new(&mut self.collector, outbox, &self.mailbox, &[]);
        let made = context.unpinned(|| {
            guard(|| {
                let mut role = factory.make(&context)?;
                role.component().call(Hook::Open, &mut turn).map(|()| role)
            })
        });
        match made {
            Ok(role) => self.role = Some(role),
            Err(failure) => self.end_run(&failure),
        }
    }

    #[inline]
    pub(super) fn turn(&mut self, outbox: &mut Outbox, now: Instant, mode: Mode) -> Status {
        let Some(role) = &mut self.role else { return Status::Idle };
        self.collector.now = now;
        self.collector.unblock(outbox);
        let mut turn = Turn::new(&mut self.collector, outbox, &self.mailbox, &self.seed.links);
        (turn.mode, turn.budget) = (mode, self.budget);
        if self.seed.waker.take() {
            self.wake_due = true;
            turn.worked = true;
            turn.collector.collect_mail(turn.outbox, turn.mailbox);
        }
        let mut finishing = false;
        let outcome = guard(|| {
            // A held-back spout has housekeeping to do, while a bolt's hooks would add to its spill.
            let may_call = !turn.collector.is_blocked() || self.seed.context.component().is_spout;
            if self.wake_due && may_call {
                self.wake_due = false;
                role.component().call(Hook::Wake, &mut turn)?;
                role.stir();
            }
            if let Some(due) = self.next_tick.filter(|&due| due <= now) {
                let ticked =
                    if may_call { role.component().call(Hook::Tick, &mut turn) } else { Ok(()) };
                // A slow tick must neither make the next one due at once, nor shrink the budget.
                let now = self.seed.context.now();
                turn.collector.book_time(now);
                turn.collector.now = now;
                let interval = self.seed.context.component().options.tick;
                self.next_tick = interval.and_then(|every| next_tick(due, every, now));
                ticked?;
                role.stir();
            }
            finishing =
                role.work(&mut self.seed.inlets, &mut turn)? && !turn.collector.is_blocked();
            if finishing {
                (self.may_restart, turn.collector.finishes_later) = (false, false);
                role.component().call(Hook::Finish, &mut turn)?;
                finishing = !turn.collector.finishes_later;
            }
            Ok(())
        });
        let (worked, budget_left) = (turn.worked, turn.budget);
        match outcome {
            Ok(()) if finishing => return Status::Ended,
            Ok(()) if worked => {}
            Ok(()) if self.collector.is_blocked() => return Status::Blocked,
            Ok(()) => return Status::Idle,
            Err(failure) => self.recover(&failure, outbox),
        }
        self.spent_budget = budget_left == 0;
        self.collector.end_turn(outbox);
        Status::Worked
    }

    /// The bookkeeping after a turn that worked. It follows the flush, to stay off the tuples' path.
    pub(super) fn review(&mut self, now: Instant) {
        let turn_took = self.collector.book_time(now);
        if self.collector.is_blocked() {
            self.collector.set_held_back(true, now);
        }
        self.was_slow = turn_took > 2 * self.target_turn;
        if self.was_slow {
            self.budget = (self.budget / 2).max(1);
        } else if self.spent_budget && turn_took < self.target_turn && !self.may_block_in_next() {
            self.budget = (self.budget * 2).min(self.max_budget);
        }
        self.collector.share_metrics();
        self.seed.inlets.iter_mut().for_each(Inlet::wake_producer);
    }

    /// The component whose other tasks' output may wait for this one's turn, if that promises to be short.
    #[inline]
    pub(super) fn family(&self, now: Instant) -> Option<usize> {
        self.family.filter(|_| !self.was_slow && self.next_tick.is_none_or(|due| due > now))
    }

    /// Such a spout gets one call per turn, so that what it emitted has left before it blocks.
    fn may_block_in_next(&self) -> bool {
        let component = self.seed.context.component();
        component.is_spout && component.options.dedicated_thread
    }

    pub(super) fn timer(&self) -> Option<Instant> {
        let role = self.role.as_ref()?;
        role.timer(self.collector.now).into_iter().chain(self.next_tick).min()
    }

    #[cold]
    fn recover(&mut self, failure: &Failure, outbox: &mut Outbox) {
        if !failure.is_panic() {
            return self.end_run(failure);
        }
        let max_restarts = self.seed.context.component().options.max_restarts;
        let restarts = self.may_restart && self.collector.counts.restarts < max_restarts;
        if !restarts {
            self.end_run(failure);
        }
        self.drop_component();
        if restarts {
            tracing::warn!(task = ?self.seed.context, %failure, "restarting the component");
            self.collector.counts.restarts += 1;
            self.collector.set_paused(false);
            self.make_component(outbox);
        }
    }

    /// Closes the component. `ended` tells an orderly end, which is passed on, from an abort.
    pub(super) fn close(mut self, outbox: &mut Outbox, ended: bool) {
        if let Some(role) = &mut self.role {
            let mut turn = Turn::new(&mut self.collector, outbox, &self.mailbox, &[]);
            let closed = guard(|| {
                role.abandon(turn.collector);
                role.component().call(Hook::Close, &mut turn)
            });
            closed.unwrap_or_else(|failure| self.seed.context.run.report(self.problem(&failure)));
        }
        self.drop_component();
        self.collector.collect_mail(outbox, &self.mailbox);
        self.collector.end_turn(outbox);
        self.collector.give_up_held();
        self.collector.set_held_back(false, self.seed.context.now());
        self.collector.share_metrics();

        let TaskSeed { context, inlets, links, ack_links, factory, .. } = self.seed;
        drop(factory);
        inlets.into_iter().for_each(Inlet::close);
        if ended {
            links.into_iter().chain(ack_links).for_each(|link| outbox.remove_writer(link));
        }
        context.run.task_closed(context.task_id());
    }

    fn drop_component(&mut self) {
        let role = self.role.take();
        let dropped = guard(|| {
            drop(role);
            Ok(())
        });
        if let Err(failure) = dropped {
            self.seed.context.run.report(self.problem(&failure));
        }
    }

    fn end_run(&self, failure: &Failure) {
        self.seed.context.run.abort(self.problem(failure));
    }

    fn problem(&self, failure: &Failure) -> Problem {
        let context = &self.seed.context;
        let (component, task) = (context.component_id().into(), context.task_id());
        Problem::TaskFailed { component, task, cause: failure.to_string() }
    }
}

/// Keeps to the beat, unless a whole interval was missed.
fn next_tick(due: Instant, interval: Duration, now: Instant) -> Option<Instant> {
    due.checked_add(interval).filter(|&next| next > now).or_else(|| now.checked_add(interval))
}
