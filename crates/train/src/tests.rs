//! Compares gradients with finite differences, in `f64`.

use dhncheck_core::data::{Database, Facts};
use dhncheck_core::number::FeatureValue;
use dhncheck_eval::plan::{BatchEvaluator, ForwardPass};
use dhncheck_frontend::dhn::Loader;
use fastrand::Rng;
use itertools::Itertools;

use super::gradient::BackwardPass;

const PRELUDE: &str = "relation E(a, b) relation P(id) relation Q(id) feature w[2](id) in [-1, 1]
    linear first(3 -> 41) linear f(41 -> 41) linear g(41 -> 41) nobias linear k(41 -> 41) linear out(83 -> 1)
    param scale[41] param shift[1]
    let h(x) = leaky_relu(first([P(x), Q(x), count y { E(x, y) } / 9]), 0.1)";

const BODIES: [&str; 12] = [
    "y where E(x, y) { relu(f(h(y))) }",
    "y where E(x, y) and P(y) or E(y, x) { f(h(x)) * abs(g(h(y))) }",
    "y, z where E(x, y) and E(y, z) { f(h(x)) * g(h(y)) * k(h(z)) }",
    "y, z where E(x, y) and E(z, y) and x != z { f(h(x)) * g(h(y)) * k(h(z)) }",
    "y, z where E(x, y) and E(y, z) and E(z, x) { f(h(x)) * g(h(y)) * g(h(z)) }",
    "y { clamp(f(h(y)), -0.3, 0.4) }",
    "y where E(y, x) { layer_norm(f(h(y)), 1e-3) * scale + shift }",
    "y where E(x, y) { sigmoid(f(h(y))) * tanh(g(h(x)) * w(x)[0]) }",
    "y where E(x, y) { gelu(9 * f(h(y)) + w(y)[1]) }",
    "y where E(x, y) { f(h(y)) * rsqrt(1 + scale) * rsqrt(count z { E(z, y) }) }",
    "y where E(x, y) { max(f(h(y)), g(h(y))) }",
    "y where E(x, y) { batch_norm(f(h(y)), 0.1, 2, 1e-5) * scale }",
];

#[test]
fn gradients_agree_with_finite_differences() {
    let cases = ["sum", "mean", "max", "min"].into_iter().cartesian_product(BODIES);
    for (seed, (operator, body)) in (0..).zip(cases) {
        let text = format!("{PRELUDE} accept(x) = out([h(x), h(x)[3] * h(x)[3], {operator} {body}]) > 0");
        let mut loader = Loader::default();
        let mut rng = Rng::with_seed(seed);
        let score = loader.load_text("model.dhn", &text).unwrap().score.unwrap();
        // Enough elements for several blocks of rows, and enough facts for inclusion-exclusion to be chosen.
        let mut facts = Facts::with_size(300);
        for (relation, count) in loader.graph.schema().relations().zip([2400, 150, 100]) {
            let arity = loader.graph.schema()[relation].arity();
            (0..count).for_each(|_| facts.add(relation, (0..arity).map(|_| rng.u32(..290))));
        }
        for element in 0..300 {
            let row = [(); 2].map(|()| FeatureValue::from_rounded_float(2.0 * rng.f64() - 1.0, 3));
            facts.feature_table.set(loader.graph.schema().find_feature("w").unwrap(), element, &row);
        }
        let database = Database::new(loader.graph.schema(), &facts);
        let (plan, _) = BatchEvaluator::new(&loader.graph, &database).build_plan(score).unwrap();

        let trained = plan.tensors.iter().map(|tensor| tensor.name().is_some()).collect_vec();
        let mut forward_pass = ForwardPass::<f64>::new(&plan);
        let mut backward = BackwardPass::new(&plan, trained.clone());
        let parameters = trained.iter().positions(|&is_trained| is_trained).collect_vec();
        parameters
            .iter()
            .for_each(|&tensor| forward_pass.tensor_entries[tensor].fill_with(|| (rng.f64() - 0.5) / 2.0));
        let output_gradient = (0..plan.row_count(plan.output())).map(|_| rng.f64() - 0.5).collect_vec();
        forward_pass.forward(backward.retained_nodes());
        // Runs twice, to check that the second pass does not read stale buffers.
        backward.compute_gradient(&forward_pass, &output_gradient);
        let gradient = backward.compute_gradient(&forward_pass, &output_gradient);

        for tensor in parameters {
            let initial_entries = forward_pass.tensor_entries[tensor].clone();
            let direction = initial_entries.iter().map(|_| rng.f64() - 0.5).collect_vec();
            let mut compute_loss = |step: f64| {
                forward_pass.tensor_entries[tensor] =
                    initial_entries.iter().zip(&direction).map(|(x, d)| x + step * d).collect();
                forward_pass.forward(backward.retained_nodes());
                forward_pass
                    .get_matrix(plan.output())
                    .iter()
                    .zip(&output_gradient)
                    .map(|(score, weight)| score * weight)
                    .sum::<f64>()
            };
            let numerical = (compute_loss(1e-8) - compute_loss(-1e-8)) / 2e-8;
            let analytic: f64 = gradient[tensor].iter().zip(&direction).map(|(g, d)| g * d).sum();
            let name = plan.tensors[tensor].name().unwrap();
            assert!(
                (numerical - analytic).abs() < 1e-4 * (1.0 + numerical.abs()),
                "{operator} {body}, {name}: numerical {numerical}, analytic {analytic}"
            );
            forward_pass.tensor_entries[tensor] = initial_entries;
        }
    }
}
