//! The part of a file that a batch holds: how it is found, and how it is read again.

use std::io::{self, Read};

use crate::engine::tuple::KeyHasher;
use crate::io::files::{BYTE_ORDER_MARK, LastLine, LineReader, first_line};

/// A batch ends with the line that takes it past this.
const BATCH_BYTES: usize = 8 << 20;
/// The engine's default limit for a tuple.
const MAX_LINE_BYTES: usize = 64 << 20;
/// So much of a gzipped file is passed over between two signs of life.
const SKIP_BYTES: u64 = 64 << 20;

/// Called now and then on a long way through a gzipped file.
pub(super) type KeepAlive<'a> = &'a mut dyn FnMut();

/// The part of a file that a batch holds.
#[microburst_macros::tuple]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileRange {
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) lines_before: u64,
    lines: u64,
    /// The length and hash of the bytes that end at `end`: the batch's, or if it is empty, the last one's.
    checked_len: u64,
    checksum: u64,
}

impl FileRange {
    /// The range of a batch that takes nothing after this one.
    pub(super) fn empty_successor(&self) -> Self {
        Self { start: self.end, lines_before: self.lines_before + self.lines, lines: 0, ..*self }
    }

    /// Where [`read_again`](Self::read_again) starts.
    pub(super) fn checked_offset(&self) -> u64 {
        self.end.saturating_sub(self.checked_len)
    }

    /// Where [`read_successor`](Self::read_successor) starts: at this range's last byte, which tells
    /// whether its last line had an end.
    pub(super) fn resume_offset(&self) -> u64 {
        self.end.saturating_sub(1)
    }

    /// Reads the checked bytes, which must be as they were, and leaves `reader` ready for the successor.
    pub(super) fn read_again(
        &self,
        reader: &mut LineReader,
        keep_alive: KeepAlive,
    ) -> io::Result<Vec<u8>> {
        let bytes = self.read_from(self.checked_offset(), reader, keep_alive)?;
        if !bytes.is_empty() && checksum(&bytes) != self.checksum {
            let (start, end) = (self.checked_offset(), self.end);
            let cause = format!("bytes {start} to {end} have changed since they were read");
            return Err(io::Error::other(cause));
        }
        reader.unread(&bytes[bytes.len().saturating_sub(1)..]);
        Ok(bytes)
    }

    /// Reads the next batch, of at most `max_lines`, and leaves `reader` ready for the one after that.
    pub(super) fn read_successor(
        &self,
        reader: &mut LineReader,
        (max_lines, last_line): (u64, LastLine),
        keep_alive: KeepAlive,
    ) -> io::Result<(Self, Vec<u8>)> {
        let last_byte = self.read_from(self.resume_offset(), reader, keep_alive)?;
        reader.unread(&last_byte);
        reader.max_line_bytes = MAX_LINE_BYTES;
        let (mut bytes, mut next) = (Vec::new(), self.empty_successor());
        reader.read_lines(&mut bytes, last_line)?;

        // The last line's end, or the LF of its CRLF, may have been written since. It belongs to no batch.
        let start = match first_line(&bytes) {
            _ if self.end == 0 => 0,
            (len @ 0..=1, line_end) => len + line_end,
            _ => return Err(io::Error::other(went_on(next.lines_before))),
        };
        let mut end = start;
        while next.lines < max_lines
            && end - start < BATCH_BYTES
            && (end < bytes.len() || reader.read_lines(&mut bytes, last_line)? > 0)
        {
            let (len, line_end) = first_line(&bytes[end..]);
            (end, next.lines) = (end + len + line_end, next.lines + 1);
        }
        if end == start || (self.end == 0 && bytes == BYTE_ORDER_MARK) {
            reader.unread(&bytes);
            return Ok((self.empty_successor(), Vec::new()));
        }
        reader.unread(&bytes[end - 1..]);
        bytes.truncate(end);
        bytes.drain(..start);
        next.start = self.resume_offset() + start as u64;
        (next.checked_len, next.checksum) = (bytes.len() as u64, checksum(&bytes));
        next.end = next.start + next.checked_len;
        Ok((next, bytes))
    }

    /// The bytes from `offset`, which `reader` has not passed, to this range's end.
    fn read_from(
        &self,
        offset: u64,
        reader: &mut LineReader,
        keep_alive: KeepAlive,
    ) -> io::Result<Vec<u8>> {
        while reader.skip((offset - reader.offset()).min(SKIP_BYTES))? == SKIP_BYTES {
            keep_alive();
        }
        let mut bytes = Vec::new();
        reader.take(self.end - offset).read_to_end(&mut bytes)?;
        match (reader.offset(), self.end) {
            (len, end) if len < end => Err(io::Error::other(format!(
                "has shrunk to {len} bytes since {end} were recorded as read"
            ))),
            _ => Ok(bytes),
        }
    }
}

fn went_on(line: u64) -> String {
    format!(
        "line {line} has grown since it was read, when it ended with the file; \
         a file that is still being written needs `whole_lines`"
    )
}

pub(super) fn checksum(bytes: &[u8]) -> u64 {
    let mut hasher = KeyHasher::default();
    hasher.write_bytes(bytes);
    hasher.finish()
}
