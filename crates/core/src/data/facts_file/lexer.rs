//! The tokens of `.facts` files.

use logos::Logos;

#[derive(Logos, Clone, Copy, PartialEq)]
#[logos(skip r"[\s\u{feff}]+")]
#[logos(skip(r"#[^\r\n]*", allow_greedy = true))]
pub(super) enum Token {
    #[regex(r"[\p{XID_Start}_]\p{XID_Continue}*(\.\p{XID_Continue}+)*")]
    #[regex(r"-?[0-9]+")]
    Word,
    /// A number that is not an integer literal.
    #[regex(r"-?[0-9]+(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+]?[0-9]+|/[0-9]+)")]
    Number,
    #[token("=")]
    Equals,
    #[token("[")]
    OpenBracket,
    #[token("]")]
    CloseBracket,
    #[regex(r#""([^"\\\r\n]|\\.)*""#)]
    Quoted,
    #[regex(r"`[^`\r\n]+`")]
    Backticked,
    #[token("(")]
    OpenParenthesis,
    #[token(")")]
    CloseParenthesis,
    #[token(",")]
    Comma,
}

/// Whether `text` is an identifier or an integer, and so needs no quotes.
pub fn is_word(text: &str) -> bool {
    Token::lexer(text).spanned().next() == Some((Ok(Token::Word), 0..text.len()))
}
