//! Helpers that run the `dhncheck` binary and check its output.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::time::Duration;

use dhncheck::{Options, Verdict};
use serde_json::Value;
use tempfile::TempDir;

/// Every message about a panic or another internal error contains this text.
pub const INTERNAL_ERROR_MARKER: &str = "please report";

/// Whether `verdict` is `Unknown` because of an internal error. The portfolio catches panics and reports them this way.
pub fn is_internal_error(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Unknown(reason) if reason.is_internal_error())
}

/// Options under which the answer is the same on every machine: the timeout is far beyond what `max_ticks` allows.
pub fn build_tick_options(max_ticks: u64) -> Options {
    // Cached, because `Options::default` is slow to count the cores.
    static DEFAULT_OPTIONS: LazyLock<Options> = LazyLock::new(Options::default);
    Options { max_ticks: Some(max_ticks), timeout: Duration::from_secs(600), ..DEFAULT_OPTIONS.clone() }
}

/// Asserts that `report` has an explicit `null` at the JSON `pointer`. Indexing would also give `null` for a missing key.
#[track_caller]
pub fn assert_json_null(report: &Value, pointer: &str) {
    assert_eq!(report.pointer(pointer), Some(&Value::Null), "{pointer} in {report:#}");
}

/// A `dhncheck` command that runs in `directory`, without the environment variables of CI servers that change its
/// output.
pub fn build_command(directory: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dhncheck"));
    command
        .current_dir(directory)
        .env_remove("GITHUB_STEP_SUMMARY")
        .env_remove("CLICOLOR_FORCE")
        .env_remove("NO_COLOR");
    command
}

/// The exit code and output of a finished process.
#[derive(Debug)]
pub struct CommandRun {
    /// The exit code, or `None` if a signal terminated the process.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandRun {
    /// Runs `dhncheck` in `directory`.
    pub fn new<'a>(directory: &Path, arguments: impl IntoIterator<Item = &'a str>) -> Self {
        Self::from_command(build_command(directory).args(arguments))
    }

    /// Runs `command`, and waits for it to exit.
    pub fn from_command(command: &mut Command) -> Self {
        Self::from_output(command.output().expect("the command starts"))
    }

    pub fn from_output(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).expect("the output is UTF-8");
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// Asserts that the exit code is `expected`. Code 3 (`unknown`) must not be caused by an internal error.
    #[track_caller]
    pub fn assert_exit_code(self, expected: i32) -> Self {
        assert_eq!(self.status, Some(expected), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        if self.status == Some(3) {
            assert!(!self.stdout.contains(INTERNAL_ERROR_MARKER), "internal error:\n{}", self.stdout);
        }
        self
    }

    /// Asserts that the verdict is `fails` or `unknown`, and that there was no input error or internal error.
    #[track_caller]
    pub fn assert_not_proved(self) -> Self {
        let expected = if self.status == Some(1) { 1 } else { 3 };
        self.assert_exit_code(expected)
    }

    /// Asserts that standard output contains `text`.
    #[track_caller]
    pub fn assert_stdout_contains(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no `{text}` in:\n{}", self.stdout);
        self
    }

    /// Asserts exit code 2, an empty standard output, and an error message that contains `text`.
    #[track_caller]
    pub fn assert_input_error(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no `{text}` in:\n{}", self.stderr);
        assert_eq!(self.stdout, "");
        self.assert_exit_code(2)
    }

    /// Parses standard output, which must be exactly one JSON value.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("{error}: {self:#?}"),
        }
    }

    /// Whether the row for `value` in the output of `eval` says `true`. Panics if there is no such row.
    #[track_caller]
    pub fn is_accepted(&self, value: &str) -> bool {
        let cells = self.stdout.lines().skip(1).find_map(|row| row.strip_prefix(value)?.strip_prefix(','));
        match cells {
            Some(cells) => cells.starts_with("true,"),
            None => panic!("no row for `{value}`: {self:#?}"),
        }
    }
}

/// Resolves `path` against the repository root.
pub fn get_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A temporary working directory, which is deleted on drop.
pub struct TestDirectory(TempDir);

impl TestDirectory {
    /// Creates a directory with `files`, given as pairs of name and contents.
    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let directory = Self(TempDir::new().expect("a temporary directory can be made"));
        for (name, text) in files {
            directory.write(name, text);
        }
        directory
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).expect("the file can be written");
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect("the file can be read")
    }

    /// Runs `dhncheck` in this directory. `arguments` is split at whitespace.
    pub fn run(&self, arguments: &str) -> CommandRun {
        CommandRun::new(self.0.path(), arguments.split_whitespace())
    }
}
