//! Batches of cells, which every format converts by the same rules.

use std::fmt::Display;
use std::sync::Arc;

use dhncheck_core::data::ids::{BATCH_ROWS, Ids};
use dhncheck_core::error::{Error, Result};
use itertools::Itertools;

use super::id_text::{describe_rounded_id, normalise_id};
use super::request::{Format, Layout, Role};

/// Consecutive rows of one file or SQLite table.
pub struct Batch {
    pub layout: Arc<Layout>,
    /// The number of each row: its line in a CSV file, and otherwise its 1-based index.
    pub rows: Vec<usize>,
    /// One for each column of the layout.
    pub columns: Vec<Column>,
}

pub(super) type BatchSink<'a> = dyn FnMut(Batch) -> Result<()> + 'a;

impl Batch {
    pub(super) fn new(layout: &Arc<Layout>) -> Self {
        let columns = layout.columns.iter().map(|column| Column::new(column.role, layout.format)).collect();
        Self { layout: Arc::clone(layout), rows: Vec::with_capacity(BATCH_ROWS), columns }
    }

    /// Completes a row whose cells are all pushed, and sends the batch to `sink` if it is full.
    #[inline]
    pub(super) fn end_row(&mut self, row: usize, sink: &mut BatchSink) -> Result<()> {
        self.rows.push(row);
        if self.rows.len() < BATCH_ROWS {
            return Ok(());
        }
        let empty = Self::new(&self.layout);
        sink(std::mem::replace(self, empty))
    }

    /// Creates an error that is located at the row with this `index` in the batch.
    pub fn create_error(&self, index: usize, message: impl Display) -> Error {
        self.layout.create_error(self.rows[index], message)
    }
}

/// The cells of one column of a batch. A method that returns an error message has pushed no cell.
pub struct Column {
    role: Role,
    format: Format,
    /// The text of each cell. It is empty for NULL, and for a cell in `floats`.
    pub(crate) cells: Ids,
    /// For [`Role::Number`], the value of each cell that is stored as a float. Others are NaN, or past the end.
    floats: Vec<f64>,
    /// The ascending indices of the cells that were pushed with [`Self::push_missing_marker`].
    marker_indices: Vec<usize>,
    buffer: String,
}

impl Column {
    fn new(role: Role, format: Format) -> Self {
        Self {
            role,
            format,
            cells: Ids::default(),
            floats: Vec::new(),
            marker_indices: Vec::new(),
            buffer: String::new(),
        }
    }

    pub(super) fn get_float(&self, index: usize) -> Option<f64> {
        self.floats.get(index).copied().filter(|float| !float.is_nan())
    }

    /// Whether the cell is text such as `NA` that has neither quotes nor a type to mark it as a string.
    pub(super) fn has_missing_marker(&self, index: usize) -> bool {
        self.marker_indices.binary_search(&index).is_ok()
    }

    pub(super) fn push_missing_marker(&mut self, marker: &str) {
        self.marker_indices.push(self.cells.len());
        self.cells.push(marker);
    }

    /// Pushes the text of a CSV or Parquet cell. Ids and numbers are trimmed, and ids are normalised.
    #[inline]
    pub(super) fn push_text(&mut self, text: &str) -> Result<(), String> {
        self.cells.push(match self.role {
            Role::Id => normalise_id(text.trim(), self.format, &mut self.buffer)?,
            Role::Number => text.trim(),
            Role::Text | Role::Inspected => text,
        });
        Ok(())
    }

    /// Pushes the empty string of a format that distinguishes it from NULL. Only an id keeps that difference.
    pub(super) fn push_empty_string(&mut self) {
        if self.role == Role::Id { self.cells.push_empty_string() } else { self.cells.push("") }
    }

    /// Pushes a float whose type has a significand of `precision` bits. NaN is NULL.
    pub(super) fn push_float(&mut self, float: f64, precision: u32) -> Result<(), String> {
        match self.role {
            _ if float.is_nan() => self.cells.push(""),
            Role::Number => {
                self.floats.resize(self.cells.len(), f64::NAN);
                self.floats.push(float);
                self.cells.push("");
            }
            _ if float.abs() >= (1u64 << precision) as f64 => match self.role {
                Role::Inspected => self.cells.push("large"),
                _ => return Err(describe_rounded_id(format_args!("{float:e}"))),
            },
            _ if float.fract() == 0.0 => self.cells.push_integer(float as i64),
            _ if precision <= f32::MANTISSA_DIGITS => self.cells.push(&(float as f32).to_string()),
            _ => self.cells.push(&float.to_string()),
        }
        Ok(())
    }

    /// Pushes bytes in hexadecimal. In a column of numbers, the prefix `0x` keeps them from parsing as a decimal.
    pub(super) fn push_bytes(&mut self, bytes: &[u8]) {
        let prefix = if self.role == Role::Number { "0x" } else { "" };
        self.cells.push(&format!("{prefix}{:02x}", bytes.iter().format("")));
    }
}
