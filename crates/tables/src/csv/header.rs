//! Finding the header of a CSV file, and with it the delimiter.

use std::borrow::Cow;
use std::cmp::Reverse;

use csv::ByteRecord;
use dhncheck_core::data::columns::find_name_matches;
use dhncheck_core::error::{Error, ErrorKind, Result};
use itertools::Itertools;

use super::dialect::Dialect;
use crate::cell_text::trim_cell;
use crate::id_text::DecimalText;
use crate::part_file::PartFile;
use crate::request::ColumnRequest;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The maximum number of non-empty rows, such as a title, above the header.
const MAX_PREAMBLE_ROWS: usize = 20;

pub(super) struct Header {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The offset in the file of its first byte.
    pub offset: usize,
    /// The line and the cells of the first non-empty row below it.
    pub first_row: Option<(usize, Vec<String>)>,
}

/// A non-empty row at the start of a file.
struct Row {
    offset: usize,
    cells: Vec<String>,
    follows_empty_row: bool,
}

pub(super) fn decode_cells(record: &ByteRecord) -> impl Iterator<Item = Cow<'_, str>> {
    record.iter().map(|cell| match String::from_utf8_lossy(cell) {
        Cow::Borrowed(text) => trim_cell(text).into(),
        Cow::Owned(text) => trim_cell(&text).to_owned().into(),
    })
}

/// Whether the record has only empty cells, or is a Markdown code fence.
pub(super) fn is_empty_row(record: &ByteRecord) -> bool {
    decode_cells(record).all(|cell| cell.is_empty()) || record.len() == 1 && record[0].starts_with(b"```")
}

pub(super) fn is_number(text: &str) -> bool {
    DecimalText::parse(text).is_some()
}

/// Parses enough rows for the longest preamble, the header and one more.
fn parse_first_rows(prefix: &[u8], dialect: Dialect) -> Vec<Row> {
    let mut reader = dialect.create_reader(prefix);
    let mut record = ByteRecord::new();
    let mut rows = Vec::new();
    let mut follows_empty_row = false;
    while rows.len() < MAX_PREAMBLE_ROWS + 2 && reader.read_byte_record(&mut record).unwrap_or(false) {
        if is_empty_row(&record) {
            follows_empty_row = true;
            continue;
        }
        // The position of a record is that of the empty lines before it.
        let start = record.position().map_or(0, |position| position.byte() as usize);
        let empty_line_count = prefix[start..].iter().take_while(|&&byte| byte == dialect.terminator).count();
        rows.push(Row {
            offset: start + empty_line_count,
            cells: decode_cells(&record).map(Cow::into_owned).collect(),
            follows_empty_row: std::mem::take(&mut follows_empty_row) || empty_line_count > 0,
        });
    }
    rows
}

/// Whether `rows[index]`, which has the column name `name`, may be a data row below a header that lacks the name.
fn could_be_data(rows: &[Row], index: usize, name: &str) -> bool {
    let cells = &rows[index].cells;
    let column = find_name_matches(cells, &[name])[0];
    let has_number = |row: &Row| row.cells.get(column).is_some_and(|cell| is_number(cell));
    if rows.get(index + 1).is_some_and(has_number) {
        return false;
    }
    let is_title = |row: &Row| {
        row.cells.len() != cells.len()
            || row.cells[0].starts_with('#')
            || row.cells[0].starts_with("sep=")
            || cells.len() > 1 && row.cells[1..].iter().all(String::is_empty)
    };
    let block_start = rows[..=index].iter().rposition(|row| row.follows_empty_row).unwrap_or(0);
    !rows[block_start..index].iter().all(is_title)
}

impl Header {
    /// Finds the first row of `prefix` that, with some delimiter, names all the required columns. If there is none,
    /// returns the row that names the most.
    pub fn find(file: &PartFile, prefix: &[u8], request: &ColumnRequest) -> Result<Self> {
        let path = file.path.display();
        let terminator = if prefix.contains(&b'\n') || !prefix.contains(&b'\r') { b'\n' } else { b'\r' };
        let mut required = request.get_required_names();
        required.retain(|name| !file.partitions.iter().any(|(key, _)| key.eq_ignore_ascii_case(name)));
        let count_missing = |row: &Row| {
            required.iter().filter(|name| find_name_matches(&row.cells, &[name]).is_empty()).count()
        };

        let rows_by_dialect = DELIMITERS
            .map(|delimiter| Dialect { delimiter, terminator })
            .map(|dialect| (dialect, parse_first_rows(prefix, dialect)));
        let candidates = rows_by_dialect.iter().flat_map(|(dialect, rows)| {
            (0..rows.len().min(MAX_PREAMBLE_ROWS + 1)).map(move |index| (*dialect, rows, index))
        });
        let best = candidates.min_by_key(|&(_, rows, index)| {
            (count_missing(&rows[index]), rows[index].offset, Reverse(rows[index].cells.len()))
        });
        let Some((dialect, rows, index)) = best else {
            return Err(Error::new(ErrorKind::Data, format!("{path} is empty"))
                .with_help(format!("it needs at least the header `{}`", required.join(","))));
        };
        let row = &rows[index];
        let get_line = |row: &Row| dialect.count_lines(&prefix[..row.offset]) + 1;
        if count_missing(row) > 0 && prefix.contains(&0) {
            return Err(Error::new(ErrorKind::Data, format!("{path} is binary, not CSV")).with_help(
                "save it as UTF-8 CSV, or give it the extension of its format: .parquet, .csv.gz or .csv.zst",
            ));
        }
        // A row with two column names is the header. A single name may be an id, such as the country code `ID`.
        if let Ok(name) = required.iter().filter(|name| !is_number(name)).exactly_one()
            && count_missing(row) == 0
            && could_be_data(rows, index, name)
        {
            let message = format!(
                "{path}, row {}: `{name}` could be the header, or an id below a header with no column `{name}`",
                get_line(row)
            );
            return Err(Error::new(ErrorKind::Data, message).with_help(format!(
                "name the column `{name}` in the first row, or put an empty row below the title"
            )));
        }
        let first_row = rows.get(index + 1).map(|row| (get_line(row), row.cells.clone()));
        Ok(Self { dialect, names: row.cells.clone(), offset: row.offset, first_row })
    }
}
