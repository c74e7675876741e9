//! The typed reasons for which a computation stops without a result.

use std::fmt;

/// Why a computation was aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AbortReason {
    /// The wall-clock deadline passed.
    Timeout,
    /// The limit on ticks was reached.
    TickLimit,
    /// The query was cancelled, or another engine decided it.
    Cancelled,
    /// The query was cancelled because the process exceeded its memory limit.
    OutOfMemory,
    /// The precision of the number type was insufficient to decide a comparison.
    InsufficientPrecision,
    /// The procedure does not handle this construct of the input.
    Unsupported(&'static str),
    /// A data structure exceeded its size limit.
    SizeLimit {
        /// The plural noun for what is counted, such as "literals in one SAT problem".
        quantity: &'static str,
        /// The count that was reached or required. The complete structure may be larger.
        size: usize,
        /// The largest permitted count.
        limit: usize,
    },
}

impl AbortReason {
    /// Whether the budget ended the computation, as opposed to a property of its input.
    pub fn is_budget_expiry(self) -> bool {
        matches!(self, Self::Timeout | Self::TickLimit | Self::Cancelled | Self::OutOfMemory)
    }
}

/// Fails with [`AbortReason::SizeLimit`] if `size` exceeds `limit`.
#[inline]
pub fn check_size(quantity: &'static str, size: usize, limit: usize) -> Result<(), AbortReason> {
    if size > limit { Err(AbortReason::SizeLimit { quantity, size, limit }) } else { Ok(()) }
}

impl fmt::Display for AbortReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timeout => f.write_str("time ran out"),
            Self::TickLimit => f.write_str("the tick limit was reached"),
            Self::Cancelled => f.write_str("interrupted"),
            Self::OutOfMemory => f.write_str("memory ran out"),
            Self::InsufficientPrecision => {
                f.write_str("a comparison of irrational numbers is too close to a tie to settle")
            }
            Self::Unsupported(construct) => write!(f, "it does not support {construct}"),
            Self::SizeLimit { quantity, size, limit } => {
                write!(f, "it needs at least {size} {quantity}, and the limit is {limit}")
            }
        }
    }
}
