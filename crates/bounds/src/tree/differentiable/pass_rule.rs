//! The derivative of a backward pass's bound with respect to the parameters and to the ranges that it reads.
//!
//! The bound is the minimum of a relaxed network. By Danskin's theorem its derivative is that of the relaxed network at
//! the minimiser, which the forward pass computes: each coordinate's coefficient times the derivative of its own step.

use dhncheck_core::number::MatrixView;
use dhncheck_core::term::AggregateOp;
use itertools::Itertools;

use super::adjoints::Adjoints;
use super::interval_rules::{AggregateEndpoint, perturb_endpoint};
use crate::lanes::Lanes;
use crate::program::{Affine, Operation, Step};
use crate::rules::{Plane, Relaxation};
use crate::tree::backward::{Pass, SiteBuffers, interpolate_plane};
use crate::tree::schedule::Schedule;
use crate::tree::{Class, NodeBounds, ParameterCache, Target, Tree};

/// A slope that changes by more than this under a small perturbation has jumped, as when a ReLU becomes unstable.
const MAX_CONTINUOUS_SLOPE_CHANGE: f64 = 1e-2;

/// The derivative of the planes of one relaxation with respect to one endpoint of an operand's range.
struct RelaxationDerivative {
    operand: usize,
    is_upper: bool,
    planes: Relaxation,
}

/// For each relaxation of a class, its nonzero derivatives.
pub(super) struct RelaxationDerivatives(Vec<Vec<RelaxationDerivative>>);

impl RelaxationDerivatives {
    pub fn new(node: &NodeBounds) -> Self {
        let nonlinear_steps =
            node.program.steps.iter().filter(|step| !matches!(step.operation, Operation::Affine(_)));
        let outputs =
            nonlinear_steps.flat_map(|step| (0..step.outputs.len()).map(move |offset| (step, offset)));
        Self(outputs.map(|(step, offset)| differentiate_relaxation(node, step, offset)).collect())
    }
}

/// Differentiates by finite differences, so that each relaxation rule is written once.
fn differentiate_relaxation(node: &NodeBounds, step: &Step, offset: usize) -> Vec<RelaxationDerivative> {
    let relaxation = &node.relaxations[step.first_relaxation + offset];
    let depends_on_ranges = match step.operation {
        Operation::Activation(..) => relaxation.lower != relaxation.upper && relaxation.has_parameter(),
        Operation::Product(..) => true,
        _ => false,
    };
    if node.is_empty || !depends_on_ranges {
        return Vec::new();
    }
    let operands = step.get_operands(offset).expect("the step is not affine");
    let differentiate = |(operand, is_upper)| {
        let (perturbed, difference) = perturb_endpoint(node.ranges[operand], is_upper);
        let ranges = operands.map(|other| if other == operand { perturbed } else { node.ranges[other] });
        let changed = step.operation.compute_relaxation(ranges, node.ranges[step.outputs.start + offset]);
        let is_continuous = |(new, old): (&Plane, &Plane)| {
            (new.slopes[0] - old.slopes[0]).abs() <= MAX_CONTINUOUS_SLOPE_CHANGE.max(2.0 * difference.abs())
                && (new.intercept - old.intercept).is_finite()
        };
        let subtract = |new: [Plane; 2], old: [Plane; 2]| {
            [0, 1].map(|index| Plane {
                slopes: [0, 1]
                    .map(|slope| (new[index].slopes[slope] - old[index].slopes[slope]) / difference),
                intercept: (new[index].intercept - old[index].intercept) / difference,
            })
        };
        let planes = Relaxation {
            lower: subtract(changed.lower, relaxation.lower),
            upper: subtract(changed.upper, relaxation.upper),
            default_alpha: 0.0,
        };
        let is_usable = changed.iter_planes().zip(relaxation.iter_planes()).all(is_continuous);
        is_usable.then_some(RelaxationDerivative { operand, is_upper, planes })
    };
    operands.into_iter().dedup().cartesian_product([false, true]).filter_map(differentiate).collect()
}

pub(super) struct PassDifferentiator<'a> {
    pub tree: &'a Tree,
    pub classes: &'a [Class],
    /// One element for each class.
    pub derivatives: &'a [RelaxationDerivatives],
    pub leak: f64,
}

/// One site of a completed pass.
struct SiteView<'a> {
    class: usize,
    buffers: &'a SiteBuffers<f32>,
    /// In each lane, the derivative of the objective with respect to the site's bound.
    scale: Lanes<f32>,
    /// The slopes, from the site's first.
    slopes: &'a [Lanes<f32>],
}

impl SiteView<'_> {
    /// The derivative of the objective with respect to the value of `coordinate`.
    fn get_adjoint(&self, coordinate: usize) -> Lanes<f32> {
        self.buffers.coefficients[coordinate] * self.scale
    }
}

fn sum_lanes(lanes: Lanes<f32>) -> f64 {
    lanes.0.iter().sum::<f32>().into()
}

impl PassDifferentiator<'_> {
    /// Propagates the adjoint of each endpoint in `seeds` through the pass that computed it. `warm_starts` has the
    /// slopes and multipliers, if they were optimised.
    pub fn backpropagate(
        &self,
        seeds: &[(Target, f64)],
        warm_starts: Option<&ParameterCache>,
        adjoints: &mut Adjoints,
    ) {
        let tree = self.tree;
        let objectives = seeds.iter().map(|(target, _)| target.to_objective()).collect_vec();
        let schedule = Schedule::new(tree, &objectives, warm_starts.is_some());
        let rows = warm_starts
            .map_or_default(|cache| seeds.iter().map(|(target, _)| cache[target].clone()).collect_vec());
        let parameters = tree.gather_parameters(&schedule, &rows);
        let mut pass = Pass::new(tree, &schedule, &objectives);
        let bounds = pass.run_backward(&parameters);
        pass.run_forward(&parameters, &mut vec![Lanes::zero(); parameters.len()]);

        // An upper endpoint is the negated lower bound of the negated coordinate.
        let root_scale = Lanes::from_fn(|lane| match seeds.get(lane) {
            Some(&(target, adjoint)) if bounds[lane].is_finite() => {
                (if target.is_upper { -adjoint } else { adjoint }) as f32
            }
            _ => 0.0,
        });
        let mut scales = vec![Lanes::zero(); tree.sites.len()];
        for site in (0..tree.sites.len()).filter(|&site| schedule.sites[site].is_active) {
            scales[site] = match tree.sites[site].parent {
                None => root_scale,
                Some((parent, group))
                    if tree.sites[parent].neighbours[group].operator == AggregateOp::Max =>
                {
                    scales[parent] * pass.sites[site].weight * pass.sites[parent].presences[group]
                }
                Some((parent, _)) => scales[parent] * pass.sites[site].weight,
            };
            if scales[site].is_zero() {
                continue;
            }
            let view = SiteView {
                class: tree.sites[site].class,
                buffers: &pass.sites[site],
                scale: scales[site],
                slopes: &parameters[tree.sites[site].first_parameter..],
            };
            for &index in &schedule.sites[site].steps {
                match &tree.nodes[site].program.steps[index] {
                    step @ Step { operation: Operation::Affine(affine), .. } => {
                        backpropagate_affine(&view, step, affine, adjoints)
                    }
                    step => self.backpropagate_relaxations(&view, step, adjoints),
                }
            }
            for &source in &schedule.sites[site].sources {
                let coefficient = view.buffers.coefficients[source];
                let adjoint = view.get_adjoint(source);
                adjoints.add_to_endpoint(
                    view.class,
                    source,
                    false,
                    sum_lanes(coefficient.select_by_sign(adjoint, Lanes::zero())),
                );
                adjoints.add_to_endpoint(
                    view.class,
                    source,
                    true,
                    sum_lanes(coefficient.select_by_sign(Lanes::zero(), adjoint)),
                );
            }
            for &group in &schedule.sites[site].open_groups {
                if tree.sites[site].neighbours[group].operator == AggregateOp::Max {
                    self.backpropagate_max(
                        &view,
                        group,
                        &parameters[tree.sites[site].group_parameters[group]..],
                        adjoints,
                    );
                }
            }
        }
    }

    fn backpropagate_relaxations(&self, view: &SiteView, step: &Step, adjoints: &mut Adjoints) {
        let node = &self.classes[view.class].bounds;
        for (offset, output) in step.outputs.clone().enumerate() {
            let coefficient = view.buffers.coefficients[output];
            let adjoint = view.get_adjoint(output);
            if adjoint.is_zero() {
                continue;
            }
            let operands = step.get_operands(offset).expect("the step is not affine");
            let [left, right] = operands.map(|operand| view.buffers.values[operand]);
            let index = step.first_relaxation + offset;
            let alpha = view.slopes[index];
            for RelaxationDerivative { operand, is_upper, planes } in &self.derivatives[view.class].0[index] {
                let change = interpolate_plane(planes, coefficient, alpha, |plane| plane.intercept)
                    + left * interpolate_plane(planes, coefficient, alpha, |plane| plane.slopes[0])
                    + right * interpolate_plane(planes, coefficient, alpha, |plane| plane.slopes[1]);
                adjoints.add_to_endpoint(view.class, *operand, *is_upper, sum_lanes(adjoint * change));
            }
            if self.leak > 0.0 && matches!(step.operation, Operation::Activation(..)) {
                let slope =
                    interpolate_plane(&node.relaxations[index], coefficient, alpha, |plane| plane.slopes[0]);
                let flat_adjoint = slope
                    .abs()
                    .select_by_sign(Lanes::zero(), coefficient.select_by_sign(adjoint, Lanes::zero()));
                adjoints.add_to_endpoint(view.class, operands[0], false, self.leak * sum_lanes(flat_adjoint));
            }
        }
    }

    /// A negative coefficient reads the upper endpoint of a maximum. What no required match takes of a positive one reads
    /// the lower endpoint.
    fn backpropagate_max(
        &self,
        view: &SiteView,
        group: usize,
        fractions: &[Lanes<f32>],
        adjoints: &mut Adjoints,
    ) {
        let class = &self.classes[view.class];
        let outputs = &class.bounds.program.groups[group].outputs;
        for (message, &output) in outputs.iter().enumerate() {
            let coefficient = view.buffers.coefficients[output];
            let adjoint = view.get_adjoint(output) * view.buffers.presences[group];
            let mut low_adjoint = coefficient.select_by_sign(adjoint, Lanes::zero());
            let high_adjoint = adjoint - low_adjoint;
            for requirement in 0..class.neighbours[group].required.len() {
                low_adjoint = low_adjoint - low_adjoint * fractions[requirement * outputs.len() + message];
            }
            for (is_upper, lanes) in [(false, low_adjoint), (true, high_adjoint)] {
                if !lanes.is_zero() {
                    let endpoint = AggregateEndpoint { class: view.class, group, message, is_upper };
                    endpoint.backpropagate(self.classes, sum_lanes(lanes), adjoints);
                }
            }
        }
    }
}

fn backpropagate_affine(view: &SiteView, step: &Step, affine: &Affine, adjoints: &mut Adjoints) {
    if let Some(parameter) = affine.bias_parameter {
        let gradient = adjoints.get_parameter_gradient(parameter, step.outputs.len());
        for (entry, output) in gradient.iter_mut().zip(step.outputs.clone()) {
            *entry += sum_lanes(view.get_adjoint(output)) as f32;
        }
    }
    if affine.dense.is_empty() {
        return;
    }
    let output_adjoints = step.outputs.clone().map(|output| view.get_adjoint(output).0).collect_vec();
    let lane_count = view.scale.0.len();
    for (matrix, start) in &affine.dense {
        let Some(parameter) = matrix.parameter else { continue };
        let inputs = &view.buffers.values[*start..][..matrix.tensor.column_count()];
        let inputs = inputs.iter().map(|lanes| lanes.0).collect_vec();
        MatrixView::new(output_adjoints.as_flattened(), lane_count).multiply(
            MatrixView::new(inputs.as_flattened(), lane_count).transposed(),
            adjoints.get_parameter_gradient(parameter, matrix.tensor.len()),
            true,
        );
    }
}
