//! Projected gradient ascent on the slopes (alpha-CROWN) and multipliers (beta-CROWN) of a batch of objectives.

use std::sync::Arc;

use itertools::Itertools;
use multiversion::multiversion;

use super::backward::Pass;
use super::schedule::Schedule;
use super::{Objective, Tree};
use crate::lanes::{LANE_COUNT, Lanes};

/// The initial step size of a slope.
const SLOPE_STEP_SIZE: f64 = 0.4;
/// The initial step size of a multiplier, in units of the objective's spread over the constraint's spread.
const MULTIPLIER_STEP_SIZE: f64 = 0.1;
/// The ratio of the final step size to the initial one.
const FINAL_STEP_RATIO: f64 = 0.1;
/// The weight of the earlier gradients in their moving average.
const MOMENTUM: f64 = 0.4;

/// The slopes and multipliers of one objective, as a warm start. One that is missing or NaN takes its default.
#[derive(Clone, Debug, Default)]
pub struct Parameters(Arc<[f32]>);

/// The optimised backward pass of one objective, from which splits and cuts are chosen.
pub struct DualSolution {
    /// A rigorous lower bound on the objective.
    pub lower_bound: f64,
    /// For each site, the coefficient of each coordinate; none if the objective does not depend on the site.
    pub coefficients: Vec<Vec<f64>>,
    /// For each site, the coefficients that its parent propagates to its messages, as pairs of a coordinate and a
    /// weight.
    pub message_coefficients: Vec<Vec<(usize, f64)>>,
    /// For each site, the derivative of `lower_bound` with respect to its entry in `site_bounds`.
    pub weights: Vec<f64>,
    /// For each site, the lower bound on the contribution of its subtree.
    pub site_bounds: Vec<f64>,
}

/// The state of the ascent for one parameter.
struct AscentState {
    parameter: usize,
    /// Its initial step size in each lane.
    step_size: Lanes<f32>,
    mean_gradient: Lanes<f32>,
    mean_magnitude: Lanes<f32>,
}

impl Parameters {
    /// Sets the multiplier of the last constraint of `tree`.
    pub fn set_last_multiplier(&mut self, tree: &Tree, multiplier: f32) {
        let mut row = self.0.to_vec();
        row.resize(tree.slope_count + tree.constraints.len() - 1, f32::NAN);
        row.push(multiplier);
        self.0 = row.into();
    }
}

impl Tree {
    /// Rigorous lower bounds on up to [`LANE_COUNT`] objectives. Updates their `parameters`, unless `iteration_count`
    /// is 0.
    pub fn bound_objectives(
        &self,
        objectives: &[Objective],
        parameters: &mut [Parameters],
        iteration_count: usize,
    ) -> Vec<f64> {
        let schedule = Schedule::new(self, objectives, iteration_count > 0);
        let mut batch = self.gather_parameters(&schedule, parameters);
        if iteration_count > 0 {
            batch =
                self.run_gradient_ascent(&schedule, objectives, batch, iteration_count, Lanes::splat(1.0));
            for (lane, parameters) in parameters.iter_mut().enumerate() {
                *parameters = self.extract_parameters(&schedule, &batch, lane);
            }
        }
        self.compute_bounds_in_f64(&schedule, objectives, &batch)[..objectives.len()].to_vec()
    }

    /// Optimises one objective with a different step size in each lane, and keeps the best lane.
    pub fn solve_dual(
        &self,
        objective: &Objective,
        parameters: &mut Parameters,
        iteration_count: usize,
    ) -> DualSolution {
        let objectives = vec![objective.clone(); LANE_COUNT];
        let schedule = Schedule::new(self, &objectives[..1], true);
        let rates = Lanes::from_fn(|lane| 2.0 * 0.75f32.powi(lane as i32));
        let batch = self.gather_parameters(&schedule, &vec![parameters.clone(); LANE_COUNT]);
        let batch = self.run_gradient_ascent(&schedule, &objectives, batch, iteration_count, rates);
        let bounds = self.compute_bounds_in_f64(&schedule, &objectives, &batch);
        let lane =
            bounds.iter().position_max_by(|left, right| left.total_cmp(right)).expect("there are lanes");
        *parameters = self.extract_parameters(&schedule, &batch, lane);

        let mut pass = Pass::new(self, &schedule, &objectives);
        pass.run_backward(&batch);
        let select_lane =
            |column: &[Lanes<f32>]| column.iter().map(|lanes| f64::from(lanes.0[lane])).collect();
        let mut weights = vec![1.0; self.sites.len()];
        for (site, buffers) in pass.sites.iter().enumerate() {
            if let Some((parent, _)) = self.sites[site].parent {
                weights[site] = weights[parent] * f64::from(buffers.weight.0[lane]);
            }
        }
        DualSolution {
            lower_bound: bounds[lane],
            coefficients: pass.sites.iter().map(|buffers| select_lane(&buffers.coefficients)).collect(),
            message_coefficients: (0..self.sites.len())
                .map(|site| pass.list_message_coefficients(site, &batch, lane))
                .collect(),
            site_bounds: pass.sites.iter().map(|buffers| buffers.lower_bounds[lane]).collect(),
            weights,
        }
    }

    /// The pass in `f64`. Clamping makes it sound whatever the search has left in `batch`.
    fn compute_bounds_in_f64(
        &self,
        schedule: &Schedule,
        objectives: &[Objective],
        batch: &[Lanes<f32>],
    ) -> [f64; LANE_COUNT] {
        let get_upper_limit =
            |parameter| if parameter < self.slope_count { 1.0 } else { f64::from(f32::MAX) };
        let batch = batch
            .iter()
            .enumerate()
            .map(|(parameter, lanes)| lanes.cast().clamp(0.0, get_upper_limit(parameter)));
        Pass::<f64>::new(self, schedule, objectives).run_backward(&batch.collect_vec())
    }

    fn iter_defaults(&self, schedule: &Schedule) -> impl Iterator<Item = (usize, f32)> {
        let constraints =
            schedule.sites.iter().filter(|site| site.is_active).flat_map(|site| &site.constraints);
        schedule.slopes.iter().copied().chain(constraints.map(|index| (self.slope_count + index, 0.0)))
    }

    pub(super) fn gather_parameters(&self, schedule: &Schedule, rows: &[Parameters]) -> Vec<Lanes<f32>> {
        let mut batch = vec![Lanes::zero(); self.slope_count + self.constraints.len()];
        for (parameter, default) in self.iter_defaults(schedule) {
            batch[parameter] = Lanes::from_fn(|lane| {
                let stored = rows.get(lane).and_then(|row| row.0.get(parameter));
                stored.copied().filter(|stored| !stored.is_nan()).unwrap_or(default)
            });
        }
        batch
    }

    fn extract_parameters(&self, schedule: &Schedule, batch: &[Lanes<f32>], lane: usize) -> Parameters {
        let mut row = vec![f32::NAN; batch.len()];
        self.iter_defaults(schedule).for_each(|(parameter, _)| row[parameter] = batch[parameter].0[lane]);
        Parameters(row.into())
    }

    /// Estimates the width of the range of the linear function `terms` at `site`.
    fn estimate_spread(&self, site: usize, terms: &[(usize, f64)]) -> f64 {
        let squares =
            terms.iter().map(|&(coordinate, weight)| (weight * self.nodes[site].scales[coordinate]).powi(2));
        squares.sum::<f64>().sqrt()
    }

    /// The parameters with the best bound in each lane, after `iteration_count` steps from `batch`.
    fn run_gradient_ascent(
        &self,
        schedule: &Schedule,
        objectives: &[Objective],
        mut batch: Vec<Lanes<f32>>,
        iteration_count: usize,
        rates: Lanes<f32>,
    ) -> Vec<Lanes<f32>> {
        let spreads = Lanes::from_fn(|lane| {
            objectives
                .get(lane)
                .map_or(0.0, |objective| self.estimate_spread(objective.site, &objective.terms) as f32)
        });
        let create_state = |(parameter, _): (usize, f32)| {
            let step_size = match parameter.checked_sub(self.slope_count) {
                None => Lanes::splat(SLOPE_STEP_SIZE),
                Some(index) => {
                    let (site, constraint) = &self.constraints[index];
                    let scale = MULTIPLIER_STEP_SIZE / self.estimate_spread(*site, &constraint.terms);
                    (spreads * Lanes::splat(scale)).clamp(0.0, 1e20)
                }
            };
            AscentState {
                parameter,
                step_size: step_size * rates,
                mean_gradient: Lanes::zero(),
                mean_magnitude: Lanes::zero(),
            }
        };
        let mut states = self.iter_defaults(schedule).map(create_state).collect_vec();
        if states.is_empty() {
            return batch;
        }
        let mut pass = Pass::new(self, schedule, objectives);
        let mut best = batch.clone();
        let mut best_bounds = [f64::NEG_INFINITY; LANE_COUNT];
        let mut gradients = vec![Lanes::zero(); batch.len()];
        for iteration in 0..=iteration_count {
            let bounds = pass.run_backward(&batch);
            let is_better = Lanes::from_fn(|lane| f32::from(bounds[lane] > best_bounds[lane]));
            best_bounds.iter_mut().zip(bounds).for_each(|(best, bound)| *best = best.max(bound));
            if iteration < iteration_count {
                pass.run_forward(&batch, &mut gradients);
            }
            let rate = FINAL_STEP_RATIO.powf(iteration as f64 / iteration_count as f64);
            step_parameters(
                &mut states,
                &gradients,
                &mut batch,
                &mut best,
                is_better,
                rate,
                self.slope_count,
            );
        }
        best
    }
}

/// Copies `batch` to `best` in the lanes where `is_better` is 1, and then moves it along the normalised gradients.
#[multiversion(targets("x86_64+avx2+fma"))]
fn step_parameters(
    states: &mut [AscentState],
    gradients: &[Lanes<f32>],
    batch: &mut [Lanes<f32>],
    best: &mut [Lanes<f32>],
    is_better: Lanes<f32>,
    rate: f64,
    slope_count: usize,
) {
    let momentum = Lanes::splat(MOMENTUM);
    for AscentState { parameter, step_size, mean_gradient, mean_magnitude } in states {
        let value = batch[*parameter];
        let gradient = gradients[*parameter];
        best[*parameter] = is_better.select_by_sign(value, best[*parameter]);
        *mean_gradient = mean_gradient.mul_add(momentum, gradient);
        *mean_magnitude = mean_magnitude.mul_add(momentum, gradient.abs());
        let direction = Lanes::from_fn(|lane| mean_gradient.0[lane] / (mean_magnitude.0[lane] + 1e-30));
        let upper_limit = if *parameter < slope_count { 1.0 } else { 1e20 };
        batch[*parameter] =
            (direction * *step_size).mul_add(Lanes::splat(rate), value).clamp(0.0, upper_limit);
    }
}
