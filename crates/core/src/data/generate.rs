//! Small random databases for any schema, as training data.
//!
//! Independent random facts would rarely form a triangle or a reciprocal edge, so a rule about those would give nearly
//! every value the same label. Each relation of each database therefore samples its own mix of [`FactStrategy`] values.

use std::collections::BTreeSet;

use fastrand::Rng;
use itertools::Itertools;

use super::{ElementId, Fact, Facts, Relation, Schema, Tuple};

/// The minimum number of values, if `max_size` exceeds it.
const MIN_SIZE: usize = 3;
/// The maximum number of values.
const MAX_SIZE: usize = 30;
/// The maximum target number of facts per value in one relation, if `max_degree` is `None`.
const DEFAULT_MAX_DENSITY: usize = 5;

/// Generates random databases that satisfy the declarations and these bounds. It ignores `assume` items.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DatabaseGenerator {
    /// The maximum degree: the number of other values that one value shares facts with.
    pub max_degree: Option<usize>,
    /// The maximum number of values. At least one value is always generated.
    pub max_size: Option<usize>,
}

impl DatabaseGenerator {
    /// Generates one database. Its size, the density and structure of each relation, and the frequency of each label
    /// are random.
    pub fn generate_database(&self, schema: &Schema, rng: &mut Rng) -> Facts {
        let max_size = self.max_size.unwrap_or(usize::MAX).clamp(1, MAX_SIZE);
        let min_size = if max_size > MIN_SIZE { MIN_SIZE } else { 1 };
        let size = rng.usize(min_size..=max_size);
        let mut builder = DatabaseBuilder::new(schema, size, self.max_degree.unwrap_or(usize::MAX), rng);

        let (labels, edge_relations): (Vec<_>, Vec<_>) = schema
            .relations()
            .filter(|&relation| !schema[relation].is_entity)
            .partition(|&relation| schema[relation].arity() == 1);
        for label in labels {
            // The range extends beyond `[0, 1]`, so that a label often holds at all values or at none.
            let frequency = 1.2 * rng.f64() - 0.1;
            for value in (0..size as ElementId).filter(|_| rng.f64() < frequency) {
                builder.try_add_fact(label, &[value]);
            }
        }
        let max_density = self.max_degree.map_or(DEFAULT_MAX_DENSITY, |degree| degree.clamp(2, size.max(2)));
        let mut steps = Vec::new();
        for relation in edge_relations {
            steps.extend(
                sample_strategies(size, max_density, rng).into_iter().map(|strategy| (relation, strategy)),
            );
        }
        // Interleave the relations, so that none exhausts the degree bound before the others start.
        rng.shuffle(&mut steps);
        for (relation, strategy) in steps {
            builder.apply_strategy(relation, strategy, rng);
        }
        let mut facts = builder.into_facts();
        for (feature, value) in schema.features().cartesian_product(0..size as ElementId) {
            let declaration = &schema[feature];
            if declaration.entity().is_none_or(|entity| facts.list.contains(&Fact::new(entity, [value]))) {
                facts.feature_table.set(
                    feature,
                    value,
                    &(0..declaration.width()).map(|_| declaration.sample_value(rng)).collect_vec(),
                );
            }
        }
        facts
    }
}

/// A strategy to generate the next fact of a relation of arity 2 or more.
#[derive(Clone, Copy)]
enum FactStrategy {
    /// Uniformly random values.
    Uniform,
    /// Repeats a value.
    Loop,
    /// The reverse of an existing fact.
    Reciprocal,
    /// Connects the endpoints of a path of two facts, of any relations.
    Triangle,
    /// Makes the relation transitive at one value.
    Transitive,
    /// Random values, with `hub` in `column` (modulo the arity).
    Star { hub: ElementId, column: usize },
}

/// Returns one strategy per fact to attempt, for one relation over `size` values.
fn sample_strategies(size: usize, max_density: usize, rng: &mut Rng) -> Vec<FactStrategy> {
    // Squaring favours sparse relations, where single facts decide a label.
    let density = 0.3 + max_density as f64 * rng.f64().powi(2);
    let uniform_count = (size as f64 * density).round() as usize;
    let mut strategies = vec![FactStrategy::Uniform; uniform_count];
    let star = FactStrategy::Star { hub: rng.u32(..size as ElementId), column: rng.usize(..) };
    // Each entry is a strategy, the probability that the relation uses it, and its maximum number of uses.
    for (strategy, probability, max_count) in [
        (FactStrategy::Loop, 0.35, size),
        (FactStrategy::Reciprocal, 0.5, uniform_count),
        (FactStrategy::Triangle, 0.5, uniform_count),
        (FactStrategy::Transitive, 0.3, size),
        (star, 0.2, 2 * size),
    ] {
        if rng.f64() < probability {
            strategies.extend(std::iter::repeat_n(strategy, rng.usize(0..=max_count)));
        }
    }
    strategies
}

/// A database under construction, which satisfies the declarations and `max_degree` after every step.
struct DatabaseBuilder<'a> {
    schema: &'a Schema,
    max_degree: usize,
    entities: Vec<Option<Relation>>,
    /// The rows of each relation, with both directions of a symmetric fact.
    rows: Vec<Vec<Tuple>>,
    neighbours: Vec<BTreeSet<ElementId>>,
}

impl<'a> DatabaseBuilder<'a> {
    fn new(schema: &'a Schema, size: usize, max_degree: usize, rng: &mut Rng) -> Self {
        let weighted_entities =
            schema.entities().iter().flat_map(|&entity| vec![entity; rng.usize(1..=4)]).collect_vec();
        Self {
            schema,
            max_degree,
            entities: (0..size).map(|_| rng.choice(&weighted_entities).copied()).collect(),
            rows: vec![Vec::new(); schema.relations().len()],
            neighbours: vec![BTreeSet::new(); size],
        }
    }

    fn values(&self) -> std::ops::Range<ElementId> {
        0..self.entities.len() as ElementId
    }

    fn matches_column_type(&self, relation: Relation, column: usize, value: ElementId) -> bool {
        self.schema
            .iter_column_types(relation, column)
            .all(|entity| self.entities[value as usize] == Some(entity))
    }

    /// Tries to add facts to `relation` by `strategy`. Returns `None` if the strategy finds no candidate row.
    fn apply_strategy(&mut self, relation: Relation, strategy: FactStrategy, rng: &mut Rng) -> Option<()> {
        let arity = self.schema[relation].arity();
        let list_candidates =
            |column| self.values().filter(|&v| self.matches_column_type(relation, column, v)).collect_vec();
        let mut row: Tuple =
            (0..arity).map(|column| rng.choice(list_candidates(column))).collect::<Option<_>>()?;
        let first = rng.usize(..arity);
        let second = (first + rng.usize(1..arity)) % arity;
        match strategy {
            // Only `Loop` adds loops; otherwise nearly every small database would have one.
            FactStrategy::Uniform if row.iter().all_equal() => return None,
            FactStrategy::Uniform => {}
            FactStrategy::Loop => row[second] = row[first],
            FactStrategy::Reciprocal => {
                row = rng.choice(&self.rows[relation.index()])?.iter().rev().copied().collect()
            }
            FactStrategy::Triangle => {
                let middle = *rng.choice(&self.neighbours[row[first] as usize])?;
                let endpoints =
                    self.neighbours[middle as usize].iter().filter(|&&endpoint| endpoint != row[first]);
                row[second] = *rng.choice(endpoints.collect_vec())?;
            }
            FactStrategy::Transitive => {
                let rows = &self.rows[relation.index()];
                let successors = |start| rows.iter().filter(move |row| row[0] == start).map(|row| row[1]);
                for endpoint in successors(row[0]).flat_map(successors).unique().collect_vec() {
                    row[1] = endpoint;
                    self.try_add_fact(relation, &row);
                }
                return Some(());
            }
            FactStrategy::Star { hub, column } => row[column % arity] = hub,
        }
        self.try_add_fact(relation, &row);
        Some(())
    }

    /// Adds the fact `relation(row)` if it is new and violates neither a declaration nor `max_degree`.
    fn try_add_fact(&mut self, relation: Relation, row: &[ElementId]) {
        let declaration = &self.schema[relation];
        let rows = &self.rows[relation.index()];
        let mut new_rows = vec![Tuple::from(row)];
        if declaration.symmetric && row[0] != row[1] {
            new_rows.push(row.iter().rev().copied().collect());
        }
        let conflicts = |existing_row: &Tuple, new: &Tuple| {
            existing_row == new
                || declaration
                    .keys
                    .iter()
                    .any(|key| key.iter().all(|&column| existing_row[column] == new[column]))
        };
        let iter_other_values = |value: ElementId| row.iter().copied().filter(move |&other| other != value);
        let is_within_degree = |&value: &ElementId| {
            let neighbours = &self.neighbours[value as usize];
            neighbours.len()
                + iter_other_values(value).unique().filter(|other| !neighbours.contains(other)).count()
                <= self.max_degree
        };
        let is_allowed =
            row.iter().enumerate().all(|(column, &value)| self.matches_column_type(relation, column, value))
                && !(declaration.irreflexive && row[0] == row[1])
                && !rows.iter().any(|existing_row| new_rows.iter().any(|new| conflicts(existing_row, new)))
                && row.iter().all(is_within_degree);
        if is_allowed {
            row.iter().for_each(|&value| self.neighbours[value as usize].extend(iter_other_values(value)));
            self.rows[relation.index()].extend(new_rows);
        }
    }

    fn into_facts(self) -> Facts {
        let mut facts = Facts::with_size(self.entities.len());
        for (value, entity) in self.values().zip(&self.entities) {
            if let Some(entity) = *entity {
                facts.add(entity, [value]);
            }
        }
        for (relation, rows) in self.schema.relations().zip(self.rows) {
            rows.into_iter().for_each(|row| facts.add(relation, row));
        }
        facts.normalise(self.schema);
        facts
    }
}
