//! The parts of a report that refer to real data.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::format::format_count;
use crate::data_options::DataOptions;

/// The number of values that a sentence lists.
const MAX_LISTED_VALUES: usize = 20;

/// A database, and the changes to it that are in scope.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct DataScope {
    /// The path of the database.
    pub path: String,
    /// The values that are asked about; all if it is empty.
    pub at: Vec<String>,
    /// The maximum number of edits.
    pub edits: Option<usize>,
    /// The maximum number of edits in which one value occurs.
    pub edits_per_value: Option<usize>,
    /// The relations and entities that may gain facts and rows.
    pub insert: Vec<String>,
    /// The relations and entities that may lose facts and rows.
    pub delete: Vec<String>,
    /// The noise, as items `FEATURE=AMOUNT`.
    pub noise: Vec<String>,
}

/// The values of the unchanged data that are witnesses.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct DataMatches {
    /// The path of the data.
    pub path: String,
    /// The number of witnesses.
    pub count: usize,
    /// The number of values that the classifiers apply to.
    pub total: usize,
    /// The names of the witnesses.
    pub values: Vec<String>,
}

/// The results of `robust`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RobustnessReport {
    /// The number of values with each verdict.
    pub counts: Counts,
    /// The share of the values that must hold.
    pub at_least: f64,
    /// If the smaller budgets were decided, the values that hold for each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub curve: Vec<CurvePoint>,
    /// Each value. The gate leaves them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<ValueReport>,
}

/// The number of values with each verdict.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Counts {
    /// The values whose verdict is the same on every database in scope.
    pub holds: usize,
    /// The values whose verdict changes on some database in scope.
    pub fails: usize,
    /// The values that were not decided.
    pub unknown: usize,
}

/// The number of values that are proved robust for one budget.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CurvePoint {
    /// A number of edits or, if the scope has none, a fraction of its noise.
    pub budget: f64,
    /// The number of values.
    pub holds: usize,
}

/// The result of `robust` for one value.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ValueReport {
    /// Its name.
    pub value: String,
    /// Whether the classifier accepts it in the data.
    pub accept: bool,
    /// `holds`, `fails` or `unknown`.
    pub verdict: String,
    /// If the smaller budgets were decided, the largest number of edits that is proved safe, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub radius: Option<usize>,
}

impl Counts {
    /// The number of all values.
    pub fn compute_total(self) -> usize {
        self.holds + self.fails + self.unknown
    }
}

impl DataScope {
    /// Returns `None` if `options` have no `data`.
    pub(super) fn from_options(options: &DataOptions) -> Option<Self> {
        let DataOptions { data, hint: _, at, edits, edits_per_value, insert, delete, noise } =
            options.clone();
        Some(Self { path: data?.display().to_string(), at, edits, edits_per_value, insert, delete, noise })
    }

    pub(super) fn has_edits(&self) -> bool {
        !(self.insert.is_empty() && self.delete.is_empty())
            && self.edits != Some(0)
            && self.edits_per_value != Some(0)
    }

    /// Describes the databases in scope, as a noun phrase.
    pub(super) fn describe_databases(&self) -> String {
        let limits = [
            self.edits.map(|limit| format_count(limit, "edit")),
            self.edits_per_value.map(|limit| format!("{} per value", format_count(limit, "edit"))),
        ];
        let kinds = [("inserting", &self.insert), ("deleting", &self.delete)]
            .into_iter()
            .filter(|(_, names)| !names.is_empty());
        let kinds = kinds.map(|(verb, names)| format!("{verb} {}", names.join(", "))).join("; ");
        let changes = [
            self.has_edits()
                .then(|| format!("at most {} ({kinds})", limits.into_iter().flatten().join(" and "))),
            (!self.noise.is_empty()).then(|| format!("noise {}", self.noise.join(", "))),
        ];
        let changes = changes.into_iter().flatten().join(", and ");
        let databases = if changes.is_empty() {
            format!("{} alone", self.path)
        } else {
            format!("{} with {changes}", self.path)
        };
        if self.at.is_empty() { databases } else { format!("{databases}, at {}", list_values(&self.at)) }
    }
}

impl DataMatches {
    pub(super) fn describe_matches(&self) -> String {
        let Self { path, count, total, values } = self;
        let verb = if *count == 1 { "is a witness" } else { "are witnesses" };
        let names = if values.is_empty() { String::new() } else { format!(": {}", list_values(values)) };
        format!("{count} of the {} in {path} {verb}{names}", format_count(*total, "value"))
    }
}

fn list_values(names: &[String]) -> String {
    let listed = names.iter().take(MAX_LISTED_VALUES).join(", ");
    match names.len().saturating_sub(MAX_LISTED_VALUES) {
        0 => listed,
        omitted_count => format!("{listed} and {omitted_count} more"),
    }
}
