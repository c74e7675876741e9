//! Bound propagation through message passing, for networks with many inputs.
//!
//! SAT enumerates the cubes of the goal (`logic`). A cube gives a class of root nodes, and through its `exists`, `forall`
//! and counts the classes of their neighbours (`classes`). Intervals and linear bounds over those classes try to show
//! that the root's class is empty, with branch and bound where one pass is not enough (`search`). A refuted cube becomes
//! a clause. Independently, `attack` searches for a witness by gradient descent.
//!
//! Soundness of `Unsat`: the cubes cover the goal; each node of each database in scope lies in every class that is
//! built for it; the branches of a split cover their parent; and a class or a branch is closed only by a bound with
//! outward rounding. Cycles and shared neighbours are ignored, which only adds databases.

mod attack;
mod branching;
mod classes;
mod cuts;
mod logic;
mod preprocess;
mod prover;
mod score;
mod search;
mod subproblem;
mod trace;
mod training;

use dhncheck_core::budget::AbortReason;

pub(crate) use self::attack::AttackEngine;
pub(crate) use self::prover::ProverEngine;
pub use self::prover::trace_propagation_proof;
pub use self::score::estimate_max_score;
pub use self::trace::{ProofTrace, TraceStep};
pub use self::training::TrainableGoal;
use super::engine::{EngineContext, SolveResult};

/// Runs a short attack, then one pass of bound propagation without branch and bound.
pub(super) fn decide_quickly(context: EngineContext) -> Result<SolveResult, AbortReason> {
    match attack::run_short_attack(context)? {
        Some(witness) => Ok(SolveResult::Sat(witness)),
        None => prover::refute_goal(context, false),
    }
}
