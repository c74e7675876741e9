//! The constants of floating-point error analysis.

/// Above this magnitude, underflow could invalidate a relative error bound, so no relaxation is used.
pub const MAX_SAFE_MAGNITUDE: f64 = 1e100;
/// An upper bound on the effect of all underflows in one pass, at magnitudes below [`MAX_SAFE_MAGNITUDE`].
pub const MAX_UNDERFLOW_ERROR: f64 = 1e-150;

/// At least twice the relative error of an `f64` sum of `term_count` products, in any order.
pub fn compute_rounding_factor(term_count: usize) -> f64 {
    (term_count + 8) as f64 * f64::EPSILON
}
