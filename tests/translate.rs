//! `translate` and `compile`, as `docs/translations.md` and `docs/aggregates.md` state them.

use std::fs;

use crate::command::{CommandRun, TestDirectory, get_repository_path};

fn create_test_directory() -> TestDirectory {
    let models = [
        ("rule.dhn", "accept(x) = exists y { E(x, y) and P(y) and not exists z { E(y, z) and Q(z) } }"),
        ("guess.dhn", "accept(x) = exists y { E(x, y) and P(y) }"),
        ("sum.dhn", "accept(x) = sum y where E(x, y) { 3 * P(y) - 1 } > 0.5"),
        ("readout.dhn", "accept(x) = sum y { 3 * P(y) - 1 } > 0.5"),
        ("share.dhn", "accept(x) = ratio y where E(x, y) { P(y) } >= 2/3"),
        ("odd.dhn", "accept(x) = count y { E(x, y) } > 16777217"),
        ("smooth.dhn", "accept(x) = tanh(sum y where E(x, y) { P(y) }) > 0.9"),
        ("aged.dhn", "feature age(id) in [0, 120] accept(x) = age(x) * age(x) > 2"),
        ("weighed.dhn", "assume forall x { max y where E(x, y) { 2 * P(y) } < 1 } accept(x) = P(x)"),
        ("hidden.dhn", "relation clamp(id) accept(x) = clamp(x) and P(x)"),
        ("hidden_relu.dhn", "relation relu(id) accept(x) = relu(x) and P(x)"),
        ("untrained.dhn", "linear f(1 -> 1) accept(x) = f(P(x)) > 0"),
    ];
    let directory =
        TestDirectory::with_files(&[("schema.dhn", "relation E(src, dst) relation P(id) relation Q(id)")]);
    for (name, text) in models {
        fs::write(directory.path(name), format!("import \"schema.dhn\"\n{text}")).unwrap();
    }
    directory
}

/// Runs a command, and saves its standard output as `result.dhn`.
#[track_caller]
fn run_and_save(directory: &TestDirectory, arguments: &str) -> CommandRun {
    let run = directory.run(arguments).assert_exit_code(0);
    fs::write(directory.path("result.dhn"), &run.stdout).unwrap();
    run
}

/// The lines after each command on these pages must be a subsequence of its output.
#[test]
fn the_commands_in_the_docs_print_what_is_shown() {
    for page in ["docs/aggregates.md", "docs/translations.md"] {
        let text = fs::read_to_string(get_repository_path(page)).unwrap();
        let commands: Vec<_> = text.split("\n$ dhncheck ").skip(1).collect();
        assert!(commands.len() >= 3, "{page} shows no commands");
        for command in commands {
            let mut expected_lines = command.lines().take_while(|line| !line.starts_with("```"));
            let run = CommandRun::new(&get_repository_path(""), expected_lines.next().unwrap().split(' '));
            let mut actual_lines = run.stdout.lines().chain(run.stderr.lines());
            for line in expected_lines.filter(|line| *line != "...") {
                assert!(actual_lines.any(|actual| actual == line), "{page}: no `{line}` in {run:#?}");
            }
        }
    }
}

#[test]
fn sum_model_translates_to_the_requested_fragment() {
    let directory = create_test_directory();
    run_and_save(&directory, "translate sum.dhn --to logic --max-degree 2")
        .assert_stdout_contains("as GHML⁻");
    directory.run("equivalent sum.dhn result.dhn --max-degree 2").assert_exit_code(0);
    run_and_save(&directory, "translate share.dhn --to logic --max-degree 2 --fragment unfoc")
        .assert_stdout_contains("count y");
    directory.run("equivalent share.dhn result.dhn --max-degree 2").assert_exit_code(0);
    run_and_save(&directory, "translate sum.dhn --to logic --max-degree 1 --fragment unfo")
        .assert_stdout_contains("as HML");
    directory.run("equivalent sum.dhn result.dhn --max-degree 1").assert_exit_code(0);
    directory
        .run("translate sum.dhn --to logic --max-degree 3 --fragment hml")
        .assert_input_error("no short formula");
}

#[test]
fn translation_preserves_declarations_assumptions_and_quoted_names() {
    let text = "entity `an account` from \"accounts\" (key), y
        relation `exists`(where: `an account`, b) key(where) from \"select 1, 2\"
        relation f1(id) relation x(id: y) relation h0(a, b) symmetric irreflexive
        feature taste[2](id: y) in [-1/3, 2]
        let linked(a) = exists b { `exists`(a, b) and not f1(b) }
        assume forall a where f1(a) { linked(a) } assume exists a { x(a) }
        accept(a: `an account`) = linked(a) and exists b { h0(a, b) and not linked(b) }";
    let directory = TestDirectory::with_files(&[("odd.dhn", text)]);
    for command in ["translate odd.dhn --to logic", "compile odd.dhn --agg max"] {
        let run = run_and_save(&directory, command)
            .assert_stdout_contains("entity `an account` from \"accounts\" (`key`), y");
        assert_eq!(run.stdout.matches("\nassume ").count(), 2);
        directory.run("equivalent odd.dhn result.dhn").assert_exit_code(0);
    }
}

#[test]
fn untranslatable_input_is_rejected_with_the_reason() {
    let directory = create_test_directory();
    for (arguments, reason) in [
        ("translate sum.dhn --to logic", "add `--max-degree`"),
        ("translate readout.dhn --to logic --max-degree 2", "add `--max-size`"),
        ("translate aged.dhn --to logic", "aged.dhn:2:9"),
        ("translate weighed.dhn --to logic", "this assumption is not pure logic"),
        ("translate untrained.dhn --to logic", "no weights"),
        ("translate rule.dhn --to smtlib", "add `--max-size N`"),
        ("translate rule.dhn --to smtlib --max-size 2 --fragment hml", "needs `--to logic`"),
        ("translate rule.dhn --to smtlib --max-size 4000000000", "lower `--max-size`"),
        ("translate smooth.dhn --to smtlib --max-size 2", "an irrational function"),
        ("translate aged.dhn --to smtlib --max-size 2", "a product of features"),
        ("compile sum.dhn --agg sum", "no aggregate would do"),
        ("compile share.dhn --agg max", "share.dhn:2:13"),
        ("compile hidden.dhn --agg max", "built-in function"),
        ("compile hidden_relu.dhn --agg max -o new.dhn", "built-in function"),
        ("compile odd.dhn --agg sum -o new.dhn", "float32 would round"),
        ("compile rule.dhn --agg max -o new.safetensors", "ends in `.dhn`"),
        ("compile rule.dhn --agg max -o guess.dhn", "add `--force`"),
        ("compile rule.dhn --agg max -o schema.dhn --force", "one of the inputs"),
    ] {
        directory.run(arguments).assert_input_error(reason);
    }
    let mut paths = std::fs::read_dir(directory.path("")).unwrap().map(|entry| entry.unwrap().path());
    assert!(!paths.any(|path| path.file_name().unwrap().to_string_lossy().starts_with("new.")));
}

#[test]
fn a_compiled_network_can_be_fine_tuned() {
    let directory = create_test_directory();
    directory.run("compile rule.dhn --agg max -o model.dhn").assert_exit_code(0);
    directory.run("equivalent rule.dhn model.dhn").assert_exit_code(0);
    // No change to the last layer alone could accept the values that the rule rejects and the guess accepts.
    let trained =
        directory.run("train model.dhn --rule guess.dhn --random 30 --epochs 100 -o tuned.dhn --json");
    assert_eq!(trained.assert_exit_code(0).parse_json()["train_errors"], 0);
}

#[test]
fn a_mean_needs_no_comparison_at_bounded_degree() {
    let directory = create_test_directory();
    assert!(
        directory
            .run("compile share.dhn --agg mean -o model.dhn")
            .assert_exit_code(0)
            .stderr
            .contains("cannot fine-tune")
    );
    assert_eq!(
        directory
            .run("compile share.dhn --agg mean --max-degree 3 -o model.dhn --force")
            .assert_exit_code(0)
            .stderr,
        ""
    );
    directory.run("equivalent share.dhn model.dhn --max-degree 3").assert_exit_code(0);
    directory.run("train model.dhn --rule share.dhn --random 10 --epochs 2 -o tuned.dhn").assert_exit_code(0);
}
