//! Column types, grouped so that `=` within a group is the identity of values on SQLite, DuckDB and PostgreSQL.

use std::fmt;

use itertools::Itertools;
use sqlparser::ast::DataType;

const INTEGER_TYPES: &str = "INT INTEGER TINYINT SMALLINT MEDIUMINT BIGINT HUGEINT INT1 INT2 INT4 INT8 INT16 INT32 INT64 \
    INT128 UTINYINT USMALLINT UINTEGER UBIGINT UINT8 UINT16 UINT32 UINT64 SERIAL SMALLSERIAL BIGSERIAL SERIAL2 SERIAL4 \
    SERIAL8 UNSIGNED_BIG_INT";
const TEXT_TYPES: &str = "TEXT TINYTEXT MEDIUMTEXT LONGTEXT NTEXT CLOB VARCHAR VARCHAR2 NVARCHAR NVARCHAR2 CHAR_VARYING \
    CHARACTER_VARYING VARYING_CHARACTER CHARACTER_LARGE_OBJECT CHAR_LARGE_OBJECT";
const PADDED_TEXT_TYPES: &str = "CHAR CHARACTER NCHAR BPCHAR NATIVE_CHARACTER";
/// On SQLite `STRING` and `UUID` have numeric affinity. DuckDB compares `UHUGEINT` with `HUGEINT` in floats.
const OTHER_ID_TYPES: &str = "STRING UUID UHUGEINT";
const OTHER_EXACT_TYPES: &str = "NUMERIC DECIMAL DATE DATETIME TIME TIMESTAMP TIMESTAMPTZ TIMESTAMP_WITH_TIME_ZONE \
    TIMESTAMP_WITHOUT_TIME_ZONE BLOB BYTEA";

/// Two columns may be compared only if their types are equal, and not [`ColumnType::Unsupported`].
#[derive(Clone, PartialEq, Eq)]
pub(super) enum ColumnType {
    /// A type that can hold ids, with the name of its group.
    Id(String),
    /// No type. SQLite converts its values to the type of whichever column they are compared with.
    Untyped,
    /// A type that is read only in a column that a `.dhn` file declares.
    Exact(String),
    /// Different values may be equal (`CITEXT`, floats), there are few values (`BOOLEAN`), or the type is unknown.
    Unsupported(String),
}

impl ColumnType {
    pub fn new(data_type: &DataType) -> Self {
        let type_text = data_type.to_string().to_uppercase();
        let without_length = match (type_text.split_once('('), type_text.rsplit_once(')')) {
            (Some((before, _)), Some((_, after))) => format!("{before} {after}"),
            _ => type_text.clone(),
        };
        let name = without_length.split_whitespace().join("_");
        let is_in = |names: &str| names.split_whitespace().contains(&name.trim_end_matches("_UNSIGNED"));
        match name.as_str() {
            "" => Self::Untyped,
            _ if is_in(INTEGER_TYPES) => Self::Id("INTEGER".into()),
            _ if is_in(TEXT_TYPES) => Self::Id("TEXT".into()),
            // PostgreSQL ignores trailing spaces in a comparison with one of these.
            _ if is_in(PADDED_TEXT_TYPES) => Self::Id("CHAR".into()),
            _ if is_in(OTHER_ID_TYPES) => Self::Id(name),
            _ if is_in(OTHER_EXACT_TYPES) => Self::Exact(type_text),
            _ => Self::Unsupported(type_text),
        }
    }

    pub fn is_id(&self) -> bool {
        matches!(self, Self::Id(_) | Self::Untyped)
    }

    pub fn is_supported(&self) -> bool {
        !matches!(self, Self::Unsupported(_))
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(name) | Self::Exact(name) | Self::Unsupported(name) => f.write_str(name),
            Self::Untyped => f.write_str("(none)"),
        }
    }
}
