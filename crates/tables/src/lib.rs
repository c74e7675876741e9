//! Reading a database from a directory of CSV or Parquet files, or from a SQLite file.
//!
//! `store` and `files` locate a table. The reader of its format (`csv`, `parquet` or `sqlite`) selects the columns
//! of a `request` and sends their cells in a stream of `batch`es. `relations` and `features` add those to an
//! `assembly`, from which `database` builds the result. Ambiguous input is always an error.

mod assembly;
mod batch;
mod cell_text;
mod confusables;
mod csv;
mod database;
mod decimal_mark;
mod features;
mod files;
mod flags;
mod id_text;
mod labels;
mod notice;
mod parquet;
mod part_file;
mod placeholders;
mod relations;
mod request;
mod row_locations;
mod sqlite;
mod store;

pub use self::database::read_tables;
pub use self::labels::{Label, Split, read_labels};
pub use self::notice::Notice;
