//! The linear form of one node, from those of its dependencies.

use dhncheck_bounds::rules::rounding::MAX_SAFE_MAGNITUDE;
use dhncheck_core::number::Interval;
use dhncheck_core::term::AggregateOp;

use super::form::{
    FormView, LinearForm, ONE, Symbol, ZERO, accumulate, add_elementwise_product, add_matrix_product,
};
use super::linear_aggregate::add_linear_form;
use super::max_aggregate::relax_max;
use super::members::Members;
use super::operands::{NodeBounds, Operands, Relaxation};
use super::pointwise::relax_pointwise;
use crate::circuit::{LinearMap, Operation};

/// Fills in the zero `form` of a node, and stores its relaxation in `bounds`. Also returns a bound on the sum of the
/// absolute terms of one coordinate. Returns `None` if that is too large.
pub fn build_form(
    operands: &Operands,
    bounds: &mut NodeBounds,
    mut form: LinearForm,
) -> Option<(LinearForm, f64)> {
    let width = form.width;
    let mut term_magnitude = operands.bound_term_magnitudes()?;
    match &operands.node.operation {
        Operation::Constant(_) => unreachable!("a constant has no symbols"),
        Operation::Choice(_) => form.entries[1] = ONE,
        Operation::Input(_) => {
            for (index, range) in bounds.ranges.iter().enumerate() {
                form.entries[index] = Interval::point(range.low);
                form.entries[(index + 1) * width + index] = Interval::point(range.width());
            }
            term_magnitude =
                Some(2.0 * bounds.magnitude).filter(|&magnitude| magnitude < MAX_SAFE_MAGNITUDE)?;
        }
        Operation::Affine { maps, bias } => {
            form.intercepts_mut().copy_from_slice(bias);
            maps.iter()
                .enumerate()
                .for_each(|(index, map)| add_mapped_form(&mut form, map, operands.get_form(index)));
        }
        Operation::Aggregate(aggregate) if aggregate.operator != AggregateOp::Max => {
            add_linear_form(&Members::new(operands, aggregate), aggregate.operator, &mut form);
        }
        _ => {
            let relaxation = relax_node(operands, &bounds.ranges, &form.symbols);
            term_magnitude += operands.bound_relaxation_magnitudes(&relaxation)?;
            form.combine_rows(relaxation.residual.view(), <[_]>::copy_from_slice);
            for (index, slopes) in relaxation.slopes.chunks_exact(width).enumerate() {
                if slopes.iter().any(|&slope| slope != ZERO) {
                    add_elementwise_product(&mut form, slopes, operands.get_form(index));
                }
            }
            bounds.relaxation = Some(Box::new(relaxation));
        }
    }
    Some((form, term_magnitude))
}

fn add_mapped_form(form: &mut LinearForm, map: &LinearMap, source: FormView) {
    match map {
        LinearMap::Offset(offset) => form.combine_rows(source, |row, source_row| {
            row[*offset..].iter_mut().zip(source_row).for_each(|(total, &entry)| accumulate(total, entry));
        }),
        LinearMap::Select(indices) => form.combine_rows(source, |row, source_row| {
            row.iter_mut()
                .zip(indices.iter())
                .for_each(|(total, &index)| accumulate(total, source_row[index]));
        }),
        LinearMap::Matrix(matrix, _) => add_matrix_product(form, matrix, source),
    }
}

pub fn relax_node(operands: &Operands, ranges: &[Interval], symbols: &[Symbol]) -> Relaxation {
    match &operands.node.operation {
        Operation::Aggregate(aggregate) => relax_max(
            operands,
            &Members::new(operands, aggregate),
            ranges,
            LinearForm::zero(ranges.len(), symbols.to_vec()),
        ),
        _ => relax_pointwise(operands, ranges),
    }
}
