//! A forward bound on the float32 error of one number, for any order of its additions and multiplications.
//!
//! The number is a sum of products of inputs. If each product is rounded at most `n` times, the error is at most
//! `gamma(n)` times the sum of their absolute values, where `gamma(n) = n / (2^24 - n)`.

use crate::error::CheckError;
use crate::exact::Exact;

/// The number of significant bits of a float32.
const PRECISION_BITS: isize = 24;
/// One operation has an underflow error of at most 2 to this power, even if it flushes its operands and its result.
const UNDERFLOW_EXPONENT: isize = -124;
/// A number below 2 to this power does not overflow, whatever its rounding error.
const OVERFLOW_EXPONENT: isize = 127;
const MAX_ROUNDING_COUNT: u64 = 1 << 20;

/// The largest relative error after `rounding_count` roundings, which is at most [`MAX_ROUNDING_COUNT`].
pub fn compute_gamma(rounding_count: u64) -> Exact {
    Exact::from_fraction(rounding_count, (1u64 << PRECISION_BITS) - rounding_count)
}

/// Error data for a sum of products with an unspecified evaluation order. Each numeric field is an upper bound.
#[derive(Clone)]
pub struct RoundingBound {
    /// The number of roundings applied to any one product.
    rounding_count: u64,
    /// The sum of the absolute values of the exact products.
    pub absolute_sum: Exact,
    /// The change in the exact result that the errors of the inputs cause.
    propagated_error: Exact,
    /// The absolute value of any partial result, and of any factor by which one is multiplied later.
    max_intermediate: Exact,
    /// Whether all inputs are exact integers.
    is_integer: bool,
}

impl RoundingBound {
    /// An input with an absolute value of at most `magnitude` and an absolute error of at most `error`.
    pub fn from_input(magnitude: Exact, error: Exact) -> Self {
        Self {
            rounding_count: 0,
            max_intermediate: (magnitude.clone() + error.clone()).max(Exact::ONE).round_up(),
            absolute_sum: magnitude.round_up(),
            propagated_error: error.round_up(),
            is_integer: false,
        }
    }

    /// An exact integer with an absolute value of at most `magnitude`.
    pub fn from_integer(magnitude: Exact) -> Self {
        Self { is_integer: true, ..Self::from_input(magnitude, Exact::ZERO) }
    }

    /// A real number with an absolute value of at most `magnitude`, rounded once to float32.
    pub fn from_stored_real(magnitude: Exact) -> Self {
        Self::from_input(magnitude, Exact::ZERO).with_extra_roundings(1)
    }

    /// The finite `constant`, rounded once to float32.
    pub fn from_constant(constant: &Exact) -> Self {
        let integer = Self::from_integer(constant.abs());
        if integer.is_exact() && *constant == Exact::from_integer(constant.floor_scaled(0)) {
            integer
        } else {
            Self::from_stored_real(constant.abs())
        }
    }

    /// Adds `count` roundings, after which the result need not be an integer.
    pub fn with_extra_roundings(self, count: u64) -> Self {
        Self { rounding_count: self.rounding_count.saturating_add(count), is_integer: false, ..self }
    }

    pub fn bound_sum(&self, other: &Self) -> Self {
        let add = |left: &Exact, right: &Exact| (left.clone() + right.clone()).round_up();
        Self {
            rounding_count: self.count_joint_roundings(other),
            absolute_sum: add(&self.absolute_sum, &other.absolute_sum),
            propagated_error: add(&self.propagated_error, &other.propagated_error),
            max_intermediate: add(&self.max_intermediate, &other.max_intermediate),
            is_integer: self.is_integer && other.is_integer,
        }
    }

    pub fn bound_product(&self, other: &Self) -> Self {
        let other_magnitude = other.absolute_sum.clone() + other.propagated_error.clone();
        let propagated_error =
            &self.propagated_error * &other_magnitude + &self.absolute_sum * &other.propagated_error;
        Self {
            rounding_count: self.count_joint_roundings(other),
            absolute_sum: (&self.absolute_sum * &other.absolute_sum).round_up(),
            propagated_error: propagated_error.round_up(),
            max_intermediate: (&self.max_intermediate * &other.max_intermediate).round_up(),
            is_integer: self.is_integer && other.is_integer,
        }
    }

    fn count_joint_roundings(&self, other: &Self) -> u64 {
        self.rounding_count.saturating_add(other.rounding_count).saturating_add(1)
    }

    /// Bounds the dot product of `weights` and `inputs`. Each product has only its own roundings and those of the
    /// additions.
    pub fn bound_dot_product(weights: &[Self], inputs: &[Self]) -> Self {
        let (mut total, mut max_product_roundings) = (Self::from_integer(Exact::ZERO), 0);
        for product in weights.iter().zip(inputs).map(|(weight, input)| weight.bound_product(input)) {
            max_product_roundings = product.rounding_count.max(max_product_roundings);
            total = total.bound_sum(&product);
        }
        Self { rounding_count: max_product_roundings.saturating_add(inputs.len() as u64), ..total }
    }

    /// Bounds a sum of up to `term_count` numbers, each bounded by `self`.
    pub fn bound_repeated_sum(&self, term_count: u64) -> Self {
        let scale = |number: &Exact, factor: u64| (number * &Exact::from_integer(factor)).round_up();
        Self {
            rounding_count: self.rounding_count.saturating_add(term_count),
            absolute_sum: scale(&self.absolute_sum, term_count),
            propagated_error: scale(&self.propagated_error, term_count),
            max_intermediate: scale(&self.max_intermediate, term_count.max(1)),
            is_integer: self.is_integer,
        }
    }

    /// Bounds a mean, where `self` bounds the sum and `summand` bounds each of its terms.
    pub fn bound_mean(self, summand: Self) -> Self {
        // Two more roundings allow for a product with the reciprocal of the count.
        Self { absolute_sum: summand.absolute_sum, propagated_error: summand.propagated_error, ..self }
            .with_extra_roundings(2)
    }

    /// The field-wise maximum, which bounds both `self` and `other`.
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
    pub fn is_exact(&self) -> bool {
        self.is_integer && self.max_intermediate <= Exact::from_scaled(1, PRECISION_BITS)
    }

    /// A bound on the absolute difference between the computed and the exact number.
    pub fn compute_error_bound(&self) -> Result<Exact, CheckError> {
        if self.rounding_count > MAX_ROUNDING_COUNT {
            return Err(CheckError::Unsupported("a float32 sum may have over 2^20 terms"));
        }
        let underflow_error =
            &Exact::from_scaled(self.rounding_count + 1, UNDERFLOW_EXPONENT) * &self.max_intermediate;
        let magnitude = self.absolute_sum.clone() + self.propagated_error.clone();
        let error = self.propagated_error.clone()
            + &compute_gamma(self.rounding_count) * &magnitude
            + underflow_error;
        if self.max_intermediate >= Exact::from_scaled(1, OVERFLOW_EXPONENT) || error.is_infinite() {
            return Err(CheckError::Unsupported("a float32 number may overflow"));
        }
        Ok(if self.is_exact() { Exact::ZERO } else { error.round_up() })
    }

    /// Converts the result to an input of a later operation. `magnitude` bounds its exact absolute value.
    pub fn to_input(&self, magnitude: Exact) -> Result<Self, CheckError> {
        let (magnitude, error) = (magnitude.min(self.absolute_sum.clone()), self.compute_error_bound()?);
        Ok(if self.is_exact() { Self::from_integer(magnitude) } else { Self::from_input(magnitude, error) })
    }
}
