//! The relaxations of products, activations, comparisons and conjunctions.

use dhncheck_bounds::rules::{self, Plane, activation, product};
use dhncheck_core::number::{Interval, Number};
use dhncheck_core::term::Activation;

use super::form::{Coefficients, LinearForm, ONE, ZERO};
use super::operands::{Operands, Relaxation};
use crate::circuit::Operation;

/// On a range that is narrower than this, relative to its magnitude, an activation is linearised by its derivative.
const MAX_TANGENT_WIDTH: f64 = 1e-7;

/// Relaxes the node of `operands`, whose own `ranges` are known. The residual has no symbols.
pub fn relax_pointwise(operands: &Operands, ranges: &[Interval]) -> Relaxation {
    let mut residual = LinearForm::zero(ranges.len(), Vec::new());
    let slopes = match &operands.node.operation {
        Operation::Product => relax_product(operands, residual.intercepts_mut()),
        Operation::Activation(function) => {
            let is_relu = matches!(&**function, Activation::Leaky(slope) if slope.rational().is_zero());
            let relax_coordinate = |(&range, intercept)| match is_relu {
                true => relax_relu(range, intercept),
                false => relax_activation(function, range, intercept),
            };
            operands.get_ranges(0).iter().zip(residual.intercepts_mut()).map(relax_coordinate).collect()
        }
        Operation::Positive => {
            let is_true = operands.get_form(0).intercepts()[0].to_approximate_f64() > 0.0;
            let rules::Relaxation { lower, upper, .. } =
                activation::relax_step(operands.get_ranges(0)[0], ranges[0]);
            let planes = [lower[usize::from(is_true)], upper[usize::from(!is_true)]];
            vec![split_planes(planes, &mut residual.intercepts_mut()[0])]
        }
        Operation::And(_) => relax_conjunction(operands, &mut residual.intercepts_mut()[0]),
        _ => unreachable!("the operation is not pointwise"),
    };
    Relaxation { slopes, residual }
}

/// Stores the intercepts of a lower and an upper line, and returns their slopes.
fn split_planes([lower, upper]: [Plane; 2], intercept: &mut Coefficients) -> Coefficients {
    *intercept = Interval { low: lower.intercept, high: upper.intercept };
    Interval { low: lower.slopes[0], high: upper.slopes[0] }
}

/// The tangent plane at the centre of the box.
fn relax_product(operands: &Operands, intercepts: &mut [Coefficients]) -> Vec<Coefficients> {
    let [left, right] = [0, 1].map(|index| operands.get_ranges(index));
    for ((intercept, &x), &y) in intercepts.iter_mut().zip(left).zip(right) {
        *intercept = product::compute_residual([x, y], [y, x].map(|range| range.to_approximate_f64()));
    }
    right.iter().chain(left).map(|range| Interval::point(range.to_approximate_f64())).collect()
}

fn relax_activation(function: &Activation, range: Interval, intercept: &mut Coefficients) -> Coefficients {
    if range.width() < MAX_TANGENT_WIDTH * (1.0 + range.magnitude()) {
        let mut slope = [1.0];
        activation::scale_by_slopes(function, &mut slope, &[range.to_approximate_f64()]);
        let slope = Interval::point(if slope[0].is_finite() { slope[0] } else { 0.0 });
        *intercept = function.apply(&range).add_number(&range.mul_number(&slope).negated());
        return slope;
    }
    let rules::Relaxation { lower, upper, default_alpha } = activation::relax_activation(function, range);
    let alpha = f64::from(default_alpha);
    let interpolate = |[first, second]: [Plane; 2]| {
        let mix = |from: f64, to: f64| (1.0 - alpha) * from + alpha * to;
        Plane::from_line(mix(first.slopes[0], second.slopes[0]), mix(first.intercept, second.intercept))
    };
    split_planes([lower, upper].map(interpolate), intercept)
}

/// The triangle relaxation, rounded to nearest. It is far cheaper than the general rule.
fn relax_relu(range: Interval, intercept: &mut Coefficients) -> Coefficients {
    if range.high <= 0.0 || range.low >= 0.0 {
        return if range.high <= 0.0 { ZERO } else { ONE };
    }
    let upper_slope = range.high / range.width();
    intercept.high = -upper_slope * range.low;
    Interval { low: f64::from(range.high > -range.low), high: upper_slope }
}

/// A conjunction is at most any one conjunct, and at least their sum minus their number plus 1.
fn relax_conjunction(operands: &Operands, intercept: &mut Coefficients) -> Vec<Coefficients> {
    let conjuncts: Vec<_> = operands.node.iter_conjuncts().collect();
    let false_conjunct = conjuncts
        .iter()
        .position(|conjunct| operands.bounds[conjunct.node].is_true_at_reference() == conjunct.is_negated);
    // The value of a conjunct is `offset + sign * operand`.
    let get_sign_and_offset =
        |index: usize| if conjuncts[index].is_negated { (-1.0, 1.0) } else { (1.0, 0.0) };
    let mut slopes = vec![ZERO; conjuncts.len()];
    if let Some(index) = false_conjunct {
        (slopes[index].high, intercept.high) = get_sign_and_offset(index);
        return slopes;
    }
    *intercept = ONE;
    for (index, slope) in slopes.iter_mut().enumerate() {
        let (sign, offset) = get_sign_and_offset(index);
        slope.low = sign;
        intercept.low += offset - 1.0;
    }
    slopes
}
