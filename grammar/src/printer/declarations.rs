//! Formatting of a schema as `entity`, `relation` and `feature` items.

use dhncheck_core::data::{Column, Declaration, Relation, Schema};
use itertools::Itertools;

use super::tokens::{format_identifiers, format_typed_name, quote_identifier};

/// Formats every declaration of `schema`, one item per line.
pub fn format_schema(schema: &Schema) -> String {
    let format_entity = |&entity: &Relation| {
        format!("{}{}", quote_identifier(&schema[entity].name), format_from_clause(&schema[entity]))
    };
    let mut lines = Vec::new();
    if !schema.entities().is_empty() {
        lines.push(format!("entity {}", schema.entities().iter().map(format_entity).join(", ")));
    }
    for declaration in
        schema.relations().map(|relation| &schema[relation]).filter(|declaration| !declaration.is_entity)
    {
        lines.push(format_relation(schema, declaration) + &format_from_clause(declaration));
    }
    for declaration in schema.features().map(|feature| &schema[feature]) {
        // Only a feature that was declared with a width has numbered columns in its table.
        let has_width = declaration.table.columns[1].name == "0";
        lines.push(format!(
            "feature {}{}({}) in [{}, {}]{}",
            quote_identifier(declaration.name()),
            if has_width { format!("[{}]", declaration.width()) } else { String::new() },
            format_column(schema, &declaration.table.columns[0]),
            declaration.low,
            declaration.high,
            format_from_clause(&declaration.table),
        ));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

/// Formats one `entity` item per line for the entities of `schema`, without their `from` clauses.
pub fn format_entities(schema: &Schema) -> String {
    schema
        .entities()
        .iter()
        .map(|&entity| format!("entity {}\n", quote_identifier(&schema[entity].name)))
        .collect()
}

/// Formats the `relation` item of `declaration`, without its `from` clause.
pub fn format_relation(schema: &Schema, declaration: &Declaration) -> String {
    let columns = declaration.columns.iter().map(|definition| format_column(schema, definition)).join(", ");
    format!("relation {}({columns}){}", quote_identifier(&declaration.name), format_traits(declaration))
}

fn format_column(schema: &Schema, column: &Column) -> String {
    format_typed_name(&column.name, column.entity.map(|entity| schema[entity].name.as_str()))
}

fn format_traits(declaration: &Declaration) -> String {
    let mut text = String::new();
    if declaration.symmetric {
        text += " symmetric";
    }
    if declaration.irreflexive {
        text += " irreflexive";
    }
    for key in &declaration.keys {
        let names = key.iter().map(|&column| &declaration.columns[column].name).collect_vec();
        text += &format!(" key({})", format_identifiers(&names));
    }
    text
}

fn format_from_clause(declaration: &Declaration) -> String {
    let Some(source) = &declaration.source else { return String::new() };
    let columns = source.columns.as_ref().map(|names| format!(" ({})", format_identifiers(names)));
    format!(" from \"{}\"{}", source.table, columns.unwrap_or_default())
}
