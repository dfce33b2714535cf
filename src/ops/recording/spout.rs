//! Reads a recorded stream back into a topology.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rkyv::util::AlignedVec;

use super::{Connection, Error, Reader};
use crate::engine::base::{Failure, TaskId, impl_debug};
use crate::engine::component::{
    Component, EmitError, FailReason, Next, Spout, SpoutEmitter, TaskContext,
};
use crate::engine::plan::StreamId;
use crate::engine::traffic::{Catalog, StreamEntry, TrafficError};
use crate::engine::tuple::{Input, InvalidTuple, Schema, Tuple};

/// Emits the tuples that a recording holds of a stream, in their order, and then is done.
/// [`with_stream`](Self::with_stream) adds further streams, and keeps the order across them.
///
/// Each tuple is tracked, and none is emitted again: a failure shows in the run's counts. Several
/// tasks share the batches out. A damaged recording gives its intact tuples, and then fails the run.
///
/// A recording holds deliveries. If several bolts took the stream, those to the first one in the
/// file are replayed, unless [`delivered_to`](Self::delivered_to) says otherwise.
///
/// ```no_run
/// use microburst::prelude::*;
/// use microburst::recording::ReplaySpout;
///
/// let mut topology = TopologyBuilder::new("regression");
/// topology.spout("words", 1, |_| ReplaySpout::<String>::open("traffic.mcap", "split", "default"));
/// ```
pub struct ReplaySpout<T> {
    path: PathBuf,
    reader: Reader,
    /// The first is emitted on the default stream.
    wanted: Vec<Wanted<T>>,
    /// The latest connection, and its catalog if it is a worker's.
    source: Option<(Arc<Connection>, Option<Catalog>)>,
    /// The current batch: its place in `wanted`, a copy of its payload, its time, and the archives
    /// still to be emitted.
    stream: usize,
    payload: AlignedVec,
    time_ns: u64,
    archives: VecDeque<Range<usize>>,
    /// The batches of the streams so far, other tasks' included.
    batches: usize,
    speed: Option<f64>,
    /// The first batch's recorded time, and when it was read.
    origin: Option<(u64, Instant)>,
    context: Option<TaskContext>,
    ending: Option<Result<(), Cause>>,
}

impl_debug!(ReplaySpout<T> { path });

struct Wanted<T> {
    component: String,
    stream: String,
    schema: Schema,
    receivers: Option<Vec<TaskId>>,
    was_found: bool,
    emit: Box<Emit<T>>,
}

/// Validates an archive, and emits it as one tracked message.
type Emit<T> = dyn Fn(&[u8], &mut SpoutEmitter<T, ()>) -> Result<Result<(), EmitError>, InvalidTuple>
    + Send
    + Sync;

/// A [`ReplaySpout`] cannot replay its stream, or not all of it.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", .path.display())]
pub struct ReplayError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Recording(#[from] Error),
    #[error(transparent)]
    Traffic(#[from] TrafficError),
    #[error(transparent)]
    Tuple(#[from] InvalidTuple),
    #[error("stream {stream} was recorded as `{recorded}`, but is read as `{expected}`")]
    Schema { stream: String, recorded: String, expected: String },
    #[error("it holds no tuples of stream {0}")]
    NoTuples(String),
}

impl<T: Tuple> ReplaySpout<T> {
    /// Opens the recording at `path`, to replay what `component` emitted on `stream`. The run fails
    /// if there is none of that, or if its schema is not that of `T`.
    pub fn open(
        path: impl AsRef<Path>,
        component: &str,
        stream: &str,
    ) -> Result<Self, ReplayError> {
        let path = path.as_ref().to_owned();
        let reader = Reader::open(&path)
            .map_err(|error| ReplayError { path: path.clone(), cause: error.into() })?;
        let wanted = Wanted::new(
            component,
            stream,
            Schema::of::<T>(),
            Box::new(|archive, out| Ok(out.emit_tracked(Input::<T>::from_bytes(archive)?, ()))),
        );
        Ok(Self {
            path,
            reader,
            wanted: vec![wanted],
            source: None,
            stream: 0,
            payload: AlignedVec::new(),
            time_ns: 0,
            archives: VecDeque::new(),
            batches: 0,
            speed: None,
            origin: None,
            context: None,
            ending: None,
        })
    }

    /// Also replays what `component` emitted on `stream`, on this spout's stream `to`, which has to
    /// be declared. One task emits all the streams in their recorded order, as two spouts could not.
    ///
    /// ```no_run
    /// use microburst::StreamId;
    /// use microburst::prelude::*;
    /// use microburst::recording::ReplaySpout;
    ///
    /// const CANCELS: StreamId<u64> = StreamId::new("cancels");
    ///
    /// let mut topology = TopologyBuilder::new("regression");
    /// let mut replay = topology.spout("gateway", 1, |_| {
    ///     let orders = ReplaySpout::<String>::open("traffic.mcap", "gateway", "default");
    ///     orders.map(|spout| spout.with_stream("gateway", "cancels", CANCELS))
    /// });
    /// let (orders, cancels) = (replay.output(), replay.stream(CANCELS));
    /// ```
    #[must_use]
    pub fn with_stream<U: Tuple>(mut self, component: &str, stream: &str, to: StreamId<U>) -> Self {
        let name = to.name().to_owned();
        self.wanted.push(Wanted::new(
            component,
            stream,
            Schema::of::<U>(),
            Box::new(move |archive, out| {
                let (tuple, mut message) = (Input::<U>::from_bytes(archive)?, out.root());
                let emitted =
                    message.to(StreamId::<U>::new(&name)).and_then(|mut to| to.emit(tuple));
                Ok(emitted.map(|()| message.commit(())))
            }),
        ));
        self
    }

    /// Keeps the recorded timing, this many times as fast, on the run's clock. Default: flat out.
    ///
    /// # Panics
    /// If `speed` is not above 0.
    #[must_use]
    pub fn speed(self, speed: f64) -> Self {
        assert!(speed > 0.0, "a replay's speed must be above 0");
        Self { speed: Some(speed), ..self }
    }

    /// Replays what these recorded tasks received of the stream that was named last. Name one task
    /// of a bolt that took it by the all grouping, or each tuple comes once for each of its tasks.
    #[must_use]
    pub fn delivered_to(mut self, tasks: impl IntoIterator<Item = TaskId>) -> Self {
        if let Some(last) = self.wanted.last_mut() {
            last.receivers = Some(tasks.into_iter().collect());
        }
        self
    }

    /// Reads one message, which becomes the current batch if it is for us. Says whether there was one.
    fn read_message(&mut self, context: &TaskContext) -> Result<bool, Cause> {
        let Some(message) = self.reader.next_message()? else {
            let absent = self.wanted.iter().find(|wanted| !wanted.was_found);
            return absent.map_or(Ok(false), |wanted| Err(Cause::NoTuples(wanted.name())));
        };
        self.source.take_if(|(latest, _)| !Arc::ptr_eq(latest, message.connection));
        if self.source.is_none() {
            self.source =
                Some((message.connection.clone(), catalog(message.connection, &self.wanted)?));
        }
        let (Some((_, Some(catalog))), Ok(task)) = (&self.source, message.task.try_into()) else {
            return Ok(true);
        };
        let Some(batch) = catalog.tuples(message.payload)? else {
            return Ok(true);
        };
        let takes = |wanted: &mut Wanted<T>| wanted.takes(batch.stream, TaskId(task), catalog);
        let Some(stream) = self.wanted.iter_mut().position(takes) else {
            return Ok(true);
        };
        self.wanted[stream].was_found = true;
        self.origin.get_or_insert_with(|| (message.time_ns, context.now()));
        self.batches += 1;
        if (self.batches - 1) % context.parallelism() == context.task_index() {
            (self.stream, self.time_ns) = (stream, message.time_ns);
            self.payload.clear();
            self.payload.extend_from_slice(message.payload);
            for archive in batch {
                let Range { start, end } = archive?.as_ptr_range();
                let base = message.payload.as_ptr().addr();
                self.archives.push_back(start.addr() - base..end.addr() - base);
            }
        }
        Ok(true)
    }

    fn due(&self) -> Option<Instant> {
        /// Further than any run lasts, and near enough to add to an `Instant`.
        const FAR_NS: f64 = 1e18;
        let (speed, (origin_ns, began)) = self.speed.zip(self.origin)?;
        let since_ns = self.time_ns.saturating_sub(origin_ns) as f64 / speed;
        Some(began + Duration::from_nanos(since_ns.min(FAR_NS) as u64))
    }

    fn error(&self, cause: Cause) -> ReplayError {
        ReplayError { path: self.path.clone(), cause }
    }
}

/// `None` for a client that was not a worker.
fn catalog<T>(connection: &Connection, wanted: &[Wanted<T>]) -> Result<Option<Catalog>, Cause> {
    let catalog = match connection.handshake.as_ref().map(Catalog::from_handshake) {
        None | Some(Err(TrafficError::NotAWorker)) => return Ok(None),
        Some(catalog) => catalog?,
    };
    for wanted in wanted {
        let differs = |stream: &&StreamEntry| wanted.is(stream) && stream.schema != wanted.schema;
        if let Some(other) = catalog.streams.iter().find(differs) {
            let (recorded, expected) = (other.schema.to_string(), wanted.schema.to_string());
            return Err(Cause::Schema { stream: wanted.name(), recorded, expected });
        }
    }
    Ok(Some(catalog))
}

impl<T> Wanted<T> {
    fn new(component: &str, stream: &str, schema: Schema, emit: Box<Emit<T>>) -> Self {
        let (component, stream) = (component.to_owned(), stream.to_owned());
        Self { component, stream, schema, receivers: None, was_found: false, emit }
    }

    fn name(&self) -> String {
        format!("{}/{}", self.component, self.stream)
    }

    fn is(&self, stream: &StreamEntry) -> bool {
        stream.component == self.component && stream.name == self.stream
    }

    fn takes(&mut self, stream: &StreamEntry, task: TaskId, catalog: &Catalog) -> bool {
        let siblings = || {
            let component = catalog.components.iter().filter(|(_, tasks)| tasks.contains(&task));
            component.flat_map(|(_, tasks)| tasks.start().0..=tasks.end().0).map(TaskId).collect()
        };
        self.is(stream) && self.receivers.get_or_insert_with(siblings).contains(&task)
    }
}

impl<T: Tuple> Component for ReplaySpout<T> {
    type Output = T;

    fn open(&mut self, context: &TaskContext) -> Result<(), Failure> {
        self.context = Some(context.clone());
        Ok(())
    }

    /// A fault is told only now, so that the tuples before it are processed.
    fn close(&mut self, _: &TaskContext) -> Result<(), Failure> {
        Ok(self.ending.take().unwrap_or(Ok(())).map_err(|cause| self.error(cause))?)
    }
}

impl<T: Tuple> Spout for ReplaySpout<T> {
    type Id = ();

    fn next(&mut self, out: &mut SpoutEmitter<T, ()>) -> Result<Next, Failure> {
        let Some(archive) = self.archives.front().cloned() else {
            let Some(context) = self.context.clone().filter(|_| self.ending.is_none()) else {
                return Ok(Next::Done);
            };
            self.ending = self.read_message(&context).map(|more| (!more).then_some(())).transpose();
            return Ok(Next::Emitted);
        };
        if let Some((due, context)) = self.due().zip(self.context.as_ref())
            && context.now() < due
        {
            return Ok(Next::IdleUntil(due));
        }
        self.archives.pop_front();
        let emitted = (self.wanted[self.stream].emit)(&self.payload[archive], out);
        emitted.map_err(|invalid| self.error(invalid.into()))??;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, (): (), _: FailReason) {}
}
