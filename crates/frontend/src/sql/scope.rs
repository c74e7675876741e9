//! Column scopes of a query, and the values of their columns.

use std::ops::Range;

use dhncheck_core::data::Relation;
use dhncheck_core::error::{Error, ErrorKind, Result, SourceSpan};
use sqlparser::ast::Select;

use super::formula::Variable;
use super::names::SqlName;
use super::types::ColumnType;

/// One use in a FROM clause of a primary key column that may be NULL.
#[derive(Clone)]
pub(super) struct NullableKey {
    pub variable: Variable,
    pub relation: Relation,
    pub column_index: usize,
    pub span: SourceSpan,
}

/// The static type of a column's values, as far as it is known.
#[derive(Clone)]
pub(super) struct ValueType {
    pub entity: Option<Relation>,
    /// `None` for a relation with no `CREATE TABLE`.
    pub column_type: Option<ColumnType>,
    /// The nullable key columns from which a NULL can propagate to this column.
    pub nullable_keys: Vec<NullableKey>,
}

impl ValueType {
    /// The type of the union of a column of type `self` and one of type `other`.
    pub fn merge(self, other: Self) -> Self {
        Self {
            entity: self.entity.or(other.entity),
            column_type: self.column_type.or(other.column_type),
            nullable_keys: [self.nullable_keys, other.nullable_keys].concat(),
        }
    }
}

/// The variable and type of a readable column.
#[derive(Clone)]
pub(super) struct ColumnValue {
    pub variable: Variable,
    pub value_type: ValueType,
}

/// A column of a table in a FROM clause.
#[derive(Clone)]
pub(super) struct ScopeColumn {
    pub table: SqlName,
    pub name: SqlName,
    /// Whether `USING` merged it with an earlier column, so that only a qualified name resolves to it.
    pub is_merged: bool,
    pub visibility: Visibility,
    /// Its value, or the reason why a query cannot read it.
    pub value: Result<ColumnValue, &'static str>,
}

/// The engines on which a column is visible to the expression being translated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Visibility {
    AllEngines,
    /// The expression is the `ON` of a join that excludes this table. The column is visible on SQLite, but not on
    /// PostgreSQL.
    OutsideJoin,
    /// The expression is in a later subquery of the same FROM clause. The column is visible only on DuckDB.
    Lateral,
}

pub(super) struct Scope<'a> {
    pub columns: Vec<ScopeColumn>,
    pub select: &'a Select,
    /// The grouping columns, once `GROUP BY` has been applied.
    pub group_keys: Option<Vec<ColumnValue>>,
    pub outer: Option<&'a Scope<'a>>,
}

impl Scope<'_> {
    /// Marks the columns with an index outside `join_columns` as `OutsideJoin`, and the others as visible.
    pub fn restrict_visibility(&mut self, join_columns: Range<usize>) {
        for (index, column) in self.columns.iter_mut().enumerate() {
            column.visibility =
                if join_columns.contains(&index) { Visibility::AllEngines } else { Visibility::OutsideJoin };
        }
    }

    /// This scope and those that enclose it, from the innermost.
    pub fn ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.outer)
    }
}

impl ScopeColumn {
    pub fn get_value(&self, span: &SourceSpan) -> Result<ColumnValue> {
        self.value.clone().map_err(|reason| {
            Error::new(ErrorKind::Schema, format!("cannot read the column `{}`: {reason}", self.name))
                .with_span(span.clone())
        })
    }
}
