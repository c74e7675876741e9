//! Lowering arithmetic and comparisons.

use std::sync::Arc;

use dashu_base::{BitTest, Inverse};
use dhncheck_core::budget::Budget;
use dhncheck_core::data::{Database, Facts};
use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::limits;
use dhncheck_core::number::{Exact, Rational, Tensor};
use dhncheck_core::term::{AtomPredicate, ConstructFlags, Vector, VectorNode};
use dhncheck_eval::evaluator::Evaluator;
use dhncheck_grammar::ast::{Comparison, ExprId, Operator};
use itertools::Itertools;
use smallvec::SmallVec;

use super::cases::build_non_unary_binder_error;
use super::condition::{Condition, Var};
use super::lower::Lowering;
use super::lowered_expr::{Factor, LoweredExpr, Summand};

fn build_multiple_variables_error() -> Error {
    Error::new(ErrorKind::UnaryRule, "this number depends on more than one variable").with_help(
        "each number is about one value; the only way to combine values is a product such as `f(y) * g(z)` \
         as the body of `sum`, `mean`, `max` or `min`, or a sum of such products under `sum` or `mean`",
    )
}

/// The free variable that `factors` share, if any. Fails if they have more than one.
pub(super) fn find_common_variable(factors: &[Factor]) -> Result<Option<Var>> {
    factors
        .iter()
        .filter_map(|factor| factor.0)
        .dedup()
        .at_most_one()
        .map_err(|_| build_multiple_variables_error())
}

impl Lowering<'_> {
    /// Lowers the expression `id` to a product of vectors, each with at most one free variable.
    pub(super) fn lower_product(&mut self, id: ExprId) -> Result<SmallVec<Factor, 2>> {
        match self.lower_expression(id)? {
            LoweredExpr::Product(factors) => Ok(factors),
            other => Ok([self.coerce_to_factor(other, id)?].into_iter().collect()),
        }
    }

    /// Lowers the expression `id` to a vector with at most one free variable.
    pub(super) fn lower_factor(&mut self, id: ExprId) -> Result<Factor> {
        let lowered = self.lower_expression(id)?;
        self.coerce_to_factor(lowered, id)
    }

    pub(super) fn coerce_to_factor(&mut self, lowered: LoweredExpr, id: ExprId) -> Result<Factor> {
        let error = match lowered {
            LoweredExpr::Product(factors) if factors.len() == 1 => return Ok(factors[0]),
            LoweredExpr::Boolean(Condition::Unary(variable, formula)) => {
                return Ok((variable, self.graph.indicator(formula)));
            }
            LoweredExpr::Count(domain) if domain.free_variables().len() > 1 => {
                build_non_unary_binder_error(&domain)
            }
            LoweredExpr::Count(domain) => return self.build_count(&domain),
            LoweredExpr::Product(_) | LoweredExpr::Sum(_) => build_multiple_variables_error(),
            LoweredExpr::Boolean(_) => {
                build_multiple_variables_error().with_help("move this condition into a `where`")
            }
            LoweredExpr::Matrix(_) => Error::new(ErrorKind::Shape, "expected a vector, but this is a matrix")
                .with_help("a matrix is only valid as the left operand of `@`"),
            LoweredExpr::Variable(_) => {
                Error::new(ErrorKind::Shape, "expected a number, but this is a variable")
                    .with_help("variables stand in facts, in calls of `let`s, and around `==` and `!=`")
            }
        };
        Err(error.with_span(self.tree().to_source_span(self.tree().span(id))))
    }

    /// Evaluates `vector` exactly. Returns `None` if it depends on the database or uses an irrational function.
    pub(super) fn evaluate_constant(&self, vector: Vector) -> Option<Vec<Rational>> {
        if self.graph.uses_any(vector, ConstructFlags::DATA | ConstructFlags::IRRATIONAL) {
            return None;
        }
        self.graph.as_literal(vector).or_else(|| {
            let database = Database::new(self.graph.schema(), &Facts::with_size(1));
            let value = Evaluator::<Exact>::new(self.graph, &database, &Budget::unlimited())
                .evaluate_vector(vector, 0)
                .ok()?;
            value.iter().map(|coordinate| coordinate.as_rational().cloned()).collect()
        })
    }

    /// Evaluates the constant expression `id`, for callers that use its value instead of its term.
    pub(super) fn lower_constant_vector(&mut self, id: ExprId) -> Result<Vec<Rational>> {
        let (_, vector) = self.lower_factor(id)?;
        self.record_folded_operand(vector);
        self.require_constant(vector, id)
    }

    /// Evaluates `vector`, or reports at the expression `id` that it is not a rational constant.
    pub(super) fn require_constant(&self, vector: Vector, id: ExprId) -> Result<Vec<Rational>> {
        self.evaluate_constant(vector).ok_or_else(|| {
            self.build_error(ErrorKind::Shape, "expected a rational constant", id)
                .with_help("a divisor, a slope, an epsilon, the ends of a range and the statistics of a `batch_norm` may not depend on the database")
        })
    }

    pub(super) fn lower_constant_scalar(&mut self, id: ExprId) -> Result<Rational> {
        let scalar = self.lower_constant_vector(id)?.into_iter().exactly_one();
        scalar
            .map_err(|_| self.build_error(ErrorKind::Shape, "expected one number, but this is a vector", id))
    }

    pub(super) fn lower_matrix(&mut self, rows: &[ExprId]) -> Result<Arc<Tensor>> {
        let first_operand = self.count_folded_operands();
        let mut entries = self.lower_constant_vector(rows[0])?;
        let column_count = entries.len();
        for &id in &rows[1..] {
            let row = self.lower_constant_vector(id)?;
            if row.len() != column_count {
                let message =
                    format!("this row has width {}, but the first has width {column_count}", row.len());
                return Err(self.build_error(ErrorKind::Shape, message, id));
            }
            entries.extend(row);
        }
        Ok(self.mark_folded_matrix(Tensor::from_rationals(column_count, entries), first_operand))
    }

    pub(super) fn lower_list(&mut self, elements: &[ExprId]) -> Result<LoweredExpr> {
        let factors =
            elements.iter().map(|&element| self.lower_factor(element)).collect::<Result<Vec<_>>>()?;
        let vectors = factors.iter().map(|factor| factor.1).collect_vec();
        limits::check_limit(
            vectors.iter().map(|&vector| self.graph.width(vector)).sum(),
            limits::MAX_VECTOR_WIDTH,
            "coordinates in a vector",
        )?;
        Ok(LoweredExpr::from_vector(find_common_variable(&factors)?, self.graph.concat(&vectors)))
    }

    pub(super) fn get_broadcast_width(&self, factors: &[Factor]) -> usize {
        factors.iter().map(|factor| self.graph.width(factor.1)).max().unwrap_or(1)
    }

    pub(super) fn check_widths(&self, left: &[Factor], right: &[Factor], may_broadcast: bool) -> Result<()> {
        let (left, right) = (self.get_broadcast_width(left), self.get_broadcast_width(right));
        if left == right || may_broadcast && left.min(right) == 1 {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Shape, format!("the two sides have widths {left} and {right}")))
    }

    pub(super) fn lower_binary(
        &mut self,
        left: ExprId,
        operator: Operator,
        right: ExprId,
    ) -> Result<LoweredExpr> {
        match operator {
            Operator::Add | Operator::Subtract => {
                self.lower_addition(left, right, operator == Operator::Subtract)
            }
            Operator::Multiply => {
                let (a, b) = (self.lower_summands(left)?, self.lower_summands(right)?);
                self.multiply_sums(&a, &b)
            }
            Operator::Divide => {
                let dividend = self.lower_summands(left)?;
                let first_operand = self.count_folded_operands();
                let divisor = self.lower_constant_vector(right)?;
                if divisor.iter().any(Rational::is_zero) {
                    return Err(self.build_error(ErrorKind::Shape, "division by zero", right));
                }
                let inverse = self
                    .build_folded_constant(divisor.into_iter().map(Inverse::inv).collect(), first_operand);
                self.multiply_sums(
                    &dividend,
                    &[Summand { factors: [(None, inverse)].into_iter().collect(), condition: None }],
                )
            }
            Operator::Apply => {
                let (variable, result) = match self.lower_expression(left)? {
                    LoweredExpr::Matrix(matrix) => self.apply_matrix(&matrix, right)?,
                    other => self
                        .coerce_to_factor(other, left)
                        .and_then(|left| self.lower_dot_product(left, right))?,
                };
                Ok(LoweredExpr::from_vector(variable, self.check_constant_size(result)?))
            }
        }
    }

    /// Returns `vector`, or fails if it is a literal that constant folding has grown beyond the bit-length limit.
    pub(super) fn check_constant_size(&self, vector: Vector) -> Result<Vector> {
        let bit_length = |value: &Rational| value.numerator().bit_len().max(value.denominator().bit_len());
        let max_bits = self.graph.as_literal(vector).iter().flatten().map(bit_length).max().unwrap_or(0);
        limits::check_limit(max_bits, limits::MAX_CONSTANT_BITS, "binary digits in a constant")
            .map(|()| vector)
    }

    pub(super) fn apply_matrix(&mut self, matrix: &Arc<Tensor>, operand: ExprId) -> Result<Factor> {
        let (variable, vector) = self.lower_factor(operand)?;
        let width = self.graph.width(vector);
        let expected_width = matrix.column_count();
        if width != expected_width {
            return Err(self.build_error(
                ErrorKind::Shape,
                format!("expected width {expected_width}, but this has {width}"),
                operand,
            ));
        }
        let vector = self.mark_literal(vector);
        Ok((variable, self.graph.linear(Arc::clone(matrix), vector)))
    }

    fn lower_dot_product(&mut self, left: Factor, right: ExprId) -> Result<Factor> {
        if let VectorNode::Constant(row) = self.graph.get_vector_node(left.1) {
            return self.apply_matrix(&Arc::clone(row), right);
        }
        let right = self.lower_factor(right)?;
        self.check_widths(&[left], &[right], false)?;
        let width = self.graph.width(left.1);
        let products = self.graph.multiply(left.1, right.1);
        let ones = Arc::new(Tensor::from_rationals(width, vec![Rational::ONE; width]));
        Ok((find_common_variable(&[left, right])?, self.graph.linear(ones, products)))
    }

    pub(super) fn lower_comparison(
        &mut self,
        left: ExprId,
        comparison: Comparison,
        right: ExprId,
    ) -> Result<Condition> {
        let (a, b) = (self.lower_expression(left)?, self.lower_expression(right)?);
        if let (&LoweredExpr::Variable(a), &LoweredExpr::Variable(b)) = (&a, &b) {
            let equality =
                Condition::from_atom(self.graph, AtomPredicate::Equal, [a, b].into_iter().collect());
            return match comparison {
                Comparison::Equal => Ok(equality),
                Comparison::Unequal => Ok(!equality),
                _ => Err(Error::new(ErrorKind::Shape, "values have no order")
                    .with_help("compare them by `==` or `!=`")),
            };
        }
        for (count, comparison, other) in [(&a, comparison, &b), (&b, comparison.swap_operands(), &a)] {
            if let (LoweredExpr::Count(domain), LoweredExpr::Product(factors)) = (count, other)
                && let ([_], Some([constant])) =
                    (&factors[..], self.get_exact_threshold(factors[0].1).as_deref())
            {
                let build_greater = |this: &mut Self| this.build_at_least(domain, constant.floor() + 1);
                return self.expand_comparison(comparison, build_greater, |this| {
                    Ok(!this.build_at_least(domain, constant.ceil())?)
                });
            }
        }
        let (a, b) = (self.coerce_to_factor(a, left)?, self.coerce_to_factor(b, right)?);
        if let Some((_, vector_operand)) =
            [(a, left), (b, right)].into_iter().find(|(side, _)| self.get_broadcast_width(&[*side]) > 1)
        {
            let error = self.build_error(
                ErrorKind::Shape,
                "only single numbers compare, and this is a vector",
                vector_operand,
            );
            return Err(error.with_help("select a coordinate, as in `v[0]`"));
        }
        let variable = find_common_variable(&[a, b])?;
        self.start_comparison();
        let build_greater = |this: &mut Self, a, b| Ok(Condition::Unary(variable, this.build_greater(a, b)));
        self.expand_comparison(
            comparison,
            |this| build_greater(this, a.1, b.1),
            |this| build_greater(this, b.1, a.1),
        )
    }

    /// Expresses `comparison` through the strict comparisons that `build_greater` and `build_less` construct.
    fn expand_comparison(
        &mut self,
        comparison: Comparison,
        build_greater: impl Fn(&mut Self) -> Result<Condition>,
        build_less: impl Fn(&mut Self) -> Result<Condition>,
    ) -> Result<Condition> {
        Ok(match comparison {
            Comparison::Greater => build_greater(self)?,
            Comparison::AtMost => !build_greater(self)?,
            Comparison::Less => build_less(self)?,
            Comparison::AtLeast => !build_less(self)?,
            Comparison::Equal | Comparison::Unequal => {
                let disjuncts = [build_greater(self)?, build_less(self)?];
                let unequal = Condition::or(self.graph, disjuncts);
                if comparison == Comparison::Equal { !unequal } else { unequal }
            }
        })
    }
}
