//! Plaisted-Greenbaum encoding of formulas at slots: a literal implies its formula, and is defined only in the
//! polarities in which it is used.

use std::sync::Arc;

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::ElementId;
use dhncheck_core::term::{Formula, FormulaNode, Pattern, TermGraph, Vector};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::circuit::Totalizer;
use super::slots::{FactVariables, GroundTuple};
use crate::sat::Lit;

/// An `exists` with more tuples than this at one slot is not enumerated.
const MAX_EXISTS_TUPLES: usize = 3_000;
/// A count with more tuples than this at one slot is checked lazily.
const MAX_COUNT_TUPLES: usize = 100_000;

pub struct Encoder<'a> {
    pub graph: &'a TermGraph,
    pub slots: FactVariables<'a>,
    pub budget: &'a Budget,
    variables: FxHashMap<(Formula, ElementId), Lit>,
    defined: FxHashSet<(Formula, ElementId)>,
    counters: FxHashMap<(Vector, ElementId), Totalizer>,
    /// Negated `exists` formulas whose clauses are added lazily, when a model has a match.
    pub lazy_exists: Vec<(Formula, ElementId, Arc<Pattern>)>,
    /// Signed comparisons that have no defining clauses, and are checked against each model.
    pub lazy_comparisons: Vec<(Formula, ElementId)>,
}

impl<'a> Encoder<'a> {
    pub fn new(graph: &'a TermGraph, slots: FactVariables<'a>, budget: &'a Budget) -> Self {
        Self {
            graph,
            slots,
            budget,
            variables: Default::default(),
            defined: Default::default(),
            counters: Default::default(),
            lazy_exists: Default::default(),
            lazy_comparisons: Default::default(),
        }
    }

    /// The literal of `formula`, which must already be encoded at `at_slot`.
    pub fn get_literal(&self, formula: Formula, at_slot: ElementId) -> Lit {
        let node = match self.graph.get_formula_node(formula) {
            FormulaNode::True => self.slots.circuit.sat.get_constant(true),
            FormulaNode::Label(relation) => self.slots.get_label_literal(*relation, at_slot),
            _ => self.variables[&(formula.without_negation(), self.canonicalise_slot(formula, at_slot))],
        };
        if formula.is_negated() { !node } else { node }
    }

    /// The slot that keys the literal of `formula`: the root for a global `exists`, otherwise `at_slot`.
    fn canonicalise_slot(&self, formula: Formula, at_slot: ElementId) -> ElementId {
        let is_global = matches!(self.graph.get_formula_node(formula), FormulaNode::Exists(pattern) if pattern.as_global_exists().is_some());
        if is_global { 0 } else { at_slot }
    }

    /// Returns a literal that implies that `formula` is true at `at_slot`.
    pub fn encode_formula(&mut self, formula: Formula, at_slot: ElementId) -> Result<Lit, AbortReason> {
        let node = self.graph.get_formula_node(formula);
        let at_slot = self.canonicalise_slot(formula, at_slot);
        if matches!(node, FormulaNode::True | FormulaNode::Label(_))
            || !self.defined.insert((formula, at_slot))
        {
            return Ok(self.get_literal(formula, at_slot));
        }
        self.slots.circuit.sat.check_size_limit()?;
        self.variables
            .entry((formula.without_negation(), at_slot))
            .or_insert_with(|| self.slots.circuit.sat.new_var());
        let literal = self.get_literal(formula, at_slot);
        let is_positive = !formula.is_negated();
        match node {
            FormulaNode::True | FormulaNode::Label(_) => {}
            FormulaNode::And(parts) => {
                let parts: Vec<_> = parts
                    .iter()
                    .map(|part| self.encode_formula(part.with_polarity(is_positive), at_slot))
                    .try_collect()?;
                if is_positive {
                    for part in parts {
                        self.add_clause([!literal, part]);
                    }
                } else {
                    self.add_clause(parts.into_iter().chain([!literal]));
                }
            }
            FormulaNode::Exists(pattern) => self.encode_exists(formula, pattern, at_slot)?,
            FormulaNode::Positive(_) => match self.encode_count_threshold(formula, at_slot)? {
                Some(threshold_literal) => self
                    .add_clause([!literal, if is_positive { threshold_literal } else { !threshold_literal }]),
                None => self.lazy_comparisons.push((formula, at_slot)),
            },
        }
        Ok(literal)
    }

    pub fn add_clause(&mut self, clause: impl IntoIterator<Item = Lit>) {
        self.slots.circuit.sat.add_clause(clause);
    }

    /// Returns literals whose conjunction implies that the tuple is a match if `is_positive`, and is implied by it
    /// otherwise.
    pub fn encode_match(
        &mut self,
        pattern: &Pattern,
        (slots, atoms): GroundTuple,
        is_positive: bool,
    ) -> Result<Vec<Lit>, AbortReason> {
        let mut literals = atoms.to_vec();
        for (guard, slot) in pattern.guards.iter().zip(slots) {
            literals.push(if is_positive {
                self.encode_formula(*guard, slot)?
            } else {
                !self.encode_formula(!*guard, slot)?
            });
        }
        Ok(literals.into_iter().sorted_unstable().dedup().collect())
    }

    fn encode_exists(
        &mut self,
        formula: Formula,
        pattern: &Arc<Pattern>,
        at_slot: ElementId,
    ) -> Result<(), AbortReason> {
        let literal = self.get_literal(formula, at_slot);
        let is_positive = !formula.is_negated();
        let tuples = self.slots.enumerate_tuples(pattern, at_slot, MAX_EXISTS_TUPLES, &mut |_, _, _| true)?;
        if tuples.len() > MAX_EXISTS_TUPLES {
            if is_positive {
                return self.encode_with_selectors(literal, pattern, at_slot);
            }
            for (&guard, slot) in pattern.guards.iter().cartesian_product(self.slots.layout.slot_range()) {
                self.encode_formula(!guard, slot)?;
            }
            self.lazy_exists.push((formula, at_slot, Arc::clone(pattern)));
            return Ok(());
        }
        let matches: Vec<_> =
            tuples.into_iter().map(|tuple| self.encode_match(pattern, tuple, is_positive)).try_collect()?;
        let matches = matches.into_iter().sorted_unstable().dedup();
        if is_positive {
            let disjuncts = matches.map(|conjuncts| self.slots.circuit.and(conjuncts)).collect_vec();
            self.add_clause(disjuncts.into_iter().chain([!literal]));
        } else {
            for conjuncts in matches {
                self.add_clause(conjuncts.into_iter().map(|part| !part).chain([!literal]));
            }
        }
        Ok(())
    }

    /// Makes `literal` imply a match of `pattern` through one selector per variable and slot, which needs far fewer
    /// clauses than enumerating the tuples.
    fn encode_with_selectors(
        &mut self,
        literal: Lit,
        pattern: &Pattern,
        at_slot: ElementId,
    ) -> Result<(), AbortReason> {
        let mut choices = vec![vec![(at_slot, literal)]];
        for &guard in &pattern.guards[1..] {
            let mut options = Vec::new();
            for slot in self.slots.layout.slot_range() {
                let selector = self.slots.circuit.sat.new_var();
                for needed in [self.slots.get_presence_literal(slot), self.encode_formula(guard, slot)?] {
                    self.add_clause([!selector, needed]);
                }
                options.push((slot, selector));
            }
            self.add_clause(options.iter().map(|option| option.1).chain([!literal]));
            choices.push(options);
        }
        for atom in &pattern.atoms {
            for selection in
                atom.variables.iter().map(|&variable| &choices[variable]).multi_cartesian_product()
            {
                self.slots.circuit.sat.check_size_limit()?;
                let atom_literal = self
                    .slots
                    .get_atom_literal(atom.predicate, selection.iter().map(|option| option.0).collect());
                self.add_clause(selection.iter().map(|option| !option.1).chain([atom_literal]));
            }
        }
        Ok(())
    }

    /// Returns the totalizer output for a count compared with a constant. Returns `None` for other arithmetic, or if
    /// the count exceeds `MAX_COUNT_TUPLES`.
    fn encode_count_threshold(
        &mut self,
        formula: Formula,
        at_slot: ElementId,
    ) -> Result<Option<Lit>, AbortReason> {
        let Some((count, threshold)) = self.graph.as_at_least(formula) else { return Ok(None) };
        let mut counter = match self.counters.remove(&(count, at_slot)) {
            Some(counter) => counter,
            None => {
                let mut inputs = Vec::new();
                for case in self.graph.get_patterns(count.into()) {
                    let tuples =
                        self.slots.enumerate_tuples(case, at_slot, MAX_COUNT_TUPLES, &mut |_, _, _| true)?;
                    if tuples.len() > MAX_COUNT_TUPLES {
                        return Ok(None);
                    }
                    for tuple in tuples {
                        // One totalizer serves both polarities, so its guards are defined in both.
                        self.encode_match(case, tuple.clone(), false)?;
                        let conjuncts = self.encode_match(case, tuple, true)?;
                        inputs.push(self.slots.circuit.and(conjuncts));
                    }
                }
                Totalizer::new(inputs)
            }
        };
        let threshold_literal = self
            .slots
            .circuit
            .encode_at_least(&mut counter, usize::try_from(threshold).unwrap_or(usize::MAX))?;
        self.counters.insert((count, at_slot), counter);
        Ok(Some(threshold_literal))
    }
}
