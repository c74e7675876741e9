//! Filters the checks of a manifest by name and by shard.

use itertools::Itertools;

use crate::check::Check;
use crate::error::{Error, ErrorKind, Result};
use crate::shard::Shard;

/// Keeps the `checks` whose names contain one of the substrings in `only`, ignoring case (all if `only` is empty), and
/// then those in `shard`.
///
/// Fails if a substring matches no check or the shard is empty, because a run of no checks would pass.
pub fn select_checks(mut checks: Vec<Check>, only: &[String], shard: Option<Shard>) -> Result<Vec<Check>> {
    let matches = |check: &Check, text: &String| check.name.to_lowercase().contains(&text.to_lowercase());
    if let Some(text) = only.iter().find(|text| !checks.iter().any(|check| matches(check, text))) {
        let names = checks.iter().take(10).map(|check| format!("`{}`", check.name)).join(", ");
        return Err(Error::new(ErrorKind::Name, format!("no check has `{text}` in its name"))
            .with_help(format!("the names include {names}")));
    }
    checks.retain(|check| only.is_empty() || only.iter().any(|text| matches(check, text)));
    match shard {
        Some(shard) => shard.select_items(checks, "checks"),
        None => Ok(checks),
    }
}
