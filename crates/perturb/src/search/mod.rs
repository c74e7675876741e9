//! The search for one root: an attack, interleaved with branch and bound.

mod assess;
mod attack;
mod branch_and_bound;
mod candidate;
mod flips;
mod split_heuristic;
#[cfg(test)]
mod tests;

use dhncheck_core::budget::{AbortReason, Budget};

pub use self::assess::Assessor;
use self::attack::Attack;
pub use self::attack::measure_violation;
use self::branch_and_bound::BranchAndBound;
pub use self::candidate::list_original_inputs;
use self::candidate::{CandidateChecker, Conclusion};
use crate::circuit::Literal;
use crate::ground::Grounder;
use crate::problem::{Problem, RootGoal};
use crate::replay::{Constraint, Witness};

/// The attack gets a share of the ticks of branch and bound that falls from a half to about the reciprocal of this.
const MAX_ATTACK_DIVISOR: u64 = 24;
const ENTRIES_PER_ATTACK_TICK: u64 = 16;

/// Returns a witness for `target`, or `None` with a proof that there is none.
pub fn search_root(
    problem: &Problem,
    target: RootGoal,
    seed: u64,
    budget: &Budget,
) -> Result<Option<Witness>, AbortReason> {
    let mut constraints = Vec::new();
    loop {
        match search_under_constraints(problem, target, &constraints, seed, budget)? {
            Conclusion::Refuted => return Ok(None),
            Conclusion::Satisfied(witness) => return Ok(Some(witness)),
            Conclusion::NeedsConstraint(constraint) => constraints.push(constraint),
        }
    }
}

fn search_under_constraints(
    problem: &Problem,
    target: RootGoal,
    constraints: &[Constraint],
    seed: u64,
    budget: &Budget,
) -> Result<Conclusion, AbortReason> {
    let mut grounder = Grounder::new(problem, budget);
    let mut goal = [grounder.ground_goal(target, constraints)?];
    if goal == [Literal::FALSE] {
        return Ok(Conclusion::Refuted);
    }
    let circuit = grounder.finish(&mut goal);
    let mut checker = CandidateChecker::new(problem, target, constraints, (&circuit, goal[0]), budget);
    let mut attack = Attack::new(seed);
    let mut branch_and_bound = BranchAndBound::new(&checker);
    // The attack first gets about the ticks of one bound, which grow with the number of choices.
    let initial_attack_ticks =
        (circuit.count_coordinates() * circuit.choices.len()) as u64 / ENTRIES_PER_ATTACK_TICK;
    let [mut attack_ticks, mut branching_ticks] = [0; 2];
    let conclusion = loop {
        let started = budget.get_tick_count();
        let attack_divisor = 2 + (branch_and_bound.region_count / 16).min(MAX_ATTACK_DIVISOR);
        let is_attack_turn = attack_ticks <= initial_attack_ticks + branching_ticks / attack_divisor;
        let (conclusion, spent_ticks) = match is_attack_turn {
            true => (attack.run_restart(&mut checker)?, &mut attack_ticks),
            false => (branch_and_bound.expand_next_region(&mut checker)?, &mut branching_ticks),
        };
        *spent_ticks += 1 + budget.get_tick_count() - started;
        if let Some(conclusion) = conclusion {
            break conclusion;
        }
    };
    log::trace!(
        "value {}: {} regions, {} ticks",
        target.root,
        branch_and_bound.region_count,
        budget.get_tick_count()
    );
    Ok(conclusion)
}
