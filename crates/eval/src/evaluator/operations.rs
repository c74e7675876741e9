//! Vector operations at one element, generic over the number type.

use std::rc::Rc;

use dhncheck_core::number::Number;
use dhncheck_core::term::{Vector, VectorNode};

/// Computes `node` from its operands. The caller must handle indicators, features and aggregates, which read the
/// database.
pub fn compute_vector_node<N: Number, E>(
    node: &VectorNode,
    precision_bits: usize,
    mut evaluate_operand: impl FnMut(Vector) -> Result<Rc<[N]>, E>,
) -> Result<Rc<[N]>, E> {
    Ok(match node {
        VectorNode::Constant(tensor) => {
            (0..tensor.column_count()).map(|index| N::from_tensor_entry(tensor, index)).collect()
        }
        VectorNode::Concat(parts) => {
            let mut coordinates = Vec::with_capacity(64);
            for &part in parts.iter() {
                coordinates.extend_from_slice(&evaluate_operand(part)?);
            }
            coordinates.into()
        }
        VectorNode::IndexSelect(vector, indices) => {
            let vector = evaluate_operand(*vector)?;
            indices.iter().map(|&index| vector[index].clone()).collect()
        }
        VectorNode::Linear(matrix, vector) => {
            N::multiply_matrix_vector(matrix, &evaluate_operand(*vector)?).into()
        }
        VectorNode::Add(a, b) => evaluate_operand(*a)?
            .iter()
            .zip(evaluate_operand(*b)?.iter())
            .map(|(a, b)| a.add_number(b))
            .collect(),
        VectorNode::Multiply(a, b) if a == b => evaluate_operand(*a)?.iter().map(N::squared).collect(),
        VectorNode::Multiply(a, b) => evaluate_operand(*a)?
            .iter()
            .zip(evaluate_operand(*b)?.iter())
            .map(|(a, b)| a.mul_number(b))
            .collect(),
        VectorNode::Activate(activation, vector) => {
            let mut result: Rc<[N]> = evaluate_operand(*vector)?.iter().cloned().collect();
            activation.apply_in_place(Rc::make_mut(&mut result), precision_bits);
            result
        }
        VectorNode::LayerNorm(vector, epsilon) => {
            let mut vector = evaluate_operand(*vector)?.to_vec();
            layer_norm(&mut vector, &N::from_constant(epsilon), precision_bits);
            vector.into()
        }
        VectorNode::Indicator(_) | VectorNode::Feature(_) | VectorNode::Aggregate(_) => {
            unreachable!("the caller computes indicators, features and aggregates")
        }
    })
}

/// Normalises `vector` in place, and returns the scale factor `1 / sqrt(variance + epsilon)`.
#[inline]
pub fn layer_norm<N: Number>(vector: &mut [N], epsilon: &N, precision_bits: usize) -> N {
    let width = vector.len() as u64;
    let shift = vector.iter().fold(N::from_u64(0), |sum, x| sum.add_number(x)).div_integer(width).negated();
    vector.iter_mut().for_each(|x| *x = x.add_number(&shift));
    let variance =
        vector.iter().fold(N::from_u64(0), |sum, x| sum.add_number(&x.squared())).div_integer(width);
    let scale = variance.add_number(epsilon).rsqrt(precision_bits);
    vector.iter_mut().for_each(|x| *x = x.mul_number(&scale));
    scale
}
