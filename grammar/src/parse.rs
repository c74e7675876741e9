//! The parser's entry point, and the conversion of parse errors to diagnostics.

use std::sync::Arc;

use dhncheck_core::error::{Error, ErrorKind, Result, Source};
use dhncheck_core::limits;
use dhncheck_core::number::{Rational, parse_decimal};
use itertools::Itertools;
use lalrpop_util::ParseError;
use logos::Logos;

use super::ast::{Item, Span, Tree};
use super::dhn::FileParser;
use super::lexer::Token;

pub fn parse(source: &Arc<Source>) -> Result<(Tree, Vec<(Item, Span)>)> {
    limits::check_limit(source.text.len(), limits::MAX_SOURCE_BYTES, "bytes in a `.dhn` file")?;
    let mut lexer = Token::lexer(&source.text);
    let tokens = std::iter::from_fn(|| {
        let token = lexer.next()?;
        let start = lexer.span().start as u32;
        let end = lexer.span().end as u32;
        // A contextual keyword followed by a name and a bracket always starts an item: the only other context with two
        // consecutive names before a bracket is `init`.
        let peek_two_tokens = || lexer.clone().next_tuple();
        let token = match lexer.slice() {
            "feature"
                if let Some((Ok(Token::Name), Ok(Token::OpenParen | Token::OpenBracket))) =
                    peek_two_tokens() =>
            {
                Ok(Token::Feature)
            }
            "buffer" if let Some((Ok(Token::Name), Ok(Token::OpenBracket))) = peek_two_tokens() => {
                Ok(Token::Buffer)
            }
            _ => token,
        };
        Some(token.map(|token| (start, token, end)).map_err(|()| Span { start, end }))
    });
    let mut tree = Tree::new(Arc::clone(source));
    match FileParser::new().parse(&mut tree, tokens) {
        Ok(items) => Ok((tree, items)),
        Err(failure) => Err(convert_parse_error(&tree, failure)),
    }
}

fn convert_parse_error(tree: &Tree, parse_error: ParseError<u32, Token, Span>) -> Error {
    let syntax_error =
        |message: String, start, end| tree.build_error(ErrorKind::Syntax, message, Span { start, end });
    match parse_error {
        ParseError::UnrecognizedEof { location, expected } => {
            syntax_error("the file ends too early".into(), location, location)
                .with_help(describe_expected_tokens(&expected))
        }
        ParseError::UnrecognizedToken { token: (start, token, end), expected } => {
            let text = &tree.source.text[Span { start, end }.byte_range()];
            let is_keyword = token != Token::Name && text.starts_with(char::is_alphabetic);
            let expects = |terminal: &str| expected.iter().any(|name| name == terminal);
            let help = match token {
                Token::Comparison(_) if expects("\"and\"") => {
                    "comparisons do not chain: write `a < b and b < c`".into()
                }
                Token::Assign if expects("COMPARISON") => "to compare, write `==`".into(),
                _ if is_keyword && expects("NAME") && !expects("NUMBER") => {
                    format!("`{text}` is reserved; to use it as a name, put it between backticks")
                }
                _ => describe_expected_tokens(&expected),
            };
            syntax_error(format!("unexpected `{text}`"), start, end).with_help(help)
        }
        ParseError::ExtraToken { token: (start, _, end) } => {
            syntax_error("unexpected text".into(), start, end)
        }
        ParseError::InvalidToken { location } => {
            syntax_error("unexpected character".into(), location, location)
        }
        ParseError::User { error: Span { start, .. } } => {
            let character = tree.source.text[start as usize..].chars().next().unwrap_or_default();
            let help = match character {
                '"' | '`' => "close it on the same line",
                '&' | '|' | '!' | '~' => "the Boolean operators are `and`, `or`, `not`, `->` and `<->`",
                '.' => "a number has digits on both sides of its point, as in `0.5`",
                _ => "remove it, or start a comment with `#`",
            };
            syntax_error(
                format!("unexpected character {character:?}"),
                start,
                start + character.len_utf8() as u32,
            )
            .with_help(help)
        }
    }
}

/// Formats the `expected` terminals as help text, grouping them into categories such as "an operator".
fn describe_expected_tokens(expected: &[String]) -> String {
    let expects = |terminal: &str| expected.iter().any(|name| name == terminal);
    if expects("BINDER") {
        return if expects("NUMBER") { "expected an expression" } else { "expected a column name" }.into();
    }
    let describe = |terminal: &str| match terminal.trim_matches('"') {
        "NAME" => "a name".into(),
        "NUMBER" => "a number".into(),
        "FROM" => "`from \"table\"`".into(),
        "STRING" => "a path in double quotes".into(),
        "COMPARISON" | "+" | "-" | "*" | "/" | "@" | "and" | "or" | "<->" => "an operator".into(),
        "->" | "[" if expects("\"and\"") => "an operator".into(),
        "import" | "entity" | "relation" | "assume" | "weights" | "linear" | "param" | "const" | "fn"
        | "let" | "accept" | "FEATURE" | "BUFFER" => "the next item, such as `let` or `accept`".into(),
        text => format!("`{text}`"),
    };
    let choices: Vec<String> = expected.iter().map(|terminal| describe(terminal)).unique().collect();
    format!("expected {}", choices.join(" or "))
}

impl Tree {
    /// The exact value of a NUMBER token.
    pub fn parse_number(&self, span: Span) -> Result<Rational> {
        // The lexer accepts only valid decimals, so the only possible failure is the digit limit.
        parse_decimal(self.text(span)).ok_or_else(|| {
            limits::create_limit_error(limits::MAX_DECIMAL_DIGITS, "digits in a number")
                .with_span(self.to_source_span(span))
        })
    }

    /// The value of a NUMBER token that must be an integer. Saturates at `usize::MAX`.
    pub fn parse_usize(&self, span: Span) -> Result<usize> {
        let number = self.parse_number(span)?;
        if !number.denominator().is_one() {
            return Err(self.build_error(
                ErrorKind::Shape,
                format!("expected a whole number, but got `{}`", self.text(span)),
                span,
            ));
        }
        Ok(usize::try_from(number.numerator()).unwrap_or(usize::MAX))
    }
}
