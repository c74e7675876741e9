//! Closed intervals with `f64` endpoints. Their arithmetic is in `interval_arithmetic`.
//!
//! Endpoints may be infinite but are never NaN; `low` is never `+inf`, and `high` is never `-inf`.

use super::Rational;

/// The product of two floats with magnitudes between this and its reciprocal neither underflows nor overflows.
pub(super) const MIN_SAFE_MAGNITUDE: f64 = 1e-100;

/// The real numbers from `low` to `high`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    /// The lower endpoint.
    pub low: f64,
    /// The upper endpoint.
    pub high: f64,
}

impl Interval {
    /// The whole real line.
    pub const UNBOUNDED: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };

    /// Returns the interval that contains only `value`.
    pub const fn point(value: f64) -> Self {
        Self { low: value, high: value }
    }

    /// Returns an enclosure of `value`: a point if it is an `f64`, and otherwise one ulp either side of the nearest.
    pub fn from_rational(value: &Rational) -> Self {
        let nearest = value.to_f64().value();
        let is_exact = Rational::try_from(nearest).is_ok_and(|round_trip| round_trip == *value);
        if is_exact { Self::point(nearest) } else { Self::widen_by_ulp(nearest) }
    }

    /// Returns the interval of one ulp either side of `rounded`, which contains every real that rounds to it.
    pub(super) fn widen_by_ulp(rounded: f64) -> Self {
        Self { low: rounded.next_down(), high: rounded.next_up() }
    }

    /// Returns `high - low`, rounded to nearest.
    pub fn width(self) -> f64 {
        self.high - self.low
    }

    /// The largest absolute value.
    pub fn magnitude(self) -> f64 {
        self.low.abs().max(self.high.abs())
    }

    /// Returns the intersection. `self` and `other` must enclose the same true value, so that it is not empty.
    pub fn intersect(self, other: Self) -> Self {
        Self { low: self.low.max(other.low), high: self.high.min(other.high) }
    }
}
