//! An append-only indexed map that is cheap to clone, because each engine clones the term graph to add a few terms.

use std::hash::Hash;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

#[derive(Clone, Debug)]
pub struct AppendOnlyMap<K, V> {
    /// The first entries, which are shared between clones.
    shared: Arc<IndexMap<K, V, FxBuildHasher>>,
    /// The entries that were added while `shared` had another owner.
    local: IndexMap<K, V, FxBuildHasher>,
}

impl<K, V> Default for AppendOnlyMap<K, V> {
    fn default() -> Self {
        Self { shared: Arc::default(), local: IndexMap::default() }
    }
}

impl<K: Hash + Eq + Clone, V: Clone> AppendOnlyMap<K, V> {
    pub fn len(&self) -> usize {
        self.shared.len() + self.local.len()
    }

    #[inline]
    pub fn get_entry(&self, index: usize) -> (&K, &V) {
        let get_local_entry =
            || self.local.get_index(index - self.shared.len()).expect("the term belongs to this graph");
        self.shared.get_index(index).unwrap_or_else(get_local_entry)
    }

    pub fn get_value_mut(&mut self, index: usize) -> &mut V {
        match index.checked_sub(self.shared.len()) {
            Some(index) => &mut self.local[index],
            None => &mut Arc::make_mut(&mut self.shared)[index],
        }
    }

    pub fn get_index_of(&self, key: &K) -> Option<usize> {
        self.shared.get_index_of(key).or_else(|| Some(self.shared.len() + self.local.get_index_of(key)?))
    }

    /// Appends `key`, which must be absent, and returns its index.
    pub fn push(&mut self, key: K, value: V) -> usize {
        match Arc::get_mut(&mut self.shared).filter(|_| self.local.is_empty()) {
            Some(unshared) => unshared.insert(key, value),
            None => self.local.insert(key, value),
        };
        self.len() - 1
    }
}
