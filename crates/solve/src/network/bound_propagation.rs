//! Abstract evaluation of a level under one search state: a three-valued Boolean or a box for each term.

use std::rc::Rc;

use dhncheck_core::number::{Enclosure, INITIAL_PRECISION_BITS, Interval, Number};
use dhncheck_core::term::{
    AggregateOp, ConstructFlags, Formula, FormulaNode, Term, TermGraph, Vector, VectorNode,
};
use dhncheck_eval::evaluator::compute_vector_node;
use itertools::Itertools;

use super::abstract_value::AbstractValue;
use super::bit_set::BitSet;
use super::level::{Binder, EvaluationStep, Level};
use super::messages::{AggregateInputs, MessageBounds};
use super::plan::LevelPlan;
use super::state::{MatchConstraints, SearchState};
use super::zonotope::Zonotope;

/// Evaluates the terms of `level` under `state`, on demand and with memoisation.
pub struct AbstractEvaluator<'a, N> {
    pub graph: &'a TermGraph,
    pub plan: &'a LevelPlan,
    pub level: &'a Level,
    /// The outputs of the root's type in the previous abstraction.
    pub inherited: &'a [AbstractValue<N>],
    pub aggregate_inputs: &'a [AggregateInputs<N>],
    pub state: &'a SearchState,
    pub cache: Vec<Option<AbstractValue<N>>>,
    /// For each step and coordinate, the sum of its absolute CROWN coefficients so far. Used as a branching score.
    pub sensitivities: Vec<Vec<f64>>,
    /// For each step, its cached zonotope: `None` if not yet computed, `Some(None)` if it has none.
    pub zonotopes: Vec<Option<Option<Rc<Zonotope>>>>,
    /// The number of generators (noise symbols) in `zonotopes`.
    pub generator_count: usize,
}

impl<N: Enclosure> AbstractEvaluator<'_, N> {
    pub fn evaluate_formula(&mut self, formula: Formula) -> Option<bool> {
        self.evaluate_term(formula.into()).as_bool().map(|holds| holds != formula.is_negated())
    }

    pub fn evaluate_vector(&mut self, vector: Vector) -> Rc<[N]> {
        Rc::clone(self.evaluate_term(vector.into()).as_box())
    }

    pub fn evaluate_term(&mut self, term: Term) -> AbstractValue<N> {
        let (index, _, &step) = self.level.steps.get_full(&term).expect("the term is scheduled");
        if let Some(value) = &self.cache[index] {
            return value.clone();
        }
        let value = match (step, term) {
            (EvaluationStep::Inherited(output_index), _) => self.inherited[output_index].clone(),
            (EvaluationStep::Binder(binder), _) => {
                self.compute_binder(&self.level.binders[binder], &self.aggregate_inputs[binder])
            }
            (EvaluationStep::Atom, Term::Formula(formula)) => {
                AbstractValue::Bool(self.state.get_atom_value(formula))
            }
            (_, Term::Formula(formula)) => AbstractValue::Bool(self.compute_formula(formula)),
            (EvaluationStep::Feature(feature), _) => AbstractValue::Box(
                self.state
                    .compute_feature_box(self.graph, feature)
                    .into_iter()
                    .map(N::from_interval)
                    .collect(),
            ),
            (_, Term::Vector(vector)) => {
                let mut numbers = self.compute_vector(vector);
                if self.level.needs_zonotope(index) && !numbers.iter().all(N::is_tight) {
                    intersect_ranges(&mut numbers, self.compute_zonotope_bounds(vector).unwrap_or_default());
                }
                AbstractValue::Box(numbers)
            }
        };
        self.cache[index].insert(value).clone()
    }

    fn compute_formula(&mut self, formula: Formula) -> Option<bool> {
        match self.graph.get_formula_node(formula) {
            FormulaNode::True => Some(true),
            FormulaNode::And(conjuncts) => {
                let mut is_decided = true;
                for conjunct in self.sort_by_cost(conjuncts) {
                    match self.evaluate_formula(conjunct) {
                        Some(false) => return Some(false),
                        truth => is_decided &= truth.is_some(),
                    }
                }
                if is_decided { Some(true) } else { self.refute_by_margin_sum(conjuncts).then_some(false) }
            }
            FormulaNode::Positive(number) => {
                self.evaluate_vector(*number)[0].is_positive().or_else(|| self.prove_sign(*number))
            }
            FormulaNode::Label(_) | FormulaNode::Exists(_) => {
                unreachable!("a label or `exists` is scheduled as an atom or a binder")
            }
        }
    }

    /// Returns `conjuncts` sorted so that those that are cheap to evaluate and branch on come first.
    pub fn sort_by_cost(&self, conjuncts: &[Formula]) -> Vec<Formula> {
        let mut conjuncts = conjuncts.to_vec();
        conjuncts.sort_by_key(|&conjunct| {
            (self.plan.is_numeric(conjunct.into()), self.graph.uses_any(conjunct, ConstructFlags::TRAINED))
        });
        conjuncts
    }

    fn compute_vector(&mut self, vector: Vector) -> Rc<[N]> {
        match self.graph.get_vector_node(vector) {
            VectorNode::Indicator(formula) => {
                let truth = self.evaluate_formula(*formula);
                [N::from_endpoints(
                    &N::from_u64((truth == Some(true)).into()),
                    &N::from_u64((truth != Some(false)).into()),
                )]
                .into()
            }
            node => {
                let Ok(mut numbers) = compute_vector_node(node, INITIAL_PRECISION_BITS, |operand| {
                    Ok::<_, !>(self.evaluate_vector(operand))
                });
                if let VectorNode::LayerNorm(centred, epsilon) = node
                    && !numbers.iter().all(N::is_tight)
                {
                    let scale = self.bound_norm_scale(*centred, epsilon);
                    let max_magnitude = (numbers.len() as f64).sqrt();
                    let ranges = self.evaluate_intervals(*centred).into_iter().map(|x| {
                        x.mul_number(&scale).intersect(Interval { low: -max_magnitude, high: max_magnitude })
                    });
                    intersect_ranges(&mut numbers, ranges.collect());
                }
                numbers
            }
        }
    }

    fn compute_binder(&self, binder: &Binder, inputs: &AggregateInputs<N>) -> AbstractValue<N> {
        let (min_count, max_count) = self.bound_match_count(inputs);
        let zero = N::from_u64(0);
        AbstractValue::Box(match (binder.min_count, binder.operator) {
            (Some(required_count), _) => {
                return AbstractValue::Bool(
                    (min_count >= required_count || max_count < required_count)
                        .then_some(min_count >= required_count),
                );
            }
            _ if max_count == 0 => vec![zero; binder.width].into(),
            (_, AggregateOp::Sum) => self.bound_sum(inputs).into(),
            (_, AggregateOp::Mean) if !self.is_counted(inputs) => {
                let get_range = |messages: &MessageBounds<N>, set: &BitSet| {
                    messages.compute_hull(set).map(|hull| hull.to_vec())
                };
                self.bound_uncounted_mean(inputs, binder.width, get_range).into()
            }
            (_, AggregateOp::Mean) => {
                let mean = |sum: &N| sum.div_integer(min_count.max(1)).hull(&sum.div_integer(max_count));
                self.bound_sum(inputs)
                    .iter()
                    .map(|sum| if min_count == 0 { mean(sum).hull(&zero) } else { mean(sum) })
                    .collect()
            }
            (_, AggregateOp::Max) => self.bound_max(inputs).into(),
        })
    }

    /// Returns the minimum and maximum match count of the binder with these `inputs`.
    pub fn bound_match_count(&self, inputs: &AggregateInputs<N>) -> (u64, u64) {
        let mut min_count = inputs.self_loops.match_counts[0];
        let mut max_count = inputs.self_loops.match_counts[0];
        for (group, messages) in &inputs.groups {
            let matches = &self.state.groups[*group];
            if !matches.is_counted {
                min_count += u64::from(matches.has_tuple_in(&messages.matching));
                max_count =
                    if matches.allowed.is_disjoint(&messages.matching) { max_count } else { u64::MAX };
                continue;
            }
            for (bucket, count) in &matches.buckets {
                let match_counts = bucket.ones().map(|candidate| messages.match_counts[candidate]);
                let (low, high) = match_counts.fold((u64::MAX, 0), |(low, high), match_counts| {
                    (low.min(match_counts), high.max(match_counts))
                });
                (min_count, max_count) = (
                    min_count.saturating_add(low.saturating_mul(*count)),
                    max_count.saturating_add(high.saturating_mul(*count)),
                );
            }
        }
        (min_count, max_count)
    }

    pub fn is_counted(&self, inputs: &AggregateInputs<N>) -> bool {
        inputs.groups.iter().all(|(group, _)| self.state.groups[*group].is_counted)
    }

    /// Returns the binder's pattern group, if it has exactly one and each allowed candidate is exactly one match.
    pub fn get_single_group<'i>(
        &self,
        inputs: &'i AggregateInputs<N>,
    ) -> Option<&'i (usize, MessageBounds<N>)> {
        let single_group @ (group, messages) = inputs.groups.iter().exactly_one().ok()?;
        self.state.groups[*group]
            .allowed
            .ones()
            .all(|candidate| messages.match_counts[candidate] == 1)
            .then_some(single_group)
    }

    /// Bounds a mean over uncounted matches. `get_range` returns the hull of the messages of a candidate set.
    pub fn bound_uncounted_mean<M: Enclosure>(
        &self,
        inputs: &AggregateInputs<N>,
        width: usize,
        get_range: impl Fn(&MessageBounds<N>, &BitSet) -> Option<Vec<M>>,
    ) -> Vec<M> {
        let get_allowed_range = |(group, messages): &(usize, MessageBounds<N>), set: &BitSet| {
            get_range(messages, &(set & &self.state.groups[*group].allowed))
        };
        let mut ranges = Vec::new();
        match self.get_single_group(inputs) {
            Some(single_group @ (group, _)) => match &self.state.groups[*group] {
                MatchConstraints { fraction_tree: Some(tree), .. } => {
                    ranges.extend(tree.bound_mean(&|set| get_allowed_range(single_group, set)))
                }
                matches => ranges.extend(get_allowed_range(single_group, &matches.allowed)),
            },
            None => {
                ranges.extend(
                    inputs
                        .groups
                        .iter()
                        .filter_map(|entry| get_allowed_range(entry, &self.state.groups[entry.0].allowed)),
                );
                ranges.extend(get_range(&inputs.self_loops, &inputs.self_loops.matching));
            }
        }
        // A message that sums several matches is scaled towards zero by the mean, and the mean of no matches is
        // zero.
        let excludes_zero = self.get_single_group(inputs).is_some()
            && inputs.self_loops.match_counts[0] == 0
            && self.bound_match_count(inputs).0 > 0;
        ranges.extend((!excludes_zero).then(|| vec![M::from_u64(0); width]));
        let hull = |a: Vec<M>, b: Vec<M>| a.iter().zip(&b).map(|(a, b)| a.hull(b)).collect();
        ranges.into_iter().reduce(hull).unwrap_or_else(|| vec![M::from_u64(0); width])
    }

    fn bound_sum(&self, inputs: &AggregateInputs<N>) -> Vec<N> {
        let mut total = inputs.self_loops.get_message(0).to_vec();
        for (group, messages) in &inputs.groups {
            for (bucket, count) in &self.state.groups[*group].buckets {
                let message = messages.compute_hull(bucket).expect("each bucket has a candidate");
                let count = N::from_u64(*count);
                total
                    .iter_mut()
                    .zip(message.iter())
                    .for_each(|(sum, message)| *sum = sum.add_number(&message.mul_number(&count)));
            }
        }
        total
    }

    /// Bounds a max: above by the largest allowed message, and below by the smallest message of each bucket that is
    /// guaranteed to match.
    fn bound_max(&self, inputs: &AggregateInputs<N>) -> Vec<N> {
        let mut possible = Vec::from_iter(inputs.self_loops.compute_hull(&inputs.self_loops.matching));
        let mut guaranteed = possible.clone();
        for (group, messages) in &inputs.groups {
            let matches = &self.state.groups[*group];
            possible.extend(messages.compute_hull(&(&matches.allowed & &messages.matching)));
            let buckets = matches.buckets.iter().filter(|(bucket, _)| bucket.is_subset(&messages.matching));
            guaranteed.extend(buckets.filter_map(|(bucket, _)| messages.compute_hull(bucket)));
        }
        let bound_coordinate = |index: usize| {
            let possible_hull = possible
                .iter()
                .map(|hull| hull[index].clone())
                .reduce(|a, b| a.hull(&b))
                .expect("a match is possible");
            match guaranteed.iter().map(|hull| hull[index].clone()).reduce(|a, b| a.max_number(&b)) {
                Some(lower_bound) => N::from_endpoints(&lower_bound, &possible_hull),
                None => possible_hull.hull(&N::from_u64(0)),
            }
        };
        (0..inputs.self_loops.width).map(bound_coordinate).collect()
    }
}

/// Intersects each of `numbers` with the corresponding entry of `ranges`, which must also enclose it.
fn intersect_ranges<N: Enclosure>(numbers: &mut Rc<[N]>, ranges: Vec<Interval>) {
    for (number, range) in Rc::make_mut(numbers).iter_mut().zip(ranges) {
        let range = N::from_interval(range);
        *number = N::from_endpoints(&number.max_number(&range), &number.min_number(&range));
    }
}
