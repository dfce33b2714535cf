//! An MCAP file at any offset: its bytes, its summary, and how far its framing can be believed.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use mcap::records::op;

use super::MAGIC;
use super::records::{Fields, PREFIX_LEN};

/// Enough for the index of a recording of some hundred gigabytes.
const MAX_SUMMARY_BYTES: u64 = 256 << 20;
const PIECE_BYTES: u64 = 64 << 10;
/// The footer record and the closing magic.
const TAIL_LEN: usize = PREFIX_LEN + 20 + MAGIC.len();

pub(super) struct McapFile<R> {
    input: BufReader<R>,
    /// Where `input` stands.
    cursor: u64,
    pub(super) len: u64,
}

impl<R: Read + Seek> McapFile<R> {
    pub(super) fn new(mut input: R) -> io::Result<Self> {
        let len = input.seek(SeekFrom::End(0))?;
        Ok(Self { input: BufReader::new(input), cursor: len, len })
    }

    /// Replaces `bytes` with `len` bytes from `offset`, or as many as the file has.
    pub(super) fn read(&mut self, offset: u64, len: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
        let offset = offset.min(self.len);
        bytes.resize(len.min(self.len - offset) as usize, 0);
        self.input.seek_relative(offset as i64 - self.cursor as i64)?;
        self.cursor = offset + bytes.len() as u64;
        self.input.read_exact(bytes)
    }

    /// Adds a stretch of any length to `crc`, without holding it.
    pub(super) fn hash(&mut self, span: Range<u64>, crc: &mut crc32fast::Hasher) -> io::Result<()> {
        let mut piece = Vec::new();
        for start in span.clone().step_by(PIECE_BYTES as usize) {
            self.read(start, PIECE_BYTES.min(span.end - start), &mut piece)?;
            crc.update(&piece);
        }
        Ok(())
    }

    pub(super) fn ends_in_magic(&mut self) -> io::Result<bool> {
        let mut last = Vec::new();
        self.read(self.len.saturating_sub(MAGIC.len() as u64), MAGIC.len() as u64, &mut last)?;
        Ok(last == MAGIC)
    }

    /// The records of the summary, which repeats every channel, if the file has a sound one.
    pub(super) fn summary(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        self.read(self.len.saturating_sub(TAIL_LEN as u64), TAIL_LEN as u64, &mut bytes)?;
        let Some((op::FOOTER, footer)) = Fields(&bytes).record() else {
            return Ok(None);
        };
        match Fields(footer).u64() {
            None | Some(0) => self.summary_at(self.len - TAIL_LEN as u64),
            Some(start) => self.summary_at(start),
        }
    }

    /// Everything from `start` to the file's end, if the footer's checksum holds for it.
    pub(super) fn summary_at(&mut self, start: u64) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        self.read(start, MAX_SUMMARY_BYTES, &mut bytes)?;
        let Some(tail) = bytes.len().checked_sub(TAIL_LEN) else {
            return Ok(None);
        };
        let (covered, rest) = bytes.split_at(bytes.len() - MAGIC.len() - 4);
        let sound = matches!(Fields(&bytes[tail..]).prefix(), Some((op::FOOTER, 20)))
            && rest.ends_with(MAGIC)
            && Fields(rest).u32().is_some_and(|crc| crc == 0 || crc == crc32fast::hash(covered));
        Ok(sound.then_some(bytes))
    }

    /// The offset up to which records can be taken as they are framed.
    ///
    /// Another writer may put messages outside chunks, with no checksums, and extend records. Damage
    /// to a file of ours can look the same, but then the records do not lead to the file's end, or
    /// the data's checksum fails. A file without chunks cannot be ours, and counts up to its break.
    pub(super) fn framed_until(&mut self) -> io::Result<u64> {
        let (mut offset, mut previous) = (MAGIC.len() as u64, 0);
        let (mut head, mut has_chunks) = (Vec::new(), false);
        loop {
            self.read(offset, PREFIX_LEN as u64 + 4, &mut head)?;
            let mut fields = Fields(&head);
            let Some((opcode @ 1.., body_len)) = fields.prefix() else { break };
            has_chunks |= matches!(opcode, op::CHUNK | op::MESSAGE_INDEX);
            let end = body_len.saturating_add(offset + PREFIX_LEN as u64);
            if end > self.len {
                break;
            }
            if (opcode, body_len) == (op::DATA_END, 4) {
                let (stored, mut crc) = (fields.u32().unwrap_or(0), crc32fast::Hasher::new());
                self.hash(0..if stored == 0 { 0 } else { offset }, &mut crc)?;
                return Ok(if stored == crc.finalize() { offset } else { 0 });
            }
            (previous, offset) = (offset, end);
        }
        Ok(match (has_chunks, self.ends_in_magic()?) {
            (true, _) => 0,
            // The file is not cut short, so it may be the last length that is wrong.
            (false, true) => previous,
            (false, false) => offset,
        })
    }
}
