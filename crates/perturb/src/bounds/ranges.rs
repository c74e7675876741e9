//! The interval rules of the operations other than aggregates.

use dhncheck_bounds::rules::activation::compute_step_range;
use dhncheck_core::number::{INITIAL_PRECISION_BITS, Interval, Number};

use crate::circuit::{LinearMap, NodeId, Operation};

/// Adds the image of `ranges` under `map` to `totals`.
pub fn add_mapped_ranges(map: &LinearMap, ranges: &[Interval], totals: &mut [Interval]) {
    let add_range = |(total, range): (&mut Interval, &Interval)| *total = total.add_number(range);
    match map {
        LinearMap::Offset(offset) => totals[*offset..].iter_mut().zip(ranges).for_each(add_range),
        LinearMap::Select(indices) => {
            totals.iter_mut().zip(indices.iter().map(|&index| &ranges[index])).for_each(add_range);
        }
        LinearMap::Matrix(matrix, _) => {
            totals.iter_mut().zip(&Interval::multiply_matrix_vector(matrix, ranges)).for_each(add_range);
        }
    }
}

/// The ranges of a product, an activation or a comparison.
pub fn compute_pointwise_ranges<'a>(
    operation: &Operation,
    operands: &[NodeId],
    get_ranges: impl Fn(NodeId) -> &'a [Interval],
) -> Vec<Interval> {
    let first = get_ranges(operands[0]);
    match operation {
        Operation::Product if operands[0] == operands[1] => first.iter().map(Interval::squared).collect(),
        Operation::Product => {
            first.iter().zip(get_ranges(operands[1])).map(|(left, right)| left.mul_number(right)).collect()
        }
        Operation::Activation(activation) => {
            let mut ranges = first.to_vec();
            activation.apply_in_place(&mut ranges, INITIAL_PRECISION_BITS);
            ranges
        }
        Operation::Positive => vec![compute_step_range(first[0])],
        _ => unreachable!("the operation is not pointwise"),
    }
}

/// The range of a truth value that may be unknown.
pub fn convert_truth_to_range(truth: Option<bool>) -> Interval {
    truth.map_or(Interval { low: 0.0, high: 1.0 }, |is_true| Interval::point(is_true.into()))
}
