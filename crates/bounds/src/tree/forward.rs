//! The forward pass: the point at which the last backward pass attains its bound.
//!
//! The bound is the value of a function that is linear in each parameter, so that point gives its gradient.

use dhncheck_core::term::AggregateOp;
use multiversion::multiversion;

use super::NodeBounds;
use super::backward::{GroupView, Pass, SiteBuffers, compute_ball_statistics, interpolate_plane};
use super::relaxations::clamp_to_finite;
use crate::lanes::{LANE_COUNT, Lanes};
use crate::program::{Operation, Step};
use crate::rules::layer_norm;

impl Pass<'_, f32> {
    /// Writes the gradient of each site's bound with respect to each of its scheduled parameters.
    pub fn run_forward(&mut self, parameters: &[Lanes<f32>], gradients: &mut [Lanes<f32>]) {
        for site in (0..self.sites.len()).rev().filter(|&site| self.schedule.sites[site].is_active) {
            evaluate_site(self, site, parameters, gradients);
        }
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn evaluate_site(pass: &mut Pass<f32>, site: usize, parameters: &[Lanes<f32>], gradients: &mut [Lanes<f32>]) {
    let tree = pass.tree;
    let schedule = &pass.schedule.sites[site];
    let node = &*tree.nodes[site];
    pass.sites[site].values.resize(node.program.coordinate_count, Lanes::zero());
    pass.sites[site].choose_source_values(node, &schedule.sources);
    for &group in &schedule.open_groups {
        evaluate_group(pass, site, group, parameters, gradients);
    }
    let buffers = &mut pass.sites[site];
    let first_parameter = tree.sites[site].first_parameter;
    for &index in &schedule.steps {
        let step = &node.program.steps[index];
        buffers.evaluate_step(node, step, &parameters[first_parameter..], &mut gradients[first_parameter..]);
    }
    for &index in &schedule.constraints {
        let constraint = &tree.constraints[index].1;
        let mut violation = Lanes::splat(constraint.bound);
        for &(coordinate, weight) in &constraint.terms {
            violation = buffers.values[coordinate].mul_add(Lanes::splat(-weight), violation);
        }
        gradients[tree.slope_count + index] = violation;
    }
}

#[inline(always)]
fn evaluate_group(
    pass: &mut Pass<f32>,
    site: usize,
    group: usize,
    parameters: &[Lanes<f32>],
    gradients: &mut [Lanes<f32>],
) {
    let tree = pass.tree;
    let schedule = pass.schedule;
    let GroupView { buffers, descendants, neighbours, outputs } = pass.get_group_view(site, group);
    let is_active = |child: &usize| schedule.sites[*child].is_active;
    if neighbours.operator != AggregateOp::Max {
        outputs.iter().for_each(|&output| buffers.values[output] = Lanes::zero());
        for child in neighbours.iter_classes().filter(is_active) {
            let SiteBuffers { values, weight, .. } = &descendants[child - site - 1];
            for (&output, &message) in outputs.iter().zip(&tree.nodes[child].program.messages) {
                buffers.values[output] = values[message].mul_add(*weight, buffers.values[output]);
            }
        }
        return;
    }
    for (index, (&output, range)) in outputs.iter().zip(&tree.nodes[site].nonempty_ranges[group]).enumerate()
    {
        let coefficient = buffers.coefficients[output];
        let mut value = Lanes::splat(clamp_to_finite(range.low));
        for (requirement_index, requirement) in neighbours.required.iter().enumerate().rev() {
            let mut message = Lanes::zero();
            for child in requirement.classes.iter().copied().filter(is_active) {
                let SiteBuffers { values, weight, .. } = &descendants[child - site - 1];
                message = values[tree.nodes[child].program.messages[index]].mul_add(*weight, message);
            }
            let parameter =
                tree.sites[site].group_parameters[group] + requirement_index * outputs.len() + index;
            gradients[parameter] = coefficient.positive_part() * (message - value);
            value = (message - value).mul_add(parameters[parameter], value);
        }
        let value = coefficient.select_by_sign(value, Lanes::splat(clamp_to_finite(range.high)));
        buffers.values[output] = value * buffers.presences[group];
    }
}

impl SiteBuffers<f32> {
    #[inline(always)]
    fn choose_source_values(&mut self, node: &NodeBounds, sources: &[usize]) {
        for &source in sources {
            let coefficient = self.coefficients[source];
            let range = node.ranges[source];
            let (low, high) = (clamp_to_finite(range.low), clamp_to_finite(range.high));
            let end = coefficient.select_by_sign(Lanes::splat(low), Lanes::splat(high));
            self.values[source] = coefficient.abs().select_by_sign(end, Lanes::splat((low + high) / 2.0));
        }
        for simplex in &node.simplices {
            let labels: Vec<_> = node.list_free_labels(simplex).collect();
            labels.iter().for_each(|&label| self.values[label] = Lanes::zero());
            for lane in 0..LANE_COUNT {
                let options = labels.iter().map(|&label| (self.coefficients[label].0[lane], label));
                let best = options.min_by(|left, right| left.0.total_cmp(&right.0));
                if let Some((_, label)) =
                    best.filter(|&(coefficient, _)| simplex.is_exhaustive || coefficient < 0.0)
                {
                    self.values[label].0[lane] = 1.0;
                }
            }
        }
    }

    /// `slopes` and `gradients` start at the site's first parameter.
    #[inline(always)]
    fn evaluate_step(
        &mut self,
        node: &NodeBounds,
        step: &Step,
        slopes: &[Lanes<f32>],
        gradients: &mut [Lanes<f32>],
    ) {
        let (operands, outputs) = self.values.split_at_mut(step.outputs.start);
        let outputs = &mut outputs[..step.outputs.len()];
        let coefficients = &self.coefficients[step.outputs.clone()];
        match step.operation {
            Operation::Affine(ref affine) => affine.evaluate(operands, outputs),
            Operation::Ball(operand) => {
                let alphas = &slopes[step.first_relaxation..];
                let (mean, norm) = compute_ball_statistics(coefficients, alphas);
                let radius = layer_norm::compute_radius(outputs.len()) as f32;
                let scale = norm.map(|norm| -radius / (norm + 1e-20));
                for (index, &coefficient) in coefficients.iter().enumerate() {
                    let on_sphere = (coefficient - coefficient * alphas[index] - mean) * scale;
                    let difference = operands[operand + index] - on_sphere;
                    outputs[index] = difference.mul_add(alphas[index], on_sphere);
                    gradients[step.first_relaxation + index] = coefficient * difference;
                }
            }
            Operation::Activation(_, left) | Operation::Positive(left) | Operation::Product(left, _) => {
                for (index, &coefficient) in coefficients.iter().enumerate() {
                    let relaxation = &node.relaxations[step.first_relaxation + index];
                    let mut ends = [Lanes::zero(), Lanes::splat(1.0)];
                    for end in &mut ends {
                        let mut value =
                            interpolate_plane(relaxation, coefficient, *end, |plane| plane.intercept);
                        value += operands[left + index]
                            * interpolate_plane(relaxation, coefficient, *end, |plane| plane.slopes[0]);
                        if let Operation::Product(_, right) = step.operation {
                            value += operands[right + index]
                                * interpolate_plane(relaxation, coefficient, *end, |plane| plane.slopes[1]);
                        }
                        *end = value;
                    }
                    let difference = ends[1] - ends[0];
                    outputs[index] = difference.mul_add(slopes[step.first_relaxation + index], ends[0]);
                    gradients[step.first_relaxation + index] = coefficient * difference;
                }
            }
        }
    }
}
