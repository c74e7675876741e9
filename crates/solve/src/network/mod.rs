//! The network engine: layer-by-layer abstraction into node types, then branch and bound.
//!
//! Bottom up, each lower layer is abstracted by a partition of all nodes into *types* (`abstraction`,
//! `construction`, `layer_search`). A type is a formula together with the layer's exact outputs under it, or with a
//! box that encloses them. If there are too many types, they are merged into clusters (`clustering`).
//!
//! The top layer is not enumerated. For each root type, `state` tracks the types that its matches can have;
//! `bound_propagation`, `zonotope` and `crown` bound the score; and `branching` splits on the database where the
//! bound is inconclusive (`search`). An open leaf is converted to a formula (`to_formula`), which is satisfied by a
//! sampled database (`witness_sampling`) or decided by a logic engine (`leaf_solver`). If both fail, the clusters
//! in that leaf are split, and after that all abstractions are rebuilt with larger limits.
//!
//! Soundness of an unsat result: the branches of each split cover all databases; a box encloses the outputs of
//! every node of its type or cluster; a candidate is removed only if it occurs in no database; and a branch is
//! closed only by an enclosure with outward rounding, or by a logic engine's proof.

mod abstract_value;
mod abstraction;
mod bit_set;
mod bound_propagation;
mod branching;
mod clustering;
mod consistency;
mod construction;
mod count_bounds;
mod crown;
mod fractions;
mod input_split;
mod layer_search;
mod leaf_solver;
mod level;
mod messages;
mod node_type;
mod pattern_group;
mod plan;
mod prepare;
mod projection;
mod search;
mod state;
mod tabulate;
#[cfg(test)]
mod tests;
mod to_formula;
mod witness_sampling;
mod zonotope;
mod zonotope_propagation;

use dhncheck_core::budget::AbortReason;
use dhncheck_core::number::{Enclosure, Exact, Interval};
use dhncheck_core::term::{Formula, Rewriter, Term, TermGraph};

use self::abstraction::NetworkAbstraction;
use self::leaf_solver::LeafSolver;
use self::plan::{AbstractionLimits, LevelPlan};
use self::search::{SearchResult, search_roots};
pub use self::tabulate::tabulate_as_logic;
use self::tabulate::translate_with_precision;
use super::engine::{Engine, EngineContext, EngineKind, ProblemClass, ProblemProfile, SolveResult};
use super::simplify::simplify_formulas;

/// The limits of the first round. Small networks are abstracted exactly within them.
const INITIAL_LIMITS: AbstractionLimits = AbstractionLimits { max_types: 3_000, max_candidates: 4_096 };
/// The number of rounds. Each round multiplies the limits by 4.
const MAX_ROUNDS: u32 = 5;
/// The leaf solver's tick budget for one search over an inexact abstraction is this plus the ticks so far.
const BASE_LEAF_TICKS: u64 = 1_500_000;

pub(crate) struct NetworkEngine;

impl Engine for NetworkEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Network
    }

    fn is_applicable(&self, profile: &ProblemProfile) -> bool {
        profile.is_network
    }

    fn get_weight(&self, profile: &ProblemProfile) -> u32 {
        // The number of node types is exponential in the number of inputs.
        if profile.class == ProblemClass::WideModel { 2 } else { 8 }
    }

    fn solve(&self, context: EngineContext) -> Result<SolveResult, AbortReason> {
        // Rationals are needed only if `f64` intervals cannot separate a score from its threshold.
        match solve_with_refinement::<Interval>(context, INITIAL_LIMITS) {
            Err(AbortReason::InsufficientPrecision) => {
                solve_with_refinement::<Exact>(context, INITIAL_LIMITS)
            }
            outcome => outcome,
        }
    }
}

/// Searches with abstractions of increasing size, starting at `initial_limits`.
fn solve_with_refinement<N: Enclosure>(
    context: EngineContext,
    initial_limits: AbstractionLimits,
) -> Result<SolveResult, AbortReason> {
    let mut graph = context.problem.graph.clone();
    let global_assumptions = simplify_formulas(
        &mut graph,
        context.problem.global_assumptions.iter().copied(),
        context.problem.bounds.into(),
        context.budget,
    )?;
    let global_assumptions = translate_comparisons::<N>(context, &mut graph, &global_assumptions)?;
    let goal = prepare::rewrite_for_bounds(&mut graph, context.problem.goal);
    let Some(plan) = LevelPlan::new(&mut graph, goal, &context.problem.collect_cardinalities()) else {
        return Ok(SolveResult::Unknown);
    };
    let mut leaf_solver = LeafSolver::new(context, &mut graph, global_assumptions);
    let start_tick = context.budget.get_tick_count();
    for round in 0..MAX_ROUNDS {
        context.increment_counter("abstractions");
        let limits = AbstractionLimits {
            max_types: initial_limits.max_types << (2 * round),
            max_candidates: initial_limits.max_candidates << (2 * round),
        };
        let mut abstractions = match NetworkAbstraction::<N>::build(
            &mut graph,
            &plan,
            plan.top_index(),
            limits,
            &mut leaf_solver,
        ) {
            Err(AbortReason::SizeLimit { .. }) => continue,
            abstractions => abstractions?,
        };
        loop {
            leaf_solver.remaining_leaf_ticks =
                BASE_LEAF_TICKS + (context.budget.get_tick_count() - start_tick);
            match search_roots(&abstractions, &mut graph, goal, &mut leaf_solver)? {
                SearchResult::Unsat => return Ok(SolveResult::Unsat),
                SearchResult::Sat(witness) => return Ok(SolveResult::Sat(witness)),
                SearchResult::Unknown => return Ok(SolveResult::Unknown),
                SearchResult::NeedsRefinement(types) if abstractions.split_clusters(&types, limits) => {}
                SearchResult::NeedsRefinement(_) if abstractions.is_exact() => {
                    return Ok(SolveResult::Unknown);
                }
                SearchResult::NeedsRefinement(_) => break,
            }
        }
    }
    let limit = initial_limits.max_types << (2 * (MAX_ROUNDS - 1));
    Err(AbortReason::SizeLimit { quantity: "node types in one layer", size: limit + 1, limit })
}

/// Returns `formulas` with each comparison replaced by the disjunction of the node types that satisfy it.
fn translate_comparisons<N: Enclosure>(
    context: EngineContext,
    graph: &mut TermGraph,
    formulas: &[Formula],
) -> Result<Vec<Formula>, AbortReason> {
    let mut failure = None;
    let mut rewrite = Rewriter::new(|graph: &mut TermGraph, _, term| {
        let translated = match term {
            Term::Formula(formula) if graph.is_arithmetic_comparison(formula) => {
                translate_with_precision::<N>(context, graph, formula)
            }
            _ => None,
        };
        match translated {
            Some(Ok(translated)) => Term::Formula(translated),
            Some(Err(reason)) => {
                failure = Some(reason);
                term
            }
            None => term,
        }
    });
    let formulas = formulas.iter().map(|&formula| rewrite.rewrite_formula(graph, formula)).collect();
    // A comparison that exceeds the size limit is unchanged, and the logic engines treat it as a free predicate.
    failure.filter(|reason| !matches!(reason, AbortReason::SizeLimit { .. })).map_or(Ok(formulas), Err)
}
