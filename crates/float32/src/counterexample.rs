//! Databases on which inference in float32 refutes a question that exact arithmetic does not.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{Database, Facts};
use dhncheck_core::error::Result;
use dhncheck_core::number::{Exact, Number};
use dhncheck_core::query::{Classifier, Question};
use dhncheck_core::term::Formula;
use dhncheck_eval::evaluator::Evaluator;
use dhncheck_solve::{self as solve, ClassifierOutput, Example, WitnessSearch};

use super::models::RoundedModels;
use super::query::Query;

/// The number of mutations of a witness of the weakened goal that are also replayed.
const NEIGHBOUR_COUNT: usize = 40;
/// A witness with more values than this is not mutated.
const MAX_NEIGHBOUR_SIZE: usize = 50;

/// Shrinks the witness that `search` found for `weakened_goal`, and replays it and its neighbours in float32.
pub(super) fn find_float32_counterexample(
    query: &Query,
    models: &mut RoundedModels,
    weakened_goal: Formula,
    search: &WitnessSearch,
) -> Result<Option<Example>> {
    // The replay would round a `max(a, b)` that no implementation rounds, and mutations would leave a data scope.
    if models.markers.has_pointwise_extremum || query.options.data_scope.is_some() {
        return Ok(None);
    }
    let goal = query.question.with_classifiers(&models.classifiers).build_goal(&mut models.graph);
    let near_tie = Classifier { accept: weakened_goal, score: None, ..models.classifiers[0].clone() };
    let assumptions = &query.loader.assumptions;
    let options = query.allocate_time(0.25);
    let question = Question::Empty(&near_tie);
    let Some(shrunk) =
        solve::decide_after(Some(search), &models.graph, assumptions, question, &options)?.example
    else {
        return Ok(None);
    };
    let shrunk_facts = shrunk.database.facts();
    let schema = query.loader.graph.schema();
    let neighbour_count = if shrunk_facts.size <= MAX_NEIGHBOUR_SIZE { NEIGHBOUR_COUNT } else { 0 };
    let mut candidates = solve::sample_witness_mutations(
        &models.graph,
        assumptions,
        question,
        options.bounds,
        shrunk_facts.clone(),
        neighbour_count,
        options.seed,
    );
    // A candidate that uses a relation outside the loaded schema cannot be reported.
    candidates.retain(|facts| facts.list.iter().all(|fact| fact.relation.index() < schema.relations().len()));
    candidates.sort_by_key(|facts| (facts.size, facts.list.len()));
    let budget = query.options.create_budget(query.allocate_time(0.25).compute_deadline());
    Ok(candidates.iter().find_map(|facts| {
        let root_outputs = replay_in_float32(models, goal, facts, &budget).ok()??;
        Some(Example::from_float32_replay(
            schema,
            facts,
            root_outputs,
            shrunk.minimal && *facts == shrunk_facts,
        ))
    }))
}

/// The classifiers' outputs at value 0, if it satisfies `goal` with the rounded comparisons in `f32` but not exactly.
fn replay_in_float32(
    models: &RoundedModels,
    goal: Formula,
    facts: &Facts,
    budget: &Budget,
) -> Result<Option<Vec<ClassifierOutput>>, AbortReason> {
    let graph = &models.graph;
    let database = Database::new(models.graph.schema(), facts);
    let mut rounded = Evaluator::<f32>::new(graph, &database, budget);
    let mut exact = Evaluator::<Exact>::new(graph, &database, budget);
    if exact.evaluate_formula(goal, 0)? {
        return Ok(None);
    }
    let mut mixed = Evaluator::<Exact>::new(graph, &database, budget);
    for (&comparison, value) in itertools::iproduct!(&models.rounded_comparisons, database.values()) {
        mixed.set_truth(comparison, value, rounded.evaluate_formula(comparison, value)?);
    }
    if !mixed.evaluate_formula(goal, 0)? {
        return Ok(None);
    }
    let mut root_outputs = Vec::new();
    for Classifier { name, accept, score, .. } in &models.classifiers {
        let score = match *score {
            Some(score) if models.list_rounded_comparisons(*accept).is_empty() => {
                Some(mixed.evaluate_vector(score, 0)?[0].to_approximate_f64())
            }
            Some(score) => Some(rounded.evaluate_vector(score, 0)?[0].to_approximate_f64()),
            None => None,
        };
        root_outputs.push(ClassifierOutput {
            name: name.clone(),
            accepts: mixed.evaluate_formula(*accept, 0)?,
            score,
        });
    }
    Ok(Some(root_outputs))
}
