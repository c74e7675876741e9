//! Exact constants, with cached conversions to floats and intervals.

use std::hash::{Hash, Hasher};

use super::{Interval, Rational};

/// A rational with its precomputed nearest `f64` and enclosure.
#[derive(Clone, Debug)]
pub struct Constant {
    rational: Rational,
    float: f64,
    enclosure: Interval,
}

impl Constant {
    /// The exact value.
    pub fn rational(&self) -> &Rational {
        &self.rational
    }

    /// The nearest float.
    pub fn float(&self) -> f64 {
        self.float
    }

    /// An `f64` interval that encloses the value.
    pub fn enclosure(&self) -> Interval {
        self.enclosure
    }
}

impl From<Rational> for Constant {
    fn from(rational: Rational) -> Self {
        Self { float: rational.to_f64().value(), enclosure: Interval::from_rational(&rational), rational }
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.rational == other.rational
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.rational.hash(state);
    }
}
