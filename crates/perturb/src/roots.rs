//! Decides many roots: bounds on batches of nearby roots, and then searches with growing limits, on all cores.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use dhncheck_core::budget::{AbortReason, Budget, CancellationToken};
use dhncheck_core::data::ElementId;
use dhncheck_core::stack::run_on_threads;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::bounds::{BackwardPass, CircuitBounds, Tracking};
use crate::circuit::{Circuit, Literal};
use crate::ground::Grounder;
use crate::problem::{Problem, RootGoal};
use crate::region::Region;
use crate::replay::Witness;
use crate::search::{Assessor, list_original_inputs, measure_violation, search_root};

/// With fewer roots than this, each is searched at once.
const MIN_BATCHED_ROOTS: usize = 8;
/// A batch takes no further root once its circuit has this size, which bounds the memory of each thread.
const MAX_BATCH_SIZE: usize = 1 << 23;
/// The ticks for each root in the first round of searches, and the factor by which each further round raises them.
const INITIAL_TICK_LIMIT: u64 = 1 << 18;
const TICK_LIMIT_FACTOR: u64 = 8;

#[derive(Clone, Debug)]
pub enum RootOutcome {
    /// No database in scope satisfies the goal at this root.
    Refuted,
    Satisfied(Witness),
    Unknown(AbortReason),
}

pub struct SearchLimits {
    pub deadline: Instant,
    pub cancellation: CancellationToken,
    /// The limit on the ticks of the search for one root.
    pub max_ticks: Option<u64>,
    pub thread_count: usize,
    pub seed: u64,
    /// Whether the first witness ends the searches of all roots.
    pub stops_at_witness: bool,
}

impl SearchLimits {
    fn create_budget(&self) -> Budget {
        Budget::from_deadline(self.deadline).with_cancellation(&self.cancellation)
    }
}

struct Scheduler<'a> {
    problem: &'a Problem,
    targets: &'a [RootGoal],
    limits: &'a SearchLimits,
    /// `None` for a root that is still to be searched.
    outcomes: Mutex<Vec<Option<RootOutcome>>>,
    is_stopped: AtomicBool,
    on_decided: &'a (dyn Fn() + Sync),
}

/// Returns the outcome of each of `targets`. Calls `on_decided` once for each that gets a witness or a proof.
pub fn decide_roots(
    problem: &Problem,
    targets: &[RootGoal],
    limits: &SearchLimits,
    on_decided: &(dyn Fn() + Sync),
) -> Vec<RootOutcome> {
    let outcomes = Mutex::new(vec![None; targets.len()]);
    let scheduler =
        Scheduler { problem, targets, limits, outcomes, is_stopped: AtomicBool::new(false), on_decided };
    if targets.len() >= MIN_BATCHED_ROOTS {
        scheduler.refute_in_batches();
    }
    let max_ticks = limits.max_ticks.unwrap_or(u64::MAX);
    let mut tick_limit = INITIAL_TICK_LIMIT;
    let reason = loop {
        let open_indices = scheduler.list_open_indices();
        log::debug!("{} of {} roots are open", open_indices.len(), targets.len());
        if open_indices.is_empty() || scheduler.is_stopped.load(Ordering::Relaxed) {
            break AbortReason::Cancelled;
        }
        if let Err(reason) = limits.cancellation.check_deadline(limits.deadline) {
            break reason;
        }
        // With a thread for each root, no search can delay another, unless a witness of one would end the others.
        let has_thread_each =
            open_indices.len() <= if limits.stops_at_witness { 1 } else { limits.thread_count };
        tick_limit = if has_thread_each { max_ticks } else { tick_limit.min(max_ticks) };
        scheduler.search_roots(&open_indices, tick_limit);
        if tick_limit == max_ticks && limits.max_ticks.is_some() {
            break limits
                .cancellation
                .check_deadline(limits.deadline)
                .err()
                .unwrap_or(AbortReason::TickLimit);
        }
        tick_limit = tick_limit.saturating_mul(TICK_LIMIT_FACTOR);
    };
    let outcomes = scheduler.outcomes.into_inner().unwrap_or_else(PoisonError::into_inner);
    outcomes.into_iter().map(|outcome| outcome.unwrap_or(RootOutcome::Unknown(reason))).collect()
}

impl Scheduler<'_> {
    fn list_open_indices(&self) -> Vec<usize> {
        self.outcomes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .positions(Option::is_none)
            .collect()
    }

    fn record_outcome(&self, index: usize, outcome: RootOutcome) {
        match outcome {
            RootOutcome::Satisfied(_) if self.limits.stops_at_witness => {
                self.is_stopped.store(true, Ordering::Relaxed)
            }
            RootOutcome::Unknown(_) => {}
            _ => (self.on_decided)(),
        }
        self.outcomes.lock().unwrap_or_else(PoisonError::into_inner)[index] = Some(outcome);
    }

    /// Runs `task` on each of `items` on all threads, in order of starting, until the search is stopped.
    fn for_each_in_parallel<T: Sync>(&self, items: &[T], task: impl Fn(&T) + Sync) {
        let next_index = AtomicUsize::new(0);
        run_on_threads(self.limits.thread_count.min(items.len()), || {
            while !self.is_stopped.load(Ordering::Relaxed)
                && self.limits.cancellation.check_deadline(self.limits.deadline).is_ok()
                && let Some(item) = items.get(next_index.fetch_add(1, Ordering::Relaxed))
            {
                task(item);
            }
        });
    }

    fn search_roots(&self, indices: &[usize], tick_limit: u64) {
        self.for_each_in_parallel(indices, |&index| {
            let budget = self.limits.create_budget().with_tick_limit(tick_limit);
            let target = self.targets[index];
            match search_root(self.problem, target, self.limits.seed ^ u64::from(target.root), &budget) {
                Ok(None) => self.record_outcome(index, RootOutcome::Refuted),
                Ok(Some(witness)) => self.record_outcome(index, RootOutcome::Satisfied(witness)),
                Err(reason) if reason.is_budget_expiry() => {}
                Err(reason) => self.record_outcome(index, RootOutcome::Unknown(reason)),
            }
        });
    }

    /// Refutes the roots that intervals and one backward pass suffice for, or stops at a witness in the data.
    fn refute_in_batches(&self) {
        let order = sort_by_proximity(self.problem, self.targets);
        let parts = order.chunks(order.len().div_ceil(self.limits.thread_count.max(1))).collect_vec();
        self.for_each_in_parallel(&parts, |part| {
            // The searches decide whatever an aborted batch leaves open.
            let budget = self.limits.create_budget().with_fraction(0.5);
            let _ = for_each_batch(self.problem, self.targets, part, &budget, |circuit, goals| {
                let mut bounds = CircuitBounds::new(circuit, &self.problem.domain, Tracking::Nothing);
                bounds.update(&Region::new(circuit, &self.problem.domain), &budget)?;
                let mut backward = BackwardPass::default();
                let mut assessor = Assessor::new(&mut bounds, &mut backward, None, &budget);
                for &(index, goal) in goals {
                    if assessor.assess_literal(goal)?.is_none() {
                        self.record_outcome(index, RootOutcome::Refuted);
                    } else if goal == Literal::TRUE && self.limits.stops_at_witness {
                        self.search_roots(&[index], INITIAL_TICK_LIMIT);
                    }
                    if self.is_stopped.load(Ordering::Relaxed) {
                        return Err(AbortReason::Cancelled);
                    }
                }
                Ok(())
            });
        });
    }
}

/// Grounds the `targets` at `indices` into circuits of bounded size. Calls `visit` with each circuit, and with the index
/// and the goal of each of its roots.
fn for_each_batch(
    problem: &Problem,
    targets: &[RootGoal],
    mut indices: &[usize],
    budget: &Budget,
    mut visit: impl FnMut(&Circuit, &[(usize, Literal)]) -> Result<(), AbortReason>,
) -> Result<(), AbortReason> {
    while !indices.is_empty() {
        let mut grounder = Grounder::new(problem, budget);
        let mut goals = Vec::new();
        while goals.len() < indices.len() && grounder.get_size() < MAX_BATCH_SIZE {
            goals.push(grounder.ground_goal(targets[indices[goals.len()]], &[])?);
        }
        let circuit = grounder.finish(&mut goals);
        let batch_indices;
        (batch_indices, indices) = indices.split_at(goals.len());
        visit(&circuit, &batch_indices.iter().copied().zip(goals).collect_vec())?;
    }
    Ok(())
}

/// The indices of `targets` in breadth-first order of the data, so that consecutive roots share receptive fields.
fn sort_by_proximity(problem: &Problem, targets: &[RootGoal]) -> Vec<usize> {
    let database = problem.domain.database();
    let mut ranks = vec![usize::MAX; problem.domain.new_rows().end as usize];
    let mut order: Vec<ElementId> = Vec::new();
    let mut expanded_count = 0;
    for start in targets.iter().map(|target| target.root).filter(|&root| !problem.domain.is_new_row(root)) {
        let mut discovered = vec![start];
        loop {
            for value in discovered {
                if ranks[value as usize] == usize::MAX {
                    ranks[value as usize] = order.len();
                    order.push(value);
                }
            }
            let Some(&next) = order.get(expanded_count) else { break };
            expanded_count += 1;
            discovered = database.collect_neighbours(&problem.domain.schema, next);
        }
    }
    (0..targets.len()).sorted_by_key(|&index| ranks[targets[index].root as usize]).collect()
}

/// Sorts `targets` by how far the unchanged data is from satisfying their goals, nearest first.
pub fn rank_by_margin(
    problem: &Problem,
    targets: &[RootGoal],
    budget: &Budget,
) -> Result<Vec<RootGoal>, AbortReason> {
    let mut distances = vec![0.0; targets.len()];
    for_each_batch(problem, targets, &sort_by_proximity(problem, targets), budget, |circuit, goals| {
        let mut bounds = CircuitBounds::new(circuit, &problem.domain, Tracking::Nothing);
        bounds.update(&Region::from_point(circuit, &[], list_original_inputs(problem, circuit)), budget)?;
        let mut cache = FxHashMap::default();
        for &(index, goal) in goals {
            let is_impossible = goal == Literal::FALSE;
            distances[index] = if is_impossible {
                f64::INFINITY
            } else {
                measure_violation(&bounds, goal, &mut cache).distance
            };
        }
        Ok(())
    })?;
    let order = (0..targets.len()).sorted_by(|&a, &b| distances[a].total_cmp(&distances[b]));
    Ok(order.map(|index| targets[index]).collect())
}
