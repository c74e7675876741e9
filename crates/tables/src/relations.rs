//! The tables of relations and entities.

use dhncheck_core::data::Relation;
use dhncheck_core::data::ids::run_pipeline;
use dhncheck_core::error::Result;
use itertools::Itertools;

use super::assembly::Assembly;
use super::flags::{FlagCheck, get_flag_role};
use super::placeholders::{IdBatch, PlaceholderCheck};
use super::request::{ColumnRequest, Role};
use super::row_locations::RowLocations;
use super::store::Store;

/// The state of reading one relation's table.
struct RelationReader<'a> {
    relation: Relation,
    locations: RowLocations,
    placeholders: PlaceholderCheck,
    flags: FlagCheck<'a>,
}

impl Assembly<'_> {
    pub(super) fn read_relation(&mut self, store: &Store, relation: Relation) -> Result<()> {
        let declaration = &self.schema[relation];
        let entity_indices = self.schema.resolve_column_entities(declaration, declaration.arity())?;
        let Some(table) = store.find_table(declaration)? else {
            let is_optional = declaration.is_entity && declaration.source.is_none();
            return is_optional.ok_or_else(|| store.create_missing_table_error(declaration));
        };
        let request = ColumnRequest {
            required: declaration.table_columns().into_iter().map(|name| (name, Role::Id)).collect(),
            get_optional_role: &|column| get_flag_role(declaration, column),
        };
        let mut reader = RelationReader {
            relation,
            locations: RowLocations::default(),
            placeholders: PlaceholderCheck::new(declaration),
            flags: FlagCheck::new(declaration),
        };
        run_pipeline(
            |send| table.read(&request, send),
            |batch| self.add_facts(&mut reader, &IdBatch::new(&batch, &entity_indices)),
        )?;
        self.notices.extend(reader.placeholders.finish(&declaration.name)?);
        self.notices.extend(reader.flags.finish()?);
        self.locations[relation.index()] = Some(reader.locations);
        Ok(())
    }

    fn add_facts(&mut self, reader: &mut RelationReader, ids: &IdBatch) -> Result<()> {
        let RelationReader { relation, locations, placeholders, flags } = reader;
        let batch = ids.batch;
        locations.start_batch(batch);
        placeholders.start_batch(batch)?;
        let flag_column = flags.start_batch(batch)?;
        let columns = batch.columns.iter().zip(ids.entity_indices);
        let existing_values = columns
            .map(|(column, &entity_index)| self.id_maps[entity_index].find_batch(&column.cells, &self.names))
            .collect_vec();
        for (index, &row) in batch.rows.iter().enumerate() {
            if existing_values.iter().any(|values| values[index].is_none())
                && self.has_missing_id(ids, index, placeholders)?
            {
                continue;
            }
            // The id in a row whose flag is false is still a value.
            let is_fact = flag_column.map_or(Ok(true), |column| flags.is_fact(batch, column, index))?;
            for (column, values) in existing_values.iter().enumerate() {
                let value = match values[index] {
                    Some(value) => value,
                    None => self.intern_id(ids, column, index, placeholders)?,
                };
                if is_fact {
                    self.cells[relation.index()].push(value);
                }
            }
            if is_fact {
                locations.push_row(row);
            }
        }
        placeholders.end_batch(batch);
        Ok(())
    }
}
