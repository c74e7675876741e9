//! The source text of single tokens: identifiers, paths, keywords and operators.

use std::fmt;

use itertools::Itertools;
use logos::Logos;

use crate::ast::{Binder, Comparison, Operator};
use crate::lexer::Token;

/// Returns `name` in source form: between backticks, unless it lexes as a plain identifier.
pub(super) fn quote_identifier(name: &str) -> String {
    let mut lexer = Token::lexer(name);
    let is_plain = lexer.next() == Some(Ok(Token::Name)) && lexer.slice() == name;
    if is_plain { name.to_owned() } else { format!("`{name}`") }
}

/// Returns `names` in source form, separated by commas.
pub(super) fn format_identifiers(names: &[impl AsRef<str>]) -> String {
    names.iter().map(|name| quote_identifier(name.as_ref())).join(", ")
}

/// Returns `name: entity`, or only `name` if `entity` is `None`.
pub(super) fn format_typed_name(name: &str, entity: Option<&str>) -> String {
    match entity {
        Some(entity) => format!("{}: {}", quote_identifier(name), quote_identifier(entity)),
        None => quote_identifier(name),
    }
}

/// A path that a string literal can represent. It is displayed in double quotes.
#[derive(Clone, Copy)]
pub struct PathLiteral<'a>(&'a str);

impl<'a> PathLiteral<'a> {
    /// Returns `None` if `path` contains a double quote or a line break, since the language has no escape sequences.
    pub fn new(path: &'a str) -> Option<Self> {
        (!path.contains(['"', '\r', '\n'])).then_some(Self(path))
    }
}

impl fmt::Display for PathLiteral<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0)
    }
}

impl fmt::Display for Binder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exists => "exists",
            Self::Forall => "forall",
            Self::Count => "count",
            Self::Ratio => "ratio",
            Self::Sum => "sum",
            Self::Mean => "mean",
            Self::Max => "max",
            Self::Min => "min",
        })
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Apply => "@",
        })
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Less => "<",
            Self::AtMost => "<=",
            Self::Greater => ">",
            Self::AtLeast => ">=",
            Self::Equal => "==",
            Self::Unequal => "!=",
        })
    }
}
