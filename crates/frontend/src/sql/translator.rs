//! The state of the translation of one `.sql` file.

use std::collections::{BTreeMap, BTreeSet};

use dhncheck_core::data::{Relation, Schema};
use dhncheck_core::error::{Result, SourceSpan};
use dhncheck_core::limits;
use indexmap::IndexMap;
use sqlparser::ast::Cte;

use super::catalogue::{Catalogue, CreatedTable};
use super::formula::{SqlFormula, Variable};
use super::scope::NullableKey;
use super::source_map::SourceMap;

/// The limit on column variables per file. Each use of a common table expression counts separately.
const MAX_VARIABLES: usize = 100_000;

/// The state of one translation. The sibling modules define the methods that translate each construct.
pub(super) struct Translator<'a> {
    pub source_map: &'a SourceMap,
    pub catalogue: &'a mut Catalogue,
    /// The declarations of the files loaded so far, and the tables that this file adds.
    pub schema: Schema,
    /// The relations that the generated text must declare.
    pub used_relations: BTreeSet<Relation>,
    /// The common table expressions. Only the first `visible_cte_count` are in scope.
    pub ctes: &'a [Cte],
    pub visible_cte_count: usize,
    pub variable_count: usize,
    /// The relations that the query reads, each with the span of its first reference.
    pub queried_relations: IndexMap<Relation, SourceSpan>,
    /// The uses of nullable key columns whose NULL rows can affect the result.
    pub unfiltered_keys: BTreeMap<Variable, NullableKey>,
}

impl<'a> Translator<'a> {
    pub fn new(source_map: &'a SourceMap, catalogue: &'a mut Catalogue, schema: &Schema) -> Self {
        Self {
            source_map,
            catalogue,
            schema: schema.clone(),
            used_relations: BTreeSet::new(),
            ctes: &[],
            visible_cte_count: 0,
            variable_count: 0,
            queried_relations: IndexMap::new(),
            unfiltered_keys: BTreeMap::new(),
        }
    }

    pub fn get_table(&self, relation: Relation) -> Option<&CreatedTable> {
        self.catalogue.tables.get(&self.schema[relation].name)
    }

    pub fn allocate_variables(&mut self, count: usize) -> Result<Vec<Variable>> {
        self.variable_count += count;
        limits::check_limit(self.variable_count, MAX_VARIABLES, "cells in the rows that a query reads")?;
        Ok((self.variable_count - count..self.variable_count).collect())
    }

    /// Allocates one variable per column of `relation`, and returns them with the atom over them.
    pub fn build_row_atom(&mut self, relation: Relation) -> Result<(Vec<Variable>, SqlFormula)> {
        self.used_relations.insert(relation);
        let variables = self.allocate_variables(self.schema[relation].arity())?;
        Ok((variables.clone(), SqlFormula::Atom(self.schema[relation].name.clone(), variables)))
    }
}
