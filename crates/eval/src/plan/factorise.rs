//! Rewrites aggregates so that few matches need to be enumerated.
//!
//! Patterns split at their cut variables (`term::split`), so that acyclic parts are evaluated by message passing. A
//! `!=` or a negated fact between non-adjacent variables blocks the split. Such an atom is dropped if no match in
//! this database violates it. Otherwise, under a sum, the violating matches are subtracted (inclusion-exclusion) if
//! that is estimated to be cheaper than enumeration.

use dhncheck_core::budget::AbortReason;
use dhncheck_core::term::{Aggregate, AggregateOp, Atom, AtomPredicate, Pattern, Vector};
use itertools::Itertools;

use super::BatchEvaluator;

/// Inclusion-exclusion over `n` blocking atoms has up to `2^n` summands.
const MAX_BLOCKING_ATOMS: usize = 10;

/// Each part that is split off a max doubles its cases. Above this limit, the remainder is enumerated.
const MAX_CASE_COUNT: usize = 256;

/// How an aggregate is computed.
#[derive(Clone)]
pub(super) enum AggregateStrategy {
    /// By enumerating its matches.
    Enumerate,
    /// By evaluating this equivalent vector.
    Rewrite(Vector),
    /// By dividing a sum by a count.
    Mean(Vector, Vector),
}

/// The atoms that prevent `pattern` from splitting. Empty if removing them would not help, or if there are more than
/// `MAX_BLOCKING_ATOMS`.
fn find_blocking_atoms(pattern: &Pattern) -> Vec<Atom> {
    let is_local = |atom: &Atom| {
        let covers = |fact: &Atom| atom.variables.iter().all(|variable| fact.variables.contains(variable));
        pattern.atoms.iter().any(|fact| fact.is_fact() && covers(fact))
    };
    let (local, non_local): (Vec<_>, Vec<_>) = pattern.atoms.iter().cloned().partition(is_local);
    let relaxed = Pattern { atoms: local, ..pattern.clone() };
    let enables_split = relaxed.has_cut_variable() || relaxed.atoms.is_empty();
    if enables_split && non_local.len() <= MAX_BLOCKING_ATOMS { non_local } else { Vec::new() }
}

/// Returns `pattern` without `atom`, and `pattern` with `atom` negated.
fn remove_and_negate_atom(pattern: &Pattern, atom: &Atom) -> (Pattern, Pattern) {
    let mut relaxed = pattern.clone();
    relaxed.atoms.retain(|other| other != atom);
    let mut violating = relaxed.clone();
    violating.atoms.push(atom.negated());
    (relaxed, violating)
}

impl BatchEvaluator<'_> {
    pub(super) fn factorise_aggregate(
        &mut self,
        vector: Vector,
        aggregate: &Aggregate,
    ) -> Result<AggregateStrategy, AbortReason> {
        let Aggregate { operator, width, ref cases } = *aggregate;
        let rewritten = match operator {
            AggregateOp::Mean => {
                let sum = self.graph.aggregate(AggregateOp::Sum, width, cases.clone());
                return Ok(AggregateStrategy::Mean(sum, self.graph.count(cases)));
            }
            AggregateOp::Sum => {
                let parts: Vec<_> = cases.iter().map(|case| self.factorise_sum(case, width)).try_collect()?;
                let is_mixed = cases.len() > 1 && cases.iter().any(Pattern::ignores_root);
                if parts.iter().all(Option::is_none) && !is_mixed {
                    return Ok(AggregateStrategy::Enumerate);
                }
                let graph = &mut self.graph;
                let part_or_enumerated = |(part, case): (Option<Vector>, &Pattern)| {
                    part.unwrap_or_else(|| graph.aggregate(AggregateOp::Sum, width, vec![case.clone()]))
                };
                let parts = parts.into_iter().zip(cases).map(part_or_enumerated).collect_vec();
                let total = parts.into_iter().tree_reduce(|a, b| graph.add(a, b)).unwrap_or(vector);
                graph.broadcast(total, width)
            }
            AggregateOp::Max if aggregate.is_readout() && !cases.iter().any(Pattern::has_cut_variable) => {
                vector
            }
            AggregateOp::Max => {
                let mut split = Vec::new();
                for case in cases {
                    let case = self.remove_redundant_atoms(case)?;
                    if !case.has_cut_variable() && !case.atoms.is_empty() {
                        split.extend(self.rewrite_max_over_hubs(case, width)?);
                    } else if cases.len() <= MAX_CASE_COUNT || !case.has_cut_variable() {
                        split.extend(self.graph.split_max(case, width));
                    } else {
                        split.push(case);
                    }
                }
                self.graph.aggregate(AggregateOp::Max, width, split)
            }
        };
        Ok(if rewritten == vector {
            AggregateStrategy::Enumerate
        } else {
            AggregateStrategy::Rewrite(rewritten)
        })
    }

    /// A rewritten sum over the matches of `case`, or `None` if enumerating them is cheapest.
    fn factorise_sum(&mut self, case: &Pattern, width: usize) -> Result<Option<Vector>, AbortReason> {
        let is_unconstrained = case.atoms.is_empty() && case.variable_count() > 1 && !case.ignores_root();
        if case.has_cut_variable() || case.factors[0].is_some() || is_unconstrained {
            return Ok(Some(self.graph.split_sum(case.clone())));
        }
        let relaxed = self.remove_redundant_atoms(case)?;
        if relaxed != *case {
            return Ok(Some(self.graph.aggregate(AggregateOp::Sum, width, vec![relaxed])));
        }
        let Some(blocking_atom) = self.choose_inclusion_exclusion_atom(case, 1.0) else { return Ok(None) };
        let [all, excluded] = <[_; 2]>::from(remove_and_negate_atom(case, &blocking_atom))
            .map(|case| self.graph.aggregate(AggregateOp::Sum, width, vec![case]));
        Ok(Some(self.graph.subtract(all, excluded)))
    }

    /// `pattern` without the blocking atoms that no match in this database violates.
    fn remove_redundant_atoms(&mut self, pattern: &Pattern) -> Result<Pattern, AbortReason> {
        let mut reduced = pattern.clone();
        for blocking_atom in find_blocking_atoms(pattern) {
            let (relaxed, violating) = remove_and_negate_atom(&reduced, &blocking_atom);
            let violating = self.graph.exists(violating);
            if self.evaluate_formula(violating)?.is_clear() {
                reduced = relaxed;
            }
        }
        Ok(reduced)
    }

    /// A blocking atom of `pattern`, if enumeration is estimated to cost more than `margin` times as much as
    /// inclusion-exclusion.
    pub(super) fn choose_inclusion_exclusion_atom(&self, pattern: &Pattern, margin: f64) -> Option<Atom> {
        let blocking_atoms = find_blocking_atoms(pattern);
        let summand_count = f64::from(1u32 << blocking_atoms.len());
        let blocking_atom = blocking_atoms.into_iter().next()?;
        let (match_count, pass_cost) = self.estimate_costs(pattern);
        (match_count > margin * summand_count * pass_cost).then_some(blocking_atom)
    }

    /// The number of matches of a spanning forest of `pattern`, and the number of steps needed to count them.
    fn estimate_costs(&self, pattern: &Pattern) -> (f64, f64) {
        let size = self.database.size();
        let mut subtree_counts = vec![vec![1.0; size]; pattern.variable_count()];
        let mut disconnected_count = 1.0;
        let mut steps = 0;
        for variable in (1..pattern.variable_count()).rev() {
            let child_counts = subtree_counts.pop().unwrap_or_default();
            let parent_edge = pattern.atoms.iter().find_map(|atom| {
                let AtomPredicate::Fact(relation) = atom.predicate else { return None };
                let column =
                    |predicate: &dyn Fn(usize) -> bool| atom.variables.iter().position(|&v| predicate(v));
                Some((relation, atom, column(&|v| v < variable)?, column(&|v| v == variable)?))
            });
            steps += size;
            let Some((relation, atom, parent_column, child_column)) = parent_edge else {
                disconnected_count *= child_counts.iter().sum::<f64>();
                continue;
            };
            for (element, count) in
                self.database.values().zip(&mut subtree_counts[atom.variables[parent_column]])
            {
                let rows = self
                    .database
                    .get_matching_cells(relation, parent_column, element)
                    .chunks_exact(atom.variables.len());
                steps += rows.len();
                *count *= rows.map(|row| child_counts[row[child_column] as usize]).sum::<f64>();
            }
        }
        (disconnected_count * subtree_counts[0].iter().sum::<f64>(), steps as f64)
    }
}
