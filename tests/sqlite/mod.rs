//! Helpers that run SQL on SQLite.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use dhncheck::data::NamedDatabase;
use dhncheck::{Classifier, Precision, Score, Workspace};
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

/// Opens `path` and executes `script`. The bundled SQLite lacks the math functions, so they are registered here.
pub fn open(path: impl AsRef<Path>, script: &str) -> Connection {
    let connection = Connection::open(path).unwrap();
    for (name, function) in [("exp", f64::exp as fn(f64) -> f64), ("sqrt", f64::sqrt), ("tanh", f64::tanh)] {
        let flags = FunctionFlags::SQLITE_DETERMINISTIC;
        connection.create_scalar_function(name, 1, flags, move |call| call.get(0).map(function)).unwrap();
    }
    connection.execute_batch(&format!("PRAGMA synchronous = off; {script}")).unwrap();
    connection
}

/// The integers in the first column of the result of `query`.
pub fn query_ids(connection: &Connection, query: &str) -> BTreeSet<i64> {
    let mut statement = connection.prepare(query).unwrap_or_else(|error| panic!("{error}:\n{query}"));
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

/// Runs `sql`, the output of `translate --to sql`, and returns the verdict and score of each value.
pub fn query_verdicts(connection: &Connection, sql: &str) -> BTreeMap<String, (bool, Option<f64>)> {
    let (setup_statements, query) = sql.trim_end().rsplit_once(";\n").unwrap_or(("", sql));
    connection.execute_batch(setup_statements).unwrap();
    let mut statement = connection.prepare(query).unwrap();
    let rows =
        statement.query_map([], |row| Ok((row.get("value")?, (row.get("accept")?, row.get("score")?))));
    let rows: Vec<_> = rows.unwrap().map(Result::unwrap).collect();
    let distinct: BTreeMap<_, _> = rows.iter().cloned().collect();
    assert_eq!(rows.len(), distinct.len(), "a value has two rows");
    distinct
}

/// Whether the header comment of `sql` states that its comparisons are exact.
pub fn is_exact(sql: &str) -> bool {
    sql.lines().next().is_some_and(|header| header.ends_with("exact."))
}

/// Asserts that `sql` returns the verdicts and scores of `eval`. Only SQL that compares floats may differ at a tie.
pub fn assert_matches_eval(
    connection: &Connection,
    sql: &str,
    (workspace, classifier): (&Workspace, &Classifier),
    data: &NamedDatabase,
) {
    let actual = query_verdicts(connection, sql);
    assert_eq!(actual.len(), data.names.len());
    for (name, expected) in
        data.names.iter().zip(workspace.evaluate(classifier, data, Precision::Float).unwrap())
    {
        let (accepts, score) = actual[name];
        match (score, expected.score) {
            (Some(actual_score), Some(Score::Float(expected_score))) => {
                assert!(
                    (actual_score - expected_score).abs() <= 1e-8 * (1.0 + expected_score.abs()),
                    "{name}: {actual_score}, not {expected_score}"
                );
            }
            (actual_score, expected_score) => assert!(
                actual_score.is_none() && expected_score.is_none(),
                "{name}: {actual_score:?}, not {expected_score:?}"
            ),
        }
        let may_tie = !is_exact(sql) && score.is_some_and(|score| score.abs() < 1e-9);
        assert!(
            may_tie || accepts == expected.accepts,
            "{name}: the SQL returns accept = {accepts}, unlike `eval`"
        );
    }
}
