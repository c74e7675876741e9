//! Translation of SELECT, GROUP BY and set operations to a membership formula for the result rows.

use dhncheck_core::error::{Error, ErrorKind, Result, SourceSpan};
use itertools::Itertools;
use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, Ident, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr,
    SetOperator, SetQuantifier,
};

use super::formula::{SqlFormula, Variable};
use super::names::SqlName;
use super::rows::{JoinedRows, RowSet};
use super::scope::{ColumnValue, Scope, ScopeColumn};
use super::translator::Translator;
use super::unsupported::build_unsupported_error;
use crate::sql::calls::find_unlisted_call;

/// Functions that return one value. In ORDER BY, one that returns a set can remove rows from the result.
const SCALAR_FUNCTIONS: &str =
    "count sum min max avg abs round coalesce nullif cast lower upper length substr trim date random";

pub(super) fn iter_aliases(select: &Select) -> impl Iterator<Item = &Ident> {
    select.projection.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias),
        _ => None,
    })
}

impl<'a> Translator<'a> {
    /// Translates the top-level `query`. Returns the variable of its single column, and its membership formula.
    pub(super) fn translate_classifier(&mut self, query: &'a Query) -> Result<(Variable, SqlFormula)> {
        if let Some(with) = &query.with {
            if with.recursive {
                return Err(build_unsupported_error("WITH RECURSIVE", &self.source_map.locate_node(with)));
            }
            if let Some(duplicate) =
                with.cte_tables.iter().duplicates_by(|cte| cte.alias.name.value.to_lowercase()).next()
            {
                return Err(Error::new(
                    ErrorKind::Name,
                    format!("WITH defines `{}` twice", duplicate.alias.name.value),
                )
                .with_span(self.source_map.locate_node(&duplicate.alias)));
            }
            self.ctes = &with.cte_tables;
            self.visible_cte_count = with.cte_tables.len();
        }
        if let Some(order) = &query.order_by
            && let Some(function) = find_unlisted_call(&order.to_string(), SCALAR_FUNCTIONS)
        {
            return Err(build_unsupported_error(
                &format!("`{function}` in ORDER BY"),
                &self.source_map.locate_node(order),
            )
            .with_help("a function that returns a set can remove rows; remove the ORDER BY"));
        }
        self.variable_count = 0;
        // Without LIMIT, ORDER BY does not affect the result set.
        let rows = self.translate_query(&Query { with: None, order_by: None, ..query.clone() }, None)?;
        match rows.variables[..] {
            [variable] => Ok((variable, rows.membership)),
            _ => Err(Error::new(ErrorKind::Shape, format!("the query has {} columns", rows.variables.len()))
                .with_help("a classifier is a SELECT of one column: the values that it accepts")),
        }
    }

    /// Returns the body of `query`, or fails if `query` has any other clause.
    pub(super) fn get_query_body<'q>(&self, query: &'q Query) -> Result<&'q SetExpr> {
        let construct = match query {
            Query { limit_clause: Some(_), .. } | Query { fetch: Some(_), .. } => "LIMIT, OFFSET or FETCH",
            Query { with: Some(_), .. } => "WITH inside a query",
            Query { order_by: Some(_), .. } => "ORDER BY inside a query",
            _ if query.to_string() != query.body.to_string() => "the last clause of this query",
            _ => return Ok(&query.body),
        };
        Err(build_unsupported_error(construct, &self.source_map.locate_node(query)))
    }

    pub(super) fn translate_query(&mut self, query: &Query, outer: Option<&Scope>) -> Result<RowSet> {
        self.translate_set_expression(self.get_query_body(query)?, outer)
    }

    fn translate_set_expression(&mut self, set: &SetExpr, outer: Option<&Scope>) -> Result<RowSet> {
        let span = self.source_map.locate_node(set);
        let (left, op, quantifier, right) = match set {
            SetExpr::Select(select) => return self.translate_select(select, outer, &span),
            SetExpr::Query(query) => return self.translate_query(query, outer),
            SetExpr::SetOperation { left, op, set_quantifier, right } => (left, op, set_quantifier, right),
            _ => return Err(build_unsupported_error("a query other than SELECT", &span)),
        };
        let keeps_duplicates = match (op, quantifier) {
            (_, SetQuantifier::None | SetQuantifier::Distinct) => false,
            (SetOperator::Union, SetQuantifier::All) => true,
            _ => return Err(build_unsupported_error(&format!("{op} {quantifier}"), &span)),
        };
        if matches!(**right, SetExpr::SetOperation { .. }) {
            return Err(build_unsupported_error(&format!("INTERSECT after {op}"), &span)
                .with_help("engines disagree on which comes first; put one of them in a subquery"));
        }
        let first_variable = self.variable_count;
        let mut left = self.translate_set_expression(left, outer)?;
        let right = self.translate_set_expression(right, outer)?;
        self.check_column_count(left.columns.len(), &right, &span)?;
        let mut in_right = vec![right.membership.clone()];
        for (left_value, right_value) in
            left.columns.iter_mut().flat_map(|column| &mut column.1).zip(right.iter_values())
        {
            self.check_comparable(&left_value.value_type, &right_value.value_type, &span)?;
            in_right.push(SqlFormula::Equal(left_value.variable, right_value.variable));
            let mut value_type = left_value.value_type.clone().merge(right_value.value_type.clone());
            if *op != SetOperator::Union {
                // INTERSECT and EXCEPT treat two NULLs as equal.
                if !left_value.value_type.nullable_keys.is_empty() {
                    self.require_not_null(right_value, &format!("{op} with another such column"), &span)?;
                }
                self.mark_filtered(right_value, first_variable);
                value_type.nullable_keys.clone_from(&left_value.value_type.nullable_keys);
            }
            if *op == SetOperator::Intersect {
                self.mark_filtered(left_value, first_variable);
                value_type.nullable_keys.clear();
            }
            left_value.value_type = value_type;
        }
        let in_right = SqlFormula::exists(right.variables, in_right, &span);
        let membership = match op {
            SetOperator::Union => SqlFormula::Or(vec![left.membership, in_right]),
            SetOperator::Intersect => SqlFormula::And(vec![left.membership, in_right]),
            SetOperator::Except | SetOperator::Minus => {
                SqlFormula::And(vec![left.membership, in_right.negate_if(true)])
            }
        };
        let rows = RowSet { membership, may_have_duplicates: true, ..left };
        Ok(if keeps_duplicates { rows } else { rows.deduplicate() })
    }

    pub(super) fn check_column_count(
        &self,
        expected_count: usize,
        rows: &RowSet,
        span: &SourceSpan,
    ) -> Result<()> {
        if expected_count == rows.columns.len() {
            return Ok(());
        }
        let message = format!("one side has {expected_count} columns, and the other {}", rows.columns.len());
        Err(Error::new(ErrorKind::Shape, message).with_span(span.clone()))
    }

    fn translate_select(
        &mut self,
        select: &Select,
        outer: Option<&Scope>,
        span: &SourceSpan,
    ) -> Result<RowSet> {
        let JoinedRows { bound_variables, mut conditions, scope, .. } =
            self.translate_grouped_join(select, outer)?;
        let projected: Vec<_> = select
            .projection
            .iter()
            .map(|item| self.translate_select_item(item, &scope))
            .flatten_ok()
            .try_collect()?;
        let is_projected =
            |key: &ColumnValue| projected.iter().any(|(_, value)| value.variable == key.variable);
        let is_distinct = select.distinct == Some(Distinct::Distinct)
            || scope.group_keys.as_ref().is_some_and(|keys| keys.iter().all(is_projected));
        let variables = self.allocate_variables(projected.len())?;
        let mut columns = Vec::new();
        for ((name, value), &variable) in projected.into_iter().zip(&variables) {
            conditions.push(SqlFormula::Equal(variable, value.variable));
            columns.push((name, Ok(ColumnValue { variable, ..value })));
        }
        let rows = RowSet {
            columns,
            variables,
            membership: SqlFormula::exists(bound_variables, conditions, span),
            may_have_duplicates: true,
        };
        Ok(if is_distinct { rows.deduplicate() } else { rows })
    }

    /// The output columns of the projection `item`.
    pub(super) fn translate_select_item(
        &self,
        item: &SelectItem,
        scope: &Scope,
    ) -> Result<Vec<(SqlName, ColumnValue)>> {
        let span = self.source_map.locate_node(item);
        let expand_wildcard = |is_selected: &dyn Fn(&ScopeColumn) -> bool| -> Result<Vec<_>> {
            let columns = scope.columns.iter().filter(|column| is_selected(column));
            let expanded: Vec<_> = columns
                .map(|column| column.get_value(&span).map(|value| (column.name.clone(), value)))
                .try_collect()?;
            if expanded.is_empty() {
                Err(build_unsupported_error("`*` of no table", &span))
            } else {
                Ok(expanded)
            }
        };
        match item {
            SelectItem::ExprWithAlias { expr, alias } => {
                self.check_alias(alias)?;
                Ok(vec![(SqlName::from_query(alias), self.resolve_column(expr, scope)?)])
            }
            SelectItem::UnnamedExpr(expr) => {
                Ok(vec![(infer_column_name(expr), self.resolve_column(expr, scope)?)])
            }
            // Engines order the columns of a join with `USING` differently.
            _ if scope.columns.iter().any(|column| column.is_merged) => {
                Err(build_unsupported_error("`*` after USING", &span))
            }
            SelectItem::Wildcard(_) if item.to_string() == "*" => expand_wildcard(&|_| true),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options)
                if options.to_string().is_empty() =>
            {
                let table = self.get_table_identifier(table)?;
                if scope
                    .columns
                    .iter()
                    .any(|column| column.table.matches(table) && !column.table.matches_on_postgresql(table))
                {
                    return Err(build_unsupported_error(
                        &format!("`{table}` in another letter case than its definition"),
                        &span,
                    )
                    .with_help("spell and quote it as its definition does"));
                }
                expand_wildcard(&|column| column.table.matches(table))
            }
            _ => Err(build_unsupported_error(&format!("`{item}`"), &span)),
        }
    }

    /// Translates FROM, WHERE, GROUP BY and HAVING: the joined rows whose group satisfies `HAVING`. After grouping,
    /// only the `GROUP BY` columns are readable.
    pub(super) fn translate_grouped_join<'s>(
        &mut self,
        select: &'s Select,
        outer: Option<&'s Scope<'s>>,
    ) -> Result<JoinedRows<'s>> {
        let mut joined = self.translate_join(select, outer)?;
        let keys = self.resolve_group_keys(&joined.scope)?;
        if keys.is_empty() {
            return match &select.having {
                Some(having) => Err(build_unsupported_error(
                    "HAVING without GROUP BY",
                    &self.source_map.locate_node(having),
                )),
                None => Ok(joined),
            };
        }
        for column in &mut joined.scope.columns {
            if column.value.as_ref().is_ok_and(|value| keys.iter().all(|key| key.variable != value.variable))
            {
                column.value = Err("it is not in GROUP BY");
            }
        }
        joined.scope.group_keys = Some(keys);
        if let Some(having) = &select.having {
            let condition = self.translate_condition(having, &joined.scope, false)?;
            joined.conditions.push(condition);
        }
        Ok(joined)
    }

    /// The columns of `GROUP BY`.
    pub(super) fn resolve_group_keys(&self, scope: &Scope) -> Result<Vec<ColumnValue>> {
        match &scope.select.group_by {
            GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => {
                let resolve_key = |key| {
                    let value = self.resolve_column(key, scope)?;
                    self.require_not_null(&value, "GROUP BY", &self.source_map.locate_node(key))
                        .map(|()| value)
                };
                keys.iter().map(resolve_key).collect()
            }
            other => Err(build_unsupported_error(
                &format!("`{other}`"),
                &self.source_map.locate_node(scope.select),
            )),
        }
    }

    /// Fails if the text of `select` is not empty after the supported clauses are removed.
    pub(super) fn reject_unsupported_clauses(&self, select: &Select) -> Result<()> {
        let remainder = Select {
            distinct: select.distinct.clone().filter(|distinct| matches!(distinct, Distinct::On(_))),
            projection: Vec::new(),
            from: Vec::new(),
            selection: None,
            group_by: GroupByExpr::Expressions(Vec::new(), Vec::new()),
            having: None,
            ..select.clone()
        };
        match remainder.to_string().trim_start_matches("SELECT").trim() {
            "" => Ok(()),
            clause => {
                Err(build_unsupported_error(&format!("`{clause}`"), &self.source_map.locate_node(select)))
            }
        }
    }
}

fn infer_column_name(expression: &Expr) -> SqlName {
    match expression {
        Expr::Nested(inner) => infer_column_name(inner),
        Expr::Identifier(name) => SqlName::from_query(name),
        Expr::CompoundIdentifier(path) => path.last().map(SqlName::from_query).unwrap_or_default(),
        _ => SqlName::default(),
    }
}
