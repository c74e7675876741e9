//! A model whose weights have 32 bits or fewer is checked for float32 unless `--exact` is given.

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::Value;

use crate::command::{TestDirectory, assert_json_null};

const SCHEMA: &str = "relation E(a, b) relation P(id) relation Q(id) feature f(id) in [0, 10]";

/// A directory whose `model.dhn` has the parameters `a`, `b` and `c`, and whose `rule.dhn` has none.
fn create_files(dtype: Dtype, weights: [f32; 3], model: &str, rule: &str) -> TestDirectory {
    let model = format!(
        "import \"schema.dhn\" weights \"w.safetensors\" param a[1] param b[1] param c[1]\naccept(x) = {model}"
    );
    let rule = format!("import \"schema.dhn\" accept(x) = {rule}");
    let directory =
        TestDirectory::with_files(&[("schema.dhn", SCHEMA), ("model.dhn", &model), ("rule.dhn", &rule)]);
    let bytes = weights.map(|weight| match dtype {
        Dtype::F64 => f64::from(weight).to_le_bytes().to_vec(),
        Dtype::F16 => half::f16::from_f32(weight).to_le_bytes().to_vec(),
        _ => weight.to_le_bytes().to_vec(),
    });
    let views = ["a", "b", "c"]
        .into_iter()
        .zip(&bytes)
        .map(|(name, bytes)| (name, TensorView::new(dtype, vec![1], bytes).unwrap()));
    std::fs::write(directory.path("w.safetensors"), safetensors::serialize(views, None).unwrap()).unwrap();
    directory
}

fn get_report(directory: &TestDirectory, arguments: &str) -> Value {
    directory.run(&format!("{arguments} --json")).parse_json()
}

const MEAN_MODEL: &str = "a * mean y where E(x, y) { P(y) } + b > 0";

#[test]
fn a_witness_that_exists_only_in_float32_is_reported_as_such() {
    let create =
        |dtype| create_files(dtype, [1.0, -0.7, 0.0], MEAN_MODEL, "ratio y where E(x, y) { P(y) } >= 0.7");
    let (directory, question) = (create(Dtype::F32), "subsumes model.dhn rule.dhn --max-degree 10");
    assert_eq!(7.0f32 / 10.0 - 0.7, 0.0);
    let report = get_report(&directory, question);
    assert_eq!((&report["verdict"], &report["witness"]["float32_only"]), (&"fails".into(), &true.into()));
    assert_eq!(
        (&report["at_root"][0]["accepts"], &report["at_root"][0]["score"]),
        (&false.into(), &0.0.into())
    );
    assert_eq!(report["witness"]["facts"]["E"].as_array().unwrap().len(), 10);
    directory
        .run(question)
        .assert_exit_code(1)
        .assert_stdout_contains("fails: in float32, ")
        .assert_stdout_contains("only in float32");

    directory
        .run(&format!("{question} --exact"))
        .assert_exit_code(0)
        .assert_stdout_contains("float32     not covered");
    let f64_report = get_report(&create(Dtype::F64), question);
    assert_eq!(f64_report["verdict"], "holds");
    assert_json_null(&f64_report, "/float32");
}

#[test]
fn rule_without_weights_is_evaluated_exactly() {
    let rule = "f(x) >= 3 and f(x) <= 3 and 0.1 * f(x) == 0.3";
    for dtype in [Dtype::F32, Dtype::F16] {
        let directory = create_files(dtype, [0.3, -0.8, 0.0], "a * f(x) + b > 0 and f(x) <= 3", rule);
        let report = get_report(&directory, "subsumes model.dhn rule.dhn");
        assert_eq!((&report["verdict"], &report["float32"]), (&"holds".into(), &true.into()), "{report:#}");
    }
}

#[test]
fn float32_max_matches_of_unbounded_mean_depends_on_the_margin() {
    let get_limit = |bias: f32| {
        let directory = create_files(
            Dtype::F32,
            [1.0, bias, 0.0],
            MEAN_MODEL,
            "exists y { E(x, y) } and forall y where E(x, y) { P(y) }",
        );
        directory.run("subsumes model.dhn rule.dhn --exact").assert_exit_code(0);
        let report = get_report(&directory, "subsumes model.dhn rule.dhn");
        let limit = report["scope"]["float32_max_matches"].as_u64();
        assert_eq!(report["verdict"], if limit.is_some() { "holds" } else { "unknown" });
        if limit.is_some() {
            directory
                .run("subsumes model.dhn rule.dhn --quiet")
                .assert_stdout_contains("matches in each unbounded sum or mean");
        }
        limit
    };
    // The error of a mean of n terms is about n * 6e-8, times a total magnitude of 2.
    assert!((256..=8_192).contains(&get_limit(-0.999).unwrap()));
    assert!(get_limit(-0.5).unwrap() >= 256);
    assert_eq!(get_limit(-0.99999), None);
}

#[test]
fn a_margin_that_shrinks_with_the_matches_is_proved_up_to_a_limit() {
    let directory =
        create_files(Dtype::F32, [1.0, -0.5, 0.0], MEAN_MODEL, "ratio y where E(x, y) { P(y) } > 0.5");
    let report = get_report(&directory, "subsumes model.dhn rule.dhn");
    assert!((256..=2_048).contains(&report["scope"]["float32_max_matches"].as_u64().unwrap()), "{report:#}");
}

#[test]
fn constants_that_are_computed_from_parameters_round() {
    for model in [
        "P(x) / (a + b - c) > 1010",
        "P(x) and clamp(P(x), 0, a + b - c) < 0.00099",
        "P(x) and leaky_relu(-P(x), a + b - c) > -0.00099",
        "P(x) and count y { E(x, y) and x == y } < (a + b - c) * 1000 - 1.00001",
    ] {
        let directory = create_files(Dtype::F32, [1000.0, 0.001, 1000.0], model, "false");
        directory.run("empty model.dhn --exact").assert_exit_code(0);
        directory.run("empty model.dhn").assert_not_proved();
    }
    let directory =
        create_files(Dtype::F32, [3.0, 0.001, 0.2], "leaky_relu((f(x) - 5) / (a + b), c) > 0", "f(x) > 5.01");
    directory
        .run("subsumes model.dhn rule.dhn")
        .assert_exit_code(0)
        .assert_stdout_contains("float32     covered");
}

#[test]
fn copies_of_a_model_round_identically_by_default() {
    let directory = create_files(Dtype::F32, [0.3, -0.8, 0.0], "a * f(x) + b > 0", "false");
    directory.write("copy.dhn", &directory.read("model.dhn"));
    directory.run("equivalent model.dhn copy.dhn").assert_exit_code(0);
    directory.run("equivalent model.dhn copy.dhn --float32").assert_exit_code(3);
    for (name, accept) in
        [("any", "exists y { E(x, y) and m(y) }"), ("labelled", "exists y { E(x, y) and m(y) and P(y) }")]
    {
        directory.write(&format!("{name}.dhn"), &format!("import \"model.dhn\" as m accept(x) = {accept}"));
    }
    directory
        .run("subsumes any.dhn labelled.dhn")
        .assert_exit_code(0)
        .assert_stdout_contains("float32     covered");
}

#[test]
fn a_comparison_that_a_model_reads_is_rounded_too() {
    let create = |rule| create_files(Dtype::F32, [1.0, -0.5, 0.0], "a * (f(x) > 3) + b > 0", rule);
    create("f(x) > 3").run("subsumes model.dhn rule.dhn").assert_not_proved();
    create("f(x) > 3.001").run("subsumes model.dhn rule.dhn").assert_exit_code(0);
}

#[test]
fn nonempty_witness_score_exceeds_the_float32_error() {
    let directory = create_files(Dtype::F32, [1.0, -0.7, 0.0], MEAN_MODEL, "false");
    let report = get_report(&directory, "nonempty model.dhn");
    assert!(report["at_root"][0]["score"].as_f64().unwrap() > report["float32_error"].as_f64().unwrap());
    let only_at_a_tie = format!("{MEAN_MODEL} and ratio y where E(x, y) {{ P(y) }} <= 0.7");
    let directory = create_files(Dtype::F32, [1.0, -0.7, 0.0], &only_at_a_tie, "false");
    directory.run("nonempty model.dhn --max-degree 10 --exact").assert_exit_code(0);
    directory
        .run("nonempty model.dhn --max-degree 10")
        .assert_exit_code(3)
        .assert_stdout_contains("of a tie");
}

#[test]
fn nonempty_falls_back_on_a_replay_unless_every_rounding_is_required() {
    let directory = create_files(Dtype::F32, [0.3, 0.3, 0.0], "P(x) and a * P(x) >= b", "false");
    directory.run("nonempty model.dhn").assert_exit_code(0).assert_stdout_contains("each sum taken in order");
    directory.run("nonempty model.dhn --float32").assert_exit_code(3);
}

#[test]
fn a_bound_on_the_variance_keeps_the_error_of_layer_norm_small() {
    let get_error = |inputs: &str| {
        let directory =
            create_files(Dtype::F32, [0.3, 0.7, 4.0], &format!("layer_norm({inputs}, 1e-5)[0] > 2"), "false");
        get_report(&directory, "empty model.dhn")["float32_error"].as_f64().unwrap()
    };
    let (with_bound, without_bound) =
        (get_error("[a * f(x), b * f(x) + c, c]"), get_error("[a * f(x), b * f(x), c * P(x)]"));
    assert!(with_bound < 1e-4 && without_bound > 1e-3, "{with_bound} and {without_bound}");
}
