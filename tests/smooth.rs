//! Comparisons of smooth functions: simplification that removes the function, and ties that no precision resolves.

use dhncheck::{Precision, Workspace};
use itertools::{Itertools, iproduct};

use crate::command::TestDirectory;

/// The oracle is the same comparison under a `relu`, which prevents the simplification.
#[test]
fn removing_a_smooth_function_preserves_the_comparison() {
    let inputs = [-3.0, -1.0, -0.2, 0.0, 0.5, 2.0];
    let pairs = iproduct!(inputs, inputs).filter(|(a, b)| a != b).enumerate();
    let facts = pairs.map(|(value, (a, b))| format!("v(n{value}) = [{a}, {b}]\n")).join("");
    let directory = TestDirectory::with_files(&[("d.facts", &facts)]);
    let functions = ["sigmoid", "tanh", "gelu"];
    let shapes = [
        "F(v(x)[0]) - G(v(x)[1])",
        "F(v(x))[1] - G(v(x))[0]",
        "-2 * (3 * F(v(x))[0] + 1 - 3 * G(v(x))[1]) + 2",
        "F(v(x))[0] - G(v(x))[1] + 0.3",
        "F(v(x))[0] - 2 * G(v(x))[1]",
        "F(v(x))[0] + G(v(x))[1]",
        "0 * F(v(x))[0] - 0 * G(v(x))[1]",
        "1 - 2 * F(v(x))[1]",
        "F(v(x))[1]",
    ];
    for (shape, f, g, sign) in iproduct!(shapes, functions, functions, ["", "-"]) {
        let number = format!("{sign}({})", shape.replace('F', f).replace('G', g));
        let mut workspace = Workspace::new();
        let text = format!("feature v[2](id) in [-3, 2] accept(x) = ({number} > 0) <-> (relu({number}) > 0)");
        let agrees = workspace.load_text("m.dhn", &text).unwrap();
        let data = workspace.read_data(directory.path("d.facts")).unwrap().0;
        let verdicts = workspace.evaluate(&agrees, &data, Precision::Exact).unwrap();
        assert_eq!(verdicts.iter().filter(|verdict| verdict.accepts).count(), 30, "{number}");
    }
}

#[test]
fn tie_between_two_sigmoids_is_decided() {
    let model = |accept: &str| {
        format!("relation P(id) relation Q(id) let out(x) = sigmoid([P(x), Q(x)]) accept(x) = {accept}")
    };
    let directory = TestDirectory::with_files(&[
        ("argmax.dhn", &model("out(x)[0] > out(x)[1]")),
        ("rule.dhn", &model("P(x) and not Q(x)")),
        ("tie.facts", "P(a) Q(a)"),
    ]);
    directory.run("equivalent argmax.dhn rule.dhn --certificate proof.json").assert_exit_code(0);
    assert!(!directory.run("eval argmax.dhn tie.facts").assert_exit_code(0).is_accepted("a"));
}

#[test]
fn unresolvable_tie_suggests_moving_the_threshold() {
    let model =
        |threshold| format!("relation P(id) accept(x) = rsqrt(2 + P(x)) * rsqrt(2 + P(x)) > {threshold}");
    let directory = TestDirectory::with_files(&[("tie.dhn", &model(0.5)), ("moved.dhn", &model(0.5001))]);
    directory
        .run("empty tie.dhn --engine network")
        .assert_exit_code(3)
        .assert_stdout_contains("too close to a tie")
        .assert_stdout_contains("move the threshold");
    directory.run("empty moved.dhn --engine network").assert_exit_code(0);
}
