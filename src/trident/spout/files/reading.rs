//! One clone's way through one partition. No file stays open between two batches.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::FileRange;
use super::known::{Entry, KnownFile, Mode, Sighting};
use super::range::KeepAlive;
use crate::engine::base::Failure;
use crate::io::files::{FileError, FileId, LastLine, LineReader};
use crate::trident::SpoutContext;
use crate::trident::progress::{self, failure};

/// A partition, and what it takes to find and read its file.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) partition: &'a str,
    pub(super) context: Option<&'a SpoutContext>,
    pub(super) mode: Mode,
    pub(super) last_line: LastLine,
}

#[derive(Default)]
pub(super) struct Reading {
    /// Where the file was when it was last opened, and how it looked.
    path: PathBuf,
    stamp: Option<Stamp>,
    /// The file that has been compared with the partition's last batch.
    verified: Option<FileId>,
    /// An offset, and whether lines followed it when the file was last opened.
    outlook: Option<(u64, Outlook)>,
    /// The reader of a gzipped file that has lines left.
    suspended: Option<LineReader>,
}

/// Changes whenever the file does.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    id: FileId,
    len: u64,
    modified: Option<SystemTime>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outlook {
    MoreLines,
    NoLines,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self { id: FileId::of(metadata), len: metadata.len(), modified: metadata.modified().ok() }
    }
}

impl Reading {
    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn has_lines_after(
        &mut self,
        committed: Option<&FileRange>,
        place: Place,
    ) -> Result<bool, Failure> {
        let end = committed.map_or(0, |it| it.end);
        if self.outlook_at(end).is_none() {
            self.next(committed, 1, place, &mut || ())?;
        }
        Ok(self.outlook == Some((end, Outlook::MoreLines)))
    }

    /// The batch after `previous`, with its bytes.
    pub(super) fn next(
        &mut self,
        previous: Option<&FileRange>,
        max_lines: u64,
        place: Place,
        keep_alive: KeepAlive,
    ) -> Result<(FileRange, Vec<u8>), Failure> {
        let previous = &previous.cloned().unwrap_or_default();
        let nothing = Ok((previous.empty_successor(), Vec::new()));
        if self.outlook_at(previous.end) == Some(Outlook::NoLines) {
            return nothing;
        }
        let Some((file, id)) = self.open(previous, place)? else { return nothing };
        let is_verified = self.verified == Some(id);
        let offset = if is_verified { previous.resume_offset() } else { previous.checked_offset() };
        // A gzipped file is complete.
        let is_packed = LineReader::unpacks(&self.path);
        let last_line = if is_packed { LastLine::EndsWithFile } else { place.last_line };
        let (range, bytes) = self.read(file, offset, |reader| {
            if !is_verified {
                previous.read_again(reader, keep_alive)?;
            }
            previous.read_successor(reader, (max_lines, last_line), keep_alive)
        })?;
        let outlook = if bytes.is_empty() { Outlook::NoLines } else { Outlook::MoreLines };
        (self.verified, self.outlook) = (Some(id), Some((previous.end, outlook)));
        self.suspended.take_if(|_| outlook == Outlook::NoLines);
        Ok((range, bytes))
    }

    /// The bytes of an earlier batch.
    pub(super) fn again(
        &mut self,
        range: &FileRange,
        place: Place,
        keep_alive: KeepAlive,
    ) -> Result<Vec<u8>, Failure> {
        let Some((file, id)) = self.open(range, place)? else {
            let cause = io::Error::other("is gone, and a batch of its lines has to be replayed");
            return Err(fatal(&self.path)(cause));
        };
        let bytes =
            self.read(file, range.checked_offset(), |it| range.read_again(it, keep_alive))?;
        self.verified = Some(id);
        Ok(bytes)
    }

    /// What followed `offset` at the last look, if the file has not changed since.
    fn outlook_at(&self, offset: u64) -> Option<Outlook> {
        let (_, outlook) = self.outlook.filter(|&(at, _)| at == offset)?;
        (Some(Stamp::of(&self.path.metadata().ok()?)) == self.stamp).then_some(outlook)
    }

    /// The partition's file, which `range` was read from. `None` if a followed one is nowhere to be found.
    fn open(&mut self, range: &FileRange, place: Place) -> Result<Option<(File, FileId)>, Failure> {
        let known = place.context.map_or(Ok(None), |context| {
            let key = KnownFile::key(place.partition, context);
            let entry = progress::read::<Entry>(&**context.store(), &key).map_err(failure);
            entry.map(|entry| entry.map(|(_, file)| file))
        })?;
        self.path = known.as_ref().map_or(place.partition, |it| &it.path).into();
        self.outlook = None;
        let found = known.as_ref().and_then(|known| match known.at_its_path() {
            Some(found) if found.0.id() == known.id || place.mode == Mode::ToTheEnd => Some(found),
            // It has been rotated since the coordinator last looked, or this host has its own copy.
            _ => known.search(|it| it.check(Some(range)).is_ok()),
        });
        let (sighting, file) = match (found, known) {
            (Some(found), _) => found,
            (None, Some(_)) if place.mode == Mode::Follow => return Ok(None),
            // Its last batch decides about what is at its path.
            (None, known) => {
                self.verified.take_if(|_| known.is_some());
                Sighting::open(&self.path).map_err(fatal(&self.path))?
            }
        };
        let stamp = Stamp::of(&sighting.metadata);
        self.suspended.take_if(|_| self.stamp != Some(stamp));
        (self.path, self.stamp) = (sighting.path.into(), Some(stamp));
        Ok(Some((file, stamp.id)))
    }

    /// Calls `read` with a reader of `file` that has not passed `offset`.
    fn read<T>(
        &mut self,
        file: File,
        offset: u64,
        read: impl FnOnce(&mut LineReader) -> io::Result<T>,
    ) -> Result<T, Failure> {
        let reader = match self.suspended.take() {
            Some(reader) if reader.offset() <= offset => reader.resume(file),
            _ => LineReader::new(&self.path, file),
        };
        let mut reader = reader.map_err(fatal(&self.path))?;
        let outcome = read(&mut reader).map_err(fatal(&self.path))?;
        self.suspended = reader.suspend();
        Ok(outcome)
    }
}

pub(super) fn fatal(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |cause| Failure::fatal(FileError::io(path)(cause))
}
