//! Translates numbers with few possible values into formulas.
//!
//! A *guarded value set* lists the values that one coordinate can take, each with a guard: the formula under which
//! it takes that value. The guards are mutually exclusive and exhaustive, so two sets combine by their Cartesian
//! product.

use std::collections::BTreeMap;
use std::rc::Rc;

use dashu_int::{IBig, UBig};
use dhncheck_core::budget::Budget;
use dhncheck_core::number::{Exact, Rational, lcm};
use dhncheck_core::term::{
    Activation, Aggregate, AggregateOp, Formula, Pattern, TermGraph, Vector, VectorNode,
};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::cardinality::Cardinalities;

/// The total step limit is this times `max_values`. One step combines one pair of values.
const STEPS_PER_VALUE: usize = 500;

/// (value, guard) pairs in ascending order of value.
pub type GuardedValueSet = Rc<[(Rational, Formula)]>;

pub struct ValueSetBuilder<'a> {
    cardinalities: Cardinalities,
    budget: &'a Budget,
    cache: FxHashMap<(Vector, usize), Option<GuardedValueSet>>,
    step_count: usize,
    max_values: usize,
}

fn build_constant_set(value: Rational) -> GuardedValueSet {
    [(value, Formula::TRUE)].into()
}

impl<'a> ValueSetBuilder<'a> {
    /// Creates a builder that returns `None` for any number with more than `max_values` values.
    pub fn new(cardinalities: Cardinalities, max_values: usize, budget: &'a Budget) -> Self {
        Self { cardinalities, budget, max_values, cache: FxHashMap::default(), step_count: 0 }
    }

    /// Returns a formula for `number > 0` whose only arithmetic is counts compared with constants.
    pub fn build_positive_formula(&mut self, graph: &mut TermGraph, number: Vector) -> Option<Formula> {
        let value_set = self.get_value_set(graph, number, 0)?;
        if value_set[0].0 > Rational::ZERO {
            return Some(Formula::TRUE);
        }
        Some(
            graph.or(value_set
                .iter()
                .filter(|guarded_value| guarded_value.0 > Rational::ZERO)
                .map(|guarded_value| guarded_value.1)),
        )
    }

    /// Returns the value set of `vector[coordinate]`, or `None` if it is infinite or exceeds a limit.
    pub fn get_value_set(
        &mut self,
        graph: &mut TermGraph,
        vector: Vector,
        coordinate: usize,
    ) -> Option<GuardedValueSet> {
        if !self.cache.contains_key(&(vector, coordinate)) {
            let value_set = self.build_value_set(graph, vector, coordinate);
            self.cache.insert((vector, coordinate), value_set);
        }
        self.cache[&(vector, coordinate)].clone()
    }

    fn build_value_set(
        &mut self,
        graph: &mut TermGraph,
        vector: Vector,
        coordinate: usize,
    ) -> Option<GuardedValueSet> {
        if let Some(parts) = graph.expand_linear_coordinate(vector, coordinate) {
            return parts.into_iter().try_fold(
                build_constant_set(Rational::ZERO),
                |sum, (weight, part, part_coordinate)| {
                    let next = self.get_value_set(graph, part, part_coordinate)?;
                    self.combine_sets(graph, &sum, &next, |sum, next| sum + &weight * next)
                },
            );
        }
        match graph.get_vector_node(vector).clone() {
            VectorNode::Constant(tensor) => Some(build_constant_set(tensor.get_rational(coordinate))),
            VectorNode::Indicator(formula) => {
                Some([(Rational::ZERO, !formula), (Rational::ONE, formula)].into())
            }
            VectorNode::Multiply(a, b) => {
                let (a, b) =
                    (self.get_value_set(graph, a, coordinate)?, self.get_value_set(graph, b, coordinate)?);
                self.combine_sets(graph, &a, &b, |a, b| a * b)
            }
            VectorNode::Activate(activation, inner) => {
                let Some(value_set) = self.get_value_set(graph, inner, coordinate) else {
                    return self.build_clamp_set(graph, &activation, inner, coordinate);
                };
                let apply =
                    |value: &Rational| activation.apply(&Exact::from(value.clone())).as_rational().cloned();
                let guarded_values: Option<Vec<_>> =
                    value_set.iter().map(|(value, guard)| Some((apply(value)?, *guard))).collect();
                self.merge_equal_values(graph, guarded_values?)
            }
            VectorNode::Aggregate(aggregate) => self.build_aggregate_set(graph, &aggregate, coordinate),
            // The remaining operators are `layer_norm`, which is irrational, and features, which are continuous.
            _ => None,
        }
    }

    /// Builds a value set from `guarded_values`, merging the guards of equal values.
    fn merge_equal_values(
        &mut self,
        graph: &mut TermGraph,
        guarded_values: Vec<(Rational, Formula)>,
    ) -> Option<GuardedValueSet> {
        let mut by_value = BTreeMap::<_, Vec<_>>::new();
        for (value, guard) in
            guarded_values.into_iter().filter(|guarded_value| guarded_value.1 != Formula::FALSE)
        {
            by_value.entry(value).or_default().push(guard);
        }
        (1..=self.max_values)
            .contains(&by_value.len())
            .then(|| by_value.into_iter().map(|(value, guards)| (value, graph.or(guards))).collect())
    }

    /// Adds `steps` to the step count. Returns `None` if the step limit or the deadline is exceeded.
    fn consume_steps(&mut self, steps: usize) -> Option<()> {
        self.step_count = self.step_count.saturating_add(steps);
        (self.step_count <= STEPS_PER_VALUE * self.max_values && self.budget.tick().is_ok()).then_some(())
    }

    fn combine_sets(
        &mut self,
        graph: &mut TermGraph,
        a: &GuardedValueSet,
        b: &GuardedValueSet,
        operation: impl Fn(&Rational, &Rational) -> Rational,
    ) -> Option<GuardedValueSet> {
        self.consume_steps(a.len() * b.len())?;
        let pairs = a.iter().cartesian_product(b.iter());
        let guarded_values = pairs.map(|(a, b)| (operation(&a.0, &b.0), graph.and([a.1, b.1]))).collect();
        self.merge_equal_values(graph, guarded_values)
    }

    /// Builds a value set from `thresholds`: ascending values, each with the formula for `number >= value`.
    fn build_from_thresholds(
        &mut self,
        graph: &mut TermGraph,
        thresholds: Vec<(Rational, Formula)>,
    ) -> Option<GuardedValueSet> {
        let reaches_next = thresholds.iter().skip(1).map(|next| next.1).chain([Formula::FALSE]);
        let guarded_values =
            thresholds.iter().zip(reaches_next).map(|((value, reaches_value), reaches_next)| {
                (value.clone(), graph.and([*reaches_value, !reaches_next]))
            });
        let guarded_values = guarded_values.collect();
        self.merge_equal_values(graph, guarded_values)
    }

    /// Builds the value set of a clamp whose input is a multiple of a fixed step. It is finite even if the input's
    /// is not.
    fn build_clamp_set(
        &mut self,
        graph: &mut TermGraph,
        clamp: &Activation,
        inner: Vector,
        coordinate: usize,
    ) -> Option<GuardedValueSet> {
        let Activation::Clamp(low, high) = clamp else { return None };
        let low = low.rational();
        let high = high.rational();
        let denominator = Rational::from(self.compute_denominator(graph, inner, coordinate)?);
        let first = (low * &denominator).floor() + IBig::ONE;
        let last = (high * &denominator).ceil();
        self.consume_steps(
            usize::try_from(&last - &first + IBig::ONE).ok().filter(|&count| count <= self.max_values)?,
        )?;
        let numerators = std::iter::successors(Some(first), |n: &IBig| Some(n.clone() + IBig::ONE))
            .take_while(|n| *n < last);
        let input = graph.index_select(inner, &[coordinate]);
        let mut thresholds = vec![(low.clone(), Formula::TRUE)];
        for value in numerators.map(|n| Rational::from(n) / &denominator).chain([high.clone()]) {
            let threshold = graph.constant_scalar(value.clone());
            thresholds.push((value, !graph.greater_than(threshold, input)));
        }
        self.build_from_thresholds(graph, thresholds)
    }

    /// Returns an integer whose product with `vector[coordinate]` is always an integer.
    fn compute_denominator(
        &mut self,
        graph: &mut TermGraph,
        vector: Vector,
        coordinate: usize,
    ) -> Option<UBig> {
        let get_denominator = |value: &Rational| value.denominator().clone();
        self.consume_steps(1)?;
        if let Some(value_set) = self.get_value_set(graph, vector, coordinate) {
            return value_set.iter().map(|guarded_value| get_denominator(&guarded_value.0)).reduce(lcm);
        }
        if let Some(parts) = graph.expand_linear_coordinate(vector, coordinate) {
            return parts.into_iter().try_fold(UBig::ONE, |common, (weight, part, part_coordinate)| {
                Some(lcm(
                    common,
                    get_denominator(&weight) * self.compute_denominator(graph, part, part_coordinate)?,
                ))
            });
        }
        match graph.get_vector_node(vector).clone() {
            VectorNode::Multiply(a, b) => Some(
                self.compute_denominator(graph, a, coordinate)?
                    * self.compute_denominator(graph, b, coordinate)?,
            ),
            VectorNode::Activate(activation, inner) => {
                let input = self.compute_denominator(graph, inner, coordinate)?;
                Some(match &*activation {
                    Activation::Leaky(slope) => input * get_denominator(slope.rational()),
                    Activation::Clamp(low, high) => {
                        lcm(input, lcm(get_denominator(low.rational()), get_denominator(high.rational())))
                    }
                    Activation::Smooth(_) => return None,
                })
            }
            VectorNode::Aggregate(sum) if sum.operator == AggregateOp::Sum => {
                sum.cases.iter().try_fold(UBig::ONE, |common, case| {
                    let factors = case
                        .factors
                        .iter()
                        .flatten()
                        .map(|&factor| self.compute_denominator(graph, factor, coordinate));
                    Some(lcm(common, factors.product::<Option<UBig>>()?))
                })
            }
            _ => None,
        }
    }

    /// Maps each value that one match of `cases` can contribute to the factor-free patterns whose matches
    /// contribute it.
    pub fn group_matches_by_value(
        &mut self,
        graph: &mut TermGraph,
        cases: &[Pattern],
        coordinate: usize,
    ) -> Option<BTreeMap<Rational, Vec<Pattern>>> {
        let mut by_value = BTreeMap::<_, Vec<_>>::new();
        for case in cases {
            let mut parts = vec![(Rational::ONE, case.without_factors())];
            for (variable, factor) in case.factors.iter().enumerate() {
                let Some(factor) = factor else { continue };
                let value_set = self.get_value_set(graph, *factor, coordinate)?;
                self.consume_steps(parts.len() * value_set.len())?;
                let attach_guard =
                    |((product, mut part), (value, guard)): ((Rational, Pattern), &(Rational, Formula))| {
                        graph.attach_to_variable(&mut part, variable, *guard, None);
                        (product * value, part)
                    };
                parts = parts.into_iter().cartesian_product(value_set.iter()).map(attach_guard).collect();
            }
            for (value, part) in parts {
                by_value.entry(value).or_default().push(part);
            }
        }
        Some(by_value)
    }

    fn build_count_set(
        &mut self,
        graph: &mut TermGraph,
        patterns: &[Pattern],
        max_count: u64,
    ) -> Option<GuardedValueSet> {
        let count = graph.count(patterns);
        let thresholds = (0..=max_count).map(|n| (n.into(), graph.at_least(count, n.into()))).collect();
        self.build_from_thresholds(graph, thresholds)
    }

    fn build_aggregate_set(
        &mut self,
        graph: &mut TermGraph,
        aggregate: &Aggregate,
        coordinate: usize,
    ) -> Option<GuardedValueSet> {
        if aggregate.operator == AggregateOp::Max {
            let mut guarded_values = Vec::new();
            let mut has_larger_match = Formula::FALSE;
            for (value, patterns) in
                self.group_matches_by_value(graph, &aggregate.cases, coordinate)?.into_iter().rev()
            {
                let has_match = graph.exists_any(patterns);
                guarded_values.push((value, graph.and([has_match, !has_larger_match])));
                has_larger_match = graph.or([has_match, has_larger_match]);
            }
            guarded_values.push((Rational::ZERO, !has_larger_match));
            return self.merge_equal_values(graph, guarded_values);
        }
        let limits = aggregate.cases.iter().map(|case| self.cardinalities.get_max_match_count(graph, case));
        let max_count = limits
            .into_iter()
            .try_fold(0u64, |sum, limit| sum.checked_add(limit?))
            .filter(|&n| n < self.max_values as u64)?;
        let mut total = build_constant_set(Rational::ZERO);
        for (value, patterns) in self.group_matches_by_value(graph, &aggregate.cases, coordinate)? {
            if value.is_zero() {
                continue;
            }
            let count = self.build_count_set(graph, &patterns, max_count)?;
            total = self.combine_sets(graph, &total, &count, |sum, count| sum + &value * count)?;
        }
        if aggregate.operator == AggregateOp::Sum {
            return Some(total);
        }
        let count = self.build_count_set(graph, &aggregate.cases, max_count)?;
        self.combine_sets(
            graph,
            &total,
            &count,
            |sum, count| if count.is_zero() { Rational::ZERO } else { sum / count },
        )
    }
}
