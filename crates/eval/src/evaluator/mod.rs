//! Evaluation of terms on a database, in any number type.
//!
//! Terms are evaluated lazily and memoised per element. A verdict at one element therefore reads only its
//! dependencies, and each factor's network runs once per element, not once per match.

mod filtered;
mod matches;
mod operations;
mod truth_cache;

use std::ops::ControlFlow;
use std::rc::Rc;

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{Database, ElementId};
use dhncheck_core::number::{INITIAL_PRECISION_BITS, Number};
use dhncheck_core::term::{
    Aggregate, AggregateOp, ConstructFlags, Formula, FormulaNode, Pattern, TermGraph, Vector, VectorNode,
};

use self::truth_cache::TruthCache;
pub use filtered::FilteredEvaluator;
pub(crate) use filtered::{MAX_PRECISION_BITS, is_narrow};
pub use matches::{find_candidates, is_atom_satisfied};
pub use operations::{compute_vector_node, layer_norm};

/// Evaluates terms on one database. Fails for insufficient precision where `N` cannot decide a comparison.
pub struct Evaluator<'a, N> {
    graph: &'a TermGraph,
    database: &'a Database,
    budget: &'a Budget,
    precision_bits: usize,
    truth_cache: TruthCache,
    /// Indexed by vector node, then by element. A node's list is empty until its first use.
    vector_cache: Vec<Vec<Option<Rc<[N]>>>>,
    /// For each element, the first element with the same labels. Computed on first use.
    label_representatives: Option<Vec<ElementId>>,
    multiplicities: &'a [usize],
}

impl<'a, N: Number> Evaluator<'a, N> {
    /// An evaluator with empty caches.
    pub fn new(graph: &'a TermGraph, database: &'a Database, budget: &'a Budget) -> Self {
        let truth_cache = TruthCache::default();
        let vector_cache = vec![Vec::new(); graph.get_node_counts().1];
        Self {
            graph,
            database,
            budget,
            precision_bits: INITIAL_PRECISION_BITS,
            truth_cache,
            vector_cache,
            label_representatives: None,
            multiplicities: &[],
        }
    }

    /// Counts element `i` `multiplicities[i]` times in aggregates. This only approximates a database with real
    /// copies, since the copies are indistinguishable, so use it only to guide a search.
    pub fn with_multiplicities(self, multiplicities: &'a [usize]) -> Self {
        Self { multiplicities, ..self }
    }

    /// Fixes the truth value of the unsigned `comparison` at `element` to `holds`. Call it before evaluating
    /// anything.
    pub fn set_truth(&mut self, comparison: Formula, element: ElementId, holds: bool) {
        self.truth_cache.set(comparison, element, holds);
    }

    /// Whether `formula` is true at `element`.
    #[inline]
    pub fn evaluate_formula(&mut self, formula: Formula, element: ElementId) -> Result<bool, AbortReason> {
        let holds = match self.graph.get_formula_node(formula) {
            FormulaNode::True => true,
            FormulaNode::Label(relation) => self.database.has_label(*relation, element),
            node => self.evaluate_cached(formula, node, element)?,
        };
        Ok(holds != formula.is_negated())
    }

    fn evaluate_cached(
        &mut self,
        formula: Formula,
        node: &'a FormulaNode,
        element: ElementId,
    ) -> Result<bool, AbortReason> {
        let element = match node {
            FormulaNode::Exists(pattern) if pattern.as_global_exists().is_some() => 0,
            // A small conjunction of labels is faster to evaluate than to cache.
            FormulaNode::And(parts) if parts.len() <= 4 && self.graph.get_properties(formula).height <= 2 => {
                return self.evaluate_uncached(node, element);
            }
            _ => element,
        };
        if let Some(cached) = self.truth_cache.get(formula, element) {
            return Ok(cached);
        }
        self.evaluate_uncached(node, element).inspect(|&holds| self.truth_cache.set(formula, element, holds))
    }

    fn evaluate_uncached(&mut self, node: &'a FormulaNode, element: ElementId) -> Result<bool, AbortReason> {
        match node {
            FormulaNode::True | FormulaNode::Label(_) => {
                unreachable!("`evaluate_formula` handles constants and labels")
            }
            FormulaNode::And(parts) => {
                // A conjunct that is undecided at this precision is irrelevant if another is false.
                let mut verdict = Ok(true);
                for &part in parts.iter() {
                    match self.evaluate_formula(part, element) {
                        Ok(true) => {}
                        Err(AbortReason::InsufficientPrecision) => {
                            verdict = Err(AbortReason::InsufficientPrecision)
                        }
                        result => return result,
                    }
                }
                verdict
            }
            FormulaNode::Exists(pattern) if let Some((relation, column)) = pattern.as_single_edge() => self
                .has_neighbour(
                    self.database.get_matching_cells(relation, column, element),
                    1 - column,
                    pattern.guards[1],
                ),
            FormulaNode::Exists(pattern) => {
                Ok(self.visit_matches(pattern, element, &mut |_, _| Ok(ControlFlow::Break(())))?.is_break())
            }
            FormulaNode::Positive(number) => self.evaluate_vector(*number, element)?[0]
                .is_positive()
                .ok_or(AbortReason::InsufficientPrecision),
        }
    }

    /// Whether `guard` is true at the element in `column` of some pair. `pairs` is a flat list of binary tuples.
    fn has_neighbour(
        &mut self,
        pairs: &[ElementId],
        column: usize,
        guard: Formula,
    ) -> Result<bool, AbortReason> {
        let mut verdict = Ok(false);
        for pair in pairs.as_chunks::<2>().0 {
            self.budget.tick()?;
            match self.evaluate_formula(guard, pair[column]) {
                Ok(false) => {}
                Err(AbortReason::InsufficientPrecision) => verdict = Err(AbortReason::InsufficientPrecision),
                result => return result,
            }
        }
        verdict
    }

    /// The coordinates of `vector` at `element`.
    pub fn evaluate_vector(&mut self, vector: Vector, element: ElementId) -> Result<Rc<[N]>, AbortReason> {
        let node = self.graph.get_vector_node(vector);
        let element = self.find_representative(vector, element);
        if let Some(Some(cached)) = self.vector_cache[vector.index()].get(element as usize) {
            return Ok(Rc::clone(cached));
        }
        self.budget.tick()?;
        let result: Rc<[N]> = match node {
            VectorNode::Indicator(formula) => {
                [N::from_u64(self.evaluate_formula(*formula, element)?.into())].into()
            }
            VectorNode::Feature(feature) => match self.database.feature_table().get(*feature, element) {
                Some(row) => row.iter().map(N::from_feature_value).collect(),
                None => vec![N::from_u64(0); self.graph.width(vector)].into(),
            },
            VectorNode::Aggregate(aggregate) => self.evaluate_aggregate(aggregate, element)?.into(),
            _ => compute_vector_node(node, self.precision_bits, |operand| {
                self.evaluate_vector(operand, element)
            })?,
        };
        let column = &mut self.vector_cache[vector.index()];
        column.resize(self.database.size(), None);
        column[element as usize] = Some(Rc::clone(&result));
        Ok(result)
    }

    /// An element at which `vector` is guaranteed to have the same value as at `element`, so that equivalent elements
    /// share one cache entry.
    fn find_representative(&mut self, vector: Vector, element: ElementId) -> ElementId {
        let properties = self.graph.get_properties(vector);
        match self.graph.get_vector_node(vector) {
            _ if !properties.constructs.contains(ConstructFlags::DATA) => 0,
            _ if properties.binder_depth == 0
                && !properties.constructs.contains(ConstructFlags::NUMERIC_FEATURE) =>
            {
                self.label_representatives
                    .get_or_insert_with(|| self.database.compute_label_representatives())
                    [element as usize]
            }
            VectorNode::Aggregate(aggregate) if properties.radius.is_none() && aggregate.is_readout() => 0,
            _ => element,
        }
    }

    fn evaluate_aggregate(
        &mut self,
        aggregate: &'a Aggregate,
        element: ElementId,
    ) -> Result<Vec<N>, AbortReason> {
        let mut total = vec![N::from_u64(0); aggregate.width];
        let mut match_count = 0u64;
        let mut product = Vec::new();
        let is_count = aggregate.is_count();
        for case in &aggregate.cases {
            let _: ControlFlow<()> = self.visit_matches(case, element, &mut |evaluator, values| {
                let multiplicities = values[1..]
                    .iter()
                    .filter(|&&value| value != element)
                    .filter_map(|&value| evaluator.multiplicities.get(value as usize));
                let copies = multiplicities.fold(1u64, |copies, &count| copies.saturating_mul(count as u64));
                let is_first = match_count == 0;
                match_count = match_count.saturating_add(copies);
                if !is_count {
                    evaluator.compute_message(case, values, aggregate.width, &mut product)?;
                    if copies > 1 && aggregate.operator != AggregateOp::Max {
                        product.iter_mut().for_each(|term| *term = term.mul_number(&N::from_u64(copies)));
                    }
                    let pairs = total.iter_mut().zip(&product);
                    match aggregate.operator {
                        _ if is_first => std::mem::swap(&mut total, &mut product),
                        AggregateOp::Max => {
                            pairs.for_each(|(accumulator, next)| *accumulator = accumulator.max_number(next))
                        }
                        AggregateOp::Sum | AggregateOp::Mean => {
                            pairs.for_each(|(accumulator, next)| *accumulator = accumulator.add_number(next))
                        }
                    }
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(match aggregate.operator {
            _ if is_count => vec![N::from_u64(match_count)],
            AggregateOp::Mean if match_count > 1 => {
                total.iter().map(|sum| sum.div_integer(match_count)).collect()
            }
            _ => total,
        })
    }

    /// Writes to `product` the message of the match `values`: the product of the factors of `case`.
    fn compute_message(
        &mut self,
        case: &Pattern,
        values: &[ElementId],
        width: usize,
        product: &mut Vec<N>,
    ) -> Result<(), AbortReason> {
        product.clear();
        for (factor, &element) in case.factors.iter().zip(values) {
            let Some(factor) = factor else { continue };
            let factor = self.evaluate_vector(*factor, element)?;
            if product.is_empty() {
                product.extend_from_slice(&factor);
            } else {
                product
                    .iter_mut()
                    .zip(factor.iter())
                    .for_each(|(accumulator, next)| *accumulator = accumulator.mul_number(next));
            }
        }
        product.resize(width, N::from_u64(1));
        Ok(())
    }
}
