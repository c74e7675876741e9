//! Projected gradient steps on the unknowns of a circuit, from a random start in each lane.

use dhncheck_bounds::lanes::{LANE_COUNT, Lanes, Scalar};
use dhncheck_bounds::program::Input;
use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::number::Interval;
use fastrand::Rng;
use itertools::{Itertools, izip};

use super::circuit::Circuit;
use super::evaluation::Evaluation;
use super::inputs::{Inputs, OneHotIndices};

/// The cost of one step for each coordinate of the circuit.
const TICKS_PER_COORDINATE: u64 = 2;
/// The first step size, as a fraction of each range, in a descent of [`REFERENCE_STEP_COUNT`] steps. Shorter descents
/// take larger steps.
const INITIAL_STEP_SIZE: f64 = 0.2;
const REFERENCE_STEP_COUNT: f64 = 60.0;
/// The weight of a violated side constraint relative to a trained margin.
const SIDE_CONSTRAINT_WEIGHT: f64 = 1e9;
/// The number of final Polyak steps, in `f32` and in `f64`. They converge to narrow feasible regions.
const F32_POLYAK_STEP_COUNT: usize = 3;
const F64_POLYAK_STEP_COUNT: usize = 14;
/// The length of a Polyak step as a multiple of the distance to the linearised boundary.
const POLYAK_OVERSHOOT: f64 = 1.05;

/// The best point of a descent. Its labels are 0 or 1.
pub struct Candidate {
    pub point: Vec<f64>,
    /// Whether every margin is satisfied in floating-point arithmetic.
    pub is_feasible: bool,
    /// The score if there is one, and otherwise the minimum trained margin.
    pub fitness: f64,
}

/// Ends at the first feasible point, unless there is a score to maximise.
pub fn run_descent<F: Scalar>(
    circuit: &Circuit,
    step_count: usize,
    rng: &mut Rng,
    budget: &Budget,
) -> Result<Option<Candidate>, AbortReason> {
    let sample_range =
        |range: &Interval| Lanes::from_fn(|_| F::from_f64(range.low + range.width() * rng.f64()));
    let points = circuit.inputs.ranges.values().map(sample_range).collect();
    let mut descent = Descent::<F> {
        circuit,
        evaluation: Evaluation::new(circuit),
        points,
        are_labels_rounded: false,
        best: None,
    };
    descent.project_onto_simplices();
    let initial_size = INITIAL_STEP_SIZE * (REFERENCE_STEP_COUNT / step_count as f64).max(1.0).sqrt();
    let polyak_step_count = if F::IS_RIGOROUS { F64_POLYAK_STEP_COUNT } else { F32_POLYAK_STEP_COUNT };
    for step in 0..step_count + polyak_step_count {
        budget.charge(circuit.coordinate_count as u64 * TICKS_PER_COORDINATE)?;
        if step == step_count * 2 / 3 {
            descent.round_labels();
        }
        descent.evaluation.evaluate_nodes(&descent.points);
        if descent.are_labels_rounded {
            descent.record_best();
            let is_feasible = descent.best.as_ref().is_some_and(|best| best.is_feasible);
            if is_feasible && (descent.circuit.score.is_none() || step >= step_count) {
                break;
            }
        }
        if step < step_count {
            descent.take_sign_step(initial_size * (1.0 - step as f64 / step_count as f64).powi(2));
        } else {
            descent.take_polyak_step();
        }
    }
    Ok(descent.best)
}

struct Descent<'a, F> {
    circuit: &'a Circuit,
    evaluation: Evaluation<'a, F>,
    /// One element for each unknown.
    points: Vec<Lanes<F>>,
    are_labels_rounded: bool,
    best: Option<Candidate>,
}

impl<F: Scalar> Descent<'_, F> {
    /// For each margin, 1 in the lanes where it is violated and 0 in the others.
    fn list_violations(&self) -> Vec<Lanes<F>> {
        let margins = self.circuit.margins.iter();
        margins
            .map(|margin| {
                self.evaluation.get_margin(margin).map(|value| {
                    if value > F::zero() || value == F::zero() && !margin.is_strict {
                        F::zero()
                    } else {
                        F::one()
                    }
                })
            })
            .collect()
    }

    fn record_best(&mut self) {
        let circuit = self.circuit;
        let violations = self.list_violations();
        for lane in 0..LANE_COUNT {
            let is_feasible = violations.iter().all(|violation| violation.0[lane] == F::zero());
            let margins = circuit
                .margins
                .iter()
                .zip(&violations)
                .filter(|(margin, violation)| margin.is_trained || violation.0[lane] > F::zero());
            let min_margin = margins
                .map(|(margin, _)| self.evaluation.get_margin(margin).0[lane].into_f64())
                .fold(f64::INFINITY, f64::min);
            let fitness = circuit
                .score
                .as_ref()
                .map_or(min_margin, |score| self.evaluation.get_margin(score).0[lane].into_f64());
            if self.best.as_ref().is_none_or(|best| (is_feasible, fitness) > (best.is_feasible, best.fitness))
            {
                self.best = Some(Candidate {
                    point: self.points.iter().map(|point| point.0[lane].into_f64()).collect(),
                    is_feasible,
                    fitness,
                });
            }
        }
    }

    /// Returns the width of each unknown's range, or 0 for an unknown that is fixed.
    fn list_step_widths(&self) -> Vec<f64> {
        let is_fixed = |input| self.are_labels_rounded && matches!(input, Input::Label(_));
        self.circuit
            .inputs
            .ranges
            .iter()
            .map(|(&(_, input), range)| if is_fixed(input) { 0.0 } else { range.width() })
            .collect()
    }

    /// Moves each unknown by `size` times its width. A one-hot group takes a Frank-Wolfe step instead.
    fn take_sign_step(&mut self, size: f64) {
        let Circuit { margins, score, .. } = self.circuit;
        // A single trained margin is increased even when satisfied, so that it still holds after labels are rounded.
        let is_sole_objective =
            score.is_none() && margins.iter().filter(|margin| margin.is_trained).count() == 1;
        let weights =
            margins.iter().zip(self.list_violations()).map(|(margin, violation)| match margin.is_trained {
                true if is_sole_objective => Lanes::splat(1.0),
                true if score.is_none() => violation,
                _ => violation * Lanes::splat(SIDE_CONSTRAINT_WEIGHT),
            });
        let gradients = self.evaluation.compute_gradients(&weights.chain([Lanes::splat(1.0)]).collect_vec());
        let mut widths = self.list_step_widths();
        let Inputs { ranges, one_hot_groups } = &self.circuit.inputs;
        for group in one_hot_groups.iter().filter(|_| !self.are_labels_rounded) {
            move_to_best_vertex(group, &mut self.points, &gradients, 0.0, size.min(1.0));
            group.indices.iter().for_each(|&index| widths[index] = 0.0);
        }
        for (point, gradient, width, range) in izip!(&mut self.points, gradients, widths, ranges.values()) {
            let step = gradient.select_by_sign(Lanes::splat(size * width), Lanes::splat(-size * width));
            *point =
                (*point + gradient.abs().select_by_sign(step, Lanes::zero())).clamp(range.low, range.high);
        }
    }

    /// Moves the features to where the sum of the violated margins would be just above zero if it were linear.
    fn take_polyak_step(&mut self) {
        let violations = self.list_violations();
        let mut shortfall = Lanes::zero();
        let mut squares = Lanes([F::min_positive_value(); _]);
        for (margin, &violation) in self.circuit.margins.iter().zip(&violations) {
            shortfall = shortfall - self.evaluation.get_margin(margin) * violation;
        }
        let mut directions = self.evaluation.compute_gradients(&violations);
        let widths = self.list_step_widths();
        let ranges = self.circuit.inputs.ranges.values();
        for (direction, point, width, range) in izip!(&mut directions, &self.points, widths, ranges.clone()) {
            let distance_to_bound =
                direction.select_by_sign(Lanes::splat(range.high) - *point, *point - Lanes::splat(range.low));
            let scaled = distance_to_bound.select_by_sign(*direction * Lanes::splat(width), Lanes::zero());
            (squares, *direction) = (squares + scaled * scaled, scaled * Lanes::splat(width));
        }
        let length = (Lanes::from_fn(|lane| shortfall.0[lane] / squares.0[lane])
            * Lanes::splat(POLYAK_OVERSHOOT))
        .clamp(0.0, f32::MAX.into());
        for (point, direction, range) in izip!(&mut self.points, directions, ranges) {
            *point = (*point + direction * length).clamp(range.low, range.high);
        }
    }

    fn project_onto_simplices(&mut self) {
        let preferences = self.points.clone();
        for group in &self.circuit.inputs.one_hot_groups {
            move_to_best_vertex(group, &mut self.points, &preferences, 0.5, 1.0);
        }
    }

    fn round_labels(&mut self) {
        self.project_onto_simplices();
        for (point, (_, input)) in self.points.iter_mut().zip(self.circuit.inputs.ranges.keys()) {
            if let Input::Label(_) = input {
                *point = point.map(F::round);
            }
        }
        self.are_labels_rounded = true;
    }
}

/// Moves the labels of `group` by `share` of the way to the vertex with the highest of `preferences`.
///
/// Unless the group is exhaustive, that is the vertex of all zeros where no preference is above `threshold`.
fn move_to_best_vertex<F: Scalar>(
    group: &OneHotIndices,
    points: &mut [Lanes<F>],
    preferences: &[Lanes<F>],
    threshold: f64,
    share: f64,
) {
    for lane in 0..LANE_COUNT {
        let get_preference = |index: usize| preferences[index].0[lane].into_f64();
        let best = group
            .indices
            .iter()
            .max_by(|&&left, &&right| get_preference(left).total_cmp(&get_preference(right)));
        let best = best.filter(|&&index| group.is_exhaustive || get_preference(index) > threshold);
        for index in &group.indices {
            let point = &mut points[*index].0[lane];
            *point = F::from_f64((1.0 - share) * point.into_f64() + share * f64::from(best == Some(index)));
        }
    }
}
