use super::{Store, StoreError, Transaction};

const FORMAT: &str = "v1 epoch ";

/// The right to write, until somebody else claims it.
///
/// A lease has no clock and needs no release. Each claim raises the epoch stored under its key,
/// and from then on every transaction made [`under`](Transaction::under) an earlier claim fails,
/// however long its writer was frozen or cut off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    key: String,
    epoch: u64,
}

impl Lease {
    /// Takes the lease kept under `key` from whoever has it.
    ///
    /// Read what the lease guards after this returns: only then can its last owner not change it.
    pub fn claim(store: &dyn Store, key: &str) -> Result<Self, StoreError> {
        Ok(Self::claim_all(store, &[key.to_owned()])?.remove(0))
    }

    /// Takes the leases under distinct `keys` in one transaction.
    pub(crate) fn claim_all(store: &dyn Store, keys: &[String]) -> Result<Vec<Self>, StoreError> {
        loop {
            let (mut leases, mut claims) = (Vec::new(), Transaction::new());
            for (key, stored) in keys.iter().zip(store.get_many(keys)?) {
                let epoch = stored.as_deref().map_or(Some(1), next_epoch);
                let epoch = epoch.ok_or_else(|| StoreError::Unreadable {
                    place: format!("`{key}`"),
                    reason: "it is not a lease that this release knows".to_owned(),
                })?;
                let lease = Self { key: key.clone(), epoch };
                claims = claims.expect(key, stored.as_deref()).put(key, lease.value());
                leases.push(lease);
            }
            match store.commit(&claims) {
                Err(StoreError::Conflict { .. }) => continue,
                outcome => return outcome.map(|()| leases),
            }
        }
    }

    /// The key under which the epoch is kept.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// This claim's number, counted from 1. No two claims of one key share it.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(super) fn value(&self) -> Vec<u8> {
        format!("{FORMAT}{}", self.epoch).into_bytes()
    }
}

fn next_epoch(value: &[u8]) -> Option<u64> {
    str::from_utf8(value).ok()?.strip_prefix(FORMAT)?.parse::<u64>().ok()?.checked_add(1)
}
