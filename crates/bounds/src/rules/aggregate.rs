//! Bounds on an aggregate, from bounds on the message of one match.
//!
//! A linear function of a sum or a mean is the same aggregate of that function at each match. So one rule for numbers
//! serves both intervals and linear bounds.

use dhncheck_core::number::{Enclosure, Interval, Number};
use dhncheck_core::term::AggregateOp;

/// Bounds on the number of matches at one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatchCount {
    pub min: u64,
    pub max: Option<u64>,
}

impl MatchCount {
    pub const ZERO: Self = Self { min: 0, max: Some(0) };
    pub const ONE: Self = Self { min: 1, max: Some(1) };

    pub fn at_most(max: Option<u64>) -> Self {
        Self { min: 0, max }
    }

    pub fn is_contradictory(self) -> bool {
        self.max.is_some_and(|max| max < self.min)
    }
}

/// A lower bound on an aggregate, with its partial derivatives with respect to the message bounds.
#[derive(Clone, Copy, Debug, Default)]
pub struct AggregateBound {
    pub value: f64,
    pub any_weight: f64,
    pub required_weight: f64,
}

/// A lower bound on a sum or a mean of numbers.
///
/// Each number is at least `any`. If `required` is `(n, bound)`, then `n <= count.min`, and `n` different numbers are
/// at least `bound`. The bounds may be negative infinity.
pub fn bound_linear_aggregate(
    operator: AggregateOp,
    count: MatchCount,
    any: f64,
    required: Option<(u64, f64)>,
) -> AggregateBound {
    if count.max == Some(0) {
        return AggregateBound::default();
    }
    let (required_count, required) = required.filter(|&(_, bound)| bound > any).unwrap_or((0, any));
    let to_range = |low: f64| Interval { low, high: low.max(f64::MIN) };
    let other_count = Interval {
        low: Interval::from_u64(count.min - required_count).low,
        high: count.max.map_or(f64::INFINITY, |max| Interval::from_u64(max - required_count).high),
    };
    let (any_weight, required_weight) = match (operator, count.max) {
        (AggregateOp::Sum, _) => (other_count, Interval::from_u64(required_count)),
        _ if count.min == 0 && any >= 0.0 => return AggregateBound::default(),
        // The required matches have their smallest weight at the largest count.
        (_, Some(max)) => (
            Interval::from_u64(max - required_count).div_integer(max),
            Interval::from_u64(required_count).div_integer(max),
        ),
        (_, None) => (Interval::point(1.0), Interval::point(0.0)),
    };
    AggregateBound {
        value: to_range(any)
            .mul_number(&any_weight)
            .add_number(&to_range(required).mul_number(&required_weight))
            .low,
        any_weight: if any >= 0.0 { any_weight.low } else { any_weight.high },
        required_weight: required_weight.low,
    }
}

/// The range of one coordinate of an aggregate.
///
/// Each match's message lies in `any`. For each `(n, range)` in `required`, `n <= count.min` different matches have
/// theirs in `range`. Under `max`, a requirement may also be conditional on there being a match.
pub fn compute_aggregate_range(
    operator: AggregateOp,
    count: MatchCount,
    any: Interval,
    required: &[(u64, Interval)],
) -> Interval {
    if count.max == Some(0) {
        return Interval::point(0.0);
    }
    if operator == AggregateOp::Max {
        let range = compute_nonempty_max_range(any, required);
        return if count.min == 0 { range.hull(&Interval::point(0.0)) } else { range };
    }
    let compute_lower_bound = |get_endpoint: fn(&Interval) -> f64| {
        let options = required.iter().map(|(count, range)| Some((*count, get_endpoint(range)))).chain([None]);
        options
            .map(|option| bound_linear_aggregate(operator, count, get_endpoint(&any), option).value)
            .fold(f64::NEG_INFINITY, f64::max)
    };
    Interval { low: compute_lower_bound(|range| range.low), high: -compute_lower_bound(|range| -range.high) }
}

/// The range of one coordinate of a `max` that has a match.
pub fn compute_nonempty_max_range(any: Interval, required: &[(u64, Interval)]) -> Interval {
    Interval { low: required.iter().map(|(_, range)| range.low).fold(any.low, f64::max), high: any.high }
}

/// The range of an aggregate in `range` after adding up to `max_count` matches whose messages lie in `message`.
pub fn extend_aggregate_range(
    operator: AggregateOp,
    range: Interval,
    message: Interval,
    max_count: Option<u64>,
) -> Interval {
    let addition = compute_aggregate_range(operator, MatchCount::at_most(max_count), message, &[]);
    if operator == AggregateOp::Sum { range.add_number(&addition) } else { range.hull(&addition) }
}
