//! Where calls wait for spouts, and results for callers.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use super::{Call, CallId, DrpcError, DrpcSpout, ReturnResults};
use crate::engine::base::lock;

/// What a [`Drpc`] accepts.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Limits {
    pub(super) timeout: Duration,
    pub(super) max_request_bytes: usize,
    max_queued: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30), max_request_bytes: 1 << 20, max_queued: 1024 }
    }
}

impl Limits {
    /// How long a call may take, its wait in the queue included. Up to 30 days. Default: 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(Duration::from_secs(30 * 24 * 60 * 60)), ..self }
    }

    /// The longest argument. Default: 1 MiB.
    pub fn max_request_bytes(self, max_request_bytes: usize) -> Self {
        Self { max_request_bytes, ..self }
    }

    /// How many calls may wait for one function's spouts. Default: 1,024.
    pub fn max_queued(self, max_queued: usize) -> Self {
        Self { max_queued, ..self }
    }
}

/// What has become of the calls to a [`Drpc`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DrpcCounts {
    /// Calls that wait for a spout now.
    pub queued: usize,
    /// Calls whose callers wait now, the queued ones included.
    pub open: usize,
    /// Calls that got a result.
    pub answered: u64,
    /// Calls that failed in a topology, or whose topology stopped.
    pub failed: u64,
    /// Calls that timed out, or whose callers left.
    pub abandoned: u64,
    /// Calls that were turned away at once.
    pub refused: u64,
}

/// Connects callers in this process with the topologies that serve their functions. Clones share it.
#[derive(Clone)]
pub struct Drpc {
    pub(super) limits: Limits,
    exchange: Arc<Mutex<Exchange>>,
}

pub(super) struct Exchange {
    functions: Vec<Function>,
    calls: HashMap<CallId, Waiting, foldhash::fast::RandomState>,
    last_id: u64,
    counts: DrpcCounts,
}

#[derive(Default)]
struct Function {
    name: String,
    /// Each call's argument and deadline, oldest first.
    queue: BTreeMap<CallId, (String, Instant)>,
    /// The wakers of its open spouts.
    servers: Vec<Waker>,
    has_stopped: bool,
}

struct Waiting {
    function: usize,
    outcome: Option<Result<String, DrpcError>>,
    caller: Option<Waker>,
}

impl Drpc {
    /// An exchange with no functions.
    pub fn new(limits: Limits) -> Self {
        // Ids rise across restarts too, so that a result for an earlier process finds no call.
        let last_id = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
        let (functions, calls, counts) = Default::default();
        Self {
            limits,
            exchange: Arc::new(Mutex::new(Exchange { functions, calls, last_id, counts })),
        }
    }

    /// Declares a function, and returns the spout that emits its calls. Each task takes a clone.
    pub fn spout(&self, function: &str) -> DrpcSpout {
        let mut exchange = self.exchange();
        let index = exchange.find(function).unwrap_or_else(|| {
            exchange.functions.push(Function { name: function.into(), ..Function::default() });
            exchange.functions.len() - 1
        });
        DrpcSpout::new(self.clone(), index)
    }

    /// The bolt that hands results to their callers. Each task takes a clone.
    pub fn return_results(&self) -> ReturnResults {
        ReturnResults(self.clone())
    }

    /// Calls a function and waits for its result.
    pub fn execute(&self, function: &str, args: impl Into<String>) -> Result<String, DrpcError> {
        self.call(function, args)?.wait()
    }

    /// Starts a call and returns at once.
    pub fn call(&self, function: &str, args: impl Into<String>) -> Result<Call, DrpcError> {
        let (args, deadline) = (args.into(), Instant::now() + self.limits.timeout);
        let mut exchange = self.exchange();
        let admitted = exchange.admit(function, &args, &self.limits);
        let index = admitted.inspect_err(|_| exchange.counts.refused += 1)?;
        exchange.last_id += 1;
        let id = CallId(exchange.last_id);
        exchange.calls.insert(id, Waiting { function: index, outcome: None, caller: None });
        let Function { queue, servers, .. } = &mut exchange.functions[index];
        queue.insert(id, (args, deadline));
        servers.iter().for_each(Waker::wake_by_ref);
        Ok(Call::new(self.clone(), id, deadline))
    }

    /// The counters, over all functions.
    pub fn counts(&self) -> DrpcCounts {
        let exchange = self.exchange();
        let queued = exchange.functions.iter().map(|function| function.queue.len()).sum();
        DrpcCounts { queued, open: exchange.calls.len(), ..exchange.counts }
    }

    /// Gives a call its outcome, unless it has one or its caller has left.
    pub(crate) fn complete(&self, id: CallId, outcome: Result<String, DrpcError>) {
        let caller = self.exchange().complete(id, outcome);
        caller.into_iter().for_each(Waker::wake);
    }

    pub(super) fn exchange(&self) -> MutexGuard<'_, Exchange> {
        lock(&self.exchange)
    }
}

impl Exchange {
    fn find(&self, function: &str) -> Option<usize> {
        self.functions.iter().position(|it| it.name == function)
    }

    fn admit(&self, name: &str, args: &str, limits: &Limits) -> Result<usize, DrpcError> {
        let index = self.find(name).ok_or_else(|| DrpcError::UnknownFunction(name.into()))?;
        match &self.functions[index] {
            _ if args.len() > limits.max_request_bytes => {
                Err(DrpcError::TooLarge { limit: limits.max_request_bytes })
            }
            Function { has_stopped: true, .. } => Err(DrpcError::Shutdown),
            it if it.queue.len() >= limits.max_queued => Err(DrpcError::QueueFull(name.into())),
            _ => Ok(index),
        }
    }

    fn complete(&mut self, id: CallId, outcome: Result<String, DrpcError>) -> Option<Waker> {
        let call = self.calls.get_mut(&id).filter(|call| call.outcome.is_none())?;
        match outcome {
            Ok(_) => self.counts.answered += 1,
            Err(_) => self.counts.failed += 1,
        }
        call.outcome = Some(outcome);
        call.caller.take()
    }

    /// The function's oldest call that has not expired.
    pub(super) fn take(&mut self, function: usize) -> Option<(CallId, String)> {
        let mut queued = std::iter::from_fn(|| self.functions[function].queue.pop_first());
        let live = queued.find(|(_, (_, deadline))| *deadline > Instant::now());
        live.map(|(id, (args, _))| (id, args))
    }

    pub(super) fn poll(&mut self, id: CallId, caller: &Waker) -> Poll<Result<String, DrpcError>> {
        let Some(call) = self.calls.get_mut(&id) else { return Poll::Pending };
        let Some(outcome) = call.outcome.take() else {
            call.caller = Some(caller.clone());
            return Poll::Pending;
        };
        self.calls.remove(&id);
        Poll::Ready(outcome)
    }

    pub(super) fn forget(&mut self, id: CallId) {
        if let Some(call) = self.calls.remove(&id) {
            self.functions[call.function].queue.remove(&id);
            self.counts.abandoned += u64::from(call.outcome.is_none());
        }
    }

    pub(super) fn add_server(&mut self, function: usize, server: Waker) {
        self.functions[function].servers.push(server);
        self.functions[function].has_stopped = false;
    }

    /// Returns the callers to wake, if that was the function's last server.
    pub(super) fn remove_server(&mut self, function: usize, server: &Waker) -> Vec<Waker> {
        let Function { servers, has_stopped, queue, .. } = &mut self.functions[function];
        servers.retain(|other| other.data() != server.data());
        *has_stopped = servers.is_empty();
        let stranded = if *has_stopped { std::mem::take(queue) } else { BTreeMap::new() };
        stranded.into_keys().filter_map(|id| self.complete(id, Err(DrpcError::Shutdown))).collect()
    }
}

impl Default for Drpc {
    fn default() -> Self {
        Self::new(Limits::default())
    }
}

impl fmt::Debug for Drpc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Drpc")
            .field("limits", &self.limits)
            .field("counts", &self.counts())
            .finish()
    }
}
