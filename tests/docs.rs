//! The commands that the docs and the help show.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;

use crate::command::{CommandRun, INTERNAL_ERROR_MARKER, TestDirectory, get_repository_path};

fn read_pages() -> impl Iterator<Item = (PathBuf, String)> {
    let docs = fs::read_dir(get_repository_path("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let pages = pages.chain(["README.md", "examples/README.md"].map(get_repository_path));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

fn iter_code_blocks<'a>(page: &'a str, language: &str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Runs `line` in a shell that has `dhncheck` on its `PATH`, with standard error redirected to standard output.
fn run_in_shell(directory: &Path, line: &str) -> CommandRun {
    let binary_directory = Path::new(env!("CARGO_BIN_EXE_dhncheck")).parent().unwrap();
    let path = format!("{}:{}", binary_directory.display(), std::env::var("PATH").unwrap());
    let line = format!("exec 2>&1; {}", line.replace("scripts/setup cargo run --release --", "dhncheck"));
    CommandRun::from_command(
        Command::new("sh")
            .args(["-c", &line])
            .current_dir(directory)
            .env("PATH", path)
            .env("HOME", directory)
            .env("NO_COLOR", "1"),
    )
}

/// The deterministic lines of `output`, with decimals masked. Witnesses and engine names depend on which engine
/// finishes first.
fn collect_stable_lines(output: &str) -> Vec<String> {
    let mut in_witness = false;
    let stable_lines = output.lines().map(str::trim).filter(|line| {
        in_witness = line.starts_with("witness:") || in_witness && !line.starts_with("at ");
        !in_witness && !line.is_empty() && *line != "..." && !line.starts_with("engine")
    });
    let mask = |word: &str| {
        if word.contains('.') && word.trim_matches(['(', ',']).parse::<f64>().is_ok() { "#" } else { word }
            .to_owned()
    };
    stable_lines.map(|line| line.split_whitespace().map(mask).join(" ")).collect()
}

/// In a `console` block, each `$` line is run in a copy of the examples, and must print the lines under it, in order.
#[test]
fn console_transcripts_match_actual_output() {
    let mut command_count = 0;
    for (page, text) in read_pages() {
        let copy = TestDirectory::with_files(&[]);
        let mut directory = copy.path("");
        CommandRun::from_command(
            Command::new("cp").arg("-R").args([get_repository_path("examples"), directory.clone()]),
        )
        .assert_exit_code(0);
        let transcript = iter_code_blocks(&text, "console").map(|block| format!("\n{block}")).join("");
        for step in transcript.split("\n$ ").skip(1) {
            let (line, expected_output) = step.split_once('\n').unwrap_or((step, ""));
            if let Some(inner) = line.strip_prefix("cd ") {
                directory.push(inner);
                continue;
            }
            let run = run_in_shell(&directory, line);
            let mut actual_lines = collect_stable_lines(&run.stdout).into_iter();
            for expected_line in collect_stable_lines(expected_output) {
                assert!(
                    actual_lines.contains(&expected_line),
                    "{}: `{line}` does not print `{expected_line}`:\n{}",
                    page.display(),
                    run.stdout
                );
            }
            let expects_failure = expected_output
                .lines()
                .any(|line| ["fails", "unknown", "error"].iter().any(|word| line.starts_with(word)));
            assert_eq!(
                run.status == Some(0),
                !expects_failure,
                "{}: `{line}`:\n{}",
                page.display(),
                run.stdout
            );
            command_count += 1;
        }
    }
    assert!(command_count >= 20, "only {command_count} commands were found");
}

/// Other commands name files that do not exist here, so only their argument parsing is checked.
#[test]
fn documented_commands_have_valid_arguments() {
    let empty = TestDirectory::with_files(&[]);
    let top_level_help = empty.run("--help").stdout;
    let subcommands = top_level_help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let helps = subcommands
        .filter(|&name| name != "help")
        .map(|name| empty.run(&format!("{name} --help")).assert_stdout_contains("Examples:").stdout);
    let texts = read_pages()
        .map(|(_, page)| iter_code_blocks(&page, "sh").chain(iter_code_blocks(&page, "yaml")).join(""))
        .chain(helps);
    let texts = texts.collect_vec().join("\n").replace("\\\n", "");
    let lines = texts
        .lines()
        .map(|line| line.trim_start_matches([' ', '-']))
        .filter(|line| line.starts_with("dhncheck "));
    let lines = lines.map(|line| line.split(" > ").next().unwrap()).collect_vec();
    assert!(lines.len() >= 40, "only {} commands were found", lines.len());
    for line in lines {
        let run = run_in_shell(&empty.path(""), &format!("CI_NODE_INDEX=1 CI_NODE_TOTAL=1; {line}"));
        assert!(!run.stdout.contains(INTERNAL_ERROR_MARKER), "`{line}`:\n{}", run.stdout);
        assert!(!run.stdout.contains("try '--help'"), "`{line}`:\n{}", run.stdout);
    }
}
