//! Syntax differences between the four SQL engines.

/// The engine that SQL is written for.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::EnumString,
    strum::VariantArray,
    strum::IntoStaticStr,
    strum::EnumMessage,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Dialect {
    /// SQLite 3.35 or later, with its math and JSON functions
    #[default]
    Sqlite,
    /// DuckDB
    Duckdb,
    /// PostgreSQL
    Postgresql,
    /// Spark SQL
    Spark,
}

impl Dialect {
    /// Quotes a table or column `name`.
    pub(super) fn quote_identifier(self, name: &str) -> String {
        match self {
            Self::Spark => format!("`{}`", name.replace('`', "``")),
            _ => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    /// Quotes `text` as a string literal.
    pub(super) fn quote_string(self, text: &str) -> String {
        match self {
            Self::Spark => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")),
            _ => format!("'{}'", text.replace('\'', "''")),
        }
    }

    /// Returns SQL that casts the id in `column` to text. The float 7.0 becomes `7`.
    pub(super) fn cast_id_to_text(self, column: &str) -> String {
        let is_float = self.build_float_test(column);
        let text = self.cast_to_text(column);
        match self {
            Self::Sqlite => format!(
                "CASE WHEN {is_float} THEN CAST(CAST({column} AS INTEGER) AS TEXT) \
                 WHEN typeof({column}) = 'blob' THEN lower(hex({column})) ELSE {text} END"
            ),
            _ => format!("CASE WHEN {is_float} THEN regexp_replace({text}, '[.]0+$', '') ELSE {text} END"),
        }
    }

    /// Returns an SQL condition: `column` is a float that [`Self::cast_id_to_text`] does not format as an integer.
    /// Engines format such floats differently.
    pub(super) fn build_inexact_id_test(self, column: &str) -> String {
        let is_inexact = match self {
            Self::Sqlite => format!("{column} <> CAST({column} AS INTEGER)"),
            _ => format!(
                "regexp_replace({}, '^(0|-?[1-9][0-9]*)([.]0+)?$', '') <> ''",
                self.cast_to_text(column)
            ),
        };
        format!("CASE WHEN {} THEN {is_inexact} ELSE false END", self.build_float_test(column))
    }

    fn build_float_test(self, column: &str) -> String {
        match self {
            Self::Sqlite => format!("typeof({column}) = 'real'"),
            Self::Postgresql => {
                format!("pg_typeof({column}) IN ('numeric'::regtype, 'real'::regtype, 'float8'::regtype)")
            }
            Self::Duckdb | Self::Spark => {
                format!("lower(substr(typeof({column}), 1, 5)) IN ('float', 'doubl', 'decim')")
            }
        }
    }

    fn cast_to_text(self, column: &str) -> String {
        match self {
            // PostgreSQL's regular expressions reject a nondeterministic collation.
            Self::Postgresql => self.collate_bytes(&format!("CAST({column} AS TEXT)")),
            Self::Spark => format!("CAST({column} AS STRING)"),
            Self::Sqlite | Self::Duckdb => format!("CAST({column} AS TEXT)"),
        }
    }

    /// Wraps `text` so that it compares bytewise, whatever the collation of its column.
    pub(super) fn collate_bytes(self, text: &str) -> String {
        match self {
            Self::Sqlite => format!("(({text}) COLLATE BINARY)"),
            Self::Duckdb | Self::Postgresql => format!("(({text}) COLLATE \"C\")"),
            Self::Spark => format!("CAST(CAST({text} AS BINARY) AS STRING)"),
        }
    }

    /// Returns an SQL condition, never NULL: casting `column` to a float preserves its value. SQLite casts any text to
    /// a number.
    pub(super) fn build_number_test(self, column: &str) -> String {
        match self {
            Self::Sqlite => format!("COALESCE(CAST({column} AS NUMERIC) = {column}, false)"),
            _ => format!("CAST({column} AS {}) IS NOT NULL", self.get_float_type()),
        }
    }

    /// Returns an integer expression that raises an error containing `message`.
    pub(super) fn raise_error(self, message: &str) -> String {
        match self {
            // These engines have no error function, so `message` is passed as an invalid JSON path or integer.
            Self::Sqlite => format!("json_extract('{{}}', {message})"),
            Self::Postgresql => format!("CAST({message} AS INTEGER)"),
            Self::Duckdb => format!("error({message})"),
            Self::Spark => format!("raise_error({message})"),
        }
    }

    /// Returns the name of the float64 type.
    pub(super) fn get_float_type(self) -> &'static str {
        if self == Self::Postgresql { "DOUBLE PRECISION" } else { "DOUBLE" }
    }

    /// Returns the name of the widest integer type.
    pub(super) fn get_integer_type(self) -> &'static str {
        match self {
            // In SQLite an overflowing product becomes a float, which a cast to INTEGER would saturate.
            Self::Sqlite => "NUMERIC",
            Self::Duckdb => "HUGEINT",
            Self::Postgresql => "NUMERIC",
            Self::Spark => "DECIMAL(38, 0)",
        }
    }

    /// Returns the name of the binary maximum function if `is_max`, and otherwise that of the minimum.
    pub(super) fn get_max_or_min_function(self, is_max: bool) -> &'static str {
        match (self, is_max) {
            (Self::Sqlite, true) => "max",
            (Self::Sqlite, false) => "min",
            (_, true) => "greatest",
            (_, false) => "least",
        }
    }

    /// Returns the keyword for an inner join. SQLite has no statistics for the generated tables, and preserves the join
    /// order only for `CROSS JOIN`.
    pub(super) fn get_join_keyword(self) -> &'static str {
        if self == Self::Sqlite { "CROSS JOIN" } else { "JOIN" }
    }
}
