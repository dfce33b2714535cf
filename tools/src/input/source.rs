//! A file's bytes: from a path or a pipe, and gzipped or not.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::read::MultiGzDecoder;

use super::BLOCK_BYTES;
use super::kind::{HEAD_BYTES, Kind};

const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 0x08];

/// A file that can be read again and again.
pub(super) struct Source {
    pub(super) file: File,
    pub(super) kind: Kind,
    /// Why it lacks its end, if it is a copy that could not be completed.
    pub(super) fault: Option<io::Error>,
}

pub(crate) fn name_of(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// The bytes of `source`, unpacked if they are gzipped.
pub(crate) fn unzipped<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let magic = head(&mut source, GZIP_MAGIC.len() as u64)?;
    let is_gzip = magic == GZIP_MAGIC;
    let whole = Cursor::new(magic).chain(source);
    Ok(if is_gzip { Box::new(Gunzip(MultiGzDecoder::new(whole))) } else { Box::new(whole) })
}

/// Says in its errors whose they are.
struct Gunzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            io::Error::new(error.kind(), format!("compressed with gzip, and damaged: {error}"))
        })
    }
}

fn head(source: impl Read, len: u64) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    source.take(len).read_to_end(&mut head).map(|_| head)
}

impl Source {
    /// Loops, surveys and salvage all go back in the file, so a pipe or a gzipped file is first
    /// copied to disk.
    pub(super) fn open(path: &Path) -> Result<Self> {
        if is_stdin(path) {
            return Self::copy(io::stdin());
        }
        let mut file = File::open(path)?;
        if !file.metadata()?.is_file() {
            return Self::copy(file);
        }
        let head = head(&file, HEAD_BYTES)?;
        file.rewind()?;
        match head.starts_with(&GZIP_MAGIC) {
            true => Self::copy(file),
            false => Ok(Self { file, kind: Kind::of(&head)?, fault: None }),
        }
    }

    fn copy(source: impl Read) -> Result<Self> {
        const NO_COPY: &str = "cannot make a temporary copy";
        let (mut source, mut block) = (unzipped(source)?, Vec::new());
        let mut fault = source.by_ref().take(HEAD_BYTES).read_to_end(&mut block).err();
        // An endless device, or a directory, is refused before it can fill the disk.
        let kind = Kind::of(&block).map_err(|unknown| fault.take().map_or(unknown, Into::into))?;
        let mut file = tempfile::tempfile().context(NO_COPY)?;
        while !block.is_empty() {
            file.write_all(&block).context(NO_COPY)?;
            block.clear();
            fault = fault
                .or_else(|| source.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block).err());
        }
        file.rewind()?;
        Ok(Self { file, kind, fault })
    }
}
