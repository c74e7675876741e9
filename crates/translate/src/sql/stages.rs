//! Materialisation of expressions in stages, within the limits of the SQL engines.

use dhncheck_core::error::Result;
use dhncheck_core::limits;
use itertools::Itertools;

use super::expression::{Expression, collect_tables};
use super::writer::SqlWriter;

/// The maximum number of columns in a stage. A PostgreSQL row holds about 1,000 floats.
pub(super) const MAX_STAGE_COLUMNS: usize = 400;
/// The maximum number of stages that one expression reads. SQLite joins at most 64 tables.
const MAX_STAGES_PER_EXPRESSION: usize = 16;

impl SqlWriter {
    /// Returns the key column and the FROM clause for a SELECT of `expressions`.
    pub(super) fn join_stages<'a>(
        &self,
        expressions: impl IntoIterator<Item = &'a Expression>,
    ) -> (String, String) {
        let tables = collect_tables(expressions);
        let first = tables.first().unwrap_or(&self.domain);
        let format_join =
            |table| format!("\n{} {table} ON {table}.v = {first}.v", self.dialect.get_join_keyword());
        (format!("{first}.v"), format!("FROM {first}{}", tables.iter().skip(1).map(format_join).join("")))
    }

    /// Replaces each expression with a column of a new stage, unless it is already a constant or a column.
    pub(super) fn materialise_all(&mut self, mut expressions: Vec<&mut Expression>) {
        expressions.retain(|expression| expression.depth > 0);
        self.copy_to_new_stages(expressions);
    }

    pub(super) fn materialise(&mut self, mut expression: Expression) -> Expression {
        self.materialise_all(vec![&mut expression]);
        expression
    }

    /// Materialises `expressions` until together they read at most `MAX_STAGES_PER_EXPRESSION` stages. Fails if a round
    /// does not reduce the count.
    pub(super) fn limit_stage_count(&mut self, mut expressions: Vec<&mut Expression>) -> Result<()> {
        expressions.retain(|expression| !expression.tables.is_empty());
        let mut previous_count = usize::MAX;
        loop {
            let stage_count = collect_tables(expressions.iter().map(|expression| &**expression)).len();
            if stage_count <= MAX_STAGES_PER_EXPRESSION {
                return Ok(());
            } else if stage_count >= previous_count {
                return Err(limits::create_limit_error(
                    MAX_STAGES_PER_EXPRESSION * MAX_STAGE_COLUMNS,
                    "columns in one step of the SQL",
                ));
            }
            previous_count = stage_count;
            self.copy_to_new_stages(expressions.iter_mut().map(|expression| &mut **expression).collect());
        }
    }

    /// Replaces each expression by a column of a new stage, with as few stages as the limits allow.
    fn copy_to_new_stages(&mut self, mut expressions: Vec<&mut Expression>) {
        let mut remaining = &mut expressions[..];
        while !remaining.is_empty() {
            let mut stages = Vec::new();
            let fitting = remaining.iter().take(MAX_STAGE_COLUMNS).take_while(|expression| {
                stages = stages.iter().chain(&expression.tables).unique().cloned().collect_vec();
                stages.len() <= MAX_STAGES_PER_EXPRESSION
            });
            let length = fitting.count().max(1);
            let (group, tail) = remaining.split_at_mut(length);
            let (key, from) = self.join_stages(group.iter().map(|expression| &**expression));
            let columns =
                group.iter().enumerate().map(|(i, column)| format!(",\n  {column} AS c{i}")).join("");
            let table = self.program.define_table(format!("SELECT {key} AS v{columns}\n{from}"));
            for (i, expression) in group.iter_mut().enumerate() {
                **expression = Expression::column(&table, format_args!("c{i}"));
            }
            remaining = tail;
        }
    }
}
