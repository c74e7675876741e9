//! A static analyser for Deep Homomorphism Networks: neural networks over relational databases.
//!
//! Load classifiers into a [`Workspace`], then ask a [`Question`] about all databases at once. The [`Answer`]
//! is a proof, a small example database, or an [`UnknownReason`].
//!
//! ```
//! use dhncheck::{Options, Question, Verdict, Workspace};
//!
//! let mut workspace = Workspace::new();
//! let schema = "relation E(src, dst)  relation P(id)";
//! let model = workspace.load_text("model.dhn", &format!("{schema} accept(x) = max y where E(x, y) {{ P(y) }} > 0.5"))?;
//! let rule = workspace.load_text("rule.dhn", &format!("{schema} accept(x) = exists y {{ E(x, y) }}"))?;
//!
//! let sound = workspace.decide(Question::Subsumes(&rule, &model), &Options::default())?;
//! assert_eq!(sound.verdict, Verdict::Holds);
//!
//! let complete = workspace.decide(Question::Subsumes(&model, &rule), &Options::default())?;
//! assert_eq!(complete.verdict, Verdict::Fails);
//! assert_eq!(complete.example.unwrap().database.facts().list.len(), 1);
//! # Ok::<(), dhncheck::Error>(())
//! ```
//!
//! A [`Certificate`] confirms a `Holds` without the engines. [`gate`] runs a [`Manifest`], [`report`] formats answers, and
//! [`train`] fits models. The library never prints and never exits; other messages go to the `log` crate.

/// Runs the example in the manual as a test.
#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct ManualExample;

// `cli` uses the library through its public names, as another crate would.
extern crate self as dhncheck;

mod certificate;
mod check;
#[doc(hidden)]
pub mod cli;
mod constraints;
mod data_options;
mod data_validation;
mod diff;
pub mod export;
pub mod gate;
mod hint;
pub mod manifest;
#[doc(hidden)]
pub mod memory;
mod model_files;
pub mod report;
mod robustness;
mod score_range;
mod shard;
pub mod train;
mod vacuity;
mod workspace;

/// Schemas, databases, and the files that hold them.
pub mod data {
    pub use dhncheck_core::data::{
        Column, Database, DatabaseGenerator, Declaration, ElementId, Fact, Facts, Feature,
        FeatureDeclaration, NamedDatabase, Names, Relation, Schema, Violation,
    };
    pub use dhncheck_core::number::FeatureValue;
    pub use dhncheck_tables::{Label, Notice, Split, read_labels, read_tables};
}

/// The engines that SQL can be written for.
pub mod sql {
    pub use dhncheck_frontend::sql::is_sql;
    pub use dhncheck_translate::sql::Dialect;
}

use dhncheck_core::{budget, error, files, number, stack, term};

pub use certificate::{Certificate, CertificateError, Float32Coverage};
pub use check::{CertificatePolicy, Check, Kind};
pub use data_options::DataOptions;
pub use dhncheck_core::budget::{AbortReason, CancellationToken};
pub use dhncheck_core::error::{Error, ErrorKind, Result, Source, SourceSpan};
pub use dhncheck_core::query::{Assumption, Bounds, Classifier, Question};
pub use dhncheck_core::term::AggregateOp;
pub use dhncheck_eval::evaluation::{Evaluation, Precision, Score};
pub use dhncheck_solve::{
    Answer, Classification, ClassifierOutput, DataMatches, Decidability, EngineFailure, EngineKind,
    EngineStatistics, Example, NamedEdits, Options, PartialResult, UnknownReason, Vacuity, Verdict,
};
pub use dhncheck_translate::architecture;
pub use diff::Diff;
pub use manifest::Manifest;
pub use robustness::{Robustness, RobustnessOptions, ValueRobustness};
pub use score_range::{ScoreBound, ScoreRange};
pub use workspace::Workspace;
