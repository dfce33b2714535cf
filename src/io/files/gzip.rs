//! Unpacks a gzipped file, which may be closed between reads.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::panic::AssertUnwindSafe;

use flate2::bufread::MultiGzDecoder;

/// Reads all the members of a file, as `gunzip` does.
///
/// The decoder can hold an `io::Error`, which alone would make `FileSpout` lose its unwind safety.
pub(super) struct Gunzip(AssertUnwindSafe<Box<MultiGzDecoder<BufReader<Packed>>>>);

struct Packed {
    file: Option<File>,
    position: u64,
}

impl Gunzip {
    pub(super) fn new(file: File) -> Self {
        let packed = Packed { file: Some(file), position: 0 };
        Self(AssertUnwindSafe(Box::new(MultiGzDecoder::new(BufReader::new(packed)))))
    }

    pub(super) fn close_file(&mut self) {
        self.0.get_mut().get_mut().file = None;
    }

    pub(super) fn resume(&mut self, mut file: File) -> io::Result<()> {
        let packed = self.0.get_mut().get_mut();
        file.seek(SeekFrom::Start(packed.position))?;
        packed.file = Some(file);
        Ok(())
    }
}

impl Read for Gunzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Read for Packed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let file = self.file.as_mut().ok_or_else(|| io::Error::other("the file is closed"))?;
        file.read(buffer).inspect(|&len| self.position += len as u64)
    }
}
