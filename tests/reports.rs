//! The formats of reports and pictures. `python/tests/test_reports.py` opens them with real parsers and a browser.

use serde_json::json;

use crate::command::{CommandRun, TestDirectory, build_command};
use crate::gate::{create_directory_with_all_outcomes, create_directory_with_manifest};

#[test]
fn github_output_has_one_annotation_per_problem_and_a_summary() {
    let directory = create_directory_with_manifest(&[
        "\n[[check]]\nname = \"a, b:\\n::notice::100%\"\nempty = 'edge.dhn'\n",
        "[[check]]\nempty = 'broken.dhn'",
    ]);
    directory.write("job.md", "earlier\n");
    let run = CommandRun::from_command(
        build_command(&directory.path("")).args(["check", "--github"]).env("GITHUB_STEP_SUMMARY", "job.md"),
    );
    let commands: Vec<_> = run.stdout.lines().filter(|line| line.trim_start().starts_with("::")).collect();
    let [failure, error] = commands[..] else { panic!("{run:?}") };
    assert!(failure.starts_with(
        "::error file=dhncheck.toml,line=2,col=1,title=a%2C b%3A %3A%3Anotice%3A%3A100%25::fails: "
    ));
    assert!(error.starts_with("::error file=broken.dhn,line=2,"), "{error}");
    assert!(directory.read("job.md").starts_with("earlier\n## ⛔ dhncheck, 2 checks: 1 fails, 1 error\n"));

    create_directory_with_manifest(&["typo = 1"])
        .run("check --github")
        .assert_exit_code(2)
        .assert_stdout_contains("::error file=dhncheck.toml,line=1,");
}

#[test]
fn sarif_has_a_result_for_each_check_that_does_not_hold() {
    let directory = create_directory_with_all_outcomes();
    directory.run("check --sarif out.sarif").assert_exit_code(2);
    let log: serde_json::Value = serde_json::from_str(&directory.read("out.sarif")).unwrap();
    let results = log["runs"][0]["results"].as_array().unwrap();
    let lines = results.iter().map(|result| {
        json!([result["ruleId"], result["locations"][0]["physicalLocation"]["region"]["startLine"]])
    });
    assert_eq!(lines.collect::<Vec<_>>(), [json!(["fails", 4]), json!(["unknown", 7]), json!(["error", 11])]);
    assert!(results.iter().all(|result| result["level"] == "error"));
}

#[test]
fn sarif_has_required_github_fields_after_input_errors() {
    let directory = create_directory_with_all_outcomes();
    directory.run("check --sarif out.sarif").assert_exit_code(2);
    let log: serde_json::Value = serde_json::from_str(&directory.read("out.sarif")).unwrap();
    let run = &log["runs"][0];
    assert_eq!(run["invocations"][0]["executionSuccessful"], true);
    for rule in run["tool"]["driver"]["rules"].as_array().unwrap() {
        assert!(
            ["shortDescription", "fullDescription", "help"].iter().all(|key| rule[key]["text"].is_string()),
            "{rule}"
        );
    }
    for result in run["results"].as_array().unwrap() {
        let region = &result["locations"][0]["physicalLocation"]["region"];
        let get_position = |keys: [&str; 2]| keys.map(|key| region[key].as_u64().unwrap());
        assert!(
            get_position(["startLine", "startColumn"]) < get_position(["endLine", "endColumn"]),
            "{region}"
        );
    }
}

#[test]
fn markdown_escapes_check_names() {
    let directory = create_directory_with_manifest(&[
        "[[check]]\nname = '<b>|`x` [y](z)'\nempty = 'edge.dhn'\nassume = ['fence.dhn']",
    ]);
    directory.write("fence.dhn", "assume true # ```\n and true");
    directory.run("check --markdown out.md").assert_exit_code(1);
    let page = directory.read("out.md");
    assert!(
        page.contains(r"| ❌ fails | \<b\>\|\`x\` \[y\](z) | all finite databases<br>assuming true"),
        "{page}"
    );
    assert!(page.contains("\n````text\nfails: ") && page.contains("\n```mermaid\nflowchart LR\n"), "{page}");
}

#[test]
fn a_report_never_replaces_an_input() {
    let directory = create_directory_with_all_outcomes();
    let manifest = directory.read("dhncheck.toml");
    for options in [
        "--junit dhncheck.toml",
        "--html edge.DHN",
        "--markdown star.facts",
        "--sarif edge.dhn/out.sarif",
        "--html x --junit x",
        "--junit -",
    ] {
        directory.run(&format!("check {options}")).assert_input_error("cannot write");
    }
    directory.run("empty edge.dhn --witness dhncheck.toml").assert_input_error("cannot write");
    directory.run("empty edge.dhn --witness w.png").assert_input_error(".svg");
    assert_eq!(directory.read("dhncheck.toml"), manifest);
}

/// `Extra` is in the witness only because it is assumed.
const HIGHLIGHTED_MODEL: &str =
    "relation E(a, b) irreflexive relation Extra(a, b) symmetric irreflexive relation P(id)
    assume forall x where P(x) { exists y { Extra(x, y) and not P(y) and not E(y, x) } }
    accept(x) = not P(x) and exists y { E(x, y) and P(y) }";

#[test]
fn pictures_mark_the_root_and_the_decisive_match() {
    let directory = TestDirectory::with_files(&[("m.dhn", HIGHLIGHTED_MODEL)]);
    let report = directory
        .run("empty m.dhn --json --witness w.dot --witness w.mmd --witness w.svg")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(report["witness"]["decisive"], json!({"E": [["a", "b"]], "P": [["b"]]}));

    let dot = directory.read("w.dot");
    let line = |start: &str| dot.lines().find(|line| line.trim_start().starts_with(start)).unwrap();
    assert!(line("n0 [").contains("peripheries=2") && !line("n1 [").contains("peripheries"), "{dot}");
    assert!(line("n0 -> n1").contains("penwidth=2"), "{dot}");
    assert_eq!(line("n1 -> n2"), "  n1 -> n2 [label=<Extra>, dir=none]");

    let mermaid = directory.read("w.mmd");
    for part in [r#"n0((("<b>a</b>"))):::decisive"#, r#"n2("c")"#, r#"n1 ---|"Extra"| n2"#, "linkStyle 0 "] {
        assert!(mermaid.contains(part), "no {part} in {mermaid}");
    }
    let svg = directory.read("w.svg");
    assert_eq!(
        ["node root decisive", "node decisive", "node", "edge decisive", "edge"]
            .map(|class| svg.matches(&format!("\"{class}\"")).count()),
        [1; 5]
    );
}

#[test]
fn decisive_match_of_a_network_has_the_largest_contribution() {
    let model = "relation A(a, b) irreflexive relation B(a, b) irreflexive
        accept(x) = relu(max y where A(x, y) { 1 } + 5 * max y where B(x, y) { 1 }) > 5.5";
    let report = TestDirectory::with_files(&[("m.dhn", model)])
        .run("empty m.dhn --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(report["witness"]["decisive"], json!({"B": report["witness"]["facts"]["B"]}));
}

#[test]
fn svg_of_a_large_witness_is_truncated() {
    let directory = TestDirectory::with_files(&[(
        "m.dhn",
        "relation E(a, b) irreflexive accept(x) = count y { E(x, y) } >= 500",
    )]);
    directory.run("empty m.dhn --witness w.svg").assert_exit_code(1).assert_stdout_contains("\n  ...\n");
    let svg = directory.read("w.svg");
    assert!(svg.contains("the part near the root of 501 values"));
    assert_eq!(svg.matches("class=\"node").count(), 60);
}
