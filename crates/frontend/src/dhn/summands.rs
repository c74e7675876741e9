//! Lowering of sums and products, which may have several free variables until a binder aggregates them.

use dhncheck_core::error::{ErrorKind, Result};
use dhncheck_core::limits;
use dhncheck_core::number::Rational;
use dhncheck_grammar::ast::{ExprId, Span};
use smallvec::SmallVec;

use super::condition::Condition;
use super::lower::Lowering;
use super::lowered_expr::{Factor, LoweredExpr, Summand};

fn wrap_summands(mut summands: Vec<Summand>) -> LoweredExpr {
    match &mut summands[..] {
        [Summand { factors, condition: None }] => LoweredExpr::Product(std::mem::take(factors)),
        _ => LoweredExpr::Sum(summands.into()),
    }
}

impl Lowering<'_> {
    /// Lowers the expression `id` to a non-empty sum of products.
    pub(super) fn lower_summands(&mut self, id: ExprId) -> Result<Vec<Summand>> {
        let (factors, condition) = match self.lower_expression(id)? {
            LoweredExpr::Sum(summands) => return Ok(summands.to_vec()),
            LoweredExpr::Product(factors) => (factors, None),
            LoweredExpr::Boolean(condition @ Condition::Compound(..)) => {
                (SmallVec::from([(None, self.graph.constant_scalar(Rational::ONE))]), Some(condition))
            }
            other => (SmallVec::from([self.coerce_to_factor(other, id)?]), None),
        };
        Ok(vec![Summand { factors, condition }])
    }

    fn collect_factors(summands: &[Summand]) -> Vec<Factor> {
        summands.iter().flat_map(|summand| summand.factors.clone()).collect()
    }

    pub(super) fn lower_negation(&mut self, operand: ExprId) -> Result<LoweredExpr> {
        let mut summands = self.lower_summands(operand)?;
        summands
            .iter_mut()
            .for_each(|summand| summand.factors[0].1 = self.graph.negate(summand.factors[0].1));
        Ok(wrap_summands(summands))
    }

    pub(super) fn lower_addition(
        &mut self,
        left: ExprId,
        right: ExprId,
        is_subtraction: bool,
    ) -> Result<LoweredExpr> {
        let mut sum = self.lower_summands(left)?;
        let addends = self.lower_summands(right)?;
        self.check_widths(&Self::collect_factors(&sum), &Self::collect_factors(&addends), true)?;
        let as_single_factor = |summand: &Summand| match (&summand.factors[..], &summand.condition) {
            (&[factor], None) => Some(factor),
            _ => None,
        };
        // A sum with at most one free variable stays a single vector term.
        if let ([accumulator], [addend]) = (&mut sum[..], &addends[..])
            && let Some((a, b)) = as_single_factor(accumulator).zip(as_single_factor(addend))
            && (a.0 == b.0 || a.0.is_none() || b.0.is_none())
        {
            let (left, right) = (self.mark_literal(a.1), self.mark_literal(b.1));
            let total = if is_subtraction { self.subtract(left, right) } else { self.graph.add(left, right) };
            accumulator.factors[0] = (a.0.or(b.0), self.check_constant_size(total)?);
            return Ok(wrap_summands(sum));
        }
        for mut addend in addends {
            if is_subtraction {
                addend.factors[0].1 = self.graph.negate(addend.factors[0].1);
            }
            sum.push(addend);
        }
        limits::check_limit(sum.len(), limits::MAX_SUMMANDS, "products in a sum").map(|()| wrap_summands(sum))
    }

    pub(super) fn multiply_sums(&mut self, left: &[Summand], right: &[Summand]) -> Result<LoweredExpr> {
        self.check_widths(&Self::collect_factors(left), &Self::collect_factors(right), true)?;
        limits::check_limit(left.len() * right.len(), limits::MAX_SUMMANDS, "products in a sum")?;
        let products = itertools::iproduct!(left, right).map(|(a, b)| self.multiply_summands(a.clone(), b));
        products.collect::<Result<_>>().map(wrap_summands)
    }

    fn multiply_summands(
        &mut self,
        Summand { mut factors, condition }: Summand,
        other: &Summand,
    ) -> Result<Summand> {
        for &(variable, vector) in &other.factors {
            match factors.iter_mut().find(|(factor_variable, _)| {
                *factor_variable == variable || factor_variable.is_none() || variable.is_none()
            }) {
                Some(factor) => {
                    let (left, right) = (self.mark_literal(factor.1), self.mark_literal(vector));
                    let product = self.graph.multiply(left, right);
                    *factor = (factor.0.or(variable), self.check_constant_size(product)?);
                }
                None => factors.push((variable, vector)),
            }
        }
        let conditions = condition.into_iter().chain(other.condition.clone());
        Ok(Summand { factors, condition: conditions.reduce(|a, b| Condition::and(self.graph, [a, b])) })
    }

    /// Lowers `vector[start]`, or the half-open slice `vector[start..end]`.
    pub(super) fn lower_index(
        &mut self,
        vector: ExprId,
        start: Span,
        end: Option<Span>,
    ) -> Result<LoweredExpr> {
        let mut summands = self.lower_summands(vector)?;
        let tree = self.tree();
        let width = self.get_broadcast_width(&Self::collect_factors(&summands));
        let start_index = tree.parse_usize(start)?;
        let end_index = end.map_or(Ok(start_index.saturating_add(1)), |end| tree.parse_usize(end))?;
        if end_index > width {
            let error = tree.build_error(
                ErrorKind::Shape,
                format!("the vector has width {width}"),
                end.unwrap_or(start),
            );
            return Err(error.with_help("coordinates are counted from 0"));
        }
        if end_index <= start_index {
            let error = tree.build_error(ErrorKind::Shape, "the slice is empty", start);
            return Err(error.with_help("`v[2..5]` is the coordinates 2, 3 and 4"));
        }
        for (_, factor) in summands.iter_mut().flat_map(|summand| &mut summand.factors) {
            if self.graph.width(*factor) > 1 {
                *factor = self.graph.index_select(*factor, &Vec::from_iter(start_index..end_index));
            }
        }
        Ok(wrap_summands(summands))
    }
}
