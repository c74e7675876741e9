//! The `eval` command.

use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use dhncheck::data::{Names, Notice};
use dhncheck::gate::find_scope_violations;
use dhncheck::{Check, Evaluation, Manifest, Precision, Result, Score, Workspace};
use dhncheck_core::files::parent_directory;
use rayon::prelude::*;

use super::output;
use super::status::Status;
use super::thread_pool::init_thread_pool;

/// The number of CSV rows that one thread formats at a time.
const ROWS_PER_CHUNK: usize = 1 << 14;
const INFALLIBLE_WRITE_MESSAGE: &str = "writing to memory cannot fail";

#[derive(Args)]
pub struct EvalArguments {
    /// A .dhn file
    model: PathBuf,
    /// A .facts file, a directory of CSV or Parquet files, or a SQLite file
    data: PathBuf,
    /// Show the matches behind the verdict on one value, instead of the table
    #[arg(long, value_name = "VALUE", conflicts_with = "exact", allow_hyphen_values = true)]
    explain: Option<String>,
    /// Print scores as fractions
    #[arg(long)]
    exact: bool,
    /// Warn if the data is outside the scope of a check in FILE that reads MODEL [default: dhncheck.toml in MODEL's
    /// directory, or else in the current directory]
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Do not compare the data with any scope or assumption
    #[arg(long, conflicts_with = "manifest")]
    no_scope_check: bool,
    /// Number of cores to use [default: all]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl EvalArguments {
    /// Loads the checks of `--manifest`, or of the default manifest. An invalid default manifest only logs a warning.
    fn load_checks(&self) -> Result<Vec<Check>> {
        if let Some(manifest_path) = &self.manifest {
            return Ok(Manifest::read(manifest_path)?.checks);
        }
        let default_paths =
            [parent_directory(&self.model).join(Manifest::FILE_NAME), Manifest::FILE_NAME.into()];
        let Some(path) = default_paths.iter().find(|path| path.is_file()) else { return Ok(Vec::new()) };
        let result = Manifest::read(path).inspect_err(|error| {
            log::warn!("the data is not compared with the scopes in {}: {}", path.display(), error.message());
        });
        Ok(result.map(|manifest| manifest.checks).unwrap_or_default())
    }
}

pub fn run(arguments: &EvalArguments) -> Result<Status> {
    init_thread_pool(arguments.jobs);
    let checks = (!arguments.no_scope_check).then(|| arguments.load_checks()).transpose()?;
    let mut workspace = Workspace::new();
    let classifier = workspace.load(&arguments.model)?;
    let (data, notices) = workspace.read_data(&arguments.data)?;
    notices.iter().for_each(Notice::log);
    match &arguments.explain {
        Some(value) => output::print(workspace.explain(&classifier, &data, value)?.join("\n") + "\n")?,
        None => {
            let precision = if arguments.exact { Precision::Exact } else { Precision::Float };
            print_table(&data.names, &workspace.evaluate(&classifier, &data, precision)?)?;
        }
    }
    // Warnings are printed last, so that they stay visible after a long table.
    let warnings = checks
        .map(|checks| find_scope_violations(&workspace, &arguments.model, (&data, &arguments.data), &checks));
    warnings.iter().flatten().for_each(|warning| log::warn!("{warning}"));
    Ok(Status::Success)
}

fn print_table(names: &Names, evaluations: &[Evaluation]) -> Result<()> {
    output::print("value,accept,score\n")?;
    let chunks = evaluations.par_chunks(ROWS_PER_CHUNK).enumerate();
    let chunks: Vec<_> =
        chunks.map(|(chunk_index, chunk)| format_rows(names, chunk_index * ROWS_PER_CHUNK, chunk)).collect();
    chunks.into_iter().try_for_each(output::print)
}

/// Formats `evaluations` as CSV rows. The first one belongs to the value `first_index`.
fn format_rows(names: &Names, first_index: usize, evaluations: &[Evaluation]) -> Vec<u8> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut score_text = String::new();
    for (value, Evaluation { accepts, score }) in (first_index..).zip(evaluations) {
        score_text.clear();
        match score {
            None => Ok(()),
            Some(Score::Float(score)) => write!(score_text, "{:?}", round_to_nine_digits(*score)),
            Some(Score::Exact(score)) => write!(score_text, "{score}"),
        }
        .expect(INFALLIBLE_WRITE_MESSAGE);
        let name = output::escape_spreadsheet_formula(&names[value]);
        writer
            .write_record([&*name, if *accepts { "true" } else { "false" }, &score_text])
            .expect(INFALLIBLE_WRITE_MESSAGE);
    }
    writer.into_inner().expect(INFALLIBLE_WRITE_MESSAGE)
}

/// Rounds `score` to nine significant decimal digits.
fn round_to_nine_digits(score: f64) -> f64 {
    let decimals = 8.0 - score.abs().log10().floor();
    // These powers of ten are exact, so the quotient is the float nearest to the nine digits.
    if (0.0..=22.0).contains(&decimals) {
        let scale = 10u128.pow(decimals as u32) as f64;
        return (score * scale).round_ties_even() / scale;
    }
    format!("{:.8e}", score + 0.0).parse().unwrap_or(score)
}
