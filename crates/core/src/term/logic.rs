//! Constructors for formulas.

use std::sync::Arc;

use dashu_int::IBig;

use super::{Aggregate, ConstructFlags, Formula, FormulaNode, Pattern, TermGraph, Vector, VectorNode};
use crate::data::Relation;
use crate::number::Rational;

/// A nested conjunction with at most this many conjuncts is flattened into its parent. Flattening longer ones would
/// undo sharing.
const MAX_FLATTENED_CONJUNCTS: usize = 12;

impl TermGraph {
    /// `relation(x, ..., x)`.
    pub fn label(&mut self, relation: Relation) -> Formula {
        if self.schema[relation].irreflexive {
            Formula::FALSE
        } else {
            self.intern_formula(FormulaNode::Label(relation))
        }
    }

    /// Declares a fresh unary relation, with a name that cannot occur in source text, and returns its label formula.
    pub fn declare_label(&mut self) -> Formula {
        let relation = self.schema.declare_auxiliary(1);
        self.label(relation)
    }

    /// The conjunction of `parts`.
    pub fn and(&mut self, parts: impl IntoIterator<Item = Formula>) -> Formula {
        let mut conjuncts = smallvec::SmallVec::<_, 16>::new();
        for part in parts {
            match self.get_formula_node(part) {
                FormulaNode::True if part.is_negated() => return Formula::FALSE,
                FormulaNode::True => {}
                FormulaNode::And(inner) if !part.is_negated() && inner.len() <= MAX_FLATTENED_CONJUNCTS => {
                    conjuncts.extend(inner.iter().copied())
                }
                _ => conjuncts.push(part),
            }
        }
        conjuncts.sort_unstable();
        conjuncts.dedup();
        match conjuncts[..] {
            [] => Formula::TRUE,
            [only] => only,
            _ if conjuncts.windows(2).any(|pair| pair[0] == !pair[1]) => Formula::FALSE,
            _ => self.intern_formula(FormulaNode::And(conjuncts[..].into())),
        }
    }

    /// The disjunction of `parts`.
    pub fn or(&mut self, parts: impl IntoIterator<Item = Formula>) -> Formula {
        !self.and(parts.into_iter().map(|part| !part))
    }

    /// `a` if and only if `b`.
    pub fn iff(&mut self, a: Formula, b: Formula) -> Formula {
        let (only_a, only_b) = (self.and([a, !b]), self.and([!a, b]));
        self.and([!only_a, !only_b])
    }

    /// Exactly one of `parts` holds. The size of the formula is linear in `parts.len()`.
    pub fn exactly_one(&mut self, parts: &[Formula]) -> Formula {
        let mut any = Formula::FALSE;
        let mut conflicts = Vec::new();
        for &part in parts {
            conflicts.push(self.and([any, part]));
            any = self.or([any, part]);
        }
        let has_conflict = self.or(conflicts);
        self.and([any, !has_conflict])
    }

    /// `pattern` has a match. Its factors are ignored.
    pub fn exists(&mut self, mut pattern: Pattern) -> Formula {
        pattern.factors.fill(None);
        let Some(mut pattern) = self.canonicalise_pattern(pattern) else { return Formula::FALSE };
        let root_guard = std::mem::replace(&mut pattern.guards[0], Formula::TRUE);
        if pattern.atoms.is_empty() && pattern.guards.iter().all(|&guard| guard == Formula::TRUE) {
            return root_guard;
        }
        let matched = self.intern_formula(FormulaNode::Exists(Arc::new(pattern)));
        self.and([root_guard, matched])
    }

    /// At least one of `patterns` has a match.
    pub fn exists_any(&mut self, patterns: impl IntoIterator<Item = Pattern>) -> Formula {
        let disjuncts: Vec<_> = patterns.into_iter().map(|pattern| self.exists(pattern)).collect();
        self.or(disjuncts)
    }

    /// `number > 0`, for a vector of width 1. A comparison of a count with a constant becomes [`Self::at_least`].
    pub fn greater_than_zero(&mut self, number: Vector) -> Formula {
        if let Some(value) = self.as_literal(number) {
            return Formula::TRUE.with_polarity(value[0] > Rational::ZERO);
        }
        let (scale, inner, offset) = self.decompose_affine(number);
        if self.as_count(inner).is_some() && !scale.is_zero() {
            let threshold = -offset / &scale;
            return if scale > Rational::ZERO {
                self.at_least(inner, threshold.floor() + 1)
            } else {
                !self.at_least(inner, threshold.ceil())
            };
        }
        self.eliminate_smooth(&scale, inner, &offset)
            .unwrap_or_else(|| self.intern_formula(FormulaNode::Positive(number)))
    }

    /// `a > b`, for scalars.
    pub fn greater_than(&mut self, a: Vector, b: Vector) -> Formula {
        let difference = self.subtract(a, b);
        self.greater_than_zero(difference)
    }

    /// `count >= min_count`.
    pub fn at_least(&mut self, count: Vector, min_count: IBig) -> Formula {
        if min_count <= IBig::ZERO {
            return Formula::TRUE;
        }
        let Some(aggregate) = self.as_count(count) else {
            let threshold = self.constant_scalar((min_count - IBig::ONE).into());
            return self.greater_than(count, threshold);
        };
        if min_count == IBig::ONE {
            return self.exists_any(aggregate.cases.clone());
        }
        let offset = self.constant_scalar((IBig::ONE - min_count).into());
        let excess = self.add(count, offset);
        self.intern_formula(FormulaNode::Positive(excess))
    }

    /// Returns `(count, min_count)`, with `min_count >= 2`, if the node of `formula` was built by [`Self::at_least`].
    pub fn as_at_least(&self, formula: Formula) -> Option<(Vector, IBig)> {
        let FormulaNode::Positive(excess) = self.get_formula_node(formula) else { return None };
        let (scale, count, offset) = self.decompose_affine(*excess);
        (scale.is_one() && self.as_count(count).is_some()).then(|| (count, (-offset).floor() + 1))
    }

    /// Whether the node of `formula` is a comparison other than that of a count with a constant.
    pub fn is_arithmetic_comparison(&self, formula: Formula) -> bool {
        matches!(self.get_formula_node(formula), FormulaNode::Positive(_))
            && self.as_at_least(formula).is_none()
    }

    /// Whether the node of `formula` is a comparison of the root's numeric features, with no binder and no trained
    /// weights.
    pub fn is_local_feature_comparison(&self, formula: Formula) -> bool {
        let properties = self.get_properties(formula);
        matches!(self.get_formula_node(formula), FormulaNode::Positive(_))
            && properties.binder_depth == 0
            && properties.constructs & (ConstructFlags::NUMERIC_FEATURE | ConstructFlags::TRAINED)
                == ConstructFlags::NUMERIC_FEATURE
    }

    /// Returns the aggregate, if `vector` counts matches.
    pub fn as_count(&self, vector: Vector) -> Option<&Aggregate> {
        match self.get_vector_node(vector) {
            VectorNode::Aggregate(aggregate) if aggregate.is_count() => Some(aggregate),
            _ => None,
        }
    }

    /// Flattens `formula` into conjuncts, none of which is itself a conjunction.
    pub fn collect_conjuncts(&self, formula: Formula) -> Vec<Formula> {
        let is_conjunction = |part: &Formula| {
            !part.is_negated() && matches!(self.get_formula_node(*part), FormulaNode::And(_))
        };
        if let FormulaNode::And(parts) = self.get_formula_node(formula)
            && !formula.is_negated()
            && !parts.iter().any(is_conjunction)
        {
            return parts.to_vec();
        }
        let mut stack = vec![formula];
        let mut conjuncts = Vec::new();
        let mut visited = rustc_hash::FxHashSet::default();
        while let Some(next) = stack.pop() {
            match self.get_formula_node(next) {
                _ if next == Formula::TRUE || !visited.insert(next) => {}
                FormulaNode::And(parts) if !next.is_negated() => stack.extend(parts.iter().rev()),
                _ => conjuncts.push(next),
            }
        }
        conjuncts
    }
}
