//! Typical values of features, read from the standardisation of a model's inputs.

use dhncheck_core::data::Feature;
use dhncheck_core::number::{FeatureValue, Number};
use dhncheck_core::term::{ConstructFlags, Term, TermGraph, Vector, VectorNode};
use rustc_hash::FxHashMap;

use crate::IntervalAnalysis;
use crate::problem::Problem;

/// For each feature, the mean that is subtracted from it before a trained layer, if there is one.
pub fn find_typical_rows(problem: &Problem) -> FxHashMap<Feature, Vec<FeatureValue>> {
    let graph = &problem.graph;
    let schema = problem.graph.schema();
    let mut rows = FxHashMap::default();
    let is_trained_layer =
        |term: &Term| graph.get_tensor(*term).is_some_and(|tensor| tensor.has_trained_entries());
    let layers = graph
        .collect_subterms_using(problem.iter_formulas().map(Term::from), ConstructFlags::NUMERIC_FEATURE)
        .into_iter()
        .filter(is_trained_layer);
    for term in graph.collect_subterms_using(layers, ConstructFlags::NUMERIC_FEATURE) {
        let Some((inputs, shift)) = term.as_vector().and_then(|vector| as_shifted(graph, vector)) else {
            continue;
        };
        let shifts = IntervalAnalysis::new(Default::default()).compute_bounds(graph, shift);
        let mut shifts = shifts.iter();
        let parts = if let VectorNode::Concat(parts) = graph.get_vector_node(inputs) {
            parts.to_vec()
        } else {
            vec![inputs]
        };
        for part in parts {
            let means: Vec<_> =
                shifts.by_ref().take(graph.width(part)).map(|shift| -shift.to_approximate_f64()).collect();
            if let VectorNode::Feature(feature) = *graph.get_vector_node(part) {
                let round = |mean| {
                    schema[feature].clamp_to_range(FeatureValue::from_rounded_float(
                        mean,
                        schema[feature].compute_min_decimal_places() + 2,
                    ))
                };
                rows.insert(feature, means.into_iter().map(round).collect());
            }
        }
    }
    rows
}

/// Returns (inputs, shift) if `vector` adds a constant shift to inputs that use no trained weights.
fn as_shifted(graph: &TermGraph, vector: Vector) -> Option<(Vector, Vector)> {
    let &VectorNode::Add(left, right) = graph.get_vector_node(vector) else { return None };
    let is_shifted = |&(inputs, shift): &(Vector, Vector)| {
        !graph.uses_any(shift, ConstructFlags::DATA) && !graph.uses_any(inputs, ConstructFlags::TRAINED)
    };
    [(left, right), (right, left)].into_iter().find(is_shifted)
}
