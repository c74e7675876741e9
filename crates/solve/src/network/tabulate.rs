//! Translation of a network into logic through its layer abstractions.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::number::{Enclosure, Exact, Interval};
use dhncheck_core::query::Bounds;
use dhncheck_core::term::{Formula, TermGraph};

use super::abstraction::NetworkAbstraction;
use super::leaf_solver::LeafSolver;
use super::plan::{AbstractionLimits, LevelPlan};
use super::prepare::rewrite_for_bounds;
use crate::engine::EngineContext;
use crate::problem::Problem;

const TRANSLATION_LIMITS: AbstractionLimits =
    AbstractionLimits { max_types: 30_000, max_candidates: 400_000 };

/// Returns the disjunction of the node types that satisfy `formula`. It is equivalent to `formula` on every
/// database within `bounds`.
///
/// The formula is abstracted as a whole, so a type in which its Boolean structure decides it is not split further
/// to tighten numeric bounds.
pub fn tabulate_as_logic(
    graph: &mut TermGraph,
    formula: Formula,
    bounds: Bounds,
    budget: &Budget,
) -> Result<Formula, AbortReason> {
    if formula.without_negation() == Formula::TRUE {
        return Ok(formula);
    }
    let problem = Problem::new(graph.clone(), formula, &[], bounds);
    let context = EngineContext::new(&problem, budget, 0);
    let translated = match translate_with_precision::<Interval>(context, graph, formula) {
        Some(Err(AbortReason::InsufficientPrecision)) => {
            translate_with_precision::<Exact>(context, graph, formula)
        }
        outcome => outcome,
    };
    translated.unwrap_or(Err(AbortReason::Unsupported("a sum with no bound on its number of matches")))
}

/// Like `tabulate_as_logic`, in the number type `N`. Returns `None` if `formula` contains a sum with no bound on
/// the match count.
pub(super) fn translate_with_precision<N: Enclosure>(
    context: EngineContext,
    graph: &mut TermGraph,
    formula: Formula,
) -> Option<Result<Formula, AbortReason>> {
    let formula = rewrite_for_bounds(graph, formula);
    let mut plan = LevelPlan::new(graph, formula, &context.problem.bounds.into())?;
    plan.fused_top = None;
    let mut leaf_solver = LeafSolver::new(context, graph, Vec::new());
    let abstractions = NetworkAbstraction::<N>::build(
        graph,
        &plan,
        plan.top_index() + 1,
        TRANSLATION_LIMITS,
        &mut leaf_solver,
    );
    Some(abstractions.map(|abstractions| abstractions.build_satisfying_types_formula(graph, formula)))
}
