//! Compares plans with the per-element evaluator, on graphs that are dense enough to trigger every rewrite.

use dhncheck_core::budget::Budget;
use dhncheck_core::data::{Database, Facts};
use dhncheck_core::number::{DoubleDouble, Enclosure, Exact, FeatureValue, Interval};
use dhncheck_core::term::Vector;
use dhncheck_frontend::dhn::Loader;
use fastrand::Rng;
use itertools::Itertools;

use super::{BatchEvaluator, ForwardPass, Operation};
use crate::evaluator::Evaluator;

const CONDITIONS: [&str; 12] = [
    "E(x, y) and E(y, z)",
    "E(x, y) and E(y, z) and x != z",
    "E(x, y) and E(z, y) and x != z and x != y and y != z",
    "E(x, y) and E(x, z) and y != z and P(z)",
    "E(x, y) and E(y, z) and not E(x, z)",
    "E(x, y) and E(y, z) and E(z, x)",
    "E(x, y) and E(z, z) or E(y, x) and P(y) and z == y",
    "E(y, z)",
    "E(y, z) and x != y and P(x)",
    "x != y and z == y",
    "T(x, y, z) or T(y, x, y) and E(y, z) and x != z",
    "E(x, y) and E(y, z) and x != z and count u { E(z, u) } > 9",
];

/// A random database in which element 0 is a hub. If `acyclic`, every edge leads to a larger id.
fn build_random_database(loader: &Loader, rng: &mut Rng, size: u32, degree: u32, acyclic: bool) -> Database {
    let [e, t, p] = ["E", "T", "P"].map(|name| loader.graph.schema().find_relation(name).unwrap());
    let mut facts = Facts::with_size(size as usize + 1);
    let hub = (1..size).flat_map(|element| [[0, element], [element, 0]]);
    let edges = (0..size * degree).map(|_| [rng.u32(..size), rng.u32(..size)]).chain(hub).collect_vec();
    edges.into_iter().filter(|[a, b]| !acyclic || a < b).for_each(|edge| facts.add(e, edge));
    for _ in 0..size {
        facts.add(t, [rng.u32(..9), rng.u32(..9), rng.u32(..9)]);
        facts.add(p, [rng.u32(..size)]);
    }
    for element in 0..size {
        let row = [rng.u8(..4), rng.u8(..3)]
            .map(|tenths| FeatureValue::from_rounded_float(f64::from(tenths) / 10.0, 1));
        facts.feature_table.set(loader.graph.schema().find_feature("w").unwrap(), element, &row);
    }
    Database::new(loader.graph.schema(), &facts)
}

fn load_score(score: &str) -> (Loader, Vector) {
    let text = format!(
        "relation E(a, b) relation T(a, b, c) relation P(id) feature w[2](id) in [0, 1]
        const M = [[0.3, -0.7], [-1.1, 0.2]]
        let h(x) = leaky_relu(M @ [P(x) - 0.4, (count y {{ E(x, y) }} - 8) / 7], 0.3)
        accept(x) = {score} > 0"
    );
    let mut loader = Loader::default();
    let score = loader.load_text("model.dhn", &text).unwrap().score.unwrap();
    (loader, score)
}

#[test]
fn every_number_type_agrees_with_the_evaluator() {
    let cases = ["sum", "mean", "max", "min"].into_iter().cartesian_product(CONDITIONS);
    for (seed, (operator, condition)) in (0..).zip(cases) {
        let body =
            ["h(x) * h(y) * (M @ h(z))", "h(z) + w(z)", "h(y) * h(z)"][(seed + seed / 12) as usize % 3];
        let aggregate = format!("[1, -2] @ {operator} y, z where {condition} {{ {body} }}");
        let (loader, score) =
            load_score(&format!("{aggregate} + (exists y, z {{ ({condition}) and not P(z) }})"));
        for acyclic in [false, true] {
            let database = build_random_database(&loader, &mut Rng::with_seed(seed), 20, 12, acyclic);
            let budget = Budget::unlimited();
            let mut evaluator = Evaluator::<Exact>::new(&loader.graph, &database, &budget);
            let (plan, row_mapping) =
                BatchEvaluator::new(&loader.graph, &database).build_plan(score).unwrap();
            let exact = ForwardPass::<Exact>::new(&plan).compute_result();
            let enclosures = [
                ForwardPass::<f64>::compute_enclosures(&plan),
                ForwardPass::<DoubleDouble>::compute_enclosures(&plan),
                ForwardPass::<Interval>::new(&plan).compute_result(),
            ];
            for element in database.values() {
                let row = row_mapping.get_row(element) as usize;
                let expected = evaluator.evaluate_vector(score, element).unwrap()[0].clone();
                assert_eq!(exact[row], expected, "{aggregate}, element {element}");
                for enclosure in enclosures.iter().map(|rows| rows[row]) {
                    assert!(
                        enclosure.hull(&expected.to_interval()).width() < 1e-6,
                        "{aggregate}: {enclosure:?} for {expected}"
                    );
                    assert!(encloses(enclosure, &expected), "{aggregate}: {enclosure:?} for {expected}");
                }
            }
            let selected_rows =
                [2, 0].map(|element| row_mapping.get_row(element)).into_iter().unique().collect_vec();
            let expected = selected_rows.iter().map(|&row| exact[row as usize].clone()).collect_vec();
            assert_eq!(
                ForwardPass::<Exact>::new(&plan.restrict_to_rows(&selected_rows)).compute_result(),
                expected,
                "{aggregate}"
            );
        }
    }
}

fn encloses(enclosure: Interval, exact: &Exact) -> bool {
    let to_rational = |float: f64| dhncheck_core::number::Rational::try_from(float).ok();
    to_rational(enclosure.low).is_none_or(|low| &low <= exact.lower_endpoint().as_rational().unwrap())
        && to_rational(enclosure.high)
            .is_none_or(|high| &high >= exact.upper_endpoint().as_rational().unwrap())
}

#[test]
fn rounding_error_bound_covers_cancellation_overflow_and_irrational_functions() {
    for score in [
        "(h(x)[0] + 1e15) - 1e15",
        "[1, 1] @ layer_norm([h(x)[0] + 1e9, h(x)[1] + 1e9], 1e-5) + layer_norm([h(x)[0], h(x)[1], 0.1], 1e-9)[0]",
        "layer_norm([h(x)[0], h(x)[0] + 1e-17], 1e-40)[1]",
        "[1, 1] @ (sigmoid(h(x) + w(x)) + tanh(1e9 * (w(x) * 3 - 0.3)) + gelu(9 * h(x)))",
        "rsqrt(w(x)[0] * 3 - 0.3) + rsqrt(w(x)[1] + 1e-9) + rsqrt(h(x)[0])",
        "rsqrt(1 + w(x)[0]) + gelu((h(x)[0] + 1e9) - 1e9)",
        "relu(h(x)[0] * 1e200 * h(x)[1] * 1e200) * 1e-300 * h(x)[0] * 1e-100",
        "h(x)[0] * 1e-200 * h(x)[1] * 1e-200 * h(x)[0] * 1e300",
        "clamp(1e20 * (h(x)[0] * 0.1 + h(x)[0] * 0.2 - h(x)[0] * 0.3), -0.1, 0.7)",
        "max y where E(x, y) { (h(y)[0] + 1e12) * (h(x)[1] + 1e12) } - 1e24",
    ] {
        let (loader, number) = load_score(score);
        let database = build_random_database(&loader, &mut Rng::with_seed(0), 30, 8, false);
        let (plan, _) = BatchEvaluator::new(&loader.graph, &database).build_plan(number).unwrap();
        let exact = ForwardPass::<Exact>::new(&plan).with_precision_bits(400).compute_result();
        for enclosures in [
            ForwardPass::<f64>::compute_enclosures(&plan),
            ForwardPass::<DoubleDouble>::compute_enclosures(&plan),
        ] {
            for (enclosure, exact) in enclosures.into_iter().zip(&exact) {
                assert!(encloses(enclosure, exact), "{score}: {enclosure:?} for {:?}", exact.to_interval());
            }
        }
    }
}

#[test]
fn a_hub_does_not_make_a_two_edge_pattern_quadratic() {
    for (operator, condition) in ["sum", "mean", "max"].into_iter().cartesian_product(&CONDITIONS[..4]) {
        let two_hop_sum = "sum u where E(z, u) { sum v where E(u, v) { h(v) } }";
        let (loader, score) =
            load_score(&format!("({operator} y, z where {condition} {{ h(y) * {two_hop_sum} }})[0]"));
        let count_entries = |size| {
            let database = build_random_database(&loader, &mut Rng::with_seed(0), size, 3, false);
            let (plan, _) = BatchEvaluator::new(&loader.graph, &database).build_plan(score).unwrap();
            let entry_counts = plan.nodes.iter().map(|node| match &node.operation {
                Operation::SegmentReduce(reduction) => {
                    reduction.cases.iter().map(|case| case.match_table.entry_count()).sum()
                }
                _ => 0,
            });
            entry_counts.sum::<usize>()
        };
        assert!(count_entries(4000) < 6 * count_entries(1000), "{operator} where {condition}");
    }
}

#[test]
fn hub_groups_exclude_exactly_one_neighbour() {
    for (operator, condition) in ["max", "min"].into_iter().cartesian_product(&CONDITIONS[1..4]) {
        let two_hop_sum = "sum u where E(z, u) { sum v where E(u, v) { h(v) } }";
        let (loader, score) = load_score(&format!(
            "[1, 3] @ {operator} y, z where {condition} {{ h(x) * h(y) * {two_hop_sum} }}"
        ));
        let (database, budget) =
            (build_random_database(&loader, &mut Rng::with_seed(1), 450, 2, false), Budget::unlimited());
        let mut batch = BatchEvaluator::new(&loader.graph, &database);
        let (plan, row_mapping) = batch.build_plan(score).unwrap();
        assert!(!batch.hub_markers.is_empty(), "{condition}");
        let (rows, mut evaluator) = (
            ForwardPass::<f64>::new(&plan).compute_result(),
            Evaluator::<f64>::new(&loader.graph, &database, &budget),
        );
        for element in database.values() {
            let (actual, expected) = (
                rows[row_mapping.get_row(element) as usize],
                evaluator.evaluate_vector(score, element).unwrap()[0],
            );
            assert!(
                (actual - expected).abs() <= 1e-9 * (1.0 + expected.abs()),
                "{operator} {condition}, element {element}"
            );
        }
    }
}
