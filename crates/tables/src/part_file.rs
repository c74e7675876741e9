//! One file of a table: its format, which its name gives, and its Hive partition columns.

use std::path::{Path, PathBuf};

use dhncheck_core::data::columns::find_name_matches;
use itertools::Itertools;
use percent_encoding::percent_decode_str;

#[derive(Clone, Copy)]
pub(super) enum Compression {
    None,
    Gzip,
    Zstd,
}

#[derive(Clone, Copy)]
pub(super) enum FileType {
    Csv(Compression),
    Parquet,
}

impl FileType {
    /// Splits a file name into the name of the table and the type, if its extensions are those of a supported one.
    pub fn parse_file_name(name: &str) -> Option<(&str, Self)> {
        let (stem, compression) = match strip_extension(name, &["gz", "gzip"]) {
            Some(stem) => (stem, Compression::Gzip),
            None => strip_extension(name, &["zst", "zstd"])
                .map_or((name, Compression::None), |stem| (stem, Compression::Zstd)),
        };
        if let Some(stem) = strip_extension(stem, &["csv", "tsv", "tab", "psv", "txt"]) {
            return Some((stem, Self::Csv(compression)));
        }
        // In `t.snappy.parquet` and `t.parquet.gzip`, the codec is that of the pages inside the file.
        let stem = strip_extension(stem, &["parquet", "parq", "pq"])?;
        Some((
            strip_extension(stem, &["snappy", "gz", "gzip", "zstd", "lz4", "br"]).unwrap_or(stem),
            Self::Parquet,
        ))
    }
}

pub(super) fn strip_extension<'a>(name: &'a str, extensions: &[&str]) -> Option<&'a str> {
    let (stem, extension) = name.rsplit_once('.')?;
    extensions.iter().any(|expected| extension.eq_ignore_ascii_case(expected)).then_some(stem)
}

/// A file with some or all of a table's rows.
pub(super) struct PartFile {
    pub path: PathBuf,
    pub file_type: FileType,
    /// The key and value of each `key=value` directory that it is in. They are constant columns (Hive partitioning).
    pub partitions: Vec<(String, String)>,
    /// Whether it may have no header, as the file of an empty Spark partition has none.
    pub may_be_empty: bool,
}

impl PartFile {
    /// Returns the names of the stored columns, followed by those of the partition columns.
    pub fn append_partition_keys(&self, stored: &[String]) -> Vec<String> {
        // A key that is also a stored column keeps its index, with the suffix `=` so that no request matches it.
        let get_name = |(key, _): &(String, String)| match find_name_matches(stored, &[key])[..] {
            [] => key.clone(),
            _ => format!("{key}="),
        };
        stored.iter().cloned().chain(self.partitions.iter().map(get_name)).collect()
    }
}

/// Parses the `key=value` directories in the path of a part file. A NULL value becomes the empty text.
pub(super) fn parse_partitions(relative_path: &Path) -> Vec<(String, String)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let directories = relative_path.iter().dropping_back(1);
    let pairs = directories.filter_map(|name| name.to_str()?.split_once('='));
    let is_null = |value| matches!(value, "__HIVE_DEFAULT_PARTITION__" | "NULL");
    pairs.map(|(key, value)| (decode(key), decode(if is_null(value) { "" } else { value }))).collect()
}
