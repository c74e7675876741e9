//! Memoised translation of formulas and vectors to SQL expressions.

use dhncheck_core::error::Result;
use dhncheck_core::number::Tensor;
use dhncheck_core::term::{Formula, FormulaNode, Vector, VectorNode};
use itertools::Itertools;

use super::expression::Expression;
use super::numbers::{SqlNumber, collect_expressions_mut};
use super::writer::SqlWriter;

/// A deeper expression is materialised, to stay within the parser limits of every engine.
const MAX_EXPRESSION_DEPTH: usize = 10;

impl SqlWriter {
    /// Returns a condition, never NULL, that is true for the elements that satisfy `formula`.
    pub(super) fn translate_formula(&mut self, formula: Formula) -> Result<Expression> {
        let node = formula.without_negation();
        let condition = match self.formula_cache.get(&node).cloned() {
            Some(cached) if cached.depth > 1 => self.materialise(cached),
            Some(cached) => cached,
            None => {
                let mut translated = self.translate_formula_uncached(node)?;
                self.limit_stage_count(vec![&mut translated])?;
                if translated.depth > MAX_EXPRESSION_DEPTH {
                    self.materialise(translated)
                } else {
                    translated
                }
            }
        };
        self.formula_cache.insert(node, condition.clone());
        Ok(if formula.is_negated() {
            Expression::from_operands(format!("(NOT {condition})"), [&condition])
        } else {
            condition
        })
    }

    fn translate_formula_uncached(&mut self, formula: Formula) -> Result<Expression> {
        match self.graph.get_formula_node(formula).clone() {
            FormulaNode::True => Ok(Expression::constant("true")),
            FormulaNode::Label(relation) => Ok(self.translate_label(relation)),
            FormulaNode::And(conjuncts) => {
                let mut conditions: Vec<_> =
                    conjuncts.iter().map(|&part| self.translate_formula(part)).try_collect()?;
                self.limit_stage_count(conditions.iter_mut().collect())?;
                Ok(Expression::join_operands(&conditions, "AND"))
            }
            FormulaNode::Exists(pattern) => self.translate_exists(formula, &pattern),
            FormulaNode::Positive(number) => {
                self.translate_vector(number).map(|number| self.build_positivity_test(&number[0]))
            }
        }
    }

    /// Returns the coordinates of `vector`. A vector that is requested again is materialised, to avoid recomputing it.
    pub(super) fn translate_vector(&mut self, vector: Vector) -> Result<Vec<SqlNumber>> {
        let (mut numbers, is_shared) = match self.vector_cache.remove(&vector) {
            Some(cached) => (cached, true),
            None => (self.translate_vector_uncached(vector)?, false),
        };
        self.limit_stage_count(collect_expressions_mut(&mut numbers))?;
        let max_depth = if is_shared { 2 } else { MAX_EXPRESSION_DEPTH };
        if collect_expressions_mut(&mut numbers).iter().any(|part| part.depth > max_depth) {
            self.materialise_all(collect_expressions_mut(&mut numbers));
        }
        self.vector_cache.insert(vector, numbers.clone());
        Ok(numbers)
    }

    /// Returns the coordinates of `vector` as constants and columns, which are cheap to repeat.
    pub(super) fn materialise_vector(&mut self, vector: Vector) -> Result<Vec<SqlNumber>> {
        let mut numbers = self.translate_vector(vector)?;
        self.materialise_all(collect_expressions_mut(&mut numbers));
        self.vector_cache.insert(vector, numbers.clone());
        Ok(numbers)
    }

    fn translate_vector_uncached(&mut self, vector: Vector) -> Result<Vec<SqlNumber>> {
        Ok(match self.graph.get_vector_node(vector).clone() {
            VectorNode::Constant(tensor) => {
                tensor.to_rationals().into_iter().map(SqlNumber::Constant).collect()
            }
            VectorNode::Indicator(formula) => {
                let condition = self.translate_formula(formula)?;
                let indicator = Expression::from_operands(
                    format!("CASE WHEN {condition} THEN 1 ELSE 0 END"),
                    [&condition],
                );
                vec![SqlNumber::from_integer(
                    self.build_cast(&indicator, self.dialect.get_integer_type()),
                    1.0,
                )]
            }
            VectorNode::Feature(feature) => self.translate_feature(feature)?,
            VectorNode::Concat(operands) => {
                operands.iter().map(|&v| self.translate_vector(v)).flatten_ok().try_collect()?
            }
            VectorNode::IndexSelect(inner, indices) => {
                let has_duplicates = !indices.iter().all_unique();
                let inner = if has_duplicates {
                    self.materialise_vector(inner)?
                } else {
                    self.translate_vector(inner)?
                };
                indices.iter().map(|&index| inner[index].clone()).collect()
            }
            VectorNode::Linear(matrix, inner) => self.translate_linear(&matrix, inner)?,
            VectorNode::Add(a, b) => {
                let (a, b) = (self.translate_vector(a)?, self.translate_vector(b)?);
                a.into_iter().zip(b).map(|(a, b)| self.build_sum([a, b])).collect()
            }
            VectorNode::Multiply(a, b) => {
                let (a, b) = (self.translate_vector(a)?, self.translate_vector(b)?);
                a.iter().zip(&b).map(|(a, b)| self.build_product(a, b)).collect()
            }
            VectorNode::Activate(activation, inner) => {
                let inner = self.materialise_vector(inner)?;
                let mut outputs =
                    inner.iter().map(|x| self.translate_activation(&activation, x)).collect_vec();
                if outputs.len() > 1 {
                    self.materialise_all(collect_expressions_mut(&mut outputs));
                }
                outputs
            }
            VectorNode::LayerNorm(inner, epsilon) => {
                let inner = self.materialise_vector(inner)?;
                self.translate_layer_norm(&inner, &epsilon)
            }
            VectorNode::Aggregate(aggregate) => self.translate_aggregate(vector, &aggregate)?,
        })
    }

    fn translate_linear(&mut self, matrix: &Tensor, inner: Vector) -> Result<Vec<SqlNumber>> {
        let mut inputs = self.translate_vector(inner)?;
        if matrix.name().is_some() {
            // Trained weights have no small common denominator, so integer arithmetic would not stay exact.
            for input in inputs.iter_mut().filter(|input| matches!(input, SqlNumber::Fraction(_))) {
                *input = SqlNumber::Float(self.convert_to_float(input));
            }
        }
        if matrix.row_count() > 1 {
            self.materialise_all(collect_expressions_mut(&mut inputs));
        }
        let floats =
            inputs.iter().map(|input| if let SqlNumber::Float(float) = input { Some(float) } else { None });
        if let Some(floats) = floats.collect::<Option<Vec<_>>>().filter(|_| matrix.name().is_some()) {
            let rows = matrix
                .floats()
                .chunks(matrix.column_count())
                .map(|row| Expression::weighted_sum(row, &floats));
            return Ok(rows.map(|sum| sum.map_or(SqlNumber::ZERO, SqlNumber::Float)).collect());
        }
        let get_weight =
            |row, column| SqlNumber::Constant(matrix.get_rational(row * matrix.column_count() + column));
        let build_output = |row| {
            self.build_sum(inputs.iter().enumerate().map(|(i, x)| self.build_product(&get_weight(row, i), x)))
        };
        Ok((0..matrix.row_count()).map(build_output).collect())
    }
}
