//! The derivatives of the interval rules.

use dhncheck_core::number::Interval;
use dhncheck_core::term::AggregateOp;
use itertools::Itertools;

use super::adjoints::Adjoints;
use crate::matrix::Matrix;
use crate::program::{Affine, Operation, Step};
use crate::rules::aggregate::bound_linear_aggregate;
use crate::tree::relaxations::clamp_to_finite;
use crate::tree::{Class, NodeBounds};

/// The relative step of a finite difference.
const RELATIVE_STEP: f64 = 1e-6;

/// Moves one endpoint of `range` outward by a small step. Returns the new range and the signed step.
pub(super) fn perturb_endpoint(range: Interval, is_upper: bool) -> (Interval, f64) {
    let step = RELATIVE_STEP * (1.0 + range.magnitude());
    if is_upper {
        (Interval { high: range.high + step, ..range }, step)
    } else {
        (Interval { low: range.low - step, ..range }, -step)
    }
}

/// Propagates the adjoints of the outputs of `step` to its operands and parameters.
pub(super) fn backpropagate_step(
    class: usize,
    node: &NodeBounds,
    step: &Step,
    leak: f64,
    adjoints: &mut Adjoints,
) {
    let output_adjoints =
        step.outputs.clone().map(|output| adjoints.get_endpoints(class, output)).collect_vec();
    if let Operation::Affine(affine) = &step.operation {
        return backpropagate_affine(class, node, affine, &output_adjoints, adjoints);
    }
    let width = step.outputs.len();
    for (offset, [low_adjoint, high_adjoint]) in output_adjoints.into_iter().enumerate() {
        if [low_adjoint, high_adjoint] == [0.0; 2] || matches!(step.operation, Operation::Positive(_)) {
            continue;
        }
        let operands = step.get_operands(offset).expect("the step is not affine");
        let output = step.operation.compute_range(operands.map(|operand| node.ranges[operand]), width);
        for (operand, is_upper) in operands.into_iter().dedup().cartesian_product([false, true]) {
            let (perturbed, difference) = perturb_endpoint(node.ranges[operand], is_upper);
            let ranges = operands.map(|other| if other == operand { perturbed } else { node.ranges[other] });
            let changed = step.operation.compute_range(ranges, width);
            let mut low_slope = (changed.low - output.low) / difference;
            let high_slope = (changed.high - output.high) / difference;
            if !is_upper && low_slope == 0.0 && matches!(step.operation, Operation::Activation(..)) {
                low_slope = leak;
            }
            let derivative = low_adjoint * low_slope + high_adjoint * high_slope;
            if derivative.is_finite() {
                adjoints.add_to_endpoint(class, operand, is_upper, derivative);
            }
        }
    }
}

fn backpropagate_affine(
    class: usize,
    node: &NodeBounds,
    affine: &Affine,
    output_adjoints: &[[f64; 2]],
    adjoints: &mut Adjoints,
) {
    if let Some(parameter) = affine.bias_parameter {
        let gradient = adjoints.get_parameter_gradient(parameter, output_adjoints.len());
        for (entry, [low_adjoint, high_adjoint]) in gradient.iter_mut().zip(output_adjoints) {
            *entry += (low_adjoint + high_adjoint) as f32;
        }
    }
    for entry in &affine.sparse {
        let weight = entry.weight.centre;
        for (is_upper, adjoint) in [false, true].into_iter().zip(output_adjoints[entry.output]) {
            adjoints.add_to_endpoint(class, entry.input, is_upper == (weight > 0.0), weight * adjoint);
        }
    }
    for (matrix, start) in &affine.dense {
        backpropagate_matrix(class, node, matrix, *start, output_adjoints, adjoints);
    }
}

/// An output's lower endpoint reads the lower endpoint of an input through a positive weight, and otherwise the upper one.
fn backpropagate_matrix(
    class: usize,
    node: &NodeBounds,
    matrix: &Matrix,
    start: usize,
    output_adjoints: &[[f64; 2]],
    adjoints: &mut Adjoints,
) {
    let column_count = matrix.tensor.column_count();
    let input_ranges = &node.ranges[start..start + column_count];
    let lows = input_ranges.iter().map(|range| clamp_to_finite(range.low) as f32).collect_vec();
    let highs = input_ranges.iter().map(|range| clamp_to_finite(range.high) as f32).collect_vec();
    let mut low_totals = vec![0.0; column_count];
    let mut high_totals = vec![0.0; column_count];
    let rows = matrix.get_f32_entries().chunks_exact(column_count).zip(output_adjoints).enumerate();
    for (row_index, (weights, row_adjoints)) in
        rows.filter(|(_, (_, row_adjoints))| **row_adjoints != [0.0; 2])
    {
        let [low_adjoint, high_adjoint] = row_adjoints.map(|adjoint| adjoint as f32);
        // The adjoints that reach the lower and the upper endpoint of an input through `weight`.
        let route = |weight: f32| {
            if weight > 0.0 { (low_adjoint, high_adjoint) } else { (high_adjoint, low_adjoint) }
        };
        for ((&weight, low_total), high_total) in weights.iter().zip(&mut low_totals).zip(&mut high_totals) {
            let (to_low, to_high) = route(weight);
            *low_total += weight * to_low;
            *high_total += weight * to_high;
        }
        let Some(parameter) = matrix.parameter else { continue };
        let gradient =
            &mut adjoints.get_parameter_gradient(parameter, matrix.tensor.len())[row_index * column_count..];
        for (((entry, &weight), low), high) in gradient.iter_mut().zip(weights).zip(&lows).zip(&highs) {
            let (to_low, to_high) = route(weight);
            *entry += to_low * low + to_high * high;
        }
    }
    for (column, (low_total, high_total)) in low_totals.into_iter().zip(high_totals).enumerate() {
        adjoints.add_to_endpoint(class, start + column, false, low_total.into());
        adjoints.add_to_endpoint(class, start + column, true, high_total.into());
    }
}

/// Propagates the adjoints of the aggregates of `class` to the messages of its neighbours.
pub(super) fn backpropagate_groups(classes: &[Class], class: usize, adjoints: &mut Adjoints) {
    let node = &classes[class].bounds;
    for (group, outputs) in node.program.groups.iter().map(|group| &group.outputs).enumerate() {
        for ((message, &output), is_upper) in outputs.iter().enumerate().cartesian_product([false, true]) {
            let adjoint = adjoints.get_endpoints(class, output)[usize::from(is_upper)];
            let range = node.ranges[output];
            // An aggregate without matches is 0, which depends on no message.
            let is_constant =
                node.match_counts[group].min == 0 && if is_upper { range.high } else { range.low } == 0.0;
            if adjoint != 0.0 && !is_constant {
                AggregateEndpoint { class, group, message, is_upper }
                    .backpropagate(classes, adjoint, adjoints);
            }
        }
    }
}

/// One endpoint of the range of one output of a group.
#[derive(Clone, Copy)]
pub(super) struct AggregateEndpoint {
    pub class: usize,
    pub group: usize,
    /// The index among the group's outputs, and among the messages of each neighbour.
    pub message: usize,
    pub is_upper: bool,
}

impl AggregateEndpoint {
    /// Among `children`, the class with the loosest endpoint of the message, and that endpoint as a lower bound.
    fn find_loosest_child(self, classes: &[Class], children: &[usize]) -> Option<(usize, f64)> {
        let get_bound = |&child: &usize| {
            let node = &classes[child].bounds;
            let range = || node.ranges[node.program.messages[self.message]];
            (!node.is_empty).then(|| (child, if self.is_upper { -range().high } else { range().low }))
        };
        children.iter().filter_map(get_bound).min_by(|left, right| left.1.total_cmp(&right.1))
    }

    /// Propagates `adjoint` to the messages that determine this endpoint if there is a match.
    pub fn backpropagate(self, classes: &[Class], adjoint: f64, adjoints: &mut Adjoints) {
        let neighbours = &classes[self.class].neighbours[self.group];
        let count = classes[self.class].bounds.match_counts[self.group];
        let Some((any_child, any_bound)) = self.find_loosest_child(classes, &neighbours.any) else { return };
        let required = neighbours.required.iter().filter_map(|requirement| {
            Some((requirement.count, self.find_loosest_child(classes, &requirement.classes)?))
        });
        let mut add_to_message = |child: usize, weight: f64| {
            let coordinate = classes[child].bounds.program.messages[self.message];
            if weight.is_finite() {
                adjoints.add_to_endpoint(child, coordinate, self.is_upper, weight * adjoint);
            }
        };
        if neighbours.operator == AggregateOp::Max {
            let lower_candidates = required.map(|(_, candidate)| candidate).filter(|_| !self.is_upper);
            let best = lower_candidates
                .fold((any_child, any_bound), |best, other| if other.1 >= best.1 { other } else { best });
            return add_to_message(best.0, 1.0);
        }
        let mut best = (any_child, bound_linear_aggregate(neighbours.operator, count, any_bound, None));
        for (required_count, (child, bound)) in required {
            let candidate =
                bound_linear_aggregate(neighbours.operator, count, any_bound, Some((required_count, bound)));
            if candidate.value > best.1.value {
                best = (child, candidate);
            }
        }
        add_to_message(any_child, best.1.any_weight);
        add_to_message(best.0, best.1.required_weight);
    }
}
