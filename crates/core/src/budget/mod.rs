//! Budgets: deadlines, cancellation, limits on work, and cooperative scheduling.
//!
//! Every long loop calls [`Budget::tick`] or [`Budget::charge`]. These calls count work in *ticks*, fail once the budget
//! has expired, and yield the core to another worker. A tick is roughly 0.1 µs of work, but the count depends only on the
//! input and the seed. A search that limits its steps in ticks therefore takes the same path on every machine.

mod abort;
mod cancellation;
mod scheduler;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

pub use self::abort::{AbortReason, check_size};
pub use self::cancellation::{CancellationToken, TaskError, run_with_timeout};
use self::scheduler::CpuPermit;
pub use self::scheduler::{Scheduler, Usage, WorkerId};
use crate::stack;

/// The interval at which a worker polls whether its helper threads have finished.
const JOIN_POLL_INTERVAL: Duration = Duration::from_micros(100);
/// The interval at which a watchdog thread polls the deadline and the cancellation flags.
const WATCHDOG_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The number of ticks between two reads of the clock.
const TICKS_PER_POLL: u64 = 256;
/// The ticks that [`Budget::check`] counts, so that a loop around it reaches any tick limit.
const TICKS_PER_CHECK: u64 = 16;

/// The conditions that end a computation from outside. Unlike a [`Budget`], they can be shared between threads.
#[derive(Clone, Debug, Default)]
struct StopConditions {
    deadline: Option<Instant>,
    cancellation: Option<CancellationToken>,
    scheduler: Option<Arc<Scheduler>>,
}

impl StopConditions {
    fn check(&self, now: Instant) -> Result<(), AbortReason> {
        if let Some(cancellation) = &self.cancellation {
            cancellation.check()?;
        }
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            return Err(AbortReason::Timeout);
        }
        if self.scheduler.as_ref().is_some_and(|scheduler| scheduler.is_cancelled()) {
            return Err(AbortReason::Cancelled);
        }
        Ok(())
    }
}

/// The state that a budget shares with its clones and sub-budgets.
#[derive(Debug, Default)]
struct TickCounter {
    tick_count: Cell<u64>,
    next_poll_tick: Cell<u64>,
    permit: Option<CpuPermit>,
}

/// The budget of a computation on one thread. Its clones count ticks together.
#[derive(Clone, Debug)]
pub struct Budget {
    stop_conditions: StopConditions,
    /// The budget expires when the tick count exceeds this.
    last_tick: u64,
    counter: Rc<TickCounter>,
}

impl Budget {
    /// Creates a budget that never expires.
    pub fn unlimited() -> Self {
        Self::create(StopConditions::default(), None)
    }

    /// Creates a budget that expires at `deadline`.
    pub fn from_deadline(deadline: Instant) -> Self {
        Self::create(StopConditions { deadline: Some(deadline), ..StopConditions::default() }, None)
    }

    /// Creates the budget of `worker`, which shares `scheduler` with other workers. Blocks until it acquires a core.
    pub fn for_worker(scheduler: &Arc<Scheduler>, worker: WorkerId, deadline: Instant) -> Self {
        let stop_conditions = StopConditions {
            deadline: Some(deadline),
            cancellation: None,
            scheduler: Some(Arc::clone(scheduler)),
        };
        Self::create(stop_conditions, Some(CpuPermit::acquire(Arc::clone(scheduler), worker)))
    }

    fn create(stop_conditions: StopConditions, permit: Option<CpuPermit>) -> Self {
        let counter =
            TickCounter { permit, next_poll_tick: Cell::new(TICKS_PER_POLL), tick_count: Cell::new(0) };
        Self { stop_conditions, last_tick: u64::MAX, counter: Rc::new(counter) }
    }

    /// Returns this budget, which now also expires when `cancellation` is cancelled.
    #[must_use]
    pub fn with_cancellation(mut self, cancellation: &CancellationToken) -> Self {
        self.stop_conditions.cancellation = Some(cancellation.clone());
        self
    }

    /// Returns a sub-budget that also expires after `tick_limit` more ticks.
    #[must_use]
    pub fn with_tick_limit(&self, tick_limit: u64) -> Self {
        let last_tick = self.last_tick.min(self.get_tick_count().saturating_add(tick_limit));
        Self { last_tick, ..self.clone() }
    }

    /// Returns a sub-budget with `fraction` of the remaining time and of the remaining ticks.
    #[must_use]
    pub fn with_fraction(&self, fraction: f64) -> Self {
        let mut sub_budget = self.clone();
        if self.last_tick < u64::MAX {
            let remaining_ticks = self.last_tick.saturating_sub(self.get_tick_count());
            sub_budget = self.with_tick_limit((remaining_ticks as f64 * fraction) as u64);
        }
        if let Some(deadline) = &mut sub_budget.stop_conditions.deadline {
            let now = Instant::now();
            *deadline = now + deadline.saturating_duration_since(now).mul_f64(fraction);
        }
        sub_budget
    }

    /// The ticks counted so far by this budget and its clones.
    pub fn get_tick_count(&self) -> u64 {
        self.counter.tick_count.get()
    }

    /// Brings [`Scheduler::get_usage`] of this worker up to date.
    pub fn record_usage(&self) {
        if let Some(permit) = &self.counter.permit {
            permit.record_usage(self.get_tick_count());
        }
    }

    /// Counts one tick. It is cheap enough for inner loops.
    #[inline]
    pub fn tick(&self) -> Result<(), AbortReason> {
        self.charge(1)
    }

    /// Counts `tick_count` ticks, and fails if the budget has expired. It reads the clock, and may block to yield the
    /// core, once in `TICKS_PER_POLL` ticks.
    #[inline]
    pub fn charge(&self, tick_count: u64) -> Result<(), AbortReason> {
        let total = self.get_tick_count() + tick_count;
        self.counter.tick_count.set(total);
        if total >= self.counter.next_poll_tick.get() || total > self.last_tick {
            self.poll()
        } else {
            Ok(())
        }
    }

    /// Like [`Self::charge`] for one step of unknown cost, but always reads the clock.
    pub fn check(&self) -> Result<(), AbortReason> {
        self.counter.tick_count.update(|total| total + TICKS_PER_CHECK);
        self.poll()
    }

    fn poll(&self) -> Result<(), AbortReason> {
        let mut now = Instant::now();
        let tick_count = self.get_tick_count();
        self.counter.next_poll_tick.set(tick_count + TICKS_PER_POLL);
        if let Some(permit) = &self.counter.permit
            && permit.is_slice_over(now, tick_count)
        {
            permit.yield_core(tick_count);
            now = Instant::now();
        }
        self.stop_conditions.check(now)?;
        if tick_count > self.last_tick { Err(AbortReason::TickLimit) } else { Ok(()) }
    }

    /// Runs a foreign `call` that cannot poll this budget. From the deadline or cancellation until `call` returns, a
    /// watchdog thread calls `interrupt` repeatedly.
    pub fn run_with_watchdog<T>(&self, interrupt: impl Fn() + Send, call: impl FnOnce() -> T) -> T {
        let stop_conditions = &self.stop_conditions;
        let (sender, receiver) = mpsc::channel::<()>();
        let watch = move || {
            while receiver.recv_timeout(WATCHDOG_POLL_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                if stop_conditions.check(Instant::now()).is_err() {
                    interrupt();
                }
            }
        };
        std::thread::scope(|scope| {
            let _disconnect_on_return = sender;
            // Without a watchdog, `call` still ends at its own resource limit.
            let _ = std::thread::Builder::new().spawn_scoped(scope, watch);
            call()
        })
    }

    /// Runs `task` on this thread and on one helper thread per additional core of the scheduler, and joins them.
    ///
    /// Each helper is scheduled as a worker of the same weight. It inherits the deadline and the cancellation.
    pub fn run_on_all_cores(&self, task: impl Fn(&Self) + Sync) {
        let Some(permit) = &self.counter.permit else { return task(self) };
        let scheduler = &permit.scheduler;
        let stop_conditions = &self.stop_conditions;
        let task = &task;
        std::thread::scope(|scope| {
            let mut helpers = Vec::new();
            for _ in 1..scheduler.core_count() {
                let worker = scheduler.enqueue_helper(permit.worker);
                let run_helper = move || {
                    let permit = CpuPermit::acquire(Arc::clone(scheduler), worker);
                    task(&Self::create(stop_conditions.clone(), Some(permit)));
                };
                match stack::spawn_scoped(scope, run_helper) {
                    Ok(helper) => helpers.push(helper),
                    Err(_) => scheduler.dequeue_worker(worker),
                }
            }
            task(self);
            // A helper needs a core in order to finish, so this thread keeps yielding.
            while !helpers.iter().all(|helper| helper.is_finished()) {
                permit.yield_core(self.get_tick_count());
                std::thread::sleep(JOIN_POLL_INTERVAL);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sub_budget_expires_first_and_counts_towards_its_parent() {
        let budget = Budget::unlimited().with_tick_limit(1_000);
        let sub_budget = budget.with_fraction(0.25);
        assert_eq!(std::iter::repeat_with(|| sub_budget.tick()).take_while(Result::is_ok).count(), 250);
        assert_eq!(budget.charge(749), Ok(()));
        assert_eq!(budget.tick(), Err(AbortReason::TickLimit));
    }

    #[test]
    fn watchdog_interrupts_a_blocking_call_on_cancellation() {
        let cancellation = CancellationToken::new();
        let budget = Budget::unlimited().with_cancellation(&cancellation);
        let (sender, receiver) = mpsc::channel();
        let block = || {
            cancellation.cancel();
            receiver.recv_timeout(Duration::from_secs(60))
        };
        assert_eq!(budget.run_with_watchdog(move || sender.send(()).unwrap(), block), Ok(()));
        assert_eq!(budget.check(), Err(AbortReason::Cancelled));
    }
}
