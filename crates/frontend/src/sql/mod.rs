//! Translation of a `.sql` file to `.dhn` text: tables become declarations and assumptions, and the query an `accept`.
//!
//! The query is translated to a first-order formula. A construct that is unsupported, or whose semantics on SQLite,
//! DuckDB or PostgreSQL differ from that formula, is rejected with an error that names it.

pub mod calls;
mod catalogue;
mod conditions;
mod constraints;
mod formula;
mod from;
mod guarantees;
mod lookup;
mod names;
mod nulls;
mod parse;
mod queries;
mod rows;
mod scope;
mod source_map;
mod tables;
mod tokens;
mod translator;
mod type_check;
mod types;
mod unsupported;
mod write;

use std::path::Path;
use std::sync::Arc;

use dhncheck_core::data::Schema;
use dhncheck_core::error::{Error, ErrorKind, Result, Source, SourceSpan};
use itertools::Itertools;
use sqlparser::ast::{Query, Statement};

pub use self::catalogue::Catalogue;
use self::catalogue::{LoadedQuery, Premise};
use self::formula::{FormulaPrinter, SqlFormula};
use self::source_map::SourceMap;
use self::translator::Translator;
use self::unsupported::build_unsupported_error;

/// Whether the file at `path` parses and contains a `CREATE TABLE`.
pub fn creates_tables(path: &Path) -> bool {
    let statements = Source::read(path).and_then(|source| SourceMap::new(&source).parse());
    statements.is_ok_and(|statements| {
        statements.iter().any(|(statement, _)| matches!(statement, Statement::CreateTable(_)))
    })
}

impl Catalogue {
    /// Translates the SQL file `source` to `.dhn` text, and adds its tables to the catalogue. It may use the relations
    /// of `schema`.
    pub fn translate(&mut self, source: &Arc<Source>, schema: &Schema) -> Result<Arc<Source>> {
        let mut source_map = SourceMap::new(source);
        let statements = source_map.parse()?;
        let mut tables = Vec::new();
        let mut query: Option<(&Query, &SourceSpan)> = None;
        for (statement, span) in &statements {
            match statement {
                Statement::CreateTable(table) => tables.push((table, span)),
                Statement::CreateIndex(index) if !index.unique => {}
                Statement::Query(statement_query) if query.is_none() => query = Some((statement_query, span)),
                Statement::Query(_) => return Err(build_unsupported_error("a second query", span)),
                _ => {
                    let help = "a `.sql` file holds `CREATE TABLE` statements and at most one SELECT";
                    return Err(build_unsupported_error("this kind of statement", span).with_help(help));
                }
            }
        }
        let mut translator = Translator::new(&source_map, self, schema);
        let assumptions = translator.create_tables(&tables)?;
        let Some((query, span)) = query else {
            return Ok(source.create_translation(translator.format_dhn_source(
                source,
                schema,
                &assumptions,
                None,
            )));
        };
        let accept = translator.translate_classifier(query).map_err(|error| error.with_span(span.clone()))?;
        let formula_text = format_formula(&accept.1);
        let text = translator.format_dhn_source(source, schema, &assumptions, Some((accept, span)));
        self.queries.push(LoadedQuery { source_map, query: query.clone(), span: span.clone(), formula_text });
        Ok(source.create_translation(text))
    }

    /// Checks all loaded SQL against `schema` after the file at `path` was loaded, and updates the premises.
    ///
    /// A later file may create a table that an earlier query reads, or add declarations. Translating each query again
    /// makes verdicts independent of the load order.
    pub fn revalidate(&mut self, path: &Path, schema: &mut Schema) -> Result<()> {
        self.has_dhn_file |= !is_sql(path);
        self.tables.keys().for_each(|name| schema.mark_created(name));
        if !self.tables.is_empty() {
            Translator::new(&SourceMap::new(&Source::new(path, "")), self, schema).check_constraints()?;
        }
        let queries = std::mem::take(&mut self.queries);
        let premises: Result<Vec<_>> =
            queries.iter().map(|query| query.retranslate(self, schema)).flatten_ok().collect();
        self.queries = queries;
        self.premises = premises?.into_iter().unique_by(|premise| premise.text.clone()).collect();
        Ok(())
    }
}

impl LoadedQuery {
    fn retranslate(&self, catalogue: &mut Catalogue, schema: &Schema) -> Result<Vec<Premise>> {
        let mut translator = Translator::new(&self.source_map, catalogue, schema);
        let (_, formula) = translator
            .translate_classifier(&self.query)
            .map_err(|error| error.with_span(self.span.clone()))?;
        if format_formula(&formula) != self.formula_text {
            return Err(Error::new(
                ErrorKind::Schema,
                "a file that is loaded later changes what this query means",
            )
            .with_span(self.span.clone())
            .with_help("import the file with its CREATE TABLE statements before the query"));
        }
        translator.check_unfiltered_keys()?;
        translator.check_guarantees()
    }
}

fn format_formula(formula: &SqlFormula) -> String {
    FormulaPrinter::new("v").print_formula(formula).to_string()
}

/// Whether `path` has the extension `.sql`.
pub fn is_sql(path: &Path) -> bool {
    dhncheck_core::files::has_extension(path, &["sql"])
}
