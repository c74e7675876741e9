//! The errors of checking.

use dhncheck_core::budget::AbortReason;

/// The reason why evidence was not verified.
#[derive(Debug, PartialEq)]
pub enum CheckError {
    /// The evidence is invalid, for the given reason.
    Invalid(&'static str),
    /// The question is outside the scope of the checker's rules, for the given reason.
    Unsupported(&'static str),
    Aborted(AbortReason),
}

impl From<AbortReason> for CheckError {
    fn from(stop: AbortReason) -> Self {
        Self::Aborted(stop)
    }
}

/// Fails with [`CheckError::Invalid`] and `message` unless `condition` is true.
pub(crate) fn require(condition: bool, message: &'static str) -> Result<(), CheckError> {
    condition.ok_or(CheckError::Invalid(message))
}
