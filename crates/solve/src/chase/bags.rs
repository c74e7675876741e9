//! The clauses that a parent's type imposes on the new values of a bag, and a SAT solver that selects their disjuncts.

use dhncheck_core::budget::Budget;
use dhncheck_core::term::{Formula, Variable};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::node_cache::SlotSet;
use super::requirement::{Conflict, Requirement};
use super::rule_builder::Rule;
use super::rules::Bag;
use super::types::ValueType;
use crate::sat::{Lit, Sat};

/// A requirement on the value at one position of a bag.
pub type PositionedRequirement = (Variable, Requirement);

/// A clause over the new values of a bag. It applies because the parent value satisfies `reasons`.
pub struct BagClause {
    pub disjuncts: SmallVec<PositionedRequirement, 1>,
    pub reasons: SmallVec<Formula, 2>,
}

impl BagClause {
    pub fn unit(position: Variable, formula: Formula) -> Self {
        Self { disjuncts: SmallVec::from([(position, formula.into())]), reasons: SmallVec::new() }
    }

    /// The clause that `rule` imposes on the new values, or `None` if `parent_type` refutes one of its premises.
    fn from_rule(rule: &Rule, parent_type: &ValueType) -> Option<Self> {
        let mut bag_clause = Self { disjuncts: SmallVec::new(), reasons: SmallVec::new() };
        for &(position, premise) in &rule.premises {
            match position {
                0 if parent_type.refuted_premises.contains(&premise) => return None,
                0 => bag_clause.reasons.push(premise),
                _ => bag_clause.disjuncts.push((position, Requirement::from(!premise))),
            }
        }
        match rule.position {
            0 => bag_clause.reasons.push(!rule.conclusion),
            position => bag_clause
                .disjuncts
                .push((position, Requirement { formula: rule.conclusion, needs_support: false })),
        }
        Some(bag_clause)
    }
}

/// The clauses that one parent type imposes on every copy of one bag, independent of the obligation.
pub struct BagClauses {
    pub clauses: Vec<BagClause>,
    /// If every clause is a unit, the sorted requirements on each new value.
    pub unit_requirements: Option<SmallVec<Vec<Requirement>, 1>>,
    /// The cached nodes that satisfy the requirements on the first new value, and the cache version.
    pub cache_candidates: (SlotSet, Option<u64>),
}

impl BagClauses {
    pub fn new(bag: &Bag, parent_type: &ValueType) -> Self {
        let types =
            bag.column_types.iter().enumerate().skip(1).filter(|(_, entity)| **entity != Formula::TRUE);
        let mut clauses = Vec::with_capacity(parent_type.forbidden.len());
        clauses.extend(types.map(|(position, &entity)| BagClause::unit(position, entity)));
        for rules in parent_type
            .forbidden
            .iter()
            .filter_map(|forbidden| bag.parent_rules.get(forbidden))
            .chain([&bag.child_rules])
        {
            clauses.extend(rules.iter().filter_map(|rule| BagClause::from_rule(rule, parent_type)));
        }
        let requirements_at = |position| {
            let at_position = clauses
                .iter()
                .map(|bag_clause| bag_clause.disjuncts[0])
                .filter(|positioned| positioned.0 == position);
            at_position.map(|positioned| positioned.1).sorted_unstable().collect()
        };
        let unit_requirements = clauses
            .iter()
            .all(|bag_clause| bag_clause.disjuncts.len() == 1)
            .then(|| (1..bag.shape.variable_count()).map(requirements_at).collect());
        Self { clauses, unit_requirements, cache_candidates: (0, None) }
    }

    /// Replaces each formula of `required` with the shortest list of parent formulas that forces it at `position`.
    pub fn explain_requirements(&self, position: Variable, mut required: Conflict) -> Conflict {
        required.sort_unstable();
        required.dedup();
        let mut shortest = vec![None::<&[Formula]>; required.len()];
        for BagClause { disjuncts, reasons } in
            self.clauses.iter().filter(|bag_clause| bag_clause.disjuncts[0].0 == position)
        {
            if let Ok(index) = required.binary_search(&disjuncts[0].1.formula)
                && shortest[index].is_none_or(|shortest| reasons.len() < shortest.len())
            {
                shortest[index] = Some(reasons);
            }
        }
        // A formula that no clause requires is part of the global assignment, which is the same at every value.
        required
            .iter()
            .zip(shortest)
            .flat_map(|(formula, shortest)| shortest.unwrap_or(std::slice::from_ref(formula)))
            .copied()
            .collect()
    }
}

/// A SAT solver with one variable per (position, formula).
pub struct ChoiceSolver {
    pub sat: Sat,
    variables: FxHashMap<(Variable, Formula), Lit>,
}

impl ChoiceSolver {
    pub fn new(budget: &Budget) -> Self {
        Self { sat: Sat::new(budget), variables: FxHashMap::default() }
    }

    pub fn has_variable(&self, position: Variable, formula: Formula) -> bool {
        self.variables.contains_key(&(position, formula.without_negation()))
    }

    pub fn get_literal(&mut self, position: Variable, formula: Formula) -> Lit {
        let new_variable = || {
            if formula.without_negation() == Formula::TRUE {
                self.sat.get_constant(true)
            } else {
                self.sat.new_var()
            }
        };
        let variable =
            *self.variables.entry((position, formula.without_negation())).or_insert_with(new_variable);
        if formula.is_negated() { !variable } else { variable }
    }

    pub fn is_true(&self, position: Variable, formula: Formula) -> bool {
        self.sat.get_value(self.variables[&(position, formula.without_negation())]) != formula.is_negated()
    }

    pub fn add_clause(&mut self, clause: impl IntoIterator<Item = (Variable, Formula)>) {
        let clause =
            clause.into_iter().map(|(position, formula)| self.get_literal(position, formula)).collect_vec();
        self.sat.add_clause(clause);
    }
}
