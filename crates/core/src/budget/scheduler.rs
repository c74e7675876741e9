//! Cooperative, weighted fair-share scheduling of worker threads on a fixed number of cores.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long a worker holds a core before it yields.
const TIME_SLICE: Duration = Duration::from_millis(3);
/// The same for a deterministic scheduler.
const TICK_SLICE: u64 = 30_000;

/// The work that one worker has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// How long it has held a core.
    pub cpu_time: Duration,
    /// The ticks that it has counted.
    pub tick_count: u64,
}

/// The index of a worker in its scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerId(usize);

#[derive(Clone, Copy, Debug)]
struct WorkerState {
    weight: u32,
    /// The total of the completed slices.
    usage: Usage,
    is_waiting: bool,
}

#[derive(Debug)]
struct RunQueue {
    free_core_count: usize,
    workers: Vec<WorkerState>,
}

/// Gives each free core to the waiting worker with the least usage divided by its weight.
#[derive(Debug)]
pub struct Scheduler {
    core_count: usize,
    /// Whether slices and usage are measured in ticks instead of time.
    is_deterministic: bool,
    run_queue: Mutex<RunQueue>,
    queue_changed: Condvar,
    is_cancelled: AtomicBool,
}

impl Scheduler {
    /// Creates a scheduler that shares out time on `core_count` cores, or on one if that is 0.
    pub fn new(core_count: usize) -> Arc<Self> {
        Self::create(core_count.max(1), false)
    }

    /// Creates a scheduler that shares out ticks on one core. If all workers are enqueued before the first starts, they
    /// interleave in the same way in every run.
    pub fn new_deterministic() -> Arc<Self> {
        Self::create(1, true)
    }

    fn create(core_count: usize, is_deterministic: bool) -> Arc<Self> {
        Arc::new(Self {
            core_count,
            is_deterministic,
            run_queue: Mutex::new(RunQueue { free_core_count: core_count, workers: Vec::new() }),
            queue_changed: Condvar::new(),
            is_cancelled: AtomicBool::new(false),
        })
    }

    pub fn core_count(&self) -> usize {
        self.core_count
    }

    /// Wakes every worker, and makes its budget expire.
    pub fn cancel(&self) {
        let _queue = self.lock_queue();
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.queue_changed.notify_all();
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }

    /// Enqueues a worker whose share is proportional to `weight`. Ties go to the earlier worker.
    pub fn enqueue_worker(&self, weight: u32) -> WorkerId {
        self.enqueue_state(WorkerState { weight, usage: Usage::default(), is_waiting: true })
    }

    /// Enqueues a worker with the weight and the CPU time of `parent`.
    pub(super) fn enqueue_helper(&self, parent: WorkerId) -> WorkerId {
        let parent_state = self.lock_queue().workers[parent.0];
        self.enqueue_state(WorkerState { is_waiting: true, ..parent_state })
    }

    fn enqueue_state(&self, state: WorkerState) -> WorkerId {
        let mut queue = self.lock_queue();
        queue.workers.push(state);
        WorkerId(queue.workers.len() - 1)
    }

    /// Removes `worker` from the run queue, after its thread failed to start.
    pub fn dequeue_worker(&self, worker: WorkerId) {
        self.lock_queue().workers[worker.0].is_waiting = false;
        self.queue_changed.notify_all();
    }

    /// The usage of `worker`, up to the end of its last slice.
    pub fn get_usage(&self, worker: WorkerId) -> Usage {
        self.lock_queue().workers[worker.0].usage
    }

    fn lock_queue(&self) -> MutexGuard<'_, RunQueue> {
        self.run_queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find_next_worker(&self, queue: &RunQueue) -> Option<WorkerId> {
        let compute_weighted_usage = |&WorkerState { weight, usage, .. }: &WorkerState| {
            let used =
                if self.is_deterministic { usage.tick_count.into() } else { usage.cpu_time.as_nanos() };
            used / u128::from(weight)
        };
        let waiting = queue.workers.iter().enumerate().filter(|(_, state)| state.is_waiting);
        waiting.min_by_key(|(_, state)| compute_weighted_usage(state)).map(|(index, _)| WorkerId(index))
    }

    /// Blocks until a core is free and `worker` is next in `queue`, or until cancellation.
    fn acquire_core(&self, queue: MutexGuard<'_, RunQueue>, worker: WorkerId) {
        let must_wait = |queue: &mut RunQueue| {
            !self.is_cancelled()
                && (queue.free_core_count == 0 || self.find_next_worker(queue) != Some(worker))
        };
        let mut queue =
            self.queue_changed.wait_while(queue, must_wait).unwrap_or_else(PoisonError::into_inner);
        queue.workers[worker.0].is_waiting = false;
        queue.free_core_count = queue.free_core_count.saturating_sub(1);
        if queue.free_core_count > 0 {
            self.queue_changed.notify_all();
        }
    }
}

/// A worker's permit to run on a core. Dropping it releases the core.
#[derive(Debug)]
pub(super) struct CpuPermit {
    pub scheduler: Arc<Scheduler>,
    pub worker: WorkerId,
    slice_start_time: Cell<Instant>,
    slice_start_tick: Cell<u64>,
}

impl CpuPermit {
    /// Blocks until `worker` is scheduled for the first time.
    pub fn acquire(scheduler: Arc<Scheduler>, worker: WorkerId) -> Self {
        scheduler.acquire_core(scheduler.lock_queue(), worker);
        Self {
            scheduler,
            worker,
            slice_start_time: Cell::new(Instant::now()),
            slice_start_tick: Cell::new(0),
        }
    }

    pub fn is_slice_over(&self, now: Instant, tick_count: u64) -> bool {
        if self.scheduler.is_deterministic {
            tick_count - self.slice_start_tick.get() >= TICK_SLICE
        } else {
            now.duration_since(self.slice_start_time.get()) >= TIME_SLICE
        }
    }

    /// Adds the current slice to the worker's usage, and starts a new slice.
    pub fn record_usage(&self, tick_count: u64) {
        let now = Instant::now();
        let usage = &mut self.scheduler.lock_queue().workers[self.worker.0].usage;
        usage.cpu_time += now.duration_since(self.slice_start_time.replace(now));
        usage.tick_count += tick_count - self.slice_start_tick.replace(tick_count);
    }

    /// Ends the current slice, and blocks until this worker is scheduled again.
    pub fn yield_core(&self, tick_count: u64) {
        self.record_usage(tick_count);
        let mut queue = self.scheduler.lock_queue();
        queue.workers[self.worker.0].is_waiting = true;
        queue.free_core_count += 1;
        if self.scheduler.find_next_worker(&queue) != Some(self.worker) {
            self.scheduler.queue_changed.notify_all();
        }
        self.scheduler.acquire_core(queue, self.worker);
        self.slice_start_time.set(Instant::now());
    }
}

impl Drop for CpuPermit {
    fn drop(&mut self) {
        self.scheduler.lock_queue().free_core_count += 1;
        self.scheduler.queue_changed.notify_all();
    }
}
