//! Grounding: unfolds terms at the values of the domain into a [`Circuit`], folding what no change can affect.

mod affine;
mod builder;
mod constraints;
mod grounder;
mod matches;
mod terms;

pub use self::grounder::Grounder;
