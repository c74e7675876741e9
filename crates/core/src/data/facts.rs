//! A database as an editable list of facts.

use super::{ElementId, Feature, FeatureTable, Relation, Schema, Tuple};
use crate::number::FeatureValue;

/// One fact.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fact {
    /// The relation that holds.
    pub relation: Relation,
    /// The arguments.
    pub values: Tuple,
}

impl Fact {
    /// The fact `relation(values)`.
    pub fn new(relation: Relation, values: impl IntoIterator<Item = ElementId>) -> Self {
        Self { relation, values: values.into_iter().collect() }
    }

    /// The fact `relation(value, ..., value)`: a unary one, or a loop.
    pub fn label(schema: &Schema, relation: Relation, value: ElementId) -> Self {
        Self::new(relation, std::iter::repeat_n(value, schema[relation].arity()))
    }

    /// Sorts the arguments in ascending order if the relation is symmetric.
    #[must_use]
    pub fn canonicalise_direction(mut self, schema: &Schema) -> Self {
        if schema[self.relation].symmetric {
            self.values.sort_unstable();
        }
        self
    }
}

/// A database as a plain list. Facts may repeat, and a symmetric fact may be listed in one direction only.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// The values are `0..size`.
    pub size: usize,
    /// The facts.
    pub list: Vec<Fact>,
    /// The feature values. [`super::Database::new`] defaults missing rows, and ignores rows on the wrong entity.
    pub feature_table: FeatureTable,
}

impl Facts {
    /// Creates a database with `size` values and no facts.
    pub fn with_size(size: usize) -> Self {
        Self { size, ..Self::default() }
    }

    /// Adds an isolated value and returns its id.
    pub fn add_value(&mut self) -> ElementId {
        self.size += 1;
        self.size as ElementId - 1
    }

    /// Adds a fact.
    pub fn add(&mut self, relation: Relation, values: impl IntoIterator<Item = ElementId>) {
        self.list.push(Fact::new(relation, values));
    }

    /// Sets `coordinate` of `feature` at `value`. If `value` has no row yet, the other coordinates get their defaults.
    pub fn set_feature_value(
        &mut self,
        schema: &Schema,
        feature: Feature,
        value: ElementId,
        coordinate: usize,
        feature_value: FeatureValue,
    ) {
        let mut row = self.get_feature_row(schema, feature, value);
        row[coordinate] = feature_value;
        self.feature_table.set(feature, value, &row);
    }

    /// Returns the coordinates of `feature` at `value`, or the default row. `value` must belong to the feature's
    /// entity.
    pub fn get_feature_row(&self, schema: &Schema, feature: Feature, value: ElementId) -> Vec<FeatureValue> {
        self.feature_table.get(feature, value).map_or_else(|| schema[feature].default_row(), <[_]>::to_vec)
    }

    /// Returns, for each value, whether it occurs in a fact.
    pub fn compute_active_domain(&self) -> Vec<bool> {
        let mut active = vec![false; self.size];
        for &value in self.list.iter().flat_map(|fact| &fact.values) {
            active[value as usize] = true;
        }
        active
    }

    /// Sorts and deduplicates the list, keeping one direction of each symmetric fact.
    pub fn normalise(&mut self, schema: &Schema) {
        for fact in self.list.iter_mut().filter(|fact| schema[fact.relation].symmetric) {
            fact.values.sort_unstable();
        }
        // Facts are mostly ordered by value already, so this stable sort leaves long sorted runs for the second sort.
        self.list.sort_by_key(|fact| fact.relation);
        self.list.sort();
        self.list.dedup();
    }

    /// Applies `image`, a partial map from values to `0..size`. Facts with an unmapped value are dropped. If several
    /// values have the same image, it gets the features of the first.
    #[must_use]
    pub fn map_values(&self, size: usize, image: impl Fn(ElementId) -> Option<ElementId>) -> Self {
        let map_fact = |fact: &Fact| {
            let values = fact.values.iter().map(|&value| image(value)).collect::<Option<_>>()?;
            Some(Fact { relation: fact.relation, values })
        };
        let mut feature_table = FeatureTable::default();
        feature_table.copy_from(&self.feature_table, &image);
        Self { size, list: self.list.iter().filter_map(map_fact).collect(), feature_table }
    }

    /// Returns the disjoint union of `parts`. The ids of each part are offset by the total size of the earlier parts.
    pub fn disjoint_union<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut union = Self::default();
        for part in parts {
            let offset = union.size as ElementId;
            union.list.extend(part.map_values(0, |value| Some(offset + value)).list);
            union.feature_table.copy_from(&part.feature_table, |value| [offset + value]);
            union.size += part.size;
        }
        union
    }

    /// Returns the subdatabase induced by the values that satisfy `keep`, renumbered in the same order.
    #[must_use]
    pub fn restrict_to(&self, keep: impl Fn(ElementId) -> bool) -> Self {
        let mut size = 0;
        let mut allocate_id = || {
            size += 1;
            size as ElementId - 1
        };
        let images: Vec<_> =
            (0..self.size as ElementId).map(|value| keep(value).then(&mut allocate_id)).collect();
        self.map_values(size, |value| images[value as usize])
    }
}
