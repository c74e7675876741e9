//! A heuristic distance from a database to satisfying a formula. It only guides the search, so it uses plain `f64`.

use dhncheck_core::budget::AbortReason;
use dhncheck_core::data::ElementId;
use dhncheck_core::term::{ConstructFlags, Formula, FormulaNode, TermGraph};
use dhncheck_eval::evaluator::Evaluator;
use rustc_hash::FxHashMap;

/// The limit on the matches of a pattern that are examined for one estimate.
const MAX_SAMPLED_MATCHES: usize = 32;

pub struct DistanceEstimator<'a> {
    graph: &'a TermGraph,
    evaluator: Evaluator<'a, f64>,
    /// The weight of a network's margin, relative to one mutation.
    margin_weight: f64,
    cache: FxHashMap<(Formula, ElementId), f64>,
}

impl<'a> DistanceEstimator<'a> {
    pub fn new(graph: &'a TermGraph, evaluator: Evaluator<'a, f64>, margin_weight: f64) -> Self {
        Self { graph, margin_weight, evaluator, cache: FxHashMap::default() }
    }

    /// Returns 0 if `formula` is true at `element`, and otherwise an estimate of the number of mutations that would
    /// make it true.
    pub fn estimate_distance(&mut self, formula: Formula, element: ElementId) -> Result<f64, AbortReason> {
        if self.evaluator.evaluate_formula(formula, element)? {
            return Ok(0.0);
        }
        if let Some(&cached) = self.cache.get(&(formula, element)) {
            return Ok(cached);
        }
        let distance = match (self.graph.get_formula_node(formula), formula.is_negated()) {
            (FormulaNode::True | FormulaNode::Label(_), _) => 1.0,
            (FormulaNode::And(parts), false) => {
                parts.iter().map(|&part| self.estimate_distance(part, element)).sum::<Result<_, _>>()?
            }
            (FormulaNode::And(parts), true) => {
                parts.iter().try_fold(f64::INFINITY, |min_distance, &part| {
                    Ok(min_distance.min(self.estimate_distance(!part, element)?))
                })?
            }
            (FormulaNode::Positive(number), _) => {
                let margin = self.evaluator.evaluate_vector(*number, element)?[0].abs().min(f64::MAX).ln_1p();
                if self.graph.uses_any(formula, ConstructFlags::TRAINED) {
                    self.margin_weight * (0.01 + margin)
                } else {
                    1.0 + margin
                }
            }
            (FormulaNode::Exists(pattern), true) => {
                1.0 + (self.evaluator.collect_matches(pattern, element, MAX_SAMPLED_MATCHES)?.len() as f64)
                    .ln()
            }
            (FormulaNode::Exists(pattern), false) => {
                let mut min_distance = (pattern.atoms.len() + pattern.variable_count()) as f64;
                for tuple in
                    self.evaluator.collect_matches(&pattern.to_shape(), element, MAX_SAMPLED_MATCHES)?
                {
                    let guard_distances = pattern
                        .guards
                        .iter()
                        .zip(tuple)
                        .map(|(&guard, value)| self.estimate_distance(guard, value));
                    min_distance = min_distance.min(guard_distances.sum::<Result<f64, _>>()?.sqrt());
                }
                min_distance
            }
        };
        self.cache.insert((formula, element), distance);
        Ok(distance)
    }
}
