//! Pushes a threshold comparison inside a `max` or `min`: the maximum age exceeds 60 if and only if some age does.

use dhncheck_core::number::Rational;
use dhncheck_core::term::{AggregateOp, ConstructFlags, Formula, Pattern, TermGraph, Vector, VectorNode};
use itertools::Itertools;

/// Returns a formula for `number > 0`, with each `max` of features in it rewritten to `exists` where possible.
pub fn build_positive_formula(graph: &mut TermGraph, number: Vector) -> Formula {
    let (scale, inner, offset) = graph.decompose_affine(number);
    let has_one_factor = |case: &Pattern| case.factors.iter().flatten().count() == 1;
    let cases = match graph.get_vector_node(inner) {
        VectorNode::Aggregate(aggregate) if aggregate.operator == AggregateOp::Max => aggregate.cases.clone(),
        _ => return graph.greater_than_zero(number),
    };
    if scale.is_zero()
        || !graph.uses_any(inner, ConstructFlags::NUMERIC_FEATURE)
        || !cases.iter().all(has_one_factor)
    {
        return graph.greater_than_zero(number);
    }
    let is_increasing = scale > Rational::ZERO;
    let holds_if_empty = offset > Rational::ZERO;
    let scale = graph.constant_scalar(scale);
    let offset = graph.constant_scalar(offset);
    // If `number` increases with the max, one match that satisfies the comparison decides it. Otherwise one that
    // violates it does.
    let deciding = |case: &Pattern| {
        let mut deciding = case.without_factors();
        for (variable, factor) in case.factors.iter().enumerate() {
            let Some(factor) = *factor else { continue };
            let scaled = graph.multiply(scale, factor);
            let match_value = graph.add(scaled, offset);
            let is_match_positive = build_positive_formula(graph, match_value);
            graph.attach_to_variable(
                &mut deciding,
                variable,
                is_match_positive.with_polarity(is_increasing),
                None,
            );
        }
        deciding
    };
    let deciding = cases.iter().map(deciding).collect_vec();
    let has_deciding_match = graph.exists_any(deciding);
    let has_match = graph.exists_any(cases);
    let empty_case = if holds_if_empty == is_increasing { !has_match } else { Formula::FALSE };
    graph.or([has_deciding_match, empty_case]).with_polarity(is_increasing)
}
