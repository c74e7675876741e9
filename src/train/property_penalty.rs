//! The loss term of certified training: a penalty for each cube of each check whose margin is too small.

use dhncheck_train::adam::add_gradient;
use dhncheck_train::penalty::PenaltySchedule;

use super::property_bounds::{PropertyBounds, find_min_margin};
use crate::check::Check;
use crate::error::Result;

/// Up to this `max_degree`, `sum_scale` is 1.
const MAX_UNSCALED_DEGREE: usize = 16;

pub(super) struct PropertyPenalty {
    pub bounds: PropertyBounds,
    /// The factor on the initial weights and on the learning rate of the weights that read a sum. A step in them moves the
    /// bounds in proportion to the degree.
    pub sum_scale: f32,
    /// For each check, the schedule of its cubes.
    schedules: Vec<PenaltySchedule>,
}

pub(super) struct PenaltyEvaluation {
    /// The margin of each check.
    pub margins: Vec<f64>,
    /// Whether every check has its required margin.
    pub is_satisfied: bool,
    /// For each check, the gradient of its penalty.
    gradients: Vec<Vec<Vec<f32>>>,
}

impl PropertyPenalty {
    pub fn new(bounds: PropertyBounds, checks: &[Check]) -> Self {
        let degrees =
            bounds.checks.iter().filter_map(|check| checks[check.check_index].options.bounds.max_degree);
        let sum_scale = MAX_UNSCALED_DEGREE as f32 / degrees.fold(MAX_UNSCALED_DEGREE, usize::max) as f32;
        let schedules = bounds.checks.iter().map(|check| PenaltySchedule::new(check.cube_count)).collect();
        Self { bounds, sum_scale, schedules }
    }

    /// Sets the margin that the check at `check_index` needs, if it has a bound. Returns whether that is an increase.
    pub fn raise_required_margin(&mut self, check_index: usize, margin: f64) -> bool {
        let index = self.bounds.checks.iter().position(|check| check.check_index == check_index);
        match index.map(|index| &mut self.schedules[index].required_margin) {
            Some(required_margin) if margin > *required_margin => {
                *required_margin = margin;
                true
            }
            _ => false,
        }
    }

    /// Evaluates the penalty at `weights`, and adapts its multipliers.
    pub fn evaluate(&mut self, weights: &[Vec<f32>]) -> Result<PenaltyEvaluation> {
        let schedules = &self.schedules;
        let compute_derivatives = |check: usize, margins: &[f64]| {
            margins
                .iter()
                .enumerate()
                .map(|(cube, &margin)| schedules[check].compute_penalty(cube, margin).1)
                .collect()
        };
        let results = self.bounds.differentiate(weights, compute_derivatives)?;
        let mut evaluation =
            PenaltyEvaluation { margins: Vec::new(), is_satisfied: true, gradients: Vec::new() };
        for (schedule, (cube_margins, gradients)) in self.schedules.iter_mut().zip(results) {
            cube_margins.iter().enumerate().for_each(|(cube, &margin)| schedule.update(cube, margin));
            let margin = find_min_margin(&cube_margins);
            evaluation.margins.push(margin);
            evaluation.is_satisfied &= margin > schedule.required_margin;
            evaluation.gradients.push(gradients);
        }
        Ok(evaluation)
    }
}

impl PenaltyEvaluation {
    pub fn add_gradients_to(self, totals: &mut [Vec<f32>]) {
        for gradients in self.gradients {
            totals.iter_mut().zip(gradients).for_each(|(total, gradient)| add_gradient(total, gradient));
        }
    }
}
