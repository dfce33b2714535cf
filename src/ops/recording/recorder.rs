//! Records streams from inside a running topology.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use microburst_transport::{Handshake, Protocol};

use super::series::{Existing, Rotation, Series};
use super::{Clock, Compression, Connection, Error, FLUSH_INTERVAL, Message, Writer};
use crate::engine::base::{TaskId, impl_debug};
use crate::engine::plan::Config;
use crate::engine::topology::Topology;

/// Writes the streams that [`Config::record`] names to a recording, on a thread of its own.
///
/// It never holds the topology up. Batches wait for the disk in a bounded buffer, and those that
/// find it full are dropped and counted. Each batch is one message, as it would be on the wire.
///
/// ```
/// use microburst::prelude::*;
/// use microburst::recording::Recorder;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("numbers.mcap");
/// let mut topology = TopologyBuilder::new("numbers");
/// let (feed, numbers) = topology.feed::<u64>("numbers", 16);
/// let numbers = numbers.output();
/// topology.bolt_fn("sink", 1, |_: Input<u64>, _: &mut Emitter<()>| Ok(())).shuffle_grouping(&numbers);
/// let topology = topology.build()?;
///
/// let recorder = Recorder::create(path, &topology)?;
/// let running = topology.start(Config::default().record(&recorder, "numbers", "default"))?;
/// feed.send(12)?;
/// feed.close();
/// running.wait()?;
/// assert_eq!(recorder.finish()?.written, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Recorder {
    intake: Intake,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

impl_debug!(Recorder {});

/// What became of the batches that a [`Recorder`] was shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recorded {
    /// Handed to the recording.
    pub written: u64,
    /// Left out, because the buffer was full or the recording had ended.
    pub dropped: u64,
}

/// The executors' end of the buffer.
#[derive(Clone)]
struct Intake {
    /// `None` ends the recording. The queue's limit is `buffer_bytes`.
    queue: mpsc::Sender<Option<Entry>>,
    buffer_bytes: usize,
    clock: Clock,
    counters: Arc<Counters>,
}

#[derive(Default)]
struct Counters {
    buffered_bytes: AtomicUsize,
    written: AtomicU64,
    dropped: AtomicU64,
}

/// A batch in the buffer. However it goes, it frees its room and is counted.
struct Entry {
    time_ns: u64,
    task: TaskId,
    payload: Vec<u8>,
    written: bool,
    counters: Arc<Counters>,
}

impl Config {
    /// Records each batch of `component`'s `stream` that a task in this worker receives.
    pub fn record(self, recorder: &Recorder, component: &str, stream: &str) -> Self {
        self.tap(component, stream, recorder.observer())
    }
}

impl Recorder {
    /// Starts an uncompressed recording of `topology` in a new file. An existing one is an error.
    pub fn create(path: impl AsRef<Path>, topology: &Topology) -> Result<Self, Error> {
        Self::start(Writer::new(File::create_new(path)?, Compression::None)?, topology)
    }

    /// Starts an uncompressed recording of `topology` in a series of files that are named after
    /// `path`. An earlier recording of that name is an error.
    pub fn rotating(
        path: impl AsRef<Path>,
        rotation: Rotation,
        topology: &Topology,
    ) -> Result<Self, Error> {
        let series = Series::create(path.as_ref(), Compression::None, rotation, Existing::Refuse)?;
        Self::spawn(series, 0, topology.handshake())
    }

    /// Starts a recording of `topology` in any writer.
    pub fn start(
        writer: Writer<impl Write + Send + 'static>,
        topology: &Topology,
    ) -> Result<Self, Error> {
        Self::spawn(writer, 0, topology.handshake())
    }

    pub(super) fn spawn(
        writer: impl Destination + Send + 'static,
        connection_id: u64,
        handshake: Handshake,
    ) -> Result<Self, Error> {
        let mut connection = Connection::new(connection_id, Protocol::Native);
        connection.handshake = Some(handshake);
        let (queue, entries) = mpsc::channel();
        let intake = Intake {
            queue,
            buffer_bytes: 32 << 20,
            clock: Clock::start(),
            counters: Arc::default(),
        };
        let counters = intake.counters.clone();
        let thread = thread::Builder::new()
            .name("mb-recorder".into())
            .spawn(move || write_entries(writer, &Arc::new(connection), &entries, &counters))?;
        Ok(Self { intake, thread: Some(thread) })
    }

    /// How much may wait for the disk. Set it before [`Config::record`]. Default: 32 MiB.
    #[must_use]
    pub fn buffer_bytes(mut self, buffer_bytes: usize) -> Self {
        self.intake.buffer_bytes = buffer_bytes;
        self
    }

    /// What a tap calls with each batch.
    pub(super) fn observer(&self) -> impl Fn(TaskId, &[u8]) + Send + Sync + use<> {
        let intake = self.intake.clone();
        move |task, payload| intake.offer(task, payload)
    }

    /// The counts so far.
    pub fn counts(&self) -> Recorded {
        let Counters { written, dropped, .. } = &*self.intake.counters;
        Recorded { written: written.load(Relaxed), dropped: dropped.load(Relaxed) }
    }

    /// Writes what is buffered and finishes the file. The topology may go on running.
    ///
    /// Dropping a recorder does the same, but cannot tell of an error such as a full disk.
    pub fn finish(mut self) -> Result<Recorded, Error> {
        self.stop().map(|()| self.counts())
    }

    fn stop(&mut self) -> Result<(), Error> {
        // This fails only if the thread has ended already, with an error that it will now return.
        let _ = self.intake.queue.send(None);
        let panicked = |_| Err(io::Error::other("the recording's output panicked").into());
        self.thread.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(panicked))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

impl Intake {
    fn offer(&self, task: TaskId, payload: &[u8]) {
        let reserve = |used: usize| {
            used.checked_add(Entry::footprint(payload)).filter(|&used| used <= self.buffer_bytes)
        };
        if self.counters.buffered_bytes.fetch_update(Relaxed, Relaxed, reserve).is_err() {
            self.counters.dropped.fetch_add(1, Relaxed);
            return;
        }
        let (time_ns, counters) = (self.clock.now_ns(), self.counters.clone());
        let _ = self.queue.send(Some(Entry {
            time_ns,
            task,
            payload: payload.to_vec(),
            written: false,
            counters,
        }));
    }
}

impl Entry {
    fn footprint(payload: &[u8]) -> usize {
        size_of::<Self>() + payload.len()
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Counters { buffered_bytes, written, dropped } = &*self.counters;
        buffered_bytes.fetch_sub(Self::footprint(&self.payload), Relaxed);
        if self.written { written } else { dropped }.fetch_add(1, Relaxed);
    }
}

/// Where a recorder's thread writes: one output, or a series of files.
pub(super) trait Destination {
    fn write(&mut self, message: &Message<'_>) -> Result<(), Error>;

    /// Hands on what has been written, after a new total of dropped messages if there is one.
    fn checkpoint(&mut self, dropped: Option<u64>) -> Result<(), Error>;

    fn close(self) -> Result<(), Error>;
}

impl<W: Write> Destination for Writer<W> {
    fn write(&mut self, message: &Message<'_>) -> Result<(), Error> {
        Writer::write(self, message)
    }

    fn checkpoint(&mut self, dropped: Option<u64>) -> Result<(), Error> {
        dropped.map_or(Ok(()), |total| self.note_dropped(total)).and_then(|()| self.flush())
    }

    fn close(self) -> Result<(), Error> {
        self.finish().map(drop)
    }
}

impl Destination for Series {
    fn write(&mut self, message: &Message<'_>) -> Result<(), Error> {
        Series::write(self, message)
    }

    fn checkpoint(&mut self, dropped: Option<u64>) -> Result<(), Error> {
        dropped.map_or(Ok(()), |total| self.note_dropped(total)).and_then(|()| self.flush())
    }

    fn close(self) -> Result<(), Error> {
        self.finish().map(drop)
    }
}

fn write_entries(
    mut writer: impl Destination,
    connection: &Arc<Connection>,
    entries: &mpsc::Receiver<Option<Entry>>,
    counters: &Counters,
) -> Result<(), Error> {
    /// Waking this thread costs an executor a system call, so it naps before it asks to be woken.
    const NAP: Duration = Duration::from_millis(1);

    let (mut flushed, mut noted) = (Instant::now(), 0);
    loop {
        let next = entries.try_recv().or_else(|_| {
            thread::sleep(NAP);
            entries.recv_timeout(FLUSH_INTERVAL.saturating_sub(flushed.elapsed()))
        });
        let ended = matches!(next, Ok(None) | Err(mpsc::RecvTimeoutError::Disconnected));
        if let Ok(Some(mut entry)) = next {
            writer.write(&Message::new(
                entry.time_ns,
                connection,
                entry.task.0.into(),
                &entry.payload,
            ))?;
            entry.written = true;
        }
        if ended || flushed.elapsed() >= FLUSH_INTERVAL {
            let dropped = counters.dropped.load(Relaxed);
            let is_news = std::mem::replace(&mut noted, dropped) != dropped;
            writer.checkpoint(is_news.then_some(dropped))?;
            flushed = Instant::now();
        }
        if ended {
            return writer.close();
        }
    }
}
