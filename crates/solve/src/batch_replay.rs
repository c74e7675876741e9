//! Witness replay through the batch evaluator, for trained networks with irrational functions on small databases.
//!
//! Intervals are often too wide for such a network, and rationals, which also only enclose its values, are much slower
//! than a batch plan. Each function returns `None` for any other term, or if a comparison anywhere in the database is
//! undecided at the highest precision.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::Database;
use dhncheck_core::number::Interval;
use dhncheck_core::stack;
use dhncheck_core::term::{ConstructFlags, Formula, Term, TermGraph, Vector};
use dhncheck_eval::evaluator::Evaluator;
use dhncheck_eval::plan::BatchEvaluator;

/// A batch evaluates every value of the database, which is worthwhile up to this size.
const MAX_DATABASE_SIZE: usize = 1_000;

/// Evaluates `formula` at value 0. If `interval_budget` is given, tries interval arithmetic first.
pub(super) fn evaluate_formula(
    graph: &TermGraph,
    database: &Database,
    formula: Formula,
    interval_budget: Option<&Budget>,
) -> Option<bool> {
    if !is_applicable(graph, database, formula.into()) {
        return None;
    }
    interval_budget
        .and_then(|budget| {
            Evaluator::<Interval>::new(graph, database, budget).evaluate_formula(formula, 0).ok()
        })
        .or_else(|| run_batch(graph, database, |batch| Ok(batch.evaluate_formula(formula)?[0])))
}

/// Evaluates `accept` and `score` at value 0.
pub(super) fn evaluate_classifier(
    graph: &TermGraph,
    database: &Database,
    accept: Formula,
    score: Vector,
) -> Option<(bool, f64)> {
    if !is_applicable(graph, database, score.into()) {
        return None;
    }
    run_batch(graph, database, |batch| {
        Ok((batch.evaluate_formula(accept)?[0], batch.evaluate_approximate(score)?[0].0))
    })
}

fn is_applicable(graph: &TermGraph, database: &Database, term: Term) -> bool {
    database.size() <= MAX_DATABASE_SIZE
        && graph
            .get_properties(term)
            .constructs
            .contains(ConstructFlags::IRRATIONAL | ConstructFlags::TRAINED)
}

fn run_batch<T: Send>(
    graph: &TermGraph,
    database: &Database,
    evaluate: impl FnOnce(&mut BatchEvaluator) -> Result<T, AbortReason> + Send,
) -> Option<T> {
    stack::create_single_thread_pool().install(|| evaluate(&mut BatchEvaluator::new(graph, database)).ok())
}
