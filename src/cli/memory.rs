//! Enforces `--memory`, so that exceeding it gives a verdict or an error instead of an OOM kill.

use std::time::Duration;

use bytesize::ByteSize;
use dhncheck::memory::MemoryMonitor;
use dhncheck::{Error, ErrorKind};

use super::cancellation::CANCELLATION;
use super::status::Status;
use super::terminal;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Starts a thread that polls the resident memory. Above `limit`, it interrupts the work if `has_partial_result` is
/// true, and otherwise exits with an error.
pub fn spawn_monitor(limit: Option<ByteSize>, has_partial_result: bool) {
    let monitor = move || {
        // Most commands finish during this sleep, and so avoid the cost of reading process statistics.
        std::thread::sleep(POLL_INTERVAL);
        let Some(mut monitor) = MemoryMonitor::new(limit) else { return };
        while !monitor.is_exceeded() {
            std::thread::sleep(POLL_INTERVAL);
        }
        if has_partial_result {
            return CANCELLATION.cancel_for_memory();
        }
        let error = Error::new(
            ErrorKind::Limit,
            format!("this takes more than {} of memory", monitor.limit.display().si()),
        );
        terminal::print_error(&error.with_help("`--memory SIZE` sets the limit"));
        Status::BadInput.exit()
    };
    // If the thread cannot be spawned or the system reports no statistics, no limit is enforced.
    let _ = std::thread::Builder::new().spawn(monitor);
}
