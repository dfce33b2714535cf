//! Cuts an MCAP file into runs of records, checks them, and finds its place again after damage.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use mcap::records::op;

use super::records::{ChunkHeader, Codec, Fields, MAX_CHUNK_HEADER_LEN, PREFIX_LEN};
use super::{Error, MAGIC};

/// The most that is held of a damaged stretch: twice the transport's default largest message.
const MAX_SALVAGE_BYTES: usize = 256 << 20;
/// A chunk holds at least one message, which the protocols keep below 2 GiB.
const MAX_CHUNK_BYTES: u64 = 3 << 30;
const SCAN_BYTES: usize = 64 << 10;
const LZ4_MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
/// The footer record and the closing magic.
const TAIL_LEN: usize = PREFIX_LEN + 20 + MAGIC.len();

/// What [`Blocks::next`] found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Block {
    /// A chunk whose checksum holds.
    Sound,
    /// A record outside any chunk, which nothing vouches for.
    Loose,
    /// Bytes among which some records may be intact.
    Damaged {
        /// The file offset of the first of them, unless they were compressed.
        stored_at: Option<u64>,
        /// Whether they are a record that runs past the end of the file.
        cut: bool,
    },
    /// The end of a finished file.
    End,
    /// The file ends with no footer.
    Cut,
    /// The data has ended, but the index or the footer is damaged.
    BadEnd,
}

pub(super) struct Blocks<R> {
    input: BufReader<R>,
    /// Where `input` stands.
    cursor: u64,
    len: u64,
    /// Where the next block starts.
    offset: u64,
    /// Of everything before `offset`, until damage is met.
    crc: Option<crc32fast::Hasher>,
    compressed: Vec<u8>,
}

impl<R: Read + Seek> Blocks<R> {
    pub(super) fn new(mut input: R) -> Result<Self, Error> {
        let len = input.seek(SeekFrom::End(0))?;
        let mut crc = crc32fast::Hasher::new();
        crc.update(MAGIC);
        let mut blocks = Self {
            input: BufReader::new(input),
            cursor: len,
            len,
            offset: MAGIC.len() as u64,
            crc: Some(crc),
            compressed: Vec::new(),
        };
        let mut magic = Vec::new();
        blocks.read(0, MAGIC.len() as u64, &mut magic)?;
        match magic.as_slice() {
            MAGIC => Ok(blocks),
            start if MAGIC.starts_with(start) => Err(Error::Truncated { offset: 0 }),
            _ => Err(Error::NotMcap),
        }
    }

    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    /// Replaces `records` with those of the next block.
    pub(super) fn next(&mut self, records: &mut Vec<u8>) -> io::Result<Block> {
        let start = self.offset;
        let mut head = Vec::new();
        self.read(start, MAX_CHUNK_HEADER_LEN as u64, &mut head)?;
        let Some((opcode, body_len)) = Fields(&head).prefix() else {
            return Ok(Block::Cut);
        };
        let len = body_len.saturating_add(PREFIX_LEN as u64);
        let fits = len <= self.len - start;
        let chunk = ChunkHeader::parse(&head);
        match (opcode, &chunk) {
            (op::CHUNK, Some(chunk)) if fits && self.read_chunk(chunk, &head, records)? => {
                self.offset += len;
                Ok(Block::Sound)
            }
            (op::DATA_END, None) if fits && body_len == 4 => {
                self.offset += len;
                self.check_end(Fields(&head[PREFIX_LEN..]).u32(), start)
            }
            (0 | op::CHUNK | op::DATA_END | op::FOOTER, _) | (_, Some(_)) => {
                self.salvage(chunk.as_ref(), !fits, records)
            }
            // Such a length may be a damaged one that would skip good chunks.
            _ if !fits || self.hides_a_chunk(len, records)? => self.salvage(None, !fits, records),
            _ => {
                self.crc.iter_mut().for_each(|crc| crc.update(records));
                self.offset += len;
                Ok(Block::Loose)
            }
        }
    }

    /// The records of the summary, which repeats every channel, if the file has a sound one.
    pub(super) fn summary(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        self.read(self.len.saturating_sub(TAIL_LEN as u64), TAIL_LEN as u64, &mut bytes)?;
        match Fields(&bytes).record() {
            Some((op::FOOTER, footer)) => self.read_summary(Fields(footer).u64().unwrap_or(0)),
            _ => Ok(None),
        }
    }

    /// Everything from `start` to the file's end, if the footer's checksum holds for it.
    fn read_summary(&mut self, start: u64) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        self.read(start, MAX_SALVAGE_BYTES as u64, &mut bytes)?;
        let Some(tail) = bytes.len().checked_sub(TAIL_LEN) else {
            return Ok(None);
        };
        let (covered, rest) = bytes.split_at(bytes.len() - MAGIC.len() - 4);
        let sound = matches!(Fields(&bytes[tail..]).prefix(), Some((op::FOOTER, 20)))
            && rest.ends_with(MAGIC)
            && Fields(rest).u32().is_some_and(|crc| crc == 0 || crc == crc32fast::hash(covered));
        Ok(sound.then_some(bytes))
    }

    fn check_end(&mut self, data_crc: Option<u32>, data_end: u64) -> io::Result<Block> {
        if self.read_summary(self.offset)?.is_none() {
            let mut magic = Vec::new();
            self.read(self.len - MAGIC.len() as u64, MAGIC.len() as u64, &mut magic)?;
            return Ok(if magic == MAGIC { Block::BadEnd } else { Block::Cut });
        }
        let computed = self.crc.take().map(crc32fast::Hasher::finalize);
        if computed.is_some() && data_crc != Some(0) && computed != data_crc {
            self.offset = data_end;
            return Ok(Block::BadEnd);
        }
        Ok(Block::End)
    }

    /// Reads the chunk at `offset`, and says whether it is sound.
    fn read_chunk(
        &mut self,
        chunk: &ChunkHeader,
        head: &[u8],
        records: &mut Vec<u8>,
    ) -> io::Result<bool> {
        if chunk.plain_len.max(chunk.stored_len) > MAX_CHUNK_BYTES {
            return Ok(false);
        }
        let mut compressed = std::mem::take(&mut self.compressed);
        let stored = if chunk.codec == Codec::Plain { &mut *records } else { &mut compressed };
        self.read(self.offset + chunk.len as u64, chunk.stored_len, stored)?;
        if let Some(crc) = &mut self.crc {
            crc.update(&head[..chunk.len]);
            crc.update(stored);
        }
        decompress(chunk.codec, &compressed, chunk.plain_len, records);
        self.compressed = compressed;
        Ok(records.len() as u64 == chunk.plain_len
            && (chunk.crc == 0 || chunk.crc == crc32fast::hash(records)))
    }

    /// Reads the record at `offset`, and says whether a chunk starts inside it.
    fn hides_a_chunk(&mut self, len: u64, record: &mut Vec<u8>) -> io::Result<bool> {
        if self.find_chunk(self.offset + 1, self.offset + len)? < self.offset + len {
            return Ok(true);
        }
        self.read(self.offset, len.min(MAX_CHUNK_BYTES), record)?;
        Ok(false)
    }

    /// Takes everything up to the next chunk, decompressed as far as that works.
    fn salvage(
        &mut self,
        chunk: Option<&ChunkHeader>,
        overruns: bool,
        records: &mut Vec<u8>,
    ) -> io::Result<Block> {
        let start = self.offset + chunk.map_or(0, |chunk| chunk.len as u64);
        let limit = self.len.min(start + MAX_SALVAGE_BYTES as u64);
        self.offset = self.find_chunk(self.offset + 1, limit)?;
        self.crc = None;
        self.read(start, self.offset.saturating_sub(start), records)?;

        let lz4_frame =
            || records.windows(4).take(MAX_CHUNK_HEADER_LEN).position(|w| w == LZ4_MAGIC);
        let (codec, skip) = match chunk {
            Some(chunk) => (chunk.codec, 0),
            None => lz4_frame().map_or((Codec::Plain, 0), |skip| (Codec::Lz4, skip)),
        };
        if codec != Codec::Plain {
            std::mem::swap(records, &mut self.compressed);
            decompress(codec, &self.compressed[skip..], MAX_SALVAGE_BYTES as u64, records);
        }
        let cut = overruns && self.offset == self.len && self.summary()?.is_none();
        Ok(Block::Damaged { stored_at: (codec == Codec::Plain).then_some(start), cut })
    }

    /// The offset of the first chunk from `start` on, or else `limit`.
    fn find_chunk(&mut self, mut start: u64, limit: u64) -> io::Result<u64> {
        let mut window = Vec::new();
        while start < limit {
            let span = (limit - start).min(SCAN_BYTES as u64) as usize;
            self.read(start, (span + MAX_CHUNK_HEADER_LEN) as u64, &mut window)?;
            if let Some(at) = (0..span).find(|&at| ChunkHeader::starts(&window[at..])) {
                return Ok(start + at as u64);
            }
            start += span as u64;
        }
        Ok(limit)
    }

    /// Replaces `bytes` with `len` bytes from `offset`, or as many as the file has.
    fn read(&mut self, offset: u64, len: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
        let offset = offset.min(self.len);
        bytes.resize(len.min(self.len - offset) as usize, 0);
        self.input.seek_relative(offset as i64 - self.cursor as i64)?;
        self.cursor = offset + bytes.len() as u64;
        self.input.read_exact(bytes)
    }
}

/// Leaves in `plain` whatever comes out before an error. Checksums judge the result.
fn decompress(codec: Codec, compressed: &[u8], limit: u64, plain: &mut Vec<u8>) {
    let decoder: Option<Box<dyn Read>> = match codec {
        Codec::Plain => return,
        Codec::Lz4 => lz4::Decoder::new(compressed).ok().map(|lz4| Box::new(lz4) as _),
        Codec::Zstd => {
            ruzstd::decoding::StreamingDecoder::new(compressed).ok().map(|zstd| Box::new(zstd) as _)
        }
    };
    plain.clear();
    if let Some(decoder) = decoder {
        let _ = decoder.take(limit).read_to_end(plain);
    }
}
