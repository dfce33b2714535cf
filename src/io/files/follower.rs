//! Keeps reading the files at some paths, while they grow and are rotated.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::open_file::{OpenFile, Settings};
use super::{FOLLOW_POLL, FileError, FileId, LastLine, read_head};
use crate::engine::component::TaskContext;

/// A writer goes on with a renamed file until it is told to open the new one. So such a file is read
/// until it has been quiet for this long.
const ROTATED_QUIET: Duration = Duration::from_secs(60);

pub(super) struct Follower {
    paths: Vec<PathBuf>,
    /// The files at `paths`, and those that have left them lately, in the order of their arrival.
    tails: Vec<Tail>,
    /// The tail whose block is being emitted. They take turns, so that a busy one starves no other.
    turn: usize,
    next_poll: Option<Instant>,
}

struct Tail {
    file: OpenFile,
    id: FileId,
    /// Its first bytes, as last seen. They give away a file that was truncated and has grown again.
    head: Vec<u8>,
    /// The first poll since which it has been at none of the paths, and has had no lines.
    quiet_since: Option<Instant>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Reading,
    /// At its end until the next poll.
    Resting,
    /// Rotated and quiet, so its end also ends its last line.
    Closing,
    Closed,
}

impl Follower {
    pub(super) fn new(paths: Vec<PathBuf>) -> Self {
        Self { paths, tails: Vec::new(), turn: 0, next_poll: None }
    }

    /// When there may be lines again, after there were none.
    pub(super) fn next_poll(&self) -> Option<Instant> {
        self.next_poll
    }

    /// A file whose block has lines, unless all are at their ends.
    pub(super) fn file_with_lines(
        &mut self,
        settings: Settings,
        now: Instant,
        context: &TaskContext,
    ) -> Result<Option<&mut OpenFile>, FileError> {
        if self.tails.get(self.turn).is_none_or(|tail| !tail.file.has_lines()) {
            if self.next_poll.is_none_or(|due| due <= now) {
                self.poll(settings, now)?;
            }
            for _ in 0..self.tails.len() {
                self.turn = (self.turn + 1) % self.tails.len();
                let tail = &mut self.tails[self.turn];
                tail.read(settings, context)?;
                if tail.file.has_lines() {
                    break;
                }
            }
        }
        Ok(self.tails.get_mut(self.turn).map(|tail| &mut tail.file).filter(|it| it.has_lines()))
    }

    /// Opens the files that are new at the paths, and gives every tail another look.
    fn poll(&mut self, settings: Settings, now: Instant) -> Result<(), FileError> {
        self.tails.retain(|tail| tail.state != State::Closed);
        let mut open: HashSet<_> = self.tails.iter().map(|tail| tail.id).collect();
        let mut at_paths = HashSet::new();
        for path in &self.paths {
            let file = match File::open(path) {
                // It is between two steps of a rotation.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => file.map_err(FileError::io(path))?,
            };
            let id = FileId::of(&file.metadata().map_err(FileError::io(path))?);
            at_paths.insert(id);
            if open.insert(id) {
                let (file, head) = (OpenFile::new(path, file, settings)?, Vec::new());
                self.tails.push(Tail { file, id, head, quiet_since: None, state: State::Reading });
            }
        }
        for tail in &mut self.tails {
            let is_rotated = !at_paths.contains(&tail.id);
            tail.quiet_since = is_rotated.then(|| tail.quiet_since.unwrap_or(now));
            // Only a tail that has reached its end can be called quiet.
            let is_quiet = tail.state != State::Reading
                && tail.quiet_since.is_some_and(|since| now - since >= ROTATED_QUIET);
            tail.state = if is_quiet { State::Closing } else { State::Reading };
        }
        self.next_poll = Some(now + FOLLOW_POLL);
        Ok(())
    }
}

impl Tail {
    /// Reads until the block has lines, or the file has no more.
    fn read(&mut self, settings: Settings, context: &TaskContext) -> Result<(), FileError> {
        while !self.file.has_lines() {
            let (last_line, at_end) = match self.state {
                State::Reading => (LastLine::WaitsForLineEnd, State::Resting),
                State::Closing => (LastLine::EndsWithFile, State::Closed),
                State::Resting | State::Closed => break,
            };
            let path = self.file.block.path.clone();
            if let Some(file) = self.rewound_if_truncated().map_err(FileError::io(&path))? {
                tracing::warn!("{} was truncated: reading it from its start", path.display());
                context.counter("files_truncated", &[]).add(1);
                self.file = OpenFile::new(&path, file, settings)?;
            }
            match self.file.read_block(last_line, context)? {
                0 => self.state = at_end,
                _ => self.quiet_since = None,
            }
        }
        Ok(())
    }

    fn rewound_if_truncated(&mut self) -> io::Result<Option<File>> {
        let Some(mut file) = self.file.reader.plain_file() else { return Ok(None) };
        let old_head = std::mem::replace(&mut self.head, read_head(&self.file.block.path, file)?);
        if self.head.starts_with(&old_head) && file.metadata()?.len() >= file.stream_position()? {
            return Ok(None);
        }
        file.rewind().and_then(|()| file.try_clone()).map(Some)
    }
}
