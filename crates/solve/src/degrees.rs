//! Iterative deepening on the degree bound (0, 1, 2, ...), which finds the lowest degree that has a witness.

use dhncheck_core::budget::AbortReason;
use dhncheck_core::term::ConstructFlags;

use super::engine::{
    Engine, EngineContext, EngineKind, PartialResult, ProblemClass, ProblemProfile, SolveResult,
};
use super::ground::BallEngine;
use super::locality::is_local;
use super::network::NetworkEngine;
use super::propagation;

pub(crate) struct DegreeSearchEngine;

impl Engine for DegreeSearchEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Degrees
    }

    fn is_applicable(&self, profile: &ProblemProfile) -> bool {
        let problem = profile.problem;
        (problem.bounds.get_effective_max_degree().is_none() || problem.has_trained_weights())
            && profile.has_counting
            && is_local(problem)
    }

    fn get_weight(&self, profile: &ProblemProfile) -> u32 {
        let has_degree_bound = profile.problem.bounds.get_effective_max_degree().is_some();
        if has_degree_bound || profile.class == ProblemClass::WideModel { 1 } else { 2 }
    }

    fn solve(&self, context: EngineContext) -> Result<SolveResult, AbortReason> {
        // The other engines already cover the user's own degree bound.
        search_below_degree(context, context.problem.bounds.get_effective_max_degree().unwrap_or(usize::MAX))
    }
}

/// Tries each degree above the highest one refuted so far and below `limit`. Never returns `Unsat`.
pub(super) fn search_below_degree(context: EngineContext, limit: usize) -> Result<SolveResult, AbortReason> {
    let refuted_degree = context.get_partial_result().max_degree;
    let mut problem = context.problem.clone();
    let limit =
        problem.bounds.get_effective_max_degree().map_or(limit, |max_degree| limit.min(max_degree + 1));
    for degree in refuted_degree.map_or(0, |refuted_degree| refuted_degree + 1)..limit {
        context.budget.check()?;
        problem.bounds.max_degree = Some(degree);
        context.increment_counter("degrees");
        match decide_bounded(context.with_subproblem(&problem))? {
            SolveResult::Unsat => context
                .record_progress(PartialResult { max_degree: Some(degree), ..PartialResult::default() }),
            other => return Ok(other),
        }
    }
    Ok(SolveResult::Unknown)
}

fn decide_bounded(context: EngineContext) -> Result<SolveResult, AbortReason> {
    if context.problem.is_wide_model() {
        return propagation::decide_quickly(context);
    }
    let is_network = context.problem.graph.uses_any(context.problem.goal, ConstructFlags::ARITHMETIC);
    match is_network.then(|| NetworkEngine.solve(context)) {
        None | Some(Ok(SolveResult::Unknown) | Err(AbortReason::SizeLimit { .. })) => {
            BallEngine.solve(context)
        }
        Some(outcome) => outcome,
    }
}
