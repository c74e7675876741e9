//! The `robust` command.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use dhncheck::gate::Shard;
use dhncheck::report::{Entry, Report, Summary, ValueReport, to_json};
use dhncheck::{Check, Kind, Options, Result, RobustnessOptions, Workspace};
use dhncheck_core::budget::run_with_timeout;

use super::arguments::{ArithmeticOptions, PerturbationOptions, ScopeOptions, SearchOptions, parse_seconds};
use super::cancellation::CANCELLATION;
use super::destination::Format;
use super::report_files::ReportFiles;
use super::status::Status;
use super::thread_pool::init_thread_pool;
use super::{output, question, terminal};

/// The number of edits up to which `--radius` searches if `--edits` is not given.
const DEFAULT_MAX_RADIUS: usize = 10;
const INFALLIBLE_WRITE_MESSAGE: &str = "writing to memory cannot fail";

#[derive(Args)]
pub struct RobustArguments {
    /// A .dhn file
    model: PathBuf,
    /// A .facts file, a directory of CSV or Parquet files, or a SQLite file
    data: PathBuf,
    /// The share of the values that must hold for exit status 0
    #[arg(long, value_name = "SHARE", default_value = "1", value_parser = parse_share)]
    at_least: f64,
    /// Also print the largest safe number of edits of each value, up to --edits [default: up to 10]
    #[arg(long)]
    radius: bool,
    /// Decide only every Nth value, from the Ith on
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Wall-clock timeout of all values together
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    timeout: Duration,
    /// Limit the search for each value to N ticks of roughly 0.1 µs, which makes the answer reproducible
    #[arg(long, value_name = "N")]
    max_ticks: Option<u64>,
    /// Write one HTML page, with a witness drawn and the proved share plotted against the budget
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print one JSON object instead of CSV
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    arithmetic: ArithmeticOptions,
    #[command(flatten)]
    search: SearchOptions,
    #[command(flatten)]
    perturbation: PerturbationOptions,
    #[command(flatten)]
    scope: ScopeOptions,
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    RobustnessOptions::validate_share(text.parse().unwrap_or(f64::NAN))
}

impl RobustArguments {
    fn build_check(&self) -> Check {
        let options =
            Options { max_ticks: self.max_ticks, ..self.scope.build_options(self.timeout, self.search) };
        let mut data = self.perturbation.to_data_options(Some(self.data.clone()));
        let has_unlimited_edits = data.edits.is_none() && data.edits_per_value.is_some();
        if self.radius && !has_unlimited_edits && !(data.insert.is_empty() && data.delete.is_empty()) {
            data.edits.get_or_insert(DEFAULT_MAX_RADIUS);
        }
        let computes_radii = self.radius || self.html.is_some() && !has_unlimited_edits;
        let robustness = RobustnessOptions { min_share: self.at_least, computes_radii, shard: self.shard };
        let check = Check::new(
            Kind::Robust,
            vec![self.model.clone()],
            self.scope.assume.clone(),
            self.arithmetic.apply_to(options),
        );
        Check { data, robustness, ..check }
    }
}

pub fn run(arguments: &RobustArguments) -> Result<Status> {
    let started = Instant::now();
    init_thread_pool(arguments.search.jobs);
    let check = arguments.build_check();
    let report_files =
        ReportFiles::open("dhncheck", arguments.html.iter().map(|path| (path.as_path(), Format::Html)))?;
    let progress_bar = terminal::create_progress_bar(
        0,
        "{bar:30} {pos}/{len} values, {elapsed}; Ctrl-C prints what is known",
    );
    let (owned_check, shared_bar) = (check.clone(), progress_bar.clone());
    let decide_values = move || {
        let show_progress = |decided_count: usize, value_count: usize| {
            shared_bar.set_length(value_count as u64);
            shared_bar.set_position(decided_count as u64);
        };
        let mut workspace = Workspace::new();
        let robustness = owned_check.run_robustness(&mut workspace, &show_progress)?;
        Ok(Report::from_robustness(&owned_check, &workspace, &robustness))
    };
    let outcome = run_with_timeout(arguments.timeout, &CANCELLATION, decide_values);
    progress_bar.finish_and_clear();
    let mut report: Report = outcome
        .unwrap_or_else(|reason| Ok(Report::from_abort(reason, check.options.bounds, started.elapsed())))
        .inspect_err(|error| report_files.write_error(error))?;
    report.seconds = started.elapsed().as_secs_f64();
    if arguments.html.is_some() {
        report_files
            .write(&Summary::new(vec![Entry::new(&check.name, report.clone())], started.elapsed()))?;
    }
    if arguments.json {
        output::print(to_json(&report))?;
    } else {
        let values = report.robustness.as_ref().map_or(&[][..], |robustness| &robustness.values);
        output::print(format_table(values, arguments.radius))?;
        terminal::print_to_stderr(format_args!("{}", question::format_report(&report).trim_end()));
    }
    Ok(report.verdict.into())
}

fn format_table(values: &[ValueReport], has_radius: bool) -> Vec<u8> {
    let column_count = if has_radius { 4 } else { 3 };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer
        .write_record(&["value", "accept", "verdict", "radius"][..column_count])
        .expect(INFALLIBLE_WRITE_MESSAGE);
    for ValueReport { value, accept, verdict, radius } in values {
        let name = output::escape_spreadsheet_formula(value);
        let radius = radius.map_or_default(|radius| radius.to_string());
        let record = [&*name, if *accept { "true" } else { "false" }, verdict, &radius];
        writer.write_record(&record[..column_count]).expect(INFALLIBLE_WRITE_MESSAGE);
    }
    writer.into_inner().expect(INFALLIBLE_WRITE_MESSAGE)
}
