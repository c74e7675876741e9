//! What an engine is given, and how it reports progress.

use std::sync::{Mutex, PoisonError};

use dhncheck_core::budget::Budget;

use super::statistics::Counters;
use crate::problem::Problem;

/// Partial results that are available without a verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PartialResult {
    /// No witness has this many values or fewer.
    pub max_size: Option<usize>,
    /// No witness has this degree or less.
    pub max_degree: Option<usize>,
    /// The percentage of the network engine's search tree that is closed, with equal weight for each branch of a split.
    pub percent_closed: Option<u8>,
}

/// The inputs of an engine, and the records of its progress.
#[derive(Clone, Copy)]
pub(crate) struct EngineContext<'a> {
    pub problem: &'a Problem,
    pub budget: &'a Budget,
    pub seed: u64,
    /// Shared by all engines that work on `problem`. `None` for a subproblem, whose progress says nothing about it.
    pub partial_result: Option<&'a Mutex<PartialResult>>,
    /// This engine's statistics, if they are collected.
    pub counters: Option<&'a Counters>,
}

impl<'a> EngineContext<'a> {
    /// Creates a context that records no progress.
    pub fn new(problem: &'a Problem, budget: &'a Budget, seed: u64) -> Self {
        Self { problem, budget, seed, partial_result: None, counters: None }
    }

    /// Returns the context for a subproblem that this engine solves on the way.
    pub fn with_subproblem(self, problem: &'a Problem) -> Self {
        Self { problem, partial_result: None, ..self }
    }

    /// Adds 1 to the statistic `name`, a plural noun such as "branches".
    pub fn increment_counter(&self, name: &'static str) {
        if let Some(counters) = self.counters {
            counters.increment(name);
        }
    }

    /// What the engines have proved about `problem` so far.
    pub fn get_partial_result(&self) -> PartialResult {
        self.partial_result
            .map_or_default(|partial_result| *partial_result.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Merges `progress` into `partial_result`, keeping the maximum of each field.
    pub fn record_progress(&self, progress: PartialResult) {
        let Some(partial_result) = self.partial_result else { return };
        let mut recorded = partial_result.lock().unwrap_or_else(PoisonError::into_inner);
        *recorded = PartialResult {
            max_size: recorded.max_size.max(progress.max_size),
            max_degree: recorded.max_degree.max(progress.max_degree),
            percent_closed: recorded.percent_closed.max(progress.percent_closed),
        };
    }
}
