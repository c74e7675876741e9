//! The accumulated derivatives of the objective with respect to ranges and parameters.

use crate::program::Step;
use crate::tree::{Class, NodeBounds, Target};

/// A backward pass counts as the origin of an endpoint if it improves on the interval rule by this relative amount.
const MIN_RELATIVE_IMPROVEMENT: f64 = 1e-6;

pub(super) struct Adjoints {
    /// For each class and coordinate, the derivatives with respect to the lower and the upper endpoint.
    endpoints: Vec<Vec<[f64; 2]>>,
    parameter_gradients: Vec<Vec<f32>>,
}

impl Adjoints {
    pub fn new(classes: &[Class], parameter_count: usize) -> Self {
        Self {
            endpoints: classes.iter().map(|class| vec![[0.0; 2]; class.bounds.ranges.len()]).collect(),
            parameter_gradients: vec![Vec::new(); parameter_count],
        }
    }

    /// The derivatives with respect to the lower and the upper endpoint.
    pub fn get_endpoints(&self, class: usize, coordinate: usize) -> [f64; 2] {
        self.endpoints[class][coordinate]
    }

    #[inline]
    pub fn add_to_endpoint(&mut self, class: usize, coordinate: usize, is_upper: bool, derivative: f64) {
        self.endpoints[class][coordinate][usize::from(is_upper)] += derivative;
    }

    /// The gradient of `parameter`, which has `entry_count` entries.
    pub fn get_parameter_gradient(&mut self, parameter: usize, entry_count: usize) -> &mut [f32] {
        self.parameter_gradients[parameter].resize(entry_count, 0.0);
        &mut self.parameter_gradients[parameter]
    }

    /// Removes and returns the nonzero derivatives of the outputs of `step` whose endpoints come from a backward pass.
    pub fn take_tightened_endpoints(
        &mut self,
        class: usize,
        node: &NodeBounds,
        step: &Step,
    ) -> Vec<(Target, f64)> {
        let mut seeds = Vec::new();
        if self.endpoints[class][step.outputs.clone()].iter().all(|&derivatives| derivatives == [0.0; 2]) {
            return seeds;
        }
        for (coordinate, interval_range) in step.outputs.clone().zip(node.compute_step_ranges(step)) {
            let range = node.ranges[coordinate];
            let tolerance = MIN_RELATIVE_IMPROVEMENT * range.width();
            let improvements = [range.low - interval_range.low, interval_range.high - range.high];
            for (target, improvement) in
                Target::list_both_endpoints(0, coordinate).into_iter().zip(improvements)
            {
                let derivative = &mut self.endpoints[class][coordinate][usize::from(target.is_upper)];
                if *derivative != 0.0 && improvement > tolerance {
                    seeds.push((target, std::mem::take(derivative)));
                }
            }
        }
        // Lanes of one sign have more zero coefficients in common, which the matrix products skip.
        seeds.sort_by_key(|(target, _)| target.is_upper);
        seeds
    }

    pub fn into_parameter_gradients(self) -> Vec<Vec<f32>> {
        self.parameter_gradients
    }
}
