//! Activations and `layer_norm`. Their SQL repeats the argument, so callers materialise it first.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use dhncheck_core::number::{Constant, Rational, Smooth};
use dhncheck_core::term::Activation;
use itertools::Itertools;

use super::expression::Expression;
use super::numbers::{Fraction, SqlNumber, collect_expressions_mut, format_float_literal};
use super::writer::SqlWriter;

/// The input of `sigmoid` is clamped to this magnitude, since some engines raise an error when `exp` overflows. The
/// output changes by less than 1e-86.
const SIGMOID_INPUT_LIMIT: f64 = 200.0;

impl SqlWriter {
    pub(super) fn translate_activation(&self, activation: &Activation, x: &SqlNumber) -> SqlNumber {
        let scale_by =
            |scale: Rational, number: &SqlNumber| self.build_product(&SqlNumber::Constant(scale), number);
        match (activation, x) {
            (Activation::Leaky(slope), _) if slope.rational().is_zero() => self.translate_relu(x),
            (Activation::Leaky(slope), SqlNumber::Float(x)) => {
                let slope = self.round_constant(slope.rational());
                SqlNumber::Float(Expression::from_operands(
                    format!("CASE WHEN {x} > 0 THEN {x} ELSE {slope} * {x} END"),
                    [x],
                ))
            }
            (Activation::Leaky(slope), _) => {
                let slope = slope.rational();
                self.build_sum([
                    scale_by(slope.clone(), x),
                    scale_by(Rational::ONE - slope, &self.translate_relu(x)),
                ])
            }
            (Activation::Clamp(low, high), SqlNumber::Float(x)) => {
                let clamped_below = self.build_max_or_min(true, x, &self.round_constant(low.rational()));
                SqlNumber::Float(self.build_max_or_min(
                    false,
                    &clamped_below,
                    &self.round_constant(high.rational()),
                ))
            }
            (Activation::Clamp(low, high), _) => {
                let relu_above = |bound: &Constant| {
                    self.translate_relu(&self.build_sum([x.clone(), SqlNumber::Constant(-bound.rational())]))
                };
                let lower_bound = SqlNumber::Constant(low.rational().clone());
                self.build_sum([lower_bound, relu_above(low), scale_by(Rational::NEG_ONE, &relu_above(high))])
            }
            (Activation::Smooth(function), _) => {
                let x = self.flush_to_zero(self.convert_to_float(x));
                SqlNumber::Float(Expression::from_operands(
                    self.format_smooth_activation(*function, &x),
                    [&x],
                ))
            }
        }
    }

    fn translate_relu(&self, x: &SqlNumber) -> SqlNumber {
        match x {
            SqlNumber::Constant(x) => SqlNumber::Constant(x.clone().max(Rational::ZERO)),
            SqlNumber::Float(x) => {
                SqlNumber::Float(self.build_max_or_min(true, x, &format_float_literal(0.0)))
            }
            SqlNumber::Fraction(x) => {
                let numerator = self.build_max_or_min(
                    x.coefficient > Rational::ZERO,
                    &x.numerator,
                    &Expression::constant("0"),
                );
                SqlNumber::Fraction(Fraction { numerator, ..x.clone() })
            }
        }
    }

    fn format_smooth_activation(&self, function: Smooth, x: &Expression) -> String {
        match function {
            Smooth::Tanh => format!("tanh({x})"),
            Smooth::Rsqrt => format!("CASE WHEN {x} > 0 THEN 1e0 / sqrt(abs({x})) ELSE 0e0 END"),
            Smooth::Sigmoid => {
                let clamped = self.build_max_or_min(
                    true,
                    &self.build_max_or_min(false, x, &format_float_literal(SIGMOID_INPUT_LIMIT)),
                    &format_float_literal(-SIGMOID_INPUT_LIMIT),
                );
                format!("(1e0 / (1e0 + exp(-{clamped})))")
            }
            Smooth::Gelu => {
                let scaled =
                    Expression::constant(format!("abs({x}) * {}", format_float_literal(FRAC_1_SQRT_2)));
                let a = self.build_max_or_min(false, &scaled, &format_float_literal(10.0));
                let relu = self.build_max_or_min(true, x, &format_float_literal(0.0));
                format!("({relu} - {a} * {} * {})", format_float_literal(FRAC_1_SQRT_2), format_erfc(&a))
            }
        }
    }

    pub(super) fn translate_layer_norm(
        &mut self,
        vector: &[SqlNumber],
        epsilon: &Constant,
    ) -> Vec<SqlNumber> {
        let width = Rational::from(vector.len());
        let floats = vector.iter().map(|x| SqlNumber::Float(self.convert_to_float(x))).collect_vec();
        let mut negated_mean = self
            .build_product(&SqlNumber::Constant(Rational::NEG_ONE / &width), &self.build_sum(floats.clone()));
        self.materialise_all(negated_mean.expressions_mut());
        let mut centred = floats.into_iter().map(|x| self.build_sum([x, negated_mean.clone()])).collect_vec();
        self.materialise_all(collect_expressions_mut(&mut centred));

        let sum_of_squares = self.build_sum(centred.iter().map(|x| self.build_product(x, x)));
        let variance = self.build_product(&SqlNumber::Constant(Rational::ONE / &width), &sum_of_squares);
        let variance_plus_epsilon = self
            .convert_to_float(&self.build_sum([variance, SqlNumber::Constant(epsilon.rational().clone())]));
        let scale = SqlNumber::Float(self.materialise(Expression::from_operands(
            format!("(1e0 / sqrt({variance_plus_epsilon}))"),
            [&variance_plus_epsilon],
        )));
        centred.iter().map(|x| self.build_product(x, &scale)).collect()
    }
}

/// Returns SQL for `1 - erf(a)` with `a >= 0`; three of the engines have no `erf`. Uses the midpoint rule with step 1/2
/// on the integral of `exp(-t²) / (t² + a²)`, plus the residue of its pole. The error is about `exp(-4π²)`, or 1e-17.
fn format_erfc(a: &Expression) -> String {
    let format_term = |step: i32| {
        let square = (f64::from(2 * step + 1) / 4.0).powi(2);
        format!(
            "{} / ({} + {a} * {a})",
            format_float_literal((-square).exp() / PI),
            format_float_literal(square)
        )
    };
    let terms = (0..13).map(format_term).join(" + ");
    format!(
        "({a} * exp(-{a} * {a}) * ({terms}) + 2e0 / (1e0 + exp({} * {a})))",
        format_float_literal(4.0 * PI)
    )
}
