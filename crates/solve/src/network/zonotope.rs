//! Zonotope (affine form) bounds, which are tighter than intervals across several layers.
//!
//! Intervals lose the correlation between coordinates, so each matrix product widens them. A zonotope represents
//! each coordinate as a centre, plus a linear combination of shared noise symbols in [-1, 1], plus an error radius
//! that covers all rounding.

use dhncheck_bounds::rules::rounding::{MAX_SAFE_MAGNITUDE, MAX_UNDERFLOW_ERROR, compute_rounding_factor};
use dhncheck_core::number::{Enclosure, Interval, MatrixView, Number, Tensor};
use itertools::{Itertools, izip};

pub struct Zonotope {
    pub width: usize,
    /// Row-major: the centre, then one generator per noise symbol.
    rows: Vec<f64>,
    error_radii: Vec<f64>,
}

impl Zonotope {
    pub fn centre(&self) -> &[f64] {
        &self.rows[..self.width]
    }

    /// Returns each coordinate's maximum distance from its centre.
    fn compute_radii(&self) -> Vec<f64> {
        let mut radii = self.error_radii.clone();
        for row in self.rows.chunks_exact(self.width).skip(1) {
            radii.iter_mut().zip(row).for_each(|(radius, entry)| *radius += entry.abs());
        }
        let inflation = 1.0 + compute_rounding_factor(self.rows.len() / self.width);
        radii.into_iter().map(|radius| radius * inflation).collect()
    }

    pub fn compute_magnitudes(&self) -> Vec<f64> {
        self.compute_radii()
            .into_iter()
            .zip(&self.rows)
            .map(|(radius, centre)| radius + centre.abs())
            .collect()
    }

    pub fn to_intervals(&self) -> Vec<Interval> {
        let range = |(radius, &centre): (f64, &f64)| {
            Interval::point(centre).add_number(&Interval { low: -radius, high: radius })
        };
        self.compute_radii().into_iter().zip(&self.rows).map(range).collect()
    }

    pub fn apply_matrix(&self, matrix: &Tensor) -> Self {
        let width = matrix.row_count();
        let rounding = compute_rounding_factor(self.width);
        let mut rows = vec![0.0; self.rows.len() / self.width * width];
        MatrixView::new(&self.rows, self.width).multiply(
            MatrixView::new(matrix.floats(), self.width).transposed(),
            &mut rows,
            false,
        );
        let errors =
            self.compute_magnitudes().into_iter().zip(&self.error_radii).map(|(magnitude, error_radii)| {
                error_radii + rounding * magnitude + 1.0 / MAX_SAFE_MAGNITUDE
            });
        let error_radii = matrix
            .multiply_magnitudes(&errors.collect_vec())
            .into_iter()
            .map(|errors| errors * (1.0 + 2.0 * rounding));
        Self { width, rows, error_radii: error_radii.collect() }
    }

    /// Builds a zonotope with one coordinate per (zonotope, coordinate index) pair in `sources`.
    pub fn gather_coordinates(sources: &[(&Self, usize)]) -> Self {
        let width = sources.len();
        let row_count = sources.iter().map(|(zonotope, _)| zonotope.rows.len() / zonotope.width).max();
        let mut rows = vec![0.0; width * row_count.unwrap_or(1)];
        for (column, &(zonotope, source_column)) in sources.iter().enumerate() {
            let entries = zonotope.rows[source_column..].iter().step_by(zonotope.width);
            rows[column..]
                .iter_mut()
                .step_by(width)
                .zip(entries)
                .for_each(|(entry, source)| *entry = *source);
        }
        Self {
            width,
            rows,
            error_radii: sources
                .iter()
                .map(|(zonotope, source_column)| zonotope.error_radii[*source_column])
                .collect(),
        }
    }

    /// Returns the sum of the intervals `offsets` and at most two `addends`, each scaled element-wise. Each offset
    /// that is not tight becomes a new generator, and increments `generator_count`.
    pub fn sum_scaled(
        addends: &[(&Self, Vec<f64>)],
        offsets: &[Interval],
        generator_count: &mut usize,
    ) -> Self {
        let width = offsets.len();
        let rounding = compute_rounding_factor(0);
        let mut rows = offsets.iter().map(Interval::to_approximate_f64).collect_vec();
        let mut error_radii =
            offsets.iter().map(|offset| rounding * offset.magnitude() + MAX_UNDERFLOW_ERROR).collect_vec();
        for (zonotope, scales) in addends {
            rows.resize(rows.len().max(zonotope.rows.len()), 0.0);
            for (row, source) in rows.chunks_exact_mut(width).zip(zonotope.rows.chunks_exact(width)) {
                izip!(row, source, scales).for_each(|(entry, source, scale)| *entry += scale * source);
            }
            for (error_radii, source_error, magnitude, scale) in
                izip!(&mut error_radii, &zonotope.error_radii, zonotope.compute_magnitudes(), scales)
            {
                *error_radii +=
                    scale.abs() * (source_error + 2.0 * rounding * magnitude) + MAX_UNDERFLOW_ERROR;
            }
        }
        for (column, offset) in offsets.iter().enumerate() {
            if offset.is_tight() {
                error_radii[column] += offset.width();
                continue;
            }
            *generator_count += 1;
            rows.resize((*generator_count + 1) * width, 0.0);
            rows[*generator_count * width + column] = offset.width() / 2.0;
        }
        Self { width, rows, error_radii }
    }
}
