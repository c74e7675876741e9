//! Numeric features: in facts files and tables, in `eval`, `info`, `new` and `train`.

use crate::command::TestDirectory;
use dhncheck::data::FeatureValue;
use dhncheck::{Manifest, Workspace};
use itertools::Itertools;

const SCHEMA: &str = "entity A, B relation E(a: A, b)
feature age(id: A) in [0, 120]
feature f[2](id) in [-1, 1]";
const MODEL: &str = "import \"schema.dhn\" accept(x) = age(x) + sum y where E(x, y) { f(y)[1] } > 0.1";
const FACTS: &str =
    "E(a, b) B(b) age(a) = 31.5 age(c) = 1e-1 f(a) = [0, 0] f(b) = [0.5, -1/3] f(c) = [1, -1]";
const TABLES: [(&str, &str); 5] = [
    ("A.csv", "id\n1\n2\n"),
    ("B.csv", "id\n1\n"),
    ("E.csv", "a,b\n1,1\n"),
    ("age.csv", "id,value\n1,0.1\n2,0.10000000000000000001\n"),
    ("f.csv", "id,0,1\n1,0,0.25\n2,-1,1\n"),
];

fn create_test_directory(extra_files: &[(&str, &str)]) -> TestDirectory {
    TestDirectory::with_files(
        &[&[("schema.dhn", SCHEMA), ("m.dhn", MODEL), ("db.facts", FACTS)], extra_files].concat(),
    )
}

/// Adds `TABLES` and `extra_files`. Ids in tables are per entity, so the schema gives every column a type.
fn create_directory_with_tables(extra_files: &[(&str, &str)]) -> TestDirectory {
    let schema = SCHEMA.replace("(id)", "(id: A)").replace(", b)", ", b: A)");
    create_test_directory(&[&TABLES[..], &[("schema.dhn", schema.as_str())], extra_files].concat())
}

#[test]
fn feature_value_round_trips_exactly() {
    for text in
        ["0", "-2", "0.1", "1/3", "0.30000000000000004", "0.30000000000000005", "1e300", "-0.00048828125"]
    {
        let value = FeatureValue::parse(text).unwrap();
        assert_eq!((value.to_string(), FeatureValue::from(value.to_rational())), (text.to_owned(), value));
    }
    let stored = FeatureValue::from_float(0.1).unwrap();
    assert!(
        stored > FeatureValue::parse("0.1").unwrap()
            && FeatureValue::parse("1e-400").unwrap() > FeatureValue::ZERO
    );
    assert_eq!(stored.to_string(), "0.1000000000000000055511151231257827021181583404541015625");
    assert!(
        ["", "nan", "inf", "1/0", "1,5", "1e99999", "1_0/3"]
            .iter()
            .all(|text| FeatureValue::parse(text).is_none())
    );
}

#[test]
fn a_facts_file_gives_exact_numbers_and_implies_entities() {
    let directory = create_test_directory(&[]);
    directory
        .run("eval m.dhn db.facts --exact")
        .assert_exit_code(0)
        .assert_stdout_contains("a,true,466/15\nb,false,-1/10\nc,false,0\n");
    assert!(!directory.run("eval m.dhn db.facts").is_accepted("c"));
    directory
        .run("eval m.dhn db.facts --explain a")
        .assert_stdout_contains("age(a) = 31.5")
        .assert_stdout_contains("f(b) = [0.5, -1/3]");
    directory.run("info m.dhn").assert_stdout_contains("age, f");
}

#[test]
fn csv_decimals_are_parsed_exactly() {
    let run = create_directory_with_tables(&[("E.csv", "a,b\n")]).run("eval m.dhn .").assert_exit_code(0);
    assert_eq!(
        [run.is_accepted("A:1"), run.is_accepted("A:2"), run.is_accepted("B:1")],
        [false, true, false]
    );
    create_directory_with_tables(&[]).run("eval m.dhn . --exact").assert_stdout_contains("A:1,true,1/4\n");
}

#[test]
fn invalid_feature_row_reports_its_row_number() {
    for (text, message) in [
        ("id,value\n1,3\n2,121\n", "row 3: 121 is outside the range of `age`, [0, 120]"),
        ("id,value\n1,3\n2,\n", "row 3: column `value` is empty"),
        ("id;value\n1;3%\n", "row 2: `3%` in column `value` is not a number"),
        ("id,value\n1,3\n", "`\"A:2\"` has no `age`"),
        ("id,value\n1,3\n2,3\n1,4\n", "row 4: an earlier row gives `A:1` another `age`"),
        ("id,value\n1,3\n2,3\n9,4\n", "row 4: there is no A `9`"),
    ] {
        create_directory_with_tables(&[("age.csv", text)]).run("eval m.dhn .").assert_input_error(message);
    }
}

#[test]
fn invalid_feature_in_facts_file_reports_its_location() {
    for (text, message) in [
        ("age(a) = -1", "-1 is outside the range of `age`"),
        ("age(a) = 1", "`a` has no `f`"),
        ("f(a) = 1", "`f` has width 2, not 1"),
        ("age(a) = 1/0", "expected a number"),
        ("age(a, 3)", "features look like"),
        ("age(a) = 1 age(a) = 2", "another `age` already"),
        ("B(a) age(a) = 1", "`a` is not of the entity that has `age`"),
    ] {
        create_test_directory(&[("db.facts", text)])
            .run("eval m.dhn db.facts")
            .assert_input_error(message)
            .assert_input_error("db.facts:1:");
    }
}

#[test]
fn sqlite_floats_keep_their_exact_binary_value() {
    let model = "entity C from \"Customer\"(Id)
        feature age(id: C) in [0, 1] from \"Customer\"(Id, Age)
        feature f[2](id: C) in [0, 9] from \"SELECT Id, Id, 2 * Id FROM Customer\"
        accept(x) = age(x) > 0.1 and f(x)[1] == 2";
    let directory = TestDirectory::with_files(&[("m.dhn", model)]);
    let rows = "CREATE TABLE Customer(Id, Age); INSERT INTO Customer VALUES (1, 0.1), (2, 1)";
    rusqlite::Connection::open(directory.path("db.sqlite")).unwrap().execute_batch(rows).unwrap();
    let run = directory.run("eval m.dhn db.sqlite").assert_exit_code(0);
    assert!(run.is_accepted("C:1") && !run.is_accepted("C:2"));
}

#[test]
fn feature_and_in_are_valid_identifiers() {
    let model = "relation feature(in) relation in(feature)  let f(feature) = in(feature)
        feature g(id) in [0, 1]  accept(in) = feature(in) and f(in) and g(in) > 0";
    let directory = TestDirectory::with_files(&[("m.dhn", model), ("db.facts", "feature(a) in(a) g(a) = 1")]);
    assert!(directory.run("eval m.dhn db.facts").is_accepted("a"));
}

#[test]
fn a_new_architecture_learns_a_threshold() {
    let rule = "import \"schema.dhn\" accept(x) = age(x) > 50";
    let directory = create_test_directory(&[("rule.dhn", rule)]);
    directory.run("new schema.dhn --depth 1 --width 4 -o a.dhn").assert_exit_code(0);
    assert!(directory.read("a.dhn").contains("age(x) / 120, f(x)]"));
    directory
        .run("train a.dhn --rule rule.dhn --random 20 --epochs 200 --learning-rate 0.03 -o t.dhn")
        .assert_exit_code(0);
    let facts = "age(a) = 10 age(b) = 100 f(a) = [0, 0] f(b) = [0, 0]";
    std::fs::write(directory.path("two.facts"), facts).unwrap();
    let run = directory.run("eval t.dhn two.facts").assert_exit_code(0);
    assert!(!run.is_accepted("a") && run.is_accepted("b"));
}

#[test]
fn training_respects_the_target_entity_and_freezes_batch_norm_statistics() {
    let architecture =
        "import \"schema.dhn\" linear out(1 -> 1) param centre[1] init 60 param spread[1] init 900
        accept(x: A) = out(batch_norm(age(x), centre, spread, 1e-5)) > 0";
    let facts = (0..100).map(|n| format!("age({n}) = {n} f({n}) = [0, 0]\n")).join("") + "B(b) f(b) = [0, 0]";
    let labels = "value,label\n".to_owned() + &(0..100).map(|n| format!("{n},{}\n", n < 40)).join("");
    let probe = "import \"t.dhn\" accept(x) = centre == 60 and spread == 900";
    let directory = create_test_directory(&[
        ("a.dhn", architecture),
        ("db.facts", &facts),
        ("labels.csv", &labels),
        ("stray.csv", &(labels.clone() + "b,1\n")),
        ("probe.dhn", probe),
    ]);
    directory.run("train a.dhn db.facts --labels stray.csv -o t.dhn").assert_input_error("`b` has a label");
    directory
        .run("train a.dhn db.facts --labels labels.csv --epochs 200 --learning-rate 0.1 -o t.dhn")
        .assert_exit_code(0);
    // `b` has the score of age 0, but is rejected because it is not of entity `A`.
    let run = directory.run("eval t.dhn db.facts");
    assert_eq!([run.is_accepted("0"), run.is_accepted("90"), run.is_accepted("b")], [true, false, false]);
    assert!(directory.run("eval probe.dhn db.facts").is_accepted("b"));
}

#[test]
fn a_manifest_rejects_a_feature_outside_its_schema() {
    let manifest = "schema = \"schema.dhn\"\n[[check]]\nname = \"c\"\nempty = \"own.dhn\"\n";
    let directory = create_test_directory(&[
        ("dhncheck.toml", manifest),
        ("own.dhn", "feature g(id) in [0, 0] accept(x) = g(x) > 0"),
    ]);
    let manifest = Manifest::read(directory.path("dhncheck.toml")).unwrap();
    let error = manifest.checks[0].load(&mut Workspace::new()).unwrap_err();
    assert!(error.message().contains("`g` is not part of the manifest's schema"));
}

#[test]
fn a_witness_has_short_exact_numbers() {
    let rule = "import \"schema.dhn\" accept(x) = age(x) > 17.26 and age(x) < 17.34 and 3 * f(x)[1] == -1";
    let directory = create_test_directory(&[("rule.dhn", rule)]);
    let report = directory.run("nonempty rule.dhn --json --witness w.facts").assert_exit_code(0).parse_json();
    assert_eq!(
        report["witness"]["features"],
        serde_json::json!({"age": {"a": [17.3]}, "f": {"a": [0.0, "-1/3"]}})
    );
    assert!(directory.run("eval rule.dhn w.facts").is_accepted("a"));
}

#[test]
fn local_search_finds_a_narrow_peak_in_many_coordinates() {
    let model = "relation E(a, b) feature f[8](id) in [-1, 1]
        const peak = [1, -1, 0.3, -0.62, 1, 0.05, -1, 0.777]
        accept(x) = [1, 1, 1, 1, 1, 1, 1, 1] @ tanh(abs(mean y where E(x, y) { f(y) } - peak)) < 0.01";
    TestDirectory::with_files(&[("m.dhn", model)]).run("nonempty m.dhn --engine finder").assert_exit_code(0);
}
