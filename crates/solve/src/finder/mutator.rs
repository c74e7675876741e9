//! Random generation and mutation of databases. Both respect entities and column types; the caller checks the other
//! constraints.

use dhncheck_core::data::{ElementId, Fact, Facts, Relation, Schema};
use fastrand::Rng;
use itertools::Itertools;

use super::compressed_database::CompressedDatabase;
use super::feature_sampler::FeatureSampler;
use crate::problem::Problem;

pub struct Mutator<'a> {
    pub rng: Rng,
    schema: &'a Schema,
    labels: Vec<Relation>,
    edge_relations: Vec<Relation>,
    feature_sampler: FeatureSampler<'a>,
    max_degree: usize,
}

impl<'a> Mutator<'a> {
    pub fn new(problem: &'a Problem, seed: u64) -> Self {
        let schema = problem.graph.schema();
        let relations =
            problem.collect_relations().into_iter().filter(|&relation| !schema[relation].is_entity);
        let (labels, edge_relations) = relations.partition(|&relation| schema[relation].arity() == 1);
        Self {
            rng: Rng::with_seed(seed),
            schema,
            labels,
            edge_relations,
            feature_sampler: FeatureSampler::new(problem),
            max_degree: problem.bounds.get_effective_max_degree().unwrap_or(usize::MAX),
        }
    }

    /// Generates a database of `size` values, with a random density for each relation.
    pub fn generate_database(&mut self, size: usize) -> Facts {
        let mut facts = Facts::default();
        for _ in 0..size {
            self.add_value(&mut facts, None);
        }
        let are_labels_exclusive = self.rng.u8(..4) == 0;
        for value in 0..size as ElementId {
            let exclusive_label =
                self.rng.choice(self.labels.iter().copied()).filter(|_| are_labels_exclusive);
            if let Some(label) = exclusive_label {
                self.try_add_fact(&mut facts, Fact::new(label, [value]));
            }
        }
        for label in self.labels.clone().into_iter().filter(|_| !are_labels_exclusive) {
            let density = self.rng.f64();
            for value in 0..size as ElementId {
                if self.rng.f64() < density {
                    self.try_add_fact(&mut facts, Fact::new(label, [value]));
                }
            }
        }
        let edge_count = self.rng.f64().powi(2) * (size * size.min(6)) as f64;
        for _ in 0..=edge_count as usize {
            self.add_random_edge(&mut facts, None);
        }
        facts
    }

    /// Generates a root with a few neighbours of random multiplicity, for at most about `max_size` values in total.
    pub fn generate_star(&mut self, max_size: usize) -> CompressedDatabase {
        let mut facts = self.generate_database(1);
        for _ in 0..self.rng.u8(1..=4) {
            self.add_leaves(&mut facts, 0);
        }
        for _ in 0..self.rng.usize(..facts.size) {
            self.add_random_edge(&mut facts, Some(0));
        }
        // Models often fail where two counts are equal, so the multiplicities are drawn from three shared values.
        let sizes = [self.sample_log_uniform(max_size / facts.size), self.rng.usize(1..=max_size / 3), 1];
        let multiplicities =
            (0..facts.size).map(|value| if value == 0 { 1 } else { sizes[self.rng.usize(..3)] }).collect();
        CompressedDatabase { facts, multiplicities }
    }

    /// Mutates the multiplicities of the values other than the root.
    pub fn mutate_multiplicities(&mut self, database: &mut CompressedDatabase, max_size: usize) {
        database.multiplicities.resize(database.facts.size, 1);
        let multiplicities = &mut database.multiplicities[1..];
        let (Some(first), Some(second)) =
            (self.rng.choice(0..multiplicities.len()), self.rng.choice(0..multiplicities.len()))
        else {
            return;
        };
        let step = self.sample_log_uniform(max_size / 4) as isize * if self.rng.bool() { 1 } else { -1 };
        let apply_step = |multiplicity: usize| multiplicity.saturating_add_signed(step).max(1);
        match self.rng.u8(..6) {
            0 => multiplicities[first] = multiplicities[second],
            1 => {
                // Both are read before either is written, since the two indices may be equal.
                (multiplicities[first], multiplicities[second]) =
                    (apply_step(multiplicities[first]), apply_step(multiplicities[second]))
            }
            2 => {
                let factor = 2f64.powf(2.0 * self.rng.f64() - 1.0);
                for count in multiplicities.iter_mut() {
                    *count = (*count as f64 * factor).ceil() as usize;
                }
            }
            _ => multiplicities[first] = apply_step(multiplicities[first]),
        }
    }

    /// Samples a log-uniform integer from 1 to about `max_value`.
    fn sample_log_uniform(&mut self, max_value: usize) -> usize {
        (max_value as f64).powf(self.rng.f64()).round().max(1.0) as usize
    }

    /// Applies one random mutation to the values, facts or features.
    pub fn mutate_database(&mut self, database: &mut CompressedDatabase) {
        let facts = &mut database.facts;
        let value = self.sample_value_near_root(facts);
        if !self.feature_sampler.is_empty() && self.rng.u8(..5) < 3 {
            return self.feature_sampler.mutate_feature(facts, value, &mut self.rng);
        }
        match self.rng.u8(..20) {
            0..5 => self.toggle_label(facts, value),
            5..7 => {
                let is_label =
                    |fact: &Fact| fact.values[..] == [value] && !self.schema[fact.relation].is_entity;
                let chosen_index = self.rng.choice(facts.list.iter().positions(is_label).collect_vec());
                if let Some(index) = chosen_index {
                    facts.list.swap_remove(index);
                }
                self.toggle_label(facts, value);
            }
            7..11 => self.add_random_edge(facts, Some(value)),
            11..14 => {
                let is_edge = |fact: &Fact| fact.values.len() > 1 && fact.values.contains(&value);
                let chosen_index = self.rng.choice(facts.list.iter().positions(is_edge).collect_vec());
                if let Some(index) = chosen_index {
                    facts.list.swap_remove(index);
                }
            }
            14..16 => self.add_leaves(facts, value),
            16..18 => self.duplicate_value(facts, value),
            18 => {
                *facts = facts.map_values(facts.size, |v| {
                    Some(if v == value {
                        0
                    } else if v == 0 {
                        value
                    } else {
                        v
                    })
                })
            }
            _ if value > 0 => database.remove_value(value),
            _ => {}
        }
    }

    /// Samples a value by a short random walk from the root, where mutations matter most, or uniformly with probability
    /// 1/5.
    fn sample_value_near_root(&mut self, facts: &Facts) -> ElementId {
        let steps = self.rng.u8(..5);
        let step = |current: ElementId, rng: &mut Rng| {
            let incident =
                facts.list.iter().filter(|fact| fact.values.contains(&current)).flat_map(|fact| &fact.values);
            rng.choice(incident.copied().filter(|&other| other != current).collect_vec()).unwrap_or(current)
        };
        match steps {
            4 => self.rng.u32(..facts.size as ElementId),
            _ => (0..steps).fold(0, |current, _| step(current, &mut self.rng)),
        }
    }

    fn add_value(&mut self, facts: &mut Facts, entity: Option<Relation>) -> ElementId {
        let value = facts.add_value();
        if let Some(entity) = entity.or_else(|| self.rng.choice(self.schema.entities()).copied()) {
            facts.add(entity, [value]);
        }
        self.feature_sampler.sample_features(facts, value, &mut self.rng);
        value
    }

    /// Adds `fact`, unless it is already present or would violate a column type, irreflexivity or the degree bound.
    fn try_add_fact(&self, facts: &mut Facts, fact: Fact) {
        let fact = fact.canonicalise_direction(self.schema);
        let is_well_typed = |(column, &value): (usize, &ElementId)| {
            self.schema
                .iter_column_types(fact.relation, column)
                .all(|entity| facts.list.contains(&Fact::new(entity, [value])))
        };
        let is_within_degree = |&value: &ElementId| {
            let incident = facts.list.iter().chain([&fact]).filter(|other| other.values.contains(&value));
            facts.size <= self.max_degree
                || incident.flat_map(|other| &other.values).sorted_unstable().dedup().count()
                    <= self.max_degree + 1
        };
        let is_loop = self.schema[fact.relation].irreflexive && fact.values[0] == fact.values[1];
        if !is_loop
            && fact.values.iter().enumerate().all(is_well_typed)
            && fact.values.iter().all(is_within_degree)
            && !facts.list.contains(&fact)
        {
            facts.list.push(fact);
        }
    }

    fn toggle_label(&mut self, facts: &mut Facts, value: ElementId) {
        let Some(&label) = self.rng.choice(&self.labels) else { return };
        let fact = Fact::new(label, [value]);
        match facts.list.iter().position(|other| *other == fact) {
            Some(index) => _ = facts.list.swap_remove(index),
            None => self.try_add_fact(facts, fact),
        }
    }

    fn add_random_edge(&mut self, facts: &mut Facts, endpoint: Option<ElementId>) {
        let Some(&relation) = self.rng.choice(&self.edge_relations) else { return };
        let arity = self.schema[relation].arity();
        let is_near_root = endpoint.is_some() && self.rng.bool();
        let sample_value = |_| {
            if is_near_root {
                self.sample_value_near_root(facts)
            } else {
                self.rng.u32(..facts.size as ElementId)
            }
        };
        let mut fact = Fact::new(relation, (0..arity).map(sample_value));
        if let Some(value) = endpoint {
            let column = self.rng.usize(..fact.values.len());
            fact.values[column] = value;
        }
        self.try_add_fact(facts, fact);
    }

    /// Adds a fact between `value` and new values, each with up to two labels.
    fn add_leaves(&mut self, facts: &mut Facts, value: ElementId) {
        let Some(&relation) = self.rng.choice(&self.edge_relations) else { return };
        let arity = self.schema[relation].arity();
        let mut fact = Fact::new(relation, []);
        let value_column = self.rng.usize(..arity);
        for column in 0..arity {
            let entity = self.schema[relation].columns[column].entity;
            fact.values.push(if column == value_column { value } else { self.add_value(facts, entity) });
            if column != value_column {
                for _ in 0..self.rng.u8(..3) {
                    self.toggle_label(facts, fact.values[column]);
                }
            }
        }
        self.try_add_fact(facts, fact);
    }

    /// Adds a new value with the same facts and features as `value`.
    fn duplicate_value(&mut self, facts: &mut Facts, value: ElementId) {
        let duplicate = facts.add_value();
        facts
            .feature_table
            .copy_from(&facts.feature_table.clone(), |other| (other == value).then_some(duplicate));
        let incident_facts = facts.list.iter().filter(|fact| fact.values.contains(&value));
        let copy = |fact: &Fact| {
            Fact::new(fact.relation, fact.values.iter().map(|&v| if v == value { duplicate } else { v }))
        };
        for copy in
            incident_facts.map(copy).sorted_by_key(|copy| !self.schema[copy.relation].is_entity).collect_vec()
        {
            self.try_add_fact(facts, copy);
        }
    }
}
