//! Reads a recorded stream back into a topology.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rkyv::util::AlignedVec;

use super::{Connection, Error, Reader};
use crate::engine::base::{Failure, TaskId, impl_debug};
use crate::engine::component::{Component, FailReason, Next, Spout, SpoutEmitter, TaskContext};
use crate::engine::traffic::{Catalog, StreamEntry, TrafficError};
use crate::engine::tuple::{Input, InvalidTuple, Schema, Tuple};

/// Emits the tuples that a recording holds of one stream, in their order, and then is done.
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
    wanted: Wanted,
    /// The latest connection, and its catalog if it is a worker's.
    source: Option<(Arc<Connection>, Option<Catalog>)>,
    /// The current batch: a copy of its payload, its time, and the archives still to be emitted.
    payload: AlignedVec,
    time_ns: u64,
    archives: VecDeque<Range<usize>>,
    /// The batches of the stream so far, other tasks' included.
    batches: usize,
    speed: Option<f64>,
    /// The first batch's recorded time, and when it was read.
    origin: Option<(u64, Instant)>,
    context: Option<TaskContext>,
    ending: Option<Result<(), Cause>>,
    _type: PhantomData<fn() -> T>,
}

impl_debug!(ReplaySpout<T> { path });

struct Wanted {
    component: String,
    stream: String,
    schema: Schema,
    receivers: Option<Vec<TaskId>>,
}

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
        let (component, stream) = (component.to_owned(), stream.to_owned());
        Ok(Self {
            path,
            reader,
            wanted: Wanted { component, stream, schema: Schema::of::<T>(), receivers: None },
            source: None,
            payload: AlignedVec::new(),
            time_ns: 0,
            archives: VecDeque::new(),
            batches: 0,
            speed: None,
            origin: None,
            context: None,
            ending: None,
            _type: PhantomData,
        })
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

    /// Replays what these recorded tasks received. Name one task of a bolt that took the stream
    /// by the all grouping, or each tuple comes once for each of its tasks.
    #[must_use]
    pub fn delivered_to(mut self, tasks: impl IntoIterator<Item = TaskId>) -> Self {
        self.wanted.receivers = Some(tasks.into_iter().collect());
        self
    }

    /// Reads one message, which becomes the current batch if it is for us. Says whether there was one.
    fn read_message(&mut self, context: &TaskContext) -> Result<bool, Cause> {
        let Some(message) = self.reader.next_message()? else {
            return if self.batches > 0 {
                Ok(false)
            } else {
                Err(Cause::NoTuples(self.wanted.name()))
            };
        };
        self.source.take_if(|(latest, _)| !Arc::ptr_eq(latest, message.connection));
        if self.source.is_none() {
            self.source =
                Some((message.connection.clone(), self.wanted.catalog(message.connection)?));
        }
        let (Some((_, Some(catalog))), Ok(task)) = (&self.source, message.task.try_into()) else {
            return Ok(true);
        };
        let batch = catalog.tuples(message.payload)?;
        let Some(batch) =
            batch.filter(|batch| self.wanted.takes(batch.stream, TaskId(task), catalog))
        else {
            return Ok(true);
        };
        self.origin.get_or_insert_with(|| (message.time_ns, context.now()));
        self.batches += 1;
        if (self.batches - 1) % context.parallelism() == context.task_index() {
            self.time_ns = message.time_ns;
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

impl Wanted {
    fn name(&self) -> String {
        format!("{}/{}", self.component, self.stream)
    }

    fn is(&self, stream: &StreamEntry) -> bool {
        stream.component == self.component && stream.name == self.stream
    }

    /// `None` for a client that was not a worker.
    fn catalog(&self, connection: &Connection) -> Result<Option<Catalog>, Cause> {
        let catalog = match connection.handshake.as_ref().map(Catalog::from_handshake) {
            None | Some(Err(TrafficError::NotAWorker)) => return Ok(None),
            Some(catalog) => catalog?,
        };
        match catalog.streams.iter().find(|stream| self.is(stream) && stream.schema != self.schema)
        {
            None => Ok(Some(catalog)),
            Some(other) => {
                let (recorded, expected) = (other.schema.to_string(), self.schema.to_string());
                Err(Cause::Schema { stream: self.name(), recorded, expected })
            }
        }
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
        let tuple = Input::<T>::from_bytes(&self.payload[archive]);
        out.emit_tracked(tuple.map_err(|invalid| self.error(invalid.into()))?, ())?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, (): (), _: FailReason) {}
}
