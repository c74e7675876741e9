//! The canonical form of a pattern, so that patterns equal up to renaming share a node.

use std::cmp::Reverse;

use itertools::Itertools;
use petgraph::unionfind::UnionFind;

use super::{Atom, AtomPredicate, Formula, Pattern, TermGraph, Variable};
use crate::data::Schema;

/// The maximum number of variable orders to compare. Beyond it, isomorphic patterns with many symmetries may get
/// separate nodes, which only loses sharing.
const MAX_VARIABLE_ORDERS: usize = 130;

impl TermGraph {
    /// Returns the canonical pattern with the same matches and products as `pattern`, or `None` if it is trivially
    /// unsatisfiable.
    pub fn canonicalise_pattern(&mut self, pattern: Pattern) -> Option<Pattern> {
        let mut pattern = self.merge_equal_variables(pattern);
        for atom in std::mem::take(&mut pattern.atoms) {
            if !atom.is_diagonal() {
                pattern.atoms.push(atom.rename_variables(&self.schema, |variable| variable));
                continue;
            }
            let condition = match atom.predicate {
                AtomPredicate::Fact(relation) => self.label(relation),
                AtomPredicate::NegatedFact(relation) => !self.label(relation),
                AtomPredicate::NotEqual => Formula::FALSE,
                AtomPredicate::Equal => Formula::TRUE,
            };
            let guard = &mut pattern.guards[atom.variables[0]];
            *guard = self.and([*guard, condition]);
        }
        pattern.atoms.sort_unstable();
        pattern.atoms.dedup();
        let atoms = pattern.atoms.clone();
        let contains_atom =
            |predicate, template: &Atom| atoms.binary_search(&Atom { predicate, ..template.clone() }).is_ok();
        if pattern.guards.contains(&Formula::FALSE)
            || atoms.iter().any(|atom| contains_atom(atom.predicate.negated(), atom))
        {
            return None;
        }
        pattern.atoms.retain(|atom| {
            atom.predicate != AtomPredicate::NotEqual || !self.has_irreflexive_atom(&atoms, &atom.variables)
        });
        if pattern.variable_count() <= 2 {
            return Some(pattern);
        }
        let mut search = OrderSearch { schema: &self.schema, pattern: &pattern, best: None, order_count: 0 };
        search.extend_order(&mut vec![0]);
        search.best
    }

    /// Whether `atoms` has a positive atom of an irreflexive relation between the two variables in `pair`.
    pub fn has_irreflexive_atom(&self, atoms: &[Atom], pair: &[Variable]) -> bool {
        atoms.iter().any(|atom| {
            matches!(atom.predicate, AtomPredicate::Fact(relation) if self.schema[relation].irreflexive)
                && pair.iter().all(|variable| atom.variables.contains(variable))
        })
    }

    fn merge_equal_variables(&mut self, pattern: Pattern) -> Pattern {
        if pattern.atoms.iter().all(|atom| atom.predicate != AtomPredicate::Equal) {
            return pattern;
        }
        let mut sets = UnionFind::new(pattern.variable_count());
        for atom in pattern.atoms.iter().filter(|atom| atom.predicate == AtomPredicate::Equal) {
            sets.union(atom.variables[0], atom.variables[1]);
        }
        let representatives = sets.into_labeling();
        let order = representatives.iter().unique().collect_vec();
        let image = |variable: Variable| {
            order.iter().position(|&&representative| representative == representatives[variable]).unwrap_or(0)
        };
        let atoms = pattern.atoms.iter().map(|atom| atom.rename_variables(&self.schema, image)).collect();
        let mut merged = Pattern::new(order.len(), atoms);
        for variable in 0..pattern.variable_count() {
            self.attach_to_variable(
                &mut merged,
                image(variable),
                pattern.guards[variable],
                pattern.factors[variable],
            );
        }
        merged
    }
}

/// A backtracking search for the smallest renumbering of `pattern`. It extends an order only with the variables that
/// are most connected to those already in it.
struct OrderSearch<'a> {
    schema: &'a Schema,
    pattern: &'a Pattern,
    best: Option<Pattern>,
    order_count: usize,
}

impl OrderSearch<'_> {
    fn extend_order(&mut self, order: &mut Vec<Variable>) {
        if order.len() == self.pattern.variable_count() {
            let reordered = self.pattern.extract_subpattern(self.schema, order);
            self.best = self.best.take().into_iter().chain([reordered]).min();
            self.order_count += 1;
            return;
        }
        let unordered = (0..self.pattern.variable_count()).filter(|variable| !order.contains(variable));
        for next in unordered.min_set_by_key(|&variable| self.compute_connectivity_key(variable, order)) {
            if self.order_count < MAX_VARIABLE_ORDERS {
                order.push(next);
                self.extend_order(order);
                order.pop();
            }
        }
    }

    /// Returns a sort key for how `variable` is connected to the variables in `order`. The key is invariant under
    /// renaming.
    fn compute_connectivity_key(
        &self,
        variable: Variable,
        order: &[Variable],
    ) -> (Reverse<usize>, Vec<Atom>) {
        let canonical_index = |other| match order.iter().position(|&ordered| ordered == other) {
            Some(index) => index,
            None => order.len() + usize::from(other != variable),
        };
        let incident_atoms = self.pattern.atoms.iter().filter(|atom| atom.variables.contains(&variable));
        let atoms = incident_atoms
            .map(|atom| atom.rename_variables(self.schema, canonical_index))
            .sorted_unstable()
            .collect_vec();
        let connecting_atoms =
            atoms.iter().filter(|atom| atom.is_fact() && atom.variables.iter().any(|&v| v < order.len()));
        (Reverse(connecting_atoms.count()), atoms)
    }
}
