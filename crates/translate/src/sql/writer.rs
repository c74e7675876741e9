//! The state of one translation to SQL.

use std::cell::Cell;

use dhncheck_core::data::Relation;
use dhncheck_core::term::{Formula, TermGraph, Vector};
use rustc_hash::FxHashMap;

use super::dialect::Dialect;
use super::expression::Expression;
use super::numbers::SqlNumber;
use super::program::{Program, Table};

/// The state of one translation. The sibling modules define its methods.
pub(super) struct SqlWriter {
    /// A copy, since splitting patterns adds terms.
    pub graph: TermGraph,
    pub dialect: Dialect,
    pub program: Program,
    /// The table of all domain elements `v`, with the index `e` of each one's entity.
    pub domain: Table,
    /// For each relation, its distinct rows `c0, c1, ...`.
    pub fact_tables: FxHashMap<Relation, Table>,
    pub formula_cache: FxHashMap<Formula, Expression>,
    pub vector_cache: FxHashMap<Vector, Vec<SqlNumber>>,
    /// Whether some comparison is evaluated in floating point.
    pub has_float_comparison: bool,
    /// Whether a constant that was converted to float64 overflowed or underflowed.
    pub has_out_of_range_constant: Cell<bool>,
}
