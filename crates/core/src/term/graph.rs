//! The hash-consed term DAG, and its traversals.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use smallvec::SmallVec;

use super::store::AppendOnlyMap;
use super::{ConstructFlags, Formula, FormulaNode, Pattern, Term, TermProperties, Vector, VectorNode};
use crate::data::{Feature, Schema};
use crate::error::SourceSpan;
use crate::number::Tensor;

/// The hash-consed terms over one schema. It is append-only, so every existing id is valid in a clone.
#[derive(Clone, Debug)]
pub struct TermGraph {
    pub schema: Schema,
    pub(super) formulas: AppendOnlyMap<FormulaNode, TermProperties>,
    /// Each value holds the properties and the width.
    pub(super) vectors: AppendOnlyMap<VectorNode, (TermProperties, usize)>,
    /// The sum of the widths of all vectors.
    pub total_width: usize,
    source_spans: AppendOnlyMap<Term, SourceSpan>,
    /// The constants that are means and variances of a `batch_norm`, which training does not update.
    pub batch_norm_statistics: Vec<Vector>,
}

impl Default for TermGraph {
    fn default() -> Self {
        let mut formulas = AppendOnlyMap::default();
        formulas.push(FormulaNode::True, TermProperties::default());
        Self {
            schema: Schema::default(),
            formulas,
            vectors: AppendOnlyMap::default(),
            total_width: 0,
            source_spans: AppendOnlyMap::default(),
            batch_norm_statistics: Vec::new(),
        }
    }
}

impl TermGraph {
    /// The declarations that the terms refer to.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Returns the node of `formula`, without its sign; see [`Formula::is_negated`].
    #[inline]
    pub fn get_formula_node(&self, formula: Formula) -> &FormulaNode {
        self.formulas.get_entry(formula.index()).0
    }

    /// Returns the node of `vector`.
    #[inline]
    pub fn get_vector_node(&self, vector: Vector) -> &VectorNode {
        self.vectors.get_entry(vector.index()).0
    }

    /// The number of coordinates of `vector`.
    #[inline]
    pub fn width(&self, vector: Vector) -> usize {
        self.vectors.get_entry(vector.index()).1.1
    }

    /// Returns the cached properties of `term`.
    #[inline]
    pub fn get_properties(&self, term: impl Into<Term>) -> TermProperties {
        match term.into() {
            Term::Formula(formula) => *self.formulas.get_entry(formula.index()).1,
            Term::Vector(vector) => self.vectors.get_entry(vector.index()).1.0,
        }
    }

    /// Returns the combined properties of `terms`.
    pub fn merge_properties(&self, terms: impl IntoIterator<Item = impl Into<Term>>) -> TermProperties {
        terms
            .into_iter()
            .map(|term| self.get_properties(term))
            .fold(TermProperties::default(), TermProperties::merge)
    }

    /// Whether `term` or one of its subterms uses any of `constructs`.
    pub fn uses_any(&self, term: impl Into<Term>, constructs: ConstructFlags) -> bool {
        self.get_properties(term).constructs.intersects(constructs)
    }

    /// Whether `term` depends only on the connected component of its root. Its result is then invariant under disjoint
    /// union, so many databases can be evaluated as one union.
    pub fn is_connected(&self, term: impl Into<Term>) -> bool {
        self.get_properties(term).radius.is_some()
    }

    /// Whether `term` reads the value that it is evaluated at, other than through its operands.
    pub fn reads_own_value(&self, term: Term) -> bool {
        let is_input = match term {
            Term::Formula(formula) => matches!(self.get_formula_node(formula), FormulaNode::Label(_)),
            Term::Vector(vector) => matches!(self.get_vector_node(vector), VectorNode::Feature(_)),
        };
        is_input || !self.get_patterns(term).iter().all(Pattern::ignores_root)
    }

    /// Returns the numbers of formula nodes and of vector nodes, which are exclusive bounds on their indices.
    pub fn get_node_counts(&self) -> (usize, usize) {
        (self.formulas.len(), self.vectors.len())
    }

    /// Returns the span of the first occurrence of `term` in the source, if it is a binder.
    pub fn get_source_span(&self, term: Term) -> Option<&SourceSpan> {
        self.source_spans.get_index_of(&term).map(|index| self.source_spans.get_entry(index).1)
    }

    /// Records `span` for each binder among `term` and its direct operands that has no span yet.
    pub fn set_source_span(&mut self, term: impl Into<Term>, span: &SourceSpan) {
        let term = term.into();
        for binder in self.get_operands(term).into_iter().chain([term]) {
            if !self.get_patterns(binder).is_empty() && self.get_source_span(binder).is_none() {
                self.source_spans.push(binder, span.clone());
            }
        }
    }

    /// Records that the source of `formula` used `constructs`, which lowering has eliminated.
    pub fn add_constructs(&mut self, formula: Formula, constructs: ConstructFlags) {
        self.formulas.get_value_mut(formula.index()).constructs |= constructs;
    }

    /// Clears `NEGATED_FACT` and `INEQUALITY` on `aggregate`, unless a subterm uses them. For an aggregate whose
    /// negated atoms only make its cases disjoint.
    pub fn clear_negation_flags(&mut self, aggregate: Vector) {
        let subterm_constructs = self
            .merge_properties(self.get_patterns(aggregate.into()).iter().flat_map(Pattern::iter_terms))
            .constructs;
        self.vectors.get_value_mut(aggregate.index()).0.constructs -=
            (ConstructFlags::NEGATED_FACT | ConstructFlags::INEQUALITY) - subterm_constructs;
    }

    /// Returns the patterns of `term`, which are empty unless it is a binder.
    pub fn get_patterns(&self, term: Term) -> &[Pattern] {
        match term {
            Term::Formula(formula) => match self.get_formula_node(formula) {
                FormulaNode::Exists(pattern) => std::slice::from_ref(pattern),
                _ => &[],
            },
            Term::Vector(vector) => match self.get_vector_node(vector) {
                VectorNode::Aggregate(aggregate) => &aggregate.cases,
                _ => &[],
            },
        }
    }

    /// Returns the tensor of `term`, if it is a constant or a matrix product.
    pub fn get_tensor(&self, term: Term) -> Option<&Arc<Tensor>> {
        match self.get_vector_node(term.as_vector()?) {
            VectorNode::Constant(tensor) | VectorNode::Linear(tensor, _) => Some(tensor),
            _ => None,
        }
    }

    /// Returns the numeric features that `roots` depend on, in declaration order.
    pub fn collect_features(&self, roots: impl IntoIterator<Item = Term>) -> Vec<Feature> {
        let as_feature = |term: Term| match self.get_vector_node(term.as_vector()?) {
            VectorNode::Feature(feature) => Some(*feature),
            _ => None,
        };
        self.collect_subterms_using(roots, ConstructFlags::NUMERIC_FEATURE)
            .into_iter()
            .filter_map(as_feature)
            .sorted_unstable()
            .collect()
    }

    /// Returns the direct subterms that are evaluated at the same value as `term`. A binder has none: its subterms are
    /// in its patterns.
    pub fn get_operands(&self, term: Term) -> SmallVec<Term, 4> {
        match term {
            Term::Formula(formula) => self.get_formula_node(formula).operands(),
            Term::Vector(vector) => self.get_vector_node(vector).operands(),
        }
    }

    /// Returns all direct subterms of `term`: its operands, and the guards and factors of its patterns.
    pub fn get_children(&self, term: Term) -> SmallVec<Term, 4> {
        let mut children = self.get_operands(term);
        self.get_patterns(term).iter().flat_map(Pattern::iter_terms).for_each(|child| children.push(child));
        children
    }

    /// Returns `roots` and all their subterms, in post-order.
    pub fn collect_subterms(&self, roots: impl IntoIterator<Item = Term>) -> Vec<Term> {
        self.collect_post_order(roots, |term| self.get_children(term))
    }

    /// Like [`Self::collect_subterms`], but only the terms that use any of `constructs`.
    pub fn collect_subterms_using(
        &self,
        roots: impl IntoIterator<Item = Term>,
        constructs: ConstructFlags,
    ) -> Vec<Term> {
        let roots = roots.into_iter().filter(|&root| self.uses_any(root, constructs));
        self.collect_post_order(roots, |term| {
            self.get_children(term).into_iter().filter(|&child| self.uses_any(child, constructs)).collect()
        })
    }

    /// Returns `roots` and the subterms that are reachable without crossing a binder, in post-order.
    pub fn collect_local_subterms(&self, roots: impl IntoIterator<Item = Term>) -> Vec<Term> {
        self.collect_post_order(roots, |term| self.get_operands(term))
    }

    /// Returns the terms reachable from `roots` through `successors`, in post-order.
    pub fn collect_post_order(
        &self,
        roots: impl IntoIterator<Item = Term>,
        successors: impl Fn(Term) -> SmallVec<Term, 4>,
    ) -> Vec<Term> {
        let mut stack: Vec<_> = roots.into_iter().map(|root| (root, false)).collect();
        let mut visited = FixedBitSet::with_capacity(self.formulas.len() + self.vectors.len());
        let mut order = Vec::new();
        let dense_index = |term| match term {
            Term::Formula(formula) => formula.index(),
            Term::Vector(vector) => self.formulas.len() + vector.index(),
        };
        while let Some((term, finished)) = stack.pop() {
            if finished {
                order.push(term);
            } else if !visited.put(dense_index(term)) {
                stack.push((term, true));
                stack.extend(successors(term).into_iter().rev().map(|child| (child, false)));
            }
        }
        order
    }
}
