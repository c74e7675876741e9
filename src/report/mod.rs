//! Serialisable reports, and their output formats.
//!
//! A [`Report`] describes one question, and a [`Summary`] several. Their JSON is what `--json` prints and what the
//! cache stores. Every other format in this module is rendered from these types alone.

mod build;
mod curve;
mod data;
pub mod diagram;
pub mod format;
mod github;
mod html;
mod junit;
mod markdown;
mod robustness;
mod sarif;
mod schema;
mod summary;
pub mod text;
mod witness;

use std::fmt;

use dhncheck_solve::Verdict;
use serde::{Deserialize, Serialize};

pub use self::data::{Counts, CurvePoint, DataMatches, DataScope, RobustnessReport, ValueReport};
pub use self::schema::schema_to_json;
pub use self::summary::{Entry, Summary, VerdictCounts};
pub use self::witness::{Edits, Facts, Features, Row, Witness};

/// The version of the JSON formats. It is incremented when a field is removed or changes its meaning.
pub const VERSION: u32 = 1;

/// The verdict of a question. The values are ordered by increasing severity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The property holds.
    Holds,
    /// The question was not decided.
    #[default]
    Unknown,
    /// The property does not hold.
    Fails,
    /// The input of a check is invalid.
    Error,
}

impl From<&Verdict> for Outcome {
    fn from(verdict: &Verdict) -> Self {
        match verdict {
            Verdict::Holds => Self::Holds,
            Verdict::Fails => Self::Fails,
            Verdict::Unknown(_) => Self::Unknown,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The result of one question.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Report {
    /// The version of this format.
    pub version: u32,
    /// The verdict.
    pub verdict: Outcome,
    /// The verdict in a sentence.
    pub summary: String,
    /// The databases that the verdict is about.
    pub scope: Scope,
    /// The smallest fragment that contains the question, if its files were loaded.
    pub fragment: Option<String>,
    /// `decidable`, `undecidable` or `open`: the class of the question in its scope.
    pub decidability: Option<String>,
    /// The reason for `decidability`.
    pub cause: Option<Cause>,
    /// The engine that decided the question, if any.
    pub engine: Option<String>,
    /// The wall-clock time, loading included.
    pub seconds: f64,
    /// Whether the question covers inference in float32. It is `false` if it does not although a classifier has weights
    /// of 32 bits or fewer, and `null` if no classifier has such weights and float32 was not requested.
    pub float32: Option<bool>,
    /// With `float32`, the largest bound on the rounding error of a comparison.
    pub float32_error: Option<f64>,
    /// The database that decides the question.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
    /// The output of each classifier at the root of the witness.
    #[serde(rename = "at_root", default, skip_serializing_if = "Vec::is_empty")]
    pub root_outputs: Vec<ClassifierOutput>,
    /// With `hint`, or with `data` and no `at`: the real values that are witnesses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_data: Option<DataMatches>,
    /// For `robust`, the results of the values.
    #[serde(flatten)]
    pub robustness: Option<RobustnessReport>,
    /// For `equivalent`, the file that accepts the root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted_by: Option<String>,
    /// The degree of the witness, if all lower ones are ruled out.
    pub lowest_degree: Option<usize>,
    /// With a witness or `unknown`, the sizes and degrees that provably have no witness.
    #[serde(rename = "ruled_out", default, skip_serializing_if = "Option::is_none")]
    pub partial_result: Option<PartialResult>,
    /// With a proof, whether it is known to be vacuous. A warning gives the reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vacuous: Option<bool>,
    /// With a proof, whether vacuity was neither shown nor ruled out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub possibly_vacuous: Option<bool>,
    /// With `unknown`, why the run stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// With `unknown`, the suggested next step.
    #[serde(rename = "advice", default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// With `error`, the diagnostic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Diagnostic>,
    /// Warnings that the verdict may not cover the intended scope, such as vacuity.
    pub warnings: Vec<String>,
}

/// The limits on databases, besides the declarations.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Scope {
    /// The maximum degree: the number of other values that a value shares facts with.
    pub max_degree: Option<usize>,
    /// The maximum number of values.
    pub max_size: Option<usize>,
    /// Whether every value must occur in a fact.
    pub active_domain: bool,
    /// With `data`, the database and its permitted changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<DataScope>,
    /// Where the scope leaves a sum or a mean unbounded, float32 is covered up to this many matches in each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub float32_max_matches: Option<u64>,
    /// The assumptions, with their source locations.
    pub assumptions: Vec<Location>,
}

/// A source span.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Location {
    /// The path of the file.
    pub file: String,
    /// The line on which it starts, counted from 1.
    pub line: usize,
    /// The column at which it starts, counted from 1.
    pub column: usize,
    /// The text that it covers.
    pub text: String,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// The reason why a class is or is not decidable.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Cause {
    /// The reason as text.
    pub text: String,
    /// The location of the language construct that is responsible.
    pub source: Option<Location>,
    /// The source excerpt at `source`, annotated for a terminal.
    pub quote: Option<String>,
    /// The command-line option that would make the class decidable.
    #[serde(rename = "remedy")]
    pub suggested_option: Option<String>,
}

/// The output of one classifier at the root of a witness.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename = "Side")]
pub struct ClassifierOutput {
    /// The path of the classifier.
    pub file: String,
    /// Whether it accepts the root.
    pub accepts: bool,
    /// Its score at the root, if it has one.
    pub score: Option<f64>,
}

/// Partial results: the part of the search space that provably has no witness.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename = "RuledOut")]
pub struct PartialResult {
    /// No witness has this many values or fewer.
    pub max_size: Option<usize>,
    /// No witness has this degree or less.
    pub max_degree: Option<usize>,
    /// The percentage of the network engine's cases that are refuted.
    pub percent_closed: Option<u8>,
}

/// A diagnostic for invalid input.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename = "Mistake")]
pub struct Diagnostic {
    /// The location of the error, if it is in a text file.
    pub source: Option<Location>,
    /// The full message, with the source excerpt and the help text.
    pub text: String,
}

/// Serialises `value` as one line of JSON.
pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every map key in a report is a string") + "\n"
}

#[cfg(test)]
mod tests {
    use schemars::generate::SchemaSettings;

    use super::*;

    /// The JSON that `--json` prints, for a question or for `check`.
    #[derive(schemars::JsonSchema)]
    #[serde(untagged)]
    #[expect(dead_code, reason = "only its schema is used")]
    enum Output {
        Question(Box<Report>),
        Check(Summary),
    }

    #[test]
    fn published_schema_matches_report_types() {
        let schema =
            SchemaSettings::draft2020_12().for_serialize().into_generator().into_root_schema_for::<Output>();
        let text = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/report.schema.json");
        if std::env::var_os("DHNCHECK_BLESS").is_some() {
            std::fs::write(path, &text).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == text, "run this test with DHNCHECK_BLESS=1");
    }
}
