//! What tells one file from another when their paths change.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::UNIX_EPOCH;

use super::LineReader;

/// Enough to get past a header, to lines that other files do not have.
const HEAD_BYTES: u64 = 1024;

/// Stays with a file when it is renamed, truncated or written again in place.
///
/// It leaves out the device's number, which can change at a reboot. The time of creation, where the file
/// system keeps one, tells a file from a later one that was given the same inode.
#[microburst_macros::tuple]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileId {
    inode: u64,
    created_ns: Option<u64>,
}

impl FileId {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(metadata);
        #[cfg(not(unix))]
        let inode = 0;
        let created = metadata.created().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        Self { inode, created_ns: created.map(|it| it.as_nanos() as u64) }
    }
}

/// A file's first bytes, which stay with it when it is copied or gzipped. Its position is left as it was.
pub(crate) fn read_head(path: &Path, mut file: &File) -> io::Result<Vec<u8>> {
    let (position, mut head) = (file.stream_position()?, Vec::new());
    file.rewind()?;
    LineReader::new(path, file.try_clone()?)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    file.seek(SeekFrom::Start(position))?;
    Ok(head)
}
