//! Elimination of smooth functions from comparisons. The result compares rationals, so that ties are decidable.

use super::{Activation, Formula, TermGraph, Vector, VectorNode};
use crate::number::{Rational, Smooth};

/// `function` applied to the coordinate `index` of `input`.
struct SmoothApplication {
    function: Smooth,
    input: Vector,
    index: usize,
}

impl TermGraph {
    /// Rewrites `scale * number + offset > 0` without the outermost smooth functions of `number`, if possible.
    pub(super) fn eliminate_smooth(
        &mut self,
        scale: &Rational,
        number: Vector,
        offset: &Rational,
    ) -> Option<Formula> {
        if scale.is_zero() {
            return None;
        }
        let threshold = -offset / scale;
        let is_greater = *scale > Rational::ZERO;
        match *self.get_vector_node(number) {
            VectorNode::Add(a, b) => self.compare_same_function([a, b], &threshold, is_greater),
            _ => self.compare_with_constant(&self.as_smooth_application(number)?, &threshold, is_greater),
        }
    }

    /// Rewrites `application > threshold`, or `<` if `is_greater` is false. For example,
    /// `sigmoid(v) > 0.5` becomes `v > 0`.
    fn compare_with_constant(
        &mut self,
        application: &SmoothApplication,
        threshold: &Rational,
        is_greater: bool,
    ) -> Option<Formula> {
        // Each function equals `value_at_zero` only at zero, and never reaches its `asymptotes`.
        let (value_at_zero, asymptotes) = match application.function {
            Smooth::Sigmoid => (Rational::ONE / Rational::from(2u8), Some([Rational::ZERO, Rational::ONE])),
            Smooth::Tanh => (Rational::ZERO, Some([Rational::NEG_ONE, Rational::ONE])),
            Smooth::Gelu => (Rational::ZERO, None),
            Smooth::Rsqrt => return None,
        };
        if *threshold == value_at_zero {
            let input = self.index_select(application.input, &[application.index]);
            let signed = if is_greater { input } else { self.negate(input) };
            return Some(self.greater_than_zero(signed));
        }
        let [low, high] = asymptotes?;
        (*threshold <= low || *threshold >= high)
            .then(|| Formula::TRUE.with_polarity(is_greater == (*threshold <= low)))
    }

    /// Rewrites `terms[0] + terms[1] > threshold`, or `<` if `is_greater` is false. For example,
    /// `sigmoid(a) - sigmoid(b) > 0` becomes `a > b`.
    fn compare_same_function(
        &mut self,
        terms: [Vector; 2],
        threshold: &Rational,
        is_greater: bool,
    ) -> Option<Formula> {
        let [(weight, a, offset), (other_weight, b, other_offset)] =
            terms.map(|term| self.decompose_affine(term));
        let (a, b) = (self.as_smooth_application(a)?, self.as_smooth_application(b)?);
        let is_same_increasing_function =
            a.function == b.function && matches!(a.function, Smooth::Sigmoid | Smooth::Tanh);
        let is_difference =
            !weight.is_zero() && weight == -other_weight && offset + other_offset == *threshold;
        (is_same_increasing_function && is_difference).then(|| {
            let [a, b] = [a, b].map(|application| self.index_select(application.input, &[application.index]));
            if is_greater == (weight > Rational::ZERO) {
                self.greater_than(a, b)
            } else {
                self.greater_than(b, a)
            }
        })
    }

    fn as_smooth_application(&self, number: Vector) -> Option<SmoothApplication> {
        let (vector, index) = match self.get_vector_node(number) {
            VectorNode::IndexSelect(vector, indices) => (*vector, indices[0]),
            _ => (number, 0),
        };
        let VectorNode::Activate(activation, input) = self.get_vector_node(vector) else { return None };
        let Activation::Smooth(function) = **activation else { return None };
        Some(SmoothApplication { function, input: *input, index })
    }
}
