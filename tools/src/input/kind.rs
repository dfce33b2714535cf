//! Tells a file's kind from its first bytes.

use anyhow::{Result, bail};
use microburst::recording;
use microburst::transport::Protocol;

use crate::{lines, stream};

pub(super) const HEAD_BYTES: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Recording,
    Pcap,
    Pcapng,
    Stream(Protocol),
    Lines,
}

impl Kind {
    pub(super) fn of(head: &[u8]) -> Result<Self> {
        Ok(match head {
            [] => bail!("the file is empty"),
            _ if recording::MAGIC.iter().zip(head).all(|(a, b)| a == b) => Self::Recording,
            [0xd4, 0xc3, 0xb2, 0xa1, ..] | [0x4d, 0x3c, 0xb2, 0xa1, ..] => Self::Pcap,
            [0xa1, 0xb2, 0xc3, 0xd4, ..] | [0xa1, 0xb2, 0x3c, 0x4d, ..] => Self::Pcap,
            [0x0a, 0x0d, 0x0d, 0x0a, ..] => Self::Pcapng,
            [0x1f, 0x8b, 0x08, ..] => bail!("compressed with gzip twice: unpack it once"),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                bail!("compressed with zstd: pipe it in through zstdcat, as file -")
            }
            _ if lines::utf16_of(head).is_some() => Self::Lines,
            _ if is_text(head) => Self::Lines,
            _ if is_stream(head) => Self::Stream(stream::protocol_of(head[0])),
            _ => bail!("not a recording, a packet capture, a raw stream or message lines"),
        })
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Recording => "mcap",
            Self::Pcap => "pcap",
            Self::Pcapng => "pcapng",
            Self::Stream(Protocol::Storm) => "storm stream",
            Self::Stream(_) => "native stream",
            Self::Lines => "message lines",
        }
    }
}

/// A stream starts with a byte that UTF-8 cannot start with, or has a length's small top byte early.
fn is_text(head: &[u8]) -> bool {
    !matches!(head[0], 0x80..0xc2 | 0xf5..) && head.iter().take(16).all(|&byte| byte >= b'\t')
}

/// Zeros would pass for empty messages to task 0, but they are what a crash leaves of any file.
fn is_stream(head: &[u8]) -> bool {
    let mut decoder = stream::decoder(stream::protocol_of(head[0]));
    decoder.feed(head);
    decoder.next_frame().is_ok() && head.iter().any(|&byte| byte != 0)
}
