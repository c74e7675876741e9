//! The `bounds` command.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use dhncheck::report::format::{format_field, format_number};
use dhncheck::report::{self, Report, VERSION, Witness};
use dhncheck::{Result, ScoreBound, ScoreRange, Workspace};
use dhncheck_core::budget::run_with_timeout;
use serde_json::json;

use super::arguments::{DataArguments, ScopeOptions, SearchOptions, parse_seconds};
use super::cancellation::CANCELLATION;
use super::status::Status;
use super::{output, question, terminal};

#[derive(Args, Clone)]
pub struct BoundsArguments {
    /// A .dhn file whose `accept` is `a > b` or `a >= b`
    model: PathBuf,
    /// Only the values that this .dhn file accepts
    #[arg(long = "where", value_name = "FILE")]
    filter: Option<PathBuf>,
    /// Stop when each bound is within GAP of the score of a witness
    #[arg(long, value_name = "GAP", default_value = "0.01", value_parser = parse_precision)]
    precision: f64,
    /// Wall-clock timeout
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    timeout: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    search: SearchOptions,
    #[command(flatten)]
    scope: ScopeOptions,
    #[command(flatten)]
    data: DataArguments,
}

impl BoundsArguments {
    fn build_scope(&self, workspace: &Workspace) -> report::Scope {
        report::Scope::new(self.scope.to_bounds(), workspace).with_data(&self.data.to_data_options())
    }
}

fn parse_precision(text: &str) -> Result<f64, &'static str> {
    ScoreRange::validate_precision(text.parse().unwrap_or(f64::NAN))
}

pub fn run(arguments: &BoundsArguments) -> Result<Status> {
    let started = Instant::now();
    let owned_arguments = arguments.clone();
    match terminal::run_with_spinner(arguments.timeout, || {
        run_with_timeout(arguments.timeout, &CANCELLATION, move || compute_report(&owned_arguments, started))
    }) {
        Ok(report) => report.and_then(|(text, status)| output::print(text).map(|()| status)),
        Err(reason) => question::print_report(
            &Report::from_abort(reason, arguments.scope.to_bounds(), started.elapsed()),
            arguments.json,
        ),
    }
}

fn compute_report(arguments: &BoundsArguments, started: Instant) -> Result<(String, Status)> {
    let mut workspace = Workspace::new();
    let files = Vec::from_iter([&arguments.model].into_iter().chain(&arguments.filter).cloned());
    let classifiers = workspace.load_all(&files, &arguments.scope.assume)?;
    let options = arguments.scope.build_options(arguments.timeout, arguments.search);
    let options = workspace
        .load_data_options(&arguments.data.to_data_options(), options)?
        .with_remaining_timeout(started);
    let range =
        workspace.compute_score_range(&classifiers[0], classifiers.get(1), arguments.precision, &options)?;
    let status =
        if range.lower.converged && range.upper.converged { Status::Success } else { Status::Unknown };
    let format_range = if arguments.json { format_json } else { format_text };
    Ok((format_range(arguments, &workspace, &range, started.elapsed()), status))
}

fn format_json(
    arguments: &BoundsArguments,
    workspace: &Workspace,
    range: &ScoreRange,
    elapsed: Duration,
) -> String {
    let bound_to_json = |score_bound: &ScoreBound| {
        let witness = score_bound.witness.as_ref().map(|example| Witness::new(example, workspace.schema()));
        json!({"proved": score_bound.certified_bound, "reached": score_bound.get_witness_score(), "tight": score_bound.converged, "witness": witness})
    };
    let object = json!({
        "version": VERSION, "lower": bound_to_json(&range.lower), "upper": bound_to_json(&range.upper),
        "precision": arguments.precision, "scope": arguments.build_scope(workspace),
        "seconds": elapsed.as_secs_f64(),
    });
    format!("{object}\n")
}

fn format_text(
    arguments: &BoundsArguments,
    workspace: &Workspace,
    range: &ScoreRange,
    elapsed: Duration,
) -> String {
    let range_text = match (range.lower.certified_bound, range.upper.certified_bound) {
        (Some(low), Some(high)) => format!("is from {low} to {high}"),
        (Some(low), None) => format!("is at least {low}"),
        (None, Some(high)) => format!("is at most {high}"),
        (None, None) => "has no proved bound".into(),
    };
    let filter_text = arguments.filter.as_ref().map(|file| format!(" where {} accepts", file.display()));
    let mut lines = vec![format!(
        "the score of {} {range_text}{}",
        arguments.model.display(),
        filter_text.unwrap_or_default()
    )];
    for (name, score_bound) in [("lower end", &range.lower), ("upper end", &range.upper)] {
        lines.extend([String::new(), format_field(name, describe_bound(score_bound, arguments.precision))]);
        if let Some(example) = &score_bound.witness {
            lines.extend(
                Witness::new(example, workspace.schema())
                    .to_lines(arguments.build_scope(workspace).data.is_some()),
            );
        }
    }
    lines.push(String::new());
    lines.extend(arguments.build_scope(workspace).to_lines());
    lines.push(format_field("time", format!("{:.3} s", elapsed.as_secs_f64())));
    lines.join("\n") + "\n"
}

fn describe_bound(score_bound: &ScoreBound, precision: f64) -> String {
    let witness_text = score_bound
        .get_witness_score()
        .map_or("no database found".into(), |score| format!("{} reached", format_number(score)));
    match score_bound.certified_bound {
        None => format!("no bound proved, and there may be none; {witness_text}"),
        Some(bound) if score_bound.converged => format!("{bound} proved, {witness_text}"),
        Some(bound) => format!("{bound} proved, {witness_text}; the gap was not closed to {precision}"),
    }
}
