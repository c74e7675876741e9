//! SQLite files, which are opened read-only. Text is not normalised, so that ids are those of the generated SQL.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use dhncheck_core::data::Declaration;
use dhncheck_core::error::{Error, ErrorKind, Result};
use itertools::Itertools;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use super::batch::{Batch, BatchSink, Column};
use super::request::{ColumnRequest, Format, Role};

pub(super) struct SqliteDatabase {
    path: PathBuf,
    connection: Connection,
}

fn push_cell(cell: ValueRef, role: Role, column: &mut Column) -> Result<(), String> {
    match cell {
        ValueRef::Null => column.cells.push(""),
        ValueRef::Integer(integer) => column.cells.push_integer(integer),
        ValueRef::Real(float) => column.push_float(float, f64::MANTISSA_DIGITS)?,
        ValueRef::Text([]) | ValueRef::Blob([]) => column.push_empty_string(),
        ValueRef::Text(text) if role == Role::Inspected => column.cells.push(&String::from_utf8_lossy(text)),
        ValueRef::Text(text) => column.cells.push(str::from_utf8(text).map_err(|_| "the text is not UTF-8")?),
        ValueRef::Blob(bytes) => column.push_bytes(bytes),
    }
    Ok(())
}

impl SqliteDatabase {
    pub fn open(path: &Path) -> Result<Self> {
        // One thread uses the connection, so it need not lock for each cell.
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        // The bundled SQLite takes a name that starts with `file:` for a URI, whatever the flags.
        let connection = Connection::open_with_flags(Path::new(".").join(path), flags)
            .and_then(|connection| {
                connection.execute_batch("BEGIN; SELECT count(*) FROM sqlite_schema").map(|()| connection)
            })
            .map_err(|cause| {
                Error::io("read", path, &cause).with_help(
                    "data is a `.facts` file, a directory of CSV or Parquet files, or a SQLite file",
                )
            })?;
        let database = Self { path: path.to_owned(), connection };
        database.check_length()?;
        Ok(database)
    }

    /// SQLite detects missing pages, but pads an incomplete last page with zeros.
    fn check_length(&self) -> Result<()> {
        let page_size = self.connection.query_one("PRAGMA page_size", [], |row| row.get::<_, u32>(0));
        let page_size = page_size.map_err(|cause| self.create_error(&cause))?;
        let length = self.path.metadata().map_err(|cause| self.create_error(&cause))?.len();
        if length.is_multiple_of(page_size.into()) {
            return Ok(());
        }
        let cause =
            format!("it is truncated: its length, {length}, is not a multiple of the page size, {page_size}");
        Err(self.create_error(&cause).with_help("copy or download the file again"))
    }

    fn create_error(&self, cause: &dyn std::fmt::Display) -> Error {
        Error::io("read", &self.path, cause)
    }

    pub fn has_table(&self, name: &str) -> Result<bool> {
        let query = "SELECT count(*) > 0 FROM sqlite_schema WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE";
        self.connection.query_one(query, [name], |row| row.get(0)).map_err(|cause| self.create_error(&cause))
    }

    pub fn read_table(
        &self,
        declaration: &Declaration,
        request: &ColumnRequest,
        sink: &mut BatchSink,
    ) -> Result<()> {
        let table = declaration.table();
        // Columns are picked here and not in SQL, where SQLite would read a misspelt quoted name as a string.
        let (query, name) = if declaration.has_query() {
            (table.to_owned(), format!("the query of `{}`", declaration.name))
        } else {
            (format!("SELECT * FROM \"{}\"", table.replace('"', "\"\"")), table.to_owned())
        };
        let mut statement = self.connection.prepare(&query).map_err(|cause| self.create_error(&cause))?;
        if !statement.readonly() {
            return Err(Error::new(ErrorKind::Data, "a source may only read the database"));
        }
        // SQLite allows any bytes in a name, and the library panics on them.
        let header =
            catch_unwind(AssertUnwindSafe(|| statement.column_names().map(String::from).collect_vec()))
                .map_err(|_| self.create_error(&"the name of a column is not UTF-8"))?;
        let path = Path::new(&name);
        let layout = match request.select_columns(path, Format::Sqlite, &header) {
            Err(_) if declaration.has_query() && header.len() == request.required.len() => {
                request.create_layout(path, Format::Sqlite, &header, &(0..header.len()).collect_vec())
            }
            layout => layout?,
        };
        let mut rows = statement.query([]).map_err(|cause| self.create_error(&cause))?;
        let mut batch = Batch::new(&layout);
        for row_number in 1.. {
            let Some(row) = rows.next().map_err(|cause| self.create_error(&cause))? else { break };
            for (selected, column) in layout.columns.iter().zip(&mut batch.columns) {
                push_cell(row.get_ref_unwrap(selected.index), selected.role, column)
                    .map_err(|message| layout.create_error(row_number, message))?;
            }
            batch.end_row(row_number, sink)?;
        }
        sink(batch)
    }
}
