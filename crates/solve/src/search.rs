//! One portfolio run on a formula, without shrinking or classification.

use std::sync::{Arc, Mutex, PoisonError};

use dhncheck_core::data::Facts;
use dhncheck_core::term::{Formula, TermGraph};

use super::data_scope::{DataSearch, DataSearchOutcome};
use super::engine::{EngineKind, EngineStatistics, PartialResult};
use super::options::Options;
use super::passes::solve_problem;
use super::portfolio::PortfolioOutcome;
use super::problem::Problem;
use super::unknown::UnknownReason;
use super::witness::Witness;

/// The result of a search for a value that satisfies a goal.
#[derive(Clone, Debug)]
pub struct WitnessSearch {
    pub outcome: SearchOutcome,
    pub partial_result: PartialResult,
    pub statistics: Vec<EngineStatistics>,
}

#[derive(Clone, Debug)]
pub enum SearchOutcome {
    /// Value 0 of these facts satisfies the goal. The engine is `None` if they are [`Options::witness_hint`].
    Sat(Facts, Option<EngineKind>),
    /// The engine proved that no value in scope satisfies the goal.
    Unsat(EngineKind),
    /// Undecided, with the reason.
    Unknown(UnknownReason),
}

/// Searches for a witness of `goal` among the databases that satisfy the closed formulas `assumptions` and
/// `options.bounds`. In a data scope, the facts of a witness are those that `goal` reads.
pub fn search_witness(
    graph: &TermGraph,
    assumptions: &[Formula],
    goal: Formula,
    options: &Options,
) -> WitnessSearch {
    let create_search =
        |outcome| WitnessSearch { outcome, partial_result: PartialResult::default(), statistics: Vec::new() };
    if let Some(scope) = &options.data_scope {
        let DataSearch { problem, outcome } = DataSearch::run(graph, assumptions, goal, scope, options);
        return create_search(match outcome {
            DataSearchOutcome::Sat(witness) => {
                let neighbourhood =
                    witness.extract_neighbourhood(&problem, graph.get_properties(goal).radius);
                SearchOutcome::Sat(neighbourhood.facts, Some(EngineKind::Perturbation))
            }
            DataSearchOutcome::Unsat => SearchOutcome::Unsat(EngineKind::Perturbation),
            DataSearchOutcome::Unknown(reason) => SearchOutcome::Unknown(reason),
        });
    }
    let deadline = options.compute_deadline();
    let problem =
        Arc::new(Problem::new(graph.clone(), goal, assumptions, options.bounds).with_merged_modalities());
    let named_hint = options.named_witness_hint.as_ref().map(|named| named.database.facts());
    for facts in named_hint.into_iter().chain(options.witness_hint.clone()) {
        if let Ok(Some(witness)) =
            Witness::replay(&problem, facts, &options.create_budget(deadline).with_fraction(0.5))
        {
            return create_search(SearchOutcome::Sat(witness.facts().clone(), None));
        }
    }
    let partial_result = Arc::<Mutex<PartialResult>>::default();
    let result = solve_problem(&problem, options, deadline, &partial_result);
    let outcome = match result.outcome {
        PortfolioOutcome::Sat(engine, witness) => SearchOutcome::Sat(witness.facts().clone(), Some(engine)),
        PortfolioOutcome::Unsat(engine) => SearchOutcome::Unsat(engine),
        PortfolioOutcome::Unknown(reason) => SearchOutcome::Unknown(reason),
    };
    let partial_result = *partial_result.lock().unwrap_or_else(PoisonError::into_inner);
    WitnessSearch { outcome, partial_result, statistics: result.statistics }
}
