//! Best-first branch and bound on a tree, for a lower bound on one objective.

use std::collections::BinaryHeap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dhncheck_bounds::tree::{Objective, Tree};
use dhncheck_core::budget::Budget;

use super::cuts::NestedSearch;
use super::subproblem::{Outcome, Subproblem};

/// With more open subproblems than this, the search goes depth first, which limits its memory.
const MAX_QUEUE_LENGTH: usize = 1_000;
/// The interval at which an idle worker polls the queue.
const IDLE_INTERVAL: Duration = Duration::from_micros(200);

#[derive(Clone, Copy)]
pub struct SearchLimits {
    pub max_subproblem_count: usize,
    pub uses_all_cores: bool,
}

impl SearchLimits {
    pub const UNLIMITED: Self = Self { max_subproblem_count: usize::MAX, uses_all_cores: true };
}

/// Returns a lower bound on `objective` over `tree`, or `None` if `objective` is proved to exceed `cutoff` at every node.
///
/// If `limits` or `budget` is exhausted, returns the lowest bound among the open subproblems.
pub fn minimise_objective(
    tree: Tree,
    objective: &Objective,
    cutoff: f64,
    limits: SearchLimits,
    budget: &Budget,
) -> Option<f64> {
    let queue =
        Queue { open: [Subproblem::new(tree)].into(), running_count: 0, started_count: 0, is_stopped: false };
    let search = Search { objective, cutoff, limits, queue: Mutex::new(queue) };
    if limits.uses_all_cores {
        budget.run_on_all_cores(|budget| search.run_worker(budget));
    } else {
        search.run_worker(budget);
    }
    let queue = search.lock_queue();
    queue.open.peek().map(|subproblem| subproblem.lower_bound)
}

struct Queue {
    open: BinaryHeap<Subproblem>,
    /// The number of workers that hold subproblems outside `open`.
    running_count: usize,
    started_count: usize,
    is_stopped: bool,
}

struct Search<'a> {
    objective: &'a Objective,
    cutoff: f64,
    limits: SearchLimits,
    queue: Mutex<Queue>,
}

/// Stops all workers when one exits, so that none waits for the subproblem of a worker that panicked.
struct StopOnExit<'a>(&'a Search<'a>);

impl Drop for StopOnExit<'_> {
    fn drop(&mut self) {
        self.0.lock_queue().is_stopped = true;
    }
}

impl NestedSearch for Search<'_> {
    fn minimise_on_subtree(
        &self,
        subtree: Tree,
        objective: &Objective,
        cutoff: f64,
        max_subproblem_count: usize,
        budget: &Budget,
    ) -> Option<f64> {
        let limits = SearchLimits { max_subproblem_count, uses_all_cores: false };
        minimise_objective(subtree, objective, cutoff, limits, budget)
    }
}

impl Search<'_> {
    fn lock_queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run_worker(&self, budget: &Budget) {
        let _guard = StopOnExit(self);
        loop {
            let is_budget_exhausted = budget.check().is_err();
            let mut queue = self.lock_queue();
            queue.is_stopped |= is_budget_exhausted;
            if queue.is_stopped || queue.open.is_empty() && queue.running_count == 0 {
                return;
            }
            let Some(subproblem) = queue.open.pop() else {
                drop(queue);
                std::thread::sleep(IDLE_INTERVAL);
                continue;
            };
            queue.running_count += 1;
            drop(queue);
            let open = self.expand_subproblem(subproblem, budget);
            let mut queue = self.lock_queue();
            queue.open.extend(open);
            queue.running_count -= 1;
        }
    }

    /// Splits the subproblem, and while the queue is full also its descendants. Returns those that are left open.
    fn expand_subproblem(&self, subproblem: Subproblem, budget: &Budget) -> Vec<Subproblem> {
        let mut stack = vec![subproblem];
        while let Some(subproblem) = stack.pop() {
            let mut is_stopped = false;
            match subproblem.compute_bound(self.objective, self.cutoff, self, budget) {
                Ok(Outcome::Closed) => {}
                Ok(Outcome::Branched(children)) => stack.extend(children),
                Ok(Outcome::Unsplittable(lower_bound)) => {
                    stack.push(subproblem.clone().with_lower_bound(lower_bound));
                    is_stopped = true;
                }
                Err(_) => {
                    stack.push(subproblem.clone());
                    is_stopped = true;
                }
            }
            let mut queue = self.lock_queue();
            queue.started_count += 1;
            if self.limits.uses_all_cores && queue.started_count > 1 && queue.started_count.is_power_of_two()
            {
                let shortfall = self.cutoff - subproblem.lower_bound;
                log::debug!(
                    "propagation: after {} subproblems, the bound is {shortfall:.4} short of a proof",
                    queue.started_count
                );
            }
            queue.is_stopped |= is_stopped || queue.started_count >= self.limits.max_subproblem_count;
            if queue.is_stopped || queue.open.len() < MAX_QUEUE_LENGTH {
                break;
            }
        }
        stack
    }
}
