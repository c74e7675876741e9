//! The option groups that several commands share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use dhncheck::{Bounds, DataOptions, EngineKind, Options};

use super::cancellation::CANCELLATION;
use super::choices::parse_documented_choice;

/// The parallelism and the random seed of a search.
#[derive(Args, Clone, Copy)]
pub struct SearchOptions {
    /// Number of cores to use [default: all]
    #[arg(long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Random seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

/// The arithmetic that a `holds` covers. By default it includes float32 wherever weights have 32 bits or fewer.
#[derive(Args, Clone, Copy)]
pub struct ArithmeticOptions {
    /// Check exact arithmetic only, even if weights are stored in 32 bits or fewer
    #[arg(long, conflicts_with = "float32")]
    exact: bool,
    /// Let `holds` cover float32 for all arithmetic, that of rules and constants too
    #[arg(long)]
    float32: bool,
}

impl ArithmeticOptions {
    pub fn apply_to(self, options: Options) -> Options {
        Options { exact: options.exact || self.exact, float32: options.float32 || self.float32, ..options }
    }
}

/// The databases that a question quantifies over.
#[derive(Args, Clone)]
#[command(next_help_heading = "Scope")]
pub struct ScopeOptions {
    /// Only databases in which every value has degree at most B
    #[arg(long, value_name = "B")]
    max_degree: Option<u32>,
    /// Only databases with at most N values
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_size: Option<u32>,
    /// Only databases in which every value occurs in a fact
    #[arg(long)]
    active_domain: bool,
    /// Add the declarations and assumptions of FILE (may repeat)
    #[arg(long, value_name = "FILE")]
    pub assume: Vec<PathBuf>,
}

impl ScopeOptions {
    /// Builds solver options for this scope, with all engines enabled.
    pub fn build_options(&self, timeout: Duration, SearchOptions { jobs, seed }: SearchOptions) -> Options {
        let defaults = Options::default();
        Options {
            bounds: self.to_bounds(),
            timeout,
            jobs: jobs.map_or(defaults.jobs, usize::from),
            seed,
            cancellation: CANCELLATION.clone(),
            ..defaults
        }
    }

    pub fn to_bounds(&self) -> Bounds {
        let [max_degree, max_size] =
            [self.max_degree, self.max_size].map(|bound| bound.map(|limit| limit as usize));
        Bounds { max_degree, max_size, active_domain: self.active_domain }
    }
}

/// The changes to a database that are in scope.
#[derive(Args, Clone)]
#[command(next_help_heading = "Data scope")]
pub struct PerturbationOptions {
    /// Only this value of the data (may repeat) [default: all]
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    at: Vec<String>,
    /// Insert or delete at most N facts or rows
    #[arg(long, value_name = "N")]
    edits: Option<usize>,
    /// No value occurs in more than N edits
    #[arg(long, value_name = "N")]
    edits_per_value: Option<usize>,
    /// This relation may gain facts, or this entity rows (may repeat)
    #[arg(long, value_name = "R")]
    insert: Vec<String>,
    /// This relation may lose facts, or this entity rows (may repeat)
    #[arg(long, value_name = "R")]
    delete: Vec<String>,
    /// Each number of FEATURE, or of `all`, may move by AMOUNT, or by AMOUNT% of itself (may repeat)
    #[arg(long, value_name = "FEATURE=AMOUNT")]
    noise: Vec<String>,
}

impl PerturbationOptions {
    pub fn to_data_options(&self, data: Option<PathBuf>) -> DataOptions {
        let Self { at, edits, edits_per_value, insert, delete, noise } = self.clone();
        DataOptions { data, hint: None, at, edits, edits_per_value, insert, delete, noise }
    }
}

/// Real data, as the scope or as a hint.
#[derive(Args, Clone)]
#[command(next_help_heading = "Data scope")]
pub struct DataArguments {
    /// Try the values of DATA first, and search from them; the scope stays the same
    #[arg(long, value_name = "DATA")]
    hint: Option<PathBuf>,
    /// Only DATA, and the databases that the options below reach from it
    #[arg(long, value_name = "DATA")]
    data: Option<PathBuf>,
    #[command(flatten)]
    perturbation: PerturbationOptions,
}

impl DataArguments {
    pub fn to_data_options(&self) -> DataOptions {
        DataOptions { hint: self.hint.clone(), ..self.perturbation.to_data_options(self.data.clone()) }
    }
}

#[derive(Args, Clone)]
pub struct QuestionOptions {
    /// Wall-clock timeout
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    pub timeout: Duration,
    /// Limit the work of each search to N ticks of roughly 0.1 µs, which makes the answer reproducible
    #[arg(long, value_name = "N")]
    pub max_ticks: Option<u64>,
    /// Write the witness, if there is one: as .facts, or by FILE's extension as .sql, .svg, .dot or .mmd (may repeat)
    #[arg(long, value_name = "FILE")]
    pub witness: Vec<PathBuf>,
    /// Write the verdict, its scope and the drawn witness as one HTML page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// If it holds, write a proof that `dhncheck verify` confirms; without one the verdict is unknown
    #[arg(long, value_name = "FILE", conflicts_with = "data")]
    pub certificate: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub arithmetic: ArithmeticOptions,
    /// Run only this engine
    #[arg(long, value_name = "NAME", value_parser = parse_documented_choice::<EngineKind>())]
    pub engine: Option<EngineKind>,
    #[command(flatten)]
    pub search: SearchOptions,
    #[command(flatten)]
    pub scope: ScopeOptions,
    #[command(flatten)]
    pub data: DataArguments,
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    Options::parse_timeout(text.parse().unwrap_or(f64::NAN))
}
