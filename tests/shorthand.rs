//! Compares each shorthand of the language with its expansion on random databases.

use dhncheck::data::{Database, DatabaseGenerator, NamedDatabase};
use dhncheck::{Precision, Workspace};

const PRELUDE: &str = "entity A, B relation E(a, b) relation F(a, b) feature v[3](id) in [-1, 1]
    let n = count y: A { true }  let any_b = exists y: B { true }
    let w(x) = [A(x), E(x, x), F(x, x)]";

/// Pairs of a shorthand and its expansion, which must be equal at every node.
const SHORTHAND_PAIRS: [(&str, &str); 17] = [
    ("count y: A, z: B { E(x, y) and E(y, z) }", "count y, z { A(y) and B(z) and E(x, y) and E(y, z) }"),
    ("(forall y: A where E(x, y) { F(y, y) })", "(forall y where E(x, y) and A(y) { F(y, y) })"),
    ("mean y: B { v(y)[0] }", "mean y where B(y) { v(y)[0] }"),
    ("n + any_b", "count y { A(y) } + (exists y { B(y) })"),
    ("[2, 3] @ v(x)[1..3]", "2 * v(x)[1] + 3 * v(x)[2]"),
    ("argmax(w(x))", "(1 - A(x)) * (E(x, x) + 2 * (1 - E(x, x)) * F(x, x))"),
    ("max(v(x), 0.5)[1]", "clamp(v(x)[1], 0.5, 1)"),
    ("min(v(x)[0], v(x)[1])", "(v(x)[0] + v(x)[1] - abs(v(x)[0] - v(x)[1])) / 2"),
    (
        "count y, z { E(x, y) and E(y, z) and distinct(x, y, z) }",
        "count y, z { E(x, y) and E(y, z) and x != y and y != z and x != z }",
    ),
    (
        "sum y where E(x, y) { v(y) - v(x) }[0]",
        "sum y where E(x, y) { v(y)[0] } - v(x)[0] * count y { E(x, y) }",
    ),
    (
        "mean y where E(x, y) { (v(y) - v(x))[0] / 2 }",
        "(mean y where E(x, y) { v(y)[0] } - v(x)[0] * (exists y { E(x, y) })) / 2",
    ),
    (
        "sum y where E(x, y) { -(v(y)[0] - v(x)[1]) * (v(y)[0] + v(x)[1]) }",
        "count y { E(x, y) } * v(x)[1] * v(x)[1] - sum y where E(x, y) { v(y)[0] * v(y)[0] }",
    ),
    ("sum y { E(x, y) * v(y)[2] * F(y, x) }", "sum y where E(x, y) and F(y, x) { v(y)[2] }"),
    (
        "mean y where E(x, y) { F(x, y) * v(y) }[2] * count y { E(x, y) }",
        "sum y where E(x, y) and F(x, y) { v(y)[2] }",
    ),
    ("mean y where E(x, y) { 1 - F(x, y) }", "ratio y where E(x, y) { not F(x, y) }"),
    ("batch_norm(v(x), [1, 2, 3], 3.75, 0.25)[1]", "(v(x)[1] - 2) / 2"),
    (
        "(sigmoid(v(x)[0]) > 0.5) + 2 * (tanh(v(x)[1]) >= 0) + 4 * (gelu(v(x)[2]) < 0) + 8 * (sigmoid(9e9 * v(x)[0]) < 1)",
        "(v(x)[0] > 0) + 2 * (v(x)[1] >= 0) + 4 * (v(x)[2] < 0) + 8",
    ),
];

#[test]
fn shorthand_evaluates_to_its_expansion() {
    let mut rng = fastrand::Rng::with_seed(0);
    for (short, long) in SHORTHAND_PAIRS {
        let mut workspace = Workspace::new();
        let classifiers = [short, long].map(|number| {
            let text = format!("{PRELUDE} accept(x) = {number} > 0");
            workspace.load_text("m.dhn", &text).unwrap_or_else(|error| panic!("{error}"))
        });
        for _ in 0..6 {
            let facts = DatabaseGenerator { max_size: Some(8), ..DatabaseGenerator::default() }
                .generate_database(workspace.schema(), &mut rng);
            let database = Database::new(workspace.schema(), &facts);
            let data = NamedDatabase { names: (0..facts.size).collect(), database, root: None };
            let [actual, expected] = classifiers
                .each_ref()
                .map(|classifier| workspace.evaluate(classifier, &data, Precision::Exact).unwrap());
            assert_eq!(actual, expected, "{short}");
        }
    }
}
