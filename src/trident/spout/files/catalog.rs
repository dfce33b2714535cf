//! The coordinator's record of which file is which partition.
//!
//! A partition is named after the path at which its file was first seen, and keeps that name. A survey
//! pairs the files at the listed paths with the known ones by these rules, the surest first:
//!
//! 1. It has the same id and first bytes: it has stayed, or was renamed.
//! 2. It has the same path, first bytes and last batch: it was restored, or a link now leads to a copy.
//! 3. It has the same first bytes and last batch, and is named after a file that has left its place: it
//!    was copied or gzipped by a rotation.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::FileRange;
use super::known::{Entry, KnownFile, Listed, Mode, Sighting};
use super::reading::fatal;
use crate::engine::base::Failure;
use crate::io::files::FOLLOW_POLL;
use crate::io::store::Transaction;
use crate::trident::SpoutContext;
use crate::trident::progress::{Codec, failure};
use crate::trident::spout::partition::{self, PARTITIONS_PER_WRITE};

/// Known files by the names of their partitions.
type Known = BTreeMap<String, KnownFile>;

pub(super) struct Catalog {
    listed: Arc<[Listed]>,
    mode: Mode,
    context: SpoutContext,
    /// `None` if it must be read from the store.
    known: Option<Known>,
    /// The time of the last survey, and the partitions that it found.
    surveyed: Option<(Instant, Vec<String>)>,
    /// The followed files that the last survey did not find.
    missed: HashSet<String>,
}

impl Catalog {
    pub(super) fn new(listed: Arc<[Listed]>, mode: Mode, context: &SpoutContext) -> Self {
        let (known, surveyed, missed) = Default::default();
        Self { listed, mode, context: context.clone(), known, surveyed, missed }
    }

    /// The partitions that have a file, sorted. Their entries are in the store.
    pub(super) fn partitions(&mut self) -> Result<Vec<String>, Failure> {
        let now = self.context.task().now();
        match &self.surveyed {
            Some((at, names)) if self.mode == Mode::ToTheEnd || now - *at < FOLLOW_POLL => {
                Ok(names.clone())
            }
            _ => {
                let names = self.survey()?;
                Ok(self.surveyed.insert((now, names)).1.clone())
            }
        }
    }

    fn survey(&mut self) -> Result<Vec<String>, Failure> {
        let mut known = self.known.take().map_or_else(|| self.load(), Ok)?;
        let (unpaired, found) = (self.sight()?, Known::new());
        let mut survey = Survey { context: &self.context, known: &known, unpaired, found };
        // Hard links share an id, so each first gets the chance to keep its own name.
        survey.pair_by(|it| Some((it.id, it.path.clone())), |_, _, _| Ok(true))?;
        survey.pair_by(|it| Some(it.id), |_, _, _| Ok(true))?;
        let followed = match self.mode {
            Mode::Follow => survey.search_for_rotated(&self.listed)?,
            Mode::ToTheEnd => Vec::new(),
        };
        survey.pair_by(|it| Some(it.path.clone()), Survey::has_last_batch)?;
        survey.pair_by(|it| it.listed_as.clone(), Survey::has_last_batch)?;
        survey.pair_copies()?;
        let mut changes = survey.name_the_rest(self.mode)?;

        let names: Vec<_> = changes.keys().cloned().collect();
        let missed = followed.into_iter().filter(|name| !changes.contains_key(name)).collect();
        // A file can slip past one search by being renamed during it.
        for name in std::mem::replace(&mut self.missed, missed).intersection(&self.missed) {
            let path = &known[name].path;
            tracing::warn!("{path} is gone or truncated, with any lines that had not been read");
            self.context.task().counter("files_gone", &[]).add(1);
            changes.entry(name.clone()).or_insert_with(|| known[name].clone()).listed_as = None;
        }
        changes.retain(|name, file| known.get(name) != Some(file));
        self.save(&changes, &known)?;
        known.extend(changes);
        self.known = Some(known);
        Ok(names)
    }

    /// The files at the listed paths, each with the entry that would describe it.
    fn sight(&self) -> Result<Vec<(KnownFile, Sighting)>, Failure> {
        let (mut sightings, mut ids) = (Vec::new(), HashSet::new());
        for Listed { path, .. } in &*self.listed {
            let sighting = match (Sighting::open(path), self.mode) {
                // In the middle of a rotation a path can be vacant, a gzipped file unfinished, and one file
                // seen under two names.
                (Err(error), Mode::Follow) if is_passing(&error) => continue,
                (Ok((sighting, _)), Mode::Follow) if !ids.insert(sighting.id()) => continue,
                (opened, _) => opened.map_err(fatal(path))?.0,
            };
            let listed_as = Some(path.to_string_lossy().into());
            sightings.push((KnownFile::new(listed_as, &sighting), sighting));
        }
        Ok(sightings)
    }

    fn load(&self) -> Result<Known, Failure> {
        let (folder, codec) = (KnownFile::folder(&self.context), Codec::of::<Entry>());
        let entries = self.context.store().list(&folder).map_err(failure)?;
        let decode =
            |(name, bytes): (_, Vec<u8>)| codec.decode(&format!("{folder}/{name}"), &bytes);
        entries.into_iter().map(decode).collect::<Result<_, _>>().map_err(failure)
    }

    fn save(&self, changes: &Known, known: &Known) -> Result<(), Failure> {
        let codec = Codec::of::<Entry>();
        for changes in Vec::from_iter(changes).chunks(PARTITIONS_PER_WRITE) {
            let mut transaction = Transaction::new();
            for &(name, file) in changes {
                let key = KnownFile::key(name, &self.context);
                // A coordinator that has been replaced must not give one name to a second file.
                if !known.contains_key(name) {
                    transaction = transaction.expect(&key, None);
                }
                let entry = codec.encode::<Entry>((name.clone(), file.clone()));
                transaction = transaction.put(key, entry.map_err(Failure::fatal)?);
            }
            self.context.store().commit(&transaction).map_err(failure)?;
        }
        Ok(())
    }
}

fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
}

struct Survey<'a> {
    context: &'a SpoutContext,
    known: &'a Known,
    unpaired: Vec<(KnownFile, Sighting)>,
    found: Known,
}

impl<'a> Survey<'a> {
    /// The known files that have not been found yet.
    fn missing(&self) -> Vec<(&'a String, &'a KnownFile)> {
        self.known.iter().filter(|(name, _)| !self.found.contains_key(*name)).collect()
    }

    fn last_batch(&self, name: &str) -> Result<Option<FileRange>, Failure> {
        Ok(partition::positions::<FileRange>(name, self.context)?.previous(u64::MAX).cloned())
    }

    fn has_last_batch(&self, name: &str, sighting: &Sighting) -> Result<bool, Failure> {
        Ok(sighting.check(self.last_batch(name)?.as_ref()).is_ok())
    }

    /// Pairs the files that agree in `key` and their first bytes, if `is_same` says so too.
    fn pair_by<K: Hash + Eq>(
        &mut self,
        key: impl Fn(&KnownFile) -> Option<K>,
        is_same: impl Fn(&Self, &str, &Sighting) -> Result<bool, Failure>,
    ) -> Result<(), Failure> {
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for (name, file) in self.missing() {
            by_key.entry(key(file)).or_default().push((name, file));
        }
        self.pair(|file| by_key.get(&key(file)).cloned().unwrap_or_default(), is_same)
    }

    fn pair_copies(&mut self) -> Result<(), Failure> {
        let (missing, known) = (self.missing(), self.known);
        let originals = |copy: &KnownFile| {
            let originals =
                missing.iter().filter(|(_, it)| it.may_be_copied_to(copy.path.as_ref()));
            originals.copied().collect()
        };
        self.pair(originals, |survey, name, sighting| {
            Ok(known[name].at_its_path().is_none() && survey.has_last_batch(name, sighting)?)
        })
    }

    fn pair(
        &mut self,
        candidates: impl Fn(&KnownFile) -> Vec<(&'a String, &'a KnownFile)>,
        is_same: impl Fn(&Self, &str, &Sighting) -> Result<bool, Failure>,
    ) -> Result<(), Failure> {
        'files: for (file, sighting) in std::mem::take(&mut self.unpaired) {
            for (name, known) in candidates(&file) {
                let is_candidate = !self.found.contains_key(name) && known.starts_like(&sighting);
                if is_candidate && is_same(self, name, &sighting)? {
                    self.found.insert(name.clone(), file);
                    continue 'files;
                }
            }
            self.unpaired.push((file, sighting));
        }
        Ok(())
    }

    /// Looks for the files that have left a listed path, and returns the names of all that it looked for.
    fn search_for_rotated(&mut self, listed: &[Listed]) -> Result<Vec<String>, Failure> {
        let listed: HashSet<_> = listed.iter().map(|it| it.path.to_string_lossy()).collect();
        let mut taken: HashSet<_> = self.found.values().map(|file| file.id).collect();
        let mut followed = self.missing();
        followed
            .retain(|(_, file)| file.listed_as.as_deref().is_some_and(|it| listed.contains(it)));
        for &(name, file) in &followed {
            let mut found = file.at_its_path().filter(|(it, _)| it.id() == file.id);
            if found.is_none() {
                let last_batch = self.last_batch(name)?;
                found = file.search(|it| {
                    !taken.contains(&it.id()) && it.check(last_batch.as_ref()).is_ok()
                });
            }
            if let Some((sighting, _)) = found {
                taken.insert(sighting.id());
                self.found.insert(name.clone(), KnownFile::new(file.listed_as.clone(), &sighting));
            }
        }
        self.unpaired.retain(|(file, _)| !taken.contains(&file.id));
        Ok(followed.into_iter().map(|(name, _)| name.clone()).collect())
    }

    /// Gives a partition to each file that is left, and returns all that have one.
    ///
    /// A file takes over a partition that has positions only if it has the last batch. Those are the
    /// partition of a file that has been changed in place, and one that was stored without an entry.
    fn name_the_rest(mut self, mode: Mode) -> Result<Known, Failure> {
        let by_path: HashMap<_, _> =
            self.missing().into_iter().map(|(name, file)| (&file.path, name)).collect();
        for (file, sighting) in std::mem::take(&mut self.unpaired) {
            let name = match by_path.get(&file.path) {
                Some(&name) if mode == Mode::ToTheEnd => name.clone(),
                _ => self.unused_name(&file.path),
            };
            sighting.check(self.last_batch(&name)?.as_ref()).map_err(fatal(file.path.as_ref()))?;
            self.found.insert(name, file);
        }
        Ok(self.found)
    }

    fn unused_name(&self, path: &str) -> String {
        let mut names =
            [path.to_owned()].into_iter().chain((2..).map(|n: u64| format!("{path}#{n}")));
        let is_unused =
            |name: &String| !self.known.contains_key(name) && !self.found.contains_key(name);
        names.find(is_unused).expect("there is no end to the names")
    }
}
