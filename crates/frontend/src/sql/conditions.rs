//! Translation of WHERE, ON and HAVING conditions. The logic is two-valued, apart from the cases that `nulls` allows.

use dhncheck_core::error::Result;
use dhncheck_grammar::ast::Comparison;
use itertools::Itertools;
use sqlparser::ast::{
    BinaryOperator, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    InTarget, Query, Select, SelectItem, SetExpr, Spanned, UnaryOperator, Value,
};

use super::formula::{Binder, IntegerTerm, SqlFormula};
use super::queries::iter_aliases;
use super::rows::JoinedRows;
use super::scope::{ColumnValue, Scope};
use super::translator::Translator;
use super::unsupported::build_unsupported_error;

impl Translator<'_> {
    /// Translates `predicate`. `is_negated` is true if it is under an odd number of `NOT`s in its clause.
    pub(super) fn translate_condition(
        &mut self,
        predicate: &Expr,
        scope: &Scope,
        is_negated: bool,
    ) -> Result<SqlFormula> {
        Ok(match predicate {
            Expr::Nested(inner) => self.translate_condition(inner, scope, is_negated)?,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => {
                self.translate_condition(expr, scope, !is_negated)?.negate_if(true)
            }
            Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
                let operands = vec![
                    self.translate_condition(left, scope, is_negated)?,
                    self.translate_condition(right, scope, is_negated)?,
                ];
                if *op == BinaryOperator::And { SqlFormula::And(operands) } else { SqlFormula::Or(operands) }
            }
            Expr::BinaryOp { left, op, right } if let Some(operator) = convert_comparison(op) => {
                self.translate_comparison(left, operator, right, scope, is_negated)?
            }
            Expr::Between { expr, negated, low, high } => {
                let bounds = vec![
                    self.translate_comparison(expr, Comparison::AtLeast, low, scope, is_negated)?,
                    self.translate_comparison(expr, Comparison::AtMost, high, scope, is_negated)?,
                ];
                SqlFormula::And(bounds).negate_if(*negated)
            }
            Expr::Exists { subquery, negated } => self.translate_exists(subquery, scope)?.negate_if(*negated),
            Expr::In { expr, target: InTarget::Subquery(subquery), negated, global: false } => {
                let row = if let Expr::Tuple(row) = &**expr { row.iter().collect() } else { vec![&**expr] };
                let values: Vec<_> =
                    row.into_iter().map(|column| self.resolve_column(column, scope)).try_collect()?;
                let span = self.source_map.locate_node(predicate);
                let first_variable = self.variable_count;
                let rows = self.translate_query(subquery, Some(scope))?;
                self.check_column_count(values.len(), &rows, &span)?;
                let mut conjuncts = vec![rows.membership.clone()];
                for (value, subquery_value) in values.iter().zip(rows.iter_values()) {
                    conjuncts.push(self.build_equality(
                        value,
                        subquery_value,
                        is_negated != *negated,
                        &span,
                    )?);
                    self.mark_filtered(subquery_value, first_variable);
                }
                SqlFormula::exists(rows.variables, conjuncts, &span).negate_if(*negated)
            }
            Expr::IsNull(column) | Expr::IsNotNull(column) => {
                self.require_not_null(
                    &self.resolve_column(column, scope)?,
                    "testing it for NULL",
                    &self.source_map.locate_node(predicate),
                )?;
                SqlFormula::And(Vec::new()).negate_if(matches!(predicate, Expr::IsNull(_)))
            }
            Expr::Value(literal) if let Value::Boolean(boolean) = literal.value => {
                let mut names = scope.ancestors().flat_map(|scope| {
                    let columns = scope.columns.iter().map(|column| &column.name.text);
                    columns.chain(iter_aliases(scope.select).map(|alias| &alias.value))
                });
                if names.any(|name| name.eq_ignore_ascii_case(&boolean.to_string())) {
                    return Err(build_unsupported_error(
                        &format!("`{boolean}` beside a column of that name"),
                        &self.source_map.locate_node(predicate),
                    ));
                }
                SqlFormula::And(Vec::new()).negate_if(!boolean)
            }
            Expr::In { target: InTarget::List(_), .. } => {
                return Err(build_unsupported_error(
                    "IN with a list of constants",
                    &self.source_map.locate_node(predicate),
                ));
            }
            _ => {
                return Err(build_unsupported_error(
                    &format!("the condition `{predicate}`"),
                    &self.source_map.locate_node(predicate),
                ));
            }
        })
    }

    fn translate_comparison(
        &mut self,
        left: &Expr,
        operator: Comparison,
        right: &Expr,
        scope: &Scope,
        is_negated: bool,
    ) -> Result<SqlFormula> {
        let build_count_error = |other: &Expr, span| {
            build_unsupported_error(&format!("comparing a COUNT with `{other}`"), &span).with_help(
                "compare it with another COUNT, or with a whole number from 0 that fits in 64 bits",
            )
        };
        match (self.translate_integer_term(left, scope)?, self.translate_integer_term(right, scope)?) {
            (Some(a), Some(b)) => return Ok(SqlFormula::Compare(a, operator, b)),
            (Some(IntegerTerm::Count(_)), None) => {
                return Err(build_count_error(right, self.source_map.locate_node(right)));
            }
            (None, Some(IntegerTerm::Count(_))) => {
                return Err(build_count_error(left, self.source_map.locate_node(left)));
            }
            _ => {}
        }
        let (a, b) = (self.resolve_column(left, scope)?, self.resolve_column(right, scope)?);
        let span = self.source_map.convert_span(left.span().union(&right.span()));
        if !matches!(operator, Comparison::Equal | Comparison::Unequal) {
            return Err(
                build_unsupported_error("an order on ids", &span).with_help("compare columns by `=` or `<>`")
            );
        }
        let is_inequality = operator == Comparison::Unequal;
        Ok(self.build_equality(&a, &b, is_negated != is_inequality, &span)?.negate_if(is_inequality))
    }

    fn translate_exists(&mut self, query: &Query, scope: &Scope) -> Result<SqlFormula> {
        let span = self.source_map.locate_node(query);
        let SetExpr::Select(select) = self.get_query_body(query)? else {
            let rows = self.translate_query(query, Some(scope))?;
            return Ok(SqlFormula::exists(rows.variables, vec![rows.membership], &span));
        };
        let joined = self.translate_grouped_join(select, Some(scope))?;
        for item in &select.projection {
            match item {
                SelectItem::Wildcard(_) if item.to_string() == "*" => {}
                SelectItem::UnnamedExpr(Expr::Value(_)) => {}
                // Rejects aggregates, which yield a row even for empty input.
                _ => _ = self.translate_select_item(item, &joined.scope)?,
            }
        }
        Ok(SqlFormula::exists(joined.bound_variables, joined.conditions, &span))
    }

    /// Translates `expression` if it is an integer literal or a count, and otherwise returns `None`.
    fn translate_integer_term(&mut self, expression: &Expr, scope: &Scope) -> Result<Option<IntegerTerm>> {
        let count = match (expression, &scope.group_keys) {
            (Expr::Nested(inner), _) => return self.translate_integer_term(inner, scope),
            (Expr::Value(literal), _) if let Value::Number(digits, false) = &literal.value => {
                return Ok(digits.parse::<i64>().ok().map(IntegerTerm::Constant));
            }
            (Expr::Function(function), Some(keys)) => {
                self.translate_count(function, scope.select, keys, scope.outer)?
            }
            (Expr::Subquery(query), _) => {
                let select = self.get_query_body(query)?.as_select().filter(|select| select.having.is_none());
                match select.map(|select| (select, &select.projection[..])) {
                    Some((select, [SelectItem::UnnamedExpr(Expr::Function(function))])) => {
                        self.translate_count(function, select, &[], Some(scope))?
                    }
                    _ => {
                        return Err(build_unsupported_error(
                            "a subquery as a value, other than a COUNT,",
                            &self.source_map.locate_node(&**query),
                        ));
                    }
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(IntegerTerm::Count(count)))
    }

    /// Translates the `COUNT` call `function` over the joined rows of `select` in the group identified by `keys`.
    fn translate_count(
        &mut self,
        function: &Function,
        select: &Select,
        keys: &[ColumnValue],
        outer: Option<&Scope>,
    ) -> Result<Binder> {
        let span = self.source_map.locate_node(function);
        let Some((is_distinct, argument)) = parse_count_argument(function) else {
            return Err(build_unsupported_error(&format!("`{function}`"), &span)
                .with_help("the only aggregate is a plain COUNT"));
        };
        let JoinedRows { bound_variables, mut conditions, scope, table_with_duplicates } =
            self.translate_join(select, outer)?;
        let inner_keys = self.resolve_group_keys(&scope)?;
        if inner_keys.len() != keys.len() {
            return Err(build_unsupported_error("GROUP BY in a subquery that is used as a value", &span));
        }
        conditions.extend(
            keys.iter()
                .zip(inner_keys)
                .map(|(key, inner_key)| SqlFormula::Equal(key.variable, inner_key.variable)),
        );
        // A count of an outer column would belong to the outer query.
        let local_scope = Scope { outer: None, ..scope };
        let column = argument.map(|column| self.resolve_column(column, &local_scope)).transpose()?;
        if let Some(column) = &column {
            self.require_not_null(column, "counting its values", &span)?;
        }
        match (column, table_with_duplicates) {
            (Some(column), _) if is_distinct => {
                let counted = self.allocate_variables(1)?;
                conditions.push(SqlFormula::Equal(counted[0], column.variable));
                Ok(Binder::new(counted, vec![SqlFormula::exists(bound_variables, conditions, &span)], &span))
            }
            (_, None) => Ok(Binder::new(bound_variables, conditions, &span)),
            (_, Some(table)) => Err(build_unsupported_error(
                &format!("counting the duplicate rows that {table} may have"),
                &span,
            )
            .with_help(
                "write `COUNT(DISTINCT column)`, or give a table a NOT NULL key of ids and a subquery a `DISTINCT`",
            )),
        }
    }
}

fn convert_comparison(operator: &BinaryOperator) -> Option<Comparison> {
    Some(match operator {
        BinaryOperator::Eq => Comparison::Equal,
        BinaryOperator::NotEq => Comparison::Unequal,
        BinaryOperator::Lt => Comparison::Less,
        BinaryOperator::LtEq => Comparison::AtMost,
        BinaryOperator::Gt => Comparison::Greater,
        BinaryOperator::GtEq => Comparison::AtLeast,
        _ => return None,
    })
}

/// For a plain `COUNT` call, returns whether it has `DISTINCT`, and its column (`None` if it counts rows).
fn parse_count_argument(function: &Function) -> Option<(bool, Option<&Expr>)> {
    let FunctionArguments::List(list) = &function.args else { return None };
    let is_plain =
        function.to_string().eq_ignore_ascii_case(&format!("count({list})")) && list.clauses.is_empty();
    let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
    match &list.args[..] {
        _ if !is_plain => None,
        [argument] if !is_distinct && ["*", "1"].contains(&argument.to_string().as_str()) => {
            Some((false, None))
        }
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(column))] => Some((is_distinct, Some(column))),
        _ => None,
    }
}
