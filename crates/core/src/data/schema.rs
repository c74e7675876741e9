//! The declared relations, entities and features.

use std::ops::Index;

use indexmap::IndexMap;

use super::{Column, Declaration, Feature, FeatureDeclaration, Relation};
use crate::error::{Error, ErrorKind, Result, Source};

/// The declarations of all files of a question, merged by name.
#[derive(Clone, Debug, Default)]
pub struct Schema {
    declarations: IndexMap<String, Declaration>,
    entities: Vec<Relation>,
    features: IndexMap<String, FeatureDeclaration>,
}

impl Schema {
    /// Adds a relation, or merges `declaration` into the existing one of the same name.
    pub fn declare(&mut self, declaration: Declaration) -> Result<Relation> {
        if let Some(feature) = self.features.get(&declaration.name) {
            return Err(feature.table.create_conflict_error(declaration, "kind: one is a feature"));
        }
        if let Some(existing) = self.find_relation(&declaration.name) {
            return self.declarations[existing.index()].merge(declaration).map(|()| existing);
        }
        let relation = Relation::from_index(self.declarations.len());
        if declaration.is_entity {
            self.entities.push(relation);
        }
        self.declarations.insert(declaration.name.clone(), declaration);
        Ok(relation)
    }

    /// Records that the relation of this `name` has a `CREATE TABLE`.
    pub fn mark_created(&mut self, name: &str) {
        if let Some(declaration) = self.declarations.get_mut(name) {
            declaration.has_create_table = true;
        }
    }

    /// Adds a feature, or merges `declaration` into the existing one of the same name.
    pub fn declare_feature(&mut self, declaration: FeatureDeclaration) -> Result<Feature> {
        if let Some(relation) = self.declarations.get(declaration.name()) {
            return Err(relation.create_conflict_error(declaration.table, "kind: one is a feature"));
        }
        let Some((index, _, existing)) = self.features.get_full_mut(declaration.name()) else {
            return Ok(Feature(
                self.features.insert_full(declaration.name().to_owned(), declaration).0 as u32,
            ));
        };
        if existing.width() != declaration.width() {
            return Err(existing.table.create_conflict_error(declaration.table, "width"));
        }
        if existing.low != declaration.low || existing.high != declaration.high {
            return Err(existing.table.create_conflict_error(declaration.table, "range"));
        }
        existing.table.merge(declaration.table)?;
        Ok(Feature(index as u32))
    }

    /// The feature of this name.
    pub fn find_feature(&self, name: &str) -> Option<Feature> {
        self.features.get_index_of(name).map(|index| Feature(index as u32))
    }

    /// Every feature, in the order of declaration.
    pub fn features(&self) -> impl ExactSizeIterator<Item = Feature> + Clone + use<> {
        (0..self.features.len() as u32).map(Feature)
    }

    /// Adds an unconstrained relation of `arity` columns, with a name that cannot occur in source text.
    pub fn declare_auxiliary(&mut self, arity: usize) -> Relation {
        let index = self.declarations.len();
        let column = Column { name: String::new(), entity: None };
        let declaration =
            Declaration::new(format!("`{index}"), vec![column; arity], Source::new("", "").create_span(0..0));
        self.declarations.insert(declaration.name.clone(), declaration);
        Relation::from_index(index)
    }

    /// Returns the relation named `name`.
    pub fn find_relation(&self, name: &str) -> Option<Relation> {
        self.declarations.get_index_of(name).map(Relation::from_index)
    }

    /// Every relation, entities included, in the order of declaration.
    pub fn relations(&self) -> impl ExactSizeIterator<Item = Relation> + Clone + use<> {
        (0..self.declarations.len()).map(Relation::from_index)
    }

    /// The entities. If there are any, each value is in exactly one.
    pub fn entities(&self) -> &[Relation] {
        &self.entities
    }

    /// Returns, for each of the first `id_column_count` columns of `declaration`, the index in [`Self::entities`] of
    /// the entity whose ids it holds. The index is 0 if the schema has no entities.
    pub fn resolve_column_entities(
        &self,
        declaration: &Declaration,
        id_column_count: usize,
    ) -> Result<Vec<usize>> {
        let entities = self.entities();
        let resolve_entity = |column: &Column| {
            let entity =
                if declaration.is_entity { self.find_relation(&declaration.name) } else { column.entity };
            let entity_index = entities.iter().position(|&other| Some(other) == entity);
            entity_index.or((entities.len() <= 1).then_some(0)).ok_or_else(|| {
                Error::new(
                    ErrorKind::Data,
                    format!("column `{}` does not say whose ids it holds", column.name),
                )
                .with_help("ids in tables are per entity, so give each column a type, as in `id: Account`")
            })
        };
        declaration.columns[..id_column_count].iter().map(resolve_entity).collect()
    }

    /// Iterates over the relations that have a proper key.
    pub fn iter_keyed_relations(&self) -> impl Iterator<Item = Relation> {
        self.relations().filter(|&relation| self[relation].proper_keys().next().is_some())
    }

    /// Iterates over the entities that a value in `column` of `relation` must belong to. A symmetric relation imposes
    /// the types of both columns.
    pub fn iter_column_types(&self, relation: Relation, column: usize) -> impl Iterator<Item = Relation> {
        let declaration = &self[relation];
        let opposite_column = declaration.symmetric.then(|| &declaration.columns[1 - column]);
        [Some(&declaration.columns[column]), opposite_column]
            .into_iter()
            .flatten()
            .filter_map(|column| column.entity)
    }
}

impl Index<Relation> for Schema {
    type Output = Declaration;

    #[inline]
    fn index(&self, relation: Relation) -> &Declaration {
        &self.declarations[relation.index()]
    }
}

impl Index<Feature> for Schema {
    type Output = FeatureDeclaration;

    #[inline]
    fn index(&self, feature: Feature) -> &FeatureDeclaration {
        &self.features[feature.index()]
    }
}
