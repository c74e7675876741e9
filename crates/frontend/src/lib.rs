//! Loading `.dhn` and `.sql` files, and lowering them to the term graph.
//!
//! `sql` translates a `.sql` file into `.dhn` text, and `dhn` loads that text like any other.

pub mod dhn;
pub mod sql;
