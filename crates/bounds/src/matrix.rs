//! Products of a weight matrix with a batch of vectors.
//!
//! The kernel skips coordinates that are zero in every lane. Those are most of them in a backward pass that starts from
//! unit vectors or crosses inactive ReLUs, and a general GEMM cannot use that.

use std::sync::{Arc, OnceLock};

use dhncheck_core::number::Tensor;
use pulp::{Arch, Simd, WithSimd};

use super::lanes::{Lanes, Scalar};

/// The number of accumulators that are kept in registers at once.
const BLOCK_WIDTH: usize = 8;

/// A tensor with the `f32` copies that the search uses.
#[derive(Debug)]
pub struct Matrix {
    pub tensor: Arc<Tensor>,
    /// Its index among the model's parameters, if it is being trained.
    pub parameter: Option<usize>,
    single: OnceLock<Vec<f32>>,
    single_transposed: OnceLock<Vec<f32>>,
}

impl Matrix {
    pub fn new(tensor: Arc<Tensor>, parameter: Option<usize>) -> Self {
        Self { tensor, parameter, single: OnceLock::new(), single_transposed: OnceLock::new() }
    }

    /// The entries in row-major order, rounded to nearest.
    pub fn get_f32_entries(&self) -> &[f32] {
        select_entries(&self.single, self.tensor.floats())
    }

    /// `outputs += matrix * inputs`.
    pub fn add_product<F: Scalar>(&self, inputs: &[Lanes<F>], outputs: &mut [Lanes<F>]) {
        let entries = select_entries(&self.single_transposed, self.tensor.transposed());
        Arch::new().dispatch(RowCombination { entries, scales: inputs, totals: outputs });
    }

    /// `inputs += transpose(matrix) * outputs`.
    pub fn add_transposed_product<F: Scalar>(&self, outputs: &[Lanes<F>], inputs: &mut [Lanes<F>]) {
        let entries = select_entries(&self.single, self.tensor.floats());
        Arch::new().dispatch(RowCombination { entries, scales: outputs, totals: inputs });
    }
}

fn select_entries<'a, F: Scalar>(single: &'a OnceLock<Vec<f32>>, double: &'a [f64]) -> &'a [F] {
    F::select(|| single.get_or_init(|| double.iter().map(|&entry| entry as f32).collect()), || double)
}

/// Adds to `totals` each row of the row-major `entries` times its element of `scales`.
struct RowCombination<'a, F> {
    entries: &'a [F],
    scales: &'a [Lanes<F>],
    totals: &'a mut [Lanes<F>],
}

impl<F: Scalar> WithSimd for RowCombination<'_, F> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let mut rows = Vec::with_capacity(self.scales.len());
        for (row, scale) in self.entries.chunks_exact(self.totals.len()).zip(self.scales) {
            if !scale.is_zero() {
                rows.push((row, scale));
            }
        }
        let (blocks, remainder) = self.totals.as_chunks_mut::<BLOCK_WIDTH>();
        let remainder_start = blocks.len() * BLOCK_WIDTH;
        for (index, block) in blocks.iter_mut().enumerate() {
            add_block(simd, &rows, block, index * BLOCK_WIDTH);
        }
        for (index, total) in remainder.iter_mut().enumerate() {
            add_block(simd, &rows, std::array::from_mut(total), remainder_start + index);
        }
    }
}

/// Updates the `totals` of the columns from `first_column` on.
#[inline(always)]
fn add_block<S: Simd, F: Scalar, const WIDTH: usize>(
    simd: S,
    rows: &[(&[F], &Lanes<F>)],
    totals: &mut [Lanes<F>; WIDTH],
    first_column: usize,
) {
    for register in 0..F::as_registers::<S>(&totals[0].0).len() {
        let mut sums: [_; WIDTH] =
            std::array::from_fn(|column| F::as_registers::<S>(&totals[column].0)[register]);
        for &(row, scale) in rows {
            let weights = &row[first_column..][..WIDTH];
            let scale = F::as_registers::<S>(&scale.0)[register];
            for column in 0..WIDTH {
                sums[column] = F::add_scaled(simd, sums[column], scale, weights[column]);
            }
        }
        for column in 0..WIDTH {
            F::as_registers_mut::<S>(&mut totals[column].0)[register] = sums[column];
        }
    }
}
