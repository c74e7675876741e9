//! Grounding: encodes the problem as SAT over a fixed set of slots, each of which may hold a value.
//!
//! Every database that fits the [`Layout`] and satisfies the formulas corresponds to a model of the clauses, up to a
//! permutation of interchangeable slots. So if the clauses are unsatisfiable, no such database exists.
//!
//! Two kinds of clause are added lazily, when a model violates them: the matches of patterns with too many tuples to
//! enumerate, and the values of arithmetic other than counts on that model's facts. For comparisons of features, Z3
//! searches for feature values on those facts; if there are none, its unsat core becomes a clause.

mod ball;
mod circuit;
mod encode;
mod layout;
mod lazy;
mod slots;

use dhncheck_core::budget::AbortReason;
use dhncheck_core::data::ElementId;
use dhncheck_core::term::{Formula, TermGraph};

use self::encode::Encoder;
use self::lazy::FeatureSolution;
use self::slots::FactVariables;
use super::engine::{EngineContext, SolveResult};
use super::witness::Witness;
pub(crate) use ball::BallEngine;
pub(super) use ball::{compute_ball_size, solve_ball};
pub(super) use layout::Layout;

/// Searches `layout` for a database in which each `required` formula holds at its slot, if that slot is occupied.
/// `Unsat` applies to `layout` only. Returns `Unknown` for a model that is not a witness of
/// `context.problem`.
pub(super) fn solve_layout(
    context: EngineContext,
    graph: &mut TermGraph,
    layout: &Layout,
    required: impl IntoIterator<Item = (Formula, ElementId)>,
) -> Result<SolveResult, AbortReason> {
    let mut split = rustc_hash::FxHashMap::default();
    let mut split =
        |(formula, slot)| (*split.entry(formula).or_insert_with(|| graph.split_all_exists(formula)), slot);
    let required: Vec<_> = required.into_iter().map(&mut split).collect();
    let mut encoder = Encoder::new(graph, FactVariables::new(context, layout)?, context.budget);
    for (formula, slot) in required {
        let clause = [!encoder.slots.get_presence_literal(slot), encoder.encode_formula(formula, slot)?];
        encoder.slots.circuit.sat.add_clause(clause);
    }
    while encoder.slots.circuit.sat.solve(&[])? {
        if encoder.add_missed_matches()? {
            continue;
        }
        let (facts, values) = encoder.slots.decode_model();
        if let Some(witness) = Witness::replay(context.problem, facts.clone(), context.budget)? {
            return Ok(SolveResult::Sat(witness));
        }
        context.increment_counter("rejected SAT models");
        if encoder.add_arithmetic_lemmas(&facts, &values)? {
            continue;
        }
        match encoder.solve_features(facts, &values)? {
            FeatureSolution::Found(facts) => {
                return Ok(Witness::replay(context.problem, facts, context.budget)?
                    .map_or(SolveResult::Unknown, SolveResult::Sat));
            }
            FeatureSolution::Refuted => {}
            FeatureSolution::Unknown => return Ok(SolveResult::Unknown),
        }
    }
    Ok(SolveResult::Unsat)
}

/// Searches for a database of at most `size` values that satisfies `goal` at its root and `global_assumptions` at every
/// value.
pub(super) fn solve_up_to_size(
    context: EngineContext,
    graph: &mut TermGraph,
    size: usize,
    goal: Formula,
    global_assumptions: &[Formula],
) -> Result<SolveResult, AbortReason> {
    let layout = Layout::for_size(size, context.problem.bounds.max_degree)?;
    let assumed = itertools::iproduct!(global_assumptions.iter().copied(), layout.slot_range());
    solve_layout(context, graph, &layout, [(goal, 0)].into_iter().chain(assumed))
}
