//! Which log each of a partition's stored offset ranges belongs to.
//!
//! An [`OffsetRange`] cannot gain a field, since stored values name its schema. So the topic's id and the
//! leader epoch are kept beside the ranges, as a list of the transactions in which they changed. It is
//! written before the range is, and seldom: at the first batch, and after an election.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::OffsetRange;
use crate::io::store::{Store, Transaction};
use crate::kafka::KafkaError;
use crate::kafka::position::Lineage;
use crate::trident::SpoutContext;

const VERSION: u32 = 1;
/// Only changes since the last commit can still be asked for.
const CHANGES_KEPT: usize = 32;

/// The histories of the partitions that have been asked for.
#[derive(Default)]
pub(super) struct Histories {
    /// With its folder. Absent in a source whose wrapper does not pass on the calls that open it.
    store: Option<(Arc<dyn Store>, String)>,
    known: BTreeMap<String, History>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub(super) struct History {
    version: u32,
    /// Oldest first.
    changes: Vec<Change>,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
struct Change {
    txid: u64,
    #[serde(flatten)]
    lineage: Lineage,
    /// If reading went back in this transaction: the offsets that it read, until a later one builds on
    /// them. Should it fail and never be emitted anew, the range before it must keep its old lineage.
    #[serde(skip_serializing_if = "Option::is_none")]
    unconfirmed: Option<[i64; 2]>,
}

impl History {
    /// The lineage of the last range before the transaction `txid`.
    pub(super) fn before(&self, txid: u64) -> Option<Lineage> {
        self.changes.iter().rfind(|change| change.txid < txid).map(|change| change.lineage)
    }

    /// Forgets what failed attempts left, now that `txid` is emitted anew after `previous`.
    pub(super) fn rewind_to(&mut self, txid: u64, previous: Option<&OffsetRange>) {
        self.changes.retain(|change| change.txid < txid);
        let unconfirmed = self.changes.last_mut().and_then(|last| last.unconfirmed.take());
        if unconfirmed.is_some() && unconfirmed != previous.map(|it| [it.start, it.end]) {
            self.changes.pop();
        }
    }

    /// Notes that `txid` read `range` after `previous`.
    pub(super) fn push(
        &mut self,
        txid: u64,
        previous: Option<&OffsetRange>,
        range: &OffsetRange,
        lineage: Lineage,
    ) {
        let before = self.before(txid);
        if before != Some(lineage) {
            let is_replaced = before.is_some_and(|it| it.is_of_another_topic_than(lineage));
            let went_back = is_replaced || previous.is_some_and(|it| range.start < it.end);
            let unconfirmed = went_back.then_some([range.start, range.end]);
            self.changes.drain(..(self.changes.len() + 1).saturating_sub(CHANGES_KEPT));
            self.changes.push(Change { txid, lineage, unconfirmed });
            self.version = VERSION;
        }
    }
}

impl Histories {
    pub(super) fn open(context: &SpoutContext) -> Self {
        let store = Some((context.store().clone(), format!("{}/kafka", context.folder())));
        Self { store, known: BTreeMap::new() }
    }

    pub(super) fn is_stored(&self) -> bool {
        self.store.is_some()
    }

    /// Has every history read again, since another task may have changed it.
    pub(super) fn forget_all(&mut self) {
        if self.is_stored() {
            self.known.clear();
        }
    }

    pub(super) fn get(&mut self, name: &str) -> Result<&History, KafkaError> {
        if !self.known.contains_key(name) {
            return self.load(name);
        }
        Ok(&self.known[name])
    }

    pub(super) fn load(&mut self, name: &str) -> Result<&History, KafkaError> {
        if let Some((store, folder)) = &self.store {
            let key = key(folder, name);
            let history = store.get(&key)?.map(|json| decode(&json)).transpose();
            let history =
                history.map_err(|reason| KafkaError::UnreadableProgress { key, reason })?;
            self.known.insert(name.to_owned(), history.unwrap_or_default());
        }
        Ok(self.known.entry(name.to_owned()).or_default())
    }

    /// Stores `history` if it differs from the one that was read.
    pub(super) fn put(&mut self, name: &str, history: History) -> Result<(), KafkaError> {
        if self.known.get(name) == Some(&history) {
            return Ok(());
        }
        if let Some((store, folder)) = &self.store {
            // A commit that fails may still have happened.
            self.known.remove(name);
            let json = serde_json::to_vec(&history).expect("strings and integers always serialize");
            store.commit(&Transaction::new().put(key(folder, name), json))?;
        }
        self.known.insert(name.to_owned(), history);
        Ok(())
    }
}

fn key(folder: &str, name: &str) -> String {
    format!("{folder}/{}", name.replace('.', "%2e").replace(':', "%3a"))
}

fn decode(json: &[u8]) -> Result<History, String> {
    match serde_json::from_slice::<History>(json).map_err(|error| error.to_string())? {
        history @ History { version: VERSION, .. } => Ok(history),
        History { version, .. } => {
            Err(format!("it has version {version}, and this release reads {VERSION}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::position::TopicId;

    fn topic(letter: &str) -> Lineage {
        Lineage { topic_id: TopicId::from_base64(&letter.repeat(22)), leader_epoch: Some(0) }
    }

    fn range(start: i64, end: i64) -> OffsetRange {
        OffsetRange { start, end, records: (end - start) as u64 }
    }

    /// Transaction 1 read the old topic, and an attempt at 2 has begun on the new one.
    fn replaced() -> History {
        let mut history = History::default();
        history.push(1, None, &range(80, 100), topic("o"));
        history.push(2, Some(&range(80, 100)), &range(0, 20), topic("n"));
        history
    }

    #[test]
    fn an_attempt_that_failed_leaves_no_trace() {
        for txid in [2, 3] {
            let mut history = replaced();
            history.rewind_to(txid, Some(&range(80, 100)));
            assert_eq!(history.before(txid), Some(topic("o")));
        }
    }

    #[test]
    fn a_change_that_was_built_on_stays_though_old_offsets_come_again() {
        let mut history = replaced();
        history.rewind_to(3, Some(&range(0, 20)));
        history.rewind_to(7, Some(&range(80, 100)));
        assert_eq!(history.before(7), Some(topic("n")));
    }
}
