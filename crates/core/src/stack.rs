//! Threads with a stack large enough for recursion to [`crate::limits::MAX_NESTING_DEPTH`].

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Builder, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

/// The stack size. It only reserves address space: pages are committed on first use.
const MAX_STACK_BYTES: usize = 1 << 30;
/// Under `RLIMIT_AS`, each stack takes at most the limit divided by this.
const ADDRESS_SPACE_DIVISOR: usize = 20;

fn compute_stack_size() -> usize {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointer is to a live value of the right type.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    MAX_STACK_BYTES.min(limit.rlim_cur as usize / ADDRESS_SPACE_DIVISOR)
}

thread_local! {
    static HAS_LARGE_STACK: Cell<bool> = const { Cell::new(false) };
}

/// Returns a thread builder with a large stack, and `task` wrapped to set `HAS_LARGE_STACK`.
fn prepare_large_stack_thread<T>(task: impl FnOnce() -> T) -> (Builder, impl FnOnce() -> T) {
    (Builder::new().stack_size(compute_stack_size()), move || {
        HAS_LARGE_STACK.set(true);
        task()
    })
}

static DETACHED_THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Counts one thread in `DETACHED_THREAD_COUNT` until it is dropped.
struct DetachedThreadGuard;

impl DetachedThreadGuard {
    fn new() -> Self {
        DETACHED_THREAD_COUNT.fetch_add(1, Ordering::SeqCst);
        Self
    }
}

impl Drop for DetachedThreadGuard {
    fn drop(&mut self) {
        DETACHED_THREAD_COUNT.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Runs `task` on a detached thread with a large stack.
pub fn spawn_with_large_stack(task: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let guard = DetachedThreadGuard::new();
    let (builder, task) = prepare_large_stack_thread(move || {
        let _guard = guard;
        task();
    });
    builder.spawn(task).map(drop)
}

/// Waits until every task of [`spawn_with_large_stack`] has returned, or for `timeout`.
pub fn wait_for_detached_threads(timeout: Duration) {
    let started = Instant::now();
    while DETACHED_THREAD_COUNT.load(Ordering::SeqCst) > 0 && started.elapsed() < timeout {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `task` on a thread of `scope` with a large stack.
pub(crate) fn spawn_scoped<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    task: impl FnOnce() -> T + Send + 'scope,
) -> std::io::Result<ScopedJoinHandle<'scope, T>> {
    let (builder, task) = prepare_large_stack_thread(task);
    builder.spawn_scoped(scope, task)
}

/// Runs `task` with a large stack and returns its result. Spawns a thread only if the current one has no large stack.
pub fn run_with_large_stack<T: Send>(task: impl FnOnce() -> T + Send) -> T {
    if HAS_LARGE_STACK.get() {
        return task();
    }
    // The caller blocks below. If all workers of a Rayon pool did, parallel code in `task` would wait for them forever.
    let is_pool_worker = rayon::current_thread_index().is_some();
    let task = || if is_pool_worker { create_single_thread_pool().install(task) } else { task() };
    thread::scope(|scope| {
        let thread = spawn_scoped(scope, task).expect("the system can start a thread");
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Runs `task` on up to `thread_count` threads with large stacks, the current one included, and waits for all.
pub fn run_on_threads(thread_count: usize, task: impl Fn() + Sync) {
    thread::scope(|scope| {
        for _ in 1..thread_count {
            // If the system refuses a thread, the others do its work.
            let _ = spawn_scoped(scope, &task);
        }
        run_with_large_stack(&task);
    });
}

/// Creates a pool of one large-stack thread, to restrict parallel code to one core.
pub fn create_single_thread_pool() -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .stack_size(compute_stack_size())
        .start_handler(|_| HAS_LARGE_STACK.set(true))
        .build()
        .expect("the system can start a thread")
}
