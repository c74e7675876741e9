//! Linear expressions over Z3 terms, with exact rational coefficients.

use dashu_int::{IBig, UBig};
use dhncheck_core::number::{Interval, Rational, lcm};
use dhncheck_core::term::Activation;
use indexmap::IndexMap;
use z3::ast::{Dynamic, Int, Real};

use super::bool_expr::BoolExpr;

/// A constant plus a rational linear combination of Z3 terms. This form folds a network's linear layers before they
/// reach Z3, and lets integer constraints use integer arithmetic, where Z3 is strongest.
#[derive(Clone, Default)]
pub struct LinearExpr {
    constant: Rational,
    terms: IndexMap<Dynamic, Rational, rustc_hash::FxBuildHasher>,
}

impl From<Rational> for LinearExpr {
    fn from(constant: Rational) -> Self {
        Self { constant, ..Self::default() }
    }
}

fn to_z3_integer(value: &IBig) -> Int {
    value.to_string().parse().expect("Z3 reads decimal integers")
}

impl LinearExpr {
    fn from_term(term: impl Into<Dynamic>, scale: Rational) -> Self {
        Self { constant: Rational::ZERO, terms: [(term.into(), scale)].into_iter().collect() }
    }

    pub fn from_u64(value: u64) -> Self {
        Rational::from(value).into()
    }

    pub fn fresh_integer() -> Self {
        Self::from_term(Int::fresh_const("n"), Rational::ONE)
    }

    pub fn fresh_real() -> Self {
        Self::from_term(Real::fresh_const("r"), Rational::ONE)
    }

    /// `self + scale * other`.
    pub fn add_scaled(mut self, scale: &Rational, other: &Self) -> Self {
        self.constant += scale * &other.constant;
        for (term, coefficient) in &other.terms {
            *self.terms.entry(term.clone()).or_default() += scale * coefficient;
        }
        self.terms.retain(|_, coefficient| !coefficient.is_zero());
        self
    }

    pub fn add_expr(self, other: &Self) -> Self {
        self.add_scaled(&Rational::ONE, other)
    }

    pub fn sub_expr(self, other: &Self) -> Self {
        self.add_scaled(&Rational::NEG_ONE, other)
    }

    pub fn scale_by(&self, scale: &Rational) -> Self {
        Self::default().add_scaled(scale, self)
    }

    /// Returns `(term, scale)` such that `self = scale * term`, `term` has integer coefficients and `scale > 0`.
    pub(super) fn clear_denominators(&self) -> (Dynamic, Rational) {
        let coefficients = || self.terms.values().chain([&self.constant]);
        let denominator = Rational::from(coefficients().map(Rational::denominator).fold(UBig::ONE, lcm));
        let scale_to_integer =
            |coefficient: &Rational| to_z3_integer((coefficient * &denominator).numerator());
        let mut integers = vec![scale_to_integer(&self.constant)];
        let mut reals = Vec::new();
        for (term, coefficient) in &self.terms {
            match term.as_int() {
                Some(term) => integers.push(Int::mul(&[scale_to_integer(coefficient), term])),
                None => reals.push(Real::mul(&[scale_to_integer(coefficient).to_real(), as_real(term)])),
            }
        }
        let sum = Int::add(&integers);
        let sum = if reals.is_empty() {
            sum.into()
        } else {
            Real::add(&[reals, vec![sum.to_real()]].concat()).into()
        };
        (sum, Rational::ONE / denominator)
    }

    pub fn mul_expr(&self, other: &Self) -> Self {
        match (self.terms.is_empty(), other.terms.is_empty()) {
            (true, _) => other.scale_by(&self.constant),
            (_, true) => self.scale_by(&other.constant),
            _ => {
                let ((a, a_scale), (b, b_scale)) = (self.clear_denominators(), other.clear_denominators());
                match a.as_int().zip(b.as_int()) {
                    Some((a, b)) => Self::from_term(Int::mul(&[a, b]), a_scale * b_scale),
                    None => Self::from_term(Real::mul(&[as_real(&a), as_real(&b)]), a_scale * b_scale),
                }
            }
        }
    }

    /// Returns `if condition { self } else { 0 }`.
    pub fn mask_by(&self, condition: &BoolExpr) -> Self {
        if let Some(holds) = condition.0.as_bool() {
            return if holds { self.clone() } else { Self::default() };
        }
        let (term, scale) = self.clear_denominators();
        let zero = Int::from_u64(0);
        Self::from_term(
            condition
                .0
                .ite(&term, &if term.as_int().is_some() { zero.into() } else { zero.to_real().into() }),
            scale,
        )
    }

    /// Returns `unit * activation(self / unit)` for a positive `unit`, or `None` if `activation` is not piecewise
    /// linear.
    pub fn apply_activation(&self, activation: &Activation, unit: &Self) -> Option<Self> {
        let shifted_relu = |threshold: &Rational| {
            let excess = self.clone().sub_expr(&unit.scale_by(threshold));
            excess.mask_by(&excess.greater_than(&Self::default()))
        };
        match activation {
            Activation::Leaky(slope) => Some(
                self.scale_by(slope.rational())
                    .add_scaled(&(Rational::ONE - slope.rational()), &shifted_relu(&Rational::ZERO)),
            ),
            Activation::Clamp(low, high) => Some(
                unit.scale_by(low.rational())
                    .add_expr(&shifted_relu(low.rational()))
                    .sub_expr(&shifted_relu(high.rational())),
            ),
            Activation::Smooth(_) => None,
        }
    }

    /// Returns the formula `range.low * unit <= self <= range.high * unit`, for a non-negative `unit`.
    pub fn in_scaled_range(&self, range: Interval, unit: &Self) -> BoolExpr {
        let [low, high] =
            [range.low, range.high].map(|bound| Some(unit.scale_by(&Rational::try_from(bound).ok()?)));
        BoolExpr::all(
            low.map(|low| low.less_or_equal(self))
                .into_iter()
                .chain(high.map(|high| self.less_or_equal(&high))),
        )
    }

    pub fn greater_than(&self, other: &Self) -> BoolExpr {
        let difference = self.clone().sub_expr(other);
        if difference.terms.is_empty() {
            return BoolExpr::constant(difference.constant > Rational::ZERO);
        }
        let term = difference.clear_denominators().0;
        let zero = Int::from_u64(0);
        BoolExpr(term.as_int().map_or_else(|| as_real(&term).gt(zero.to_real()), |term| term.gt(&zero)))
    }

    pub fn less_or_equal(&self, other: &Self) -> BoolExpr {
        !&self.greater_than(other)
    }

    pub fn equal_to(&self, other: &Self) -> BoolExpr {
        let difference = self.clone().sub_expr(other);
        if difference.terms.is_empty() {
            return BoolExpr::constant(difference.constant.is_zero());
        }
        let term = difference.clear_denominators().0;
        let zero = Int::from_u64(0);
        BoolExpr(term.as_int().map_or_else(|| as_real(&term).eq(zero.to_real()), |term| term.eq(&zero)))
    }
}

fn as_real(term: &Dynamic) -> Real {
    term.as_real().or_else(|| Some(term.as_int()?.to_real())).expect("`term` has sort Int or Real")
}
