//! The global Rayon thread pool.

use std::num::NonZeroUsize;

/// Sets the size of the global thread pool for evaluation and training. On failure the default size applies.
pub fn init_thread_pool(jobs: Option<NonZeroUsize>) {
    if let Some(jobs) = jobs {
        let max_threads = 4 * std::thread::available_parallelism().map_or(1, usize::from);
        let _ = rayon::ThreadPoolBuilder::new().num_threads(jobs.get().min(max_threads)).build_global();
    }
}
