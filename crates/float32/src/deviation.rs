//! Lower bounds on the standard deviation of the inputs of `layer_norm`, proved by the engines.
//!
//! `layer_norm` divides the error of its input by `sqrt(variance + epsilon)`. Without a lower bound on the variance,
//! that is a factor of 316 for PyTorch's default epsilon.

use std::sync::Arc;
use std::time::Duration;

use dhncheck_core::data::Database;
use dhncheck_core::number::{Rational, Tensor};
use dhncheck_core::term::{Activation, ConstructFlags, Formula, TermGraph, Vector, VectorNode};
use dhncheck_eval::evaluator::Evaluator;
use dhncheck_solve::{Options, SearchOutcome, search_witness};

use super::analysis::{ErrorBounds, MinDeviations};
use super::models::RoundedModels;
use super::query::Query;
use super::weaken::{build_threshold, remove_markers};

/// Each bound gets this multiple of the time of the exact proof, and at least `MIN_TIMEOUT`.
const TIME_FACTOR: u32 = 8;
const MIN_TIMEOUT: Duration = Duration::from_secs(6);
/// All bounds together get at most this share of the remaining time.
const MAX_TIME_SHARE: f64 = 0.5;
/// After a witness, the next candidate is this fraction of its deviation.
const WITNESS_FRACTION: f64 = 0.5;
/// After a timeout, the next candidate is this fraction of the last.
const TIMEOUT_FRACTION: f64 = 0.25;

/// The input and the epsilon of each `layer_norm` in a rounded comparison.
pub(super) fn list_layer_norms(models: &RoundedModels) -> Vec<(Vector, f64)> {
    let as_layer_norm = |vector| match models.graph.get_vector_node(vector) {
        VectorNode::LayerNorm(input, epsilon) => Some((*input, epsilon.float())),
        _ => None,
    };
    models.list_rounded_vectors().into_iter().filter_map(as_layer_norm).collect()
}

/// A bound for each `layer_norm` for which one is found. The exact proof of the question took `proof_time`.
pub(super) fn bound_deviations(
    query: &Query,
    models: &mut RoundedModels,
    errors: &ErrorBounds,
    proof_time: Duration,
) -> MinDeviations {
    let layer_norms = list_layer_norms(models);
    // A bound must hold at each value that a root reads.
    let options = query.allocate_time(MAX_TIME_SHARE / layer_norms.len() as f64).with_all_roots();
    let options =
        Options { engine: None, ..options.for_optional_search(MIN_TIMEOUT.max(proof_time * TIME_FACTOR)) };
    let RoundedModels { graph, markers, .. } = models;
    let mut min_deviations = MinDeviations::default();
    for (input, epsilon) in layer_norms {
        // `errors` is valid for one limit on matches, and the bound must be valid for larger ones too.
        if graph.uses_any(input, ConstructFlags::COMPARISON) && !errors.unbounded_patterns.is_empty() {
            continue;
        }
        let unmarked_input = remove_markers(markers, errors).rewrite_vector(graph, input);
        let deviation = build_mean_absolute_deviation(graph, unmarked_input);
        // The standard deviation is at least the mean absolute deviation.
        if let Some(bound) =
            prove_lower_bound(graph, &query.list_assumptions(), deviation, epsilon.sqrt(), &options)
        {
            min_deviations.insert(input, bound);
        }
    }
    min_deviations
}

fn build_mean_absolute_deviation(graph: &mut TermGraph, vector: Vector) -> Vector {
    let width = graph.width(vector);
    let averaging_row =
        Arc::new(Tensor::from_rationals(width, vec![Rational::ONE / Rational::from(width); width]));
    let mean = graph.linear(Arc::clone(&averaging_row), vector);
    let centred = graph.subtract(vector, mean);
    let distances = graph.activate(Arc::new(Activation::Leaky(Rational::NEG_ONE.into())), centred);
    graph.linear(averaging_row, distances)
}

/// A number above `min_useful_bound` that `number` exceeds at every value in scope, if the engines prove one in time.
fn prove_lower_bound(
    graph: &mut TermGraph,
    assumptions: &[Formula],
    number: Vector,
    min_useful_bound: f64,
    options: &Options,
) -> Option<f64> {
    let deadline = options.compute_deadline();
    let mut candidate = f64::from(f32::MAX);
    while candidate > min_useful_bound && !options.is_expired(deadline) {
        let is_below = !build_threshold(graph, number, candidate);
        candidate = match search_witness(
            graph,
            assumptions,
            is_below,
            &options.with_timeout_capped(options.timeout / 3, deadline),
        )
        .outcome
        {
            SearchOutcome::Unsat(_) => return Some(candidate),
            SearchOutcome::Unknown(_) => candidate * TIMEOUT_FRACTION,
            SearchOutcome::Sat(facts, _) => {
                let database = Database::new(graph.schema(), &facts);
                let budget = options.create_budget(deadline);
                let witness_value =
                    Evaluator::<f64>::new(graph, &database, &budget).evaluate_vector(number, 0).ok()?[0];
                witness_value.min(candidate) * WITNESS_FRACTION
            }
        };
    }
    None
}
