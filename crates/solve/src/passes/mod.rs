//! Preprocessing passes, which reduce a problem to an equisatisfiable one before the portfolio starts.

mod pass;
mod predicate_abstraction;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use self::pass::{Pass, Reduction};
use crate::engine::PartialResult;
use crate::options::Options;
use crate::portfolio::{PortfolioOutcome, PortfolioResult, run_portfolio};
use crate::problem::Problem;
use crate::unknown::UnknownReason;
use crate::witness::Witness;

/// The passes, in the order in which they are applied.
const PASSES: &[&dyn Pass] = &[&predicate_abstraction::PredicateAbstractionPass];
/// The fraction of the remaining budget that one pass may use.
const PASS_BUDGET_FRACTION: f64 = 0.25;

/// Applies the passes to `problem`, runs the portfolio on the result, and lifts a witness back to `problem`.
pub(crate) fn solve_problem(
    problem: &Arc<Problem>,
    options: &Options,
    deadline: Instant,
    partial_result: &Arc<Mutex<PartialResult>>,
) -> PortfolioResult {
    let mut reduced = Arc::clone(problem);
    // For each applied pass: its input, its output, and the lift from the output to the input.
    let mut stages = Vec::new();
    for pass in PASSES {
        let budget = options.create_budget(deadline).with_fraction(PASS_BUDGET_FRACTION);
        if let Some(Reduction { problem: output, lift_witness }) = pass.reduce(&reduced, &budget) {
            let input = std::mem::replace(&mut reduced, Arc::new(output));
            stages.push((input, Arc::clone(&reduced), lift_witness));
        }
    }
    let mut result = run_portfolio(&reduced, options, deadline, partial_result);
    for (input, output, lift_witness) in stages.iter().rev() {
        let PortfolioOutcome::Sat(engine, witness) = &result.outcome else { break };
        let facts = lift_witness(input, output, witness.facts());
        result.outcome = match Witness::replay(input, facts, &options.create_budget(deadline)) {
            Ok(Some(lifted)) => PortfolioOutcome::Sat(*engine, lifted),
            Ok(None) => PortfolioOutcome::Unknown(UnknownReason::WitnessRejected),
            Err(reason) => PortfolioOutcome::Unknown(UnknownReason::ReplayAborted(reason)),
        };
    }
    result
}
