//! What is stored about a file beside its positions, and how that finds it again.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use super::FileRange;
use super::range::checksum;
use crate::io::files::{FileId, LineReader, read_head};
use crate::trident::SpoutContext;
use crate::trident::progress::escape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// Only the listed files are read. Other content at a known path is an error.
    ToTheEnd,
    /// Rotated files are read too. Other content at a known path is a new file.
    Follow,
}

/// A path that the user gave.
#[derive(Debug)]
pub(super) struct Listed {
    /// Absolute, with its symbolic links.
    pub(super) path: PathBuf,
    /// Where it led when it was given.
    pub(super) canonical: String,
}

impl Listed {
    pub(super) fn new(path: &Path) -> io::Result<Self> {
        Ok(Self { canonical: canonical(path)?, path: std::path::absolute(path)? })
    }
}

fn canonical(path: &Path) -> io::Result<String> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("is not a regular file, so a batch could not be read again"));
    }
    let canonical = path.canonicalize()?.into_os_string().into_string();
    canonical.map_err(|_| io::Error::other("its path is not UTF-8"))
}

/// A file as it is now.
pub(super) struct Sighting {
    /// Canonical.
    pub(super) path: String,
    pub(super) metadata: Metadata,
    head: Vec<u8>,
}

impl Sighting {
    pub(super) fn open(path: &Path) -> io::Result<(Self, File)> {
        let path = canonical(path)?;
        let file = File::open(&path)?;
        let (metadata, head) = (file.metadata()?, read_head(path.as_ref(), &file)?);
        Ok((Self { path, metadata, head }, file))
    }

    pub(super) fn id(&self) -> FileId {
        FileId::of(&self.metadata)
    }

    /// Fails unless the file has the bytes of `range`.
    pub(super) fn check(&self, range: Option<&FileRange>) -> io::Result<()> {
        let Some(range) = range else { return Ok(()) };
        let mut reader = LineReader::new(self.path.as_ref(), File::open(&self.path)?)?;
        range.read_again(&mut reader, &mut || ()).map(drop)
    }
}

/// What is stored for a partition: its name, and its file.
pub(super) type Entry = (String, KnownFile);

/// A partition's file, as it was last seen.
#[microburst_macros::tuple]
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct KnownFile {
    /// The listed path at which it last was. `None` once a follower has given up looking for it.
    pub(super) listed_as: Option<String>,
    /// Canonical.
    pub(super) path: String,
    pub(super) id: FileId,
    head_len: u32,
    head_checksum: u64,
}

impl KnownFile {
    pub(super) fn new(listed_as: Option<String>, sighting: &Sighting) -> Self {
        let Sighting { path, head, .. } = sighting;
        let (head_len, head_checksum) = (head.len() as u32, checksum(head));
        Self { listed_as, path: path.clone(), id: sighting.id(), head_len, head_checksum }
    }

    pub(super) fn folder(context: &SpoutContext) -> String {
        format!("{}/files", context.folder())
    }

    pub(super) fn key(partition: &str, context: &SpoutContext) -> String {
        format!("{}/{}", Self::folder(context), escape(partition))
    }

    pub(super) fn starts_like(&self, sighting: &Sighting) -> bool {
        let head = sighting.head.get(..self.head_len as usize);
        head.is_some_and(|head| checksum(head) == self.head_checksum)
    }

    /// Whatever is at its path now, if that starts as it did.
    pub(super) fn at_its_path(&self) -> Option<(Sighting, File)> {
        Sighting::open(self.path.as_ref()).ok().filter(|(it, _)| self.starts_like(it))
    }

    /// Whether a rotation could have made `path` as a copy of it. Equal bytes do not prove that, since
    /// unrelated files may have them. But a copy is also named after its original, as `app.log.2.gz` and
    /// `app-monday.log` are after `app.log`.
    pub(super) fn may_be_copied_to(&self, path: &Path) -> bool {
        let name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let own_name = name(self.path.as_ref());
        let stem = own_name.split('.').find(|part| !part.is_empty()).unwrap_or_default();
        self.head_len > 0 && name(path).trim_start_matches('.').starts_with(stem)
    }

    /// Looks in its folder for the file under any name, and then for a copy that `is_copy` accepts.
    pub(super) fn search(&self, is_copy: impl Fn(&Sighting) -> bool) -> Option<(Sighting, File)> {
        let entries = fs::read_dir(Path::new(&self.path).parent()?).ok()?;
        let paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        let open =
            |path: &PathBuf| Sighting::open(path).ok().filter(|(it, _)| self.starts_like(it));
        let has_its_id =
            |path: &&PathBuf| path.metadata().is_ok_and(|it| FileId::of(&it) == self.id);
        let renamed = paths.iter().filter(has_its_id).filter_map(open);
        let copied = paths.iter().filter(|path| self.may_be_copied_to(path)).filter_map(open);
        renamed
            .filter(|(it, _)| it.id() == self.id)
            .chain(copied.filter(|(it, _)| is_copy(it)))
            .next()
    }
}
