//! The `info` command.

use std::path::PathBuf;

use clap::Args;
use dhncheck::report::format::{format_count, format_field};
use dhncheck::report::{self, Cause, VERSION, schema_to_json};
use dhncheck::{Bounds, Question, Result, Workspace};
use dhncheck_core::term::{AggregateOp, Term, TermGraph};
use itertools::Itertools;
use serde_json::json;

use super::arguments::ScopeOptions;
use super::output;
use super::status::Status;

/// The representative `max_degree` used to report decidability under a degree bound if the user gave none.
const EXAMPLE_MAX_DEGREE: usize = 4;

#[derive(Args)]
pub struct InfoArguments {
    /// A .dhn file
    model: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scope: ScopeOptions,
}

pub fn run(arguments: &InfoArguments) -> Result<Status> {
    let mut workspace = Workspace::new();
    let classifier =
        workspace.load_all(std::slice::from_ref(&arguments.model), &arguments.scope.assume)?.remove(0);
    let graph = workspace.graph();
    let bounds = arguments.scope.to_bounds();
    let properties = graph.get_properties(classifier.accept);
    let terms = graph.collect_subterms([classifier.accept.into()]);
    let operators = [AggregateOp::Max, AggregateOp::Sum, AggregateOp::Mean]
        .into_iter()
        .filter(|operator| properties.constructs.contains(operator.to_construct()));
    let aggregates = operators.map(|operator| operator.to_string()).collect_vec();
    let patterns = terms
        .iter()
        .flat_map(|&term| graph.get_patterns(term))
        .map(|pattern| pattern.to_shape())
        .unique()
        .collect_vec();
    let max_variable_count = patterns.iter().map(|pattern| pattern.variable_count()).max().unwrap_or(0);
    let parameter_count = count_parameters(graph, &terms);
    let features = graph.collect_features([classifier.accept.into()]);
    let features = features.into_iter().map(|feature| graph.schema()[feature].name()).collect_vec();
    let class = workspace.classify(Question::Empty(&classifier), bounds);
    let max_degree = bounds.max_degree.or(Some(EXAMPLE_MAX_DEGREE));
    let bounded_class = workspace.classify(Question::Empty(&classifier), Bounds { max_degree, ..bounds });

    let scope = report::Scope::new(bounds, &workspace);
    if arguments.json {
        let object = json!({
            "version": VERSION, "aggregates": aggregates, "fragment": class.fragment.to_string(),
            "connected": properties.radius.is_some(), "radius": properties.radius, "layers": properties.binder_depth,
            "patterns": patterns.len(), "largest_pattern": max_variable_count, "terms": terms.len(), "parameters": parameter_count,
            "features": features,
            "trained": classifier.untrained_parameter.is_none(), "scope": scope,
            "decidability": class.decidability.to_string(), "cause": Cause::from(&class),
            "decidability_with_max_degree": bounded_class.decidability.to_string(),
            "schema": schema_to_json(graph.schema()),
        });
        return output::print(format!("{object}\n")).map(|()| Status::Success);
    }
    let untrained_suffix = if classifier.untrained_parameter.is_some() { ", no weights yet" } else { "" };
    let mut lines = vec![
        format_field("fragment", class.fragment.to_string()),
        format_field("aggregates", if aggregates.is_empty() { "none".into() } else { aggregates.join(", ") }),
        format_field(
            "connected",
            properties.radius.map_or("no".into(), |radius| format!("yes, radius {radius}")),
        ),
        format_field("layers", properties.binder_depth.to_string()),
        format_field(
            "patterns",
            format!("{}, of at most {}", patterns.len(), format_count(max_variable_count, "variable")),
        ),
        format_field(
            "size",
            format!(
                "{}, {}{untrained_suffix}",
                format_count(terms.len(), "term"),
                format_count(parameter_count, "parameter")
            ),
        ),
    ];
    lines.extend((!features.is_empty()).then(|| format_field("features", features.join(", "))));
    lines.extend(scope.to_lines());
    lines.push(format_field("emptiness", format!("{}: {}", class.decidability, class.cause)));
    if class.suggested_option.is_some() && bounds.max_degree.is_none() {
        let degree_suffix = if bounded_class.suggested_option.is_some() {
            format!(" {EXAMPLE_MAX_DEGREE} or more")
        } else {
            String::new()
        };
        lines.push(format_field(
            "",
            format!("{} with --max-degree{degree_suffix}", bounded_class.decidability),
        ));
    }
    lines.extend(class.suggested_option.map(|_| format_field("", "decidable with --max-size")));
    lines.extend(class.span.iter().map(|span| format!("\n{}", span.render_note(&class.cause))));
    output::print(lines.join("\n") + "\n").map(|()| Status::Success)
}

fn count_parameters(graph: &TermGraph, terms: &[Term]) -> usize {
    let get_named_tensor = |&term: &Term| graph.get_tensor(term).filter(|tensor| tensor.name().is_some());
    terms
        .iter()
        .filter_map(get_named_tensor)
        .unique()
        .map(|tensor| tensor.row_count() * tensor.column_count())
        .sum()
}
