//! The `.facts` text format. One thread parses the items, while another assigns ids to their values.

mod lexer;
mod parser;

use std::sync::Arc;

pub use self::lexer::is_word;
use self::parser::{Batch, FactsParser, Item};
use super::ids::run_pipeline;
use super::numbering::IdMap;
use super::{Database, ElementId, FeatureTable, NamedDatabase, Names, Relation, Schema};
use crate::error::{Error, ErrorKind, Result, Source};

impl NamedDatabase {
    /// Parses `source` and validates it against `schema`. A typed column implies the entity of its values.
    pub fn parse(source: &Arc<Source>, schema: &Schema) -> Result<Self> {
        let mut names = Names::default();
        let mut id_map = IdMap::default();
        let mut root = None;
        let mut cells = vec![Vec::new(); schema.relations().len()];
        let mut implied_entities = Vec::new();
        let mut feature_table = FeatureTable::default();
        let consume_batch = |Batch { ids, items, feature_rows }| {
            let mut feature_rows = feature_rows.into_iter();
            for (index, (existing_value, item)) in
                id_map.find_batch(&ids, &names).into_iter().zip(items).enumerate()
            {
                let existing_value = existing_value.or_else(|| id_map.find(ids.get(index), &names));
                let value = existing_value.unwrap_or_else(|| id_map.insert(ids.get(index), &mut names));
                implied_entities.resize(names.len(), None);
                match item {
                    Item::Fact(relation) => {
                        let relation_cells = &mut cells[relation.index()];
                        let columns = &schema[relation].columns;
                        if !schema.entities().is_empty() && implied_entities[value as usize].is_none() {
                            implied_entities[value as usize] =
                                columns[relation_cells.len() % columns.len()].entity;
                        }
                        relation_cells.push(value);
                    }
                    Item::Feature(feature) => {
                        let (row, bytes) = feature_rows.next().expect("each feature item has a row");
                        implied_entities[value as usize] =
                            implied_entities[value as usize].or(schema[feature].entity());
                        if !feature_table.try_insert(feature, value, &row) {
                            let message =
                                format!("this value has another `{}` already", schema[feature].name());
                            return Err(
                                Error::new(ErrorKind::Data, message).with_span(source.create_span(bytes))
                            );
                        }
                    }
                    Item::Root => root = Some(value),
                    Item::Value => {}
                }
            }
            Ok(())
        };
        run_pipeline(|send| FactsParser::new(source, schema).parse_batches(send), consume_batch)?;
        if names.is_empty() {
            let message = format!("{} has no values", source.path.display());
            return Err(
                Error::new(ErrorKind::Data, message).with_help("add a fact, or a line such as `value a`")
            );
        }
        add_implied_entities(schema, &mut cells, implied_entities);
        let data =
            Self { database: Database::from_rows(schema, names.len(), &cells, feature_table).0, names, root };
        match data.database.find_violation(schema) {
            None => Ok(data),
            Some(violation) => Err(FactsParser::new(source, schema).locate_violation(&violation, &data)?),
        }
    }
}

/// Adds each value without an explicit entity to its entry in `implied_entities`: the first that a column implied.
fn add_implied_entities(
    schema: &Schema,
    cells: &mut [Vec<ElementId>],
    mut implied_entities: Vec<Option<Relation>>,
) {
    for &value in schema.entities().iter().flat_map(|entity| &cells[entity.index()]) {
        implied_entities[value as usize] = None;
    }
    for (entity, value) in implied_entities.into_iter().zip(0..) {
        if let Some(entity) = entity {
            cells[entity.index()].push(value);
        }
    }
}
