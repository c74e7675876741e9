//! The float32 error of constants, activations and `layer_norm`.

use dhncheck_core::number::{Constant, Interval, Number, Smooth};
use dhncheck_core::term::Activation;
use itertools::Itertools;

use super::rounding::{RoundingBound, SAFETY_FACTOR, UNIT_ROUNDOFF, UnboundedReason, gamma};

/// The smallest argument of a square root. Above it, underflow in a variance is less than one rounding.
const MIN_SQRT_ARGUMENT: f64 = 1e-24;

/// The assumed maximum error of `sigmoid`, `tanh`, `gelu` and `rsqrt`, in roundings.
const LIBRARY_ROUNDINGS: f64 = 32.0;

/// A number that is rounded to float32 once.
pub fn bound_constant(value: Interval) -> RoundingBound {
    let is_integer =
        value.low == value.high && value.low.fract() == 0.0 && value.magnitude() <= 1.0 / UNIT_ROUNDOFF;
    if is_integer {
        RoundingBound::from_integer(value.magnitude())
    } else {
        RoundingBound::from_stored_real(value.magnitude())
    }
}

/// Bounds the error of `activation`. `range` encloses its exact input and `output` its exact result.
pub fn bound_activation(
    activation: &Activation,
    input: RoundingBound,
    range: Interval,
    output: Interval,
) -> Result<RoundingBound, UnboundedReason> {
    let error = input.compute_error_bound()?;
    let magnitude = output.magnitude();
    match activation {
        Activation::Leaky(slope) if slope.rational().is_zero() && range.high < -error => {
            Ok(RoundingBound::from_integer(0.0))
        }
        Activation::Leaky(slope) => {
            input.join(input.bound_product(bound_constant(slope.enclosure()))).to_input(magnitude)
        }
        Activation::Clamp(low, high) => input
            .join(bound_constant(low.enclosure()))
            .join(bound_constant(high.enclosure()))
            .to_input(magnitude),
        Activation::Smooth(Smooth::Rsqrt) => bound_rsqrt(input, range),
        Activation::Smooth(function) => {
            let scale = if *function == Smooth::Gelu { (input.absolute_sum + error).max(1.0) } else { 1.0 };
            let error = function.get_lipschitz_constant() * error + LIBRARY_ROUNDINGS * UNIT_ROUNDOFF * scale;
            Ok(RoundingBound::from_input(magnitude.min(scale), error))
        }
    }
}

fn bound_rsqrt(input: RoundingBound, range: Interval) -> Result<RoundingBound, UnboundedReason> {
    let error = input.compute_error_bound()?;
    // An integer is either at most 0, which gives 0, or at least 1.
    let smallest = if input.is_exact() { range.low.max(1.0) } else { (range.low - error).next_down() };
    if smallest < MIN_SQRT_ARGUMENT {
        return Err(UnboundedReason::SqrtNearZero);
    }
    let largest = Interval::point(smallest).apply_smooth(Smooth::Rsqrt, 0).high;
    Ok(RoundingBound::from_input(largest, error * largest.powi(3) / 2.0)
        .with_extra_roundings(LIBRARY_ROUNDINGS))
}

/// One coordinate of a `layer_norm`, whose exact input has a standard deviation of at least `min_deviation`.
///
/// Centring adds a rounding error to each coordinate. Normalising multiplies the distance between the exact and the
/// computed input by at most `1 / sqrt(variance + epsilon)`, for the smallest variance on the segment between them.
pub fn bound_layer_norm(
    inputs: &[RoundingBound],
    epsilon: &Constant,
    min_deviation: f64,
) -> Result<RoundingBound, UnboundedReason> {
    let width = inputs.len() as f64;
    let epsilon = epsilon.enclosure();
    if epsilon.low < MIN_SQRT_ARGUMENT {
        return Err(UnboundedReason::SqrtNearZero);
    }
    let errors: Vec<f64> = inputs.iter().map(|input| input.compute_error_bound()).try_collect()?;
    let largest =
        inputs.iter().zip(&errors).map(|(input, error)| input.absolute_sum + error).fold(0.0, f64::max);
    let centred = RoundingBound::from_input(2.0 * largest, 0.0);
    centred
        .bound_product(centred)
        .bound_repeated_sum(width)
        .bound_sum(RoundingBound::from_stored_real(epsilon.high))
        .compute_error_bound()?;
    let centring = 2.0 * gamma(width + 2.0) * largest + 4.0 * f64::from(f32::MIN_POSITIVE);
    let distance = errors.iter().map(|error| (error + centring).powi(2)).sum::<f64>().sqrt();
    let deviation = (min_deviation / SAFETY_FACTOR - SAFETY_FACTOR * distance / width.sqrt()).max(0.0);
    let output_error = (distance / (deviation * deviation + epsilon.low).sqrt()).min(2.0 * width.sqrt());
    Ok(RoundingBound::from_input(width.sqrt(), output_error).with_extra_roundings(width + 16.0))
}
