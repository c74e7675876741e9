//! The printer for all generated `.dhn` text.
//!
//! A generator builds each expression as a [`PrintedExpr`], which inserts the parentheses that the grammar requires,
//! and passes it to one of the `format_*` functions for items. Every name is passed unquoted.

mod declarations;
mod expression;
mod items;
mod names;
mod tokens;

pub use self::declarations::{format_entities, format_relation, format_schema};
pub use self::expression::{Connective, Precedence, PrintedExpr};
pub use self::items::{
    format_accept, format_assume, format_comment, format_const, format_fn, format_import, format_let,
    format_linear, format_param, format_weights,
};
pub use self::names::NameGenerator;
pub use self::tokens::PathLiteral;
