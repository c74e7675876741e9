//! Renders a summary as GitHub Actions workflow commands, which appear as annotations on the source.

use percent_encoding::percent_encode_byte;

use super::{Entry, Outcome, Summary};

impl Summary {
    /// Returns one annotation for each check that does not hold, or holds with a warning.
    pub fn to_github_annotations(&self) -> String {
        self.checks.iter().filter_map(render_annotation).collect()
    }
}

fn render_annotation(entry: &Entry) -> Option<String> {
    let level = match entry.report.verdict {
        Outcome::Holds if entry.report.warnings.is_empty() => return None,
        Outcome::Holds => "warning",
        _ => "error",
    };
    let escape_property = |text: &str| escape_characters(text, "%\r\n:,");
    let location_properties = entry.get_location().map(|location| {
        format!("file={},line={},col={},", escape_property(&location.file), location.line, location.column)
    });
    let title = escape_property(&entry.format_title());
    let message = escape_characters(entry.format_details().trim_end(), "%\r\n");
    Some(format!("::{level} {}title={title}::{message}\n", location_properties.unwrap_or_default()))
}

/// Percent-encodes the characters of `special` in `text`. The runner decodes only those, so no others may be encoded.
fn escape_characters(text: &str, special: &str) -> String {
    special.chars().fold(text.to_owned(), |text, c| text.replace(c, percent_encode_byte(c as u8)))
}
