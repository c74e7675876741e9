//! Interval bound propagation through one site, from its inputs and the ranges of its neighbours.

use std::sync::Arc;

use dhncheck_core::number::{Enclosure, Interval};
use dhncheck_core::term::AggregateOp;
use itertools::Itertools;

use super::{Class, Neighbours, NodeBounds, Tree};
use crate::program::{Operation, Step};
use crate::rules::aggregate::{MatchCount, compute_aggregate_range, compute_nonempty_max_range};

impl Tree {
    /// Intersects the ranges of `site` and of its ancestors with the results of the interval rules, and
    /// updates their relaxations.
    pub fn propagate(&mut self, site: usize) {
        let (ancestors, descendants) = self.nodes.split_at_mut(site + 1);
        let node = Arc::make_mut(&mut ancestors[site]);
        for (group, neighbours) in self.sites[site].neighbours.iter().enumerate() {
            node.propagate_group(group, neighbours, |child| &descendants[child - site - 1]);
        }
        node.propagate_steps();
        if let Some((parent, _)) = self.sites[site].parent {
            self.propagate(parent);
        }
    }
}

impl Class {
    /// Like [`Tree::propagate`], for the class at `index`. The classes of its neighbours must precede it.
    pub fn propagate(classes: &mut [Self], index: usize) {
        let (earlier, remaining) = classes.split_at_mut(index);
        let Self { bounds, neighbours } = &mut remaining[0];
        let node = Arc::make_mut(bounds);
        for (group, neighbours) in neighbours.iter().enumerate() {
            node.propagate_group(group, neighbours, |child| &earlier[child].bounds);
        }
        node.propagate_steps();
    }
}

impl NodeBounds {
    fn propagate_group<'a>(
        &mut self,
        group: usize,
        neighbours: &Neighbours,
        get_node: impl Fn(usize) -> &'a Self,
    ) {
        let program = Arc::clone(&self.program);
        let outputs = &program.groups[group].outputs;
        let compute_message_hull = |sites: &[usize]| {
            let nodes = sites.iter().map(|&site| get_node(site)).filter(|node| !node.is_empty);
            let messages = nodes
                .map(|node| node.program.messages.iter().map(|&message| node.ranges[message]).collect_vec());
            messages
                .reduce(|left, right| left.iter().zip(&right).map(|(left, right)| left.hull(right)).collect())
        };
        let any = compute_message_hull(&neighbours.any);
        let required: Option<Vec<_>> = neighbours
            .required
            .iter()
            .map(|required| Some((required.count, compute_message_hull(&required.classes)?)))
            .collect();
        let mut count = self.match_counts[group];
        if outputs.iter().any(|&output| self.ranges[output].low > 0.0 || self.ranges[output].high < 0.0) {
            count.min = count.min.max(1);
        }
        let mut ranges = vec![Interval::point(0.0); outputs.len()];
        let mut is_matchable = false;
        if let (Some(any), Some(required), false) = (any, required, count.is_contradictory()) {
            let mut nonempty_ranges = Vec::new();
            let mut output_requirements = Vec::new();
            for (index, &output) in outputs.iter().enumerate() {
                output_requirements.clear();
                output_requirements
                    .extend(required.iter().map(|(count, messages)| (*count, messages[index])));
                ranges[index] =
                    compute_aggregate_range(neighbours.operator, count, any[index], &output_requirements);
                if neighbours.operator == AggregateOp::Max {
                    nonempty_ranges.push(
                        compute_nonempty_max_range(any[index], &output_requirements)
                            .intersect(self.ranges[output]),
                    );
                }
            }
            is_matchable = nonempty_ranges.iter().all(|range| range.low <= range.high);
            self.nonempty_ranges[group] = nonempty_ranges;
        }
        if !is_matchable {
            count = MatchCount { max: Some(0), ..count };
            ranges.fill(Interval::point(0.0));
        }
        self.is_empty |= count.is_contradictory();
        self.match_counts[group] = count;
        for (&output, range) in outputs.iter().zip(ranges) {
            self.scales[output] = range.width();
            self.intersect(output, range);
        }
    }

    fn propagate_steps(&mut self) {
        let program = Arc::clone(&self.program);
        self.round_truth_values();
        for simplex in self.simplices.clone() {
            self.is_empty |= simplex.is_exhaustive
                && simplex.coordinates.iter().all(|&label| self.ranges[label].high <= 0.0);
            let true_label = simplex.coordinates.iter().copied().find(|&label| self.ranges[label].low > 0.0);
            let false_labels =
                simplex.coordinates.iter().filter(|&&label| true_label.is_some_and(|other| other != label));
            false_labels.for_each(|&label| self.intersect(label, Interval::point(0.0)));
        }
        program.inputs.values().for_each(|&input| self.scales[input] = self.ranges[input].width());
        self.initialise_rounding_errors();
        for step in &program.steps {
            if self.is_empty {
                return;
            }
            if !self.has_changed(step) {
                continue;
            }
            for (output, range) in step.outputs.clone().zip(self.compute_step_ranges(step)) {
                self.scales[output] = range.width();
                self.intersect(output, range);
            }
            self.relax_step(step);
        }
        self.previous_ranges.clone_from(&self.ranges);
    }

    fn round_truth_values(&mut self) {
        for &coordinate in Arc::clone(&self.program).truth_values.values() {
            let Interval { low, high } = self.ranges[coordinate];
            self.intersect(coordinate, Interval { low: low.ceil(), high: high.floor() });
        }
    }

    /// Whether a range that the step reads or writes differs from that of the last propagation.
    fn has_changed(&self, step: &Step) -> bool {
        let differs =
            |coordinate: usize| self.previous_ranges.get(coordinate) != Some(&self.ranges[coordinate]);
        step.outputs.clone().any(differs)
            || match &step.operation {
                Operation::Affine(affine) => affine.iter_inputs().any(differs),
                _ => (0..step.outputs.len())
                    .filter_map(|offset| step.get_operands(offset))
                    .flatten()
                    .any(differs),
            }
    }

    pub(super) fn compute_step_ranges(&self, step: &Step) -> Vec<Interval> {
        if let Operation::Affine(affine) = &step.operation {
            return affine.compute_ranges(&self.ranges);
        }
        let width = step.outputs.len();
        let operands = (0..width).filter_map(|offset| step.get_operands(offset));
        operands
            .map(|operands| step.operation.compute_range(operands.map(|operand| self.ranges[operand]), width))
            .collect()
    }
}
