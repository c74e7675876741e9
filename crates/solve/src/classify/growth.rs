//! Tests whether an unbounded problem is in the fragment that the counting engine decides.

use dhncheck_core::term::{Activation, AggregateOp, Pattern, Term, TermGraph, Vector, VectorNode};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::classification::Obstacle;
use crate::problem::Problem;

/// How a vector depends on the number of neighbours of each class.
#[derive(Clone, PartialEq)]
enum Growth {
    /// It takes finitely many values.
    Finite,
    /// It is piecewise linear in sums.
    LinearInSums,
    /// It is piecewise linear in means over these matches.
    LinearInMeans(Vec<Pattern>),
}

/// The construct that puts a local `problem` outside the fragment that the counting engine decides, if any.
pub(super) fn find_counting_obstacle(problem: &Problem) -> Option<Obstacle> {
    let graph = &problem.graph;
    let has_wide_key = |relation| {
        graph.schema().iter_keyed_relations().contains(&relation) && graph.schema()[relation].arity() > 2
    };
    if problem.collect_relations().into_iter().any(has_wide_key) {
        return Some(("a key on more than two columns".into(), None));
    }
    let roots = [problem.split_goal].into_iter().chain(problem.split_global_assumptions.iter().copied());
    let mut growths = FxHashMap::default();
    for term in graph.collect_subterms(roots.map(Term::from)) {
        if !graph
            .get_patterns(term)
            .iter()
            .all(|pattern| pattern.variable_count() == 1 || pattern.is_binary_edge())
        {
            return Some(("a pattern that is more than one edge".into(), None));
        }
        if let Term::Vector(vector) = term {
            match classify_growth(graph, vector, &growths) {
                Ok(growth) => growths.insert(vector, growth),
                Err(cause) => return Some((cause.into(), None)),
            };
        }
    }
    None
}

fn classify_growth(
    graph: &TermGraph,
    vector: Vector,
    growths: &FxHashMap<Vector, Growth>,
) -> Result<Growth, &'static str> {
    let growth_of = |term: Term| {
        if let Term::Vector(operand) = term { growths[&operand].clone() } else { Growth::Finite }
    };
    let unbounded = graph
        .get_operands(vector.into())
        .into_iter()
        .map(growth_of)
        .filter(|growth| *growth != Growth::Finite)
        .collect_vec();
    match (graph.get_vector_node(vector), &unbounded[..]) {
        (VectorNode::Aggregate(aggregate), _) => match aggregate.operator {
            _ if aggregate
                .cases
                .iter()
                .flat_map(Pattern::iter_terms)
                .any(|read| growth_of(read) != Growth::Finite) =>
            {
                Err("messages that take infinitely many values")
            }
            AggregateOp::Max => Ok(Growth::Finite),
            AggregateOp::Sum => Ok(Growth::LinearInSums),
            AggregateOp::Mean => {
                Ok(Growth::LinearInMeans(aggregate.cases.iter().map(Pattern::without_factors).collect()))
            }
        },
        (VectorNode::LayerNorm(..), _) => Err("`layer_norm`"),
        (VectorNode::Activate(activation, _), _) if matches!(**activation, Activation::Smooth(_)) => {
            Err("an irrational function")
        }
        (_, []) => Ok(Growth::Finite),
        (VectorNode::Multiply(..), [_, _]) => Err("a product of aggregates"),

        (VectorNode::Activate(activation, _), [Growth::LinearInSums])
            if matches!(**activation, Activation::Clamp(..)) =>
        {
            Ok(Growth::Finite)
        }
        (_, all) if all.iter().all_equal() => Ok(all[0].clone()),
        _ => Err("arithmetic on means over different matches, or on means and sums"),
    }
}
