//! The index of a pandas data frame, where it is stored as metadata and not as a column.

use parquet::file::metadata::FileMetaData;
use serde_json::Value;

use crate::request::PARQUET_INDEX_NAME;

/// An index of evenly spaced integers. `set_index` creates one from any column that is evenly spaced.
pub(super) struct RangeIndex {
    pub name: String,
    start: i64,
    step: i64,
}

impl RangeIndex {
    pub fn find(metadata: &FileMetaData) -> Option<Self> {
        let entry = metadata.key_value_metadata()?.iter().find(|entry| entry.key == "pandas")?;
        let description: Value = serde_json::from_str(entry.value.as_ref()?).ok()?;
        let range = description["index_columns"].as_array()?.iter().find(|index| index["kind"] == "range")?;
        let (start, stop, step) =
            (range["start"].as_i64()?, range["stop"].as_i64()?, range["step"].as_i64()?);
        // A part or a filtered copy of a data frame keeps the original metadata, whose range does not match its rows.
        let length = stop.abs_diff(start).div_ceil(step.unsigned_abs().max(1));
        let name = range["name"].as_str().unwrap_or(PARQUET_INDEX_NAME).to_owned();
        (u64::try_from(metadata.num_rows()) == Ok(length)).then_some(Self { name, start, step })
    }

    /// Returns the value in the 0-based `row`.
    pub fn get_value(&self, row: usize) -> i64 {
        self.start.wrapping_add(self.step.wrapping_mul(row as i64))
    }
}
