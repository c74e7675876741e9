//! No command overwrites a file that it did not write, and a failed run leaves no stale report.

use std::fs;

use crate::command::TestDirectory;

const SCHEMA: &str = "relation P(id) relation Q(id)";
const TRAIN: &str = "train architecture.dhn --epochs 200 --learning-rate 0.1";

fn create_project() -> TestDirectory {
    TestDirectory::with_files(&[
        ("schema.dhn", SCHEMA),
        ("architecture.dhn", "import \"schema.dhn\" linear f(2 -> 1) accept(x) = f([P(x), Q(x)]) > 0"),
        ("p.dhn", "import \"schema.dhn\" accept(x) = P(x)"),
        ("both.dhn", "import \"schema.dhn\" accept(x) = P(x) and Q(x)"),
        ("dhncheck.toml", "[[check]]\nsubsumes = ['p.dhn', 'both.dhn']"),
    ])
}

#[test]
fn writing_a_model_again_does_not_change_a_copy_of_it() {
    for [first, second] in [
        [format!("{TRAIN} --rule p.dhn"), format!("{TRAIN} --rule both.dhn")],
        ["compile p.dhn --agg max".into(), "compile both.dhn --agg max --force".into()],
    ] {
        let directory = create_project();
        directory.run(&format!("{first} -o model.dhn")).assert_exit_code(0);
        directory.write("old.dhn", &directory.read("model.dhn"));
        directory.run(&format!("{second} -o model.dhn")).assert_exit_code(0);
        directory.run("equivalent old.dhn p.dhn").assert_exit_code(0);
        directory.run("equivalent model.dhn both.dhn").assert_exit_code(0);
    }
}

#[test]
fn train_replaces_only_its_own_unedited_output() {
    let directory = create_project();
    let train =
        |output: &str| directory.run(&format!("train architecture.dhn --rule p.dhn --epochs 1 -o {output}"));
    train("both.dhn").assert_input_error("--force");
    train("model.dhn").assert_exit_code(0);
    directory.write("model.dhn", &directory.read("model.dhn").replace('\n', "\r\n"));
    train("model.dhn").assert_exit_code(0);
    let edited = directory.read("model.dhn").replace("> 0", "> 0.5");
    directory.write("model.dhn", &edited);
    train("model.dhn").assert_input_error("not an unchanged earlier output");
    assert_eq!(directory.read("model.dhn"), edited);
    train("model.dhn --force").assert_exit_code(0);

    let mut permissions = directory.path("model.dhn").metadata().unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(directory.path("model.dhn"), permissions).unwrap();
    // With this many epochs, the test terminates only if the error is raised before training.
    directory
        .run("train architecture.dhn --rule p.dhn --epochs 1000000000 -o model.dhn --force")
        .assert_input_error("write-protected");
}

#[test]
fn outputs_overwrite_only_previous_outputs() {
    let witnesses = ["w.facts", "w.sqlite3", "w.sql", "w.svg", "w.dot", "w.mmd"]
        .map(|name| ("nonempty p.dhn --witness", name));
    let others = [
        ("nonempty p.dhn --html", "index.html"),
        ("diff p.dhn p.dhn --html", "index.html"),
        ("subsumes p.dhn both.dhn --certificate", "package.json"),
        ("check --html", "index.html"),
        ("check --junit", "pom.xml"),
        ("check --sarif", "other.sarif"),
        ("check --markdown", "README.md"),
    ];
    for (command, name) in witnesses.into_iter().chain(others) {
        let (directory, arguments) = (create_project(), format!("{command} {name}"));
        directory.write(name, "");
        directory.run(&arguments).assert_exit_code(0);
        directory.run(&arguments).assert_exit_code(0);
        directory.write(name, "root a\nP(a)\n");
        directory.run(&arguments).assert_input_error("not an unchanged earlier output");
        assert_eq!(directory.read(name), "root a\nP(a)\n");
    }
}

#[test]
fn a_failed_run_leaves_no_report_of_an_earlier_success() {
    let reports = "--html r.html --junit r.xml --sarif r.sarif --markdown r.md";
    for (broken_file, options) in [("dhncheck.toml", ""), ("p.dhn", ""), ("unused.txt", "--only absent")] {
        let directory = create_project();
        directory.run(&format!("check {reports}")).assert_exit_code(0);
        directory.write(broken_file, "broken");
        directory.run(&format!("check {reports} {options}")).assert_exit_code(2);
        for (name, expected) in [
            ("r.html", "<title>error"),
            ("r.xml", "errors=\"1\""),
            ("r.sarif", "\"ruleId\":\"error\""),
            ("r.md", "1 error"),
        ] {
            assert!(directory.read(name).contains(expected), "{name} after breaking {broken_file}");
        }
    }
    let directory = create_project();
    directory.run("check --junit r.xml").assert_exit_code(0);
    directory.run("check --shard 0/2 --junit=r.xml").assert_input_error("I/N");
    assert!(directory.read("r.xml").contains("the run did not finish"));
    for command in ["subsumes", "diff"] {
        let directory = create_project();
        directory.run(&format!("{command} p.dhn p.dhn --html r.html")).assert_exit_code(0);
        directory.run(&format!("{command} p.dhn absent.dhn --html r.html")).assert_exit_code(2);
        assert!(directory.read("r.html").contains("<title>error"));
    }
}
