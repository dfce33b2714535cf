//! Runs a topology, or one bolt, on the test's own thread and a virtual clock.
//!
//! It is the production engine with no threads: nothing happens between calls, time moves only when the
//! test moves it, and the same test does the same thing every time.
//!
//! ```
//! use microburst::prelude::*;
//! use microburst::testkit::BoltTest;
//!
//! struct Double;
//!
//! impl Component for Double {
//!     type Output = u64;
//! }
//!
//! impl BasicBolt<u64> for Double {
//!     fn execute(&mut self, n: Input<u64>, out: &mut Emitter<u64>) -> Result<(), Failure> {
//!         Ok(out.emit(2 * *n)?)
//!     }
//! }
//!
//! let mut test = BoltTest::new(|_| Double);
//! assert_eq!(test.execute(21), [42]);
//! assert_eq!(test.counts().acked, 1);
//! ```

use std::sync::{Arc, Mutex, mpsc};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::Output;
use crate::engine::base::{Failure, impl_debug, lock};
use crate::engine::component::{
    Component, FailReason, IntoComponent, Next, Spout, SpoutEmitter, TaskContext,
};
use crate::engine::metrics::Counts;
use crate::engine::plan::{Config, Problem, Report, RunError, StartError};
use crate::engine::run::Clock;
use crate::engine::runtime::{Accepts, Control, Executor, wire};
use crate::engine::topology::{Declarer, Topology, TopologyBuilder};
use crate::engine::tuple::Tuple;

/// [`Simulation::finish`] gives a run this much virtual time to end.
const PATIENCE: Duration = Duration::from_secs(3600);

/// A whole topology under test. It dereferences to the run's [`Control`].
///
/// ```
/// use microburst::prelude::*;
/// use microburst::testkit::Simulation;
///
/// let mut topology = TopologyBuilder::new("simulated");
/// let (feed, _) = topology.feed::<u64>("numbers", 16);
/// let mut simulation = Simulation::new(topology.build()?, Config::default())?;
///
/// feed.send(1)?;
/// simulation.settle();
/// assert_eq!(simulation.metrics().of("numbers").acked, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Simulation {
    control: Control,
    executors: Vec<Executor>,
    now: Arc<Mutex<Instant>>,
}

impl_debug!(Simulation { control });

impl Simulation {
    /// Opens the components. Unless `config` says otherwise there is one executor, and the seed is 0.
    pub fn new(topology: Topology, mut config: Config) -> Result<Self, StartError> {
        config.seed.get_or_insert(0);
        config.executors.get_or_insert(1);
        let now = Arc::new(Mutex::new(Instant::now()));
        let (run, seeds) =
            wire(topology.graph, topology.factories, config, Clock::Virtual(Arc::clone(&now)))?;
        let executors =
            seeds.into_iter().map(|seed| Executor::open(seed, Arc::clone(&run))).collect();
        Ok(Self { control: Control { run }, executors, now })
    }

    /// Steps each executor once, and says whether anything happened.
    pub fn step(&mut self) -> bool {
        self.executors.iter_mut().fold(false, |worked, executor| executor.step() | worked)
    }

    /// Steps until nothing more happens without input or time. With a spout that never runs dry, use
    /// [`step`](Self::step).
    pub fn settle(&mut self) {
        while self.step() {}
    }

    /// Lets `duration` pass, settling at the start and at each tick, timeout and wake-up on the way.
    /// Work takes no virtual time, so with a spout that never runs dry it does not return.
    pub fn advance(&mut self, duration: Duration) {
        let end = self.now() + duration;
        self.settle();
        while self.now() < end {
            self.jump_to_timer(end);
        }
    }

    fn jump_to_timer(&mut self, limit: Instant) {
        let timers = self.executors.iter().filter_map(Executor::next_timer);
        let next = timers.fold(limit, Instant::min).max(self.now());
        *lock(&self.now) = next;
        self.settle();
    }

    /// The virtual time.
    pub fn now(&self) -> Instant {
        *lock(&self.now)
    }

    /// Whether the run has ended.
    pub fn is_finished(&self) -> bool {
        self.executors.iter().all(Executor::is_finished)
    }

    /// Runs to the end. A run that has not ended after a virtual hour is stopped, and is incomplete.
    /// Work takes no virtual time, so it does not return if a spout emits or replays without end.
    pub fn finish(mut self) -> Result<Report, RunError> {
        let limit = self.now() + PATIENCE;
        self.settle();
        while !self.is_finished() && self.now() < limit {
            self.jump_to_timer(limit);
        }
        self.abort();
        self.control.run.final_report().into_result()
    }

    fn abort(&mut self) {
        if !self.is_finished() {
            self.control.run.abort(Problem::Stopped);
            self.settle();
        }
    }
}

/// For a scheduler that chooses the order of steps itself, and keeps the clocks of several workers together.
#[doc(hidden)]
impl Simulation {
    pub fn executors(&self) -> usize {
        self.executors.len()
    }

    /// Steps one executor as its thread would. If nothing happens, it falls asleep.
    pub fn step_executor(&mut self, index: usize) {
        let executor = &mut self.executors[index];
        executor.door().announce_sleep();
        if executor.step() {
            executor.door().retract_sleep();
        }
    }

    /// How long the executor sleeps on, unless something wakes it. `None` is for good.
    pub fn sleep_left(&self, index: usize) -> Option<Duration> {
        match &self.executors[index] {
            executor if executor.is_finished() => None,
            executor if !executor.door().is_sleeping() => Some(Duration::ZERO),
            executor => executor.next_timer().map(|at| at.saturating_duration_since(self.now())),
        }
    }

    /// Moves the clock, and steps nothing.
    pub fn skip(&mut self, duration: Duration) {
        *lock(&self.now) += duration;
    }
}

impl std::ops::Deref for Simulation {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        self.abort();
    }
}

/// One task of a bolt under test, with tracked tuples of `T` going in and its default stream of `U`
/// coming out. Nothing is replayed.
///
/// Its methods panic if the bolt ends the run, with the reason.
pub struct BoltTest<T, U> {
    simulation: Simulation,
    inputs: mpsc::Sender<T>,
    source: Waker,
    output: Output<U>,
}

impl_debug!(BoltTest < T, U > { simulation });

impl<T: Tuple + Send, U: Tuple + Send> BoltTest<T, U> {
    /// Makes and opens the bolt.
    pub fn new<M, Kind>(factory: impl FnMut(&TaskContext) -> M + Send + 'static) -> Self
    where
        M: IntoComponent<Component: Accepts<T, Kind, Output = U>>,
    {
        Self::declared(factory, |bolt| bolt)
    }

    /// Like [`new`](Self::new), and `declare` gives the bolt its ticks and further streams.
    pub fn declared<M, Kind>(
        factory: impl FnMut(&TaskContext) -> M + Send + 'static,
        declare: impl FnOnce(Declarer<M::Component>) -> Declarer<M::Component>,
    ) -> Self
    where
        M: IntoComponent<Component: Accepts<T, Kind, Output = U>>,
    {
        let ((inputs, received), (wakers, waker)) = (mpsc::channel(), mpsc::channel());
        let mut received = Some(received);
        let mut topology = TopologyBuilder::new("bolt-test");
        let source = topology.spout("source", 1, move |context| {
            wakers.send(context.waker().clone())?;
            received.take().map(Source).ok_or_else(|| Failure::new("there is one source"))
        });
        let source = source.output();
        let emitted = declare(topology.bolt("bolt", 1, factory).global_grouping(&source)).output();
        let output = topology.output("output", &emitted, usize::MAX);
        let topology = topology.build().expect("the bolt is declared wrongly");
        let simulation =
            Simulation::new(topology, Config::default()).expect("the defaults are valid");
        let mut test =
            Self { simulation, inputs, source: waker.recv().expect("the source is open"), output };
        test.check();
        test
    }

    /// Hands the bolt a tuple, and returns what it has emitted since the last call.
    pub fn execute(&mut self, tuple: T) -> Vec<U> {
        self.inputs.send(tuple).expect("the source is open");
        self.source.wake_by_ref();
        self.advance(Duration::ZERO)
    }

    /// Lets time pass, and returns what the bolt has emitted since the last call.
    pub fn advance(&mut self, duration: Duration) -> Vec<U> {
        self.simulation.advance(duration);
        self.check();
        self.output.try_iter().collect()
    }

    /// What became of the tuples so far: `acked`, `failed`, `timed_out` and `pending` count their trees.
    pub fn counts(&self) -> Counts {
        self.simulation.metrics().of("source")
    }

    /// Ends the input, and returns what the bolt has emitted since the last call.
    pub fn finish(self) -> Vec<U> {
        drop(self.inputs);
        self.source.wake();
        self.simulation.finish().unwrap_or_else(|error| panic!("{error}"));
        self.output.collect()
    }

    fn check(&mut self) {
        if let Some(problem) = self.simulation.run.first_problem() {
            panic!("{problem}");
        }
    }
}

struct Source<T>(mpsc::Receiver<T>);

impl<T: Tuple> Component for Source<T> {
    type Output = T;
}

impl<T: Tuple> Spout for Source<T> {
    type Id = ();

    fn next(&mut self, out: &mut SpoutEmitter<T, ()>) -> Result<Next, Failure> {
        match self.0.try_recv() {
            Ok(tuple) => out.emit_tracked(tuple, ())?,
            Err(mpsc::TryRecvError::Empty) => return Ok(Next::Idle),
            Err(mpsc::TryRecvError::Disconnected) => return Ok(Next::Done),
        }
        Ok(Next::Emitted)
    }

    fn fail(&mut self, _: Self::Id, _: FailReason) {}
}
