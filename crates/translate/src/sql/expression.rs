//! Per-element SQL expressions.

use std::fmt::{self, Write};
use std::rc::Rc;

use itertools::Itertools;

use super::program::Table;

/// The maximum number of operands in one chain of `+` or `AND`. The depth of an engine's expression tree is the length
/// of the chain.
const MAX_CHAIN_LENGTH: usize = 32;

/// An SQL expression that needs no further parentheses as an operand.
#[derive(Clone)]
pub(super) struct Expression {
    sql: Rc<str>,
    /// The stages that it reads.
    pub tables: Vec<Table>,
    /// The nesting depth: 0 for a constant or a column.
    pub depth: usize,
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sql)
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.sql == other.sql
    }
}

impl Expression {
    pub fn constant(sql: impl Into<Rc<str>>) -> Self {
        Self { sql: sql.into(), tables: Vec::new(), depth: 0 }
    }

    pub fn column(table: &Table, column: impl fmt::Display) -> Self {
        Self { sql: format!("{table}.{column}").into(), tables: vec![table.clone()], depth: 0 }
    }

    /// Creates an expression with the text `sql`, deriving its stages and depth from `operands`.
    pub fn from_operands<'a>(sql: String, operands: impl IntoIterator<Item = &'a Self> + Clone) -> Self {
        let depth = operands.clone().into_iter().map(|operand| operand.depth).max().unwrap_or(0);
        Self { sql: sql.into(), tables: collect_tables(operands), depth: depth + 1 }
    }

    /// Joins the non-empty `operands` with the associative `operator`.
    pub fn join_operands(operands: &[Self], operator: &str) -> Self {
        match operands {
            [only] => only.clone(),
            _ if operands.len() <= MAX_CHAIN_LENGTH => {
                Self::from_operands(format!("({})", operands.iter().join(&format!(" {operator} "))), operands)
            }
            _ => {
                let groups =
                    operands.chunks(MAX_CHAIN_LENGTH).map(|group| Self::join_operands(group, operator));
                Self::join_operands(&groups.collect_vec(), operator)
            }
        }
    }

    /// Returns the dot product of `weights` and `floats`, or `None` if all weights are zero. This is the fast path for
    /// trained layers.
    pub fn weighted_sum(weights: &[f64], floats: &[&Self]) -> Option<Self> {
        let terms = weights.iter().zip(floats).filter(|(weight, _)| **weight != 0.0).collect_vec();
        let sum_group = |terms: &[(&f64, &&Self)]| {
            let mut sql = String::with_capacity(48 * terms.len());
            for (index, (weight, float)) in terms.iter().enumerate() {
                sql += if index == 0 { "(" } else { " + " };
                write!(sql, "{weight:e} * {}", float.sql).expect("writing to memory cannot fail");
            }
            let sum = Self::from_operands(sql + ")", terms.iter().map(|term| *term.1));
            Self { depth: sum.depth + 1, ..sum }
        };
        (!terms.is_empty())
            .then(|| Self::join_operands(&terms.chunks(MAX_CHAIN_LENGTH).map(sum_group).collect_vec(), "+"))
    }

    /// Replaces the stage name in a column reference with `alias(stage)`. A constant is unchanged. Requires depth 0.
    pub fn with_table_alias(&self, alias: impl FnOnce(&Table) -> String) -> Self {
        debug_assert_eq!(self.depth, 0);
        match (&self.tables[..], self.sql.split_once('.')) {
            ([table], Some((_, column))) => Self::constant(format!("{}.{column}", alias(table))),
            _ => self.clone(),
        }
    }
}

/// Returns the distinct stages that `expressions` read.
pub(super) fn collect_tables<'a>(expressions: impl IntoIterator<Item = &'a Expression>) -> Vec<Table> {
    expressions.into_iter().flat_map(|expression| &expression.tables).dedup().unique().cloned().collect()
}
