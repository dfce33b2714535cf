//! How a run went, and why it did not start or did not complete.

use std::fmt;
use std::io;
use std::time::Duration;

use microburst_transport as transport;

use crate::engine::base::TaskId;
use crate::engine::metrics::Metrics;

/// The account of a finished run, as this worker saw it.
///
/// ```
/// use microburst::prelude::*;
/// use microburst::{FileSpout, Problem};
///
/// let mut topology = TopologyBuilder::new("absent");
/// topology.spout("lines", 1, |_| FileSpout::open("no such file"));
///
/// let error = topology.build()?.run(Config::default()).unwrap_err();
/// let report = error.report().expect("it started");
/// assert!(matches!(&report.problems[0], Problem::TaskFailed { component, .. } if component == "lines"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// Why the run is incomplete, the first cause first. Empty if it is complete.
    pub problems: Vec<Problem>,
    /// The final counters of this worker's tasks and connections.
    pub metrics: Metrics,
    /// The time from start to end.
    pub elapsed: Duration,
}

impl Report {
    /// Whether every stream reached its end, and no tuple was lost beyond replay.
    pub fn is_complete(&self) -> bool {
        self.problems.is_empty()
    }

    pub(crate) fn into_result(self) -> Result<Self, RunError> {
        if self.is_complete() { Ok(self) } else { Err(RunError::Incomplete(Box::new(self))) }
    }
}

/// A reason why a run is incomplete.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// A component panicked, or returned an error that ends the run.
    #[error("task {task} of `{component}`: {cause}")]
    #[non_exhaustive]
    TaskFailed {
        /// The component's id.
        component: String,
        /// The task.
        task: TaskId,
        /// The error or the panic's message.
        cause: String,
    },
    /// Tuples that belonged to no tree were failed.
    #[error("task {task} of `{component}` failed {tuples} tuples that nothing replays{}", Because(.cause))]
    #[non_exhaustive]
    Dropped {
        /// The component's id.
        component: String,
        /// The task.
        task: TaskId,
        /// How many.
        tuples: u64,
        /// The last one's error, if it had one.
        cause: Option<String>,
    },
    /// The host ended the run before it had drained: by a deadline, or by dropping its handle.
    #[error("the run was stopped before it had drained")]
    Stopped,
    /// A task did not return from a call in time. Its thread was left behind.
    #[error("task {task} of `{component}` had not closed by the deadline")]
    #[non_exhaustive]
    NotClosed {
        /// The component's id.
        component: String,
        /// The task.
        task: TaskId,
    },
    /// Another worker was refused, stayed away too long, restarted, or did not complete.
    #[error("worker {worker} at {address}: {cause}")]
    #[non_exhaustive]
    Peer {
        /// Its index.
        worker: usize,
        /// Its address.
        address: String,
        /// What happened.
        cause: String,
    },
    /// Another process has taken this worker's index. The run goes on there.
    #[error("another process has claimed the index of this worker, {worker}")]
    #[non_exhaustive]
    Replaced {
        /// The index.
        worker: usize,
    },
    /// A connection broke under tuples that belonged to no tree.
    #[error("{tuples} tuples from worker {worker} to task {task} were lost with a connection")]
    #[non_exhaustive]
    LostInTransit {
        /// The worker that sent them.
        worker: usize,
        /// The task that they were for.
        task: TaskId,
        /// How many.
        tuples: u64,
    },
    /// Messages from the network could not be used.
    #[error("{messages} messages from the network were discarded; the last {cause}")]
    #[non_exhaustive]
    Discarded {
        /// How many.
        messages: u64,
        /// What was wrong with the last one.
        cause: String,
    },
    /// The engine itself could not go on.
    #[error("{0}")]
    Engine(String),
}

impl Problem {
    /// Takes in a repeat of this problem, so that the list stays bounded, and says whether it was one.
    pub(crate) fn absorb(&mut self, later: &Self) -> bool {
        match (self, later) {
            (
                Self::LostInTransit { worker, task, tuples },
                Self::LostInTransit { worker: same_worker, task: same_task, tuples: more },
            ) if (*worker, *task) == (*same_worker, *same_task) => {
                *tuples = tuples.saturating_add(*more);
                true
            }
            (earlier, later) => earlier == later,
        }
    }
}

struct Because<'a>(&'a Option<String>);

impl fmt::Display for Because<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}

/// A topology could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting is out of range.
    #[error("{setting} must be {rule}")]
    #[non_exhaustive]
    Config {
        /// The setting's name.
        setting: &'static str,
        /// What is allowed.
        rule: &'static str,
    },
    /// A core in [`Config::cores`](crate::Config::cores) is not available to this process.
    #[error("core {core} is not among the allowed cores {allowed:?}")]
    #[non_exhaustive]
    ImpossibleCore {
        /// The core that was asked for.
        core: usize,
        /// The cores that there are.
        allowed: Vec<usize>,
    },
    /// A placement or a tap cannot be met.
    #[error("the configuration for `{component}` is wrong: {cause}")]
    #[non_exhaustive]
    Component {
        /// The id that the configuration names.
        component: String,
        /// What is wrong.
        cause: String,
    },
    /// A worker's address cannot be used.
    #[error("worker address `{address}`: {cause}")]
    #[non_exhaustive]
    Address {
        /// The address as given.
        address: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The transport could not listen or connect.
    #[error(transparent)]
    Transport(#[from] transport::Error),
    /// The system refused a thread.
    #[error("cannot start an executor: {0}")]
    Thread(io::Error),
}

impl StartError {
    /// The first of `(setting, holds, rule)` that does not hold.
    pub(crate) fn first_broken(
        rules: impl IntoIterator<Item = (&'static str, bool, &'static str)>,
    ) -> Result<(), Self> {
        let broken = rules.into_iter().find(|&(_, holds, _)| !holds);
        broken.map_or(Ok(()), |(setting, _, rule)| Err(Self::Config { setting, rule }))
    }
}

/// A run did not complete.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// It did not start.
    #[error(transparent)]
    Start(#[from] StartError),
    /// It ran, and the report says what went wrong.
    #[error("{}", .0.problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("; "))]
    Incomplete(Box<Report>),
}

impl RunError {
    /// The report of a run that started.
    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::Start(_) => None,
            Self::Incomplete(report) => Some(report),
        }
    }
}
