//! Tests the `fast` and `precise` implementations against each other and against reference values.

use dashu_base::Abs;

use super::Smooth;
use super::image::{GELU_ARGMIN, GELU_LOWER_BOUND};
use crate::number::{Enclosure, Exact, Interval, Number, Rational, parse_decimal};

const ALL_FUNCTIONS: [Smooth; 4] = [Smooth::Sigmoid, Smooth::Tanh, Smooth::Gelu, Smooth::Rsqrt];

fn to_exact(float: f64) -> Exact {
    Rational::try_from(float).unwrap().into()
}

fn encloses(outer: Interval, inner: &Exact) -> bool {
    let [low, high] = inner.endpoints().unwrap();
    let to_rational = |float: f64| Rational::try_from(float).ok();
    to_rational(outer.low).is_none_or(|endpoint| endpoint <= *high)
        && to_rational(outer.high).is_none_or(|endpoint| endpoint >= *low)
}

#[test]
fn series_match_reference_values() {
    for (function, x, expected) in [
        (Smooth::Sigmoid, 1.0, "0.731058578630004879251159241821836"),
        (Smooth::Tanh, -1.0, "-0.761594155955764888119458282604794"),
        (Smooth::Gelu, 1.0, "0.841344746068542948585232545632038"),
    ] {
        for endpoint in to_exact(x).apply_smooth(function, 128).endpoints().unwrap() {
            assert!(
                (endpoint - parse_decimal(expected).unwrap()).abs() < parse_decimal("1e-32").unwrap(),
                "{function}"
            );
        }
    }
}

#[test]
fn float_error_is_within_relative_error_bound() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut points = vec![0.0, 2.0, -2.0, -2.000_000_1, 1e-30, -1e-30, 0.346_6, -0.173_3, -20.0];
    points.extend((0..150).map(|n| (rng.f64() - 0.5) * [1.0, 6.0, 24.0][n % 3]));
    for (function, &x) in itertools::iproduct!(ALL_FUNCTIONS, &points) {
        let expected = to_exact(x).apply_smooth(function, 400);
        let error = expected.add_number(&to_exact(-function.evaluate_f64(x))).to_interval().magnitude();
        assert!(
            error <= function.relative_error() / 8.0 * expected.to_interval().magnitude(),
            "{function}({x})"
        );
        assert!(encloses(Interval::point(x).apply_smooth(function, 0), &expected), "{function}({x})");
    }
}

#[test]
fn interval_image_encloses_every_point_value() {
    let infinity = f64::INFINITY;
    let argmin = GELU_ARGMIN.to_approximate_f64();
    let points = [
        -infinity,
        -1e300,
        -800.0,
        -40.0,
        -3.0,
        argmin,
        -0.5,
        -1e-320,
        0.0,
        0.25,
        4.0,
        900.0,
        f64::MAX,
        infinity,
    ];
    for (function, &low, &high) in
        itertools::iproduct!(ALL_FUNCTIONS, &points, &points).filter(|(_, a, b)| a < b)
    {
        let float_enclosure = Interval { low, high }.apply_smooth(function, 0);
        assert!(float_enclosure.low <= float_enclosure.high, "{function} on {low}..{high}");
        let exact_enclosure = (high - low)
            .is_finite()
            .then(|| to_exact(low).hull(&to_exact(high)).apply_smooth(function, 40).to_interval());
        for x in points.into_iter().filter(|x| x.is_finite() && (low..=high).contains(x)) {
            let expected = to_exact(x).apply_smooth(function, 40);
            assert!(
                exact_enclosure.into_iter().chain([float_enclosure]).all(|outer| encloses(outer, &expected)),
                "{function}({x})"
            );
        }
    }
}

#[test]
fn gelu_constants_bound_its_minimum() {
    assert!(
        Smooth::Gelu.evaluate_derivative(GELU_ARGMIN.low) < -1e-10
            && Smooth::Gelu.evaluate_derivative(GELU_ARGMIN.high) > 1e-10
    );
    let minimum = to_exact(GELU_ARGMIN.to_approximate_f64()).apply_smooth(Smooth::Gelu, 96).to_interval();
    assert!((1e-14..1e-12).contains(&(minimum.low - GELU_LOWER_BOUND)));
}
