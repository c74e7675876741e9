//! The maximum score at a root that satisfies the goal: a bound from propagation, and a witness from the attack.

use dhncheck_bounds::tree::{Objective, Tree};
use dhncheck_core::budget::{AbortReason, Budget, Scheduler};
use dhncheck_core::data::Facts;
use dhncheck_core::number::Interval;
use dhncheck_core::query::Assumption;
use dhncheck_core::term::{Formula, TermGraph, Vector};

use super::attack::Attack;
use super::classes::{Classes, Effort};
use super::preprocess::{Preprocessed, preprocess_problem};
use super::prover::EFFORTS;
use super::search::{SearchLimits, minimise_objective};
use crate::Options;
use crate::engine::EngineContext;
use crate::problem::Problem;

/// A goal with more cubes gets no bound.
pub(super) const MAX_CUBE_COUNT: usize = 64;
/// The fraction of the budget that is allocated to the attack.
const ATTACK_BUDGET_FRACTION: f64 = 0.35;
/// The attack ends after this many consecutive attempts that improve the score by at most `precision`.
const MAX_STALLED_WIDE_ATTEMPTS: usize = 40;
const MAX_STALLED_NARROW_ATTEMPTS: usize = 3;

pub struct ScoreEstimate {
    /// A proved upper bound on the score, or infinity if none was found.
    pub upper_bound: f64,
    /// A replayed witness of the goal, and its approximate score.
    pub witness: Option<(Facts, f64)>,
}

/// Runs until the upper bound is within `precision` of the witness's score, or until the timeout of `options`.
///
/// Only a wide model gets branch and bound. The other engines close the gap of a narrow one sooner.
pub fn estimate_max_score(
    graph: &TermGraph,
    assumptions: &[Assumption],
    (goal, score): (Formula, Vector),
    precision: f64,
    options: &Options,
) -> ScoreEstimate {
    let assumptions: Vec<_> = assumptions.iter().map(|assumption| assumption.formula).collect();
    let problem = Problem::new(graph.clone(), goal, &assumptions, options.bounds);
    let mut probe = problem.clone();
    let is_positive = probe.graph.greater_than_zero(score);
    probe.goal = probe.graph.and([goal, is_positive]);
    let is_wide = probe.is_wide_model();

    let scheduler = if options.max_ticks.is_some() {
        Scheduler::new_deterministic()
    } else {
        Scheduler::new(options.jobs)
    };
    let worker_budget =
        Budget::for_worker(&scheduler, scheduler.enqueue_worker(1), options.compute_deadline());
    let budget = options.apply_limits(worker_budget);
    let attack_budget = budget.with_fraction(ATTACK_BUDGET_FRACTION);
    let context = EngineContext::new(&problem, &attack_budget, options.seed);
    let witness = find_high_score(
        context,
        score,
        precision,
        if is_wide { MAX_STALLED_WIDE_ATTEMPTS } else { MAX_STALLED_NARROW_ATTEMPTS },
    );
    let floor =
        witness.as_ref().map_or(f64::NEG_INFINITY, |(_, witness_score)| witness_score + precision / 4.0);
    let upper_bound = bound_score(&problem, score, floor, is_wide, &budget).unwrap_or(f64::INFINITY);
    ScoreEstimate { upper_bound, witness }
}

pub(super) fn find_high_score(
    context: EngineContext,
    score: Vector,
    precision: f64,
    max_stalled_attempts: usize,
) -> Option<(Facts, f64)> {
    let mut attack = Attack::new(context, Some(score));
    let mut best = None;
    let mut stalled_attempts = 0;
    while stalled_attempts < max_stalled_attempts {
        let previous_score = attack.best_score;
        let Ok(witness) = attack.run_attempt() else { break };
        stalled_attempts =
            if attack.best_score > previous_score + precision { 0 } else { stalled_attempts + 1 };
        best = witness.map(|witness| (witness.facts().clone(), attack.best_score)).or(best);
    }
    best
}

/// Returns an upper bound on `score`. Branch and bound does not try to reduce it below `floor`.
fn bound_score(
    problem: &Problem,
    score: Vector,
    floor: f64,
    may_search: bool,
    budget: &Budget,
) -> Result<f64, AbortReason> {
    let Preprocessed { graph, goal, assumptions, score, cardinalities } =
        preprocess_problem(problem, Some(score));
    let score = score.expect("preprocessing keeps the score");
    let depth = graph.get_properties(goal).merge(graph.get_properties(score)).binder_depth.max(1);
    let mut classes = Classes::new(graph, &assumptions, cardinalities, budget);
    let cubes = classes.solver.list_cubes(&mut classes.graph, &[goal], &[], MAX_CUBE_COUNT + 1)?;
    if cubes.len() > MAX_CUBE_COUNT {
        return Ok(f64::INFINITY);
    }
    let roots =
        cubes.iter().map(|cube| classes.build_class(cube, &[score], depth)).collect::<Result<Vec<_>, _>>()?;
    // The error is ignored: after a timeout, each class keeps its last ranges, which are sound.
    let efforts = if may_search { &EFFORTS[..] } else { &[Effort::Crown] };
    let _ = itertools::iproduct!(efforts, &roots)
        .try_for_each(|(&effort, &root)| classes.tighten_class(root, effort));
    let mut bound = f64::NEG_INFINITY;
    for (index, &root) in
        roots.iter().enumerate().filter(|&(_, &root)| !classes.classes[root].bounds.is_empty)
    {
        let mut tree = Tree::unfold(&classes.classes, root);
        let coordinate = tree.nodes[0].program.messages[0];
        let mut root_bound = tree.nodes[0].ranges[coordinate].high;
        let floor = floor.max(bound);
        if may_search && root_bound > floor {
            tree.restrict(0, coordinate, Interval { low: floor, ..Interval::UNBOUNDED });
            tree.propagate(0);
            let objective = Objective { site: 0, terms: vec![(coordinate, -1.0)] };
            let budget_fraction = 1.0 / (roots.len() - index) as f64;
            let negated_bound = minimise_objective(
                tree,
                &objective,
                -floor,
                SearchLimits::UNLIMITED,
                &budget.with_fraction(budget_fraction),
            );
            root_bound =
                negated_bound.map_or(floor, |negated_bound| root_bound.min(-negated_bound).max(floor));
        }
        bound = bound.max(root_bound);
    }
    Ok(bound)
}
