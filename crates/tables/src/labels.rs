//! Labels for training: a table with the columns `value`, `label` and optionally `split`.

use std::path::Path;
use std::sync::Arc;

use dhncheck_core::data::ids::Id;
use dhncheck_core::data::{ElementId, NamedDatabase, Names};
use dhncheck_core::error::{Error, ErrorKind, Result};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use unicode_normalization::UnicodeNormalization;

use super::batch::Batch;
use super::cell_text::{is_missing_cell, parse_boolean, trim_cell};
use super::files::FileTable;
use super::id_text::normalise_id;
use super::request::{ColumnRequest, Layout, Role};
use crate::Notice;

const VALUE_COLUMN: usize = 0;
const LABEL_COLUMN: usize = 1;
const SPLIT_COLUMN: usize = 2;

/// What a labelled value is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Split {
    /// Fitting the parameters.
    Train,
    /// Choosing the best checkpoint.
    Valid,
    /// The final evaluation.
    Test,
}

/// The verdict that is expected for one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// The value.
    pub value: ElementId,
    /// Whether it should be accepted.
    pub positive: bool,
    /// Its split. In one file, either every label has one or none has.
    pub split: Option<Split>,
}

/// Reads at least one label, each for a different value of `data`, in the order of the table at `path`.
/// Also returns notices about the rows that were merged or dropped.
pub fn read_labels(path: &Path, data: &NamedDatabase) -> Result<(Vec<Label>, Vec<Notice>)> {
    let request = ColumnRequest {
        required: vec![("value", Role::Text), ("label", Role::Text)],
        get_optional_role: &|name| name.eq_ignore_ascii_case("split").then_some(Role::Text),
    };
    let mut reader = LabelReader {
        names: &data.names,
        values: data.names.iter().zip(0..).collect(),
        rows: Vec::new(),
        row_indices: vec![None; data.names.len()],
        merged_count: 0,
        dropped_count: 0,
    };
    FileTable::open(path)?.read(&request, &mut |batch| {
        if batch.columns.len() > SPLIT_COLUMN + 1 {
            return Err(Error::new(
                ErrorKind::Data,
                format!("{} has several columns `split`", path.display()),
            ));
        }
        (0..batch.rows.len()).try_for_each(|index| reader.add_row(&batch, index))
    })?;
    if reader.rows.is_empty() {
        return Err(Error::new(ErrorKind::Data, format!("{} has no rows with a label", path.display())));
    }
    let notices = [
        Notice::for_merged_rows(path.display(), reader.merged_count),
        Notice::for_dropped_rows(path.display(), reader.dropped_count, "an empty label"),
    ];
    Ok((reader.rows.into_iter().map(|row| row.label).collect(), notices.into_iter().flatten().collect()))
}

/// A label and its location.
struct LabelRow {
    label: Label,
    layout: Arc<Layout>,
    number: usize,
}

impl LabelRow {
    /// Describes the location for a message about the row `other`.
    fn describe_location(&self, other: &Self) -> String {
        if Arc::ptr_eq(&self.layout, &other.layout) {
            return format!("row {}", self.number);
        }
        format!("row {} of {}", self.number, self.layout.path.display())
    }
}

struct LabelReader<'a> {
    names: &'a Names,
    values: FxHashMap<&'a str, ElementId>,
    rows: Vec<LabelRow>,
    /// For each value, the index of its label in `rows`.
    row_indices: Vec<Option<usize>>,
    merged_count: usize,
    dropped_count: usize,
}

impl LabelReader<'_> {
    fn add_row(&mut self, batch: &Batch, index: usize) -> Result<()> {
        let Some(positive) = parse_label(batch, index)? else {
            self.dropped_count += 1;
            return Ok(());
        };
        let label =
            Label { value: self.find_value(batch, index)?, positive, split: parse_split(batch, index)? };
        let row = LabelRow { label, layout: Arc::clone(&batch.layout), number: batch.rows[index] };
        if let Some(first) =
            self.rows.first().filter(|first| first.label.split.is_some() != label.split.is_some())
        {
            let (without_split, with_split) =
                if label.split.is_none() { (&row, first) } else { (first, &row) };
            let message =
                format!("there is no split, but {} has one", with_split.describe_location(without_split));
            return Err(without_split
                .layout
                .create_error(without_split.number, message)
                .with_help("give every row a split, or none"));
        }
        match self.rows.get(*self.row_indices[label.value as usize].get_or_insert(self.rows.len())) {
            None => self.rows.push(row),
            Some(earlier) if earlier.label == label => self.merged_count += 1,
            Some(earlier) => {
                let column = if earlier.label.positive == positive { "split" } else { "label" };
                let name = &self.names[label.value as usize];
                let location = earlier.describe_location(&row);
                return Err(
                    batch.create_error(index, format!("`{name}` has a different {column} in {location}"))
                );
            }
        }
        Ok(())
    }

    /// Finds the value that row `index` names, with or without its entity.
    fn find_value(&self, batch: &Batch, index: usize) -> Result<ElementId> {
        let cell = batch.columns[VALUE_COLUMN].cells.get(index).to_string();
        let text = trim_cell(&cell);
        let prefixes = self.names.prefixes();
        let (prefix, id) =
            text.split_at(prefixes.iter().find(|&prefix| text.starts_with(prefix)).map_or(0, String::len));
        let normalised =
            normalise_id(id, batch.layout.format, &mut String::new()).map(|id| [prefix, id].concat());
        // `eval` puts an apostrophe before a name that a spreadsheet would run as a formula.
        let unescaped = text.strip_prefix('\'').unwrap_or(text);
        // Names from SQLite and facts files are not normalised.
        let decomposed: String = text.nfd().collect();
        let spellings = [&cell, text, unescaped, normalised.as_deref().unwrap_or(text), &decomposed];

        let find_name = |name: &str| self.values.get(name).copied();
        if let Some(value) = spellings.into_iter().find_map(find_name) {
            return Ok(value);
        }
        let find_in_entity = |prefix| spellings.iter().find_map(|id| find_name(&format!("{prefix}{id}")));
        match prefixes.iter().filter_map(find_in_entity).collect_vec()[..] {
            [value] => Ok(value),
            [] if text.is_empty() => Err(batch.create_error(index, "there is a label, but no value")),
            [] => {
                let message =
                    normalised.err().unwrap_or_else(|| format!("the database has no value `{text}`"));
                let example = self.names.iter().next().unwrap_or_default();
                Err(batch
                    .create_error(index, message)
                    .with_help(format!("name values as `eval` prints them, such as `{example}`")))
            }
            ref candidates => {
                let names = candidates.iter().map(|&value| &self.names[value as usize]).join(" or ");
                Err(batch
                    .create_error(index, format!("`{text}` could be {names}"))
                    .with_help("write the entity before the id"))
            }
        }
    }
}

fn parse_label(batch: &Batch, index: usize) -> Result<Option<bool>> {
    let cell = batch.columns[LABEL_COLUMN].cells.get(index);
    match parse_boolean(cell) {
        // `-` is also the name of the negative class.
        None if !is_missing_cell(cell) || matches!(cell, Id::Text(text) if trim_cell(text) == "-") => {
            Err(batch
                .create_error(index, format!("`{cell}` is not a label"))
                .with_help("write 1 or 0, true or false, yes or no"))
        }
        label => Ok(label),
    }
}

fn parse_split(batch: &Batch, index: usize) -> Result<Option<Split>> {
    let cell = batch.columns.get(SPLIT_COLUMN).map(|column| column.cells.get(index));
    let Some(cell) = cell.filter(|&cell| !is_missing_cell(cell)) else { return Ok(None) };
    match trim_cell(&cell.to_string()).to_lowercase().as_str() {
        "train" => Ok(Some(Split::Train)),
        "valid" | "val" | "validation" => Ok(Some(Split::Valid)),
        "test" => Ok(Some(Split::Test)),
        _ => Err(batch
            .create_error(index, format!("`{cell}` is not a split"))
            .with_help("write train, valid or test")),
    }
}
