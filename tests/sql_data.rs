//! Exported SQL and `eval` on unusual or invalid rows.

use crate::command::{CommandRun, TestDirectory};
use crate::sqlite;

/// Creates a database with `script`. Returns the run of `eval`, and the values that the exported SQL accepts on SQLite.
fn run_both(model: &str, script: &str) -> (CommandRun, rusqlite::Result<Vec<String>>) {
    let directory = TestDirectory::with_files(&[("model.dhn", model)]);
    let connection = sqlite::open(directory.path("data.sqlite"), script);
    let sql = directory.run("translate model.dhn --to sql").assert_exit_code(0).stdout;
    let accepted =
        format!("SELECT value FROM ({}) WHERE accept ORDER BY 1", sql.trim_end().trim_end_matches(';'));
    let values =
        connection.prepare(&accepted).unwrap().query_map([], |row| row.get(0)).and_then(Iterator::collect);
    (directory.run("eval model.dhn data.sqlite"), values)
}

#[test]
fn ids_are_compared_byte_for_byte_and_may_be_empty() {
    let (run, accepted) = run_both(
        "relation P(id) relation Q(id) accept(x) = P(x) and Q(x)",
        "CREATE TABLE P (id TEXT COLLATE NOCASE); INSERT INTO P VALUES ('ann'), ('bob'), (''), (NULL);
         CREATE TABLE Q (id TEXT COLLATE RTRIM); INSERT INTO Q VALUES ('Ann'), ('ann '), ('bob'), (''), (NULL);",
    );
    assert_eq!(accepted.unwrap(), ["", "bob"]);
    assert_eq!(["", "bob", "ann", "Ann"].map(|value| run.is_accepted(value)), [true, true, false, false]);
}

#[test]
fn other_dialects_override_the_collation() {
    let directory = TestDirectory::with_files(&[("model.dhn", "relation P(id) accept(x) = P(x)")]);
    for (dialect, text) in
        [("duckdb", "COLLATE \"C\""), ("postgresql", "COLLATE \"C\""), ("spark", "AS BINARY")]
    {
        directory
            .run(&format!("translate model.dhn --to sql --dialect {dialect}"))
            .assert_stdout_contains(text);
    }
}

#[test]
fn data_that_breaks_a_declaration_is_an_error_in_both() {
    let model = "entity A relation R(a: A, b: A) irreflexive key(a) feature age(id: A) in [18, 120]
                 accept(x) = age(x) < 30";
    let valid = "CREATE TABLE A (id); CREATE TABLE R (a, b); CREATE TABLE age (id, value);
                 INSERT INTO A VALUES (1), (2), (3); INSERT INTO R VALUES (1, 2), (1, 2);
                 INSERT INTO age VALUES (1, 18), (1, 18), (2, '20.5'), (3, 120);";
    assert_eq!(run_both(model, valid).1.unwrap(), ["A:1", "A:2"]);
    for (change, message) in [
        ("DELETE FROM age WHERE id = 2", "`age` has no row for A:2"),
        ("UPDATE age SET value = NULL WHERE id = 2", "`age` is not a number in [18, 120] for A:2"),
        ("UPDATE age SET value = '20,5' WHERE id = 2", "`age` is not a number in [18, 120] for A:2"),
        ("UPDATE age SET value = 17 WHERE id = 2", "`age` is not a number in [18, 120] for A:2"),
        ("INSERT INTO age VALUES (2, 40)", "`age` has two different rows for A:2"),
        ("INSERT INTO R VALUES (1, 3)", "`R` has two rows with the key of A:1"),
        ("INSERT INTO R VALUES (3, 3)", "`R` is irreflexive, but has a loop at A:3"),
        ("INSERT INTO R VALUES (2, 9)", "`A` lacks the id A:9"),
        ("INSERT INTO R VALUES (2, 1.5)", "a float id in column b"),
    ] {
        let (run, accepted) = run_both(model, &format!("{valid}{change}"));
        run.assert_exit_code(2);
        let error = accepted.unwrap_err().to_string();
        assert!(error.contains(message), "{change}: {error}");
    }
}

#[test]
fn eval_of_a_query_keeps_every_row_or_rejects() {
    let table = "CREATE TABLE payment (id BIGINT PRIMARY KEY, payer INTEGER NOT NULL, memo TEXT NOT NULL);";
    let directory =
        TestDirectory::with_files(&[("query.sql", &format!("{table} SELECT payer FROM payment"))]);
    let connection = sqlite::open(
        directory.path("data.sqlite"),
        &format!("{table} INSERT INTO payment VALUES (10, 1, '')"),
    );
    assert!(directory.run("eval query.sql data.sqlite").is_accepted("1"));

    connection.execute_batch("INSERT INTO payment VALUES (NULL, 2, 'rent')").unwrap();
    directory.run("eval query.sql data.sqlite").assert_input_error("row 2: an id is missing");
    let sql = directory.run("translate query.sql --to sql").stdout;
    let error = connection.query_row(&sql, [], |_| Ok(())).unwrap_err().to_string();
    assert!(error.contains("`payment` has NULL in column id"), "{error}");
}
