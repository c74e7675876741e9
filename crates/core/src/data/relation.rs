//! Relations and their declarations.

use itertools::Itertools;

use crate::error::{Error, ErrorKind, Result, SourceSpan};

/// A relation of a [`Schema`](super::Schema). Entities are relations of one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Relation(u32);

impl Relation {
    pub fn from_index(index: usize) -> Self {
        Self(index as u32)
    }

    /// Its index in declaration order.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A column of a relation.
#[derive(Clone, Debug)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// The entity that its values belong to, if it is typed.
    pub entity: Option<Relation>,
}

/// The `from` clause of a relation: the user's table that holds its facts.
#[derive(Clone, Debug)]
pub struct TableSource {
    /// The name of a table or a file, or a SELECT.
    pub table: String,
    /// The table column for each column of the relation, or `None` if they have the same names.
    pub columns: Option<Vec<String>>,
    /// The source span of the clause.
    pub span: SourceSpan,
}

/// The declaration of a relation.
#[derive(Clone, Debug)]
pub struct Declaration {
    /// Its name.
    pub name: String,
    /// Its columns; at least one.
    pub columns: Vec<Column>,
    /// Whether it is an entity.
    pub is_entity: bool,
    /// Whether it is closed under swapping its two columns.
    pub symmetric: bool,
    /// Whether its two columns always differ.
    pub irreflexive: bool,
    /// Sorted sets of columns on which no two facts agree.
    pub keys: Vec<Vec<usize>>,
    /// The `from` clause, or `None` if the facts are in a table with the relation's name.
    pub source: Option<TableSource>,
    /// Whether a `CREATE TABLE` describes it. A row with a missing id is then an error, and is not dropped.
    pub has_create_table: bool,
    /// The source span of the first declaration.
    pub span: SourceSpan,
}

impl Declaration {
    /// Creates a declaration with no traits and no `from` clause.
    pub fn new(name: String, columns: Vec<Column>, span: SourceSpan) -> Self {
        Self {
            name,
            columns,
            is_entity: false,
            symmetric: false,
            irreflexive: false,
            keys: Vec::new(),
            source: None,
            has_create_table: false,
            span,
        }
    }

    /// The number of columns.
    pub fn arity(&self) -> usize {
        self.columns.len()
    }

    /// The keys that constrain the relation. A key of all columns is trivially satisfied.
    pub fn proper_keys(&self) -> impl Iterator<Item = &Vec<usize>> {
        self.keys.iter().filter(|key| key.len() < self.arity())
    }

    /// The name of the table that holds its facts, or the query that gives them.
    pub fn table(&self) -> &str {
        self.source.as_ref().map_or(&self.name, |source| &source.table)
    }

    /// Whether [`Self::table`] is a query.
    pub fn has_query(&self) -> bool {
        let first_word =
            self.table().trim_start().split_once(char::is_whitespace).map(|(word, _)| word.to_lowercase());
        self.source.is_some() && matches!(first_word.as_deref(), Some("select" | "with"))
    }

    /// The names of its columns in [`Self::table`].
    pub fn table_columns(&self) -> Vec<&str> {
        match self.source.as_ref().and_then(|source| source.columns.as_ref()) {
            Some(names) => names.iter().map(String::as_str).collect(),
            None => self.columns.iter().map(|column| column.name.as_str()).collect(),
        }
    }

    /// Returns the span of the `from` clause, or of the declaration if it has none.
    pub fn get_source_span(&self) -> SourceSpan {
        self.source.as_ref().map_or(&self.span, |source| &source.span).clone()
    }

    /// Merges `other`, a redeclaration of the same name, which may add a `from` clause. Fails if they conflict.
    pub(super) fn merge(&mut self, other: Self) -> Result<()> {
        if let Some(difference) = self.find_difference(&other) {
            return Err(self.create_conflict_error(other, difference));
        }
        if other.source.is_some() {
            (self.source, self.columns) = (other.source, other.columns);
        }
        Ok(())
    }

    pub(super) fn create_conflict_error(&self, other: Self, difference: &str) -> Error {
        let message = format!("`{}` is declared at {} with a different {difference}", self.name, self.span);
        Error::new(ErrorKind::Schema, message)
            .with_span(other.span)
            .with_help("keep the declarations in one file, and import it")
    }

    /// Whether `self` and `other` would read different columns of one table at the same index.
    fn has_conflicting_columns(&self, other: &Self) -> bool {
        other.columns.iter().enumerate().any(|(index, column)| {
            let has_same_name =
                |candidate: &Column| candidate.name.to_lowercase() == column.name.to_lowercase();
            let is_reordered = || !self.symmetric && self.columns.iter().any(has_same_name);
            !self.columns.get(index).is_some_and(has_same_name) && (self.has_create_table || is_reordered())
        })
    }

    fn find_difference(&self, other: &Self) -> Option<&'static str> {
        let list_types =
            |declaration: &Self| declaration.columns.iter().map(|column| column.entity).collect_vec();
        let get_traits =
            |declaration: &Self| (declaration.symmetric, declaration.irreflexive, declaration.keys.clone());
        let differences = [
            (self.is_entity != other.is_entity, "kind: one is an entity"),
            (self.arity() != other.arity(), "number of columns"),
            (self.has_conflicting_columns(other), "name or order of columns"),
            (list_types(self) != list_types(other), "column type"),
            (get_traits(self) != get_traits(other), "set of traits"),
            (
                self.source
                    .iter()
                    .zip(&other.source)
                    .any(|(a, b)| (&a.table, &a.columns) != (&b.table, &b.columns)),
                "source",
            ),
        ];
        differences.into_iter().find_map(|(differs, description)| differs.then_some(description))
    }
}
