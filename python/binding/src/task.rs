//! Running library code without the GIL, so that other Python threads and Ctrl-C keep working.

use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use dhncheck::CancellationToken;
use dhncheck_core::budget::TaskError;
use dhncheck_core::stack::{create_single_thread_pool, spawn_with_large_stack};
use pyo3::prelude::*;

use crate::error::convert_error;

/// The interval at which the calling thread runs Python's signal handlers.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Runs `task` on another thread and returns its result. If a signal handler raises, as that of Ctrl-C does, the
/// exception is returned at once, and `task` runs on to its end.
pub fn run_task<T: Send + 'static>(
    py: Python<'_>,
    task: impl FnOnce() -> dhncheck::Result<T> + Send + 'static,
) -> PyResult<T> {
    run_cancellable_task(py, &CancellationToken::new(), || {}, || run_fork_safe(task))?.map_err(convert_error)
}

/// Like [`run_task`], but an exception also cancels `cancellation`, and `poll` is called every `POLL_INTERVAL`.
pub fn run_cancellable_task<T: Send + 'static>(
    py: Python<'_>,
    cancellation: &CancellationToken,
    mut poll: impl FnMut() + Send,
    task: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    let (sender, mut receiver) = mpsc::channel();
    spawn_with_large_stack(move || _ = sender.send(task()))
        .map_err(|_| convert_error(TaskError::ThreadUnavailable))?;
    loop {
        // A unique reference, because `Receiver` is not `Sync`.
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(POLL_INTERVAL)) {
            Ok(result) => return Ok(result),
            Err(RecvTimeoutError::Disconnected) => return Err(convert_error(TaskError::Panicked)),
            Err(RecvTimeoutError::Timeout) => py.detach(&mut poll),
        }
        py.check_signals().inspect_err(|_| cancellation.cancel())?;
    }
}

/// Runs `task`, in a new thread pool if this process was forked after an earlier task. The threads of Rayon's global
/// pool do not survive a fork, so a job sent to it would never finish.
pub fn run_fork_safe<T: Send>(task: impl FnOnce() -> T + Send) -> T {
    static FIRST_PROCESS_ID: OnceLock<u32> = OnceLock::new();
    let is_forked = *FIRST_PROCESS_ID.get_or_init(std::process::id) != std::process::id();
    if is_forked { create_single_thread_pool().install(task) } else { task() }
}
