//! Cancellation of one query, and waiting for a thread that may overrun its deadline.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::abort::AbortReason;

/// How long after its timeout a running task is abandoned.
const GRACE_PERIOD: Duration = Duration::from_millis(700);
/// The interval at which a waiting thread polls its token.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A handle that stops the queries whose options hold a clone of it. Other queries are not affected.
#[derive(Clone, Debug, Default)]
pub struct CancellationToken {
    is_cancelled: Arc<AtomicBool>,
    is_out_of_memory: Arc<AtomicBool>,
}

impl CancellationToken {
    /// Creates a token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops the queries with [`AbortReason::Cancelled`]. It may be called from any thread, and cannot be undone.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::SeqCst);
    }

    /// Stops the queries with [`AbortReason::OutOfMemory`].
    pub fn cancel_for_memory(&self) {
        self.is_out_of_memory.store(true, Ordering::SeqCst);
        self.cancel();
    }

    /// Returns the flag that [`Self::cancel`] sets, for a signal handler.
    pub fn get_flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.is_cancelled)
    }

    /// Whether the token is cancelled, for either reason.
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::SeqCst)
    }

    /// Fails with the reason if the token is cancelled.
    pub fn check(&self) -> Result<(), AbortReason> {
        if !self.is_cancelled() {
            Ok(())
        } else if self.is_out_of_memory.load(Ordering::SeqCst) {
            Err(AbortReason::OutOfMemory)
        } else {
            Err(AbortReason::Cancelled)
        }
    }

    /// Fails if the token is cancelled or `deadline` has passed.
    pub fn check_deadline(&self, deadline: Instant) -> Result<(), AbortReason> {
        self.check()?;
        if Instant::now() >= deadline { Err(AbortReason::Timeout) } else { Ok(()) }
    }

    /// Receives the next message, or `None` if every sender is gone. Fails at `deadline` or on cancellation.
    pub fn receive_until<T>(
        &self,
        receiver: &Receiver<T>,
        deadline: Instant,
    ) -> Result<Option<T>, AbortReason> {
        loop {
            let expiry = self.check_deadline(deadline);
            let remaining_time = deadline.saturating_duration_since(Instant::now());
            let timeout = if expiry.is_ok() { POLL_INTERVAL.min(remaining_time) } else { Duration::ZERO };
            match receiver.recv_timeout(timeout) {
                Ok(message) => return Ok(Some(message)),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(RecvTimeoutError::Timeout) => expiry?,
            }
        }
    }
}

/// Why [`run_with_timeout`] has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskError {
    /// The task did not return after its timeout or cancellation.
    Abandoned(AbortReason),
    /// The task panicked.
    Panicked,
    /// The operating system refused to start a thread.
    ThreadUnavailable,
}

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Abandoned(AbortReason::Timeout) => {
                f.write_str("time ran out while loading inputs, replaying the witness or writing output")
            }
            Self::Abandoned(reason) => reason.fmt(f),
            Self::Panicked => {
                f.write_str("an internal error occurred; please report it, with what `--verbose` prints")
            }
            Self::ThreadUnavailable => f.write_str("the system cannot start a thread"),
        }
    }
}

/// Runs `task` on a detached thread. A task that is still running `GRACE_PERIOD` after `timeout` or `cancellation`, for
/// example in a blocking read, is abandoned.
pub fn run_with_timeout<T: Send + 'static>(
    timeout: Duration,
    cancellation: &CancellationToken,
    task: impl FnOnce() -> T + Send + 'static,
) -> Result<T, TaskError> {
    let (sender, receiver) = mpsc::channel();
    crate::stack::spawn_with_large_stack(move || _ = sender.send(task()))
        .map_err(|_| TaskError::ThreadUnavailable)?;
    let reason = match cancellation.receive_until(&receiver, Instant::now() + timeout) {
        Ok(result) => return result.ok_or(TaskError::Panicked),
        Err(reason) => reason,
    };
    // Wait less when out of memory, because the task may keep allocating.
    let grace_period = if reason == AbortReason::OutOfMemory { GRACE_PERIOD / 8 } else { GRACE_PERIOD };
    receiver.recv_timeout(grace_period).map_err(|failure| match failure {
        RecvTimeoutError::Timeout => TaskError::Abandoned(reason),
        RecvTimeoutError::Disconnected => TaskError::Panicked,
    })
}
