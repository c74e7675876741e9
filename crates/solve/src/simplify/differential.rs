//! Differential interval analysis (as in ReluDiff) of two networks of the same shape, such as a fine-tuned model
//! and its parent.
//!
//! The difference is propagated through both networks layer by layer, so it is small if the weights are close,
//! whatever the size of the networks. If it is less than the gap between their thresholds, one verdict implies the
//! other.

use std::rc::Rc;

use dhncheck_bounds::rules::activation::get_slope_range;
use dhncheck_bounds::rules::aggregate::extend_aggregate_range;
use dhncheck_core::number::{Interval, Number, Rational};
use dhncheck_core::term::{
    Aggregate, ConstructFlags, Formula, FormulaNode, Term, TermGraph, Vector, VectorNode,
};
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

use super::interval_analysis::IntervalAnalysis;
use crate::cardinality::Cardinalities;

/// The maximum number of comparisons that are compared pairwise.
const MAX_COMPARISONS: usize = 6;

/// Returns pairs of signed comparisons at the root of `formula` such that the first implies the second under
/// `cardinalities`.
pub fn find_implications(
    graph: &TermGraph,
    formula: Formula,
    cardinalities: &Cardinalities,
) -> Vec<[Formula; 2]> {
    let as_threshold = |term: Term| {
        let Term::Formula(comparison) = term else { return None };
        let &FormulaNode::Positive(number) = graph.get_formula_node(comparison) else { return None };
        let (scale, score, offset) =
            graph.uses_any(comparison, ConstructFlags::TRAINED).then(|| graph.decompose_affine(number))?;
        // Sign the comparison so that it is true for high scores.
        (!scale.is_zero()).then(|| (comparison.with_polarity(scale > Rational::ZERO), score, -offset / scale))
    };
    let thresholds = graph
        .collect_local_subterms([formula.into()])
        .into_iter()
        .filter_map(as_threshold)
        .take(MAX_COMPARISONS)
        .collect_vec();
    let mut differences = DifferenceBounds {
        graph,
        ranges: IntervalAnalysis::new(cardinalities.clone()),
        cache: FxHashMap::default(),
    };
    let pairs = thresholds.iter().cartesian_product(&thresholds).filter(|(first, second)| first.2 > second.2);
    let implied = pairs.filter(|(first, second)| {
        differences.bound_difference(first.1, second.1)[0].high
            < Interval::from_rational(&(&first.2 - &second.2)).low
    });
    implied.map(|(first, second)| [first.0, second.0]).collect()
}

struct DifferenceBounds<'a> {
    graph: &'a TermGraph,
    ranges: IntervalAnalysis,
    cache: FxHashMap<[Vector; 2], Rc<[Interval]>>,
}

fn subtract_intervals(a: &Interval, b: &Interval) -> Interval {
    a.add_number(&b.negated())
}

impl DifferenceBounds<'_> {
    /// Bounds `a - b` at any one node. `a` and `b` must have the same width.
    fn bound_difference(&mut self, a: Vector, b: Vector) -> Rc<[Interval]> {
        if let Some(cached) = self.cache.get(&[a, b]) {
            return Rc::clone(cached);
        }
        let bounds_a = self.ranges.compute_bounds(self.graph, a);
        let bounds_b = self.ranges.compute_bounds(self.graph, b);
        let mut ranges = izip!(&*bounds_a, &*bounds_b)
            .map(|(x, y)| if a == b { Interval::point(0.0) } else { subtract_intervals(x, y) })
            .collect_vec();
        for tighter in if a == b { Vec::new() } else { self.propagate_difference(a, b) } {
            for (range, tighter) in ranges.iter_mut().zip(tighter) {
                *range = range.intersect(tighter);
            }
        }
        Rc::clone(self.cache.entry([a, b]).or_insert(ranges.into()))
    }

    /// Returns bounds on `a - b`, one per way of pairing the operands of `a` and `b`.
    fn propagate_difference(&mut self, a: Vector, b: Vector) -> Vec<Vec<Interval>> {
        let graph = self.graph;
        let has_same_width = |a: &Vector, b: &Vector| graph.width(*a) == graph.width(*b);
        match (graph.get_vector_node(a), graph.get_vector_node(b)) {
            (VectorNode::Linear(first, x), VectorNode::Linear(second, y)) if has_same_width(x, y) => {
                let inputs = self.ranges.compute_bounds(graph, *x);
                let propagated = Interval::multiply_matrix_vector(second, &self.bound_difference(*x, *y));
                let row = |(row, propagated): (usize, Interval)| {
                    let delta = |index| {
                        subtract_intervals(
                            &Interval::from_tensor_entry(first, index),
                            &Interval::from_tensor_entry(second, index),
                        )
                    };
                    (row * inputs.len()..).zip(&*inputs).fold(propagated, |sum, (index, input)| {
                        sum.add_number(&delta(index).mul_number(input))
                    })
                };
                vec![propagated.into_iter().enumerate().map(row).collect()]
            }
            (&VectorNode::Add(p, q), &VectorNode::Add(r, s)) => {
                let sum = |[r, s]: [Vector; 2]| {
                    izip!(&*self.bound_difference(p, r), &*self.bound_difference(q, s))
                        .map(|(x, y)| x.add_number(y))
                        .collect()
                };
                [[r, s], [s, r]].map(sum).into()
            }
            (&VectorNode::Multiply(p, q), &VectorNode::Multiply(r, s)) => {
                [[[p, r], [q, s]], [[p, s], [q, r]]]
                    .map(|factors| self.bound_product_difference(&factors, graph.width(a)))
                    .into()
            }
            (VectorNode::Concat(xs), VectorNode::Concat(ys))
                if xs.len() == ys.len() && izip!(&**xs, &**ys).all(|(x, y)| has_same_width(x, y)) =>
            {
                vec![izip!(&**xs, &**ys).flat_map(|(&x, &y)| self.bound_difference(x, y).to_vec()).collect()]
            }
            (VectorNode::IndexSelect(x, first_indices), VectorNode::IndexSelect(y, second_indices))
                if first_indices == second_indices && has_same_width(x, y) =>
            {
                let differences = self.bound_difference(*x, *y);
                vec![first_indices.iter().map(|&coordinate| differences[coordinate]).collect()]
            }
            (VectorNode::Activate(first, x), VectorNode::Activate(second, y)) if first == second => {
                Vec::from_iter(get_slope_range(first).map(|slopes| {
                    self.bound_difference(*x, *y).iter().map(|delta| delta.mul_number(&slopes)).collect()
                }))
            }
            (VectorNode::Aggregate(first), VectorNode::Aggregate(second)) => {
                Vec::from_iter(self.bound_aggregate_difference(first, second))
            }
            _ => Vec::new(),
        }
    }

    /// Bounds the difference of two products. `factors` holds the pairs of corresponding factors.
    fn bound_product_difference(&mut self, factors: &[[Vector; 2]], width: usize) -> Vec<Interval> {
        let mut first_product = vec![Interval::point(1.0); width];
        let mut difference = vec![Interval::point(0.0); width];
        for &[a, b] in factors {
            let factor_difference = self.bound_difference(a, b);
            let bounds_a = self.ranges.compute_bounds(self.graph, a);
            let bounds_b = self.ranges.compute_bounds(self.graph, b);
            for (first_product, difference, factor_difference, bounds_a, bounds_b) in
                izip!(&mut first_product, &mut difference, &*factor_difference, &*bounds_a, &*bounds_b)
            {
                (*first_product, *difference) = (
                    first_product.mul_number(bounds_a),
                    first_product.mul_number(factor_difference).add_number(&difference.mul_number(bounds_b)),
                );
            }
        }
        difference
    }

    /// Bounds `first - second` if they have the same matches. Two means or maxima differ by at most the largest
    /// difference of one match.
    fn bound_aggregate_difference(&mut self, first: &Aggregate, second: &Aggregate) -> Option<Vec<Interval>> {
        (first.operator == second.operator && first.cases.len() == second.cases.len()).then_some(())?;
        let mut total = vec![Interval::point(0.0); first.width];
        for (a, b) in first.cases.iter().zip(&second.cases) {
            (a.without_factors() == b.without_factors()).then_some(())?;
            let pairs = a.factors.iter().zip(&b.factors).filter(|(a, b)| a.is_some() || b.is_some());
            let pairs: Vec<_> = pairs.map(|(&a, &b)| Some([a?, b?])).collect::<Option<_>>()?;
            let max_count = self.ranges.cardinalities.get_max_match_count(self.graph, a);
            for (total, term) in total.iter_mut().zip(self.bound_product_difference(&pairs, first.width)) {
                *total = extend_aggregate_range(first.operator, *total, term, max_count);
            }
        }
        Some(total)
    }
}
