//! The relaxation of each step, and the rounding error of passing a coefficient through it.
//!
//! A pass replaces `c * coordinate` by products of `c` with weights, slopes and intercepts, and adds those to other
//! coefficients and to a constant. Its rounding error is therefore at most `|c| * rounding_factor * mass`, where the
//! **mass** is the sum of the absolute values of all those terms at the largest magnitude of each operand.

use std::sync::Arc;

use dhncheck_core::number::Interval;

use super::NodeBounds;
use crate::program::{Affine, Operation, Step};
use crate::rules::rounding::compute_rounding_factor;
use crate::rules::{Plane, Relaxation, layer_norm};

/// A pass gives no bound if a coordinate of a larger mass has a coefficient other than 0.
const MAX_MASS: f64 = 1e30;
/// Constraints and objectives add at most this many terms to the sums of one site.
pub(super) const MAX_CONSTRAINT_COUNT: usize = 4_096;

/// Clamps `number` to a finite range, so that its product with a coefficient of 0 is 0 and not NaN.
#[inline(always)]
pub(super) fn clamp_to_finite(number: f64) -> f64 {
    number.clamp(-2.0 * MAX_MASS, 2.0 * MAX_MASS)
}

fn limit_mass(mass: f64) -> f64 {
    if mass <= MAX_MASS { mass } else { f64::INFINITY }
}

/// `|weight| * magnitude`, which is 0 for a weight of 0 even if the magnitude is infinite.
fn multiply_magnitude(weight: f64, magnitude: f64) -> f64 {
    if weight == 0.0 { 0.0 } else { weight.abs() * magnitude }
}

impl NodeBounds {
    /// The largest absolute value of the coordinate; infinite above [`MAX_MASS`].
    pub(super) fn get_magnitude(&self, coordinate: usize) -> f64 {
        limit_mass(self.ranges[coordinate].magnitude())
    }

    /// Sets the rounding errors of the inputs and of the groups' outputs.
    pub(super) fn initialise_rounding_errors(&mut self) {
        let program = Arc::clone(&self.program);
        self.rounding_factor = 2.0 * compute_rounding_factor(program.term_count + 2 * MAX_CONSTRAINT_COUNT);
        for &input in program.inputs.values() {
            self.rounding_errors[input] = 3.0 * self.rounding_factor * self.get_magnitude(input);
        }
        // The range of an output under `Max` contains its range if there is a match.
        for &output in program.groups.iter().flat_map(|group| &group.outputs) {
            self.rounding_errors[output] = 2.0 * self.rounding_factor * self.get_magnitude(output);
        }
    }

    pub(super) fn relax_step(&mut self, step: &Step) {
        if let Operation::Affine(affine) = &step.operation {
            let errors = self.compute_affine_errors(affine);
            self.rounding_errors[step.outputs.clone()].copy_from_slice(&errors);
            return;
        }
        for (offset, output) in step.outputs.clone().enumerate() {
            let operands = step.get_operands(offset).expect("the step is not affine");
            let is_unchanged =
                |coordinate: usize| self.previous_ranges.get(coordinate) == Some(&self.ranges[coordinate]);
            if operands.into_iter().all(is_unchanged) && is_unchanged(output) {
                continue;
            }
            let ranges = operands.map(|operand| self.ranges[operand]);
            let mut relaxation = if operands.iter().any(|&operand| self.get_magnitude(operand).is_infinite())
            {
                Relaxation::from_output_range(self.ranges[output])
            } else {
                step.operation.compute_relaxation(ranges, self.ranges[output])
            };
            let compute_mass = |plane: &Plane| {
                let terms = plane.slopes.iter().zip(operands);
                let linear_mass: f64 = terms
                    .map(|(&slope, operand)| multiply_magnitude(slope, self.get_magnitude(operand)))
                    .sum();
                linear_mass + plane.intercept.abs()
            };
            let mut mass: f64 = relaxation.iter_planes().map(compute_mass).sum();
            if let Operation::Ball(_) = step.operation {
                let radius = layer_norm::compute_radius(step.outputs.len());
                // Passing through is the better start only while the operand's range is narrow.
                relaxation.default_alpha = f32::from(ranges[0].width() < 1.0);
                mass = 4.0 * radius + self.get_magnitude(operands[0]);
            }
            for plane in relaxation.lower.iter_mut().chain(&mut relaxation.upper) {
                *plane = Plane {
                    slopes: plane.slopes.map(clamp_to_finite),
                    intercept: clamp_to_finite(plane.intercept),
                };
            }
            let has_saturated_slope =
                relaxation.iter_planes().flat_map(|plane| plane.slopes).any(|slope| slope.abs() > MAX_MASS);
            self.rounding_errors[output] =
                if has_saturated_slope { f64::INFINITY } else { self.rounding_factor * limit_mass(mass) };
            self.relaxations[step.first_relaxation + offset] = relaxation;
        }
    }

    /// The error also covers the distance from each constant to its float approximation.
    fn compute_affine_errors(&self, affine: &Affine) -> Vec<f64> {
        let compute_error = |range: Interval, magnitude: f64| {
            multiply_magnitude(self.rounding_factor * range.magnitude() + 2.0 * range.width(), magnitude)
        };
        let mut errors: Vec<_> = affine.bias.iter().map(|bias| compute_error(bias.range, 1.0)).collect();
        for entry in &affine.sparse {
            let magnitude = self.get_magnitude(entry.input);
            // The product above must not lose a tiny weight on an unbounded operand.
            let error = if magnitude.is_finite() {
                compute_error(entry.weight.range, magnitude)
            } else {
                f64::INFINITY
            };
            errors[entry.output] += error;
        }
        for (matrix, start) in &affine.dense {
            let magnitudes: Vec<_> = (*start..start + matrix.tensor.column_count())
                .map(|input| self.get_magnitude(input))
                .collect();
            let factor =
                if matrix.tensor.has_safe_magnitudes() { self.rounding_factor } else { f64::INFINITY };
            let masses = matrix.tensor.multiply_magnitudes(&magnitudes);
            errors.iter_mut().zip(masses).for_each(|(error, mass)| *error += factor * mass);
        }
        errors.into_iter().map(|error| if error.is_nan() { f64::INFINITY } else { error }).collect()
    }
}
