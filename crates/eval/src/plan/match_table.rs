//! The matches that a `SegmentReduce` aggregates, in compressed sparse row (CSR) format.

use std::slice::ChunksExact;

/// The index of a row of a stage. A row represents one element, or several with equal values in that stage.
pub type RowIndex = u32;

/// A matrix of more bytes than this is assumed not to fit in the CPU cache.
const CACHE_BYTES: usize = 8 << 20;

#[inline(always)]
fn prefetch<T>(_entry: &T) {
    // SAFETY: every x86-64 processor has this instruction, and it has no observable effect.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(std::ptr::from_ref(_entry).cast(), std::arch::x86_64::_MM_HINT_T1);
    }
}

/// A list of records for each row. A record holds one row index per factor, followed by its multiplicity: the number
/// of matches that select those rows.
#[derive(Clone)]
pub struct MatchTable {
    stride: usize,
    /// Row `r` occupies `entries[row_offsets[r]..row_offsets[r + 1]]`.
    row_offsets: Vec<u32>,
    entries: Vec<u32>,
}

impl MatchTable {
    /// An empty table for records with `factor_count` factors.
    pub fn new(factor_count: usize) -> Self {
        Self { stride: factor_count + 1, row_offsets: vec![0], entries: Vec::new() }
    }

    /// Appends a record to the current row.
    #[inline]
    pub fn push_record(&mut self, rows: &[RowIndex], multiplicity: u32) {
        rows.iter().for_each(|&row| self.entries.push(row));
        self.entries.push(multiplicity);
    }

    #[inline]
    pub fn end_row(&mut self) {
        self.row_offsets.push(self.entries.len() as u32);
    }

    /// The concatenation of the rows of `parts`, which must not be empty.
    pub fn concat(parts: Vec<Self>) -> Self {
        let mut table = Self::new(parts[0].stride - 1);
        table.entries.reserve_exact(parts.iter().map(Self::entry_count).sum());
        for part in parts {
            let offset = table.entries.len() as u32;
            table.row_offsets.extend(part.row_offsets[1..].iter().map(|end| offset + end));
            table.entries.extend_from_slice(&part.entries);
        }
        table
    }

    /// Prefetches the rows of `matrix` that the records of `row` select for `factor`, if `matrix` exceeds
    /// `CACHE_BYTES`.
    #[inline(always)]
    pub fn prefetch<T>(&self, row: usize, factor: usize, matrix: &[T], width: usize) {
        if size_of_val(matrix) > CACHE_BYTES && row + 1 < self.row_offsets.len() {
            for record in self.iter_records(row).take(64) {
                let entries = &matrix[record[factor] as usize * width..][..width];
                entries.iter().step_by((64 / size_of::<T>()).max(1)).for_each(prefetch);
            }
        }
    }

    /// The total number of `u32` entries.
    pub fn entry_count(&self) -> usize {
        self.entries.len()
    }

    /// The records of `row`, as one flat slice.
    #[inline(always)]
    pub fn get_row_entries(&self, row: usize) -> &[u32] {
        &self.entries[self.row_offsets[row] as usize..self.row_offsets[row + 1] as usize]
    }

    /// The records of `row`.
    #[inline(always)]
    pub fn iter_records(&self, row: usize) -> ChunksExact<'_, u32> {
        self.get_row_entries(row).chunks_exact(self.stride)
    }

    /// A table that contains only `rows`, in that order.
    #[must_use]
    pub fn select_rows(&self, rows: &[RowIndex]) -> Self {
        let mut selected = Self::new(self.stride - 1);
        for &row in rows {
            selected.entries.extend_from_slice(self.get_row_entries(row as usize));
            selected.end_row();
        }
        selected
    }

    /// The row index of `factor` in every record.
    pub fn iter_factor_rows_mut(&mut self, factor: usize) -> impl Iterator<Item = &mut RowIndex> {
        self.entries.iter_mut().skip(factor).step_by(self.stride)
    }
}
