//! The fuzz target that the seeded fuzzer in `fuzz.rs` and libFuzzer in `.fuzz/` share.

use std::fs;
use std::path::Path;

use dhncheck::sql::Dialect;
use dhncheck::{Manifest, Options, Precision, Question, Result, Verdict, Workspace};
use dhncheck_core::files::{has_extension, parent_directory};

/// Whether `path` is read without an error. Data is read for the `model.dhn` in its directory, and a query without
/// `CREATE TABLE` for the `shop.dhn` there.
pub fn is_accepted(path: &Path) -> bool {
    let outcome = if has_extension(path, &["toml"]) {
        Manifest::read(path).map(drop)
    } else if has_extension(path, &["facts"]) {
        evaluate(parent_directory(path), path)
    } else if has_extension(path, &["csv"]) {
        evaluate(parent_directory(path), parent_directory(path))
    } else {
        run_classifier(path)
    };
    // Formatting an error must not panic either.
    outcome.map_err(|error| error.to_string()).is_ok()
}

/// Loads the classifier at `path`, runs the solver briefly, and translates it to SQL.
fn run_classifier(path: &Path) -> Result<()> {
    let mut workspace = Workspace::new();
    if has_extension(path, &["sql"]) && !fs::read(path).unwrap().trim_ascii_start().starts_with(b"CREATE") {
        workspace.assume(path.with_file_name("shop.dhn"))?;
    }
    let classifier = workspace.load(path)?;
    let options = Options { max_ticks: Some(20_000), ..Options::default() };
    let verdict = workspace.decide(Question::Empty(&classifier), &options)?.verdict;
    assert!(!matches!(&verdict, Verdict::Unknown(reason) if reason.is_internal_error()), "{verdict:?}");
    workspace.to_sql(&classifier, Dialect::Sqlite).map(drop)
}

fn evaluate(directory: &Path, data: &Path) -> Result<()> {
    let mut workspace = Workspace::new();
    let classifier = workspace.load(directory.join("model.dhn")).unwrap();
    workspace.evaluate(&classifier, &workspace.read_data(data)?.0, Precision::Exact).map(drop)
}
