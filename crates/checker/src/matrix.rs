//! Matrix products in scaled machine integers, with an exact bound on the error of the scaling.

use std::sync::Arc;

use dhncheck_core::number::Tensor;
use itertools::Itertools;

use super::error::CheckError;
use super::exact::Exact;
use super::range::Range;

/// The absolute value of a scaled matrix entry is at most 2 to this power.
const ENTRY_BITS: isize = 52;
/// The same for a scaled vector coordinate.
const COORDINATE_BITS: isize = 54;
/// With at most this many rows and columns, a dot product fits in an `i128`.
const MAX_DIMENSION: usize = 1 << 20;

/// Numbers rounded down to integer multiples of `2^exponent`.
struct ScaledVector {
    integers: Vec<i64>,
    exponent: isize,
}

impl ScaledVector {
    /// Scales finite `numbers` so that the absolute value of each integer is at most `2^bit_count`.
    fn new(numbers: &[Exact], bit_count: isize) -> Self {
        let exponent = numbers.iter().filter_map(Exact::bound_exponent).max().unwrap_or(0) - bit_count;
        let scale =
            |number: &Exact| i64::try_from(number.floor_scaled(exponent)).expect("`bit_count` is below 63");
        Self { integers: numbers.iter().map(scale).collect(), exponent }
    }

    fn get_unit(&self) -> Exact {
        Exact::from_scaled(1, self.exponent)
    }
}

/// An upper bound on the sum of the absolute values of numbers in `ranges`.
fn bound_magnitude_sum(ranges: &[Range]) -> Exact {
    if !ranges.iter().all(Range::is_finite) {
        return Exact::INFINITY;
    }
    let endpoints = ranges.iter().flat_map(|range| [&range.low, &range.high]);
    let exponent = endpoints.filter_map(Exact::bound_exponent).max();
    exponent.map_or(Exact::ZERO, |exponent| Exact::from_scaled(ranges.len(), exponent))
}

pub struct ScaledMatrix {
    tensor: Arc<Tensor>,
    entries: ScaledVector,
    /// An upper bound on the difference between an entry and its scaled value.
    entry_error: Exact,
}

impl ScaledMatrix {
    pub fn new(tensor: &Arc<Tensor>) -> Result<Self, CheckError> {
        if tensor.row_count().max(tensor.column_count()) > MAX_DIMENSION {
            return Err(CheckError::Unsupported("a matrix has over 2^20 rows or columns"));
        }
        let exact_entries = tensor.to_rationals().iter().map(Exact::from).collect_vec();
        let entries = ScaledVector::new(&exact_entries, ENTRY_BITS);
        let is_exact = std::iter::zip(&exact_entries, &entries.integers)
            .all(|(entry, &integer)| *entry == Exact::from_scaled(integer, entries.exponent));
        let entry_error = if is_exact { Exact::ZERO } else { entries.get_unit() };
        Ok(Self { tensor: Arc::clone(tensor), entries, entry_error })
    }

    fn iter_rows(&self) -> impl Iterator<Item = &[i64]> {
        self.entries.integers.chunks_exact(self.tensor.column_count())
    }

    /// Ranges that contain the product with each vector in `inputs`.
    pub fn multiply_ranges(&self, inputs: &[Range]) -> Vec<Range> {
        if !inputs.iter().all(Range::is_finite) {
            let entries = self.tensor.to_rationals().iter().map(Exact::from).collect_vec();
            let multiply_row = |row: &[Exact]| Range::dot(&row.iter().zip(inputs).collect_vec());
            return entries.chunks_exact(inputs.len()).map(multiply_row).collect();
        }
        // Rounding down the negated upper endpoint rounds the range outward.
        let endpoints = inputs.iter().flat_map(|range| [range.low.clone(), -&range.high]).collect_vec();
        let scaled = ScaledVector::new(&endpoints, COORDINATE_BITS);
        let exponent = self.entries.exponent + scaled.exponent;
        let error = &self.entry_error * &bound_magnitude_sum(inputs);
        let multiply_row = |row: &[i64]| {
            let (mut low, mut high) = (0i128, 0i128);
            for (&entry, &[input_low, negated_high]) in row.iter().zip(scaled.integers.as_chunks().0) {
                let products =
                    [input_low, -negated_high].map(|endpoint| i128::from(entry) * i128::from(endpoint));
                low += products[0].min(products[1]);
                high += products[0].max(products[1]);
            }
            Range {
                low: &Exact::from_scaled(low, exponent) - &error,
                high: Exact::from_scaled(high, exponent) + error.clone(),
            }
        };
        self.iter_rows().map(multiply_row).collect()
    }

    /// Returns `(weights, error)` with `dot(coefficients, self * x) >= dot(weights, x) - error`, for each `x` in
    /// `inputs` whose product is in `outputs`.
    pub fn substitute_coefficients(
        &self,
        coefficients: &[Exact],
        inputs: &[Range],
        outputs: &[Range],
    ) -> (Vec<Exact>, Exact) {
        let scaled = ScaledVector::new(coefficients, COORDINATE_BITS);
        let mut sums = vec![0i128; inputs.len()];
        for (row, &coefficient) in self.iter_rows().zip(&scaled.integers).filter(|pair| *pair.1 != 0) {
            sums.iter_mut()
                .zip(row)
                .for_each(|(sum, &entry)| *sum += i128::from(entry) * i128::from(coefficient));
        }
        let max_bit_count = sums.iter().map(|sum| sum.unsigned_abs().bit_width()).max();
        let shift = max_bit_count.unwrap_or(0).saturating_sub(COORDINATE_BITS as u32);
        let exponent = self.entries.exponent + scaled.exponent + shift as isize;
        let weights = sums.iter().map(|sum| Exact::from_scaled(sum >> shift, exponent)).collect();

        let absolute_sum: i128 = scaled.integers.iter().map(|&integer| i128::from(integer).abs()).sum();
        let weight_error = &self.entry_error * &Exact::from_scaled(absolute_sum, scaled.exponent)
            + Exact::from_scaled(1, exponent);
        let error =
            &weight_error * &bound_magnitude_sum(inputs) + &scaled.get_unit() * &bound_magnitude_sum(outputs);
        (weights, error)
    }
}

#[cfg(test)]
mod tests {
    use dhncheck_core::number::Rational;

    use super::*;

    #[test]
    fn scaled_products_bound_the_exact_ones() {
        let build_fraction =
            |seed: i64| Rational::from((seed * 7_919) % 201 - 100) / Rational::from(3 + seed % 11 * 2);
        let build_numbers =
            |first_seed| (first_seed..first_seed + 4).map(|seed| Exact::from(&build_fraction(seed)));
        for seed in 0..200 {
            let entries = (seed..seed + 16).map(build_fraction).collect_vec();
            let matrix = ScaledMatrix::new(&Arc::new(Tensor::from_rationals(4, entries.clone()))).unwrap();
            let entries = entries.iter().map(Exact::from).collect_vec();
            let inputs = build_numbers(3 * seed).map(Range::from_point).collect_vec();
            let multiply =
                |weights: &[Exact], ranges: &[Range]| Range::dot(&weights.iter().zip(ranges).collect_vec());
            let outputs = entries.chunks(4).map(|row| multiply(row, &inputs)).collect_vec();
            for (exact, enclosure) in outputs.iter().zip(matrix.multiply_ranges(&inputs)) {
                assert_eq!(enclosure.intersect(exact).as_ref(), Some(exact));
            }
            let coefficients = build_numbers(5 * seed).collect_vec();
            let (weights, error) = matrix.substitute_coefficients(&coefficients, &inputs, &outputs);
            assert!(
                (&multiply(&coefficients, &outputs).low - &multiply(&weights, &inputs).low).abs() <= error
            );
            assert!(error < Exact::from_scaled(1, -30));
        }
    }
}
