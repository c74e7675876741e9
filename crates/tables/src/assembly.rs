//! Assembling one database from the tables of all relations and features.

use dhncheck_core::data::numbering::IdMap;
use dhncheck_core::data::{
    Database, ElementId, Fact, FeatureTable, NamedDatabase, Names, Relation, Schema, Violation,
};
use dhncheck_core::error::{Error, ErrorKind, Result};
use log::Level;

use super::placeholders::{IdBatch, PlaceholderCheck};
use super::row_locations::RowLocations;
use crate::Notice;

/// The values, facts and features of the tables that have been read so far.
pub(super) struct Assembly<'a> {
    pub schema: &'a Schema,
    pub names: Names,
    /// One for each entity, or one for all ids if there are no entities.
    pub id_maps: Vec<IdMap>,
    /// For each relation, its rows in row-major order.
    pub cells: Vec<Vec<ElementId>>,
    /// For each relation whose table has been read, the locations of those rows. An entity need not have a table.
    pub locations: Vec<Option<RowLocations>>,
    pub feature_table: FeatureTable,
    pub notices: Vec<Notice>,
}

impl<'a> Assembly<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        let mut names = Names::default();
        let id_maps = match schema.entities() {
            [] => vec![IdMap::default()],
            entities => {
                entities.iter().map(|&entity| IdMap::for_entity(&schema[entity].name, &mut names)).collect()
            }
        };
        let cells = schema.relations().map(|_| Vec::new()).collect();
        let locations = schema.relations().map(|_| None).collect();
        Self {
            schema,
            names,
            id_maps,
            cells,
            locations,
            feature_table: FeatureTable::default(),
            notices: Vec::new(),
        }
    }

    /// Returns the entity at `entity_index` if its table has been read, so that all its ids are known.
    fn get_listed_entity(&self, entity_index: usize) -> Option<Relation> {
        self.schema
            .entities()
            .get(entity_index)
            .copied()
            .filter(|entity| self.locations[entity.index()].is_some())
    }

    /// Whether row `index` lacks an id, in which case `check` counts it as dropped.
    pub fn has_missing_id(&self, ids: &IdBatch, index: usize, check: &mut PlaceholderCheck) -> Result<bool> {
        for (column, &entity_index) in ids.entity_indices.iter().enumerate() {
            if ids.may_be_missing(column, index)
                && self.id_maps[entity_index].find(ids.get_id(column, index), &self.names).is_none()
                && check.check_missing(ids, column, index, self.get_listed_entity(entity_index).is_some())?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the value of the id in `column` of row `index`. Creates it, unless its entity's table lists all ids.
    pub fn intern_id(
        &mut self,
        ids: &IdBatch,
        column: usize,
        index: usize,
        check: &mut PlaceholderCheck,
    ) -> Result<ElementId> {
        let id = ids.get_id(column, index);
        let entity_index = ids.entity_indices[column];
        if let Some(value) = self.id_maps[entity_index].find(id, &self.names) {
            return Ok(value);
        }
        check.check_new_id(ids, column, index)?;
        if let Some(entity) = self.get_listed_entity(entity_index) {
            return Err(ids
                .batch
                .create_error(index, format!("there is no {} `{id}`", self.schema[entity].name)));
        }
        let value = self.id_maps[entity_index].insert(id, &mut self.names);
        if let Some(entity) = self.schema.entities().get(entity_index).filter(|_| !check.is_entity_table) {
            self.cells[entity.index()].push(value);
        }
        Ok(value)
    }

    /// Builds the database, and fails if it violates a declaration.
    pub fn finish(mut self) -> Result<(NamedDatabase, Vec<Notice>)> {
        let schema = self.schema;
        let names = std::mem::take(&mut self.names);
        self.id_maps.clear();
        let (database, distinct_counts) =
            Database::from_rows(schema, names.len(), &self.cells, std::mem::take(&mut self.feature_table));
        let data = NamedDatabase { names, database, root: None };
        if let Some(violation) = data.database.find_violation(schema) {
            return Err(self.locate_violation(&violation, &data));
        }
        let notices = schema.relations().zip(distinct_counts).filter_map(|(relation, distinct_count)| {
            let name = &schema[relation].name;
            match &self.locations[relation.index()] {
                Some(locations) => Notice::for_merged_rows(name, locations.row_count - distinct_count),
                None => Some(Notice {
                    level: Level::Info,
                    message: format!("{name}: no table, so its values are those in columns of its type"),
                }),
            }
        });
        Ok((data, notices.chain(self.notices).collect()))
    }

    fn locate_violation(&self, violation: &Violation, data: &NamedDatabase) -> Error {
        let message = data.describe_violation(violation, self.schema);
        if let Violation::Feature(feature, _) = violation {
            return Error::new(ErrorKind::Data, message)
                .with_span(self.schema[*feature].table.get_source_span())
                .with_help("add a row for it to the feature's table");
        }
        let rows =
            violation.facts().into_iter().filter_map(|fact| Some((self.find_row(fact)?, fact.relation)));
        if let Some((index, relation)) = rows.max()
            && let Some(locations) = &self.locations[relation.index()]
        {
            return locations.create_error(index, &message).with_span(self.schema[relation].span.clone());
        }
        Error::new(ErrorKind::Data, message)
    }

    /// Returns the index of the first row in `cells` that states the fact.
    fn find_row(&self, Fact { relation, values }: &Fact) -> Option<usize> {
        let is_reversed = |row: &[ElementId]| self.schema[*relation].symmetric && row.iter().rev().eq(values);
        let mut rows = self.cells[relation.index()].chunks_exact(values.len());
        rows.position(|row| *row == values[..] || is_reversed(row))
    }
}
