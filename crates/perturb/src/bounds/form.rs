//! Pairs of affine functions of symbols, one pair for each coordinate of a node.

use dhncheck_core::number::{Interval, MatrixView, Tensor};
use multiversion::multiversion;

/// A variable in `[0, 1]`: a choice by its id, or after all choices an input by its index.
pub type Symbol = u32;

/// A coefficient of a lower function in `low`, and of an upper function in `high`. The two may be in either order.
pub type Coefficients = Interval;

pub const ZERO: Coefficients = Interval::point(0.0);
pub const ONE: Coefficients = Interval::point(1.0);

#[derive(Clone, Debug, Default)]
pub struct LinearForm {
    pub width: usize,
    /// Sorted.
    pub symbols: Vec<Symbol>,
    /// Rows of `width` entries: the intercepts, and then the coefficients of each symbol.
    pub entries: Vec<Coefficients>,
}

/// A borrowed [`LinearForm`], or ranges as a form without symbols.
#[derive(Clone, Copy)]
pub struct FormView<'a> {
    pub width: usize,
    pub symbols: &'a [Symbol],
    pub entries: &'a [Coefficients],
}

/// The symbols of which at most `limit` are 1 together.
#[derive(Clone, Copy)]
pub struct EditBudget<'a> {
    /// Indexed by symbol. A symbol beyond its end is not an edit.
    pub is_edit: &'a [bool],
    pub limit: usize,
}

impl EditBudget<'_> {
    pub fn covers(&self, symbol: Symbol) -> bool {
        self.is_edit.get(symbol as usize) == Some(&true)
    }
}

/// Bounds `slope * x` from below with `slope.low`, and from above with `slope.high`, given such bounds on `x`.
#[inline(always)]
pub fn multiply_bounds(slope: Coefficients, x: Coefficients) -> Coefficients {
    Interval {
        low: slope.low * if slope.low >= 0.0 { x.low } else { x.high },
        high: slope.high * if slope.high >= 0.0 { x.high } else { x.low },
    }
}

#[inline(always)]
pub fn accumulate(total: &mut Coefficients, addend: Coefficients) {
    total.low += addend.low;
    total.high += addend.high;
}

/// `f64::max` for numbers that are not NaN, in a form that vectorises.
#[inline(always)]
pub fn select_max(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[inline(always)]
pub fn select_min(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

pub fn compute_max_magnitude(entries: &[Coefficients]) -> f64 {
    let largest = entries.iter().fold(ZERO, |largest, entry| Interval {
        low: select_max(entry.low.abs(), largest.low),
        high: select_max(entry.high.abs(), largest.high),
    });
    select_max(largest.low, largest.high)
}

impl<'a> FormView<'a> {
    pub fn from_ranges(ranges: &'a [Interval]) -> Self {
        Self { width: ranges.len(), symbols: &[], entries: ranges }
    }

    pub fn intercepts(&self) -> &'a [Coefficients] {
        &self.entries[..self.width]
    }

    pub fn iter_symbol_rows(&self) -> impl Iterator<Item = (Symbol, &'a [Coefficients])> + use<'a> {
        self.symbols.iter().copied().zip(self.entries[self.width..].chunks_exact(self.width))
    }
}

impl LinearForm {
    pub fn zero(width: usize, symbols: Vec<Symbol>) -> Self {
        Self { width, entries: vec![ZERO; width * (symbols.len() + 1)], symbols }
    }

    pub fn view(&self) -> FormView<'_> {
        FormView { width: self.width, symbols: &self.symbols, entries: &self.entries }
    }

    pub fn intercepts_mut(&mut self) -> &mut [Coefficients] {
        &mut self.entries[..self.width]
    }

    /// Iterates over the coefficient rows of `symbols`, which must be a sorted subset of its own.
    #[inline(always)]
    pub fn select_symbol_rows(&mut self, symbols: &[Symbol]) -> impl Iterator<Item = &mut [Coefficients]> {
        let mut rows = self.symbols.iter().zip(self.entries[self.width..].chunks_exact_mut(self.width));
        symbols
            .iter()
            .map(move |symbol| rows.find(|(own, _)| *own == symbol).expect("the symbols are a subset").1)
    }

    /// Calls `combine` on each row of `source`, the intercepts included, and the corresponding row of this form.
    #[inline(always)]
    pub fn combine_rows(
        &mut self,
        source: FormView,
        mut combine: impl FnMut(&mut [Coefficients], &[Coefficients]),
    ) {
        combine(self.intercepts_mut(), source.intercepts());
        for (row, (_, source_row)) in self.select_symbol_rows(source.symbols).zip(source.iter_symbol_rows()) {
            combine(row, source_row);
        }
    }

    /// Moves the two functions apart by `slack`.
    pub fn widen_intercepts(&mut self, slack: f64) {
        for intercept in self.intercepts_mut() {
            accumulate(intercept, Interval { low: -slack, high: slack });
        }
    }

    pub fn remove_zero_rows(&mut self) {
        let width = self.width;
        let mut kept_count = 0;
        for index in 0..self.symbols.len() {
            let row = (index + 1) * width..(index + 2) * width;
            if self.entries[row.clone()].iter().any(|&entry| entry != ZERO) {
                self.symbols[kept_count] = self.symbols[index];
                kept_count += 1;
                self.entries.copy_within(row, kept_count * width);
            }
        }
        self.symbols.truncate(kept_count);
        self.entries.truncate((kept_count + 1) * width);
    }
}

/// Adds the element-wise product of `slopes` and `source` to `form`.
#[multiversion(targets("x86_64+avx2"))]
pub fn add_elementwise_product(form: &mut LinearForm, slopes: &[Coefficients], source: FormView) {
    form.combine_rows(source, |row, source_row| {
        for ((total, &slope), &x) in row.iter_mut().zip(slopes).zip(source_row) {
            accumulate(total, multiply_bounds(slope, x));
        }
    });
}

/// Adds the product of `matrix` and `source` to `form`. Centres go through the matrix, and radii through its magnitudes.
pub fn add_matrix_product(form: &mut LinearForm, matrix: &Tensor, source: FormView) {
    let multiply = |numbers: Vec<f64>, transposed: &[f64]| {
        let mut products = vec![0.0; (source.symbols.len() + 1) * form.width];
        MatrixView::new(&numbers, source.width).multiply(
            MatrixView::new(transposed, form.width),
            &mut products,
            false,
        );
        products
    };
    let centres = source.entries.iter().map(|entry| (entry.high + entry.low) / 2.0).collect();
    let radii = source.entries.iter().map(|entry| (entry.high - entry.low) / 2.0).collect();
    let centres = multiply(centres, matrix.transposed());
    let radii = multiply(radii, matrix.transposed_magnitudes());
    let mut products = centres.chunks_exact(form.width).zip(radii.chunks_exact(form.width));
    form.combine_rows(source, |row, _| {
        let (centres, radii) = products.next().expect("each row has a product");
        for ((total, centre), radius) in row.iter_mut().zip(centres).zip(radii) {
            accumulate(total, Interval { low: centre - radius, high: centre + radius });
        }
    });
}

/// Returns the extreme values of `form` under `budget`, rounded to nearest.
#[multiversion(targets("x86_64+avx2"))]
pub fn concretise(form: FormView, budget: EditBudget) -> Vec<Interval> {
    let width = form.width;
    let edit_count = form.symbols.iter().filter(|&&symbol| budget.covers(symbol)).count();
    let is_binding = budget.limit < edit_count;
    // The first `width` numbers of each of these rows are losses of the lower function, and the rest gains of the upper.
    let mut deviations = vec![0.0; 2 * width];
    let mut totals = vec![0.0; 2 * width];
    let mut largest = vec![0.0; if is_binding { 2 * width * budget.limit } else { 0 }];
    for (symbol, row) in form.iter_symbol_rows() {
        let (losses, gains) = deviations.split_at_mut(width);
        for ((entry, loss), gain) in row.iter().zip(losses).zip(gains) {
            *loss = select_max(-entry.low, 0.0);
            *gain = select_max(entry.high, 0.0);
        }
        if is_binding && budget.covers(symbol) {
            // An insertion sort of all columns at once keeps the `limit` largest numbers of each.
            for rank in largest.chunks_exact_mut(2 * width) {
                for (kept, deviation) in rank.iter_mut().zip(&mut deviations) {
                    (*kept, *deviation) = (select_max(*kept, *deviation), select_min(*kept, *deviation));
                }
            }
        } else {
            totals.iter_mut().zip(&deviations).for_each(|(total, deviation)| *total += deviation);
        }
    }
    for rank in largest.chunks_exact(2 * width) {
        totals.iter_mut().zip(rank).for_each(|(total, kept)| *total += kept);
    }
    let (losses, gains) = totals.split_at(width);
    let ranges = (form.intercepts().iter().zip(losses).zip(gains))
        .map(|((intercept, loss), gain)| Interval { low: intercept.low - loss, high: intercept.high + gain });
    ranges.collect()
}

/// A bound on the sum of the absolute values in any one column of `form`.
#[multiversion(targets("x86_64+avx2"))]
pub fn bound_column_magnitudes(form: FormView) -> f64 {
    let mut magnitudes = vec![ZERO; form.width];
    for row in form.entries.chunks_exact(form.width) {
        for (total, entry) in magnitudes.iter_mut().zip(row) {
            accumulate(total, Interval { low: entry.low.abs(), high: entry.high.abs() });
        }
    }
    // Unlike a maximum, a sum keeps a NaN.
    magnitudes.iter().map(|total| total.low + total.high).sum()
}

/// Tightens `form` with `ranges`, which enclose the same numbers. No single symbol can move a function past its range,
/// so larger coefficients are cut back to that distance. That is valid only without the coefficients of the other sign,
/// so a function is changed only if the cut exceeds those.
#[multiversion(targets("x86_64+avx2"))]
pub fn clip_to_ranges(form: &mut LinearForm, ranges: &[Interval]) {
    let width = form.width;
    let (intercepts, rows) = form.entries.split_at_mut(width);
    let compute_limit = |(range, intercept): (&Interval, &Coefficients)| Interval {
        low: select_min(range.low - intercept.low, 0.0),
        high: select_max(range.high - intercept.high, 0.0),
    };
    let limits: Vec<_> = ranges.iter().zip(&*intercepts).map(compute_limit).collect();
    let clip_entry = |entry: Coefficients, limit: Interval| Interval {
        low: select_max(select_min(entry.low, 0.0), limit.low),
        high: select_min(select_max(entry.high, 0.0), limit.high),
    };
    let mut shifts = vec![ZERO; width];
    for row in rows.chunks_exact(width) {
        for ((shift, &entry), &limit) in shifts.iter_mut().zip(row).zip(&limits) {
            let clipped = clip_entry(entry, limit);
            accumulate(shift, Interval { low: clipped.low - entry.low, high: clipped.high - entry.high });
        }
    }
    for row in rows.chunks_exact_mut(width) {
        for ((entry, shift), &limit) in row.iter_mut().zip(&shifts).zip(&limits) {
            let clipped = clip_entry(*entry, limit);
            entry.low = if shift.low > 0.0 { clipped.low } else { entry.low };
            entry.high = if shift.high < 0.0 { clipped.high } else { entry.high };
        }
    }
}

/// The upper bound of the dot product of `weights` and numbers that have these lower and upper `entries`. `weights` has
/// the negative part of each weight in `low`, and the positive part in `high`.
#[inline(always)]
pub fn bound_dot_product(weights: &[Interval], entries: &[Coefficients]) -> f64 {
    let multiply = |weight: &Interval, entry: &Coefficients| Interval {
        low: weight.low * entry.low,
        high: weight.high * entry.high,
    };
    let (weight_chunks, weight_remainder) = weights.as_chunks::<4>();
    let (entry_chunks, entry_remainder) = entries.as_chunks::<4>();
    let mut lanes = [ZERO; 4];
    for (weights, entries) in weight_chunks.iter().zip(entry_chunks) {
        for lane in 0..4 {
            accumulate(&mut lanes[lane], multiply(&weights[lane], &entries[lane]));
        }
    }
    for (weight, entry) in weight_remainder.iter().zip(entry_remainder) {
        accumulate(&mut lanes[0], multiply(weight, entry));
    }
    lanes.iter().map(|lane| lane.low + lane.high).sum()
}

/// [`bound_dot_product`] of `weights` and each row of `form`, the intercepts first.
#[multiversion(targets("x86_64+avx2"))]
pub fn bound_row_products(weights: &[Interval], form: FormView) -> Vec<f64> {
    let mut products = vec![0.0; form.symbols.len() + 1];
    for (product, row) in products.iter_mut().zip(form.entries.chunks_exact(form.width)) {
        *product = bound_dot_product(weights, row);
    }
    products
}

/// Splits each of `weights` into its negative and its positive part.
pub fn split_by_sign(weights: impl Iterator<Item = f64>) -> Vec<Interval> {
    weights.map(|weight| Interval { low: select_min(weight, 0.0), high: select_max(weight, 0.0) }).collect()
}
