//! The `translate` command.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use dhncheck::export::Target;
use dhncheck::sql::Dialect;
use dhncheck::{Error, ErrorKind, Result, Workspace};
use dhncheck_core::budget::{TaskError, run_with_timeout};

use super::arguments::{ScopeOptions, SearchOptions, parse_seconds};
use super::cancellation::CANCELLATION;
use super::choices::parse_documented_choice;
use super::output;
use super::status::Status;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Language {
    /// A .dhn file of pure logic
    Logic,
    /// A script that is satisfiable if MODEL accepts some value (needs --max-size)
    Smtlib,
    /// A query that gives each value's verdict and score
    Sql,
}

#[derive(Args, Clone)]
pub struct TranslateArguments {
    /// A .dhn file
    model: PathBuf,
    /// The language to write
    #[arg(long, value_name = "LANGUAGE")]
    to: Language,
    /// The logic to write [default: HML, with counts for a sum and ratios for a mean]
    #[arg(long, value_name = "NAME", value_parser = parse_documented_choice::<Target>())]
    fragment: Option<Target>,
    /// The engine that will run the SQL [default: sqlite]
    #[arg(long, value_name = "NAME", value_parser = parse_documented_choice::<Dialect>())]
    dialect: Option<Dialect>,
    /// Wall-clock timeout
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    timeout: Duration,
    #[command(flatten)]
    search: SearchOptions,
    #[command(flatten)]
    scope: ScopeOptions,
}

pub fn run(arguments: &TranslateArguments) -> Result<Status> {
    let owned_arguments = arguments.clone();
    let started = Instant::now();
    let build_timeout_error = |error: TaskError| {
        Error::new(ErrorKind::Limit, error.to_string()).with_help("`--timeout SECONDS` sets the limit")
    };
    let text = run_with_timeout(arguments.timeout, &CANCELLATION, move || {
        translate_model(&owned_arguments, started)
    })
    .map_err(build_timeout_error)??;
    output::print(text).map(|()| Status::Success)
}

fn translate_model(arguments: &TranslateArguments, started: Instant) -> Result<String> {
    let TranslateArguments { model, to, fragment, dialect, timeout, search, scope } = arguments;
    if fragment.is_some() && *to != Language::Logic {
        return Err(Error::new(ErrorKind::Shape, "`--fragment` needs `--to logic`"));
    }
    if dialect.is_some() && *to != Language::Sql {
        return Err(Error::new(ErrorKind::Shape, "`--dialect` needs `--to sql`"));
    }
    let mut workspace = Workspace::new();
    let classifier = workspace.load_all(std::slice::from_ref(model), &scope.assume)?.remove(0);
    let options = scope.build_options(*timeout, *search).with_remaining_timeout(started);
    match to {
        Language::Logic => workspace.to_logic(&classifier, *fragment, &options),
        Language::Sql => workspace.to_sql(&classifier, dialect.unwrap_or(Dialect::Sqlite)),
        Language::Smtlib => workspace.to_smtlib(&classifier, options.bounds),
    }
}
