//! Renders reports as plain text. The other human-readable formats reuse its wording.

use std::path::Path;

use dhncheck_frontend::sql::is_sql;
use itertools::Itertools;

use super::format::{format_count, format_field, format_number, indent_lines, sanitise_text};
use super::witness::{MAX_LISTED_LINES, format_coordinates};
use super::{ClassifierOutput, Entry, Location, Outcome, Report, Scope, Witness};

/// The maximum number of characters of an assumption that are quoted.
const MAX_QUOTED_LENGTH: usize = 100;

/// The name and the value of one line of a report.
pub(super) type Field = (&'static str, String);

/// Describes the limit of a float32 proof that covers up to `max_matches` matches per aggregate.
pub fn describe_float32_limit(max_matches: u64) -> String {
    format!("in float32, up to {max_matches} matches in each unbounded sum or mean")
}

fn format_fields(fields: Vec<Field>) -> Vec<String> {
    fields.into_iter().map(|(name, value)| format_field(name, value)).collect()
}

impl Scope {
    /// Describes the databases that the bounds allow.
    pub(super) fn describe_bounds(&self) -> String {
        let limits = [
            self.max_size.map(|limit| format!("at most {}", format_count(limit, "value"))),
            self.max_degree.map(|limit| format!("degree at most {limit}")),
            self.active_domain.then(|| "every value in some fact".to_owned()),
        ];
        let limits = limits.into_iter().flatten().join(", ");
        match (&self.data, limits.is_empty()) {
            (None, true) => "all finite databases".into(),
            (None, false) => format!("databases with {limits}"),
            (Some(data), true) => data.describe_databases(),
            (Some(data), false) => format!("{}; {limits}", data.describe_databases()),
        }
    }

    /// Describes the bounds, the number of assumptions and the float32 limit on one line.
    pub(super) fn describe_briefly(&self) -> String {
        let assumption_count =
            (!self.assumptions.is_empty()).then(|| format_count(self.assumptions.len(), "assumption"));
        [self.describe_bounds()]
            .into_iter()
            .chain(assumption_count)
            .chain(self.float32_max_matches.map(describe_float32_limit))
            .join("; ")
    }

    /// Lists the conditions of the verdict other than the bounds: each assumption, and the float32 limit.
    pub(super) fn list_conditions(&self) -> impl Iterator<Item = String> {
        self.format_assumptions()
            .map(|text| format!("assuming {text}"))
            .chain(self.float32_max_matches.map(describe_float32_limit))
    }

    /// Formats each assumption with its source location.
    fn format_assumptions(&self) -> impl Iterator<Item = String> {
        self.assumptions.iter().map(|location: &Location| {
            let has_keyword = !is_sql(Path::new(&location.file));
            let text = location.text.split_whitespace().skip(has_keyword.into()).join(" ");
            let ellipsis = if text.chars().count() > MAX_QUOTED_LENGTH { " ..." } else { "" };
            format!("{text:.MAX_QUOTED_LENGTH$}{ellipsis}  ({location})")
        })
    }

    fn list_fields(&self) -> Vec<Field> {
        let qualifier = if self.data.is_some() { "" } else { " that meet the declarations" };
        let bounds = ("scope", self.describe_bounds() + qualifier);
        [bounds].into_iter().chain(self.format_assumptions().map(|text| ("assuming", text))).collect()
    }

    /// Returns one line for the bounds, and one for each assumption.
    pub fn to_lines(&self) -> Vec<String> {
        format_fields(self.list_fields())
    }
}

impl ClassifierOutput {
    pub(super) fn describe_output(&self) -> String {
        let score = self.score.map(|score| format!(", score {}", format_number(score))).unwrap_or_default();
        format!("{}{score}", if self.accepts { "accepts" } else { "rejects" })
    }
}

impl Witness {
    pub(super) fn describe_size(&self) -> String {
        let values = format_count(self.domain.len(), "value");
        let facts = format_count(self.iter_distinct_facts().count(), "fact");
        format!("{values}, {facts}, degree {}", self.degree)
    }

    /// Returns a line with the size of the witness, followed by its details. `is_in_data_scope` says whether the
    /// question had the option `data`.
    pub fn to_lines(&self, is_in_data_scope: bool) -> Vec<String> {
        let has_noise = self.edit_count == Some(0) && self.has_changes();
        let heading = match self.edit_count {
            None => self.describe_size(),
            Some(_) if !is_in_data_scope => format!("{}, taken from the data", self.describe_size()),
            Some(_) if has_noise => "the data with noise".into(),
            Some(0) => "the data as it is".into(),
            Some(edit_count) => format!("the data with {}", format_count(edit_count, "edit")),
        };
        let details = self.list_details(is_in_data_scope).into_iter().map(|line| format!("  {line}"));
        [format!("witness: {heading}")].into_iter().chain(details).collect()
    }

    /// The changes to the data, and outside a data scope `listing`.
    pub(super) fn list_details(&self, is_in_data_scope: bool) -> Vec<String> {
        let mut lines = if is_in_data_scope { Vec::new() } else { self.listing.clone() };
        let Some(edits) = &self.edits else { return lines };
        let facts = edits
            .iter_facts()
            .map(|(sign, relation, row)| format!("{sign} {relation}({})", row.iter().join(", ")));
        let features = edits.features.iter().flat_map(|(feature, rows)| {
            rows.iter().map(move |(value, coordinates)| {
                format!("~ {feature}({value}) = {}", format_coordinates(coordinates))
            })
        });
        let mut changes = facts.chain(features);
        lines.extend(changes.by_ref().take(MAX_LISTED_LINES));
        lines.extend(changes.next().map(|_| "...".into()));
        lines
    }

    pub(super) fn list_caveats(&self) -> impl Iterator<Item = &'static str> {
        let rounding = match (self.float32_only, self.float32_agrees) {
            (true, _) => Some(
                "This is a witness only in float32, with each sum taken in order. In exact arithmetic it is none.",
            ),
            (_, Some(false)) => Some(
                "The verdict is about the exact weights; inference in float32 rounds this example the other way.",
            ),
            (_, None) if self.edits.is_some() => None,
            (_, None) => Some("Time ran out before this example was replayed in float32."),
            (_, Some(true)) => None,
        };
        let not_minimal = "Shrinking stopped early, so a smaller witness may exist.";
        rounding.into_iter().chain((!self.minimal).then_some(not_minimal))
    }
}

impl Report {
    /// Renders the full report for a terminal.
    pub fn to_text(&self) -> String {
        if let Some(diagnostic) = &self.error {
            return sanitise_text(&diagnostic.text) + "\n";
        }
        let quote =
            self.cause.iter().filter(|_| self.verdict == Outcome::Unknown).flat_map(|cause| &cause.quote);
        let blocks = [
            self.summary.clone(),
            self.format_witness_lines().join("\n"),
            format_fields(self.list_fields()).join("\n"),
            quote.cloned().collect(),
        ];
        sanitise_text(&blocks.iter().filter(|block| !block.is_empty()).join("\n\n")) + "\n"
    }

    /// Renders the verdict and the scope on one line, followed by the warnings.
    pub fn to_brief_text(&self) -> String {
        let scope = if self.fragment.is_some() {
            format!(" ({})", self.scope.describe_briefly())
        } else {
            String::new()
        };
        let warnings = self.warnings.iter().map(|warning| format!("warning: {warning}\n")).join("");
        sanitise_text(&format!("{}{scope}\n{warnings}", self.summary))
    }

    /// Returns `summary` without its verdict prefix.
    pub fn get_description(&self) -> &str {
        self.summary.split_once(": ").map_or(&self.summary, |(_, description)| description)
    }

    /// Formats the witness, and the output of each classifier at its root.
    pub fn format_witness_lines(&self) -> Vec<String> {
        let Some(witness) = &self.witness else { return Vec::new() };
        let width = self.root_outputs.iter().map(|output| output.file.chars().count()).max().unwrap_or(0);
        let mut lines = witness.to_lines(self.scope.data.is_some());
        lines.push(format!("at {}:", witness.root));
        lines.extend(
            self.root_outputs
                .iter()
                .map(|output| format!("  {:<width$}  {}", output.file, output.describe_output())),
        );
        lines.extend(witness.list_caveats().map(String::from));
        lines
    }

    /// Lists the detail fields: scope, class, float32 coverage, partial results, engine, warnings and next step.
    pub(super) fn list_fields(&self) -> Vec<Field> {
        let seconds = format!("{:.3} s", self.seconds);
        let engine_field = match (&self.engine, &self.witness) {
            (Some(engine), _) => ("engine", format!("{engine}, {seconds}")),
            (None, Some(_)) => ("engine", format!("none, as the cached witness is still valid, {seconds}")),
            (None, None) => ("time", seconds),
        };
        // `fragment` is `None` if loading did not finish, and then the assumptions are not known.
        let mut fields = if self.fragment.is_some() { self.scope.list_fields() } else { Vec::new() };
        fields.extend(self.describe_data_matches().map(|matches| ("in data", matches)));
        fields.extend(
            self.reason.clone().filter(|_| self.robustness.is_some()).map(|reason| ("undecided", reason)),
        );
        fields.extend(self.describe_class().map(|class| ("class", class)));
        fields.extend(self.describe_float32().map(|coverage| ("float32", coverage)));
        fields.extend(self.describe_partial_results().map(|proved| ("proved", proved)));
        fields.push(engine_field);
        fields.extend(self.warnings.iter().map(|warning| ("warning", warning.clone())));
        fields.extend(self.hint.clone().map(|hint| ("next", hint)));
        fields
    }

    /// Says which values of the unchanged data are witnesses, if they were evaluated.
    pub fn describe_data_matches(&self) -> Option<String> {
        self.in_data.as_ref().map(|matches| sanitise_text(&matches.describe_matches()))
    }

    /// Describes the float32 coverage of a `holds` verdict. Returns `None` if it does not apply.
    pub fn describe_float32(&self) -> Option<String> {
        if !self.float32.filter(|_| self.verdict == Outcome::Holds || self.robustness.is_some())? {
            return Some("not covered; the verdict is about exact arithmetic".into());
        }
        if self.witness.is_some() && self.robustness.is_none() && self.float32_error.is_none() {
            return Some(
                "accepts the witness with each sum taken in order; `--float32` asks about every order".into(),
            );
        }
        let limit = self
            .scope
            .float32_max_matches
            .map(|limit| format!(" up to {limit} matches in each unbounded sum or mean"));
        Some(format!(
            "covered{}; rounding moves a comparison by about {:.1e} at most",
            limit.unwrap_or_default(),
            self.float32_error?
        ))
    }

    fn describe_class(&self) -> Option<String> {
        let fragment = self.fragment.as_ref()?;
        let cause = &self.cause.as_ref()?.text;
        Some(match self.decidability.as_deref()? {
            "decidable" => format!("{fragment}, decidable"),
            "undecidable" => format!("{fragment}, undecidable in general because of {cause}"),
            _ => format!("{fragment}, not known to be decidable because of {cause}"),
        })
    }

    /// Describes the sizes and degrees that provably have no witness, and the progress of the search.
    fn describe_partial_results(&self) -> Option<String> {
        let partial_result = self.partial_result?;
        let degree =
            partial_result.max_degree.map(|degree| format!("no witness has degree {degree} or less"));
        if self.verdict != Outcome::Unknown {
            let lowest =
                self.lowest_degree.map(|lowest| format!(", so {lowest} is the lowest degree with one"));
            return Some(degree? + &lowest.unwrap_or_default());
        }
        let size = partial_result
            .max_size
            .map(|size| format!("no witness has {} or fewer", format_count(size, "value")));
        let progress = partial_result
            .percent_closed
            .map(|percent| format!("{percent}% of the network engine's cases are closed"));
        [size, degree, progress].into_iter().flatten().reduce(|joined, part| format!("{joined}; {part}"))
    }
}

impl Entry {
    /// Returns the sanitised name, on one line.
    pub(super) fn format_title(&self) -> String {
        sanitise_text(&self.name.split_whitespace().join(" "))
    }

    /// Formats the elapsed time, or returns `cached`.
    pub(super) fn format_time(&self) -> String {
        if self.cached { "cached".into() } else { format!("{:.2} s", self.report.seconds) }
    }

    /// Renders the full report, followed by the path of the witness file.
    pub(super) fn format_details(&self) -> String {
        let witness_line =
            self.witness_file.as_ref().map(|file| format_field("kept in", sanitise_text(file)) + "\n");
        self.report.to_text() + &witness_line.unwrap_or_default()
    }

    /// Renders a line with the verdict and the name, followed by the full report if `is_detailed`, or else by a short
    /// form.
    pub fn to_text(&self, is_detailed: bool) -> String {
        const MARGIN: usize = 9;
        let Report { verdict, scope, warnings, .. } = &self.report;
        let heading = format!("{verdict:MARGIN$}{}", self.format_title());
        if is_detailed {
            let details = self.format_details();
            let details = details.strip_prefix(&format!("{verdict}: ")).unwrap_or(&details);
            return format!("{heading}  ({})\n{}\n", self.format_time(), indent_lines(details, MARGIN));
        }
        if *verdict != Outcome::Holds {
            return format!(
                "{heading}\n{}",
                indent_lines(&sanitise_text(self.report.get_description()), MARGIN)
            );
        }
        let notes = scope
            .list_conditions()
            .chain(warnings.iter().map(|warning| format!("warning: {warning}")))
            .join("\n");
        format!(
            "{heading}  ({}; {})\n{}",
            scope.describe_bounds(),
            self.format_time(),
            indent_lines(&sanitise_text(&notes), MARGIN)
        )
    }
}
