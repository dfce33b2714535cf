//! A long recording, as a series of files that are each whole.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Compression, Error, Message, Writer};

/// What a file spends on a message beside its payload: its record's header, and its index entry.
const MESSAGE_OVERHEAD: u64 = 31 + 16;
const PART: &str = "part";

/// When a recording moves on to its next file. By default it never does.
///
/// With a limit, `traffic.mcap` is written as `traffic.part000001.mcap`, `traffic.part000002.mcap`
/// and so on. Each is a whole recording, and the `microburst` tool reads them as one.
///
/// ```
/// use microburst::recording::Rotation;
///
/// let last_gigabyte = Rotation::default().after_bytes(100_000_000).keep(10);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Rotation {
    bytes: Option<u64>,
    span: Option<Duration>,
    keep: Option<usize>,
}

impl Rotation {
    /// A file takes messages until they fill this many bytes, counted before compression.
    pub fn after_bytes(self, bytes: u64) -> Self {
        Self { bytes: Some(bytes), ..self }
    }

    /// A file takes the messages that arrive less than this long after its first.
    pub fn after(self, span: Duration) -> Self {
        Self { span: Some(span), ..self }
    }

    /// Deletes all but this many files, the one being written included. That one is always kept.
    pub fn keep(self, files: usize) -> Self {
        Self { keep: Some(files.max(1)), ..self }
    }

    fn is_limited(self) -> bool {
        self.bytes.is_some() || self.span.is_some()
    }
}

/// What to do about an earlier recording of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    /// Fail with [`ErrorKind::AlreadyExists`].
    Refuse,
    /// Replace it, with all its parts.
    Overwrite,
}

/// Writes the files of a [`Rotation`], or one file under its plain name if that has no limit.
#[derive(Debug)]
pub struct Series {
    path: PathBuf,
    compression: Compression,
    rotation: Rotation,
    writer: Writer<File>,
    /// The numbers of the parts on disk, up to the current one.
    parts: Range<u64>,
    /// The time of the current file's first message, and its bytes so far.
    filled: Option<(u64, u64)>,
    /// The messages dropped in all, and those of them that earlier files have noted.
    dropped: u64,
    dropped_earlier: u64,
}

impl Series {
    /// Creates the first file.
    pub fn create(
        path: &Path,
        compression: Compression,
        rotation: Rotation,
        existing: Existing,
    ) -> Result<Self, Error> {
        let file = match (rotation.is_limited(), existing) {
            (false, Existing::Refuse) => File::create_new(path)?,
            (false, Existing::Overwrite) => File::create(path)?,
            (true, _) => {
                // A reader would take these for parts of this recording, or for the whole of it.
                let mut earlier = Self::files(path)?;
                earlier.extend(path.is_file().then(|| path.to_owned()));
                if existing == Existing::Refuse && !earlier.is_empty() {
                    return Err(io::Error::from(ErrorKind::AlreadyExists).into());
                }
                earlier.iter().try_for_each(fs::remove_file)?;
                File::create_new(part(path, 1))?
            }
        };
        Ok(Self {
            path: path.to_owned(),
            compression,
            rotation,
            writer: Writer::new(file, compression)?,
            parts: 1..2,
            filled: None,
            dropped: 0,
            dropped_earlier: 0,
        })
    }

    /// The parts of the recording `path` that are on disk, in order.
    pub fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let mut parts = Vec::new();
        for entry in fs::read_dir(folder.unwrap_or(Path::new(".")))? {
            let file = path.with_file_name(entry?.file_name());
            let place = Self::place_of(&file).filter(|(series, _)| series == path);
            parts.extend(place.map(|(_, number)| (number, file)));
        }
        parts.sort();
        Ok(parts.into_iter().map(|(_, file)| file).collect())
    }

    /// The recording that `file` is a part of, and its number there.
    pub fn place_of(file: &Path) -> Option<(PathBuf, u64)> {
        let (stem, rest) = file.file_name()?.to_str()?.rsplit_once(&format!(".{PART}"))?;
        let (number, extension) = rest.split_at(rest.find('.').unwrap_or(rest.len()));
        let place = (file.with_file_name([stem, extension].concat()), number.parse().ok()?);
        (part(&place.0, place.1) == file).then_some(place)
    }

    /// Appends a message, in a new file if the current one is full.
    pub fn write(&mut self, message: &Message<'_>) -> Result<(), Error> {
        let Rotation { bytes: max_bytes, span, .. } = self.rotation;
        let size = MESSAGE_OVERHEAD + message.payload.len() as u64;
        if let Some((first_ns, bytes)) = self.filled {
            let age = Duration::from_nanos(message.time_ns.saturating_sub(first_ns));
            if max_bytes.is_some_and(|max| bytes + size > max) || span.is_some_and(|it| age >= it) {
                self.rotate()?;
            }
        }
        self.filled.get_or_insert((message.time_ns, 0)).1 += size;
        self.writer.write(message)
    }

    #[cold]
    fn rotate(&mut self) -> Result<(), Error> {
        let file = File::create_new(part(&self.path, self.parts.end))?;
        std::mem::replace(&mut self.writer, Writer::new(file, self.compression)?).finish()?;
        (self.filled, self.dropped_earlier) = (None, self.dropped);
        self.parts.end += 1;
        if self.rotation.keep.is_some_and(|keep| self.parts.end - self.parts.start > keep as u64) {
            match fs::remove_file(part(&self.path, self.parts.start)) {
                // Somebody has fetched it.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                outcome => outcome?,
            }
            self.parts.start += 1;
        }
        Ok(())
    }

    /// As [`Writer::note_dropped`]. Each file notes its own share, so that theirs add up.
    pub fn note_dropped(&mut self, messages: u64) -> Result<(), Error> {
        self.dropped = messages;
        self.writer.note_dropped(messages.saturating_sub(self.dropped_earlier))
    }

    /// As [`Writer::flush`].
    pub fn flush(&mut self) -> Result<(), Error> {
        self.writer.flush()
    }

    /// The numbers of the files that are kept. The first file had number 1.
    pub fn parts(&self) -> Range<u64> {
        self.parts.clone()
    }

    /// Finishes the last file, and returns it.
    pub fn finish(self) -> Result<File, Error> {
        self.writer.finish()
    }
}

fn part(path: &Path, number: u64) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".{PART}{number:06}"));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}
