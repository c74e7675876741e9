//! Compares a database with bounds and assumptions.

use dhncheck_core::query::{Assumption, Bounds, Classifier};
use dhncheck_eval::evaluation::{Precision, evaluate_classifier};

use crate::data::{NamedDatabase, Schema};
use crate::error::{Error, ErrorKind, Result};
use crate::term::TermGraph;

/// Fails unless `data` was read for all declarations of `schema`.
pub(crate) fn require_current_schema(data: &NamedDatabase, schema: &Schema) -> Result<()> {
    let database = &data.database;
    let is_stored = |feature| {
        let first_value = database.values().find(|&value| database.has_feature(schema, feature, value));
        first_value.is_none_or(|value| database.feature_table().get(feature, value).is_some())
    };
    if database.relation_count() == schema.relations().len() && schema.features().all(is_stored) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Data, "the data was read for other declarations than those of this workspace")
        .with_help("load all files of the question first, and then read the data"))
}

/// Fails unless `data` satisfies `bounds` and `assumptions`.
pub(crate) fn require_in_scope(
    graph: &TermGraph,
    assumptions: &[Assumption],
    data: &NamedDatabase,
    bounds: Bounds,
) -> Result<()> {
    let build_error = |violation: String| {
        Error::new(ErrorKind::Contradiction, format!("the data is outside the scope: {violation}"))
            .with_help("correct the data, or loosen the scope")
    };
    if let Some(violation) = find_limit_violations(data, graph.schema(), bounds).into_iter().next() {
        return Err(build_error(violation));
    }
    assumptions.iter().try_for_each(|assumption| match find_assumption_violation(graph, assumption, data) {
        Some(violation) => Err(build_error(violation).with_span(assumption.span.clone())),
        None => Ok(()),
    })
}

pub(crate) fn find_limit_violations(data: &NamedDatabase, schema: &Schema, bounds: Bounds) -> Vec<String> {
    let database = &data.database;
    let name = |value| &data.names[value as usize];
    let size = bounds.max_size.filter(|&limit| database.size() > limit);
    let size =
        size.map(|limit| format!("the data has {} values, above the bound of {limit}", database.size()));
    let degree = bounds.max_degree.and_then(|limit| {
        let degrees =
            database.values().rev().map(|value| (database.collect_neighbours(schema, value).len(), value));
        let (degree, value) = degrees.max_by_key(|pair| pair.0).filter(|&(degree, _)| degree > limit)?;
        Some(format!("`{}` has degree {degree}, above the bound of {limit}", name(value)))
    });
    let inactive = bounds
        .active_domain
        .then(|| data.facts().compute_active_domain().iter().position(|&active| !active))
        .flatten();
    let inactive =
        inactive.map(|value| format!("`{}` is in no fact, against `active-domain`", name(value as u32)));
    [size, degree, inactive].into_iter().flatten().collect()
}

pub(crate) fn find_assumption_violation(
    graph: &TermGraph,
    assumption: &Assumption,
    data: &NamedDatabase,
) -> Option<String> {
    let mut graph = graph.clone();
    let span = &assumption.span;
    let parts = graph.build_global_assumptions(assumption.formula);
    let accept = graph.and(parts);
    let rule = Classifier {
        name: String::new(),
        accept,
        score: None,
        entity: None,
        untrained_parameter: None,
        origin: Default::default(),
    };
    match evaluate_classifier(&graph, &data.database, &rule, Precision::Float) {
        Err((_, stop)) => Some(format!("the assumption at {span} could not be evaluated: {stop}")),
        Ok(verdicts) => {
            let value = verdicts.iter().position(|verdict| !verdict.accepts)?;
            let is_local = accept != assumption.formula;
            let value_suffix = if is_local { format!(" of `{}`", &data.names[value]) } else { String::new() };
            Some(format!("the assumption at {span} is false{value_suffix}"))
        }
    }
}
