//! Synthetic training data: random databases, and labels computed from a formula.

use dhncheck_eval::evaluator::FilteredEvaluator;
use fastrand::Rng;

use crate::budget::Budget;
use crate::data::{Database, DatabaseGenerator, Facts};
use crate::error::{Error, ErrorKind, Result};
use crate::term::{Formula, TermGraph};
use crate::workspace::Workspace;

/// The maximum number of rejection-sampling attempts per requested database.
const MAX_ATTEMPTS_PER_DATABASE: usize = 200;

/// Evaluates `formula` at each value of a small `database`. An entry is `None` if a comparison is undecided at the
/// highest precision.
pub(super) fn compute_verdicts(
    graph: &TermGraph,
    database: &Database,
    formula: Formula,
) -> Vec<Option<bool>> {
    let budget = Budget::unlimited();
    let mut evaluator = FilteredEvaluator::new(graph, database, &budget);
    database.values().map(|value| evaluator.evaluate_formula(formula, value).ok()).collect()
}

/// Samples up to `count` databases that satisfy the assumptions. Fails if it finds none.
pub(super) fn sample_databases(
    workspace: &Workspace,
    generator: DatabaseGenerator,
    count: usize,
    rng: &mut Rng,
) -> Result<Vec<Facts>> {
    let meets_assumptions = |facts: &Facts| {
        let (database, budget) = (Database::new(workspace.schema(), facts), Budget::unlimited());
        let mut evaluator = FilteredEvaluator::new(workspace.graph(), &database, &budget);
        workspace
            .assumptions()
            .iter()
            .all(|assumption| evaluator.evaluate_formula(assumption.formula, 0) == Ok(true))
    };
    let samples = (0..count.saturating_mul(MAX_ATTEMPTS_PER_DATABASE))
        .map(|_| generator.generate_database(workspace.schema(), rng));
    let databases: Vec<_> = samples.filter(meets_assumptions).take(count).collect();
    if databases.is_empty() {
        return Err(Error::new(ErrorKind::Data, "no random database meets the assumptions")
            .with_help("train on data of your own"));
    }
    Ok(databases)
}
