//! The limits and the result of training until properties are proved.

use std::time::Duration;

use super::Metrics;
use super::fit::FitResult;
use super::progress::Round;

/// The stopping criteria of [`Trainer::train_until_proved`](super::Trainer::train_until_proved).
#[derive(Clone, Copy, Debug)]
pub struct RepairLimits {
    /// The maximum number of training rounds. A run of certified training is one round.
    pub max_rounds: usize,
    /// The wall-clock timeout of all rounds together.
    pub timeout: Duration,
}

/// Why [`Trainer::train_until_proved`](super::Trainer::train_until_proved) stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// Every check holds.
    Proved,
    /// Every check holds, but one only vacuously.
    Vacuous,
    /// `max_rounds` was reached.
    MaxRounds,
    /// The timeout expired, or the run was interrupted.
    Timeout,
    /// A check does not hold, but yields no new training example.
    NoCounterexample,
    /// The weights overflowed, and were restored to those of the previous round.
    Diverged,
}

/// The training that produced the final weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Method {
    /// Training on the labels alone.
    Unconstrained,
    /// Training on counterexamples too.
    Counterexamples,
    /// Training with the bounds of the checks in the loss.
    Certified,
}

/// The result of [`Trainer::train_until_proved`](super::Trainer::train_until_proved).
#[derive(Clone, Debug)]
pub struct RepairResult {
    /// Why training stopped.
    pub stop_reason: StopReason,
    /// The results of the checks on the final weights.
    pub last_round: Round,
    /// The training that produced those weights.
    pub method: Method,
    /// The last run of gradient descent on the labels, if there are any.
    pub fit: Option<FitResult>,
    /// The metrics of training without the checks, on the training, validation and test labels.
    pub unconstrained_metrics: [Metrics; 3],
}
