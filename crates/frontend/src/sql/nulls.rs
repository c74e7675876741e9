//! NULL in a primary key, which SQLite allows unless the column is `NOT NULL` or is the row id.
//!
//! A query may use such a column only where each NULL behaves as a value that occurs nowhere else. Replacing the NULLs
//! by such values keeps the keys and the results, so a proof about tables with no NULL covers these tables too.
//!
//! The replacement would break a foreign key from the column, and a `.dhn` file sees no row that has a NULL. In those
//! two cases, the query must filter out every such row by an equality.

use dhncheck_core::error::{Error, ErrorKind, Result, SourceSpan};
use rustc_hash::FxHashSet;

use super::formula::{SqlFormula, Variable};
use super::rows::JoinedRows;
use super::scope::{ColumnValue, NullableKey};
use super::translator::Translator;

impl Translator<'_> {
    /// Fails if `value` may be NULL, since `operation` treats NULL differently from other values.
    pub(super) fn require_not_null(
        &self,
        value: &ColumnValue,
        operation: &str,
        span: &SourceSpan,
    ) -> Result<()> {
        match value.value_type.nullable_keys.first() {
            Some(key) => Err(self.build_null_error(key, operation, span)),
            None => Ok(()),
        }
    }

    /// The formula `a = b`. If `is_negated`, the query selects the rows where it is false, which excludes NULL, so
    /// nullable operands are rejected.
    pub(super) fn build_equality(
        &self,
        a: &ColumnValue,
        b: &ColumnValue,
        is_negated: bool,
        span: &SourceSpan,
    ) -> Result<SqlFormula> {
        self.check_comparable(&a.value_type, &b.value_type, span)?;
        let equality = SqlFormula::Equal(a.variable, b.variable);
        let a_keys = &a.value_type.nullable_keys;
        let b_keys = &b.value_type.nullable_keys;
        let Some(first) = a_keys.iter().chain(b_keys).next() else { return Ok(equality) };
        if is_negated {
            return Err(self.build_null_error(first, "`<>`, `NOT IN` or a negated `=`", span));
        }
        let is_shared = |key: &&NullableKey| {
            b_keys
                .iter()
                .any(|other| (other.relation, other.column_index) == (key.relation, key.column_index))
        };
        if let Some(key) = a_keys.iter().find(is_shared) {
            return Err(self.build_null_error(key, "comparing the column with itself", span));
        }
        Ok(SqlFormula::And(vec![equality, SqlFormula::NotNull(a.variable), SqlFormula::NotNull(b.variable)]))
    }

    /// Marks the columns that the conditions of `joined` force to be non-NULL. Its variables start at `first_variable`.
    pub(super) fn apply_null_filters(&mut self, joined: &mut JoinedRows, first_variable: Variable) {
        let filtered: FxHashSet<_> = joined.conditions.iter().flat_map(SqlFormula::find_non_null).collect();
        for value in joined.scope.columns.iter_mut().flat_map(|column| &mut column.value) {
            if filtered.contains(&value.variable) {
                self.mark_filtered(value, first_variable);
                value.value_type.nullable_keys.clear();
            }
        }
    }

    /// Records that rows where `value` is NULL do not affect the result. Variables below `first_variable` belong to an
    /// enclosing query, whose rows are not filtered.
    pub(super) fn mark_filtered(&mut self, value: &ColumnValue, first_variable: Variable) {
        for key in value.value_type.nullable_keys.iter().filter(|key| key.variable >= first_variable) {
            self.unfiltered_keys.remove(&key.variable);
        }
    }

    pub(super) fn check_unfiltered_keys(&self) -> Result<()> {
        for key in self.unfiltered_keys.values() {
            if self.catalogue.has_dhn_file {
                return Err(self.build_null_error(
                    key,
                    "reading a row that a `.dhn` file ignores",
                    &key.span,
                ));
            }
            if self.get_table(key.relation).is_some_and(|table| table.has_foreign_key_on(key.column_index)) {
                return Err(self.build_null_error(key, "relying on its foreign key", &key.span));
            }
        }
        Ok(())
    }

    fn build_null_error(&self, key: &NullableKey, operation: &str, span: &SourceSpan) -> Error {
        let declaration = &self.schema[key.relation];
        let column = format!("{}.{}", declaration.name, declaration.columns[key.column_index].name);
        Error::new(ErrorKind::Schema, format!("`{column}` may be NULL on SQLite, which rules out {operation}"))
            .with_span(span.clone())
            .with_help("SQLite allows NULL in a primary key other than `INTEGER PRIMARY KEY`; declare the column NOT NULL")
    }
}
