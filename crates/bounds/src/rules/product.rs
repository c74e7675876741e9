//! Linear bounds on the product of two bounded numbers.

use dhncheck_core::number::{Enclosure, Interval, Number};

use super::rounding::MAX_SAFE_MAGNITUDE;
use super::{Plane, Relaxation};

/// The range of `x * y - slopes[0] * x - slopes[1] * y`, for `x` and `y` in `ranges`.
pub fn compute_residual(ranges: [Interval; 2], slopes: [f64; 2]) -> Interval {
    let [y_shift, x_shift] = slopes.map(|slope| Interval::point(-slope));
    let shifted_product = ranges[0].add_number(&x_shift).mul_number(&ranges[1].add_number(&y_shift));
    shifted_product.add_number(&x_shift.mul_number(&y_shift).negated())
}

/// The McCormick envelope, which is the convex hull of the product over `ranges`.
pub fn relax_product(ranges: [Interval; 2]) -> Relaxation {
    let [x, y] = ranges;
    if x.hull(&y).magnitude() > MAX_SAFE_MAGNITUDE {
        return Relaxation::from_output_range(x.mul_number(&y));
    }
    let plane_below = |slopes| Plane { slopes, intercept: compute_residual(ranges, slopes).low };
    let plane_above = |slopes| Plane { slopes, intercept: compute_residual(ranges, slopes).high };
    Relaxation {
        lower: [[y.low, x.low], [y.high, x.high]].map(plane_below),
        upper: [[y.low, x.high], [y.high, x.low]].map(plane_above),
        default_alpha: 0.5,
    }
}
