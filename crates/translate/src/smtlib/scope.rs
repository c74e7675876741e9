//! Declares the symbols of the database, and asserts the schema constraints and the scope limits.

use std::collections::{BTreeMap, BTreeSet};

use dhncheck_core::data::{Feature, Relation};
use dhncheck_core::error::Result;
use dhncheck_core::query::Bounds;
use itertools::Itertools;

use super::{ScriptWriter, format_and, format_count, format_or, format_presence_symbol, format_rational};

/// The symbol of a potential fact, and its tuple of elements.
type CandidateFact = (String, Vec<usize>);

impl ScriptWriter<'_> {
    pub(super) fn declare_database(&mut self, bounds: Bounds) -> Result<()> {
        let schema = self.graph.schema();
        for value in self.enumerate_tuples(1)?.concat() {
            self.write_line(&format!("(declare-fun {} () Bool)", format_presence_symbol(value)))?;
            self.write_assertion(&match value {
                0 => format_presence_symbol(0),
                _ => format!("(=> {} {})", format_presence_symbol(value), format_presence_symbol(value - 1)),
            })?;
        }
        let facts: Vec<_> = schema.relations().map(|relation| self.declare_facts(relation)).try_collect()?;
        for (relation, facts) in schema.relations().zip(&facts) {
            self.assert_relation_constraints(relation, facts)?;
        }
        for value in (0..self.max_size).filter(|_| !schema.entities().is_empty()) {
            let entities = format_count(
                schema.entities().iter().map(|&entity| self.format_fact_symbol(entity, &[value])),
            );
            self.write_assertion(&format!("(=> {} (= {entities} 1.0))", format_presence_symbol(value)))?;
        }
        schema.features().try_for_each(|feature| self.declare_feature(feature))?;
        self.assert_scope_limits(&facts.concat(), bounds)
    }

    /// Declares and returns the potential facts of `relation`. A symmetric fact is returned in both directions.
    fn declare_facts(&mut self, relation: Relation) -> Result<Vec<CandidateFact>> {
        let rows = self.enumerate_tuples(self.graph.schema()[relation].arity())?;
        let mut facts =
            rows.into_iter().map(|row| (self.format_fact_symbol(relation, &row), row)).collect_vec();
        facts.retain(|(symbol, _)| symbol != "false");
        for symbol in facts.iter().map(|(symbol, _)| symbol).unique() {
            self.write_line(&format!("(declare-fun {symbol} () Bool)"))?;
        }
        Ok(facts)
    }

    /// Asserts that each true fact has only present elements, and satisfies the column types and the keys.
    fn assert_relation_constraints(&mut self, relation: Relation, facts: &[CandidateFact]) -> Result<()> {
        let declaration = &self.graph.schema()[relation];
        for (symbol, row) in facts {
            let typed_columns = declaration.columns.iter().zip(row);
            let types = typed_columns
                .filter_map(|(column, &value)| Some(self.format_fact_symbol(column.entity?, &[value])));
            let requirements =
                format_and(row.iter().map(|&value| format_presence_symbol(value)).chain(types).unique());
            self.write_assertion(&format!("(=> {symbol} {requirements})"))?;
        }
        for key in declaration.proper_keys() {
            let mut groups = BTreeMap::<Vec<usize>, Vec<String>>::new();
            for (symbol, row) in facts {
                groups
                    .entry(key.iter().map(|&column| row[column]).collect())
                    .or_default()
                    .push(symbol.clone());
            }
            groups
                .into_values()
                .try_for_each(|group| self.write_assertion(&format!("(<= {} 1.0)", format_count(group))))?;
        }
        Ok(())
    }

    fn declare_feature(&mut self, feature: Feature) -> Result<()> {
        let declaration = &self.graph.schema()[feature];
        let [low, high] =
            [&declaration.low, &declaration.high].map(|bound| format_rational(&bound.to_rational()));
        for (value, coordinate) in (0..self.max_size).cartesian_product(0..declaration.width()) {
            let symbol = self.format_feature_symbol(feature, value, coordinate);
            self.write_line(&format!("(declare-fun {symbol} () Real)"))?;
            self.write_assertion(&format!("(and (<= {low} {symbol}) (<= {symbol} {high}))"))?;
        }
        Ok(())
    }

    /// Asserts the constraints of `--max-degree` and `--active-domain`.
    fn assert_scope_limits(&mut self, facts: &[CandidateFact], bounds: Bounds) -> Result<()> {
        // `shared_facts[a][b]` holds the facts that contain both `a` and `b`, including for `a == b`.
        let mut shared_facts = vec![BTreeMap::<usize, BTreeSet<&String>>::new(); self.max_size];
        for (symbol, row) in facts.iter().filter(|_| bounds.active_domain || bounds.max_degree.is_some()) {
            for (&a, &b) in row.iter().cartesian_product(row) {
                shared_facts[a].entry(b).or_default().insert(symbol);
            }
        }
        for (value, mut shared_facts) in shared_facts.into_iter().enumerate() {
            let incident_facts = shared_facts.remove(&value).unwrap_or_default();
            if bounds.active_domain {
                self.write_assertion(&format!(
                    "(=> {} {})",
                    format_presence_symbol(value),
                    format_or(incident_facts.into_iter().cloned())
                ))?;
            }
            if let Some(max_degree) = bounds.max_degree {
                let degree = format_count(
                    shared_facts.into_values().map(|facts| format_or(facts.into_iter().cloned())),
                );
                self.write_assertion(&format!("(<= {degree} {max_degree}.0)"))?;
            }
        }
        Ok(())
    }
}
