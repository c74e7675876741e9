//! Interval arithmetic on `f64` with outward rounding, so that every result contains the true value.
//!
//! An endpoint is widened only if the operation was inexact, so integers remain point intervals and ties between them
//! are decidable.

use super::interval::MIN_SAFE_MAGNITUDE;
use super::traits::multiply_with_scalar_ops;
use super::vector_kernels::combine_rows;
use super::{Constant, Enclosure, FeatureValue, Interval, Number, Smooth, Tensor};

/// Matrices with at most this many entries are multiplied with scalar interval operations, which preserve exact
/// results.
const MAX_SCALAR_PATH_ENTRIES: usize = 16;

impl Interval {
    /// Encloses `nearest + rounding_error`, where `nearest` is a rounded result. `rounding_error` is NaN if unknown.
    #[inline]
    fn from_rounding_error(nearest: f64, rounding_error: f64) -> Self {
        Self {
            low: if rounding_error >= 0.0 { nearest } else { nearest.next_down() },
            high: if rounding_error <= 0.0 { nearest } else { nearest.next_up() },
        }
    }

    #[inline]
    fn enclose_sum(a: f64, b: f64) -> Self {
        // Knuth's two-sum: the rounding error is exact, or NaN after an overflow.
        let nearest = a + b;
        let b_part = nearest - a;
        Self::from_rounding_error(nearest, (a - (nearest - b_part)) + (b - b_part))
    }

    #[inline]
    fn enclose_product(a: f64, b: f64) -> Self {
        // An infinite endpoint represents unbounded finite numbers, so its product with zero is zero.
        if a == 0.0 || b == 0.0 {
            return Self::point(0.0);
        }
        let nearest = a * b;
        let count_significant_bits = |x: f64| 53 - (x.to_bits() | 1 << 52).trailing_zeros();
        let fits_mantissa = count_significant_bits(a) + count_significant_bits(b) <= 53
            || count_significant_bits(a) == 1
            || count_significant_bits(b) == 1;
        if fits_mantissa && nearest.is_normal() && nearest.abs() > f64::MIN_POSITIVE {
            return Self::point(nearest);
        }
        let widened = Self::widen_by_ulp(nearest);
        let sign_range = if (a > 0.0) == (b > 0.0) { (0.0, f64::INFINITY) } else { (f64::NEG_INFINITY, 0.0) };
        widened.intersect(Self { low: sign_range.0, high: sign_range.1 })
    }

    fn enclose_quotient(a: f64, divisor: f64) -> Self {
        let nearest = a / divisor;
        if Self::enclose_product(nearest, divisor) == Self::point(a) {
            Self::point(nearest)
        } else {
            Self::widen_by_ulp(nearest)
        }
    }
}

/// Returns the maximum of two non-NaN floats. Unlike `f64::max`, a plain comparison vectorises.
#[inline]
fn max_non_nan(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[inline]
fn min_non_nan(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

impl Number for Interval {
    fn from_tensor_entry(tensor: &Tensor, index: usize) -> Self {
        tensor.get_enclosure(index)
    }

    fn from_constant(constant: &Constant) -> Self {
        constant.enclosure()
    }

    fn from_feature_value(feature_value: &FeatureValue) -> Self {
        feature_value.to_interval()
    }

    fn apply_smooth(&self, function: Smooth, _bits: usize) -> Self {
        function.apply_to_interval(self)
    }

    fn from_u64(n: u64) -> Self {
        if n <= 1 << 53 { Self::point(n as f64) } else { Self::widen_by_ulp(n as f64) }
    }

    #[inline]
    fn add_number(&self, other: &Self) -> Self {
        Self {
            low: Self::enclose_sum(self.low, other.low).low,
            high: Self::enclose_sum(self.high, other.high).high,
        }
    }

    #[inline]
    fn mul_number(&self, other: &Self) -> Self {
        let partial_hull =
            Self::enclose_product(self.low, other.low).hull(&Self::enclose_product(self.high, other.high));
        if self.low == self.high || other.low == other.high || (self.low >= 0.0 && other.low >= 0.0) {
            return partial_hull;
        }
        partial_hull
            .hull(&Self::enclose_product(self.low, other.high))
            .hull(&Self::enclose_product(self.high, other.low))
    }

    #[inline]
    fn negated(&self) -> Self {
        Self { low: -self.high, high: -self.low }
    }

    fn div_integer(&self, divisor: u64) -> Self {
        let Self { low: min_divisor, high: max_divisor } = Self::from_u64(divisor);
        let divide_endpoints = |divisor_endpoint| Self {
            low: Self::enclose_quotient(self.low, divisor_endpoint).low,
            high: Self::enclose_quotient(self.high, divisor_endpoint).high,
        };
        divide_endpoints(min_divisor).hull(&divide_endpoints(max_divisor))
    }

    fn div_count_or_zero(&self, count: &Self) -> Self {
        match count.low as u64 {
            integer if *count != Self::from_u64(integer) || count.low != count.high => Self::UNBOUNDED,
            0 => Self::point(0.0),
            integer => self.div_integer(integer),
        }
    }

    #[inline]
    fn max_number(&self, other: &Self) -> Self {
        Self { low: max_non_nan(self.low, other.low), high: max_non_nan(self.high, other.high) }
    }

    #[inline]
    fn min_number(&self, other: &Self) -> Self {
        Self { low: min_non_nan(self.low, other.low), high: min_non_nan(self.high, other.high) }
    }

    fn rsqrt(&self, _bits: usize) -> Self {
        let min_sqrt = self.low.max(0.0).sqrt().next_down();
        Self {
            low: self.high.sqrt().next_up().recip().next_down().max(0.0),
            high: if min_sqrt > 0.0 { min_sqrt.recip().next_up() } else { f64::INFINITY },
        }
    }

    #[inline]
    fn is_positive(&self) -> Option<bool> {
        (self.low > 0.0 || self.high <= 0.0).then_some(self.low > 0.0)
    }

    #[inline]
    fn to_approximate_f64(&self) -> f64 {
        let midpoint = self.low / 2.0 + self.high / 2.0;
        if midpoint.is_nan() { 0.0 } else { midpoint }
    }

    /// With centres `c` and radii `r`, the product lies within `|W| (r + rounding_factor |c|)` of the computed `W c`.
    /// `rounding_factor` covers the rounding of `W`, of both dot products in any order, and of the radii themselves.
    fn multiply_matrix_vector(matrix: &Tensor, vector: &[Self]) -> Vec<Self> {
        let has_safe_magnitudes =
            matrix.has_safe_magnitudes() && vector.iter().all(|x| x.magnitude() < 1.0 / MIN_SAFE_MAGNITUDE);
        if matrix.len() <= MAX_SCALAR_PATH_ENTRIES || !has_safe_magnitudes {
            return multiply_with_scalar_ops(matrix, vector);
        }
        let rounding_factor = (vector.len() + 8) as f64 * f64::EPSILON;
        let centres: Vec<f64> = vector.iter().map(Self::to_approximate_f64).collect();
        let compute_radius = |x: &Self| match x.magnitude() {
            0.0 => 0.0,
            magnitude => x.width() / 2.0 + rounding_factor * magnitude + MIN_SAFE_MAGNITUDE,
        };
        let radii: Vec<f64> = vector.iter().map(compute_radius).collect();
        let radii = combine_rows(matrix.transposed_magnitudes(), &radii);
        let enclose = |(centre, radius): (f64, f64)| {
            Self::point(centre).add_number(&Self {
                low: -radius * (1.0 + rounding_factor),
                high: radius * (1.0 + rounding_factor),
            })
        };
        combine_rows(matrix.transposed(), &centres).into_iter().zip(radii).map(enclose).collect()
    }
}

impl Enclosure for Interval {
    fn from_interval(range: Interval) -> Self {
        range
    }

    #[inline]
    fn lower_endpoint(&self) -> Self {
        Self::point(self.low)
    }

    #[inline]
    fn upper_endpoint(&self) -> Self {
        Self::point(self.high)
    }

    #[inline]
    fn from_endpoints(low: &Self, high: &Self) -> Self {
        Self { low: low.low, high: high.high }
    }

    #[inline]
    fn is_tight(&self) -> bool {
        self.width() <= 1e-10 * (1.0 + self.low.abs().min(self.high.abs()))
    }

    #[inline]
    fn to_interval(&self) -> Interval {
        *self
    }

    #[inline]
    fn has_greater_upper_endpoint(&self, other: &Self) -> bool {
        self.high > other.high
    }
}
