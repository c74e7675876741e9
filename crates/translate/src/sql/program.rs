//! The intermediate tables of a translation, and their output as a single query or as a script.

use std::fmt;
use std::rc::Rc;

use dhncheck_core::data::Schema;
use dhncheck_core::error::{Error, ErrorKind, Result};
use itertools::Itertools;

use crate::sql::Dialect;

/// The maximum number of tables and of bytes in a single query.
const MAX_QUERY_TABLES: usize = 100;
const MAX_QUERY_BYTES: usize = 200_000;
/// The maximum size of a single query after inlining. SQLite and Spark copy a common table expression for each
/// reference, which is exponential in the number of layers.
const MAX_INLINED_BYTES: usize = 1_000_000;
const MAX_SPARK_INLINED_BYTES: usize = 100_000;
/// The maximum number of terms in one compound SELECT.
const MAX_UNION_TERMS: usize = 100;

/// The name of a table that the program defines.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Table(Rc<str>);

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) struct Program {
    pub dialect: Dialect,
    /// The prefix of generated names. It occurs in none of the user's names or queries.
    pub prefix: String,
    /// The SELECT of each table. A table is named by its index.
    selects: Vec<String>,
}

impl Program {
    pub fn new(dialect: Dialect, schema: &Schema) -> Self {
        let features = schema.features().map(|feature| &schema[feature].table);
        let user_text = schema.relations().map(|relation| &schema[relation]).chain(features);
        let user_text =
            user_text.flat_map(|table| [vec![&table.name, table.table()], table.table_columns()].concat());
        let user_text = user_text.format(" ").to_string().to_lowercase();
        let mut prefix = "dhn_".to_owned();
        while user_text.contains(&prefix) {
            prefix.push('_');
        }
        Self { dialect, prefix, selects: Vec::new() }
    }

    pub fn define_table(&mut self, select: String) -> Table {
        self.selects.push(select);
        self.get_table(self.selects.len() - 1)
    }

    fn get_table(&self, index: usize) -> Table {
        Table(format!("{}{index}", self.prefix).into())
    }

    /// Returns the index of each table that `select` reads, once per reference.
    fn find_table_references(&self, select: &str) -> Vec<usize> {
        let parse_index = |suffix: &str| {
            let (digits, rest) =
                suffix.split_at(suffix.find(|c: char| !c.is_ascii_digit()).unwrap_or(suffix.len()));
            digits.parse().ok().filter(|_| !rest.starts_with('.'))
        };
        let starts = memchr::memmem::find_iter(select.as_bytes(), &self.prefix);
        starts.filter_map(|start| parse_index(&select[start + self.prefix.len()..])).collect()
    }

    /// Returns the text of the program whose final SELECT is `result`. Unreferenced tables are omitted.
    pub fn finish(mut self, result: &str) -> Result<String> {
        self.selects.push(result.to_owned());
        let references = self.selects.iter().map(|select| self.find_table_references(select)).collect_vec();
        let result_index = references.len() - 1;
        let mut copy_counts = vec![0usize; references.len()];
        copy_counts[result_index] = 1;
        for (reader, tables) in references.iter().enumerate().rev() {
            tables.iter().for_each(|&table| {
                copy_counts[table] = copy_counts[table].saturating_add(copy_counts[reader])
            });
        }
        let used_tables = (0..result_index).filter(|&table| copy_counts[table] > 0).collect_vec();
        let count_bytes = |max_copies: usize| {
            let selects = self.selects.iter().zip(&copy_counts);
            selects
                .map(|(select, &count)| select.len().saturating_mul(count.min(max_copies)))
                .fold(0, usize::saturating_add)
        };
        let max_inlined_bytes =
            if self.dialect == Dialect::Spark { MAX_SPARK_INLINED_BYTES } else { MAX_INLINED_BYTES };
        let fits_one_query = used_tables.len() <= MAX_QUERY_TABLES
            && count_bytes(1) <= MAX_QUERY_BYTES
            && count_bytes(usize::MAX) <= max_inlined_bytes;
        let text = if fits_one_query {
            self.format_query(&used_tables, result)
        } else {
            self.format_script(&used_tables, result)
        };

        let unquotable = if self.dialect == Dialect::Spark { &["\0", "${"][..] } else { &["\0"] };
        match unquotable.iter().find(|part| text.contains(**part)) {
            Some(part) => Err(Error::new(
                ErrorKind::Name,
                format!("a name or a source holds {part:?}, which {:?} cannot quote", self.dialect),
            )),
            None => Ok(text),
        }
    }

    fn format_query(&self, used_tables: &[usize], result: &str) -> String {
        // Without the hint, an engine could inline a stage and compute each column once per reference.
        let hint = if self.dialect == Dialect::Spark { "" } else { " MATERIALIZED" };
        let format_definition =
            |&table: &usize| format!("{} AS{hint} (\n{}\n)", self.get_table(table), self.selects[table]);
        format!("WITH {}\n{result};\n", used_tables.iter().map(format_definition).join(",\n"))
    }

    fn format_script(&self, used_tables: &[usize], result: &str) -> String {
        let (kind, format, schema) = match self.dialect {
            // Spark's temporary views would be expanded into one plan again.
            Dialect::Spark => ("TABLE", " USING parquet", ""),
            Dialect::Postgresql => ("TEMPORARY TABLE", "", "pg_temp."),
            Dialect::Sqlite | Dialect::Duckdb => ("TEMPORARY TABLE", "", "temp."),
        };
        let format_create =
            |name: &dyn fmt::Display, select: &str| format!("CREATE {kind} {name}{format} AS\n{select}");
        let name = format!("{}result", self.prefix);
        let mut statements = Vec::new();
        if self.dialect != Dialect::Spark {
            // A client that continues after an error would otherwise print the result of an earlier run.
            statements.push(format!("DROP TABLE IF EXISTS {schema}{name}"));
        }
        if self.dialect == Dialect::Postgresql {
            // JIT-compiling a layer's expressions takes far longer than evaluating them.
            statements.push("SET jit = off".to_owned());
        }
        for &table in used_tables {
            statements.push(format_create(&self.get_table(table), &self.selects[table]));
            if self.dialect == Dialect::Postgresql {
                statements.push(format!("ANALYZE {}", self.get_table(table)));
            }
        }
        statements.push(format_create(&name, result));
        statements
            .extend(used_tables.iter().map(|&table| format!("DROP TABLE {schema}{}", self.get_table(table))));
        statements.push(format!("SELECT value, accept, score FROM {name}"));
        statements.join(";\n") + ";\n"
    }
}

/// Joins `selects` with `operator` (`UNION` or `UNION ALL`). They are nested in groups, since SQLite allows at most 500
/// terms in a compound SELECT.
pub(super) fn build_union(selects: &[String], operator: &str) -> String {
    if selects.len() <= MAX_UNION_TERMS {
        return selects.join(&format!("\n{operator}\n"));
    }
    let groups = selects
        .chunks(MAX_UNION_TERMS)
        .map(|group| format!("SELECT * FROM ({}) u", build_union(group, operator)));
    build_union(&groups.collect_vec(), operator)
}
