//! Floating-point matrix products, and upper bounds on matrix norms.

use gemm::{Parallelism, gemm};
use num_traits::NumAssign;

use super::{Number, Tensor};

/// `f32` or `f64`.
pub trait Float: Number + num_traits::Float + NumAssign {}

impl Float for f32 {}
impl Float for f64 {}

/// A strided view of a slice as a matrix. `shape` and `strides` are ordered `[rows, columns]`.
#[derive(Clone, Copy)]
pub struct MatrixView<'a, F> {
    entries: &'a [F],
    shape: [usize; 2],
    strides: [isize; 2],
}

impl<'a, F: Float> MatrixView<'a, F> {
    /// Views `entries` as a row-major matrix with `columns` columns.
    pub fn new(entries: &'a [F], columns: usize) -> Self {
        Self { entries, shape: [entries.len() / columns, columns], strides: [columns as isize, 1] }
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    /// Writes `self * other` to the row-major matrix `product`, or adds it if `accumulate` is true.
    pub fn multiply(self, other: Self, product: &mut [F], accumulate: bool) {
        let [rows, inner] = self.shape;
        let [other_inner, columns] = other.shape;
        assert!(inner == other_inner && product.len() == rows * columns, "the matrix shapes must match");
        // SAFETY: each view's shape and strides stay within its slice, and the product's size was just checked.
        unsafe {
            #[rustfmt::skip]
            gemm(
                rows, columns, inner,
                product.as_mut_ptr(), 1, columns as isize, accumulate,
                self.entries.as_ptr(), self.strides[1], self.strides[0],
                other.entries.as_ptr(), other.strides[1], other.strides[0],
                F::one(), F::one(), false, false, false, Parallelism::None,
            );
        }
    }
}

/// The largest Gram matrix that is computed to tighten a spectral norm bound.
const MAX_GRAM_DIMENSION: usize = 512;
/// After this many squarings, the bound exceeds the spectral norm by at most the 32nd root of the dimension, as a
/// factor.
const SQUARING_COUNT: usize = 4;

impl Tensor {
    /// Returns upper bounds on the spectral and the Frobenius norm. Both are infinite unless
    /// [`Self::has_safe_magnitudes`].
    pub fn compute_norm_bounds(&self) -> (f64, f64) {
        if !self.has_safe_magnitudes() {
            return (f64::INFINITY, f64::INFINITY);
        }
        let frobenius_bound = bound_frobenius_norm(self.floats());
        (
            bound_spectral_norm(self.floats(), self.column_count(), SQUARING_COUNT)
                + f64::EPSILON * frobenius_bound,
            frobenius_bound,
        )
    }
}

/// Returns an upper bound on the Frobenius norm. The last addend covers entries whose squares underflow.
fn bound_frobenius_norm(entries: &[f64]) -> f64 {
    let rounding_factor = (entries.len() + 8) as f64 * f64::EPSILON;
    entries.iter().map(|x| x * x).sum::<f64>().sqrt() * (1.0 + rounding_factor) + 1e-140
}

/// Returns an upper bound on the spectral norm of `M`. Its square is the spectral norm of the Gram matrix `M Mᵀ`, for
/// which the Frobenius norm is a tighter bound; this step is applied up to `squarings` times.
fn bound_spectral_norm(entries: &[f64], columns: usize, squarings: usize) -> f64 {
    let frobenius_bound = bound_frobenius_norm(entries);
    let matrix = MatrixView::new(entries, columns);
    let wide = if matrix.shape[0] <= columns { matrix } else { matrix.transposed() };
    let [dimension, inner] = wide.shape;
    if squarings == 0
        || dimension == 1
        || dimension > MAX_GRAM_DIMENSION
        || !(1e-70..1e70).contains(&frobenius_bound)
    {
        return frobenius_bound;
    }
    let mut gram = vec![0.0; dimension * dimension];
    wide.multiply(wide.transposed(), &mut gram, false);
    let rounding_error = (inner + 8) as f64 * f64::EPSILON * frobenius_bound * frobenius_bound;
    ((bound_spectral_norm(&gram, dimension, squarings - 1) + rounding_error).sqrt()
        * (1.0 + 4.0 * f64::EPSILON))
        .min(frobenius_bound)
}
