//! A backing map in a progress store.

use std::marker::PhantomData;
use std::sync::Arc;

use super::stored::ahead;
use super::{BackingMap, Stored};
use crate::engine::base::Failure;
use crate::engine::tuple::Retained;
use crate::io::store::{Store, StoreError, Transaction};
use crate::trident::progress::{self, Codec, escape, failure, unreadable};
use crate::trident::{Batch, GroupKey, Storable};

/// A commit that the store finds too large is halved, but a first try is kept to this many entries.
const ENTRIES_PER_WRITE: usize = 1 << 16;

/// A backing map in a [`Store`]: durable on redb in a `FileStore`, or shared by workers in ZooKeeper.
///
/// It may use the store that has the topology's progress. It refuses the writes of any attempt older than
/// the last that wrote, so a worker that was frozen and replaced can do no harm.
///
/// A new one refuses to join a topology that has already committed batches, unless it is told that it
/// [starts empty](Self::starts_empty). More often than not, it is an old one under a wrong name.
#[derive(Clone, Debug)]
pub struct StoreMap<K, V> {
    store: Arc<dyn Store>,
    folder: String,
    /// Holds the latest batch that has written, with the schema of the keys.
    fence_key: String,
    /// The batch at the fence when the map was opened.
    last_writer: Option<Batch>,
    starts_empty: bool,
    name: String,
    _entries: PhantomData<fn(K, V)>,
}

/// One key's write, and the value that the key must still have, if that matters.
struct Write {
    key: String,
    expected: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
}

/// The types are there to put their schemas in the fingerprint.
type Fence<K, V> = (Batch, Option<(K, V)>);

impl<K: GroupKey, V: Storable> StoreMap<K, V> {
    /// The map called `name` in `store`. One that was written with other types is refused.
    pub fn open(store: Arc<dyn Store>, name: &str) -> Result<Self, StoreError> {
        let root = format!("trident/maps/{}", escape(name));
        let (folder, fence_key) = (format!("{root}/entries"), format!("{root}/fence"));
        let last_writer = progress::read::<Fence<K, V>>(&*store, &fence_key)?.map(|fence| fence.0);
        let (starts_empty, name) = (false, name.into());
        Ok(Self {
            store,
            folder,
            fence_key,
            last_writer,
            starts_empty,
            name,
            _entries: PhantomData,
        })
    }

    /// Lets a new map join a topology that has committed batches. It lacks their updates.
    #[must_use]
    pub fn starts_empty(self) -> Self {
        Self { starts_empty: true, ..self }
    }

    /// Fails unless the map belongs with the progress that has led to `batch`.
    fn check_history(&self, batch: Batch) -> Result<(), Failure> {
        let is_new = || self.store.get(&self.fence_key).map(|it| it.is_none()).map_err(failure);
        let cause = match self.last_writer {
            // Attempts never repeat within one line of progress.
            Some(last) if last >= batch => {
                format!(
                    "{last} has already written it, so the progress was lost or a spout renamed"
                )
            }
            None if batch.txid > 1 && !self.starts_empty && is_new()? => {
                "it is new, and lacks the earlier batches. Check its name, or call `starts_empty`"
                    .into()
            }
            _ => return Ok(()),
        };
        Err(Failure::fatal(format!("the map `{}` cannot go on from {batch}: {cause}", self.name)))
    }

    fn key(&self, key: &K) -> Result<String, Failure> {
        let archive = Retained::<K>::new(key).map_err(Failure::fatal)?;
        Ok(format!("{}/{}", self.folder, escape(archive.as_input().archive_bytes())))
    }

    /// Calls `visit` with each entry's key in the store, its bytes there, and their meaning.
    fn scan(
        &self,
        mut visit: impl FnMut(String, Vec<u8>, (K, Stored<V>)) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let codec = Codec::of::<(K, Stored<V>)>();
        for (name, bytes) in self.store.list(&self.folder).map_err(failure)? {
            let key = format!("{}/{name}", self.folder);
            let entry = codec.decode(&key, &bytes).map_err(failure)?;
            visit(key, bytes, entry)?;
        }
        Ok(())
    }

    /// Moves the fence to `batch` and writes. Returns false if some key was not as expected.
    fn write(&self, batch: Batch, writes: &[Write]) -> Result<bool, Failure> {
        let (codec, fence_key) = (Codec::of::<Fence<K, V>>(), self.fence_key.as_str());
        let ours = codec.encode::<Fence<K, V>>((batch, None));
        let ours = ours.map_err(|error| failure(unreadable(fence_key, error)))?;
        loop {
            let fence = self.store.get(fence_key).map_err(failure)?;
            let last = fence.as_ref().map(|bytes| codec.decode::<Fence<K, V>>(fence_key, bytes));
            match last.transpose().map_err(failure)? {
                Some((last, _)) if last.txid > batch.txid => return Err(ahead(last, batch)),
                Some((last, _)) if last > batch => {
                    return Err(Failure::new(format!("{batch} has been replaced by {last}")));
                }
                Some((last, _)) if last == batch && writes.is_empty() => return Ok(true),
                _ => {}
            }
            let fenced = Transaction::new().expect(fence_key, fence.as_deref());
            let transaction =
                writes.iter().fold(fenced.put(fence_key, ours.clone()), Write::add_to);
            match self.store.commit(&transaction) {
                Ok(()) => return Ok(true),
                Err(StoreError::Conflict { key }) if key == fence_key => {}
                Err(StoreError::Conflict { .. }) => return Ok(false),
                Err(StoreError::Invalid { .. }) if writes.len() > 1 => {
                    let (first, second) = writes.split_at(writes.len() / 2);
                    return Ok(self.write(batch, first)? && self.write(batch, second)?);
                }
                Err(error) => return Err(failure(error)),
            }
        }
    }

    fn write_all(&self, batch: Batch, writes: &[Write]) -> Result<bool, Failure> {
        let mut chunks = writes.chunks(ENTRIES_PER_WRITE);
        chunks.try_fold(true, |written, chunk| Ok(written && self.write(batch, chunk)?))
    }
}

impl Write {
    fn add_to(mut transaction: Transaction, Self { key, expected, value }: &Self) -> Transaction {
        if expected.is_some() {
            transaction = transaction.expect(key, expected.as_deref());
        }
        match value {
            Some(value) => transaction.put(key, value.clone()),
            None => transaction.delete(key),
        }
    }
}

impl<K: GroupKey, V: Storable> BackingMap<K, V> for StoreMap<K, V> {
    fn multi_get(&self, keys: &[K]) -> Result<Vec<Option<Stored<V>>>, Failure> {
        let codec = Codec::of::<(K, Stored<V>)>();
        let keys = keys.iter().map(|key| self.key(key)).collect::<Result<Vec<_>, _>>()?;
        let decode = |(key, bytes): (&String, Option<Vec<u8>>)| {
            let Some(bytes) = bytes else { return Ok(None) };
            Ok(Some(codec.decode::<(K, Stored<V>)>(key, &bytes).map_err(failure)?.1))
        };
        keys.iter().zip(self.store.get_many(&keys).map_err(failure)?).map(decode).collect()
    }

    fn multi_put(&self, batch: Batch, entries: Vec<(K, Stored<V>)>) -> Result<(), Failure> {
        let codec = Codec::of::<(K, Stored<V>)>();
        let write = |entry: (K, Stored<V>)| {
            let key = self.key(&entry.0)?;
            let value = codec.encode::<(K, Stored<V>)>(entry).map_err(Failure::fatal)?;
            Ok(Write { key, expected: None, value: Some(value) })
        };
        let writes = entries.into_iter().map(write).collect::<Result<Vec<_>, Failure>>()?;
        self.write_all(batch, &writes).map(drop)
    }

    fn entries(&self) -> Result<Vec<(K, Stored<V>)>, Failure> {
        let mut entries = Vec::new();
        self.scan(|_, _, entry| {
            entries.push(entry);
            Ok(())
        })?;
        Ok(entries)
    }

    fn is_local(&self) -> bool {
        self.store.local_place().is_some()
    }

    fn recover(&self, batch: Batch, roll_back: bool) -> Result<(), Failure> {
        self.check_history(batch)?;
        self.write(batch, &[])?;
        let (codec, mut is_clean) = (Codec::of::<(K, Stored<V>)>(), !roll_back);
        while !is_clean {
            let mut writes = Vec::new();
            self.scan(|place, bytes, (key, entry)| {
                if entry.is_left_over(batch) {
                    let restored = entry.rolled_back(batch)?;
                    let value = restored.map(|it| codec.encode::<(K, Stored<V>)>((key, it)));
                    let value = value.transpose().map_err(Failure::fatal)?;
                    writes.push(Write { key: place, expected: Some(bytes), value });
                }
                Ok(())
            })?;
            is_clean = self.write_all(batch, &writes)?;
        }
        Ok(())
    }
}
