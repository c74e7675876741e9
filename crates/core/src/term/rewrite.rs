//! Bottom-up rewriting of terms.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{ConstructFlags, Formula, FormulaNode, Pattern, Term, TermGraph, Vector, VectorNode};

/// Rebuilds terms bottom-up, applying `rule` to each rebuilt node. Shared terms are visited once.
pub struct Rewriter<R> {
    rule: R,
    /// If set, a term that uses none of these constructs is returned unchanged.
    construct_filter: Option<ConstructFlags>,
    cache: FxHashMap<Term, Term>,
}

impl<R: FnMut(&mut TermGraph, Term, Term) -> Term> Rewriter<R> {
    /// `rule(graph, original, rebuilt)` must return a term of the same kind and width. An `original` formula is never
    /// negated.
    pub fn new(rule: R) -> Self {
        Self { rule, construct_filter: None, cache: FxHashMap::default() }
    }

    /// Skips terms that use none of `constructs`. The rule must not change such terms.
    pub fn with_construct_filter(self, constructs: ConstructFlags) -> Self {
        Self { construct_filter: Some(constructs), ..self }
    }

    pub fn rewrite_formula(&mut self, graph: &mut TermGraph, formula: Formula) -> Formula {
        match self.rewrite_term(graph, formula.into()) {
            Term::Formula(result) => result.with_polarity(!formula.is_negated()),
            Term::Vector(_) => unreachable!("a rule keeps the kind of a term"),
        }
    }

    pub fn rewrite_vector(&mut self, graph: &mut TermGraph, vector: Vector) -> Vector {
        match self.rewrite_term(graph, vector.into()) {
            Term::Vector(result) => result,
            Term::Formula(_) => unreachable!("a rule keeps the kind of a term"),
        }
    }

    fn rewrite_term(&mut self, graph: &mut TermGraph, term: Term) -> Term {
        if self.construct_filter.is_some_and(|constructs| !graph.uses_any(term, constructs)) {
            return term;
        }
        if let Some(&result) = self.cache.get(&term) {
            return result;
        }
        let mut has_changed_child = false;
        for child in graph.get_children(term) {
            has_changed_child |= self.rewrite_term(graph, child) != child;
        }
        let rebuilt = match term {
            _ if !has_changed_child => term,
            Term::Formula(formula) => Term::Formula(self.rebuild_formula(graph, formula)),
            Term::Vector(vector) => Term::Vector(self.rebuild_vector(graph, vector)),
        };
        let result = (self.rule)(graph, term, rebuilt);
        self.cache.insert(term, result);
        result
    }

    fn rewrite_pattern(&mut self, graph: &mut TermGraph, pattern: &Pattern) -> Pattern {
        Pattern {
            atoms: pattern.atoms.clone(),
            guards: pattern.guards.iter().map(|&guard| self.rewrite_formula(graph, guard)).collect(),
            factors: pattern
                .factors
                .iter()
                .map(|factor| factor.map(|f| self.rewrite_vector(graph, f)))
                .collect(),
        }
    }

    fn rebuild_formula(&mut self, graph: &mut TermGraph, formula: Formula) -> Formula {
        match graph.get_formula_node(formula).clone() {
            FormulaNode::True | FormulaNode::Label(_) => formula,
            FormulaNode::And(parts) => {
                let parts = parts.iter().map(|&part| self.rewrite_formula(graph, part)).collect_vec();
                graph.and(parts)
            }
            FormulaNode::Exists(pattern) => {
                let pattern = self.rewrite_pattern(graph, &pattern);
                graph.exists(pattern)
            }
            FormulaNode::Positive(number) => {
                let number = self.rewrite_vector(graph, number);
                graph.greater_than_zero(number)
            }
        }
    }

    fn rebuild_vector(&mut self, graph: &mut TermGraph, vector: Vector) -> Vector {
        let node = graph.get_vector_node(vector).clone();
        let rewrite_operand = |operand| match operand {
            Term::Vector(operand) => Some(self.rewrite_vector(graph, operand)),
            Term::Formula(_) => None,
        };
        let operands = node.operands().into_iter().filter_map(rewrite_operand).collect_vec();
        match node {
            VectorNode::Constant(_) | VectorNode::Feature(_) => vector,
            VectorNode::Indicator(formula) => {
                let formula = self.rewrite_formula(graph, formula);
                graph.indicator(formula)
            }
            VectorNode::Concat(_) => graph.concat(&operands),
            VectorNode::IndexSelect(_, indices) => graph.index_select(operands[0], &indices),
            VectorNode::Linear(matrix, _) => graph.linear(matrix, operands[0]),
            VectorNode::Add(..) => graph.add(operands[0], operands[1]),
            VectorNode::Multiply(..) => graph.multiply(operands[0], operands[1]),
            VectorNode::Activate(activation, _) => graph.activate(activation, operands[0]),
            VectorNode::LayerNorm(_, epsilon) => graph.layer_norm(operands[0], Arc::clone(&epsilon)),
            VectorNode::Aggregate(aggregate) => {
                let cases = aggregate.cases.iter().map(|case| self.rewrite_pattern(graph, case)).collect();
                graph.aggregate(aggregate.operator, aggregate.width, cases)
            }
        }
    }
}
