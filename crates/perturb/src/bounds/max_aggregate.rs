//! Bounds on a `max` whose matches may change.
//!
//! In each coordinate the *leader* is the reference match with the largest message, and the others are its *rivals*.

use dhncheck_core::number::{Interval, Number};

use super::form::{Coefficients, LinearForm, ZERO, select_max, select_min};
use super::members::{Member, Members, Status};
use super::operands::{Operands, Relaxation};

pub fn compute_max_ranges(members: &Members, width: usize) -> Vec<Interval> {
    let mut ranges = vec![Interval::point(f64::NEG_INFINITY); width];
    for member in &members.list {
        for (range, message) in ranges.iter_mut().zip(member.ranges) {
            range.high = select_max(range.high, message.high);
            if member.status == Status::Certain {
                range.low = select_max(range.low, message.low);
            }
        }
    }
    if members.may_be_empty() {
        ranges.iter_mut().for_each(|range| *range = Interval { low: 0.0, high: select_max(range.high, 0.0) });
        for member in &members.list {
            ranges
                .iter_mut()
                .zip(member.ranges)
                .for_each(|(range, message)| range.low = select_min(range.low, message.low));
        }
    } else if members.max_changes < members.deletable_count {
        // One of the `max_changes + 1` largest deletable messages remains. An insertion sort of all coordinates at once
        // finds them.
        let mut largest = vec![f64::NEG_INFINITY; (members.max_changes + 1) * width];
        let mut lows = Vec::with_capacity(width);
        for member in members.list.iter().filter(|member| member.status == Status::Deletable) {
            lows.clear();
            lows.extend(member.ranges.iter().map(|message| message.low));
            for rank in largest.chunks_exact_mut(width) {
                for (kept, low) in rank.iter_mut().zip(&mut lows) {
                    (*kept, *low) = (select_max(*kept, *low), select_min(*kept, *low));
                }
            }
        }
        let remaining = &largest[members.max_changes * width..];
        ranges.iter_mut().zip(remaining).for_each(|(range, &low)| range.low = select_max(range.low, low));
    }
    ranges
}

/// Relaxes a `max` with these `ranges`. `residual` is zero, and has the node's symbols.
pub fn relax_max(
    operands: &Operands,
    members: &Members,
    ranges: &[Interval],
    residual: LinearForm,
) -> Relaxation {
    let width = ranges.len();
    let mut builder = RelaxationBuilder {
        members,
        width,
        has_symbols: operands.has_symbols,
        charges_choices: operands.has_symbols && !operands.node.is_noisy,
        relaxation: Relaxation { slopes: vec![ZERO; operands.node.operands.len() * width], residual },
        effects: vec![ZERO; members.list.len() * width],
        push_scales: vec![ZERO; members.list.len() * width],
        contenders: Vec::new(),
    };
    for (coordinate, &range) in ranges.iter().enumerate() {
        builder.relax_coordinate(coordinate, range);
    }
    builder.finish()
}

struct RelaxationBuilder<'a> {
    members: &'a Members<'a>,
    width: usize,
    has_symbols: bool,
    /// Whether the excess of a rival over the leader is charged to the choices that cause it.
    charges_choices: bool,
    relaxation: Relaxation,
    /// For each member and coordinate, the coefficient of the indicator that the member is changed.
    effects: Vec<Coefficients>,
    /// For each member and coordinate, the scale of its upward pushes as a rival in `high`, and of its downward pushes
    /// as the leader in `low`.
    push_scales: Vec<Coefficients>,
    /// The lower bound and the index of each rival that may take over if the leader is deleted.
    contenders: Vec<(f64, usize)>,
}

impl RelaxationBuilder<'_> {
    /// The message of `member` if no further choice is made, or under noise its centre.
    fn get_reference(&self, member: &Member, coordinate: usize) -> f64 {
        let range = if self.charges_choices {
            member.form.intercepts()[coordinate]
        } else {
            member.ranges[coordinate]
        };
        (range.low + range.high) / 2.0
    }

    fn relax_coordinate(&mut self, coordinate: usize, range: Interval) {
        let list = &self.members.list;
        let mut leader = None;
        let mut leader_reference = f64::NEG_INFINITY;
        for (index, member) in list.iter().enumerate().filter(|(_, member)| member.is_in_reference()) {
            let reference = self.get_reference(member, coordinate);
            if reference > leader_reference
                || reference == leader_reference && member.status == Status::Certain
            {
                (leader, leader_reference) = (Some(index), reference);
            }
        }
        let is_constant = self.charges_choices && range.low == range.high;
        match leader {
            Some(leader) if !is_constant => {
                let lower = self.bound_from_below(leader, coordinate, range);
                let upper = match self.charges_choices {
                    true => self.bound_from_above_by_choices(leader, coordinate),
                    false => self.bound_from_above_by_chord(leader, coordinate, range),
                };
                self.relaxation.slopes[list[leader].index * self.width + coordinate] =
                    Interval { low: lower.0, high: upper.0 };
                self.relaxation.residual.intercepts_mut()[coordinate] =
                    Interval { low: lower.1, high: upper.1 };
            }
            None if self.charges_choices && !is_constant => {
                for (index, member) in list.iter().enumerate() {
                    let message = member.ranges[coordinate];
                    self.effects[index * self.width + coordinate] =
                        Interval { low: message.low.min(0.0), high: message.high.max(0.0) };
                }
            }
            _ => self.relaxation.residual.intercepts_mut()[coordinate] = range,
        }
    }

    /// Returns the slope in the leader and the intercept. The band between two consecutive contenders is lost only if
    /// the leader and all contenders above the band are deleted, so each of them is charged an equal share of it.
    fn bound_from_below(&mut self, leader: usize, coordinate: usize, range: Interval) -> (f64, f64) {
        let list = &self.members.list;
        let is_deletable = list[leader].status == Status::Deletable;
        if range.low > self.get_reference(&list[leader], coordinate) || is_deletable && !self.has_symbols {
            return (0.0, range.low);
        }
        if is_deletable {
            self.contenders.clear();
            for (index, member) in list.iter().enumerate() {
                if member.ranges[coordinate].low > range.low
                    && index != leader
                    && member.status == Status::Deletable
                {
                    self.contenders.push((member.ranges[coordinate].low, index));
                }
            }
            self.contenders.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
            let (mut floor, mut loss) = (range.low, 0.0);
            for (rank, &(low, index)) in self.contenders.iter().enumerate().rev() {
                loss += (low - floor) / (rank + 2) as f64;
                self.effects[index * self.width + coordinate].low = -loss;
                floor = low;
            }
            self.effects[leader * self.width + coordinate].low =
                floor - list[leader].ranges[coordinate].high - loss;
        }
        (1.0, 0.0)
    }

    /// The largest value that the `max` may take without the leader.
    fn bound_rivals(&self, leader: usize, coordinate: usize) -> f64 {
        let rivals = self.members.list.iter().enumerate().filter(|&(index, _)| index != leader);
        let empty_value = if self.members.may_be_empty() { 0.0 } else { f64::NEG_INFINITY };
        rivals.fold(empty_value, |largest, (_, rival)| select_max(largest, rival.ranges[coordinate].high))
    }

    fn bound_from_above_by_chord(&self, leader: usize, coordinate: usize, range: Interval) -> (f64, f64) {
        let message = self.members.list[leader].ranges[coordinate];
        let rival_high = self.bound_rivals(leader, coordinate);
        if rival_high <= message.low && range.high >= message.to_approximate_f64() {
            (1.0, 0.0)
        } else if message.low < rival_high
            && rival_high < message.high
            && 2.0 * range.high > message.high + rival_high
        {
            let slope = (message.high - rival_high) / message.width();
            (slope, rival_high - slope * message.low)
        } else {
            (0.0, range.high)
        }
    }

    /// The `max` is the leader plus the largest excess of a rival, which is bounded like a ReLU.
    fn bound_from_above_by_choices(&mut self, leader: usize, coordinate: usize) -> (f64, f64) {
        let list = &self.members.list;
        let leader_low = list[leader].ranges[coordinate].low;
        let (mut intercept, mut max_scale) = (0.0f64, 0.0f64);
        for (index, rival) in list.iter().enumerate() {
            let max_excess = rival.ranges[coordinate].high - leader_low;
            if max_excess <= 0.0 || index == leader {
                continue;
            }
            if rival.is_in_reference() {
                let gap =
                    list[leader].form.intercepts()[coordinate].low - rival.form.intercepts()[coordinate].high;
                let scale = max_excess / (max_excess + gap.max(0.0));
                self.push_scales[index * self.width + coordinate].high = scale;
                (intercept, max_scale) = (intercept.max(-gap), max_scale.max(scale));
            } else {
                self.effects[index * self.width + coordinate].high = max_excess;
            }
        }
        self.push_scales[leader * self.width + coordinate].low = max_scale;
        if list[leader].status == Status::Deletable {
            let drop = self.bound_rivals(leader, coordinate) - leader_low;
            let rise_to_zero = if self.members.may_be_empty() { (-leader_low).max(0.0) } else { 0.0 };
            self.effects[leader * self.width + coordinate].high =
                if drop.is_finite() && drop <= 0.0 { drop } else { rise_to_zero };
        }
        (1.0, intercept)
    }

    fn finish(mut self) -> Relaxation {
        let residual = &mut self.relaxation.residual;
        let scaled_members = || self.members.list.iter().zip(self.push_scales.chunks_exact(self.width));
        // Only one rival can be the largest, so the pushes of rivals are not added up.
        for (member, scales) in
            scaled_members().filter(|(_, scales)| scales.iter().any(|scale| scale.high > 0.0))
        {
            for (row, (_, pushes)) in
                residual.select_symbol_rows(member.form.symbols).zip(member.form.iter_symbol_rows())
            {
                for ((excess, push), scale) in row.iter_mut().zip(pushes).zip(scales) {
                    excess.high = select_max(excess.high, scale.high * push.high);
                }
            }
        }
        for (member, scales) in
            scaled_members().filter(|(_, scales)| scales.iter().any(|scale| scale.low > 0.0))
        {
            for (row, (_, pushes)) in
                residual.select_symbol_rows(member.form.symbols).zip(member.form.iter_symbol_rows())
            {
                for ((excess, push), scale) in row.iter_mut().zip(pushes).zip(scales) {
                    excess.high += scale.low * select_max(-push.low, 0.0);
                }
            }
        }
        for (member, effects) in self.members.list.iter().zip(self.effects.chunks_exact(self.width)) {
            if member.status != Status::Certain {
                member.add_change_effects(residual, effects);
            }
        }
        self.relaxation
    }
}
