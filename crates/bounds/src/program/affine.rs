//! Affine maps: dense matrices, sparse entries and a bias.

use std::sync::Arc;

use dhncheck_core::number::{Interval, Number};

use crate::lanes::{Lanes, Scalar};
use crate::matrix::Matrix;

/// A constant of an affine map. Its exact value is a rational within `range`.
#[derive(Clone, Copy, Debug)]
pub struct Weight {
    pub range: Interval,
    /// The float approximation that the passes compute with.
    pub centre: f64,
}

impl From<Interval> for Weight {
    fn from(range: Interval) -> Self {
        Self { range, centre: if range.low == range.high { range.low } else { range.to_approximate_f64() } }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SparseEntry {
    /// The offset within the map's outputs.
    pub output: usize,
    /// A coordinate of the program.
    pub input: usize,
    pub weight: Weight,
}

#[derive(Clone, Debug)]
pub struct Affine {
    /// Matrices, each with the first coordinate of its operand.
    pub dense: Vec<(Arc<Matrix>, usize)>,
    pub sparse: Vec<SparseEntry>,
    pub bias: Vec<Weight>,
    /// The index of the trainable tensor that `bias` is. Such a map has no other part.
    pub bias_parameter: Option<usize>,
}

impl Affine {
    pub fn from_constant(values: impl IntoIterator<Item = Interval>) -> Self {
        Self {
            dense: Vec::new(),
            sparse: Vec::new(),
            bias: values.into_iter().map(Weight::from).collect(),
            bias_parameter: None,
        }
    }

    pub fn from_matrix(matrix: Arc<Matrix>, operand: usize) -> Self {
        let zero = Self::from_constant(vec![Interval::point(0.0); matrix.tensor.row_count()]);
        Self { dense: vec![(matrix, operand)], ..zero }
    }

    /// The map whose outputs are these coordinates.
    pub fn from_coordinates(coordinates: impl IntoIterator<Item = usize>) -> Self {
        let weight = Interval::point(1.0).into();
        let entries =
            coordinates.into_iter().enumerate().map(|(output, input)| SparseEntry { output, input, weight });
        let sparse: Vec<_> = entries.collect();
        Self {
            bias: vec![Interval::point(0.0).into(); sparse.len()],
            dense: Vec::new(),
            sparse,
            bias_parameter: None,
        }
    }

    /// Replaces each trainable tensor by its element of `parameters`.
    pub fn set_parameters(&mut self, parameters: &[Arc<Matrix>]) {
        for (matrix, _) in &mut self.dense {
            if let Some(index) = matrix.parameter {
                *matrix = Arc::clone(&parameters[index]);
            }
        }
        if let Some(index) = self.bias_parameter {
            self.bias = parameters[index]
                .tensor
                .floats()
                .iter()
                .map(|&entry| Interval::point(entry).into())
                .collect();
        }
    }

    /// The first coordinate, if the map only copies consecutive coordinates.
    pub fn as_copy(&self) -> Option<usize> {
        let first = self.sparse.first()?.input;
        let is_copied = |(index, entry): (usize, &SparseEntry)| {
            entry.output == index
                && entry.input == first + index
                && entry.weight.range == Interval::point(1.0)
        };
        let is_copy = self.dense.is_empty()
            && self.sparse.len() == self.bias.len()
            && self.sparse.iter().enumerate().all(is_copied)
            && self.bias.iter().all(|bias| bias.range == Interval::point(0.0));
        is_copy.then_some(first)
    }

    pub fn add_map(mut self, other: Self) -> Self {
        self.dense.extend(other.dense);
        self.sparse.extend(other.sparse);
        for (bias, addend) in self.bias.iter_mut().zip(other.bias) {
            *bias = bias.range.add_number(&addend.range).into();
        }
        self
    }

    /// Multiplies each output by its element of `factors`. The map must have no dense part.
    pub fn scale(mut self, factors: &[Interval]) -> Self {
        assert!(self.dense.is_empty(), "a dense matrix cannot be scaled");
        for entry in &mut self.sparse {
            entry.weight = entry.weight.range.mul_number(&factors[entry.output]).into();
        }
        for (bias, factor) in self.bias.iter_mut().zip(factors) {
            *bias = bias.range.mul_number(factor).into();
        }
        self
    }

    /// Appends the outputs of `other`. Neither map may have a dense part.
    pub fn append(&mut self, other: Self) {
        assert!(self.dense.is_empty() && other.dense.is_empty(), "a dense matrix cannot be concatenated");
        let offset = self.bias.len();
        self.sparse
            .extend(other.sparse.iter().map(|&entry| SparseEntry { output: offset + entry.output, ..entry }));
        self.bias.extend(other.bias);
    }

    /// The sum of all outputs. The map must have no dense part.
    pub fn sum_outputs(mut self) -> Self {
        assert!(self.dense.is_empty(), "the rows of a dense matrix cannot be summed");
        self.sparse.iter_mut().for_each(|entry| entry.output = 0);
        let bias = self.bias.iter().fold(Interval::point(0.0), |sum, bias| sum.add_number(&bias.range));
        Self { bias: vec![bias.into()], ..self }
    }

    /// The coordinates that it reads, with repeats.
    pub fn iter_inputs(&self) -> impl Iterator<Item = usize> {
        let dense =
            self.dense.iter().flat_map(|(matrix, start)| *start..start + matrix.tensor.column_count());
        dense.chain(self.sparse.iter().map(|entry| entry.input))
    }

    /// The range of each output, given the `bounds` of the program's coordinates.
    pub fn compute_ranges(&self, bounds: &[Interval]) -> Vec<Interval> {
        let mut ranges: Vec<_> = self.bias.iter().map(|bias| bias.range).collect();
        for (matrix, start) in &self.dense {
            let products = Interval::multiply_matrix_vector(
                &matrix.tensor,
                &bounds[*start..][..matrix.tensor.column_count()],
            );
            ranges.iter_mut().zip(products).for_each(|(range, product)| *range = range.add_number(&product));
        }
        for entry in &self.sparse {
            ranges[entry.output] =
                ranges[entry.output].add_number(&entry.weight.range.mul_number(&bounds[entry.input]));
        }
        ranges
    }

    /// Computes `outputs` from the program's `values`.
    #[inline(always)]
    pub fn evaluate<F: Scalar>(&self, values: &[Lanes<F>], outputs: &mut [Lanes<F>]) {
        for (output, bias) in outputs.iter_mut().zip(&self.bias) {
            *output = Lanes::splat(bias.centre);
        }
        for (matrix, start) in &self.dense {
            matrix.add_product(&values[*start..][..matrix.tensor.column_count()], outputs);
        }
        for entry in &self.sparse {
            outputs[entry.output] =
                values[entry.input].mul_add(Lanes::splat(entry.weight.centre), outputs[entry.output]);
        }
    }

    /// Adds to the program's `coefficients` the transposed linear part times `output_coefficients`.
    #[inline(always)]
    pub fn backpropagate<F: Scalar>(&self, output_coefficients: &[Lanes<F>], coefficients: &mut [Lanes<F>]) {
        for (matrix, start) in &self.dense {
            matrix.add_transposed_product(
                output_coefficients,
                &mut coefficients[*start..][..matrix.tensor.column_count()],
            );
        }
        for entry in &self.sparse {
            let weight = Lanes::splat(entry.weight.centre);
            coefficients[entry.input] =
                output_coefficients[entry.output].mul_add(weight, coefficients[entry.input]);
        }
    }
}
