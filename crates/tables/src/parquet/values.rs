//! Converting the values of each Parquet type to cells.

use chrono::DateTime;
use itertools::Itertools;
use parquet::basic::{ConvertedType, LogicalType};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::ParquetError;
use parquet::record::Field;
use parquet::schema::types::ColumnDescPtr;

use crate::batch::Column;

pub(super) enum ReadError {
    File(ParquetError),
    /// The message about the cell after the last one that was pushed.
    Cell(String),
}

impl From<ParquetError> for ReadError {
    fn from(cause: ParquetError) -> Self {
        Self::File(cause)
    }
}

type Result<T = ()> = std::result::Result<T, ReadError>;

/// Pushes the next `row_count` values of `reader` to `column`.
pub(super) fn read_values(
    reader: &mut ColumnReader,
    descriptor: &ColumnDescPtr,
    row_count: usize,
    column: &mut Column,
) -> Result {
    let (converted_type, logical_type) = (descriptor.converted_type(), descriptor.logical_type_ref());
    let is_integer =
        matches!(converted_type, ConvertedType::NONE | ConvertedType::INT_32 | ConvertedType::INT_64);
    // Milliseconds and microseconds have a converted type.
    let is_nanoseconds = is_integer && matches!(logical_type, Some(LogicalType::Timestamp { .. }));
    let appender = ColumnAppender { row_count, column };
    match reader {
        ColumnReader::Int64ColumnReader(reader) if is_nanoseconds => {
            appender.append_values(reader, |&count, column| {
                push_text(DateTime::from_timestamp_nanos(count).naive_utc().to_string().as_bytes(), column)
            })
        }
        ColumnReader::Int32ColumnReader(reader) if is_integer => {
            appender.append_values(reader, |&integer, column| push_integer(integer.into(), column))
        }
        ColumnReader::Int64ColumnReader(reader) if is_integer => {
            appender.append_values(reader, |&integer, column| push_integer(integer, column))
        }
        ColumnReader::Int32ColumnReader(reader) => appender.append_values(reader, |&integer, column| {
            push_field(Field::convert_int32(descriptor, integer), column)
        }),
        ColumnReader::Int64ColumnReader(reader) => appender.append_values(reader, |&integer, column| {
            push_field(Field::convert_int64(descriptor, integer), column)
        }),
        // Spark stores microseconds in these, and the library's conversion keeps only milliseconds.
        ColumnReader::Int96ColumnReader(reader) => appender.append_values(reader, |instant, column| {
            push_field(Field::TimestampMicros(instant.to_micros()), column)
        }),
        ColumnReader::FloatColumnReader(reader) => appender
            .append_values(reader, |&float, column| push_float(float.into(), f32::MANTISSA_DIGITS, column)),
        ColumnReader::DoubleColumnReader(reader) => {
            appender.append_values(reader, |&float, column| push_float(float, f64::MANTISSA_DIGITS, column))
        }
        ColumnReader::BoolColumnReader(reader) => appender.append_values(reader, |&boolean, column| {
            push_text(if boolean { b"true" } else { b"false" }, column)
        }),
        ColumnReader::ByteArrayColumnReader(reader) if converted_type != ConvertedType::DECIMAL => {
            appender.append_values(reader, |bytes, column| push_text(bytes.data(), column))
        }
        ColumnReader::ByteArrayColumnReader(reader) => appender.append_values(reader, |bytes, column| {
            push_field(Field::convert_byte_array(descriptor, bytes.clone())?, column)
        }),
        ColumnReader::FixedLenByteArrayColumnReader(reader) if logical_type == Some(&LogicalType::Uuid) => {
            appender
                .append_values(reader, |uuid, column| push_text(format_uuid(uuid.data()).as_bytes(), column))
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => appender
            .append_values(reader, |bytes, column| {
                push_field(Field::convert_byte_array(descriptor, (**bytes).clone())?, column)
            }),
    }
}

/// A column and the number of cells to push to it.
struct ColumnAppender<'a> {
    row_count: usize,
    column: &'a mut Column,
}

impl ColumnAppender<'_> {
    fn append_values<T: DataType>(
        self,
        reader: &mut ColumnReaderImpl<T>,
        push_value: impl Fn(&T::T, &mut Column) -> Result,
    ) -> Result {
        let mut definition_levels = Vec::new();
        let mut values = Vec::new();
        let (row_count, ..) =
            reader.read_records(self.row_count, Some(&mut definition_levels), None, &mut values)?;
        // A null has level 0 and no value. A column that cannot have nulls has no levels.
        let mut values = values.iter();
        for row in 0..row_count {
            match (definition_levels.get(row) != Some(&0)).then(|| values.next()).flatten() {
                Some(value) => push_value(value, self.column)?,
                None => self.column.cells.push(""),
            }
        }
        Ok(())
    }
}

#[inline]
fn push_integer(integer: i64, column: &mut Column) -> Result {
    column.cells.push_integer(integer);
    Ok(())
}

fn push_float(float: f64, precision: u32, column: &mut Column) -> Result {
    column.push_float(float, precision).map_err(ReadError::Cell)
}

fn push_text(bytes: &[u8], column: &mut Column) -> Result {
    match str::from_utf8(bytes) {
        Ok("") => column.push_empty_string(),
        Ok(text) => column.push_text(text).map_err(ReadError::Cell)?,
        Err(_) => column.push_bytes(bytes),
    }
    Ok(())
}

/// Pushes a value of a rarer type, such as a decimal or a date, as the library prints it.
fn push_field(field: Field, column: &mut Column) -> Result {
    match field {
        Field::Bytes(bytes) => push_text(bytes.data(), column),
        Field::Float16(float) => push_float(float.into(), half::f16::MANTISSA_DIGITS, column),
        // A decimal always prints with a point, and `7.00` is the id 7.
        Field::Decimal(_) => {
            push_text(field.to_string().trim_end_matches('0').trim_end_matches('.').as_bytes(), column)
        }
        _ => push_text(field.to_string().as_bytes(), column),
    }
}

fn format_uuid(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| format!("{:02x}", bytes[group].iter().format(""))).join("-")
}
