//! A bolt that acks a word once its count is in the store.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use microburst::prelude::*;
use microburst::store::{Lease, Store, Transaction};

use crate::common::{Word, WordCount};

/// Keeps a transaction well within ZooKeeper's limit.
const MAX_UNSAVED_WORDS: usize = 1000;

pub(crate) struct Count {
    counts: HashMap<String, u64>,
    unsaved: HashSet<String>,
    receipts: Vec<DetachedReceipt>,
    store: Arc<dyn Store>,
    lease: Lease,
}

impl Count {
    pub(crate) fn open(store: Arc<dyn Store>, task: &TaskContext) -> Result<Self, Failure> {
        task.check_store(&*store)?;
        let lease = Lease::claim(&*store, &format!("count-owners/{}", task.task_index()))?;
        let counts = totals(&*store)?.into_iter().map(|it| (it.word, it.count)).collect();
        Ok(Self { counts, unsaved: HashSet::new(), receipts: Vec::new(), store, lease })
    }

    fn save(&mut self) -> Result<(), Failure> {
        let put = |save: Transaction, word: &String| {
            // A word may hold characters that a key may not.
            let name: String = word.bytes().map(|byte| format!("{byte:02x}")).collect();
            save.put(format!("counts/{name}"), format!("{} {word}", self.counts[word]))
        };
        let save = self.unsaved.iter().fold(Transaction::new().under(&self.lease), put);
        if !self.unsaved.is_empty() && crate::is_saved(self.store.commit(&save))? {
            self.unsaved.clear();
            self.receipts.drain(..).for_each(DetachedReceipt::ack);
        }
        Ok(())
    }
}

pub(crate) fn totals(store: &dyn Store) -> Result<Vec<WordCount>, Failure> {
    let parse = |value: Vec<u8>| {
        let (count, word) = str::from_utf8(&value).ok()?.split_once(' ')?;
        Some(WordCount { word: word.into(), count: count.parse().ok()? })
    };
    let totals: Option<_> = store.list("counts")?.into_values().map(parse).collect();
    totals.ok_or_else(|| Failure::new("the store's `counts` are not this program's"))
}

impl Component for Count {
    type Output = ();

    fn tick(&mut self, _: &mut Emitter<()>) -> Result<(), Failure> {
        self.save()
    }

    fn flush(&mut self, _: &mut Emitter<()>) -> Result<(), Failure> {
        self.save()
    }
}

impl Bolt<Word> for Count {
    fn execute(
        &mut self,
        word: Input<Word>,
        receipt: Receipt,
        _: &mut Emitter<()>,
    ) -> Result<(), Failure> {
        *self.counts.entry(word.text.to_string()).or_default() += 1;
        self.receipts.push(receipt.detach());
        if self.unsaved.insert(word.text.to_string()) && self.unsaved.len() == MAX_UNSAVED_WORDS {
            self.save().map_err(|failure| Failure::fatal(failure.to_string()))?;
        }
        Ok(())
    }
}
