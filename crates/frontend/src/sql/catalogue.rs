//! Table metadata from `CREATE TABLE` statements that relation declarations do not record.

use dhncheck_core::data::Relation;
use dhncheck_core::error::SourceSpan;
use indexmap::IndexMap;
use sqlparser::ast::Query;

use super::names::SqlName;
use super::source_map::SourceMap;
use super::types::ColumnType;

/// The tables and queries of all `.sql` files that are loaded.
#[derive(Default)]
pub struct Catalogue {
    /// Keyed by relation name.
    pub(super) tables: IndexMap<String, CreatedTable>,
    pub(super) queries: Vec<LoadedQuery>,
    pub(super) has_dhn_file: bool,
    /// The properties that the queries assume and no `CREATE TABLE` guarantees.
    pub premises: Vec<Premise>,
}

/// A translated query. It is translated again after each file is loaded, since the schema may have changed.
pub(super) struct LoadedQuery {
    pub source_map: SourceMap,
    pub query: Query,
    pub span: SourceSpan,
    /// The text of the formula from its first translation.
    pub formula_text: String,
}

/// A property of the tables that a verdict about a query depends on. Reports print it with the assumptions.
#[derive(Clone)]
pub struct Premise {
    pub text: String,
    pub span: SourceSpan,
}

/// A table defined by `CREATE TABLE`. Its constraints identify columns by their index in the relation.
pub(super) struct CreatedTable {
    pub name: SqlName,
    pub span: SourceSpan,
    /// Equal for two statements that create the same table.
    pub signature: String,
    pub columns: Vec<TableColumn>,
    /// `None` if the table has no primary key, or if the relation omits one of its columns.
    pub primary_key: Option<Vec<usize>>,
    /// The unique keys. If there is at least one, no two rows map to the same fact.
    pub keys: Vec<Vec<usize>>,
    pub foreign_keys: Vec<ForeignKey>,
    /// Whether the table has a `CHECK (a <> b)`.
    pub has_inequality: bool,
}

pub(super) struct TableColumn {
    pub name: SqlName,
    pub span: SourceSpan,
    pub column_type: ColumnType,
    pub nullability: Nullability,
    /// Its column index in the relation; `None` if the relation omits it.
    pub relation_index: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Nullability {
    NotNull,
    /// Part of a primary key in which SQLite allows NULL.
    NullableKey,
    Nullable,
}

pub(super) struct ForeignKey {
    pub columns: Vec<usize>,
    pub target: Relation,
    pub target_columns: Vec<usize>,
    /// Whether it lists no target columns, and so refers to the primary key.
    pub is_implicit: bool,
    pub span: SourceSpan,
}

impl Catalogue {
    /// The non-nullable or primary key columns of the table that `relation` omits. An `INSERT` must supply them.
    pub fn list_omitted_required_columns(&self, relation: &str) -> Vec<&str> {
        let columns = self.tables.get(relation).into_iter().flat_map(|table| &table.columns);
        columns
            .filter(|column| column.relation_index.is_none() && column.nullability != Nullability::Nullable)
            .map(|column| column.name.text.as_str())
            .collect()
    }
}

impl CreatedTable {
    /// The column at `relation_index` in the relation.
    pub fn get_column(&self, relation_index: usize) -> &TableColumn {
        let column = self.columns.iter().find(|column| column.relation_index == Some(relation_index));
        column.expect("a table has every column of its relation")
    }

    pub fn has_foreign_key_on(&self, relation_index: usize) -> bool {
        self.foreign_keys.iter().any(|key| key.columns.contains(&relation_index))
    }
}

impl TableColumn {
    pub fn holds_ids(&self) -> bool {
        self.nullability != Nullability::Nullable && self.column_type.is_id()
    }

    /// Its column index in the relation, or the reason why a query cannot read it.
    pub fn get_readable_index(&self) -> Result<usize, &'static str> {
        match self.relation_index {
            Some(index) if self.column_type.is_supported() => Ok(index),
            _ if self.nullability == Nullability::Nullable => Err("it may be NULL; declare it NOT NULL"),
            _ if !self.holds_ids() => {
                Err("its type cannot hold ids; use an integer type, TEXT, VARCHAR or UUID")
            }
            _ => Err("the relation that is declared for its table does not have it"),
        }
    }
}
