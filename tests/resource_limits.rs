//! Resource exhaustion: low memory, a full disk, a kill during a write, and inputs that expand exponentially.

use std::process::Command;

use itertools::Itertools;

use crate::cli::create_test_directory;
use crate::command::{CommandRun, TestDirectory};

/// Runs `dhncheck` in a shell after the `ulimit` commands in `limits`.
fn run_with_limits(directory: &TestDirectory, limits: &str, arguments: &str) -> CommandRun {
    let script = format!("{limits}; exec \"$0\" {arguments}");
    CommandRun::from_command(
        Command::new("sh")
            .args(["-c", &script, env!("CARGO_BIN_EXE_dhncheck")])
            .current_dir(directory.path("")),
    )
}

#[test]
fn memory_limit_returns_unknown_or_error() {
    let directory = create_test_directory();
    let run = directory.run("empty endless-order.dhn --timeout 600 --memory 1M").assert_exit_code(3);
    run.assert_stdout_contains("unknown: memory ran out").assert_stdout_contains("`--memory`");
    directory.write("dhncheck.toml", "timeout = 600\n[[check]]\nempty = 'endless-order.dhn'");
    directory.run("check --memory 1").assert_exit_code(3).assert_stdout_contains("memory ran out");

    for (command, status) in [("info /dev/zero", 2), ("empty /dev/zero", 3)] {
        let run = directory.run(&format!("{command} --memory 100M")).assert_exit_code(status);
        assert!((run.stdout + &run.stderr).contains("memory"), "{command}");
    }
    directory.run("empty edge.dhn --memory lots").assert_input_error("such as");
}

#[cfg(target_os = "linux")]
#[test]
fn portfolio_runs_under_an_address_space_limit() {
    run_with_limits(&create_test_directory(), "ulimit -v 4000000", "subsumes edge.dhn three.dhn")
        .assert_exit_code(0);
}

#[test]
fn failed_or_killed_write_preserves_the_previous_file() {
    let directory = create_test_directory();
    directory.write("star.dhn", "import \"schema.dhn\" accept(x) = count y { E(x, y) } >= 1000");
    directory.write(
        "big.dhn",
        "import \"schema.dhn\" linear f(1 -> 999) linear g(999 -> 1) accept(x) = g(f(P(x))) > 0",
    );
    directory.run("empty edge.dhn --witness kept.facts").assert_exit_code(1);
    directory.run("compile edge.dhn --agg max -o kept.dhn").assert_exit_code(0);
    let outputs = ["kept.facts", "kept.dhn"];
    let previous_contents = outputs.map(|file| directory.read(file));
    for command in
        ["empty star.dhn --witness kept.facts", "train big.dhn --rule edge.dhn --epochs 1 -o kept.dhn"]
    {
        // A write beyond the file size limit fails if SIGXFSZ is ignored, and kills the process otherwise.
        run_with_limits(&directory, "ulimit -f 1; trap '' XFSZ", command).assert_input_error("cannot write");
        assert_eq!(run_with_limits(&directory, "ulimit -f 1; ulimit -c 0", command).status, None);
        assert_eq!(outputs.map(|file| directory.read(file)), previous_contents);
    }
}

#[cfg(unix)]
#[test]
fn output_follows_existing_and_dangling_symlinks() {
    let directory = create_test_directory();
    std::os::unix::fs::symlink("found.facts", directory.path("link.facts")).unwrap();
    for model in ["edge.dhn", "three.dhn"] {
        directory.run(&format!("empty {model} --witness link.facts")).assert_exit_code(1);
        assert!(directory.path("link.facts").is_symlink());
        assert!(directory.run(&format!("eval {model} found.facts")).stdout.contains(",true,"));
    }
}

#[test]
fn exponentially_growing_definitions_are_rejected_or_decided() {
    for (first, next, accept, expected_error) in [
        ("let f0(x) = [P(x), 1]", "let NEW(x) = [OLD(x), OLD(x)]", "f99(x)[0] > 0", "coordinates"),
        (
            "let f0(x, y) = E(x, y)",
            "let NEW(x, y) = OLD(x, y) and OLD(y, x)",
            "exists y { f99(x, y) }",
            "expansions",
        ),
        ("fn f0(v) = relu(v) + 1", "fn NEW(v) = OLD(OLD(v))", "f99(P(x)) > 0", "too many"),
        ("const f0 = 3", "const NEW = OLD * OLD", "f99 > P(x)", "binary digits"),
        ("let f0(x) = 3 + P(x)", "let NEW(x) = OLD(x) * OLD(x)", "f99(x) > 5", "factors"),
        (
            "let f0(x) = 3 + P(x)",
            "let NEW(x) = sum y where E(x, y) { OLD(x) * OLD(y) }",
            "f99(x) > 5",
            "factors",
        ),
        ("param p[1] let f0(x) = p", "let NEW(x) = OLD(x) * OLD(x)", "f99(x) > 5", "factors"),
        ("let f0(x) = P(x)", "let NEW(x) = OLD(x) <-> exists y { E(x, y) and OLD(y) }", "f99(x)", ""),
        ("let f0(x) = 1 + P(x)", "let NEW(x) = OLD(x) + relu(OLD(x))", "f99(x) > 0", ""),
    ] {
        let line = |n: usize| next.replace("NEW", &format!("f{n}")).replace("OLD", &format!("f{}", n - 1));
        let directory = create_test_directory();
        directory.write(
            "m.dhn",
            &format!(
                "import \"schema.dhn\"\n{first}\n{}\naccept(x) = {accept}",
                (1..100).map(line).join("\n")
            ),
        );
        for (command, status) in [("empty m.dhn", 1), ("eval m.dhn star.facts", 0)] {
            let run = directory.run(&format!("{command} --memory 1G"));
            if expected_error.is_empty() {
                run.assert_exit_code(status)
            } else {
                run.assert_input_error(expected_error).assert_input_error("m.dhn:")
            };
        }
    }
}

#[test]
fn deep_nesting_and_huge_sizes_are_rejected_or_decided() {
    let repeat_million_times = |text: &str| text.repeat(1_000_000);
    let step =
        |n| if n <= 20 { format!("[w{0}(x), w{0}(x)]", n - 1) } else { format!("relu(w{}(x))", n - 1) };
    let wide =
        "let w0(x) = P(x) ".to_owned() + &(1..1000).map(|n| format!("let w{n}(x) = {}", step(n))).join(" ");
    for (text, expected_error) in [
        (format!("accept(x) = {}P(x){}", repeat_million_times("("), repeat_million_times(")")), ""),
        (format!("accept(x) = {}", repeat_million_times("(")), "ends too early"),
        (format!("accept(x) = {}P(x)", repeat_million_times("not ")), "levels of nesting"),
        ("accept(x) = 1e999999999 * P(x) > 0".into(), "digits"),
        (format!("{wide} accept(x) = w999(x)[0] > 0"), "all vectors together"),
        ("param p[16000, 16000] accept(x) = P(x)".into(), "entries"),
    ] {
        let directory = TestDirectory::with_files(&[("m.dhn", &format!("relation P(id) {text}"))]);
        let run = directory.run("empty m.dhn --memory 1G");
        if expected_error.is_empty() {
            run.assert_exit_code(1)
        } else {
            run.assert_input_error(expected_error)
        };
    }
}

#[test]
fn exponentially_growing_imports_are_rejected() {
    let directory = TestDirectory::with_files(&[("0.dhn", "relation P(id) accept(x) = P(x)")]);
    for n in 1..40 {
        let text =
            format!("import \"{0}.dhn\" as l import \"{0}.dhn\" as r accept(x) = l(x) and r(x)", n - 1);
        directory.write(&format!("{n}.dhn"), &text);
    }
    directory.run("empty 39.dhn --memory 1G").assert_input_error("imported names");
}

#[cfg(unix)]
#[test]
fn timeout_interrupts_a_blocking_file_read() {
    let directory = create_test_directory();
    CommandRun::from_command(Command::new("mkfifo").arg(directory.path("endless.dhn"))).assert_exit_code(0);
    for (command, status) in [("empty", 3), ("verify", 3), ("bounds", 3), ("translate --to logic", 2)] {
        let run = directory.run(&format!("{command} endless.dhn --timeout 0.01")).assert_exit_code(status);
        assert!((run.stdout + &run.stderr).contains("time ran out"), "{command}");
    }
}
