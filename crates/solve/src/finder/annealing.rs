//! Local search: simulated annealing with random restarts, which minimises the distance to the goal.

use dhncheck_core::budget::AbortReason;
use dhncheck_core::data::{Database, Facts};
use dhncheck_core::term::ConstructFlags;
use dhncheck_eval::evaluator::Evaluator;

use super::compressed_database::CompressedDatabase;
use super::distance::DistanceEstimator;
use super::mutator::Mutator;
use super::sat_search::SatFinderEngine;
use crate::engine::{Engine, EngineContext, EngineKind, ProblemClass, ProblemProfile, SolveResult};
use crate::witness::{Witness, satisfies_declarations};

/// Each run draws its limit on the database size from these. Sum models often fail only on large stars.
const SIZE_LIMITS: [usize; 13] = [4, 6, 8, 10, 12, 12, 16, 16, 24, 40, 120, 400, 1000];
/// A run with a higher size limit than this starts from a star.
const MAX_RANDOM_START_SIZE: usize = 24;
/// The weight of one violated assumption at one value, relative to the goal.
const ASSUMPTION_WEIGHT: f64 = 2.0;

/// The first run before which `find_seed_database` is called, and its tick limit per completed run.
const FIRST_SEED_SEARCH_RUN: usize = 16;
const SEED_SEARCH_TICKS_PER_RUN: u64 = 40_000;

pub(crate) struct AnnealingEngine;

impl Engine for AnnealingEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Finder
    }

    fn is_applicable(&self, _: &ProblemProfile) -> bool {
        true
    }

    fn get_weight(&self, profile: &ProblemProfile) -> u32 {
        match profile.class {
            // Local search is effective on labels, but not on many numeric features.
            ProblemClass::WideModel if profile.problem.has_features() => 2,
            ProblemClass::WideModel => 20,
            ProblemClass::NarrowModel => 8,
            ProblemClass::Counting => 4,
            ProblemClass::BoundedDegree | ProblemClass::Logic => 1,
        }
    }

    fn solve(&self, context: EngineContext) -> Result<SolveResult, AbortReason> {
        run_annealing(context)
    }
}

/// Searches until it finds a witness or the budget expires.
fn run_annealing(context: EngineContext) -> Result<SolveResult, AbortReason> {
    let mut mutator = Mutator::new(context.problem, context.seed);
    let allow_large_stars = context.problem.bounds.get_effective_max_degree().is_none()
        && context.problem.graph.uses_any(context.problem.goal, ConstructFlags::SUM | ConstructFlags::MEAN);
    let size_limit_count = if allow_large_stars {
        SIZE_LIMITS.len()
    } else {
        SIZE_LIMITS.partition_point(|&size| size <= MAX_RANDOM_START_SIZE)
    };
    // With features, most mutations change a feature, so a run needs more steps.
    let base_stall_steps = if context.problem.has_features() { 120 } else { 40 };
    let mut seed_database = None;
    for run in 0usize.. {
        context.increment_counter("restarts");
        if seed_database.is_none() && run >= FIRST_SEED_SEARCH_RUN && run.is_power_of_two() {
            seed_database = find_seed_database(context, SEED_SEARCH_TICKS_PER_RUN * run as u64)?;
        }
        // If random databases rarely satisfy the logical part of the goal, runs start from one that does.
        let start = seed_database
            .as_ref()
            .filter(|seed_database| seed_database.size > SIZE_LIMITS[1] && mutator.rng.bool());
        let max_size = start
            .map_or_else(
                || SIZE_LIMITS[mutator.rng.usize(..size_limit_count.min(run + 4))],
                |start| 2 * start.size,
            )
            .min(context.problem.bounds.max_size.unwrap_or(usize::MAX));
        // A run ends after this many non-improving steps. Most runs are short, and a few are exponentially longer.
        let max_stall_steps = base_stall_steps << (run + 1).trailing_zeros().min(7);
        // A low margin weight makes the logical part a hard constraint. Otherwise, violating it is the cheapest way to
        // improve the margin.
        let margin_weight =
            if !context.problem.has_trained_weights() || mutator.rng.u8(..4) == 0 { 1.0 } else { 0.05 };
        let temperature = 0.1 * margin_weight * mutator.rng.f64().powi(3);
        let is_star = start.is_none() && max_size > MAX_RANDOM_START_SIZE;
        let size = mutator.rng.usize(1..=max_size);
        let mut current = if is_star {
            mutator.generate_star(max_size)
        } else {
            CompressedDatabase {
                facts: start.map_or_else(|| mutator.generate_database(size), Facts::clone),
                multiplicities: Vec::new(),
            }
        };
        let mut next = current.clone();
        let mut current_cost = f64::INFINITY;
        let mut best_cost = f64::INFINITY;
        let mut stall_steps = 0;
        while stall_steps < max_stall_steps {
            context.budget.check()?;
            let next_cost = if next.expanded_size() > max_size {
                f64::INFINITY
            } else {
                compute_cost(context, &next, margin_weight)?
            };
            if next_cost == 0.0
                && let Some(facts) = next.expand_to_facts()
                && let Some(witness) = Witness::replay(context.problem, facts, context.budget)?
            {
                return Ok(SolveResult::Sat(witness));
            }
            stall_steps = if next_cost < best_cost - 1e-6 { 0 } else { stall_steps + 1 };
            best_cost = best_cost.min(next_cost);
            if next_cost <= current_cost - temperature * mutator.rng.f64().ln() {
                current = next;
                current_cost = next_cost;
            }
            next = current.clone();
            for _ in 0..=mutator.rng.u8(..6) / 4 {
                if is_star && mutator.rng.bool() {
                    mutator.mutate_multiplicities(&mut next, max_size)
                } else {
                    mutator.mutate_database(&mut next)
                }
            }
        }
    }
    Ok(SolveResult::Unknown)
}

/// Uses SAT to find a small database that satisfies the conjuncts of the goal without trained weights. Returns `None`
/// at `tick_limit`, or if the problem has no trained weights.
fn find_seed_database(context: EngineContext, tick_limit: u64) -> Result<Option<Facts>, AbortReason> {
    if !context.problem.has_trained_weights() {
        return Ok(None);
    }
    let mut problem = context.problem.clone();
    [problem.goal, problem.split_goal] = [problem.goal, problem.split_goal].map(|goal| {
        let mut parts = problem.graph.collect_conjuncts(goal);
        parts.retain(|&part| !problem.graph.uses_any(part, ConstructFlags::TRAINED));
        problem.graph.and(parts)
    });
    let budget = &context.budget.with_tick_limit(tick_limit);
    match SatFinderEngine.solve(EngineContext { budget, ..context.with_subproblem(&problem) }) {
        Ok(SolveResult::Sat(witness)) => Ok(Some(witness.facts().clone())),
        _ => context.budget.check().map(|()| None),
    }
}

fn compute_cost(
    context: EngineContext,
    CompressedDatabase { facts, multiplicities }: &CompressedDatabase,
    margin_weight: f64,
) -> Result<f64, AbortReason> {
    let EngineContext { problem, budget, .. } = context;
    let database = Database::new(problem.graph.schema(), facts);
    if !satisfies_declarations(problem, facts, &database) {
        return Ok(f64::INFINITY);
    }
    let mut distance = DistanceEstimator::new(
        &problem.graph,
        Evaluator::new(&problem.graph, &database, budget).with_multiplicities(multiplicities),
        margin_weight,
    );
    let mut total = distance.estimate_distance(problem.split_goal, 0)?;
    for (&assumption, value) in itertools::iproduct!(&problem.split_global_assumptions, database.values()) {
        total += ASSUMPTION_WEIGHT * distance.estimate_distance(assumption, value)?;
    }
    Ok(total)
}
