//! Conversions of [`Exact`], and directed rounding, which keeps numerators short.

use dashu_base::{BitTest, DivEuclid, UnsignedAbs};
use dashu_int::{IBig, UBig};
use dashu_ratio::RBig;

use super::Exact;

/// A number whose numerator and odd denominator have at most this many bits is not rounded.
const MAX_UNROUNDED_BITS: usize = 64;
/// The number of significant bits of a rounded number.
const ROUNDED_BITS: isize = 62;
/// Rounding limits the absolute value of the binary exponent to this.
const MAX_EXPONENT: isize = 4_096;

impl Exact {
    /// `numerator * 2^exponent`.
    pub fn from_scaled(numerator: impl Into<IBig>, exponent: isize) -> Self {
        Self { numerator: numerator.into(), exponent, odd_denominator: UBig::ONE }
    }

    /// The exact value of `float`, or `None` if it is infinite or NaN.
    pub fn from_float(float: impl Into<f64>) -> Option<Self> {
        RBig::try_from(float.into()).ok().map(|rational| Self::from(&rational))
    }

    /// The same number, or `None` if it is infinite.
    pub fn to_rational(&self) -> Option<RBig> {
        let (numerator, denominator) = self.to_scaled_fraction(0);
        (!self.is_infinite()).then(|| RBig::from_parts(numerator, denominator))
    }

    pub fn abs(&self) -> Self {
        if self.is_negative() { -self } else { self.clone() }
    }

    /// `1 / self`, for a finite number other than zero.
    pub fn reciprocal(&self) -> Self {
        let numerator = self.numerator.sign() * IBig::from(self.odd_denominator.clone());
        &Self::from_fraction(numerator, (&self.numerator).unsigned_abs())
            * &Self::from_scaled(1, -self.exponent)
    }

    /// An exponent `e` with `|self| < 2^e`, for a finite number; `None` for zero.
    pub fn bound_exponent(&self) -> Option<isize> {
        let bit_count = (&self.numerator).unsigned_abs().bit_len() as isize;
        (!self.is_zero()).then(|| self.exponent + bit_count + 1 - self.odd_denominator.bit_len() as isize)
    }

    /// The largest integer `n` with `n * 2^exponent <= self`, for a finite number.
    pub fn floor_scaled(&self, exponent: isize) -> IBig {
        let (numerator, denominator) = self.to_scaled_fraction(exponent);
        numerator.div_euclid(IBig::from(denominator))
    }

    /// A short number that is at most `self`.
    #[must_use]
    pub fn round_down(self) -> Self {
        let is_short = self.numerator.bit_len().max(self.odd_denominator.bit_len()) <= MAX_UNROUNDED_BITS
            && self.exponent.abs() <= MAX_EXPONENT;
        if is_short || self.is_infinite() {
            return self;
        }
        match self.bound_exponent() {
            None => Self::ZERO,
            Some(exponent) if exponent > MAX_EXPONENT && self.is_negative() => Self::NEG_INFINITY,
            // `bound_exponent` overestimates by less than 2.
            Some(exponent) if exponent > MAX_EXPONENT => Self::from_scaled(1, MAX_EXPONENT - 2),
            Some(exponent) => {
                let unit_exponent = (exponent - ROUNDED_BITS).max(-MAX_EXPONENT);
                Self::from_scaled(self.floor_scaled(unit_exponent), unit_exponent)
            }
        }
    }

    /// A short number that is at least `self`.
    #[must_use]
    pub fn round_up(self) -> Self {
        -&(-&self).round_down()
    }

    /// The numerator and the denominator of `self / 2^exponent`.
    fn to_scaled_fraction(&self, exponent: isize) -> (IBig, UBig) {
        let shift = self.exponent - exponent;
        (&self.numerator << shift.max(0) as usize, &self.odd_denominator << (-shift).max(0) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_encloses_the_number_tightly() {
        let long_numerator = (IBig::ONE << 200) + IBig::from(12_345);
        for (sign, denominator) in itertools::iproduct!([1, -1], [1u64, 3, 1 << 40, u64::MAX]) {
            let number = Exact::from_fraction(&long_numerator * sign, denominator);
            let (low, high) = (number.clone().round_down(), number.clone().round_up());
            assert!(low < number && number < high);
            assert!(&high - &low < &number.abs() * &Exact::from_scaled(1, -59));
            assert_eq!(&number * &number.reciprocal(), Exact::ONE);
        }
        let third = Exact::from_fraction(1, 3u8);
        assert_eq!(third.clone().round_down(), third);
        for exponent in [-10_000, 10_000] {
            let number = Exact::from_scaled(3, exponent);
            assert!(number.clone().round_down() < number && number < number.clone().round_up());
        }
    }
}
