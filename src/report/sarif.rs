//! A summary as SARIF 2.1.0, for code scanning.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Entry, Location, Outcome, Summary, to_json};

const URI_PATH_ESCAPE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The id, description and help text of each rule.
const RULES: [(&str, &str, &str); 4] = [
    (
        "fails",
        "The property is false",
        "The witness is a database in scope on which it is false. Repair the model, or assume what rules that database out.",
    ),
    (
        "unknown",
        "The property is neither proved nor refuted",
        "Raise the timeout of the check, or narrow its scope.",
    ),
    ("error", "The input of the check is bad", "Correct the file at the location that the message names."),
    (
        "doubt",
        "The property holds, but perhaps not in the scope that was meant",
        "Read the warning, and check the assumptions and bounds of the check.",
    ),
];

impl Summary {
    /// Renders a SARIF log with a result for each check that does not hold, or holds with a warning.
    pub fn to_sarif(&self) -> String {
        let rules = RULES.map(|(id, summary, help)| {
            json!({
                "id": id,
                "shortDescription": {"text": summary},
                "fullDescription": {"text": format!("{summary}. {help}")},
                "help": {"text": help},
            })
        });
        to_json(&json!({
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{
                "tool": {"driver": {"name": "dhncheck", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
                // Invalid input is reported as a result, because GitHub rejects the whole log of an unsuccessful run.
                "invocations": [{"executionSuccessful": true}],
                "columnKind": "unicodeCodePoints",
                "results": self.checks.iter().filter_map(render_result).collect::<Value>(),
            }],
        }))
    }
}

fn render_result(entry: &Entry) -> Option<Value> {
    let (rule, level) = match entry.report.verdict {
        Outcome::Holds if entry.report.warnings.is_empty() => return None,
        Outcome::Holds => ("doubt".into(), "warning"),
        other => (other.to_string(), "error"),
    };
    // SARIF reads square brackets as a link, and braces as a placeholder.
    let text = format!("{}: {}", entry.format_title(), entry.format_details());
    let text = text.replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}");
    Some(json!({
        "ruleId": rule,
        "level": level,
        "message": {"text": text},
        "locations": entry.get_location().map(render_location).into_iter().collect::<Value>(),
        "partialFingerprints": {"checkName/v1": entry.name},
    }))
}

fn render_location(location: &Location) -> Value {
    let scheme = if Path::new(&location.file).is_absolute() { "file://" } else { "" };
    let uri = format!("{scheme}{}", utf8_percent_encode(&location.file, URI_PATH_ESCAPE_SET));
    let line_break_count = location.text.matches('\n').count();
    let last_line = location.text.rsplit('\n').next().unwrap_or_default();
    let end_column = last_line.chars().count() + if line_break_count == 0 { location.column } else { 1 };
    json!({"physicalLocation": {
        "artifactLocation": {"uri": uri},
        "region": {
            "startLine": location.line,
            "startColumn": location.column,
            "endLine": location.line + line_break_count,
            "endColumn": end_column,
        },
    }})
}
