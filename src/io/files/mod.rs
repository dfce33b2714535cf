//! The lines of text files: a spout of them, and the parts that it shares with Trident's `Files`.
//!
//! A [`LineReader`] gives a file's bytes in runs of whole lines, and a [`Splitter`] turns each run into
//! text and cuts it up.

mod follower;
#[cfg(feature = "gzip")]
mod gzip;
mod identity;
mod open_file;
mod reader;
mod splitter;
mod spout;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use identity::{FileId, read_head};
pub(crate) use reader::{LastLine, LineReader};
pub(crate) use splitter::{BYTE_ORDER_MARK, BadLines, Splitter, first_line};
pub use spout::{FileSpout, LineId};

/// How often a followed file is checked for new lines, and its path for a new file.
pub(crate) const FOLLOW_POLL: Duration = Duration::from_millis(100);

/// A line of a file, without its line end.
#[microburst_macros::tuple(derive(Debug))]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// The text.
    pub text: String,
    /// Its number in its file, from 1.
    pub number: u64,
}

/// A file cannot be read as lines of text.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// The system refused.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// The system's answer.
        cause: io::Error,
    },
    /// A line cannot be emitted.
    #[error("{}: line {line} {cause}", path.display())]
    #[non_exhaustive]
    Line {
        /// The file.
        path: PathBuf,
        /// The line's number.
        line: u64,
        /// What is wrong with it.
        cause: String,
    },
}

impl FileError {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    #[cold]
    pub(crate) fn line(path: &Path, line: u64, cause: impl Into<String>) -> Self {
        Self::Line { path: path.into(), line, cause: cause.into() }
    }
}
