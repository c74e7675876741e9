//! [`Number`] for `f32` and `f64`.

use multiversion::multiversion;

use super::vector_kernels::combine_rows;
use super::{Constant, FeatureValue, MatrixView, Number, Smooth, Tensor};

/// Computes `matrix * vector` in `f32`. Each sum runs over the columns in order, rounding after each operation.
#[multiversion(targets("x86_64+avx2"))]
fn multiply_matrix_vector_f32(matrix: &Tensor, vector: &[f32]) -> Vec<f32> {
    let mut total = vec![0.0; matrix.row_count()];
    for (column, &scale) in matrix.transposed().chunks_exact(total.len()).zip(vector) {
        for (sum, &entry) in total.iter_mut().zip(column) {
            *sum += entry as f32 * scale;
        }
    }
    total
}

macro_rules! implement_number {
    ($float:ty, $multiply:expr) => {
        impl Number for $float {
            #[inline]
            fn from_tensor_entry(tensor: &Tensor, index: usize) -> Self {
                tensor.floats()[index] as Self
            }
            #[inline]
            fn from_constant(constant: &Constant) -> Self {
                constant.float() as Self
            }
            #[inline]
            fn from_feature_value(feature_value: &FeatureValue) -> Self {
                feature_value.to_f64() as Self
            }
            #[inline]
            fn apply_smooth(&self, function: Smooth, _bits: usize) -> Self {
                function.evaluate_f64(f64::from(*self)) as Self
            }
            #[inline]
            fn from_u64(n: u64) -> Self {
                n as Self
            }
            #[inline]
            fn add_number(&self, other: &Self) -> Self {
                self + other
            }
            #[inline]
            fn mul_number(&self, other: &Self) -> Self {
                self * other
            }
            #[inline]
            fn negated(&self) -> Self {
                -self
            }
            #[inline]
            fn div_integer(&self, divisor: u64) -> Self {
                self / divisor as Self
            }
            #[inline]
            fn max_number(&self, other: &Self) -> Self {
                if self > other { *self } else { *other }
            }
            #[inline]
            fn min_number(&self, other: &Self) -> Self {
                if self < other { *self } else { *other }
            }
            #[inline]
            fn div_count_or_zero(&self, count: &Self) -> Self {
                if *count < 0.5 { 0.0 } else { self / count.round_ties_even() }
            }
            #[inline]
            fn rsqrt(&self, _bits: usize) -> Self {
                self.sqrt().recip()
            }
            #[inline]
            fn is_positive(&self) -> Option<bool> {
                Some(*self > 0.0)
            }
            #[inline]
            fn to_approximate_f64(&self) -> f64 {
                f64::from(*self)
            }
            #[inline]
            fn multiply_matrix_vector(matrix: &Tensor, vector: &[Self]) -> Vec<Self> {
                $multiply(matrix, vector)
            }
            fn multiply_rows(matrix: &Tensor, entries: &[Self], inputs: &[Self], outputs: &mut [Self]) {
                let transposed = MatrixView::new(entries, matrix.column_count()).transposed();
                MatrixView::new(inputs, matrix.column_count()).multiply(transposed, outputs, false);
            }
        }
    };
}

implement_number!(f64, |matrix: &Tensor, vector| combine_rows(matrix.transposed(), vector));
implement_number!(f32, multiply_matrix_vector_f32);
