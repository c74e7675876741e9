//! Finding tables and columns by name.

use std::path::Path;

use itertools::Itertools;

use crate::error::{Error, ErrorKind, Result};

/// Returns the indices of the `names` that equal one of `candidates`, or if there are none, that equal one ignoring
/// case.
pub fn find_name_matches(names: &[impl AsRef<str>], candidates: &[impl AsRef<str>]) -> Vec<usize> {
    let find_indices = |normalise: fn(&str) -> String| {
        names
            .iter()
            .positions(|name| {
                candidates.iter().any(|candidate| normalise(name.as_ref()) == normalise(candidate.as_ref()))
            })
            .collect_vec()
    };
    let exact_matches = find_indices(str::to_owned);
    if exact_matches.is_empty() { find_indices(str::to_lowercase) } else { exact_matches }
}

/// Returns the index in `header` of each of `column_names`. Fails unless each has exactly one match.
pub fn find_columns(table: &Path, header: &[impl AsRef<str>], column_names: &[&str]) -> Result<Vec<usize>> {
    let find_column = |&name: &&str| {
        find_name_matches(header, &[name]).into_iter().exactly_one().map_err(|matches| {
            let problem = if matches.count() == 0 { "no column" } else { "several columns" };
            Error::new(ErrorKind::Data, format!("{} has {problem} `{name}`", table.display())).with_help(
                format!("its columns are: {}", header.iter().map(AsRef::as_ref).take(30).join(", ")),
            )
        })
    };
    column_names.iter().map(find_column).collect()
}
