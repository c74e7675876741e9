//! Cells of an id column that may not be ids: markers of missing values, and the labels of summary rows.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use dhncheck_core::data::Declaration;
use dhncheck_core::data::ids::Id;
use dhncheck_core::error::{Error, Result};
use itertools::Itertools;

use super::batch::Batch;
use super::cell_text::{is_missing_marker, is_report_line, is_total_label};
use super::id_text::DecimalText;
use super::request::{Format, Layout, Role};
use crate::Notice;

pub(super) fn create_summary_error(layout: &Layout, row: usize, label: &str) -> Error {
    layout
        .create_error(row, format!("`{label}` looks like a summary row, not data"))
        .with_help("remove the row or, if it is data, move it between two other rows")
}

/// A batch whose first columns hold ids, with lazily computed properties of those ids.
pub(super) struct IdBatch<'a> {
    pub batch: &'a Batch,
    /// For each id column, the index of its entity.
    pub entity_indices: &'a [usize],
    has_codes: OnceCell<Vec<bool>>,
}

impl<'a> IdBatch<'a> {
    pub fn new(batch: &'a Batch, entity_indices: &'a [usize]) -> Self {
        Self { batch, entity_indices, has_codes: OnceCell::new() }
    }

    #[inline]
    pub fn get_id(&self, column: usize, index: usize) -> Id<'a> {
        self.batch.columns[column].cells.get(index)
    }

    #[inline]
    pub fn may_be_missing(&self, column: usize, index: usize) -> bool {
        self.get_id(column, index) == Id::Text("") || self.batch.columns[column].has_missing_marker(index)
    }

    /// Whether `text` is `NA` and other ids of its entity are two capital letters, so that it may be a country code.
    fn could_be_code(&self, column: usize, text: &str) -> bool {
        let is_code = |id| matches!(id, Id::Text(code) if code != "NA" && matches!(code.as_bytes(), [b'A'..=b'Z', b'A'..=b'Z']));
        let columns = self.batch.columns.iter().take(self.entity_indices.len());
        let has_codes =
            self.has_codes.get_or_init(|| columns.map(|ids| ids.cells.iter().any(is_code)).collect());
        text == "NA"
            && self
                .entity_indices
                .iter()
                .zip(has_codes)
                .any(|(&entity_index, &has_code)| has_code && entity_index == self.entity_indices[column])
    }

    fn is_mostly_numeric(&self, column: usize) -> bool {
        let is_number = |id: &Id| match id {
            Id::Small(_) => true,
            Id::EmptyString => false,
            Id::Text(text) => DecimalText::parse(text).is_some(),
        };
        2 * self.batch.columns[column].cells.iter().filter(is_number).count() >= self.batch.rows.len()
    }
}

/// Classifies the ids of one table that have no value yet.
#[derive(Default)]
pub(super) struct PlaceholderCheck {
    pub is_entity_table: bool,
    /// Whether SQL reads the table too. Every string is then an id, and every row is a fact.
    has_create_table: bool,
    /// Whether `''` in SQLite has become a value.
    has_empty_string: bool,
    dropped_count: usize,
    /// The markers in the dropped rows.
    markers: BTreeSet<String>,
    /// The error for a label such as `Total` in the latest row. It is raised if that is the last row of its file.
    pending_total: Option<(Arc<Layout>, Error)>,
    has_rows: bool,
}

impl PlaceholderCheck {
    pub fn new(declaration: &Declaration) -> Self {
        Self {
            is_entity_table: declaration.is_entity,
            has_create_table: declaration.has_create_table,
            ..Self::default()
        }
    }

    /// Must be called before the rows of each batch.
    pub fn start_batch(&mut self, batch: &Batch) -> Result<()> {
        match self.pending_total.take_if(|_| !batch.rows.is_empty()) {
            Some((layout, error)) if !Arc::ptr_eq(&layout, &batch.layout) => Err(error),
            _ => Ok(()),
        }
    }

    /// Must be called after the rows of each batch.
    pub fn end_batch(&mut self, batch: &Batch) {
        self.has_rows |= !batch.rows.is_empty();
    }

    /// Whether the id in `column` of row `index`, which has no value, is missing. If so, counts the row as dropped.
    /// `is_listed_elsewhere` says that a table has listed all the ids of its entity.
    pub fn check_missing(
        &mut self,
        ids: &IdBatch,
        column: usize,
        index: usize,
        is_listed_elsewhere: bool,
    ) -> Result<bool> {
        let Id::Text(text) = ids.get_id(column, index) else { return Ok(false) };
        if ids.batch.columns[column].has_missing_marker(index) {
            if !is_listed_elsewhere && ids.could_be_code(column, text) {
                return if self.is_entity_table {
                    Ok(false)
                } else {
                    Err(ids.batch.create_error(index, "`NA` could be a two-letter code or a missing id").with_help(
                        "leave a missing id empty; write the code as \"NA\" in quotes, or list it in its entity's table",
                    ))
                };
            }
            // An entity's table rarely has missing ids, and these markers are also names.
            if self.is_entity_table && matches!(text, "NA" | "None" | "nan") && !ids.is_mostly_numeric(column)
            {
                return Err(ids
                    .batch
                    .create_error(index, format!("`{text}` could be an id or a missing id"))
                    .with_help(format!("remove the row or, if it is an id, write \"{text}\" in quotes")));
            }
            if !self.markers.contains(text) {
                self.markers.insert(text.to_owned());
            }
        } else if !text.is_empty() {
            return Ok(false);
        }
        if self.has_create_table {
            return Err(ids
                .batch
                .create_error(index, "an id is missing, so this row is not a fact, but a query would see it")
                .with_help("fill it in, or leave the column out of the relation"));
        }
        self.dropped_count += 1;
        Ok(true)
    }

    /// Fails if the id in `column` of row `index`, which is about to become a value, is likely to be a placeholder.
    pub fn check_new_id(&mut self, ids: &IdBatch, column: usize, index: usize) -> Result<()> {
        let batch = ids.batch;
        let text = match ids.get_id(column, index) {
            Id::Small(_) => return Ok(()),
            Id::Text(text) => text,
            // The generated SQL also treats `''` as an id.
            Id::EmptyString if matches!(ids.batch.layout.format, Format::Sqlite) => {
                self.has_empty_string = true;
                return Ok(());
            }
            Id::EmptyString => "",
        };
        if text.is_empty() || is_missing_marker(text) && text.contains(char::is_alphabetic) {
            let is_id = self.has_create_table
                || ids.could_be_code(column, text)
                || self.is_entity_table && !ids.is_mostly_numeric(column);
            return is_id.ok_or_else(|| {
                batch
                    .create_error(index, format!("the string `{text}` could be an id or a missing id"))
                    .with_help(
                        "store a missing id as NULL or an empty cell; list an id in its entity's table",
                    )
            });
        }
        let create_error = || create_summary_error(&batch.layout, batch.rows[index], text);
        if is_report_line(text) {
            return Err(create_error().with_help("remove the row"));
        }
        if is_total_label(text) {
            let has_numbers = batch.layout.columns.iter().any(|column| column.role == Role::Number);
            if ids.is_mostly_numeric(column) {
                return Err(create_error().with_help("remove the row"));
            } else if has_numbers && index == 0 && !self.has_rows {
                return Err(create_error());
            } else if index + 1 == batch.rows.len() {
                self.pending_total = Some((Arc::clone(&batch.layout), create_error()));
            }
        }
        Ok(())
    }

    /// Returns the warnings about the rows of `table` that were dropped, and about an empty id.
    pub fn finish(self, table: &str) -> Result<Vec<Notice>> {
        if let Some((_, error)) = self.pending_total {
            return Err(error);
        }
        let reason = match self.markers.iter().map(|marker| format!("`{marker}`")).join(", ") {
            markers if markers.is_empty() => "an empty id".to_owned(),
            markers => format!("a missing id ({markers})"),
        };
        let empty_string = (self.has_empty_string && !self.has_create_table).then(|| Notice {
            level: log::Level::Warn,
            message: format!(
                "{table}: `''` is an id, as it is to SQL; select `nullif(column, '')` if it stands for none"
            ),
        });
        Ok(Notice::for_dropped_rows(table, self.dropped_count, &reason)
            .into_iter()
            .chain(empty_string)
            .collect())
    }
}
