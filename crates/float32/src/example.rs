//! `Nonempty` in float32: a database whose root exact arithmetic and float32 both accept.
//!
//! The first choice is one that every rounding accepts, with the error bounded on that database alone. Without the
//! option `float32`, the second is one that a replay in float32 accepts.

use std::time::Duration;

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::Database;
use dhncheck_core::error::Result;
use dhncheck_core::query::{Classifier, Question};
use dhncheck_core::term::Formula;
use dhncheck_eval::evaluator::FilteredEvaluator;
use dhncheck_solve::{self as solve, Answer, Options};

use super::agreement::check_agreement;
use super::analysis::{Analysis, ErrorBounds};
use super::models::RoundedModels;
use super::query::{Query, withhold_holds};
use super::weaken::{Weakener, build_threshold, remove_markers};

/// Each further search asks for this multiple of the last example's error as its margin.
const MARGIN_FACTORS: [f64; 3] = [2.0, 8.0, 64.0];
/// The maximum number of searches, each with a different seed, for an example that the replay accepts.
const MAX_SEED_COUNT: u64 = 32;
/// Each further search gets this multiple of the time of the first, and at least `MIN_SEARCH_TIMEOUT`.
const SEARCH_TIME_FACTOR: u32 = 4;
const MIN_SEARCH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn find_float32_example(query: &Query, models: &mut RoundedModels) -> Result<Answer> {
    let exact = query.decide_exactly(None)?;
    if exact.example.is_none() {
        return Ok(exact);
    }
    let obstacle = match find_example_for_all_roundings(query, models, &exact)? {
        Ok(answer) => {
            return Ok(Answer { class: exact.class, partial_result: exact.partial_result, ..answer });
        }
        Err(obstacle) => obstacle,
    };
    let replayed = if query.options.float32 { None } else { find_replayed_example(query, models, &exact)? };
    Ok(replayed.unwrap_or_else(|| withhold_holds(exact, &obstacle)))
}

/// An answer whose example every rounding accepts, or why none was found.
fn find_example_for_all_roundings(
    query: &Query,
    models: &mut RoundedModels,
    exact: &Answer,
) -> Result<Result<Answer, String>> {
    let mut candidate = exact.clone();
    let mut margin_factors = MARGIN_FACTORS.into_iter();
    let mut largest_error = 0.0;
    while let Some(example) = &candidate.example {
        let database = &example.database.database;
        let budget = query.options.create_budget(query.allocate_time(0.5).compute_deadline());
        let errors = match Analysis::for_database(models, database, &budget).and_then(Analysis::bound_errors)
        {
            Ok(errors) => errors,
            Err(unbounded) => return Ok(Err(unbounded.format_message())),
        };
        largest_error = errors.get_largest();
        if is_accepted_by_all_roundings(models, &errors, database, &budget) == Ok(true) {
            return Ok(Ok(Answer { float32_error: Some(largest_error), ..candidate }));
        }
        let Some(factor) = margin_factors.next() else { break };
        candidate = find_example_with_margin(
            query,
            models,
            &errors.scale_by(factor),
            &build_search_options(query, exact),
        )?;
    }
    Ok(Err(format!(
        "each accepted value that was found has a comparison within {largest_error:.1e} of a tie, which float32 may round the wrong way"
    )))
}

/// An answer whose example a replay in float32 accepts too, starting with `exact`.
fn find_replayed_example(query: &Query, models: &RoundedModels, exact: &Answer) -> Result<Option<Answer>> {
    let mut candidate = exact.clone();
    for seed_offset in 1..=MAX_SEED_COUNT {
        let Some(example) = &candidate.example else { break };
        let options = Options {
            seed: query.options.seed.wrapping_add(seed_offset),
            ..build_search_options(query, exact)
        };
        if check_agreement(&models.graph, &models.classifiers, example, options.timeout) == Some(true) {
            return Ok(Some(candidate));
        }
        candidate = solve::decide(&query.loader.graph, &query.loader.assumptions, query.question, &options)?;
    }
    Ok(None)
}

/// The options of a search after the one that gave `exact`.
fn build_search_options(query: &Query, exact: &Answer) -> Options {
    query.allocate_time(0.5).for_optional_search(MIN_SEARCH_TIMEOUT.max(exact.elapsed * SEARCH_TIME_FACTOR))
}

fn strengthen_accept(models: &mut RoundedModels, errors: &ErrorBounds) -> Formula {
    !Weakener::new(&models.markers, errors).weaken(&mut models.graph, !models.classifiers[0].accept)
}

fn is_accepted_by_all_roundings(
    models: &mut RoundedModels,
    errors: &ErrorBounds,
    database: &Database,
    budget: &Budget,
) -> Result<bool, AbortReason> {
    let robust_accept = strengthen_accept(models, errors);
    // A comparison that arithmetic reads has its exact truth value only where it is not near a tie.
    let mut near_ties = Vec::new();
    for comparison in models.list_rounded_comparisons(robust_accept) {
        let number = models.markers.comparisons[&comparison];
        let error = errors.get_error(comparison);
        let error = error.expect("each rounded comparison has an error bound");
        let [is_certain, is_possible] =
            [error, -error].map(|threshold| build_threshold(&mut models.graph, number, threshold));
        near_ties.push(models.graph.and([is_possible, !is_certain]));
    }
    let mut evaluator = FilteredEvaluator::new(&models.graph, database, budget);
    for (&near_tie, value) in itertools::iproduct!(&near_ties, database.values()) {
        if evaluator.evaluate_formula(near_tie, value)? {
            return Ok(false);
        }
    }
    evaluator.evaluate_formula(robust_accept, 0)
}

fn find_example_with_margin(
    query: &Query,
    models: &mut RoundedModels,
    margins: &ErrorBounds,
    options: &Options,
) -> Result<Answer> {
    let robust_accept = strengthen_accept(models, margins);
    let accept = remove_markers(&models.markers, &ErrorBounds::default())
        .rewrite_formula(&mut models.graph, robust_accept);
    let with_margin = Classifier { accept, ..query.question.classifiers()[0].clone() };
    solve::decide(&models.graph, &query.loader.assumptions, Question::Nonempty(&with_margin), options)
}
