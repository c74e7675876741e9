//! The engine's view of a goal whose model is being trained: differentiable bounds, and the attack's margin.

use std::rc::Rc;

use dhncheck_bounds::program::TrainableTensors;
use dhncheck_bounds::tree::DifferentiableBounds;
use dhncheck_core::budget::{AbortReason, Budget, check_size};
use dhncheck_core::query::{Assumption, Bounds};
use dhncheck_core::term::{Formula, FormulaNode, TermGraph};
use itertools::Itertools;

use super::classes::Classes;
use super::logic::{Cube, CubeList};
use super::preprocess::{Preprocessed, preprocess_problem};
use super::score::{MAX_CUBE_COUNT, find_high_score};
use crate::engine::EngineContext;
use crate::problem::Problem;

/// The attack on a cube ends after this many consecutive attempts that improve its score by at most `ATTACK_PRECISION`.
const MAX_STALLED_ATTEMPTS: usize = 3;
const ATTACK_PRECISION: f64 = 0.01;

/// A goal that no root may satisfy once training has set `trainable_tensors`.
pub struct TrainableGoal {
    problem: Problem,
    trainable_tensors: TrainableTensors,
}

impl TrainableGoal {
    pub fn new(
        graph: TermGraph,
        assumptions: &[Assumption],
        goal: Formula,
        bounds: Bounds,
        trainable_tensors: TrainableTensors,
    ) -> Self {
        let assumptions = assumptions.iter().map(|assumption| assumption.formula).collect_vec();
        Self { problem: Problem::new(graph, goal, &assumptions, bounds), trainable_tensors }
    }

    /// Whether the model has numeric features, or too many inputs for the engines that enumerate node types.
    pub fn has_large_input_space(&self) -> bool {
        self.problem.has_features() || self.problem.has_many_inputs()
    }

    /// Builds bounds with one root for each cube of the goal. The goal is refuted if every root has a positive margin.
    pub fn build_bounds(&self, budget: &Budget) -> Result<DifferentiableBounds, AbortReason> {
        let (mut classes, cubes, depth) = self.list_cubes(budget)?;
        let roots = cubes.iter().map(|cube| classes.build_class(cube, &[], depth)).try_collect()?;
        Ok(DifferentiableBounds::new(classes.classes, roots))
    }

    /// The smallest margin that the attack finds on a database in scope, for the weights in the graph. A negative margin
    /// is a counterexample. Returns `None` if no cube has exactly one comparison of trained numbers at its root.
    pub fn find_attack_margin(&self, seed: u64, budget: &Budget) -> Option<f64> {
        let (classes, cubes, _) = self.list_cubes(budget).ok()?;
        let mut trainable_tensors = self.trainable_tensors.clone();
        let attack_cube = |(index, cube): (usize, &Rc<Cube>)| {
            let mut graph = classes.graph.clone();
            let (trained, fixed): (Vec<Formula>, Vec<Formula>) = cube
                .literals
                .iter()
                .partition(|&&literal| trainable_tensors.is_read_by(&graph, literal.into()));
            let comparison = trained.into_iter().exactly_one().ok()?;
            let FormulaNode::Positive(number) = *graph.get_formula_node(comparison) else { return None };
            let violation = if comparison.is_negated() { graph.negate(number) } else { number };
            let region = graph.and(fixed);
            let problem = Problem::new(graph, region, &self.problem.global_assumptions, self.problem.bounds);
            let cube_budget = budget.with_fraction(1.0 / (cubes.len() - index) as f64);
            let context = EngineContext::new(&problem, &cube_budget, seed);
            let (_, score) = find_high_score(context, violation, ATTACK_PRECISION, MAX_STALLED_ATTEMPTS)?;
            Some(-score)
        };
        cubes.iter().enumerate().filter_map(attack_cube).min_by(f64::total_cmp)
    }

    /// Returns an empty set of classes, the cubes of the goal, and the binder depth that their classes need.
    fn list_cubes<'a>(&self, budget: &'a Budget) -> Result<(Classes<'a>, CubeList, u32), AbortReason> {
        let Preprocessed { graph, goal, assumptions, cardinalities, .. } =
            preprocess_problem(&self.problem, None);
        let depth = graph.get_properties(goal).binder_depth.max(1);
        let mut classes = Classes::new(graph, &assumptions, cardinalities, budget)
            .with_trainable_tensors(self.trainable_tensors.clone());
        let cubes = classes.solver.list_cubes(&mut classes.graph, &[goal], &[], MAX_CUBE_COUNT + 1)?;
        check_size("cubes of the goal", cubes.len(), MAX_CUBE_COUNT)?;
        Ok((classes, cubes, depth))
    }
}
