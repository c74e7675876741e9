//! Translation of the FROM and WHERE clauses of a SELECT.

use dhncheck_core::data::Relation;
use dhncheck_core::error::{Error, ErrorKind, Result, SourceSpan};
use itertools::Itertools;
use sqlparser::ast::{
    Ident, Join, JoinConstraint, JoinOperator, ObjectName, Select, TableAlias, TableFactor,
};

use super::catalogue::Nullability;
use super::names::{SqlName, is_ambiguous_alias, is_listed};
use super::rows::{JoinedRows, RowSet};
use super::scope::{ColumnValue, NullableKey, Scope, ScopeColumn, Visibility};
use super::translator::Translator;
use super::unsupported::build_unsupported_error;

impl Translator<'_> {
    pub(super) fn translate_join<'s>(
        &mut self,
        select: &'s Select,
        outer: Option<&'s Scope<'s>>,
    ) -> Result<JoinedRows<'s>> {
        self.reject_unsupported_clauses(select)?;
        let scope = Scope { columns: Vec::new(), select, group_keys: None, outer };
        let mut joined = JoinedRows {
            bound_variables: Vec::new(),
            conditions: Vec::new(),
            scope,
            table_with_duplicates: None,
        };
        let mut predicates = Vec::new();
        let first_variable = self.variable_count;
        for item in &select.from {
            let join_start = joined.scope.columns.len();
            self.add_table(&item.relation, &mut joined)?;
            for join in &item.joins {
                let right_start = joined.scope.columns.len();
                self.add_table(&join.relation, &mut joined)?;
                match self.get_inner_join_constraint(join)? {
                    JoinConstraint::None => {}
                    JoinConstraint::On(predicate) => {
                        predicates.push((predicate, join_start..joined.scope.columns.len()))
                    }
                    JoinConstraint::Using(names) => {
                        names
                            .iter()
                            .try_for_each(|name| self.merge_using_column(name, right_start, &mut joined))?;
                    }
                    _ => {
                        return Err(build_unsupported_error(
                            "a NATURAL join",
                            &self.source_map.locate_node(join),
                        )
                        .with_help("write `ON` or `USING`"));
                    }
                }
            }
        }
        let all_columns = 0..joined.scope.columns.len();
        for (predicate, join_columns) in predicates
            .into_iter()
            .chain(select.selection.iter().map(|predicate| (predicate, all_columns.clone())))
        {
            joined.scope.restrict_visibility(join_columns);
            let condition = self.translate_condition(predicate, &joined.scope, false)?;
            joined.conditions.push(condition);
        }
        joined.scope.restrict_visibility(all_columns);
        self.apply_null_filters(&mut joined, first_variable);
        Ok(joined)
    }

    fn get_inner_join_constraint<'j>(&self, join: &'j Join) -> Result<&'j JoinConstraint> {
        use JoinOperator::{CrossJoin, FullOuter, Inner, Left, LeftOuter, Right, RightOuter};
        match &join.join_operator {
            JoinOperator::Join(constraint) | Inner(constraint) | CrossJoin(constraint) => Ok(constraint),
            Left(_) | LeftOuter(_) | Right(_) | RightOuter(_) | FullOuter(_) => {
                Err(build_unsupported_error("an outer join", &self.source_map.locate_node(join))
                    .with_help("an outer join produces NULLs; write `NOT EXISTS`"))
            }
            _ => Err(build_unsupported_error("this kind of join", &self.source_map.locate_node(join))),
        }
    }

    /// Applies `USING (name)`. The columns of the right-hand table start at index `right_start` of the scope.
    fn merge_using_column(
        &self,
        name: &ObjectName,
        right_start: usize,
        joined: &mut JoinedRows,
    ) -> Result<()> {
        let span = self.source_map.locate_node(name);
        let name = self.get_table_identifier(name)?;
        let (left, right) = joined.scope.columns.split_at_mut(right_start);
        let [left, right] = [left, right].map(|columns| {
            let matches = columns.iter_mut().filter(|column| !column.is_merged && column.name.matches(name));
            matches.exactly_one().map_err(|_| {
                let message = format!("each side of the join needs exactly one column `{}`", name.value);
                Error::new(ErrorKind::Name, message).with_span(span.clone())
            })
        });
        let right = right?;
        let a = left?.get_value(&span)?;
        let b = right.get_value(&span)?;
        right.is_merged = true;
        joined.conditions.push(self.build_equality(&a, &b, false, &span)?);
        Ok(())
    }

    fn add_table(&mut self, factor: &TableFactor, joined: &mut JoinedRows) -> Result<()> {
        let (name, alias, rows) = match factor {
            TableFactor::Table { name, alias, .. } if is_plain_table(factor, name, alias.as_ref()) => {
                let name = self.get_table_identifier(name)?;
                (SqlName::from_query(name), alias, self.translate_table_reference(name)?)
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                let mark_lateral =
                    |column: &ScopeColumn| ScopeColumn { visibility: Visibility::Lateral, ..column.clone() };
                let siblings = Scope {
                    columns: joined.scope.columns.iter().map(mark_lateral).collect(),
                    group_keys: None,
                    ..joined.scope
                };
                let outer = if siblings.columns.is_empty() { siblings.outer } else { Some(&siblings) };
                (SqlName::default(), alias, self.translate_query(subquery, outer)?)
            }
            _ => {
                return Err(build_unsupported_error(
                    &format!("`{factor}` as a table"),
                    &self.source_map.locate_node(factor),
                ));
            }
        };
        let rows = self.apply_column_aliases(rows, alias.as_ref())?;
        if let Some(alias) = alias {
            self.check_alias(&alias.name)?;
        }
        let table = alias.as_ref().map_or_else(|| name.clone(), |alias| SqlName::from_query(&alias.name));
        if !table.text.is_empty()
            && joined.scope.columns.iter().any(|column| column.table.text.eq_ignore_ascii_case(&table.text))
        {
            let error = Error::new(ErrorKind::Name, format!("two tables are named `{table}`"));
            return Err(error.with_span(self.source_map.locate_node(factor)).with_help("give one an alias"));
        }
        if rows.may_have_duplicates {
            joined.table_with_duplicates.get_or_insert(if name.text.is_empty() {
                "a subquery".into()
            } else {
                format!("`{name}`")
            });
        }
        joined.bound_variables.extend(&rows.variables);
        joined.conditions.push(rows.membership);
        let build_column = |(name, value)| ScopeColumn {
            table: table.clone(),
            name,
            is_merged: false,
            visibility: Visibility::AllEngines,
            value,
        };
        joined.scope.columns.extend(rows.columns.into_iter().map(build_column));
        Ok(())
    }

    pub(super) fn check_alias(&self, alias: &Ident) -> Result<()> {
        if !is_ambiguous_alias(alias) {
            return Ok(());
        }
        Err(build_unsupported_error(
            &format!("`{alias}` as an alias"),
            &self.source_map.convert_span(alias.span),
        )
        .with_help("some engines read it as an operator, a join or a literal; put an alias in double quotes"))
    }

    /// Resolves `name` to a common table expression, or otherwise to a relation, and returns its rows.
    fn translate_table_reference(&mut self, name: &Ident) -> Result<RowSet> {
        let span = self.source_map.convert_span(name.span);
        let check_keyword = |definition: &SqlName| {
            if definition.is_shadowed_by_keyword(name)
                || name.quote_style.is_none() && is_listed("only", name)
            {
                return Err(build_unsupported_error(&format!("the keyword `{name}` as a table"), &span)
                    .with_help("PostgreSQL does not read it as a name; put it in double quotes"));
            }
            Ok(())
        };
        let mut cte_names = self.ctes.iter().map(|cte| SqlName::from_query(&cte.alias.name));
        if let Some((index, cte_name)) = cte_names.find_position(|cte_name| cte_name.matches(name)) {
            check_keyword(&cte_name)?;
            if !cte_name.matches_on_postgresql(name) {
                return Err(build_unsupported_error(
                    &format!("`{name}` in another letter case than its WITH"),
                    &span,
                )
                .with_help("PostgreSQL resolves it to a table; spell and quote it as the WITH does"));
            }
            if index >= self.visible_cte_count {
                return Err(build_unsupported_error("a WITH that reads itself or a later one", &span));
            }
            let cte = &self.ctes[index];
            let outer_cte_count = std::mem::replace(&mut self.visible_cte_count, index);
            let rows = self.translate_query(&cte.query, None)?;
            self.visible_cte_count = outer_cte_count;
            return self.apply_column_aliases(rows, Some(&cte.alias));
        }
        let relation = self.resolve_relation(name)?;
        check_keyword(&self.get_table(relation).map(|table| table.name.clone()).unwrap_or_default())?;
        self.translate_relation(relation, &span)
    }

    fn translate_relation(&mut self, relation: Relation, span: &SourceSpan) -> Result<RowSet> {
        let (variables, membership) = self.build_row_atom(relation)?;
        self.queried_relations.entry(relation).or_insert_with(|| span.clone());
        let declaration = &self.schema[relation];
        // With several entities, equal ids need not be one value.
        self.schema
            .resolve_column_entities(declaration, declaration.arity())
            .map_err(|error| error.with_span(span.clone()))?;
        let mut values = (0..variables.len())
            .map(|index| ColumnValue {
                variable: variables[index],
                value_type: self.get_value_type(relation, index),
            })
            .collect_vec();
        let Some(table) = self.catalogue.tables.get(&declaration.name) else {
            let names = declaration.columns.iter().map(|column| SqlName::from_declaration(&column.name));
            let columns = names.zip(values.into_iter().map(Ok)).collect();
            return Ok(RowSet { columns, variables, membership, may_have_duplicates: false });
        };
        for (index, value) in values.iter_mut().enumerate() {
            if table.get_column(index).nullability == Nullability::NullableKey {
                let key = NullableKey {
                    variable: value.variable,
                    relation,
                    column_index: index,
                    span: span.clone(),
                };
                self.unfiltered_keys.insert(value.variable, key.clone());
                value.value_type.nullable_keys.push(key);
            }
        }
        let columns = table.columns.iter().map(|column| {
            (column.name.clone(), column.get_readable_index().map(|index| values[index].clone()))
        });
        Ok(RowSet {
            columns: columns.collect(),
            variables,
            membership,
            may_have_duplicates: table.keys.is_empty(),
        })
    }

    /// Renames the columns of `rows` to the column list of `alias`, if it has one.
    fn apply_column_aliases(&self, mut rows: RowSet, alias: Option<&TableAlias>) -> Result<RowSet> {
        let Some(alias) = alias.filter(|alias| !alias.columns.is_empty()) else { return Ok(rows) };
        if alias.columns.len() != rows.columns.len() {
            let message = format!("expected {} names of columns", rows.columns.len());
            return Err(Error::new(ErrorKind::Shape, message).with_span(self.source_map.locate_node(alias)));
        }
        rows.columns
            .iter_mut()
            .zip(&alias.columns)
            .for_each(|(column, column_alias)| column.0 = SqlName::from_query(&column_alias.name));
        Ok(rows)
    }
}

/// Whether `factor` consists only of `name` and `alias`. Comparing the text also detects clauses that later versions of
/// the parser add.
fn is_plain_table(factor: &TableFactor, name: &ObjectName, alias: Option<&TableAlias>) -> bool {
    factor.to_string() == alias.map_or(name.to_string(), |alias| format!("{name} {alias}"))
}
