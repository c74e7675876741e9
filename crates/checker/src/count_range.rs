//! Ranges of tuple counts and match counts.

use super::exact::Exact;
use super::range::Range;

/// An inclusive range of non-negative integers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CountRange {
    pub min: u64,
    /// `u64::MAX` if unbounded.
    pub max: u64,
}

impl CountRange {
    pub const UNBOUNDED: Self = Self::new(0, u64::MAX);

    pub const fn new(min: u64, max: u64) -> Self {
        Self { min, max }
    }

    pub fn sum_all(counts: impl Iterator<Item = Self>) -> Self {
        let add = |a: Self, b: Self| Self::new(a.min.saturating_add(b.min), a.max.saturating_add(b.max));
        counts.fold(Self::new(0, 0), add)
    }

    pub fn to_range(self) -> Range {
        let high = if self.max == u64::MAX { Exact::INFINITY } else { Exact::from_integer(self.max) };
        Range { low: Exact::from_integer(self.min), high }
    }
}
