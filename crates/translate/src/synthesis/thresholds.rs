//! Thresholds on the count or the ratio of a binder's matches that satisfy its guards.

use dhncheck_core::number::Rational;
use dhncheck_core::term::{AggregateOp, Formula, Pattern, TermGraph};
use itertools::Itertools;

use super::samples::PatternMatches;
use crate::language::LogicFragment;

const MAX_COUNT_THRESHOLD: u32 = 16;
const MAX_DENOMINATOR: u32 = 8;

#[derive(Clone, Copy)]
pub enum Threshold {
    /// At least this many matches satisfy the guards.
    CountAtLeast(u32),
    /// The ratio of satisfying matches is greater than this (numerator, denominator) fraction.
    RatioAbove(u32, u32),
    /// The ratio of satisfying matches is at least this non-zero (numerator, denominator) fraction.
    RatioAtLeast(u32, u32),
}

impl Threshold {
    /// Returns the thresholds that `language` allows and that the samples of `shape` can distinguish, simplest first.
    pub fn enumerate(shape: &PatternMatches, language: LogicFragment) -> Vec<Self> {
        let max_match_count = shape.match_counts.iter().copied().max().unwrap_or(0);
        let max_count = if language.allows_count(&shape.pattern) {
            max_match_count.clamp(1, MAX_COUNT_THRESHOLD)
        } else {
            1
        };
        let mut thresholds = (1..=max_count).map(Self::CountAtLeast).collect_vec();
        if language.allows_ratios {
            let fractions =
                (1..=max_match_count.min(MAX_DENOMINATOR)).flat_map(|q| (0..=q).map(move |p| (p, q)));
            let mut fractions = fractions.sorted_by(|a, b| (a.0 * b.1).cmp(&(b.0 * a.1))).collect_vec();
            fractions.dedup_by(|a, b| a.0 * b.1 == b.0 * a.1);
            // For adjacent fractions, `> low` and `>= high` are equivalent; the smaller denominator is used.
            let choose_threshold = |(low, high): ((u32, u32), (u32, u32))| match low.1 <= high.1 {
                true => (low.1, Self::RatioAbove(low.0, low.1)),
                false => (high.1, Self::RatioAtLeast(high.0, high.1)),
            };
            thresholds.extend(
                fractions
                    .into_iter()
                    .tuple_windows()
                    .map(choose_threshold)
                    .sorted_by_key(|&(denominator, _)| denominator)
                    .map(|(_, threshold)| threshold),
            );
        }
        thresholds
    }

    pub fn is_met(self, satisfying_count: u32, total_count: u32) -> bool {
        match self {
            Self::CountAtLeast(min_count) => satisfying_count >= min_count,
            Self::RatioAbove(numerator, denominator) => {
                satisfying_count * denominator > numerator * total_count
            }
            Self::RatioAtLeast(numerator, denominator) => {
                total_count > 0 && satisfying_count * denominator >= numerator * total_count
            }
        }
    }

    /// Builds the binder over `pattern`. `guards` has one formula per bound variable.
    pub fn build_formula(self, graph: &mut TermGraph, mut pattern: Pattern, guards: &[Formula]) -> Formula {
        for (variable, &guard) in (1..).zip(guards) {
            match self {
                Self::CountAtLeast(_) => graph.attach_to_variable(&mut pattern, variable, guard, None),
                _ => pattern.factors[variable] = Some(graph.indicator(guard)),
            }
        }
        match self {
            Self::CountAtLeast(min_count) => {
                let count = graph.count(&[pattern]);
                graph.at_least(count, min_count.into())
            }
            Self::RatioAbove(numerator, denominator) | Self::RatioAtLeast(numerator, denominator) => {
                let ratio = graph.aggregate(AggregateOp::Mean, 1, vec![pattern]);
                let threshold =
                    graph.constant_scalar(Rational::from(numerator) / Rational::from(denominator));
                if matches!(self, Self::RatioAbove(..)) {
                    graph.greater_than(ratio, threshold)
                } else {
                    !graph.greater_than(threshold, ratio)
                }
            }
        }
    }
}
