//! Vectorised loops over `f64` slices.

use multiversion::multiversion;

/// Computes `total += scale * row`.
#[inline(always)]
pub fn add_scaled(total: &mut [f64], scale: f64, row: &[f64]) {
    for (sum, entry) in total.iter_mut().zip(row) {
        *sum += scale * entry;
    }
}

/// The dot product, summed in lanes so that it vectorises.
#[inline(always)]
pub fn dot(left: &[f64], right: &[f64]) -> f64 {
    let (left_chunks, left_remainder) = left.as_chunks::<4>();
    let (right_chunks, right_remainder) = right.as_chunks::<4>();
    let mut lanes = [0.0; 4];
    for (a, b) in left_chunks.iter().zip(right_chunks) {
        for lane in 0..4 {
            lanes[lane] += a[lane] * b[lane];
        }
    }
    lanes.iter().sum::<f64>() + left_remainder.iter().zip(right_remainder).map(|(a, b)| a * b).sum::<f64>()
}

/// Returns the sum of the rows of the row-major `matrix`, weighted by `scales`. Skips zero scales, which are common
/// after a ReLU.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn combine_rows(matrix: &[f64], scales: &[f64]) -> Vec<f64> {
    let mut total = vec![0.0; matrix.len() / scales.len()];
    for (row, &scale) in matrix.chunks_exact(total.len()).zip(scales) {
        if scale != 0.0 {
            add_scaled(&mut total, scale, row);
        }
    }
    total
}
