//! Equivalence-preserving rewrites that make ground circuits smaller, or their bounds tighter.

use std::sync::Arc;

use dhncheck_bounds::rules::layer_norm::compute_coordinate_range;
use dhncheck_core::number::{Constant, Rational, Smooth, Tensor};
use dhncheck_core::term::{
    Activation, Aggregate, AggregateOp, Rewriter, Term, TermGraph, Vector, VectorNode,
};
use itertools::Itertools;

/// Returns a rewriter that expands each `layer_norm`, and applies matrices before sums and means.
pub fn create_grounding_rewriter() -> Rewriter<impl FnMut(&mut TermGraph, Term, Term) -> Term> {
    Rewriter::new(|graph: &mut TermGraph, _, term: Term| {
        match term.as_vector().map(|vector| graph.get_vector_node(vector).clone()) {
            Some(VectorNode::Linear(matrix, operand)) => push_matrix(graph, matrix, operand).into(),
            Some(VectorNode::LayerNorm(operand, epsilon)) => {
                expand_layer_norm(graph, operand, &epsilon).into()
            }
            _ => term,
        }
    })
}

/// Builds `matrix * operand`, with the product moved inside each sum or mean that it does not widen.
fn push_matrix(graph: &mut TermGraph, matrix: Arc<Tensor>, operand: Vector) -> Vector {
    let is_aggregate = |part: &Vector| matches!(graph.get_vector_node(*part), VectorNode::Aggregate(_));
    match graph.get_vector_node(operand).clone() {
        VectorNode::Concat(parts)
            if parts.iter().any(|part| is_aggregate(part) && graph.width(*part) >= matrix.row_count()) =>
        {
            let mut columns = 0..matrix.column_count();
            let mut products = Vec::new();
            for &part in parts.iter() {
                let block = matrix.select_columns(&columns.by_ref().take(graph.width(part)).collect_vec());
                products.push(push_matrix(graph, Arc::new(block), part));
            }
            products
                .into_iter()
                .reduce(|sum, product| graph.add(sum, product))
                .expect("a concatenation has parts")
        }
        VectorNode::Aggregate(aggregate)
            if is_linear_in_one_factor(&aggregate) && matrix.row_count() <= aggregate.width =>
        {
            let mut cases = aggregate.cases.clone();
            for factor in cases.iter_mut().flat_map(|case| case.factors.iter_mut().flatten()) {
                *factor = graph.linear(Arc::clone(&matrix), *factor);
            }
            graph.aggregate(aggregate.operator, matrix.row_count(), cases)
        }
        _ => graph.linear(matrix, operand),
    }
}

fn is_linear_in_one_factor(aggregate: &Aggregate) -> bool {
    aggregate.operator != AggregateOp::Max
        && aggregate.cases.iter().all(|case| case.factors.iter().flatten().count() == 1)
}

fn expand_layer_norm(graph: &mut TermGraph, operand: Vector, epsilon: &Constant) -> Vector {
    let width = graph.width(operand);
    let averaging_row =
        Arc::new(Tensor::from_rationals(width, vec![Rational::ONE / Rational::from(width); width]));
    let mean = graph.linear(Arc::clone(&averaging_row), operand);
    let centred = graph.subtract(operand, mean);
    let squares = graph.multiply(centred, centred);
    let variance = graph.linear(averaging_row, squares);
    let epsilon = graph.constant_scalar(epsilon.rational().clone());
    let shifted_variance = graph.add(variance, epsilon);
    let scale = graph.activate(Arc::new(Activation::Smooth(Smooth::Rsqrt)), shifted_variance);
    let normalised = graph.multiply(centred, scale);
    // The clamp changes no value. It gives the bounds the range that every output has.
    let limit = Rational::try_from(compute_coordinate_range(width).high).expect("the limit is finite");
    graph.activate(Arc::new(Activation::Clamp((-limit.clone()).into(), limit.into())), normalised)
}
