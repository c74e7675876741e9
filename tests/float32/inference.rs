//! Runs random networks in float32 with shuffled summation orders, and compares the error with the computed bound.

use dhncheck::{Bounds, Options, Precision, Question, Score, Workspace};
use fastrand::Rng;
use itertools::Itertools;

use crate::command::TestDirectory;

const WIDTH: usize = 5;
const NODE_COUNT: usize = 6;

/// `activation(weights @ [h(x), aggregate of h(y)] + bias)`. The parameters are decimals that float32 must round.
struct Layer {
    weights: Vec<Vec<f64>>,
    bias: Vec<f64>,
    aggregate: &'static str,
    activation: &'static str,
}

fn generate_decimals(rng: &mut Rng, length: usize) -> Vec<f64> {
    (0..length).map(|_| f64::from(rng.i32(-2000..=2000)) / 1000.0).collect()
}

/// The sum of `products` in a random association order, with some steps as fused multiply-adds.
fn sum_in_random_order(rng: &mut Rng, products: impl Iterator<Item = (f32, f32)>) -> f32 {
    let mut pending = products.collect_vec();
    while pending.len() > 1 {
        let [(a, b), (c, d)] = [(); 2].map(|()| pending.swap_remove(rng.usize(..pending.len())));
        pending.push((if rng.bool() { a.mul_add(b, c * d) } else { a * b + c * d }, 1.0));
    }
    pending.first().map_or(0.0, |(a, b)| a * b)
}

impl Layer {
    fn generate(rng: &mut Rng) -> Self {
        let activations = [
            "relu(#)",
            "leaky_relu(#, 0.1)",
            "clamp(#, -0.3, 2)",
            "sigmoid(#)",
            "tanh(#)",
            "layer_norm(#, 0.1)",
        ];
        Self {
            weights: (0..WIDTH).map(|_| generate_decimals(rng, 2 * WIDTH)).collect(),
            bias: generate_decimals(rng, WIDTH),
            aggregate: rng.choice(["sum", "mean", "max"]).unwrap(),
            activation: rng.choice(activations).unwrap(),
        }
    }

    fn format_definitions(&self, index: usize) -> String {
        let Self { weights, bias, aggregate, activation } = self;
        let inputs = format!("[h{index}(x), {aggregate} y where E(x, y) {{ h{index}(y) }}]");
        let output = activation.replace('#', &format!("w{index} @ {inputs} + {bias:?}"));
        format!("const w{index} = {weights:?}\nlet h{}(x) = {output}\n", index + 1)
    }

    fn evaluate(&self, rng: &mut Rng, root_input: &[f32], neighbours: &[&Vec<f32>]) -> Vec<f32> {
        let mut inputs = root_input.to_vec();
        for i in 0..WIDTH {
            let sum = sum_in_random_order(rng, neighbours.iter().map(|h| (h[i], 1.0)));
            inputs.push(match self.aggregate {
                "sum" => sum,
                "mean" => sum / neighbours.len().max(1) as f32,
                _ => neighbours.iter().map(|h| h[i]).reduce(f32::max).unwrap_or(0.0),
            });
        }
        let row = |(row, &bias): (&Vec<f64>, &f64)| {
            let products = row.iter().zip(&inputs).map(|(&weight, &input)| (weight as f32, input));
            sum_in_random_order(rng, products.chain([(bias as f32, 1.0)]))
        };
        let v = self.weights.iter().zip(&self.bias).map(row).collect_vec();
        let mean = sum_in_random_order(rng, v.iter().map(|&x| (x, 1.0))) / WIDTH as f32;
        let variance = sum_in_random_order(rng, v.iter().map(|&x| (x - mean, x - mean))) / WIDTH as f32;
        let activate = |x: f32| match &self.activation[..3] {
            "rel" => x.max(0.0),
            "lea" => x.max(0.1 * x),
            "cla" => x.clamp(-0.3, 2.0),
            "sig" => 1.0 / (1.0 + (-x).exp()),
            "tan" => x.tanh(),
            _ => (x - mean) / (variance + 0.1).sqrt(),
        };
        v.into_iter().map(activate).collect()
    }
}

/// The largest observed error, divided by the computed error bound.
fn compute_error_ratio(seed: u64) -> f64 {
    let rng = &mut Rng::with_seed(seed);
    let layers = (0..rng.usize(1..=3)).map(|_| Layer::generate(rng)).collect_vec();
    let text = format!(
        "relation E(a, b)\nfeature f[{WIDTH}](id) in [-2, 2]\nlet h0(x) = f(x)\n{}accept(x) = h{}(x)[0] > 0.123",
        layers.iter().enumerate().map(|(index, layer)| layer.format_definitions(index)).join(""),
        layers.len()
    );
    let mut workspace = Workspace::new();
    let model = workspace.load_text("model.dhn", &text).unwrap();
    let empty_classifier = workspace.load_text("nothing.dhn", "accept(x) = false").unwrap();
    let bounds = Bounds { max_size: Some(NODE_COUNT), ..Bounds::default() };
    let options = Options { bounds, float32: true, ..Options::default() };
    let error_bound = workspace
        .decide(Question::Subsumes(&model, &empty_classifier), &options)
        .unwrap()
        .float32_error
        .unwrap();

    let features = (0..NODE_COUNT).map(|_| generate_decimals(rng, WIDTH)).collect_vec();
    let targets = (0..NODE_COUNT).map(|_| (0..NODE_COUNT).filter(|_| rng.bool()).collect_vec()).collect_vec();
    let mut facts = (0..NODE_COUNT).map(|x| format!("f({x}) = {:?}\n", features[x])).join("");
    facts.extend((0..NODE_COUNT).flat_map(|x| targets[x].iter().map(move |y| format!("E({x}, {y})\n"))));
    let (data, _) =
        workspace.read_data(TestDirectory::with_files(&[("data.facts", &facts)]).path("data.facts")).unwrap();
    let exact = workspace.evaluate(&model, &data, Precision::Float).unwrap();

    let mut max_error = 0.0f64;
    for _ in 0..20 {
        let mut h = features.iter().map(|row| row.iter().map(|&x| x as f32).collect_vec()).collect_vec();
        for layer in &layers {
            h = (0..NODE_COUNT)
                .map(|x| layer.evaluate(rng, &h[x], &targets[x].iter().map(|&y| &h[y]).collect_vec()))
                .collect();
        }
        for (row, evaluation) in h.iter().zip(&exact) {
            let Some(Score::Float(score)) = evaluation.score else { panic!("the model has a score") };
            let error = (f64::from(row[0]) - f64::from(0.123f32) - score).abs();
            assert!(
                error <= error_bound,
                "seed {seed}: error {error} exceeds the bound {error_bound} for\n{text}"
            );
            max_error = max_error.max(error);
        }
    }
    max_error / error_bound
}

#[test]
fn float32_error_bound_is_sound_and_not_too_loose() {
    let max_ratio = (0..150).map(compute_error_ratio).fold(0.0, f64::max);
    assert!(max_ratio > 0.005, "the largest ratio of error to bound is only {max_ratio}");
}
