//! A cache of truth values. It is sparse, since most formulas are evaluated at few elements.

use dhncheck_core::data::ElementId;
use dhncheck_core::term::Formula;
use rustc_hash::FxHashMap;

/// Elements with consecutive ids tend to be queried together, so this many share one `u64`.
const ELEMENTS_PER_WORD: ElementId = u64::BITS / 2;

/// Two bits per (formula node, element): whether the truth value is cached, and the truth value.
#[derive(Default)]
pub struct TruthCache(FxHashMap<u64, u64>);

/// The key of the word that holds the entry, and the entry's bit offset in that word.
#[inline]
fn locate_entry(formula: Formula, element: ElementId) -> (u64, u32) {
    (
        (formula.index() as u64) << 32 | u64::from(element / ELEMENTS_PER_WORD),
        2 * (element % ELEMENTS_PER_WORD),
    )
}

impl TruthCache {
    #[inline]
    pub fn get(&self, formula: Formula, element: ElementId) -> Option<bool> {
        let (key, shift) = locate_entry(formula, element);
        let bits = self.0.get(&key)? >> shift;
        (bits & 1 == 1).then_some(bits & 2 == 2)
    }

    #[inline]
    pub fn set(&mut self, formula: Formula, element: ElementId, holds: bool) {
        let (key, shift) = locate_entry(formula, element);
        *self.0.entry(key).or_default() |= (1 | u64::from(holds) << 1) << shift;
    }
}
