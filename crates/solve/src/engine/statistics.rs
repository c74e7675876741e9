//! What each engine did during one portfolio run.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::kind::EngineKind;

/// The work of one thread of the portfolio, up to the moment at which the portfolio returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EngineStatistics {
    /// The engine. `finder` and `propagation` each have two threads.
    pub engine: EngineKind,
    /// How long the thread held a core.
    pub cpu_time: Duration,
    /// The work in the unit of [`crate::Options::max_ticks`].
    pub tick_count: u64,
    /// Counts that are particular to the engine, such as "branches". Their names are not stable.
    pub counters: BTreeMap<&'static str, u64>,
}

impl fmt::Display for EngineStatistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:.3} s, {} ticks", self.engine, self.cpu_time.as_secs_f64(), self.tick_count)?;
        self.counters.iter().try_for_each(|(name, count)| write!(f, ", {count} {name}"))
    }
}

/// The named counters of a running engine.
#[derive(Default)]
pub(crate) struct Counters(Mutex<BTreeMap<&'static str, u64>>);

impl Counters {
    pub fn increment(&self, name: &'static str) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(name).or_default() += 1;
    }

    pub fn to_map(&self) -> BTreeMap<&'static str, u64> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
