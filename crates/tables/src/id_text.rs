//! Normalising the text of an id, so that it does not depend on the program that wrote the file.

use std::fmt::{Display, Write};

use chrono::{DateTime, NaiveDateTime, NaiveTime};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::request::Format;

/// At or above this magnitude, several integers round to the same `f64`.
const FIRST_INEXACT_INTEGER: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
/// At or above this magnitude, spreadsheets display and save an integer in rounded scientific notation.
const FIRST_SPREADSHEET_ROUNDED_INTEGER: f64 = 1e11;

/// A number in decimal notation, split into its parts.
pub(super) struct DecimalText<'a> {
    /// `-` or nothing.
    pub sign: &'a str,
    pub integer_part: &'a str,
    /// A point or a comma.
    pub mark: Option<char>,
    pub fraction: &'a str,
    /// The text after `e` or `E`.
    pub exponent: Option<&'a str>,
}

impl<'a> DecimalText<'a> {
    #[inline]
    pub fn parse(text: &'a str) -> Option<Self> {
        let split_digits = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (sign, unsigned) = text.split_at(usize::from(text.starts_with('-')));
        let (integer_part, rest) = split_digits(unsigned);
        let mark = rest.chars().next().filter(|mark| matches!(mark, '.' | ','));
        let (fraction, rest) = split_digits(&rest[usize::from(mark.is_some())..]);
        let exponent = rest.strip_prefix(['e', 'E']).filter(|exponent| exponent.parse::<i16>().is_ok());
        let is_number = !integer_part.is_empty() && (rest.is_empty() || exponent.is_some());
        is_number.then_some(Self { sign, integer_part, mark, fraction, exponent })
    }

    /// Whether the mark could be a thousands separator, as in `1.200`.
    pub fn could_be_grouped(&self) -> bool {
        self.integer_part.len() <= 3
            && !self.integer_part.starts_with('0')
            && self.fraction.len() == 3
            && self.exponent.is_none()
    }
}

pub(super) fn describe_rounded_id(id: impl Display) -> String {
    format!("the id `{id}` is a float that may have lost digits; export the column as integers or text")
}

/// Returns the canonical form of the id `text`, which is a slice of `text` or of `buffer`: an integer without float
/// notation, a timestamp in UTC, or text in Unicode NFC. Fails if `text` does not determine the id.
#[inline]
pub fn normalise_id<'a>(text: &'a str, format: Format, buffer: &'a mut String) -> Result<&'a str, String> {
    buffer.clear();
    if let Some(number) = DecimalText::parse(text) {
        return normalise_number(text, &number, format, buffer);
    }
    if let Some(timestamp) = parse_timestamp(text) {
        // pandas omits the time from a column in which it is always midnight.
        match timestamp.time() {
            NaiveTime::MIN => write!(buffer, "{}", timestamp.date()),
            _ => write!(buffer, "{timestamp}"),
        }
        .expect("writing to memory cannot fail");
    } else if !text.is_ascii() && !is_nfc(text) {
        buffer.extend(text.nfc());
    } else {
        return Ok(text);
    }
    Ok(buffer)
}

/// Converts an integer in float notation. Other numbers stay as they are: `1.10` and `1.1` may be two versions.
fn normalise_number<'a>(
    text: &'a str,
    number: &DecimalText,
    format: Format,
    buffer: &'a mut String,
) -> Result<&'a str, String> {
    let is_float = match (number.mark, number.exponent) {
        // Elsewhere `2,0` may be a pair of coordinates.
        (Some(','), _) if format != (Format::Csv { delimiter: Some(b';') }) => false,
        (Some(','), None) => !number.could_be_grouped(),
        (Some(_), None) => true,
        // `1e5` may be hexadecimal. Writers of floats add a decimal mark or a sign.
        (mark, Some(exponent)) => {
            number.integer_part.len() == 1 && (mark.is_some() || exponent.starts_with('+'))
        }
        (None, None) => false,
    };
    let exponent = number.exponent.map_or(Ok(0), str::parse::<usize>);
    let (true, Ok(exponent)) = (is_float, exponent) else { return Ok(text) };
    if number.fraction.bytes().skip(exponent).any(|digit| digit != b'0') {
        return Ok(text);
    }
    if number.could_be_grouped() && matches!(format, Format::Csv { delimiter } if delimiter != Some(b',')) {
        let integer_part = number.integer_part;
        return Err(format!(
            "the id `{text}` could be {integer_part} or {integer_part}000; write it without the point"
        ));
    }
    let digits = number.fraction.chars().chain(std::iter::repeat('0')).take(exponent);
    buffer.extend(number.sign.chars().chain(number.integer_part.chars()).chain(digits));
    let magnitude = buffer.parse().map_or(f64::INFINITY, f64::abs);
    // R writes 100000 as `1e+05` and Java writes every digit, but `%g` and spreadsheets round, as in `1.23457e+06`.
    let may_be_rounded = exponent > number.fraction.len()
        && number.exponent.is_some_and(|exponent| exponent.starts_with('+'))
        && (number.fraction.len() > 1 || magnitude >= FIRST_SPREADSHEET_ROUNDED_INTEGER);
    if may_be_rounded || magnitude >= FIRST_INEXACT_INTEGER {
        return Err(describe_rounded_id(text));
    }
    Ok(if magnitude == 0.0 { "0" } else { buffer })
}

/// Parses an ISO 8601 date and time. One with an offset is converted to UTC.
#[inline]
fn parse_timestamp(text: &str) -> Option<NaiveDateTime> {
    let [_, _, _, _, b'-', _, _, b'-', _, _, separator, _, _, b':', ..] = text.as_bytes() else {
        return None;
    };
    let pattern = if *separator == b'T' { "%Y-%m-%dT%H:%M:%S%.f" } else { "%Y-%m-%d %H:%M:%S%.f" };
    let (local, offset) = NaiveDateTime::parse_and_remainder(text, pattern).ok()?;
    if matches!(offset.trim_start(), "" | "Z" | "UTC") {
        return Some(local);
    }
    let pattern = if *separator == b'T' { "%Y-%m-%dT%H:%M:%S%.f %#z" } else { "%Y-%m-%d %H:%M:%S%.f %#z" };
    DateTime::parse_from_str(text, pattern).ok().map(|timestamp| timestamp.naive_utc())
}
