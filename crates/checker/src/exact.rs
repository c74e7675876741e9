//! The checker's own number type: rationals and the two infinities. No arithmetic operation rounds; `rounding`
//! has the explicit ones.

mod rounding;

use std::cmp::Ordering;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Mul, Neg, Sub};

use dashu_base::{BitTest, Gcd, Sign};
use dashu_int::{IBig, UBig};
use dashu_ratio::RBig;

/// The number `numerator * 2^exponent / odd_denominator`, or an infinity if `odd_denominator` is zero. Stored weights
/// are dyadic (`odd_denominator` is 1), so they never need a gcd.
///
/// `Statement::fingerprint` hashes its `Debug` output, which shows the unreduced representation. Changing either
/// invalidates stored certificates.
#[derive(Clone)]
pub struct Exact {
    numerator: IBig,
    exponent: isize,
    odd_denominator: UBig,
}

impl Exact {
    pub const ZERO: Self = Self { numerator: IBig::ZERO, exponent: 0, odd_denominator: UBig::ONE };
    pub const ONE: Self = Self { numerator: IBig::ONE, exponent: 0, odd_denominator: UBig::ONE };
    pub const INFINITY: Self = Self { numerator: IBig::ONE, exponent: 0, odd_denominator: UBig::ZERO };
    pub const NEG_INFINITY: Self =
        Self { numerator: IBig::NEG_ONE, exponent: 0, odd_denominator: UBig::ZERO };

    pub fn from_integer(number: impl Into<IBig>) -> Self {
        Self { numerator: number.into(), ..Self::ZERO }
    }

    /// `numerator / denominator`. `denominator` must not be zero.
    pub fn from_fraction(numerator: impl Into<IBig>, denominator: impl Into<UBig>) -> Self {
        let (numerator, denominator): (IBig, UBig) = (numerator.into(), denominator.into());
        let numerator_shift = numerator.trailing_zeros().unwrap_or_default();
        let denominator_shift = denominator.trailing_zeros().unwrap_or_default();
        Self {
            numerator: numerator >> numerator_shift,
            exponent: numerator_shift as isize - denominator_shift as isize,
            odd_denominator: denominator >> denominator_shift,
        }
    }

    pub fn is_zero(&self) -> bool {
        self.numerator.is_zero()
    }

    pub fn is_negative(&self) -> bool {
        self.numerator.sign() == Sign::Negative
    }

    pub fn is_positive(&self) -> bool {
        !self.is_zero() && !self.is_negative()
    }

    pub fn is_infinite(&self) -> bool {
        self.odd_denominator.is_zero()
    }

    /// An approximation, for heuristics that soundness does not depend on.
    pub fn to_approximate_f64(&self) -> f64 {
        let dropped_bits = self.numerator.bit_len().saturating_sub(60);
        (&self.numerator >> dropped_bits).to_f64().value() / self.odd_denominator.to_f64().value()
            * 2f64.powi((self.exponent + dropped_bits as isize) as i32)
    }

    /// The same finite number, with a denominator that is a multiple of the denominator of `other`.
    fn extend_denominator(mut self, other: &Self) -> Self {
        if self.exponent > other.exponent {
            self.numerator <<= (self.exponent - other.exponent) as usize;
            self.exponent = other.exponent;
        }
        if self.odd_denominator != other.odd_denominator && !other.odd_denominator.is_one() {
            let missing_factor = &other.odd_denominator / (&self.odd_denominator).gcd(&other.odd_denominator);
            self.numerator *= &missing_factor;
            self.odd_denominator *= missing_factor;
        }
        self
    }

    /// `self` and `other`, both finite, with a common denominator.
    fn align_denominators(self, other: Self) -> (Self, Self) {
        let extended = self.extend_denominator(&other);
        let other = other.extend_denominator(&extended);
        (extended, other)
    }
}

impl From<&RBig> for Exact {
    fn from(number: &RBig) -> Self {
        Self::from_fraction(number.numerator().clone(), number.denominator().clone())
    }
}

/// Opposite infinities are never added: a range's lower bound is never `+∞`, and its upper bound is never `-∞`.
impl Add for Exact {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        if self.is_infinite() || other.is_zero() {
            return self;
        }
        if other.is_infinite() || self.is_zero() {
            return other;
        }
        let (a, b) = self.align_denominators(other);
        Self { numerator: a.numerator + b.numerator, ..a }
    }
}

impl Sum for Exact {
    fn sum<I: Iterator<Item = Self>>(numbers: I) -> Self {
        numbers.fold(Self::ZERO, Self::add)
    }
}

impl Sub for &Exact {
    type Output = Exact;

    fn sub(self, other: Self) -> Exact {
        self.clone() + -other
    }
}

/// Zero times an infinity is zero, since an infinity occurs only as an endpoint of a range of finite numbers.
impl Mul for &Exact {
    type Output = Exact;

    fn mul(self, other: Self) -> Exact {
        if self.is_zero() || other.is_zero() {
            return Exact::ZERO;
        }
        let odd_denominator = if other.odd_denominator.is_one() {
            self.odd_denominator.clone()
        } else {
            &self.odd_denominator * &other.odd_denominator
        };
        Exact {
            numerator: &self.numerator * &other.numerator,
            exponent: self.exponent.strict_add(other.exponent),
            odd_denominator,
        }
    }
}

impl Neg for &Exact {
    type Output = Exact;

    fn neg(self) -> Exact {
        Exact {
            numerator: -&self.numerator,
            exponent: self.exponent,
            odd_denominator: self.odd_denominator.clone(),
        }
    }
}

impl Ord for Exact {
    fn cmp(&self, other: &Self) -> Ordering {
        // -2 for negative infinity, -1 for a negative number, 0 for zero, and so on up to 2.
        let rank =
            |x: &Self| (i8::from(x.is_positive()) - i8::from(x.is_negative())) << u8::from(x.is_infinite());
        match (rank(self), rank(other)) {
            (a, b) if a != b || a.abs() != 1 => a.cmp(&b),
            _ if self.exponent == other.exponent && self.odd_denominator == other.odd_denominator => {
                self.numerator.cmp(&other.numerator)
            }
            _ => {
                let (a, b) = self.clone().align_denominators(other.clone());
                a.numerator.cmp(&b.numerator)
            }
        }
    }
}

impl PartialOrd for Exact {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Exact {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Exact {}

impl fmt::Debug for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}p{}/{:x}", self.numerator, self.exponent, self.odd_denominator)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn arithmetic_and_ordering_match_rationals() {
        let numerators = [-40, -3, -1, 0, 1, 6, 1 << 40];
        let rationals = numerators.into_iter().cartesian_product([1u8, 3, 8, 30, 45]);
        let rationals = rationals
            .map(|(numerator, denominator): (i64, _)| RBig::from(numerator) / RBig::from(denominator))
            .collect_vec();
        for (a, b) in rationals.iter().cartesian_product(&rationals) {
            let (x, y) = (Exact::from(a), Exact::from(b));
            assert_eq!(x.cmp(&y), a.cmp(b));
            assert_eq!(
                [x.clone() + y.clone(), &x - &y, &x * &y],
                [a + b, a - b, a * b].each_ref().map(Exact::from)
            );
            assert!(Exact::NEG_INFINITY < x && x < y + Exact::INFINITY);
        }
    }
}
