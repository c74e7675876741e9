//! Reads the user's tables with the semantics of `eval`: ids are text and scoped per entity, duplicate rows are one
//! fact, and rows with a NULL id are skipped.

use dhncheck_core::data::{Declaration, Feature, Relation, Schema};
use dhncheck_core::error::{Error, ErrorKind, Result};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::expression::Expression;
use super::numbers::SqlNumber;
use super::program::{Program, Table, build_union};
use super::stages::MAX_STAGE_COLUMNS;
use super::subquery::translate_subquery;
use super::writer::SqlWriter;

/// Defines and returns the domain table and the fact table of each relation.
pub(super) fn define_input_tables(
    program: &mut Program,
    schema: &Schema,
) -> Result<(Table, FxHashMap<Relation, Table>)> {
    let mut facts = FxHashMap::default();
    let mut domain_selects = Vec::new();
    for relation in schema.relations() {
        let declaration = &schema[relation];
        let source_rows = SourceTable::new(program, schema, declaration, declaration.arity())?;
        let format_select = |keys: &[String]| {
            let columns = keys.iter().enumerate().map(|(i, key)| format!("{key} AS c{i}")).join(", ");
            format!("SELECT DISTINCT {columns}\n{}", source_rows.clauses)
        };
        let reversed = declaration
            .symmetric
            .then(|| format_select(&[source_rows.keys[1].clone(), source_rows.keys[0].clone()]));
        let table = program.define_table(build_union(
            &[format_select(&source_rows.keys)].into_iter().chain(reversed).collect_vec(),
            "UNION",
        ));
        let columns = source_rows.entity_indices.iter().enumerate();
        domain_selects.extend(
            columns.map(|(i, entity_index)| format!("SELECT c{i} AS v, {entity_index} AS e FROM {table}")),
        );
        facts.insert(relation, table);
    }
    for feature in schema.features() {
        let SourceTable { keys, entity_indices, clauses, .. } =
            SourceTable::new(program, schema, &schema[feature].table, 1)?;
        domain_selects.push(format!("SELECT {} AS v, {} AS e\n{clauses}", keys[0], entity_indices[0]));
    }
    if domain_selects.is_empty() {
        return Err(Error::new(ErrorKind::Schema, "no relation is declared, so SQL has no table to read"));
    }
    let domain = program.define_table(format!(
        "SELECT DISTINCT v, e FROM (\n{}\n) u",
        build_union(&domain_selects, "UNION ALL")
    ));
    Ok((domain, facts))
}

/// SQL fragments that select the rows of a declared table that have no NULL id.
pub(super) struct SourceTable {
    /// The id columns, without conversion.
    pub id_columns: Vec<String>,
    /// For each id column, the expression for the element's key: its id as text, prefixed with its entity.
    pub keys: Vec<String>,
    /// For each id column, the index of its entity.
    pub entity_indices: Vec<usize>,
    /// The remaining columns, which hold feature coordinates.
    pub numeric_columns: Vec<String>,
    /// The FROM clause alone.
    pub from_clause: String,
    /// The FROM and WHERE clauses.
    pub clauses: String,
}

impl SourceTable {
    pub fn new(
        program: &Program,
        schema: &Schema,
        declaration: &Declaration,
        id_count: usize,
    ) -> Result<Self> {
        let dialect = program.dialect;
        let add_span = |error: Error| error.with_span(declaration.get_source_span());
        let entity_indices = schema.resolve_column_entities(declaration, id_count).map_err(add_span)?;
        let (source, names) = if declaration.has_query() {
            translate_subquery(program, declaration).map_err(add_span)?
        } else {
            (
                dialect.quote_identifier(declaration.table()),
                declaration.table_columns().iter().map(|c| dialect.quote_identifier(c)).collect(),
            )
        };
        // SQLite reads a misspelt quoted name as a string, unless it is qualified.
        let mut columns = names.iter().map(|name| format!("s.{name}"));
        let id_columns = columns.by_ref().take(id_count).collect_vec();
        let format_key = |(column, &entity_index): (&String, &usize)| {
            let entity = schema.entities().get(entity_index);
            let prefix = entity
                .map(|&entity| format!("{} || ", dialect.quote_string(&format!("{}:", schema[entity].name))));
            dialect.collate_bytes(&(prefix.unwrap_or_default() + &dialect.cast_id_to_text(column)))
        };
        let not_null = id_columns.iter().map(|column| format!("{column} IS NOT NULL")).join(" AND ");
        Ok(Self {
            keys: id_columns.iter().zip(&entity_indices).map(format_key).collect(),
            id_columns,
            entity_indices,
            numeric_columns: columns.collect(),
            from_clause: format!("FROM {source} s"),
            clauses: format!("FROM {source} s\nWHERE {not_null}"),
        })
    }
}

impl SqlWriter {
    /// Returns the condition that `relation(v, ..., v)` is a fact.
    pub(super) fn translate_label(&mut self, relation: Relation) -> Expression {
        let schema = self.graph.schema();
        if let Some(entity_index) = schema.entities().iter().position(|&entity| entity == relation) {
            let column = Expression::column(&self.domain, "e");
            return Expression::from_operands(format!("({column} = {entity_index})"), [&column]);
        }
        let join_condition = (0..schema[relation].arity()).map(|i| format!("r.c{i} = d.v")).join(" AND ");
        let from = format!(
            "FROM {} d\nLEFT JOIN {} r ON {join_condition}",
            self.domain, self.fact_tables[&relation]
        );
        Expression::column(
            &self.program.define_table(format!("SELECT d.v AS v, r.c0 IS NOT NULL AS c0\n{from}")),
            "c0",
        )
    }

    /// Returns the coordinates of `feature`, which are zero for elements of other entities. `validation` rejects any
    /// other missing row.
    pub(super) fn translate_feature(&mut self, feature: Feature) -> Result<Vec<SqlNumber>> {
        let schema = self.graph.schema();
        let SourceTable { keys, numeric_columns, clauses, .. } =
            SourceTable::new(&self.program, schema, &schema[feature].table, 1)?;
        let mut coordinates = Vec::new();
        let float_type = self.dialect.get_float_type();
        for columns in numeric_columns.chunks(MAX_STAGE_COLUMNS) {
            let casts = columns
                .iter()
                .enumerate()
                .map(|(i, c)| format!("CAST({c} AS {float_type}) AS c{i}"))
                .join(", ");
            let zero_filled = (0..columns.len()).map(|i| format!("COALESCE(f.c{i}, 0e0) AS c{i}")).join(", ");
            let deduplicated = (0..columns.len()).map(|i| format!("MAX(c{i}) AS c{i}")).join(", ");
            let source_rows = format!(
                "SELECT v, {deduplicated} FROM (SELECT {} AS v, {casts}\n{clauses}) r GROUP BY v",
                keys[0]
            );
            let from = format!("FROM {} d\nLEFT JOIN ({source_rows}) f ON f.v = d.v", self.domain);
            let table = self.program.define_table(format!("SELECT d.v AS v, {zero_filled}\n{from}"));
            let get_coordinate = |i| SqlNumber::Float(Expression::column(&table, format_args!("c{i}")));
            coordinates.extend((0..columns.len()).map(get_coordinate));
        }
        Ok(coordinates)
    }
}
