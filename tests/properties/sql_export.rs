//! Exports random formulas and networks as SQL, and compares the results of SQLite with `eval`.

use dhncheck::Workspace;
use dhncheck::sql::Dialect;
use fastrand::Rng;
use itertools::Itertools;

use super::generate::ExprGenerator;
use super::get_seeds;
use super::schema::TestSchema;
use crate::sqlite;

const SCHEMAS: [TestSchema; 4] =
    [TestSchema::Digraph, TestSchema::Graph, TestSchema::TwoRelations, TestSchema::Ternary];

fn create_generator(seed: u64, schemas: &[TestSchema], aggregates: &'static [&'static str]) -> ExprGenerator {
    ExprGenerator {
        allows_disconnected: true,
        allows_negation: true,
        ..super::engines::create_generator(seed, schemas, 3, aggregates)
    }
}

/// A script that creates random tables for the schema, with duplicate rows and NULLs.
fn generate_tables(workspace: &Workspace, rng: &mut Rng) -> String {
    let (schema, size, mut script) = (workspace.schema(), rng.usize(2..7), String::new());
    for declaration in schema.relations().map(|relation| &schema[relation]) {
        let (name, arity) = (&declaration.name, declaration.arity());
        script += &format!("CREATE TABLE {name} ({});", declaration.table_columns().join(", "));
        for _ in 0..rng.usize(1..=size * arity * arity) {
            let row = (0..arity).map(|_| rng.usize(..=size)).collect_vec();
            if !declaration.irreflexive || row[0] != row[1] {
                let row = row.iter().map(|id| format!("nullif({id}, 0)")).join(", ");
                script += &format!("INSERT INTO {name} VALUES ({row});");
            }
        }
    }
    for name in schema.features().map(|feature| schema[feature].name()) {
        let rows = (1..=size).map(|id| format!("({id}, {})", 0.5 + rng.f64())).join(", ");
        script += &format!("CREATE TABLE {name} (id, value); INSERT INTO {name} VALUES {rows};");
    }
    script + "INSERT INTO P VALUES (1);"
}

/// Compares the classifier's SQL with `eval` on two random databases, and returns the SQL.
fn check_sql_export(seed: u64, generator: &mut ExprGenerator, definitions: &str) -> String {
    let mut workspace = Workspace::new();
    let text = format!("{}\n{definitions}", generator.schema.get_declarations());
    println!("seed {seed}:\n{text}");
    let classifier = workspace.load_text("model.dhn", &text).unwrap();
    let sql = workspace.to_sql(&classifier, Dialect::Sqlite).unwrap();
    for _ in 0..2 {
        let file = tempfile::NamedTempFile::new().unwrap();
        let connection = sqlite::open(&file, &generate_tables(&workspace, &mut generator.rng));
        let (data, _) = workspace.read_data(&file).unwrap();
        sqlite::assert_matches_eval(&connection, &sql, (&workspace, &classifier), &data);
    }
    sql
}

#[test]
fn exported_formulas_match_eval_exactly() {
    for seed in get_seeds(150) {
        let mut generator =
            create_generator(seed, &SCHEMAS, &["count", "ratio", "sum", "mean", "max", "min"]);
        let accept = format!("accept(v0) = {}", generator.generate_formula(0, 2));
        assert!(
            sqlite::is_exact(&check_sql_export(seed, &mut generator, &accept)),
            "seed {seed} compares floats"
        );
    }
}

#[test]
fn exported_networks_match_eval_scores() {
    for seed in get_seeds(100) {
        let mut generator = create_generator(
            seed,
            &[&SCHEMAS[..], &[TestSchema::Numeric]].concat(),
            &["sum", "mean", "max", "min"],
        );
        let network = match seed % 2 {
            0 => generator.generate_dense_network(2, 3),
            _ => format!("let score(v0) = {}", generator.generate_neuron(0, 2)),
        };
        check_sql_export(seed, &mut generator, &format!("{network}\naccept(v0) = score(v0) > 0"));
    }
}
