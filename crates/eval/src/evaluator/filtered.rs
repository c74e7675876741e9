//! A floating-point filter: interval evaluation with an exact-rational fallback.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::data::{Database, ElementId, Tuple};
use dhncheck_core::number::{Exact, INITIAL_PRECISION_BITS, Interval, Number};
use dhncheck_core::term::{ConstructFlags, Formula, Pattern, Term, TermGraph, Vector};

use super::Evaluator;

/// The maximum precision of irrational functions. A comparison that is still undecided is treated as a tie.
pub(crate) const MAX_PRECISION_BITS: usize = 16 * INITIAL_PRECISION_BITS;

/// Whether `enclosure` is narrow enough to use its midpoint as a score. The tolerance is larger if `is_trained`,
/// because each layer of a trained network widens an enclosure far more than it moves the midpoint.
pub(crate) fn is_narrow(enclosure: Interval, is_trained: bool) -> bool {
    enclosure.width().is_finite()
        && enclosure.width() <= enclosure.low.abs() * if is_trained { 1e-3 } else { 1e-9 }
}

/// An evaluator whose verdicts are always exact.
pub struct FilteredEvaluator<'a> {
    interval_evaluator: Option<Evaluator<'a, Interval>>,
    exact_evaluator: Evaluator<'a, Exact>,
}

impl<'a> FilteredEvaluator<'a> {
    /// Evaluates in floating-point intervals first, and in rationals only where those are inconclusive.
    pub fn new(graph: &'a TermGraph, database: &'a Database, budget: &'a Budget) -> Self {
        Self {
            interval_evaluator: Some(Evaluator::new(graph, database, budget)),
            ..Self::new_exact(graph, database, budget)
        }
    }

    /// Computes everything in rationals.
    pub fn new_exact(graph: &'a TermGraph, database: &'a Database, budget: &'a Budget) -> Self {
        Self { interval_evaluator: None, exact_evaluator: Evaluator::new(graph, database, budget) }
    }

    /// Whether `formula` is true at `element`. Only a tie between irrational numbers fails for insufficient
    /// precision.
    pub fn evaluate_formula(&mut self, formula: Formula, element: ElementId) -> Result<bool, AbortReason> {
        match self.interval_evaluator.as_mut().map(|evaluator| evaluator.evaluate_formula(formula, element)) {
            None | Some(Err(AbortReason::InsufficientPrecision)) => {
                self.run_with_increasing_precision(formula, |exact| exact.evaluate_formula(formula, element))
            }
            Some(result) => result,
        }
    }

    /// The conjuncts that determine the truth value of a conjunction: all `parts` if it `holds`, otherwise the first
    /// false one.
    pub fn find_deciding_conjuncts<'p>(
        &mut self,
        parts: &'p [Formula],
        holds: bool,
        element: ElementId,
    ) -> &'p [Formula] {
        if holds {
            return parts;
        }
        parts
            .iter()
            .find(|&&part| self.evaluate_formula(part, element) == Ok(false))
            .map_or(&[], std::slice::from_ref)
    }

    /// The first `max_count` matches of `pattern` rooted at `element`.
    pub fn collect_matches(
        &mut self,
        pattern: &Pattern,
        element: ElementId,
        max_count: usize,
    ) -> Result<Vec<Tuple>, AbortReason> {
        match self
            .interval_evaluator
            .as_mut()
            .map(|evaluator| evaluator.collect_matches(pattern, element, max_count))
        {
            None | Some(Err(AbortReason::InsufficientPrecision)) => {
                self.exact_evaluator.collect_matches(pattern, element, max_count)
            }
            Some(result) => result,
        }
    }

    /// The exact value of `number` at `element`, or an enclosure if it may be irrational.
    pub fn evaluate_exact(&mut self, number: Vector, element: ElementId) -> Result<Exact, AbortReason> {
        self.run_with_increasing_precision(number, |exact| {
            Ok(exact.evaluate_vector(number, element)?[0].clone())
        })
    }

    /// The value of `number` at `element`: the midpoint of its enclosure if [`is_narrow`], otherwise the rounded
    /// exact value.
    pub fn evaluate_approximate(&mut self, number: Vector, element: ElementId) -> Result<f64, AbortReason> {
        let is_trained = self.exact_evaluator.graph.uses_any(number, ConstructFlags::TRAINED);
        match self.interval_evaluator.as_mut().map(|evaluator| evaluator.evaluate_vector(number, element)) {
            Some(Ok(enclosure)) if is_narrow(enclosure[0], is_trained) => {
                Ok(enclosure[0].to_approximate_f64())
            }
            _ => Ok(self.evaluate_exact(number, element)?.to_approximate_f64()),
        }
    }

    fn run_with_increasing_precision<T>(
        &mut self,
        term: impl Into<Term>,
        compute: impl Fn(&mut Evaluator<'a, Exact>) -> Result<T, AbortReason>,
    ) -> Result<T, AbortReason> {
        let is_irrational = self.exact_evaluator.graph.uses_any(term, ConstructFlags::IRRATIONAL);
        loop {
            let Evaluator { graph, database, budget, precision_bits: root_bits, .. } = self.exact_evaluator;
            match compute(&mut self.exact_evaluator) {
                Err(AbortReason::InsufficientPrecision)
                    if is_irrational && root_bits < MAX_PRECISION_BITS =>
                {
                    self.exact_evaluator = Evaluator {
                        precision_bits: 4 * root_bits,
                        ..Evaluator::new(graph, database, budget)
                    };
                }
                result => return result,
            }
        }
    }
}
