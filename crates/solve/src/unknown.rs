//! The typed reasons for an unknown verdict.

use std::fmt;

use dhncheck_core::budget::AbortReason;
use itertools::Itertools;

use crate::engine::EngineKind;

/// Why a question is undecided. It displays as the sentence that reports show.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UnknownReason {
    /// The budget expired while engines were still running.
    BudgetExpired {
        /// Which limit was reached.
        reason: AbortReason,
        /// The engines that had failed before that.
        failures: Vec<EngineFailure>,
    },
    /// Every engine ended without a result.
    EnginesExhausted {
        /// The engine that the options selected, if any.
        selected_engine: Option<EngineKind>,
        /// The engines that failed, as opposed to completing their search.
        failures: Vec<EngineFailure>,
    },
    /// An engine found a witness, and its replay was aborted.
    ReplayAborted(AbortReason),
    /// The replay rejected an engine's witness, which is a bug.
    WitnessRejected,
    /// The question was not decided for float32.
    Float32 {
        /// What prevents a verdict for float32.
        obstacle: String,
        /// Why exact arithmetic has no verdict either; `None` if the question holds there.
        exact_reason: Option<Box<UnknownReason>>,
    },
}

/// Why one engine dropped out of the portfolio.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EngineFailure {
    /// It reached a limit on size or precision.
    Aborted(EngineKind, AbortReason),
    /// It panicked, which is a bug.
    Panicked(EngineKind),
    /// The operating system refused to start its thread.
    ThreadUnavailable(EngineKind),
}

impl UnknownReason {
    /// Summarises why the `perturbation` engine left some roots undecided; `None` if there is no reason.
    pub fn from_perturbation_aborts(reasons: impl IntoIterator<Item = AbortReason>) -> Option<Self> {
        let (expiries, others): (Vec<_>, Vec<_>) = reasons
            .into_iter()
            .unique_by(std::mem::discriminant)
            .partition(|reason| reason.is_budget_expiry());
        let failures = others
            .into_iter()
            .map(|reason| EngineFailure::Aborted(EngineKind::Perturbation, reason))
            .collect_vec();
        match expiries.first() {
            Some(&reason) => Some(Self::BudgetExpired { reason, failures }),
            None => {
                (!failures.is_empty()).then_some(Self::EnginesExhausted { selected_engine: None, failures })
            }
        }
    }

    /// The engines that dropped out of the search in exact arithmetic.
    pub fn get_failures(&self) -> &[EngineFailure] {
        match self {
            Self::BudgetExpired { failures, .. } | Self::EnginesExhausted { failures, .. } => failures,
            Self::Float32 { exact_reason: Some(reason), .. } => reason.get_failures(),
            _ => &[],
        }
    }

    /// Whether the budget, the replay or an engine was aborted for `expected`.
    pub fn has_abort_reason(&self, expected: AbortReason) -> bool {
        let is_expected = |failure: &EngineFailure| matches!(failure, EngineFailure::Aborted(_, reason) if *reason == expected);
        match self {
            Self::BudgetExpired { reason, .. } | Self::ReplayAborted(reason) if *reason == expected => true,
            Self::Float32 { exact_reason: Some(reason), .. } => reason.has_abort_reason(expected),
            _ => self.get_failures().iter().any(is_expected),
        }
    }

    /// Whether the reason includes a bug in dhncheck.
    pub fn is_internal_error(&self) -> bool {
        match self {
            Self::WitnessRejected => true,
            Self::Float32 { exact_reason: Some(reason), .. } => reason.is_internal_error(),
            _ => self.get_failures().iter().any(|failure| matches!(failure, EngineFailure::Panicked(_))),
        }
    }
}

impl fmt::Display for UnknownReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failures = match self {
            Self::BudgetExpired { reason, failures } => {
                write!(f, "{reason}")?;
                failures
            }
            Self::EnginesExhausted { selected_engine, failures } => {
                match selected_engine {
                    Some(engine) => write!(f, "the {engine} engine alone cannot decide this question")?,
                    None => write!(f, "every engine finished without a verdict")?,
                }
                failures
            }
            Self::ReplayAborted(reason) => {
                return write!(f, "a witness was found but could not be replayed: {reason}");
            }
            Self::WitnessRejected => {
                return write!(f, "a witness failed its exact replay; please report this");
            }
            Self::Float32 { obstacle, exact_reason: None } => {
                return write!(f, "it holds in exact arithmetic, but {obstacle}");
            }
            Self::Float32 { obstacle, exact_reason: Some(reason) } => {
                return write!(f, "{obstacle}; in exact arithmetic, {reason}");
            }
        };
        // Several engines usually meet the same tie, which is reported once.
        let tie = AbortReason::InsufficientPrecision;
        if self.has_abort_reason(tie) {
            write!(f, "; {tie}")?;
        }
        let mut other_failures = failures
            .iter()
            .filter(|failure| !matches!(failure, EngineFailure::Aborted(_, reason) if *reason == tie));
        other_failures.try_for_each(|failure| write!(f, "; {failure}"))
    }
}

impl fmt::Display for EngineFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aborted(engine, reason) => write!(f, "{engine} engine: {reason}"),
            Self::Panicked(engine) => {
                write!(f, "the {engine} engine failed with an internal error; please report it")
            }
            Self::ThreadUnavailable(engine) => {
                write!(f, "the system could not start a thread for the {engine} engine")
            }
        }
    }
}
