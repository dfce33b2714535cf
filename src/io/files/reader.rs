//! Cuts a file into lines that share the blocks they were read in, so that a line costs no allocation.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::FileError;
use crate::engine::extension::MAX_TUPLE_BYTES;

const BLOCK_BYTES: usize = 32 << 10;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Whole lines, or whole words of a wrapped line.
struct Block {
    text: String,
    path: Rc<Path>,
}

/// A line, or one part of a wrapped line.
pub(super) struct Piece {
    block: Rc<Block>,
    range: Range<usize>,
    pub(super) line: u64,
}

impl Piece {
    #[inline]
    pub(super) fn text(&self) -> &str {
        &self.block.text[self.range.clone()]
    }

    pub(super) fn error(&self, cause: String) -> FileError {
        FileError::Line { path: self.block.path.to_path_buf(), line: self.line, cause }
    }
}

pub(super) struct Reader {
    file: File,
    wrap_at: usize,
    block: Rc<Block>,
    /// The start of the next piece in `block`, and its line's number.
    at: usize,
    line: u64,
    /// Earlier blocks, which are reused once their lines have been acked.
    retired: Vec<Rc<Block>>,
    /// Bytes that were read after the end of `block`.
    carry: Vec<u8>,
    is_first_block: bool,
}

impl Reader {
    pub(super) fn open(path: PathBuf, wrap_at: usize) -> Result<Self, FileError> {
        let file =
            File::open(&path).map_err(|cause| FileError::Io { path: path.clone(), cause })?;
        let block = Rc::new(Block { text: String::new(), path: path.into() });
        let (retired, carry) = Default::default();
        Ok(Self { file, wrap_at, block, at: 0, line: 1, retired, carry, is_first_block: true })
    }

    #[inline]
    pub(super) fn next(&mut self) -> Result<Option<Piece>, FileError> {
        while self.at == self.block.text.len() {
            if !self.read_block()? {
                return Ok(None);
            }
        }
        let rest = &self.block.text.as_bytes()[self.at..];
        let (start, line) = (self.at, self.line);
        let (mut len, mut line_end) = first_line(rest);
        if len > self.wrap_at
            && let Some(space) = rest[self.wrap_at..len].iter().position(u8::is_ascii_whitespace)
        {
            (len, line_end) = (self.wrap_at + space + 1, 0);
        }
        self.at += len + line_end;
        self.line += u64::from(line_end > 0);
        Ok(Some(Piece { block: Rc::clone(&self.block), range: start..start + len, line }))
    }

    /// Says whether there was another block.
    #[cold]
    fn read_block(&mut self) -> Result<bool, FileError> {
        let is_free = |block: &Rc<Block>| Rc::strong_count(block) == 1;
        let mut block = match self.retired.iter().position(is_free) {
            Some(free) => self.retired.swap_remove(free),
            None => Rc::new(Block { text: String::new(), path: Rc::clone(&self.block.path) }),
        };
        let text = &mut Rc::get_mut(&mut block).expect("a free block has one owner").text;
        let mut bytes = std::mem::take(text).into_bytes();
        bytes.clear();
        bytes.shrink_to(4 * BLOCK_BYTES);
        bytes.append(&mut self.carry);
        let end = self.fill(&mut bytes)?;
        self.carry.extend(bytes.drain(end..));
        *text = String::from_utf8(bytes).map_err(|error| self.not_utf8(&error))?;

        let has_mark =
            std::mem::take(&mut self.is_first_block) && text.starts_with(BYTE_ORDER_MARK);
        self.at = if has_mark { BYTE_ORDER_MARK.len_utf8() } else { 0 };
        self.retired.push(std::mem::replace(&mut self.block, block));
        Ok(end > 0)
    }

    /// Reads until `bytes` has a place to cut or the file ends, and returns that place.
    fn fill(&mut self, bytes: &mut Vec<u8>) -> Result<usize, FileError> {
        loop {
            let old_len = bytes.len();
            bytes.resize(old_len + BLOCK_BYTES, 0);
            let read = self.file.read(&mut bytes[old_len..]);
            bytes.truncate(old_len + read.as_ref().map_or(0, |&len| len));
            match read {
                Ok(0) => return Ok(bytes.len()),
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) => {
                    return Err(FileError::Io { path: self.block.path.to_path_buf(), cause });
                }
            }
            // A CR at the very end may be half of a CRLF, so it waits for the next read.
            let unseen = old_len.saturating_sub(1);
            let fresh = &bytes[unseen..bytes.len() - usize::from(bytes.ends_with(b"\r"))];
            let space = || {
                fresh
                    .iter()
                    .rposition(u8::is_ascii_whitespace)
                    .filter(|_| bytes.len() > self.wrap_at)
            };
            if let Some(last) = memchr::memrchr2(b'\n', b'\r', fresh).or_else(space) {
                return Ok(unseen + last + 1);
            }
            if bytes.len() > MAX_TUPLE_BYTES {
                return Err(self.error(self.line, "is longer than any tuple can be"));
            }
        }
    }

    fn not_utf8(&self, error: &std::string::FromUtf8Error) -> FileError {
        let bytes = error.as_bytes();
        if self.is_first_block && matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return self.error(1, "is not UTF-8: the file looks like UTF-16, so save it as UTF-8");
        }
        let (mut valid, mut line) = (&bytes[..error.utf8_error().valid_up_to()], self.line);
        while let (len, line_end @ 1..) = first_line(valid) {
            (valid, line) = (&valid[len + line_end..], line + 1);
        }
        self.error(line, "is not UTF-8")
    }

    fn error(&self, line: u64, cause: &str) -> FileError {
        FileError::Line { path: self.block.path.to_path_buf(), line, cause: cause.into() }
    }
}

/// The lengths of the first line's text and of its line end.
#[inline]
fn first_line(bytes: &[u8]) -> (usize, usize) {
    match memchr::memchr2(b'\n', b'\r', bytes) {
        Some(len) => (len, if bytes[len..].starts_with(b"\r\n") { 2 } else { 1 }),
        None => (bytes.len(), 0),
    }
}
