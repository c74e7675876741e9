//! Translation of `CREATE TABLE`, which declares a new relation or adds metadata to a declared one.

use dhncheck_core::data::{Column, Declaration, Relation, find_name_matches};
use dhncheck_core::error::{Error, ErrorKind, Result, SourceSpan};
use itertools::Itertools;
use sqlparser::ast::{ColumnDef, ColumnOption, CreateTable, Ident, ObjectName};

use super::catalogue::{CreatedTable, Nullability, TableColumn};
use super::constraints::{Constraints, to_relation_indices};
use super::formula::SqlFormula;
use super::names::{SqlName, fold_name};
use super::tokens::check_name_length;
use super::translator::Translator;
use super::types::ColumnType;
use super::unsupported::build_unsupported_error;

fn find_nullability(table: &CreateTable, index: usize, primary_key: &[usize]) -> Nullability {
    let ColumnDef { data_type, options, .. } = &table.columns[index];
    let has_option = |test: fn(&ColumnOption) -> bool| options.iter().any(|option| test(&option.option));
    if has_option(|option| *option == ColumnOption::NotNull) {
        return Nullability::NotNull;
    } else if !primary_key.contains(&index) {
        return Nullability::Nullable;
    }
    let is_row_id = primary_key.len() == 1 && data_type.to_string().eq_ignore_ascii_case("INTEGER");
    // `STRICT` and `WITHOUT ROWID` each make the key NOT NULL, and SQLite rejects an identity column.
    let is_enforced = !table.sqlite_table_options.options.is_empty()
        || has_option(|option| matches!(option, ColumnOption::Generated { .. }));
    if is_row_id || is_enforced { Nullability::NotNull } else { Nullability::NullableKey }
}

/// The names, types and constraints of a table, in a form that ignores the letter case of keywords.
fn compute_signature(name: &Ident, table: &CreateTable) -> String {
    let names = table.columns.iter().map(|column| &column.name).chain([name]).map(fold_name).collect_vec();
    let columns = table
        .columns
        .iter()
        .map(|column| format!("{} {}", column.data_type, column.options.iter().join(" ")));
    let definition = columns.chain(table.constraints.iter().map(ToString::to_string)).join(", ");
    format!("{names:?} {} {:?}", definition.to_ascii_lowercase(), table.sqlite_table_options.options)
}

impl Translator<'_> {
    /// Declares `tables`, and returns the assumptions that their constraints imply.
    pub(super) fn create_tables(
        &mut self,
        tables: &[(&CreateTable, &SourceSpan)],
    ) -> Result<Vec<(SqlFormula, SourceSpan)>> {
        let mut created = Vec::new();
        for &(table, span) in tables {
            let (relation, constraints) =
                self.create_table(table).map_err(|error| error.with_span(span.clone()))?;
            if created.iter().any(|(previous, _)| *previous == relation) {
                return Err(Error::new(
                    ErrorKind::Name,
                    format!("the table `{}` is created twice", table.name),
                )
                .with_span(span.clone()));
            }
            created.push((relation, constraints));
        }
        // A foreign key may refer to a later table.
        created
            .iter()
            .map(|(relation, constraints)| self.translate_constraints(*relation, constraints))
            .flatten_ok()
            .collect()
    }

    fn create_table(&mut self, table: &CreateTable) -> Result<(Relation, Constraints)> {
        let name = self.get_table_identifier(&table.name)?;
        let span = self.source_map.locate_node(&table.name);
        let copies_definition = table.like.is_some() || table.clone.is_some() || table.inherits.is_some();
        if copies_definition
            || table.query.is_some()
            || table.partition_of.is_some()
            || table.primary_key.is_some()
        {
            return Err(build_unsupported_error("a table derived from another table or a query", &span));
        }
        if let Some(duplicate) =
            table.columns.iter().duplicates_by(|column| column.name.value.to_lowercase()).next()
        {
            return Err(Error::new(
                ErrorKind::Name,
                format!("two columns have the name `{}`", duplicate.name.value),
            )
            .with_span(self.source_map.locate_node(duplicate)));
        }
        let constraints = self.collect_constraints(table)?;
        let build_column = |(index, definition): (usize, &ColumnDef)| TableColumn {
            name: SqlName::from_create_table(&definition.name),
            span: self.source_map.locate_table_item(definition),
            column_type: ColumnType::new(&definition.data_type),
            nullability: find_nullability(table, index, &constraints.primary_key),
            relation_index: None,
        };
        let mut columns = table.columns.iter().enumerate().map(build_column).collect_vec();
        check_name_length(&name.value, &span)?;
        columns.iter().try_for_each(|column| check_name_length(&column.name.text, &column.span))?;
        let signature = compute_signature(name, table);
        if let Some(existing) = self.find_relation(name)?.and_then(|relation| self.get_table(relation))
            && existing.signature != signature
        {
            let message = format!("this table is created at {} with another definition", existing.span);
            return Err(Error::new(ErrorKind::Schema, message)
                .with_span(span)
                .with_help("keep one CREATE TABLE for it"));
        }
        let relation = match self.find_relation(name)? {
            Some(relation) => self.match_columns(relation, table, &mut columns).map(|()| relation)?,
            None => self.declare_relation(table, &mut columns, &constraints)?,
        };
        self.used_relations.insert(relation);
        let created = CreatedTable {
            name: SqlName::from_create_table(name),
            span,
            signature,
            primary_key: to_relation_indices(&constraints.primary_key, &columns)
                .filter(|key| !key.is_empty()),
            keys: constraints.iter_relation_keys(&columns).map(|(key, _)| key).collect(),
            foreign_keys: Vec::new(),
            has_inequality: !constraints.inequalities.is_empty(),
            columns,
        };
        self.catalogue.tables.insert(self.schema[relation].name.clone(), created);
        Ok((relation, constraints))
    }

    /// Maps each column of the already declared `relation` to an entry of `columns`, and sets its `relation_index`.
    fn match_columns(
        &self,
        relation: Relation,
        table: &CreateTable,
        columns: &mut [TableColumn],
    ) -> Result<()> {
        let declaration = &self.schema[relation];
        let names = columns.iter().map(|column| column.name.text.clone()).collect_vec();
        for (relation_index, Column { name, .. }) in declaration.columns.iter().enumerate() {
            let table_index =
                find_name_matches(&names, &[name]).into_iter().find(|&i| columns[i].relation_index.is_none());
            let Some(table_index) = table_index else {
                let message =
                    format!("this table lacks the column `{name}`, declared at {}", declaration.span);
                return Err(Error::new(ErrorKind::Schema, message)
                    .with_span(self.source_map.locate_node(&table.name)));
            };
            if columns[table_index].nullability == Nullability::Nullable {
                let construct = format!("NULL in the column `{name}`");
                return Err(build_unsupported_error(
                    &construct,
                    &self.source_map.locate_node(&table.columns[table_index]),
                )
                .with_help(
                    "a row with a NULL is no fact, but a query would see it; declare the column NOT NULL",
                ));
            }
            columns[table_index].relation_index = Some(relation_index);
        }
        Ok(())
    }

    /// Declares a new relation over those of `columns` that hold ids.
    fn declare_relation(
        &mut self,
        table: &CreateTable,
        columns: &mut [TableColumn],
        constraints: &Constraints,
    ) -> Result<Relation> {
        let mut id_columns = Vec::new();
        let span = self.source_map.locate_node(&table.name);
        for (index, column) in columns.iter_mut().enumerate().filter(|(_, column)| column.holds_ids()) {
            column.relation_index = Some(id_columns.len());
            let entity = self.find_referenced_entity(constraints, index)?;
            id_columns.push(Column { name: self.validate_identifier(&table.columns[index].name)?, entity });
        }
        if id_columns.is_empty() {
            return Err(build_unsupported_error("a table with no column of ids", &span).with_help(
                "a column of ids is NOT NULL or in the primary key, and holds whole numbers, texts or UUIDs",
            ));
        }
        let keys = constraints
            .iter_relation_keys(columns)
            .map(|(key, _)| key)
            .filter(|key| key.len() < id_columns.len());
        let keys = keys.sorted().dedup().collect();
        let name = self.validate_identifier(self.get_table_identifier(&table.name)?)?;
        self.schema.declare(Declaration { keys, ..Declaration::new(name, id_columns, span) })
    }

    fn validate_identifier(&self, name: &Ident) -> Result<String> {
        if name.value.is_empty() || name.value.contains(['`', '\n', '\r']) {
            return Err(build_unsupported_error(
                "a name that is empty, or has a backtick or a line end,",
                &self.source_map.convert_span(name.span),
            ));
        }
        Ok(name.value.clone())
    }

    pub(super) fn get_table_identifier<'n>(&self, name: &'n ObjectName) -> Result<&'n Ident> {
        let span = self.source_map.locate_node(name);
        match name.0.iter().exactly_one().ok().and_then(|part| part.as_ident()) {
            Some(identifier) if identifier.quote_style == Some('\'') => {
                Err(build_unsupported_error("a name in single quotes", &span)
                    .with_help("write it in double quotes"))
            }
            identifier => identifier.ok_or_else(|| build_unsupported_error("a name with a schema", &span)),
        }
    }

    pub(super) fn find_relation(&self, name: &Ident) -> Result<Option<Relation>> {
        let is_named = |&relation: &Relation| self.schema[relation].name.eq_ignore_ascii_case(&name.value);
        self.schema.relations().filter(is_named).at_most_one().map_err(|matches| {
            let names = matches.map(|relation| format!("`{}`", self.schema[relation].name)).join(" and ");
            Error::new(ErrorKind::Name, format!("the relations {names} differ only in letter case"))
                .with_span(self.source_map.convert_span(name.span))
                .with_help("they are one table to SQLite and DuckDB; spell them alike, or rename one")
        })
    }

    pub(super) fn resolve_relation(&self, name: &Ident) -> Result<Relation> {
        self.find_relation(name)?.ok_or_else(|| {
            Error::new(ErrorKind::Name, format!("there is no table `{}`", name.value))
                .with_span(self.source_map.convert_span(name.span))
                .with_help("add its CREATE TABLE, or declare it as a relation in another file of the command")
        })
    }
}
