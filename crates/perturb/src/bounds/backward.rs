//! The backward pass: an upper bound on one number, as an affine function of the symbols.

use std::collections::BinaryHeap;

use dhncheck_bounds::rules::rounding::MAX_SAFE_MAGNITUDE;
use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::number::{Interval, add_scaled};
use dhncheck_core::term::AggregateOp;
use rustc_hash::FxHashMap;

use super::form::{
    Coefficients, EditBudget, FormView, Symbol, ZERO, bound_dot_product, bound_row_products, concretise,
    multiply_bounds, split_by_sign,
};
use super::forward::CircuitBounds;
use super::linear_aggregate::ScalarRule;
use super::members::{Members, Status};
use super::operands::{NodeBounds, Operands, compute_slack};
use crate::circuit::{Aggregate, LinearMap, NodeId, Operation};

/// If the forms of the messages of a sum or a mean have more entries than this, only their ranges are read.
const MAX_PROJECTED_ENTRIES: usize = 1 << 15;
const OPERATIONS_PER_TICK: usize = 32;

/// An upper bound on a number over a region.
pub struct LinearBound {
    /// The largest value of the affine function under the budget, rounded up. It may be infinite.
    pub upper_bound: f64,
    /// The coefficient of each symbol that has one.
    pub coefficients: FxHashMap<Symbol, f64>,
    /// The smallest coefficient of an edit that `upper_bound` includes, or 0 if the budget is not binding.
    pub marginal_coefficient: f64,
}

/// The buffers of the backward pass through one circuit. They are empty between passes.
#[derive(Default)]
pub struct BackwardPass {
    /// For each node in `queue`, the coefficient of each of its coordinates.
    adjoints: Vec<Vec<f64>>,
    queue: BinaryHeap<NodeId>,
    constant: f64,
    coefficients: FxHashMap<Symbol, f64>,
    /// A bound on the sum of the absolute values of all terms so far.
    total_magnitude: f64,
    rounding_count: usize,
    operation_count: usize,
}

impl BackwardPass {
    /// Bounds `sign` times the scalar node `number`. Calls `visit` with each node that it reaches and its adjoint.
    pub fn bound_number(
        &mut self,
        bounds: &mut CircuitBounds,
        (number, sign): (NodeId, f64),
        budget: &Budget,
        mut visit: impl FnMut(&CircuitBounds, NodeId, &[f64]),
    ) -> Result<LinearBound, AbortReason> {
        self.adjoints.resize(bounds.circuit.nodes.len(), Vec::new());
        self.get_adjoint(number, 1)[0] = sign;
        while let Some(id) = self.queue.pop() {
            let adjoint = std::mem::take(&mut self.adjoints[id]);
            let norm: f64 = adjoint.iter().map(|weight| weight.abs()).sum();
            if norm != 0.0 {
                self.total_magnitude +=
                    norm * self.propagate_adjoint(bounds, id, &adjoint).unwrap_or(f64::INFINITY);
                visit(bounds, id, &adjoint);
                self.operation_count +=
                    OPERATIONS_PER_TICK + 4 * adjoint.len() * (1 + bounds.circuit.nodes[id].operands.len());
            }
        }
        let bound = self.finish(bounds.get_edit_budget());
        budget
            .charge((std::mem::take(&mut self.operation_count) / OPERATIONS_PER_TICK) as u64)
            .map(|()| bound)
    }

    fn get_adjoint(&mut self, node: NodeId, width: usize) -> &mut [f64] {
        if self.adjoints[node].is_empty() {
            self.adjoints[node].resize(width, 0.0);
            self.queue.push(node);
        }
        &mut self.adjoints[node]
    }

    /// Replaces node `id` by its bounds in its dependencies. Returns the magnitude of the terms of those bounds, or
    /// `None` if it is too large.
    fn propagate_adjoint(&mut self, bounds: &mut CircuitBounds, id: NodeId, adjoint: &[f64]) -> Option<f64> {
        let node = &bounds.circuit.nodes[id];
        let NodeBounds { ranges, is_variable, magnitude, .. } = &bounds.nodes[id];
        self.rounding_count += adjoint.len() + 8;
        let weights = split_by_sign(adjoint.iter().copied());
        match node.operation {
            Operation::Choice(choice) if ranges[0].width() > 0.0 => {
                self.add_coefficient(choice as Symbol, adjoint[0]);
                return Some(1.0);
            }
            _ if !is_variable || node.operands.is_empty() => {
                self.constant += bound_dot_product(&weights, ranges);
                return Some(*magnitude).filter(|&magnitude| magnitude < MAX_SAFE_MAGNITUDE);
            }
            _ => {}
        }
        let term_magnitude = bounds.prepare_backward_step(id)?;
        let operands = bounds.get_operands(id);
        self.rounding_count += operands.count_roundings() + bounds.nodes[id].form.symbols.len();
        match &node.operation {
            Operation::Affine { maps, bias } => {
                self.constant += bound_dot_product(&weights, bias);
                for (map, &operand) in maps.iter().zip(&node.operands) {
                    add_transposed_map(
                        map,
                        adjoint,
                        self.get_adjoint(operand, bounds.circuit.nodes[operand].width),
                    );
                }
            }
            Operation::Aggregate(aggregate) if aggregate.operator != AggregateOp::Max => {
                self.propagate_through_linear_aggregate(
                    &operands,
                    aggregate,
                    adjoint,
                    bounds.get_edit_budget(),
                );
            }
            _ => {
                let relaxation = bounds.nodes[id].relaxation.as_ref()?;
                let residual = relaxation.residual.view();
                let products = bound_row_products(&weights, residual);
                self.operation_count += residual.entries.len();
                self.constant += products[0];
                residual
                    .symbols
                    .iter()
                    .zip(&products[1..])
                    .for_each(|(&symbol, &product)| self.add_coefficient(symbol, product));
                self.propagate_through_slopes(&operands, &relaxation.slopes, &weights);
            }
        }
        Some(term_magnitude)
    }

    fn add_coefficient(&mut self, symbol: Symbol, coefficient: f64) {
        *self.coefficients.entry(symbol).or_default() += coefficient;
    }

    fn propagate_through_slopes(
        &mut self,
        operands: &Operands,
        slopes: &[Coefficients],
        weights: &[Interval],
    ) {
        for (&operand, slopes) in operands.node.operands.iter().zip(slopes.chunks_exact(weights.len())) {
            if slopes.iter().any(|&slope| slope != ZERO) {
                for ((total, weight), slope) in
                    self.get_adjoint(operand, weights.len()).iter_mut().zip(weights).zip(slopes)
                {
                    *total += weight.low * slope.low + weight.high * slope.high;
                }
            }
        }
    }

    /// Applies the rule for numbers to the dot product of `adjoint` and each message.
    fn propagate_through_linear_aggregate(
        &mut self,
        operands: &Operands,
        aggregate: &Aggregate,
        adjoint: &[f64],
        edit_budget: EditBudget,
    ) {
        let members = Members::new(operands, aggregate);
        let mut rule = ScalarRule::new(&members, aggregate.operator);
        for member in members.list.iter().filter(|member| member.is_in_reference()) {
            let message = operands.node.operands[member.index];
            add_scaled(self.get_adjoint(message, adjoint.len()), rule.get_slope(member), adjoint);
        }
        if members.max_changes == 0 {
            return;
        }
        let [negated_weights, weights] =
            [-1.0, 1.0].map(|sign| split_by_sign(adjoint.iter().map(|weight| sign * weight)));
        let project_form = |form: FormView| {
            let products = bound_row_products(&negated_weights, form)
                .into_iter()
                .zip(bound_row_products(&weights, form));
            products.map(|(negated_low, high)| Interval { low: -negated_low, high }).collect::<Vec<_>>()
        };
        let entry_count: usize = members.list.iter().map(|member| member.form.entries.len()).sum();
        let projects_forms = entry_count <= MAX_PROJECTED_ENTRIES;
        let mut numbers = Vec::with_capacity(members.list.len());
        for member in &members.list {
            let form = if projects_forms { member.form } else { FormView::from_ranges(member.ranges) };
            self.operation_count += 2 * form.entries.len();
            let entries = project_form(form);
            let extremes =
                concretise(FormView { width: 1, symbols: form.symbols, entries: &entries }, edit_budget);
            self.rounding_count += entries.len();
            numbers.push(project_form(FormView::from_ranges(member.ranges))[0].intersect(extremes[0]));
        }
        rule.set_numbers(|index| numbers[index]);
        for (member, effect) in members
            .list
            .iter()
            .zip(rule.iter_effects())
            .filter(|(member, _)| member.status != Status::Certain)
        {
            let (intercept, coefficients) = member.get_change_form();
            self.constant += multiply_bounds(Interval::point(effect), intercept).high;
            for (symbol, coefficient) in coefficients {
                self.add_coefficient(symbol, multiply_bounds(Interval::point(effect), coefficient).high);
            }
        }
    }

    /// Maximises the affine function under `edit_budget`, and empties the buffers.
    fn finish(&mut self, edit_budget: EditBudget) -> LinearBound {
        let coefficients = std::mem::take(&mut self.coefficients);
        let mut upper_bound = std::mem::take(&mut self.constant);
        let mut edit_gains = Vec::new();
        for (&symbol, &gain) in coefficients.iter().filter(|&(_, &gain)| gain > 0.0) {
            if edit_budget.covers(symbol) { edit_gains.push(gain) } else { upper_bound += gain }
        }
        edit_gains.sort_unstable_by(|a, b| b.total_cmp(a));
        upper_bound += edit_gains.iter().take(edit_budget.limit).sum::<f64>();
        let marginal_coefficient =
            edit_budget.limit.checked_sub(1).and_then(|last| edit_gains.get(last)).map_or(0.0, |&gain| gain);
        let total_magnitude = std::mem::take(&mut self.total_magnitude);
        // The factor 2 also covers the caller's arithmetic on the coefficients.
        upper_bound += 2.0
            * compute_slack(std::mem::take(&mut self.rounding_count) + coefficients.len(), total_magnitude);
        let is_valid = total_magnitude < MAX_SAFE_MAGNITUDE && upper_bound.is_finite();
        LinearBound {
            upper_bound: if is_valid { upper_bound } else { f64::INFINITY },
            coefficients,
            marginal_coefficient,
        }
    }
}

/// Adds the transpose of `map` times `adjoint` to `totals`.
fn add_transposed_map(map: &LinearMap, adjoint: &[f64], totals: &mut [f64]) {
    match map {
        LinearMap::Offset(offset) => add_scaled(totals, 1.0, &adjoint[*offset..]),
        LinearMap::Select(indices) => {
            indices.iter().zip(adjoint).for_each(|(&index, weight)| totals[index] += weight)
        }
        LinearMap::Matrix(matrix, _) => add_scaled(totals, 1.0, &matrix.combine_rows(adjoint)),
    }
}
