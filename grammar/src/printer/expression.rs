//! The source text of expressions, with the precedence rules of the grammar.

use std::fmt;
use std::ops::Range;

use dhncheck_core::error::SourceSpan;
use dhncheck_core::number::{FeatureValue, Rational};
use itertools::Itertools;

use super::tokens::{format_identifiers, quote_identifier};
use crate::ast::{Binder, Comparison, Operator};

/// [`PrintedExpr::join_wrapped`] puts each operand on its own line if their total length in bytes is larger.
const MAX_LINE_LENGTH: usize = 100;

/// Operator precedence, lowest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub enum Precedence {
    Or,
    And,
    /// `not` and the comparisons.
    Not,
    Sum,
    Product,
    Primary,
}

/// A Boolean operator with any number of operands.
#[derive(Clone, Copy, PartialEq)]
pub enum Connective {
    And,
    Or,
}

impl Connective {
    fn keyword(self) -> &'static str {
        match self {
            Self::And => "and",
            Self::Or => "or",
        }
    }

    fn precedence(self) -> Precedence {
        match self {
            Self::And => Precedence::And,
            Self::Or => Precedence::Or,
        }
    }
}

/// The source text of an expression, and the precedence of its outermost operator.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PrintedExpr {
    text: String,
    precedence: Precedence,
}

impl fmt::Display for PrintedExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PrintedExpr {
    fn primary(text: String) -> Self {
        Self { text, precedence: Precedence::Primary }
    }

    pub fn name(name: &str) -> Self {
        Self::primary(quote_identifier(name))
    }

    pub fn boolean(value: bool) -> Self {
        Self::primary(value.to_string())
    }

    /// A number token. `literal` must display as a decimal without a sign.
    pub fn number(literal: impl fmt::Display) -> Self {
        Self::primary(literal.to_string())
    }

    /// The exact `value`, as a decimal or a quotient of integers.
    pub fn rational(value: &Rational) -> Self {
        let text = FeatureValue::from(value.clone()).to_string();
        let precedence = if text.contains(['-', '/']) { Precedence::Product } else { Precedence::Primary };
        Self { text, precedence }
    }

    /// `[a, b]`
    pub fn list(elements: impl IntoIterator<Item = Self>) -> Self {
        Self::primary(format!("[{}]", elements.into_iter().join(", ")))
    }

    /// A list with one element per line.
    pub fn multiline_list(elements: impl IntoIterator<Item = Self>) -> Self {
        let lines: String = elements.into_iter().map(|element| format!("  {element},\n")).collect();
        Self::primary(format!("[\n{lines}]"))
    }

    pub fn vector(values: &[Rational]) -> Self {
        Self::list(values.iter().map(Self::rational))
    }

    /// A matrix with the row-major `entries`. It is valid only as the body of a `const`.
    pub fn matrix(entries: &[Rational], column_count: usize) -> Self {
        Self::multiline_list(entries.chunks(column_count).map(Self::vector))
    }

    /// `function(a, b)`
    pub fn call(function: &str, arguments: impl IntoIterator<Item = Self>) -> Self {
        Self::primary(format!("{}({})", quote_identifier(function), arguments.into_iter().join(", ")))
    }

    /// `name(x, y)`, where `name` is a relation, a feature or a `let`.
    pub fn call_on_variables(name: &str, variables: &[impl AsRef<str>]) -> Self {
        Self::primary(format!("{}({})", quote_identifier(name), format_identifiers(variables)))
    }

    /// `self[index]`
    pub fn index(self, index: usize) -> Self {
        Self::primary(format!("{}[{index}]", self.parenthesise_for(Precedence::Primary)))
    }

    /// `self[start..end]`
    pub fn slice(self, Range { start, end }: Range<usize>) -> Self {
        Self::primary(format!("{}[{start}..{end}]", self.parenthesise_for(Precedence::Primary)))
    }

    /// `left operator right`
    pub fn binary(left: Self, operator: Operator, right: Self) -> Self {
        Self::chain(operator, vec![left, right])
    }

    /// The sum of `terms`; 0 if there are none.
    pub fn sum(terms: Vec<Self>) -> Self {
        if terms.is_empty() { Self::number(0) } else { Self::chain(Operator::Add, terms) }
    }

    /// The product of `factors`; 1 if there are none.
    pub fn product(factors: Vec<Self>) -> Self {
        if factors.is_empty() { Self::number(1) } else { Self::chain(Operator::Multiply, factors) }
    }

    /// Joins the non-empty `operands` with `operator`. An operand with the precedence of `operator` is parenthesised
    /// on either side, so that the grouping is explicit.
    fn chain(operator: Operator, mut operands: Vec<Self>) -> Self {
        if operands.len() == 1 {
            return operands.remove(0);
        }
        let (precedence, operand_precedence) = match operator {
            Operator::Add | Operator::Subtract => (Precedence::Sum, Precedence::Product),
            Operator::Multiply | Operator::Divide | Operator::Apply => {
                (Precedence::Product, Precedence::Primary)
            }
        };
        let mut operands = operands.into_iter().map(|operand| operand.parenthesise_for(operand_precedence));
        Self { text: operands.join(&format!(" {operator} ")), precedence }
    }

    /// `left comparison right`
    pub fn compare(left: Self, comparison: Comparison, right: Self) -> Self {
        let [left, right] = [left, right].map(|operand| operand.parenthesise_for(Precedence::Sum));
        Self { text: format!("{left} {comparison} {right}"), precedence: Precedence::Not }
    }

    /// `not self`
    pub fn negate(self) -> Self {
        Self { text: format!("not {}", self.parenthesise_for(Precedence::Not)), precedence: Precedence::Not }
    }

    pub fn negate_if(self, is_negated: bool) -> Self {
        if is_negated { self.negate() } else { self }
    }

    /// Joins `operands` with `connective`, without adding line breaks. An empty conjunction is `true`, and an empty
    /// disjunction `false`.
    pub fn join(connective: Connective, mut operands: Vec<Self>) -> Self {
        if operands.len() <= 1 {
            return operands.pop().unwrap_or_else(|| Self::boolean(connective == Connective::And));
        }
        let precedence = connective.precedence();
        let mut operands = operands.into_iter().map(|operand| operand.parenthesise_for(precedence));
        Self { text: operands.join(&format!(" {} ", connective.keyword())), precedence }
    }

    /// Like [`Self::join`], but indents the lines of each operand, and puts long operands on separate lines.
    pub fn join_wrapped(connective: Connective, operands: Vec<Self>) -> Self {
        if operands.len() <= 1 {
            return Self::join(connective, operands);
        }
        let precedence = connective.precedence();
        let is_long = operands.iter().map(|operand| operand.text.len()).sum::<usize>() > MAX_LINE_LENGTH;
        let separator = format!("{}{} ", if is_long { "\n  " } else { " " }, connective.keyword());
        let indent = |operand: Self| operand.parenthesise_for(precedence).text.replace('\n', "\n  ");
        Self { text: operands.into_iter().map(indent).join(&separator), precedence }
    }

    /// `binder variables { body }`
    pub fn bind(binder: Binder, variables: &[impl AsRef<str>], body: Self) -> Self {
        Self::bind_where(binder, variables, Self::boolean(true), body)
    }

    /// `binder variables where condition { body }`. The `where` clause is omitted if `condition` is `true`.
    pub fn bind_where(binder: Binder, variables: &[impl AsRef<str>], condition: Self, body: Self) -> Self {
        let where_clause =
            if condition == Self::boolean(true) { String::new() } else { format!(" where {condition}") };
        Self::primary(format!("{binder} {}{where_clause} {{ {body} }}", format_identifiers(variables)))
    }

    /// Adds parentheses, whether or not the grammar requires them.
    pub fn parenthesise(self) -> Self {
        Self::primary(format!("({self})"))
    }

    /// Adds parentheses if the precedence of `self` is lower than `precedence`.
    pub fn parenthesise_for(self, precedence: Precedence) -> Self {
        if self.precedence < precedence { self.parenthesise() } else { self }
    }

    /// Prepends the comment that maps errors in this expression to `span` of the file that it was translated from.
    pub fn with_source_marker(self, span: &SourceSpan) -> Self {
        Self { text: span.format_marker() + &self.text, precedence: self.precedence }
    }
}
