//! Refutes the cubes of the goal, one after another.

use dhncheck_bounds::tree::{Objective, Parameters, Tree};
use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::query::Bounds;
use dhncheck_core::term::{Formula, TermGraph};

use super::classes::{Classes, Effort};
use super::logic::Cube;
use super::preprocess::{Preprocessed, preprocess_problem};
use super::search::{SearchLimits, minimise_objective};
use super::trace::{ProofTrace, Tracer};
use crate::cardinality::Cardinalities;
use crate::engine::{Engine, EngineContext, EngineKind, ProblemClass, ProblemProfile, SolveResult};

/// The tightening levels that precede branch and bound. Each is warm-started from the previous level's parameters.
pub const EFFORTS: [Effort; 4] =
    [Effort::Crown, Effort::Optimised(5), Effort::Optimised(8), Effort::Optimised(16)];

/// The number of gradient ascent steps on the goal's objective after each level in `EFFORTS`.
const ROOT_ITERATION_COUNT: usize = 20;

/// A certificate stores the slopes of each subproblem, so this limits its size.
const TRACED_SEARCH_LIMITS: SearchLimits =
    SearchLimits { max_subproblem_count: 2_000, uses_all_cores: false };

pub(crate) struct ProverEngine;

impl Engine for ProverEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Propagation
    }

    fn is_applicable(&self, profile: &ProblemProfile) -> bool {
        profile.is_network
    }

    fn get_weight(&self, profile: &ProblemProfile) -> u32 {
        match profile.class {
            // No other prover scales to many inputs. On a narrow model, `network` is more precise.
            ProblemClass::WideModel => 30,
            ProblemClass::Logic => 4,
            _ => 2,
        }
    }

    fn can_find_witness(&self) -> bool {
        false
    }

    fn solve(&self, context: EngineContext) -> Result<SolveResult, AbortReason> {
        refute_goal(context, true)
    }
}

/// Refutes each cube of the goal. If `may_search` is false, returns `Unknown` at the first cube
/// that one backward pass does not refute.
pub fn refute_goal(context: EngineContext, may_search: bool) -> Result<SolveResult, AbortReason> {
    let Preprocessed { graph, goal, assumptions, cardinalities, .. } =
        preprocess_problem(context.problem, None);
    let classes = Classes::new(graph, &assumptions, cardinalities, context.budget);
    let search_limits = may_search.then_some(SearchLimits::UNLIMITED);
    let is_refuted = Prover::new(classes, goal, context.budget)
        .refute_cubes(goal, search_limits, || context.increment_counter("cubes"))?;
    Ok(if is_refuted { SolveResult::Unsat } else { SolveResult::Unknown })
}

/// Refutes `goal` without preprocessing, and returns the trace of the proof, if there is one. Each of `assumptions` is
/// true of every node. `may_search` is as for [`refute_goal`].
pub fn trace_propagation_proof(
    graph: TermGraph,
    goal: Formula,
    assumptions: &[Formula],
    bounds: Bounds,
    may_search: bool,
    budget: &Budget,
) -> Result<Option<ProofTrace>, AbortReason> {
    let cardinalities = Cardinalities::new(&graph, assumptions, bounds);
    let mut classes = Classes::new(graph, assumptions, cardinalities, budget);
    classes.tracer = Tracer::new(&mut classes.solver);
    let mut prover = Prover::new(classes, goal, budget);
    let is_refuted = prover.refute_cubes(goal, may_search.then_some(TRACED_SEARCH_LIMITS), || ())?;
    let Classes { graph, classes, mut solver, tracer, .. } = prover.classes;
    Ok(is_refuted.then(|| ProofTrace { graph, classes, steps: tracer.into_steps(&mut solver) }))
}

struct Prover<'a> {
    classes: Classes<'a>,
    /// The maximum binder depth of a condition at the root.
    depth: u32,
    budget: &'a Budget,
}

impl<'a> Prover<'a> {
    fn new(classes: Classes<'a>, goal: Formula, budget: &'a Budget) -> Self {
        // Assumptions such as "every loan has an account" can refute a goal without binders.
        let depth = classes.graph.get_properties(goal).binder_depth.max(1);
        Self { classes, depth, budget }
    }

    /// Whether each cube of `goal` is refuted. Without `search_limits`, each range gets only one backward pass.
    fn refute_cubes(
        &mut self,
        goal: Formula,
        search_limits: Option<SearchLimits>,
        on_cube: impl Fn(),
    ) -> Result<bool, AbortReason> {
        let enumeration = self.classes.solver.start_enumeration(&[goal], &[]);
        while let Some(cube) = self.classes.solver.find_next_cube(&mut self.classes.graph, &enumeration)? {
            on_cube();
            let mut literals = cube.literals.clone();
            match (self.refute_quickly(&cube, Effort::Crown)?, search_limits) {
                (Some(effort), _)
                    if self.classes.solver.has_next_cube(&mut self.classes.graph, &enumeration)? =>
                {
                    literals = self.minimise_lemma(literals, effort)?;
                }
                (Some(_), _) => {}
                (None, Some(limits)) if self.refute_by_search(&cube, limits)? => {}
                (None, _) => return Ok(false),
            }
            self.classes.solver.add_lemma(&mut self.classes.graph, &literals);
        }
        Ok(true)
    }

    /// Returns the first of `Effort::Intervals` and `max_effort` that refutes `cube`, if any.
    fn refute_quickly(&mut self, cube: &Cube, max_effort: Effort) -> Result<Option<Effort>, AbortReason> {
        let class = self.classes.build_class(cube, &[], self.depth)?;
        for effort in [Effort::Intervals, max_effort] {
            self.classes.tighten_class(class, effort)?;
            if self.classes.classes[class].bounds.is_empty {
                return Ok(Some(effort));
            }
        }
        Ok(None)
    }

    /// Drops each of `literals` without which the rest are still refuted with `effort`.
    fn minimise_lemma(
        &mut self,
        mut literals: Vec<Formula>,
        effort: Effort,
    ) -> Result<Vec<Formula>, AbortReason> {
        for index in (0..literals.len()).rev() {
            let others = [&literals[..index], &literals[index + 1..]].concat();
            let cube = self.classes.solver.build_cube(&mut self.classes.graph, others.clone(), &[])?;
            if cube
                .map_or(Ok(true), |cube| self.refute_quickly(&cube, effort).map(|effort| effort.is_some()))?
            {
                literals = others;
            }
        }
        Ok(literals)
    }

    /// Whether optimised bounds, and then branch and bound, refute `cube`. Returns false if no split remains, or at
    /// `limits`.
    fn refute_by_search(&mut self, cube: &Cube, limits: SearchLimits) -> Result<bool, AbortReason> {
        let class = self.classes.build_class(cube, &[], self.depth)?;
        let mut parameters = Parameters::default();
        for effort in EFFORTS {
            self.classes.tighten_class(class, effort)?;
            // Tightening may empty a class, which renumbers the sites. So each tree needs its own objective.
            let tree = self.classes.tracer.unfold_class(&self.classes.classes, class);
            if tree.is_empty() {
                return Ok(true);
            }
            let Some((objective, cutoff)) = choose_objective(&tree) else { continue };
            let bound = tree.solve_dual(&objective, &mut parameters, ROOT_ITERATION_COUNT).lower_bound;
            tree.record_bound(&objective, &parameters, bound, cutoff);
            log::debug!(
                "propagation: with effort {effort:?}, the bound is {:.4} short of a proof",
                cutoff - bound
            );
            if bound > cutoff {
                return Ok(true);
            }
        }
        let tree = self.classes.tracer.unfold_class(&self.classes.classes, class);
        let Some((objective, cutoff)) = choose_objective(&tree) else { return Ok(false) };
        match minimise_objective(tree, &objective, cutoff, limits, self.budget) {
            None => Ok(true),
            Some(_) => self.budget.check().map(|()| false),
        }
    }
}

/// Returns a constraint of a singleton site as an objective, and the cutoff above which that constraint is false.
///
/// The coordinate with the highest index is the most likely to be the network's score.
fn choose_objective(tree: &Tree) -> Option<(Objective, f64)> {
    let constraints = tree.get_constraints().iter().filter(|(site, _)| tree.is_singleton(*site));
    let (site, constraint) = constraints.max_by_key(|(_, constraint)| constraint.terms[0].0)?;
    let terms = constraint.terms.iter().map(|&(coordinate, weight)| (coordinate, -weight)).collect();
    Some((Objective { site: *site, terms }, -constraint.bound))
}
