//! Validation of a database against the declarations of its schema.

use itertools::Itertools;

use super::{Database, ElementId, Fact, Feature, Relation, Schema};

/// A violation of a declaration by a database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    /// The value is in no entity, or in several.
    Entities(ElementId),
    /// The value occurs in the fact in a column typed with this entity, but does not belong to the entity.
    Type(Fact, ElementId, Relation),
    /// The fact is a loop of an irreflexive relation.
    Loop(Fact),
    /// The two facts agree on a key.
    Key(Fact, Fact),
    /// The feature is missing at the value, present although the value is of another entity, or out of range.
    Feature(Feature, ElementId),
}

impl Violation {
    /// The facts that together cause the violation.
    pub fn facts(&self) -> Vec<&Fact> {
        match self {
            Self::Entities(_) | Self::Feature(..) => Vec::new(),
            Self::Type(fact, ..) | Self::Loop(fact) => vec![fact],
            Self::Key(first, second) => vec![first, second],
        }
    }
}

impl Database {
    /// Returns the first violation of a declaration in `schema`, if any.
    pub fn find_violation(&self, schema: &Schema) -> Option<Violation> {
        let entities = schema.entities();
        let lacks_unique_entity = |&value: &ElementId| {
            entities.iter().filter(|&&entity| self.has_label(entity, value)).count() != 1
        };
        if !entities.is_empty()
            && let Some(value) = self.values().find(lacks_unique_entity)
        {
            return Some(Violation::Entities(value));
        }
        let fact_violation = schema.relations().find_map(|relation| {
            self.find_loop_or_type_violation(schema, relation)
                .or_else(|| self.find_key_violation(schema, relation))
        });
        fact_violation
            .or_else(|| schema.features().find_map(|feature| self.find_feature_violation(schema, feature)))
    }

    fn find_feature_violation(&self, schema: &Schema, feature: Feature) -> Option<Violation> {
        let is_invalid = |&value: &ElementId| {
            let has_feature = self.has_feature(schema, feature, value);
            match self.feature_table().get(feature, value) {
                Some(row) => !has_feature || schema[feature].find_row_error(row).is_some(),
                None => has_feature,
            }
        };
        self.values().find(is_invalid).map(|value| Violation::Feature(feature, value))
    }

    fn find_loop_or_type_violation(&self, schema: &Schema, relation: Relation) -> Option<Violation> {
        let declaration = &schema[relation];
        if declaration.irreflexive
            && let Some(value) = self.values().find(|&value| self.has_label(relation, value))
        {
            return Some(Violation::Loop(Fact::new(relation, [value, value])));
        }
        declaration.columns.iter().enumerate().find_map(|(index, column)| {
            let entity = column.entity?;
            self.values().filter(|&value| !self.has_label(entity, value)).find_map(|value| {
                let row = match declaration.arity() {
                    1 => self.has_label(relation, value).then_some(std::slice::from_ref(&value)),
                    arity => self.get_matching_cells(relation, index, value).get(..arity),
                };
                Some(Violation::Type(Fact::new(relation, row?.iter().copied()), value, entity))
            })
        })
    }

    fn find_key_violation(&self, schema: &Schema, relation: Relation) -> Option<Violation> {
        let arity = schema[relation].arity();
        let mut rows = Vec::new();
        let create_fact = |row: &[ElementId]| Fact::new(relation, row.iter().copied());
        schema[relation].proper_keys().find_map(|key| {
            let compare_keys = |a: &&[ElementId], b: &&[ElementId]| {
                key.iter().map(|&column| a[column]).cmp(key.iter().map(|&column| b[column]))
            };
            // Rows that agree on the key are in one group of its first column.
            let groups = self.values().map(|value| self.get_matching_cells(relation, key[0], value));
            groups.filter(|cells| cells.len() > arity).find_map(|cells| {
                rows.clear();
                rows.extend(cells.chunks_exact(arity));
                rows.sort_by(compare_keys);
                let (first, second) =
                    rows.iter().tuple_windows().find(|(a, b)| compare_keys(a, b).is_eq())?;
                Some(Violation::Key(create_fact(first), create_fact(second)))
            })
        })
    }
}
