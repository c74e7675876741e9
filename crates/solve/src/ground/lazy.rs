//! Lazy clause generation: the clauses that are added only when a model violates them.

use dhncheck_core::budget::AbortReason;
use dhncheck_core::data::{Database, ElementId, Facts};
use dhncheck_core::term::{ConstructFlags, Formula, FormulaNode, Term, VectorNode};
use dhncheck_eval::evaluator::FilteredEvaluator;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::encode::Encoder;
use crate::features::FeatureEncoder;
use crate::sat::Lit;
use crate::smt::Outcome;

/// The limit on the matches of one pattern at one slot that are blocked after each model.
const MATCHES_PER_ROUND: usize = 16;

/// The result of searching for feature values that satisfy a model's comparisons.
pub enum FeatureSolution {
    /// The model's database, with such feature values.
    Found(Facts),
    /// There are none, and a blocking clause has been added.
    Refuted,
    Unknown,
}

impl Encoder<'_> {
    /// Blocks the matches that the model has for each `lazy_exists` formula that it assigns true. Returns whether there
    /// were any.
    pub fn add_missed_matches(&mut self) -> Result<bool, AbortReason> {
        let mut missed = Vec::new();
        let sat = &self.slots.circuit.sat;
        for (negated_exists, at_slot, pattern) in self
            .lazy_exists
            .iter()
            .filter(|(negated_exists, at_slot, _)| sat.get_value(self.get_literal(*negated_exists, *at_slot)))
        {
            let mut in_model = |variable: usize, slot, atoms: &[Lit]| {
                atoms.iter().all(|&atom| sat.get_value(atom))
                    && sat.get_value(self.get_literal(pattern.guards[variable], slot))
            };
            let tuples = self.slots.enumerate_tuples(pattern, *at_slot, MATCHES_PER_ROUND, &mut in_model)?;
            missed.extend(
                tuples
                    .into_iter()
                    .map(|tuple| (self.get_literal(*negated_exists, *at_slot), pattern.clone(), tuple)),
            );
        }
        let has_lemmas = !missed.is_empty();
        for (negated_exists, pattern, tuple) in missed {
            let conjuncts = self.encode_match(&pattern, tuple, false)?;
            self.add_clause(conjuncts.into_iter().map(|part| !part).chain([!negated_exists]));
        }
        Ok(has_lemmas)
    }

    /// Adds a blocking clause for each comparison that the model asserts but `facts` falsify. Returns whether there
    /// were any.
    pub fn add_arithmetic_lemmas(
        &mut self,
        facts: &Facts,
        values: &[Option<ElementId>],
    ) -> Result<bool, AbortReason> {
        let database = Database::new(self.graph.schema(), facts);
        let mut evaluator = FilteredEvaluator::new(self.graph, &database, self.budget);
        let mut lemmas = Vec::new();
        // A comparison of features is not determined by the facts alone.
        for &(comparison, at_slot) in self
            .lazy_comparisons
            .iter()
            .filter(|(comparison, _)| !self.graph.uses_any(*comparison, ConstructFlags::NUMERIC_FEATURE))
        {
            let literal = self.get_literal(comparison, at_slot);
            if let Some(value) =
                values[at_slot as usize].filter(|_| self.slots.circuit.sat.get_value(literal))
                && !evaluator.evaluate_formula(comparison, value)?
            {
                lemmas.push(self.build_blocking_clause(comparison, at_slot)?);
            }
        }
        let has_lemmas = !lemmas.is_empty();
        for lemma in lemmas {
            self.add_clause(lemma);
        }
        Ok(has_lemmas)
    }

    /// Searches for feature values under which `facts` satisfy every feature comparison that the model asserts.
    pub fn solve_features(
        &mut self,
        mut facts: Facts,
        values: &[Option<ElementId>],
    ) -> Result<FeatureSolution, AbortReason> {
        let is_asserted = |comparison, at_slot| {
            self.graph.uses_any(comparison, ConstructFlags::NUMERIC_FEATURE)
                && self.slots.circuit.sat.get_value(self.get_literal(comparison, at_slot))
        };
        let comparisons =
            self.lazy_comparisons.iter().filter(|&&(comparison, at_slot)| is_asserted(comparison, at_slot));
        let comparisons = comparisons
            .filter_map(|&(comparison, at_slot)| Some((comparison, at_slot, values[at_slot as usize]?)))
            .collect_vec();
        if comparisons.is_empty() {
            return Ok(FeatureSolution::Unknown);
        }
        let database = Database::new(self.graph.schema(), &facts);
        let mut reals = FeatureEncoder::new(self.graph, Some(&database), self.budget);
        let mut name = |&(comparison, _, value): &_| {
            reals.encode_formula(comparison, value).map(|truth| reals.smt.define_literal(&truth))
        };
        let names: Vec<_> = comparisons.iter().map(&mut name).try_collect()?;
        Ok(match reals.smt.check(&names, self.budget)? {
            Outcome::Satisfied(model) if let Some(solution) = reals.extract_solution(&model) => {
                for ((feature, coordinate, value), feature_value) in solution {
                    facts.set_feature_value(self.graph.schema(), feature, value, coordinate, feature_value);
                }
                FeatureSolution::Found(facts)
            }
            Outcome::Refuted(core) if !core.is_empty() => {
                let lemma: Vec<_> = core
                    .iter()
                    .map(|&i| self.build_blocking_clause(comparisons[i].0, comparisons[i].1))
                    .flatten_ok()
                    .try_collect()?;
                self.add_clause(lemma);
                FeatureSolution::Refuted
            }
            _ => FeatureSolution::Unknown,
        })
    }

    /// The clause that `comparison` is not asserted at `at_slot`, or that a fact that it reads differs from the model.
    fn build_blocking_clause(
        &self,
        comparison: Formula,
        at_slot: ElementId,
    ) -> Result<Vec<Lit>, AbortReason> {
        let reasons = self
            .collect_reason_literals(comparison, at_slot)?
            .into_iter()
            .chain([self.slots.get_presence_literal(at_slot), self.get_literal(comparison, at_slot)]);
        Ok(reasons.map(|literal| !literal).collect())
    }

    /// Returns literals, true in the model, that determine every fact that `formula` reads at `at_slot`.
    fn collect_reason_literals(&self, formula: Formula, at_slot: ElementId) -> Result<Vec<Lit>, AbortReason> {
        let sat = &self.slots.circuit.sat;
        let mut stack = vec![(Term::from(formula), at_slot)];
        let mut seen = FxHashSet::default();
        let mut reasons = Vec::new();
        while let Some((term, at_slot)) = stack.pop() {
            if !seen.insert((term, at_slot)) {
                continue;
            }
            let relation = match term {
                Term::Formula(formula)
                    if let FormulaNode::Label(relation) = self.graph.get_formula_node(formula) =>
                {
                    Some(*relation)
                }
                Term::Vector(vector)
                    if let VectorNode::Feature(feature) = self.graph.get_vector_node(vector) =>
                {
                    self.graph.schema()[*feature].entity()
                }
                _ => None,
            };
            if let Some(relation) = relation {
                let label = self.slots.get_label_literal(relation, at_slot);
                reasons.push(if sat.get_value(label) { label } else { !label });
            }
            stack.extend(self.graph.get_operands(term).into_iter().map(|operand| (operand, at_slot)));
            for pattern in self.graph.get_patterns(term) {
                // One false atom excludes a tuple; an included tuple needs all of its atoms.
                let mut in_model = |_, _, atoms: &[Lit]| {
                    let false_atom = atoms.iter().find(|&&atom| !sat.get_value(atom));
                    reasons.extend(false_atom.map(|&atom| !atom));
                    false_atom.is_none()
                };
                for (slots, atoms) in
                    self.slots.enumerate_tuples(pattern, at_slot, usize::MAX, &mut in_model)?
                {
                    reasons.extend(atoms);
                    stack.extend(
                        (0..pattern.variable_count())
                            .flat_map(|v| pattern.iter_terms_at(v).zip(std::iter::repeat(slots[v]))),
                    );
                }
            }
        }
        Ok(reasons)
    }
}
