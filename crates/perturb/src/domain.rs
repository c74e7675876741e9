//! The values and facts that some database in scope may have.
//!
//! The domain is the values of the data, followed by *new rows*: for each entity that may gain rows, one value for each
//! permitted edit.

use std::sync::{Arc, OnceLock};

use dhncheck_core::budget::{AbortReason, check_size};
use dhncheck_core::data::{Database, ElementId, Fact, Feature, NamedDatabase, Relation, Schema, Tuple};
use dhncheck_core::number::FeatureValue;
use itertools::{Either, Itertools};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::edits::Choice;
use crate::scope::{DataScope, Perturbation};

/// The limit on the facts that may mention one value.
const MAX_POTENTIAL_FACTS: usize = 1 << 20;

/// Whether a fact holds, provided that its values exist.
#[derive(Debug, PartialEq)]
pub enum FactStatus {
    Absent,
    Present,
    /// It holds if the choice is made, or for [`Choice::DeleteFact`] if it is not.
    Variable(Choice),
}

pub struct Domain {
    pub schema: Schema,
    pub perturbation: Perturbation,
    data: Arc<NamedDatabase>,
    /// The data with an empty table for each auxiliary relation, if there is one.
    extended_database: Option<Database>,
    /// The relations from this index on are auxiliary.
    data_relation_count: usize,
    /// The entity of each new row. Those of one entity are consecutive.
    new_row_entities: Vec<Relation>,
    /// For each relation that is an entity, its values in the data. Computed on first use.
    entity_members: Vec<OnceLock<Vec<ElementId>>>,
}

impl Domain {
    pub fn new(schema: &Schema, scope: &DataScope) -> Self {
        let mut perturbation = scope.perturbation.clone();
        if !perturbation.has_edits() {
            perturbation = Perturbation { noise: perturbation.noise, ..Perturbation::default() };
        }
        let data_relation_count = scope.data.database.relation_count();
        let extended_database = (schema.relations().len() > data_relation_count).then(|| {
            let mut database = scope.data.database.clone();
            for relation in schema.relations().skip(data_relation_count) {
                database.append_relation(&schema[relation], &[]);
            }
            database
        });
        let growing_entities =
            schema.entities().iter().filter(|entity| perturbation.insertable.contains(entity));
        let new_row_entities = growing_entities
            .flat_map(|&entity| std::iter::repeat_n(entity, perturbation.max_edits))
            .collect();
        Self {
            schema: schema.clone(),
            perturbation,
            data: Arc::clone(&scope.data),
            extended_database,
            data_relation_count,
            new_row_entities,
            entity_members: vec![OnceLock::new(); schema.relations().len()],
        }
    }

    /// The unchanged data.
    pub fn database(&self) -> &Database {
        self.extended_database.as_ref().unwrap_or(&self.data.database)
    }

    pub fn new_rows(&self) -> std::ops::Range<ElementId> {
        let size = self.database().size();
        size as ElementId..(size + self.new_row_entities.len()) as ElementId
    }

    pub fn is_new_row(&self, value: ElementId) -> bool {
        value >= self.new_rows().start
    }

    /// The entity of `value`, if it is a new row.
    pub fn get_new_row_entity(&self, value: ElementId) -> Option<Relation> {
        value.checked_sub(self.new_rows().start).map(|index| self.new_row_entities[index as usize])
    }

    /// The preceding new row of the same entity. By symmetry, a new row is inserted only if that one is.
    pub fn get_previous_new_row(&self, new_row: ElementId) -> Option<ElementId> {
        let previous = new_row.checked_sub(1)?;
        (self.get_new_row_entity(previous) == self.get_new_row_entity(new_row)).then_some(previous)
    }

    /// Whether `value` may occur in a column of this type.
    pub fn has_type(&self, value: ElementId, entity: Option<Relation>) -> bool {
        entity.is_none_or(|entity| match self.get_new_row_entity(value) {
            Some(own_entity) => own_entity == entity,
            None => self.database().has_label(entity, value),
        })
    }

    /// Iterates over the values and new rows of this type.
    pub fn iter_values(&self, entity: Option<Relation>) -> impl Iterator<Item = ElementId> + Clone {
        let Some(entity) = entity else { return Either::Left(0..self.new_rows().end) };
        let has_entity = move |&value: &ElementId| self.has_type(value, Some(entity));
        let members = self.entity_members[entity.index()]
            .get_or_init(|| self.database().values().filter(has_entity).collect());
        Either::Right(members.iter().copied().chain(self.new_rows().filter(has_entity)))
    }

    pub fn is_auxiliary(&self, relation: Relation) -> bool {
        relation.index() >= self.data_relation_count
    }

    /// Whether `relation` may gain a fact between values of the data.
    pub fn is_insertable(&self, relation: Relation) -> bool {
        self.perturbation.insertable.contains(&relation) || self.is_auxiliary(relation)
    }

    fn is_of_deletable_entity(&self, value: ElementId) -> bool {
        let is_own_entity =
            |&entity: &Relation| self.schema[entity].is_entity && self.database().has_label(entity, value);
        !self.is_new_row(value) && self.perturbation.deletable.iter().any(is_own_entity)
    }

    /// Iterates over the values to whose rows `fact` belongs: those in a column that is a key by itself.
    pub fn iter_owners<'a>(&'a self, fact: &'a Fact) -> impl Iterator<Item = ElementId> + 'a {
        let declaration = &self.schema[fact.relation];
        let is_key = move |column: usize| {
            let is_own_key =
                |key: &Vec<usize>| key[..] == [column] || declaration.symmetric && key.len() == 1;
            declaration.arity() == 1 || declaration.keys.iter().any(is_own_key)
        };
        fact.values.iter().enumerate().filter(move |&(column, _)| is_key(column)).map(|(_, &value)| value)
    }

    /// Whether some edit may remove `fact`, which is in the data.
    fn is_removable(&self, fact: &Fact) -> bool {
        self.perturbation.deletable.contains(&fact.relation)
            || self.iter_owners(fact).any(|owner| self.is_of_deletable_entity(owner))
    }

    /// Whether `value` is of an entity that may lose rows, and each fact that refers to it may be removed.
    pub fn is_deletable_row(&self, value: ElementId) -> bool {
        self.is_of_deletable_entity(value)
            && self.list_data_facts(value).iter().all(|fact| self.is_removable(fact))
    }

    /// The facts of the data that mention `value`, with each symmetric one in its canonical direction.
    pub fn list_data_facts(&self, value: ElementId) -> Vec<Fact> {
        self.schema.relations().flat_map(|relation| self.iter_data_facts(relation, value)).collect()
    }

    /// Like [`Self::list_data_facts`], for one relation.
    pub fn iter_data_facts(&self, relation: Relation, value: ElementId) -> impl Iterator<Item = Fact> {
        let declaration = &self.schema[relation];
        let arity = declaration.arity();
        let column_count = if declaration.symmetric { 1 } else { arity };
        let columns = (0..column_count).filter(move |_| !self.is_new_row(value));
        columns.flat_map(move |column| {
            if arity == 1 {
                let label = self.database().has_label(relation, value).then(|| Fact::new(relation, [value]));
                return Either::Left(label.into_iter());
            }
            let rows = self.database().get_matching_cells(relation, column, value).chunks_exact(arity);
            let first_occurrences = rows.filter(move |row| !row[..column].contains(&value));
            Either::Right(first_occurrences.map(move |row| {
                Fact::new(relation, row.iter().copied()).canonicalise_direction(&self.schema)
            }))
        })
    }

    /// The facts of `relation` that mention `value` and are not [`FactStatus::Absent`].
    pub fn list_potential_facts(
        &self,
        relation: Relation,
        value: ElementId,
    ) -> Result<Vec<Fact>, AbortReason> {
        let declaration = &self.schema[relation];
        let mut facts: FxHashSet<Fact> = self.iter_data_facts(relation, value).collect();
        if !self.is_insertable(relation) && self.new_rows().is_empty() {
            return Ok(facts.into_iter().sorted().collect());
        }
        for own_column in 0..declaration.arity() {
            if !self.has_type(value, declaration.columns[own_column].entity) {
                continue;
            }
            let list_candidates = |column: usize| match self.iter_values(declaration.columns[column].entity) {
                _ if column == own_column => vec![value],
                candidates => candidates.collect_vec(),
            };
            let candidates = (0..declaration.arity()).map(list_candidates).collect_vec();
            let row_count = candidates.iter().map(Vec::len).fold(1, usize::saturating_mul);
            check_size("possible facts of one value", row_count, MAX_POTENTIAL_FACTS)?;
            for row in candidates.into_iter().multi_cartesian_product() {
                if self.get_fact_status(relation, &row) != FactStatus::Absent {
                    facts.insert(Fact::new(relation, row).canonicalise_direction(&self.schema));
                }
            }
        }
        Ok(facts.into_iter().sorted().collect())
    }

    pub fn get_fact_status(&self, relation: Relation, row: &[ElementId]) -> FactStatus {
        let declaration = &self.schema[relation];
        if declaration.is_entity {
            return if self.has_type(row[0], Some(relation)) {
                FactStatus::Present
            } else {
                FactStatus::Absent
            };
        }
        let create_fact = || Fact::new(relation, row.iter().copied()).canonicalise_direction(&self.schema);
        if self.is_auxiliary(relation) {
            return FactStatus::Variable(Choice::AuxiliaryFact(create_fact()));
        }
        let has_new_row = row.iter().any(|&value| self.is_new_row(value));
        if !has_new_row && self.database().contains(relation, row) {
            return match self.perturbation.deletable.contains(&relation) {
                true => FactStatus::Variable(Choice::DeleteFact(create_fact())),
                false => FactStatus::Present,
            };
        }
        if !has_new_row && !self.is_insertable(relation) {
            return FactStatus::Absent;
        }
        let fact = create_fact();
        let is_row_fact = self.iter_owners(&fact).any(|owner| self.is_new_row(owner));
        if !is_row_fact && !self.is_insertable(relation) || !self.is_admissible(&fact) {
            return FactStatus::Absent;
        }
        FactStatus::Variable(if is_row_fact { Choice::RowFact(fact) } else { Choice::InsertFact(fact) })
    }

    /// Iterates over the rows that `fact` stands for: its own, and the reverse if the relation is symmetric.
    pub fn iter_directions(&self, fact: &Fact) -> impl Iterator<Item = Tuple> + use<> {
        let reverse =
            self.schema[fact.relation].symmetric.then(|| fact.values.iter().rev().copied().collect());
        [fact.values.clone()].into_iter().chain(reverse)
    }

    /// Whether some direction of `fact` agrees with `row` on the columns `key`.
    pub fn agrees_on_key(&self, fact: &Fact, key: &[usize], row: &[ElementId]) -> bool {
        self.iter_directions(fact).any(|other| key.iter().all(|&column| other[column] == row[column]))
    }

    /// Whether the new `fact` meets the types and traits of its relation, and shares no key with a permanent fact.
    fn is_admissible(&self, fact: &Fact) -> bool {
        let declaration = &self.schema[fact.relation];
        let is_admissible_row = |row: Tuple| {
            let has_permanent_conflict = |key: &Vec<usize>| {
                self.iter_data_facts(fact.relation, row[key[0]])
                    .any(|other| self.agrees_on_key(&other, key, &row) && !self.is_removable(&other))
            };
            row.iter().zip(&declaration.columns).all(|(&value, column)| self.has_type(value, column.entity))
                && !(declaration.irreflexive && row[0] == row[1])
                && !declaration.proper_keys().any(has_permanent_conflict)
        };
        self.iter_directions(fact).all(is_admissible_row)
    }

    /// The values that occur in `choice`. Those of a deleted row include the values of the facts that it owns.
    pub fn list_affected_values(&self, choice: &Choice) -> Vec<ElementId> {
        let values = match choice {
            Choice::InsertRow(value) => vec![*value],
            Choice::DeleteRow(value) => {
                let facts = self.list_data_facts(*value).into_iter();
                let owned_facts = facts.filter(|fact| self.iter_owners(fact).contains(value));
                owned_facts.flat_map(|fact| fact.values).collect()
            }
            Choice::InsertFact(fact) | Choice::DeleteFact(fact) | Choice::RowFact(fact) => {
                fact.values.to_vec()
            }
            Choice::AuxiliaryFact(_) => Vec::new(),
        };
        values.into_iter().unique().collect()
    }

    /// For each value, the number of edits among `choices` in which it occurs.
    pub fn count_occurrences<'a>(
        &self,
        choices: impl Iterator<Item = &'a Choice>,
    ) -> FxHashMap<ElementId, usize> {
        let mut occurrences = FxHashSet::default();
        for choice in choices {
            // A fact of two new rows is part of both edits, so the counts do not depend on the order of the rows.
            let edits = match choice {
                Choice::RowFact(fact) => self
                    .iter_owners(fact)
                    .filter(|&owner| self.is_new_row(owner))
                    .map(Choice::InsertRow)
                    .collect(),
                _ => vec![choice.clone()],
            };
            occurrences.extend(edits.into_iter().cartesian_product(self.list_affected_values(choice)));
        }
        occurrences.into_iter().map(|(_, value)| value).counts().into_iter().collect()
    }

    /// The exact range of one coordinate of `feature` at `value`, which must have that feature.
    pub fn compute_feature_range(
        &self,
        feature: Feature,
        value: ElementId,
        coordinate: usize,
    ) -> [FeatureValue; 2] {
        let declaration = &self.schema[feature];
        match (self.database().feature_table().get(feature, value), self.perturbation.find_noise(feature)) {
            (None, _) => [declaration.low.clone(), declaration.high.clone()],
            (Some(row), Some(noise)) => noise.compute_exact_range(declaration, &row[coordinate]),
            (Some(row), None) => [row[coordinate].clone(), row[coordinate].clone()],
        }
    }

    /// The row of `feature` at `value` in the data, or the default row if `value` is a new row.
    pub fn get_original_row(&self, feature: Feature, value: ElementId) -> Vec<FeatureValue> {
        let row = self.database().feature_table().get(feature, value);
        row.map_or_else(|| self.schema[feature].default_row(), <[_]>::to_vec)
    }
}
