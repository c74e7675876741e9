//! The smooth functions in `f64`, with error bounds. In this module `u` is the unit roundoff 2⁻⁵³, and errors are
//! relative unless stated otherwise.

use std::f64::consts::LOG2_E;

use super::Smooth;
use crate::number::{Interval, Number};

/// An upper bound on the absolute error from underflow and from clamping arguments to `MAX_EXP_ARGUMENT` and
/// `MAX_NORMAL_ARGUMENT`.
const MAX_ABSOLUTE_ERROR: f64 = 1e-290;
const MAX_EXP_ARGUMENT: f64 = 700.0;
const MAX_NORMAL_ARGUMENT: f64 = 37.0;
/// `ln(2)` as a high and a low part. The high part has 32 significant bits, so its small multiples are exact.
const LN_2: [f64; 2] = [f64::from_bits(0x3fe6_2e42_fee0_0000), f64::from_bits(0x3dea_39ef_3579_3c76)];
/// `1 / sqrt(2 pi)`.
const FRAC_1_SQRT_2PI: f64 = 0.398_942_280_401_432_7;

/// The reciprocals of 1, of `1 * (1 + step)`, of `1 * (1 + step) * (1 + 2 step)`, and so on.
const fn compute_series_coefficients<const COUNT: usize>(step: usize) -> [f64; COUNT] {
    let mut coefficients = [1.0; COUNT];
    let mut n = 1;
    while n < COUNT {
        coefficients[n] = coefficients[n - 1] / (1 + n * step) as f64;
        n += 1;
    }
    coefficients
}

#[inline(always)]
fn evaluate_polynomial(coefficients: &[f64], x: f64) -> f64 {
    coefficients.iter().rev().fold(0.0, |sum, coefficient| sum * x + coefficient)
}

/// Returns `(power, remainder)` with `exp(-t) = power * (1 + remainder)`, for `t >= 0`. `power` is an exact power of
/// two, and the error of `remainder` is at most `12 u`.
///
/// The reduced argument is below 0.35, so the truncation error is less than `u / 100`, and the terms decrease so fast
/// that only the rounding of the first few is significant.
#[inline(always)]
fn compute_exp_negative(t: f64) -> (f64, f64) {
    let x = -t.min(MAX_EXP_ARGUMENT);
    let exponent = (0.5 - x * LOG2_E) as i32;
    let reduced = (x + f64::from(exponent) * LN_2[0]) + f64::from(exponent) * LN_2[1];
    let power = f64::from_bits(((1023 - exponent) as u64) << 52);
    (power, reduced * evaluate_polynomial(&const { compute_series_coefficients::<14>(1) }, reduced))
}

/// Returns the standard normal density at `t`, with an error of at most `(10 + t² / 2) u`.
#[inline(always)]
fn compute_normal_pdf(t: f64) -> f64 {
    let (power, remainder) = compute_exp_negative(t * t / 2.0);
    FRAC_1_SQRT_2PI * power * (1.0 + remainder)
}

/// Returns the standard normal CDF at `x`, with an error of at most `3000 u` for `|x| <= MAX_NORMAL_ARGUMENT`.
#[inline(always)]
fn compute_normal_cdf(x: f64) -> f64 {
    let t = x.abs().min(MAX_NORMAL_ARGUMENT);
    if t <= 2.0 {
        // The terms are positive, so the sum is within `110 u`, and the subtraction magnifies that 21 times at most.
        return 0.5
            + compute_normal_pdf(t)
                * x
                * evaluate_polynomial(&const { compute_series_coefficients::<28>(2) }, t * t);
    }
    // Laplace's continued fraction. Consecutive convergents bracket the limit, and differ by `determinant` divided by
    // both denominators. It takes fewer than 130 steps, each of which adds an error of at most `4 u`.
    let mut numerators = [0.0, 1.0];
    let mut denominators = [1.0, t];
    let mut determinant = 1.0;
    let mut n = 1.0;
    while determinant > 1e-17 * numerators[1] * denominators[0] {
        (numerators, denominators) = (
            [numerators[1], t * numerators[1] + n * numerators[0]],
            [denominators[1], t * denominators[1] + n * denominators[0]],
        );
        (determinant, n) = (determinant * n, n + 1.0);
    }
    let tail = compute_normal_pdf(t) * (numerators[1] / denominators[1]);
    if x < 0.0 { tail } else { 1.0 - tail }
}

impl Smooth {
    /// Evaluates the function at `x`, with a relative error of at most [`Self::relative_error`] plus an absolute error
    /// of at most 10⁻²⁹⁰.
    #[inline]
    pub fn evaluate_f64(self, x: f64) -> f64 {
        match self {
            _ if x.is_nan() => x,
            Self::Sigmoid => {
                let (power, remainder) = compute_exp_negative(x.abs());
                let exponential = power * (1.0 + remainder);
                (if x < 0.0 { exponential } else { 1.0 }) / (1.0 + exponential)
            }
            Self::Tanh => {
                let (power, remainder) = compute_exp_negative(2.0 * x.abs());
                let exp_minus_one = power * remainder + (power - 1.0);
                (exp_minus_one / (2.0 + exp_minus_one)).copysign(x)
            }
            Self::Gelu => x.max(-MAX_NORMAL_ARGUMENT) * compute_normal_cdf(x),
            Self::Rsqrt if x > 0.0 => x.sqrt().recip(),
            Self::Rsqrt => 0.0,
        }
    }

    /// At least twice the relative error of [`Self::evaluate_f64`].
    pub fn relative_error(self) -> f64 {
        if self == Self::Gelu { 1e-12 } else { 1e-14 }
    }

    /// Approximates the derivative at `x`, with no error bound.
    #[inline]
    pub fn evaluate_derivative(self, x: f64) -> f64 {
        match self {
            Self::Sigmoid => Self::Tanh.evaluate_derivative(x / 2.0) / 4.0,
            Self::Tanh => 1.0 - self.evaluate_f64(x).powi(2),
            Self::Gelu => compute_normal_cdf(x) + x * compute_normal_pdf(x),
            Self::Rsqrt => -0.5 * self.evaluate_f64(x).powi(3),
        }
    }

    /// Encloses the function at `x`.
    fn enclose_at_float(self, x: f64) -> Interval {
        let value = self.evaluate_f64(x);
        if x == 0.0 {
            return Interval::point(value);
        }
        let [a, b] = [-1.0, 1.0].map(|sign| value * (1.0 + sign * self.relative_error()));
        let (low, high) = match (self, x > 0.0) {
            (Self::Sigmoid, true) => (0.5, 1.0),
            (Self::Sigmoid, false) => (0.0, 0.5),
            (Self::Tanh, true) => (0.0, 1.0),
            (_, true) => (0.0, x),
            (_, false) => (-1.0, 0.0),
        };
        Interval { low: a.min(b) - MAX_ABSOLUTE_ERROR, high: a.max(b) + MAX_ABSOLUTE_ERROR }
            .intersect(Interval { low, high })
    }

    pub(in crate::number) fn apply_to_interval(self, range: &Interval) -> Interval {
        match (self, range.is_positive()) {
            (Self::Rsqrt, Some(true)) => range.rsqrt(0),
            (Self::Rsqrt, Some(false)) => Interval::point(0.0),
            (Self::Rsqrt, None) => Interval { low: 0.0, high: f64::INFINITY },
            _ if range.low == range.high => self.enclose_at_float(range.low),
            _ => self.enclose_image(
                range,
                [range.low, range.high].map(|endpoint| self.enclose_at_float(endpoint)),
                Interval::point,
            ),
        }
    }
}
