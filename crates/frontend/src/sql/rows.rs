//! Sets of rows, each described by a formula over column variables.

use dhncheck_core::error::Result;

use super::formula::{SqlFormula, Variable};
use super::names::SqlName;
use super::scope::{ColumnValue, Scope};

/// A table, or the result of a query.
pub(super) struct RowSet {
    /// The name of each column, and its value or the reason why it cannot be read.
    pub columns: Vec<(SqlName, Result<ColumnValue, &'static str>)>,
    /// The pairwise distinct variables of the columns.
    pub variables: Vec<Variable>,
    /// The formula that holds if `variables` form a row.
    pub membership: SqlFormula,
    /// Whether a row may occur twice, or SQL may merge two rows of the formula because they differ only in NULLs.
    pub may_have_duplicates: bool,
}

impl RowSet {
    pub fn iter_values(&self) -> impl Iterator<Item = &ColumnValue> {
        self.columns.iter().flat_map(|column| &column.1)
    }

    /// Applies `DISTINCT`, which treats NULLs as equal.
    pub fn deduplicate(self) -> Self {
        let has_nullable_key = self.iter_values().any(|value| !value.value_type.nullable_keys.is_empty());
        Self { may_have_duplicates: has_nullable_key, ..self }
    }
}

/// The rows of a join: one per assignment to `bound_variables` that satisfies `conditions`.
pub(super) struct JoinedRows<'a> {
    pub bound_variables: Vec<Variable>,
    pub conditions: Vec<SqlFormula>,
    pub scope: Scope<'a>,
    /// The first joined table that may have duplicate rows, formatted for an error message.
    pub table_with_duplicates: Option<String>,
}
