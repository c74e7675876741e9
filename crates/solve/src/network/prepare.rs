//! Equivalence-preserving rewrites that tighten a formula's bounds.

use std::sync::Arc;

use dhncheck_core::number::{Rational, Tensor};
use dhncheck_core::term::{
    Aggregate, AggregateOp, Formula, Pattern, Rewriter, Term, TermGraph, Vector, VectorNode,
};
use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::root_factor::hoist_root_factor;

/// Rewrites `formula` for the network engine.
///
/// Each `exists` is split unless an aggregate has its shape, so that a rule aligns with a network's layers.
/// Matrices move inside sums and means, so that an aggregate's box is that of the next activation's input. A factor
/// at the root moves outside its aggregate, so that all roots receive the same messages. The input of each
/// `layer_norm` is centred, which its bounds require.
pub fn rewrite_for_bounds(graph: &mut TermGraph, formula: Formula) -> Formula {
    let aggregates =
        graph.collect_subterms([formula.into()]).into_iter().filter(|term| matches!(term, Term::Vector(_)));
    let shapes: FxHashSet<_> =
        aggregates.flat_map(|term| graph.get_patterns(term)).map(Pattern::to_shape).collect();
    let rule = |graph: &mut TermGraph, _, term| match term {
        Term::Formula(_)
            if graph.get_patterns(term).iter().any(|pattern| shapes.contains(&pattern.to_shape())) =>
        {
            term
        }
        Term::Formula(_) => graph.split_node(term),
        Term::Vector(vector) => match graph.get_vector_node(vector).clone() {
            VectorNode::LayerNorm(input, epsilon) => {
                let centred = graph.linear(build_centring_matrix(graph.width(input)), input);
                graph.layer_norm(centred, epsilon).into()
            }
            VectorNode::Linear(matrix, input) => {
                distribute_matrix(graph, &matrix, input).map_or(term, Term::from)
            }
            VectorNode::Aggregate(aggregate) => hoist_root_factor(graph, &aggregate).map_or(term, Term::from),
            _ => term,
        },
    };
    Rewriter::new(rule).rewrite_formula(graph, formula)
}

/// Returns the matrix that subtracts a vector's mean from each coordinate.
fn build_centring_matrix(width: usize) -> Arc<Tensor> {
    let mean_weight = Rational::ONE / Rational::from(width);
    let entries = (0..width)
        .cartesian_product(0..width)
        .map(|(row, column)| Rational::from(u8::from(row == column)) - &mean_weight);
    Arc::new(Tensor::from_rationals(width, entries.collect()))
}

/// Returns the aggregate of `vector`, if it commutes with a matrix product.
fn as_linear_aggregate(graph: &TermGraph, vector: Vector) -> Option<Arc<Aggregate>> {
    let VectorNode::Aggregate(aggregate) = graph.get_vector_node(vector) else { return None };
    let has_one_factor = |case: &Pattern| case.factors.iter().flatten().count() == 1;
    (aggregate.operator != AggregateOp::Max && aggregate.cases.iter().all(has_one_factor))
        .then(|| Arc::clone(aggregate))
}

/// Rewrites `matrix @ input` with the matrix inside each linear aggregate in `input`. Returns `None` if there is
/// none.
fn distribute_matrix(graph: &mut TermGraph, matrix: &Tensor, input: Vector) -> Option<Vector> {
    let parts = match graph.get_vector_node(input) {
        VectorNode::Concat(parts) => parts.to_vec(),
        _ => vec![input],
    };
    parts.iter().find_map(|&part| as_linear_aggregate(graph, part))?;
    let mut start = 0;
    let mut addends = Vec::new();
    let mut sum_cases = Vec::new();
    for part in parts {
        let block = Arc::new(matrix.select_columns(&(start..start + graph.width(part)).collect_vec()));
        start += graph.width(part);
        let Some(aggregate) = as_linear_aggregate(graph, part) else {
            addends.push(graph.linear(block, part));
            continue;
        };
        let mut cases = aggregate.cases.clone();
        for factor in cases.iter_mut().flat_map(|case| &mut case.factors).flatten() {
            *factor = graph.linear(Arc::clone(&block), *factor);
        }
        match aggregate.operator {
            AggregateOp::Sum => sum_cases.extend(cases),
            operator => addends.push(graph.aggregate(operator, matrix.row_count(), cases)),
        }
    }
    // A single sum over all patterns keeps the correlation when one neighbour matches several of them.
    addends.push(graph.aggregate(AggregateOp::Sum, matrix.row_count(), sum_cases));
    addends.into_iter().reduce(|a, b| graph.add(a, b))
}
