//! Arbitrary-precision enclosures of the smooth functions, from series with positive terms.

use dashu_base::{Abs, BitTest, UnsignedAbs};
use dashu_int::UBig;

use super::Smooth;
use crate::number::{Enclosure, Exact, Number, Rational};

/// Extra bits of precision that absorb the rounding errors of the series terms.
const GUARD_BITS: usize = 32;

fn create_fraction(numerator: usize, denominator: impl Into<UBig>) -> Rational {
    Rational::from_parts(numerator.into(), denominator.into())
}

/// Returns the approximate number of zero bits between the binary point and the first significant bit of `x`.
fn count_leading_zeros(x: &Rational) -> usize {
    x.denominator().bit_len().saturating_sub(x.numerator().bit_len())
}

/// Rounds the endpoints of `range` outward to about `bits` significant bits, to limit the size of the fractions.
fn round_outward(range: &Exact, bits: usize) -> Exact {
    let [low, high] = range.endpoints().expect("the range is bounded");
    let compute_scale = |endpoint| Rational::from(UBig::ONE << (bits + count_leading_zeros(endpoint)));
    let low = Rational::from((low * compute_scale(low)).floor()) / compute_scale(low);
    let high = Rational::from((high * compute_scale(high)).ceil()) / compute_scale(high);
    Exact::from_endpoints(&low.into(), &high.into())
}

fn enclose_reciprocal(positive: &Exact) -> Exact {
    let [low, high] =
        positive.endpoints().expect("the range is bounded").map(|endpoint| Rational::ONE / endpoint);
    Exact::from_endpoints(&high.into(), &low.into())
}

/// Encloses `1 + r(1) + r(1) r(2) + ...`, where `r(n)` is `x * ratio(n)[0] / ratio(n)[1]`, in fixed point with
/// `fraction_bits`. No `r(n)` may be negative, and once one is at most 1/2, all later ones must be. From that index on,
/// the remainder is at most the last term.
fn sum_series(x: &Rational, ratio: impl Fn(usize) -> [usize; 2], fraction_bits: usize) -> Exact {
    let one = UBig::ONE << fraction_bits;
    let mut terms = [one.clone(), one.clone()];
    let mut sums = [one.clone(), one.clone()];
    for [numerator, denominator] in (1..).map(ratio) {
        let (numerator, denominator) =
            (x.numerator().unsigned_abs() * numerator, x.denominator() * denominator);
        if terms[1] <= UBig::from(2u8) && &numerator * 2u8 <= denominator {
            break;
        }
        terms = [
            &terms[0] * &numerator / &denominator,
            (&terms[1] * &numerator + &denominator - 1u8) / &denominator,
        ];
        sums.iter_mut().zip(&terms).for_each(|(sum, term)| *sum += term);
    }
    sums[1] += &terms[1];
    let [low, high] = sums.map(|sum| Exact::from(Rational::from_parts(sum.into(), one.clone())));
    Exact::from_endpoints(&low, &high)
}

/// Encloses `exp(-t)` for `t >= 0`.
fn enclose_exp_negative(t: &Rational, fraction_bits: usize) -> Exact {
    if *t > Rational::from(fraction_bits) {
        return Exact::from_endpoints(
            &Exact::from_u64(0),
            &create_fraction(1, UBig::ONE << fraction_bits).into(),
        );
    }
    round_outward(&enclose_reciprocal(&sum_series(t, |n| [1, n], fraction_bits)), fraction_bits)
}

/// Encloses the standard normal tail probability `P(Z > t)` for `t >= 0`, which is at most `exp(-t² / 2)`.
fn enclose_normal_tail(t: &Rational, fraction_bits: usize) -> Exact {
    let square = t * t;
    let half = create_fraction(1, 2u8);
    let exponential = enclose_exp_negative(&(&square * &half), fraction_bits);
    if exponential.is_positive() != Some(true) {
        return exponential;
    }
    let two_pi =
        sum_series(&Rational::ONE, |n| [n, 2 * n + 1], fraction_bits).mul_number(&Exact::from_u64(4));
    let odd_powers = sum_series(&square, |n| [1, 2 * n + 1], fraction_bits).mul_number(&t.clone().into());
    Exact::from(half)
        .add_number(&odd_powers.mul_number(&exponential).mul_number(&two_pi.rsqrt(fraction_bits)).negated())
}

impl Smooth {
    /// Encloses the function at `x` with a precision of about `bits`.
    fn enclose_at_rational(self, x: &Rational, bits: usize) -> Exact {
        let t = x.clone().abs();
        let one = Exact::from_u64(1);
        let fraction_bits = bits + GUARD_BITS + count_leading_zeros(x).min(8 * bits);
        let reflect_by_sign =
            |tail: Exact| if *x < Rational::ZERO { tail } else { one.add_number(&tail.negated()) };
        let value = match self {
            Self::Sigmoid => {
                let exponential = enclose_exp_negative(&t, fraction_bits);
                reflect_by_sign(exponential.mul_number(&enclose_reciprocal(&one.add_number(&exponential))))
            }
            Self::Tanh => Self::Sigmoid
                .enclose_at_rational(&(x + x), fraction_bits)
                .mul_number(&Exact::from_u64(2))
                .add_number(&one.negated()),
            Self::Gelu => {
                reflect_by_sign(enclose_normal_tail(&t, fraction_bits)).mul_number(&x.clone().into())
            }
            Self::Rsqrt => unreachable!("`rsqrt` is not computed by a series"),
        };
        round_outward(&value, fraction_bits)
    }

    pub(in crate::number) fn apply_to_exact(self, range: &Exact, bits: usize) -> Exact {
        match (self, range.is_positive()) {
            (Self::Rsqrt, Some(true)) => range.rsqrt(bits),
            (Self::Rsqrt, Some(false)) => Exact::from_u64(0),
            (Self::Rsqrt, None) => Exact::unbounded(),
            _ if range.endpoints().is_none() => Exact::unbounded(),
            _ if range.as_rational().is_some_and(Rational::is_zero) => {
                Exact::from_u64((self == Self::Sigmoid).into()).div_integer(2)
            }
            _ => {
                let range = round_outward(range, bits + GUARD_BITS);
                let [low, high] = range.endpoints().expect("the range is bounded");
                let to_point = |float: f64| Rational::try_from(float).expect("the float is finite").into();
                if low == high {
                    return self.enclose_at_rational(low, bits);
                }
                let endpoint_values = [low, high].map(|endpoint| self.enclose_at_rational(endpoint, bits));
                self.enclose_image(&range, endpoint_values, to_point)
            }
        }
    }
}
