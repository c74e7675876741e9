//! Boolean columns in the table of a relation, which may say that a row is not a fact.
//!
//! A column with the name of a unary relation is its flag column, and selects the facts. Another Boolean column could
//! be a flag or an unrelated attribute, so it is an error unless a `from` clause lists the columns to read.

use dhncheck_core::data::Declaration;
use dhncheck_core::data::ids::Id;
use dhncheck_core::error::{Error, ErrorKind, Result};
use indexmap::IndexMap;
use itertools::Itertools;

use super::batch::Batch;
use super::cell_text::{is_missing_cell, parse_boolean};
use super::request::{Format, Role, is_index_name};
use crate::Notice;

/// Whether `column` is `relation`, `is_relation`, `has_relation` or `relation_flag`, ignoring case and punctuation.
fn is_named_after(relation: &str, column: &str) -> bool {
    let normalise_name =
        |name: &str| name.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "");
    let (relation, column) = (normalise_name(relation), normalise_name(column));
    let affixes = [("", ""), ("is", ""), ("has", ""), ("", "flag")];
    affixes.iter().any(|(prefix, suffix)| column == format!("{prefix}{relation}{suffix}"))
}

fn has_column_list(declaration: &Declaration) -> bool {
    declaration.source.as_ref().is_some_and(|source| source.columns.is_some())
}

/// Returns the role of an undeclared column: `Text` for the flag column, and `Inspected` for one that could be a flag.
pub(super) fn get_flag_role(declaration: &Declaration, column: &str) -> Option<Role> {
    let is_unary = declaration.arity() == 1;
    let is_named = is_named_after(&declaration.name, column);
    if declaration.is_entity || declaration.has_query() {
        return None;
    }
    if is_unary && is_named {
        return Some(Role::Text);
    }
    let could_be_flag = is_unary || is_named || ["value", "flag"].contains(&column.to_lowercase().as_str());
    (could_be_flag && !is_index_name(column) && !has_column_list(declaration)).then_some(Role::Inspected)
}

/// Whether `column` has a name that is usual for a flag, whatever the relation.
fn has_flag_name(column: &str) -> bool {
    let column = column.to_lowercase();
    ["value", "flag", "label", "active", "enabled"].contains(&column.as_str())
        || column.starts_with("is_")
        || column.starts_with("has_")
}

/// What the cells so far show about a column that could be a flag.
#[derive(Default)]
struct Candidate {
    /// Whether a cell is neither Boolean nor missing.
    is_ruled_out: bool,
    /// Whether its name or a cell other than `0` suggests a Boolean. Zeros alone may be amounts.
    has_evidence: bool,
    /// The error for its first false cell.
    first_false_error: Option<Error>,
}

pub(super) struct FlagCheck<'a> {
    declaration: &'a Declaration,
    candidates: IndexMap<String, Candidate>,
    /// The error for the first cell of the flag column that is not Boolean.
    invalid_flag_error: Option<Error>,
    false_count: usize,
    missing_count: usize,
}

impl<'a> FlagCheck<'a> {
    pub fn new(declaration: &'a Declaration) -> Self {
        Self {
            declaration,
            candidates: IndexMap::new(),
            invalid_flag_error: None,
            false_count: 0,
            missing_count: 0,
        }
    }

    /// Returns the index of the flag column of `batch`. If it has none, inspects the columns that could be one.
    pub fn start_batch(&mut self, batch: &Batch) -> Result<Option<usize>> {
        let columns = &batch.layout.columns;
        let flag =
            columns.iter().positions(|column| column.role == Role::Text).at_most_one().map_err(|flags| {
                let path = batch.layout.path.display();
                let names = flags.map(|index| &columns[index].name).join(", ");
                Error::new(ErrorKind::Data, format!("{path} has several flag columns: {names}"))
                    .with_help("keep one")
            })?;
        if flag.is_none() {
            let candidates = columns.iter().positions(|column| column.role == Role::Inspected);
            candidates.for_each(|column| self.inspect_column(batch, column));
        }
        Ok(flag)
    }

    fn inspect_column(&mut self, batch: &Batch, column: usize) {
        let declaration = self.declaration;
        let name = &batch.layout.columns[column].name;
        let candidate = self.candidates.entry(name.clone()).or_default();
        candidate.has_evidence |= has_flag_name(name) || is_named_after(&declaration.name, name);
        for (index, cell) in batch.columns[column].cells.iter().enumerate() {
            if candidate.is_ruled_out {
                return;
            }
            match parse_boolean(cell) {
                None => candidate.is_ruled_out = !is_missing_cell(cell),
                Some(true) => candidate.has_evidence = true,
                Some(false) => {
                    candidate.has_evidence |=
                        matches!(cell, Id::Text(text) if !text.trim_start().starts_with('0'));
                    candidate
                        .first_false_error
                        .get_or_insert_with(|| create_ambiguity_error(declaration, batch, name, index));
                }
            }
        }
    }

    /// Whether row `index`, whose flag is in `column`, is a fact.
    pub fn is_fact(&mut self, batch: &Batch, column: usize, index: usize) -> Result<bool> {
        let cell = batch.columns[column].cells.get(index);
        let name = &batch.layout.columns[column].name;
        match parse_boolean(cell) {
            Some(true) => return Ok(true),
            Some(false) => self.false_count += 1,
            None if is_missing_cell(cell) => self.missing_count += 1,
            None => {
                self.invalid_flag_error.get_or_insert_with(|| {
                    let help = format!(
                        "write true or false, rename the column, or {}",
                        describe_column_list(self.declaration)
                    );
                    batch
                        .create_error(index, format!("`{cell}` in the flag column `{name}` is not Boolean"))
                        .with_help(help)
                });
                return Ok(true);
            }
        }
        // The generated SQL reads the same table but cannot know of the column, so the model must state the condition.
        if batch.layout.format == Format::Sqlite {
            let columns = self.declaration.table_columns().join(", ");
            let table = self.declaration.table();
            return Err(batch
                .create_error(
                    index,
                    format!(
                        "column `{name}` is not true, so the row is not a fact of `{}`",
                        self.declaration.name
                    ),
                )
                .with_help(format!(
                    "select the facts, as in `from \"SELECT {columns} FROM [{table}] WHERE [{name}] = 1\"`"
                )));
        }
        Ok(false)
    }

    /// Returns the warning about rows with an empty flag. Fails if it is unclear which rows are facts.
    pub fn finish(self) -> Result<Option<Notice>> {
        let has_excluded_rows = self.false_count + self.missing_count > 0;
        if let Some(error) =
            self.invalid_flag_error.filter(|_| has_excluded_rows || !has_column_list(self.declaration))
        {
            return Err(error);
        }
        let mut boolean_columns =
            self.candidates.into_values().filter(|column| column.has_evidence && !column.is_ruled_out);
        if let Some(error) = boolean_columns.find_map(|column| column.first_false_error) {
            return Err(error);
        }
        Ok(Notice::for_dropped_rows(&self.declaration.name, self.missing_count, "an empty flag"))
    }
}

fn describe_column_list(declaration: &Declaration) -> String {
    format!(
        "write `from \"{}\"({})` if every row is a fact",
        declaration.table(),
        declaration.table_columns().join(", ")
    )
}

fn create_ambiguity_error(
    declaration: &Declaration,
    batch: &Batch,
    column_name: &str,
    index: usize,
) -> Error {
    let relation = &declaration.name;
    let selection = match batch.layout.format {
        Format::Sqlite => "select the facts with `from \"SELECT ... WHERE ...\"`".to_owned(),
        _ if declaration.arity() == 1 => format!("name the column `{relation}` to select the facts"),
        _ => "remove the rows that are not facts".to_owned(),
    };
    batch
        .create_error(
            index,
            format!("column `{column_name}` is false, so the row may or may not be a fact of `{relation}`"),
        )
        .with_help(format!("{selection}, or {}", describe_column_list(declaration)))
}
