//! Compares the indexed `Database` with a plain set of facts.

use std::collections::BTreeSet;

use dhncheck::Workspace;
use dhncheck::data::{Database, ElementId, Facts, Violation};
use itertools::Itertools;

#[test]
fn database_index_matches_the_fact_set() {
    let mut workspace = Workspace::new();
    let model = "relation P(a) relation E(a, b) relation S(a, b) symmetric relation T(a, b, c) key(b, c)";
    workspace.load_text("m.dhn", &format!("{model} accept(x) = true")).unwrap();
    let schema = workspace.schema();
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut facts = Facts::with_size(rng.usize(1..6));
        for _ in 0..rng.usize(..40) {
            let (relation, size) = (rng.choice(schema.relations()).unwrap(), facts.size as ElementId);
            facts.add(relation, (0..schema[relation].arity()).map(|_| rng.u32(..size)));
        }
        let database = Database::new(schema, &facts);
        for relation in schema.relations() {
            let relation_facts = facts.list.iter().filter(|fact| fact.relation == relation);
            let mut rows: BTreeSet<_> = relation_facts.map(|fact| fact.values.to_vec()).collect();
            if schema[relation].symmetric {
                rows.extend(rows.clone().into_iter().map(|row| vec![row[1], row[0]]));
            }
            assert!(database.iter_rows(relation).map(|row| row.to_vec()).eq(rows.clone()), "seed {seed}");
            let arity = schema[relation].arity();
            for row in (0..arity).map(|_| database.values()).multi_cartesian_product() {
                assert_eq!(database.contains(relation, &row), rows.contains(&row), "seed {seed}");
            }
            for (column, value) in (0..arity).cartesian_product(database.values()).filter(|_| arity > 1) {
                let cells = rows.iter().filter(|row| row[column] == value).flatten();
                assert!(cells.eq(database.get_matching_cells(relation, column, value)), "seed {seed}");
            }
            if arity == 3 {
                let has_key_violation = matches!(database.find_violation(schema), Some(Violation::Key(..)));
                assert_eq!(has_key_violation, !rows.iter().map(|row| &row[1..]).all_unique(), "seed {seed}");
            }
        }
        facts.normalise(schema);
        assert_eq!(database.facts(), facts, "seed {seed}");
    }
}
