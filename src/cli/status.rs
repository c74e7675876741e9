//! The exit status of the process.

use dhncheck::report::Outcome;

/// The exit status.
#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    /// The property holds, or the command succeeded.
    Success = 0,
    Fails = 1,
    BadInput = 2,
    Unknown = 3,
    /// A panic outside the engines.
    InternalError = 4,
}

impl Status {
    /// Ends the process. All output must be flushed.
    pub fn exit(self) -> ! {
        // SAFETY: `_exit` has no preconditions. It is used because cancelled engines may still be running inside a
        // solver, whose static destructors a normal exit would run concurrently.
        unsafe { libc::_exit(self as i32) }
    }
}

impl From<Outcome> for Status {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Holds => Self::Success,
            Outcome::Fails => Self::Fails,
            Outcome::Error => Self::BadInput,
            Outcome::Unknown => Self::Unknown,
        }
    }
}
