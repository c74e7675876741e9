//! Comparisons that are linear in the labels and features of one node, in exact arithmetic.

use std::collections::BTreeMap;

use dhncheck_bounds::program::Input;
use dhncheck_core::number::Rational;
use dhncheck_core::term::{ConstructFlags, Formula, FormulaNode, TermGraph, VectorNode};

/// A comparison that takes more steps to expand is left to the numeric bounds.
const MAX_EXPANSION_STEPS: usize = 4_096;

/// `constant + sum of weight * input > 0`, or `>= 0` if it is not strict.
pub struct LinearInequality {
    pub weights: BTreeMap<Input, Rational>,
    pub constant: Rational,
    pub is_strict: bool,
}

impl LinearInequality {
    /// Converts `literal` to an inequality, or returns `None` if it is not a linear comparison.
    pub fn from_literal(graph: &TermGraph, literal: Formula) -> Option<Self> {
        let &FormulaNode::Positive(number) = graph.get_formula_node(literal) else { return None };
        if graph.get_properties(number).binder_depth > 0 || graph.uses_any(number, ConstructFlags::TRAINED) {
            return None;
        }
        let mut inequality =
            Self { weights: BTreeMap::new(), constant: Rational::ZERO, is_strict: !literal.is_negated() };
        let mut pending =
            vec![(if literal.is_negated() { Rational::NEG_ONE } else { Rational::ONE }, number, 0)];
        for _ in 0..MAX_EXPANSION_STEPS {
            let Some((weight, vector, index)) = pending.pop() else {
                inequality.weights.retain(|_, weight| !weight.is_zero());
                return Some(inequality);
            };
            match *graph.get_vector_node(vector) {
                VectorNode::Constant(ref tensor) => {
                    inequality.constant += weight * tensor.get_rational(index)
                }
                VectorNode::Feature(feature) => {
                    *inequality.weights.entry(Input::Feature(feature, index)).or_default() += weight
                }
                VectorNode::Indicator(formula) => match *graph.get_formula_node(formula) {
                    FormulaNode::Label(label) if formula.is_negated() => {
                        *inequality.weights.entry(Input::Label(label)).or_default() -= &weight;
                        inequality.constant += weight;
                    }
                    FormulaNode::Label(label) => {
                        *inequality.weights.entry(Input::Label(label)).or_default() += weight
                    }
                    _ => return None,
                },
                _ => {
                    let parts = graph.expand_linear_coordinate(vector, index)?;
                    pending.extend(
                        parts.into_iter().map(|(factor, operand, index)| (factor * &weight, operand, index)),
                    );
                }
            }
        }
        None
    }

    /// Whether the inequality holds when its weighted inputs sum to `total`.
    pub fn accepts_total(&self, total: Rational) -> bool {
        let margin = total + &self.constant;
        margin > Rational::ZERO || margin.is_zero() && !self.is_strict
    }
}

/// A range of rationals. Each endpoint is paired with whether it is excluded.
#[derive(Clone, Debug)]
pub struct ExactRange {
    pub low: (Rational, bool),
    pub high: (Rational, bool),
}

impl ExactRange {
    pub fn from_closed(low: Rational, high: Rational) -> Self {
        Self { low: (low, false), high: (high, false) }
    }

    /// Keeps the numbers `x` for which `inequality` is true, where `weight * x` is its only term.
    pub fn apply_inequality(&mut self, weight: &Rational, inequality: &LinearInequality) {
        let end = (-&inequality.constant / weight, inequality.is_strict);
        if *weight > Rational::ZERO {
            self.low = end.max(self.low.clone());
        } else if end.0 < self.high.0 || end.0 == self.high.0 && end.1 {
            self.high = end;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.low.0 > self.high.0 || self.low.0 == self.high.0 && (self.low.1 || self.high.1)
    }
}
