//! The report files of one run. They are invalidated at its start, so that none shows a stale verdict.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use dhncheck::report::{Entry, Report, Summary};
use dhncheck::{Bounds, Error, Result};
use dhncheck_core::files::write_atomically;
use itertools::Itertools;

use super::destination::{Format, validate_output};

/// The `--help` heading of the options that select reports.
pub const REPORTS_HEADING: &str = "Reports";

/// The long name, the format and the help text of each option that names a report file.
const REPORT_OPTIONS: [(&str, Format, &str); 4] = [
    ("html", Format::Html, "Write one HTML page, with the witnesses drawn"),
    ("junit", Format::Junit, "Write JUnit XML"),
    ("sarif", Format::Sarif, "Write a SARIF log"),
    ("markdown", Format::Markdown, "Write a summary in Markdown"),
];

/// The parsed [`REPORT_OPTIONS`].
pub struct ReportOptions {
    pub destinations: Vec<(PathBuf, Format)>,
}

impl Args for ReportOptions {
    fn augment_args(command: Command) -> Command {
        command.args(REPORT_OPTIONS.map(|(name, _, help)| {
            Arg::new(name)
                .long(name)
                .value_name("FILE")
                .value_parser(clap::value_parser!(PathBuf))
                .help(help)
                .help_heading(REPORTS_HEADING)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ReportOptions {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        let destinations = REPORT_OPTIONS
            .into_iter()
            .filter_map(|(name, format, _)| Some((matches.get_one::<PathBuf>(name)?.clone(), format)));
        Ok(Self { destinations: destinations.collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> std::result::Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// Invalidates the existing reports that the command line names. Called when argument parsing fails.
pub fn invalidate_named_reports(command_line: &[OsString]) {
    let arguments = command_line.iter().map(|argument| argument.to_string_lossy().into_owned()).collect_vec();
    let space_separated = arguments.iter().map(String::as_str).tuple_windows();
    let equals_separated = arguments.iter().filter_map(|argument| argument.split_once('='));
    let destinations = space_separated.chain(equals_separated).filter_map(|(option, path)| {
        let long_name = option.strip_prefix("--")?;
        let &(_, format, _) = REPORT_OPTIONS.iter().find(|(name, ..)| *name == long_name)?;
        Some((Path::new(path), format))
    });
    // Errors are ignored, so that the usage error is the one reported.
    let _ = ReportFiles::open("dhncheck", destinations);
}

/// The validated output paths of the reports.
pub struct ReportFiles {
    /// The heading of the HTML page, and the name of the one entry of a run that has no result.
    title: String,
    files: Vec<(PathBuf, Format)>,
}

impl ReportFiles {
    /// Validates each destination, and replaces each earlier report by one that says that this run has not finished.
    pub fn open<'a>(title: &str, destinations: impl IntoIterator<Item = (&'a Path, Format)>) -> Result<Self> {
        let mut report_files = Self { title: title.into(), files: Vec::new() };
        let mut first_error = None;
        for (path, format) in destinations {
            match validate_output(path, format) {
                Ok(()) => report_files.files.push((path.to_owned(), format)),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        let unfinished = report_files.summarise(Report::from_abort(
            "the run did not finish",
            Bounds::default(),
            Duration::ZERO,
        ));
        for (path, format) in
            report_files.files.iter().filter(|(path, _)| path.is_file() && !path.starts_with("/dev"))
        {
            report_files.write_file(path, *format, &unfinished)?;
        }
        first_error.map_or(Ok(report_files), Err)
    }

    pub fn write(&self, summary: &Summary) -> Result<()> {
        self.files.iter().try_for_each(|(path, format)| self.write_file(path, *format, summary))
    }

    /// Writes `error` to every report. Write failures are ignored, because the caller returns `error` itself.
    pub fn write_error(&self, error: &Error) {
        let _ = self.write(&self.summarise(Report::from_error(error, Bounds::default())));
    }

    /// Wraps `report` in a summary with one entry.
    pub fn summarise(&self, report: Report) -> Summary {
        let elapsed = Duration::from_secs_f64(report.seconds);
        Summary::new(vec![Entry::new(&self.title, report)], elapsed)
    }

    fn write_file(&self, path: &Path, format: Format, summary: &Summary) -> Result<()> {
        let text = match format {
            Format::Junit => summary.to_junit(),
            Format::Sarif => summary.to_sarif(),
            Format::Markdown => summary.to_markdown(),
            _ => summary.to_html(&self.title),
        };
        write_atomically(path, text.as_bytes())
    }
}
