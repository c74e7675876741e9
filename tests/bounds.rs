//! The `bounds` command.

use dhncheck::{Bounds, Options, Workspace};
use serde_json::{Value, json};

use crate::command::{CommandRun, TestDirectory, assert_json_null, get_repository_path};

fn create_test_directory(score: &str, filter: &str) -> TestDirectory {
    TestDirectory::with_files(&[
        ("schema.dhn", "relation E(a, b) irreflexive\nrelation P(id)"),
        ("model.dhn", &format!("import \"schema.dhn\"\naccept(x) = {score} > 0")),
        ("among.dhn", &format!("import \"schema.dhn\"\naccept(x) = {filter}")),
    ])
}

fn get_bound_fields(report: &Value, field: &str) -> [Value; 2] {
    ["lower", "upper"].map(|side| report[side][field].clone())
}

#[test]
fn lower_and_upper_bounds_are_proved_and_attained() {
    // Interval analysis gives only [-6, 3], because it ignores that the two counts share their matches.
    let directory = create_test_directory("count y { E(x, y) and P(y) } - 2 * count y { E(x, y) }", "true");
    let report = directory.run("bounds model.dhn --max-degree 3 --json").assert_exit_code(0).parse_json();
    assert_eq!(get_bound_fields(&report, "proved"), [-6.0, 0.0]);
    assert_eq!(get_bound_fields(&report, "reached"), [-6.0, 0.0]);
    assert_eq!(report["lower"]["witness"]["degree"], 3);
}

#[test]
fn where_option_restricts_the_nodes() {
    let directory =
        create_test_directory("count y { E(x, y) } + P(x) / 2", "not P(x) and exists y { E(x, y) }");
    let run = directory.run("bounds model.dhn --where among.dhn --max-degree 4").assert_exit_code(0);
    run.assert_stdout_contains("the score of model.dhn is from 1 to 4 where among.dhn accepts")
        .assert_stdout_contains("4 proved, 4 reached");
}

#[test]
fn bounds_are_rounded_outward() {
    let directory = create_test_directory("(2 * P(x) - 1) / 3", "true");
    for (precision, bound) in [("0.01", 0.34), ("1e-6", 0.333334), ("5", 1.0)] {
        let report = directory
            .run(&format!("bounds model.dhn --json --precision {precision}"))
            .assert_exit_code(0)
            .parse_json();
        assert_eq!(get_bound_fields(&report, "proved"), [-bound, bound]);
    }
}

#[test]
fn unbounded_score_has_null_upper_bound() {
    let report =
        create_test_directory("count y { E(x, y) } + 1", "true").run("bounds model.dhn --timeout 1 --json");
    let report = report.assert_exit_code(3).parse_json();
    assert_json_null(&report, "/upper/proved");
    assert_eq!(report["upper"]["tight"], false);
}

#[test]
fn score_beyond_f64_range_has_null_upper_bound() {
    let report = create_test_directory("1e400 * P(x)", "true")
        .run("bounds model.dhn --timeout 1 --json")
        .assert_exit_code(3)
        .parse_json();
    assert_json_null(&report, "/upper/proved");
}

#[test]
fn the_scores_of_a_trained_network_lie_within_its_bounds() {
    let run = |arguments: &str| {
        CommandRun::new(&get_repository_path("examples/max"), arguments.split(' ')).assert_exit_code(0)
    };
    let report = run("bounds model.dhn --precision 2 --timeout 600 --json").parse_json();
    let [low, high] = get_bound_fields(&report, "proved").map(|side| side.as_f64().unwrap());
    for row in run("eval model.dhn graph.facts").stdout.lines().skip(1) {
        let score: f64 = row.rsplit(',').next().unwrap().parse().unwrap();
        assert!(low <= score && score <= high, "{score} is not from {low} to {high}");
    }
    assert_eq!(get_bound_fields(&report, "tight"), [json!(true), json!(true)]);
}

#[test]
fn invalid_input_is_rejected() {
    let directory = create_test_directory("P(x)", "P(x) and not P(x)");
    directory.run("bounds among.dhn").assert_input_error("among.dhn has no score");
    directory
        .run("bounds model.dhn --where among.dhn")
        .assert_input_error("among.dhn accepts no value in scope");
    directory.run("bounds model.dhn --precision 0").assert_input_error("expected a number from");
}

#[test]
fn score_range_rejects_float32() {
    let mut workspace = Workspace::new();
    let model = workspace.load_text("model.dhn", "relation P(id) accept(x) = 0.1 * P(x) > 0").unwrap();
    let bounds = Bounds { max_size: Some(1), ..Bounds::default() };
    let range = |float32| {
        workspace.compute_score_range(&model, None, 0.01, &Options { bounds, float32, ..Options::default() })
    };
    assert_eq!(range(false).unwrap().upper.get_witness_score(), Some(0.1));
    assert!(range(true).unwrap_err().message().contains("does not cover float32"));
}

#[test]
fn typed_classifier_is_bounded_over_its_entity_only() {
    let model = "entity A, B\nfeature age(id: A) in [18, 65]\naccept(x: A) = age(x) > 10";
    let report = TestDirectory::with_files(&[("model.dhn", model)])
        .run("bounds model.dhn --json")
        .assert_exit_code(0)
        .parse_json();
    let [low, high] = get_bound_fields(&report, "proved").map(|side| side.as_f64().unwrap());
    assert!((7.99..=8.0).contains(&low) && (55.0..=55.01).contains(&high), "{report}");
}
