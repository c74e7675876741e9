//! Witnesses that keep the names of the data.

use dhncheck_core::data::{Database, ElementId, Fact, Feature, NamedDatabase, Relation, Schema};
use dhncheck_core::number::FeatureValue;
use dhncheck_perturb::{EditList, Subdatabase};
use rustc_hash::FxHashMap;

/// The difference between the data and a witness.
#[derive(Clone, Debug, Default)]
pub struct NamedEdits {
    /// The number of edits, in which a row counts once.
    pub edit_count: usize,
    /// The inserted facts, with the entity fact of each inserted row. A symmetric fact has one direction.
    pub inserted: Vec<(Relation, Vec<String>)>,
    /// The deleted facts, with all facts of each deleted row.
    pub deleted: Vec<(Relation, Vec<String>)>,
    /// The new coordinates of each changed feature at a value, and each feature of an inserted row.
    pub feature_rows: Vec<(Feature, String, Vec<FeatureValue>)>,
}

/// A part of the data, with edits applied.
#[derive(Clone, Debug)]
pub struct NamedWitness {
    /// Its root is value 0.
    pub database: NamedDatabase,
    pub edits: NamedEdits,
    /// Whether shrinking finished.
    pub is_minimal: bool,
}

impl NamedWitness {
    /// Names the values of `part` and `edits` as in `data`. The inserted rows get new names.
    pub(crate) fn new(
        schema: &Schema,
        data: &NamedDatabase,
        part: &Subdatabase,
        edits: EditList,
        is_minimal: bool,
    ) -> Self {
        let entity_facts = edits.inserted.iter().filter(|fact| schema[fact.relation].is_entity);
        let name_new_row = |(number, fact): (usize, &Fact)| {
            let prefix = format!("{}:", schema[fact.relation].name);
            let prefix = if data.names.prefixes().contains(&prefix) { &prefix[..] } else { "" };
            let mut name = format!("{prefix}new{number}");
            while data.names.find(&name).is_some() {
                name.push('_');
            }
            (fact.values[0], name)
        };
        let new_row_names: FxHashMap<ElementId, String> = (1..).zip(entity_facts).map(name_new_row).collect();
        let get_name = |value: &ElementId| {
            new_row_names.get(value).cloned().unwrap_or_else(|| data.names[*value as usize].to_owned())
        };
        let name_facts = |facts: &[Fact]| {
            facts.iter().map(|fact| (fact.relation, fact.values.iter().map(get_name).collect())).collect()
        };
        let mut facts = part.facts.clone();
        facts.list.retain(|fact| fact.relation.index() < schema.relations().len());
        Self {
            database: NamedDatabase {
                names: part.original_ids.iter().map(get_name).collect(),
                database: Database::new(schema, &facts),
                root: Some(0),
            },
            edits: NamedEdits {
                edit_count: edits.edit_count,
                inserted: name_facts(&edits.inserted),
                deleted: name_facts(&edits.deleted),
                feature_rows: (edits.feature_rows.into_iter())
                    .map(|(feature, value, row)| (feature, get_name(&value), row))
                    .collect(),
            },
            is_minimal,
        }
    }
}
