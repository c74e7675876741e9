//! Column name resolution. A name that engines resolve differently is rejected.

use dhncheck_core::error::{Error, ErrorKind, Result, SourceSpan};
use itertools::Itertools;
use sqlparser::ast::{Expr, Ident, Value};

use super::names::{is_implicit_column, is_listed};
use super::queries::iter_aliases;
use super::scope::{ColumnValue, Scope, ScopeColumn, Visibility};
use super::translator::Translator;
use super::unsupported::build_unsupported_error;

const QUALIFY_COLUMN_HELP: &str =
    "engines disagree on what it means; give each table its own alias, and write `alias.column`";

/// A column name in an expression, with its optional table qualifier.
struct ColumnReference<'a> {
    table: Option<&'a Ident>,
    column: &'a Ident,
    span: SourceSpan,
}

impl Translator<'_> {
    /// Resolves the column reference `expression` in `scope` or an enclosing scope.
    pub(super) fn resolve_column(&self, expression: &Expr, scope: &Scope) -> Result<ColumnValue> {
        let span = self.source_map.locate_node(expression);
        match expression {
            Expr::Nested(inner) => self.resolve_column(inner, scope),
            Expr::Identifier(column) => ColumnReference { table: None, column, span }.resolve(scope),
            Expr::CompoundIdentifier(path) if let [table, column] = &path[..] => {
                ColumnReference { table: Some(table), column, span }.resolve(scope)
            }
            other => {
                let construct = match other {
                    Expr::Value(literal) if literal.value == Value::Null => "NULL".to_owned(),
                    Expr::Value(_) => format!("the constant `{other}`"),
                    _ => format!("`{other}` in place of a column"),
                };
                Err(build_unsupported_error(&construct, &span).with_help(
                    "values can only be compared with each other; put the ids that meet a test in a table",
                ))
            }
        }
    }
}

impl ColumnReference<'_> {
    fn resolve(&self, scope: &Scope) -> Result<ColumnValue> {
        let build_error = |message: String| Error::new(ErrorKind::Name, message).with_span(self.span.clone());
        let candidates = scope.columns.iter().filter(|column| self.matches_qualifier(column)).collect_vec();
        match candidates.iter().filter(|column| column.name.matches(self.column)).at_most_one() {
            Ok(Some(column)) => {
                return self.check_match(column, scope).and_then(|()| column.get_value(&self.span));
            }
            Ok(None) => {}
            Err(_) => {
                return Err(build_error(format!("several tables have a column `{}`", self.column.value)));
            }
        }
        if self.is_alias_in(scope) {
            return Err(build_unsupported_error("naming a column of the result by its alias", &self.span)
                .with_help(QUALIFY_COLUMN_HELP));
        }
        match scope.outer {
            Some(outer) if self.table.is_none() => {
                let value = self.resolve(outer)?;
                self.check_not_shadowed(scope).map(|()| value)
            }
            Some(outer) if candidates.is_empty() => self.resolve(outer),
            _ if candidates.is_empty() => {
                Err(build_error(format!("no table here has a column `{}`", self.span.text())))
            }
            _ => Err(build_error(format!("there is no column `{}`", self.column.value)).with_help(format!(
                "the columns are: {}",
                candidates.iter().map(|column| &column.name.text).unique().join(", ")
            ))),
        }
    }

    fn matches_qualifier(&self, column: &ScopeColumn) -> bool {
        self.table.map_or(!column.is_merged, |table| column.table.matches(table))
    }

    fn is_alias_in(&self, scope: &Scope) -> bool {
        self.table.is_none()
            && iter_aliases(scope.select).any(|alias| alias.value.eq_ignore_ascii_case(&self.column.value))
    }

    /// DuckDB and PostgreSQL read the name of a table as its whole row.
    fn is_table_in(&self, scope: &Scope) -> bool {
        self.table.is_none() && scope.columns.iter().any(|column| column.table.matches(self.column))
    }

    /// Whether an engine that finds no matching column in `scope` resolves the name to something else instead of
    /// failing.
    fn has_fallback_resolution(&self, scope: &Scope) -> bool {
        let is_match =
            |column: &ScopeColumn| self.matches_qualifier(column) && column.name.matches(self.column);
        scope.ancestors().any(|scope| self.is_table_in(scope))
            || scope
                .ancestors()
                .skip(1)
                .any(|outer| outer.columns.iter().any(is_match) || self.is_alias_in(outer))
            || is_implicit_column(self.column) && self.column.quote_style.is_none()
    }

    /// Fails if some engine does not resolve this reference to `column` of `scope`.
    fn check_match(&self, column: &ScopeColumn, scope: &Scope) -> Result<()> {
        let name = &self.column.value;
        let matches_on_postgresql = column.name.matches_on_postgresql(self.column)
            && self.table.is_none_or(|table| column.table.matches_on_postgresql(table));
        let (construct, help) = match column.visibility {
            _ if self.table.is_none() && column.name.is_shadowed_by_keyword(self.column) => (
                format!("the keyword `{name}` as a column"),
                "some engines read it as a value; put it in double quotes",
            ),
            _ if is_listed("true false", self.column) => {
                (format!("a column named `{name}`"), "SQLite renames it in a subquery; choose another name")
            }
            Visibility::Lateral => (
                "a name in a subquery of FROM that an earlier table of that FROM has".to_owned(),
                "only DuckDB takes it from that table; give each table its own alias, and move a join condition to ON",
            ),
            Visibility::OutsideJoin if self.has_fallback_resolution(scope) => (
                "a name in ON that a table outside the join and an enclosing query share".to_owned(),
                QUALIFY_COLUMN_HELP,
            ),
            _ if !matches_on_postgresql && self.has_fallback_resolution(scope) => (
                format!("`{}` in another letter case than its definition", self.span.text()),
                "PostgreSQL resolves it to something else; spell and quote it as its definition does",
            ),
            _ => return Ok(()),
        };
        Err(build_unsupported_error(&construct, &self.span).with_help(help))
    }

    /// For an unqualified column of an enclosing query, fails if some engine resolves the name in the inner `scope`.
    fn check_not_shadowed(&self, scope: &Scope) -> Result<()> {
        // SQLite renames the second column `a` of a subquery to `a:1`, and DuckDB to `a_1`.
        let stem = self.column.value.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(['_', ':']);
        let duplicates = scope
            .columns
            .iter()
            .filter(|column| stem.is_some_and(|stem| column.name.text.eq_ignore_ascii_case(stem)));
        let is_renamed_duplicate = !duplicates.map(|column| &column.table.text).all_unique();
        if is_implicit_column(self.column) || self.is_table_in(scope) || is_renamed_duplicate {
            let construct = format!("`{}` as a column of an enclosing query", self.column.value);
            return Err(build_unsupported_error(&construct, &self.span).with_help(QUALIFY_COLUMN_HELP));
        }
        Ok(())
    }
}
