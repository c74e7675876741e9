//! Properties of each term, such as its constructs and radius.

use super::{AggregateOp, AtomPredicate, Pattern};

bitflags::bitflags! {
    /// The language constructs that a term uses.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ConstructFlags: u16 {
        /// `sum`, or a `count` that is not just an existence test.
        const SUM = 1;
        /// `mean` or `ratio`.
        const MEAN = 1 << 1;
        /// `max` or `min`.
        const MAX = 1 << 2;
        /// A pattern with a negated fact.
        const NEGATED_FACT = 1 << 3;
        /// A pattern with `!=`.
        const INEQUALITY = 1 << 4;
        /// A count inside a pattern, which lowering has expanded into distinct copies of its variables.
        const NESTED_COUNT = 1 << 5;
        /// Any comparison of numbers.
        const COMPARISON = 1 << 6;
        /// Arithmetic beyond comparing one count or ratio with a constant.
        const ARITHMETIC = 1 << 7;
        /// `layer_norm` or a smooth activation, whose values are irrational.
        const IRRATIONAL = 1 << 8;
        /// Any fact or feature. A term without this flag is constant.
        const DATA = 1 << 9;
        /// Weights that look trained, whether they are stored or written as constants.
        const TRAINED = 1 << 10;
        /// A numeric feature.
        const NUMERIC_FEATURE = 1 << 11;

        /// A pattern of more than two variables. Only such a pattern can have a cut variable.
        const LARGE_PATTERN = 1 << 12;

        /// The constructs that database homomorphisms do not preserve.
        const COUNTING = Self::SUM.bits() | Self::MEAN.bits() | Self::NEGATED_FACT.bits() | Self::INEQUALITY.bits();
    }
}

/// The properties of a term, including all its subterms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TermProperties {
    /// The constructs that it uses.
    pub constructs: ConstructFlags,
    /// The radius of its receptive field, in facts from the root, or `None` if it is not connected.
    pub radius: Option<u32>,
    /// The nesting depth of its binders: the number of layers of a network.
    pub binder_depth: u32,
    /// The height of its expression tree.
    pub height: u32,
    /// Its degree as a polynomial in parameters and data; 0 for a formula.
    pub polynomial_degree: u32,
}

impl Default for TermProperties {
    fn default() -> Self {
        Self {
            constructs: ConstructFlags::empty(),
            radius: Some(0),
            binder_depth: 0,
            height: 0,
            polynomial_degree: 0,
        }
    }
}

impl TermProperties {
    /// Returns the combined properties of two terms: the union of the constructs, and the maximum of each other field.
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        Self {
            constructs: self.constructs | other.constructs,
            radius: self.radius.zip(other.radius).map(|(a, b)| a.max(b)),
            binder_depth: self.binder_depth.max(other.binder_depth),
            height: self.height.max(other.height),
            polynomial_degree: self.polynomial_degree.max(other.polynomial_degree),
        }
    }
}

impl Pattern {
    /// Returns the constructs that its atoms use.
    pub fn collect_constructs(&self) -> ConstructFlags {
        let to_construct = |predicate| match predicate {
            AtomPredicate::NegatedFact(_) => ConstructFlags::NEGATED_FACT,
            AtomPredicate::NotEqual => ConstructFlags::INEQUALITY,
            AtomPredicate::Fact(_) | AtomPredicate::Equal => ConstructFlags::empty(),
        };
        self.atoms.iter().map(|atom| to_construct(atom.predicate)).collect()
    }
}

impl AggregateOp {
    /// Returns the construct flag of this operator.
    pub fn to_construct(self) -> ConstructFlags {
        match self {
            Self::Sum => ConstructFlags::SUM,
            Self::Mean => ConstructFlags::MEAN,
            Self::Max => ConstructFlags::MAX,
        }
    }
}
