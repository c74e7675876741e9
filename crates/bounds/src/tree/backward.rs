//! The backward pass (CROWN): a lower bound on each objective of a batch.
//!
//! The invariant at each site is that the function to bound is at least `offset + dot(coefficients, coordinates)`.

use std::collections::BTreeMap;
use std::sync::Arc;

use dhncheck_core::term::AggregateOp;
use multiversion::multiversion;

use super::relaxations::clamp_to_finite;
use super::schedule::{Schedule, SiteSchedule};
use super::{Neighbours, NodeBounds, Objective, Tree};
use crate::lanes::{LANE_COUNT, Lanes, Scalar};
use crate::program::{Operation, Step};
use crate::rules::aggregate::bound_linear_aggregate;
use crate::rules::rounding::MAX_UNDERFLOW_ERROR;
use crate::rules::{Plane, Relaxation, layer_norm};

/// The state of a pass at one site.
pub(super) struct SiteBuffers<F> {
    pub coefficients: Vec<Lanes<F>>,
    /// The minimiser of the relaxation, once the forward pass has run.
    pub values: Vec<Lanes<F>>,
    offset: Lanes<F>,
    rounding_error: Lanes<F>,
    /// For each group under `Max`: the part of its bound that comes from its ranges.
    group_offsets: Vec<Lanes<F>>,
    /// For each group under `Max`: 1 if the bound is attained with a match, and otherwise 0.
    pub presences: Vec<Lanes<F>>,
    /// The weight of its messages in the parent's group, at the minimiser.
    pub weight: Lanes<F>,
    pub lower_bounds: [f64; LANE_COUNT],
}

pub(super) struct Pass<'a, F> {
    pub tree: &'a Tree,
    pub schedule: &'a Schedule,
    /// One objective per lane.
    objectives: &'a [Objective],
    pub sites: Vec<SiteBuffers<F>>,
}

/// One group of a site, with the buffers that a pass needs to cross it.
pub(super) struct GroupView<'a, F> {
    pub buffers: &'a mut SiteBuffers<F>,
    /// The buffers of all later sites. Those of `child` are at index `child - site - 1`.
    pub descendants: &'a mut [SiteBuffers<F>],
    pub neighbours: &'a Neighbours,
    /// The coordinates of the site that receive the group's aggregates.
    pub outputs: &'a [usize],
}

impl<'a, F: Scalar> Pass<'a, F> {
    pub fn new(tree: &'a Tree, schedule: &'a Schedule, objectives: &'a [Objective]) -> Self {
        let create_buffers = |(node, schedule): (&Arc<NodeBounds>, &SiteSchedule)| {
            let create_zeros = |count| vec![Lanes::zero(); if schedule.is_active { count } else { 0 }];
            SiteBuffers {
                coefficients: create_zeros(node.program.coordinate_count),
                values: Vec::new(),
                offset: Lanes::zero(),
                rounding_error: Lanes::zero(),
                group_offsets: create_zeros(node.program.groups.len()),
                presences: create_zeros(node.program.groups.len()),
                weight: Lanes::zero(),
                lower_bounds: [0.0; _],
            }
        };
        Self {
            tree,
            schedule,
            objectives,
            sites: tree.nodes.iter().zip(&schedule.sites).map(create_buffers).collect(),
        }
    }

    #[inline(always)]
    pub fn get_group_view(&mut self, site: usize, group: usize) -> GroupView<'_, F> {
        let (ancestors, descendants) = self.sites.split_at_mut(site + 1);
        GroupView {
            buffers: &mut ancestors[site],
            descendants,
            neighbours: &self.tree.sites[site].neighbours[group],
            outputs: &self.tree.nodes[site].program.groups[group].outputs,
        }
    }

    /// The lower bound of each lane. It is rigorous if `F` is, and never NaN.
    pub fn run_backward(&mut self, parameters: &[Lanes<F>]) -> [f64; LANE_COUNT] {
        for site in &mut self.sites {
            Lanes::fill_with_zeros(&mut site.coefficients);
            (site.offset, site.rounding_error, site.weight) = (Lanes::zero(), Lanes::zero(), Lanes::zero());
        }
        for (lane, objective) in self.objectives.iter().enumerate() {
            for &(coordinate, weight) in &objective.terms {
                let coefficient =
                    Lanes::from_fn(|other| F::from_f64(if other == lane { weight } else { 0.0 }));
                self.sites[objective.site].add_coefficient(
                    &self.tree.nodes[objective.site],
                    coordinate,
                    coefficient,
                );
            }
        }
        let active_sites = (0..self.sites.len()).filter(|&site| self.schedule.sites[site].is_active);
        active_sites.clone().for_each(|site| substitute_site(self, site, parameters));
        active_sites.rev().for_each(|site| self.combine_site(site));
        self.sites[0].lower_bounds
    }

    /// The nonzero coefficients that the last pass propagated to the messages of `site` in `lane`.
    pub fn list_message_coefficients(
        &self,
        site: usize,
        parameters: &[Lanes<F>],
        lane: usize,
    ) -> Vec<(usize, f64)> {
        let Some((parent, group)) =
            self.tree.sites[site].parent.filter(|_| self.schedule.sites[site].is_active)
        else {
            return Vec::new();
        };
        let neighbours = &self.tree.sites[parent].neighbours[group];
        let outputs = &self.tree.nodes[parent].program.groups[group].outputs;
        let mut weights: Vec<_> = outputs
            .iter()
            .map(|&output| self.sites[parent].coefficients[output].0[lane].into_f64())
            .collect();
        if neighbours.operator == AggregateOp::Max {
            let slopes = parameters[self.tree.sites[parent].group_parameters[group]..].chunks(outputs.len());
            for (requirement, slopes) in neighbours.required.iter().zip(slopes) {
                let contains_site = requirement.classes.contains(&site);
                for (weight, slope) in weights.iter_mut().zip(slopes) {
                    let fraction = slope.0[lane].into_f64();
                    *weight = weight.max(0.0) * if contains_site { fraction } else { 1.0 - fraction };
                }
                if contains_site {
                    break;
                }
            }
        }
        // Two messages may be one coordinate.
        let mut totals = BTreeMap::new();
        for (&message, weight) in self.tree.nodes[site].program.messages.iter().zip(weights) {
            *totals.entry(message).or_insert(0.0) += weight;
        }
        totals.into_iter().filter(|&(_, weight)| weight != 0.0).collect()
    }

    /// Adds the bounds of the site's children to its own offset.
    fn combine_site(&mut self, site: usize) {
        let SiteBuffers { offset, rounding_error, .. } = self.sites[site];
        for lane in 0..LANE_COUNT {
            let mut bound =
                offset.0[lane].into_f64() - 2.0 * rounding_error.0[lane].into_f64() - MAX_UNDERFLOW_ERROR;
            for &group in &self.schedule.sites[site].open_groups {
                bound = bound.next_down() + self.combine_group(site, group, lane);
            }
            self.sites[site].lower_bounds[lane] =
                if bound.is_finite() { bound.next_down() } else { f64::NEG_INFINITY };
        }
    }

    /// The lower bound of what one group contributes in one lane. Records which children attain it.
    fn combine_group(&mut self, site: usize, group: usize, lane: usize) -> f64 {
        let Neighbours { operator, any, required } = &self.tree.sites[site].neighbours[group];
        let count = self.tree.nodes[site].match_counts[group];
        if *operator == AggregateOp::Max {
            let mut bound = self.sites[site].group_offsets[group].0[lane].into_f64();
            for requirement in required {
                let (child, child_bound) = self.find_min_bound(&requirement.classes, lane);
                self.sites[child].weight.0[lane] = F::one();
                bound = (bound + child_bound).next_down();
            }
            let is_absent = count.min == 0 && bound > 0.0 && bound.is_finite();
            self.sites[site].presences[group].0[lane] = if is_absent { F::zero() } else { F::one() };
            return if is_absent { 0.0 } else { bound };
        }
        let (any_child, any_bound) = self.find_min_bound(any, lane);
        let requirements = required.iter().map(|requirement| {
            let (child, bound) = self.find_min_bound(&requirement.classes, lane);
            (Some(child), Some((requirement.count, bound)))
        });
        let (required_child, bound) = requirements
            .chain(required.is_empty().then_some((None, None)))
            .map(|(child, requirement)| {
                (child, bound_linear_aggregate(*operator, count, any_bound, requirement))
            })
            .max_by(|left, right| left.1.value.total_cmp(&right.1.value))
            .expect("there is at least one option");
        self.sites[any_child].weight.0[lane] = F::from_f64(bound.any_weight);
        if let Some(child) = required_child {
            self.sites[child].weight.0[lane] = F::from_f64(bound.required_weight);
        }
        bound.value
    }

    /// The site with the lowest bound in `lane`, and that bound.
    fn find_min_bound(&self, sites: &[usize], lane: usize) -> (usize, f64) {
        let active_sites = sites.iter().filter(|&&site| self.schedule.sites[site].is_active);
        active_sites
            .map(|&site| (site, self.sites[site].lower_bounds[lane]))
            .min_by(|left, right| left.1.total_cmp(&right.1))
            .expect("a group that can have a match has a class that is not empty")
    }
}

/// Back-substitutes the site's coefficients to its sources, and propagates those of its groups to its children.
#[multiversion(targets("x86_64+avx2+fma"))]
fn substitute_site<F: Scalar>(pass: &mut Pass<F>, site: usize, parameters: &[Lanes<F>]) {
    let tree = pass.tree;
    let schedule = &pass.schedule.sites[site];
    let node = &*tree.nodes[site];
    let buffers = &mut pass.sites[site];
    for &index in &schedule.constraints {
        let multiplier = parameters[tree.slope_count + index].positive_part();
        let constraint = &tree.constraints[index].1;
        buffers.offset = multiplier.mul_add(Lanes::splat(constraint.bound), buffers.offset);
        buffers.add_rounding_error(multiplier, node.rounding_factor * constraint.bound.abs());
        for &(coordinate, weight) in &constraint.terms {
            buffers.add_coefficient(node, coordinate, multiplier * Lanes::splat(-weight));
        }
    }
    let slopes = &parameters[tree.sites[site].first_parameter..];
    for &index in schedule.steps.iter().rev() {
        buffers.substitute_step(node, &node.program.steps[index], slopes);
    }
    buffers.concretise_sources(node, &schedule.sources);
    if F::IS_RIGOROUS {
        for coordinate in 0..node.program.coordinate_count {
            buffers.add_rounding_error(buffers.coefficients[coordinate], node.rounding_errors[coordinate]);
        }
    }
    for &group in &schedule.open_groups {
        distribute_group(pass, site, group, parameters);
    }
}

/// Propagates the coefficients of a group's outputs to the messages of its children.
#[inline(always)]
fn distribute_group<F: Scalar>(pass: &mut Pass<F>, site: usize, group: usize, parameters: &[Lanes<F>]) {
    let tree = pass.tree;
    let schedule = pass.schedule;
    let GroupView { buffers, descendants, neighbours, outputs } = pass.get_group_view(site, group);
    let is_active = |child: &usize| schedule.sites[*child].is_active;
    if neighbours.operator != AggregateOp::Max {
        for child in neighbours.iter_classes().filter(is_active) {
            let node = &*tree.nodes[child];
            for (&output, &message) in outputs.iter().zip(&node.program.messages) {
                descendants[child - site - 1].add_coefficient(node, message, buffers.coefficients[output]);
            }
        }
        return;
    }
    // A maximum is at most the upper end of its range. It is at least each chosen match, and the lower end.
    let slopes = &parameters[tree.sites[site].group_parameters[group]..];
    let mut offset = Lanes::zero();
    for (index, (&output, range)) in outputs.iter().zip(&tree.nodes[site].nonempty_ranges[group]).enumerate()
    {
        let mut remainder = buffers.coefficients[output].positive_part();
        offset = (buffers.coefficients[output] - remainder)
            .mul_add(Lanes::splat(clamp_to_finite(range.high)), offset);
        for (requirement_index, requirement) in neighbours.required.iter().enumerate() {
            let fraction = remainder * slopes[requirement_index * outputs.len() + index];
            remainder = remainder - fraction;
            for child in requirement.classes.iter().copied().filter(is_active) {
                let node = &*tree.nodes[child];
                descendants[child - site - 1].add_coefficient(node, node.program.messages[index], fraction);
            }
        }
        offset = remainder.mul_add(Lanes::splat(clamp_to_finite(range.low)), offset);
    }
    buffers.group_offsets[group] = offset;
}

/// One field of the plane that bounds `coefficient * output` from below.
#[inline(always)]
pub(super) fn interpolate_plane<F: Scalar>(
    relaxation: &Relaxation,
    coefficient: Lanes<F>,
    alpha: Lanes<F>,
    get_field: impl Fn(&Plane) -> f64,
) -> Lanes<F> {
    let [lower, upper] = [&relaxation.lower, &relaxation.upper];
    let first =
        coefficient.select_by_sign(Lanes::splat(get_field(&lower[0])), Lanes::splat(get_field(&upper[0])));
    let second =
        coefficient.select_by_sign(Lanes::splat(get_field(&lower[1])), Lanes::splat(get_field(&upper[1])));
    (second - first).mul_add(alpha, first)
}

/// For a `Ball` step: the mean and the centred norm of the part of `coefficients` that is not passed through.
#[inline(always)]
pub(super) fn compute_ball_statistics<F: Scalar>(
    coefficients: &[Lanes<F>],
    alphas: &[Lanes<F>],
) -> (Lanes<F>, Lanes<F>) {
    let mut sum = Lanes::zero();
    let mut squares = Lanes::zero();
    for (&coefficient, &alpha) in coefficients.iter().zip(alphas) {
        sum += coefficient - coefficient * alpha;
    }
    let mean = sum * Lanes::splat(1.0 / coefficients.len() as f64);
    for (&coefficient, &alpha) in coefficients.iter().zip(alphas) {
        let deviation = coefficient - coefficient * alpha - mean;
        squares = deviation.mul_add(deviation, squares);
    }
    (mean, squares.map(F::sqrt))
}

impl<F: Scalar> SiteBuffers<F> {
    #[inline(always)]
    fn add_rounding_error(&mut self, coefficient: Lanes<F>, error_per_unit: f64) {
        if F::IS_RIGOROUS {
            let magnitude = coefficient.abs();
            // An infinite error is added only in lanes with a nonzero coefficient. A NaN coefficient propagates.
            self.rounding_error +=
                magnitude.select_by_sign(magnitude * Lanes::splat(error_per_unit), magnitude);
        }
    }

    #[inline(always)]
    fn add_coefficient(&mut self, node: &NodeBounds, coordinate: usize, coefficient: Lanes<F>) {
        self.coefficients[coordinate] += coefficient;
        if F::IS_RIGOROUS {
            self.add_rounding_error(coefficient, node.rounding_factor * node.get_magnitude(coordinate));
        }
    }

    /// Replaces the step's outputs by a linear bound in its operands. `slopes` starts at the site's first parameter.
    #[inline(always)]
    fn substitute_step(&mut self, node: &NodeBounds, step: &Step, slopes: &[Lanes<F>]) {
        let (operands, outputs) = self.coefficients.split_at_mut(step.outputs.start);
        let outputs = &outputs[..step.outputs.len()];
        let mut offset = self.offset;
        match step.operation {
            Operation::Affine(ref affine) => {
                for (coefficient, bias) in outputs.iter().zip(&affine.bias) {
                    offset = coefficient.mul_add(Lanes::splat(bias.centre), offset);
                }
                affine.backpropagate(outputs, operands);
            }
            Operation::Ball(operand) => {
                let alphas = &slopes[step.first_relaxation..];
                let radius = layer_norm::compute_radius(outputs.len());
                offset = compute_ball_statistics(outputs, alphas).1.mul_add(Lanes::splat(-radius), offset);
                for (index, &coefficient) in outputs.iter().enumerate() {
                    operands[operand + index] += coefficient * alphas[index];
                }
            }
            Operation::Activation(_, left) | Operation::Positive(left) | Operation::Product(left, _) => {
                for (index, &coefficient) in outputs.iter().enumerate() {
                    let relaxation = &node.relaxations[step.first_relaxation + index];
                    let alpha = slopes[step.first_relaxation + index];
                    let intercept =
                        interpolate_plane(relaxation, coefficient, alpha, |plane| plane.intercept);
                    offset = coefficient.mul_add(intercept, offset);
                    operands[left + index] += coefficient
                        * interpolate_plane(relaxation, coefficient, alpha, |plane| plane.slopes[0]);
                    if let Operation::Product(_, right) = step.operation {
                        operands[right + index] += coefficient
                            * interpolate_plane(relaxation, coefficient, alpha, |plane| plane.slopes[1]);
                    }
                }
            }
        }
        self.offset = offset;
    }

    /// Adds the minimum over the ranges of `sources` to the offset. The labels of a simplex take their joint minimum.
    #[inline(always)]
    fn concretise_sources(&mut self, node: &NodeBounds, sources: &[usize]) {
        let mut offset = self.offset;
        for &source in sources {
            let coefficient = self.coefficients[source];
            let range = node.ranges[source];
            let endpoint = coefficient.select_by_sign(
                Lanes::splat(clamp_to_finite(range.low)),
                Lanes::splat(clamp_to_finite(range.high)),
            );
            offset = coefficient.mul_add(endpoint, offset);
        }
        for simplex in &node.simplices {
            let mut min_coefficient = (!simplex.is_exhaustive).then(Lanes::zero);
            for label in node.list_free_labels(simplex) {
                let coefficient = self.coefficients[label];
                offset += (Lanes::zero() - coefficient).positive_part();
                min_coefficient = Some(min_coefficient.map_or(coefficient, |min_coefficient| {
                    (min_coefficient - coefficient).select_by_sign(coefficient, min_coefficient)
                }));
            }
            offset += min_coefficient.unwrap_or(Lanes::zero());
        }
        self.offset = offset;
    }
}
