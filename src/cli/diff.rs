//! The `diff` command.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use dhncheck::report::format::{format_field, indent_lines};
use dhncheck::report::{Entry, Outcome, Report, Summary, VERSION, to_json};
use dhncheck::{Answer, Check, Kind, Result, Workspace};
use dhncheck_core::budget::run_with_timeout;
use serde_json::json;

use super::arguments::{ArithmeticOptions, DataArguments, ScopeOptions, SearchOptions, parse_seconds};
use super::cancellation::CANCELLATION;
use super::destination::Format;
use super::report_files::ReportFiles;
use super::status::Status;
use super::{output, question, terminal};

#[derive(Args, Clone)]
pub struct DiffArguments {
    /// The .dhn file of the earlier version
    old: PathBuf,
    /// The .dhn file of the later version
    new: PathBuf,
    /// Maximum number of databases to show for each direction
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=20))]
    examples: u8,
    /// Wall-clock timeout
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    timeout: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Write one HTML page, with the databases drawn
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    arithmetic: ArithmeticOptions,
    #[command(flatten)]
    search: SearchOptions,
    #[command(flatten)]
    scope: ScopeOptions,
    #[command(flatten)]
    data: DataArguments,
}

/// The results for the values that only one version accepts. `reports` is never empty.
struct Direction {
    name: &'static str,
    reports: Vec<Report>,
}

pub fn run(arguments: &DiffArguments) -> Result<Status> {
    let (old, new) = (arguments.old.display(), arguments.new.display());
    let destinations = arguments.html.iter().map(|path| (path.as_path(), Format::Html));
    let report_files = ReportFiles::open(&format!("from {old} to {new}"), destinations)?;
    let started = Instant::now();
    let owned_arguments = arguments.clone();
    let timeout = arguments.timeout;
    let directions = match terminal::run_with_spinner(timeout, || {
        run_with_timeout(timeout, &CANCELLATION, move || compare_versions(&owned_arguments, started))
    }) {
        Ok(directions) => directions.inspect_err(|error| report_files.write_error(error))?,
        Err(reason) => {
            let report = Report::from_abort(reason, arguments.scope.to_bounds(), started.elapsed());
            report_files.write(&report_files.summarise(report.clone()))?;
            return question::print_report(&report, arguments.json);
        }
    };
    let [lost, gained] = &directions;
    let verdict = lost.reports[0].verdict.max(gained.reports[0].verdict);
    let headline = match verdict {
        Outcome::Holds => {
            format!("{verdict}: {old} and {new} accept the same values of every database in scope")
        }
        Outcome::Fails => format!("{verdict}: {old} and {new} disagree"),
        _ => format!("{verdict}: {old} and {new} were not seen to disagree, nor proved to agree"),
    };
    report_files.write(&Summary::new(
        directions.iter().flat_map(Direction::iter_entries).collect(),
        started.elapsed(),
    ))?;
    output::print(if arguments.json {
        to_json(&json!({
            "version": VERSION, "verdict": verdict, "summary": headline, "scope": lost.reports[0].scope,
            "seconds": started.elapsed().as_secs_f64(), "lost": lost.reports, "gained": gained.reports,
        }))
    } else {
        terminal::colour_verdict(verdict, &format_text(&headline, &directions, started.elapsed()))
    })?;
    Ok(verdict.into())
}

fn compare_versions(arguments: &DiffArguments, started: Instant) -> Result<[Direction; 2]> {
    let DiffArguments { old, new, scope, .. } = arguments;
    let options = arguments.arithmetic.apply_to(scope.build_options(arguments.timeout, arguments.search));
    let data = arguments.data.to_data_options();
    let build_check = |wider: &PathBuf, narrower: &PathBuf| Check {
        data: data.clone(),
        ..Check::new(
            Kind::Subsumes,
            vec![wider.clone(), narrower.clone()],
            scope.assume.clone(),
            options.clone(),
        )
    };
    let mut workspace = Workspace::new();
    let classifiers = build_check(old, new).load(&mut workspace)?;
    let diff = workspace.diff(
        &classifiers[0],
        &classifiers[1],
        arguments.examples.into(),
        &workspace.load_data_options(&data, options.clone())?.with_remaining_timeout(started),
    )?;
    let build_direction = |name, check: Check, answers: &[Answer]| Direction {
        name,
        reports: answers.iter().map(|answer| Report::new(&check, &workspace, answer)).collect(),
    };
    Ok([
        build_direction("lost", build_check(new, old), &diff.lost),
        build_direction("gained", build_check(old, new), &diff.gained),
    ])
}

impl Direction {
    fn iter_entries(&self) -> impl Iterator<Item = Entry> {
        let format_name = |number, report: &Report| match report.verdict {
            Outcome::Fails => format!("{}, example {number}", self.name),
            _ => format!("nothing is {}", self.name),
        };
        (1..)
            .zip(&self.reports)
            .map(move |(number, report)| Entry::new(format_name(number, report), report.clone()))
    }

    fn to_text(&self) -> String {
        let first = &self.reports[0];
        let verdict_prefix = match first.verdict {
            Outcome::Holds => "nothing; ",
            Outcome::Fails => "",
            _ => "unknown; ",
        };
        let mut text = format!("{}: {verdict_prefix}{}\n", self.name, first.get_description());
        let coverage = first.describe_float32().map(|coverage| format!("float32 is {coverage}"));
        let data_matches = first.describe_data_matches();
        text.extend(
            data_matches
                .iter()
                .chain(&first.hint)
                .chain(&coverage)
                .chain(&first.warnings)
                .map(|note| indent_lines(note, 2)),
        );
        let examples = self.reports.iter().filter(|report| report.witness.is_some() && !terminal::is_quiet());
        text.extend(
            examples
                .map(|report| format!("\n{}", indent_lines(&report.format_witness_lines().join("\n"), 2))),
        );
        text
    }
}

fn format_text(headline: &str, [lost, gained]: &[Direction; 2], elapsed: Duration) -> String {
    let scope = lost.reports[0].scope.to_lines().join("\n");
    let time = format_field("time", format!("{:.3} s", elapsed.as_secs_f64()));
    format!("{headline}\n\n{}\n{}\n{scope}\n{time}\n", lost.to_text(), gained.to_text())
}
