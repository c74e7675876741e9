//! Bounds on the message that each candidate contributes to a binder.

use std::cell::RefCell;
use std::rc::Rc;

use dhncheck_core::budget::{AbortReason, check_size};
use dhncheck_core::number::{Enclosure, Interval};
use dhncheck_core::term::{AggregateOp, Formula, Pattern, Variable};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::abstract_value::AbstractOutputs;
use super::abstraction::LayerAbstraction;
use super::bit_set::BitSet;
use super::level::{Binder, BinderCase};
use super::pattern_group::{CandidateEncoding, PatternGroup};
use super::plan::LevelPlan;

const MAX_MESSAGE_ENTRIES: usize = 30_000_000;
const HULL_CACHE_CAPACITY: usize = 2_000;

/// A candidate, with its shape and the outputs of each variable's type.
pub struct CandidateTuple<N> {
    pub candidate: usize,
    pub shape: usize,
    pub outputs: SmallVec<AbstractOutputs<N>, 4>,
}

/// A binder case, with each guard and factor resolved to a variable and an index into that variable's outputs.
struct ResolvedCase<'a> {
    pattern: &'a Pattern,
    guards: Vec<(Variable, usize, bool)>,
    factors: Vec<(Variable, usize)>,
}

impl<'a> ResolvedCase<'a> {
    fn new<N: Enclosure>(
        BinderCase { pattern, .. }: &'a BinderCase,
        abstraction: &LayerAbstraction<N>,
    ) -> Self {
        let guards = pattern.guards.iter().enumerate().filter(|(_, guard)| **guard != Formula::TRUE);
        let factors = pattern
            .factors
            .iter()
            .enumerate()
            .filter_map(|(variable, factor)| Some((variable, abstraction.output_index((*factor)?))));
        let guards =
            guards.map(|(variable, &guard)| (variable, abstraction.output_index(guard), !guard.is_negated()));
        Self { pattern, guards: guards.collect(), factors: factors.collect() }
    }

    fn satisfies_guards<'v, N: 'v>(&self, get_outputs: impl Fn(Variable) -> &'v AbstractOutputs<N>) -> bool {
        self.guards
            .iter()
            .all(|&(variable, index, expected)| get_outputs(variable)[index].as_bool() == Some(expected))
    }

    fn collect_factors<'v, N>(
        &self,
        get_outputs: impl Fn(Variable) -> &'v AbstractOutputs<N>,
    ) -> SmallVec<&'v [N], 4> {
        self.factors.iter().map(|&(variable, index)| &get_outputs(variable)[index].as_box()[..]).collect()
    }
}

/// The message bounds of a list of candidates. The messages of a candidate that matches several cases are
/// aggregated.
pub struct MessageBounds<N> {
    pub width: usize,
    /// The candidates that match at least one case.
    pub matching: BitSet,
    /// The number of cases that each candidate matches.
    pub match_counts: Vec<u64>,
    /// `width` numbers for each candidate; zeros if it matches no case.
    numbers: Vec<N>,
    intervals: Vec<Interval>,
    /// Caches `compute_hull`, since most roots and branches query the same few sets.
    hull_cache: RefCell<FxHashMap<BitSet, Rc<[N]>>>,
}

impl<N: Enclosure> MessageBounds<N> {
    /// Computes the messages of the candidates of `group`. A candidate that is not in `tuples` has no message.
    pub fn from_group(
        plan: &LevelPlan,
        binder: &Binder,
        (group, candidates): (usize, CandidateEncoding),
        abstraction: &LayerAbstraction<N>,
        tuples: impl Iterator<Item = CandidateTuple<N>>,
    ) -> Result<Self, AbortReason> {
        check_size(
            "coordinates of messages",
            candidates.len.saturating_mul(binder.width),
            MAX_MESSAGE_ENTRIES,
        )?;
        let mut messages = Self::zeroed(binder, candidates.len);
        let PatternGroup { shapes, symmetries, .. } = &plan.groups[group];
        // A tuple occurs with all its symmetric images, so each can send the aggregate of their messages: for a
        // sum, the average. This is not done for an uncounted mean, which assumes that each message consists of
        // whole matches.
        let is_counted = binder.cases.iter().all(|case| plan.groups[case.group].max_count.is_some());
        let use_symmetries = binder.operator == AggregateOp::Max || binder.min_count.is_none() && is_counted;
        let symmetries = if use_symmetries { &symmetries[..] } else { &symmetries[..1] };
        let cases = binder
            .cases
            .iter()
            .filter(|case| case.group == group)
            .map(|case| ResolvedCase::new(case, abstraction))
            .collect_vec();
        for CandidateTuple { candidate, shape, outputs } in tuples {
            for (case, (symmetry_index, map)) in cases.iter().cartesian_product(symmetries.iter().enumerate())
            {
                let get_outputs = |variable: Variable| &outputs[map[variable]];
                if case.pattern.atoms.iter().all(|atom| shapes[shape].atoms.contains(atom))
                    && case.satisfies_guards(get_outputs)
                {
                    messages.add_match(binder.operator, candidate, case.collect_factors(get_outputs));
                    messages.match_counts[candidate] +=
                        u64::from(symmetry_index == 0 || binder.operator == AggregateOp::Max);
                }
            }
            if binder.operator != AggregateOp::Max && symmetries.len() > 1 {
                let message = &mut messages.numbers[candidate * binder.width..][..binder.width];
                message.iter_mut().for_each(|sum| *sum = sum.div_integer(symmetries.len() as u64));
            }
        }
        Ok(messages.with_intervals())
    }

    /// Computes the single message that `root` sends to itself along its self-loops.
    pub fn from_self_loops(binder: &Binder, abstraction: &LayerAbstraction<N>, root: usize) -> Self {
        let mut messages = Self::zeroed(binder, 1);
        for case in
            binder.cases.iter().filter(|case| abstraction.get_truth_value(root, case.self_loop_condition))
        {
            messages.add_match(
                binder.operator,
                0,
                ResolvedCase::new(case, abstraction).collect_factors(|_| &abstraction.types[root].outputs),
            );
            messages.match_counts[0] += 1;
        }
        messages.with_intervals()
    }

    fn zeroed(binder: &Binder, candidate_count: usize) -> Self {
        let width = binder.width;
        let numbers = vec![N::from_u64(0); candidate_count * width];
        Self {
            width,
            matching: BitSet::with_capacity(candidate_count),
            match_counts: vec![0; candidate_count],
            numbers,
            intervals: Vec::new(),
            hull_cache: RefCell::default(),
        }
    }

    fn add_match(&mut self, operator: AggregateOp, candidate: usize, factors: SmallVec<&[N], 4>) {
        let is_first = !self.matching.put(candidate);
        for (coordinate, total) in self.numbers[candidate * self.width..][..self.width].iter_mut().enumerate()
        {
            let product =
                factors.iter().map(|factor| factor[coordinate].clone()).reduce(|a, b| a.mul_number(&b));
            let product = product.unwrap_or_else(|| N::from_u64(1));
            *total = match operator {
                _ if is_first => product,
                AggregateOp::Max => total.max_number(&product),
                AggregateOp::Sum | AggregateOp::Mean => total.add_number(&product),
            };
        }
    }

    fn with_intervals(self) -> Self {
        Self { intervals: self.numbers.iter().map(N::to_interval).collect(), ..self }
    }

    pub fn get_message(&self, candidate: usize) -> &[N] {
        &self.numbers[candidate * self.width..][..self.width]
    }

    pub fn get_intervals(&self, candidate: usize) -> &[Interval] {
        &self.intervals[candidate * self.width..][..self.width]
    }

    /// Returns the hull of the messages of `candidates`, or `None` if the set is empty.
    pub fn compute_hull(&self, candidates: &BitSet) -> Option<Rc<[N]>> {
        let mut cache = self.hull_cache.borrow_mut();
        if let Some(cached) = cache.get(candidates) {
            return Some(Rc::clone(cached));
        }
        let mut hull = self.get_message(candidates.minimum()?).to_vec();
        for candidate in candidates.ones() {
            hull.iter_mut()
                .zip(self.get_message(candidate))
                .for_each(|(bound, next)| *bound = bound.hull(next));
        }
        if cache.len() >= HULL_CACHE_CAPACITY {
            cache.clear();
        }
        Some(Rc::clone(cache.entry(candidates.clone()).or_insert(hull.into())))
    }
}

/// The messages that one binder receives at one root.
pub struct AggregateInputs<N> {
    pub groups: Vec<(usize, MessageBounds<N>)>,
    pub self_loops: MessageBounds<N>,
}
