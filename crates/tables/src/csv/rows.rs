//! Parsing the rows of a chunk into batches.

use std::sync::Arc;

use csv::ByteRecord;
use dhncheck_core::data::ids::parse_small_id;
use dhncheck_core::error::{Error, Result};
use itertools::Itertools;

use super::chunks::Chunk;
use super::header::{Header, decode_cells, is_empty_row, is_number};
use crate::batch::{Batch, BatchSink, Column};
use crate::cell_text::{is_missing_marker, is_total_label, trim_cell};
use crate::part_file::PartFile;
use crate::placeholders::create_summary_error;
use crate::request::{ColumnRequest, Format, Layout, Role, SelectedColumn};

pub(super) struct RowParser<'a> {
    pub layout: Arc<Layout>,
    file: &'a PartFile,
    header: &'a Header,
    /// The number of cells in every row.
    width: usize,
}

pub(super) struct ParsedChunk {
    pub batches: Vec<Batch>,
    /// The last data row, if there is one, or the error that ended the parse.
    pub last_row: Result<Option<Row>>,
}

#[derive(Default)]
pub(super) struct Row {
    line: usize,
    record: ByteRecord,
}

impl<'a> RowParser<'a> {
    pub fn new(file: &'a PartFile, header: &'a Header, request: &ColumnRequest) -> Result<Self> {
        let format = Format::Csv { delimiter: (header.names.len() > 1).then_some(header.dialect.delimiter) };
        let layout =
            request.select_columns(&file.path, format, &file.append_partition_keys(&header.names))?;
        // The header alone, or else every row, may end with extra delimiters.
        let named_width = header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let first_width = header.first_row.as_ref().map(|(_, cells)| cells).filter(|cells| {
            cells.len() >= named_width && cells.iter().skip(header.names.len()).all(String::is_empty)
        });
        Ok(Self { layout, file, header, width: first_width.map_or(header.names.len(), Vec::len) })
    }

    pub fn parse_chunk(&self, chunk: &Chunk) -> ParsedChunk {
        let mut batches = Vec::new();
        let last_row = self.send_rows(chunk, &mut |batch| {
            batches.push(batch);
            Ok(())
        });
        ParsedChunk { batches, last_row }
    }

    fn send_rows(&self, chunk: &Chunk, sink: &mut BatchSink) -> Result<Option<Row>> {
        let dialect = self.header.dialect;
        let has_quotes = chunk.bytes.contains(&b'"');
        let mut reader = dialect.create_reader(&chunk.bytes);
        let mut batch = Batch::new(&self.layout);
        let mut row = Row::default();
        let mut last_row = Row::default();
        let mut offset = 0;
        let mut next_line = chunk.first_line;
        while reader
            .read_byte_record(&mut row.record)
            .map_err(|cause| Error::io("read", &self.file.path, &cause))?
        {
            let is_header = chunk.starts_with_header && offset == 0;
            // The source of a record includes the empty lines before it.
            let source = &chunk.bytes[offset..reader.position().byte() as usize];
            offset += source.len();
            row.line = next_line + source.iter().take_while(|&&byte| byte == dialect.terminator).count();
            next_line = if has_quotes { next_line + dialect.count_lines(source) } else { row.line + 1 };
            if is_header || !self.is_data_row(&row)? {
                continue;
            }
            for (selected, column) in self.layout.columns.iter().zip(&mut batch.columns) {
                self.push_cell(&row.record, source, selected, column)
                    .map_err(|message| self.layout.create_error(row.line, message))?;
            }
            batch.end_row(row.line, sink)?;
            std::mem::swap(&mut row, &mut last_row);
        }
        sink(batch)?;
        Ok((last_row.line > 0).then_some(last_row))
    }

    #[inline]
    fn push_cell(
        &self,
        record: &ByteRecord,
        source: &[u8],
        selected: &SelectedColumn,
        column: &mut Column,
    ) -> Result<(), String> {
        if let Some(partition) = selected.index.checked_sub(self.header.names.len()) {
            return column.push_text(&self.file.partitions[partition].1);
        }
        let bytes = record.get(selected.index).unwrap_or_default();
        // Most ids are small numbers, which need no decoding.
        if let Some(number) = parse_small_id(bytes.trim_ascii_end()) {
            column.cells.push_integer(number.into());
            return Ok(());
        }
        if selected.role == Role::Inspected {
            return column.push_text(&String::from_utf8_lossy(bytes));
        }
        let cell = str::from_utf8(bytes).map_err(|_| "the text is not UTF-8; save the file as UTF-8")?;
        let is_graphic = cell.bytes().all(|byte| byte.is_ascii_graphic());
        let text = if is_graphic { cell } else { trim_cell(cell) };
        if !is_graphic && text.contains(['\n', '\r']) {
            return Err(format!("the cell in column `{}` contains a line break", selected.name));
        }
        match selected.role {
            Role::Text => column.push_text(cell.trim_end_matches('\r')),
            Role::Id if is_missing_marker(text) && !contains_quoted(source, text) => {
                column.push_missing_marker(text);
                Ok(())
            }
            _ => column.push_text(text),
        }
    }

    /// Returns false for an empty row or a repeated header. Fails if the row's cells may be in the wrong columns.
    #[inline]
    fn is_data_row(&self, Row { line, record }: &Row) -> Result<bool> {
        let first_cell = record.get(0).unwrap_or_default().trim_ascii_end();
        let names = &self.header.names;
        let may_be_empty_or_header = !first_cell.first().is_some_and(u8::is_ascii_alphanumeric)
            || names.iter().any(|name| first_cell.eq_ignore_ascii_case(name.as_bytes()));
        if may_be_empty_or_header && (is_empty_row(record) || self.is_repeated_header(*line, record)?) {
            return Ok(false);
        }
        let has_extra_cells = || {
            record.len() > names.len() && decode_cells(record).skip(names.len()).any(|cell| !cell.is_empty())
        };
        if record.len() == self.width && !has_extra_cells() {
            return Ok(true);
        }
        let expected = match &self.header.first_row {
            Some((first_line, _)) if self.width != names.len() && !has_extra_cells() => {
                format!("row {first_line} has {} cells", self.width)
            }
            _ => format!("the header has {} cells", names.len()),
        };
        Err(self
            .layout
            .create_error(*line, format!("{expected}, but this row has {}", record.len()))
            .with_help(
                "give every row one cell for each column, and quote a cell that contains the delimiter",
            ))
    }

    fn is_repeated_header(&self, line: usize, record: &ByteRecord) -> Result<bool> {
        let names = &self.header.names;
        if let [name] = &names[..] {
            if !decode_cells(record).eq([name.as_str()]) {
                return Ok(false);
            }
            let has_numeric_ids =
                self.header.first_row.as_ref().is_some_and(|(_, cells)| is_number(&cells[0]));
            return if has_numeric_ids {
                Ok(true)
            } else {
                Err(self
                    .layout
                    .create_error(line, format!("`{name}` could be an id or a repeated header"))
                    .with_help("remove the row or, if it is an id, write the header in another letter case"))
            };
        }
        let is_same = |(cell, name): (std::borrow::Cow<str>, &String)| cell.eq_ignore_ascii_case(name);
        if record.len() >= names.len() && decode_cells(record).zip(names).all(is_same) {
            return Ok(true);
        }
        let used_columns = self.layout.columns.iter().filter(|column| column.role != Role::Inspected);
        let mut column_names =
            used_columns.map(|column| &column.name).filter(|name| !name.is_empty() && !is_number(name));
        if column_names.clone().count() > 1
            && column_names.all(|name| decode_cells(record).any(|cell| cell.eq_ignore_ascii_case(name)))
        {
            let message = format!("a second header has other columns: {}", decode_cells(record).join(", "));
            return Err(self
                .layout
                .create_error(line, message)
                .with_help("put each part in its own file, in one directory"));
        }
        Ok(false)
    }

    /// Fails if the last row of the file has a label such as `Total` in a column that holds no ids.
    pub fn check_last_row(&self, Row { line, record }: &Row) -> Result<()> {
        let is_id =
            |index| self.layout.columns.iter().any(|column| column.index == index && column.role == Role::Id);
        match decode_cells(record).find_position(|cell| !cell.is_empty()) {
            Some((index, label)) if !is_id(index) && is_total_label(&label) => {
                Err(create_summary_error(&self.layout, *line, &label))
            }
            _ => Ok(()),
        }
    }
}

fn contains_quoted(source: &[u8], text: &str) -> bool {
    source.split(|&byte| byte == b'"').skip(1).step_by(2).any(|quoted| quoted == text.as_bytes())
}
