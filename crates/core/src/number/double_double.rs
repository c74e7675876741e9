//! Double-double arithmetic, for near ties in networks that are too deep for exact rationals.
//!
//! Addition and multiplication use the accurate double-word algorithms (Joldes, Muller and Popescu, 2017). Barring
//! overflow and underflow, each operation has a relative error far below [`Rounded::ULP`].

use super::traits::multiply_with_scalar_ops;
use super::{Constant, FeatureValue, Interval, Number, Rational, Smooth, Tensor};

/// A number type that rounds each operation.
pub trait Rounded: Number {
    /// At least twice the relative error of one operation.
    const ULP: f64;

    /// Returns an `f64` interval that encloses the stored value, without the error accumulated in computing it.
    fn to_interval(&self) -> Interval;
}

impl Rounded for f64 {
    const ULP: f64 = f64::EPSILON;

    fn to_interval(&self) -> Interval {
        Interval::point(*self)
    }
}

impl Rounded for DoubleDouble {
    const ULP: f64 = 256.0 * f64::EPSILON * f64::EPSILON;

    fn to_interval(&self) -> Interval {
        Interval::point(self.0).add_number(&Interval::point(self.1))
    }
}

/// The unevaluated sum of two `f64`s. The first is the `f64` nearest to the sum.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct DoubleDouble(f64, f64);

impl DoubleDouble {
    /// Returns `a + b` exactly (Knuth's two-sum).
    #[inline(always)]
    fn two_sum(a: f64, b: f64) -> Self {
        let nearest = a + b;
        let b_part = nearest - a;
        Self(nearest, (a - (nearest - b_part)) + (b - b_part))
    }

    /// Returns `a + b` exactly, provided that `|a| >= |b|` (Dekker's fast two-sum).
    #[inline(always)]
    fn fast_two_sum(a: f64, b: f64) -> Self {
        Self(a + b, b - ((a + b) - a))
    }

    fn from_rational(rational: &Rational) -> Self {
        let high = rational.to_f64().value();
        Self(high, Rational::try_from(high).map_or(f64::NAN, |high| (rational - high).to_f64().value()))
    }

    fn divide_by(&self, divisor: &Self) -> Self {
        let estimate = self.0 / divisor.0;
        Self::fast_two_sum(
            estimate,
            self.add_number(&divisor.mul_number(&Self(-estimate, 0.0))).0 / divisor.0,
        )
    }
}

impl Number for DoubleDouble {
    fn from_tensor_entry(tensor: &Tensor, index: usize) -> Self {
        let Interval { low, high } = tensor.get_enclosure(index);
        if low == high { Self(low, 0.0) } else { Self::from_rational(&tensor.get_rational(index)) }
    }

    fn from_constant(constant: &Constant) -> Self {
        Self::from_rational(constant.rational())
    }

    fn from_feature_value(feature_value: &FeatureValue) -> Self {
        let Interval { low, high } = feature_value.to_interval();
        if low == high { Self(low, 0.0) } else { Self::from_rational(&feature_value.to_rational()) }
    }

    /// Has only `f64` precision.
    fn apply_smooth(&self, function: Smooth, bits: usize) -> Self {
        Self(self.0.apply_smooth(function, bits), 0.0)
    }

    #[inline(always)]
    fn from_u64(n: u64) -> Self {
        Self::fast_two_sum((n >> 32 << 32) as f64, f64::from(n as u32))
    }

    #[inline(always)]
    fn add_number(&self, other: &Self) -> Self {
        let (high, low) = (Self::two_sum(self.0, other.0), Self::two_sum(self.1, other.1));
        let partial_sum = Self::fast_two_sum(high.0, high.1 + low.0);
        Self::fast_two_sum(partial_sum.0, partial_sum.1 + low.1)
    }

    #[inline(always)]
    fn mul_number(&self, other: &Self) -> Self {
        let high = self.0 * other.0;
        let cross = self.1.mul_add(other.0, self.0.mul_add(other.1, self.1 * other.1));
        Self::fast_two_sum(high, self.0.mul_add(other.0, -high) + cross)
    }

    fn negated(&self) -> Self {
        Self(-self.0, -self.1)
    }

    fn div_integer(&self, divisor: u64) -> Self {
        self.divide_by(&Self::from_u64(divisor))
    }

    fn div_count_or_zero(&self, count: &Self) -> Self {
        let high = count.0.round_ties_even();
        let integer = Self::two_sum(high, ((count.0 - high) + count.1).round_ties_even());
        if integer.0 < 0.5 { Self::from_u64(0) } else { self.divide_by(&integer) }
    }

    #[inline(always)]
    fn max_number(&self, other: &Self) -> Self {
        if self > other { *self } else { *other }
    }

    #[inline(always)]
    fn min_number(&self, other: &Self) -> Self {
        if self < other { *self } else { *other }
    }

    /// One Newton step doubles the precision of the `f64` estimate.
    fn rsqrt(&self, _bits: usize) -> Self {
        let estimate = Self(self.0.sqrt().recip(), 0.0);
        let residual =
            Self::from_u64(1).add_number(&self.mul_number(&estimate).mul_number(&estimate).negated());
        Self::fast_two_sum(estimate.0, estimate.0 * residual.0 / 2.0)
    }

    fn is_positive(&self) -> Option<bool> {
        Some(self.0 > 0.0)
    }

    #[inline(always)]
    fn to_approximate_f64(&self) -> f64 {
        self.0
    }

    fn multiply_matrix_vector(matrix: &Tensor, vector: &[Self]) -> Vec<Self> {
        multiply_with_scalar_ops(matrix, vector)
    }

    /// Accumulates column by column, so that consecutive operations have no data dependency.
    #[inline(always)]
    fn multiply_rows(matrix: &Tensor, entries: &[Self], inputs: &[Self], outputs: &mut [Self]) {
        let (rows, columns) = (matrix.row_count(), matrix.column_count());
        let transposed: Vec<Self> =
            (0..columns).flat_map(|c| entries[c..].iter().step_by(columns).copied()).collect();
        for (input, output) in inputs.chunks_exact(columns).zip(outputs.chunks_exact_mut(rows)) {
            output.fill(Self::from_u64(0));
            for (x, column) in input.iter().zip(transposed.chunks_exact(rows)) {
                for (sum, weight) in output.iter_mut().zip(column) {
                    *sum = sum.add_number(&weight.mul_number(x));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use dashu_base::Abs;

    use super::*;

    fn to_rational(x: DoubleDouble) -> Rational {
        Rational::try_from(x.0).unwrap() + Rational::try_from(x.1).unwrap()
    }

    #[test]
    fn each_operation_is_within_half_an_ulp() {
        let mut rng = fastrand::Rng::with_seed(0);
        let half_ulp = Rational::try_from(DoubleDouble::ULP / 2.0).unwrap();
        for _ in 0..2000 {
            let [p, q] = [(); 2]
                .map(|()| Rational::from(rng.i128(..) >> rng.u8(..100)) / Rational::from(rng.u64(1..)));
            // Every other sum nearly cancels.
            let q = if rng.bool() { q } else { q / Rational::from(u64::MAX) - &p };
            let a = DoubleDouble::from_rational(&p);
            let b = DoubleDouble::from_rational(&q);
            let n = 1 + (rng.u64(..u64::MAX) >> rng.u8(..64));
            let x = to_rational(a);
            let y = to_rational(b);
            let root = to_rational(a.mul_number(&a).rsqrt(0));
            let pairs = [
                (x.clone(), p),
                (to_rational(a.add_number(&b)), &x + &y),
                (to_rational(a.mul_number(&b)), &x * &y),
                (to_rational(a.div_integer(n)), &x / Rational::from(n)),
                (
                    to_rational(
                        a.div_count_or_zero(&DoubleDouble::from_u64(n).add_number(&DoubleDouble(0.2, 0.0))),
                    ),
                    &x / Rational::from(n),
                ),
                (&root * &root * to_rational(a.mul_number(&a)), Rational::ONE),
            ];
            for (index, (actual, expected)) in pairs.into_iter().enumerate() {
                assert!(
                    (actual - &expected).abs() <= expected.abs() * &half_ulp,
                    "{index}: {a:?}, {b:?}, {n}"
                );
            }
        }
    }
}
