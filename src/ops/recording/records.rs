//! Views of MCAP records.
//!
//! The `mcap` crate's readers stop at the first bad byte, and trust the lengths they find. These
//! views borrow, allocate nothing for a length, and may be tried at any offset of a damaged file.

use std::collections::BTreeMap;

use mcap::records::op;

/// The header's profile, which ends in the version of our use of MCAP.
pub(super) const PROFILE: &str = "microburst/1";
pub(super) const PROFILE_PREFIX: &str = "microburst/";
pub(super) const RECORDER_METADATA: &str = "recorder";
pub(super) const DROPPED_KEY: &str = "dropped_messages";

/// An opcode and a length.
pub(super) const PREFIX_LEN: usize = 9;
/// A chunk's prefix and header, with the longest name of a compression.
pub(super) const MAX_CHUNK_HEADER_LEN: usize = PREFIX_LEN + 44;
/// Enough of a record's start to tell whether its lengths agree, unless it has very long names.
pub(super) const HEAD_LEN: usize = 1024;

/// The part of a record that is still to be read.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    #[inline]
    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub(super) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub(super) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A record's opcode and the length of its body.
    #[inline]
    pub(super) fn prefix(&mut self) -> Option<(u8, u64)> {
        Some((self.array::<1>()?[0], self.u64()?))
    }

    /// A record's opcode and body.
    #[inline]
    pub(super) fn record(&mut self) -> Option<(u8, &'a [u8])> {
        let (opcode, len) = self.prefix()?;
        Some((opcode, self.0.split_off(..usize::try_from(len).ok()?)?))
    }

    /// The records from here on, up to the first that is not whole.
    pub(super) fn records(mut self) -> impl Iterator<Item = (u8, &'a [u8])> {
        std::iter::from_fn(move || self.record())
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()? as usize;
        self.0.split_off(..len)
    }

    pub(super) fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    pub(super) fn map(&mut self) -> Option<BTreeMap<&'a str, &'a str>> {
        let mut entries = Fields(self.bytes()?);
        let mut map = BTreeMap::new();
        while !entries.0.is_empty() {
            map.insert(entries.text()?, entries.text()?);
        }
        Some(map)
    }
}

pub(super) struct SchemaRecord<'a> {
    pub(super) id: u16,
    pub(super) encoding: &'a str,
    pub(super) data: &'a [u8],
    /// Whether fields follow that a later MCAP has added, or else the record's length is wrong.
    pub(super) is_extended: bool,
}

impl<'a> SchemaRecord<'a> {
    pub(super) fn parse(body: &'a [u8]) -> Option<Self> {
        let mut fields = Fields(body);
        let (id, _name) = (fields.u16()?, fields.bytes()?);
        let (encoding, data) = (fields.text()?, fields.bytes()?);
        Some(Self { id, encoding, data, is_extended: !fields.0.is_empty() })
    }
}

pub(super) struct ChannelRecord<'a> {
    pub(super) id: u16,
    pub(super) schema: u16,
    pub(super) topic: &'a str,
    pub(super) metadata: BTreeMap<&'a str, &'a str>,
    /// As for a schema.
    pub(super) is_extended: bool,
}

impl<'a> ChannelRecord<'a> {
    pub(super) fn parse(body: &'a [u8]) -> Option<Self> {
        let mut fields = Fields(body);
        let (id, schema, topic) = (fields.u16()?, fields.u16()?, fields.text()?);
        let _encoding = fields.bytes()?;
        let metadata = fields.map()?;
        Some(Self { id, schema, topic, metadata, is_extended: !fields.0.is_empty() })
    }
}

pub(super) struct MessageRecord<'a> {
    pub(super) channel: u16,
    pub(super) sequence: u32,
    pub(super) log_time: u64,
    pub(super) publish_time: u64,
    pub(super) data: &'a [u8],
}

impl<'a> MessageRecord<'a> {
    #[inline]
    pub(super) fn parse(body: &'a [u8]) -> Option<Self> {
        let mut fields = Fields(body);
        Some(Self {
            channel: fields.u16()?,
            sequence: fields.u32()?,
            log_time: fields.u64()?,
            publish_time: fields.u64()?,
            data: fields.0,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Codec {
    Plain,
    Lz4,
    /// Never written here, but what other MCAP tools use when they rewrite a file.
    Zstd,
}

pub(super) struct ChunkHeader {
    /// The bytes from the opcode to the records.
    pub(super) len: usize,
    pub(super) codec: Codec,
    pub(super) stored_len: u64,
    pub(super) plain_len: u64,
    /// 0 if the writer computed none.
    pub(super) crc: u32,
}

impl ChunkHeader {
    /// The header at the start of `bytes`, whatever the opcode, if its lengths agree. They hardly
    /// do by chance, which is how a reader finds its place again.
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let (_, body_len) = Fields(bytes).prefix()?;
        Self::parse_extended(bytes)
            .filter(|chunk| body_len - chunk.stored_len == (chunk.len - PREFIX_LEN) as u64)
    }

    /// Allows for fields behind the records, which a later MCAP may add.
    pub(super) fn parse_extended(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (_, body_len) = fields.prefix()?;
        let _times = fields.array::<16>()?;
        let (plain_len, crc) = (fields.u64()?, fields.u32()?);
        let codec = match fields.bytes()? {
            b"" => Codec::Plain,
            b"lz4" => Codec::Lz4,
            b"zstd" => Codec::Zstd,
            _ => return None,
        };
        let stored_len = fields.u64()?;
        let len = bytes.len() - fields.0.len();
        let agree = body_len.checked_sub(stored_len) >= Some((len - PREFIX_LEN) as u64)
            && (codec != Codec::Plain || plain_len == stored_len);
        agree.then_some(Self { len, codec, stored_len, plain_len, crc })
    }

    pub(super) fn starts(bytes: &[u8]) -> bool {
        bytes.first() == Some(&op::CHUNK) && Self::parse(bytes).is_some()
    }
}

/// Whether `bytes` start with a message index whose lengths agree.
pub(super) fn starts_message_index(bytes: &[u8]) -> bool {
    let mut fields = Fields(bytes);
    matches!(
        (fields.prefix(), fields.u16(), fields.u32()),
        (Some((op::MESSAGE_INDEX, body_len)), _, Some(entries_len)) if body_len == 6 + u64::from(entries_len)
    )
}

/// Whether `bytes` start with an attachment whose lengths agree.
pub(super) fn starts_attachment(bytes: &[u8]) -> bool {
    const CRC_LEN: usize = 4;
    let agree = || {
        let mut fields = Fields(bytes);
        let (_, body_len) = fields.prefix()?;
        let (_times, _name, _media_type) = (fields.array::<16>()?, fields.text()?, fields.text()?);
        let beside_data = body_len.checked_sub(fields.u64()?)?;
        Some(beside_data == (bytes.len() - fields.0.len() - PREFIX_LEN + CRC_LEN) as u64)
    };
    bytes.first() == Some(&op::ATTACHMENT) && agree() == Some(true)
}

/// What the summary says of one chunk.
pub(super) struct ChunkIndex {
    pub(super) first_ns: u64,
    pub(super) last_ns: u64,
    pub(super) offset: u64,
}

impl ChunkIndex {
    pub(super) fn parse(body: &[u8]) -> Option<Self> {
        let mut fields = Fields(body);
        Some(Self { first_ns: fields.u64()?, last_ns: fields.u64()?, offset: fields.u64()? })
    }
}
