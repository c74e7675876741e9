//! The source text of the items other than declarations. No result ends in a line break.

use itertools::Itertools;

use super::expression::PrintedExpr;
use super::tokens::{PathLiteral, format_identifiers, format_typed_name, quote_identifier};

/// Formats the single line `text` as a comment.
pub fn format_comment(text: &str) -> String {
    format!("# {text}")
}

pub fn format_import(path: PathLiteral) -> String {
    format!("import {path}")
}

pub fn format_weights(path: PathLiteral) -> String {
    format!("weights {path}")
}

pub fn format_assume(body: &PrintedExpr) -> String {
    format!("assume {body}")
}

pub fn format_linear(name: &str, input_width: usize, output_width: usize) -> String {
    format!("linear {}({input_width} -> {output_width})", quote_identifier(name))
}

/// Formats a `param` item. It has an `init` clause if `initial_value` is given.
pub fn format_param(name: &str, shape: &[usize], initial_value: Option<&PrintedExpr>) -> String {
    let init_clause = initial_value.map(|value| format!(" init {value}")).unwrap_or_default();
    format!("param {}[{}]{init_clause}", quote_identifier(name), shape.iter().join(", "))
}

pub fn format_const(name: &str, body: &PrintedExpr) -> String {
    format!("const {} = {body}", quote_identifier(name))
}

pub fn format_fn(name: &str, parameter: &str, body: &PrintedExpr) -> String {
    format!("fn {}({}) = {body}", quote_identifier(name), quote_identifier(parameter))
}

/// Formats a `let` item. `parameters` must not be empty.
pub fn format_let(name: &str, parameters: &[impl AsRef<str>], body: &PrintedExpr) -> String {
    format!("let {}({}) = {body}", quote_identifier(name), format_identifiers(parameters))
}

/// Formats an `accept` item. If `entity` is given, it is the type of `parameter`.
pub fn format_accept(parameter: &str, entity: Option<&str>, body: &PrintedExpr) -> String {
    format!("accept({}) = {body}", format_typed_name(parameter, entity))
}
