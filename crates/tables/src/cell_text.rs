//! Cell contents with a conventional meaning: missing values, Booleans and the labels of summary rows.

use dhncheck_core::data::ids::Id;

#[inline]
fn is_any_ignoring_case(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Removes the padding of a CSV cell, and the quotes that the parser keeps if padding precedes them.
#[inline]
pub fn trim_cell(cell: &str) -> &str {
    // Concatenated files have a byte order mark in the middle.
    let is_padding = |character: char| character.is_whitespace() || character == '\u{feff}';
    let trimmed = cell.trim_matches(is_padding);
    let unquoted = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    unquoted.filter(|_| cell.starts_with(is_padding)).unwrap_or(trimmed)
}

/// Whether databases, data frames or spreadsheets write `text` for a missing value. `Nan` and `Na` are names.
#[inline]
pub(super) fn is_missing_marker(text: &str) -> bool {
    match text {
        "NA" | "NaN" | "nan" | "NAN" | "-nan" | "NaT" | "None" | "undefined" | r"\N" => true,
        "-" | "--" | "\u{2013}" | "\u{2014}" | "?" | "." => true,
        "#N/A" | "#NA" | "#NV" | "#NULL!" | "#REF!" | "#VALUE!" | "#NAME?" | "#NUM!" | "#DIV/0!" => true,
        _ => is_any_ignoring_case(
            text,
            &["null", "(null)", "<null>", "[null]", "n/a", "n.a.", "<na>", "(blank)"],
        ),
    }
}

/// Whether the cell is empty or a marker of a missing value.
pub(crate) fn is_missing_cell(cell: Id) -> bool {
    matches!(cell, Id::Text(text) if trim_cell(text).is_empty() || is_missing_marker(trim_cell(text)))
}

/// Parses `true`, `t`, `yes`, `y` and their opposites, in any letter case.
pub(super) fn parse_boolean_word(text: &str) -> Option<bool> {
    let is_true = is_any_ignoring_case(text, &["true", "t", "yes", "y"]);
    (is_true || is_any_ignoring_case(text, &["false", "f", "no", "n"])).then_some(is_true)
}

/// Parses a Boolean word, or any spelling of the numbers 0 and 1.
pub(crate) fn parse_boolean(cell: Id) -> Option<bool> {
    let text = match cell {
        Id::Small(number) => return (number <= 1).then_some(number == 1),
        Id::Text(text) => trim_cell(text),
        Id::EmptyString => return None,
    };
    let without_comma = text.split_once(',').filter(|(_, zeros)| zeros.bytes().all(|digit| digit == b'0'));
    parse_boolean_word(text).or_else(|| {
        match without_comma.map_or(text, |(integer_part, _)| integer_part).parse() {
            Ok(0.0) => Some(false),
            Ok(1.0) => Some(true),
            _ => None,
        }
    })
}

/// Whether `text` labels a row of totals. Such a word can also be an id, such as a company name.
pub(super) fn is_total_label(text: &str) -> bool {
    const WORDS: [&str; 9] =
        ["total", "totals", "totale", "totaal", "sum", "summe", "gesamt", "gesamtergebnis", "average"];
    let text = text.trim_matches([':', '*', ' ']);
    text == "All"
        || is_any_ignoring_case(text, &WORDS)
        || text.get(..6).is_some_and(|start| is_any_ignoring_case(start, &["total ", "total:"]))
        || text.rsplit_once(' ').is_some_and(|(_, last)| last.eq_ignore_ascii_case("total"))
}

/// Whether `text` is report formatting: a subtotal, a separator line, a comment, or a footer such as `(3 rows)`.
pub(super) fn is_report_line(text: &str) -> bool {
    let is_row_count = || {
        let count_and_noun = text.trim_matches(['(', ')', '.']).split_once(' ');
        count_and_noun.is_some_and(|(count, noun)| {
            count.parse::<u64>().is_ok()
                && matches!(noun, "row" | "rows" | "row affected" | "rows affected" | "rows selected")
        })
    };
    is_any_ignoring_case(text.trim_end_matches(':'), &["subtotal", "sub-total", "grand total"])
        || text.len() >= 3 && text.bytes().all(|byte| matches!(byte, b'-' | b'='))
        || text.starts_with("# ")
        || is_row_count()
}
