//! Exact tensors, with cached conversions to each number type.

use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use dashu_int::{IBig, UBig};
use itertools::Itertools;
use rustc_hash::FxHasher;

use super::interval::MIN_SAFE_MAGNITUDE;
use super::vector_kernels::combine_rows;
use super::{Constant, Interval, Rational, lcm};

/// A tensor with more distinct absolute values than this is classified as trained.
const MAX_HANDWRITTEN_MAGNITUDES: usize = 10;
/// A tensor with a denominator larger than this is classified as trained.
const MAX_HANDWRITTEN_DENOMINATOR: u32 = 1_024;

/// Rationals as integers over a common denominator.
#[derive(Debug)]
pub(super) struct ScaledIntegers {
    pub numerators: Vec<IBig>,
    pub denominator: UBig,
}

impl ScaledIntegers {
    pub fn new(values: Vec<Rational>) -> Self {
        let denominator = values.iter().map(Rational::denominator).fold(UBig::ONE, lcm);
        let numerators = values.iter().map(|v| v.numerator() * (&denominator / v.denominator())).collect();
        Self { numerators, denominator }
    }

    /// Converts finite `floats`, whose denominators are powers of two.
    fn from_floats(floats: &[f64]) -> Self {
        let decode = |&float: &f64| {
            let (mantissa, exponent, sign) = num_traits::Float::integer_decode(float);
            let shift = mantissa.trailing_zeros() % u64::BITS;
            (
                i64::from(sign) * (mantissa >> shift) as i64,
                if mantissa == 0 { 0 } else { i32::from(exponent) + shift as i32 },
            )
        };
        let min_exponent = floats.iter().map(|float| decode(float).1).fold(0, i32::min);
        let scale =
            |(mantissa, exponent): (i64, i32)| IBig::from(mantissa) << (exponent - min_exponent) as usize;
        Self {
            numerators: floats.iter().map(decode).map(scale).collect(),
            denominator: UBig::ONE << min_exponent.unsigned_abs() as usize,
        }
    }
}

/// A constant matrix in row-major order. A vector is a matrix of one row.
#[derive(Debug)]
pub struct Tensor {
    columns: usize,
    floats: Vec<f64>,
    /// The exact entries, if `floats` does not represent all of them exactly.
    exact_entries: Option<Vec<Constant>>,
    name: Option<String>,
    fingerprint: u64,
    has_safe_magnitudes: bool,
    transposed: OnceLock<Vec<f64>>,
    transposed_magnitudes: OnceLock<Vec<f64>>,
    scaled_integers: OnceLock<ScaledIntegers>,
}

impl Tensor {
    /// Creates a parameter from `floats`, which must be finite. `name` is its key in the weights file.
    pub fn from_weights(name: &str, columns: usize, floats: Vec<f64>) -> Self {
        Self::new(Some(name.to_owned()), columns, floats, None)
    }

    /// Creates an unnamed tensor from `entries`, such as literals in the source.
    pub fn from_rationals(columns: usize, entries: Vec<Rational>) -> Self {
        let entries: Vec<Constant> = entries.into_iter().map(Constant::from).collect();
        let is_inexact = entries.iter().any(|entry| entry.enclosure() != Interval::point(entry.float()));
        Self::new(None, columns, entries.iter().map(Constant::float).collect(), is_inexact.then_some(entries))
    }

    fn new(
        name: Option<String>,
        columns: usize,
        floats: Vec<f64>,
        exact_entries: Option<Vec<Constant>>,
    ) -> Self {
        let mut hasher = FxHasher::default();
        floats.iter().for_each(|float| hasher.write_u64((float + 0.0).to_bits()));
        let mut tensor = Self {
            columns,
            floats,
            exact_entries,
            name,
            fingerprint: hasher.finish(),
            has_safe_magnitudes: false,
            transposed: OnceLock::new(),
            transposed_magnitudes: OnceLock::new(),
            scaled_integers: OnceLock::new(),
        };
        let is_safe = |magnitude: f64| {
            magnitude == 0.0 || (MIN_SAFE_MAGNITUDE..1.0 / MIN_SAFE_MAGNITUDE).contains(&magnitude)
        };
        tensor.has_safe_magnitudes = match &tensor.exact_entries {
            Some(entries) => entries.iter().all(|entry| is_safe(entry.enclosure().magnitude())),
            None => tensor.floats.iter().all(|float| is_safe(float.abs())),
        };
        tensor
    }

    /// The same entries under `name`. The term graph never folds a named tensor.
    pub fn with_name(self, name: String) -> Self {
        Self { name: Some(name), ..self }
    }

    /// The same entries as a literal.
    pub fn without_name(&self) -> Self {
        Self::new(None, self.columns, self.floats.clone(), self.exact_entries.clone())
    }

    /// The key in the weights file, if it is a parameter.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Whether the entries look trained: many distinct magnitudes, or a large denominator. It does not matter whether
    /// they are literals or stored weights.
    pub fn has_trained_entries(&self) -> bool {
        let has_large_denominator =
            |index| *self.get_rational(index).denominator() > UBig::from(MAX_HANDWRITTEN_DENOMINATOR);
        let distinct_indices = (0..self.len()).unique_by(|&index| self.floats[index].abs().to_bits());
        let distinct_indices = distinct_indices.take(MAX_HANDWRITTEN_MAGNITUDES + 1).collect_vec();
        match distinct_indices.len() {
            // A threshold may have any number of digits, also where it is broadcast.
            1 => false,
            count => {
                count > MAX_HANDWRITTEN_MAGNITUDES || distinct_indices.into_iter().any(has_large_denominator)
            }
        }
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.floats.len() / self.columns
    }

    /// The number of columns.
    pub fn column_count(&self) -> usize {
        self.columns
    }

    /// The number of entries, which is never zero.
    #[expect(clippy::len_without_is_empty, reason = "a tensor is never empty")]
    pub fn len(&self) -> usize {
        self.floats.len()
    }

    /// The entries, rounded to nearest.
    pub fn floats(&self) -> &[f64] {
        &self.floats
    }

    /// Returns the exact entry at the row-major `index`.
    pub fn get_rational(&self, index: usize) -> Rational {
        match &self.exact_entries {
            Some(entries) => entries[index].rational().clone(),
            None => Rational::try_from(self.floats[index]).expect("stored weights are finite"),
        }
    }

    /// Returns all exact entries, in row-major order.
    pub fn to_rationals(&self) -> Vec<Rational> {
        (0..self.len()).map(|index| self.get_rational(index)).collect()
    }

    /// Returns the submatrix with the column indices `columns`.
    pub fn select_columns(&self, columns: &[usize]) -> Self {
        let indices = || {
            (0..self.row_count())
                .flat_map(|row| columns.iter().map(move |column| row * self.columns + column))
        };
        let exact_entries =
            self.exact_entries.as_ref().map(|entries| indices().map(|i| entries[i].clone()).collect());
        Self::new(
            self.name.clone(),
            columns.len(),
            indices().map(|i| self.floats[i]).collect(),
            exact_entries,
        )
    }

    /// Returns the row vector `scales` times this matrix, rounded to nearest.
    pub fn combine_rows(&self, scales: &[f64]) -> Vec<f64> {
        combine_rows(&self.floats, scales)
    }

    /// Returns `|self| * vector`, with element-wise absolute values, rounded to nearest.
    pub fn multiply_magnitudes(&self, vector: &[f64]) -> Vec<f64> {
        combine_rows(self.transposed_magnitudes(), vector)
    }

    /// Whether every entry is zero or far from underflow and overflow, as a relative error bound needs.
    pub fn has_safe_magnitudes(&self) -> bool {
        self.has_safe_magnitudes
    }

    #[inline]
    pub(super) fn get_enclosure(&self, index: usize) -> Interval {
        self.exact_entries
            .as_ref()
            .map_or(Interval::point(self.floats[index]), |entries| entries[index].enclosure())
    }

    pub fn transposed(&self) -> &[f64] {
        self.transposed.get_or_init(|| {
            (0..self.columns).flat_map(|c| self.floats[c..].iter().step_by(self.columns).copied()).collect()
        })
    }

    /// The absolute values of [`Self::transposed`].
    pub fn transposed_magnitudes(&self) -> &[f64] {
        self.transposed_magnitudes.get_or_init(|| self.transposed().iter().map(|entry| entry.abs()).collect())
    }

    pub(super) fn scaled_integers(&self) -> &ScaledIntegers {
        self.scaled_integers.get_or_init(|| match self.exact_entries {
            Some(_) => ScaledIntegers::new(self.to_rationals()),
            None => ScaledIntegers::from_floats(&self.floats),
        })
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        (self.fingerprint, self.columns, &self.name) == (other.fingerprint, other.columns, &other.name)
            && self.floats == other.floats
            && self.exact_entries == other.exact_entries
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}
