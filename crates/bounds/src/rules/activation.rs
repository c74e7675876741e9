//! Bounds on activations. Their interval rule is [`Activation::apply`].

use dhncheck_core::number::{Enclosure, Float, Interval, Number, Smooth};
use dhncheck_core::term::Activation;
use itertools::Itertools;
use smallvec::SmallVec;

use super::rounding::MAX_SAFE_MAGNITUDE;
use super::{Plane, Relaxation};

/// A smooth activation is enclosed on this many segments of its input range.
const SMOOTH_SEGMENT_COUNT: usize = 16;

/// The range of the activation's slopes over all inputs, unless that is unbounded.
pub fn get_slope_range(activation: &Activation) -> Option<Interval> {
    match activation {
        Activation::Leaky(slope) => Some(slope.enclosure().hull(&Interval::point(1.0))),
        Activation::Clamp(..) => Some(Interval { low: 0.0, high: 1.0 }),
        Activation::Smooth(function) => function.get_slope_range(),
    }
}

/// Multiplies each element of `gradient` by the activation's slope at its element of `inputs`.
#[inline(always)]
pub fn scale_by_slopes<F: Float>(activation: &Activation, gradient: &mut [F], inputs: &[F]) {
    let pairs = gradient.iter_mut().zip(inputs);
    match activation {
        Activation::Leaky(slope) => {
            let slope = F::from_constant(slope);
            pairs.for_each(|(gradient, &x)| *gradient *= if x > F::zero() { F::one() } else { slope });
        }
        Activation::Smooth(function) => pairs.for_each(|(gradient, x)| {
            *gradient *= F::from(function.evaluate_derivative(x.to_approximate_f64())).unwrap_or_else(F::nan);
        }),
        Activation::Clamp(low, high) => {
            let (low, high) = (F::from_constant(low), F::from_constant(high));
            pairs.for_each(|(gradient, &x)| {
                *gradient *= if low < x && x < high { F::one() } else { F::zero() }
            });
        }
    }
}

/// The slope of the chord between the inputs `from` and `to`, rounded to nearest; 0 if that is not finite.
pub fn compute_chord_slope(activation: &Activation, from: f64, to: f64) -> f64 {
    let slope = (activation.apply(&to) - activation.apply(&from)) / (to - from);
    if slope.is_finite() { slope } else { 0.0 }
}

/// The points inside `range` at which a piecewise linear activation changes its slope.
pub fn list_breakpoints(activation: &Activation, range: Interval) -> impl Iterator<Item = Interval> + use<> {
    let breakpoints = match activation {
        Activation::Leaky(_) => [Some(Interval::point(0.0)), None],
        Activation::Clamp(low, high) => [Some(low.enclosure()), Some(high.enclosure())],
        Activation::Smooth(_) => [None, None],
    };
    breakpoints.into_iter().flatten().filter(move |point| point.high > range.low && point.low < range.high)
}

/// The range of `coefficient * activation(x) - slope * x` for `x` in `range`.
pub fn compute_residual(activation: &Activation, coefficient: f64, slope: f64, range: Interval) -> Interval {
    if range.magnitude() > MAX_SAFE_MAGNITUDE {
        return Interval::UNBOUNDED;
    }
    Samples::new(activation, range).compute_residual(coefficient, slope)
}

/// A line below `coefficient * activation(x)` for `x` in `range`, with the slope that CROWN chooses.
pub fn compute_lower_line(activation: &Activation, coefficient: f64, range: Interval) -> Plane {
    if coefficient == 0.0 {
        return Plane::default();
    }
    let chord = |from, to| coefficient * compute_chord_slope(activation, from, to);
    let slope = match list_breakpoints(activation, range).next().map(|point| point.to_approximate_f64()) {
        // At a convex breakpoint, the line along the longer side leaves the smaller area.
        Some(point) if chord(range.low, point) < chord(point, range.high) => {
            if point - range.low > range.high - point {
                chord(range.low, point)
            } else {
                chord(point, range.high)
            }
        }
        _ => chord(range.low, range.high),
    };
    if slope.is_finite() {
        Plane::from_line(slope, compute_residual(activation, coefficient, slope, range).low)
    } else {
        Plane::from_line(0.0, f64::NEG_INFINITY)
    }
}

/// Lines below and above the activation on `range`. For a piecewise linear one they span its convex hull.
pub fn relax_activation(activation: &Activation, range: Interval) -> Relaxation {
    if range.magnitude() > MAX_SAFE_MAGNITUDE {
        return Relaxation::from_output_range(activation.apply(&range));
    }
    let samples = Samples::new(activation, range);
    let segment_count = samples.inputs.len() - 1;
    if segment_count == 1 {
        let slope = samples.compute_hull_slope(0, 1.0);
        let residual = samples.compute_residual(1.0, slope);
        let [lower, upper] =
            [residual.low, residual.high].map(|endpoint| [Plane::from_line(slope, endpoint); 2]);
        return Relaxation { lower, upper, default_alpha: 0.0 };
    }
    let segments = [segment_count / 4, segment_count - 1 - segment_count / 4];
    let compute_line = |segment, sign: f64| {
        let slope = samples.compute_hull_slope(segment, sign);
        let residual = samples.compute_residual(1.0, slope);
        Plane::from_line(slope, if sign > 0.0 { residual.low } else { residual.high })
    };
    let default_alpha = match activation {
        Activation::Smooth(_) => 0.5,
        _ => {
            let breakpoint = samples.inputs[1].to_approximate_f64();
            f32::from(range.high - breakpoint > breakpoint - range.low)
        }
    };
    Relaxation {
        lower: segments.map(|segment| compute_line(segment, 1.0)),
        upper: segments.map(|segment| compute_line(segment, -1.0)),
        default_alpha,
    }
}

/// The range of the step function, which is 1 above zero and 0 elsewhere, on `range`.
pub fn compute_step_range(range: Interval) -> Interval {
    range.is_positive().map_or(Interval { low: 0.0, high: 1.0 }, |is_true| Interval::point(is_true.into()))
}

/// The convex hull of the step function on `range`, given that its value lies in `output_range`.
pub fn relax_step(range: Interval, output_range: Interval) -> Relaxation {
    let mut relaxation = Relaxation::from_output_range(output_range);
    let has_safe_magnitude =
        |endpoint: f64| (1.0 / MAX_SAFE_MAGNITUDE..MAX_SAFE_MAGNITUDE).contains(&endpoint);
    if output_range.width() > 0.0 {
        if has_safe_magnitude(range.high) {
            relaxation.lower[1] = Plane::from_line(range.high.recip().next_down(), 0.0);
        }
        if has_safe_magnitude(-range.low) {
            relaxation.upper[1] = Plane::from_line((-range.low).recip().next_down(), 1.0);
        }
    }
    relaxation
}

/// An activation's values at the ends of the segments of an input range.
struct Samples<'a> {
    activation: &'a Activation,
    inputs: SmallVec<Interval, 4>,
    outputs: SmallVec<Interval, 4>,
    /// For each segment of a smooth activation, its range there and its largest distance from the chord.
    curved_segments: Vec<(Interval, f64)>,
}

impl<'a> Samples<'a> {
    fn new(activation: &'a Activation, range: Interval) -> Self {
        let mut inputs = SmallVec::<_, 4>::new();
        inputs.push(range.lower_endpoint());
        match activation {
            Activation::Smooth(_) => inputs.extend((1..SMOOTH_SEGMENT_COUNT).map(|index| {
                let offset = range.width() * index as f64 / SMOOTH_SEGMENT_COUNT as f64;
                Interval::point((range.low + offset).min(range.high))
            })),
            _ => inputs.extend(list_breakpoints(activation, range)),
        }
        inputs.push(range.upper_endpoint());
        let outputs = inputs.iter().map(|input| activation.apply(input)).collect();
        let curved_segments = match activation {
            Activation::Smooth(function) => {
                let segments =
                    inputs.iter().tuple_windows().map(|(from, to)| Interval::from_endpoints(from, to));
                segments
                    .map(|segment| (activation.apply(&segment), bound_chord_error(*function, segment)))
                    .collect()
            }
            _ => Vec::new(),
        };
        Self { activation, inputs, outputs, curved_segments }
    }

    /// The slope over `segment` of the lower convex hull of the samples, or of the upper one if `sign` is -1.
    fn compute_hull_slope(&self, segment: usize, sign: f64) -> f64 {
        let signed_chord = |from: usize, to: usize| {
            let rise = self.outputs[to].to_approximate_f64() - self.outputs[from].to_approximate_f64();
            sign * rise / (self.inputs[to].to_approximate_f64() - self.inputs[from].to_approximate_f64())
        };
        let min_slope_from =
            |from| (segment + 1..self.inputs.len()).map(|to| signed_chord(from, to)).fold(f64::NAN, f64::min);
        let slope = sign * (0..=segment).map(min_slope_from).fold(f64::NAN, f64::max);
        if slope.is_finite() { slope } else { 0.0 }
    }

    fn compute_residual(&self, coefficient: f64, slope: f64) -> Interval {
        let subtract_line = |output: &Interval, input: &Interval| {
            output
                .mul_number(&Interval::point(coefficient))
                .add_number(&input.mul_number(&Interval::point(-slope)))
        };
        let at_samples =
            self.outputs.iter().zip(&self.inputs).map(|(output, input)| subtract_line(output, input));
        let hull = |a: Interval, b: Interval| a.hull(&b);
        if !matches!(self.activation, Activation::Smooth(_)) {
            // The residual is linear between the samples, so it is extreme at one of them.
            return at_samples.reduce(hull).expect("a range has two endpoints");
        }
        let segments =
            at_samples.tuple_windows().zip(self.inputs.iter().tuple_windows()).zip(&self.curved_segments);
        let residuals = segments.map(|(((at_start, at_end), (start, endpoint)), (output, chord_error))| {
            let deviation =
                Interval { low: -chord_error, high: *chord_error }.mul_number(&Interval::point(coefficient));
            let second_order = hull(at_start, at_end).add_number(&deviation);
            second_order.intersect(subtract_line(output, &Interval::from_endpoints(start, endpoint)))
        });
        residuals.reduce(hull).expect("a range has a segment")
    }
}

/// An upper bound on the distance between `function` and its chord over `segment`: `max |f''| * width² / 8`.
fn bound_chord_error(function: Smooth, segment: Interval) -> f64 {
    let curvature = match function {
        Smooth::Sigmoid => Interval::point(0.0963),
        Smooth::Tanh => Interval::point(0.77),
        Smooth::Gelu => Interval::point(0.8),
        Smooth::Rsqrt if segment.low > 0.0 => {
            let value = segment.lower_endpoint().rsqrt(0);
            value.squared().squared().mul_number(&value).mul_number(&Interval::point(0.75))
        }
        Smooth::Rsqrt => return f64::INFINITY,
    };
    let width = segment.upper_endpoint().add_number(&segment.lower_endpoint().negated());
    curvature.mul_number(&width.squared()).div_integer(8).high
}
