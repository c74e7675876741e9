//! An indexed database, optimised for queries.

use std::cmp::Ordering;

use rayon::prelude::*;

use super::index::RelationIndex;
use super::{Declaration, ElementId, Fact, Facts, Feature, FeatureTable, Relation, Schema, Tuple};

/// A database, indexed by every column. Symmetric relations hold in both directions.
#[derive(Clone, Debug)]
pub struct Database {
    size: usize,
    relation_indexes: Vec<RelationIndex>,
    feature_table: FeatureTable,
}

impl Database {
    /// Indexes `facts`.
    pub fn new(schema: &Schema, facts: &Facts) -> Self {
        let mut relation_indexes = vec![RelationIndex::default(); schema.relations().len()];
        let mut cells = vec![Vec::new(); relation_indexes.len()];
        for Fact { relation, values } in &facts.list {
            match values[..] {
                [value] => relation_indexes[relation.index()].add_to_diagonal(facts.size, value),
                ref row => cells[relation.index()].extend_from_slice(row),
            }
        }
        for (relation, rows) in schema.relations().zip(cells).filter(|(_, rows)| !rows.is_empty()) {
            relation_indexes[relation.index()].insert_rows(facts.size, &schema[relation], &rows);
        }
        let mut database =
            Self { size: facts.size, relation_indexes, feature_table: FeatureTable::default() };
        let mut feature_table = FeatureTable::default();
        for feature in schema.features() {
            let default = schema[feature].default_row();
            for value in database.values().filter(|&value| database.has_feature(schema, feature, value)) {
                feature_table.set(
                    feature,
                    value,
                    facts.feature_table.get(feature, value).unwrap_or(&default),
                );
            }
        }
        database.feature_table = feature_table;
        database
    }

    /// Whether `value` belongs to the entity of `feature`. Always true if the feature has no entity.
    pub fn has_feature(&self, schema: &Schema, feature: Feature, value: ElementId) -> bool {
        schema[feature].entity().is_none_or(|entity| self.has_label(entity, value))
    }

    /// The feature values. A missing row means that the feature is 0.
    pub fn feature_table(&self) -> &FeatureTable {
        &self.feature_table
    }

    /// Indexes `cells`, which holds the rows of each relation in row-major order, over `size` values. Also returns the
    /// number of distinct rows of each relation.
    pub fn from_rows(
        schema: &Schema,
        size: usize,
        cells: &[Vec<ElementId>],
        feature_table: FeatureTable,
    ) -> (Self, Vec<usize>) {
        let build_index = |(relation, rows): (Relation, &Vec<ElementId>)| {
            let mut relation_index = RelationIndex::default();
            let distinct_count = relation_index.insert_rows(size, &schema[relation], rows);
            (relation_index, distinct_count)
        };
        let relations: Vec<_> = schema.relations().zip(cells).collect();
        let (relation_indexes, distinct_counts) = relations.into_par_iter().map(build_index).unzip();
        (Self { size, relation_indexes, feature_table }, distinct_counts)
    }

    /// Adds a relation that was declared after all others, with its `rows` in row-major order.
    pub fn append_relation(&mut self, declaration: &Declaration, rows: &[ElementId]) {
        let mut relation_index = RelationIndex::default();
        relation_index.insert_rows(self.size, declaration, rows);
        self.relation_indexes.push(relation_index);
    }

    /// Returns the facts, sorted and deduplicated, with each symmetric fact in one direction only.
    pub fn facts(&self) -> Facts {
        let list_relation_facts = |(index, relation_index): (usize, &RelationIndex)| {
            let relation = Relation::from_index(index);
            let symmetric = relation_index.symmetric;
            let rows = self.iter_rows(relation).filter(move |row| !symmetric || row[0] <= row[1]);
            rows.map(move |values| Fact { relation, values })
        };
        Facts {
            size: self.size,
            list: self.relation_indexes.iter().enumerate().flat_map(list_relation_facts).collect(),
            feature_table: self.feature_table.clone(),
        }
    }

    /// The number of values.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The number of relations, which is that of its schema.
    pub fn relation_count(&self) -> usize {
        self.relation_indexes.len()
    }

    /// Every value.
    pub fn values(&self) -> std::ops::Range<ElementId> {
        0..self.size as ElementId
    }

    /// Whether `relation(value, ..., value)` is a fact.
    #[inline]
    pub fn has_label(&self, relation: Relation, value: ElementId) -> bool {
        self.relation_indexes[relation.index()].diagonal.contains(value as usize)
    }

    /// Returns, for each value, the smallest value with the same labels and loops.
    pub fn compute_label_representatives(&self) -> Vec<ElementId> {
        let mut representatives = vec![0; self.size];
        for RelationIndex { diagonal, .. } in
            self.relation_indexes.iter().filter(|relation_index| !relation_index.diagonal.is_clear())
        {
            // Each class splits into the values with this label and those without it.
            let mut labelled_representatives = vec![None; self.size];
            let mut unlabelled_representatives = vec![None; self.size];
            for (value, representative) in representatives.iter_mut().enumerate() {
                let split_representatives = if diagonal.contains(value) {
                    &mut labelled_representatives
                } else {
                    &mut unlabelled_representatives
                };
                *representative =
                    *split_representatives[*representative as usize].get_or_insert(value as ElementId);
            }
        }
        representatives
    }

    /// Whether `relation(row)` is a fact.
    pub fn contains(&self, relation: Relation, row: &[ElementId]) -> bool {
        if let [value] = row {
            return self.has_label(relation, *value);
        }
        let cells = self.get_matching_cells(relation, 0, row[0]);
        match row {
            [_, second] => cells.as_chunks::<2>().0.binary_search_by_key(second, |pair| pair[1]).is_ok(),
            _ => {
                let mut remaining = cells;
                while !remaining.is_empty() {
                    let (before, from_middle) =
                        remaining.split_at(remaining.len() / row.len() / 2 * row.len());
                    let (middle, after) = from_middle.split_at(row.len());
                    remaining = match row.cmp(middle) {
                        Ordering::Less => before,
                        Ordering::Equal => return true,
                        Ordering::Greater => after,
                    };
                }
                false
            }
        }
    }

    /// Returns the rows of `relation` that have `value` in `column`, in row-major order. The arity must be at least 2.
    #[inline]
    pub fn get_matching_cells(&self, relation: Relation, column: usize, value: ElementId) -> &[ElementId] {
        let columns = &self.relation_indexes[relation.index()].column_indexes;
        columns.get(column).map_or(&[], |column_index| {
            let offset = |value: ElementId| column_index.offsets[value as usize] as usize * columns.len();
            &column_index.cells[offset(value)..offset(value + 1)]
        })
    }

    /// Iterates over the rows of `relation` in ascending order.
    pub fn iter_rows(&self, relation: Relation) -> impl Iterator<Item = Tuple> {
        let RelationIndex { diagonal, column_indexes, .. } = &self.relation_indexes[relation.index()];
        let unary = column_indexes.is_empty().then(|| diagonal.ones().map(|v| Tuple::from([v as ElementId])));
        let non_unary = column_indexes
            .first()
            .map(|first| first.cells.chunks_exact(column_indexes.len()).map(Tuple::from));
        unary.into_iter().flatten().chain(non_unary.into_iter().flatten())
    }

    /// Returns the other values that share a fact with `value`, in ascending order.
    pub fn collect_neighbours(&self, schema: &Schema, value: ElementId) -> Vec<ElementId> {
        let mut neighbours = Vec::new();
        for (relation, relation_index) in schema.relations().zip(&self.relation_indexes) {
            for column in 0..relation_index.column_indexes.len() {
                neighbours.extend(
                    self.get_matching_cells(relation, column, value).iter().filter(|&&other| other != value),
                );
            }
        }
        neighbours.sort_unstable();
        neighbours.dedup();
        neighbours
    }

    /// Returns the maximum degree of any value.
    pub fn compute_max_degree(&self, schema: &Schema) -> usize {
        self.values().map(|value| self.collect_neighbours(schema, value).len()).max().unwrap_or(0)
    }
}
