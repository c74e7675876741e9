//! Translates the query of a `from` clause. `eval` runs it on SQLite, so it is rejected for another engine if its
//! result could differ there.

use std::path::Path;

use dhncheck_core::data::{Declaration, find_columns};
use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_frontend::sql::calls::find_unlisted_call;
use itertools::Itertools;
use sqlparser::ast::{Expr, SelectItem, SetExpr, Statement};
use sqlparser::dialect::SQLiteDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

use super::program::Program;
use crate::sql::Dialect;

/// Functions that return the same result as in SQLite on every engine that accepts the call.
const PORTABLE_FUNCTIONS: &str = "count sum avg min max abs coalesce ifnull nullif length replace";

/// Returns the `from` query of `declaration`, requoted for the dialect, and its column for each declared column.
pub(super) fn translate_subquery(
    program: &Program,
    declaration: &Declaration,
) -> Result<(String, Vec<String>)> {
    let dialect = program.dialect;
    let text = declaration.table();
    let syntax_error = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Syntax, format!("cannot read this source as one query: {cause}"))
    };
    let statements = Parser::parse_sql(&SQLiteDialect {}, text).map_err(|cause| syntax_error(&cause))?;
    let [Statement::Query(query)] = &statements[..] else {
        return Err(syntax_error(&"expected exactly one SELECT statement"));
    };
    let tokens = Tokenizer::new(&SQLiteDialect {}, text).tokenize().map_err(|cause| syntax_error(&cause))?;
    if dialect != Dialect::Sqlite
        && let Some(construct) = find_unportable_construct(text, &tokens)
    {
        let message =
            format!("{dialect:?} and SQLite, which `eval` uses, can disagree on {construct} in this source");
        return Err(Error::new(ErrorKind::Syntax, message)
            .with_help("create a view with the intended rows in each database, and name that in `from`"));
    }
    let requote = |token: &Token| match token {
        Token::Word(word) if word.quote_style.is_some() => dialect.quote_identifier(&word.value),
        Token::SingleQuotedString(text) => dialect.quote_string(text),
        Token::SemiColon
        | Token::Whitespace(Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_)) => {
            " ".to_owned()
        }
        other => other.to_string(),
    };
    let text = tokens.iter().map(requote).join("");
    let expected = declaration.table_columns();

    let Some(header) = get_column_names(&query.body) else {
        return Ok((
            format!("({text})"),
            expected.iter().map(|name| dialect.quote_identifier(name)).collect(),
        ));
    };
    let column_indices = match find_columns(Path::new("the query"), &header, &expected) {
        Err(_) if header.len() == expected.len() => (0..expected.len()).collect(),
        found => found?,
    };
    let name = format!("{}source", program.prefix);
    let column_list = (0..header.len()).map(|i| format!("c{i}")).join(", ");
    let source = format!("(WITH {name}({column_list}) AS ({text}) SELECT * FROM {name})");
    Ok((source, column_indices.iter().map(|i| format!("c{i}")).collect()))
}

/// Returns the names of the query's result columns, or `None` if it selects `*`.
fn get_column_names(body: &SetExpr) -> Option<Vec<String>> {
    let get_column_name = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias: name, .. } | SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
            Some(name.value.clone())
        }
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(path)) => path.last().map(|name| name.value.clone()),
        SelectItem::UnnamedExpr(other) => Some(other.to_string()),
        _ => None,
    };
    match body {
        SetExpr::Select(select) => select.projection.iter().map(get_column_name).collect(),
        SetExpr::SetOperation { left, .. } => get_column_names(left),
        SetExpr::Query(query) => get_column_names(&query.body),
        _ => None,
    }
}

/// Describes the first construct in the query whose result depends on the engine.
fn find_unportable_construct(text: &str, tokens: &[Token]) -> Option<String> {
    use Keyword::{BETWEEN, COLLATE, EXCEPT, GLOB, INTERSECT, LIKE, LIMIT, MATCH, OVER, REGEXP, UNION};
    let tokens = tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).collect_vec();
    let is_keyword = |token: &Token, keywords: &[Keyword]| matches!(token, Token::Word(word) if keywords.contains(&word.keyword));
    let is_ordering_operator = |token: &Token| {
        matches!(token, Token::Lt | Token::LtEq | Token::Gt | Token::GtEq) || is_keyword(token, &[BETWEEN])
    };
    let has_letters = |token: &Token| matches!(token, Token::SingleQuotedString(text) if text.contains(char::is_alphabetic));
    let is_nonzero_float = |token: &Token| matches!(token, Token::Number(digits, _) if digits.contains(['.', 'e', 'E']) && digits.parse() != Ok(0.0));
    let has_other_set_operator = tokens.iter().any(|token| is_keyword(token, &[UNION, EXCEPT]));
    let check_token_pair = |(&token, &next): (&&Token, &&Token)| match token {
        // SQLite truncates a quotient of integers, and gives NULL for a division by zero.
        Token::Div if !is_nonzero_float(next) => {
            Some("a division by other than a float constant, such as `2.0`,".to_owned())
        }
        Token::Mod => Some("`%`".to_owned()),
        _ if is_keyword(token, &[LIKE, GLOB, REGEXP, MATCH, COLLATE, LIMIT, OVER]) => {
            Some(format!("`{token}`"))
        }
        _ if is_keyword(token, &[INTERSECT]) && has_other_set_operator => {
            Some("the precedence of INTERSECT".to_owned())
        }
        _ if is_ordering_operator(token) && has_letters(next)
            || has_letters(token) && is_ordering_operator(next) =>
        {
            Some("the order of texts".to_owned())
        }
        _ => None,
    };
    let operator = tokens.iter().tuple_windows().find_map(check_token_pair);
    operator.or_else(|| find_unlisted_call(text, PORTABLE_FUNCTIONS).map(|function| format!("`{function}`")))
}
