//! Aggregates: reductions over the matches of patterns.

use super::Pattern;

/// The reduction operator of an aggregate. Each gives zero if there is no match. `min` is a negated `Max`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum AggregateOp {
    /// The sum. With no factors, this is a count.
    Sum,
    /// The mean. Over indicators, this is a ratio.
    Mean,
    /// The element-wise maximum.
    Max,
}

/// A reduction over the matches of `cases`. Each match contributes the product of its pattern's factors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Aggregate {
    /// The reduction operator.
    pub operator: AggregateOp,
    /// The width of the result, and of every factor.
    pub width: usize,
    /// The patterns, sorted. A tuple that matches two of them counts twice.
    pub cases: Vec<Pattern>,
}

impl Aggregate {
    /// Whether it is a global readout: no case depends on the root, so it is the same at every value.
    pub fn is_readout(&self) -> bool {
        self.cases.iter().all(Pattern::ignores_root)
    }

    /// Whether it counts matches: a scalar sum with no factors.
    pub fn is_count(&self) -> bool {
        self.operator == AggregateOp::Sum
            && self.width == 1
            && self.cases.iter().all(|case| !case.has_factors())
    }
}
