//! Validates the tables against the declarations. A proof does not cover data that violates them, so the SQL raises an
//! error on any data that `eval` rejects.

use dhncheck_core::data::{Declaration, FeatureDeclaration, Relation};
use dhncheck_core::error::Result;
use itertools::Itertools;

use super::expression::Expression;
use super::numbers::format_float_literal;
use super::program::build_union;
use super::sources::SourceTable;
use super::stages::MAX_STAGE_COLUMNS;
use super::writer::SqlWriter;

fn join_conditions(conditions: impl Iterator<Item = String>, operator: &str) -> Expression {
    Expression::join_operands(&conditions.map(Expression::constant).collect_vec(), operator)
}

impl SqlWriter {
    /// Returns a condition that is true if the tables satisfy the declarations, and otherwise raises an error.
    pub(super) fn validate_tables(&mut self) -> Result<String> {
        let schema = self.graph.schema();
        let mut violations = Vec::new();
        for relation in schema.relations() {
            let rows = SourceTable::new(&self.program, schema, &schema[relation], schema[relation].arity())?;
            violations.extend(self.select_invalid_ids(&schema[relation], &rows));
            violations.extend(self.select_trait_violations(relation));
        }
        for feature in schema.features().map(|feature| &schema[feature]) {
            let rows = SourceTable::new(&self.program, schema, &feature.table, 1)?;
            violations.extend(self.select_invalid_ids(&feature.table, &rows));
            violations.extend(self.select_invalid_features(feature, &rows));
        }
        for (entity_index, entity) in schema.entities().iter().enumerate() {
            // If an entity's table is empty, its elements are the ids in the columns of its type.
            let entity_table = &self.fact_tables[entity];
            let clauses = format!(
                "FROM {} d LEFT JOIN {entity_table} r ON r.c0 = d.v\nWHERE d.e = {entity_index} AND r.c0 IS NULL AND EXISTS (SELECT 1 FROM {entity_table} n)",
                self.domain
            );
            violations.push(self.select_message(&schema[*entity], "lacks the id", "d.v", &clauses));
        }
        let first_violation = self.program.define_table(format!(
            "SELECT MIN(m) AS m FROM (\n{}\n) u",
            build_union(&violations, "UNION ALL")
        ));
        Ok(format!(
            "(SELECT CASE WHEN m IS NULL THEN 1 ELSE {} END FROM {first_violation} e) = 1",
            self.dialect.raise_error("m")
        ))
    }

    /// Returns a SELECT of one error message per row of `clauses`. The message ends in the SQL expression `subject`.
    fn select_message(
        &self,
        declaration: &Declaration,
        problem: &str,
        subject: &str,
        clauses: &str,
    ) -> String {
        let prefix = self.dialect.quote_string(&format!("dhncheck: `{}` {problem} ", declaration.name));
        format!("SELECT {prefix} || {subject} AS m\n{clauses}")
    }

    fn select_invalid_ids(&self, declaration: &Declaration, rows: &SourceTable) -> Vec<String> {
        let mut selects = Vec::new();
        for (column, name) in rows.id_columns.iter().zip(declaration.table_columns()) {
            let name = self.dialect.quote_string(name);
            let mut add_select = |problem, condition: String| {
                selects.push(self.select_message(
                    declaration,
                    problem,
                    &name,
                    &format!("{} WHERE {condition}", rows.from_clause),
                ));
            };
            add_select(
                "needs a cast to an integer or a text for a float id in column",
                self.dialect.build_inexact_id_test(column),
            );
            if declaration.has_create_table {
                add_select("has NULL in column", format!("{column} IS NULL"));
            }
        }
        selects
    }

    fn select_trait_violations(&self, relation: Relation) -> Vec<String> {
        let declaration = &self.graph.schema()[relation];
        let facts = &self.fact_tables[&relation];
        let repeated_keys = declaration.proper_keys().map(|key| {
            let columns = key.iter().map(|column| format!("c{column}")).join(", ");
            let clauses = format!("FROM {facts} r GROUP BY {columns} HAVING COUNT(*) > 1");
            self.select_message(
                declaration,
                "has two rows with the key of",
                &format!("c{}", key[0]),
                &clauses,
            )
        });
        let loops = declaration.irreflexive.then(|| {
            self.select_message(
                declaration,
                "is irreflexive, but has a loop at",
                "c0",
                &format!("FROM {facts} r WHERE c0 = c1"),
            )
        });
        repeated_keys.chain(loops).collect()
    }

    fn select_invalid_features(&self, feature: &FeatureDeclaration, rows: &SourceTable) -> Vec<String> {
        let SourceTable { keys, entity_indices, numeric_columns, clauses, .. } = rows;
        let key = &keys[0];
        let table = &feature.table;
        let float_type = self.dialect.get_float_type();
        let entity_filter =
            feature.entity().map(|_| format!(" AND d.e = {}", entity_indices[0])).unwrap_or_default();
        let missing = format!(
            "FROM {} d LEFT JOIN (SELECT DISTINCT {key} AS v\n{clauses}) f ON f.v = d.v\nWHERE f.v IS NULL{entity_filter}",
            self.domain
        );
        let mut selects = vec![self.select_message(table, "has no row for", "d.v", &missing)];
        let [low, high] = [&feature.low, &feature.high].map(|bound| format_float_literal(bound.to_f64()));
        for columns in numeric_columns.chunks(MAX_STAGE_COLUMNS) {
            let is_valid = columns.iter().map(|column| {
                format!(
                    "({} AND CAST({column} AS {float_type}) BETWEEN {low} AND {high})",
                    self.dialect.build_number_test(column)
                )
            });
            let invalid = format!("{clauses} AND NOT {}", join_conditions(is_valid, "AND"));
            let problem = format!("is not a number in [{}, {}] for", feature.low, feature.high);
            selects.push(self.select_message(table, &problem, key, &invalid));

            let casts = columns
                .iter()
                .enumerate()
                .map(|(i, c)| format!("CAST({c} AS {float_type}) AS c{i}"))
                .join(", ");
            let has_conflict =
                join_conditions((0..columns.len()).map(|i| format!("MIN(c{i}) <> MAX(c{i})")), "OR");
            let conflicting =
                format!("FROM (SELECT {key} AS v, {casts}\n{clauses}) r GROUP BY v HAVING {has_conflict}");
            selects.push(self.select_message(table, "has two different rows for", "v", &conflicting));
        }
        selects
    }
}
