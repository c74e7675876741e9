//! Merges the elements that a stage cannot distinguish into one row.
//!
//! A row of a stage is a function of its records in the stage's match tables. Elements with equal records therefore
//! have equal values for any weights. Applied stage by stage, this is colour refinement.

use std::hash::{Hash, Hasher};

use dhncheck_core::data::{Database, ElementId, Feature};
use hashbrown::HashTable;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHasher};

use super::{MatchTable, RowIndex};

/// The number of elements sampled to decide whether to merge a large stage.
const SAMPLE_SIZE: usize = 1 << 14;

/// Maps each element to its row in one stage.
pub enum RowMapping {
    /// Every element has row 0.
    Constant,
    /// The row index equals the element id.
    Identity,
    Table(Vec<RowIndex>),
}

impl RowMapping {
    #[inline]
    pub fn get_row(&self, element: ElementId) -> RowIndex {
        match self {
            Self::Constant => 0,
            Self::Identity => element,
            Self::Table(rows) => rows[element as usize],
        }
    }

    /// Replaces each element id in `values` by its row index.
    pub fn map_in_place<'a>(&self, values: impl Iterator<Item = &'a mut ElementId>) {
        match self {
            Self::Constant => values.for_each(|element| *element = 0),
            Self::Identity => {}
            Self::Table(rows) => values.for_each(|element| *element = rows[*element as usize]),
        }
    }
}

/// A match table with one record for each element that has `feature`: the first element with the same feature values.
pub(super) fn build_feature_match_table(database: &Database, feature: Feature) -> MatchTable {
    let mut match_table = MatchTable::new(1);
    let mut representatives = FxHashMap::default();
    for element in database.values() {
        if let Some(row) = database.feature_table().get(feature, element) {
            match_table.push_record(&[*representatives.entry(row).or_insert(element)], 1);
        }
        match_table.end_row();
    }
    match_table
}

/// Deduplicates the rows of `tables`, which each have `element_count` rows, keeping the first row of each equivalence
/// class. Returns the mapping from elements to rows, and the number of rows.
pub(super) fn merge_equivalent_rows(element_count: usize, tables: &mut [MatchTable]) -> (RowMapping, usize) {
    let hash = |element| {
        let mut hasher = FxHasher::default();
        tables.iter().for_each(|match_table| match_table.get_row_entries(element).hash(&mut hasher));
        hasher.finish()
    };
    if element_count > 8 * SAMPLE_SIZE
        && is_mostly_distinct(
            (0..element_count).step_by(element_count / SAMPLE_SIZE).map(hash).collect(),
            element_count,
        )
    {
        return (RowMapping::Identity, element_count);
    }
    let hashes: Vec<u64> = (0..element_count).into_par_iter().with_min_len(1024).map(hash).collect();
    let mut table = HashTable::<(u64, RowIndex)>::new();
    let mut representatives = Vec::<ElementId>::new();
    let assign_row = |(element, &hash): (usize, &u64)| {
        let is_equivalent = |&(other, row): &(u64, RowIndex)| {
            other == hash
                && tables.iter().all(|match_table| {
                    match_table.get_row_entries(element)
                        == match_table.get_row_entries(representatives[row as usize] as usize)
                })
        };
        let entry = table.entry(hash, is_equivalent, |&(hash, _)| hash).or_insert_with(|| {
            representatives.push(element as ElementId);
            (hash, representatives.len() as RowIndex - 1)
        });
        entry.get().1
    };
    let rows = hashes.iter().enumerate().map(assign_row).collect();
    if representatives.len() == element_count {
        return (if element_count == 1 { RowMapping::Constant } else { RowMapping::Identity }, element_count);
    }
    tables.par_iter_mut().for_each(|match_table| *match_table = match_table.select_rows(&representatives));
    (
        if representatives.len() == 1 { RowMapping::Constant } else { RowMapping::Table(rows) },
        representatives.len(),
    )
}

/// Whether `sample`, a sample of the row hashes, suggests that merging would save less time than it costs.
fn is_mostly_distinct(mut sample: Vec<u64>, element_count: usize) -> bool {
    sample.sort_unstable();
    let duplicate_count = sample.windows(2).filter(|pair| pair[0] == pair[1]).count();
    // The expected number of equal pairs in the sample if each element had exactly one duplicate.
    duplicate_count < sample.len() * sample.len() / element_count / 2
}
