//! Searches a data scope for a witness of a goal.

use std::time::{Duration, Instant};

use dhncheck_core::query::Classifier;
use dhncheck_core::term::{Formula, Term, TermGraph};
use dhncheck_perturb::{self as perturb, DataScope, RootGoal, RootOutcome, SearchLimits};
use itertools::Itertools;

use super::feature_solver::solve_features;
use crate::named_witness::NamedWitness;
use crate::options::Options;
use crate::unknown::UnknownReason;

const MAX_SHRINK_TIMEOUT: Duration = Duration::from_secs(3);

/// Prepares `goals` for the `perturbation` engine. `assumptions` are closed formulas.
pub fn create_perturbation_problem(
    graph: &TermGraph,
    goals: &[Formula],
    assumptions: &[Formula],
    scope: &DataScope,
    options: &Options,
) -> perturb::Problem {
    perturb::Problem::new(graph, goals, assumptions, (scope, options.bounds), solve_features)
}

/// The limits of a search of all roots that starts now.
pub fn create_search_limits(options: &Options) -> SearchLimits {
    SearchLimits {
        deadline: options.compute_deadline(),
        cancellation: options.cancellation.clone(),
        max_ticks: options.max_ticks,
        thread_count: options.jobs,
        seed: options.seed,
        stops_at_witness: false,
    }
}

/// Shrinks `witness` for at most half of the timeout, and returns the part of its database that `classifiers` read.
pub fn extract_shrunk_witness(
    graph: &TermGraph,
    (problem, scope): (&perturb::Problem, &DataScope),
    witness: perturb::Witness,
    classifiers: &[&Classifier],
    options: &Options,
) -> NamedWitness {
    let shrink_options = options.with_timeout_share(0.5).for_optional_search(MAX_SHRINK_TIMEOUT);
    let budget = options.create_budget(shrink_options.compute_deadline());
    let (witness, is_minimal) = perturb::shrink_witness(problem, witness, &budget);
    let list_terms = |classifier: &&Classifier| {
        [classifier.accept.into()].into_iter().chain(classifier.score.map(Term::from))
    };
    let radius = graph.merge_properties(classifiers.iter().flat_map(list_terms)).radius;
    let neighbourhood = witness.extract_neighbourhood(problem, radius);
    NamedWitness::new(graph.schema(), &scope.data, &neighbourhood, witness.list_edits(problem), is_minimal)
}

pub(crate) enum DataSearchOutcome {
    Sat(perturb::Witness),
    Unsat,
    Unknown(UnknownReason),
}

/// A search for a root, and a database in a data scope, that satisfy a goal.
pub(crate) struct DataSearch {
    pub problem: perturb::Problem,
    pub outcome: DataSearchOutcome,
}

impl DataSearch {
    pub fn run(
        graph: &TermGraph,
        assumptions: &[Formula],
        goal: Formula,
        scope: &DataScope,
        options: &Options,
    ) -> Self {
        let started = Instant::now();
        let problem = create_perturbation_problem(graph, &[goal], assumptions, scope, options);
        let roots = scope.roots.clone().unwrap_or_else(|| problem.list_all_roots(0));
        let targets = roots.into_iter().map(|root| RootGoal { root, goal_index: 0 }).collect_vec();
        let outcome = search_targets(&problem, &targets, &options.with_remaining_timeout(started));
        Self { problem, outcome }
    }
}

pub(super) fn search_targets(
    problem: &perturb::Problem,
    targets: &[RootGoal],
    options: &Options,
) -> DataSearchOutcome {
    // Under a tick limit, the first witness must not depend on the order in which threads finish.
    let thread_count = if options.max_ticks.is_some() { 1 } else { options.jobs };
    let limits = SearchLimits { stops_at_witness: true, thread_count, ..create_search_limits(options) };
    let mut abort_reasons = Vec::new();
    for outcome in perturb::decide_roots(problem, targets, &limits, &|| {}) {
        match outcome {
            RootOutcome::Satisfied(witness) => return DataSearchOutcome::Sat(witness),
            RootOutcome::Unknown(reason) => abort_reasons.push(reason),
            RootOutcome::Refuted => {}
        }
    }
    UnknownReason::from_perturbation_aborts(abort_reasons)
        .map_or(DataSearchOutcome::Unsat, DataSearchOutcome::Unknown)
}
