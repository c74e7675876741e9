//! The operations that every number type implements.

use super::{Constant, FeatureValue, Interval, Smooth, Tensor};

/// The arithmetic operations needed to evaluate terms.
pub trait Number: Clone + Send + Sync + 'static {
    /// Converts the entry of `tensor` at the row-major `index`.
    fn from_tensor_entry(tensor: &Tensor, index: usize) -> Self;
    /// Converts `constant`.
    fn from_constant(constant: &Constant) -> Self;
    /// Converts `feature_value`.
    fn from_feature_value(feature_value: &FeatureValue) -> Self;
    /// Converts the integer `n`.
    fn from_u64(n: u64) -> Self;
    /// Returns `self + other`.
    fn add_number(&self, other: &Self) -> Self;
    /// Returns `self * other`.
    fn mul_number(&self, other: &Self) -> Self;
    /// Returns `-self`.
    fn negated(&self) -> Self;
    /// Returns `self / divisor`. `divisor` must be positive.
    fn div_integer(&self, divisor: u64) -> Self;
    /// Returns `self / count`, or zero if `count` is zero. `count` must be an integer up to rounding error.
    fn div_count_or_zero(&self, count: &Self) -> Self;
    /// Returns the maximum of `self` and `other`.
    fn max_number(&self, other: &Self) -> Self;
    /// Returns the minimum of `self` and `other`.
    fn min_number(&self, other: &Self) -> Self;
    /// Returns `1 / sqrt(self)` for positive `self`. [`Exact`](super::Exact) encloses it to about `bits` bits.
    fn rsqrt(&self, bits: usize) -> Self;
    /// Returns `function(self)`. [`Exact`](super::Exact) encloses it to about `bits` bits.
    fn apply_smooth(&self, function: Smooth, bits: usize) -> Self;
    /// Whether `self > 0`, or `None` if the enclosure is too wide to decide.
    fn is_positive(&self) -> Option<bool>;
    /// Returns an `f64` approximation.
    fn to_approximate_f64(&self) -> f64;
    /// Returns `matrix * vector`.
    fn multiply_matrix_vector(matrix: &Tensor, vector: &[Self]) -> Vec<Self>;

    /// Writes the product of `matrix` and each row of `inputs` to the corresponding row of `outputs`. Float
    /// implementations read the matrix from `entries`, its row-major entries converted to `Self`.
    fn multiply_rows(matrix: &Tensor, _entries: &[Self], inputs: &[Self], outputs: &mut [Self]) {
        for (input, output) in
            inputs.chunks_exact(matrix.column_count()).zip(outputs.chunks_exact_mut(matrix.row_count()))
        {
            output.swap_with_slice(&mut Self::multiply_matrix_vector(matrix, input));
        }
    }

    /// Returns `self * self`. Unlike with [`Self::mul_number`], the resulting enclosure has no negative part.
    fn squared(&self) -> Self {
        self.mul_number(self).max_number(&Self::from_u64(0))
    }
}

/// A number type whose values are intervals that are guaranteed to contain the true result.
pub trait Enclosure: Number {
    /// Converts `range`, whose endpoints must be finite.
    fn from_interval(range: Interval) -> Self;
    /// The lower endpoint, as a point interval.
    fn lower_endpoint(&self) -> Self;
    /// The upper endpoint, as a point interval.
    fn upper_endpoint(&self) -> Self;
    /// Returns the interval from the lower endpoint of `low` to the upper endpoint of `high`.
    fn from_endpoints(low: &Self, high: &Self) -> Self;
    /// Whether the width is within the expected rounding error of this type.
    fn is_tight(&self) -> bool;
    /// Returns an `f64` interval that encloses `self`.
    fn to_interval(&self) -> Interval;
    /// Whether the upper endpoint of `self` is greater than that of `other`.
    fn has_greater_upper_endpoint(&self, other: &Self) -> bool;

    /// Returns the smallest interval that contains `self` and `other`.
    #[inline]
    fn hull(&self, other: &Self) -> Self {
        Self::from_endpoints(&self.min_number(other), &self.max_number(other))
    }
}

/// Computes `matrix * vector` with the scalar operations of `N`.
pub(super) fn multiply_with_scalar_ops<N: Number>(matrix: &Tensor, vector: &[N]) -> Vec<N> {
    let multiply_row = |row: usize| {
        let entry = |column| N::from_tensor_entry(matrix, row * matrix.column_count() + column);
        vector
            .iter()
            .enumerate()
            .fold(N::from_u64(0), |sum, (column, x)| sum.add_number(&entry(column).mul_number(x)))
    };
    (0..matrix.row_count()).map(multiply_row).collect()
}
