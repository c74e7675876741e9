//! Linear bounds on a function of one or two operands.

use dhncheck_core::number::Interval;

/// The function `slopes[0] * x + slopes[1] * y + intercept`. For a function of one operand, `slopes[1]` is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Plane {
    pub slopes: [f64; 2],
    pub intercept: f64,
}

impl Plane {
    pub fn from_line(slope: f64, intercept: f64) -> Self {
        Self { slopes: [slope, 0.0], intercept }
    }

    /// Its value at `operands`, rounded to nearest.
    pub fn evaluate(&self, operands: [f64; 2]) -> f64 {
        self.slopes[0] * operands[0] + self.slopes[1] * operands[1] + self.intercept
    }
}

/// Two planes below a function and two above it, over a box of operands.
///
/// Each convex combination `(1 - alpha) * planes[0] + alpha * planes[1]` of a pair is a bound too, and `alpha` is the
/// parameter that alpha-CROWN optimises.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Relaxation {
    pub lower: [Plane; 2],
    pub upper: [Plane; 2],
    /// The `alpha` that is used without optimisation.
    pub default_alpha: f32,
}

impl Relaxation {
    /// Horizontal planes at the ends of `output_range`.
    pub fn from_output_range(output_range: Interval) -> Self {
        let [lower, upper] = [output_range.low, output_range.high].map(|end| [Plane::from_line(0.0, end); 2]);
        Self { lower, upper, default_alpha: 0.0 }
    }

    /// Whether `alpha` has any effect.
    pub fn has_parameter(&self) -> bool {
        self.lower[0] != self.lower[1] || self.upper[0] != self.upper[1]
    }

    pub fn iter_planes(&self) -> impl Iterator<Item = &Plane> {
        self.lower.iter().chain(&self.upper)
    }
}
