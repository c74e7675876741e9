//! SQL import and export, tested through the CLI and on SQLite.

use std::fs;

use crate::command::{TestDirectory, get_repository_path};
use crate::sqlite;
use dhncheck::sql::Dialect;
use dhncheck::{Manifest, Verdict, Workspace};
use itertools::Itertools;

pub const SHOP: &str = "
entity Account, Device
relation Pays(payer: Account, payee: Account) irreflexive
relation Uses(account: Account, device: Device)
relation Blocked(id: Account)
";
const MODEL: &str = "import \"shop.dhn\" accept(x) = max y where Pays(x, y) { Blocked(y) } > 0.5";
const POLICY: &str = "select p.payer from pays p join Blocked b on b.ID = p.payee order by 1;";
const TABLES: &str = "
CREATE TABLE Account (id INTEGER PRIMARY KEY AUTOINCREMENT, born DATE NOT NULL, nickname TEXT);
CREATE TABLE Owns (device INT NOT NULL UNIQUE, owner INT NOT NULL, FOREIGN KEY (owner) REFERENCES Account);
CREATE TABLE Log (a INT NOT NULL, b TEXT NOT NULL);
";

/// Types, keys and names that SQLite, DuckDB and PostgreSQL treat differently.
const ENGINE_TABLES: &str = r#"
CREATE TABLE Person (id INTEGER PRIMARY KEY, name VARCHAR(20) NOT NULL, email CITEXT NOT NULL);
CREATE TABLE Code (small SMALLINT NOT NULL, text TEXT NOT NULL, padded CHAR(3) NOT NULL, string STRING NOT NULL, any_type NOT NULL);
CREATE TABLE Quoted ("Id" INTEGER NOT NULL, "user" INTEGER NOT NULL);
CREATE TABLE Login (user INTEGER NOT NULL);
CREATE TABLE "user" (key INTEGER PRIMARY KEY);
CREATE TABLE Card (number BIGINT PRIMARY KEY, holder INTEGER NOT NULL);
CREATE TABLE Member (person INTEGER REFERENCES Person, club INTEGER, PRIMARY KEY (person, club));
"#;

/// Compares the SQL of the classifier in `text` with `eval` on `tests/sql/data.sql`, and returns the SQL.
fn check_translation(text: &str) -> String {
    let (mut workspace, file) = (Workspace::new(), tempfile::NamedTempFile::new().unwrap());
    let classifier = workspace.load_text(get_repository_path("tests/sql/model.dhn"), text).unwrap();
    let connection = sqlite::open(&file, include_str!("sql/data.sql"));
    let sql = workspace.to_sql(&classifier, Dialect::Sqlite).unwrap();
    sqlite::assert_matches_eval(
        &connection,
        &sql,
        (&workspace, &classifier),
        &workspace.read_data(&file).unwrap().0,
    );
    sql
}

#[test]
fn unusual_identifiers_and_all_activations_translate() {
    for (name, is_exact) in [("ratios", true), ("patterns", true), ("smooth", false), ("layers", false)] {
        let sql = check_translation(
            &fs::read_to_string(get_repository_path(&format!("tests/sql/{name}.dhn"))).unwrap(),
        );
        assert_eq!(sqlite::is_exact(&sql), is_exact, "{name}");
        assert_eq!(sql.contains("CREATE"), name == "layers", "{name}");
    }
}

#[test]
fn large_classifiers_keep_within_the_limits_of_sqlite() {
    let check = |body: String| check_translation(&format!("import \"schema.dhn\" {body}"));
    let (weights, nested) = ((0..2500).join(", "), "(0.5 + 0.999 * ".repeat(1200));
    check(format!(
        "const w = [{weights}] accept(x) = w @ sum y where dhn_0(x, y) {{ relu(w * `x.y`(y)[0]) }} > 1"
    ));
    check(format!("accept(x) = {nested} total(x) {} > 400", ")".repeat(1200)));
    let mut conjuncts = (0..100).map(|k| format!("exists y {{ `a \"b\"`(x, y) and total(y) > {k}.1 }}"));
    check(format!("accept(x) = {}", conjuncts.join(" and ")));
    let layers =
        (0..30).map(|k| format!("let h{}(x) = h{k}(x) + sum y where dhn_0(x, y) {{ h{k}(y) }}", k + 1));
    check(format!("let h0(x) = `x.y`(x)[0] {} accept(x) = h30(x) > 0", layers.format(" ")));
}

#[test]
fn product_of_counts_may_exceed_64_bits() {
    check_translation(
        "relation P(id) from \"WITH n(id) AS (SELECT 1 UNION SELECT id + 1 FROM n WHERE id < 8192) SELECT id FROM n\"
         let n = count y { P(y) }
         accept(x) = max y { n * n * n * n * n * P(y) } > 1e10 * n * n * 200",
    );
}

#[test]
fn untranslatable_classifiers_are_rejected() {
    let source = |condition: &str| {
        format!("relation P(id) from \"SELECT id FROM T WHERE {condition}\" accept(x) = P(x)")
    };
    for (condition, dialect) in [
        ("a / 2 > 1", "sqlite"),
        ("id IN (WITH v(a) AS (SELECT 1) SELECT a FROM v)", "postgresql"),
        ("abs(a) / 2.0 > 1 AND day >= '2020-01-01'", "duckdb"),
    ] {
        TestDirectory::with_files(&[("m.dhn", &source(condition))])
            .run(&format!("translate m.dhn --to sql --dialect {dialect}"))
            .assert_exit_code(0);
    }
    for (text, dialect, message) in [
        ("relation P(id) param w[1] accept(x) = w * P(x) > 0", "sqlite", "no weights"),
        ("accept(x) = true", "sqlite", "no table to read"),
        ("entity A, B relation P(id) accept(x) = P(x)", "duckdb", "whose ids"),
        ("relation `${x}`(id) accept(x) = `${x}`(x)", "spark", "cannot quote"),
        ("feature f(id) in [0, 1] accept(x) = f(x) > 1e400", "postgresql", "range of float64"),
        (&source("a / 2 > 1"), "duckdb", "a division"),
        (&source("a / 0.0 > 1"), "duckdb", "a division"),
        (&source("a % 2 = 1"), "duckdb", "`%`"),
        (&source("a LIKE 'x%'"), "postgresql", "`LIKE`"),
        (&source("a > 'b'"), "postgresql", "the order of texts"),
        (&source("CAST(a AS INTEGER) = 1"), "duckdb", "`cast`"),
        (&source("lower(a) = 'b'"), "spark", "`lower`"),
        (&source("true ORDER BY a LIMIT 3"), "postgresql", "`LIMIT`"),
        ("relation P(id) from \"SELECT 1; DROP TABLE P\" accept(x) = P(x)", "sqlite", "one query"),
    ] {
        TestDirectory::with_files(&[("m.dhn", text)])
            .run(&format!("translate m.dhn --to sql --dialect {dialect}"))
            .assert_input_error(message);
    }
}

#[test]
fn query_resolves_tables_from_other_files() {
    let directory = TestDirectory::with_files(&[
        ("shop.dhn", SHOP),
        ("model.dhn", MODEL),
        ("policy.sql", POLICY),
        (
            "imports.dhn",
            "import \"shop.dhn\" import \"policy.sql\" as policy accept(x) = policy(x) and Device(x)",
        ),
    ]);
    directory.run("subsumes policy.sql model.dhn").assert_exit_code(0);
    directory.run("subsumes model.dhn policy.sql").assert_exit_code(0);
    directory.run("nonempty policy.sql --assume shop.dhn").assert_exit_code(0);
    directory.run("info policy.sql --assume shop.dhn").assert_exit_code(0);
    directory.run("empty imports.dhn").assert_exit_code(0);
    directory.run("bounds model.dhn --where policy.sql").assert_exit_code(0);
    directory
        .run("empty policy.sql")
        .assert_input_error("there is no table `pays`")
        .assert_input_error("policy.sql:1:21");
}

#[test]
fn keys_and_foreign_keys_are_assumed() {
    let directory = TestDirectory::with_files(&[
        ("tables.sql", TABLES),
        ("plain.dhn", "relation Owns(owner, device)"),
        ("shared.sql", "SELECT device FROM Owns GROUP BY device HAVING COUNT(*) > 1"),
        ("stray.sql", "WITH o(id) AS (SELECT owner FROM Owns) SELECT * FROM o EXCEPT SELECT id FROM Account"),
        ("owner.dhn", "import \"tables.sql\" accept(x) = exists d { Owns(d, x) }"),
        ("owner.sql", "SELECT id FROM Account JOIN (SELECT owner AS id FROM Owns) USING (id)"),
    ]);
    for query in ["shared.sql", "stray.sql"] {
        directory.run(&format!("empty {query} --assume tables.sql")).assert_exit_code(0);
        directory
            .run(&format!("empty {query} --assume tables.sql --assume plain.dhn"))
            .assert_exit_code(0)
            .assert_stdout_contains("assuming    FOREIGN KEY (owner) REFERENCES Account  (tables.sql:3:68)");
    }
    directory.run("empty shared.sql --assume plain.dhn").assert_exit_code(1);
    directory.run("equivalent owner.sql owner.dhn").assert_exit_code(0);
}

#[test]
fn a_manifest_takes_sql_as_its_schema() {
    let directory = TestDirectory::with_files(&[
        ("tables.sql", TABLES),
        ("stray.sql", "SELECT owner FROM Owns WHERE owner NOT IN (SELECT id FROM Account)"),
        ("dhncheck.toml", "schema = \"tables.sql\"\n[[check]]\nempty = \"stray.sql\""),
    ]);
    let manifest = Manifest::read(directory.path("dhncheck.toml")).unwrap();
    assert_eq!(manifest.checks[0].run(&mut Workspace::new()).unwrap().verdict, Verdict::Holds);
}

#[test]
fn query_on_sql_witness_returns_the_root() {
    let query = "SELECT owner FROM Owns GROUP BY owner HAVING COUNT(*) >= 2";
    let both_ways = "SELECT a FROM K INTERSECT SELECT b FROM K";
    let directory = TestDirectory::with_files(&[
        ("tables.sql", TABLES),
        ("query.sql", query),
        ("shop.dhn", SHOP),
        ("policy.sql", POLICY),
        ("knows.dhn", "relation K(a, b) symmetric irreflexive feature f(id) in [1/3, 1]"),
        ("both.sql", both_ways),
    ]);
    for (files, tables, query) in [
        ("query.sql --assume tables.sql", TABLES, query),
        ("policy.sql --assume shop.dhn", "", POLICY),
        ("both.sql --assume knows.dhn", "", both_ways),
    ] {
        directory.run(&format!("empty {files} --witness w.sql")).assert_exit_code(1);
        let witness = directory.read("w.sql");
        let root = witness.lines().find_map(|line| line.strip_prefix("-- root: ")).unwrap().parse().unwrap();
        let connection = sqlite::open(":memory:", &format!("PRAGMA foreign_keys = on; {tables}{witness}"));
        assert!(sqlite::query_ids(&connection, query).contains(&root), "{witness}");
    }
    directory
        .run("empty policy.sql --assume shop.dhn --witness policy.sql")
        .assert_input_error("cannot write policy.sql");
    assert_eq!(directory.read("policy.sql"), POLICY);
}

#[test]
fn unsupported_sql_is_rejected_with_its_location() {
    let directory = TestDirectory::with_files(&[
        ("shop.dhn", SHOP),
        ("tables.sql", TABLES),
        ("engines.sql", ENGINE_TABLES),
    ]);
    for line in include_str!("sql/refused.txt").lines().filter(|line| !line.starts_with('#')) {
        let (context, sql, message) = line.split(" | ").collect_tuple().unwrap();
        let sql = sql.replace("<CR>", "\r").replace("<NUL>", "\0").replace("<NBSP>", "\u{a0}");
        fs::write(directory.path("q.sql"), format!("-- é\n{sql}")).unwrap();
        directory
            .run(&format!("empty q.sql --assume {context}"))
            .assert_input_error(message)
            .assert_input_error("q.sql:2:");
    }
}

#[test]
fn portable_queries_have_expected_verdicts() {
    let directory = TestDirectory::with_files(&[("engines.sql", ENGINE_TABLES)]);
    for line in include_str!("sql/accepted.txt").lines().filter(|line| !line.starts_with('#')) {
        let (first, second, status) = line.split(" | ").collect_tuple().unwrap();
        println!("{line}");
        directory.write("first.sql", &format!("-- a CRLF line end\r\n{first}"));
        directory.write("second.sql", second);
        directory
            .run("equivalent first.sql second.sql --assume engines.sql")
            .assert_exit_code(status.parse().unwrap());
    }
}
