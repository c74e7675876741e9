//! The backtracking search for the potential matches of a pattern.

use dhncheck_core::data::{ElementId, Tuple};
use dhncheck_core::term::{Atom, AtomPredicate, Pattern};
use itertools::Itertools;

use super::builder::CircuitBuilder;
use crate::circuit::Literal;
use crate::domain::Domain;

pub struct MatchSearch<'a> {
    pub pattern: &'a Pattern,
    /// The values of the variables that are assigned so far.
    pub values: Tuple,
    /// The literals under which `values` satisfy their atoms and guards.
    pub conditions: Vec<Literal>,
    pub matches: Vec<(Literal, Tuple)>,
    pub is_finished: bool,
    stops_at_certain: bool,
}

impl<'a> MatchSearch<'a> {
    pub fn new(pattern: &'a Pattern, root: ElementId, stops_at_certain: bool) -> Self {
        let values = Tuple::from([root]);
        Self {
            pattern,
            values,
            conditions: Vec::new(),
            matches: Vec::new(),
            is_finished: false,
            stops_at_certain,
        }
    }

    pub fn add_match(&mut self, presence: Literal) {
        if presence != Literal::FALSE {
            self.matches.push((presence, self.values.clone()));
        }
        self.is_finished = self.stops_at_certain && presence == Literal::TRUE;
    }

    /// Distinct values that include the value of the next variable in each potential match.
    pub fn list_candidates(&self, domain: &Domain) -> Vec<ElementId> {
        let variable = self.values.len();
        let facts =
            self.pattern.atoms.iter().filter(|atom| atom.is_fact() && atom.variables.contains(&variable));
        let neighbour_lists = facts.clone().filter_map(|atom| self.list_indexed_candidates(domain, atom));
        neighbour_lists.min_by_key(Vec::len).unwrap_or_else(|| {
            let find_type = |atom: &Atom| {
                let column = atom.variables.iter().position(|&other| other == variable)?;
                domain.schema[atom.predicate.relation()?].columns[column].entity
            };
            domain.iter_values(facts.clone().find_map(find_type)).collect()
        })
    }

    /// The candidates that the index of the data gives for `atom`, with the new rows. `None` if edits may add others.
    fn list_indexed_candidates(&self, domain: &Domain, atom: &Atom) -> Option<Vec<ElementId>> {
        let variable = self.values.len();
        let relation = atom.predicate.relation().filter(|&relation| !domain.is_insertable(relation))?;
        let anchor_column = atom.variables.iter().position(|&other| other < variable)?;
        let anchor = self.values[atom.variables[anchor_column]];
        let arity = atom.variables.len();
        // A new row in a third column may own a fact between any values of the data.
        if domain.is_new_row(anchor) || arity > 2 && !domain.new_rows().is_empty() {
            return None;
        }
        let target_column = atom.variables.iter().position(|&other| other == variable)?;
        let rows = domain.database().get_matching_cells(relation, anchor_column, anchor).chunks_exact(arity);
        Some(rows.map(|row| row[target_column]).sorted_unstable().dedup().chain(domain.new_rows()).collect())
    }

    /// Adds the literal of each atom that the last value completes. Returns `false` if one is false in every database.
    pub fn add_atom_conditions(&mut self, builder: &mut CircuitBuilder) -> bool {
        for atom in self.pattern.iter_atoms_ending_at(self.values.len() - 1) {
            let row: Tuple = atom.variables.iter().map(|&variable| self.values[variable]).collect();
            let literal = match atom.predicate {
                AtomPredicate::Fact(relation) => builder.add_fact(relation, &row),
                AtomPredicate::NegatedFact(relation) => !builder.add_fact(relation, &row),
                AtomPredicate::NotEqual => Literal::TRUE.with_polarity(row[0] != row[1]),
                AtomPredicate::Equal => Literal::TRUE.with_polarity(row[0] == row[1]),
            };
            if literal == Literal::FALSE {
                return false;
            }
            self.conditions.push(literal);
        }
        true
    }
}
