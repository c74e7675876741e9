//! The source locations of the rows of a relation, for errors that are found after its table is read.

use std::sync::Arc;

use dhncheck_core::error::Error;

use super::batch::Batch;
use super::request::Layout;

/// Maps the index of each row that was kept to its file and row number.
#[derive(Default)]
pub(super) struct RowLocations {
    pub row_count: usize,
    /// For each file, the index of its first row.
    files: Vec<(usize, Arc<Layout>)>,
    /// For each run of consecutive row numbers, the index and the number of its first row.
    runs: Vec<(usize, usize)>,
}

impl RowLocations {
    pub fn start_batch(&mut self, batch: &Batch) {
        if self.files.last().is_none_or(|(_, layout)| !Arc::ptr_eq(layout, &batch.layout)) {
            self.files.push((self.row_count, Arc::clone(&batch.layout)));
        }
    }

    #[inline]
    pub fn push_row(&mut self, row: usize) {
        if self.runs.last().is_none_or(|&(start, first_row)| first_row + (self.row_count - start) != row) {
            self.runs.push((self.row_count, row));
        }
        self.row_count += 1;
    }

    /// Creates an error that is located at the kept row with this `index`.
    pub fn create_error(&self, index: usize, message: &str) -> Error {
        let (_, layout) =
            self.files.iter().rfind(|(start, _)| *start <= index).expect("each row is in a file");
        let (start, first_row) =
            self.runs.iter().rfind(|(start, _)| *start <= index).expect("each row is in a run");
        layout.create_error(first_row + (index - start), message)
    }
}
