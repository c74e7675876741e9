//! Certified training: the gradients of the bounds, and `train --until-proved` on models with numeric features.

use std::sync::Arc;

use dhncheck::{Bounds, Question, Workspace};
use dhncheck_bounds::matrix::Matrix;
use dhncheck_bounds::program::TrainableTensors;
use dhncheck_bounds::tree::DifferentiableBounds;
use dhncheck_core::budget::Budget;
use dhncheck_core::number::Tensor;
use dhncheck_solve::TrainableGoal;
use fastrand::Rng;
use itertools::Itertools;

use crate::command::TestDirectory;

const SCHEMA: &str =
    "relation E(a, b) irreflexive relation P(id) feature f(id) in [0, 1] feature g(id) in [-1, 1]
assume forall x { count y { E(x, y) } <= 3 }";
const MUST_ACCEPT: &str =
    "import \"schema.dhn\" accept(x) = f(x) >= 0.8 and exists y { E(x, y) and g(y) >= 0.5 }";
const MAY_ACCEPT: &str =
    "import \"schema.dhn\" accept(x) = not (f(x) <= 0.2 and forall y where E(x, y) { g(y) <= 0.5 })";
const MANIFEST: &str = "schema = 'schema.dhn'
[[check]]
name = 'floor'
subsumes = ['model.dhn', 'must.dhn']
[[check]]
name = 'ceiling'
subsumes = ['may.dhn', 'model.dhn']
";
const NODE_COUNT: usize = 300;
const TRAIN_COMMAND: &str =
    "train untrained.dhn data.facts --labels labels.csv -o model.dhn --learning-rate 0.01";

/// A network of two layers with `aggregate`. `activation` is a function of `v`.
fn format_architecture(aggregate: &str, activation: &str) -> String {
    format!(
        "import \"schema.dhn\"
        linear own1(3 -> 8) linear other1(3 -> 8) nobias linear own2(8 -> 8) linear other2(8 -> 8) nobias linear out(8 -> 1)
        param gain[8] init 1
        fn activate(v) = {activation}
        let h0(x) = [P(x), f(x), g(x)]
        let h1(x) = activate(own1(h0(x)) + other1({aggregate} y where E(x, y) {{ h0(y) }}))
        let h2(x) = relu(own2(h1(x)) + other2({aggregate} y where E(x, y) {{ h1(y) }}))
        accept(x) = out(h2(x)) > 0"
    )
}

/// A cycle whose labels mostly follow `f`. Node 0 is labelled against the check `floor`.
fn create_test_directory(architecture: &str) -> TestDirectory {
    let mut rng = Rng::with_seed(1);
    let mut facts = String::new();
    let mut labels = String::from("value,label\n");
    for node in 0..NODE_COUNT {
        let f = if node == 0 { 0.9 } else { f64::from(rng.u8(..=100)) / 100.0 };
        let g = if node == 1 { 0.9 } else { f64::from(rng.i8(-100..=100)) / 100.0 };
        facts += &format!("E({node}, {}) f({node}) = {f} g({node}) = {g}\n", (node + 1) % NODE_COUNT);
        labels += &format!("{node},{}\n", node != 0 && f + 0.1 * g > 0.5);
    }
    TestDirectory::with_files(&[
        ("schema.dhn", SCHEMA),
        ("must.dhn", MUST_ACCEPT),
        ("may.dhn", MAY_ACCEPT),
        ("dhncheck.toml", MANIFEST),
        ("untrained.dhn", architecture),
        ("data.facts", &facts),
        ("labels.csv", &labels),
    ])
}

/// Returns the derivative of the margin of the check `floor` in a random direction: from the gradient, and by finite
/// differences.
fn compute_directional_derivatives(architecture: &str) -> (f64, f64) {
    const STEP: f64 = 1e-7;
    let directory = create_test_directory(architecture);
    let mut workspace = Workspace::new();
    let [model, rule] =
        ["untrained.dhn", "must.dhn"].map(|name| workspace.load(directory.path(name)).unwrap());
    let mut graph = workspace.graph().clone();
    let goal = Question::Subsumes(&model, &rule).build_goal(&mut graph);
    let tensors = graph.collect_subterms([goal.into()]).into_iter().filter_map(|term| graph.get_tensor(term));
    let tensors = tensors.filter(|tensor| tensor.name().is_some()).unique().cloned().collect_vec();
    let trainable_tensors = TrainableTensors::new(tensors.iter().cloned().zip(0..));
    let budget = Budget::unlimited();
    let goal = TrainableGoal::new(graph, workspace.assumptions(), goal, Bounds::default(), trainable_tensors);
    let mut bounds = goal.build_bounds(&budget).unwrap();

    let mut rng = Rng::with_seed(2);
    let mut draw_entries = || {
        tensors.iter().map(|tensor| (0..tensor.len()).map(|_| rng.f64() - 0.5).collect_vec()).collect_vec()
    };
    let (weights, direction) = (draw_entries(), draw_entries());
    let compute_margin = |bounds: &mut DifferentiableBounds, step: f64| {
        let build_matrix = |(index, tensor): (usize, &Arc<Tensor>)| {
            let entries =
                weights[index].iter().zip(&direction[index]).map(|(weight, change)| weight + step * change);
            let moved = Tensor::from_weights("weights", tensor.column_count(), entries.collect());
            Arc::new(Matrix::new(Arc::new(moved), Some(index)))
        };
        bounds.compute_margins(&tensors.iter().enumerate().map(build_matrix).collect_vec(), &budget).unwrap()
            [0]
    };
    // Each evaluation continues to optimise the slopes, so they must reach a fixed point first.
    let mut margin = f64::NEG_INFINITY;
    while let next_margin = compute_margin(&mut bounds, 0.0)
        && next_margin > margin
    {
        margin = next_margin;
    }
    let gradients = bounds.compute_gradients(&[1.0], 0.0, tensors.len());
    let pairs =
        gradients.iter().zip(&direction).flat_map(|(gradient, direction)| gradient.iter().zip(direction));
    let derivative = pairs.map(|(&entry, change)| f64::from(entry) * change).sum();
    (derivative, (compute_margin(&mut bounds, STEP) - margin) / STEP)
}

#[test]
fn gradients_of_margins_agree_with_finite_differences() {
    const ACTIVATIONS: [&str; 5] =
        ["relu(v)", "tanh(v)", "abs(v) * gain", "relu(v) * clamp(v, -1, 1)", "relu(layer_norm(v, 0.1))"];
    let find_mismatch = |(aggregate, activation)| {
        let (actual, expected) = compute_directional_derivatives(&format_architecture(aggregate, activation));
        let is_close = expected != 0.0 && (actual - expected).abs() < 0.01 * (1.0 + expected.abs());
        (!is_close).then(|| format!("{aggregate}, {activation}: {actual}, expected {expected}"))
    };
    let cases = ["sum", "mean", "max"].into_iter().cartesian_product(ACTIVATIONS);
    assert_eq!(cases.filter_map(find_mismatch).collect_vec(), [""; 0]);
}

#[test]
fn certified_training_proves_both_policies_under_each_aggregate() {
    let cases = [
        ("sum", "relu(v)"),
        ("mean", "relu(v)"),
        ("max", "relu(v)"),
        ("mean", "relu(layer_norm(v, 0.1) * gain)"),
    ];
    for (aggregate, activation) in cases {
        let directory = create_test_directory(&format_architecture(aggregate, activation));
        let run = directory
            .run(&format!("{TRAIN_COMMAND} --epochs 200 --until-proved dhncheck.toml --json"))
            .assert_exit_code(0);
        assert!(run.stderr.contains("floor: bound ") && run.stderr.contains(", attack "), "{run:#?}");
        let report = run.parse_json();
        let baseline_auroc = report["until_proved"]["unconstrained"]["test"]["auroc"].as_f64().unwrap();
        assert!(report["test_auroc"].as_f64().unwrap() > baseline_auroc - 0.05, "{aggregate}: {report}");
        directory.run("check").assert_exit_code(0);
    }
}

#[test]
fn sum_at_a_high_degree_does_not_collapse_to_a_constant() {
    let labels: String = (0..16).map(|index| format!("relation L{index}(id)\n")).collect();
    let directory = TestDirectory::with_files(&[
        ("schema.dhn", &format!("relation E(a, b) symmetric irreflexive\n{labels}")),
        ("rule.dhn", "import \"schema.dhn\" accept(x) = L1(x) and exists y { E(x, y) and L0(y) }"),
        ("ceiling.dhn", "import \"schema.dhn\" accept(x) = L1(x)"),
        (
            "dhncheck.toml",
            "max-degree = 200\n[[check]]\nsubsumes = ['model.dhn', 'rule.dhn']\n\
             [[check]]\nsubsumes = ['ceiling.dhn', 'model.dhn']",
        ),
    ]);
    directory
        .run("new schema.dhn --preset sage --agg sum --depth 2 --width 16 -o untrained.dhn")
        .assert_exit_code(0);
    let options = "--random 60 --epochs 200 --learning-rate 0.005 --until-proved dhncheck.toml";
    directory.run(&format!("train untrained.dhn --rule rule.dhn {options} -o model.dhn")).assert_exit_code(0);
}

#[test]
fn stored_weights_are_repaired_with_or_without_data() {
    let directory = create_test_directory(&format_architecture("mean", "relu(v)"));
    directory
        .run("train untrained.dhn data.facts --labels labels.csv -o model.dhn --epochs 0")
        .assert_exit_code(0);
    directory.run("check").assert_exit_code(1);
    for data in ["data.facts --labels labels.csv", ""] {
        let options = "--learning-rate 0.01 --epochs 20 --rounds 1 --until-proved dhncheck.toml";
        let run = directory.run(&format!("train model.dhn {data} -o repaired.dhn {options}"));
        run.assert_exit_code(0).assert_stdout_contains("proved: every property holds");
    }
}

#[test]
fn labels_that_contradict_a_check_are_named() {
    let directory = create_test_directory(&format_architecture("mean", "relu(v)"));
    let run = directory.run(&format!("{TRAIN_COMMAND} --epochs 0 --rounds 0 --until-proved dhncheck.toml"));
    run.assert_exit_code(1)
        .assert_stdout_contains("check `floor` forces the opposite of 1 label of 300: `0`");
}

#[test]
fn contradictory_checks_are_refused_before_training() {
    let directory = create_test_directory(&format_architecture("mean", "relu(v)"));
    directory.write("may.dhn", "import \"schema.dhn\" accept(x) = not P(x)");
    let command = format!("{TRAIN_COMMAND} --epochs 0 --rounds 0 --until-proved dhncheck.toml");
    directory.run(&command).assert_input_error("the checks `floor` and `ceiling` contradict each other");
    assert!(!directory.path("model.dhn").exists());

    // Limits on the score can both be met, although they overlap.
    directory.write(
        "untrained.dhn",
        "import \"schema.dhn\" param w[1] let score(x) = w * f(x) accept(x) = score(x) > 0",
    );
    directory.write("high.dhn", "import \"model.dhn\" as m accept(x) = m.score(x) > 5");
    directory.write(
        "dhncheck.toml",
        "schema = 'schema.dhn'\n[[check]]\nempty = 'high.dhn'\n[[check]]\nsubsumes = ['model.dhn', 'must.dhn']",
    );
    directory.run(&command).assert_exit_code(1);
}

#[test]
fn false_property_fails_even_after_the_timeout() {
    let directory = create_test_directory(&format_architecture("mean", "relu(v)"));
    let run = directory.run(&format!("{TRAIN_COMMAND} --timeout 0.000001 --until-proved dhncheck.toml"));
    run.assert_exit_code(1).assert_stdout_contains("not proved: time ran out");
}
