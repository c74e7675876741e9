//! Imports random SQL queries as classifiers, and compares their verdicts with the results of SQLite.

use std::collections::BTreeSet;

use dhncheck::{ErrorKind, Precision, Workspace};
use fastrand::Rng;
use itertools::Itertools;

use super::get_seeds;
use crate::sqlite;

/// `F` and `P` may repeat rows, and `note` may be NULL.
const SCHEMA: &str = "
CREATE TABLE E (a INT NOT NULL, b INT NOT NULL, note TEXT, PRIMARY KEY (a, b));
CREATE TABLE F (a INT NOT NULL, b INT NOT NULL);
CREATE TABLE P (a INT NOT NULL);
CREATE TABLE Q (a INTEGER PRIMARY KEY);
";
const TABLES: [(&str, &[&str]); 5] =
    [("E", &["a", "b"]), ("E", &["a", "b"]), ("F", &["a", "b"]), ("P", &["a"]), ("Q", &["a"])];

struct QueryGenerator {
    rng: Rng,
    alias_count: usize,
}

impl QueryGenerator {
    fn choose<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    /// A query with the single column `a`, which may be correlated with the columns in `outer`.
    fn generate_query(&mut self, depth: usize, outer: &[String]) -> String {
        let first = self.generate_select(depth, outer);
        match self.rng.u8(..4) {
            0 => format!(
                "{first} {} {}",
                self.choose(&["UNION", "UNION ALL", "EXCEPT", "INTERSECT"]),
                self.generate_select(depth, outer)
            ),
            _ => first,
        }
    }

    /// The FROM and WHERE clauses, and the columns of their tables.
    fn generate_from_where(&mut self, depth: usize, outer: &[String]) -> (String, Vec<String>) {
        let (mut text, mut columns) = ("FROM".to_owned(), Vec::new());
        for _ in 0..self.choose(&[1, 1, 2, 3]) {
            let (mut table, mut names) =
                self.choose(&TABLES.map(|(name, columns)| (name.to_owned(), columns)));
            if depth > 0 && self.rng.u8(..6) == 0 {
                (table, names) = (format!("({})", self.generate_query(depth - 1, &[])), &["a"]);
            }
            self.alias_count += 1;
            let new_columns = names.iter().map(|name| format!("t{}.{name}", self.alias_count)).collect_vec();
            let table = format!("{table} t{}", self.alias_count);
            text += &match self.rng.u8(..5) {
                _ if columns.is_empty() => format!(" {table}"),
                0 => format!(", {table}"),
                _ => format!(" JOIN {table} ON {} = {}", self.choose(&new_columns), self.choose(&columns)),
            };
            columns.extend(new_columns);
        }
        let mut conditions =
            (0..self.rng.usize(..2)).map(|_| self.generate_condition(depth, &columns)).collect_vec();
        if !outer.is_empty() {
            conditions.push(format!(
                "{} {} {}",
                self.choose(&columns),
                self.choose(&["=", "=", "=", "<>"]),
                self.choose(outer)
            ));
        }
        if !conditions.is_empty() {
            text += &format!(" WHERE {}", conditions.join(" AND "));
        }
        (text, columns)
    }

    fn generate_select(&mut self, depth: usize, outer: &[String]) -> String {
        let (rows, columns) = self.generate_from_where(depth, outer);
        let (output_column, distinct) = (self.choose(&columns), self.choose(&["", "DISTINCT "]));
        let select = format!("SELECT {distinct}{output_column} AS a {rows}");
        match self.rng.u8(..8) {
            0 | 1 => format!(
                "{select} GROUP BY {output_column} HAVING {} {}",
                self.generate_count(&columns),
                self.generate_comparison()
            ),
            2 => format!(
                "{select} GROUP BY {}, {output_column} HAVING {} >= 2",
                self.choose(&columns),
                self.generate_count(&columns)
            ),
            _ => select,
        }
    }

    fn generate_count(&mut self, columns: &[String]) -> String {
        let column = self.choose(columns);
        format!("COUNT({})", self.choose(&["*".to_owned(), format!("DISTINCT {column}"), column]))
    }

    fn generate_comparison(&mut self) -> String {
        format!("{} {}", self.choose(&[">", ">=", "<", "<=", "=", "<>"]), self.rng.u8(..3))
    }

    fn generate_condition(&mut self, depth: usize, columns: &[String]) -> String {
        let (not, column) = (self.choose(&["", "NOT "]), self.choose(columns));
        match self.rng.u8(..7) {
            _ if depth == 0 => format!("{not}{column} = {}", self.choose(columns)),
            0 => {
                format!(
                    "{not}({} OR {})",
                    self.generate_condition(depth, columns),
                    self.generate_condition(depth - 1, columns)
                )
            }
            1 | 2 => format!("{column} {not}IN ({})", self.generate_query(depth - 1, &[])),
            3 => {
                let (rows, new_columns) = self.generate_from_where(depth - 1, &[column]);
                format!(
                    "(SELECT {} {rows}) {}",
                    self.generate_count(&new_columns),
                    self.generate_comparison()
                )
            }
            4 => format!("{not}EXISTS ({})", self.generate_query(depth - 1, columns)),
            _ => format!("{not}EXISTS ({})", self.generate_query(depth - 1, &[column])),
        }
    }

    fn generate_inserts(&mut self) -> String {
        let mut insert = |(name, columns): (&str, &[&str])| {
            let count = self.rng.usize(1..4 * columns.len());
            let mut rows = (0..count).map(|_| columns.iter().map(|_| self.rng.u8(1..5)).join(", "));
            format!("INSERT OR IGNORE INTO {name} ({}) VALUES ({});", columns.join(", "), rows.join("), ("))
        };
        TABLES.map(&mut insert).join("\n")
    }
}

#[test]
fn imported_queries_match_sqlite_results() {
    let mut rejected_count = 0;
    for seed in get_seeds(400) {
        let mut generator = QueryGenerator { rng: Rng::with_seed(seed), alias_count: 0 };
        let (query, mut workspace) = (generator.generate_query(seed as usize % 3, &[]), Workspace::new());
        let classifier = match workspace.load_text("query.sql", &format!("{SCHEMA}{query}")) {
            Ok(classifier) => classifier,
            Err(error) => {
                let is_unsupported = matches!(error.kind(), ErrorKind::UnaryRule | ErrorKind::Limit);
                assert!(is_unsupported || error.message().contains("duplicate"), "seed {seed}: {error}");
                rejected_count += 1;
                continue;
            }
        };
        for _ in 0..3 {
            let (file, inserts) = (tempfile::NamedTempFile::new().unwrap(), generator.generate_inserts());
            let connection = sqlite::open(&file, &format!("{SCHEMA}{inserts}"));
            let (data, _) = workspace.read_data(&file).unwrap();
            let verdicts = workspace.evaluate(&classifier, &data, Precision::Float).unwrap();
            let accepted = data.names.iter().zip(verdicts).filter(|(_, verdict)| verdict.accepts);
            let accepted: BTreeSet<i64> = accepted.map(|(name, _)| name.parse().unwrap()).collect();
            assert_eq!(accepted, sqlite::query_ids(&connection, &query), "seed {seed}:\n{query}\n{inserts}");
        }
    }
    let query_count = get_seeds(400).count();
    println!("{rejected_count} of {query_count} queries were refused");
    assert!(2 * rejected_count < query_count, "{rejected_count} of {query_count} queries were refused");
}

/// If a query of a nullable primary key loads, its result on SQLite equals that of its formula on modified tables: each
/// NULL is replaced by a fresh value or, if a `.dhn` file is loaded, the rows with a NULL are dropped.
#[test]
fn null_keys_do_not_change_the_result_of_an_accepted_query() {
    let schema =
        SCHEMA.replace("E (a INT NOT NULL, b INT NOT NULL", "E (a INT, b INT").replace("INTEGER", "INT");
    let null_rows = "INSERT INTO E (a, b) VALUES (1, NULL), (1, NULL), (NULL, 2), (NULL, NULL);
                     INSERT INTO Q VALUES (NULL), (NULL);";
    let replaced_rows = "INSERT INTO E (a, b) VALUES (1, 101), (1, 102), (103, 2), (104, 105);
                         INSERT INTO Q VALUES (106), (107);";
    let mut accepted_count = 0;
    for (seed, has_dhn_file) in get_seeds(400).cartesian_product([false, true]) {
        let mut generator = QueryGenerator { rng: Rng::with_seed(seed), alias_count: 0 };
        let (query, mut workspace) = (generator.generate_query(seed as usize % 2, &[]), Workspace::new());
        if has_dhn_file {
            workspace.load_text("model.dhn", "accept(x) = true").unwrap();
        }
        let Ok(classifier) = workspace.load_text("query.sql", &format!("{schema}{query}")) else { continue };
        accepted_count += usize::from(query.contains(" E ") || query.contains(" Q "));
        let (file, inserts) = (tempfile::NamedTempFile::new().unwrap(), generator.generate_inserts());
        sqlite::open(&file, &format!("{schema}{inserts}{}", if has_dhn_file { "" } else { replaced_rows }));
        let (data, _) = workspace.read_data(&file).unwrap();
        let verdicts = workspace.evaluate(&classifier, &data, Precision::Float).unwrap();
        let accepted = data.names.iter().zip(verdicts).filter(|(_, verdict)| verdict.accepts);
        let actual: BTreeSet<_> = accepted.map(|(name, _)| name.parse::<i64>().unwrap().min(100)).collect();
        let connection = sqlite::open(":memory:", &format!("{schema}{inserts}{null_rows}"));
        let expected = sqlite::query_ids(&connection, &format!("SELECT coalesce(a, 100) FROM ({query})"));
        assert_eq!(actual, expected, "seed {seed}, has_dhn_file {has_dhn_file}:\n{query}\n{inserts}");
    }
    assert!(
        10 * accepted_count > get_seeds(400).count(),
        "only {accepted_count} queries of NULL keys were accepted"
    );
}

/// `SCHEMA`, followed by a random query.
pub fn generate_script(seed: u64) -> String {
    format!(
        "{SCHEMA}{};",
        QueryGenerator { rng: Rng::with_seed(seed), alias_count: 0 }.generate_query(1, &[])
    )
}
