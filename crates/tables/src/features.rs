//! The tables of features: an id, and a number for each coordinate.

use dhncheck_core::data::ids::{Id, run_pipeline};
use dhncheck_core::data::{Feature, FeatureDeclaration};
use dhncheck_core::error::Result;
use dhncheck_core::number::FeatureValue;

use super::assembly::Assembly;
use super::batch::Batch;
use super::cell_text::{is_total_label, parse_boolean_word};
use super::decimal_mark::DecimalMarkCheck;
use super::placeholders::{IdBatch, PlaceholderCheck, create_summary_error};
use super::request::{ColumnRequest, Format, Role};
use super::store::Store;
use crate::Notice;

impl Assembly<'_> {
    pub(super) fn read_feature(&mut self, store: &Store, feature: Feature) -> Result<()> {
        let declaration = &self.schema[feature];
        let entity_indices = self.schema.resolve_column_entities(&declaration.table, 1)?;
        let table = store.find_table(&declaration.table)?;
        let table = table.ok_or_else(|| store.create_missing_table_error(&declaration.table))?;
        let roles = std::iter::once(Role::Id).chain(std::iter::repeat(Role::Number));
        let required = declaration.table.table_columns().into_iter().zip(roles).collect();
        let request = ColumnRequest { required, get_optional_role: &|_| None };

        let mut placeholders = PlaceholderCheck::new(&declaration.table);
        let mut parser = NumberParser::default();
        let mut merged_count = 0;
        let add_rows = |batch: Batch| {
            let ids = IdBatch::new(&batch, &entity_indices);
            placeholders.start_batch(&batch)?;
            for index in 0..batch.rows.len() {
                if self.has_missing_id(&ids, index, &mut placeholders)? {
                    continue;
                }
                let numbers = parser.parse_row(declaration, &batch, index).map_err(|error| {
                    match ids.get_id(0, index) {
                        Id::Text(label) if is_total_label(label) => {
                            create_summary_error(&batch.layout, batch.rows[index], label)
                        }
                        _ => error,
                    }
                })?;
                let value = self.intern_id(&ids, 0, index, &mut placeholders)?;
                merged_count += usize::from(self.feature_table.get(feature, value).is_some());
                if !self.feature_table.try_insert(feature, value, numbers) {
                    let (name, feature_name) = (&self.names[value as usize], declaration.name());
                    return Err(batch.create_error(
                        index,
                        format!("an earlier row gives `{name}` another `{feature_name}`"),
                    ));
                }
            }
            placeholders.end_batch(&batch);
            Ok(())
        };
        run_pipeline(|send| table.read(&request, send), add_rows)?;
        parser.decimal_marks.finish()?;
        self.notices.extend(Notice::for_merged_rows(declaration.name(), merged_count));
        self.notices.extend(placeholders.finish(declaration.name())?);
        Ok(())
    }
}

#[derive(Default)]
struct NumberParser {
    decimal_marks: DecimalMarkCheck,
    /// The numbers of the latest row.
    numbers: Vec<FeatureValue>,
    buffer: String,
}

impl NumberParser {
    /// Returns the numbers in row `index` of `batch`, which must be in the declared range.
    fn parse_row(
        &mut self,
        declaration: &FeatureDeclaration,
        batch: &Batch,
        index: usize,
    ) -> Result<&[FeatureValue]> {
        self.numbers.clear();
        for column in 1..batch.columns.len() {
            let number = self.parse_cell(batch, column, index)?;
            self.numbers.push(number);
        }
        declaration
            .find_row_error(&self.numbers)
            .map_or(Ok(&self.numbers), |message| Err(batch.create_error(index, message)))
    }

    fn parse_cell(&mut self, batch: &Batch, column: usize, index: usize) -> Result<FeatureValue> {
        let cells = &batch.columns[column];
        let name = &batch.layout.columns[column].name;
        let create_error = |text: &dyn std::fmt::Display| {
            batch
                .create_error(index, format!("`{text}` in column `{name}` is not a number"))
                .with_help("write it as `1234.5` or `1e-3`, with no thousands separator, unit or space")
        };
        match (cells.get_float(index), cells.cells.get(index)) {
            (Some(float), _) => FeatureValue::from_float(float).ok_or_else(|| create_error(&float)),
            (_, Id::Small(integer)) => {
                self.decimal_marks.record_integer();
                Ok(FeatureValue::from_rounded_float(integer.into(), 0))
            }
            (_, Id::Text("") | Id::EmptyString) => Err(batch
                .create_error(index, format!("column `{name}` is empty"))
                .with_help("a feature has no gaps: fill them in, in SQLite with a SELECT and `coalesce`")),
            (_, Id::Text(text)) => {
                self.decimal_marks.record_text(text, batch, index);
                self.parse_text(text, batch.layout.format).ok_or_else(|| create_error(&text))
            }
        }
    }

    fn parse_text(&mut self, text: &str, format: Format) -> Option<FeatureValue> {
        // In a table, `1/2` is more likely a date than a fraction.
        if text.contains('/') {
            return None;
        }
        // The generated SQL casts text as SQLite does, to which `0,5` and `true` are both 0.
        if format == Format::Sqlite {
            return FeatureValue::parse(text);
        }
        if let Some((integer_part, fraction)) = text.split_once(',') {
            self.buffer.clear();
            self.buffer.extend([integer_part, ".", fraction]);
            return FeatureValue::parse(&self.buffer);
        }
        FeatureValue::parse(text).or_else(|| {
            parse_boolean_word(text)
                .map(|boolean| FeatureValue::from_rounded_float(u8::from(boolean).into(), 0))
        })
    }
}
