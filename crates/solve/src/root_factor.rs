//! Hoists the factor at a pattern's root out of its aggregate, so that the messages do not depend on the root.

use dhncheck_core::term::{Aggregate, AggregateOp, TermGraph, Vector};
use itertools::Itertools;

/// Rewrites a one-pattern aggregate as the product of its root factor and the remaining aggregate. Returns `None`
/// unless it has both a root factor and another factor.
pub fn hoist_root_factor(
    graph: &mut TermGraph,
    Aggregate { operator, width, cases }: &Aggregate,
) -> Option<Vector> {
    let mut case = cases.iter().exactly_one().ok()?.clone();
    let root_factor = case.factors[0].take().filter(|_| case.has_factors())?;
    if *operator != AggregateOp::Max {
        let remainder = graph.aggregate(*operator, *width, vec![case]);
        return Some(graph.multiply(root_factor, remainder));
    }
    // Where the root factor is negative, the minimum of the remaining product gives the maximum.
    let [maximum, minimum] = graph.build_extrema(case, *width, true).into_iter().flatten().collect_array()?;
    let positive_part = graph.relu(root_factor);
    let negated = graph.negate(root_factor);
    let negative_part = graph.relu(negated);
    let [first, second] = [(positive_part, maximum), (negative_part, minimum)]
        .map(|(factor, remainder)| graph.multiply(factor, remainder));
    Some(graph.subtract(first, second))
}
