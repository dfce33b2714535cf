//! The spout of the lines of files.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::follower::Follower;
use super::open_file::{Block, OpenFile, Settings};
use super::{BadLines, FileError, LastLine, Line, LineReader, LineRef};
use crate::engine::base::{Failure, impl_debug};
use crate::engine::component::{Component, Drain, FailReason, Next, Spout, SpoutEmitter};

/// Enough lines to hide the cost of a call, and few enough to keep a turn short.
const LINES_PER_CALL: usize = 64;

/// Emits the lines of files, one file after another, and replays the lines that fail.
///
/// Files are UTF-8, with or without a byte-order mark, and lines end in LF, CRLF or CR. With the feature
/// `gzip`, a file named `*.gz` is unpacked. A line stays in memory until it is acked, so pipes work too;
/// give the spout a dedicated thread if reading can block. Each task reads the files that its factory
/// names, from their start.
///
/// ```
/// use microburst::prelude::*;
/// use microburst::FileSpout;
///
/// let read = |_: &TaskContext| FileSpout::open_all(["a.log", "b.log"]).map(|it| it.max_attempts(3));
/// let lines = TopologyBuilder::new("logs").spout("lines", 1, read).output();
/// ```
pub struct FileSpout {
    /// The files that are read once, after `file`.
    unread: VecDeque<PathBuf>,
    file: Option<OpenFile>,
    /// Has the files that are followed, once the others have been read.
    follower: Option<Follower>,
    settings: Settings,
    retries: VecDeque<LineId>,
    max_attempts: u32,
    /// A line that no replay can help, and why.
    gave_up: Option<(LineId, String)>,
}

impl_debug!(FileSpout { unread });

/// A [`FileSpout`]'s hold on a line that is in flight.
pub struct LineId {
    block: Rc<Block>,
    /// A block is little longer than the longest tuple, and a narrow range keeps the table of ids small.
    range: Range<u32>,
    number: u64,
    attempts: u32,
}

impl_debug!(LineId { attempts });

impl FileSpout {
    /// A spout of one file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, FileError> {
        Self::open_all([path])
    }

    /// A spout of several files. Each must exist now, and is opened when its turn comes.
    pub fn open_all(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self, FileError> {
        let existing = |path: &Path| match path.metadata() {
            Ok(metadata) if metadata.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            found => found.map(|_| path.to_owned()),
        };
        let check = |path: &Path| existing(path).map_err(FileError::io(path));
        Ok(Self {
            unread: paths.into_iter().map(|path| check(path.as_ref())).collect::<Result<_, _>>()?,
            file: None,
            follower: None,
            settings: Settings { wrap_at: usize::MAX, bad_lines: BadLines::Fail },
            retries: VecDeque::new(),
            max_attempts: 16,
            gave_up: None,
        })
    }

    /// Emits a line that is longer than about `bytes` in several parts with the same number, cut at
    /// ASCII white space, so that memory does not grow with the longest line. Default: never.
    #[must_use]
    pub fn wrap_at(mut self, bytes: usize) -> Self {
        self.settings.wrap_at = bytes;
        self
    }

    /// A line that has failed this often ends the run, with an error that names it. Default: 16.
    #[must_use]
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// Leaves out each line that is not UTF-8, and counts it in the task's `bad_lines`. Of a wrapped line,
    /// the parts far from its bad bytes may still come. Default: such a line ends the run.
    #[must_use]
    pub fn skip_bad_lines(mut self) -> Self {
        self.settings.bad_lines = BadLines::Skip;
        self
    }

    /// Puts U+FFFD in place of bytes that are not UTF-8, and counts their line in the task's `bad_lines`.
    #[must_use]
    pub fn replace_bad_bytes(mut self) -> Self {
        self.settings.bad_lines = BadLines::Replace;
        self
    }

    /// Goes on reading as the files grow, side by side, until the topology is drained. A line is emitted
    /// once it has its line end. Pipes and gzipped files are read first, and once.
    ///
    /// A new file at one of the paths is read from its start, and the one that it replaced until that has
    /// been quiet for a minute. A truncated file is read from its start again, and counted in the task's
    /// `files_truncated`.
    #[must_use]
    pub fn follow(mut self) -> Self {
        if self.follower.is_none() {
            let can_grow = |path: &PathBuf| path.is_file() && !LineReader::unpacks(path);
            let (followed, once): (Vec<_>, _) = self.unread.into_iter().partition(can_grow);
            (self.unread, self.follower) = (once.into(), Some(Follower::new(followed)));
        }
        self
    }

    /// A file whose block has lines, unless there are none for now.
    #[inline]
    fn file_with_lines(
        &mut self,
        out: &SpoutEmitter<Line, LineId>,
    ) -> Result<Option<&mut OpenFile>, FileError> {
        loop {
            match &mut self.file {
                Some(file) if file.has_lines() => return Ok(self.file.as_mut()),
                Some(file) => {
                    if file.read_block(LastLine::EndsWithFile, out.context())? == 0 {
                        self.file = None;
                    }
                }
                None => {
                    let Some(path) = self.unread.pop_front() else { break };
                    let file = File::open(&path).map_err(FileError::io(&path))?;
                    self.file = Some(OpenFile::new(&path, file, self.settings)?);
                }
            }
        }
        let Some(follower) = &mut self.follower else { return Ok(None) };
        follower.file_with_lines(self.settings, out.now(), out.context())
    }

    #[cold]
    fn replay(&self, line: LineId, out: &mut SpoutEmitter<Line, LineId>) -> Result<(), FileError> {
        let LineId { block, range, number, attempts } = line;
        if attempts >= self.max_attempts {
            let last = out.last_failure().map(|cause| format!("; the last failure was in {cause}"));
            let cause = format!("has failed {attempts} times{}", last.unwrap_or_default());
            return Err(FileError::line(&block.path, number, cause));
        }
        emit(&block, range.start as usize..range.end as usize, number, attempts + 1, out)
    }
}

#[inline(always)]
fn emit(
    block: &Rc<Block>,
    range: Range<usize>,
    number: u64,
    attempts: u32,
    out: &mut SpoutEmitter<Line, LineId>,
) -> Result<(), FileError> {
    let line = LineRef { text: &block.text[range.clone()], number };
    let range = range.start as u32..range.end as u32;
    out.emit_tracked(line, LineId { block: Rc::clone(block), range, number, attempts }).map_err(
        |error| FileError::line(&block.path, number, format!("cannot be emitted: {error}")),
    )
}

impl Component for FileSpout {
    type Output = Line;
}

impl Spout for FileSpout {
    type Id = LineId;

    /// It reads only before it emits, so that no line waits here while a pipe is silent.
    fn next(&mut self, out: &mut SpoutEmitter<Line, LineId>) -> Result<Next, Failure> {
        if let Some((line, cause)) = self.gave_up.take() {
            let cause = format!("would fail on every attempt: {cause}");
            return Err(FileError::line(&line.block.path, line.number, cause).into());
        }
        if let Some(line) = self.retries.pop_front() {
            return Ok(self.replay(line, out).map(|()| Next::Emitted)?);
        }
        let Some(OpenFile { splitter, block, .. }) = self.file_with_lines(out)? else {
            let next_poll = self.follower.as_ref().and_then(Follower::next_poll);
            return Ok(next_poll.map_or(Next::Done, Next::IdleUntil));
        };
        for _ in 0..LINES_PER_CALL {
            let Some((range, number)) = splitter.next(&block.text) else { break };
            emit(block, range, number, 1, out)?;
            if !out.has_room() {
                break;
            }
        }
        Ok(Next::Emitted)
    }

    fn fail(&mut self, mut line: LineId, reason: FailReason) {
        line.attempts -= u32::from(reason == FailReason::Disconnected);
        self.retries.push_back(line);
    }

    fn fail_permanently(&mut self, line: LineId, cause: &str) {
        self.gave_up.get_or_insert((line, cause.into()));
    }

    fn drain(&mut self) -> Drain {
        (self.unread, self.file, self.follower) = Default::default();
        Drain::UntilDone
    }
}
