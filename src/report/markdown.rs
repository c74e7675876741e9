//! A summary as Markdown, for the page of a CI job.

use itertools::Itertools;

use super::diagram::WitnessDiagram;
use super::format::sanitise_text;
use super::{Entry, Outcome, Summary};

/// The maximum number of checks that get a detailed section. GitHub rejects a summary above 1 MiB.
const MAX_DETAILED_CHECKS: usize = 50;

impl Summary {
    /// Renders a table of all checks, then the report and the witness of those that do not hold.
    pub fn to_markdown(&self) -> String {
        let mut text = format!("## {} dhncheck, {}\n\n", get_verdict_icon(self.verdict), self.verdict_counts);
        text += "| Verdict | Check | Scope | Time |\n|---|---|---|--:|\n";
        text.extend(self.iter_by_severity().map(render_row));
        let not_holding = self.iter_by_severity().filter(|entry| entry.report.verdict != Outcome::Holds);
        text.extend(not_holding.take(MAX_DETAILED_CHECKS).map(render_section));
        sanitise_text(&text)
    }
}

fn get_verdict_icon(verdict: Outcome) -> char {
    match verdict {
        Outcome::Holds => '✅',
        Outcome::Fails => '❌',
        Outcome::Unknown => '❓',
        Outcome::Error => '⛔',
    }
}

fn render_row(entry: &Entry) -> String {
    let report = &entry.report;
    let bounds = report.fragment.as_ref().map(|_| report.scope.describe_bounds());
    let warnings = report.warnings.iter().map(|warning| format!("warning: {warning}"));
    let scope = bounds
        .into_iter()
        .chain(report.scope.list_conditions())
        .chain(warnings)
        .map(|line| escape_markdown(&line))
        .join("<br>");
    format!(
        "| {} {} | {} | {scope} | {} |\n",
        get_verdict_icon(report.verdict),
        report.verdict,
        escape_markdown(&entry.format_title()),
        entry.format_time()
    )
}

fn render_section(entry: &Entry) -> String {
    let diagram = entry
        .report
        .witness
        .as_ref()
        .map(|witness| render_code_block("mermaid", &WitnessDiagram::new(witness).to_mermaid()));
    let icon = get_verdict_icon(entry.report.verdict);
    let title = escape_markdown(&entry.format_title());
    format!(
        "\n### {icon} {title}\n{}{}",
        render_code_block("text", &entry.format_details()),
        diagram.unwrap_or_default()
    )
}

/// Escapes Markdown punctuation in `text`, and replaces newlines by spaces.
fn escape_markdown(text: &str) -> String {
    let escape =
        |c: char| if c.is_ascii_punctuation() && !",;()".contains(c) { format!("\\{c}") } else { c.into() };
    text.replace('\n', " ").chars().map(escape).collect()
}

/// Wraps `text` in a code fence longer than any run of backticks in it.
fn render_code_block(language: &str, text: &str) -> String {
    let max_backtick_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(max_backtick_run.max(2) + 1);
    format!("\n{fence}{language}\n{text}{fence}\n")
}
