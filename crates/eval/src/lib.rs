//! Evaluating terms on a database, in any number type.
//!
//! `evaluator` computes a term at one element on demand, for the engines. `plan` computes it at all elements at once.
//! `evaluation` chooses between the two for `eval`, and `explain` lists the matches behind one verdict.

pub mod evaluation;
pub mod evaluator;
pub mod explain;
pub mod plan;
