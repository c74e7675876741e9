//! Floating-point intervals must enclose the exact result, also near overflow and underflow.

use dhncheck_core::number::{Enclosure, Exact, Interval, Number, Rational, Tensor};
use fastrand::Rng;

use super::get_seeds;

fn generate_rational(rng: &mut Rng, max_exponent: usize) -> Rational {
    let base = Rational::from(*rng.choice(&[2u8, 10]).unwrap());
    let power = base.pow(*rng.choice(&[0, 0, 1, 20, max_exponent - 15, max_exponent]).unwrap() as _);
    let digits = Rational::from(if rng.bool() { rng.i64(-3..=3) } else { rng.i64(..) >> rng.u8(..40) });
    if rng.bool() { digits * power } else { digits / power }
}

fn assert_encloses(interval: Interval, exact: &Exact, seed: u64) {
    let is_within = |endpoint: f64, sign: f64, exact: Exact| match Rational::try_from(sign * endpoint) {
        Ok(endpoint) => *exact.as_rational().unwrap() <= endpoint,
        Err(_) => sign * endpoint == f64::INFINITY,
    };
    let encloses = is_within(interval.high, 1.0, exact.upper_endpoint())
        && is_within(interval.low, -1.0, exact.lower_endpoint().negated());
    assert!(encloses, "seed {seed}: {interval:?} misses {exact}");
}

fn apply_operation<N: Number>(operation: u8, a: &N, b: &N) -> N {
    match operation {
        0 => a.add_number(b),
        1 => a.mul_number(b),
        2 => a.div_integer(3).add_number(&b.negated()),
        3 => a.max_number(b).squared(),
        _ => a.min_number(b).div_integer(1 << 40),
    }
}

#[test]
fn operations_enclose_the_exact_result() {
    for seed in get_seeds(3000) {
        let rng = &mut Rng::with_seed(seed);
        let first = generate_rational(rng, 320);
        let (mut interval, mut exact) = (Interval::from_rational(&first), Exact::from(first));
        for _ in 0..3 {
            let (operation, next) = (rng.u8(..5), generate_rational(rng, 320));
            (interval, exact) = (
                apply_operation(operation, &interval, &Interval::from_rational(&next)),
                apply_operation(operation, &exact, &next.into()),
            );
            assert_encloses(interval, &exact, seed);
        }
    }
}

#[test]
fn matrix_products_enclose_the_exact_result() {
    for seed in get_seeds(300) {
        let rng = &mut Rng::with_seed(seed);
        let (columns, max_exponent) = (rng.usize(1..12), if seed % 4 == 0 { 320 } else { 60 });
        let matrix = Tensor::from_rationals(
            columns,
            (0..4 * columns).map(|_| generate_rational(rng, max_exponent)).collect(),
        );
        let vector: Vec<_> = (0..columns).map(|_| generate_rational(rng, max_exponent)).collect();
        let intervals = Interval::multiply_matrix_vector(
            &matrix,
            &vector.iter().map(Interval::from_rational).collect::<Vec<_>>(),
        );
        for (row, interval) in intervals.into_iter().enumerate() {
            let products =
                vector.iter().enumerate().map(|(column, x)| x * matrix.get_rational(row * columns + column));
            let exact = Exact::from(products.fold(Rational::ZERO, |sum, product| sum + product));
            assert_encloses(interval, &exact, seed);
            assert_eq!(
                Exact::multiply_matrix_vector(
                    &matrix,
                    &vector.iter().cloned().map(Exact::from).collect::<Vec<_>>()
                )[row],
                exact
            );
        }
    }
}

#[test]
fn rsqrt_encloses_the_exact_result() {
    for seed in get_seeds(300) {
        let value =
            generate_rational(&mut Rng::with_seed(seed), 320).sqr() + Rational::from(2) / Rational::from(7);
        let root = Exact::from(value.clone()).rsqrt(200);
        let compare_with_one =
            |endpoint: Exact| (endpoint.as_rational().unwrap().sqr() * &value).cmp(&Rational::ONE);
        assert!(
            compare_with_one(root.lower_endpoint()).is_le()
                && compare_with_one(root.upper_endpoint()).is_ge(),
            "seed {seed}"
        );
        assert_encloses(Interval::from_rational(&value).rsqrt(0), &root, seed);
    }
}
