//! Numbers in SQL: exact fractions of integers while their estimated magnitude is small, and floats otherwise.

use dashu_int::UBig;
use dhncheck_core::number::{Rational, lcm};
use itertools::Itertools;

use super::expression::Expression;

/// The number of matches assumed when estimating the magnitude of an integer sum.
pub(super) const ESTIMATED_MATCH_COUNT: f64 = 100.0;
/// A number with a larger estimated magnitude becomes a float. SQLite has the narrowest integers, up to about 9e18.
pub(super) const MAX_INTEGER_MAGNITUDE: f64 = 1e17;

#[derive(Clone)]
pub(super) enum SqlNumber {
    Constant(Rational),
    Fraction(Fraction),
    Float(Expression),
}

/// `coefficient * numerator / denominator`, with an integer `numerator`, a positive integer `denominator` (`None` means
/// 1) and a non-zero `coefficient`.
#[derive(Clone)]
pub(super) struct Fraction {
    pub coefficient: Rational,
    pub numerator: Expression,
    pub denominator: Option<Expression>,
    /// An estimate of the magnitude of `numerator` and `denominator`.
    pub magnitude: f64,
}

/// Fractions with a common coefficient and denominator.
pub(super) struct AlignedFractions {
    pub coefficient: Rational,
    pub numerators: Vec<Expression>,
    pub denominator: Option<Expression>,
    pub magnitude: f64,
}

impl SqlNumber {
    pub const ZERO: Self = Self::Constant(Rational::ZERO);

    pub fn from_integer(numerator: Expression, magnitude: f64) -> Self {
        Self::Fraction(Fraction { coefficient: Rational::ONE, numerator, denominator: None, magnitude })
    }

    /// Returns the SQL expressions in this number.
    pub fn expressions_mut(&mut self) -> Vec<&mut Expression> {
        match self {
            Self::Constant(_) => Vec::new(),
            Self::Fraction(Fraction { numerator, denominator, .. }) => {
                [numerator].into_iter().chain(denominator).collect()
            }
            Self::Float(float) => vec![float],
        }
    }

    pub fn is_zero(&self) -> bool {
        matches!(self, Self::Constant(constant) if constant.is_zero())
    }

    pub fn as_fraction(&self) -> Option<Fraction> {
        match self {
            Self::Constant(coefficient) => Some(Fraction {
                coefficient: coefficient.clone(),
                numerator: Expression::constant("1"),
                denominator: None,
                magnitude: 1.0,
            }),
            Self::Fraction(fraction) => Some(fraction.clone()),
            Self::Float(_) => None,
        }
    }
}

/// Returns the SQL expressions in all `numbers`.
pub(super) fn collect_expressions_mut(numbers: &mut [SqlNumber]) -> Vec<&mut Expression> {
    numbers.iter_mut().flat_map(SqlNumber::expressions_mut).collect()
}

/// Returns a literal that parses back to the same float64.
pub(super) fn format_float_literal(float: f64) -> Expression {
    // Negative literals are parenthesised, since `--` starts an SQL comment.
    Expression::constant(if float < 0.0 { format!("({float:e})") } else { format!("{:e}", float + 0.0) })
}

pub(super) fn multiply_factors(factors: impl IntoIterator<Item = Expression>) -> Option<Expression> {
    let factors = factors.into_iter().filter(|factor| *factor != Expression::constant("1")).collect_vec();
    (!factors.is_empty()).then(|| Expression::join_operands(&factors, "*"))
}

/// Rewrites the non-empty `numbers` over a common coefficient and denominator. Returns `None` if one is a float, or if
/// the estimated magnitude exceeds `MAX_INTEGER_MAGNITUDE`.
pub(super) fn align_fractions(numbers: &[SqlNumber]) -> Option<AlignedFractions> {
    let fractions: Vec<_> = numbers.iter().map(SqlNumber::as_fraction).collect::<Option<_>>()?;
    let mut coefficients = fractions.iter().map(|fraction| &fraction.coefficient);
    let first = coefficients.find(|coefficient| !coefficient.is_zero()).unwrap_or(&Rational::ONE).clone();
    let common_divisor =
        fractions.iter().map(|f| (&f.coefficient / &first).denominator().clone()).fold(UBig::ONE, lcm);
    let coefficient = first / Rational::from(common_divisor);

    let mut denominators: Vec<(&Expression, f64)> = Vec::new();
    for Fraction { denominator, magnitude, .. } in &fractions {
        if let Some(denominator) = denominator
            && denominators.iter().all(|(seen, _)| *seen != denominator)
        {
            denominators.push((denominator, *magnitude));
        }
    }
    let mut numerators = Vec::new();
    let mut magnitude = 0.0;
    for fraction in &fractions {
        let scale = &fraction.coefficient / &coefficient;
        let other_denominators =
            denominators.iter().filter(|denominator| Some(denominator.0) != fraction.denominator.as_ref());
        magnitude += scale.to_f64().value().abs()
            * fraction.magnitude
            * other_denominators.clone().map(|b| b.1).product::<f64>();
        let scale = if scale < Rational::ZERO { format!("({scale})") } else { scale.to_string() };
        let factors = [Expression::constant(scale), fraction.numerator.clone()];
        let numerator = multiply_factors(
            factors.into_iter().chain(other_denominators.map(|denominator| denominator.0.clone())),
        );
        numerators.push(numerator.unwrap_or_else(|| Expression::constant("1")));
    }
    let denominator = multiply_factors(denominators.iter().map(|denominator| denominator.0.clone()));
    (magnitude <= MAX_INTEGER_MAGNITUDE).then_some(AlignedFractions {
        coefficient,
        numerators,
        denominator,
        magnitude,
    })
}
