//! Solver options.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dhncheck_core::budget::{Budget, CancellationToken};
use dhncheck_core::data::{Facts, NamedDatabase, Schema};
use dhncheck_core::query::Bounds;
use dhncheck_perturb::DataScope;

use super::engine::EngineKind;
use super::named_witness::NamedWitness;

/// A longer timeout could overflow `Instant`.
const MAX_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);

/// Options for deciding a question. The default is all databases, all engines, all cores and a 60 s timeout.
#[derive(Clone, Debug)]
pub struct Options {
    /// The limits on databases.
    pub bounds: Bounds,
    /// The wall-clock timeout.
    pub timeout: Duration,
    /// A limit on the work of each search, in ticks of roughly 0.1 µs. With it the engines take turns on one core, and
    /// the answer depends only on the question and `seed`, unless `timeout` passes first.
    pub max_ticks: Option<u64>,
    /// Cancelling this token stops the query, which then has an unknown verdict.
    pub cancellation: CancellationToken,
    /// One engine to run alone.
    pub engine: Option<EngineKind>,
    /// The maximum number of engines that run concurrently.
    pub jobs: usize,
    /// The seed of every random choice.
    pub seed: u64,
    /// Whether `Holds` must cover float32 for all arithmetic. By default it does so for the comparisons that read
    /// weights of 32 bits or fewer.
    pub float32: bool,
    /// Whether the question is about exact arithmetic alone. It excludes `float32`.
    pub exact: bool,
    /// A candidate witness to replay before any engine runs, such as that of an earlier model. Its root is value 0.
    pub witness_hint: Option<Facts>,
    /// If set, the scope is only this database and its perturbations, and `witness_hint` is ignored.
    pub data_scope: Option<DataScope>,
    /// Real data, whose values are tried first and from which a search starts. It does not change the scope.
    pub hint_data: Option<Arc<NamedDatabase>>,
    /// A candidate witness that is taken from `hint_data`. It precedes `witness_hint`, and is not shrunk.
    #[doc(hidden)]
    pub named_witness_hint: Option<Arc<NamedWitness>>,
}

impl Options {
    /// Converts user-supplied `seconds` to a `timeout`, capped at `MAX_TIMEOUT`. Fails unless `seconds` is positive.
    pub fn parse_timeout(seconds: f64) -> Result<Duration, &'static str> {
        let limit = (seconds > 0.0).then(|| Duration::from_secs_f64(seconds.min(MAX_TIMEOUT.as_secs_f64())));
        limit.ok_or("expected a number of seconds above 0")
    }

    /// Bounds that every database in scope satisfies: `bounds`, tightened by what `data_scope` implies.
    pub fn compute_implied_bounds(&self, schema: &Schema) -> Bounds {
        self.data_scope.as_ref().map_or(self.bounds, |scope| scope.tighten_bounds(schema, self.bounds))
    }

    /// Returns a copy in which every value is a root, even if `data_scope` selects some.
    #[must_use]
    pub fn with_all_roots(&self) -> Self {
        let data_scope = self.data_scope.clone().map(|scope| DataScope { roots: None, ..scope });
        Self { data_scope, ..self.clone() }
    }

    /// The deadline for work that starts now.
    pub fn compute_deadline(&self) -> Instant {
        Instant::now() + self.timeout.min(MAX_TIMEOUT)
    }

    /// Whether `deadline` has passed or the query is cancelled.
    pub fn is_expired(&self, deadline: Instant) -> bool {
        self.cancellation.check_deadline(deadline).is_err()
    }

    /// Creates a budget that expires at `deadline`, at `max_ticks`, or on cancellation.
    pub fn create_budget(&self, deadline: Instant) -> Budget {
        self.apply_limits(Budget::from_deadline(deadline))
    }

    pub(crate) fn apply_limits(&self, budget: Budget) -> Budget {
        budget.with_cancellation(&self.cancellation).with_tick_limit(self.max_ticks.unwrap_or(u64::MAX))
    }

    /// Returns the options for a search that only refines an answer, whose timeout is at most `max_timeout`. Under
    /// `max_ticks` that cap is not applied, since the answer would depend on the clock.
    #[must_use]
    pub fn for_optional_search(&self, max_timeout: Duration) -> Self {
        let timeout = if self.max_ticks.is_some() { self.timeout } else { self.timeout.min(max_timeout) };
        Self { timeout, witness_hint: None, named_witness_hint: None, ..self.clone() }
    }

    /// Returns a copy whose `timeout` is reduced by the time elapsed since `started`.
    #[must_use]
    pub fn with_remaining_timeout(&self, started: Instant) -> Self {
        Self { timeout: self.timeout.saturating_sub(started.elapsed()), ..self.clone() }
    }

    /// Returns a copy whose `timeout` is `share` of this one.
    #[must_use]
    pub fn with_timeout_share(&self, share: f64) -> Self {
        Self { timeout: self.timeout.mul_f64(share), ..self.clone() }
    }

    /// Returns a copy whose `timeout` is the smaller of `max_timeout` and the time until `deadline`.
    #[must_use]
    pub fn with_timeout_capped(&self, max_timeout: Duration, deadline: Instant) -> Self {
        Self { timeout: max_timeout.min(deadline.saturating_duration_since(Instant::now())), ..self.clone() }
    }
}

impl Default for Options {
    fn default() -> Self {
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            bounds: Bounds::default(),
            timeout: Duration::from_secs(60),
            max_ticks: None,
            cancellation: CancellationToken::new(),
            engine: None,
            jobs,
            seed: 0,
            float32: false,
            exact: false,
            witness_hint: None,
            data_scope: None,
            hint_data: None,
            named_witness_hint: None,
        }
    }
}
