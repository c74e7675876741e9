//! Bounds on sums and means whose matches may change.
//!
//! The aggregate is its value over the reference matches, which is linear in their messages, plus an effect of each
//! changed match. A linear function of the aggregate is the same aggregate of that function, so one rule for numbers
//! serves each coordinate in the forward pass, and a whole row of coefficients in the backward pass.

use dhncheck_bounds::rules::rounding::MAX_SAFE_MAGNITUDE;
use dhncheck_core::number::{Enclosure, Interval, Number};
use dhncheck_core::term::AggregateOp;

use super::form::{LinearForm, ZERO, accumulate, add_elementwise_product, compute_max_magnitude};
use super::members::{Member, Members, Status};
use super::operands::compute_slack;

/// Sums of fewer than a million multiples of 1 / `EXACT_SCALE` below `EXACT_SCALE` are exact in `f64`.
const EXACT_SCALE: f64 = 65_536.0;
const MAX_EXACT_TERM_COUNT: usize = 100_000;

/// The upper bound of a sum or a mean of numbers. The lower bound is that of the negated numbers.
pub struct ScalarRule<'a> {
    members: &'a Members<'a>,
    is_mean: bool,
    /// For each member, a bound on how much its change raises the sum, or the mean times the new count.
    deviations: Vec<f64>,
    /// The deviations of the members that are not certain, in descending order.
    sorted_deviations: Vec<f64>,
    /// The range of the aggregate over the reference matches.
    reference: Interval,
}

impl<'a> ScalarRule<'a> {
    pub fn new(members: &'a Members, operator: AggregateOp) -> Self {
        let is_mean = operator == AggregateOp::Mean;
        Self { members, is_mean, deviations: Vec::new(), sorted_deviations: Vec::new(), reference: ZERO }
    }

    /// The slope of the aggregate in the message of `member`.
    pub fn get_slope(&self, member: &Member) -> f64 {
        match (member.is_in_reference(), self.is_mean) {
            (false, _) => 0.0,
            (true, false) => 1.0,
            (true, true) => member.multiplicity as f64 / self.members.reference_count as f64,
        }
    }

    /// Sets the range of each member's number, by its index in the list.
    #[inline]
    pub fn set_numbers(&mut self, get_number: impl Fn(usize) -> Interval) {
        let members = &self.members.list;
        self.reference = ZERO;
        for (index, member) in members.iter().enumerate().filter(|(_, member)| member.is_in_reference()) {
            let (number, slope) = (get_number(index), self.get_slope(member));
            accumulate(&mut self.reference, Interval { low: slope * number.low, high: slope * number.high });
        }
        self.deviations.clear();
        self.sorted_deviations.clear();
        for (index, member) in members.iter().enumerate() {
            let number = get_number(index);
            let deviation = match (member.status, self.is_mean) {
                (Status::Certain, _) => 0.0,
                (Status::Deletable, false) => -number.low,
                (Status::Insertable, false) => number.high,
                // The reference includes this number, which cannot be at both its ends.
                (Status::Deletable, true) => {
                    self.reference.high - self.get_slope(member) * number.width() - number.low
                }
                (Status::Insertable, true) => number.high - self.reference.low,
            };
            self.deviations.push(deviation);
            if self.is_mean && member.status != Status::Certain {
                self.sorted_deviations.push(deviation);
            }
        }
        self.sorted_deviations.sort_unstable_by(|a, b| b.total_cmp(a));
    }

    /// The smallest and the largest non-zero count after `change_count` changes. `None` if they delete every match.
    fn get_count_range(&self, change_count: usize) -> Option<[f64; 2]> {
        let Members { reference_count, deletable_count, insertable_count, .. } = *self.members;
        let deletion_counts =
            [change_count.min(deletable_count), change_count.saturating_sub(insertable_count)];
        let [min_count, max_count] = deletion_counts
            .map(|deletion_count| (reference_count + change_count as u64 - 2 * deletion_count as u64) as f64);
        (max_count > 0.0).then_some([min_count.max(1.0), max_count])
    }

    /// For each possible number of changes to a mean that leave a match: that number, the range of the count, and the
    /// range of the sum of the changed deviations.
    fn iter_change_counts(&self) -> impl Iterator<Item = (usize, [f64; 2], [f64; 2])> {
        let extremes =
            self.sorted_deviations.iter().rev().zip(&self.sorted_deviations).take(self.members.max_changes);
        let partial_sums = extremes.scan([0.0; 2], |sums, (smallest, largest)| {
            *sums = [sums[0] + smallest, sums[1] + largest];
            Some(*sums)
        });
        (1..).zip(partial_sums).filter_map(|(change_count, sums)| {
            Some((change_count, self.get_count_range(change_count)?, sums))
        })
    }

    /// An upper bound on the aggregate, rounded to nearest.
    fn bound_aggregate(&mut self) -> f64 {
        if !self.is_mean {
            self.deviations.retain(|&deviation| deviation > 0.0);
            if self.members.max_changes < self.deviations.len() {
                self.deviations.select_nth_unstable_by(self.members.max_changes, |a, b| b.total_cmp(a));
                self.deviations.truncate(self.members.max_changes);
            }
            return self.reference.high + self.deviations.iter().sum::<f64>();
        }
        let effects =
            self.iter_change_counts().flat_map(|(_, counts, [_, sum])| counts.map(|count| sum / count));
        let bound = self.reference.high + effects.fold(0.0, f64::max);
        if self.members.may_be_empty() { bound.max(0.0) } else { bound }
    }

    /// Iterates over the members' effects. The aggregate exceeds its reference by at most those of the changed members.
    pub fn iter_effects(&self) -> impl Iterator<Item = f64> {
        let (scale, shift) = if self.is_mean { self.linearise_mean() } else { (1.0, 0.0) };
        self.deviations.iter().map(move |deviation| scale * deviation + shift)
    }

    /// Fixes the divisor of the mean at a typical count, and spreads the error of that evenly over the changes.
    fn linearise_mean(&self) -> (f64, f64) {
        let typical_counts = self.get_count_range(self.members.max_changes.div_ceil(2)).unwrap_or([1.0; 2]);
        let scale = 2.0 / (typical_counts[0] + typical_counts[1]);
        let mut shift = f64::NEG_INFINITY;
        for (change_count, counts, sums) in self.iter_change_counts() {
            for (count, sum) in itertools::iproduct!(counts, sums) {
                shift = shift.max(sum * (1.0 / count - scale) / change_count as f64);
            }
        }
        let deletable_count = self.members.deletable_count;
        if self.members.may_be_empty() && deletable_count > 0 {
            let deviations = self.members.list.iter().zip(&self.deviations);
            let total: f64 = deviations
                .filter(|(member, _)| member.is_in_reference())
                .map(|(_, deviation)| deviation)
                .sum();
            shift = shift.max((-self.reference.low - scale * total) / deletable_count as f64);
        }
        (scale, if shift == f64::NEG_INFINITY { 0.0 } else { shift })
    }
}

/// The ranges of a sum or a mean. Sums of small dyadic numbers, such as counts, are exact.
pub fn compute_linear_ranges(members: &Members, operator: AggregateOp, width: usize) -> Vec<Interval> {
    let member_count = members.list.len();
    let magnitude =
        members.list.iter().map(|member| compute_max_magnitude(member.ranges)).fold(0.0, f64::max);
    if magnitude >= MAX_SAFE_MAGNITUDE {
        return vec![Interval::UNBOUNDED; width];
    }
    if member_count == 0 {
        return vec![ZERO; width];
    }
    let mut rule = ScalarRule::new(members, operator);
    let mut ranges = vec![ZERO; width];
    if members.max_changes == 0 {
        for member in &members.list {
            let slope = rule.get_slope(member);
            for (total, range) in ranges.iter_mut().zip(member.ranges) {
                accumulate(total, Interval { low: slope * range.low, high: slope * range.high });
            }
        }
    } else {
        for (coordinate, range) in ranges.iter_mut().enumerate() {
            // The aggregate is monotone in each message.
            rule.set_numbers(|index| Interval::point(members.list[index].ranges[coordinate].high));
            range.high = rule.bound_aggregate();
            rule.set_numbers(|index| Interval::point(-members.list[index].ranges[coordinate].low));
            range.low = -rule.bound_aggregate();
        }
    }
    let is_small_dyadic = |number: f64| number.abs() < EXACT_SCALE && (number * EXACT_SCALE).fract() == 0.0;
    let mut endpoints =
        members.list.iter().flat_map(|member| member.ranges).flat_map(|range| [range.low, range.high]);
    if operator == AggregateOp::Sum && member_count < MAX_EXACT_TERM_COUNT && endpoints.all(is_small_dyadic) {
        return ranges;
    }
    let slack = compute_slack(8 * member_count, 4.0 * magnitude * member_count as f64);
    ranges.iter_mut().for_each(|range| accumulate(range, Interval { low: -slack, high: slack }));
    if operator == AggregateOp::Mean {
        let mut hulls =
            if members.may_be_empty() { vec![ZERO; width] } else { members.list[0].ranges.to_vec() };
        for member in &members.list {
            hulls.iter_mut().zip(member.ranges).for_each(|(hull, range)| *hull = hull.hull(range));
        }
        ranges.iter_mut().zip(hulls).for_each(|(range, hull)| *range = range.intersect(hull));
    }
    ranges
}

/// Adds the linear bounds of a sum or a mean to `form`.
pub fn add_linear_form(members: &Members, operator: AggregateOp, form: &mut LinearForm) {
    let width = form.width;
    let mut rule = ScalarRule::new(members, operator);
    for member in members.list.iter().filter(|member| member.is_in_reference()) {
        add_elementwise_product(form, &vec![Interval::point(rule.get_slope(member)); width], member.form);
    }
    if members.max_changes == 0 {
        return;
    }
    let mut effects = vec![ZERO; members.list.len() * width];
    for coordinate in 0..width {
        rule.set_numbers(|index| members.list[index].ranges[coordinate]);
        rule.iter_effects()
            .enumerate()
            .for_each(|(index, effect)| effects[index * width + coordinate].high = effect);
        rule.set_numbers(|index| members.list[index].ranges[coordinate].negated());
        rule.iter_effects()
            .enumerate()
            .for_each(|(index, effect)| effects[index * width + coordinate].low = -effect);
    }
    for (member, effects) in members.list.iter().zip(effects.chunks_exact(width)) {
        if member.status != Status::Certain {
            member.add_change_effects(form, effects);
        }
    }
}
