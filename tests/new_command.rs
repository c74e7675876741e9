//! The `new` command.

use std::fs;

use crate::command::{CommandRun, TestDirectory};
use itertools::iproduct;

const SCHEMAS: [(&str, &str); 7] = [
    ("directed.dhn", "relation E(src, dst)"),
    ("undirected.dhn", "relation E(src, dst) symmetric irreflexive"),
    ("labels.dhn", "relation P(id)  relation Q(id)"),
    ("ternary.dhn", "relation T(a, b, c)  relation P(id)"),
    ("typed.dhn", "entity A, B  relation R(a: A, b: B)  relation Never(a: A, b: B) symmetric"),
    (
        "odd.dhn",
        "relation `sum`(a, b)  relation `has space`(id)  relation x(a, b) symmetric  relation v(id)
         relation größe(id)  relation h0(id)  relation `1st`(id)  relation `a#b`(id)
         let h_1(a) = 1  const mu.0.0.0 = 1  fn out(v) = v  let p0(a) = true  let score(a) = 1
         const norm.0.bias = 0  const eps.0.0 = 1  const combine.0.0 = 1  const g0 = 1  accept(a) = true",
    ),
    ("blank.dhn", ""),
];

/// Runs `new`. `arguments` is split at whitespace, so `patterns`, which contain spaces, are passed separately.
fn run_new(directory: &TestDirectory, arguments: &str, patterns: &[&str]) -> CommandRun {
    let patterns = patterns.iter().flat_map(|pattern| ["--pattern", pattern]);
    CommandRun::new(
        &directory.path(""),
        ["new"].into_iter().chain(arguments.split_whitespace()).chain(patterns),
    )
}

#[test]
fn every_preset_loads_on_every_schema() {
    let directory = TestDirectory::with_files(&SCHEMAS);
    let options = ["", "--patterns 3 --injective --layer-norm --agg max --combine-hidden 0"];
    for ((schema, _), preset, options) in iproduct!(SCHEMAS, ["dhn", "gin", "sage", "gin-counts"], options) {
        directory
            .run(&format!("new {schema} --preset {preset} --width 2 {options} -o m.dhn --force"))
            .assert_exit_code(0);
        assert_eq!(directory.run("info m.dhn --json").assert_exit_code(0).parse_json()["trained"], false);
    }
}

#[test]
fn pattern_families_have_no_duplicates() {
    let directory = TestDirectory::with_files(&SCHEMAS);
    for (schema, family, count) in [
        ("directed", "edges", 2),
        ("directed", "3", 13),
        ("undirected", "edges", 1),
        // Connected rooted graphs: 1 on two vertices, 3 on three, 11 on four and 58 on five.
        ("undirected", "5", 73),
        ("ternary", "edges", 3),
        ("ternary", "3", 3),
        ("typed", "edges", 2),
        ("typed", "3", 6),
    ] {
        let text = directory.run(&format!("new {schema}.dhn --patterns {family}")).assert_exit_code(0).stdout;
        assert_eq!(text.lines().filter(|line| line.starts_with("let p")).count(), count, "{text}");
    }
}

#[test]
fn paper_architectures_have_expected_parameter_counts() {
    let directory = TestDirectory::with_files(&SCHEMAS);
    let paper = "--depth 3 --injective --layer-norm --combine-hidden 3";
    let cycle = "E(x, y) and E(y, z) and E(z, u) and E(u, v) and E(v, w) and E(w, x)";
    run_new(&directory, &format!("directed.dhn {paper} --patterns 3 -o transitivity.dhn"), &[])
        .assert_exit_code(0);
    run_new(&directory, &format!("undirected.dhn {paper} -o sun.dhn"), &["E(x, y)", cycle])
        .assert_exit_code(0);
    for (file, patterns, parameters) in [("transitivity.dhn", 13, 250_561), ("sun.dhn", 2, 61_793)] {
        let info = directory.run(&format!("info {file} --json")).assert_exit_code(0).parse_json();
        assert_eq!([&info["layers"], &info["patterns"], &info["parameters"]], [3, patterns, parameters]);
    }
}

#[test]
fn the_import_is_relative_to_the_output() {
    let directory = TestDirectory::with_files(&[]);
    for name in ["schemas", "models/deep"] {
        fs::create_dir_all(directory.path(name)).unwrap();
    }
    fs::write(directory.path("schemas/s.dhn"), "relation E(a, b)").unwrap();
    directory.run("new schemas/s.dhn").assert_exit_code(0).assert_stdout_contains("import \"schemas/s.dhn\"");
    directory.run("new schemas/s.dhn -o models/deep/m.dhn").assert_exit_code(0);
    assert!(directory.read("models/deep/m.dhn").contains("import \"../../schemas/s.dhn\""));
    directory.run("info models/deep/m.dhn").assert_exit_code(0);
}

#[test]
fn new_overwrites_only_with_force_and_never_an_input() {
    let directory =
        TestDirectory::with_files(&[SCHEMAS[0], ("m.dhn", "mine"), ("outer.dhn", "import \"directed.dhn\"")]);
    directory.run("new directed.dhn -o m.dhn").assert_input_error("--force");
    directory.run("new directed.dhn -o m.dhn --force --depth 0").assert_input_error("at least 1");
    directory.run("new outer.dhn -o ./directed.dhn --force").assert_input_error("part of the schema");
    directory.run("new directed.dhn -o missing/m.dhn").assert_input_error("cannot write");
    assert_eq!([directory.read("m.dhn"), directory.read("directed.dhn")], ["mine", SCHEMAS[0].1]);
}

#[test]
fn invalid_options_and_patterns_are_rejected() {
    let directory =
        TestDirectory::with_files(&[&SCHEMAS[..], &[("hides.dhn", "relation leaky_relu(id)")]].concat());
    for (arguments, message) in [
        ("missing.dhn", "cannot read"),
        ("hides.dhn", "hides the built-in"),
        ("directed.dhn --patterns 1", "from 2 up"),
        ("directed.dhn --patterns 6", "too many patterns"),
        ("directed.dhn --patterns 99", "too many variables"),
        ("directed.dhn --width 4096", "too many parameters"),
        ("directed.dhn --preset gin --factor-hidden 2", "needs `--preset dhn`"),
    ] {
        run_new(&directory, arguments, &[]).assert_input_error(message);
    }
    for (pattern, message) in [
        ("", "ends too early"),
        ("S(x, y)", "no relation `S`"),
        ("R(x)", "arity"),
        ("R(x, 1)", "expected a variable"),
        ("R(x, y) or R(y, x)", "expected a fact"),
        ("R(x, y) assume true", "expected a fact"),
        ("R(a, b)", "its root `x`"),
        ("A(x)", "another variable"),
        ("R(x, y) and R(y, z)", "never match"),
        ("R(x, y) and A(y)", "never match"),
    ] {
        run_new(&directory, "typed.dhn", &[pattern]).assert_input_error(message);
    }
}
