//! The backward pass (CROWN) through a class and the classes of its neighbours, in exact arithmetic.
//!
//! The invariant is that, at each node of the class, the objective is at least `offset + dot(coefficients, outputs)`.

use std::collections::BTreeMap;
use std::ops;
use std::rc::Rc;

use dhncheck_core::budget::Budget;
use dhncheck_core::term::AggregateOp;
use itertools::Itertools;

use super::class::{Class, Group, Simplex};
use super::format::Side;
use super::network::{Coordinate, Network, Operation, OperatorId};
use super::parameters::SiteParameters;
use super::relaxation::{Plane, RelaxedOutput};
use crate::error::CheckError;
use crate::exact::Exact;

/// For some operators, a finite coefficient for each output.
type Coefficients = BTreeMap<OperatorId, Vec<Exact>>;

/// The state of a pass at one site.
pub struct SitePass<'a> {
    network: &'a Network,
    class: &'a Class,
    parameters: &'a SiteParameters,
    budget: &'a Budget,
    coefficients: Coefficients,
    offset: Exact,
}

impl<'a> SitePass<'a> {
    pub fn new(
        network: &'a Network,
        class: &'a Class,
        parameters: &'a SiteParameters,
        budget: &'a Budget,
    ) -> Self {
        Self { network, class, parameters, budget, coefficients: Coefficients::new(), offset: Exact::ZERO }
    }

    /// A lower bound, at every node of the class, on the objective terms of the parameters plus `terms`.
    pub fn compute_lower_bound(mut self, terms: &[(Coordinate, Exact)]) -> Result<Exact, CheckError> {
        let Self { class, parameters, .. } = self;
        for (coordinate, weight) in terms.iter().chain(&parameters.objective) {
            self.add_coefficient(*coordinate, weight.clone());
        }
        for (inequality, multiplier) in &parameters.multipliers {
            self.add_offset(multiplier * &inequality.bound);
            for (coordinate, weight) in &inequality.terms {
                self.add_coefficient(*coordinate, -&(multiplier * weight));
            }
        }
        let mut sources = Coefficients::new();
        while let Some((id, coefficients)) = self.coefficients.pop_last() {
            self.budget.charge(coefficients.len() as u64)?;
            match self.network.operators[id].operation {
                Operation::Source => _ = sources.insert(id, coefficients),
                _ => self.substitute_operator(id, &coefficients),
            }
        }
        for (group_index, group) in class.groups.iter().enumerate() {
            let bound = self.bound_group(group_index, group, &mut sources)?;
            self.add_offset(bound);
        }
        for simplex in &class.simplices {
            let bound = self.minimise_over_simplex(simplex, &mut sources);
            self.add_offset(bound);
        }
        for (id, coefficients) in sources {
            for (range, coefficient) in class.ranges[&id].iter().zip(&coefficients) {
                self.add_offset(range.minimise_product(coefficient));
            }
        }
        Ok(self.offset.round_down())
    }

    fn add_offset(&mut self, addend: Exact) {
        self.offset = std::mem::replace(&mut self.offset, Exact::ZERO) + addend;
    }

    fn add_coefficient(&mut self, (id, index): Coordinate, addend: Exact) {
        if !addend.is_zero() {
            let width = self.network.operators[id].width;
            let sum = &mut self.coefficients.entry(id).or_insert_with(|| vec![Exact::ZERO; width])[index];
            *sum = std::mem::replace(sum, Exact::ZERO) + addend;
        }
    }

    /// Replaces the outputs of operator `id` by a linear bound in its operands.
    fn substitute_operator(&mut self, id: OperatorId, coefficients: &[Exact]) {
        let (operator, ranges) = (&self.network.operators[id], &self.class.ranges);
        let nonzero_coefficients =
            coefficients.iter().enumerate().filter(|(_, coefficient)| !coefficient.is_zero());
        match &operator.operation {
            Operation::Affine(rows) => {
                for (index, coefficient) in nonzero_coefficients {
                    self.add_offset(coefficient * &rows[index].constant);
                    for (coordinate, weight) in &rows[index].terms {
                        self.add_coefficient(*coordinate, coefficient * weight);
                    }
                }
            }
            Operation::Matrix(matrix) => {
                let operand = operator.operands[0];
                let (weights, error) =
                    matrix.substitute_coefficients(coefficients, &ranges[&operand], &ranges[&id]);
                self.add_offset(-&error);
                weights
                    .into_iter()
                    .enumerate()
                    .for_each(|(index, weight)| self.add_coefficient((operand, index), weight));
            }
            _ => {
                let default_planes = self.get_default_planes(id);
                for (index, coefficient) in nonzero_coefficients {
                    let side = if coefficient.is_negative() { Side::Upper } else { Side::Lower };
                    let slopes =
                        [0, 1].map(|operand| self.parameters.slopes.get(&((id, index), side, operand)));
                    let plane = match slopes {
                        [None, None] => &default_planes[index][side as usize],
                        _ => &self.compute_plane((id, index), side, slopes),
                    };
                    self.add_offset(coefficient * &plane.intercept);
                    for (&operand, slope) in operator.operands.iter().zip(&plane.slopes) {
                        self.add_coefficient((operand, index), coefficient * slope);
                    }
                }
            }
        }
    }

    fn compute_plane(&self, (id, index): Coordinate, side: Side, slopes: [Option<&Exact>; 2]) -> Plane {
        let operator = &self.network.operators[id];
        let operands = [0, operator.operands.len() - 1]
            .map(|operand| self.class.get_range((operator.operands[operand], index)));
        RelaxedOutput { operation: &operator.operation, operands, output: self.class.get_range((id, index)) }
            .compute_plane(side, slopes)
    }

    fn get_default_planes(&self, id: OperatorId) -> Rc<[[Plane; 2]]> {
        let compute_planes =
            |index| [Side::Lower, Side::Upper].map(|side| self.compute_plane((id, index), side, [None; 2]));
        let mut cache = self.class.plane_cache.borrow_mut();
        Rc::clone(
            cache
                .entry(id)
                .or_insert_with(|| (0..self.network.operators[id].width).map(compute_planes).collect()),
        )
    }

    /// Removes the labels of `simplex` from `sources`, and returns the minimum of their terms.
    fn minimise_over_simplex(&self, simplex: &Simplex, sources: &mut Coefficients) -> Exact {
        let mut candidates = Vec::from_iter((!simplex.is_exhaustive).then_some(Exact::ZERO));
        let mut true_coefficient = None;
        for &label in &simplex.labels {
            let coefficient =
                sources.remove(&label).map_or(Exact::ZERO, |mut coefficients| coefficients.remove(0));
            match self.class.get_range((label, 0)) {
                range if range.low.is_positive() => true_coefficient = Some(coefficient),
                range if range.high.is_positive() => candidates.push(coefficient),
                _ => {}
            }
        }
        true_coefficient.or(candidates.into_iter().min()).unwrap_or(Exact::NEG_INFINITY)
    }

    /// Removes the binders of `group` from `sources`, and returns a lower bound on their terms.
    ///
    /// If only their ranges can be used, it leaves them and returns zero.
    fn bound_group(
        &self,
        group_index: usize,
        group: &Group,
        sources: &mut Coefficients,
    ) -> Result<Exact, CheckError> {
        let is_read = group.binders.iter().any(|(binder, _)| sources.contains_key(binder))
            || self.parameters.children.keys().any(|&(index, _)| index == group_index);
        let is_unbounded_sum = group.operator == AggregateOp::Sum && group.max_count.is_none();
        if !is_read || is_unbounded_sum || group.max_count == Some(0) {
            return Ok(Exact::ZERO);
        }
        let coefficients =
            group.binders.iter().map(|(binder, _)| sources.remove(binder).unwrap_or_default()).collect_vec();
        if group.operator == AggregateOp::Max {
            return self.bound_max(group_index, group, &coefficients);
        }
        let mut terms = Vec::new();
        for (&(_, message), coefficients) in group.binders.iter().zip(coefficients) {
            terms.extend(
                coefficients
                    .into_iter()
                    .enumerate()
                    .map(|(index, coefficient)| ((message, index), coefficient)),
            );
        }
        let mut required = Vec::new();
        for (count, indices) in &group.required {
            required.push((*count, self.bound_children(group_index, indices, &terms)?));
        }
        Ok(group.bound_linear_aggregate(&self.bound_children(group_index, &group.any, &terms)?, &required))
    }

    /// A maximum is at most the upper end of its range. It is at least each chosen match, and the lower end.
    fn bound_max(
        &self,
        group_index: usize,
        group: &Group,
        coefficients: &[Vec<Exact>],
    ) -> Result<Exact, CheckError> {
        let mut bound = Exact::ZERO;
        let mut requirement_terms = vec![Vec::new(); group.required.len()];
        for (&(binder, message), coefficients, ranges) in
            itertools::izip!(&group.binders, coefficients, &group.nonempty_ranges)
        {
            for (index, (coefficient, range)) in coefficients.iter().zip(ranges).enumerate() {
                let mut remainder = coefficient.clone();
                for (requirement, terms) in
                    requirement_terms.iter_mut().enumerate().filter(|_| coefficient.is_positive())
                {
                    let share = self.parameters.shares.get(&((binder, index), requirement));
                    let weight = share.map_or(remainder.clone(), |share| share * &remainder);
                    remainder = &remainder - &weight;
                    terms.push(((message, index), weight));
                }
                bound = bound + range.minimise_product(&remainder);
            }
        }
        for ((_, indices), terms) in group.required.iter().zip(requirement_terms) {
            bound = bound + self.bound_children(group_index, indices, &terms)?;
        }
        Ok(if group.min_count == 0 { bound.min(Exact::ZERO) } else { bound })
    }

    /// A lower bound on `terms` at each node of the children with these `indices`.
    fn bound_children(
        &self,
        group_index: usize,
        indices: &ops::Range<usize>,
        terms: &[(Coordinate, Exact)],
    ) -> Result<Exact, CheckError> {
        let (default_parameters, mut bounds) = (SiteParameters::default(), Vec::new());
        for (index, child) in self.class.groups[group_index].iter_children(indices) {
            let parameters =
                self.parameters.children.get(&(group_index, index)).unwrap_or(&default_parameters);
            bounds.push(
                SitePass::new(self.network, child, parameters, self.budget).compute_lower_bound(terms)?,
            );
        }
        Ok(bounds.into_iter().min().unwrap_or(Exact::NEG_INFINITY))
    }
}
