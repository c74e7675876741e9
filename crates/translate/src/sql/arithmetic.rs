//! Arithmetic and comparisons on SQL numbers.
//!
//! Comparisons use the numerator and never divide, so a ratio of 1/3 equals the constant 1/3.

use dhncheck_core::number::Rational;
use itertools::Itertools;

use super::expression::Expression;
use super::numbers::{
    AlignedFractions, Fraction, MAX_INTEGER_MAGNITUDE, SqlNumber, align_fractions, format_float_literal,
    multiply_factors,
};
use super::writer::SqlWriter;
use crate::sql::Dialect;

impl SqlWriter {
    pub(super) fn build_cast(&self, expression: &Expression, sql_type: &str) -> Expression {
        Expression::from_operands(format!("CAST({expression} AS {sql_type})"), [expression])
    }

    /// Returns the float64 literal nearest to `constant`. An overflow or underflow sets `has_out_of_range_constant`,
    /// which fails the translation.
    pub(super) fn round_constant(&self, constant: &Rational) -> Expression {
        let float = constant.to_f64().value();
        self.has_out_of_range_constant.set(
            self.has_out_of_range_constant.get() || !float.is_finite() || float == 0.0 && !constant.is_zero(),
        );
        format_float_literal(float)
    }

    pub(super) fn convert_to_float(&self, number: &SqlNumber) -> Expression {
        match number {
            SqlNumber::Constant(constant) => {
                self.build_cast(&self.round_constant(constant), self.dialect.get_float_type())
            }
            SqlNumber::Float(float) => float.clone(),
            SqlNumber::Fraction(Fraction { coefficient, numerator, denominator, .. }) => {
                let mut float = self.build_cast(numerator, self.dialect.get_float_type());
                if let Some(denominator) = denominator {
                    float = Expression::join_operands(
                        &[float, self.build_cast(denominator, self.dialect.get_float_type())],
                        "/",
                    );
                }
                if coefficient.is_one() {
                    float
                } else {
                    Expression::join_operands(&[self.round_constant(coefficient), float], "*")
                }
            }
        }
    }

    /// Converts `number` for an operation with a float, where a literal needs no cast.
    fn convert_to_float_operand(&self, number: &SqlNumber) -> Expression {
        if let SqlNumber::Constant(constant) = number {
            self.round_constant(constant)
        } else {
            self.convert_to_float(number)
        }
    }

    pub(super) fn build_sum(&self, terms: impl IntoIterator<Item = SqlNumber>) -> SqlNumber {
        let mut constant = Rational::ZERO;
        let mut operands = Vec::new();
        for term in terms {
            match term {
                SqlNumber::Constant(addend) => constant += addend,
                _ => operands.push(term),
            }
        }
        if operands.is_empty() || !constant.is_zero() {
            operands.push(SqlNumber::Constant(constant));
        }
        if operands.len() == 1 {
            return operands.remove(0);
        }
        match align_fractions(&operands) {
            Some(AlignedFractions { coefficient, numerators, denominator, magnitude }) => {
                SqlNumber::Fraction(Fraction {
                    coefficient,
                    numerator: Expression::join_operands(&numerators, "+"),
                    denominator,
                    magnitude,
                })
            }
            None => SqlNumber::Float(Expression::join_operands(
                &operands.iter().map(|n| self.convert_to_float_operand(n)).collect_vec(),
                "+",
            )),
        }
    }

    pub(super) fn build_product(&self, a: &SqlNumber, b: &SqlNumber) -> SqlNumber {
        match (a, b) {
            _ if a.is_zero() || b.is_zero() => SqlNumber::ZERO,
            (SqlNumber::Constant(a), SqlNumber::Constant(b)) => SqlNumber::Constant(a * b),
            (SqlNumber::Constant(one), other) | (other, SqlNumber::Constant(one)) if one.is_one() => {
                other.clone()
            }
            (SqlNumber::Constant(scale), SqlNumber::Float(float))
            | (SqlNumber::Float(float), SqlNumber::Constant(scale)) => {
                SqlNumber::Float(Expression::join_operands(&[self.round_constant(scale), float.clone()], "*"))
            }
            _ => match a.as_fraction().zip(b.as_fraction()) {
                Some((a, b))
                    if a.magnitude * b.magnitude <= MAX_INTEGER_MAGNITUDE
                        || a.magnitude.min(b.magnitude) <= 1.0 =>
                {
                    SqlNumber::Fraction(Fraction {
                        coefficient: a.coefficient * b.coefficient,
                        numerator: multiply_factors([a.numerator, b.numerator])
                            .unwrap_or_else(|| Expression::constant("1")),
                        denominator: multiply_factors(a.denominator.into_iter().chain(b.denominator)),
                        magnitude: a.magnitude * b.magnitude,
                    })
                }
                _ => SqlNumber::Float(Expression::join_operands(
                    &[a, b].map(|n| self.flush_to_zero(self.convert_to_float(n))),
                    "*",
                )),
            },
        }
    }

    /// Flushes a tiny `float` to zero on PostgreSQL, which raises an error if a product underflows.
    pub(super) fn flush_to_zero(&self, float: Expression) -> Expression {
        match self.dialect {
            Dialect::Postgresql => {
                Expression::from_operands(format!("({float} + 1e-120 - 1e-120)"), [&float])
            }
            _ => float,
        }
    }

    /// Returns `sum / count`, or zero if `count` is zero.
    pub(super) fn build_mean(&self, sum: &SqlNumber, count: &SqlNumber) -> SqlNumber {
        let inverse = match count {
            SqlNumber::Constant(count) if count.is_zero() => SqlNumber::ZERO,
            SqlNumber::Constant(count) => SqlNumber::Constant(Rational::ONE / count),
            SqlNumber::Fraction(Fraction { coefficient, numerator, denominator: None, magnitude }) => {
                SqlNumber::Fraction(Fraction {
                    coefficient: Rational::ONE / coefficient,
                    numerator: Expression::constant("1"),
                    denominator: Some(self.build_max_or_min(true, numerator, &Expression::constant("1"))),
                    magnitude: *magnitude,
                })
            }
            _ => {
                let divisor =
                    self.build_max_or_min(true, &self.convert_to_float(count), &format_float_literal(1.0));
                SqlNumber::Float(Expression::join_operands(&[format_float_literal(1.0), divisor], "/"))
            }
        };
        match (self.build_product(sum, &inverse), sum) {
            // The numerator and the denominator are never multiplied, so the larger magnitude bounds both.
            (SqlNumber::Fraction(mean), SqlNumber::Fraction(sum @ Fraction { denominator: None, .. })) => {
                SqlNumber::Fraction(Fraction {
                    magnitude: sum.magnitude.max(mean.magnitude / sum.magnitude),
                    ..mean
                })
            }
            (mean, _) => mean,
        }
    }

    /// Returns the maximum of `a` and `b` if `is_max`, and otherwise their minimum.
    pub(super) fn build_max_or_min(&self, is_max: bool, a: &Expression, b: &Expression) -> Expression {
        Expression::from_operands(
            format!("{}({a}, {b})", self.dialect.get_max_or_min_function(is_max)),
            [a, b],
        )
    }

    pub(super) fn build_positivity_test(&mut self, number: &SqlNumber) -> Expression {
        let (operand, operator) = match number {
            SqlNumber::Constant(constant) => {
                return Expression::constant((*constant > Rational::ZERO).to_string());
            }
            SqlNumber::Fraction(Fraction { coefficient, numerator, .. }) => {
                (numerator, if *coefficient > Rational::ZERO { ">" } else { "<" })
            }
            SqlNumber::Float(float) => {
                self.has_float_comparison = true;
                (float, ">")
            }
        };
        Expression::from_operands(format!("({operand} {operator} 0)"), [operand])
    }
}
