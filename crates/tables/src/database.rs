//! Reading a whole database: each table in turn, and then the checks that span tables.

use std::path::Path;

use dhncheck_core::data::{NamedDatabase, Schema};
use dhncheck_core::error::{Error, ErrorKind, Result};
use itertools::Itertools;

use super::assembly::Assembly;
use super::confusables::check_confusable_ids;
use super::store::Store;
use crate::Notice;

/// Reads each relation and feature from its table in a directory or a SQLite file, and checks the declarations.
/// Also returns notices about the rows that were merged or dropped.
pub fn read_tables(path: &Path, schema: &Schema) -> Result<(NamedDatabase, Vec<Notice>)> {
    let store = Store::open(path, schema)?;
    let mut assembly = Assembly::new(schema);
    // Entities come first, so that the ids in other tables are checked against theirs.
    for relation in schema.relations().sorted_by_key(|&relation| !schema[relation].is_entity) {
        assembly
            .read_relation(&store, relation)
            .map_err(|error| error.with_span(schema[relation].get_source_span()))?;
    }
    for feature in schema.features() {
        assembly
            .read_feature(&store, feature)
            .map_err(|error| error.with_span(schema[feature].table.get_source_span()))?;
    }
    if assembly.names.is_empty() {
        let cause =
            if assembly.notices.is_empty() { "they have no rows" } else { "every row has an empty id" };
        let message = format!("the tables of {} have no values: {cause}", path.display());
        return Err(Error::new(ErrorKind::Data, message));
    }
    let warnings = check_confusable_ids(&assembly, matches!(store, Store::Sqlite(_)))?;
    assembly.notices.extend(warnings);
    assembly.finish()
}
