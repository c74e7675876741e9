//! The certificate checker. From the rest of the workspace it uses only the front end's terms, limits and deadlines.
//!
//! `read` translates the question to a `statement`. An `example` database is checked by evaluation. A `proof` is a
//! list of steps, which `kernel` applies in order. The steps derive lemmas, each stating that no element satisfies a
//! conjunction of literals, by one of two rules:
//!
//! - Bounds close every branch of a tree. `branch_bounds` bounds the tuple counts of an element (`tuple_types`,
//!   `cells`, `blocks`), and from those each form (`sums`, `relax`), in `exact` arithmetic.
//! - The clauses grounded over a finite `domain` (`ground`, `circuit`) are unsatisfiable, which `sat` checks.
//!
//! A proof by bound `propagation` is checked on the terms themselves, with `logic` and `matches` for its node classes,
//! and `float32` for its rounding margin. `claim` and `renumber` make all evidence independent of term numbering.

mod activation;
pub mod blocks;
pub mod branch_bounds;
mod cell_cache;
pub mod cells;
pub mod circuit;
pub mod claim;
pub mod count_range;
pub mod domain;
mod error;
pub mod exact;
mod example;
mod fingerprint;
pub mod float32;
pub mod ground;
pub mod kernel;
mod logic;
mod matches;
mod matrix;
pub mod proof;
pub mod propagation;
pub mod range;
pub mod read;
mod relax;
mod renumber;
mod sat;
pub mod statement;
pub mod structural_hash;
mod sums;
pub mod tuple_types;

use dhncheck_core::budget::Budget;

pub use self::error::CheckError;
use self::error::require;
use self::kernel::Kernel;
use self::proof::Evidence;
use self::statement::Statement;

/// Checks `evidence` that some element in scope satisfies the goal if `is_satisfiable`, and otherwise that none does.
///
/// [`Evidence::Propagation`] needs [`propagation::check_proof`] instead.
pub fn check_evidence(
    statement: Statement,
    is_satisfiable: bool,
    evidence: &Evidence,
    budget: &Budget,
) -> Result<(), CheckError> {
    match evidence {
        Evidence::Example { size, facts } if is_satisfiable => {
            example::check_example(&statement, *size, facts, budget)
        }
        Evidence::Proof { placements, steps } if !is_satisfiable => {
            let mut kernel = Kernel::new(statement, placements, budget)?;
            for step in steps {
                budget.check()?;
                kernel.check_step(step)?;
                kernel.apply_step(step)?;
            }
            require(kernel.has_refuted_goal(), "no lemma rules out the goal")
        }
        _ => require(false, "the kind of evidence does not match the question"),
    }
}
