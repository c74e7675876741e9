//! The operations of a program, with the interval rule and the relaxation of each.

use std::sync::Arc;

use dhncheck_core::number::{Interval, Number};
use dhncheck_core::term::Activation;

use super::affine::Affine;
use crate::rules::{Relaxation, activation, layer_norm, product};

/// How a step computes its coordinates. Each `usize` is the first coordinate of an operand as wide as the step.
#[derive(Clone, Debug)]
pub enum Operation {
    Affine(Affine),
    Activation(Arc<Activation>, usize),
    /// 1 where the operand is above zero, and 0 elsewhere.
    Positive(usize),
    Product(usize, usize),
    /// The identity on the output of a `layer_norm`, which lies in a Euclidean ball.
    Ball(usize),
}

impl Operation {
    /// The range of one of the `width` outputs of an operation that is not affine, from the ranges of its operands.
    pub fn compute_range(&self, [left, right]: [Interval; 2], width: usize) -> Interval {
        match self {
            Self::Affine(_) => unreachable!("an affine map has no elementwise rule"),
            Self::Activation(function, _) => function.apply(&left),
            Self::Positive(_) => activation::compute_step_range(left),
            Self::Product(left_start, right_start) if left_start == right_start => left.squared(),
            Self::Product(..) => left.mul_number(&right),
            Self::Ball(_) => left.intersect(layer_norm::compute_coordinate_range(width)),
        }
    }

    /// The relaxation of one output, from the ranges of its operands and its own. A pass handles `Affine` and `Ball`
    /// without one.
    pub fn compute_relaxation(&self, operand_ranges: [Interval; 2], output_range: Interval) -> Relaxation {
        match self {
            Self::Activation(function, _) => activation::relax_activation(function, operand_ranges[0]),
            Self::Positive(_) => activation::relax_step(operand_ranges[0], output_range),
            Self::Product(..) => product::relax_product(operand_ranges),
            Self::Ball(_) | Self::Affine(_) => Relaxation::default(),
        }
    }
}
