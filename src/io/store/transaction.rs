use std::collections::BTreeMap;

use super::{Lease, StoreError, check_key};

/// Writes that happen together, and only if the transaction's conditions hold.
///
/// Conditions look at the store as it was before the writes. Of several writes to one key, the
/// last counts.
#[derive(Clone, Debug, Default)]
#[must_use = "a transaction does nothing until a store commits it"]
pub struct Transaction {
    leases: Vec<(String, Vec<u8>)>,
    expected: Vec<(String, Option<Vec<u8>>)>,
    writes: BTreeMap<String, Option<Vec<u8>>>,
}

impl Transaction {
    /// A transaction with no conditions and no writes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `key` to `value`, which must not be empty.
    pub fn put(mut self, key: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.writes.insert(key.into(), Some(value.into()));
        self
    }

    /// Removes the value of `key`, if it has one. Keys under it stay.
    pub fn delete(mut self, key: impl Into<String>) -> Self {
        self.writes.insert(key.into(), None);
        self
    }

    /// Fails with [`StoreError::Conflict`] unless `key` holds `value`, or for `None`, nothing.
    pub fn expect(mut self, key: impl Into<String>, value: Option<&[u8]>) -> Self {
        self.expected.push((key.into(), value.map(<[u8]>::to_vec)));
        self
    }

    /// Fails with [`StoreError::Fenced`] if `lease` has been claimed again.
    pub fn under(mut self, lease: &Lease) -> Self {
        self.leases.push((lease.key().to_owned(), lease.value()));
        self
    }

    /// For implementers of [`Store`](super::Store): checks the keys, values and conditions.
    ///
    /// `read` gives the present value of a key. The store must keep what it read from changing
    /// until it has applied [`writes`](Self::writes).
    pub fn check(
        &self,
        mut read: impl FnMut(&str) -> Result<Option<Vec<u8>>, StoreError>,
    ) -> Result<(), StoreError> {
        for (key, value) in &self.writes {
            check_key(key)?;
            // ZooKeeper cannot tell an empty value from a mere folder.
            if value.as_ref().is_some_and(Vec::is_empty) {
                return Err(StoreError::Invalid { key: key.clone(), reason: "its value is empty" });
            }
        }
        for (key, value) in &self.leases {
            if read(key)?.as_ref() != Some(value) {
                return Err(StoreError::Fenced { key: key.clone() });
            }
        }
        for (key, value) in &self.expected {
            check_key(key)?;
            if read(key)? != *value {
                return Err(StoreError::Conflict { key: key.clone() });
            }
        }
        Ok(())
    }

    /// The keys that [`check`](Self::check) reads.
    #[cfg(feature = "zookeeper")]
    pub(super) fn condition_keys(&self) -> impl Iterator<Item = &str> {
        let leases = self.leases.iter().map(|(key, _)| key.as_str());
        leases.chain(self.expected.iter().map(|(key, _)| key.as_str()))
    }

    /// For implementers of [`Store`](super::Store): each written key, in order, with its new value,
    /// or `None` to remove it.
    pub fn writes(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        self.writes.iter().map(|(key, value)| (key.as_str(), value.as_deref()))
    }
}
