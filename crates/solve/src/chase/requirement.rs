//! Requirements on one value, and conflicts among them.

use dhncheck_core::term::Formula;

/// A formula that a value must satisfy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Requirement {
    pub formula: Formula,
    /// False if a match already exists, so that the value's type only must not assert the negation of `formula`.
    pub needs_support: bool,
}

impl From<Formula> for Requirement {
    fn from(formula: Formula) -> Self {
        Self { formula, needs_support: true }
    }
}

/// A set of formulas whose conjunction is unsatisfiable.
pub type Conflict = Vec<Formula>;
