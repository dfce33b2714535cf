//! Turns runs of whole lines into text, and cuts the text into numbered lines.

use std::ops::Range;
use std::path::Path;

use super::FileError;
use crate::engine::component::TaskContext;

pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// What becomes of a line that is not UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BadLines {
    Fail,
    Skip,
    Replace,
}

/// Goes through a file's runs in order: [`decode`](Self::decode) one, then take its lines with
/// [`next`](Self::next). The caller keeps the text, so that lines can borrow from it.
pub(crate) struct Splitter {
    bad_lines: BadLines,
    /// A line that is longer than this is cut at the next white space.
    pub(super) wrap_at: usize,
    /// Where the next line starts in the text, and its number.
    at: usize,
    number: u64,
    /// The numbers of the lines to skip in the text, the first last.
    to_skip: Vec<u64>,
    has_warned: bool,
}

impl Splitter {
    pub(crate) fn new(first_number: u64, bad_lines: BadLines) -> Self {
        let (at, to_skip, has_warned) = Default::default();
        Self { bad_lines, wrap_at: usize::MAX, at, number: first_number, to_skip, has_warned }
    }

    /// Takes the run that starts at `offset` in the file at `path`.
    pub(crate) fn decode(
        &mut self,
        bytes: Vec<u8>,
        (path, offset): (&Path, u64),
        context: &TaskContext,
    ) -> Result<String, FileError> {
        let has_mark = offset == 0 && bytes.starts_with(BYTE_ORDER_MARK);
        self.at = if has_mark { BYTE_ORDER_MARK.len() } else { 0 };
        String::from_utf8(bytes).or_else(|error| {
            // No line of such a file is right, so neither skipping nor replacing would help.
            if offset == 0 && matches!(error.as_bytes(), [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
                let cause = "is not UTF-8: the file looks like UTF-16, so save it as UTF-8";
                return Err(FileError::line(path, 1, cause));
            }
            self.decode_bad_lines(error.as_bytes(), path, context)
        })
    }

    #[cold]
    fn decode_bad_lines(
        &mut self,
        bytes: &[u8],
        path: &Path,
        context: &TaskContext,
    ) -> Result<String, FileError> {
        let (mut rest, mut number, mut bad) = (bytes, self.number, Vec::new());
        while !rest.is_empty() {
            let (len, line_end) = first_line(rest);
            bad.extend(str::from_utf8(&rest[..len]).is_err().then_some(number));
            (rest, number) = (&rest[len + line_end..], number + 1);
        }
        let first = FileError::line(path, bad[0], "is not UTF-8");
        let remedy = match self.bad_lines {
            BadLines::Fail => return Err(first),
            BadLines::Skip => "skipping such lines",
            BadLines::Replace => "replacing such bytes",
        };
        context.counter("bad_lines", &[]).add(bad.len() as u64);
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("{first}: {remedy}");
        }
        if self.bad_lines == BadLines::Skip {
            self.to_skip.extend(bad.iter().rev());
        }
        // This leaves every ASCII byte as it is, and so every line end.
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    #[inline]
    pub(super) fn has_next(&self, text: &str) -> bool {
        self.at < text.len()
    }

    /// The place and number of the next line in `text`, or of the next part of a wrapped one.
    #[inline(always)]
    pub(crate) fn next(&mut self, text: &str) -> Option<(Range<usize>, u64)> {
        loop {
            let rest = text.as_bytes().get(self.at..).filter(|rest| !rest.is_empty())?;
            let (start, number) = (self.at, self.number);
            let is_skipped = self.to_skip.pop_if(|bad| *bad == number).is_some();
            let (len, line_end) = match rest.len() > self.wrap_at && !is_skipped {
                true => first_part(rest, self.wrap_at),
                false => first_line(rest),
            };
            self.at += len + line_end;
            self.number += u64::from(line_end > 0);
            if !is_skipped {
                return Some((start..start + len, number));
            }
        }
    }
}

/// The lengths of the first line's text and of its line end.
#[inline(always)]
pub(crate) fn first_line(bytes: &[u8]) -> (usize, usize) {
    match memchr::memchr2(b'\n', b'\r', bytes) {
        Some(len) => (len, line_end_len(&bytes[len..])),
        None => (bytes.len(), 0),
    }
}

/// Like [`first_line`], but a longer line than `wrap_at` stops after the next white space.
#[inline(always)]
fn first_part(bytes: &[u8], wrap_at: usize) -> (usize, usize) {
    let space = || bytes[wrap_at..].iter().position(u8::is_ascii_whitespace).map(|at| wrap_at + at);
    match memchr::memchr2(b'\n', b'\r', &bytes[..wrap_at]).or_else(space) {
        Some(len) if matches!(bytes[len], b'\n' | b'\r') => (len, line_end_len(&bytes[len..])),
        Some(len) => (len + 1, 0),
        None => (bytes.len(), 0),
    }
}

#[inline(always)]
fn line_end_len(bytes: &[u8]) -> usize {
    if bytes.starts_with(b"\r\n") { 2 } else { 1 }
}
