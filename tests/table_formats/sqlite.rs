//! Damaged SQLite files, and tables that were imported from CSV.

use std::fs;

use super::{MEMBERS, PAYS_BLOCKED, assert_accepted};
use crate::command::TestDirectory;
use crate::sqlite::open;

#[test]
fn a_truncated_file_is_rejected() {
    let directory = TestDirectory::with_files(&[("m.dhn", MEMBERS)]);
    let rows = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000) SELECT i AS id FROM n";
    open(directory.path("d.db"), &format!("CREATE TABLE P AS {rows}"));
    let bytes = fs::read(directory.path("d.db")).unwrap();
    for (cut, message) in [(1, "it is truncated"), (3_000, "it is truncated"), (4_096, "malformed")] {
        fs::write(directory.path("cut.db"), &bytes[..bytes.len() - cut]).unwrap();
        directory.run("eval m.dhn cut.db").assert_input_error(message);
    }
}

#[test]
fn rows_in_the_write_ahead_log_are_read() {
    let directory = TestDirectory::with_files(&[("m.dhn", MEMBERS)]);
    let script = "PRAGMA journal_mode = WAL; CREATE TABLE P (id); INSERT INTO P VALUES (1), (2)";
    let _writer = open(directory.path("d.db"), script);
    assert_accepted(directory.run("eval m.dhn d.db"), "1 2");
}

#[test]
fn ambiguous_rows_are_rejected() {
    for (columns, row, message) in [
        ("id, blocked", "2, 0", "row 1: column `blocked` is not true"),
        ("id, active", "2, 'false'", "row 1: column `active` is false"),
        ("id", "'2.0'", "\"2\" in `Pays.payee` and \"2.0\" in `Blocked.id` could be one id or two"),
        ("id", "1.2e18", "may have lost digits"),
        ("id", "'NA'", "row 1: the string `NA` could be an id or a missing id"),
    ] {
        let directory = TestDirectory::with_files(&[("m.dhn", PAYS_BLOCKED)]);
        let pays = "CREATE TABLE Pays (payer, payee); INSERT INTO Pays VALUES (1, 2)";
        let script = format!("{pays}; CREATE TABLE Blocked ({columns}); INSERT INTO Blocked VALUES ({row})");
        open(directory.path("d.db"), &script);
        directory.run("eval m.dhn d.db").assert_input_error(message);
    }
}
