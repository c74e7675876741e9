//! A forward bound on the float32 error of one number, for any order of its additions and multiplications.
//!
//! The number is a sum of products of inputs. Each rounding multiplies some of those products by `1 + d` with `|d| <=
//! 2^-24`. If each product is rounded at most `n` times, the error is at most `gamma(n)` times the sum of their
//! magnitudes, where `gamma(n) = n 2^-24 / (1 - n 2^-24)`. A fused multiply-add only omits a rounding.

use dhncheck_core::budget::AbortReason;

/// The maximum relative error of one rounding.
pub const UNIT_ROUNDOFF: f64 = f32::EPSILON as f64 / 2.0;
/// The maximum absolute underflow error of one operation, even if it flushes its operands and its result to zero.
const MAX_UNDERFLOW_ERROR: f64 = 4.0 * f32::MIN_POSITIVE as f64;
/// Covers the rounding of this analysis itself, which only adds and multiplies non-negative `f64`s.
pub const SAFETY_FACTOR: f64 = 1.0 + 1e-6;

/// Why the rounding error cannot be bounded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnboundedReason {
    Overflow,
    TooManyTerms,
    Cancellation,
    SqrtNearZero,
    /// Interval evaluation on a database was aborted.
    Evaluation(AbortReason),
}

impl UnboundedReason {
    pub fn format_message(self) -> String {
        let cause = match self {
            Self::Overflow => "a number may overflow".into(),
            Self::TooManyTerms => "a sum may have over a million terms, which a lower `--max-size` would prevent".into(),
            Self::Cancellation => {
                "a divisor, a slope or another constant argument may lose digits when it is computed; write it as one number".into()
            }
            Self::SqrtNearZero => "the argument of a square root may round to zero".into(),
            Self::Evaluation(reason) => format!("the example could not be evaluated in intervals: {reason}"),
        };
        format!("float32 rounding has no bound here: {cause}")
    }
}

/// Returns Higham's `gamma(n)`: the maximum relative error after `rounding_count` roundings.
pub fn gamma(rounding_count: f64) -> f64 {
    rounding_count * UNIT_ROUNDOFF / (1.0 - rounding_count * UNIT_ROUNDOFF)
}

/// Error data for a sum of products with an unspecified evaluation order. Each numeric field is an upper bound.
#[derive(Clone, Copy, Debug)]
pub struct RoundingBound {
    /// The number of roundings applied to any one product.
    rounding_count: f64,
    /// The sum of the exact products' absolute values.
    pub absolute_sum: f64,
    /// The change in the exact result that the errors of the inputs cause.
    propagated_error: f64,
    /// The magnitude of any partial result, and of any factor by which one is multiplied later.
    max_intermediate: f64,
    /// Whether all inputs are exact integers.
    is_integer: bool,
}

impl RoundingBound {
    /// An input with absolute value at most `magnitude` and absolute error at most `error`.
    pub fn from_input(magnitude: f64, error: f64) -> Self {
        Self {
            rounding_count: 0.0,
            absolute_sum: magnitude,
            propagated_error: error,
            max_intermediate: (magnitude + error).max(1.0),
            is_integer: false,
        }
    }

    /// An exact integer input with absolute value at most `magnitude`.
    pub fn from_integer(magnitude: f64) -> Self {
        Self { is_integer: true, ..Self::from_input(magnitude, 0.0) }
    }

    /// A real number with absolute value at most `magnitude`, rounded once to float32.
    pub fn from_stored_real(magnitude: f64) -> Self {
        Self::from_input(magnitude, 0.0).with_extra_roundings(1.0)
    }

    /// Adds `count` roundings, after which the result need not be an integer.
    pub fn with_extra_roundings(self, count: f64) -> Self {
        Self { rounding_count: self.rounding_count + count, is_integer: false, ..self }
    }

    pub fn bound_sum(self, other: Self) -> Self {
        Self {
            rounding_count: self.rounding_count + other.rounding_count + 1.0,
            absolute_sum: self.absolute_sum + other.absolute_sum,
            propagated_error: self.propagated_error + other.propagated_error,
            max_intermediate: self.max_intermediate + other.max_intermediate,
            is_integer: self.is_integer && other.is_integer,
        }
    }

    pub fn bound_product(self, other: Self) -> Self {
        Self {
            rounding_count: self.rounding_count + other.rounding_count + 1.0,
            absolute_sum: self.absolute_sum * other.absolute_sum,
            propagated_error: self.propagated_error * (other.absolute_sum + other.propagated_error)
                + self.absolute_sum * other.propagated_error,
            max_intermediate: self.max_intermediate * other.max_intermediate,
            is_integer: self.is_integer && other.is_integer,
        }
    }

    /// Bounds the dot product of the (weight, input) `pairs`. Each product is subject only to its own roundings and
    /// those of the additions.
    pub fn bound_dot_product(pairs: impl Iterator<Item = (Self, Self)>) -> Self {
        let mut total = Self::from_integer(0.0);
        let mut max_product_roundings = 0.0f64;
        let mut additions = 0.0;
        for product in pairs.map(|(weight, input)| weight.bound_product(input)) {
            total = total.bound_sum(product);
            max_product_roundings = max_product_roundings.max(product.rounding_count);
            additions += 1.0;
        }
        Self { rounding_count: max_product_roundings + additions, ..total }
    }

    /// Bounds a sum of up to `term_count` numbers, each bounded by `self`.
    pub fn bound_repeated_sum(self, term_count: f64) -> Self {
        Self {
            rounding_count: self.rounding_count + term_count,
            absolute_sum: self.absolute_sum * term_count,
            propagated_error: self.propagated_error * term_count,
            max_intermediate: self.max_intermediate * term_count.max(1.0),
            is_integer: self.is_integer,
        }
    }

    /// Bounds a mean, where `self` bounds the sum and `term` bounds each summand.
    pub fn bound_mean(self, term: Self) -> Self {
        // Two more roundings allow for a product with the reciprocal of the count.
        Self { absolute_sum: term.absolute_sum, propagated_error: term.propagated_error, ..self }
            .with_extra_roundings(2.0)
    }

    /// Returns the field-wise maximum, which bounds both `self` and `other`.
    pub fn join(self, other: Self) -> Self {
        Self {
            rounding_count: self.rounding_count.max(other.rounding_count),
            absolute_sum: self.absolute_sum.max(other.absolute_sum),
            propagated_error: self.propagated_error.max(other.propagated_error),
            max_intermediate: self.max_intermediate.max(other.max_intermediate),
            is_integer: self.is_integer && other.is_integer,
        }
    }

    /// Whether every partial result is an integer that float32 represents exactly.
    pub fn is_exact(self) -> bool {
        self.is_integer && self.max_intermediate <= 1.0 / UNIT_ROUNDOFF
    }

    /// Returns a bound on the absolute difference between the computed and the exact number.
    pub fn compute_error_bound(self) -> Result<f64, UnboundedReason> {
        if self.rounding_count * UNIT_ROUNDOFF > 1.0 / 16.0 {
            return Err(UnboundedReason::TooManyTerms);
        }
        let underflow = (self.rounding_count + 1.0) * MAX_UNDERFLOW_ERROR * self.max_intermediate;
        let error = (self.propagated_error
            + gamma(self.rounding_count) * (self.absolute_sum + self.propagated_error)
            + underflow)
            * SAFETY_FACTOR;
        if self.max_intermediate < f64::from(f32::MAX) / 2.0 && error.is_finite() {
            Ok(if self.is_exact() { 0.0 } else { error })
        } else {
            Err(UnboundedReason::Overflow)
        }
    }

    /// Converts the result to an input of a later operation. `magnitude` bounds its exact absolute value.
    pub fn to_input(self, magnitude: f64) -> Result<Self, UnboundedReason> {
        let magnitude = magnitude.min(self.absolute_sum * SAFETY_FACTOR);
        let error = self.compute_error_bound()?;
        Ok(if self.is_exact() { Self::from_integer(magnitude) } else { Self::from_input(magnitude, error) })
    }
}
