//! The `verify` command.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use dhncheck::report::Report;
use dhncheck::{Bounds, Certificate, CertificateError, Result, Workspace};
use dhncheck_core::budget::run_with_timeout;

use super::cancellation::CANCELLATION;
use super::status::Status;
use super::{question, terminal};

#[derive(Args)]
pub struct VerifyArguments {
    /// A file that --certificate wrote
    certificate: PathBuf,
    /// The one or two classifiers, in the question's order [default: those that the certificate names]
    files: Vec<PathBuf>,
    /// A file of declarations and assumptions (may repeat) [default: those that the certificate names]
    #[arg(long, value_name = "FILE")]
    assume: Vec<PathBuf>,
    /// Wall-clock timeout
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = super::arguments::parse_seconds)]
    timeout: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: VerifyArguments) -> Result<Status> {
    let started = Instant::now();
    let VerifyArguments { timeout, json, .. } = arguments;
    let work = move || verify_certificate(arguments, started);
    let report = terminal::run_with_spinner(timeout, || run_with_timeout(timeout, &CANCELLATION, work))
        .unwrap_or_else(|reason| Ok(Report::from_abort(reason, Bounds::default(), started.elapsed())))?;
    question::print_report(&report, json)
}

fn verify_certificate(arguments: VerifyArguments, started: Instant) -> Result<Report> {
    let VerifyArguments { certificate: path, files, assume, timeout, json: _ } = arguments;
    let (certificate, mut check) = Certificate::read(&path)?;
    check.options.timeout = timeout;
    check.options.cancellation = CANCELLATION.clone();
    for (paths, overrides) in [(&mut check.files, files), (&mut check.assume, assume)] {
        if !overrides.is_empty() {
            *paths = overrides;
        }
    }
    let mut workspace = Workspace::new();
    let classifiers = check.load(&mut workspace)?;
    let question = check.kind.build_question(&classifiers)?;
    let bounds = check.options.bounds;
    match certificate.verify(&workspace, question, &check.options.with_remaining_timeout(started)) {
        Ok(()) => Ok(Report::from_verified_certificate(
            &check,
            &workspace,
            &certificate,
            &workspace.classify(question, bounds),
            started.elapsed(),
        )),
        Err(CertificateError::Incomplete(reason)) => {
            Ok(Report::from_abort(&reason, bounds, started.elapsed()))
        }
        Err(error) => Err(Certificate::build_rejection_error(&path, &error)
            .with_help("ask the question again with `--certificate FILE`")),
    }
}
