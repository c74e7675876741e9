//! The nodes of the term graph.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Activation, Aggregate, Formula, Pattern, Term, Vector};
use crate::data::{Feature, Relation};
use crate::number::{Constant, Tensor};

/// The node that a [`Formula`] refers to, as a predicate of a value `x`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FormulaNode {
    /// Always true.
    True,
    /// The fact `R(x, ..., x)`: a unary fact, or a loop.
    Label(Relation),
    /// The conjunction of two or more formulas, which are sorted.
    And(Arc<[Formula]>),
    /// The pattern has a match with `x` as its root. It has no factors, and no guard on the root.
    Exists(Arc<Pattern>),
    /// The scalar is greater than zero. Every comparison is expressed with this node.
    Positive(Vector),
}

/// The node that a [`Vector`] refers to. The operands of `Add` and `Multiply` have equal widths.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum VectorNode {
    /// A constant vector.
    Constant(Arc<Tensor>),
    /// 1 if the formula is true, and 0 if not.
    Indicator(Formula),
    /// The value's coordinates for a numeric feature. The schema declares their width, entity and range.
    Feature(Feature),
    /// The concatenation of the vectors.
    Concat(Arc<[Vector]>),
    /// The coordinates at these indices, which may repeat.
    IndexSelect(Vector, Arc<[usize]>),
    /// A matrix times a vector.
    Linear(Arc<Tensor>, Vector),
    /// The sum.
    Add(Vector, Vector),
    /// The element-wise product.
    Multiply(Vector, Vector),
    /// An activation, applied element-wise.
    Activate(Arc<Activation>, Vector),
    /// `(v - mean) / sqrt(variance + epsilon)`, with a positive epsilon.
    LayerNorm(Vector, Arc<Constant>),
    /// An aggregate over the matches of patterns.
    Aggregate(Arc<Aggregate>),
}

impl FormulaNode {
    pub(super) fn operands(&self) -> SmallVec<Term, 4> {
        match self {
            Self::True | Self::Label(_) | Self::Exists(_) => SmallVec::new(),
            Self::And(parts) => parts.iter().map(|&part| part.into()).collect(),
            Self::Positive(number) => [(*number).into()].into_iter().collect(),
        }
    }
}

impl VectorNode {
    pub(super) fn operands(&self) -> SmallVec<Term, 4> {
        let vectors = |vectors: &[Vector]| vectors.iter().map(|&vector| vector.into()).collect();
        match self {
            Self::Constant(_) | Self::Feature(_) | Self::Aggregate(_) => SmallVec::new(),
            Self::Indicator(formula) => [(*formula).into()].into_iter().collect(),
            Self::Concat(parts) => vectors(parts),
            Self::Add(a, b) | Self::Multiply(a, b) => vectors(&[*a, *b]),
            Self::IndexSelect(v, _) | Self::Linear(_, v) | Self::Activate(_, v) | Self::LayerNorm(v, _) => {
                vectors(&[*v])
            }
        }
    }
}
