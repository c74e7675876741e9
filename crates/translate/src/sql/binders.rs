//! Translates binders. Patterns are split at their cut variables, and each remaining component becomes a join with a
//! `GROUP BY`.

use dhncheck_core::error::{Error, Result};
use dhncheck_core::number::Rational;
use dhncheck_core::term::{Aggregate, AggregateOp, Formula, Pattern, Term, Vector};
use itertools::Itertools;

use super::expression::Expression;
use super::joins::MatchQuery;
use super::numbers::{ESTIMATED_MATCH_COUNT, Fraction, SqlNumber, align_fractions};
use super::program::{Table, build_union};
use super::stages::MAX_STAGE_COLUMNS;
use super::writer::SqlWriter;

/// Each component that is split off a max doubles its cases. A max with more cases than this is not split further.
const MAX_SPLIT_CASES: usize = 16;

/// One coordinate of an aggregate.
struct AggregateColumn {
    /// The SQL aggregate function.
    function: &'static str,
    /// The function's argument for each case.
    inputs: Vec<Expression>,
    /// The coefficient and the estimated magnitude if the column is an integer; `None` if it is a float.
    integer_scale: Option<(Rational, f64)>,
}

impl SqlWriter {
    pub(super) fn translate_exists(&mut self, formula: Formula, pattern: &Pattern) -> Result<Expression> {
        if pattern.has_cut_variable() {
            let split = self.graph.split_exists(pattern.clone());
            return self
                .translate_formula(split)
                .map_err(|error| self.add_binder_span(error, formula.into()));
        }
        let count = self.aggregate_matches(AggregateOp::Sum, 1, std::slice::from_ref(pattern));
        count
            .map(|count| self.build_positivity_test(&count[0]))
            .map_err(|error| self.add_binder_span(error, formula.into()))
    }

    pub(super) fn translate_aggregate(
        &mut self,
        vector: Vector,
        aggregate: &Aggregate,
    ) -> Result<Vec<SqlNumber>> {
        self.split_and_aggregate(vector, aggregate)
            .map_err(|error| self.add_binder_span(error, vector.into()))
    }

    fn add_binder_span(&self, error: Error, binder: Term) -> Error {
        match self.graph.get_source_span(binder) {
            Some(span) => error.with_span(span.clone()),
            None => error,
        }
    }

    fn split_and_aggregate(&mut self, vector: Vector, aggregate: &Aggregate) -> Result<Vec<SqlNumber>> {
        let Aggregate { operator, width, ref cases } = *aggregate;
        let graph = &mut self.graph;
        let rewritten = match (operator, &cases[..]) {
            (AggregateOp::Mean, _) => {
                let sum = graph.aggregate(AggregateOp::Sum, width, cases.clone());
                let count = graph.count(cases);
                let sum = self.translate_vector(sum)?;
                let count = self.materialise_vector(count)?;
                return Ok(sum.iter().map(|sum| self.build_mean(sum, &count[0])).collect());
            }
            (AggregateOp::Sum, [case])
                if case.has_cut_variable()
                    || case.variable_count() == 1
                    || case.iter_terms_at(0).next().is_some() =>
            {
                let sum = graph.split_sum(case.clone());
                graph.broadcast(sum, width)
            }
            (AggregateOp::Sum, [_]) => vector,
            (AggregateOp::Sum, _) => {
                let case_sums = cases
                    .iter()
                    .map(|case| graph.aggregate(operator, width, vec![case.clone()]))
                    .collect_vec();
                case_sums.into_iter().tree_reduce(|a, b| graph.add(a, b)).unwrap_or(vector)
            }
            (AggregateOp::Max, _) if cases.len() > MAX_SPLIT_CASES => vector,
            (AggregateOp::Max, _)
                if aggregate.is_readout() && !cases.iter().any(Pattern::has_cut_variable) =>
            {
                vector
            }
            (AggregateOp::Max, _) => {
                let split = cases.iter().flat_map(|case| graph.split_max(case.clone(), width)).collect();
                graph.aggregate(operator, width, split)
            }
        };
        if rewritten == vector {
            self.aggregate_matches(operator, width, cases)
        } else {
            self.translate_vector(rewritten)
        }
    }

    /// Returns the sum or the max over the matches of `cases`.
    fn aggregate_matches(
        &mut self,
        operator: AggregateOp,
        width: usize,
        cases: &[Pattern],
    ) -> Result<Vec<SqlNumber>> {
        let is_readout = cases.iter().all(Pattern::ignores_root);
        let matches: Vec<_> =
            cases.iter().map(|case| self.build_match_query(case, width, is_readout)).try_collect()?;
        let mut numbers = Vec::new();
        for start in (0..width).step_by(MAX_STAGE_COLUMNS) {
            let columns = (start..width.min(start + MAX_STAGE_COLUMNS)).map(|coordinate| {
                self.build_aggregate_column(
                    operator,
                    &matches.iter().map(|case| case.message[coordinate].clone()).collect_vec(),
                )
            });
            let columns = columns.collect_vec();
            let table = self.define_aggregate_stage(&matches, &columns, is_readout);
            for (i, AggregateColumn { integer_scale, .. }) in columns.into_iter().enumerate() {
                let column = Expression::column(&table, format_args!("c{i}"));
                numbers.push(match integer_scale {
                    Some((coefficient, magnitude)) => SqlNumber::Fraction(Fraction {
                        coefficient,
                        numerator: column,
                        denominator: None,
                        magnitude,
                    }),
                    None => SqlNumber::Float(column),
                });
            }
        }
        Ok(numbers)
    }

    /// Chooses the SQL aggregate for one coordinate. `products` holds the message of a match for each case.
    fn build_aggregate_column(&self, operator: AggregateOp, products: &[SqlNumber]) -> AggregateColumn {
        let Some(aligned) = align_fractions(products).filter(|aligned| aligned.denominator.is_none()) else {
            let inputs = products.iter().map(|product| self.convert_to_float(product)).collect();
            return AggregateColumn {
                function: if operator == AggregateOp::Sum { "SUM" } else { "MAX" },
                inputs,
                integer_scale: None,
            };
        };
        let (function, magnitude) = match operator {
            AggregateOp::Sum => ("SUM", aligned.magnitude * ESTIMATED_MATCH_COUNT),
            _ => (if aligned.coefficient > Rational::ZERO { "MAX" } else { "MIN" }, aligned.magnitude),
        };
        AggregateColumn {
            function,
            inputs: aligned.numerators,
            integer_scale: Some((aligned.coefficient, magnitude)),
        }
    }

    /// Defines a stage with the aggregated `columns`, which are zero for a root with no match.
    fn define_aggregate_stage(
        &mut self,
        matches: &[MatchQuery],
        columns: &[AggregateColumn],
        is_readout: bool,
    ) -> Table {
        let format_columns = |format_column: &dyn Fn(usize, &AggregateColumn) -> String| {
            columns
                .iter()
                .enumerate()
                .map(|(i, column)| format!("{} AS c{i}", format_column(i, column)))
                .join(", ")
        };
        let rows = matches.iter().enumerate().map(|(case, MatchQuery { root_key: root, clauses, .. })| {
            let key = root.iter().map(|root| format!("{root} AS v, ")).join("");
            format!("SELECT {key}{}\n{clauses}", format_columns(&|_, column| column.inputs[case].to_string()))
        });
        let rows = build_union(&rows.collect_vec(), "UNION ALL");
        let aggregates = format_columns(&|i, column| format!("{}(m.c{i})", column.function));
        let groups = if is_readout {
            format!("CROSS JOIN (SELECT {aggregates} FROM (\n{rows}\n) m) g")
        } else {
            format!(
                "LEFT JOIN (SELECT m.v AS v, {aggregates} FROM (\n{rows}\n) m GROUP BY m.v) g ON g.v = d.v"
            )
        };
        let zero_filled = format_columns(&|i, column| {
            let sql_type = if column.integer_scale.is_some() {
                self.dialect.get_integer_type()
            } else {
                self.dialect.get_float_type()
            };
            format!("CAST(COALESCE(g.c{i}, 0) AS {sql_type})")
        });
        self.program.define_table(format!("SELECT d.v AS v, {zero_filled}\nFROM {} d\n{groups}", self.domain))
    }
}
