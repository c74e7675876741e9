//! Memoised ranges that depend only on the cells.

use std::cell::RefCell;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::range::Range;
use super::statement::{BinderId, FormId};

pub(crate) type Cache<K, V> = RefCell<FxHashMap<K, V>>;

/// Caches of results that depend only on the cells, shared by all branches.
#[derive(Default)]
pub struct CellCache {
    /// Keyed by (form, binder, cell): the contribution of one tuple to the form's sums over that binder.
    pub(crate) tuple_contributions: Cache<(FormId, BinderId, usize), Range>,
    /// Keyed by (form, block, divisors): the contribution of one tuple to the form's sums over all binders.
    pub(crate) block_contributions: Cache<(FormId, usize, Vec<Option<u64>>), Range>,
    /// Keyed by (binder, coordinate, block): the range of the messages, or `None` if no tuple can match.
    pub(crate) message_ranges: Cache<(BinderId, usize, usize), Option<Range>>,
}

/// Memoises `compute` under `key`. A `key` of `None` bypasses the cache.
pub(crate) fn get_or_compute<K: Hash + Eq, V: Clone>(
    cache: &Cache<K, V>,
    key: Option<K>,
    compute: impl FnOnce() -> V,
) -> V {
    let cached = key.as_ref().and_then(|key| cache.borrow().get(key).cloned());
    cached.unwrap_or_else(|| {
        let value = compute();
        cache.borrow_mut().extend(key.map(|key| (key, value.clone())));
        value
    })
}
