//! The `check` command.

use std::fs::OpenOptions;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use dhncheck::gate::{Cache, Gate, Shard, select_checks};
use dhncheck::report::{Entry, Outcome, Report, Summary, to_json};
use dhncheck::{Bounds, Check, Error, Manifest, Options, Result};
use dhncheck_core::files::parent_directory;
use itertools::Itertools;

use super::arguments::parse_seconds;
use super::cancellation::CANCELLATION;
use super::report_files::{REPORTS_HEADING, ReportFiles, ReportOptions};
use super::status::Status;
use super::{output, terminal};

/// The default cache directory, relative to the manifest's directory.
const DEFAULT_CACHE_DIRECTORY: &str = ".dhncheck";

#[derive(Args)]
#[command(args_override_self = true)]
pub struct CheckArguments {
    /// The manifest, or the directory that contains a dhncheck.toml
    #[arg(default_value = Manifest::FILE_NAME)]
    manifest: PathBuf,
    /// Only the checks whose names contain TEXT (may repeat)
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Only every Nth check, starting with the Ith: one job of a CI matrix
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Timeout of each check; overrides the manifest
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Timeout of all checks together; overrides the manifest
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    total_timeout: Option<Duration>,
    /// Number of cores to use [default: all]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Cache answers and witnesses in DIRECTORY [default: .dhncheck in the manifest's directory]
    #[arg(long, value_name = "DIRECTORY")]
    cache: Option<PathBuf>,
    /// Neither read nor write the cache
    #[arg(long, overrides_with = "cache")]
    no_cache: bool,
    /// Write the certificate of each check that holds, unless its file already confirms it
    #[arg(long)]
    write_certificates: bool,
    /// Pass a check only if its stored certificate confirms it, and write none
    #[arg(long, conflicts_with = "write_certificates")]
    require_certificates: bool,
    /// Print one JSON object
    #[arg(long, help_heading = REPORTS_HEADING)]
    json: bool,
    /// Print annotations for GitHub Actions, and add a summary to the job's page
    #[arg(long, conflicts_with = "json", help_heading = REPORTS_HEADING)]
    github: bool,
    #[command(flatten)]
    reports: ReportOptions,
}

impl CheckArguments {
    fn resolve_manifest_path(&self) -> PathBuf {
        if self.manifest.is_dir() { self.manifest.join(Manifest::FILE_NAME) } else { self.manifest.clone() }
    }

    fn open_reports(&self) -> Result<ReportFiles> {
        let destinations =
            self.reports.destinations.iter().map(|(path, format)| (path.as_path(), *format)).collect_vec();
        for &(path, _) in &destinations {
            // On failure, `ReportFiles::open` reports the missing directory.
            let _ = std::fs::create_dir_all(parent_directory(path));
        }
        let duplicate_path = destinations.iter().map(|&(path, _)| path).duplicates().next();
        // Earlier reports are invalidated even if a path is repeated.
        let report_files =
            ReportFiles::open("dhncheck", destinations.iter().copied().unique_by(|&(path, _)| path));
        match duplicate_path {
            Some(path) => Err(Error::io("write", path, &"the path is given to more than one report option")),
            None => report_files,
        }
    }

    fn load_gate(&self) -> Result<(Gate, Vec<Check>)> {
        let path = self.resolve_manifest_path();
        if !path.exists() {
            return Err(Error::io("read", &path, &"there is no such file")
                .with_help("`dhncheck init` writes a starter"));
        }
        let manifest = Manifest::read(&path)?;
        let mut checks = select_checks(manifest.checks, &self.only, self.shard)?;
        for check in &mut checks {
            check.options.timeout = self.timeout.unwrap_or(check.options.timeout);
            check.options.cancellation = CANCELLATION.clone();
            let policy = &mut check.certificate;
            policy.is_written = self.write_certificates || policy.is_written && !self.require_certificates;
            policy.is_required |= self.require_certificates;
        }
        let gate = Gate {
            jobs: self.jobs.map_or(Options::default().jobs, usize::from),
            total_timeout: self.total_timeout.or(manifest.total_timeout),
            cache: (!self.no_cache).then(|| {
                Cache::new(self.cache.clone().unwrap_or(path.with_file_name(DEFAULT_CACHE_DIRECTORY)))
            }),
        };
        Ok((gate, checks))
    }
}

pub fn run(arguments: &CheckArguments) -> Result<Status> {
    let report_files = arguments.open_reports()?;
    let (gate, checks) = arguments.load_gate().inspect_err(|error| {
        report_files.write_error(error);
        if arguments.github {
            let entry = Entry::new("the manifest", Report::from_error(error, Bounds::default()));
            let _ = write_github_output(&Summary::new(vec![entry], Duration::ZERO));
        }
    })?;
    let progress_bar = terminal::create_progress_bar(checks.len(), "{bar:30} {pos}/{len} checks, {elapsed}");
    let summary = gate.run(&checks, |entry| {
        progress_bar.inc(1);
        let Report { verdict, warnings, .. } = &entry.report;
        let needs_attention = *verdict != Outcome::Holds || !warnings.is_empty();
        let is_detailed = terminal::is_verbose() || *verdict != Outcome::Holds && !terminal::is_quiet();
        if !arguments.json && (needs_attention || !terminal::is_quiet()) {
            // A write error is reported later, when the summary line is printed.
            let _ = progress_bar
                .suspend(|| output::print(terminal::colour_verdict(*verdict, &entry.to_text(is_detailed))));
        }
    });
    drop(progress_bar);
    report_files.write(&summary)?;
    if arguments.github {
        write_github_output(&summary)?;
    }
    let summary_line =
        format!("{}: {}, in {:.2} s\n", summary.verdict, summary.verdict_counts, summary.seconds);
    output::print(if arguments.json {
        to_json(&summary)
    } else {
        terminal::colour_verdict(summary.verdict, &summary_line)
    })?;
    Ok(summary.verdict.into())
}

fn write_github_output(summary: &Summary) -> Result<()> {
    output::print(summary.to_github_annotations())?;
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY") else { return Ok(()) };
    let file = OpenOptions::new().create(true).append(true).open(&path);
    file.and_then(|mut file| file.write_all(summary.to_markdown().as_bytes()))
        .map_err(|cause| Error::io("write", Path::new(&path), &cause))
}
