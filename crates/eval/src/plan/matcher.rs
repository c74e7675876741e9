//! Enumerates the matches of a pattern at every element, in parallel.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use dhncheck_core::budget::AbortReason;
use dhncheck_core::data::{Database, ElementId};
use dhncheck_core::term::{Atom, Pattern, Variable};
use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rayon::prelude::*;

use super::merge::RowMapping;
use super::{MatchTable, RowIndex};
use crate::evaluator::{find_candidates, is_atom_satisfied};

/// The maximum number of `u32` entries in the match table of one pattern: 4 GB.
const MAX_TABLE_ENTRIES: usize = 1 << 30;
/// The number of roots in one parallel task.
const ROOTS_PER_TASK: usize = 512;
/// The number of element ids that are mapped to rows in one batch, so that the memory accesses overlap.
const LOOKUP_BATCH_SIZE: usize = 4096;

/// A pattern with its guards evaluated at every element.
pub(super) struct Matcher<'a> {
    database: &'a Database,
    pattern: &'a Pattern,
    guards: Vec<Option<Arc<FixedBitSet>>>,
    /// For each variable, the atoms in which it is the last variable.
    atoms_by_last_variable: Vec<Vec<&'a Atom>>,
}

impl<'a> Matcher<'a> {
    pub fn new(database: &'a Database, pattern: &'a Pattern, guards: Vec<Option<Arc<FixedBitSet>>>) -> Self {
        let atoms_by_last_variable = (0..pattern.variable_count())
            .map(|variable| pattern.iter_atoms_ending_at(variable).collect())
            .collect();
        Self { database, pattern, guards, atoms_by_last_variable }
    }

    #[inline]
    fn satisfies_guard(&self, variable: Variable, element: ElementId) -> bool {
        self.guards[variable].as_ref().is_none_or(|guard| guard.contains(element as usize))
    }

    /// Calls `visit` on each match rooted at `root`, until it returns `Break`. `values` is a buffer with one entry
    /// per variable.
    #[inline]
    fn visit_matches(
        &self,
        root: usize,
        values: &mut [ElementId],
        visit: &mut impl FnMut(&[ElementId]) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        values[0] = root as ElementId;
        match values.len() {
            _ if !self.satisfies_guard(0, values[0]) => Continue(()),
            1 => visit(values),
            _ => self.extend_match(1, values, visit),
        }
    }

    fn extend_match(
        &self,
        variable: Variable,
        values: &mut [ElementId],
        visit: &mut impl FnMut(&[ElementId]) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (source, mut candidates) = find_candidates(self.database, self.pattern, &values[..variable]);
        let is_satisfied = |atom: &Atom, values: &[ElementId]| {
            source.is_some_and(|source_atom| std::ptr::eq(atom, source_atom))
                || is_atom_satisfied(self.database, atom, values)
        };
        candidates.try_for_each(|element| {
            values[variable] = element;
            if !self.satisfies_guard(variable, element)
                || !self.atoms_by_last_variable[variable].iter().all(|atom| is_satisfied(atom, values))
            {
                Continue(())
            } else if variable + 1 == values.len() {
                visit(values)
            } else {
                self.extend_match(variable + 1, values, visit)
            }
        })
    }

    /// For each of the first `root_count` elements, whether the pattern has a match rooted there.
    pub fn find_matched_roots(&self, root_count: usize) -> Vec<bool> {
        let new_buffer = || vec![0; self.pattern.variable_count()];
        let is_matched = |values: &mut Vec<ElementId>, root| {
            self.visit_matches(root, values, &mut |_| Break(())).is_break()
        };
        (0..root_count)
            .into_par_iter()
            .with_min_len(ROOTS_PER_TASK)
            .map_init(new_buffer, is_matched)
            .collect()
    }

    /// For a pattern with two variables, returns each root with more than `threshold` matches, and its matched
    /// neighbours.
    pub fn find_high_degree_roots(&self, threshold: usize) -> Vec<(ElementId, Vec<ElementId>)> {
        let collect_neighbours = |neighbours: &mut Vec<ElementId>, root| {
            neighbours.clear();
            let _: ControlFlow<()> = self.visit_matches(root, &mut [0; 2], &mut |values| {
                neighbours.push(values[1]);
                Continue(())
            });
            (neighbours.len() > threshold).then(|| (root as ElementId, neighbours.clone()))
        };
        (0..self.database.size())
            .into_par_iter()
            .with_min_len(ROOTS_PER_TASK)
            .map_init(Vec::new, collect_neighbours)
            .flatten_iter()
            .collect()
    }

    /// The match table for the first `root_count` elements, with each row sorted and equal records merged. `factors`
    /// gives each factor's variable and the row mapping of its stage. Unless `keeps_multiplicities`, every
    /// multiplicity is 1.
    pub fn build_match_table(
        &self,
        root_count: usize,
        factors: &[(Variable, &RowMapping)],
        keeps_multiplicities: bool,
    ) -> Result<MatchTable, AbortReason> {
        let entry_count = AtomicUsize::new(0);
        let build_chunk = |first_root: usize| {
            let mut table = MatchTable::new(factors.len());
            let mut values = vec![0; self.pattern.variable_count()];
            let mut pending = Vec::new();
            let mut counts = Vec::new();
            let last_root = root_count.min(first_root + ROOTS_PER_TASK) - 1;
            for root in first_root..=last_root {
                let mut match_count = 0;
                let remaining_capacity = MAX_TABLE_ENTRIES
                    .checked_sub(entry_count.load(Ordering::Relaxed) + table.entry_count())?;
                let mut visit = |values: &[ElementId]| {
                    match_count += 1;
                    factors.iter().for_each(|(variable, _)| pending.push(values[*variable]));
                    if pending.len() > remaining_capacity / 2 { Break(()) } else { Continue(()) }
                };
                self.visit_matches(root, &mut values, &mut visit).continue_value()?;
                counts.push(match_count);
                if root < last_root && pending.len() < LOOKUP_BATCH_SIZE {
                    continue;
                }
                for (factor_index, (_, row_mapping)) in factors.iter().enumerate() {
                    row_mapping.map_in_place(pending.iter_mut().skip(factor_index).step_by(factors.len()));
                }
                let mut unwritten_rows = &mut pending[..];
                for match_count in counts.drain(..) {
                    let rows = unwritten_rows.split_off_mut(..match_count * factors.len())?;
                    write_row(&mut table, rows, factors.len(), match_count, keeps_multiplicities);
                }
                pending.clear();
            }
            (entry_count.fetch_add(table.entry_count(), Ordering::Relaxed) + table.entry_count()
                <= MAX_TABLE_ENTRIES)
                .then_some(table)
        };
        let chunks: Option<_> =
            (0..root_count).into_par_iter().step_by(ROOTS_PER_TASK).map(build_chunk).collect();
        chunks.map(MatchTable::concat).ok_or_else(|| AbortReason::SizeLimit {
            quantity: "entries in the table of matches",
            size: entry_count.into_inner(),
            limit: MAX_TABLE_ENTRIES,
        })
    }
}

/// Appends the records of one root to `table`. `rows` holds `factor_count` row indices for each of its `match_count`
/// matches.
#[inline]
fn write_row(
    table: &mut MatchTable,
    rows: &mut [RowIndex],
    factor_count: usize,
    match_count: usize,
    keeps_multiplicities: bool,
) {
    let mut push_records = |rows: &[RowIndex], match_count: usize| {
        let mut remaining = if keeps_multiplicities { match_count } else { match_count.min(1) };
        while remaining > 0 {
            let multiplicity = u32::try_from(remaining).unwrap_or(u32::MAX);
            table.push_record(rows, multiplicity);
            remaining -= multiplicity as usize;
        }
    };
    match factor_count {
        0 => push_records(&[], match_count),
        1 => {
            rows.sort_unstable();
            rows.chunk_by(|a, b| a == b).for_each(|equal| push_records(&equal[..1], equal.len()));
        }
        _ => (rows.chunks_exact(factor_count).sorted_unstable().dedup_with_count())
            .for_each(|(match_count, rows)| push_records(rows, match_count)),
    }
    table.end_row();
}
