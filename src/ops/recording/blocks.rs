//! Cuts an MCAP file into runs of records, checks them, and finds its place again after damage.

use std::io::{self, Read, Seek};
use std::ops::Range;

use mcap::records::op;

use super::file::McapFile;
use super::records::{
    self, ChunkHeader, Codec, Fields, HEAD_LEN, MAX_CHUNK_HEADER_LEN, PREFIX_LEN,
};
use super::{Error, MAGIC};

/// The most that is held of a damaged stretch: twice the transport's default largest message.
const MAX_SALVAGE_BYTES: usize = 256 << 20;
/// A chunk holds at least one message, which the protocols keep below 2 GiB.
const MAX_CHUNK_BYTES: u64 = 3 << 30;
const SCAN_BYTES: usize = 64 << 10;
const LZ4_MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];

/// What [`Blocks::next`] found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Block {
    /// A chunk whose checksum holds, or a record in a file whose framing holds.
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
    pub(super) file: McapFile<R>,
    /// Where the next block starts.
    offset: u64,
    /// No block is wanted from here on.
    stop: u64,
    /// Of everything before `offset`, until damage is met or something is skipped.
    crc: Option<crc32fast::Hasher>,
    /// Worked out when a record is met that our own writer would not have written.
    framed_until: Option<u64>,
    compressed: Vec<u8>,
    pub(super) attachments: u64,
}

impl<R: Read + Seek> Blocks<R> {
    pub(super) fn new(input: R) -> Result<Self, Error> {
        let (mut file, mut magic) = (McapFile::new(input)?, Vec::new());
        file.read(0, MAGIC.len() as u64, &mut magic)?;
        match magic.as_slice() {
            MAGIC => {}
            start if MAGIC.starts_with(start) => return Err(Error::Truncated { offset: 0 }),
            _ => return Err(Error::NotMcap),
        }
        let mut crc = crc32fast::Hasher::new();
        crc.update(MAGIC);
        Ok(Self {
            file,
            offset: MAGIC.len() as u64,
            stop: u64::MAX,
            crc: Some(crc),
            framed_until: None,
            compressed: Vec::new(),
            attachments: 0,
        })
    }

    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    /// Leaves out the blocks that start outside `offsets`.
    pub(super) fn narrow(&mut self, offsets: Range<u64>) {
        self.stop = offsets.end;
        if offsets.start > self.offset {
            (self.offset, self.crc) = (offsets.start.min(self.file.len), None);
        }
    }

    /// Replaces `records` with those of the next block.
    pub(super) fn next(&mut self, records: &mut Vec<u8>) -> io::Result<Block> {
        let start = self.offset;
        if start >= self.stop {
            return Ok(Block::End);
        }
        let mut head = Vec::new();
        self.file.read(start, HEAD_LEN as u64, &mut head)?;
        let Some((opcode, body_len)) = Fields(&head).prefix() else {
            return Ok(Block::Cut);
        };
        let len = body_len.saturating_add(PREFIX_LEN as u64);
        let fits = len <= self.file.len - start;
        let chunk = match ChunkHeader::parse(&head) {
            None if opcode == op::CHUNK && self.is_framed()? => ChunkHeader::parse_extended(&head),
            chunk => chunk,
        };
        match (opcode, &chunk) {
            (op::CHUNK, Some(chunk)) if fits && self.read_chunk(chunk, &head, records)? => {
                self.pass_over(start + chunk.len as u64 + chunk.stored_len..start + len)?;
                Ok(Block::Sound)
            }
            (op::DATA_END, None) if fits && body_len == 4 => {
                self.offset += len;
                self.check_end(Fields(&head[PREFIX_LEN..]).u32(), start)
            }
            (op::MESSAGE_INDEX, None) if fits && records::starts_message_index(&head) => {
                self.take_record(opcode, len, records).map(|()| Block::Loose)
            }
            (op::ATTACHMENT, None) if records::starts_attachment(&head) => match fits {
                true => self.take_record(opcode, len, records).map(|()| Block::Loose),
                false => Ok(Block::Cut),
            },
            (0 | op::CHUNK | op::DATA_END | op::FOOTER, _) | (_, Some(_)) => {
                self.salvage(chunk.as_ref(), !fits, records)
            }
            _ if fits && !matches!(opcode, op::HEADER | op::METADATA) && self.is_framed()? => {
                self.take_record(opcode, len, records).map(|()| Block::Sound)
            }
            // Such a length may be a damaged one that would skip good chunks.
            _ if !fits || self.find_block(start + 1, start + len)? < start + len => {
                self.salvage(None, !fits, records)
            }
            _ => self.take_record(opcode, len, records).map(|()| Block::Loose),
        }
    }

    /// Whether the record at `offset` can be taken as it is framed.
    fn is_framed(&mut self) -> io::Result<bool> {
        let until = self.framed_until.map_or_else(|| self.file.framed_until(), Ok)?;
        Ok(self.offset < *self.framed_until.insert(until))
    }

    /// Reads the record at `offset`, unless it is of a kind that a reader has no use for.
    fn take_record(&mut self, opcode: u8, len: u64, record: &mut Vec<u8>) -> io::Result<()> {
        let is_used =
            matches!(opcode, op::HEADER | op::SCHEMA | op::CHANNEL | op::MESSAGE | op::METADATA);
        self.attachments += u64::from(opcode == op::ATTACHMENT);
        self.file.read(self.offset, if is_used { len.min(MAX_CHUNK_BYTES) } else { 0 }, record)?;
        self.crc.iter_mut().for_each(|crc| crc.update(record));
        self.pass_over(self.offset + record.len() as u64..self.offset + len)
    }

    /// Moves on to the end of `span`, whose bytes only count towards the checksum.
    fn pass_over(&mut self, span: Range<u64>) -> io::Result<()> {
        self.offset = span.end;
        self.crc.as_mut().map_or(Ok(()), |crc| self.file.hash(span, crc))
    }

    fn check_end(&mut self, data_crc: Option<u32>, data_end: u64) -> io::Result<Block> {
        if self.file.summary_at(self.offset)?.is_none() {
            return Ok(if self.file.ends_in_magic()? { Block::BadEnd } else { Block::Cut });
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
        self.file.read(self.offset + chunk.len as u64, chunk.stored_len, stored)?;
        if let Some(crc) = &mut self.crc {
            crc.update(&head[..chunk.len]);
            crc.update(stored);
        }
        decompress(chunk.codec, &compressed, chunk.plain_len, records);
        self.compressed = compressed;
        Ok(records.len() as u64 == chunk.plain_len
            && (chunk.crc == 0 || chunk.crc == crc32fast::hash(records)))
    }

    /// Takes everything up to the next chunk, decompressed as far as that works.
    fn salvage(
        &mut self,
        chunk: Option<&ChunkHeader>,
        overruns: bool,
        records: &mut Vec<u8>,
    ) -> io::Result<Block> {
        let start = self.offset + chunk.map_or(0, |chunk| chunk.len as u64);
        let limit = self.file.len.min(start + MAX_SALVAGE_BYTES as u64);
        self.offset = self.find_block(self.offset + 1, limit)?;
        self.crc = None;
        self.file.read(start, self.offset.saturating_sub(start), records)?;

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
        let cut = overruns && self.offset == self.file.len && self.file.summary()?.is_none();
        Ok(Block::Damaged { stored_at: (codec == Codec::Plain).then_some(start), cut })
    }

    /// The offset of the first chunk or attachment from `start` on, or else `limit`. The chunks
    /// inside an attachment are another recording's.
    fn find_block(&mut self, mut start: u64, limit: u64) -> io::Result<u64> {
        let starts = |bytes: &[u8]| ChunkHeader::starts(bytes) || records::starts_attachment(bytes);
        let mut window = Vec::new();
        while start < limit {
            let span = (limit - start).min(SCAN_BYTES as u64) as usize;
            self.file.read(start, (span + HEAD_LEN) as u64, &mut window)?;
            if let Some(at) = (0..span).find(|&at| starts(&window[at..])) {
                return Ok(start + at as u64);
            }
            start += span as u64;
        }
        Ok(limit)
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
