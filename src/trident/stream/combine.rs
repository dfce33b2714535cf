//! Folds a task's own tuples by key. Every tuple of a grouped aggregate passes through here.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;

use indexmap::IndexSet;

use super::KeySelector;
use super::operations::Types;
use crate::trident::stage::Operation;
use crate::trident::{Batch, Combiner};
use crate::{Emitter, Failure, Input, Tuple};

/// The keys are dropped when they number this many times those of a batch, plus `SPARE_KEYS`.
const MAX_KEYS_PER_USED_KEY: usize = 4;
const SPARE_KEYS: usize = 1024;

/// Keys, numbered as they were first seen.
///
/// They are kept from batch to batch. That saves building a table for each, and leaves the frequent keys,
/// which come early, side by side in memory.
type Keys<K> = Rc<RefCell<IndexSet<K, foldhash::fast::RandomState>>>;

pub(super) struct CombineByKey<T: Tuple, S: KeySelector<T>, C> {
    selector: S,
    combiner: C,
    /// For the batches that start from now on.
    keys: Keys<S::Key>,
    _input: Types<T>,
}

/// One batch's totals, by the numbers of their keys.
pub(super) struct Tally<K, V> {
    keys: Keys<K>,
    totals: Vec<Option<V>>,
}

impl<T: Tuple, S: KeySelector<T>, C> CombineByKey<T, S, C> {
    pub(super) fn new(selector: S, combiner: C) -> Self {
        Self { selector, combiner, keys: Keys::default(), _input: PhantomData }
    }
}

impl<T: Tuple, S: KeySelector<T>, C: Combiner<T>> Operation for CombineByKey<T, S, C> {
    type Input = T;
    type Output = (S::Key, C::Value);
    type Partial = Option<Tally<S::Key, C::Value>>;

    #[inline]
    fn execute(
        &mut self,
        tally: &mut Self::Partial,
        tuple: Input<T>,
        _: &mut Emitter<Self::Output>,
    ) -> Result<(), Failure> {
        let (key, value) = (self.selector.select(tuple), self.combiner.init(tuple)?);
        let Tally { keys, totals } =
            tally.get_or_insert_with(|| Tally { keys: Rc::clone(&self.keys), totals: Vec::new() });
        let mut keys = keys.borrow_mut();
        let number =
            keys.get_index_of(&*key).unwrap_or_else(|| keys.insert_full(key.into_owned()).0);
        if number >= totals.len() {
            totals.resize_with(keys.len(), || None);
        }
        match &mut totals[number] {
            Some(total) => self.combiner.combine(total, value),
            none => *none = Some(value),
        }
        Ok(())
    }

    fn finish(
        &mut self,
        _: Batch,
        tally: Self::Partial,
        out: &mut Emitter<Self::Output>,
    ) -> Result<(), Failure> {
        let Some(Tally { keys, totals }) = tally else { return Ok(()) };
        let (keys, used) = (keys.borrow(), totals.iter().flatten().count());
        if keys.len() > MAX_KEYS_PER_USED_KEY * used + SPARE_KEYS {
            self.keys = Keys::default();
        }
        let mut totals =
            keys.iter().zip(totals).filter_map(|(key, total)| total.map(|it| (key.clone(), it)));
        Ok(totals.try_for_each(|total| out.emit(total))?)
    }
}
