//! Locating the table of a relation or feature.

use std::path::{Path, PathBuf};

use dhncheck_core::data::columns::find_name_matches;
use dhncheck_core::data::{Declaration, Schema};
use dhncheck_core::error::{Error, ErrorKind, Result};
use itertools::Itertools;

use super::batch::BatchSink;
use super::files::{FileTable, SUPPORTED_FORMATS, create_format_error, get_file_name};
use super::part_file::{FileType, strip_extension};
use super::request::ColumnRequest;
use super::sqlite::SqliteDatabase;

/// Files that may share the name of an entity without being its table: models, code, documents and images.
const NON_TABLE_EXTENSIONS: [&str; 14] =
    ["dhn", "facts", "safetensors", "toml", "sql", "py", "ipynb", "r", "rs", "sh", "md", "pdf", "png", "svg"];

/// A directory of table files, or a SQLite file.
pub(super) enum Store {
    Directory {
        path: PathBuf,
        entries: Vec<PathBuf>,
        /// The names of the tables of all declarations.
        declared_tables: Vec<String>,
    },
    Sqlite(SqliteDatabase),
}

pub(super) enum Table<'a> {
    Files(FileTable),
    Sqlite(&'a SqliteDatabase, &'a Declaration),
}

impl Table<'_> {
    /// Sends the requested columns of every row to `sink`.
    pub fn read(&self, request: &ColumnRequest, sink: &mut BatchSink) -> Result<()> {
        match self {
            Self::Files(files) => files.read(request, sink),
            Self::Sqlite(database, declaration) => database.read_table(declaration, request, sink),
        }
    }
}

impl Store {
    pub fn open(path: &Path, schema: &Schema) -> Result<Self> {
        if !path.is_dir() {
            return SqliteDatabase::open(path).map(Self::Sqlite);
        }
        let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<_> = entries.map_err(|cause| Error::io("read", path, &cause))?;
        entries.sort();
        let relations = schema.relations().map(|relation| &schema[relation]);
        let declarations = relations.chain(schema.features().map(|feature| &schema[feature].table));
        let declared_tables = declarations.map(|declaration| declaration.table().to_owned()).collect();
        Ok(Self::Directory { path: path.to_owned(), entries, declared_tables })
    }

    /// Returns `None` only if nothing in the store could be the table of `declaration`.
    pub fn find_table<'a>(&'a self, declaration: &'a Declaration) -> Result<Option<Table<'a>>> {
        match self {
            Self::Sqlite(database) => {
                let exists = declaration.has_query() || database.has_table(declaration.table())?;
                Ok(exists.then_some(Table::Sqlite(database, declaration)))
            }
            Self::Directory { .. } if declaration.has_query() => {
                Err(Error::new(ErrorKind::Data, "a SELECT needs a SQLite file, and this is a directory"))
            }
            Self::Directory { entries, declared_tables, .. } => {
                let path = find_entry(entries, declaration.table(), declared_tables)?;
                path.map(|path| FileTable::open(path).map(Table::Files)).transpose()
            }
        }
    }

    pub fn create_missing_table_error(&self, declaration: &Declaration) -> Error {
        let table = declaration.table();
        let message = match self {
            Self::Directory { path, .. } => {
                format!("{} has no {table}.csv or {table}.parquet", path.display())
            }
            Self::Sqlite(_) => format!("the database has no table `{table}`"),
        };
        Error::new(ErrorKind::Data, message)
            .with_help("name its table, as in `from \"Table\"(Column)`; a relation with no facts needs a table with no rows")
    }
}

/// Finds the file or directory whose name is `table`, with or without the extensions of a supported format.
fn find_entry<'a>(
    entries: &'a [PathBuf],
    table: &str,
    declared_tables: &[String],
) -> Result<Option<&'a PathBuf>> {
    let get_table_name = |path: &PathBuf| {
        let name = get_file_name(path);
        match FileType::parse_file_name(&name) {
            _ if name.eq_ignore_ascii_case(table) && path.extension().is_some() => name.to_string(),
            Some((stem, _)) => stem.to_owned(),
            None if path.is_dir() => name.to_string(),
            None => String::new(),
        }
    };
    let names = entries.iter().map(get_table_name).collect_vec();
    match find_name_matches(&names, &[table])[..] {
        [] => {
            let is_other_table = |path: &Path, name: &str| {
                !find_name_matches(declared_tables, &[name, &get_file_name(path)]).is_empty()
                    && !get_file_name(path).eq_ignore_ascii_case(table)
            };
            let mut candidates =
                entries.iter().zip(&names).filter(|(path, name)| !is_other_table(path, name));
            candidates.try_for_each(|(path, _)| reject_near_match(path, table)).map(|()| None)
        }
        [index] => Ok(Some(&entries[index])),
        ref indices => {
            let names = indices.iter().map(|&index| get_file_name(&entries[index])).join(" and ");
            Err(Error::new(ErrorKind::Data, format!("{names} could each hold `{table}`")).with_help(
                "keep one, or name one with `from`; the parts of a table go in a directory of its name",
            ))
        }
    }
}

/// Fails if `path` looks like `table` in an unsupported format, as `Account.xlsx` does, or like a numbered part or copy
/// of it, as `Account_1.csv` does.
fn reject_near_match(path: &Path, table: &str) -> Result<()> {
    let name = get_file_name(path).to_lowercase();
    let Some(suffix) = name.strip_prefix(&table.to_lowercase()) else { return Ok(()) };
    let is_part_number = |infix: &str| {
        infix.starts_with(['_', '-', '.', ' ']) && !infix.replace("part", "").contains(char::is_alphabetic)
    };
    match FileType::parse_file_name(suffix) {
        Some((infix, _)) if is_part_number(infix) => Err(Error::new(
            ErrorKind::Data,
            format!("{} could hold `{table}`, or a part of it", path.display()),
        )
        .with_help(format!("move it and any other parts into a directory `{table}`; {SUPPORTED_FORMATS}"))),
        None if (suffix.is_empty() || suffix.starts_with('.'))
            && strip_extension(suffix, &NON_TABLE_EXTENSIONS).is_none() =>
        {
            Err(create_format_error(path))
        }
        _ => Ok(()),
    }
}
