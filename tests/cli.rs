//! The command line's contract, as `docs/commands.md` and the README state it.

use std::fs;

use crate::command::{CommandRun, TestDirectory, assert_json_null, get_repository_path};
use serde_json::json;

/// Asks for a strict order with no maximal element. Only infinite models exist, so no engine can decide it.
pub const ENDLESS_ORDER: &str = "relation Less(a, b) irreflexive
relation Start(id)
assume forall x, y, z where Less(x, y) and Less(y, z) { Less(x, z) }
assume forall x where Start(x) { exists y { Less(x, y) and Start(y) } }
accept(x) = Start(x)";

/// Asks for a² = 2b² with b > 0, which has no solution because √2 is irrational.
const SQRT_2_EQUATION: &str = "relation A(src, dst)
relation B(src, dst)
let a2(x) = sum y, z where A(x, y) and A(x, z) { 1 }
let b2(x) = sum y, z where B(x, y) and B(x, z) { 1 }
accept(x) = a2(x) == 2 * b2(x) and b2(x) > 0";

pub fn create_test_directory() -> TestDirectory {
    let models = [
        ("edge.dhn", "accept(x) = exists y { E(x, y) }"),
        ("edge-to-p.dhn", "accept(x) = exists y { E(x, y) and P(y) }"),
        ("max-of-p.dhn", "accept(x) = max y where E(x, y) { P(y) } > 0.5"),
        ("never.dhn", "accept(x) = exists y { E(x, y) and P(y) } and forall y where E(x, y) { not P(y) }"),
        ("isolated.dhn", "accept(x) = not P(x) and not exists y { E(x, y) or E(y, x) }"),
        ("three.dhn", "accept(x) = count y { E(x, y) } >= 3"),
        ("share.dhn", "accept(x) = mean y where E(x, y) { P(y) } > 0.25"),
        ("tenths.dhn", "accept(x) = 0.1 + 0.2 * P(x) > 0.3"),
        ("all-p.dhn", "assume forall x { P(x) }"),
        ("some-not-p.dhn", "assume exists x { not P(x) }"),
        ("untrained.dhn", "linear f(1 -> 1) accept(x) = f(P(x)) > 0"),
        ("broken.dhn", "accept(x) = exists y {"),
    ];
    let directory = TestDirectory::with_files(&[
        ("schema.dhn", "relation E(src, dst)\nrelation P(id)\n"),
        ("endless-order.dhn", ENDLESS_ORDER),
        ("root-of-two.dhn", SQRT_2_EQUATION),
        ("star.facts", "E(hub, a) E(hub, b) E(hub, 3) P(a)\nvalue \"on its, own\"\n"),
    ]);
    for (name, text) in models {
        fs::write(directory.path(name), format!("import \"schema.dhn\"\n{text}\n")).unwrap();
    }
    directory
}

fn run_in_repository_root(arguments: &str) -> CommandRun {
    CommandRun::new(&get_repository_path(""), arguments.split_whitespace())
}

#[test]
fn each_question_exits_0_for_yes_and_1_for_no() {
    let directory = create_test_directory();
    for (yes, no) in [
        ("empty never.dhn", "empty edge.dhn"),
        ("nonempty edge.dhn", "nonempty never.dhn"),
        ("subsumes edge.dhn edge-to-p.dhn", "subsumes edge-to-p.dhn edge.dhn"),
        ("equivalent max-of-p.dhn edge-to-p.dhn", "equivalent edge.dhn edge-to-p.dhn"),
    ] {
        directory
            .run(yes)
            .assert_exit_code(0)
            .assert_stdout_contains("holds: ")
            .assert_stdout_contains("all finite databases");
        directory
            .run(no)
            .assert_exit_code(1)
            .assert_stdout_contains("fails: ")
            .assert_stdout_contains("all finite databases");
    }
}

#[test]
fn subsumes_output_states_the_direction() {
    let directory = create_test_directory();
    directory
        .run("subsumes edge.dhn edge-to-p.dhn")
        .assert_stdout_contains("edge.dhn accepts everything that edge-to-p.dhn");
    directory
        .run("subsumes edge-to-p.dhn edge.dhn")
        .assert_stdout_contains("edge.dhn accepts a value that edge-to-p.dhn rejects");
}

#[test]
fn invalid_usage_exits_2() {
    let directory = create_test_directory();
    for (arguments, message) in [
        ("", "Usage"),
        ("prove edge.dhn", "prove"),
        ("subsumes edge.dhn", "<B>"),
        ("empty absent.dhn --json", "cannot read absent.dhn"),
        ("empty edge.dhn --assume absent.dhn", "cannot read absent.dhn"),
        ("empty schema.dhn", "defines no classifier"),
        ("empty edge.dhn --timeout 0", "--timeout"),
        ("empty edge.dhn --max-size 0", "--max-size"),
        ("empty edge.dhn --jobs 0", "--jobs"),
        ("empty edge.dhn --engine guess", "chase"),
        ("eval edge.dhn absent.facts", "cannot read absent.facts"),
        ("eval untrained.dhn star.facts", "has no weights"),
    ] {
        directory.run(arguments).assert_input_error(message);
    }
}

#[test]
fn json_report_of_proof_has_expected_fields() {
    let report =
        create_test_directory().run("empty never.dhn --json --engine chase").assert_exit_code(0).parse_json();
    assert_eq!(report["version"], 1);
    assert_eq!(report["verdict"], "holds");
    assert_eq!(
        report["scope"],
        json!({"max_degree": null, "max_size": null, "active_domain": false, "assumptions": []})
    );
    assert_eq!(report["fragment"], "HML");
    assert_eq!(report["decidability"], "decidable");
    assert_json_null(&report, "/cause/remedy");
    assert_eq!(report["engine"], "chase");
    assert_eq!(report["possibly_vacuous"], false);
    assert!(report["seconds"].is_f64());
    assert_eq!(report.get("witness"), None);
}

#[test]
fn json_report_of_counterexample_has_expected_fields() {
    let report = create_test_directory()
        .run("equivalent max-of-p.dhn edge.dhn --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(report["verdict"], "fails");
    assert_eq!(report["accepted_by"], "edge.dhn");
    assert_eq!(
        report["at_root"],
        json!([
            {"file": "max-of-p.dhn", "accepts": false, "score": -0.5},
            {"file": "edge.dhn", "accepts": true, "score": null},
        ])
    );
    let witness = &report["witness"];
    let last = witness["domain"].as_array().unwrap().last().unwrap();
    assert_eq!(witness["facts"], json!({"E": [[witness["root"], last]]}), "the minimal witness has one edge");
    assert_eq!(witness["minimal"], true);
    assert_eq!(witness["float32_agrees"], true);
}

#[test]
fn a_json_witness_lists_entities_and_both_directions() {
    let text = "entity Person relation Knows(a: Person, b: Person) symmetric irreflexive
                accept(x) = exists y { Knows(x, y) }";
    let report = TestDirectory::with_files(&[("knows.dhn", text)])
        .run("nonempty knows.dhn --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        report["witness"]["facts"],
        json!({"Person": [["a"], ["b"]], "Knows": [["a", "b"], ["b", "a"]]})
    );
    assert_eq!(report["witness"]["degree"], 1);
}

#[test]
fn a_witness_file_replays_in_eval() {
    let directory = create_test_directory();
    directory.run("subsumes share.dhn edge-to-p.dhn --witness found.facts").assert_exit_code(1);
    assert!(directory.read("found.facts").starts_with("root a\n"));
    assert!(directory.run("eval edge-to-p.dhn found.facts").assert_exit_code(0).is_accepted("a"));
    assert!(!directory.run("eval share.dhn found.facts").assert_exit_code(0).is_accepted("a"));
}

#[test]
fn witness_file_is_overwritten_only_by_a_new_witness() {
    let directory = create_test_directory();
    directory.run("empty three.dhn --witness kept.facts").assert_exit_code(1);
    let previous_contents = directory.read("kept.facts");
    for (question, status) in [
        ("empty broken.dhn", 2),
        ("empty edge.dhn --assume all-p.dhn --assume some-not-p.dhn", 2),
        ("empty never.dhn", 0),
        ("empty endless-order.dhn --timeout 0.2", 3),
    ] {
        directory.run(&format!("{question} --witness kept.facts")).assert_exit_code(status);
        assert_eq!(directory.read("kept.facts"), previous_contents, "{question}");
    }
    directory.run("empty edge.dhn --witness kept.facts").assert_exit_code(1);
    assert!(directory.read("kept.facts").starts_with("root a\n"));
    assert_ne!(directory.read("kept.facts"), previous_contents);
}

#[test]
fn a_witness_never_replaces_a_model() {
    let directory = create_test_directory();
    let model = directory.read("edge.dhn");
    directory.run("empty edge.dhn --witness edge.dhn").assert_input_error(".facts");
    assert_eq!(directory.read("edge.dhn"), model);
    directory.run("empty edge.dhn --witness model.safetensors").assert_input_error(".facts");
    directory
        .run("empty edge.dhn --witness absent/found.facts")
        .assert_input_error("its directory does not exist");
}

#[test]
fn an_assumption_narrows_the_scope_and_is_reported() {
    let (directory, question) =
        (create_test_directory(), "equivalent edge.dhn edge-to-p.dhn --assume all-p.dhn");
    directory.run(question).assert_exit_code(0).assert_stdout_contains("forall x { P(x) }  (all-p.dhn:2:1)");
    assert_eq!(
        directory.run(&format!("{question} --json")).parse_json()["scope"]["assumptions"],
        json!([{"file": "all-p.dhn", "line": 2, "column": 1, "text": "assume forall x { P(x) }"}])
    );
}

#[test]
fn contradictory_assumptions_are_an_error() {
    let directory = create_test_directory();
    for question in ["empty edge.dhn", "nonempty edge.dhn", "equivalent edge.dhn edge.dhn --json"] {
        let run = directory.run(&format!("{question} --assume all-p.dhn --assume some-not-p.dhn"));
        run.assert_input_error("vacuously")
            .assert_input_error("all-p.dhn:2:1")
            .assert_input_error("some-not-p.dhn:2:1");
    }
}

#[test]
fn assumptions_that_contradict_a_bound_are_an_error() {
    let text = "relation E(a, b) irreflexive assume exists x, y { E(x, y) } accept(x) = true";
    TestDirectory::with_files(&[("edge.dhn", text)])
        .run("empty edge.dhn --max-size 1")
        .assert_input_error("bounds");
}

#[test]
fn the_active_domain_has_no_isolated_values() {
    let directory = create_test_directory();
    directory.run("empty isolated.dhn").assert_exit_code(1);
    let report = directory.run("empty isolated.dhn --active-domain --json").assert_exit_code(0).parse_json();
    assert_eq!(report["scope"]["active_domain"], true);
}

#[test]
fn bounds_narrow_the_scope_and_are_reported() {
    let directory = create_test_directory();
    directory
        .run("empty three.dhn --max-degree 1")
        .assert_exit_code(0)
        .assert_stdout_contains("degree at most 1");
    directory
        .run("empty three.dhn --max-size 2")
        .assert_exit_code(0)
        .assert_stdout_contains("at most 2 values");
    let report =
        directory.run("empty three.dhn --max-degree 2 --max-size 3 --json").assert_exit_code(1).parse_json();
    assert_eq!(report["scope"]["max_degree"], 2);
    assert_eq!(report["scope"]["max_size"], 3);
    assert_eq!(report["witness"]["domain"], json!(["a", "b", "c"]));
}

#[test]
fn each_engine_runs_alone() {
    let directory = create_test_directory();
    for (engine, question, status) in [
        ("chase", "empty never.dhn", 0),
        ("network", "equivalent max-of-p.dhn edge-to-p.dhn", 0),
        ("ball", "empty three.dhn --max-degree 1", 0),
        ("counting", "subsumes edge.dhn three.dhn", 0),
        ("instances", "subsumes edge.dhn three.dhn", 0),
        ("finder", "empty three.dhn --max-size 2", 0),
        ("degrees", "empty three.dhn", 1),
    ] {
        let run = directory.run(&format!("{question} --engine {engine} --jobs 1 --seed 7 --json"));
        assert_eq!(run.assert_exit_code(status).parse_json()["engine"], engine);
    }
}

#[test]
fn finder_without_witness_returns_unknown() {
    create_test_directory()
        .run("empty endless-order.dhn --engine finder --max-ticks 1000000")
        .assert_exit_code(3)
        .assert_stdout_contains("unknown: ");
}

#[test]
fn unknown_reports_cause_and_suggested_option() {
    let directory = create_test_directory();
    let question = "empty root-of-two.dhn --timeout 1";
    let run = directory
        .run(question)
        .assert_exit_code(3)
        .assert_stdout_contains("undecidable")
        .assert_stdout_contains("a count or sum");
    run.assert_stdout_contains("`--max-degree` would make the question decidable")
        .assert_stdout_contains("--> root-of-two.dhn:");

    let report = directory.run(&format!("{question} --json")).assert_exit_code(3).parse_json();
    assert_eq!(report["verdict"], "unknown");
    assert_eq!(report["decidability"], "undecidable");
    assert_json_null(&report, "/engine");
    assert!(report["reason"].is_string() && report["advice"].is_string() && report["ruled_out"].is_object());
    assert_eq!(report["cause"]["remedy"], "--max-degree");
    assert!(report["cause"]["source"]["text"].as_str().unwrap().starts_with("sum y, z"));

    let bounded =
        directory.run("empty root-of-two.dhn --max-degree 2 --json").assert_exit_code(0).parse_json();
    assert_eq!(bounded["decidability"], "decidable");
}

#[test]
fn max_size_is_suggested_if_max_degree_is_insufficient() {
    let directory = create_test_directory();
    let report = directory.run("empty endless-order.dhn --timeout 1 --json").assert_exit_code(3).parse_json();
    assert_eq!(report["cause"]["remedy"], "--max-size");
    directory.run("empty endless-order.dhn --max-size 4").assert_exit_code(0);
}

#[test]
fn unknown_names_the_limit_that_was_reached() {
    let directory = create_test_directory();
    for (option, reason) in
        [("--timeout 0.5", "time ran out\n"), ("--max-ticks 100000", "the tick limit was reached")]
    {
        let run = directory.run(&format!("empty endless-order.dhn {option}")).assert_exit_code(3);
        run.assert_stdout_contains(&format!("unknown: {reason}"));
    }
}

#[test]
fn info_describes_a_model() {
    let run = run_in_repository_root("info examples/max/model.dhn").assert_exit_code(0);
    run.assert_stdout_contains("max-DHN")
        .assert_stdout_contains("yes, radius 2")
        .assert_stdout_contains("2001 parameters");
    let info = run_in_repository_root("info examples/max/model.dhn --json").assert_exit_code(0).parse_json();
    let expected = json!({
        "version": 1, "aggregates": ["max"], "fragment": "max-DHN", "connected": true, "radius": 2, "layers": 2,
        "patterns": 2, "largest_pattern": 2, "parameters": 2001, "trained": true, "decidability": "decidable",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&info[field], value, "{field}");
    }
}

#[test]
fn info_respects_bounds_and_accepts_untrained_models() {
    let directory = create_test_directory();
    let info = directory.run("info root-of-two.dhn --json").assert_exit_code(0).parse_json();
    assert_eq!(info["decidability"], "undecidable");
    assert_eq!(info["decidability_with_max_degree"], "decidable");
    assert_eq!(
        directory.run("info root-of-two.dhn --max-size 5 --json").parse_json()["decidability"],
        "decidable"
    );
    assert_eq!(directory.run("info untrained.dhn --json").assert_exit_code(0).parse_json()["trained"], false);
}

#[test]
fn eval_prints_a_row_for_each_value() {
    let directory = create_test_directory();
    let table = |hub: &str, rest: &str| {
        let rest = ["a", "b", "3", "\"on its, own\""].map(|value| format!("{value},false,{rest}\n"));
        format!("value,accept,score\nhub,true,{hub}\n{}", rest.concat())
    };
    assert_eq!(directory.run("eval edge.dhn star.facts").assert_exit_code(0).stdout, table("", ""));
    assert_eq!(
        directory.run("eval share.dhn star.facts").assert_exit_code(0).stdout,
        table("0.0833333333", "-0.25")
    );
    assert_eq!(
        directory.run("eval share.dhn star.facts --exact").assert_exit_code(0).stdout,
        table("1/12", "-1/4")
    );
}

#[test]
fn eval_resolves_ties_exactly() {
    // In floats, 0.1 + 0.2 > 0.3.
    let directory = create_test_directory();
    directory.run("eval tenths.dhn star.facts").assert_stdout_contains("\na,false,0.0\n");
    directory.run("eval tenths.dhn star.facts --exact").assert_stdout_contains("\na,false,0\n");
}

#[test]
fn eval_handles_intermediate_values_beyond_f64_range() {
    let model = "relation P(id) relation Q(id) accept(x) = 1e400 * P(x) - 1e400 * Q(x) + 5 > 0";
    TestDirectory::with_files(&[("m.dhn", model), ("d.facts", "P(a) Q(a)")])
        .run("eval m.dhn d.facts")
        .assert_stdout_contains("\na,true,5.0\n");
}

#[test]
fn layer_norm_tie_is_an_error_only_if_it_affects_the_verdict() {
    let model = "relation R(a, b) relation P(id) relation Q(id)
        let h(x) = layer_norm([P(x), Q(x), 0], 0.01)
        accept(x) = exists y { R(x, y) and h(y)[0] >= h(y)[1] }";
    let tie = "P(b) Q(b) R(a, b)";
    let directory = TestDirectory::with_files(&[
        ("m.dhn", model),
        ("tie.facts", tie),
        ("more.facts", &format!("{tie} P(c) R(a, c)")),
    ]);
    directory.run("eval m.dhn tie.facts").assert_input_error("too close to a tie");
    assert!(directory.run("eval m.dhn more.facts").assert_exit_code(0).is_accepted("a"));
}

#[test]
fn bom_and_crlf_are_accepted() {
    let directory = TestDirectory::with_files(&[
        ("edge.dhn", "\u{feff}# A comment\r\nrelation E(src, dst)\r\naccept(x) = exists y { E(x, y) }\r\n"),
        ("edge.facts", "\u{feff}# A comment\r\nE(Zoë, b)\r\n"),
    ]);
    assert_eq!(directory.run("eval edge.dhn edge.facts").stdout, "value,accept,score\nZoë,true,\nb,false,\n");
}

#[test]
fn smallest_counterexample_of_sum_example_has_degree_8() {
    let question = "equivalent examples/sum/model.dhn examples/sum/rule.dhn --json";
    run_in_repository_root(&format!("{question} --max-degree 7")).assert_exit_code(0);
    assert_eq!(
        run_in_repository_root(&format!("{question} --max-degree 8")).assert_exit_code(1).parse_json()["witness"]
            ["degree"],
        8
    );
}
