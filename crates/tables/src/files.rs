//! Tables in files: one CSV or Parquet file, or a directory of part files as Spark, DuckDB and PyArrow write it.

use std::borrow::Cow;
use std::path::Path;

use dhncheck_core::error::{Error, ErrorKind, Result};
use walkdir::WalkDir;

use super::batch::BatchSink;
use super::part_file::{Compression, FileType, PartFile, parse_partitions};
use super::request::ColumnRequest;
use super::{csv, parquet};

pub(super) const SUPPORTED_FORMATS: &str =
    "a table is a .csv, .tsv or .parquet file, a .csv.gz or .csv.zst file, or a directory of those";

pub(super) fn get_file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

pub(super) fn create_format_error(path: &Path) -> Error {
    Error::new(ErrorKind::Data, format!("{} is not in a supported format", path.display()))
        .with_help(SUPPORTED_FORMATS)
}

/// The files of one table, in the order of their paths.
pub struct FileTable(Vec<PartFile>);

impl FileTable {
    /// Opens the file or directory that the user named. A file with an unknown extension is CSV.
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Self::open_directory(path);
        }
        let file_type = FileType::parse_file_name(&get_file_name(path)).map(|(_, file_type)| file_type);
        let file_type = file_type.unwrap_or(FileType::Csv(Compression::None));
        Ok(Self(vec![PartFile { path: path.into(), file_type, partitions: Vec::new(), may_be_empty: false }]))
    }

    fn open_directory(directory: &Path) -> Result<Self> {
        let create_error =
            |cause: &str| Error::new(ErrorKind::Data, format!("{} {cause}", directory.display()));
        if directory.join("_delta_log").exists() || directory.join(".hoodie").exists() {
            return Err(create_error("is a Delta Lake or Hudi table, whose files include deleted rows")
                .with_help("export its current version as Parquet"));
        }
        let is_complete = directory.join("_SUCCESS").exists();
        if directory.join("_temporary").exists() {
            return Err(create_error("contains `_temporary`, so the job that writes it has not finished")
                .with_help("wait for the job, or run it again"));
        }
        let is_metadata = |name: &str| name.starts_with('.') || name.starts_with('_') && !name.contains('=');
        let entries = WalkDir::new(directory).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
        let mut parts = Vec::new();
        for entry in entries.filter_entry(|entry| !is_metadata(&get_file_name(entry.path()))) {
            let path = entry.map_err(|cause| Error::io("read", directory, &cause))?.into_path();
            if !path.is_dir() {
                let (_, file_type) = FileType::parse_file_name(&get_file_name(&path))
                    .ok_or_else(|| create_format_error(&path))?;
                let partitions = parse_partitions(path.strip_prefix(directory).unwrap_or(&path));
                parts.push(PartFile { path, file_type, partitions, may_be_empty: true });
            }
        }
        if !is_complete && parts.iter().all(|part| part.path.metadata().is_ok_and(|file| file.len() == 0)) {
            return Err(create_error("has no part files with a header").with_help(SUPPORTED_FORMATS));
        }
        Ok(Self(parts))
    }

    /// Sends the requested columns of every row to `sink`.
    pub fn read(&self, request: &ColumnRequest, sink: &mut BatchSink) -> Result<()> {
        self.0.iter().try_for_each(|file| match file.file_type {
            FileType::Csv(compression) => csv::read_file(file, compression, request, sink),
            FileType::Parquet => parquet::read_file(file, request, sink),
        })
    }
}
