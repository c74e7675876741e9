//! Writes a witness as an SQLite script.

use dhncheck_core::data::{Declaration, ElementId, NamedDatabase, Schema};
use dhncheck_frontend::sql::Catalogue;
use itertools::Itertools;

use super::Dialect;

/// The first line of a witness.
const WITNESS_HEADER: &str = "-- A witness written by dhncheck.";

/// Ids are positive integers, which are valid in a column of any type.
fn format_id(value: ElementId) -> String {
    (value + 1).to_string()
}

pub fn to_inserts(data: &NamedDatabase, schema: &Schema, catalogue: &Catalogue) -> String {
    let mut lines = vec![WITNESS_HEADER.to_owned()];
    lines.extend(data.root.map(|root| format!("-- root: {}", format_id(root))));
    let active = data.facts().compute_active_domain();
    for value in data.database.values() {
        let suffix = if active[value as usize] { "" } else { ", which is in no fact" };
        lines.push(format!("-- {} is {:?}{suffix}", format_id(value), &data.names[value as usize]));
    }
    for relation in schema.relations() {
        let rows = data
            .database
            .iter_rows(relation)
            .map(|row| row.iter().map(|&value| format_id(value)).collect_vec());
        let symmetric_closure = rows.flat_map(|row| {
            let reversed = schema[relation].symmetric.then(|| row.iter().rev().cloned().collect());
            [row].into_iter().chain(reversed)
        });
        lines.extend(format_table_statements(
            &schema[relation],
            schema[relation].arity(),
            symmetric_closure.unique(),
            catalogue,
        ));
    }
    for feature in schema.features() {
        let feature_rows = data.database.feature_table().iter().filter(|entry| entry.0 == feature);
        let rows = feature_rows.map(|(_, value, numbers)| {
            [format_id(value)]
                .into_iter()
                .chain(numbers.iter().map(|number| format!("{:?}", number.to_f64())))
                .collect()
        });
        lines.extend(format_table_statements(&schema[feature].table, 1, rows, catalogue));
    }
    lines.join("\n") + "\n"
}

/// Returns the CREATE TABLE and INSERT statements for one table, whose first `id_count` columns hold ids.
fn format_table_statements(
    declaration: &Declaration,
    id_count: usize,
    rows: impl Iterator<Item = Vec<String>>,
    catalogue: &Catalogue,
) -> Vec<String> {
    let quote = |name: &str| Dialect::Sqlite.quote_identifier(name);
    let name = quote(&declaration.name);
    let undeclared = catalogue.list_omitted_required_columns(&declaration.name);
    let declared = declaration.columns.iter().map(|column| column.name.as_str());
    let columns = declared.chain(undeclared.iter().copied()).map(quote).collect_vec();
    let get_sql_type =
        |index| if (id_count..declaration.arity()).contains(&index) { "REAL" } else { "INTEGER" };
    let column_definitions =
        columns.iter().enumerate().map(|(i, column)| format!("{column} {}", get_sql_type(i))).join(", ");
    // Required but undeclared columns get the row number, so that they violate no uniqueness constraint.
    let format_insert = |(row, row_number): (Vec<String>, usize)| {
        let cells = row.into_iter().chain(undeclared.iter().map(|_| row_number.to_string())).join(", ");
        format!("INSERT INTO {name} ({}) VALUES ({cells});", columns.join(", "))
    };
    [format!("CREATE TABLE IF NOT EXISTS {name} ({column_definitions});")]
        .into_iter()
        .chain(rows.zip(1..).map(format_insert))
        .collect()
}
