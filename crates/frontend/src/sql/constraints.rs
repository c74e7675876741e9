//! Translation of keys, foreign keys and `CHECK` constraints to assumptions.

use dhncheck_core::data::{Relation, find_name_matches};
use dhncheck_core::error::{Error, ErrorKind, Result, SourceSpan};
use itertools::Itertools;
use sqlparser::ast::{
    BinaryOperator, CheckConstraint, ColumnOption, ConstraintCharacteristics, CreateTable, Expr,
    ForeignKeyConstraint, Ident, IndexColumn, NullsDistinctOption, TableConstraint, UniqueConstraint,
};

use super::catalogue::{ForeignKey, Nullability, TableColumn};
use super::formula::SqlFormula;
use super::translator::Translator;
use super::unsupported::build_unsupported_error;

/// The constraints of a table. Column indices follow the order of its `CREATE TABLE`.
#[derive(Default)]
pub(super) struct Constraints {
    pub primary_key: Vec<usize>,
    keys: Vec<(Vec<usize>, SourceSpan)>,
    foreign_keys: Vec<(Vec<usize>, ForeignKeyConstraint, SourceSpan)>,
    /// The pairs of columns in a `CHECK (a <> b)`.
    pub inequalities: Vec<([usize; 2], SourceSpan)>,
}

impl Constraints {
    /// The keys as sorted column indices of the relation. A key with an omitted column does not constrain the relation,
    /// and is skipped.
    pub fn iter_relation_keys<'a>(
        &'a self,
        columns: &'a [TableColumn],
    ) -> impl Iterator<Item = (Vec<usize>, &'a SourceSpan)> {
        self.keys.iter().filter_map(|(key, span)| {
            Some((to_relation_indices(key, columns)?.into_iter().sorted().dedup().collect(), span))
        })
    }
}

pub(super) fn to_relation_indices(table_indices: &[usize], columns: &[TableColumn]) -> Option<Vec<usize>> {
    table_indices.iter().map(|&column| columns[column].relation_index).collect()
}

/// Rows may violate a `NOT ENFORCED` constraint, so it must not become an assumption.
fn is_enforced(characteristics: Option<ConstraintCharacteristics>) -> bool {
    characteristics.is_none_or(|characteristics| characteristics.enforced != Some(false))
}

fn is_key(unique: &UniqueConstraint) -> bool {
    unique.nulls_distinct != NullsDistinctOption::NotDistinct && is_enforced(unique.characteristics)
}

/// The two columns, if the constraint is an enforced `CHECK (a <> b)`.
fn as_inequality(check: &CheckConstraint) -> Option<[&Ident; 2]> {
    match &*check.expr {
        Expr::BinaryOp { left, op: BinaryOperator::NotEq, right }
            if let (Expr::Identifier(a), Expr::Identifier(b)) = (&**left, &**right) =>
        {
            (check.enforced != Some(false)).then_some([a, b])
        }
        _ => None,
    }
}

impl Translator<'_> {
    pub(super) fn collect_constraints(&self, table: &CreateTable) -> Result<Constraints> {
        let mut constraints = Constraints::default();
        let names = table.columns.iter().map(|column| &column.name.value).collect_vec();
        let find_pair = |[a, b]: [&Ident; 2]| {
            Ok([self.find_column_index(&names, a)?, self.find_column_index(&names, b)?])
        };
        for (index, column) in table.columns.iter().enumerate() {
            let span = self.source_map.locate_table_item(column);
            for option in column.options.iter().map(|option| &option.option) {
                match option {
                    ColumnOption::PrimaryKey(key) if is_enforced(key.characteristics) => {
                        constraints.primary_key = vec![index];
                        constraints.keys.push((vec![index], span.clone()));
                    }
                    ColumnOption::Unique(key) if is_key(key) => {
                        constraints.keys.push((vec![index], span.clone()));
                    }
                    ColumnOption::ForeignKey(key) if is_enforced(key.characteristics) => {
                        constraints.foreign_keys.push((vec![index], key.clone(), span.clone()))
                    }
                    ColumnOption::Check(check) if let Some(pair) = as_inequality(check) => {
                        constraints.inequalities.push((find_pair(pair)?, span.clone()));
                    }
                    ColumnOption::Null | ColumnOption::NotNull | ColumnOption::Comment(_) => {}
                    ColumnOption::Default(_) | ColumnOption::Generated { generation_expr: None, .. } => {}
                    _ if option.to_string() == "AUTOINCREMENT" => {}
                    _ => return Err(build_unsupported_error(&format!("`{option}`"), &span)),
                }
            }
        }
        let resolve_key_columns = |columns: &[IndexColumn]| -> Result<Vec<usize>> {
            let resolve_column = |column: &IndexColumn| match &column.column.expr {
                Expr::Identifier(name) => self.find_column_index(&names, name),
                other => Err(build_unsupported_error(
                    "a key of an expression",
                    &self.source_map.locate_node(other),
                )),
            };
            columns.iter().map(resolve_column).collect()
        };
        for constraint in &table.constraints {
            let span = self.source_map.locate_table_item(constraint);
            match constraint {
                TableConstraint::PrimaryKey(key) if is_enforced(key.characteristics) => {
                    constraints.primary_key = resolve_key_columns(&key.columns)?;
                    constraints.keys.push((constraints.primary_key.clone(), span));
                }
                TableConstraint::Unique(key) if is_key(key) => {
                    constraints.keys.push((resolve_key_columns(&key.columns)?, span));
                }
                TableConstraint::ForeignKey(key) if is_enforced(key.characteristics) => {
                    let key_columns =
                        key.columns.iter().map(|name| self.find_column_index(&names, name)).try_collect()?;
                    constraints.foreign_keys.push((key_columns, key.clone(), span));
                }
                TableConstraint::Check(check) if let Some(pair) = as_inequality(check) => {
                    constraints.inequalities.push((find_pair(pair)?, span));
                }
                _ => return Err(build_unsupported_error(&format!("`{constraint}`"), &span)),
            }
        }
        Ok(constraints)
    }

    fn find_column_index(&self, names: &[impl AsRef<str>], name: &Ident) -> Result<usize> {
        find_name_matches(names, &[&name.value]).first().copied().ok_or_else(|| {
            let message = format!("the table has no column of ids named `{}`", name.value);
            Error::new(ErrorKind::Name, message).with_span(self.source_map.convert_span(name.span))
        })
    }

    /// The entity that a single-column foreign key on `column` references, if any.
    pub(super) fn find_referenced_entity(
        &self,
        constraints: &Constraints,
        column: usize,
    ) -> Result<Option<Relation>> {
        let Some((_, key, _)) = constraints.foreign_keys.iter().find(|key| key.0 == [column]) else {
            return Ok(None);
        };
        let target = self.find_relation(self.get_table_identifier(&key.foreign_table)?)?;
        Ok(target.filter(|&target| self.schema[target].is_entity))
    }

    /// Returns an assumption for each of `constraints` that the declaration of `relation` does not already imply.
    pub(super) fn translate_constraints(
        &mut self,
        relation: Relation,
        constraints: &Constraints,
    ) -> Result<Vec<(SqlFormula, SourceSpan)>> {
        let declaration = self.schema[relation].clone();
        let mut assumptions = Vec::new();
        let keys = constraints.iter_relation_keys(&self.catalogue.tables[&declaration.name].columns);
        for (key, span) in keys.map(|(key, span)| (key, span.clone())).collect_vec() {
            let is_declared = declaration
                .keys
                .iter()
                .any(|declared_key| declared_key.iter().all(|column| key.contains(column)));
            if key.len() < declaration.arity() && !is_declared {
                let ((first_row, first_atom), (second_row, second_atom)) =
                    (self.build_row_atom(relation)?, self.build_row_atom(relation)?);
                let build_equality = |column: usize| SqlFormula::Equal(first_row[column], second_row[column]);
                let non_key_equalities =
                    (0..first_row.len()).filter(|column| !key.contains(column)).map(build_equality).collect();
                let violation =
                    [first_atom, second_atom, SqlFormula::And(non_key_equalities).negate_if(true)];
                let violation =
                    violation.into_iter().chain(key.iter().copied().map(build_equality)).collect();
                assumptions.push((
                    SqlFormula::exists([first_row, second_row].concat(), violation, &span).negate_if(true),
                    span,
                ));
            }
        }
        for (pair, span) in &constraints.inequalities {
            let pair = to_relation_indices(pair, &self.catalogue.tables[&declaration.name].columns)
                .filter(|pair| pair[0] != pair[1])
                .ok_or_else(|| {
                    build_unsupported_error("a CHECK that is not between two columns of ids", span)
                })?;
            self.check_comparable(
                &self.get_value_type(relation, pair[0]),
                &self.get_value_type(relation, pair[1]),
                span,
            )?;
            if !declaration.irreflexive {
                let (row, atom) = self.build_row_atom(relation)?;
                let violation = vec![atom, SqlFormula::Equal(row[pair[0]], row[pair[1]])];
                assumptions.push((SqlFormula::exists(row, violation, span).negate_if(true), span.clone()));
            }
        }
        for (key_columns, key, span) in &constraints.foreign_keys {
            let formula = self
                .translate_foreign_key(relation, key_columns, key, span)
                .map_err(|error| error.with_span(span.clone()))?;
            assumptions.extend(formula.map(|formula| (formula, span.clone())));
        }
        Ok(assumptions)
    }

    fn translate_foreign_key(
        &mut self,
        relation: Relation,
        key_columns: &[usize],
        key: &ForeignKeyConstraint,
        span: &SourceSpan,
    ) -> Result<Option<SqlFormula>> {
        let columns = &self.catalogue.tables[&self.schema[relation].name].columns;
        if key_columns.iter().any(|&column| columns[column].nullability == Nullability::Nullable)
            && key.match_kind.is_none()
        {
            // Any row can satisfy the foreign key by having NULL in the nullable column.
            return Ok(None);
        }
        let key_columns = to_relation_indices(key_columns, columns).ok_or_else(|| {
            build_unsupported_error("a foreign key with a column that the relation leaves out", span)
        })?;
        let target = self.resolve_relation(self.get_table_identifier(&key.foreign_table)?)?;
        let referenced_columns = self.resolve_referenced_columns(target, key, span)?;
        if referenced_columns.len() != key_columns.len() {
            return Err(Error::new(
                ErrorKind::Schema,
                "the foreign key refers to a different number of columns",
            ));
        }
        let resolved = ForeignKey {
            columns: key_columns.clone(),
            target,
            target_columns: referenced_columns.clone(),
            is_implicit: key.referred_columns.is_empty(),
            span: span.clone(),
        };
        self.check_foreign_key(relation, &resolved)?;
        self.catalogue.tables[&self.schema[relation].name].foreign_keys.push(resolved);
        if self.schema[relation].columns[key_columns[0]].entity == Some(target) {
            return Ok(None);
        }
        if key_columns.len() > 1 && referenced_columns.len() < self.schema[target].arity() {
            return Err(build_unsupported_error(
                "a foreign key of several columns, to a table with further columns of ids,",
                span,
            ));
        }
        let ((source_row, source_atom), (target_row, target_atom)) =
            (self.build_row_atom(relation)?, self.build_row_atom(target)?);
        let match_conjuncts = key_columns
            .iter()
            .zip(&referenced_columns)
            .map(|(&i, &j)| SqlFormula::Equal(source_row[i], target_row[j]))
            .chain([target_atom])
            .collect();
        let dangling =
            vec![source_atom, SqlFormula::exists(target_row, match_conjuncts, span).negate_if(true)];
        Ok(Some(SqlFormula::exists(source_row, dangling, span).negate_if(true)))
    }

    /// The column indices in `target` that the foreign key `key` references.
    fn resolve_referenced_columns(
        &self,
        target: Relation,
        key: &ForeignKeyConstraint,
        span: &SourceSpan,
    ) -> Result<Vec<usize>> {
        let declaration = &self.schema[target];
        if !key.referred_columns.is_empty() {
            let names = declaration.columns.iter().map(|column| &column.name).collect_vec();
            return key.referred_columns.iter().map(|name| self.find_column_index(&names, name)).collect();
        }
        let primary_key = match self.get_table(target) {
            Some(table) => table.primary_key.clone(),
            None => (declaration.arity() == 1).then(|| vec![0]),
        };
        primary_key.ok_or_else(|| {
            let message = format!("`{}` has no primary key of ids, so name the columns", declaration.name);
            Error::new(ErrorKind::Schema, message).with_span(span.clone())
        })
    }
}
