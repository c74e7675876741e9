//! Rejection of text that SQLite, DuckDB and PostgreSQL tokenise differently.

use dhncheck_core::error::{Result, SourceSpan};
use itertools::Itertools;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

use super::source_map::SourceMap;
use super::unsupported::build_unsupported_error;

/// PostgreSQL truncates longer names.
const MAX_NAME_BYTES: usize = 63;

pub(super) fn check_tokens(tokens: &[TokenWithSpan], source_map: &SourceMap) -> Result<()> {
    for token in tokens {
        let span = source_map.convert_span(token.span);
        if let Some((construct, help)) = find_ambiguity(&token.token, span.text()) {
            return Err(build_unsupported_error(construct, &span).with_help(help));
        }
    }
    for (prefix, string) in tokens.iter().tuple_windows() {
        if let (Token::Word(word), Token::SingleQuotedString(text)) = (&prefix.token, &string.token)
            && word.value.eq_ignore_ascii_case("e")
            && text.contains('\\')
        {
            return Err(build_unsupported_error(
                "a string with backslash escapes",
                &source_map.convert_span(string.span),
            )
            .with_help("SQLite has no `E'...'` strings; write a plain string"));
        }
    }
    let words = tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).collect_vec();
    words
        .split(|token| token.token == Token::SemiColon)
        .filter(|statement| statement.first().is_some_and(|first| !is_keyword(first, &[Keyword::CREATE])))
        .try_for_each(|query| check_query_names(query, source_map))
}

/// If engines tokenise `token`, whose source is `text`, differently: the construct's description and the help text.
fn find_ambiguity(token: &Token, text: &str) -> Option<(&'static str, &'static str)> {
    Some(match token {
        _ if text.contains('\0') => ("a NUL character", "engines stop reading at it; remove it"),
        Token::Whitespace(Whitespace::MultiLineComment(_)) if text.get(2..)?.contains("/*") => (
            "`/*` inside a comment",
            "comments nest on DuckDB and PostgreSQL, but not on SQLite; write `--` comments",
        ),
        Token::Whitespace(Whitespace::SingleLineComment { .. }) if text.trim_end().contains('\r') => (
            "a carriage return inside a `--` comment",
            "it ends the comment on DuckDB and PostgreSQL, but not on SQLite; end lines with LF or CRLF",
        ),
        Token::Whitespace(Whitespace::Space) | Token::Word(_)
            if !text.starts_with(['"', '`', '[']) && text.contains(is_unicode_space) =>
        {
            (
                "a space outside ASCII",
                "it is a space on DuckDB, and part of a name elsewhere; write a plain space",
            )
        }
        Token::Placeholder(_) | Token::DollarQuotedString(_) => {
            ("a parameter or a dollar quote", "engines read `$` differently; write a plain string")
        }
        _ => return None,
    })
}

fn is_unicode_space(character: char) -> bool {
    !character.is_ascii() && character.is_whitespace()
        || matches!(character, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
}

fn check_query_names(query: &[&TokenWithSpan], source_map: &SourceMap) -> Result<()> {
    for token in query {
        if let Token::Word(word) = &token.token {
            check_name_length(&word.value, &source_map.convert_span(token.span))?;
        }
    }
    let is_bracketed =
        |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if word.quote_style == Some('['));
    let is_rejected_by_duckdb = query.iter().tuple_windows().any(|(previous, token)| {
        let needs_name = previous.token == Token::Period
            || is_keyword(previous, &[Keyword::FROM, Keyword::JOIN, Keyword::AS]);
        needs_name && is_bracketed(token)
    });
    match query.iter().find(|token| is_bracketed(token)) {
        Some(token) if !is_rejected_by_duckdb => Err(build_unsupported_error(
            "a column in square brackets, in a query that DuckDB also reads,",
            &source_map.convert_span(token.span),
        )
        .with_help("DuckDB reads `[a]` as a list; write `\"a\"`")),
        _ => Ok(()),
    }
}

pub(super) fn check_name_length(name: &str, span: &SourceSpan) -> Result<()> {
    if name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(build_unsupported_error(&format!("a name of more than {MAX_NAME_BYTES} bytes"), span)
        .with_help("PostgreSQL truncates it; choose a shorter name"))
}

fn is_keyword(token: &TokenWithSpan, keywords: &[Keyword]) -> bool {
    matches!(&token.token, Token::Word(word) if keywords.contains(&word.keyword))
}
