//! The margin by which bound propagation refutes a class, as a differentiable function of a network's parameters.
//!
//! The forward computation is the prover's: interval rules, tightened by backward passes. Each endpoint of a range thus
//! comes from one of the two. The gradient follows the endpoints in reverse order, and differentiates whichever rule gave
//! each (`interval_rules`, `pass_rule`). Gradients only guide training, so they are not rigorous.

mod adjoints;
mod interval_rules;
mod margin;
mod pass_rule;

use std::sync::Arc;

use dhncheck_core::budget::{AbortReason, Budget};
use itertools::Itertools;

use self::adjoints::Adjoints;
use self::margin::{ClassMargin, compute_class_margins};
use self::pass_rule::{PassDifferentiator, RelaxationDerivatives};
use super::{Class, ParameterCache, Target, Tree};
use crate::lanes::LANE_COUNT;
use crate::matrix::Matrix;

/// The steps of gradient ascent on the slopes and multipliers of a margin, in each evaluation. They start from those of
/// the previous evaluation.
const MARGIN_ITERATION_COUNT: usize = 3;

/// How the ranges of hidden units are bounded. A margin itself always gets a backward pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntermediateBounds {
    /// Interval rules alone, as in CROWN-IBP.
    Intervals,
    /// The tighter of intervals and a backward pass, as in the prover.
    Crown,
}

/// Node classes whose programs have trainable parameters.
pub struct DifferentiableBounds {
    /// The classes before propagation. They do not depend on the values of the parameters.
    templates: Vec<Class>,
    roots: Vec<usize>,
    /// The state of the last evaluation.
    classes: Vec<Class>,
    margins: Vec<ClassMargin>,
    /// For each class, the slopes and multipliers of its margins.
    warm_starts: Vec<ParameterCache>,
}

impl DifferentiableBounds {
    /// `templates` are in topological order and have not been propagated. `roots` are the classes to refute.
    pub fn new(templates: Vec<Class>, roots: Vec<usize>) -> Self {
        let warm_starts = vec![ParameterCache::default(); templates.len()];
        Self { templates, roots, classes: Vec::new(), margins: Vec::new(), warm_starts }
    }

    /// Returns the margin of each root with these `parameters`. A positive margin means that the root's class is empty.
    ///
    /// The margin is negative infinity if no finite bound on a comparison of trained numbers could refute the class.
    pub fn compute_margins(
        &mut self,
        parameters: &[Arc<Matrix>],
        intermediate_bounds: IntermediateBounds,
        budget: &Budget,
    ) -> Result<Vec<f64>, AbortReason> {
        self.classes.clone_from(&self.templates);
        for index in 0..self.classes.len() {
            let bounds = Arc::make_mut(&mut self.classes[index].bounds);
            bounds.program = Arc::new(bounds.program.with_parameters(parameters));
            Class::propagate(&mut self.classes, index);
            if self.classes[index].bounds.is_empty {
                continue;
            }
            let mut tree = Tree::unfold(&self.classes, index);
            if intermediate_bounds == IntermediateBounds::Crown {
                let includes_messages = !tree.nodes[0].program.messages.is_empty();
                tree.tighten_site(0, includes_messages, &mut ParameterCache::default(), 0, budget)?;
            }
            let comparisons = tree.nodes[0].trainable_comparisons.iter();
            let targets = comparisons.map(|comparison| comparison.to_target()).collect_vec();
            tree.tighten_targets(&targets, &mut self.warm_starts[index], MARGIN_ITERATION_COUNT, budget)?;
            self.classes[index].bounds = Arc::clone(&tree.nodes[0]);
        }
        self.margins = compute_class_margins(&self.classes, &self.templates);
        Ok(self.roots.iter().map(|&root| self.margins[root].value).collect())
    }

    /// Returns the gradient of the last margins, weighted by `root_weights`, for each of `parameter_count` parameters. An
    /// empty gradient is zero.
    ///
    /// `leak` is the slope that is assumed where the lower bound of an activation is flat. Without it, no gradient reaches
    /// a unit whose lower bound is inactive.
    pub fn compute_gradients(
        &self,
        root_weights: &[f64],
        leak: f64,
        parameter_count: usize,
    ) -> Vec<Vec<f32>> {
        let mut adjoints = Adjoints::new(&self.classes, parameter_count);
        for (&root, &weight) in self.roots.iter().zip(root_weights) {
            if let Some((class, Target { coordinate, is_upper, .. })) = self.margins[root].source {
                adjoints.add_to_endpoint(
                    class,
                    coordinate,
                    is_upper,
                    if is_upper { -weight } else { weight },
                );
            }
        }
        let derivatives =
            self.classes.iter().map(|class| RelaxationDerivatives::new(&class.bounds)).collect_vec();
        for index in (0..self.classes.len()).rev().filter(|&index| !self.classes[index].bounds.is_empty) {
            let node = &self.classes[index].bounds;
            let tree = Tree::unfold(&self.classes, index);
            let differentiator =
                PassDifferentiator { tree: &tree, classes: &self.classes, derivatives: &derivatives, leak };
            for step in node.program.steps.iter().rev() {
                let seeds = adjoints.take_tightened_endpoints(index, node, step);
                let (optimised, plain): (Vec<_>, Vec<_>) =
                    seeds.into_iter().partition(|(target, _)| self.warm_starts[index].contains_key(target));
                for batch in optimised.chunks(LANE_COUNT) {
                    differentiator.backpropagate(batch, Some(&self.warm_starts[index]), &mut adjoints);
                }
                for batch in plain.chunks(LANE_COUNT) {
                    differentiator.backpropagate(batch, None, &mut adjoints);
                }
                interval_rules::backpropagate_step(index, node, step, leak, &mut adjoints);
            }
            interval_rules::backpropagate_groups(&self.classes, index, &mut adjoints);
        }
        adjoints.into_parameter_gradients()
    }
}
