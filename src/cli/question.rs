//! The four question commands.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use dhncheck::report::diagram::WitnessDiagram;
use dhncheck::report::{Entry, Report, Summary, Witness, to_json};
use dhncheck::{Answer, Certificate, Check, Error, Example, Kind, Options, Result, Verdict, Workspace};
use dhncheck_core::budget::run_with_timeout;
use dhncheck_core::files::{append_checksum, write_atomically};
use itertools::Itertools;

use super::arguments::QuestionOptions;
use super::cancellation::CANCELLATION;
use super::destination::{Format, validate_output};
use super::report_files::ReportFiles;
use super::status::Status;
use super::{output, terminal};

pub fn run(kind: Kind, files: Vec<PathBuf>, arguments: &QuestionOptions) -> Result<Status> {
    let options = Options {
        engine: arguments.engine,
        max_ticks: arguments.max_ticks,
        ..arguments.scope.build_options(arguments.timeout, arguments.search)
    };
    let check =
        Check::new(kind, files, arguments.scope.assume.clone(), arguments.arithmetic.apply_to(options));
    let check = Check { data: arguments.data.to_data_options(), ..check };
    let report_files =
        ReportFiles::open("dhncheck", arguments.html.iter().map(|path| (path.as_path(), Format::Html)))?;
    let report =
        answer_and_write_evidence(&check, arguments).inspect_err(|error| report_files.write_error(error))?;
    let elapsed = Duration::from_secs_f64(report.seconds);
    if arguments.html.is_some() {
        report_files.write(&Summary::new(vec![Entry::new(&check.name, report.clone())], elapsed))?;
    }
    print_report(&report, arguments.json)
}

/// Decides `check`, and writes the witness or certificate files that `arguments` names.
fn answer_and_write_evidence(check: &Check, arguments: &QuestionOptions) -> Result<Report> {
    let started = Instant::now();
    let outputs = arguments.witness.iter().unique().chain(&arguments.html).chain(&arguments.certificate);
    if let Some(path) = outputs.duplicates().find(|path| path.is_file() || !path.exists()) {
        return Err(Error::io("write", path, &"the path is given to more than one output option"));
    }
    arguments.witness.iter().try_for_each(|path| validate_output(path, Format::for_witness(path)?))?;
    arguments.certificate.iter().try_for_each(|path| validate_output(path, Format::Certificate))?;
    let owned_check = check.clone();
    let needs_certificate = arguments.certificate.is_some();
    let work = move || decide_check(&owned_check, needs_certificate, started);
    let QuestionResult { workspace, answer, report, certificate } =
        match terminal::run_with_spinner(arguments.timeout, || {
            run_with_timeout(arguments.timeout, &CANCELLATION, work)
        }) {
            Ok(result) => result?,
            Err(reason) => {
                return Ok(Report::from_abort(reason, arguments.scope.to_bounds(), started.elapsed()));
            }
        };
    if let Some((certificate, path)) = certificate.zip(arguments.certificate.as_ref()) {
        certificate.write(path, check)?;
    }
    if let Some((example, witness)) = answer.example.as_ref().zip(report.witness.as_ref()) {
        for path in &arguments.witness {
            let text = render_witness(Format::for_witness(path)?, &workspace, example, witness);
            write_atomically(path, text.as_bytes())?;
        }
    }
    // Skips the destructors: freeing a large graph is slow, and the process is about to exit.
    std::mem::forget((workspace, answer));
    Ok(report)
}

/// Prints `report`, and returns the exit status for its verdict.
pub fn print_report(report: &Report, as_json: bool) -> Result<Status> {
    output::print(if as_json { to_json(report) } else { format_report(report) })?;
    Ok(report.verdict.into())
}

/// Renders `report` for the terminal, briefly under `--quiet`.
pub fn format_report(report: &Report) -> String {
    let text = if terminal::is_quiet() { report.to_brief_text() } else { report.to_text() };
    terminal::colour_verdict(report.verdict, &text)
}

struct QuestionResult {
    workspace: Workspace,
    answer: Answer,
    report: Report,
    certificate: Option<Certificate>,
}

fn decide_check(check: &Check, needs_certificate: bool, started: Instant) -> Result<QuestionResult> {
    let mut workspace = Workspace::new();
    let classifiers = check.load(&mut workspace)?;
    let question = check.kind.build_question(&classifiers)?;
    let options = workspace.load_data_options(&check.data, check.options.clone())?;
    let answer = workspace.decide(question, &options.with_remaining_timeout(started))?;
    let mut report = Report::new(check, &workspace, &answer);
    let mut certificate = None;
    if needs_certificate && answer.verdict == Verdict::Holds {
        let options = check.options.with_remaining_timeout(started);
        match Certificate::generate_for_answer(&workspace, question, &answer, &options) {
            Ok(generated) => {
                report = report.with_certificate_coverage(&generated);
                certificate = Some(generated);
            }
            Err(error) => report = report.with_certificate_error(&error),
        }
    }
    report.seconds = started.elapsed().as_secs_f64();
    Ok(QuestionResult { workspace, answer, report, certificate })
}

fn render_witness(format: Format, workspace: &Workspace, example: &Example, witness: &Witness) -> String {
    match format {
        Format::Sql => append_checksum(&workspace.to_inserts(&example.database), "--"),
        Format::Svg => WitnessDiagram::new(witness).to_svg(),
        Format::Dot => WitnessDiagram::new(witness).to_dot(),
        Format::Mermaid => WitnessDiagram::new(witness).to_mermaid(),
        _ => append_checksum(&example.database.to_text(workspace.schema()), "#"),
    }
}
