//! Why a recording could not be read or written.

use std::io;

/// A recording could not be read or written in full.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system failed a read or a write, for instance because the disk is full.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is of some other kind.
    #[error("not a recording: it does not start as an MCAP file does")]
    NotMcap,
    /// A later release wrote the file.
    #[error("the recording has format {0:?}, which this release cannot read")]
    Version(String),
    /// The file holds another program's messages.
    #[error("the MCAP topic {0:?} does not hold Microburst traffic")]
    ForeignTopic(String),
    /// The file ends early, as it does when a recorder is killed.
    #[error("the recording is cut short: it is intact up to offset {offset}")]
    #[non_exhaustive]
    Truncated {
        /// The first byte that could not be read.
        offset: u64,
    },
    /// Some bytes are not those that were written.
    #[error("the recording is damaged at offset {offset}{}", and_later(*.places))]
    #[non_exhaustive]
    Damaged {
        /// Where the first damaged record starts.
        offset: u64,
        /// How many stretches of the file are damaged or missing.
        places: u64,
    },
    /// MCAP has no room for another channel.
    #[error("a recording holds at most 65,534 pairs of a connection and a task")]
    TooManyChannels,
}

fn and_later(places: u64) -> String {
    if places > 1 { format!(", the first of {places} places") } else { String::new() }
}
