//! The syntax of `.dhn` files: the lexer, the LALR grammar, the abstract syntax tree and the printer.

pub mod ast;
pub mod lexer;
pub mod parse;
pub mod printer;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all)]
    dhn
);
