//! Detection of function calls in SQL text.

use itertools::Itertools;
use sqlparser::dialect::SQLiteDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer};

/// Keywords that a parenthesis may follow.
const KEYWORDS: &str = "all and as between by case distinct else except exists filter from having in intersect is join \
    materialized not on or select then union using values when where";

/// Returns the first function called in `sql` that is not in the space-separated list `allowed_functions`.
pub fn find_unlisted_call(sql: &str, allowed_functions: &str) -> Option<String> {
    let tokens = Tokenizer::new(&SQLiteDialect {}, sql).tokenize().unwrap_or_default();
    let tokens = tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).collect_vec();
    let is_listed =
        |name: &str| KEYWORDS.split_whitespace().chain(allowed_functions.split_whitespace()).contains(&name);
    (0..tokens.len()).find_map(|index| match &tokens[index..] {
        [Token::Word(word), Token::LParen, rest @ ..] if !is_cte_header(rest) => {
            Some(word.value.to_ascii_lowercase()).filter(|name| !is_listed(name))
        }
        _ => None,
    })
}

/// Whether the tokens after an opening parenthesis are the `a, b) AS (` of a common table expression.
fn is_cte_header(tokens: &[&Token]) -> bool {
    let length = tokens.iter().take_while(|token| matches!(token, Token::Word(_) | Token::Comma)).count();
    matches!(&tokens[length..], [Token::RParen, Token::Word(word), Token::LParen, ..] if word.keyword == Keyword::AS)
}
