//! The index of one relation, built by counting sorts in time linear in the number of rows and values.
//!
//! Rows are stored flat: `cells` holds their values in row-major order. `size` is the number of values in the database.

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::{Declaration, ElementId};

/// A binary relation with more cells than this has its two column indexes built in parallel.
const PARALLEL_INDEX_THRESHOLD: usize = 1 << 16;

/// The rows of one relation, grouped by their value in one column, in compressed sparse row (CSR) layout.
#[derive(Clone, Debug)]
pub(super) struct ColumnIndex {
    /// The rows with value `v` are rows `offsets[v]..offsets[v + 1]`.
    pub offsets: Vec<u32>,
    pub cells: Vec<ElementId>,
}

/// Returns `shift` zeros followed by, for each `v` in `0..=size`, the number of rows whose `column` is less than `v`.
#[inline(always)]
fn compute_offsets(size: usize, cells: &[ElementId], arity: usize, column: usize, shift: usize) -> Vec<u32> {
    let mut offsets = vec![0; size + 1 + shift];
    cells.chunks_exact(arity).for_each(|row| offsets[row[column] as usize + 1 + shift] += 1);
    (1..offsets.len()).for_each(|v| offsets[v] += offsets[v - 1]);
    offsets
}

impl ColumnIndex {
    /// Groups `rows` by `column` with a stable counting sort.
    #[inline(always)]
    fn new(size: usize, rows: &[ElementId], arity: usize, column: usize) -> Self {
        // Filling a group advances its offset to the start of the next group, which undoes the shift.
        let mut offsets = compute_offsets(size, rows, arity, column, 1);
        let mut cells = vec![0; rows.len()];
        for row in rows.chunks_exact(arity) {
            let next = &mut offsets[row[column] as usize + 1];
            cells[*next as usize * arity..][..arity].copy_from_slice(row);
            *next += 1;
        }
        Self { offsets, cells }
    }

    /// Sorts `rows` lexicographically, removes duplicates, and groups them by the first column.
    #[inline(always)]
    fn from_rows_sorted(size: usize, rows: &[ElementId], arity: usize) -> Self {
        let cells = if rows.chunks_exact(arity).is_sorted() {
            rows.to_vec()
        } else {
            let mut cells = Self::new(size, rows, arity, arity - 1).cells;
            for column in (0..arity - 1).rev() {
                cells = Self::new(size, &cells, arity, column).cells;
            }
            cells
        };
        Self::from_grouped_cells(size, cells, arity, 0)
    }

    /// Groups the pairs `rows` by `column`, sorts each group, and removes duplicates.
    fn from_pairs(size: usize, rows: &[ElementId], column: usize) -> Self {
        let Self { offsets, mut cells } = Self::new(size, rows, 2, column);
        for group_bounds in offsets.windows(2) {
            cells.as_chunks_mut::<2>().0[group_bounds[0] as usize..group_bounds[1] as usize]
                .sort_unstable_by_key(|pair| pair[1 - column]);
        }
        Self::from_grouped_cells(size, cells, 2, column)
    }

    /// Removes duplicates from `cells`, which must be grouped by `column` with equal rows adjacent.
    #[inline(always)]
    fn from_grouped_cells(size: usize, mut cells: Vec<ElementId>, arity: usize, column: usize) -> Self {
        let mut output_length = arity;
        for start in (arity..cells.len()).step_by(arity) {
            if cells[start..][..arity] != cells[output_length - arity..][..arity] {
                cells.copy_within(start..start + arity, output_length);
                output_length += arity;
            }
        }
        cells.truncate(output_length);
        Self { offsets: compute_offsets(size, &cells, arity, column, 0), cells }
    }

    /// Returns both column indexes of the symmetric closure of these pairs, which must be sorted.
    fn build_symmetric_indexes(self, size: usize) -> Vec<Self> {
        let swapped = Self::new(size, &self.cells, 2, 1).swap_columns();
        let mut cells = Vec::with_capacity(2 * self.cells.len());
        self.iter_pairs().merge(swapped.iter_pairs()).dedup().for_each(|pair| cells.extend([pair.0, pair.1]));
        drop((self, swapped));
        let first = Self { offsets: compute_offsets(size, &cells, 2, 0, 0), cells };
        let second = first.clone().swap_columns();
        vec![first, second]
    }

    fn iter_pairs(&self) -> impl Iterator<Item = (ElementId, ElementId)> {
        self.cells.as_chunks().0.iter().map(|&[first, second]| (first, second))
    }

    fn swap_columns(mut self) -> Self {
        self.cells.as_chunks_mut::<2>().0.iter_mut().for_each(|pair| pair.swap(0, 1));
        self
    }
}

/// The indexed facts of one relation.
#[derive(Clone, Debug, Default)]
pub struct RelationIndex {
    /// The values `v` with the fact `R(v, ..., v)`: all of a unary relation, and the loops of any other.
    pub diagonal: FixedBitSet,
    /// One index per column, sorted within each group. Empty if the relation is unary or empty.
    pub column_indexes: Vec<ColumnIndex>,
    pub symmetric: bool,
}

impl RelationIndex {
    #[inline]
    pub fn add_to_diagonal(&mut self, size: usize, value: ElementId) {
        self.diagonal.grow(size);
        self.diagonal.insert(value as usize);
    }

    /// Indexes `rows` in `self`, which must be empty, and returns the number of distinct rows.
    pub fn insert_rows(&mut self, size: usize, declaration: &Declaration, rows: &[ElementId]) -> usize {
        self.symmetric = declaration.symmetric;
        match declaration.arity() {
            _ if rows.is_empty() => 0,
            1 => {
                rows.iter().for_each(|&value| self.add_to_diagonal(size, value));
                self.diagonal.count_ones(..)
            }
            // With a constant `arity`, the inlined loops copy a row in one instruction.
            2 => self.build_column_indexes(size, rows, 2),
            arity => self.build_column_indexes(size, rows, arity),
        }
    }

    #[inline(always)]
    fn build_column_indexes(&mut self, size: usize, rows: &[ElementId], arity: usize) -> usize {
        // Build both indexes of a large relation in parallel, although that takes more total CPU time.
        let is_parallel = arity == 2 && !self.symmetric && rows.len() > PARALLEL_INDEX_THRESHOLD;
        let (first, second) = if is_parallel {
            rayon::join(
                || ColumnIndex::from_pairs(size, rows, 0),
                || Some(ColumnIndex::from_pairs(size, rows, 1)),
            )
        } else {
            (ColumnIndex::from_rows_sorted(size, rows, arity), None)
        };
        for row in first.cells.chunks_exact(arity) {
            if row.iter().all(|&value| value == row[0]) {
                self.add_to_diagonal(size, row[0]);
            }
        }
        let distinct_count = first.cells.len() / arity;
        if self.symmetric {
            self.column_indexes = first.build_symmetric_indexes(size);
        } else {
            self.column_indexes.extend([first].into_iter().chain(second));
            for column in self.column_indexes.len()..arity {
                self.column_indexes.push(ColumnIndex::new(
                    size,
                    &self.column_indexes[0].cells,
                    arity,
                    column,
                ));
            }
        }
        distinct_count
    }
}
