//! The forward pass. It recomputes only the nodes that depend on a difference from the previous region.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::number::Interval;
use dhncheck_core::term::AggregateOp;
use itertools::Itertools;

use super::form::{
    EditBudget, LinearForm, Symbol, accumulate, bound_column_magnitudes, clip_to_ranges,
    compute_max_magnitude, concretise,
};
use super::linear_aggregate::compute_linear_ranges;
use super::max_aggregate::compute_max_ranges;
use super::members::Members;
use super::node_form::{build_form, relax_node};
use super::operands::{NodeBounds, Operands, compute_slack};
use super::ranges::{add_mapped_ranges, compute_pointwise_ranges, convert_truth_to_range};
use crate::circuit::{Circuit, Literal, Node, NodeId, Operation};
use crate::domain::Domain;
use crate::region::Region;

/// A node whose form would have more entries than this gets only ranges.
const MAX_NODE_ENTRIES: usize = 1 << 19;
/// The same limit for all nodes together.
const MAX_TOTAL_ENTRIES: usize = 1 << 22;
/// The number of arithmetic operations on entries that count as one tick.
const OPERATIONS_PER_TICK: usize = 16;

/// Which variables are symbols of the linear forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracking {
    /// Only ranges are computed.
    Nothing,
    Everything,
}

pub struct CircuitBounds<'a> {
    pub circuit: &'a Circuit,
    domain: &'a Domain,
    tracking: Tracking,
    pub(super) nodes: Vec<NodeBounds>,
    /// For each node, whether its bounds are out of date because the last update did not need them.
    is_stale: Vec<bool>,
    /// For each choice, whether it is an edit.
    is_edit: Vec<bool>,
    /// The region that `nodes` are valid for, if the last update finished.
    region: Option<Region>,
    entry_count: usize,
}

impl<'a> CircuitBounds<'a> {
    pub fn new(circuit: &'a Circuit, domain: &'a Domain, tracking: Tracking) -> Self {
        let is_edit = circuit.choices.keys().map(|choice| choice.is_edit()).collect();
        let nodes = vec![NodeBounds::default(); circuit.nodes.len()];
        Self {
            circuit,
            domain,
            tracking,
            is_stale: vec![true; nodes.len()],
            nodes,
            is_edit,
            region: None,
            entry_count: 0,
        }
    }

    pub fn get_ranges(&self, node: NodeId) -> &[Interval] {
        &self.nodes[node].ranges
    }

    pub fn get_truth(&self, literal: Literal) -> Option<bool> {
        self.nodes[literal.node].get_truth().map(|is_true| is_true != literal.is_negated)
    }

    pub fn is_variable(&self, node: NodeId) -> bool {
        self.nodes[node].is_variable
    }

    /// The dependencies of `node`, without those of the matches that are absent.
    pub fn list_active_dependencies(&self, node: NodeId) -> Vec<NodeId> {
        self.get_operands(node).iter_active_dependencies().collect()
    }

    pub(super) fn get_operands(&self, id: NodeId) -> Operands<'_> {
        let max_changes = self.nodes[id].max_changes;
        Operands { node: &self.circuit.nodes[id], bounds: &self.nodes, max_changes, has_symbols: true }
    }

    pub(super) fn get_edit_budget(&self) -> EditBudget<'_> {
        let limit = self.region.as_ref().expect("the bounds are up to date").remaining_edits;
        EditBudget { is_edit: &self.is_edit, limit }
    }

    /// Computes what a backward pass needs of node `id`, unless the forward pass has: its relaxation, from ranges, and
    /// the magnitude of its terms. Returns that magnitude, or `None` if it is too large.
    pub(super) fn prepare_backward_step(&mut self, id: NodeId) -> Option<f64> {
        if self.nodes[id].term_magnitude.is_none() {
            let operands = Operands { has_symbols: false, ..self.get_operands(id) };
            let mut term_magnitude = operands.bound_term_magnitudes()?;
            if operands.node.has_relaxation() {
                let relaxation = relax_node(&operands, &self.nodes[id].ranges, &[]);
                term_magnitude += operands.bound_relaxation_magnitudes(&relaxation)?;
                self.nodes[id].relaxation = Some(Box::new(relaxation));
            }
            self.nodes[id].term_magnitude = Some(term_magnitude);
        }
        self.nodes[id].term_magnitude
    }

    /// Marks the nodes that an output or a split reads, other than through a match that `region` rules out. A point
    /// needs all nodes, for the effects of inserting those matches.
    fn mark_needed_nodes(&self, region: &Region) -> Vec<bool> {
        let nodes = &self.circuit.nodes;
        let mut is_needed = vec![region.point.is_some(); nodes.len()];
        if region.point.is_some() {
            return is_needed;
        }
        let split_nodes = region.splits.iter().map(|split| split.node);
        self.circuit.outputs.iter().copied().chain(split_nodes).for_each(|id| is_needed[id] = true);
        let is_ruled_out = |presence: Literal| match nodes[presence.node].operation {
            Operation::Choice(choice) => region.choices[choice] == Some(presence.is_negated),
            _ => false,
        };
        for (id, node) in nodes.iter().enumerate().rev() {
            match &node.operation {
                _ if !is_needed[id] => {}
                Operation::Aggregate(aggregate) => {
                    for (potential, &message) in aggregate.matches.iter().zip(&node.operands) {
                        is_needed[potential.presence.node] = true;
                        is_needed[message] |= !is_ruled_out(potential.presence);
                    }
                }
                _ => node.operands.iter().for_each(|&operand| is_needed[operand] = true),
            }
        }
        is_needed
    }

    /// Makes the bounds valid for `region`. Returns `false` if that is found to be empty.
    pub fn update(&mut self, region: &Region, budget: &Budget) -> Result<bool, AbortReason> {
        let previous =
            self.region.take().filter(|previous| previous.remaining_edits == region.remaining_edits);
        let mut is_changed = vec![false; self.nodes.len()];
        if let Some(previous) = &previous {
            let common_count =
                previous.splits.iter().zip(&region.splits).take_while(|(old, new)| old == new).count();
            for split in previous.splits[common_count..].iter().chain(&region.splits[common_count..]) {
                is_changed[split.node] = true;
            }
        }
        let is_needed = self.mark_needed_nodes(region);
        budget.charge(self.nodes.len() as u64 / 16 + 1)?;
        for (id, node) in self.circuit.nodes.iter().enumerate() {
            let max_changes = self.compute_max_changes(node, region);
            self.is_stale[id] = self.is_stale[id]
                || previous.as_ref().is_none_or(|previous| {
                    is_changed[id]
                        || max_changes != self.nodes[id].max_changes
                        || self.reads_change(id, &is_changed, [previous, region])
                });
            is_changed[id] = self.is_stale[id];
            if !self.is_stale[id] || !is_needed[id] {
                continue;
            }
            self.is_stale[id] = false;
            let Some(bounds) = self.bound_node(id, max_changes, region) else { return Ok(false) };
            budget.charge(self.count_ticks(node, &bounds))?;
            let old = std::mem::replace(&mut self.nodes[id], bounds);
            let new = &self.nodes[id];
            self.entry_count = self.entry_count + new.form.entries.len() - old.form.entries.len();
            is_changed[id] = old.ranges != new.ranges
                || old.is_variable != new.is_variable
                || old.form.symbols != new.form.symbols
                || old.form.entries != new.form.entries;
        }
        self.region = Some(region.clone());
        Ok(true)
    }

    fn compute_max_changes(&self, node: &Node, region: &Region) -> usize {
        match &node.operation {
            Operation::Aggregate(aggregate) if aggregate.has_one_edit_per_match => {
                let local_limit =
                    aggregate.common_value.map(|value| region.get_remaining_edits_at(self.domain, value));
                region.remaining_edits.min(local_limit.unwrap_or(usize::MAX))
            }
            _ => usize::MAX,
        }
    }

    fn reads_change(&self, id: NodeId, is_changed: &[bool], regions: [&Region; 2]) -> bool {
        let node = &self.circuit.nodes[id];
        match &node.operation {
            Operation::Choice(choice) => regions[0].choices[*choice] != regions[1].choices[*choice],
            Operation::Input(start) => {
                let [old, new] =
                    regions.map(|region| region.point.as_ref().map(|point| &point[*start..][..node.width]));
                old != new
            }
            Operation::Aggregate(aggregate) => {
                aggregate.matches.iter().zip(&node.operands).any(|(potential, &message)| {
                    is_changed[potential.presence.node]
                        || is_changed[message] && self.get_truth(potential.presence) != Some(false)
                })
            }
            _ => node.operands.iter().any(|&operand| is_changed[operand]),
        }
    }

    fn count_ticks(&self, node: &Node, bounds: &NodeBounds) -> u64 {
        let operations_per_entry = match &node.operation {
            Operation::Affine { .. } => {
                node.operands.iter().map(|&operand| 1 + self.circuit.nodes[operand].width / 16).sum()
            }
            _ => 1,
        };
        let range_operations = 2 * node.width * (node.operands.len() + operations_per_entry);
        2 + ((range_operations + bounds.form.entries.len() * (1 + operations_per_entry))
            / OPERATIONS_PER_TICK) as u64
    }

    /// Returns `None` if the node has no value in `region`.
    fn bound_node(&self, id: NodeId, max_changes: usize, region: &Region) -> Option<NodeBounds> {
        let operands = Operands { max_changes, ..self.get_operands(id) };
        let node = operands.node;
        let mut ranges = self.compute_ranges(&operands, region);
        let is_constant = region.point.is_none() && ranges.iter().all(|range| range.low == range.high);
        let is_variable = !is_constant
            && (matches!(node.operation, Operation::Choice(_) | Operation::Input(_))
                || operands.iter_active_dependencies().any(|dependency| self.nodes[dependency].is_variable));
        for split in region.splits.iter().filter(|split| split.node == id) {
            ranges[split.coordinate] = ranges[split.coordinate].intersect(split.range);
        }
        let has_value = |ranges: &[Interval]| ranges.iter().all(|range| range.low <= range.high);
        if !has_value(&ranges) {
            return None;
        }
        let magnitude = compute_max_magnitude(&ranges);
        let mut bounds = NodeBounds { ranges, magnitude, is_variable, max_changes, ..NodeBounds::default() };
        if is_variable && self.tracking == Tracking::Everything {
            self.attach_form(
                id,
                &operands,
                &mut bounds,
                EditBudget { is_edit: &self.is_edit, limit: region.remaining_edits },
            );
        }
        has_value(&bounds.ranges).then_some(bounds)
    }

    fn compute_ranges(&self, operands: &Operands, region: &Region) -> Vec<Interval> {
        let node = operands.node;
        match &node.operation {
            Operation::Constant(ranges) => ranges.to_vec(),
            Operation::Choice(choice) => vec![convert_truth_to_range(region.choices[*choice])],
            Operation::Input(start) => match &region.point {
                Some(point) => {
                    point[*start..][..node.width].iter().map(|&number| Interval::point(number)).collect()
                }
                None => self.circuit.input_ranges[*start..][..node.width].to_vec(),
            },
            Operation::Affine { maps, bias } => {
                let mut ranges = bias.clone();
                maps.iter()
                    .enumerate()
                    .for_each(|(index, map)| add_mapped_ranges(map, operands.get_ranges(index), &mut ranges));
                ranges
            }
            Operation::Product | Operation::Activation(_) | Operation::Positive => {
                compute_pointwise_ranges(&node.operation, &node.operands, |operand| self.get_ranges(operand))
            }
            Operation::And(_) => {
                let mut truths = node.iter_conjuncts().map(|conjunct| self.get_truth(conjunct));
                let truth = truths
                    .try_fold(Some(true), |all, truth| (truth != Some(false)).then_some(all.and(truth)));
                vec![convert_truth_to_range(truth.unwrap_or(Some(false)))]
            }
            Operation::Aggregate(aggregate) => match aggregate.operator {
                AggregateOp::Max => compute_max_ranges(&Members::new(operands, aggregate), node.width),
                operator => compute_linear_ranges(&Members::new(operands, aggregate), operator, node.width),
            },
        }
    }

    fn list_symbols(&self, operands: &Operands) -> Vec<Symbol> {
        match operands.node.operation {
            Operation::Choice(choice) => vec![choice as Symbol],
            Operation::Input(start) => {
                let first = (self.circuit.choices.len() + start) as Symbol;
                (first..first + operands.node.width as Symbol).collect()
            }
            _ => {
                let dependencies = operands.iter_active_dependencies();
                let mut symbols = dependencies
                    .flat_map(|dependency| &self.nodes[dependency].form.symbols)
                    .copied()
                    .collect_vec();
                symbols.sort_unstable();
                symbols.dedup();
                symbols
            }
        }
    }

    /// Adds the linear form to `bounds`, and tightens its ranges, unless the form is too large or has no symbol.
    fn attach_form(&self, id: NodeId, operands: &Operands, bounds: &mut NodeBounds, edit_budget: EditBudget) {
        let symbols = self.list_symbols(operands);
        let entry_count = symbols.len() * operands.node.width;
        let other_entry_count = self.entry_count - self.nodes[id].form.entries.len();
        if symbols.is_empty()
            || entry_count > MAX_NODE_ENTRIES
            || other_entry_count + entry_count > MAX_TOTAL_ENTRIES
        {
            return;
        }
        let rounding_count = operands.count_roundings() + symbols.len();
        let Some((mut form, term_magnitude)) =
            build_form(operands, bounds, LinearForm::zero(operands.node.width, symbols))
        else {
            return;
        };
        form.remove_zero_rows();
        if !matches!(operands.node.operation, Operation::Choice(_)) {
            form.widen_intercepts(compute_slack(rounding_count, term_magnitude));
        }
        bounds.term_magnitude = Some(term_magnitude);
        let form_magnitude = bound_column_magnitudes(form.view());
        let slack = compute_slack(rounding_count, form_magnitude);
        if matches!(operands.node.operation, Operation::Activation(_) | Operation::Aggregate(_)) {
            // The interval rules of these operations are tight, so their ranges improve the form and not the reverse.
            if !operands.node.is_noisy {
                clip_to_ranges(&mut form, &bounds.ranges);
                form.widen_intercepts(slack);
            }
        } else {
            for (range, mut extreme) in bounds.ranges.iter_mut().zip(concretise(form.view(), edit_budget)) {
                accumulate(&mut extreme, Interval { low: -slack, high: slack });
                *range = range.intersect(extreme);
            }
        }
        let is_truth_value = matches!(operands.node.operation, Operation::Positive | Operation::And(_));
        if is_truth_value && let Some(is_true) = bounds.get_truth() {
            bounds.ranges[0] = convert_truth_to_range(Some(is_true));
            bounds.is_variable = false;
        } else if !form.symbols.is_empty() {
            bounds.magnitude = bounds.magnitude.max(form_magnitude + 2.0 * slack);
            bounds.form = form;
        }
    }
}
