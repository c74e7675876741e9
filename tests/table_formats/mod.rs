//! Tables as other programs write them are read correctly, or refused with the cause and its location.

mod csv;
mod files;
mod flags;
mod ids;
mod numbers;
mod parquet;
mod sqlite;

use std::fs;

use itertools::Itertools;

use crate::command::{CommandRun, TestDirectory};

/// Accepts the accounts that pay a blocked one.
const PAYS_BLOCKED: &str =
    "relation Pays(payer, payee) relation Blocked(id) accept(x) = exists y { Pays(x, y) and Blocked(y) }";
/// Accepts every id in `P`.
const MEMBERS: &str = "relation P(id) accept(x) = P(x)";

/// Creates a directory with `model` as `m.dhn`, and with `files`, whose paths may include directories.
fn create_directory(model: &str, files: &[(&str, impl AsRef<[u8]>)]) -> TestDirectory {
    let directory = TestDirectory::with_files(&[("m.dhn", model)]);
    for (name, contents) in files {
        let path = directory.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    directory
}

/// Runs `eval -q`, which prints only warnings and errors on standard error.
fn run_eval(model: &str, files: &[(&str, impl AsRef<[u8]>)]) -> CommandRun {
    create_directory(model, files).run("eval m.dhn . -q")
}

/// Asserts that the run succeeded without a warning, and accepted the values in `expected`, separated by spaces.
#[track_caller]
fn assert_accepted(run: CommandRun, expected: &str) {
    assert_eq!((collect_accepted(&run).as_str(), run.stderr.as_str(), run.status), (expected, "", Some(0)));
}

fn collect_accepted(run: &CommandRun) -> String {
    run.stdout.lines().filter_map(|row| Some(row.split_once(",true,")?.0)).join(" ")
}
