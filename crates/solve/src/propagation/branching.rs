//! Chooses what to split and which ranges to tighten, from the dual solution of a subproblem.
//!
//! The **gap** of a relaxation is the loss that it causes in the bound. It is roughly proportional to the width of its operand, and that
//! width is a sum over the operand's own operands. So gaps are attributed backward, to give each coordinate a **sensitivity**.

use std::sync::Arc;

use dhncheck_bounds::program::{Affine, Operation, Step};
use dhncheck_bounds::rules::activation::list_breakpoints;
use dhncheck_bounds::rules::aggregate::MatchCount;
use dhncheck_bounds::tree::recording::Split;
use dhncheck_bounds::tree::{DualSolution, NodeBounds, Tree};
use dhncheck_core::number::{Enclosure, Interval, Number};
use dhncheck_core::term::AggregateOp;
use itertools::Itertools;

/// The fraction of a coordinate's sensitivity that bisecting its range is expected to gain.
const BISECTION_GAIN: f64 = 0.4;
/// The fraction of a group's sensitivity that a `Split::Presence` is expected to gain.
const PRESENCE_GAIN: f64 = 0.02;
/// Replaces `PRESENCE_GAIN` if the match becomes a singleton site, which allows further splits.
const SINGLETON_PRESENCE_GAIN: f64 = 0.2;

/// The base sensitivity of each coordinate in a constraint. If all gaps are zero, it causes splits of those
/// coordinates, which compensate for slow convergence of the multipliers.
const CONSTRAINT_SENSITIVITY: f64 = 1e-30;

/// Restricts `tree` to the upper branch of `split` if `is_upper`, and otherwise to the lower branch.
pub fn apply_branch(tree: &mut Tree, split: Split, is_upper: bool) {
    tree.record_branch(split, is_upper);
    match split {
        Split::Coordinate { site, coordinate, point } => {
            let range = if is_upper {
                Interval { low: point, ..Interval::UNBOUNDED }
            } else {
                Interval { high: point, ..Interval::UNBOUNDED }
            };
            tree.restrict(site, coordinate, range);
            tree.propagate(site);
        }
        Split::Presence { site, group } => {
            let count = &mut Arc::make_mut(&mut tree.nodes[site]).match_counts[group];
            *count = if is_upper { MatchCount { min: 1, ..*count } } else { MatchCount::ZERO };
            tree.propagate(site);
        }
    }
}

#[derive(Default)]
pub struct Analysis {
    /// The candidate splits, as (estimated gain, split).
    pub splits: Vec<(f64, Split)>,
    /// The operands of relaxations at singleton sites, as (sensitivity, site, coordinate).
    pub operands: Vec<(f64, usize, usize)>,
    /// For each site, the sum of its gaps.
    pub gaps: Vec<f64>,
}

pub fn analyse_gaps(tree: &Tree, dual: &DualSolution) -> Analysis {
    let mut analysis = Analysis { gaps: vec![0.0; tree.sites.len()], ..Analysis::default() };
    let mut sensitivities =
        dual.coefficients.iter().map(|coefficients| vec![0.0; coefficients.len()]).collect_vec();
    for (site, constraint) in
        tree.get_constraints().iter().filter(|(site, _)| !dual.coefficients[*site].is_empty())
    {
        constraint
            .terms
            .iter()
            .for_each(|&(coordinate, _)| sensitivities[*site][coordinate] += CONSTRAINT_SENSITIVITY);
    }
    for site in (0..tree.sites.len()).filter(|&site| !dual.coefficients[site].is_empty()) {
        let mut site_sensitivities = std::mem::take(&mut sensitivities[site]);
        analysis.add_steps(tree, site, &dual.coefficients[site], &mut site_sensitivities);
        analysis.add_sources(tree, site, &site_sensitivities);
        for (neighbours, group) in tree.sites[site].neighbours.iter().zip(&tree.nodes[site].program.groups) {
            // A chosen match bounds a maximum from one side only.
            let share = if neighbours.operator == AggregateOp::Max { 0.25 } else { 1.0 };
            for child in neighbours.iter_classes().filter(|&child| !dual.coefficients[child].is_empty()) {
                for (&output, &message) in group.outputs.iter().zip(&tree.nodes[child].program.messages) {
                    sensitivities[child][message] += share * site_sensitivities[output];
                }
            }
        }
    }
    analysis
}

impl Analysis {
    /// Attributes the gaps of the site's steps to its coordinates, and adds the splits of their operands.
    fn add_steps(&mut self, tree: &Tree, site: usize, coefficients: &[f64], sensitivities: &mut [f64]) {
        let node = &*tree.nodes[site];
        for step in node.program.steps.iter().rev() {
            if let Operation::Affine(affine) = &step.operation {
                attribute_to_inputs(node, step, affine, sensitivities);
                continue;
            }
            for (offset, output) in step.outputs.clone().enumerate() {
                let operands = step.get_operands(offset).expect("the step is not affine");
                let (gap, point) = estimate_gap(node, step, offset, coefficients[output]);
                let sensitivity = gap + sensitivities[output];
                self.gaps[site] += gap;
                operands.iter().for_each(|&operand| sensitivities[operand] += sensitivity / 2.0);
                if sensitivity == 0.0
                    || !node.relaxations[step.first_relaxation + offset].has_parameter()
                    || !tree.is_singleton(site)
                {
                    continue;
                }
                self.operands
                    .extend(operands.into_iter().dedup().map(|operand| (sensitivity, site, operand)));
                match step.operation {
                    Operation::Positive(_) => self.add_split(node, sensitivity, site, output, 0.5),
                    Operation::Activation(..) => self.add_split(
                        node,
                        gap + BISECTION_GAIN * sensitivities[output],
                        site,
                        operands[0],
                        point,
                    ),
                    _ => operands.iter().for_each(|&operand| {
                        self.add_split(
                            node,
                            BISECTION_GAIN * sensitivity,
                            site,
                            operand,
                            node.ranges[operand].to_approximate_f64(),
                        );
                    }),
                }
            }
        }
    }

    /// Adds the splits of the site's inputs and groups.
    fn add_sources(&mut self, tree: &Tree, site: usize, sensitivities: &[f64]) {
        if !tree.is_singleton(site) {
            return;
        }
        let node = &*tree.nodes[site];
        let program = &tree.nodes[site].program;
        for &source in program.inputs.values().chain(program.groups.iter().flat_map(|group| &group.outputs)) {
            self.add_split(
                node,
                BISECTION_GAIN * sensitivities[source],
                site,
                source,
                node.ranges[source].to_approximate_f64(),
            );
        }
        for (group, neighbours) in tree.sites[site].neighbours.iter().enumerate() {
            if node.match_counts[group].min == 0 && node.match_counts[group].max != Some(0) {
                let becomes_singleton =
                    neighbours.iter_classes().any(|child| tree.is_singleton_if_present(child));
                let sensitivity: f64 =
                    program.groups[group].outputs.iter().map(|&output| sensitivities[output]).sum();
                let gain = if becomes_singleton { SINGLETON_PRESENCE_GAIN } else { PRESENCE_GAIN };
                self.splits.push((sensitivity * gain, Split::Presence { site, group }));
            }
        }
    }

    fn add_split(&mut self, node: &NodeBounds, gain: f64, site: usize, coordinate: usize, point: f64) {
        let range = node.ranges[coordinate];
        if gain > 0.0 && range.low < point && point < range.high && !range.is_tight() {
            self.splits.push((gain, Split::Coordinate { site, coordinate, point }));
        }
    }
}

/// Estimates the maximum loss of the relaxation at `offset` under `coefficient`. Returns the loss and the operand
/// value at which it occurs.
fn estimate_gap(node: &NodeBounds, step: &Step, offset: usize, coefficient: f64) -> (f64, f64) {
    let [left, right] =
        step.get_operands(offset).expect("the step is not affine").map(|operand| node.ranges[operand]);
    let relaxation = &node.relaxations[step.first_relaxation + offset];
    let planes = if coefficient > 0.0 { &relaxation.lower } else { &relaxation.upper };
    let (distance, point) = match &step.operation {
        Operation::Activation(activation, _) => {
            let point = list_breakpoints(activation, left).next().unwrap_or(left).to_approximate_f64();
            let value: f64 = activation.apply(&point);
            (
                planes.iter().map(|plane| (plane.evaluate([point, 0.0]) - value).abs()).sum::<f64>() / 2.0,
                point,
            )
        }
        Operation::Positive(_) => (node.ranges[step.outputs.start + offset].width() / 2.0, 0.0),
        Operation::Product(..) => (left.width() * right.width() / 4.0, 0.0),
        Operation::Ball(_) | Operation::Affine(_) => (left.width().min(1.0) / 4.0, 0.0),
    };
    let gap = coefficient.abs() * distance;
    (if gap.is_finite() { gap } else { 0.0 }, point)
}

/// Divides the sensitivity of each output among the operands, in proportion to their contributions to its width.
fn attribute_to_inputs(node: &NodeBounds, step: &Step, affine: &Affine, sensitivities: &mut [f64]) {
    let get_width = |coordinate: usize| {
        Some(node.ranges[coordinate].width()).filter(|width| width.is_finite()).unwrap_or(0.0)
    };
    let mut totals = vec![0.0; step.outputs.len()];
    let widths = affine
        .dense
        .iter()
        .map(|(matrix, start)| (*start..start + matrix.tensor.column_count()).map(get_width).collect_vec())
        .collect_vec();
    for ((matrix, _), widths) in affine.dense.iter().zip(&widths) {
        totals
            .iter_mut()
            .zip(matrix.tensor.multiply_magnitudes(widths))
            .for_each(|(total, part)| *total += part);
    }
    affine
        .sparse
        .iter()
        .for_each(|entry| totals[entry.output] += entry.weight.centre.abs() * get_width(entry.input));
    let per_unit_width = step
        .outputs
        .clone()
        .zip(totals)
        .map(|(output, total)| if total > 0.0 { sensitivities[output] / total } else { 0.0 })
        .collect_vec();
    for ((matrix, start), widths) in affine.dense.iter().zip(&widths) {
        let mut sums = vec![0.0; widths.len()];
        for (row, &per_unit_width) in matrix
            .tensor
            .floats()
            .chunks_exact(widths.len())
            .zip(&per_unit_width)
            .filter(|(_, per_unit_width)| **per_unit_width > 0.0)
        {
            sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += per_unit_width * weight.abs());
        }
        for (offset, (sum, width)) in sums.iter().zip(widths).enumerate() {
            sensitivities[start + offset] += sum * width;
        }
    }
    for entry in &affine.sparse {
        sensitivities[entry.input] +=
            per_unit_width[entry.output] * entry.weight.centre.abs() * get_width(entry.input);
    }
}
