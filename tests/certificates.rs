//! `--certificate` and `verify`.

use std::fs;

use dhncheck::{Bounds, Certificate, CertificateError, Options, Question, Workspace};
use itertools::Itertools;
use serde_json::json;

use crate::cli::create_test_directory;
use crate::command::{CommandRun, TestDirectory, get_repository_path};

#[test]
fn each_question_that_holds_gets_a_certificate() {
    let directory = create_test_directory();
    fs::create_dir(directory.path("proofs")).unwrap();
    directory.write("two.dhn", "import \"schema.dhn\" accept(x) = count y { E(x, y) } >= 2");
    for question in [
        "empty never.dhn",
        "empty three.dhn --max-size 2",
        "subsumes two.dhn three.dhn",
        "nonempty three.dhn --max-degree 2",
        "subsumes share.dhn edge-to-p.dhn --max-degree 2",
        "subsumes edge-to-p.dhn edge.dhn --assume all-p.dhn",
        "equivalent max-of-p.dhn edge-to-p.dhn",
    ] {
        let report = directory
            .run(&format!("{question} --certificate proofs/p.json --json"))
            .assert_exit_code(0)
            .parse_json();
        let verified = CommandRun::new(&directory.path("proofs"), ["verify", "p.json", "--json"])
            .assert_exit_code(0)
            .parse_json();
        assert_eq!((&verified["verdict"], &verified["engine"]), (&"holds".into(), &"certificate".into()));
        assert_eq!(verified["scope"]["max_degree"], report["scope"]["max_degree"]);
    }
}

#[test]
fn trained_models_are_certified() {
    let proof = TestDirectory::with_files(&[]);
    let path = proof.path("p.json").display().to_string();
    for (example, question) in
        [("max", "equivalent rule.dhn model.dhn"), ("sum", "equivalent rule.dhn model.dhn --max-degree 7")]
    {
        CommandRun::new(
            &get_repository_path("examples").join(example),
            question.split(' ').chain(["--certificate", &path]),
        )
        .assert_exit_code(0);
        proof.run("verify p.json").assert_exit_code(0).assert_stdout_contains("holds: ");
    }
}

#[test]
fn a_policy_of_a_wide_model_is_certified_for_float32() {
    let proof = TestDirectory::with_files(&[]);
    let path = proof.path("p.json").display().to_string();
    let arguments = ["subsumes", "model.dhn", "must-flag.dhn", "--json", "--certificate", &path];
    let report =
        CommandRun::new(&get_repository_path("examples/credit"), arguments).assert_exit_code(0).parse_json();
    let verified = proof.run("verify p.json --json").assert_exit_code(0).parse_json();
    assert_eq!(verified["float32"], true);
    assert!(
        verified["scope"]["float32_max_matches"].as_u64() >= report["scope"]["float32_max_matches"].as_u64()
    );
    // The checker's analysis is independent of the engines', but applies the same rules.
    let error_ratio = verified["float32_error"].as_f64().unwrap() / report["float32_error"].as_f64().unwrap();
    assert!(error_ratio < 1.01, "{error_ratio}");
    if verified["scope"]["float32_max_matches"] == report["scope"]["float32_max_matches"] {
        assert!(error_ratio > 0.99, "{error_ratio}");
    }
}

#[test]
fn certificates_do_not_depend_on_term_numbering() {
    // The second text has its declarations, assumptions, operands and variables in another order.
    let declarations = [
        "entity A, B relation E(a: A, b) relation D(a, b) relation P(id) relation Q(id)
         feature f(id: A) in [0, 1] feature g(id) in [-1, 2]
         assume forall x { P(x) -> Q(x) } assume forall x, y where D(x, y) and E(y, x) { Q(y) }",
        "entity B, A feature g(id) in [-1, 2] feature f(id: A) in [0, 1]
         relation Q(id) relation P(id) relation D(a, b) relation E(a: A, b)
         assume forall y, x where E(y, x) and D(x, y) { Q(y) } assume forall x { P(x) -> Q(x) }",
    ];
    for (evidence_kind, formulas) in [
        (
            "propagation",
            [
                "P(x) and f(x) * (1 - f(x)) + max y where E(x, y) { g(y) } > 2.3",
                "max z where E(x, z) { g(z) } + (1 - f(x)) * f(x) > 2.3 and P(x)",
            ],
        ),
        (
            "proof",
            [
                "exists y, z { E(x, y) and D(x, z) and D(y, z) and P(z) } and not exists y { D(x, y) and Q(y) }",
                "not exists y { Q(y) and D(x, y) } and exists z, y { P(z) and D(y, z) and D(x, z) and E(x, y) }",
            ],
        ),
        ("example", ["P(x) and exists y { E(x, y) and B(y) }", "exists y { B(y) and E(x, y) } and P(x)"]),
    ] {
        let options = Options::default();
        let loaded = [0, 1].map(|index| {
            let mut workspace = Workspace::new();
            let text = format!("{}\naccept(x) = {}", declarations[index], formulas[index]);
            let classifier = workspace.load_text("m.dhn", &text).unwrap();
            (workspace, classifier)
        });
        let questions = loaded.each_ref().map(|(_, classifier)| match evidence_kind {
            "example" => Question::Nonempty(classifier),
            _ => Question::Empty(classifier),
        });
        for (author, reader) in [(0, 1), (1, 0)] {
            let workspace = &loaded[author].0;
            let example = workspace.decide(questions[author], &options).unwrap().example;
            let certificate =
                Certificate::generate(workspace, questions[author], example.as_ref(), &options).unwrap();
            assert!(serde_json::to_value(&certificate).unwrap()["evidence"].get(evidence_kind).is_some());
            assert_eq!(
                certificate.verify(&loaded[reader].0, questions[reader], &options),
                Ok(()),
                "{evidence_kind}"
            );
        }
    }
}

#[test]
fn a_certificate_that_is_altered_or_for_another_model_is_rejected() {
    let directory = create_test_directory();
    directory.run("subsumes share.dhn edge-to-p.dhn --max-degree 2 --certificate p.json").assert_exit_code(0);
    let (proof, model) = (directory.read("p.json"), directory.read("share.dhn"));

    directory.write("copy.dhn", &format!("# A comment changes nothing.\n{model}"));
    directory
        .run("verify p.json copy.dhn edge-to-p.dhn")
        .assert_exit_code(0)
        .assert_stdout_contains("degree at most 2");
    directory.run("verify p.json edge-to-p.dhn share.dhn").assert_input_error("made for another");
    directory.run("verify p.json share.dhn").assert_input_error("number of files");
    // The first change leaves the claim true, but it still changes the fingerprint.
    for changed in [model.replace("0.25", "0.2"), format!("{model} assume exists x {{ P(x) }}")] {
        directory.write("share.dhn", &changed);
        directory.run("verify p.json").assert_input_error("made for another");
    }
    directory.write("share.dhn", &model);

    for (text, reason) in [
        (proof.replace("\"max_degree\":2", "\"max_degree\":9"), "altered"),
        (proof.replace("\"subsumes\"", "\"equivalent\""), "altered"),
        (proof.replace("\"dhncheck_certificate\":2", "\"dhncheck_certificate\":3"), "version"),
        (proof[..proof.len() / 2].to_owned(), "line 1"),
        ("{}".into(), "missing field"),
    ] {
        directory.write("bad.json", &text);
        directory.run("verify bad.json").assert_input_error(reason);
    }
    directory.write("saved.json", &format!("\u{feff}{}", proof.replace(",\"", ",\r\n  \"")));
    directory.run("verify saved.json").assert_exit_code(0);
}

#[cfg(unix)]
#[test]
fn symlinks_neither_overwrite_inputs_nor_hide_model_changes() {
    let directory = create_test_directory();
    let create_symlink = |target, name| std::os::unix::fs::symlink(target, directory.path(name)).unwrap();
    create_symlink("never.dhn", "link.json");
    directory
        .run("empty never.dhn --certificate link.json")
        .assert_input_error("input-file extension `.dhn`");
    directory
        .run("nonempty edge.dhn --certificate out --witness out")
        .assert_input_error("more than one output option");

    create_symlink(".", "latest");
    directory.run("empty latest/never.dhn --assume all-p.dhn --certificate p.json").assert_exit_code(0);
    fs::create_dir(directory.path("next")).unwrap();
    create_symlink("../p.json", "next/linked.json");
    directory
        .run("verify next/linked.json")
        .assert_exit_code(0)
        .assert_stdout_contains("meets the assumptions");
    directory.write("next/moved.json", &directory.read("p.json"));
    directory.run("verify next/moved.json never.dhn --assume all-p.dhn").assert_exit_code(0);

    directory.write("next/never.dhn", "import \"../schema.dhn\" accept(x) = P(x)");
    fs::remove_file(directory.path("latest")).unwrap();
    create_symlink("next", "latest");
    directory.run("verify p.json").assert_input_error("made for another");
}

#[test]
fn certificate_is_written_only_for_certified_holds() {
    let directory = create_test_directory();
    directory.run("empty never.dhn --certificate p.json").assert_exit_code(0);
    let previous_contents = directory.read("p.json");
    directory.run("empty edge.dhn --certificate p.json").assert_exit_code(1);
    directory.run("nonempty never.dhn --certificate p.json").assert_exit_code(1);
    directory.write("smooth.dhn", "import \"schema.dhn\" accept(x) = layer_norm([P(x), 0], 1e-5)[0] > 1.5");
    directory.run("empty smooth.dhn").assert_exit_code(0);
    directory
        .run("empty smooth.dhn --certificate p.json")
        .assert_exit_code(3)
        .assert_stdout_contains("no certificate was made");
    directory
        .run("nonempty edge.dhn --certificate p.json --float32")
        .assert_exit_code(3)
        .assert_stdout_contains("does not cover float32");
    directory
        .run("empty never.dhn --certificate never.dhn")
        .assert_input_error("input-file extension `.dhn`");
    assert_eq!(directory.read("p.json"), previous_contents);
}

#[test]
fn hand_written_forged_certificates_are_rejected() {
    let mut workspace = Workspace::new();
    let text = "relation E(a, b) relation P(id) accept(x) = not P(x) and exists y { E(x, y) and P(y) }";
    let classifier = workspace.load_text("m.dhn", text).unwrap();
    let options =
        Options { bounds: Bounds { max_degree: Some(1), ..Bounds::default() }, ..Options::default() };
    let verify = |question, evidence| {
        let fingerprint = Certificate::compute_fingerprint(&workspace, question, &options).unwrap();
        let forgery = json!({ "fingerprint": fingerprint, "evidence": evidence });
        serde_json::from_value::<Certificate>(forgery).unwrap().verify(&workspace, question, &options)
    };
    // Literal 0 is `true`, followed by E, P, the `exists` and the goal. Odd literals are negations.
    let build_refutation = |world, learnt| json!({ "refuted": [[8], { "world": world, "lemmas": [], "instances": [], "learnt": learnt }] });
    for (step, expected_reason) in [
        (json!({ "bounded": [[8], ["open"]] }), "not closed"),
        (json!({ "bounded": [[8], ["impossible"]] }), "not closed"),
        (json!({ "bounded": [[8], [{ "false": 1 }]] }), "not closed"),
        (json!({ "bounded": [[8], [{ "lemma": 0 }]] }), "not closed"),
        (json!({ "bounded": [[8], [{ "split": 4 }, { "false": 8 }]] }), "lacks a branch"),
        (json!({ "bounded": [[8, 4], [{ "false": 8 }]] }), "no lemma rules out the goal"),
        (json!({ "table": [{ "split": 4 }, "open", "impossible"] }), "not closed"),
        (build_refutation(json!("named"), json!([[-1]])), "does not follow"),
        (build_refutation(json!({ "ball": 0 }), json!([])), "does not follow"),
        (build_refutation(json!("whole"), json!([])), "a bound that the question does not have"),
    ] {
        let proof = json!({ "proof": { "placements": [{ "group": 0, "order": [0, 1] }], "steps": [step] } });
        let outcome = verify(Question::Empty(&classifier), proof);
        assert!(
            matches!(outcome, Err(CertificateError::InvalidProof(reason)) if reason.contains(expected_reason)),
            "{step}: {outcome:?}"
        );
    }
    let example = |facts| json!({ "example": { "size": 3, "facts": facts } });
    let valid_evidence = example(json!([[0, [0, 1]], [1, [1]]]));
    assert_eq!(verify(Question::Nonempty(&classifier), valid_evidence.clone()), Ok(()));
    assert!(verify(Question::Empty(&classifier), valid_evidence).is_err());
    for facts in
        [json!([[0, [0, 1]]]), json!([[0, [0, 1]], [1, [1]], [0, [1, 2]]]), json!([[0, [0, 3]], [1, [3]]])]
    {
        assert!(verify(Question::Nonempty(&classifier), example(facts)).is_err());
    }
}

#[test]
fn the_checker_depends_on_no_engine_and_no_other_solver() {
    let manifest: toml::Table =
        fs::read_to_string(get_repository_path("crates/checker/Cargo.toml")).unwrap().parse().unwrap();
    let dependencies = manifest["dependencies"].as_table().unwrap().keys();
    let is_restricted =
        |name: &&String| name.starts_with("dhncheck") || ["batsat", "z3"].contains(&name.as_str());
    assert_eq!(dependencies.filter(is_restricted).collect_vec(), ["dhncheck-core"]);
}
