//! The packets in a pcap or pcapng file.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use pcap_parser::{Block, InterfaceDescriptionBlock, Linktype, OptionCode};

/// Far above any snapshot length, so a longer record is a damaged one.
const MAX_RECORD_BYTES: usize = 16 << 20;
const SECTION_HEADER: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const NANOS_PER_SECOND: u64 = 1_000_000_000;

pub(super) struct Packet<'a> {
    pub(super) time_ns: u64,
    pub(super) link: Linktype,
    pub(super) data: &'a [u8],
}

#[derive(Clone, Copy)]
struct Interface {
    link: Linktype,
    ticks_per_second: u64,
    offset_seconds: i64,
}

pub(super) struct CaptureFile<R> {
    source: BufReader<R>,
    is_pcapng: bool,
    big_endian: bool,
    interfaces: Vec<Interface>,
    record: Vec<u8>,
    /// Where `record` starts in the file.
    offset: u64,
    time_ns: u64,
}

impl<R: Read> CaptureFile<R> {
    pub(super) fn new(source: R) -> Self {
        Self {
            source: BufReader::with_capacity(crate::input::BLOCK_BYTES, source),
            is_pcapng: false,
            big_endian: false,
            interfaces: Vec::new(),
            record: Vec::new(),
            offset: 0,
            time_ns: 0,
        }
    }

    /// Reads the next record, and says whether there was one.
    pub(super) fn advance(&mut self) -> Result<bool> {
        self.offset += self.record.len() as u64;
        self.record.clear();
        if self.source.fill_buf()?.is_empty() {
            return Ok(false);
        }
        self.fill(12)?;
        if self.record.starts_with(&SECTION_HEADER) && (self.is_pcapng || self.offset == 0) {
            (self.is_pcapng, self.big_endian) = (true, self.record[8] == 0x1a);
        }
        let len = match (self.is_pcapng, self.offset) {
            (true, _) => self.word(4),
            (false, 0) => 24,
            (false, _) => self.word(8).saturating_add(16),
        };
        ensure!((12..=MAX_RECORD_BYTES).contains(&len), damaged(self.offset));
        self.fill(len).map(|()| true)
    }

    /// The packet in the current record, which may describe the capture instead.
    pub(super) fn packet(&mut self) -> Result<Option<Packet<'_>>> {
        let (record, damaged) = (&self.record[..], || damaged(self.offset));
        let (interface, ticks, data) = if self.is_pcapng {
            let parse = if self.big_endian {
                pcap_parser::parse_block_be
            } else {
                pcap_parser::parse_block_le
            };
            match parse(record).ok().with_context(damaged)?.1 {
                Block::EnhancedPacket(packet) => {
                    let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
                    let data = packet.data.get(..packet.caplen as usize).with_context(damaged)?;
                    (packet.if_id as usize, Some(ticks), data)
                }
                Block::SimplePacket(packet) => (0, None, packet.data),
                Block::SectionHeader(_) => {
                    self.interfaces.clear();
                    return Ok(None);
                }
                Block::InterfaceDescription(description) => {
                    let interface = Interface::new(&description, self.big_endian);
                    self.interfaces.push(interface.with_context(damaged)?);
                    return Ok(None);
                }
                _ => return Ok(None),
            }
        } else if self.offset == 0 {
            let (_, header) = pcap_parser::parse_pcap_header(record).ok().with_context(damaged)?;
            self.big_endian = header.is_bigendian();
            self.interfaces.push(Interface {
                // The upper bits describe a trailer, which the IP length leaves out anyway.
                link: Linktype(header.network.0 & 0xffff),
                ticks_per_second: 10_u64.pow(if header.is_nanosecond_precision() { 9 } else { 6 }),
                offset_seconds: 0,
            });
            return Ok(None);
        } else {
            let parse = if self.big_endian {
                pcap_parser::parse_pcap_frame_be
            } else {
                pcap_parser::parse_pcap_frame
            };
            let (_, packet) = parse(record).ok().with_context(damaged)?;
            let whole_seconds = u64::from(packet.ts_sec) * self.interfaces[0].ticks_per_second;
            (0, Some(whole_seconds + u64::from(packet.ts_usec)), packet.data)
        };
        let interface = self.interfaces.get(interface).with_context(damaged)?;
        self.time_ns = ticks.map_or(self.time_ns, |ticks| interface.time_ns(ticks));
        Ok(Some(Packet { time_ns: self.time_ns, link: interface.link, data }))
    }

    fn word(&self, at: usize) -> usize {
        let bytes = [0, 1, 2, 3].map(|n| self.record[at + n]);
        (if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
            as usize
    }

    fn fill(&mut self, len: usize) -> Result<()> {
        let missing = (len - self.record.len()) as u64;
        self.source.by_ref().take(missing).read_to_end(&mut self.record)?;
        if self.record.len() < len {
            bail!("the capture is cut short: it is intact up to offset {}", self.offset);
        }
        Ok(())
    }
}

fn damaged(offset: u64) -> anyhow::Error {
    anyhow!("the capture is damaged at offset {offset}")
}

impl Interface {
    /// pcap-parser's own readings miss binary resolutions, and take every offset as little-endian.
    fn new(description: &InterfaceDescriptionBlock<'_>, big_endian: bool) -> Option<Self> {
        let base: u64 = if description.if_tsresol & 0x80 == 0 { 10 } else { 2 };
        let offset =
            description.options.iter().find(|option| option.code == OptionCode::IfTsoffset);
        let offset = offset.and_then(|option| option.value.first_chunk().copied());
        let decode = if big_endian { i64::from_be_bytes } else { i64::from_le_bytes };
        Some(Self {
            link: description.linktype,
            ticks_per_second: base.checked_pow(u32::from(description.if_tsresol & 0x7f))?,
            offset_seconds: offset.map_or(0, decode),
        })
    }

    fn time_ns(&self, ticks: u64) -> u64 {
        let second = i128::from(NANOS_PER_SECOND);
        let since_offset = i128::from(ticks) * second / i128::from(self.ticks_per_second);
        (since_offset + i128::from(self.offset_seconds) * second).clamp(0, u64::MAX.into()) as u64
    }
}
