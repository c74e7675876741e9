//! Checks of the declarations that a proof relies on against the guarantees of the `CREATE TABLE` statements.
//!
//! A query reads the stored rows, whatever is declared. If a table has a `CREATE TABLE`, a stronger declaration is
//! rejected. Otherwise each property that the query assumes is reported as a premise.

use std::path::Path;

use dhncheck_core::data::{Declaration, Relation, Schema};
use dhncheck_core::error::{Error, ErrorKind, Result, SourceSpan};
use indexmap::IndexMap;
use itertools::Itertools;

use super::catalogue::{CreatedTable, ForeignKey, Nullability, Premise};
use super::translator::Translator;
use super::types::ColumnType;

fn build_error(message: String, span: &SourceSpan, help: &str) -> Error {
    Error::new(ErrorKind::Schema, message).with_span(span.clone()).with_help(help)
}

impl Translator<'_> {
    fn list_tables(&self) -> impl Iterator<Item = (Relation, &CreatedTable)> {
        self.schema.relations().filter_map(|relation| Some((relation, self.get_table(relation)?)))
    }

    /// Checks the constraints that are assumed of the relations, whether or not there is a query.
    pub(super) fn check_constraints(&self) -> Result<()> {
        for (relation, table) in self.list_tables() {
            table.foreign_keys.iter().try_for_each(|key| self.check_foreign_key(relation, key))?;
            let is_mirrored = |key: &ForeignKey| {
                let mirror = key.columns.iter().map(|column| 1 - column).collect_vec();
                table.foreign_keys.iter().any(|other| {
                    (&other.columns, other.target, &other.target_columns)
                        == (&mirror, key.target, &key.target_columns)
                })
            };
            // A column's entity is imposed on both columns by the declaration itself.
            let is_typed = |key: &ForeignKey| {
                self.schema.iter_column_types(relation, key.columns[0]).contains(&key.target)
            };
            if self.schema[relation].symmetric
                && (table.keys.iter().any(|key| key.len() == 1)
                    || !table.foreign_keys.iter().all(|key| is_typed(key) || is_mirrored(key)))
            {
                return Err(build_error(
                    format!(
                        "`{}` is declared symmetric, but its table constrains one direction only",
                        table.name
                    ),
                    &table.span,
                    "remove `symmetric`, and read both directions with `R(x, y) or R(y, x)`",
                ));
            }
        }
        Ok(())
    }

    /// Checks `key` of `relation` against its target, whose `CREATE TABLE` may have been loaded after `key`.
    pub(super) fn check_foreign_key(&self, relation: Relation, key: &ForeignKey) -> Result<()> {
        let target = &self.schema[key.target];
        for (&column, &target_column) in key.columns.iter().zip(&key.target_columns) {
            let (source_type, target_type) =
                (self.get_value_type(relation, column), self.get_value_type(key.target, target_column));
            self.check_comparable(&source_type, &target_type, &key.span)?;
            if source_type.entity.is_some()
                && target_type.entity.is_none()
                && self.schema.entities().len() > 1
            {
                return Err(build_error(
                    format!("the foreign key refers to a column of `{}` that has no entity", target.name),
                    &key.span,
                    "declare that relation with a type for each column, as in `id: Account`",
                ));
            }
        }
        let table = self.get_table(key.target).filter(|_| key.is_implicit);
        if table.is_some_and(|table| table.primary_key.as_ref() != Some(&key.target_columns)) {
            let message = format!("`{}` has no primary key of ids, so name the columns", target.name);
            return Err(Error::new(ErrorKind::Schema, message).with_span(key.span.clone()));
        }
        Ok(())
    }

    /// Checks the tables that the last translated query depends on, and returns its premises.
    pub(super) fn check_guarantees(&self) -> Result<Vec<Premise>> {
        let mut premises = Vec::new();
        for (&relation, span) in &self.queried_relations {
            match self.get_table(relation) {
                Some(table) => self.check_queried_table(&self.schema[relation], table, span)?,
                None => premises.extend(
                    list_premises(&self.schema, relation).map(|text| Premise { text, span: span.clone() }),
                ),
            }
        }
        if let Some(span) = premises.first().map(|premise| premise.span.clone()) {
            let text = "compared columns have one type, and are equal only if their bytes are".to_owned();
            premises.push(Premise { text, span });
        }
        let reachable = self.find_reachable_relations();
        for (&relation, span) in &reachable {
            let Some(table) = self.get_table(relation) else { continue };
            check_traits(&self.schema[relation], table, span)?;
            table.foreign_keys.iter().try_for_each(|key| self.check_target_rows(key))?;
        }
        for &entity in self.schema.entities() {
            if self.queried_relations.contains_key(&entity) {
                self.check_entity_references(entity, self.schema.relations())?;
            } else if self.get_table(entity).is_some() {
                self.check_entity_references(entity, reachable.keys().copied())?;
            }
        }
        if let Some(key) = self.list_tables().flat_map(|(_, table)| &table.foreign_keys).next() {
            let text =
                "foreign keys are enforced, which on SQLite needs `PRAGMA foreign_keys = ON`".to_owned();
            premises.push(Premise { text, span: key.span.clone() });
        }
        Ok(premises)
    }

    /// The relations that the query reads, and those reachable from them through foreign keys.
    fn find_reachable_relations(&self) -> IndexMap<Relation, SourceSpan> {
        let mut reachable = self.queried_relations.clone();
        let mut index = 0;
        while let Some((&relation, _)) = reachable.get_index(index) {
            for key in self.get_table(relation).into_iter().flat_map(|table| &table.foreign_keys) {
                reachable.entry(key.target).or_insert_with(|| key.span.clone());
            }
            index += 1;
        }
        reachable
    }

    fn check_queried_table(
        &self,
        declaration: &Declaration,
        table: &CreatedTable,
        span: &SourceSpan,
    ) -> Result<()> {
        let name = &declaration.name;
        if declaration.symmetric {
            return Err(build_error(
                format!(
                    "`{name}` is declared symmetric, but its CREATE TABLE allows a row without its reverse"
                ),
                span,
                "remove `symmetric`; if the table lists both directions, say so with `assume`",
            ));
        }
        if has_other_source(declaration) {
            return Err(build_error(
                format!("the query reads the table `{name}`, but the relation has another source"),
                span,
                "give the relation with the `from` clause a name that no table has",
            ));
        }
        let is_untyped = |index| table.get_column(index).column_type == ColumnType::Untyped;
        match (0..declaration.arity()).find(|&index| is_untyped(index)) {
            Some(index) if self.catalogue.has_dhn_file => Err(build_error(
                format!("`{name}.{}` has no type", table.get_column(index).name),
                span,
                "`1` and `'1'` in it differ to a query, but are one id to a `.dhn` file; give the column a type",
            )),
            _ => Ok(()),
        }
    }

    /// Checks that every row that `key` references is a fact. A NULL in another primary key column of the target would
    /// drop the row.
    fn check_target_rows(&self, key: &ForeignKey) -> Result<()> {
        let Some(table) = self.get_table(key.target) else { return Ok(()) };
        let drops_row = |&index: &usize| {
            table.get_column(index).nullability == Nullability::NullableKey
                && !key.target_columns.contains(&index)
                && (self.catalogue.has_dhn_file || table.has_foreign_key_on(index))
        };
        (0..self.schema[key.target].arity()).find(drops_row).map_or(Ok(()), |index| {
            let column = table.get_column(index);
            let message = format!("`{}.{}` may be NULL on SQLite", table.name, column.name);
            Err(build_error(message, &column.span, "a foreign key refers to its rows; declare it NOT NULL"))
        })
    }

    /// Every id of `entity` is assumed to be in its table, so each of `relations` that has a `CREATE TABLE` must
    /// reference it.
    fn check_entity_references(
        &self,
        entity: Relation,
        relations: impl Iterator<Item = Relation>,
    ) -> Result<()> {
        let name = &self.schema[entity].name;
        let is_only_entity = self.schema.entities().len() == 1;
        for relation in relations {
            let Some(table) = self.get_table(relation) else { continue };
            for (index, declared) in self.schema[relation].columns.iter().enumerate() {
                if (is_only_entity || declared.entity == Some(entity))
                    && !self.has_foreign_key_path(entity, (relation, index), &mut Vec::new())
                {
                    let column = table.get_column(index);
                    let message = format!(
                        "`{}.{}` is taken to hold ids of the entity `{name}`, but has no REFERENCES to it",
                        table.name, column.name
                    );
                    let help = format!(
                        "add `REFERENCES {name}`, give the column another entity, or declare `{name}` as a relation"
                    );
                    return Err(build_error(message, &column.span, &help));
                }
            }
        }
        Ok(())
    }

    /// Whether a chain of foreign keys leads from the `column` to the `entity`, or to a relation that a premise covers.
    fn has_foreign_key_path(
        &self,
        entity: Relation,
        column: (Relation, usize),
        visited: &mut Vec<(Relation, usize)>,
    ) -> bool {
        let Some(table) = self.get_table(column.0).filter(|_| column.0 != entity) else {
            return column.0 == entity || self.get_table(entity).is_none();
        };
        if visited.contains(&column) {
            return false;
        }
        visited.push(column);
        table.foreign_keys.iter().any(|key| {
            let mut pairs = key.columns.iter().zip(&key.target_columns);
            pairs.any(|(&source, &target)| {
                source == column.1 && self.has_foreign_key_path(entity, (key.target, target), visited)
            })
        })
    }
}

fn check_traits(declaration: &Declaration, table: &CreatedTable, span: &SourceSpan) -> Result<()> {
    let list_columns = |indices: &[usize], separator| {
        indices.iter().map(|&index| &table.get_column(index).name).join(separator)
    };
    let is_guaranteed =
        |declared: &[usize]| table.keys.iter().any(|key| key.iter().all(|column| declared.contains(column)));
    let (trait_text, constraint) = match declaration.proper_keys().find(|key| !is_guaranteed(key)) {
        Some(key) => {
            (format!("key({})", list_columns(key, ", ")), format!("UNIQUE ({})", list_columns(key, ", ")))
        }
        None if declaration.irreflexive && !table.has_inequality => {
            ("irreflexive".to_owned(), format!("CHECK ({})", list_columns(&[0, 1], " <> ")))
        }
        None => return Ok(()),
    };
    Err(build_error(
        format!(
            "`{}` is declared with `{trait_text}`, which its CREATE TABLE does not guarantee",
            declaration.name
        ),
        span,
        &format!("add `{constraint}` to the table, or replace the trait by an `assume`, which reports list"),
    ))
}

/// Whether the `from` clause of `declaration` selects other rows than the table with the relation's name.
fn has_other_source(declaration: &Declaration) -> bool {
    let table = Path::new(declaration.table());
    let has_same_name = [Some(table.as_os_str()), table.file_stem()]
        .into_iter()
        .flatten()
        .any(|name| name.eq_ignore_ascii_case(&declaration.name));
    let mut columns = declaration.columns.iter().zip(declaration.table_columns());
    !has_same_name || !columns.all(|(column, source)| column.name.eq_ignore_ascii_case(source))
}

/// The properties that a query assumes of a `relation` without a `CREATE TABLE`.
fn list_premises(schema: &Schema, relation: Relation) -> impl Iterator<Item = String> {
    let declaration = &schema[relation];
    let properties = [
        (true, "has no NULL, no repeated row and no undeclared column"),
        (declaration.symmetric, "lists both directions of each pair, as it is declared symmetric"),
        (declaration.is_entity, "lists every id of its entity that any table has"),
        (!declaration.is_entity && !schema.entities().is_empty(), "has only ids that their entities list"),
        (has_other_source(declaration), "has exactly the rows of its `from` clause"),
    ];
    let applicable = properties.into_iter().filter(|(applies, _)| *applies);
    applicable.map(|(_, property)| format!("table `{}` {property}", declaration.name))
}
