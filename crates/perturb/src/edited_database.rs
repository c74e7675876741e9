//! A view of the data with edits applied. Its cost depends on the part that is read, not on the size of the data.

use dhncheck_core::data::{ElementId, Fact, Facts, Relation};
use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::domain::Domain;
use crate::edits::{Choice, EditList, Edits};

pub struct EditedDatabase<'a> {
    domain: &'a Domain,
    edits: &'a Edits,
    /// The added facts, and the entity fact of each inserted row, under each value that they mention.
    added_facts: FxHashMap<ElementId, Vec<Fact>>,
    deleted_facts: FxHashSet<&'a Fact>,
    pub inserted_rows: Vec<ElementId>,
    pub deleted_rows: Vec<ElementId>,
}

/// The subdatabase that some values induce.
#[derive(Clone, Debug)]
pub struct Subdatabase {
    /// The id in the domain of each value of `facts`.
    pub original_ids: Vec<ElementId>,
    /// The facts and features of those values.
    pub facts: Facts,
}

pub type ValueSet = IndexSet<ElementId, FxBuildHasher>;

impl<'a> EditedDatabase<'a> {
    pub fn new(domain: &'a Domain, edits: &'a Edits) -> Self {
        let mut database = Self {
            domain,
            edits,
            added_facts: FxHashMap::default(),
            deleted_facts: FxHashSet::default(),
            inserted_rows: Vec::new(),
            deleted_rows: Vec::new(),
        };
        for choice in &edits.choices {
            match choice {
                Choice::InsertRow(value) => database.inserted_rows.push(*value),
                Choice::DeleteRow(value) => database.deleted_rows.push(*value),
                Choice::DeleteFact(fact) => _ = database.deleted_facts.insert(fact),
                Choice::InsertFact(_) | Choice::RowFact(_) | Choice::AuxiliaryFact(_) => {}
            }
        }
        for fact in database.list_added_facts() {
            for &value in fact.values.iter().unique() {
                database.added_facts.entry(value).or_default().push(fact.clone());
            }
        }
        database
    }

    fn list_added_facts(&self) -> Vec<Fact> {
        let entity_facts = self.inserted_rows.iter().filter_map(|&value| {
            self.domain.get_new_row_entity(value).map(|entity| Fact::new(entity, [value]))
        });
        entity_facts.chain(self.edits.choices.iter().filter_map(Choice::get_added_fact).cloned()).collect()
    }

    pub fn contains_value(&self, value: ElementId) -> bool {
        match self.domain.is_new_row(value) {
            true => self.inserted_rows.contains(&value),
            false => !self.deleted_rows.contains(&value),
        }
    }

    pub fn size(&self) -> usize {
        self.domain.database().size() + self.inserted_rows.len() - self.deleted_rows.len()
    }

    fn is_removed(&self, fact: &Fact) -> bool {
        self.deleted_facts.contains(fact)
            || !self.deleted_rows.is_empty()
                && self.domain.iter_owners(fact).any(|owner| self.deleted_rows.contains(&owner))
    }

    /// Iterates over the facts of `relation` that mention `value`. For a deleted row these are dangling references.
    pub fn iter_facts(&self, relation: Relation, value: ElementId) -> impl Iterator<Item = Fact> {
        let added = self.added_facts.get(&value).into_iter().flatten();
        let remaining = self.domain.iter_data_facts(relation, value).filter(|fact| !self.is_removed(fact));
        remaining.chain(added.filter(move |fact| fact.relation == relation).cloned())
    }

    /// Iterates over the facts that mention `value`, except those of auxiliary relations.
    pub fn iter_declared_facts(&self, value: ElementId) -> impl Iterator<Item = Fact> {
        let relations =
            self.domain.schema.relations().filter(|&relation| !self.domain.is_auxiliary(relation));
        relations.flat_map(move |relation| self.iter_facts(relation, value))
    }

    /// The values within `radius` facts of `relations` from `centres`, in breadth-first order. Without a `radius`, all
    /// other values follow.
    pub fn collect_ball(
        &self,
        centres: &[ElementId],
        radius: Option<u32>,
        relations: &[Relation],
    ) -> ValueSet {
        let mut ball: ValueSet =
            centres.iter().copied().filter(|&value| self.contains_value(value)).collect();
        let mut frontier = 0..ball.len();
        for _ in 0..radius.unwrap_or(u32::MAX) {
            if frontier.is_empty() {
                break;
            }
            for (index, &relation) in frontier.clone().cartesian_product(relations) {
                let facts = self.iter_facts(relation, ball[index]);
                ball.extend(facts.flat_map(|fact| fact.values).filter(|&value| self.contains_value(value)));
            }
            frontier = frontier.end..ball.len();
        }
        if radius.is_none() {
            ball.extend(self.domain.iter_values(None).filter(|&value| self.contains_value(value)));
        }
        ball
    }

    pub fn extract_subdatabase(&self, values: &ValueSet) -> Subdatabase {
        let schema = &self.domain.schema;
        let mut facts = Facts::with_size(values.len());
        for (local_id, &value) in (0..).zip(values) {
            let own_facts = schema.relations().flat_map(|relation| self.iter_facts(relation, value));
            for fact in own_facts.filter(|fact| fact.values[0] == value) {
                let local_ids =
                    fact.values.iter().map(|value| Some(values.get_index_of(value)? as ElementId));
                if let Some(local_ids) = local_ids.collect() {
                    facts.list.push(Fact { relation: fact.relation, values: local_ids });
                }
            }
            for feature in schema.features() {
                let changed_row = self.edits.feature_rows.get(&(feature, value)).map(Vec::as_slice);
                if let Some(row) = changed_row.or(self.domain.database().feature_table().get(feature, value))
                {
                    facts.feature_table.set(feature, local_id, row);
                }
            }
        }
        Subdatabase { original_ids: values.iter().copied().collect(), facts }
    }

    pub fn list_edits(&self) -> EditList {
        let Self { domain, edits, .. } = self;
        let row_facts = self.deleted_rows.iter().flat_map(|&value| domain.list_data_facts(value));
        let deleted = self.deleted_facts.iter().copied().cloned().chain(row_facts);
        let mut inserted = self.list_added_facts();
        inserted.retain(|fact| !domain.is_auxiliary(fact.relation));
        let new_row_features = domain.schema.features().cartesian_product(self.inserted_rows.iter().copied());
        let new_row_features = new_row_features
            .filter(|&(feature, value)| domain.has_type(value, domain.schema[feature].entity()));
        let get_row = |(feature, value)| {
            let row = edits.feature_rows.get(&(feature, value)).cloned();
            (feature, value, row.unwrap_or_else(|| domain.get_original_row(feature, value)))
        };
        let changed_features = edits.feature_rows.keys().copied().chain(new_row_features).sorted().dedup();
        EditList {
            edit_count: edits.count_edits(),
            inserted: inserted.into_iter().sorted().collect(),
            deleted: deleted.sorted().dedup().collect(),
            feature_rows: changed_features.map(get_row).collect(),
        }
    }
}
