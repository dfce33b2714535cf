//! Text files as a partitioned source.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use super::{PartitionedSpout, Readiness, ReplayableSpout};
use crate::engine::base::Failure;
use crate::engine::component::{EmitError, Emitter};
use crate::engine::tuple::KeyHasher;
use crate::io::files::{FileError, Line, LineRef};
use crate::trident::Batch;

/// A batch ends with the line that takes it past this.
const BATCH_BYTES: usize = 8 << 20;
/// The engine's default limit for a tuple.
const MAX_LINE_BYTES: usize = 64 << 20;

/// The lines of text files. Each file is a partition, known by its canonical path.
///
/// Files are UTF-8, with or without a byte-order mark, and lines end in LF, CRLF or CR. The source is
/// exhausted at the files' ends, and a later run goes on with what has been appended. A file that has
/// shrunk, or whose last batch reads differently, ends the run.
#[derive(Clone, Debug)]
pub struct Files {
    paths: Arc<[String]>,
    batch_lines: u64,
    /// The files that this clone has compared with their last recorded batch.
    verified: Vec<String>,
}

/// The part of a file that a batch holds.
#[microburst_macros::tuple]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileRange {
    start: u64,
    end: u64,
    lines_before: u64,
    lines: u64,
    /// The length and hash of the bytes that end at `end`: the batch's, or if it is empty, the last one's.
    checked_len: u64,
    checksum: u64,
}

impl Files {
    /// A source of these files, which must exist. A batch takes 10,000 lines of each.
    pub fn open(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self, FileError> {
        let mut names = Vec::new();
        for path in paths {
            let path = path.as_ref();
            let name = partition_name(path, &names);
            names.push(name.map_err(|cause| FileError::Io { path: path.into(), cause })?);
        }
        Ok(Self { paths: names.into(), batch_lines: 10_000, verified: Vec::new() })
    }

    /// The most lines that a batch takes from each file. It also stops after 8 MiB.
    #[must_use]
    pub fn batch_lines(self, batch_lines: u64) -> Self {
        Self { batch_lines: batch_lines.max(1), ..self }
    }
}

fn partition_name(path: &Path, taken: &[String]) -> io::Result<String> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("is not a regular file, so a batch could not be read again"));
    }
    match path.canonicalize()?.into_os_string().into_string() {
        Ok(name) if taken.contains(&name) => Err(io::Error::other("is named twice")),
        Ok(name) => Ok(name),
        Err(_) => Err(io::Error::other("its path is not UTF-8")),
    }
}

impl PartitionedSpout for Files {
    type Output = Line;
    type Position = FileRange;

    fn partitions(&mut self) -> Result<Vec<String>, Failure> {
        Ok(self.paths.to_vec())
    }

    fn is_ready(
        &mut self,
        path: &str,
        committed: Option<&FileRange>,
    ) -> Result<Readiness, Failure> {
        let end = self.resume_at(path, committed)?;
        let (_, len) = open_at(path, end, end).map_err(fatal(path))?;
        Ok(if len > end { Readiness::Ready } else { Readiness::Exhausted })
    }

    fn emit_new(
        &mut self,
        _: Batch,
        path: &str,
        previous: Option<&FileRange>,
        out: &mut Emitter<Line>,
    ) -> Result<FileRange, Failure> {
        let start = self.resume_at(path, previous)?;
        let read = open_at(path, start, start).and_then(|it| read_lines(it.0, self.batch_lines));
        let (bytes, lines) = read.map_err(fatal(path))?;
        let previous = previous.cloned().unwrap_or_default();
        let (end, lines_before) =
            (start + bytes.len() as u64, previous.lines_before + previous.lines);
        let mut range = FileRange { start, end, lines_before, lines, ..previous };
        if !bytes.is_empty() {
            (range.checked_len, range.checksum) = (bytes.len() as u64, checksum(&bytes));
        }
        emit_lines(path, &range, &bytes, out).map(|()| range)
    }
}

impl ReplayableSpout for Files {
    fn emit_again(
        &mut self,
        _: Batch,
        path: &str,
        range: &FileRange,
        out: &mut Emitter<Line>,
    ) -> Result<(), Failure> {
        if range.start == range.end {
            return Ok(());
        }
        emit_lines(path, range, &read_again(path, range).map_err(fatal(path))?, out)
    }
}

impl Files {
    fn resume_at(&mut self, path: &str, previous: Option<&FileRange>) -> Result<u64, Failure> {
        let Some(previous) = previous else { return Ok(0) };
        if !self.verified.iter().any(|it| it == path) {
            read_again(path, previous).map_err(fatal(path))?;
            self.verified.push(path.into());
        }
        Ok(previous.end)
    }
}

fn fatal(path: &str) -> impl FnOnce(io::Error) -> Failure {
    move |cause| Failure::fatal(FileError::Io { path: path.into(), cause })
}

/// Returns the file and its length, which must be at least `recorded`.
fn open_at(path: &str, offset: u64, recorded: u64) -> io::Result<(File, u64)> {
    let mut file = File::open(path)?;
    let len = file.metadata()?.len();
    if len < recorded {
        let cause = format!("has shrunk to {len} bytes since {recorded} were recorded as read");
        return Err(io::Error::other(cause));
    }
    file.seek(SeekFrom::Start(offset))?;
    Ok((file, len))
}

fn read_again(path: &str, range: &FileRange) -> io::Result<Vec<u8>> {
    let (start, mut bytes) = (range.end.saturating_sub(range.checked_len), Vec::new());
    open_at(path, start, range.end)?.0.take(range.checked_len).read_to_end(&mut bytes)?;
    if !bytes.is_empty() && checksum(&bytes) != range.checksum {
        let cause = format!("bytes {start} to {} have changed since they were read", range.end);
        return Err(io::Error::other(cause));
    }
    Ok(bytes)
}

fn checksum(bytes: &[u8]) -> u64 {
    let mut hasher = KeyHasher::default();
    hasher.write_bytes(bytes);
    hasher.finish()
}

/// Reads whole lines with their ends, and counts them.
fn read_lines(file: File, max_lines: u64) -> io::Result<(Vec<u8>, u64)> {
    let (mut reader, mut bytes) = (BufReader::with_capacity(64 << 10, file), Vec::new());
    let (mut lines, mut line_start) = (0, 0);
    while lines < max_lines && line_start < BATCH_BYTES {
        let available = reader.fill_buf()?;
        if available.is_empty() {
            lines += u64::from(bytes.len() > line_start);
            break;
        }
        let line_end = memchr::memchr2(b'\n', b'\r', available);
        let taken = line_end.map_or(available.len(), |at| at + 1);
        bytes.extend_from_slice(&available[..taken]);
        reader.consume(taken);
        if bytes.ends_with(b"\r") && reader.fill_buf()?.starts_with(b"\n") {
            bytes.push(b'\n');
            reader.consume(1);
        }
        if line_end.is_some() {
            (lines, line_start) = (lines + 1, bytes.len());
        } else if bytes.len() - line_start > MAX_LINE_BYTES {
            return Err(io::Error::other("has a line of more than 64 MiB"));
        }
    }
    Ok((bytes, lines))
}

fn emit_lines(
    path: &str,
    range: &FileRange,
    mut bytes: &[u8],
    out: &mut Emitter<Line>,
) -> Result<(), Failure> {
    let refuse = |line, cause: &str| {
        Failure::fatal(FileError::Line { path: path.into(), line, cause: cause.into() })
    };
    if range.start == 0 {
        if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err(refuse(1, "is not UTF-8: the file looks like UTF-16, so save it as UTF-8"));
        }
        bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    }
    let mut number = range.lines_before;
    while !bytes.is_empty() {
        number += 1;
        let (line, rest) =
            bytes.split_at(memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len()));
        bytes = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or_default();
        let text = str::from_utf8(line).map_err(|_| refuse(number, "is not UTF-8"))?;
        out.emit(LineRef { text, number }).map_err(|error| match error {
            EmitError::TooLarge { .. } => refuse(number, &format!("is too long: {error}")),
            error => error.into(),
        })?;
    }
    Ok(())
}
