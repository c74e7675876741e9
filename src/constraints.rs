//! Prevents the classifiers of a manifest check from restricting its scope. A model that added its own assumption, key
//! or feature range could make any property of itself hold.

use std::path::{Path, PathBuf};

use dhncheck_core::query::Classifier;

use crate::check::{Check, Kind};
use crate::data::{Declaration, Schema};
use crate::error::{Error, ErrorKind, Result, SourceSpan};
use crate::workspace::Workspace;

impl Check {
    /// Fails if `workspace` has a declaration or assumption that comes from neither `schema` nor `self.assume`.
    pub(crate) fn require_only_schema(&self, workspace: &Workspace, schema: &Path) -> Result<()> {
        let trusted = self.load_trusted(&[schema.to_owned()])?;
        let Some((description, span)) = find_untrusted_item(workspace, &trusted, |_| true) else {
            return Ok(());
        };
        Err(Error::new(
            ErrorKind::Schema,
            format!("{description} is not part of the manifest's schema, {}", schema.display()),
        )
        .with_span(span.clone())
        .with_help("move it there, or into a file that the manifest lists under `assume`"))
    }

    /// For a check with no `schema`, fails if a declaration or assumption restricts the scope and does not come from
    /// `self.assume`, `trusted_files` or a file that all `classifiers` share.
    pub(crate) fn require_shared_constraints(
        &self,
        workspace: &Workspace,
        classifiers: &[Classifier],
        trusted_files: &[PathBuf],
    ) -> Result<()> {
        if self.schema.is_some() || self.kind == Kind::Nonempty {
            return Ok(());
        }
        let shared_schemas = [&workspace.loader.list_shared_schemas(classifiers), trusted_files].concat();
        // A SQL file in `self.assume` may fail to load without the classifiers; nothing is trusted then.
        let trusted = self.load_trusted(&shared_schemas).unwrap_or_default();
        let narrows = |declaration: &Declaration| narrows_scope(workspace.schema(), declaration);
        let Some((description, span)) = find_untrusted_item(workspace, &trusted, narrows) else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Schema, format!("{description} narrows the scope, and comes from a classifier that is being checked"))
            .with_span(span.clone())
            .with_help("keep the declarations and assumptions in a file of their own, and give that as `schema` or `assume`"))
    }

    /// Loads `schemas` and `self.assume` into a new workspace, so that trust does not depend on the load order.
    fn load_trusted(&self, schemas: &[PathBuf]) -> Result<Workspace> {
        let mut trusted = Workspace::new();
        trusted.preload(schemas.iter().chain(&self.assume))?;
        schemas.iter().chain(&self.assume).try_for_each(|file| trusted.assume(file))?;
        Ok(trusted)
    }
}

/// Whether `declaration` excludes some database. A feature always does, because it has a range.
fn narrows_scope(schema: &Schema, declaration: &Declaration) -> bool {
    schema.find_feature(&declaration.name).is_some()
        || declaration.is_entity
        || declaration.symmetric
        || declaration.irreflexive
        || declaration.proper_keys().next().is_some()
        || declaration.columns.iter().any(|column| column.entity.is_some())
}

/// Returns the description and source span of the first assumption, or declaration passing `is_selected`, that is in
/// `workspace` but not in `trusted`. Declarations are compared by name, since loading rejects conflicting ones.
fn find_untrusted_item<'a>(
    workspace: &'a Workspace,
    trusted: &Workspace,
    is_selected: impl Fn(&Declaration) -> bool,
) -> Option<(String, &'a SourceSpan)> {
    let schema = workspace.schema();
    let trusted_schema = trusted.schema();
    let features = schema.features().map(|feature| &schema[feature].table);
    let mut declarations = schema.relations().map(|relation| &schema[relation]).chain(features);
    let is_trusted =
        |name| trusted_schema.find_relation(name).is_some() || trusted_schema.find_feature(name).is_some();
    if let Some(added) =
        declarations.find(|declaration| is_selected(declaration) && !is_trusted(&declaration.name))
    {
        return Some((format!("`{}`", added.name), &added.span));
    }
    let compute_key = |span: &SourceSpan| {
        (span.path().canonicalize().ok(), span.compute_line_and_column(), span.text().to_owned())
    };
    let trusted_assumptions: Vec<_> =
        trusted.assumptions().iter().map(|assumption| compute_key(&assumption.span)).collect();
    let mut spans = workspace.assumptions().iter().map(|assumption| &assumption.span);
    Some(("this assumption".into(), spans.find(|span| !trusted_assumptions.contains(&compute_key(span)))?))
}
