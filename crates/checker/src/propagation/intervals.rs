//! Interval rules: they narrow the ranges of a class from those of its operands and its neighbours.

use std::rc::Rc;

use dhncheck_core::term::{AggregateOp, Term};
use itertools::Itertools;

use super::class::{Class, Group};
use super::network::{AffineRow, Coordinate, Network, Operation, Operator, OperatorId};
use crate::activation::enclose_activation;
use crate::exact::Exact;
use crate::range::Range;

impl Class {
    /// Applies `change` to the site at `path`, which must exist, and then the interval rules up to the root.
    pub fn update_site(
        &mut self,
        network: &Network,
        path: &[(usize, usize)],
        change: impl FnOnce(&mut Self),
    ) {
        match path.split_first() {
            Some((&(group, child), rest)) => {
                Rc::make_mut(&mut self.groups[group].children[child].1).update_site(network, rest, change);
            }
            None => change(self),
        }
        self.propagate_intervals(network);
    }

    /// Keeps only the nodes at which `coordinate` lies in `range`, and narrows an operand that this determines.
    pub fn restrict_coordinate(&mut self, network: &Network, coordinate: Coordinate, range: &Range) {
        self.intersect_range(network, coordinate, range);
        let (range, operator) = (self.get_range(coordinate).clone(), &network.operators[coordinate.0]);
        let is_formula = matches!(operator.term, Some(Term::Formula(_)));
        let (operand, operand_range) = match &operator.operation {
            Operation::Affine(rows) if let [(operand, weight)] = &rows[coordinate.1].terms[..] => {
                let shift = Range::from_point(-&rows[coordinate.1].constant);
                (*operand, range.add_range(shift).scale(&weight.reciprocal()))
            }
            Operation::Step | Operation::PiecewiseLinear(_) if is_formula && range.is_point() => {
                // The operand of a true comparison is above 0, and that of a true conjunction is 1.
                let min_true_operand =
                    if let Operation::Step = operator.operation { Exact::ZERO } else { Exact::ONE };
                let operand_range = if range.low.is_zero() {
                    Range::from_upper_bound(Exact::ZERO)
                } else {
                    Range::from_lower_bound(min_true_operand)
                };
                ((operator.operands[0], 0), operand_range)
            }
            _ => return,
        };
        self.restrict_coordinate(network, operand, &operand_range);
    }

    /// Intersects the range of `coordinate` with `range`. A truth value is then rounded inward to 0 or 1.
    pub fn intersect_range(&mut self, network: &Network, coordinate: Coordinate, range: &Range) {
        let mut intersection = self.get_range(coordinate).intersect(&range.clone().round_outward());
        if let Some(Term::Formula(_)) = network.operators[coordinate.0].term {
            intersection = intersection.and_then(|range| {
                let truth_values = [Range::ZERO, Range::from_point(Exact::ONE)];
                truth_values.iter().filter_map(|truth| range.intersect(truth)).reduce(Range::hull)
            });
        }
        match (intersection, self.ranges.get_mut(&coordinate.0)) {
            (Some(range), Some(ranges)) if ranges[coordinate.1] != range => {
                Rc::make_mut(ranges)[coordinate.1] = range
            }
            (Some(_), _) => {}
            (None, _) => self.is_empty = true,
        }
    }

    pub fn propagate_intervals(&mut self, network: &Network) {
        self.plane_cache.get_mut().clear();
        (0..self.groups.len()).for_each(|group| self.propagate_group(network, group));
        self.propagate_simplices(network);
        for id in self.ranges.keys().copied().collect_vec() {
            if self.is_empty {
                return;
            }
            for (index, range) in self.compute_output_ranges(&network.operators[id]).iter().enumerate() {
                self.intersect_range(network, (id, index), range);
            }
        }
    }

    /// The range of each output of `operator`; none for a source.
    fn compute_output_ranges(&self, operator: &Operator) -> Vec<Range> {
        let iter_operand = |index: usize| self.ranges[&operator.operands[index]].iter();
        match &operator.operation {
            Operation::Source => Vec::new(),
            Operation::Affine(rows) => rows.iter().map(|row| self.compute_row_range(row)).collect(),
            Operation::Matrix(matrix) => matrix.multiply_ranges(iter_operand(0).as_slice()),
            Operation::PiecewiseLinear(function) => {
                iter_operand(0).map(|range| function.compute_image(range)).collect()
            }
            Operation::Smooth(function) => {
                iter_operand(0).map(|range| enclose_activation(function, range)).collect()
            }
            Operation::Step => {
                let apply_step = |input: &Exact| Exact::from_integer(u8::from(input.is_positive()));
                iter_operand(0)
                    .map(|range| Range { low: apply_step(&range.low), high: apply_step(&range.high) })
                    .collect()
            }
            Operation::Product if operator.operands[0] == operator.operands[1] => {
                let square = |range: &Range| {
                    let min_magnitude = range.low.clone().max(-&range.high).max(Exact::ZERO);
                    Range::from_points(
                        [min_magnitude, range.get_magnitude()].map(|magnitude| &magnitude * &magnitude),
                    )
                };
                iter_operand(0).map(square).collect()
            }
            Operation::Product => {
                iter_operand(0).zip(iter_operand(1)).map(|(left, right)| left.mul_range(right)).collect()
            }
        }
    }

    fn compute_row_range(&self, row: &AffineRow) -> Range {
        let terms = row.terms.iter().map(|(coordinate, weight)| self.get_range(*coordinate).scale(weight));
        terms.fold(Range::from_point(row.constant.clone()), Range::add_range)
    }

    fn propagate_simplices(&mut self, network: &Network) {
        for simplex in self.simplices.clone() {
            let is_false = |&label: &OperatorId| self.get_range((label, 0)).high.is_zero();
            self.is_empty |= simplex.is_exhaustive && simplex.labels.iter().all(is_false);
            if let Some(true_label) =
                simplex.labels.iter().find(|&&label| self.get_range((label, 0)).low.is_positive())
            {
                for &label in simplex.labels.iter().filter(|&label| label != true_label) {
                    self.intersect_range(network, (label, 0), &Range::ZERO);
                }
            }
        }
    }

    fn propagate_group(&mut self, network: &Network, group_index: usize) {
        let group = &mut self.groups[group_index];
        let own_ranges = group.binders.iter().map(|(binder, _)| &self.ranges[binder][..]).collect_vec();
        // Every aggregate is zero without a match.
        if own_ranges.iter().copied().flatten().any(|range| range.intersect(&Range::ZERO).is_none()) {
            group.min_count = group.min_count.max(1);
        }
        let new_ranges = group.compute_binder_ranges(&own_ranges).unwrap_or_else(|| {
            group.max_count = Some(0);
            own_ranges.iter().map(|ranges| vec![Range::ZERO; ranges.len()]).collect()
        });
        self.is_empty |= group.max_count.is_some_and(|max_count| max_count < group.min_count);
        for ((binder, _), ranges) in group.binders.clone().into_iter().zip(new_ranges) {
            for (index, range) in ranges.iter().enumerate() {
                self.intersect_range(network, (binder, index), range);
            }
        }
    }
}

impl Group {
    /// New ranges for each binder, given their `current_ranges`; `None` if there can be no match.
    fn compute_binder_ranges(&mut self, current_ranges: &[&[Range]]) -> Option<Vec<Vec<Range>>> {
        if self.max_count.is_some_and(|max_count| max_count < self.min_count.max(1)) {
            return None;
        }
        let mut binder_ranges = Vec::new();
        for (&(_, message), current_ranges) in self.binders.iter().zip(current_ranges) {
            let compute_range = |(index, current)| self.compute_coordinate_range((message, index), current);
            binder_ranges
                .push(current_ranges.iter().enumerate().map(compute_range).collect::<Option<Vec<_>>>()?);
        }
        if self.operator == AggregateOp::Max {
            self.nonempty_ranges = binder_ranges.clone();
            if self.min_count == 0 {
                binder_ranges.iter_mut().flatten().for_each(|range| *range = range.clone().hull(Range::ZERO));
            }
        }
        Some(binder_ranges)
    }

    /// The range of the aggregate of `message`; under `Max`, given that there is a match. `None` if there is no match.
    fn compute_coordinate_range(&self, message: Coordinate, current: &Range) -> Option<Range> {
        let compute_hull = |indices| {
            self.iter_children(indices).map(|(_, child)| child.get_range(message).clone()).reduce(Range::hull)
        };
        let any = compute_hull(&self.any)?;
        let required: Vec<_> = self
            .required
            .iter()
            .map(|(count, indices)| Some((*count, compute_hull(indices)?)))
            .collect::<Option<_>>()?;
        if self.operator == AggregateOp::Max {
            let low = required.into_iter().map(|(_, range)| range.low).fold(any.low, Exact::max);
            return Range { low, high: any.high }.intersect(current);
        }
        let bound_from_below = |sign: &Exact| {
            let required =
                required.iter().map(|(count, range)| (*count, range.minimise_product(sign))).collect_vec();
            self.bound_linear_aggregate(&any.minimise_product(sign), &required)
        };
        Some(Range { low: bound_from_below(&Exact::ONE), high: -&bound_from_below(&-&Exact::ONE) })
    }
}
