//! The range of an activation.

use dhncheck_core::number::Interval;
use dhncheck_core::term::Activation;

use super::exact::Exact;
use super::range::Range;
use super::statement::PiecewiseLinear;

impl PiecewiseLinear {
    /// The same function, or `None` if `activation` is smooth.
    pub fn from_activation(activation: &Activation) -> Option<Self> {
        match activation {
            Activation::Leaky(slope) => Some(Self::Leaky(slope.rational().into())),
            Activation::Clamp(low, high) => Some(Self::Clamp(low.rational().into(), high.rational().into())),
            Activation::Smooth(_) => None,
        }
    }

    pub fn compute_image(&self, range: &Range) -> Range {
        Range::from_points(self.collect_breakpoints(range).iter().map(|input| self.apply(input)))
    }
}

/// A range that contains `activation(x)` for each `x` in `range`. For a smooth activation, it comes from the
/// outward-rounded enclosure of `dhncheck_core`.
pub fn enclose_activation(activation: &Activation, range: &Range) -> Range {
    if let Some(function) = PiecewiseLinear::from_activation(activation) {
        return function.compute_image(range);
    }
    let enclose = |endpoint: &Exact| {
        endpoint.to_rational().map_or(Interval::UNBOUNDED, |rational| Interval::from_rational(&rational))
    };
    let image = activation.apply(&Interval { low: enclose(&range.low).low, high: enclose(&range.high).high });
    Range {
        low: Exact::from_float(image.low).unwrap_or(Exact::NEG_INFINITY),
        high: Exact::from_float(image.high).unwrap_or(Exact::INFINITY),
    }
}
