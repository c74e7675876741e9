//! The image of an interval under a smooth function.

use super::Smooth;
use crate::number::{Enclosure, Interval};

/// Encloses the minimiser of `gelu`, which decreases before it and increases after it.
pub(super) const GELU_ARGMIN: Interval = Interval { low: -0.751_791_53, high: -0.751_791_52 };
/// A tight lower bound on the minimum of `gelu`.
pub(super) const GELU_LOWER_BOUND: f64 = -0.169_971_207_48;

impl Smooth {
    /// Encloses the image of `range`, given `endpoint_values`, the enclosures of the function at its endpoints.
    /// `to_point` converts an `f64` to a point interval. For `rsqrt`, `range` must be on one side of zero.
    pub(super) fn enclose_image<N: Enclosure>(
        self,
        range: &N,
        endpoint_values: [N; 2],
        to_point: impl Fn(f64) -> N,
    ) -> N {
        let range = range.to_interval();
        let hull = endpoint_values[0].hull(&endpoint_values[1]);
        let contains_minimum =
            self == Self::Gelu && range.low <= GELU_ARGMIN.high && GELU_ARGMIN.low <= range.high;
        if contains_minimum { hull.hull(&to_point(GELU_LOWER_BOUND)) } else { hull }
    }
}
