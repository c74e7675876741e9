//! Starts the threads of the selected engines, collects their results, and stops them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dhncheck_core::budget::{AbortReason, Budget, CancellationToken, Scheduler, WorkerId};
use dhncheck_core::stack;
use itertools::Itertools;

use crate::engine::{
    Counters, Engine, EngineContext, EngineKind, EngineStatistics, PartialResult, SolveResult,
};
use crate::options::Options;
use crate::problem::Problem;
use crate::unknown::{EngineFailure, UnknownReason};
use crate::witness::Witness;

/// How long a cancelled query waits for its engines to end. After a result or a timeout they end on their own, at their
/// next tick, and waiting would only delay the answer.
const STOP_TIMEOUT: Duration = Duration::from_millis(400);

#[derive(Clone, Copy)]
pub(super) struct WeightedEngine {
    pub engine: &'static dyn Engine,
    pub weight: u32,
}

/// The first `engine_count` engines run alone for `duration`, or for a quarter of the remaining time if that is less.
#[derive(Clone, Copy)]
pub(super) struct HeadStart {
    pub engine_count: usize,
    pub duration: Duration,
}

#[derive(Debug)]
pub(crate) enum PortfolioOutcome {
    Sat(EngineKind, Witness),
    Unsat(EngineKind),
    Unknown(UnknownReason),
}

pub(crate) struct PortfolioResult {
    pub outcome: PortfolioOutcome,
    pub statistics: Vec<EngineStatistics>,
}

/// The last message of an engine's thread.
type EngineMessage = (EngineKind, Result<SolveResult, EngineFailure>);

/// An engine that has a place in the scheduler's queue.
struct Worker {
    engine: &'static dyn Engine,
    id: WorkerId,
    tick_limit: u64,
    counters: Arc<Counters>,
}

pub(super) struct PortfolioRun<'a> {
    pub problem: &'a Arc<Problem>,
    pub options: &'a Options,
    pub deadline: Instant,
    pub partial_result: &'a Arc<Mutex<PartialResult>>,
}

impl PortfolioRun<'_> {
    pub fn run_engines(&self, engines: &[WeightedEngine], head_start: Option<HeadStart>) -> PortfolioResult {
        let (scheduler, head_start) = if self.needs_deterministic_order(engines) {
            (Scheduler::new_deterministic(), None)
        } else {
            (Scheduler::new(self.options.jobs), head_start)
        };
        let total_weight = engines.iter().map(|weighted| u64::from(weighted.weight)).sum::<u64>();
        let (sender, receiver) = mpsc::channel();
        let mut workers = Vec::new();
        // All engines of a batch are enqueued before the first starts, which a deterministic scheduler requires.
        let mut start_batch = |batch: &[WeightedEngine]| {
            let enqueue_engine = |&WeightedEngine { engine, weight }| Worker {
                engine,
                id: scheduler.enqueue_worker(weight),
                tick_limit: self
                    .options
                    .max_ticks
                    .map_or(u64::MAX, |ticks| ticks / total_weight * u64::from(weight)),
                counters: Arc::default(),
            };
            for worker in batch.iter().map(enqueue_engine).collect_vec() {
                if !scheduler.is_cancelled() {
                    self.spawn_worker(&worker, &scheduler, &sender);
                    workers.push(worker);
                }
            }
        };
        let mut early_message = None;
        match head_start {
            Some(HeadStart { engine_count, duration }) if engine_count < engines.len() => {
                start_batch(&engines[..engine_count]);
                let remaining_time = self.deadline.saturating_duration_since(Instant::now());
                let end = Instant::now() + duration.min(remaining_time / 4);
                early_message = self.options.cancellation.receive_until(&receiver, end).ok().flatten();
                start_batch(&engines[engine_count..]);
            }
            _ => start_batch(engines),
        }
        drop(sender);

        let outcome = self.wait_for_outcome(early_message, &receiver);
        scheduler.cancel();
        if self.options.cancellation.check() == Err(AbortReason::Cancelled) {
            let stop_deadline = Instant::now() + STOP_TIMEOUT;
            while let Ok(Some(_)) = CancellationToken::new().receive_until(&receiver, stop_deadline) {}
        }
        let statistics = workers.iter().map(|worker| collect_statistics(worker, &scheduler)).collect_vec();
        for engine_statistics in &statistics {
            log::debug!("{engine_statistics}");
        }
        PortfolioResult { outcome, statistics }
    }

    /// Whether the result must not depend on timing: under a tick limit, and where two threads of the selected engine
    /// could each be first with a different witness.
    fn needs_deterministic_order(&self, engines: &[WeightedEngine]) -> bool {
        let search_count = engines.iter().filter(|weighted| weighted.engine.can_find_witness()).count();
        self.options.max_ticks.is_some() || self.options.engine.is_some() && search_count > 1
    }

    fn spawn_worker(&self, worker: &Worker, scheduler: &Arc<Scheduler>, sender: &Sender<EngineMessage>) {
        let &Worker { engine, id, tick_limit, .. } = worker;
        let kind = engine.kind();
        let run_engine = {
            let problem = Arc::clone(self.problem);
            let partial_result = Arc::clone(self.partial_result);
            let counters = Arc::clone(&worker.counters);
            let scheduler = Arc::clone(scheduler);
            let sender = sender.clone();
            let cancellation = self.options.cancellation.clone();
            let deadline = self.deadline;
            let seed = self.options.seed;
            move || {
                let budget = Budget::for_worker(&scheduler, id, deadline)
                    .with_cancellation(&cancellation)
                    .with_tick_limit(tick_limit);
                let context = EngineContext {
                    partial_result: Some(&partial_result),
                    counters: Some(&counters),
                    ..EngineContext::new(&problem, &budget, seed)
                };
                let result = solve_catching_panics(engine, context);
                budget.record_usage();
                drop(problem);
                let is_decided = matches!(result, Ok(SolveResult::Sat(_) | SolveResult::Unsat));
                // Sending comes first, so that the result precedes the messages of the engines that it cancels. It
                // fails if the portfolio has already returned.
                let _ = sender.send((kind, result));
                if is_decided {
                    scheduler.cancel();
                }
            }
        };
        if stack::spawn_with_large_stack(run_engine).is_err() {
            scheduler.dequeue_worker(id);
            let _ = sender.send((kind, Err(EngineFailure::ThreadUnavailable(kind))));
        }
    }

    fn wait_for_outcome(
        &self,
        mut early_message: Option<EngineMessage>,
        receiver: &Receiver<EngineMessage>,
    ) -> PortfolioOutcome {
        let cancellation = &self.options.cancellation;
        let mut failures = Vec::new();
        let mut expiry = None;
        while let Some((kind, result)) = early_message
            .take()
            .or_else(|| cancellation.receive_until(receiver, self.deadline).ok().flatten())
        {
            match result {
                Ok(SolveResult::Sat(witness)) => return PortfolioOutcome::Sat(kind, witness),
                Ok(SolveResult::Unsat) => return PortfolioOutcome::Unsat(kind),
                Ok(SolveResult::Unknown) => {}
                Err(EngineFailure::Aborted(_, reason)) if reason.is_budget_expiry() => expiry = Some(reason),
                Err(failure) if failures.contains(&failure) => {}
                Err(failure) => failures.push(failure),
            }
        }
        PortfolioOutcome::Unknown(match cancellation.check_deadline(self.deadline).err().or(expiry) {
            Some(reason) => UnknownReason::BudgetExpired { reason, failures },
            None => UnknownReason::EnginesExhausted { selected_engine: self.options.engine, failures },
        })
    }
}

fn solve_catching_panics(engine: &dyn Engine, context: EngineContext) -> Result<SolveResult, EngineFailure> {
    let kind = engine.kind();
    let result = match catch_unwind(AssertUnwindSafe(|| {
        context.budget.check().and_then(|()| engine.solve(context))
    })) {
        Ok(result) => result.map_err(|reason| EngineFailure::Aborted(kind, reason)),
        Err(_) => Err(EngineFailure::Panicked(kind)),
    };
    match &result {
        Ok(SolveResult::Sat(_)) => log::debug!("{kind} found a witness"),
        Ok(SolveResult::Unsat) => log::debug!("{kind} proved that there is no witness"),
        Ok(SolveResult::Unknown) => log::debug!("{kind} completed its search without a result"),
        Err(EngineFailure::Aborted(_, reason)) if reason.is_budget_expiry() => {
            log::debug!("{kind} was stopped")
        }
        Err(failure) => log::debug!("{failure}"),
    }
    result
}

fn collect_statistics(worker: &Worker, scheduler: &Scheduler) -> EngineStatistics {
    let usage = scheduler.get_usage(worker.id);
    EngineStatistics {
        engine: worker.engine.kind(),
        cpu_time: usage.cpu_time,
        tick_count: usage.tick_count,
        counters: worker.counters.to_map(),
    }
}
