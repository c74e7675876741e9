//! Constructors of [`Report`] and its parts.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use dhncheck_core::query::Bounds;
use dhncheck_solve::{self as solve, Answer, Classification, Example, Vacuity, Verdict};

use super::{
    Cause, ClassifierOutput, DataMatches, DataScope, Diagnostic, Location, Outcome, PartialResult, Report,
    Scope, VERSION, Witness,
};
use crate::budget::AbortReason;
use crate::certificate::{Certificate, CertificateError};
use crate::check::{Check, Kind};
use crate::data_options::DataOptions;
use crate::error::{Error, SourceSpan};
use crate::workspace::Workspace;

impl From<&SourceSpan> for Location {
    fn from(span: &SourceSpan) -> Self {
        let (line, column) = span.compute_line_and_column();
        Self { file: span.path().display().to_string(), line, column, text: span.text().to_owned() }
    }
}

impl From<&Classification> for Cause {
    fn from(class: &Classification) -> Self {
        Self {
            text: class.cause.clone(),
            source: class.span.as_ref().map(Location::from),
            quote: class.span.as_ref().map(|span| span.render_note(&class.cause)),
            suggested_option: class.suggested_option.map(String::from),
        }
    }
}

impl Scope {
    /// Builds the scope from `bounds`, the assumptions of `workspace` and the premises of its SQL queries.
    pub fn new(bounds: Bounds, workspace: &Workspace) -> Self {
        let Bounds { max_degree, max_size, active_domain } = bounds;
        let assumptions = workspace.assumptions().iter().map(|assumption| (&assumption.span).into());
        let premises = workspace.loader.catalogue.premises.iter();
        let premises =
            premises.map(|premise| Location { text: premise.text.clone(), ..(&premise.span).into() });
        Self {
            max_degree,
            max_size,
            active_domain,
            data: None,
            float32_max_matches: None,
            assumptions: assumptions.chain(premises).collect(),
        }
    }

    /// Adds the data scope of `options`, if they have one.
    #[must_use]
    pub fn with_data(self, options: &DataOptions) -> Self {
        Self { data: DataScope::from_options(options), ..self }
    }
}

impl Report {
    /// Builds the report of `answer`, the result of deciding `check` in `workspace`.
    pub fn new(check: &Check, workspace: &Workspace, answer: &Answer) -> Self {
        let kind = check.kind;
        let verdict = Outcome::from(&answer.verdict);
        let mut report = Self {
            verdict,
            summary: format!("{verdict}: {}", describe_verdict(check, answer)),
            engine: answer.engine.map(|engine| engine.to_string()),
            float32_error: answer.float32_error,
            ..Self::from_classification(check, workspace, &answer.class, answer.elapsed)
        };
        report.float32 = answer.checks_float32.then_some(true).or(report.float32);
        report.scope.float32_max_matches = answer.float32_max_matches;
        let solve::PartialResult { max_size, max_degree, percent_closed } = answer.partial_result;
        let partial_result = Some(PartialResult { max_size, max_degree, percent_closed });
        match (&answer.verdict, &answer.example) {
            (Verdict::Unknown(reason), _) => {
                (report.reason, report.hint) =
                    (Some(reason.to_string()), Some(suggest_next_step(check, answer)));
                report.partial_result = partial_result;
            }
            (_, Some(example)) => {
                report.set_witness(example, workspace);
                let accepting =
                    report.root_outputs.iter().find(|output| output.accepts && kind == Kind::Equivalent);
                report.accepted_by = accepting.map(|output| output.file.clone());
                report.lowest_degree = max_degree
                    .map(|excluded_degree| excluded_degree + 1)
                    .filter(|&next| next == example.degree);
                report.witness.iter_mut().for_each(|witness| witness.from_cache = answer.engine.is_none());
                report.partial_result = partial_result;
            }
            (_, None) => {
                report.vacuous = Some(matches!(answer.vacuity, Some(Vacuity::Proved(_))));
                report.possibly_vacuous = Some(matches!(answer.vacuity, Some(Vacuity::Suspected(_))));
                report.warnings.extend(answer.vacuity.iter().map(Vacuity::to_string));
            }
        }
        if let Some((matches, path)) =
            answer.data_matches.as_ref().zip(check.data.hint.as_ref().or(check.data.data.as_ref()))
        {
            let path = path.display().to_string();
            if answer.example.is_none()
                && !matches.names.is_empty()
                && !matches!(answer.verdict, Verdict::Unknown(_))
            {
                report
                    .warnings
                    .push(format!("values of {path} would be witnesses, but that data is outside the scope"));
            }
            let (count, total) = (matches.names.len(), matches.applicable_count);
            report.in_data = Some(DataMatches { path, count, total, values: matches.names.clone() });
        }
        report
    }

    pub(super) fn set_witness(&mut self, example: &Example, workspace: &Workspace) {
        let convert_output = |output: &solve::ClassifierOutput| ClassifierOutput {
            file: output.name.clone(),
            accepts: output.accepts,
            score: output.score,
        };
        self.root_outputs = example.root_outputs.iter().map(convert_output).collect();
        self.witness = Some(Witness::new(example, workspace.schema()));
    }

    /// Builds the report of a `check` whose `certificate` has been verified.
    pub fn from_verified_certificate(
        check: &Check,
        workspace: &Workspace,
        certificate: &Certificate,
        class: &Classification,
        elapsed: Duration,
    ) -> Self {
        let may_be_vacuous = check.kind != Kind::Nonempty && !workspace.assumptions().is_empty();
        let mut report = Self {
            verdict: Outcome::Holds,
            summary: format!("holds: {}", describe_property(check, check.kind)),
            engine: Some("certificate".into()),
            warnings: Vec::from_iter(
                may_be_vacuous
                    .then(|| "a certificate does not show that any database meets the assumptions".into()),
            ),
            ..Self::from_classification(check, workspace, class, elapsed)
        };
        if let Some(coverage) = certificate.get_float32_coverage() {
            (report.float32, report.float32_error) = (Some(true), Some(coverage.max_error));
            report.scope.float32_max_matches = coverage.max_matches;
        }
        report
    }

    pub(super) fn from_classification(
        check: &Check,
        workspace: &Workspace,
        class: &Classification,
        elapsed: Duration,
    ) -> Self {
        Self {
            version: VERSION,
            scope: Scope::new(check.options.bounds, workspace).with_data(&check.data),
            float32: workspace.loader.has_any_float32_weights().then_some(false),
            fragment: Some(class.fragment.to_string()),
            decidability: Some(class.decidability.to_string()),
            cause: Some(class.into()),
            seconds: elapsed.as_secs_f64(),
            ..Self::default()
        }
    }

    /// Limits the float32 coverage to that of `certificate`, or warns if that covers exact arithmetic only.
    #[must_use]
    pub fn with_certificate_coverage(mut self, certificate: &Certificate) -> Self {
        match certificate.get_float32_coverage() {
            _ if self.float32 != Some(true) => {}
            None => {
                self.warnings.push("the certificate covers exact arithmetic only, and not float32".into())
            }
            Some(coverage) => {
                let limits = coverage.max_matches.into_iter().chain(self.scope.float32_max_matches);
                self.scope.float32_max_matches = limits.min();
            }
        }
        self
    }

    /// Downgrades the verdict to `unknown`, because generating the requested certificate failed with `error`.
    #[must_use]
    pub fn with_certificate_error(self, error: &CertificateError) -> Self {
        let cause = match error {
            CertificateError::Incomplete(cause) => cause.clone(),
            rejection => format!("the checker refused it, as {rejection}; please report this"),
        };
        let reason = format!("the engines say that it holds, but no certificate was made: {cause}");
        self.withhold_holds(
            reason,
            "narrow the scope with a bound, allow more time if it ran out, or ask for no certificate",
        )
    }

    /// Downgrades the verdict to `unknown`, because verifying the certificate at `path` stopped for `cause`.
    #[must_use]
    pub(crate) fn with_unverified_certificate(self, path: &Path, cause: &str) -> Self {
        let reason =
            format!("the engines say that it holds, but {} was not verified: {cause}", path.display());
        self.withhold_holds(reason, "allow more time if it ran out, or write the certificate again")
    }

    fn withhold_holds(self, reason: String, hint: &str) -> Self {
        let (summary, reason) = (format!("unknown: {reason}"), Some(reason));
        Self {
            verdict: Outcome::Unknown,
            summary,
            reason,
            hint: Some(hint.into()),
            witness: None,
            root_outputs: Vec::new(),
            vacuous: None,
            possibly_vacuous: None,
            ..self
        }
    }

    /// Builds an `unknown` report for a run that aborted for `reason` before it had an answer or a classification.
    pub fn from_abort(reason: impl Display, bounds: Bounds, elapsed: Duration) -> Self {
        Self {
            version: VERSION,
            verdict: Outcome::Unknown,
            summary: format!("unknown: {reason}"),
            scope: Scope::new(bounds, &Workspace::new()),
            seconds: elapsed.as_secs_f64(),
            reason: Some(reason.to_string()),
            ..Self::default()
        }
    }

    /// Builds the report of a check whose input is invalid.
    pub fn from_error(error: &Error, bounds: Bounds) -> Self {
        Self {
            version: VERSION,
            verdict: Outcome::Error,
            summary: format!("error: {}", error.message()),
            scope: Scope::new(bounds, &Workspace::new()),
            error: Some(Diagnostic { source: error.span().map(Location::from), text: error.to_string() }),
            ..Self::default()
        }
    }
}

/// Describes the verdict of `answer` in a sentence.
fn describe_verdict(check: &Check, answer: &Answer) -> String {
    let is_float32_only = answer.example.as_ref().is_some_and(|example| example.float32_only);
    let description = match (&answer.verdict, &answer.example, check.kind) {
        (Verdict::Unknown(reason), ..) => reason.to_string(),
        (_, None, Kind::Nonempty) => describe_property(check, Kind::Empty),
        (_, None, kind) => describe_property(check, kind),
        (_, Some(_), Kind::Empty | Kind::Nonempty) => describe_property(check, Kind::Nonempty),
        (_, Some(example), _) => {
            let (first, second) = (check.files[0].display(), check.files[1].display());
            let (accepting, rejecting) =
                if example.root_outputs[0].accepts { (first, second) } else { (second, first) };
            format!("{accepting} accepts a value that {rejecting} rejects")
        }
    };
    if is_float32_only { format!("in float32, {description}") } else { description }
}

/// Describes the property that a question of `kind` asserts about the check's `files`.
fn describe_property(Check { files, .. }: &Check, kind: Kind) -> String {
    let (first, last) = (&files[0].display(), &files[files.len() - 1].display());
    match kind {
        Kind::Empty => format!("{first} rejects every value of every database in scope"),
        Kind::Nonempty => format!("{first} accepts a value"),
        Kind::Subsumes => {
            format!("{first} accepts everything that {last} accepts, on every database in scope")
        }
        Kind::Equivalent => format!("{first} and {last} accept the same values of every database in scope"),
        Kind::Robust => format!("{first} gives each value the same verdict on every database in scope"),
    }
}

fn suggest_next_step(Check { options, data, .. }: &Check, answer: &Answer) -> String {
    let has_abort_reason =
        |expected| matches!(&answer.verdict, Verdict::Unknown(reason) if reason.has_abort_reason(expected));
    match answer.class.suggested_option {
        _ if has_abort_reason(AbortReason::OutOfMemory) => {
            "allow more with `--memory`, or narrow the scope with a bound or an assumption".into()
        }
        _ if has_abort_reason(AbortReason::InsufficientPrecision) => {
            "move the threshold of that comparison a little; a longer timeout cannot decide a tie".into()
        }
        _ if has_abort_reason(AbortReason::TickLimit) => "allow more work with `--max-ticks`".into(),
        _ if answer.holds_only_exactly => {
            "widen the margin or lower the bounds; `--exact` asks about exact arithmetic alone".into()
        }
        _ if data.data.is_some() => {
            "allow more time with `--timeout`, or allow fewer edits or less noise".into()
        }
        _ if options.engine.is_some() => "leave out `--engine`, so that every engine runs".into(),
        Some(option) => format!("`{option}` would make the question decidable"),
        None if options.bounds.max_size.is_some() => {
            "allow more time with `--timeout`, or lower the bounds".into()
        }
        None => "allow more time with `--timeout`, or narrow the scope with a bound or an assumption".into(),
    }
}
