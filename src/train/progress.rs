//! The events that training reports while it runs.

use dhncheck_solve::Answer;

/// An event of [`Trainer::train_until_proved`](super::Trainer::train_until_proved).
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// A step of training without the properties.
    Unconstrained(Epoch),
    /// A periodic report of certified training, with one element for each check that has a bound.
    Certified(Epoch, &'a [MarginReport]),
    /// All checks were run.
    Checked(&'a Round),
}

/// The losses at the start of an epoch, before its optimiser step.
#[derive(Clone, Copy, Debug)]
pub struct Epoch {
    /// The number of steps taken so far.
    pub number: usize,
    /// The mean loss on the training labels.
    pub train_loss: f64,
    /// The mean loss on the validation labels, or `None` if there are none.
    pub valid_loss: Option<f64>,
}

/// How far the model is from violating one check, in units of its score. The true margin lies between `bound` and `attack`.
#[derive(Clone, Debug)]
pub struct MarginReport {
    /// The name of the check.
    pub name: String,
    /// A lower bound on the margin. The check holds in exact arithmetic if it is positive.
    pub bound: f64,
    /// The smallest margin that the attack found on a database. The check fails if it is negative.
    pub attack: Option<f64>,
}

/// The results of running all checks once.
#[derive(Clone, Debug)]
pub struct Round {
    /// The number of training rounds completed before the checks ran.
    pub number: usize,
    /// The answer of each check.
    pub answers: Vec<Answer>,
}
