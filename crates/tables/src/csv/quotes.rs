//! Validating the quotes of a CSV file.
//!
//! The `csv` crate accepts any input, so after a stray quote it reads the following rows as the text of one cell.
//! This module visits only the quotes, and so costs one `memchr` in a chunk that has none.

use csv::ByteRecord;
use dhncheck_core::error::{Error, Result};
use memchr::{memchr, memchr2, memrchr};

use super::dialect::Dialect;
use super::header::{Header, is_number};
use crate::request::{Layout, Role};

pub(super) struct QuoteValidator<'a> {
    pub header: &'a Header,
    pub layout: &'a Layout,
    /// The line of the file on which the bytes start.
    pub first_line: usize,
    pub is_end_of_file: bool,
}

/// Returns the index of the quote that closes the one at `open`, where `""` is an escaped quote (RFC 4180).
#[inline]
fn find_closing_quote(bytes: &[u8], open: usize) -> Option<usize> {
    let mut index = open + 1;
    loop {
        index += memchr(b'"', &bytes[index..])?;
        if bytes.get(index + 1) != Some(&b'"') {
            return Some(index);
        }
        index += 2;
    }
}

/// Returns the index of the quote that closes the one at `open`, where a backslash escapes the next byte (Spark).
fn find_unescaped_quote(bytes: &[u8], open: usize) -> Option<usize> {
    let mut index = open + 1;
    loop {
        index += memchr2(b'"', b'\\', bytes.get(index..)?)?;
        if bytes[index] == b'"' {
            return Some(index);
        }
        index += 2;
    }
}

/// Rewrites each `\"` in the text of a cell as `""`.
fn convert_backslash_escapes(text: &mut [u8]) {
    for index in 1..text.len() {
        if text[index] == b'"' {
            text[index - 1] = b'"';
        }
    }
}

impl QuoteValidator<'_> {
    /// Returns the length of the complete rows in `bytes`, which start with a row and end with a line terminator.
    /// Converts Spark's escapes in place. Fails if a quote could hide a row or alter a cell that is read.
    pub fn find_complete_rows(&self, bytes: &mut [u8]) -> Result<usize> {
        let Dialect { delimiter, terminator } = self.header.dialect;
        let mut cursor = 0;
        let mut row_start = 0;
        while let Some(open) = memchr(b'"', &bytes[cursor..]).map(|offset| cursor + offset) {
            row_start =
                memrchr(terminator, &bytes[cursor..open]).map_or(row_start, |offset| cursor + offset + 1);
            // A quote in the middle of a cell is an ordinary character.
            let starts_cell = open == row_start || bytes[open - 1] == delimiter;
            let end = if starts_cell { self.check_cell(bytes, row_start, open)? } else { Some(open) };
            let Some(end) = end else { return Ok(row_start) };
            cursor = end + 1;
        }
        Ok(bytes.len())
    }

    /// Returns the index of the quote that closes the one at `open`, or `None` if more input is needed.
    #[inline]
    fn check_cell(&self, bytes: &mut [u8], row_start: usize, open: usize) -> Result<Option<usize>> {
        let is_multiline =
            |bytes: &[u8], close: usize| bytes[open..close].contains(&self.header.dialect.terminator);
        let mut close = find_closing_quote(bytes, open);
        if close.is_some_and(|close| self.is_cell_end(bytes, close) && !is_multiline(bytes, close)) {
            return Ok(close);
        }
        match find_unescaped_quote(bytes, open) {
            Some(unescaped) if self.is_cell_end(bytes, unescaped) => {
                convert_backslash_escapes(&mut bytes[open + 1..unescaped]);
                close = Some(unescaped);
            }
            None if !self.is_end_of_file => return Ok(None),
            _ => {}
        }
        let message = match close {
            None if !self.is_end_of_file => return Ok(None),
            Some(close) if !is_multiline(bytes, close) => {
                if self.is_cell_end(bytes, close) || self.is_ignored_column(&bytes[row_start..=close]) {
                    return Ok(Some(close));
                }
                "text follows the closing quote of a cell".to_owned()
            }
            Some(close) if self.is_cell_end(bytes, close) => {
                if !self.encloses_rows(bytes, row_start, close) {
                    return Ok(Some(close));
                }
                let last_line = self.get_line(bytes, close);
                format!(
                    "a quote is not closed until row {last_line}, and the lines in between look like rows"
                )
            }
            _ => "a quote is not closed".to_owned(),
        };
        Err(self.create_error(bytes, open, &message))
    }

    /// Whether only padding lies between the quote at `close` and the end of its cell.
    #[inline]
    fn is_cell_end(&self, bytes: &[u8], close: usize) -> bool {
        let Dialect { delimiter, terminator } = self.header.dialect;
        let is_boundary = |byte: u8| byte == delimiter || byte == terminator;
        let next = bytes[close + 1..].iter().find(|&&byte| is_boundary(byte) || !byte.is_ascii_whitespace());
        next.is_none_or(|&byte| is_boundary(byte))
    }

    /// Whether the last cell of `row_prefix` is in a column whose text is not used.
    fn is_ignored_column(&self, row_prefix: &[u8]) -> bool {
        let mut record = ByteRecord::new();
        _ = self.header.dialect.create_reader(row_prefix).read_byte_record(&mut record);
        self.layout
            .columns
            .iter()
            .all(|column| column.index + 1 != record.len() || column.role == Role::Inspected)
    }

    /// Whether most lines of a multiline cell would be rows if its quotes were ordinary characters: they have as many
    /// cells as its first line, with numbers and leading spaces in the same columns of those that are read.
    fn encloses_rows(&self, bytes: &[u8], row_start: usize, close: usize) -> bool {
        let Dialect { delimiter, terminator } = self.header.dialect;
        let get_signature = |line: &[u8]| {
            let cells: Vec<_> = line.split(|&byte| byte == delimiter).map(String::from_utf8_lossy).collect();
            let used_columns = self.layout.columns.iter().filter(|column| column.role != Role::Inspected);
            let used_cells = used_columns.filter_map(|column| cells.get(column.index));
            (
                cells.len(),
                used_cells.map(|cell| (is_number(cell.trim()), cell.starts_with(' '))).collect::<Vec<_>>(),
            )
        };
        let end = memchr(terminator, &bytes[close..]).map_or(bytes.len(), |offset| close + offset);
        let lines = bytes[row_start..end].split(|&byte| byte == terminator);
        let mut signatures = lines.filter(|line| !line.trim_ascii().is_empty()).map(get_signature);
        let Some(first) = signatures.next().filter(|(cell_count, _)| *cell_count >= self.header.names.len())
        else {
            return false;
        };
        signatures.map(|signature| if signature == first { 1 } else { -1 }).sum::<isize>() > 0
    }

    fn get_line(&self, bytes: &[u8], index: usize) -> usize {
        self.first_line + self.header.dialect.count_lines(&bytes[..index])
    }

    fn create_error(&self, bytes: &[u8], open: usize, message: &str) -> Error {
        self.layout.create_error(self.get_line(bytes, open), message).with_help(
            "remove the quote, or quote the whole cell and double the quotes in it, as in \"6\"\" nail\"; \
             a Parquet file can hold any text",
        )
    }
}
