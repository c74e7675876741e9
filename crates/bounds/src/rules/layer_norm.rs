//! Bounds on `layer_norm` that hold for every input.
//!
//! Its output has mean 0 and Euclidean norm below `sqrt(width)`. By Cauchy-Schwarz, `dot(c, output)` is therefore at
//! least `-sqrt(width) * norm(c - m)`, for any number `m`.

use dhncheck_core::number::Interval;

/// An upper bound on the Euclidean norm of the output.
pub fn compute_radius(width: usize) -> f64 {
    (width as f64).sqrt().next_up()
}

/// The range of one coordinate of the output: the bound above, for a unit vector `c` and its mean `m`.
pub fn compute_coordinate_range(width: usize) -> Interval {
    let magnitude = compute_radius(width - 1);
    Interval { low: -magnitude, high: magnitude }
}
