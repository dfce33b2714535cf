//! A spout of the lines of text files.

mod reader;

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

use reader::{Piece, Reader};

use crate::engine::base::{Failure, impl_debug};
use crate::engine::component::{Component, Drain, FailReason, Next, Spout, SpoutEmitter};

/// A line of a file, without its line end.
#[microburst_macros::tuple(derive(Debug))]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// The text.
    pub text: String,
    /// Its number in its file, from 1.
    pub number: u64,
}

/// Emits the lines of files, one file after another, and replays the lines that fail.
///
/// Files are UTF-8, with or without a byte-order mark, and lines end in LF, CRLF or CR. A line stays in
/// memory until it is acked, so pipes work too; give the spout a dedicated thread if reading can block.
/// Each task reads the files that its factory names.
///
/// ```
/// use microburst::prelude::*;
/// use microburst::FileSpout;
///
/// let read = |_: &TaskContext| FileSpout::open_all(["a.log", "b.log"]).map(|it| it.max_attempts(3));
/// let lines = TopologyBuilder::new("logs").spout("lines", 1, read).output();
/// ```
pub struct FileSpout {
    unread: VecDeque<PathBuf>,
    reader: Option<Reader>,
    retries: VecDeque<LineId>,
    wrap_at: usize,
    max_attempts: u32,
}

impl_debug!(FileSpout { unread });

/// A [`FileSpout`]'s hold on a line that is in flight.
pub struct LineId {
    piece: Piece,
    attempts: u32,
}

impl_debug!(LineId { attempts });

/// A file cannot be read as lines of text.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// The system refused.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// The system's answer.
        cause: io::Error,
    },
    /// A line cannot be emitted.
    #[error("{}: line {line} {cause}", path.display())]
    #[non_exhaustive]
    Line {
        /// The file.
        path: PathBuf,
        /// The line's number.
        line: u64,
        /// What is wrong with it.
        cause: String,
    },
}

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
        let check = |path: &Path| {
            existing(path).map_err(|cause| FileError::Io { path: path.into(), cause })
        };
        Ok(Self {
            unread: paths.into_iter().map(|path| check(path.as_ref())).collect::<Result<_, _>>()?,
            reader: None,
            retries: VecDeque::new(),
            wrap_at: usize::MAX,
            max_attempts: 16,
        })
    }

    /// Emits a line that is longer than about `bytes` in several parts with the same number, cut at
    /// ASCII white space, so that memory does not grow with the longest line. Default: never.
    #[must_use]
    pub fn wrap_at(self, bytes: usize) -> Self {
        Self { wrap_at: bytes, ..self }
    }

    /// A line that has failed this often ends the run, with an error that names it. Default: 16.
    #[must_use]
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    fn read(&mut self) -> Result<Option<Piece>, FileError> {
        loop {
            if let Some(piece) = self.reader.as_mut().map(Reader::next).transpose()?.flatten() {
                return Ok(Some(piece));
            }
            self.reader =
                self.unread.pop_front().map(|path| Reader::open(path, self.wrap_at)).transpose()?;
            if self.reader.is_none() {
                return Ok(None);
            }
        }
    }
}

impl Component for FileSpout {
    type Output = Line;
}

impl Spout for FileSpout {
    type Id = LineId;

    fn next(&mut self, out: &mut SpoutEmitter<Line, LineId>) -> Result<Next, Failure> {
        let LineId { piece, attempts } = match self.retries.pop_front() {
            Some(LineId { piece, attempts }) if attempts >= self.max_attempts => {
                return Err(piece.error(format!("has failed {attempts} times")).into());
            }
            Some(retry) => retry,
            None => match self.read()? {
                Some(piece) => LineId { piece, attempts: 0 },
                None => return Ok(Next::Done),
            },
        };
        let mut root = out.root();
        root.emit(LineRef { text: piece.text(), number: piece.line })
            .map_err(|error| piece.error(format!("cannot be emitted: {error}")))?;
        root.commit(LineId { piece, attempts: attempts + 1 });
        Ok(Next::Emitted)
    }

    fn fail(&mut self, mut line: LineId, reason: FailReason) {
        line.attempts -= u32::from(reason == FailReason::Disconnected);
        self.retries.push_back(line);
    }

    fn drain(&mut self) -> Drain {
        (self.unread, self.reader) = Default::default();
        Drain::UntilDone
    }
}
