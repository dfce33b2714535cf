//! Spouts and bolts that tests are put together from.

use std::collections::VecDeque;
use std::net::TcpListener;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use microburst::prelude::*;
use microburst::testkit::Simulation;
use microburst::{Declarer, Report, Stream, Tuple};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
/// Only a hung test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// A list that components append to, and that a test reads or waits on.
pub(crate) struct Log<T>(Arc<(Mutex<Vec<T>>, Condvar)>);

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Log<T> {
    pub(crate) fn push(&self, item: T) {
        self.0.0.lock().unwrap().push(item);
        self.0.1.notify_all();
    }

    pub(crate) fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.0.lock().unwrap())
    }

    pub(crate) fn sorted(&self) -> Vec<T>
    where
        T: Ord,
    {
        let mut items = self.take();
        items.sort();
        items
    }

    pub(crate) fn contains(&self, item: &T) -> bool
    where
        T: PartialEq,
    {
        self.0.0.lock().unwrap().contains(item)
    }

    pub(crate) fn wait_for(&self, len: usize) {
        let items = self.0.0.lock().unwrap();
        let waited =
            self.0.1.wait_timeout_while(items, PATIENCE, |items| items.len() < len).unwrap();
        assert!(!waited.1.timed_out(), "the log never reached {len} items");
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Acked,
    Failed,
    TimedOut,
    Stopped,
}

/// Emits its tuples, tracked, and logs each verdict.
pub(crate) struct Script<T> {
    unsent: VecDeque<T>,
    verdicts: Log<(T, Verdict)>,
    style: Style,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Once,
    Replaying,
    /// It goes idle rather than end, so that bolts are not asked to flush.
    StayingOpen,
}

impl<T: Tuple> Component for Script<T> {
    type Output = T;
}

impl<T: Tuple + Clone> Spout for Script<T> {
    type Id = T;

    fn next(&mut self, out: &mut SpoutEmitter<T, T>) -> Result<Next, Failure> {
        let Some(tuple) = self.unsent.pop_front() else {
            return Ok(if self.style == Style::StayingOpen { Next::Idle } else { Next::Done });
        };
        out.emit_tracked(&tuple, tuple.clone())?;
        Ok(Next::Emitted)
    }

    fn ack(&mut self, tuple: T) {
        self.verdicts.push((tuple, Verdict::Acked));
    }

    fn fail(&mut self, tuple: T, reason: FailReason) {
        if self.style == Style::Replaying {
            self.unsent.push_front(tuple.clone());
        }
        let verdict = match reason {
            FailReason::Failed => Verdict::Failed,
            FailReason::TimedOut => Verdict::TimedOut,
            _ => Verdict::Stopped,
        };
        self.verdicts.push((tuple, verdict));
    }
}

/// A topology whose spout `source` has `tasks` tasks, which share `tuples`.
pub(crate) fn scripted<T: Tuple + Clone + Send>(
    tuples: impl IntoIterator<Item = T>,
    tasks: usize,
    style: Style,
) -> (TopologyBuilder, Stream<T>, Log<(T, Verdict)>) {
    let (tuples, log): (Vec<T>, _) = (tuples.into_iter().collect(), Log::default());
    let verdicts = log.clone();
    let mut topology = TopologyBuilder::new("test");
    let spout = topology.spout("source", tasks, move |task| Script {
        unsent: tuples.iter().skip(task.task_index()).step_by(tasks).cloned().collect(),
        verdicts: verdicts.clone(),
        style,
    });
    let stream = spout.output();
    (topology, stream, log)
}

pub(crate) fn numbers(count: u64) -> (TopologyBuilder, Stream<u64>, Log<(u64, Verdict)>) {
    scripted(0..count, 1, Style::Once)
}

pub(crate) fn all_acked(count: u64) -> Vec<(u64, Verdict)> {
    (0..count).map(|number| (number, Verdict::Acked)).collect()
}

/// Logs each tuple with the index of the task that got it, and forwards it.
pub(crate) struct Witness<T>(Log<(usize, T)>);

impl<T: Tuple> Component for Witness<T> {
    type Output = T;
}

impl<T: Tuple> BasicBolt<T> for Witness<T> {
    fn execute(&mut self, input: Input<T>, out: &mut Emitter<T>) -> Result<(), Failure> {
        self.0.push((out.context().task_index(), input.deserialize()?));
        Ok(out.emit(input)?)
    }
}

pub(crate) fn witness<'a, T: Tuple + Send>(
    topology: &'a mut TopologyBuilder,
    id: &str,
    tasks: usize,
    log: &Log<(usize, T)>,
) -> Declarer<'a, Witness<T>> {
    let log = log.clone();
    topology.bolt(id, tasks, move |_| Witness(log.clone()))
}

/// Logs its tuples, and takes only one until its first tick.
pub(crate) struct LateStarter {
    seen: Log<u64>,
    has_ticked: bool,
}

impl LateStarter {
    pub(crate) fn new(seen: &Log<u64>) -> Self {
        Self { seen: seen.clone(), has_ticked: false }
    }
}

impl Component for LateStarter {
    type Output = ();

    fn tick(&mut self, out: &mut Emitter<()>) -> Result<(), Failure> {
        self.has_ticked = true;
        out.resume();
        Ok(())
    }
}

impl BasicBolt<u64> for LateStarter {
    fn execute(&mut self, n: Input<u64>, out: &mut Emitter<()>) -> Result<(), Failure> {
        self.seen.push(n.to_native());
        if !self.has_ticked {
            out.pause();
        }
        Ok(())
    }
}

/// A full bolt from a closure.
#[derive(Clone)]
pub(crate) struct Full<F>(F);

impl<F: 'static> Component for Full<F> {
    type Output = u64;
}

impl<F: FnMut(u64, Receipt, &mut Emitter<u64>) + 'static> Bolt<u64> for Full<F> {
    fn execute(
        &mut self,
        n: Input<u64>,
        receipt: Receipt,
        out: &mut Emitter<u64>,
    ) -> Result<(), Failure> {
        self.0(n.to_native(), receipt, out);
        Ok(())
    }
}

pub(crate) fn full_bolt<'a, F: FnMut(u64, Receipt, &mut Emitter<u64>) + Send + 'static>(
    topology: &'a mut TopologyBuilder,
    id: &str,
    execute: F,
) -> Declarer<'a, Full<F>> {
    let mut execute = Some(execute);
    topology.bolt(id, 1, move |_| Full(execute.take().unwrap()))
}

pub(crate) fn simulate(topology: TopologyBuilder, config: Config) -> Simulation {
    Simulation::new(topology.build().unwrap(), config).unwrap()
}

pub(crate) fn run_simulated(topology: TopologyBuilder) -> Report {
    simulate(topology, Config::default().executors(2)).finish().unwrap()
}

/// Loopback addresses that nothing listens on. Each call has a host of its own where the system has
/// many, so that no other test's socket takes one of the ports in the meantime.
pub(crate) fn free_addresses(count: usize) -> Vec<String> {
    let host = match cfg!(target_os = "linux") {
        true => format!("127.{}.{}.{}", fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255)),
        false => "127.0.0.1".into(),
    };
    let listeners: Vec<_> = (0..count).map(|_| TcpListener::bind((&*host, 0)).unwrap()).collect();
    listeners.iter().map(|listener| listener.local_addr().unwrap().to_string()).collect()
}

pub(crate) fn example(name: &str) -> std::process::Command {
    let path = std::env::current_exe().unwrap().parent().unwrap().join("../examples").join(name);
    assert!(path.exists(), "`cargo test` builds the examples, and `cargo test --test` does not");
    std::process::Command::new(path)
}
