//! Parquet files, read a column at a time.

mod pandas;
mod values;

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use dhncheck_core::data::ids::BATCH_ROWS;
use dhncheck_core::error::{Error, ErrorKind, Result};
use itertools::Itertools;
use parquet::column::reader::ColumnReader;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};

use self::pandas::RangeIndex;
use self::values::{ReadError, read_values};
use super::batch::{Batch, BatchSink, Column};
use super::part_file::PartFile;
use super::request::{ColumnRequest, Format, Layout, Role, SelectedColumn};

/// Where the cells of a column in one row group come from.
enum ColumnSource<'a> {
    Stored(Box<ColumnReader>, ColumnDescPtr),
    Index(&'a RangeIndex),
    Constant(&'a str),
}

impl ColumnSource<'_> {
    /// Pushes the cells of the 1-based `rows`, which follow those of the previous call.
    fn read_cells(&mut self, rows: &[usize], column: &mut Column) -> Result<(), ReadError> {
        match self {
            // The library panics on some damaged pages.
            Self::Stored(reader, descriptor) => {
                catch_unwind(AssertUnwindSafe(|| read_values(reader, descriptor, rows.len(), column)))
                    .unwrap_or_else(|_| Err(ParquetError::General("the file is damaged".into()).into()))
            }
            Self::Index(index) => {
                for row in rows {
                    column.cells.push_integer(index.get_value(row - 1));
                }
                Ok(())
            }
            Self::Constant(text) => {
                rows.iter().try_for_each(|_| column.push_text(text)).map_err(ReadError::Cell)
            }
        }
    }
}

pub(super) fn read_file(file: &PartFile, request: &ColumnRequest, sink: &mut BatchSink) -> Result<()> {
    let path = &file.path;
    let to_error = |cause: ParquetError| Error::io("read", path, &cause);
    let input = File::open(path).map_err(|cause| Error::io("read", path, &cause))?;
    let reader = SerializedFileReader::new(input).map_err(to_error)?;
    let metadata = reader.metadata().file_metadata();
    let schema = metadata.schema_descr();
    let mut names =
        schema.root_schema().get_fields().iter().map(|field| field.name().to_owned()).collect_vec();
    let stored_count = names.len();
    let index = RangeIndex::find(metadata).filter(|index| !names.contains(&index.name));
    names.extend(index.iter().map(|index| index.name.clone()));
    let layout = request.select_columns(path, Format::Parquet, &file.append_partition_keys(&names))?;
    let stored = layout.columns.iter().filter(|column| column.index < stored_count);
    if let Some(nested) = stored
        .filter(|column| column.role != Role::Inspected)
        .find(|column| find_leaf(schema, column).is_none())
    {
        let message = format!(
            "{}, column `{}`: expected an id or a number, found a list or a record",
            path.display(),
            nested.name
        );
        return Err(Error::new(ErrorKind::Data, message));
    }

    let mut next_row = 1;
    for group_index in 0..reader.num_row_groups() {
        let group = reader.get_row_group(group_index).map_err(to_error)?;
        let open_source = |column: &SelectedColumn| {
            Ok(match (find_leaf(schema, column), &index) {
                (Some(leaf), _) => {
                    ColumnSource::Stored(Box::new(group.get_column_reader(leaf)?), schema.column(leaf))
                }
                _ if column.index >= names.len() => {
                    ColumnSource::Constant(&file.partitions[column.index - names.len()].1)
                }
                (_, Some(index)) if column.index == stored_count => ColumnSource::Index(index),
                _ => ColumnSource::Constant(""),
            })
        };
        let mut sources: Vec<_> = layout.columns.iter().map(open_source).try_collect().map_err(to_error)?;
        let row_count =
            usize::try_from(group.metadata().num_rows()).map_err(|cause| Error::io("read", path, &cause))?;
        let end_row = row_count.saturating_add(next_row);
        for start in (next_row..end_row).step_by(BATCH_ROWS) {
            sink(read_batch(&layout, &mut sources, start..end_row.min(start + BATCH_ROWS))?)?;
        }
        next_row = end_row;
    }
    if i64::try_from(next_row - 1) != Ok(metadata.num_rows()) {
        let cause = format!(
            "its row groups have {} rows, but its metadata declares {}",
            next_row - 1,
            metadata.num_rows()
        );
        return Err(Error::io("read", path, &cause));
    }
    Ok(())
}

fn read_batch(
    layout: &Arc<Layout>,
    sources: &mut [ColumnSource],
    rows: std::ops::Range<usize>,
) -> Result<Batch> {
    let mut batch = Batch::new(layout);
    batch.rows.extend(rows.clone());
    for (source, column) in sources.iter_mut().zip(&mut batch.columns) {
        source.read_cells(&batch.rows, column).map_err(|error| match error {
            ReadError::File(cause) => Error::io("read", &layout.path, &cause),
            ReadError::Cell(message) => layout.create_error(rows.start + column.cells.len(), message),
        })?;
        if column.cells.len() != rows.len() {
            let cause = format!(
                "its columns differ in length: expected {} cells from row {}, found {}",
                rows.len(),
                rows.start,
                column.cells.len()
            );
            return Err(Error::io("read", &layout.path, &cause));
        }
    }
    Ok(batch)
}

/// Returns the index of `column` among the leaves of the schema, if it is stored and is neither a list nor a record.
fn find_leaf(schema: &SchemaDescriptor, column: &SelectedColumn) -> Option<usize> {
    let field = schema.root_schema().get_fields().get(column.index)?;
    let leaf = (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == column.index)?;
    (field.is_primitive() && schema.column(leaf).max_rep_level() == 0).then_some(leaf)
}
