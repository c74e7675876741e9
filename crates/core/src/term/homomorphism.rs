//! Homomorphisms between patterns, which map the matches of one pattern to matches of another.

use super::{Atom, AtomPredicate, Pattern, TermGraph, Variable};
use crate::data::Relation;

/// The maximum number of partial maps that the search visits. Stopping early only costs its callers precision.
const MAX_SEARCH_STEPS: usize = 500;

impl TermGraph {
    /// Maps from the variables of `source` to those of `target` that send the root to `root_image`, and under which the
    /// atoms of `target` imply those of `source`. Guards are ignored. The list may be incomplete.
    pub fn find_homomorphisms(
        &self,
        source: &Pattern,
        target: &Pattern,
        root_image: Variable,
    ) -> Vec<Vec<Variable>> {
        let mut partial_maps = vec![vec![root_image]];
        let mut homomorphisms = Vec::new();
        for _ in 0..MAX_SEARCH_STEPS {
            let Some(map) = partial_maps.pop() else { break };
            if map.len() == source.variable_count() {
                homomorphisms.push(map);
                continue;
            }
            for image in 0..target.variable_count() {
                let extended = [&map[..], &[image]].concat();
                let is_implied = |atom: &Atom| {
                    self.implies_atom(
                        target,
                        &atom.rename_variables(&self.schema, |variable| extended[variable]),
                    )
                };
                if source.iter_atoms_ending_at(map.len()).all(is_implied) {
                    partial_maps.push(extended);
                }
            }
        }
        homomorphisms
    }

    fn implies_atom(&self, pattern: &Pattern, atom: &Atom) -> bool {
        let differs_by_fact = atom.predicate == AtomPredicate::NotEqual
            && self.has_irreflexive_atom(&pattern.atoms, &atom.variables);
        !atom.is_diagonal() && (differs_by_fact || pattern.atoms.contains(atom))
    }

    /// The entities that the column types of the pattern's facts give to `variable`.
    pub fn list_column_types(&self, pattern: &Pattern, variable: Variable) -> Vec<Relation> {
        let mut entities = Vec::new();
        for atom in &pattern.atoms {
            let AtomPredicate::Fact(relation) = atom.predicate else { continue };
            for (column, _) in
                atom.variables.iter().enumerate().filter(|&(_, &argument)| argument == variable)
            {
                entities.extend(self.schema.iter_column_types(relation, column));
            }
        }
        entities
    }
}
