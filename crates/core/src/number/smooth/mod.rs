//! Activation functions with irrational values.
//!
//! The system's `exp` and `erf` guarantee no error bound, so they are not used. `fast` computes in `f64` with a derived
//! error bound, and `precise` sums series in fixed-point arithmetic to arbitrary precision.

mod fast;
mod image;
mod precise;
#[cfg(test)]
mod tests;

use std::fmt;

use super::Interval;

/// A scalar function that is not piecewise linear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Smooth {
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x` times the standard normal CDF at `x`.
    Gelu,
    /// `1 / sqrt(x)` for `x > 0`, and 0 otherwise. It is unbounded near zero.
    Rsqrt,
}

impl Smooth {
    /// Returns the range of the derivative over all inputs, or `None` if it is unbounded.
    pub fn get_slope_range(self) -> Option<Interval> {
        match self {
            Self::Sigmoid => Some(Interval { low: 0.0, high: 0.25 }),
            Self::Tanh => Some(Interval { low: 0.0, high: 1.0 }),
            Self::Gelu => Some(Interval { low: -0.13, high: 1.13 }),
            Self::Rsqrt => None,
        }
    }

    /// Returns an upper bound on the absolute value of the derivative.
    pub fn get_lipschitz_constant(self) -> f64 {
        self.get_slope_range().map_or(f64::INFINITY, Interval::magnitude)
    }
}

/// Formats the function's name in the `.dhn` language.
impl fmt::Display for Smooth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
