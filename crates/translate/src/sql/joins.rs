//! Translates the matches of a pattern to a join.

use dhncheck_core::error::Result;
use dhncheck_core::limits;
use dhncheck_core::number::Rational;
use dhncheck_core::term::{Atom, AtomPredicate, Formula, Pattern, Variable};
use itertools::Itertools;

use super::expression::{Expression, collect_tables};
use super::numbers::{SqlNumber, collect_expressions_mut};
use super::program::Table;
use super::writer::SqlWriter;

/// SQLite joins at most 64 tables; one is reserved for the domain.
const MAX_JOINED_TABLES: usize = 63;

/// The SQL that enumerates the matches of one pattern.
pub(super) struct MatchQuery {
    /// The root's key, unless the pattern ignores the root.
    pub root_key: Option<String>,
    /// The FROM and WHERE clauses.
    pub clauses: String,
    /// The product of the factors for one match, per coordinate, in terms of the join's columns.
    pub message: Vec<SqlNumber>,
}

/// A FROM clause under construction.
#[derive(Default)]
struct JoinBuilder {
    tables: Vec<String>,
    conditions: Vec<String>,
    /// For each variable, the column that binds it, or `None` while it is unbound.
    keys: Vec<Option<String>>,
}

impl JoinBuilder {
    /// Joins `table`, where `columns` pairs each column with the variable that it holds. Returns the table's alias.
    fn add_table(&mut self, keyword: &str, table: &Table, columns: &[(String, Variable)]) -> String {
        let alias = format!("j{}", self.tables.len());
        let mut join_conditions = Vec::new();
        for (column, variable) in columns {
            match &self.keys[*variable] {
                Some(key) => join_conditions.push(format!("{alias}.{column} = {key}")),
                None => self.keys[*variable] = Some(format!("{alias}.{column}")),
            }
        }
        self.tables.push(if self.tables.is_empty() {
            self.conditions.extend(join_conditions);
            format!("FROM {table} {alias}")
        } else if join_conditions.is_empty() {
            format!("CROSS JOIN {table} {alias}")
        } else {
            format!("{keyword} {table} {alias} ON {}", join_conditions.join(" AND "))
        });
        alias
    }
}

impl SqlWriter {
    pub(super) fn build_match_query(
        &mut self,
        pattern: &Pattern,
        width: usize,
        is_readout: bool,
    ) -> Result<MatchQuery> {
        let mut guards = Vec::new();
        let mut factors = Vec::new();
        for (&guard, &factor) in pattern.guards.iter().zip(&pattern.factors) {
            guards.push(self.translate_formula(guard).map(|guard| self.materialise(guard))?);
            factors.push(factor.map(|factor| self.materialise_vector(factor)).transpose()?);
        }
        let mut join = self.join_facts(pattern, &guards, is_readout);

        let mut message = vec![SqlNumber::Constant(Rational::ONE); width];
        for (variable, factor) in factors.iter_mut().enumerate() {
            let Some(factor) = factor else { continue };
            let mut columns = collect_expressions_mut(factor);
            let stages = collect_tables(columns.iter().map(|column| &**column));
            let join_stage = |table| {
                (table, join.add_table(self.dialect.get_join_keyword(), table, &[("v".into(), variable)]))
            };
            let aliases: std::collections::HashMap<_, _> = stages.iter().map(join_stage).collect();
            columns
                .iter_mut()
                .for_each(|column| **column = column.with_table_alias(|table| aliases[table].clone()));
            message = message
                .iter()
                .zip(factor)
                .map(|(partial_product, coordinate)| self.build_product(partial_product, coordinate))
                .collect();
        }
        if join.tables.is_empty() {
            // The pattern has only its root, which it ignores.
            join.tables.push("FROM (SELECT 1 AS one) j".into());
        }
        limits::check_limit(join.tables.len(), MAX_JOINED_TABLES, "tables in the SQL join of one pattern")?;

        let mut clauses = join.tables.join("\n");
        if !join.conditions.is_empty() {
            let conditions = join.conditions.into_iter().map(Expression::constant).collect_vec();
            clauses += &format!("\nWHERE {}", Expression::join_operands(&conditions, "AND"));
        }
        Ok(MatchQuery { root_key: join.keys.swap_remove(0), clauses, message })
    }

    /// Joins the atoms and guards of `pattern`. Each filter is applied as soon as its variables are bound.
    fn join_facts(&self, pattern: &Pattern, guards: &[Expression], is_readout: bool) -> JoinBuilder {
        let mut join = JoinBuilder { keys: vec![None; pattern.variable_count()], ..JoinBuilder::default() };
        let keyword = self.dialect.get_join_keyword();
        let mut atoms = pattern.atoms.iter().collect_vec();
        for (variable, guard) in guards.iter().enumerate().skip(is_readout.into()) {
            if join.keys[variable].is_none() {
                let count_bound =
                    |variables: &[Variable]| variables.iter().filter(|&&v| join.keys[v].is_some()).count();
                let candidates =
                    atoms.iter().enumerate().filter(|(_, a)| a.is_fact() && a.variables.contains(&variable));
                match candidates.min_by_key(|(_, atom)| std::cmp::Reverse(count_bound(&atom.variables))) {
                    Some((index, _)) => self.join_atom(&mut join, atoms.remove(index)),
                    None => _ = join.add_table(keyword, &self.domain, &[("v".into(), variable)]),
                }
            }
            let is_fully_bound = |atom: &mut &Atom| atom.variables.iter().all(|&v| join.keys[v].is_some());
            for atom in atoms.extract_if(.., is_fully_bound).collect_vec() {
                self.join_atom(&mut join, atom);
            }
            if pattern.guards[variable] != Formula::TRUE {
                let guard =
                    guard.with_table_alias(|table| join.add_table(keyword, table, &[("v".into(), variable)]));
                join.conditions.push(guard.to_string());
            }
        }
        debug_assert!(atoms.is_empty());
        join
    }

    fn join_atom(&self, join: &mut JoinBuilder, Atom { predicate, variables }: &Atom) {
        let columns =
            variables.iter().enumerate().map(|(i, &variable)| (format!("c{i}"), variable)).collect_vec();
        match predicate {
            AtomPredicate::Fact(relation) => {
                _ = join.add_table(self.dialect.get_join_keyword(), &self.fact_tables[relation], &columns)
            }
            AtomPredicate::NegatedFact(relation) => {
                let alias = join.add_table("LEFT JOIN", &self.fact_tables[relation], &columns);
                join.conditions.push(format!("{alias}.c0 IS NULL"));
            }
            AtomPredicate::NotEqual | AtomPredicate::Equal => {
                let operator = if *predicate == AtomPredicate::Equal { " = " } else { " <> " };
                join.conditions
                    .push(variables.iter().flat_map(|&variable| &join.keys[variable]).join(operator));
            }
        }
    }
}
