//! The structure of a database: its facts between values, and a cube for each value.

use std::rc::Rc;

use dhncheck_core::data::{ElementId, Fact, Schema, Tuple};
use dhncheck_core::term::{Atom, AtomPredicate, Pattern, TermGraph};
use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use crate::propagation::logic::Cube;

/// The maximum number of partial matches that are tried for one pattern at one value.
const MAX_PARTIAL_MATCHES: usize = 10_000;

#[derive(Default)]
pub struct Skeleton {
    /// For each value, a cube that leaves no clause open. Value 0 is the root.
    pub cubes: Vec<Rc<Cube>>,
    /// The facts of relations with several columns, oriented.
    pub facts: IndexSet<Fact, FxBuildHasher>,
    /// For each value, the others that share a fact with it.
    pub neighbours: Vec<Vec<ElementId>>,
    /// For each value, its distance from the root, in patterns, when it was added.
    pub distances: Vec<u32>,
}

impl Skeleton {
    /// Returns the tuples that satisfy the atoms of `pattern` at `root`. Guards are ignored.
    pub fn list_matches(&self, schema: &Schema, pattern: &Pattern, root: ElementId) -> Vec<Tuple> {
        let mut matches = vec![Tuple::from_iter([root])];
        for variable in 1..pattern.variable_count() {
            let anchor = (0..variable).find(|&anchor| pattern.are_adjacent(anchor, variable));
            let extend = |tuple: &Tuple| {
                let candidates = match anchor.map(|anchor| tuple[anchor]) {
                    Some(value) => {
                        self.neighbours[value as usize].iter().copied().chain([value]).collect_vec()
                    }
                    None => (0..self.cubes.len() as ElementId).collect(),
                };
                candidates
                    .into_iter()
                    .map(|value| tuple.iter().copied().chain([value]).collect::<Tuple>())
                    .collect_vec()
            };
            let satisfies_atoms = |tuple: &Tuple| {
                pattern.iter_atoms_ending_at(variable).all(|atom| self.satisfies_atom(schema, atom, tuple))
            };
            matches =
                matches.iter().flat_map(extend).filter(satisfies_atoms).take(MAX_PARTIAL_MATCHES).collect();
        }
        matches
    }

    /// Whether the cubes of the tuple's values imply the guards of `pattern`.
    pub fn satisfies_guards(&self, graph: &TermGraph, pattern: &Pattern, tuple: &[ElementId]) -> bool {
        tuple
            .iter()
            .zip(&pattern.guards)
            .all(|(&value, &guard)| self.cubes[value as usize].evaluate_formula(graph, guard) == Some(true))
    }

    fn satisfies_atom(&self, schema: &Schema, atom: &Atom, tuple: &[ElementId]) -> bool {
        let mut values = atom.variables.iter().map(|&variable| tuple[variable]);
        let is_true = match atom.predicate.relation() {
            Some(relation) => {
                self.facts.contains(&Fact::new(relation, values).canonicalise_direction(schema))
            }
            None => values.all_equal(),
        };
        is_true == matches!(atom.predicate, AtomPredicate::Fact(_) | AtomPredicate::Equal)
    }
}
