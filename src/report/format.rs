//! String formatting that the output formats share.

/// Formats `name` and `value` as a line of a two-column list.
pub fn format_field(name: &str, value: impl AsRef<str>) -> String {
    format!("{name:<11} {}", value.as_ref())
}

/// Formats `count` and `noun`, adding an `s` unless `count` is 1.
pub fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats `value` with up to six decimals, or in scientific notation if its magnitude is outside `1e-3..1e9`.
pub fn format_number(value: f64) -> String {
    if value != 0.0 && !(1e-3..1e9).contains(&value.abs()) {
        return format!("{value:.4e}");
    }
    format!("{:.6}", value + 0.0).trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Indents each line of `text` by `spaces` spaces.
pub fn indent_lines(text: &str, spaces: usize) -> String {
    text.lines().map(|line| format!("{:spaces$}{line}", "").trim_end().to_owned() + "\n").collect()
}

/// Replaces the characters that XML forbids, which include terminal control characters, by U+FFFD.
pub(super) fn sanitise_text(text: &str) -> String {
    let is_forbidden =
        |c: char| c.is_control() && !"\n\t".contains(c) || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace("\r\n", "\n").replace(is_forbidden, "\u{fffd}")
}
