//! Horn rules that propagate matches of forbidden patterns across one bag.
//!
//! In a free model, a match decomposes at the values where bags are attached. Take a bag that contains one of the
//! match's facts at its root. Each variable maps to a value of that bag or into the subtree of one, and the variables
//! at or below one value form a *subpattern* rooted there. So the pattern matches if each subpattern matches at its
//! value. Subpatterns are `exists` formulas too, and get their own rules.

use dhncheck_core::budget::{AbortReason, Budget, check_size};
use dhncheck_core::term::{Atom, AtomPredicate, Formula, Pattern, TermGraph, Variable};
use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

pub const MAX_RULE_COUNT: usize = 2_000_000;

/// If each premise is true at its position in a bag, the conclusion is true at `position`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Rule {
    pub conclusion: Formula,
    pub position: Variable,
    pub premises: SmallVec<(Variable, Formula), 2>,
}

/// Builds the rules of `bag` for the forbidden formula `conclusion`, which is the `exists` of `pattern`.
pub fn build_rules(
    graph: &mut TermGraph,
    bag: &Pattern,
    (conclusion, pattern): (Formula, &Pattern),
    budget: &Budget,
) -> Result<IndexSet<Rule, FxBuildHasher>, AbortReason> {
    let mut builder = RuleBuilder {
        graph,
        budget,
        bag,
        pattern,
        conclusion,
        subpattern_cache: FxHashMap::default(),
        rules: IndexSet::default(),
    };
    builder.build_all()?;
    Ok(builder.rules)
}

/// A bit set of the variables of one pattern.
type VariableSet = u64;

/// Builds the rules of one bag for one forbidden pattern.
struct RuleBuilder<'a> {
    graph: &'a mut TermGraph,
    budget: &'a Budget,
    bag: &'a Pattern,
    pattern: &'a Pattern,
    conclusion: Formula,
    subpattern_cache: FxHashMap<(VariableSet, VariableSet), Formula>,
    rules: IndexSet<Rule, FxBuildHasher>,
}

fn to_bit_set(variables: impl IntoIterator<Item = Variable>) -> VariableSet {
    variables.into_iter().fold(0, |set, variable| set | 1 << variable)
}

impl RuleBuilder<'_> {
    fn build_all(&mut self) -> Result<(), AbortReason> {
        if self.bag.variable_count() == 1 {
            // The bag is a self-loop, to which some atom at the root is mapped.
            let all = to_bit_set(0..self.pattern.variable_count());
            for atom in self
                .pattern
                .atoms
                .iter()
                .filter(|a| a.predicate == self.bag.atoms[0].predicate && a.variables.contains(&0))
            {
                let premises = [(0, self.build_subpattern(all, to_bit_set(atom.variables.clone())))]
                    .into_iter()
                    .collect();
                self.rules.insert(Rule { conclusion: self.conclusion, position: 0, premises });
            }
            return Ok(());
        }
        for position in 0..self.bag.variable_count() {
            let previous_rule_count = self.rules.len();
            if self.assign_next_variable(&mut vec![position], 1)? {
                // The pattern matches within the bag unconditionally, which subsumes the other rules for `position`.
                self.rules.truncate(previous_rule_count);
                self.rules.insert(Rule { conclusion: self.conclusion, position, premises: SmallVec::new() });
            }
        }
        Ok(())
    }

    /// Extends `positions` with each bag position for the next variable, recursively. A variable in `pinned` occurs in
    /// a fact of the bag, so it maps to the position's value and not into its subtree. Returns true as soon as a rule
    /// has no premise.
    fn assign_next_variable(
        &mut self,
        positions: &mut Vec<Variable>,
        pinned: VariableSet,
    ) -> Result<bool, AbortReason> {
        self.budget.tick()?;
        let pattern = self.pattern;
        let variable = positions.len();
        let root_atoms = || pattern.atoms.iter().filter(|atom| atom.variables.contains(&0));
        let is_within_root_position = |atom: &Atom| {
            atom.max_variable() < variable && atom.variables.iter().all(|&v| positions[v] == positions[0])
        };
        if root_atoms().all(is_within_root_position) {
            return Ok(false);
        }
        if variable == pattern.variable_count() {
            return Ok(self.add_rule(positions, pinned));
        }
        check_size("Horn rules", self.rules.len(), MAX_RULE_COUNT)?;
        for position in 0..self.bag.variable_count() {
            positions.push(position);
            let pinned = pattern.iter_atoms_ending_at(variable).try_fold(pinned, |pinned, atom| {
                let image = atom.rename_variables(self.graph.schema(), |v| positions[v]);
                let pin_crossing_atom = || {
                    self.bag
                        .atoms
                        .binary_search(&image)
                        .ok()
                        .map(|_| pinned | to_bit_set(atom.variables.clone()))
                };
                if image.is_diagonal() { Some(pinned) } else { pin_crossing_atom() }
            });
            if let Some(pinned) = pinned
                && self.assign_next_variable(positions, pinned)?
            {
                return Ok(true);
            }
            positions.pop();
        }
        Ok(false)
    }

    fn add_rule(&mut self, positions: &[Variable], pinned: VariableSet) -> bool {
        let mut premises = SmallVec::new();
        for position in positions.iter().copied().sorted_unstable().dedup() {
            let variables_at_position = to_bit_set(positions.iter().positions(|&other| other == position));
            match self.build_subpattern(variables_at_position, variables_at_position & pinned) {
                Formula::TRUE => {}
                Formula::FALSE => return false,
                subpattern => premises.push((position, subpattern)),
            }
        }
        let is_unconditional = premises.is_empty();
        self.rules.insert(Rule { conclusion: self.conclusion, position: positions[0], premises });
        is_unconditional
    }

    /// Builds the `exists` of the pattern restricted to `variables`, with all variables in `pinned` equal to its root.
    fn build_subpattern(&mut self, variables: VariableSet, pinned: VariableSet) -> Formula {
        if variables.is_power_of_two() {
            return self.pattern.guards[variables.trailing_zeros() as usize];
        }
        *self.subpattern_cache.entry((variables, pinned)).or_insert_with(|| {
            let members = |set: VariableSet| {
                (0..self.pattern.variable_count()).filter(move |variable| set >> variable & 1 == 1)
            };
            let order = members(pinned).chain(members(variables & !pinned)).collect_vec();
            let mut subpattern = self.pattern.extract_subpattern(self.graph.schema(), &order);
            subpattern.atoms.extend(
                (1..pinned.count_ones() as usize).map(|other| Atom::new(AtomPredicate::Equal, [0, other])),
            );
            self.graph.split_exists(subpattern)
        })
    }
}
