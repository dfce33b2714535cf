//! Text files as a partitioned source.

mod catalog;
mod known;
mod range;
mod reading;

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use super::{PartitionedSpout, Readiness, ReplayableSpout, SpoutContext};
use crate::engine::base::{Failure, impl_debug};
use crate::engine::component::{EmitError, Emitter};
use crate::io::files::{BadLines, FOLLOW_POLL, FileError, LastLine, Line, LineRef, Splitter};
use crate::trident::Batch;
use catalog::Catalog;
use known::{Listed, Mode};
pub use range::{ArchivedFileRange, FileRange, FileRangeRef};
use reading::{Place, Reading};

/// The lines of text files. Each file is a partition, which keeps its progress when it is renamed.
///
/// Files are UTF-8, with or without a byte-order mark, and lines end in LF, CRLF or CR. With the feature
/// `gzip`, a file named `*.gz` is unpacked. The source is exhausted at the files' ends, and a later run
/// goes on with what has been appended. A file that has shrunk, or whose last batch reads differently,
/// ends the run.
pub struct Files {
    listed: Arc<[Listed]>,
    settings: Settings,
    /// It is never locked. The mutex keeps `Files` shareable and unwind-safe, whatever a store is.
    run: Mutex<Run>,
}

impl_debug!(Files { listed, settings });

#[derive(Clone, Copy, Debug)]
struct Settings {
    batch_lines: u64,
    bad_lines: BadLines,
    last_line: LastLine,
    mode: Mode,
}

/// What one clone has learnt since it was opened.
#[derive(Default)]
struct Run {
    /// `None` inside a user's source that does not pass on the calls to open. Files are then known by
    /// their paths alone.
    context: Option<SpoutContext>,
    /// Only the coordinator has one.
    catalog: Option<Catalog>,
    readings: HashMap<String, Reading>,
}

impl Files {
    /// A source of these files, which must exist. A batch takes 10,000 lines of each.
    pub fn open(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self, FileError> {
        let mut taken = HashSet::new();
        let mut list = |path: &Path| match Listed::new(path)? {
            listed if taken.insert(listed.canonical.clone()) => Ok(listed),
            _ => Err(io::Error::other("is named twice")),
        };
        let listed =
            paths.into_iter().map(|it| list(it.as_ref()).map_err(FileError::io(it.as_ref())));
        let settings = Settings {
            batch_lines: 10_000,
            bad_lines: BadLines::Fail,
            last_line: LastLine::EndsWithFile,
            mode: Mode::ToTheEnd,
        };
        Ok(Self { listed: listed.collect::<Result<_, _>>()?, settings, run: Mutex::default() })
    }

    /// The most lines that a batch takes from each file. It also stops after 8 MiB.
    #[must_use]
    pub fn batch_lines(mut self, batch_lines: u64) -> Self {
        self.settings.batch_lines = batch_lines.max(1);
        self
    }

    /// Leaves a last line without a line end for later, as a file that is still being written needs.
    /// Default: the file's end also ends its last line, and it is an error if that line then goes on.
    #[must_use]
    pub fn whole_lines(mut self) -> Self {
        self.settings.last_line = LastLine::WaitsForLineEnd;
        self
    }

    /// Is never exhausted: it reads [whole lines](Self::whole_lines) as the files grow, and each new file
    /// that appears at one of the paths. A rotated file is read on for as long as it stays in its folder.
    #[must_use]
    pub fn follow(mut self) -> Self {
        self.settings.mode = Mode::Follow;
        self.whole_lines()
    }

    /// Leaves out each line that is not UTF-8, and counts it in the task's `bad_lines` on every attempt.
    /// Default: such a line ends the run.
    #[must_use]
    pub fn skip_bad_lines(mut self) -> Self {
        self.settings.bad_lines = BadLines::Skip;
        self
    }

    /// Puts U+FFFD in place of bytes that are not UTF-8, and counts their line in the task's `bad_lines`
    /// on every attempt.
    #[must_use]
    pub fn replace_bad_bytes(mut self) -> Self {
        self.settings.bad_lines = BadLines::Replace;
        self
    }

    fn run(&mut self) -> &mut Run {
        self.run.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    fn reading<'a>(&'a mut self, partition: &'a str) -> (&'a mut Reading, Place<'a>) {
        let Settings { mode, last_line, .. } = self.settings;
        let Run { context, readings, .. } = self.run();
        let place = Place { partition, context: context.as_ref(), mode, last_line };
        (readings.entry(partition.into()).or_default(), place)
    }
}

/// A clone has the same files and settings, and has read nothing.
impl Clone for Files {
    fn clone(&self) -> Self {
        Self { listed: Arc::clone(&self.listed), settings: self.settings, run: Mutex::default() }
    }
}

impl PartitionedSpout for Files {
    type Output = Line;
    type Position = FileRange;

    fn open_coordinator(&mut self, context: &SpoutContext) -> Result<(), Failure> {
        let catalog = Catalog::new(Arc::clone(&self.listed), self.settings.mode, context);
        self.run().context = Some(context.clone());
        // An unfinished batch is replayed without a new list, and must find its files too.
        self.run().catalog.insert(catalog).partitions().map(drop)
    }

    fn open_emitter(&mut self, context: &SpoutContext) -> Result<(), Failure> {
        self.run().context = Some(context.clone());
        Ok(())
    }

    fn partitions(&mut self) -> Result<Vec<String>, Failure> {
        let Run { catalog: Some(catalog), readings, .. } = self.run() else {
            return Ok(self.listed.iter().map(|it| it.canonical.clone()).collect());
        };
        let partitions = catalog.partitions()?;
        readings.retain(|name, _| partitions.binary_search(name).is_ok());
        Ok(partitions)
    }

    fn refresh_partitions(&mut self, partitions: &[String]) -> Result<(), Failure> {
        let share: HashSet<_> = partitions.iter().collect();
        self.run().readings.retain(|name, _| share.contains(name));
        Ok(())
    }

    fn is_ready(
        &mut self,
        partition: &str,
        committed: Option<&FileRange>,
    ) -> Result<Readiness, Failure> {
        let (reading, place) = self.reading(partition);
        Ok(match place.mode {
            _ if reading.has_lines_after(committed, place)? => Readiness::Ready,
            Mode::ToTheEnd => Readiness::Exhausted,
            Mode::Follow => Readiness::AskAgainIn(FOLLOW_POLL),
        })
    }

    fn emit_new(
        &mut self,
        _: Batch,
        partition: &str,
        previous: Option<&FileRange>,
        out: &mut Emitter<Line>,
    ) -> Result<FileRange, Failure> {
        let Settings { batch_lines, bad_lines, .. } = self.settings;
        let (reading, place) = self.reading(partition);
        let (range, bytes) =
            reading.next(previous, batch_lines, place, &mut || out.reset_timeout())?;
        emit_lines(reading.path(), &range, bytes, bad_lines, out).map(|()| range)
    }
}

impl ReplayableSpout for Files {
    fn emit_again(
        &mut self,
        _: Batch,
        partition: &str,
        range: &FileRange,
        out: &mut Emitter<Line>,
    ) -> Result<(), Failure> {
        if range.start == range.end {
            return Ok(());
        }
        let bad_lines = self.settings.bad_lines;
        let (reading, place) = self.reading(partition);
        let bytes = reading.again(range, place, &mut || out.reset_timeout())?;
        emit_lines(reading.path(), range, bytes, bad_lines, out)
    }
}

fn emit_lines(
    path: &Path,
    range: &FileRange,
    bytes: Vec<u8>,
    bad_lines: BadLines,
    out: &mut Emitter<Line>,
) -> Result<(), Failure> {
    let mut splitter = Splitter::new(range.lines_before + 1, bad_lines);
    let text =
        splitter.decode(bytes, (path, range.start), out.context()).map_err(Failure::fatal)?;
    while let Some((line, number)) = splitter.next(&text) {
        out.emit(LineRef { text: &text[line], number }).map_err(|error| match error {
            EmitError::TooLarge { .. } => {
                Failure::fatal(FileError::line(path, number, format!("is too long: {error}")))
            }
            error => error.into(),
        })?;
    }
    Ok(())
}
