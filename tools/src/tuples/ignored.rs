//! The fields to leave out of a tuple's JSON.

use std::cell::Cell;

/// Field names, which apply at any depth. Each notes whether a tuple has had it.
#[derive(Default)]
pub(crate) struct Ignored(Vec<(String, Cell<bool>)>);

impl Ignored {
    pub(crate) fn new(fields: &[String]) -> Self {
        Self(fields.iter().map(|field| (field.clone(), Cell::new(false))).collect())
    }

    pub(crate) fn covers(&self, field: &str) -> bool {
        let same = self.0.iter().filter(|(name, _)| name == field);
        same.map(|(_, met)| met.set(true)).count() > 0
    }

    pub(crate) fn never_met(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, met)| !met.get()).map(|(name, _)| name.as_str())
    }
}
