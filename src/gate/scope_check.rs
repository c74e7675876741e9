//! Checks a data set against the assumptions and limits under which a model was proved. A proof does not apply to data
//! outside its scope.

use std::path::Path;

use dhncheck_core::query::Bounds;
use indexmap::IndexMap;
use itertools::Itertools;

use crate::check::Check;
use crate::data::{NamedDatabase, Schema};
use crate::data_validation::{find_assumption_violation, find_limit_violations};
use crate::error::Result;
use crate::stack::run_with_large_stack;
use crate::workspace::Workspace;

/// The maximum number of check names in one warning.
const MAX_LISTED_CHECKS: usize = 3;

/// Returns one warning per violation, by `data`, of an assumption of the model or of the scope of a check that reads
/// the model.
///
/// `workspace` must have loaded the model from `model_path`. `data` is the database and the path that it was read from.
pub fn find_scope_violations(
    workspace: &Workspace,
    model_path: &Path,
    data: (&NamedDatabase, &Path),
    checks: &[Check],
) -> Vec<String> {
    let load = |check| {
        let mut check_workspace = Workspace::new();
        let loaded = Check::load(check, &mut check_workspace);
        check_workspace.has_read(model_path).then(|| (check, loaded.map(|_| check_workspace)))
    };
    let mut loaded_checks =
        checks.iter().filter(|check| check.data.data.is_none()).filter_map(load).peekable();
    if loaded_checks.peek().is_none() && !checks.is_empty() {
        log::info!("no check of the manifest reads {}", model_path.display());
    }
    compare_with_scopes(workspace, data, loaded_checks)
}

/// Like [`find_scope_violations`], for `loaded_checks` that read the model, each paired with the result of loading it.
pub(crate) fn compare_with_scopes<'a>(
    workspace: &Workspace,
    (data, data_path): (&NamedDatabase, &Path),
    loaded_checks: impl Iterator<Item = (&'a Check, Result<Workspace>)>,
) -> Vec<String> {
    let mut checker = ScopeChecker {
        data,
        data_path,
        schema_key: compute_schema_key(workspace.schema()),
        data_by_schema: IndexMap::new(),
        assumption_cache: IndexMap::new(),
    };
    let mut violations = IndexMap::<String, Vec<&str>>::new();
    violations.extend(
        checker
            .find_violations(workspace, Bounds::default())
            .into_iter()
            .map(|violation| (violation, Vec::new())),
    );
    for (check, check_workspace) in loaded_checks {
        let messages = match check_workspace {
            Ok(check_workspace) => checker.find_violations(&check_workspace, check.options.bounds),
            Err(error) => vec![format!("the data could not be compared with a scope: {}", error.message())],
        };
        messages.into_iter().for_each(|violation| violations.entry(violation).or_default().push(&check.name));
    }
    let warning = |(violation, checks): (String, Vec<&str>)| {
        let check_names = checks.iter().take(MAX_LISTED_CHECKS).map(|name| format!("`{name}`")).join(" or ");
        match checks.len() {
            0 => format!("{violation}, so proofs about this model say nothing about this data"),
            1..=MAX_LISTED_CHECKS => {
                format!("{violation}, so a proof of {check_names} says nothing about this data")
            }
            check_count => format!(
                "{violation}, so a proof of {check_names} or {} more says nothing about this data",
                check_count - MAX_LISTED_CHECKS
            ),
        }
    };
    violations.into_iter().map(warning).collect()
}

/// Returns a key made of the source positions of all declarations. Data read for one schema is valid for any schema
/// with the same key.
pub(crate) fn compute_schema_key(schema: &Schema) -> String {
    let features = schema.features().map(|feature| &schema[feature].table);
    let declarations = schema.relations().map(|relation| &schema[relation]).chain(features);
    declarations
        .map(|declaration| {
            format!(
                "{:?}",
                (declaration.span.path().canonicalize().ok(), declaration.span.compute_line_and_column())
            )
        })
        .join(" ")
}

struct ScopeChecker<'a> {
    data: &'a NamedDatabase,
    data_path: &'a Path,
    /// The key of the schema that `data` was read for.
    schema_key: String,
    /// The data re-read for other schemas, by schema key.
    data_by_schema: IndexMap<String, Result<NamedDatabase>>,
    /// The violation message of each evaluated assumption, keyed by source span; `None` if it is satisfied.
    assumption_cache: IndexMap<String, Option<String>>,
}

impl ScopeChecker<'_> {
    fn find_violations(&mut self, workspace: &Workspace, bounds: Bounds) -> Vec<String> {
        let schema_key = compute_schema_key(workspace.schema());
        let read = || workspace.read_data(self.data_path).map(|(data, _)| data);
        let data = if schema_key == self.schema_key {
            Ok(self.data)
        } else {
            self.data_by_schema.entry(schema_key).or_insert_with(read).as_ref()
        };
        let data = match data {
            Ok(data) => data,
            Err(error) => {
                return vec![format!("the data does not meet the declarations: {}", error.message())];
            }
        };
        let mut messages = find_limit_violations(data, workspace.schema(), bounds);
        for assumption in workspace.assumptions() {
            let cached_result = self.assumption_cache.entry(assumption.span.to_string());
            messages.extend(
                cached_result
                    .or_insert_with(|| {
                        run_with_large_stack(|| {
                            find_assumption_violation(workspace.graph(), assumption, data)
                        })
                    })
                    .clone(),
            );
        }
        messages
    }
}
