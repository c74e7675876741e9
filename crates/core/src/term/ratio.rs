//! Recognition of ratios (means of indicators), and their conversion to counts.

use super::{Aggregate, AggregateOp, Formula, Pattern, TermGraph, Vector, VectorNode};

impl TermGraph {
    /// Returns the formula whose indicator is the scalar `number`, if there is one.
    fn as_indicator(&self, number: Vector) -> Option<Formula> {
        match self.get_vector_node(number) {
            VectorNode::Indicator(formula) => Some(*formula),
            _ => self
                .as_literal_tensor(number)
                .filter(|tensor| tensor.get_rational(0).is_zero())
                .map(|_| Formula::FALSE),
        }
    }

    /// Whether `aggregate` is a scalar mean of indicators.
    pub fn is_ratio(&self, aggregate: &Aggregate) -> bool {
        let mut factors = aggregate.cases.iter().flat_map(|case| case.factors.iter().flatten());
        aggregate.operator == AggregateOp::Mean
            && aggregate.width == 1
            && factors.all(|&factor| self.as_indicator(factor).is_some())
    }

    /// Returns the aggregate, if `vector` is a ratio.
    pub fn as_ratio(&self, vector: Vector) -> Option<&Aggregate> {
        match self.get_vector_node(vector) {
            VectorNode::Aggregate(aggregate) if self.is_ratio(aggregate) => Some(aggregate),
            _ => None,
        }
    }

    /// Returns the pattern of the matches of `case`, a case of a ratio, whose product is 1. Returns `None` if a guard
    /// simplifies to `FALSE`.
    pub fn build_numerator_pattern(&mut self, case: &Pattern) -> Option<Pattern> {
        let mut numerator = case.without_factors();
        for (variable, factor) in case.factors.iter().enumerate() {
            let condition = factor.and_then(|factor| self.as_indicator(factor)).unwrap_or(Formula::TRUE);
            self.attach_to_variable(&mut numerator, variable, condition, None);
        }
        (!numerator.guards.contains(&Formula::FALSE)).then_some(numerator)
    }
}
