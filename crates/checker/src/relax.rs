//! One-sided bounds by back-substitution, as in CROWN: each activation is replaced by a linear bound, last layer
//! first.

use std::collections::BTreeMap;

use super::branch_bounds::BranchBounds;
use super::exact::Exact;
use super::range::Range;
use super::statement::{Form, FormId, PiecewiseLinear, Statement, Symbol};

/// A chord's slope is rounded to a fraction with this denominator, which limits the size of the rationals.
const SLOPE_DENOMINATOR: u16 = 1024;

impl BranchBounds {
    /// A half-unbounded range of `form`: an upper bound if `is_upper`, otherwise a lower bound. It may be tighter
    /// than [`Self::get_form_range`].
    pub fn compute_relaxed_range(&self, statement: &Statement, form: FormId, is_upper: bool) -> Range {
        let relaxed = self.compute_linear_range(statement, &self.relax_form(statement, form, is_upper), None);
        let unbounded = Range::UNBOUNDED;
        if is_upper {
            Range { high: relaxed.high, ..unbounded }
        } else {
            Range { low: relaxed.low, ..unbounded }
        }
    }

    /// A linear relaxation of `form`: an upper bound on it if `is_upper`, otherwise a lower bound.
    pub fn relax_form(&self, statement: &Statement, form: FormId, is_upper: bool) -> Form {
        let Form { mut constant, terms } = statement.forms[form].clone();
        let mut pending_terms = BTreeMap::from_iter(terms);
        let mut output_terms = Vec::new();
        while let Some((symbol, weight)) = pending_terms.pop_last() {
            let Symbol::Activation(activation, input) = &statement.symbols[symbol] else {
                output_terms.push((symbol, weight));
                continue;
            };
            let range = self.get_form_range(statement, *input);
            let input = &statement.forms[*input];
            if range.is_point() || !range.is_finite() {
                output_terms.push((symbol, weight));
                continue;
            }
            // For any slope, the activation minus the line attains its extrema at breakpoints or endpoints.
            let breakpoints = activation.collect_breakpoints(range);
            let is_upper_line = is_upper != weight.is_negative();
            let slope = choose_slope(activation, &breakpoints, is_upper_line);
            let intercepts =
                Range::from_points(breakpoints.iter().map(|x| &activation.apply(x) - &(&slope * x)));
            let offset =
                &slope * &input.constant + if is_upper_line { intercepts.high } else { intercepts.low };
            constant = constant + &weight * &offset;
            if !slope.is_zero() {
                input.add_terms_to(&mut pending_terms, &(&weight * &slope));
            }
        }
        output_terms.reverse();
        Form { constant, terms: output_terms }
    }
}

/// The slope of the linear bound that is tightest at the midpoint of the input range: an upper bound if
/// `is_upper_line`, otherwise a lower bound. Any slope is sound.
fn choose_slope(activation: &PiecewiseLinear, breakpoints: &[Exact], is_upper_line: bool) -> Exact {
    let points: Vec<_> = breakpoints
        .iter()
        .map(|x| (x.to_approximate_f64(), activation.apply(x).to_approximate_f64()))
        .collect();
    let [.., (left, left_output), (right, right_output)] = points[..] else {
        unreachable!("a range has two ends")
    };
    let chord = Exact::from_fraction(
        ((right_output - left_output) / (right - left) * f64::from(SLOPE_DENOMINATOR)).round() as i32,
        SLOPE_DENOMINATOR,
    );
    let negative_slope =
        if let PiecewiseLinear::Leaky(slope) = activation { slope.clone() } else { Exact::ZERO };
    let height_at_midpoint = |slope: &Exact| {
        let slope = slope.to_approximate_f64();
        let sign = if is_upper_line { 1.0 } else { -1.0 };
        points.iter().map(|(x, y)| sign * (y + slope * (left.midpoint(right) - x))).fold(f64::MIN, f64::max)
    };
    let slopes = [negative_slope, Exact::ONE].into_iter().chain((points.len() > 2).then_some(chord));
    slopes
        .min_by(|a, b| height_at_midpoint(a).total_cmp(&height_at_midpoint(b)))
        .expect("there are at least two candidate slopes")
}
