//! The interface of a preprocessing pass.

use dhncheck_core::budget::Budget;
use dhncheck_core::data::Facts;

use crate::problem::Problem;

pub(super) trait Pass {
    /// Reduces `problem`. Returns `None` if the pass does not apply or `budget` expires.
    fn reduce(&self, problem: &Problem, budget: &Budget) -> Option<Reduction>;
}

/// Converts a witness of the reduced problem to facts of the original. Its arguments are the original problem, the
/// reduced problem and that witness. The result is replayed, so this function is not trusted.
pub(super) type WitnessLift = Box<dyn Fn(&Problem, &Problem, &Facts) -> Facts>;

pub(super) struct Reduction {
    /// It must have a witness, of no greater size and degree, whenever the original problem has one.
    pub problem: Problem,
    pub lift_witness: WitnessLift,
}
