//! A gradient-guided search for a witness: greedy flips of choices, and signed gradient steps on the inputs.

use dhncheck_core::budget::AbortReason;
use dhncheck_core::number::{Interval, Number};
use fastrand::Rng;
use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::candidate::{CandidateChecker, Conclusion, Point};
use super::flips::Gradient;
use crate::bounds::{BackwardPass, CircuitBounds};
use crate::circuit::{ChoiceId, Literal, NodeId, Operation};
use crate::edits::Choice;

const MAX_STEP_COUNT: usize = 64;
/// The number of flips with the largest estimated gains that one step evaluates.
const FLIPS_PER_STEP: usize = 6;
/// The step sizes for the inputs, as fractions of their ranges.
const STEP_SIZES: [f64; 3] = [1.0, 0.25, 0.05];
/// A step must reduce the violation by at least this fraction.
const MIN_IMPROVEMENT: f64 = 1e-4;
/// The maximum number of choices that a restart tries to make at random.
const MAX_RANDOM_CHOICES: usize = 24;
/// Without inputs, one restart in this many is from a random point.
const RANDOM_RESTART_PERIOD: usize = 8;

/// How far a point is from satisfying a literal.
#[derive(Clone, Copy, Default)]
pub struct Violation {
    pub distance: f64,
    /// The number to raise, with a sign, in order to reduce `distance`.
    objective: Option<(NodeId, f64)>,
}

/// The violation of `literal` at the point of `bounds`: a sum over conjuncts, and a minimum over disjuncts.
pub fn measure_violation(
    bounds: &CircuitBounds,
    literal: Literal,
    cache: &mut FxHashMap<Literal, Violation>,
) -> Violation {
    if bounds.get_truth(literal) != Some(false) {
        return Violation::default();
    }
    if let Some(&cached) = cache.get(&literal) {
        return cached;
    }
    let node = &bounds.circuit.nodes[literal.node];
    let sign = if literal.is_negated { -1.0 } else { 1.0 };
    let violation = match node.operation {
        Operation::Positive => {
            let distance = bounds.get_ranges(node.operands[0])[0].to_approximate_f64().abs() + f64::EPSILON;
            Violation { distance, objective: Some((node.operands[0], sign)) }
        }
        Operation::And(_) => {
            let parts = node
                .iter_conjuncts()
                .map(|part| measure_violation(bounds, part.with_polarity(!literal.is_negated), cache));
            let parts = parts.sorted_by(|a, b| a.distance.total_cmp(&b.distance)).collect_vec();
            match literal.is_negated {
                true => parts[0],
                false => Violation {
                    distance: parts.iter().map(|part| part.distance).sum(),
                    ..parts[parts.len() - 1]
                },
            }
        }
        _ => Violation { distance: 1.0, objective: Some((literal.node, sign)) },
    };
    cache.insert(literal, violation);
    violation
}

pub struct Attack {
    rng: Rng,
    backward: BackwardPass,
    restart_count: usize,
    /// The choices that no restart has begun with, by ascending estimated gain on the data.
    untried_choices: Vec<ChoiceId>,
}

impl Attack {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            backward: BackwardPass::default(),
            restart_count: 0,
            untried_choices: Vec::new(),
        }
    }

    /// Descends from a new starting point to a local minimum of the violation.
    pub fn run_restart(&mut self, checker: &mut CandidateChecker) -> Result<Option<Conclusion>, AbortReason> {
        let mut point = self.select_start(checker);
        self.restart_count += 1;
        for step in 0..MAX_STEP_COUNT {
            let violation = evaluate_violation(checker, &point)?;
            let Some(objective) = violation.objective else { return checker.try_evaluated_point(&point) };
            if !has_moves_left(checker, &point) {
                break;
            }
            let gradient =
                Gradient::compute(&mut checker.point_bounds, &mut self.backward, objective, checker.budget)?;
            if self.restart_count == 1 && step == 0 {
                let gains = &gradient.flip_gains;
                self.untried_choices =
                    (0..gains.len()).sorted_by(|&a, &b| gains[a].total_cmp(&gains[b])).collect();
            }
            let mut best = (violation.distance * (1.0 - MIN_IMPROVEMENT), None);
            for neighbour in list_neighbours(checker, &point, &gradient) {
                let distance = evaluate_violation(checker, &neighbour)?.distance;
                if distance < best.0 {
                    best = (distance, Some(neighbour));
                }
                if distance == 0.0 {
                    break;
                }
            }
            let Some(improved) = best.1 else { break };
            point = improved;
        }
        Ok(None)
    }

    /// The data at first. Then, in turn, the data with the best untried choice made, and a random point.
    fn select_start(&mut self, checker: &CandidateChecker) -> Point {
        let inputs = checker.original_inputs.clone();
        let random_period = if inputs.is_empty() { RANDOM_RESTART_PERIOD } else { 2 };
        if self.restart_count == 0 {
            Point { made_choices: Vec::new(), inputs }
        } else if !self.restart_count.is_multiple_of(random_period)
            && let Some(choice) = self.untried_choices.pop()
        {
            Point { made_choices: checker.complete_choices(&[choice]).unwrap_or_default(), inputs }
        } else {
            self.sample_point(checker)
        }
    }

    fn sample_point(&mut self, checker: &CandidateChecker) -> Point {
        let circuit = checker.circuit;
        let mut made_choices = Vec::new();
        let max_edits = checker.problem.domain.perturbation.max_edits;
        let free_choice_count = circuit.choices.keys().filter(|choice| !choice.is_edit()).count();
        let max_count =
            max_edits.saturating_add(free_choice_count).min(circuit.choices.len()).min(MAX_RANDOM_CHOICES);
        for _ in 0..self.rng.usize(..=max_count) {
            let extended = [&made_choices[..], &[self.rng.usize(..circuit.choices.len())]].concat();
            made_choices = checker.complete_choices(&extended).unwrap_or(made_choices);
        }
        let sample_input = |range: &Interval| match self.rng.u8(..3) {
            0 => range.low,
            1 => range.high,
            _ => range.low + self.rng.f64() * range.width(),
        };
        Point { made_choices, inputs: circuit.input_ranges.iter().map(sample_input).collect() }
    }
}

/// Whether an input can move, or a further choice be made.
fn has_moves_left(checker: &CandidateChecker, point: &Point) -> bool {
    !point.inputs.is_empty()
        || point.made_choices.len() < checker.problem.domain.perturbation.max_edits
        || !checker.circuit.choices.keys().all(Choice::is_edit)
}

fn evaluate_violation(checker: &mut CandidateChecker, point: &Point) -> Result<Violation, AbortReason> {
    checker.evaluate_point(point)?;
    Ok(measure_violation(&checker.point_bounds, checker.goal, &mut FxHashMap::default()))
}

/// Flips every auxiliary fact with a positive gain. No budget limits those, and a mean over a table needs many of them.
fn flip_auxiliary_facts(checker: &CandidateChecker, point: &Point, gradient: &Gradient) -> Option<Point> {
    let is_flipped = |&id: &usize| {
        gradient.flip_gains[id] > 0.0 && matches!(checker.circuit.get_choice(id), Choice::AuxiliaryFact(_))
    };
    let mut choices: FixedBitSet = (0..checker.circuit.choices.len()).filter(is_flipped).collect();
    if choices.is_clear() {
        return None;
    }
    choices.symmetric_difference_with(&point.made_choices.iter().copied().collect());
    Some(Point {
        made_choices: checker.complete_choices(&choices.ones().collect_vec())?,
        inputs: point.inputs.clone(),
    })
}

/// The points that one step on the inputs, or one step of flips, leads to.
fn list_neighbours(checker: &CandidateChecker, point: &Point, gradient: &Gradient) -> Vec<Point> {
    let circuit = checker.circuit;
    let mut neighbours = Vec::new();
    for step_size in STEP_SIZES {
        let mut inputs = point.inputs.clone();
        for ((input, slope), range) in
            inputs.iter_mut().zip(&gradient.input_slopes).zip(&circuit.input_ranges)
        {
            if slope.abs() > 0.0 {
                *input = (*input + step_size * range.width().copysign(*slope)).clamp(range.low, range.high);
            }
        }
        if inputs != point.inputs && neighbours.last().is_none_or(|last: &Point| last.inputs != inputs) {
            neighbours.push(Point { inputs, made_choices: point.made_choices.clone() });
        }
    }
    neighbours.extend(flip_auxiliary_facts(checker, point, gradient));
    let edit_count = point.made_choices.iter().filter(|&&id| circuit.get_choice(id).is_edit()).count();
    let has_edits_left = edit_count < checker.problem.domain.perturbation.max_edits;
    let is_promising = |&id: &usize| {
        gradient.flip_gains[id] > 0.0
            && (has_edits_left || !circuit.get_choice(id).is_edit() || point.made_choices.contains(&id))
    };
    let flip_choice = |flipped: usize| {
        let mut choices = point.made_choices.clone();
        choices.retain(|&id| id != flipped && !circuit.choices[id].required.contains(&flipped));
        choices.extend((choices.len() == point.made_choices.len()).then_some(flipped));
        Some(Point { made_choices: checker.complete_choices(&choices)?, inputs: point.inputs.clone() })
    };
    let flips = (0..circuit.choices.len()).filter(is_promising);
    let flips = flips
        .k_largest_by(8 * FLIPS_PER_STEP, |&a, &b| gradient.flip_gains[a].total_cmp(&gradient.flip_gains[b]));
    neighbours.extend(flips.filter_map(flip_choice).take(FLIPS_PER_STEP));
    neighbours
}
