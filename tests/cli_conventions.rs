//! Command-line conventions: colour, quiet and verbose output, shell completions, closed pipes and SIGINT.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::cli::create_test_directory;
use crate::command::{CommandRun, TestDirectory, build_command};
use crate::gate::{create_directory_with_all_outcomes, create_directory_with_manifest};

#[test]
fn colour_follows_flags_and_environment_variables() {
    let directory = create_test_directory();
    let is_coloured = |arguments: &str, variables: &[&str]| {
        let mut command = build_command(&directory.path(""));
        let run = CommandRun::from_command(
            command.args(arguments.split(' ')).envs(variables.iter().map(|name| (name, "1"))),
        );
        (run.stdout + &run.stderr).contains('\x1b')
    };
    for question in ["empty edge.dhn", "empty broken.dhn"] {
        assert!(!is_coloured(question, &[]));
        assert!(is_coloured(question, &["CLICOLOR_FORCE"]));
        assert!(!is_coloured(question, &["CLICOLOR_FORCE", "NO_COLOR"]));
        assert!(is_coloured(&format!("{question} --color always"), &["NO_COLOR"]));
    }
    assert!(!is_coloured("empty edge.dhn --json --color always", &[]));
}

#[test]
fn quiet_and_verbose_control_the_amount_of_output() {
    let directory = create_directory_with_all_outcomes();
    let default_run = directory.run("empty never.dhn");
    assert_eq!(default_run.stderr, "", "progress is printed only if stderr is a terminal");
    let headline = default_run.stdout.lines().next().unwrap();
    assert_eq!(directory.run("empty never.dhn -q").stdout, format!("{headline} (all finite databases)\n"));
    assert!(
        directory
            .run("-v empty never.dhn --engine chase")
            .stderr
            .contains("chase proved that there is no witness")
    );
    assert!(!directory.run("check -q").assert_stdout_contains("false one").stdout.contains("true one"));
}

#[test]
fn completions_list_commands_and_options() {
    for shell in ["bash", "zsh", "fish"] {
        create_test_directory()
            .run(&format!("completions {shell}"))
            .assert_exit_code(0)
            .assert_stdout_contains("subsumes")
            .assert_stdout_contains("max-degree");
    }
}

#[test]
fn a_closed_pipe_changes_neither_the_status_nor_standard_error() {
    let directory = create_directory_with_all_outcomes();
    for (arguments, status) in
        [("check", 2), ("empty edge.dhn", 1), ("eval edge.dhn star.facts", 0), ("completions zsh", 0)]
    {
        let closed = || std::io::pipe().unwrap().1;
        let run = CommandRun::from_command(
            build_command(&directory.path("")).args(arguments.split(' ')).stdout(closed()),
        )
        .assert_exit_code(status);
        assert_eq!(run.stderr, "");
    }
    let run = CommandRun::from_command(
        build_command(&directory.path("")).args(["empty", "broken.dhn"]).stderr(std::io::pipe().unwrap().1),
    );
    run.assert_exit_code(2);
}

/// Runs a command, and sends SIGINT once `marker_count` lines of its standard error have contained `marker`.
fn run_until_interrupted(
    directory: &TestDirectory,
    arguments: &str,
    marker: &str,
    marker_count: usize,
) -> CommandRun {
    let mut command = build_command(&directory.path(""));
    command.args(arguments.split(' ')).arg("--verbose").stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut stderr_lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    stderr_lines
        .by_ref()
        .filter(|line| line.contains(marker))
        .nth(marker_count - 1)
        .expect("the work starts");
    // SAFETY: the child has not been reaped, so its process id cannot have been reused.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGINT));
    CommandRun::from_output(output)
}

#[test]
fn sigint_prints_partial_results() {
    let run = run_until_interrupted(
        &create_test_directory(),
        "empty endless-order.dhn --timeout 600",
        "running",
        1,
    );
    run.assert_stdout_contains("unknown: interrupted").assert_stdout_contains("undecidable");

    let checks = ["never", "endless-order", "edge"].map(|file| format!("[[check]]\nempty = '{file}.dhn'\n"));
    let directory = create_directory_with_manifest(&["timeout = 600\n", &checks.concat()]);
    let run = run_until_interrupted(&directory, "check --jobs 1 --junit out.xml", "running", 2);
    run.assert_stdout_contains("3 checks: 1 holds, 2 unknown");
    assert!(directory.read("out.xml").contains("interrupted before its turn"));
}

#[test]
fn interrupted_training_saves_weights_to_a_separate_model() {
    let directory = create_test_directory();
    directory.write("model.dhn", "# earlier");
    let train = "train untrained.dhn --rule edge.dhn -o model.dhn --force --epochs 1000000000 --until-proved edge.dhn";
    run_until_interrupted(&directory, train, "loaded", 1).assert_stdout_contains("model.interrupted.dhn");
    assert_eq!(directory.read("model.dhn"), "# earlier");
    directory.run("eval model.interrupted.dhn star.facts").assert_exit_code(0);
}
