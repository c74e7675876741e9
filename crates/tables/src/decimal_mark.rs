//! Checking that the point or comma in a number such as `1.200` is a decimal mark and no thousands separator.
//!
//! Either mark is read as a decimal mark. After the last row, other numbers of the table must have confirmed that.

use dhncheck_core::error::{Error, Result};

use super::batch::Batch;
use super::id_text::DecimalText;
use super::request::Format;

/// What the numbers of a table show about one mark.
#[derive(Default)]
struct MarkUsage {
    /// Whether it occurs where it cannot be a thousands separator, as in `0.5`.
    is_confirmed: bool,
    /// The error for the first number in which it could be one.
    ambiguity: Option<Error>,
}

#[derive(Default)]
pub(super) struct DecimalMarkCheck {
    point: MarkUsage,
    comma: MarkUsage,
    has_integer: bool,
    /// The format of the first number whose point is ambiguous.
    format: Option<Format>,
}

impl DecimalMarkCheck {
    pub fn record_integer(&mut self) {
        self.has_integer = true;
    }

    /// Records the number `text`, from the row with this `index` in `batch`.
    pub fn record_text(&mut self, text: &str, batch: &Batch, index: usize) {
        let Some(number) = DecimalText::parse(text.trim_start_matches('+')) else { return };
        let Some(mark) = number.mark else { return self.record_integer() };
        let usage = if mark == '.' { &mut self.point } else { &mut self.comma };
        if !number.could_be_grouped() {
            usage.is_confirmed = true;
        } else if usage.ambiguity.is_none() {
            let integer = text.replace(mark, "");
            let message =
                format!("the `{mark}` in `{text}` could be a decimal mark or a thousands separator");
            let help =
                format!("write `{integer}` with no thousands separators, or `{text}0` for the fraction");
            usage.ambiguity = Some(batch.create_error(index, message).with_help(help));
            self.format = self.format.or((mark == '.').then_some(batch.layout.format));
        }
    }

    pub fn finish(self) -> Result<()> {
        let is_point_default = match self.format {
            // Semicolons come from locales with a decimal comma.
            Some(Format::Csv { delimiter: Some(b';') }) => false,
            Some(Format::Csv { delimiter: Some(b',') } | Format::Parquet | Format::Sqlite) => true,
            // A writer of three decimal places would write `950.000`, not `950`.
            _ => !self.has_integer,
        };
        let is_point_decimal = (self.point.is_confirmed || is_point_default) && !self.comma.is_confirmed;
        let is_comma_decimal = self.comma.is_confirmed && !self.point.is_confirmed;
        let point_error = self.point.ambiguity.filter(|_| !is_point_decimal);
        point_error.or(self.comma.ambiguity.filter(|_| !is_comma_decimal)).map_or(Ok(()), Err)
    }
}
