//! The map from external ids to values.
//!
//! With millions of values, one lookup is a chain of dependent cache misses. Ids are therefore looked up in batches,
//! with one short loop per step of the chain, so that the processor overlaps many misses.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::ids::{Id, Ids};
use super::{ElementId, Names};

/// The sentinel for an id that has no value.
const NO_VALUE: ElementId = ElementId::MAX;
/// The length in bytes of the longest id that a [`Key`] stores inline.
const MAX_INLINE_LENGTH: usize = 15;

/// A short id and its length, or the hash of a long id. A hash match must be confirmed against the value's name.
#[derive(Clone, Copy, PartialEq)]
struct Key([u8; MAX_INLINE_LENGTH + 1]);

impl Key {
    #[inline]
    fn from_text(text: &str) -> Self {
        let mut bytes = [0; MAX_INLINE_LENGTH + 1];
        match text.len() {
            length @ ..=MAX_INLINE_LENGTH => bytes[..length].copy_from_slice(text.as_bytes()),
            _ => bytes[..8].copy_from_slice(&FxBuildHasher.hash_one(text).to_le_bytes()),
        }
        bytes[MAX_INLINE_LENGTH] = text.len().min(MAX_INLINE_LENGTH + 1) as u8;
        Self(bytes)
    }

    #[inline]
    fn hash(&self) -> u64 {
        FxBuildHasher.hash_one(self.0)
    }
}

/// Maps each external id of one entity to its value.
#[derive(Default)]
pub struct IdMap {
    /// The text that precedes the id in a value's name.
    prefix: String,
    small_ids: Vec<ElementId>,
    empty_string: Option<ElementId>,
    text_ids: HashTable<(Key, ElementId)>,
}

impl IdMap {
    pub fn for_entity(entity: &str, names: &mut Names) -> Self {
        let prefix = format!("{entity}:");
        names.add_prefix(prefix.clone());
        Self { prefix, ..Self::default() }
    }

    /// Looks up all `ids` at once. A result of `None` may be a false negative, and must be confirmed by [`Self::find`].
    pub fn find_batch(&self, ids: &Ids, names: &Names) -> Vec<Option<ElementId>> {
        let mut values = vec![None; ids.len()];
        let mut keys = Vec::new();
        let mut long_ids = Vec::new();
        for (index, id) in ids.iter().enumerate() {
            match id {
                Id::Small(number) => values[index] = self.find_small_id(number),
                Id::EmptyString => values[index] = self.empty_string,
                Id::Text(text) => {
                    keys.push((index, Key::from_text(text)));
                    long_ids.extend((text.len() > MAX_INLINE_LENGTH).then_some((index, text)));
                }
            }
        }
        let hashes = keys.iter().map(|(_, key)| key.hash()).collect_vec();
        // The first entry with a matching hash tag is nearly always correct, and finding it does not load the entry.
        let entries = hashes.iter().map(|&hash| self.text_ids.find(hash, |_| true)).collect_vec();
        for ((index, key), entry) in keys.into_iter().zip(entries) {
            values[index] = entry.filter(|entry| entry.0 == key).map(|entry| entry.1);
        }
        let stored_ids =
            long_ids.iter().map(|&(index, _)| Some(self.get_id_bytes(values[index]?, names))).collect_vec();
        // Prefetch each stored id by reading its first and last byte.
        std::hint::black_box(stored_ids.iter().flatten().map(|id| id[0] ^ id[id.len() - 1]).max());
        for ((index, text), stored_id) in long_ids.into_iter().zip(stored_ids) {
            values[index].take_if(|_| stored_id != Some(text.as_bytes()));
        }
        values
    }

    #[inline]
    fn find_small_id(&self, number: u32) -> Option<ElementId> {
        self.small_ids.get(number as usize).copied().filter(|&value| value != NO_VALUE)
    }

    #[inline]
    fn get_id_bytes<'n>(&self, value: ElementId, names: &'n Names) -> &'n [u8] {
        &names.get_bytes(value as usize)[self.prefix.len()..]
    }

    pub fn find(&self, id: Id, names: &Names) -> Option<ElementId> {
        match id {
            Id::Small(number) => self.find_small_id(number),
            Id::EmptyString => self.empty_string,
            Id::Text(text) => {
                let key = Key::from_text(text);
                let is_match =
                    |&(other, value): &_| other == key && self.get_id_bytes(value, names) == text.as_bytes();
                self.text_ids.find(key.hash(), is_match).map(|entry| entry.1)
            }
        }
    }

    /// Creates a value for `id`, which must not have one, and appends its name to `names`.
    pub fn insert(&mut self, id: Id, names: &mut Names) -> ElementId {
        let value = names.push(format_args!("{}{id}", self.prefix));
        match id {
            Id::EmptyString => self.empty_string = Some(value),
            Id::Small(number) => {
                self.small_ids.resize(self.small_ids.len().max(number as usize + 1), NO_VALUE);
                self.small_ids[number as usize] = value;
            }
            Id::Text(text) => {
                let key = Key::from_text(text);
                self.text_ids.insert_unique(key.hash(), (key, value), |entry| entry.0.hash());
            }
        }
        value
    }
}
