//! Interval bound propagation: one interval per coordinate of a vector, valid at all nodes of all databases in
//! scope.

use std::rc::Rc;

use dhncheck_bounds::rules::aggregate::extend_aggregate_range;
use dhncheck_bounds::rules::layer_norm;
use dhncheck_core::number::{INITIAL_PRECISION_BITS, Interval, Number};
use dhncheck_core::term::{Aggregate, Pattern, TermGraph, Vector, VectorNode};
use dhncheck_eval::evaluator::compute_vector_node;
use rustc_hash::FxHashMap;

use crate::cardinality::Cardinalities;

pub struct IntervalAnalysis {
    pub cardinalities: Cardinalities,
    cache: FxHashMap<Vector, Rc<[Interval]>>,
}

impl IntervalAnalysis {
    pub fn new(cardinalities: Cardinalities) -> Self {
        Self { cardinalities, cache: FxHashMap::default() }
    }

    /// Overrides the computed bounds of `vector` with `range`.
    pub fn set_range(&mut self, vector: Vector, range: Vec<Interval>) {
        self.cache.insert(vector, range.into());
    }

    pub fn compute_bounds(&mut self, graph: &TermGraph, vector: Vector) -> Rc<[Interval]> {
        if let Some(cached) = self.cache.get(&vector) {
            return Rc::clone(cached);
        }
        let range: Rc<[Interval]> = match graph.get_vector_node(vector) {
            VectorNode::Indicator(_) => [Interval { low: 0.0, high: 1.0 }].into(),
            &VectorNode::Feature(feature) => {
                vec![graph.schema()[feature].get_global_range(); graph.width(vector)].into()
            }
            VectorNode::Aggregate(aggregate) => self.compute_aggregate_bounds(graph, aggregate).into(),
            node => {
                let Ok(range) = compute_vector_node(node, INITIAL_PRECISION_BITS, |operand| {
                    Ok::<_, !>(self.compute_bounds(graph, operand))
                });
                match node {
                    VectorNode::LayerNorm(..) => {
                        let limit = layer_norm::compute_coordinate_range(range.len());
                        range.iter().map(|coordinate| coordinate.intersect(limit)).collect()
                    }
                    _ => range,
                }
            }
        };
        self.cache.insert(vector, Rc::clone(&range));
        range
    }

    /// Bounds the product of the factors of one match of `case`.
    pub fn compute_match_bounds(&mut self, graph: &TermGraph, case: &Pattern, width: usize) -> Vec<Interval> {
        case.factors.iter().flatten().fold(vec![Interval::point(1.0); width], |product, &factor| {
            product
                .iter()
                .zip(self.compute_bounds(graph, factor).iter())
                .map(|(a, b)| a.mul_number(b))
                .collect()
        })
    }

    fn compute_aggregate_bounds(&mut self, graph: &TermGraph, aggregate: &Aggregate) -> Vec<Interval> {
        let mut total = vec![Interval::point(0.0); aggregate.width];
        for case in &aggregate.cases {
            let max_count = self.cardinalities.get_max_match_count(graph, case);
            for (partial, term) in
                total.iter_mut().zip(self.compute_match_bounds(graph, case, aggregate.width))
            {
                *partial = extend_aggregate_range(aggregate.operator, *partial, term, max_count);
            }
        }
        total
    }
}
