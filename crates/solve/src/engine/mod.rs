//! The interface between the portfolio and the engines. `docs/engines.md` explains how to add an engine.

mod context;
mod kind;
mod profile;
mod statistics;

use dhncheck_core::budget::AbortReason;

pub(crate) use self::context::EngineContext;
pub use self::context::PartialResult;
pub use self::kind::EngineKind;
pub(crate) use self::profile::{ProblemClass, ProblemProfile};
pub(crate) use self::statistics::Counters;
pub use self::statistics::EngineStatistics;
use crate::witness::Witness;

/// A procedure that decides problems. The portfolio runs each applicable engine on a thread of its own.
pub(crate) trait Engine: Sync {
    /// The name that `--engine` selects and reports show. A prover and a search for witnesses may share one.
    fn kind(&self) -> EngineKind;

    /// Whether the engine is worth a thread in the portfolio. `--engine` bypasses this, so [`Self::solve`] must be sound
    /// on every problem.
    fn is_applicable(&self, profile: &ProblemProfile) -> bool;

    /// Its share of the CPU relative to the other engines, at least 1. This never affects a verdict.
    fn get_weight(&self, profile: &ProblemProfile) -> u32;

    /// Whether [`Self::solve`] can return a witness.
    fn can_find_witness(&self) -> bool {
        true
    }

    /// Decides `context.problem`. It must charge `context.budget` in every long loop, and must not read the clock.
    fn solve(&self, context: EngineContext) -> Result<SolveResult, AbortReason>;
}

/// The result of an engine that was not aborted.
#[derive(Debug)]
pub(crate) enum SolveResult {
    /// This database satisfies the goal.
    Sat(Witness),
    /// No database in scope satisfies the goal. An engine may return this only with a proof.
    Unsat,
    /// The engine's search is exhausted. This implies nothing about the question.
    Unknown,
}
