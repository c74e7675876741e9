//! Parsing of SQL source into statements with their spans.

use dhncheck_core::error::{Error, ErrorKind, Result, SourceSpan};
use sqlparser::ast::{Spanned, Statement};
use sqlparser::dialect::SQLiteDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use super::source_map::SourceMap;
use super::tokens::check_tokens;

impl SourceMap {
    /// Parses the source into statements with their spans. It uses the SQLite dialect, which accepts all three styles
    /// of identifier quoting.
    pub fn parse(&mut self) -> Result<Vec<(Statement, SourceSpan)>> {
        let tokens = Tokenizer::new(&SQLiteDialect {}, &self.source.text).tokenize_with_location();
        self.item_spans = find_item_spans(tokens.as_deref().unwrap_or_default());
        let tokens = tokens.map_err(|error| {
            self.build_syntax_error(error.message, Span::new(error.location, error.location))
        })?;
        check_tokens(&tokens, self)?;
        let mut parser = Parser::new(&SQLiteDialect {}).with_tokens_with_locations(tokens);
        let mut statements = Vec::new();
        loop {
            while parser.consume_token(&Token::SemiColon) {}
            let first = parser.peek_token();
            if first.token == Token::EOF {
                return Ok(statements);
            }
            let statement = parser.parse_statement().map_err(|error| {
                let current_span = parser.get_current_token().span;
                match error {
                    ParserError::RecursionLimitExceeded => self.build_syntax_error(
                        "the SQL exceeds the parser's nesting limit".into(),
                        current_span,
                    ),
                    ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                        let (message, location) = split_location(&message);
                        self.build_syntax_error(
                            message.to_owned(),
                            location.map_or(first.span, |location| Span::new(location, location)),
                        )
                    }
                }
            })?;
            let next = parser.peek_token();
            if !matches!(next.token, Token::SemiColon | Token::EOF) {
                return Err(
                    self.build_syntax_error(format!("expected `;`, but found `{}`", next.token), next.span)
                );
            }
            let statement_span = self.convert_span(first.span.union(&statement.span()));
            if matches!(statement, Statement::Query(_)) {
                self.query_start = first.span;
            }
            statements.push((statement, statement_span));
        }
    }

    fn build_syntax_error(&self, message: String, span: Span) -> Error {
        Error::new(ErrorKind::Syntax, message).with_span(self.convert_span(span))
    }
}

fn find_item_spans(tokens: &[TokenWithSpan]) -> Vec<Span> {
    let mut items = Vec::new();
    let mut current: Option<Span> = None;
    let mut depth = 0;
    for TokenWithSpan { token, span } in tokens {
        match token {
            Token::Comma | Token::RParen if depth == 1 => items.extend(current.take()),
            Token::Whitespace(_) => {}
            _ if depth > 0 => current = Some(span.union_opt(&current)),
            _ => {}
        }
        depth += i64::from(*token == Token::LParen) - i64::from(*token == Token::RParen);
    }
    items
}

/// Splits a parser error `message` into its text and its trailing location, if it has one.
fn split_location(message: &str) -> (&str, Option<Location>) {
    let split = || {
        let (text, location) = message.rsplit_once(" at Line: ")?;
        let (line, column) = location.split_once(", Column: ")?;
        Some((text, Some(Location::new(line.parse().ok()?, column.parse().ok()?))))
    };
    split().unwrap_or((message, None))
}
