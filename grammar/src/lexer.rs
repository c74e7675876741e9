//! The tokens of the `.dhn` language.

use logos::Logos;

use super::ast::{Binder, Comparison};

#[derive(Logos, Clone, Copy, Debug, PartialEq)]
#[logos(skip r"[\s\u{feff}]+")]
#[logos(skip(r"#[^\r\n]*", allow_greedy = true))]
pub enum Token {
    #[regex(r"[\p{XID_Start}_]\p{XID_Continue}*(\.\p{XID_Continue}+)*")]
    #[regex(r"`[^`\r\n]+`")]
    Name,
    #[regex(r"[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")]
    Number,
    #[regex(r#""[^"\r\n]*""#)]
    String,
    /// `from "table"` is lexed as one token, so that `from` is not a reserved word.
    #[regex(r#"from\s*"[^"]*""#)]
    From,
    /// The contextual keyword `feature` at the start of an item. `parse` produces it by lookahead, so that `feature` is
    /// not a reserved word.
    Feature,
    /// The contextual keyword `buffer` at the start of an item, produced like `Feature`.
    Buffer,
    #[token("..")]
    Dots,
    #[token("exists", |_| Binder::Exists)]
    #[token("forall", |_| Binder::Forall)]
    #[token("count", |_| Binder::Count)]
    #[token("ratio", |_| Binder::Ratio)]
    #[token("sum", |_| Binder::Sum)]
    #[token("mean", |_| Binder::Mean)]
    #[token("max", |_| Binder::Max)]
    #[token("min", |_| Binder::Min)]
    Binder(Binder),
    #[token("<", |_| Comparison::Less)]
    #[token("<=", |_| Comparison::AtMost)]
    #[token(">", |_| Comparison::Greater)]
    #[token(">=", |_| Comparison::AtLeast)]
    #[token("==", |_| Comparison::Equal)]
    #[token("!=", |_| Comparison::Unequal)]
    Comparison(Comparison),
    #[token("import")]
    Import,
    #[token("as")]
    As,
    #[token("entity")]
    Entity,
    #[token("relation")]
    Relation,
    #[token("assume")]
    Assume,
    #[token("weights")]
    Weights,
    #[token("linear")]
    Linear,
    #[token("nobias")]
    NoBias,
    #[token("param")]
    Param,
    #[token("const")]
    Const,
    #[token("fn")]
    Fn,
    #[token("let")]
    Let,
    #[token("accept")]
    Accept,
    #[token("symmetric")]
    Symmetric,
    #[token("irreflexive")]
    Irreflexive,
    #[token("key")]
    Key,
    #[token("true")]
    True,
    #[token("false")]
    False,
    #[token("where")]
    Where,
    #[token("and")]
    And,
    #[token("or")]
    Or,
    #[token("not")]
    Not,
    #[token("<->")]
    Iff,
    #[token("->")]
    Arrow,
    #[token("=")]
    Assign,
    #[token(",")]
    Comma,
    #[token(":")]
    Colon,
    #[token("+")]
    Plus,
    #[token("-")]
    Minus,
    #[token("*")]
    Star,
    #[token("/")]
    Slash,
    #[token("@")]
    At,
    #[token("(")]
    OpenParen,
    #[token(")")]
    CloseParen,
    #[token("[")]
    OpenBracket,
    #[token("]")]
    CloseBracket,
    #[token("{")]
    OpenBrace,
    #[token("}")]
    CloseBrace,
}
