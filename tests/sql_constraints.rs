//! Consistency of `.dhn` declarations with `CREATE TABLE` statements, in either load order.

use crate::command::TestDirectory;

const PAYS: &str = "CREATE TABLE Pays (payer INTEGER NOT NULL, payee INTEGER NOT NULL);";
const LOOPS: &str = "SELECT payer FROM Pays WHERE payer = payee";
const TWO_PAYEES: &str = "SELECT payer FROM Pays GROUP BY payer HAVING COUNT(DISTINCT payee) > 1";
const ORPHANS: &str = "SELECT payer FROM Pays EXCEPT SELECT id FROM Account";

/// Runs `empty` on `query`, with `tables` loaded before it and after it. `expected` is the exit code or the error
/// message.
#[track_caller]
fn assert_emptiness(declarations: &str, tables: &str, query: &str, expected: Result<i32, &str>) {
    let directory = TestDirectory::with_files(&[
        ("schema.dhn", declarations),
        ("tables.sql", tables),
        ("query.sql", query),
        ("wrapper.dhn", "import \"schema.dhn\" import \"query.sql\" as query accept(x) = query(x)"),
    ]);
    for files in ["query.sql --assume schema.dhn", "wrapper.dhn"] {
        let run = directory.run(&format!("empty {files} --assume tables.sql"));
        match expected {
            Ok(status) => run.assert_exit_code(status),
            Err(message) => run.assert_input_error(message),
        };
    }
}

fn add_constraint(constraint: &str) -> String {
    PAYS.replace(");", &format!(", {constraint});"))
}

#[test]
fn duplicate_rows_are_checked_in_either_load_order() {
    let repeats = "SELECT payer FROM Pays GROUP BY payer HAVING COUNT(*) >= 2 AND COUNT(DISTINCT payee) < 2";
    assert_emptiness("relation Pays(payer, payee)", PAYS, repeats, Err("duplicate rows"));
    assert_emptiness("relation Pays(payer, payee)", &add_constraint("UNIQUE (payer, payee)"), repeats, Ok(0));
}

#[test]
fn later_table_cannot_change_name_resolution() {
    let declarations = "relation Pays(payer, payee) relation Blocked(id)";
    let query = "SELECT payer FROM Pays WHERE EXISTS (SELECT 1 FROM Blocked WHERE id = payee)";
    let blocked = "CREATE TABLE Blocked (id INTEGER PRIMARY KEY, payee INTEGER);";
    assert_emptiness(declarations, blocked, query, Err("cannot read the column `payee`"));

    let directory = TestDirectory::with_files(&[
        ("tables.sql", PAYS),
        ("star.sql", "SELECT a FROM (SELECT * FROM Pays) p(a, b)"),
        ("model.dhn", "relation Pays(payee, payer) import \"star.sql\" as star accept(x) = star(x)"),
    ]);
    directory
        .run("empty model.dhn --assume tables.sql")
        .assert_input_error("loaded later changes what this query means");
}

#[test]
fn key_and_irreflexive_require_sql_constraints() {
    let (keyed, irreflexive) =
        ("relation Pays(payer, payee) key(payer)", "relation Pays(payer, payee) irreflexive");
    assert_emptiness(keyed, PAYS, TWO_PAYEES, Err("add `UNIQUE (payer)`"));
    assert_emptiness(keyed, &add_constraint("UNIQUE (payer)"), TWO_PAYEES, Ok(0));
    assert_emptiness(irreflexive, PAYS, LOOPS, Err("add `CHECK (payer <> payee)`"));
    assert_emptiness(irreflexive, &add_constraint("CHECK (payer <> payee)"), LOOPS, Ok(0));
    assert_emptiness("relation Pays(payer, payee)", PAYS, LOOPS, Ok(1));
}

#[test]
fn symmetric_declaration_is_rejected_for_an_sql_table() {
    let symmetric = "relation Pays(payer, payee) symmetric";
    let one_way = "SELECT payer FROM Pays EXCEPT SELECT payee FROM Pays";
    assert_emptiness(symmetric, PAYS, one_way, Err("a row without its reverse"));
    let assumed = "relation Pays(payer, payee) assume not exists x, y { Pays(x, y) and not Pays(y, x) }";
    assert_emptiness(assumed, PAYS, one_way, Ok(0));

    let model = format!("{symmetric} accept(x) = count y {{ Pays(x, y) }} > 1");
    TestDirectory::with_files(&[("model.dhn", &model), ("tables.sql", &add_constraint("UNIQUE (payer)"))])
        .run("empty model.dhn --assume tables.sql")
        .assert_input_error("constrains one direction only");
}

#[test]
fn an_entity_needs_its_foreign_keys() {
    let account = "CREATE TABLE Account (id INTEGER PRIMARY KEY);";
    let referring = PAYS.replace("NOT NULL", "NOT NULL REFERENCES Account");
    for declarations in [
        "entity Account relation Pays(payer, payee)",
        "entity Account, Device relation Pays(payer: Account, payee: Account)",
    ] {
        assert_emptiness(declarations, &format!("{account}{PAYS}"), ORPHANS, Err("has no REFERENCES"));
        assert_emptiness(declarations, &format!("{account}{PAYS}"), LOOPS, Err("has no REFERENCES"));
        assert_emptiness(declarations, &format!("{account}{referring}"), ORPHANS, Ok(0));
    }
    assert_emptiness(
        "relation Account(id) relation Pays(payer, payee)",
        &format!("{account}{PAYS}"),
        ORPHANS,
        Ok(1),
    );
}

#[test]
fn a_queried_table_is_the_source_of_its_relation() {
    let filtered = "relation Pays(payer, payee) from \"SELECT payer, payee FROM Pays WHERE payer > 9\"";
    assert_emptiness(filtered, PAYS, LOOPS, Err("another source"));
    assert_emptiness("relation Pays(payer, payee) from \"pays.csv\"", PAYS, LOOPS, Ok(1));
}

#[test]
fn files_must_agree_on_a_table() {
    let directory = TestDirectory::with_files(&[
        ("tables.sql", PAYS),
        ("keyed.sql", &format!("{}{TWO_PAYEES}", add_constraint("UNIQUE (payer)"))),
        ("loops.sql", LOOPS),
        ("imports.dhn", "import \"tables.sql\""),
        ("swapped.dhn", "relation Pays(payee, payer)"),
        ("lower.dhn", "relation pays(payer, payee) key(payer)"),
    ]);
    directory.run("empty keyed.sql --assume tables.sql").assert_input_error("with another definition");
    directory
        .run("empty loops.sql --assume imports.dhn --assume swapped.dhn")
        .assert_input_error("order of columns");
    directory
        .run("empty loops.sql --assume imports.dhn --assume lower.dhn")
        .assert_input_error("only in letter case");
}

#[test]
fn scope_lists_assumptions_that_the_ddl_does_not_enforce() {
    let tables = "CREATE TABLE Account (id INTEGER PRIMARY KEY);".to_owned()
        + &PAYS.replace("NOT NULL", "NOT NULL REFERENCES Account");
    let directory = TestDirectory::with_files(&[
        ("symmetric.dhn", "entity Account relation Pays(payer, payee) symmetric"),
        ("entity.dhn", "entity Account"),
        ("tables.sql", &tables),
        ("query.sql", ORPHANS),
    ]);
    directory
        .run("empty query.sql --assume symmetric.dhn")
        .assert_exit_code(0)
        .assert_stdout_contains("assuming    table `Pays` has no NULL, no repeated row and no undeclared column  (query.sql:1:19)")
        .assert_stdout_contains("table `Pays` lists both directions")
        .assert_stdout_contains("table `Account` lists every id")
        .assert_stdout_contains("compared columns have one type");
    let report = directory
        .run("empty query.sql --assume entity.dhn --assume tables.sql --json")
        .assert_exit_code(0)
        .parse_json();
    let assumptions = report["scope"]["assumptions"].as_array().unwrap();
    let texts: Vec<_> = assumptions.iter().map(|assumption| &assumption["text"]).collect();
    assert_eq!(texts, ["foreign keys are enforced, which on SQLite needs `PRAGMA foreign_keys = ON`"]);
}
