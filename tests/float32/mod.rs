//! Float32: the verdicts of `--float32` here, those of the default in `stored_weights`, and the error bounds against
//! real float32 inference in `inference`.

mod inference;
mod stored_weights;

use crate::command::{CommandRun, TestDirectory, get_repository_path};

/// Runs the command `question` with `--max-degree 3` on one file for each expression in `accepts`.
fn run_question(question: &str, accepts: &[&str], options: &str) -> CommandRun {
    let directory = TestDirectory::with_files(&[]);
    let mut files = String::new();
    for (index, accept) in accepts.iter().enumerate() {
        let text = format!("relation E(a, b) relation P(id) relation Q(id) accept(x) = {accept}");
        std::fs::write(directory.path(&format!("{index}.dhn")), text).unwrap();
        files += &format!(" {index}.dhn");
    }
    directory.run(&format!("{question} {files} --max-degree 3 {options}"))
}

/// Asserts that `question` holds in exact arithmetic, and is `unknown` in float32 with a message that contains
/// `reason`.
#[track_caller]
fn assert_unknown_in_float32(question: &str, accepts: &[&str], reason: &str) {
    run_question(question, accepts, "").assert_exit_code(0);
    run_question(question, accepts, "--float32")
        .assert_exit_code(3)
        .assert_stdout_contains("it holds in exact arithmetic, but")
        .assert_stdout_contains(reason);
}

/// Asserts that `question` holds in exact arithmetic, and in float32 is near a tie or has a float32-only witness.
#[track_caller]
fn assert_unproved_in_float32(question: &str, accepts: &[&str]) {
    run_question(question, accepts, "").assert_exit_code(0);
    let report = run_question(question, accepts, "--float32 --json").parse_json();
    let is_near_tie =
        report["verdict"] == "unknown" && report["reason"].as_str().unwrap().contains("of a tie");
    assert!(
        is_near_tie || report["verdict"] == "fails" && report["witness"]["float32_only"] == true,
        "{report:#}"
    );
}

/// In exact arithmetic this is `P(x)`. In float32, 1e8 + 1 is 1e8.
const ABSORBED: &str = "(1e8 * Q(x) + P(x)) - 1e8 * Q(x) > 0.5";
/// This equals `P(x)`, with a margin far above the rounding error.
const WIDE_MARGIN: &str = "0.7 * P(x) + 0.1 * Q(x) > 0.4";

#[test]
fn a_model_that_is_wrong_only_in_float32_is_not_proved() {
    assert_eq!((1e8f32 + 1.0) - 1e8, 0.0);
    assert_unproved_in_float32("equivalent", &[ABSORBED, "P(x)"]);
    assert_unproved_in_float32("subsumes", &[ABSORBED, "P(x)"]);
    assert_unproved_in_float32("subsumes", &["P(x)", ABSORBED]);
    assert_unproved_in_float32("empty", &[&format!("P(x) and not {ABSORBED}")]);
    assert_unproved_in_float32("nonempty", &[&format!("Q(x) and {ABSORBED}")]);
}

#[test]
fn cancelling_summands_contribute_rounding_error() {
    for body in ["1e9 * Q(y) + 0.5 * P(x) - 1e9 * Q(y)", "0.5 * P(x) * (Q(y) + 1) + 1e9 - 1e9"] {
        let sum = format!("sum y where E(x, y) {{ {body} }} > 0.25");
        assert_unproved_in_float32("equivalent", &[&sum, "P(x) and exists y { E(x, y) }"]);
    }
}

#[test]
fn two_runs_of_one_model_may_round_differently() {
    assert_unproved_in_float32("equivalent", &[ABSORBED, ABSORBED]);
}

#[test]
fn sufficient_margin_is_proved_in_float32() {
    run_question("equivalent", &[WIDE_MARGIN, "P(x)"], "--float32")
        .assert_exit_code(0)
        .assert_stdout_contains("float32     covered");
    run_question("nonempty", &[WIDE_MARGIN], "--float32").assert_exit_code(0).assert_stdout_contains("P(a)");
    let arguments = "equivalent model.dhn rule.dhn --max-degree 4 --float32 --json --timeout 600";
    let report = CommandRun::new(&get_repository_path("examples/sum"), arguments.split(' '))
        .assert_exit_code(0)
        .parse_json();
    assert!((1e-9..0.1).contains(&report["float32_error"].as_f64().unwrap()));
    assert_eq!(report["fragment"], "sum-DHN");
}

#[test]
fn exact_counterexample_fails_under_float32() {
    let report =
        run_question("equivalent", &[ABSORBED, "Q(x)"], "--float32 --json").assert_exit_code(1).parse_json();
    assert_ne!(report["at_root"][0]["accepts"], report["at_root"][1]["accepts"]);
    run_question("nonempty", &[&format!("not P(x) and {ABSORBED}")], "--float32").assert_exit_code(1);
    run_question("empty", &["1e39 * P(x) + Q(x) > 0"], "--float32").assert_exit_code(1);
}

#[test]
fn comparisons_under_binders_are_weakened_by_their_polarity() {
    for template in ["exists x { _ }", "forall y where E(x, y) { _ }", "count y { E(x, y) and _ } >= 2"] {
        let variable = if template.contains('y') { "(y)" } else { "(x)" };
        let [wide_margin, absorbed, plain] = [WIDE_MARGIN, ABSORBED, "P(x)"]
            .map(|inner| template.replace('_', &inner.replace("(x)", variable)));
        run_question("equivalent", &[&wide_margin, &plain], "--float32").assert_exit_code(0);
        assert_unproved_in_float32("subsumes", &[&absorbed, &plain]);
        assert_unproved_in_float32("subsumes", &[&plain, &absorbed]);
    }
}

#[test]
fn small_integers_and_ratios_are_exact() {
    let count_comparison = "count y { E(x, y) and P(y) } > count y { E(x, y) and not P(y) }";
    run_question("equivalent", &[count_comparison, "ratio y where E(x, y) { P(y) } > 0.5"], "--float32")
        .assert_exit_code(0);
}

#[test]
fn a_number_that_may_overflow_is_unknown() {
    assert_unknown_in_float32("empty", &["1e39 * P(x) + Q(x) < -1"], "may overflow");
}

#[test]
fn a_comparison_inside_arithmetic_may_round_either_way() {
    run_question("empty", &[&format!("({ABSORBED}) + Q(x) > 3")], "--float32").assert_exit_code(0);
    run_question("equivalent", &[&format!("({WIDE_MARGIN}) + Q(x) > 1.5"), "P(x) and Q(x)"], "--float32")
        .assert_exit_code(0);
    assert_unproved_in_float32("equivalent", &[&format!("({ABSORBED}) + Q(x) > 1.5"), "P(x) and Q(x)"]);
    assert_unproved_in_float32("nonempty", &[&format!("({ABSORBED}) + Q(x) > 1.5")]);
    run_question("equivalent", &["argmax([0.5, P(x), 0.7 * Q(x)]) == 1", "P(x)"], "--float32")
        .assert_exit_code(0);
}

#[test]
fn rational_identities_are_not_applied_to_float32() {
    let count = "count y { E(x, y) }";
    for (written, simplified) in [
        (format!("0.1 * {count} > 0.3"), format!("{count} > 3")),
        ("sum y where E(x, y) { P(y) } > 1.99999999".into(), "count y { E(x, y) and P(y) } >= 2".into()),
        ("mean y where E(x, y) { P(y) } > 0.33333333".into(), "ratio y where E(x, y) { P(y) } >= 1/3".into()),
        ("sigmoid(1e-9 * (P(x) + P(x) - 1)) > 0.5".into(), "P(x)".into()),
        (format!("{count} >= 0.1 * 30"), format!("{count} >= 3")),
        ("sigmoid(100 * P(x)) >= 1".into(), "false".into()),
        (format!("{count} * 0.1 > {count} / 10"), "false".into()),
        (format!("{count} * 0.1 > 0.3 and not {count} / 10 > 0.3"), "false".into()),
        ("P(x) * (1e8 + 1 - 1e8) > 0.5".into(), "P(x)".into()),
        ("sum y where E(x, y) { 0.1 * P(y) + 0.3 * Q(x) } > sum y where E(x, y) { 0.1 * P(y) } + sum y where E(x, y) { 0.3 * Q(x) }".into(), "false".into()),
    ] {
        assert_unproved_in_float32("equivalent", &[&written, &simplified]);
    }
    run_question("equivalent", &[&format!("0.1 * {count} > 0.35"), &format!("{count} > 3")], "--float32")
        .assert_exit_code(0);
    run_question("equivalent", &["sigmoid(P(x) + P(x) - 1) > 0.5", "P(x)"], "--float32").assert_exit_code(0);
    run_question("equivalent", &["P(x) / (1 + 2) > 0.25", "P(x)"], "--float32").assert_exit_code(0);
    assert_unknown_in_float32(
        "equivalent",
        &["P(x) / (2 - (1e8 + 1 - 1e8 > 0.5)) > 0.7", "P(x)"],
        "may lose digits",
    );
    assert_unknown_in_float32("equivalent", &["P(x) / (1.001 - 1) > 990", "P(x)"], "may lose digits");
}

#[test]
fn float32_agrees_uses_the_unsimplified_expression() {
    let count = "count y { E(x, y) }";
    for (accept, expected) in
        [(format!("{count} > 2"), true), (format!("{count} > 2 and 1e8 + {count} > 1e8"), false)]
    {
        assert_eq!(
            run_question("empty", &[&accept], "--json").assert_exit_code(1).parse_json()["witness"]["float32_agrees"],
            expected
        );
    }
}

#[test]
fn a_manifest_chooses_the_arithmetic_for_each_check() {
    let checks = "float32 = true\n[[check]]\nempty = 'm.dhn'\n[[check]]\nempty = 'm.dhn'\nexact = true";
    let directory = TestDirectory::with_files(&[
        ("both.toml", &format!("exact = true\n{checks}")),
        ("mixed.toml", checks),
    ]);
    let read = |name| dhncheck::Manifest::read(directory.path(name));
    assert_eq!(read("both.toml").unwrap_err().span().unwrap().compute_line_and_column().0, 2);
    let options = read("mixed.toml")
        .unwrap()
        .checks
        .into_iter()
        .map(|check| (check.options.float32, check.options.exact));
    assert_eq!(options.collect::<Vec<_>>(), [(true, false), (false, true)]);
}

#[test]
fn rsqrt_of_a_positive_integer_has_an_error_bound() {
    let scaled = "rsqrt(count y { E(x, y) } + 1) + Q(x) < 0.1";
    run_question("empty", &[scaled], "--float32").assert_exit_code(0);
    assert_unknown_in_float32("empty", &["rsqrt(0.1 * P(x) + 0.1 * Q(x)) < -1"], "square root");
}
