//! Exact rationals and rational intervals.

use std::fmt;

use dashu_base::{BitTest, SquareRoot, UnsignedAbs};
use dashu_int::{IBig, UBig};

use super::tensor::ScaledIntegers;
use super::{Constant, Enclosure, FeatureValue, Interval, Number, Rational, Smooth, Tensor};

/// A rational, or a rational interval that encloses an irrational or undetermined value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Exact {
    low: Rational,
    /// `None` for a single rational, and otherwise greater than `low`.
    high: Option<Rational>,
    /// Whether the value may be any real, as after `rsqrt` of an interval that contains zero. The endpoints are then
    /// the placeholders -1 and 1.
    is_unbounded: bool,
}

impl Exact {
    /// Returns the value, if it is a single rational.
    pub fn as_rational(&self) -> Option<&Rational> {
        self.high.is_none().then_some(&self.low)
    }

    /// The lower and upper endpoints, or `None` if the interval is unbounded.
    pub fn endpoints(&self) -> Option<[&Rational; 2]> {
        (!self.is_unbounded).then(|| [&self.low, self.upper_bound()])
    }

    /// Returns the whole real line.
    pub fn unbounded() -> Self {
        Self { is_unbounded: true, ..Self::from_bounds(Rational::NEG_ONE, Rational::ONE) }
    }

    /// Returns `self`, or the whole real line if any of `operands` is unbounded.
    fn propagate_unbounded<'a>(self, operands: impl IntoIterator<Item = &'a Self>) -> Self {
        if operands.into_iter().any(|operand| operand.is_unbounded) { Self::unbounded() } else { self }
    }

    fn from_bounds(low: Rational, high: Rational) -> Self {
        Self { high: (high != low).then_some(high), low, is_unbounded: false }
    }

    fn upper_bound(&self) -> &Rational {
        self.high.as_ref().unwrap_or(&self.low)
    }

    /// Applies `operation`, which must be non-decreasing in both arguments.
    fn apply_monotone(&self, other: &Self, operation: impl Fn(&Rational, &Rational) -> Rational) -> Self {
        let low = operation(&self.low, &other.low);
        if self.high.is_none() && other.high.is_none() {
            return low.into();
        }
        Self::from_bounds(low, operation(self.upper_bound(), other.upper_bound()))
            .propagate_unbounded([self, other])
    }
}

impl From<Rational> for Exact {
    fn from(low: Rational) -> Self {
        Self { low, high: None, is_unbounded: false }
    }
}

/// A fraction, or a range `low..high` of fractions.
impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.high {
            _ if self.is_unbounded => f.write_str("-inf..inf"),
            None => write!(f, "{}", self.low),
            Some(high) => write!(f, "{}..{high}", self.low),
        }
    }
}

/// Returns `1 / sqrt(value)`: exactly if it is rational, and otherwise between adjacent fixed-point numbers with a
/// precision of about `bits`.
fn enclose_rsqrt(value: &Rational, bits: usize) -> Exact {
    let (numerator, denominator) = (value.numerator().unsigned_abs(), value.denominator());
    let root_numerator = denominator.sqrt();
    let root_denominator = numerator.sqrt();
    if root_numerator.sqr() == *denominator && root_denominator.sqr() == numerator {
        return Rational::from_parts(root_numerator.into(), root_denominator).into();
    }
    let fraction_bits = bits + numerator.bit_len().saturating_sub(denominator.bit_len());
    let floor = IBig::from(((denominator << (2 * fraction_bits)) / numerator).sqrt());
    let from_fixed_point = |mantissa| Rational::from_parts(mantissa, UBig::ONE << fraction_bits);
    Exact::from_bounds(from_fixed_point(floor.clone()), from_fixed_point(floor + 1))
}

impl Number for Exact {
    fn from_tensor_entry(tensor: &Tensor, index: usize) -> Self {
        tensor.get_rational(index).into()
    }

    fn from_constant(constant: &Constant) -> Self {
        constant.rational().clone().into()
    }

    fn from_feature_value(feature_value: &FeatureValue) -> Self {
        feature_value.to_rational().into()
    }

    fn apply_smooth(&self, function: Smooth, bits: usize) -> Self {
        function.apply_to_exact(self, bits)
    }

    fn from_u64(n: u64) -> Self {
        Rational::from(n).into()
    }

    fn add_number(&self, other: &Self) -> Self {
        self.apply_monotone(other, |a, b| a + b)
    }

    fn mul_number(&self, other: &Self) -> Self {
        let first = Self::from(&self.low * &other.low);
        if self.high.is_none() && other.high.is_none() {
            return first;
        }
        let corners = [
            &self.low * other.upper_bound(),
            self.upper_bound() * &other.low,
            self.upper_bound() * other.upper_bound(),
        ];
        corners
            .into_iter()
            .fold(first, |hull, corner| hull.hull(&corner.into()))
            .propagate_unbounded([self, other])
    }

    fn negated(&self) -> Self {
        Self {
            low: -self.upper_bound(),
            high: self.high.as_ref().map(|_| -&self.low),
            is_unbounded: self.is_unbounded,
        }
    }

    fn div_integer(&self, divisor: u64) -> Self {
        self.mul_number(&Rational::from_parts(IBig::ONE, divisor.into()).into())
    }

    fn div_count_or_zero(&self, count: &Self) -> Self {
        let count = count.as_rational().expect("a count is an integer");
        if count.is_zero() { Self::from_u64(0) } else { self.mul_number(&(Rational::ONE / count).into()) }
    }

    fn max_number(&self, other: &Self) -> Self {
        self.apply_monotone(other, |a, b| a.max(b).clone())
    }

    fn min_number(&self, other: &Self) -> Self {
        self.apply_monotone(other, |a, b| a.min(b).clone())
    }

    fn rsqrt(&self, bits: usize) -> Self {
        let Some([low, high]) = self.endpoints() else { return Self::unbounded() };
        Self::from_endpoints(&enclose_rsqrt(high, bits), &enclose_rsqrt(low, bits))
    }

    fn is_positive(&self) -> Option<bool> {
        let positive = self.low > Rational::ZERO;
        (positive || *self.upper_bound() <= Rational::ZERO).then_some(positive)
    }

    fn to_approximate_f64(&self) -> f64 {
        match &self.high {
            None => self.low.to_f64().value(),
            Some(_) => self.to_interval().to_approximate_f64(),
        }
    }

    /// Uses integers over a common denominator, so that each row needs one gcd reduction instead of one per operation.
    fn multiply_matrix_vector(matrix: &Tensor, vector: &[Self]) -> Vec<Self> {
        let weights = matrix.scaled_integers();
        let dot = |row: &[IBig], operand: &ScaledIntegers, weight_filter: fn(&IBig) -> bool| {
            let pairs = row.iter().zip(&operand.numerators).filter(|(w, x)| weight_filter(w) && !x.is_zero());
            let total = pairs.fold(IBig::ZERO, |total, (w, x)| total + w * x);
            Rational::from_parts(total, &weights.denominator * &operand.denominator)
        };
        let lows = ScaledIntegers::new(vector.iter().map(|x| x.low.clone()).collect());
        let widths = (vector.iter().any(|x| x.high.is_some()))
            .then(|| ScaledIntegers::new(vector.iter().map(|x| x.upper_bound() - &x.low).collect()));
        let multiply_row = |row: &[IBig]| {
            let base = dot(row, &lows, |_| true);
            let Some(widths) = &widths else { return base.into() };
            Self::from_bounds(
                &base + dot(row, widths, |w| *w < IBig::ZERO),
                &base + dot(row, widths, |w| *w > IBig::ZERO),
            )
            .propagate_unbounded(vector)
        };
        weights.numerators.chunks_exact(vector.len()).map(multiply_row).collect()
    }
}

impl Enclosure for Exact {
    fn from_interval(Interval { low, high }: Interval) -> Self {
        let [low, high] =
            [low, high].map(|endpoint| Rational::try_from(endpoint).expect("the range is finite"));
        Self::from_bounds(low, high)
    }

    fn lower_endpoint(&self) -> Self {
        Self::from(self.low.clone()).propagate_unbounded([self])
    }

    fn upper_endpoint(&self) -> Self {
        Self::from(self.upper_bound().clone()).propagate_unbounded([self])
    }

    fn from_endpoints(low: &Self, high: &Self) -> Self {
        Self::from_bounds(low.low.clone(), high.upper_bound().clone()).propagate_unbounded([low, high])
    }

    fn is_tight(&self) -> bool {
        self.high.is_none()
    }

    fn to_interval(&self) -> Interval {
        if self.is_unbounded {
            return Interval::UNBOUNDED;
        }
        let low = Interval::from_rational(&self.low);
        self.high.as_ref().map_or(low, |high| low.hull(&Interval::from_rational(high)))
    }

    fn has_greater_upper_endpoint(&self, other: &Self) -> bool {
        !other.is_unbounded && (self.is_unbounded || self.upper_bound() > other.upper_bound())
    }
}
