//! Each rule against exact arithmetic, at random points of random ranges.

use dhncheck_core::number::{Enclosure, Exact, INITIAL_PRECISION_BITS, Interval, Number, Rational, Smooth};
use dhncheck_core::term::{Activation, AggregateOp};
use dhncheck_eval::evaluator::layer_norm as normalise;
use fastrand::Rng;
use itertools::Itertools;

use super::aggregate::{MatchCount, compute_aggregate_range};
use super::{Plane, Relaxation, activation, layer_norm, product};

const SEED_COUNT: u64 = 300;

fn to_exact(number: f64) -> Exact {
    Rational::try_from(number).unwrap().into()
}

/// Whether `left <= right` is false in exact arithmetic. Returns false if the enclosures do not decide it.
fn is_certainly_greater(left: &Exact, right: &Exact) -> bool {
    left.add_number(&right.negated()).is_positive() == Some(true)
}

fn assert_contains(range: Interval, value: &Exact, context: impl std::fmt::Debug) {
    let is_below = range.low.is_finite() && is_certainly_greater(&to_exact(range.low), value);
    let is_above = range.high.is_finite() && is_certainly_greater(value, &to_exact(range.high));
    assert!(!is_below && !is_above, "{} is outside {range:?} for {context:?}", value.to_approximate_f64());
}

fn sample_range(rng: &mut Rng) -> Interval {
    let scale = 10f64.powi([0, 0, 0, 1, -1, -9, 2][rng.usize(..7)]);
    let mut sample_endpoint = || if rng.u8(..8) == 0 { 0.0 } else { scale * (8.0 * rng.f64() - 4.0) };
    Interval::point(sample_endpoint()).hull(&Interval::point(sample_endpoint()))
}

/// Both ends, zero if it is inside, and random points.
fn sample_points(range: Interval, rng: &mut Rng) -> Vec<f64> {
    let inner_points = std::iter::repeat_with(|| range.low + range.width() * rng.f64()).take(6);
    let points = [range.low, range.high, 0.0].into_iter().chain(inner_points);
    points.map(|point| point.clamp(range.low, range.high)).collect()
}

fn assert_encloses(relaxation: &Relaxation, operands: [f64; 2], value: &Exact) {
    let evaluate = |plane: &Plane| {
        let terms = plane
            .slopes
            .iter()
            .zip(operands)
            .map(|(&slope, operand)| to_exact(slope).mul_number(&to_exact(operand)));
        terms.fold(to_exact(plane.intercept), |sum, term| sum.add_number(&term))
    };
    for plane in relaxation.lower.iter().filter(|plane| plane.intercept.is_finite()) {
        assert!(
            !is_certainly_greater(&evaluate(plane), value),
            "the lower {plane:?} is violated at {operands:?}"
        );
    }
    for plane in relaxation.upper.iter().filter(|plane| plane.intercept.is_finite()) {
        assert!(
            !is_certainly_greater(value, &evaluate(plane)),
            "the upper {plane:?} is violated at {operands:?}"
        );
    }
}

fn list_activations() -> Vec<Activation> {
    let fraction =
        |numerator: i8, denominator: u8| (Rational::from(numerator) / Rational::from(denominator)).into();
    let leaky = [fraction(0, 1), fraction(1, 10), fraction(-1, 1), fraction(7, 3)].map(Activation::Leaky);
    let smooth = [Smooth::Sigmoid, Smooth::Tanh, Smooth::Gelu, Smooth::Rsqrt].map(Activation::Smooth);
    let clamp = [
        Activation::Clamp(fraction(-1, 3), fraction(1, 1)),
        Activation::Clamp(fraction(1, 10), fraction(1, 10)),
    ];
    leaky.into_iter().chain(smooth).chain(clamp).collect()
}

#[test]
fn activation_relaxations_hold_in_exact_arithmetic() {
    for (seed, function) in (0..SEED_COUNT / 3).cartesian_product(list_activations()) {
        let mut rng = Rng::with_seed(seed);
        let range = sample_range(&mut rng);
        let coefficient = 4.0 * rng.f64() - 2.0;
        let relaxation = activation::relax_activation(&function, range);
        let line = activation::compute_lower_line(&function, coefficient, range);
        let scaled = Relaxation { lower: [line; 2], ..Relaxation::from_output_range(Interval::UNBOUNDED) };
        for point in sample_points(range, &mut rng) {
            let value = function.apply(&to_exact(point));
            assert_encloses(&relaxation, [point, 0.0], &value);
            assert_encloses(&scaled, [point, 0.0], &value.mul_number(&to_exact(coefficient)));
        }
    }
}

#[test]
fn relu_relaxation_is_its_convex_hull() {
    let relaxation = activation::relax_activation(&list_activations()[0], Interval { low: -1.0, high: 3.0 });
    assert_eq!(relaxation.lower, [Plane::from_line(0.0, 0.0), Plane::from_line(1.0, 0.0)]);
    assert_eq!(relaxation.upper, [Plane::from_line(0.75, 0.75); 2]);
    assert_eq!(relaxation.default_alpha, 1.0);
}

#[test]
fn slope_ranges_hold_every_chord() {
    for (seed, function) in (0..SEED_COUNT).cartesian_product(list_activations()) {
        let Some(slopes) = activation::get_slope_range(&function) else { continue };
        let range = sample_range(&mut Rng::with_seed(seed));
        let [from, to] = [range.low, range.high].map(to_exact);
        let rise = function.apply(&to).add_number(&function.apply(&from).negated());
        assert_contains(
            slopes.mul_number(&to.add_number(&from.negated()).to_interval()),
            &rise,
            (&function, range),
        );
    }
}

#[test]
fn step_relaxation_holds_in_exact_arithmetic() {
    for mut rng in (0..SEED_COUNT).map(Rng::with_seed) {
        let range = sample_range(&mut rng);
        let relaxation = activation::relax_step(range, activation::compute_step_range(range));
        for point in sample_points(range, &mut rng) {
            assert_encloses(&relaxation, [point, 0.0], &to_exact((point > 0.0).into()));
        }
    }
}

#[test]
fn product_relaxation_holds_in_exact_arithmetic() {
    for mut rng in (0..SEED_COUNT).map(Rng::with_seed) {
        let ranges = [sample_range(&mut rng), sample_range(&mut rng)];
        let relaxation = product::relax_product(ranges);
        for (x, y) in sample_points(ranges[0], &mut rng)
            .into_iter()
            .cartesian_product(sample_points(ranges[1], &mut rng))
        {
            assert_encloses(&relaxation, [x, y], &to_exact(x).mul_number(&to_exact(y)));
        }
    }
}

#[test]
fn layer_norm_output_lies_in_its_ball() {
    for mut rng in (0..SEED_COUNT).map(Rng::with_seed) {
        // One large coordinate comes nearest to both limits.
        let width = rng.usize(1..8);
        let mut vector =
            (0..width).map(|index| to_exact(if index == 0 { 1e6 } else { rng.f64() })).collect_vec();
        normalise(&mut vector, &to_exact(1e-9), INITIAL_PRECISION_BITS);
        assert_contains(layer_norm::compute_coordinate_range(width), &vector[0], width);
        let squared_norm =
            vector.iter().fold(Exact::from_u64(0), |sum, coordinate| sum.add_number(&coordinate.squared()));
        assert!(!is_certainly_greater(&squared_norm, &to_exact(layer_norm::compute_radius(width)).squared()));
    }
}

#[test]
fn aggregate_ranges_hold_in_exact_arithmetic() {
    for (seed, operator) in
        (0..10 * SEED_COUNT).cartesian_product([AggregateOp::Sum, AggregateOp::Mean, AggregateOp::Max])
    {
        let mut rng = Rng::with_seed(seed);
        let any = sample_range(&mut rng);
        let match_count = rng.u64(..6);
        let count =
            MatchCount { min: rng.u64(..=match_count), max: rng.bool().then(|| match_count + rng.u64(..2)) };
        let inner_points = sample_points(any, &mut rng);
        let required =
            (rng.u64(..=count.min), Interval::point(inner_points[3]).hull(&Interval::point(inner_points[4])));
        let takes_low_ends = rng.bool();
        let requirements = Vec::from_iter((required.0 > 0).then_some(required));
        let messages = (0..match_count).map(|index| {
            let range = if index < required.0 { required.1 } else { any };
            to_exact(if takes_low_ends { range.low } else { range.high })
        });
        let total = messages
            .reduce(|a, b| if operator == AggregateOp::Max { a.max_number(&b) } else { a.add_number(&b) });
        let value = total.map_or(Exact::from_u64(0), |total| {
            total.div_integer(if operator == AggregateOp::Mean { match_count } else { 1 })
        });
        assert_contains(
            compute_aggregate_range(operator, count, any, &requirements),
            &value,
            (operator, count, any, required),
        );
    }
}
