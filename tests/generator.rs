//! The generator of random databases.

use dhncheck::data::{Database, DatabaseGenerator, NamedDatabase};
use dhncheck::{Precision, Workspace};
use fastrand::Rng;

const SCHEMAS: [&str; 6] = [
    "",
    "relation E(a, b)  relation P(id)",
    "relation E(a, b) symmetric irreflexive  relation Married(a, b) symmetric key(a)",
    "relation T(a, b, c) key(a, b) key(c)  relation Wide(a, b, c, d, e)  relation P(id) key(id)",
    "entity A, B, C  relation R(a: A, b: B) key(a)  relation S(a: A, b) symmetric  relation P(id: C)
     relation T(a: A, b, c: C)  relation L(a: B, b: B) irreflexive",
    "entity A, B  relation Never(a: A, b: B) symmetric",
];

#[test]
fn generated_databases_are_valid_bounded_and_deterministic() {
    for text in SCHEMAS {
        let mut workspace = Workspace::new();
        workspace.load_text("schema.dhn", &format!("{text} accept(x) = true")).unwrap();
        let schema = workspace.schema();
        for seed in 0..300 {
            let max_degree = [None, Some(0), Some(1), Some(2), Some(4), Some(usize::MAX)][seed % 6];
            let max_size = [None, Some(1), Some(2), Some(7), Some(1000)][seed % 5];
            let draw = || {
                DatabaseGenerator { max_degree, max_size }
                    .generate_database(schema, &mut Rng::with_seed(seed as u64))
            };
            let (facts, case) = (draw(), format!("seed {seed} of `{text}`"));
            let database = Database::new(schema, &facts);
            assert_eq!(database.find_violation(schema), None, "{case}");
            assert!(database.compute_max_degree(schema) <= max_degree.unwrap_or(usize::MAX), "{case}");
            assert!((1..=max_size.unwrap_or(30)).contains(&facts.size), "{case}");
            assert_eq!(facts, draw(), "{case}");
        }
    }
}

#[test]
fn generated_databases_give_both_labels_for_typical_rules() {
    for rule in [
        "E(x, x)",
        "exists y { E(x, y) and E(y, x) and x != y }",
        "exists y, z { E(x, y) and E(y, z) and E(z, x) and x != y and y != z and z != x }",
        "exists y, z { E(x, y) and E(y, z) } and forall y, z { E(x, y) and E(y, z) -> E(x, z) }",
        "count y { E(x, y) and P(y) } >= 3",
        "ratio y where E(x, y) { P(y) } > 0.5",
    ] {
        for max_degree in [None, Some(4)] {
            let mut workspace = Workspace::new();
            let classifier =
                workspace.load_text("rule.dhn", &format!("{} accept(x) = {rule}", SCHEMAS[1])).unwrap();
            let (mut rng, mut labels) = (Rng::with_seed(0), Vec::new());
            for _ in 0..200 {
                let facts = DatabaseGenerator { max_degree, max_size: None }
                    .generate_database(workspace.schema(), &mut rng);
                let names = (0..facts.size).map(|value| value.to_string()).collect();
                let data =
                    NamedDatabase { names, database: Database::new(workspace.schema(), &facts), root: None };
                labels.extend(workspace.evaluate(&classifier, &data, Precision::Float).unwrap());
            }
            let positive_fraction =
                labels.iter().filter(|label| label.accepts).count() as f64 / labels.len() as f64;
            assert!(
                (0.04..0.96).contains(&positive_fraction),
                "`{rule}` holds of {positive_fraction} at degree {max_degree:?}"
            );
        }
    }
}
