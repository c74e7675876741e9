//! The typed ids of terms.

use std::ops::Not;

/// The id of a Boolean term: a [`FormulaNode`](super::FormulaNode) and a sign. `!f` is its negation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Formula(pub(super) u32);

impl Formula {
    /// True of every value.
    pub const TRUE: Self = Self(0);
    /// True of no value.
    pub const FALSE: Self = Self(1);

    /// Whether it is the negation of its node.
    pub fn is_negated(self) -> bool {
        self.0 & 1 == 1
    }

    /// Returns the formula of the same node with a positive sign.
    #[must_use]
    pub fn without_negation(self) -> Self {
        Self(self.0 & !1)
    }

    /// Returns `self` if `polarity` is true, and otherwise `!self`.
    #[must_use]
    pub fn with_polarity(self, polarity: bool) -> Self {
        if polarity { self } else { !self }
    }

    /// The dense index of its node, which is the same for `f` and `!f`.
    pub fn index(self) -> usize {
        self.0 as usize / 2
    }
}

impl Not for Formula {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// The id of a vector-valued term: a [`VectorNode`](super::VectorNode).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Vector(pub(super) u32);

impl Vector {
    /// The dense index of its node.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A term of either kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Term {
    /// A Boolean term.
    Formula(Formula),
    /// A vector-valued term.
    Vector(Vector),
}

impl Term {
    /// The vector, if it is one.
    pub fn as_vector(self) -> Option<Vector> {
        if let Self::Vector(vector) = self { Some(vector) } else { None }
    }
}

impl From<Formula> for Term {
    /// The node of the formula, without its sign.
    fn from(formula: Formula) -> Self {
        Self::Formula(formula.without_negation())
    }
}

impl From<Vector> for Term {
    fn from(vector: Vector) -> Self {
        Self::Vector(vector)
    }
}
