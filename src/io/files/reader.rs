//! Reads a file, plain or gzipped, in runs of whole lines.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

#[cfg(feature = "gzip")]
use super::gzip::Gunzip;
use crate::engine::extension::MAX_TUPLE_BYTES;

/// The size of one read. A run is about this long, unless a line is longer.
pub(super) const BLOCK_BYTES: usize = 32 << 10;

/// What becomes of the bytes after a file's last line end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LastLine {
    /// They are a line.
    EndsWithFile,
    /// They stay unread, since the writer may be in the middle of a line.
    WaitsForLineEnd,
}

/// Offsets and lengths are those of the unpacked bytes. As a [`Read`], it pays no heed to lines.
pub(crate) struct LineReader {
    content: Content,
    /// Bytes that have come from `content`, and have not been handed on.
    carry: Vec<u8>,
    /// How many bytes have come from `content`.
    consumed: u64,
    /// A run may end at white space in a line that is longer than this.
    pub(crate) wrap_at: usize,
    pub(crate) max_line_bytes: usize,
}

enum Content {
    Plain(File),
    #[cfg(feature = "gzip")]
    Gzip(Gunzip),
}

impl LineReader {
    /// A reader of `file`, which was opened at `path` and stands at its start.
    pub(crate) fn new(path: &Path, file: File) -> io::Result<Self> {
        let content = match Self::unpacks(path) {
            false => Content::Plain(file),
            #[cfg(feature = "gzip")]
            true => Content::Gzip(Gunzip::new(file)),
            #[cfg(not(feature = "gzip"))]
            true => return Err(io::Error::other("needs microburst's feature `gzip`")),
        };
        let (wrap_at, max_line_bytes) = (usize::MAX, MAX_TUPLE_BYTES);
        Ok(Self { content, carry: Vec::new(), consumed: 0, wrap_at, max_line_bytes })
    }

    /// Whether the file at `path` is read as gzip. Its name decides that.
    pub(crate) fn unpacks(path: &Path) -> bool {
        path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz"))
    }

    /// The offset of the next byte.
    pub(crate) fn offset(&self) -> u64 {
        self.consumed - self.carry.len() as u64
    }

    /// The file, unless it is gzipped.
    pub(super) fn plain_file(&self) -> Option<&File> {
        match &self.content {
            Content::Plain(file) => Some(file),
            #[cfg(feature = "gzip")]
            Content::Gzip(_) => None,
        }
    }

    /// Appends the next lines with their ends to `bytes`, and returns their length: 0 if there is none.
    ///
    /// It reads no more than it needs for one line, so it never waits on a pipe while it has some.
    pub(crate) fn read_lines(
        &mut self,
        bytes: &mut Vec<u8>,
        last_line: LastLine,
    ) -> io::Result<usize> {
        let start = bytes.len();
        bytes.append(&mut self.carry);
        let mut end = after_last_line_end(bytes, start);
        while end.is_none() {
            if bytes.len() - start > self.max_line_bytes {
                let limit = self.max_line_bytes >> 20;
                return Err(io::Error::other(format!("has a line of more than {limit} MiB")));
            }
            // The last byte is looked at again, since it may be a CR.
            let unseen = bytes.len().saturating_sub(1).max(start);
            end = match (self.read_block(bytes)?, last_line) {
                (0, LastLine::EndsWithFile) => Some(bytes.len()),
                (0, LastLine::WaitsForLineEnd) => Some(start),
                _ if bytes.len() - start <= self.wrap_at => after_last_line_end(bytes, unseen),
                _ => after_last_line_end(bytes, unseen).or_else(|| after_last_space(bytes, unseen)),
            };
        }
        self.carry.extend(bytes.drain(end.unwrap_or(start)..));
        Ok(bytes.len() - start)
    }

    fn read_block(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let old_len = bytes.len();
        bytes.resize(old_len + BLOCK_BYTES, 0);
        let len = loop {
            match self.read(&mut bytes[old_len..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => break read?,
            }
        };
        bytes.truncate(old_len + len);
        Ok(len)
    }

    /// Takes back the last bytes that were read.
    pub(crate) fn unread(&mut self, bytes: &[u8]) {
        self.carry.splice(..0, bytes.iter().copied());
    }

    /// Passes over up to `len` bytes, and says how many there were.
    pub(crate) fn skip(&mut self, len: u64) -> io::Result<u64> {
        let offset = self.offset();
        let Some(mut file) = self.plain_file() else {
            return io::copy(&mut self.take(len), &mut io::sink());
        };
        let target = file.metadata()?.len().clamp(offset, offset.saturating_add(len));
        self.consumed = file.seek(SeekFrom::Start(target))?;
        self.carry.clear();
        Ok(target - offset)
    }

    /// Closes the file. A gzipped one cannot be entered in the middle, so its reader is worth keeping.
    pub(crate) fn suspend(mut self) -> Option<Self> {
        self.carry.shrink_to_fit();
        match &mut self.content {
            Content::Plain(_) => None,
            #[cfg(feature = "gzip")]
            Content::Gzip(gunzip) => {
                gunzip.close_file();
                Some(self)
            }
        }
    }

    /// Goes on from where it was suspended, with the same file opened anew.
    pub(crate) fn resume(mut self, mut file: File) -> io::Result<Self> {
        match &mut self.content {
            Content::Plain(old) => {
                *old = file.seek(SeekFrom::Start(self.consumed)).map(|_| file)?
            }
            #[cfg(feature = "gzip")]
            Content::Gzip(gunzip) => gunzip.resume(file)?,
        }
        Ok(self)
    }
}

impl Read for LineReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.carry.is_empty() {
            let len = self.carry.as_slice().read(buffer)?;
            self.carry.drain(..len);
            return Ok(len);
        }
        let read = match &mut self.content {
            Content::Plain(file) => file.read(buffer),
            #[cfg(feature = "gzip")]
            Content::Gzip(gunzip) => gunzip.read(buffer),
        };
        read.inspect(|&len| self.consumed += len as u64)
    }
}

/// The bytes from `start` on, without a CR at the very end: that may be half of a CRLF.
fn settled(bytes: &[u8], start: usize) -> &[u8] {
    bytes[start..].strip_suffix(b"\r").unwrap_or(&bytes[start..])
}

fn after_last_line_end(bytes: &[u8], start: usize) -> Option<usize> {
    memchr::memrchr2(b'\n', b'\r', settled(bytes, start)).map(|at| start + at + 1)
}

fn after_last_space(bytes: &[u8], start: usize) -> Option<usize> {
    settled(bytes, start).iter().rposition(u8::is_ascii_whitespace).map(|at| start + at + 1)
}
