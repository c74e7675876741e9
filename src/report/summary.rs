//! The reports of several checks together.

use std::fmt;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::format::format_count;
use super::{Location, Outcome, Report, VERSION};

/// The results of a list of checks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Summary {
    /// The version of this format.
    pub version: u32,
    /// The first of `error`, `fails` and `unknown` that any check gave, or else `holds`.
    pub verdict: Outcome,
    /// The number of checks with each verdict.
    #[serde(rename = "tally")]
    pub verdict_counts: VerdictCounts,
    /// The total wall-clock time.
    pub seconds: f64,
    /// Each check, in the order of the manifest.
    pub checks: Vec<Entry>,
}

/// The result of one check.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Entry {
    /// The name of the check.
    pub name: String,
    /// The location of the check in the manifest.
    pub source: Option<Location>,
    /// Whether the report is that of an earlier run on the same inputs.
    pub cached: bool,
    /// The path of the `.facts` file that stores its witness.
    pub witness_file: Option<String>,
    /// Its report.
    #[serde(flatten)]
    pub report: Report,
}

/// The number of checks with each verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename = "Tally")]
pub struct VerdictCounts {
    /// The number of checks that hold.
    pub holds: usize,
    /// The number of checks that fail.
    pub fails: usize,
    /// The number of checks that were not decided.
    pub unknown: usize,
    /// The number of checks with invalid input.
    pub error: usize,
    /// The number of checks, of any verdict, that were answered from the cache.
    pub cached: usize,
}

impl Entry {
    /// Creates an uncached entry with no manifest location.
    pub fn new(name: impl Into<String>, report: Report) -> Self {
        Self { name: name.into(), source: None, cached: false, witness_file: None, report }
    }

    /// Returns the location of the input error if there is one, and otherwise that of the check.
    pub(super) fn get_location(&self) -> Option<&Location> {
        self.report.error.as_ref().and_then(|diagnostic| diagnostic.source.as_ref()).or(self.source.as_ref())
    }

    /// Returns the time that the check took in this run: 0 if it was cached.
    pub(super) fn get_elapsed_seconds(&self) -> f64 {
        if self.cached { 0.0 } else { self.report.seconds }
    }
}

impl Summary {
    /// Summarises `checks`. The verdict is `Unknown` if the list is empty.
    pub fn new(checks: Vec<Entry>, elapsed: Duration) -> Self {
        let iter_verdicts = || checks.iter().map(|entry| entry.report.verdict);
        let [holds, fails, unknown, error] =
            [Outcome::Holds, Outcome::Fails, Outcome::Unknown, Outcome::Error]
                .map(|counted_verdict| iter_verdicts().filter(|&verdict| verdict == counted_verdict).count());
        let verdict_counts = VerdictCounts {
            holds,
            fails,
            unknown,
            error,
            cached: checks.iter().filter(|entry| entry.cached).count(),
        };
        let verdict = iter_verdicts().max().unwrap_or(Outcome::Unknown);
        Self { version: VERSION, verdict, verdict_counts, seconds: elapsed.as_secs_f64(), checks }
    }

    /// Iterates over the checks by decreasing severity of their verdicts.
    pub(super) fn iter_by_severity(&self) -> impl Iterator<Item = &Entry> {
        self.checks.iter().sorted_by_key(|entry| std::cmp::Reverse(entry.report.verdict))
    }
}

impl fmt::Display for VerdictCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Self { holds, fails, unknown, error, cached } = self;
        let format_with_verb = |count, verb| format!("{count} {verb}{}", if count == 1 { "s" } else { "" });
        let parts = [
            (holds, format_with_verb(holds, "hold")),
            (fails, format_with_verb(fails, "fail")),
            (unknown, format!("{unknown} unknown")),
            (error, format_count(error, "error")),
        ];
        let parts = parts.into_iter().filter(|(count, _)| *count > 0).map(|(_, part)| part).join(", ");
        let cached = if cached > 0 { format!(" ({cached} cached)") } else { String::new() };
        write!(f, "{}: {parts}{cached}", format_count(holds + fails + unknown + error, "check"))
    }
}
