"""Mutation testing: enables each fault of tests/planted.toml in turn, and prints the test that detects it.

A copy of the tree is built once with all the faults in it, each behind an environment
variable. The exit status is 1 if the tests miss one.
"""

import argparse
import functools
import json
import os
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPY_ROOT = ROOT / "target/planted"
SWITCH_SOURCE = """
pub(crate) fn planted(fault: usize) -> bool {
    static CHOSEN: std::sync::LazyLock<Option<usize>> =
        std::sync::LazyLock::new(|| std::env::var("PLANTED_FAULT").ok()?.parse().ok());
    *CHOSEN == Some(fault)
}
"""
# Test name filters, ordered by faults detected per second.
PRIORITY_TESTS = [
    "prover_soundness::",
    "tables::questions",
    "numbers::",
    "smooth::",
    "properties::differential",
    "properties::engines",
    "properties::false_claims",
]
CHECKER_TESTS = [
    "propagation::certificates",
    "certificates::",
    "prover_soundness::",
    "properties::forged_certificates",
]
PROPAGATION_TESTS = [
    "propagation::bounds_just_below",
    "propagation::rounding",
    "properties::false_claims",
    "propagation::",
]


def get_crate_root(file: str) -> str:
    """The `lib.rs` of the crate that contains `file`."""
    return file.partition("src/")[0] + "src/lib.rs"


def write_mutated_copy(faults: list[dict[str, str]]) -> None:
    """Writes the copy with `faults`. Skips unchanged files to keep builds incremental."""
    list_command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(list_command, cwd=ROOT, text=True).splitlines()
    files = {name: (ROOT / name).read_bytes() for name in names}
    for root in {get_crate_root(fault["file"]) for fault in faults}:
        files[root] += SWITCH_SOURCE.encode()
    for fault_index, fault in enumerate(faults):
        text = files[fault["file"]].decode()
        original = fault["right"]
        if text.count(original) != 1:
            sys.exit(f"error: `{fault['name']}` no longer matches {fault['file']}")
        switch_expression = f"(if crate::planted({fault_index}) {{ {fault['wrong']} }} else {{ {original} }})"
        files[fault["file"]] = text.replace(original, switch_expression).encode()
    # A module that was moved must not be found at its old path too.
    for path in COPY_ROOT.rglob("*.rs"):
        name = path.relative_to(COPY_ROOT).as_posix()
        if name not in files and not name.startswith("target/"):
            path.unlink()
    for name, content in files.items():
        path = COPY_ROOT / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def build_tests() -> dict[str, str]:
    """Builds the test executables, and returns their paths by target name."""
    command = ["cargo", "test", "--no-run", "--lib", "--test", "all"]
    # In a shared target directory, cargo would confuse this build with the real one.
    command += ["--message-format=json", f"--target-dir={COPY_ROOT / 'target'}"]
    lines = subprocess.check_output(command, cwd=COPY_ROOT, text=True).splitlines()
    test_artifacts = [
        message
        for message in map(json.loads, lines)
        if message.get("profile", {}).get("test")
    ]
    return {
        message["target"]["name"]: message["executable"] for message in test_artifacts
    }


def find_first_failure(command: list[str], fault: int | None) -> str | None:
    with subprocess.Popen(
        command,
        cwd=COPY_ROOT,
        env=os.environ | {"PLANTED_FAULT": str(fault)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    ) as tests:
        for line in tests.stdout or []:
            if failed := re.match(r"test (\S+) \.\.\. FAILED", line):
                os.killpg(tests.pid, signal.SIGKILL)
                return failed[1]
    return None


@functools.cache
def require_baseline_pass(executable: str, test: str) -> None:
    if find_first_failure([executable, "--exact", test], None):
        sys.exit(f"error: {test} fails with no fault planted")


def find_detecting_test(
    executables: dict[str, str], fault_index: int, file: str, quick: bool
) -> str | None:
    """The first test that fails with the fault, and passes without it."""
    crate = Path(file).parts[1]
    filters = CHECKER_TESTS if crate == "checker" else PRIORITY_TESTS
    if crate == "perturb":
        filters = ["data_scope::"]
    elif re.search("bounds|propagation|cardinality|homomorphism|locality", file):
        crate, filters = "bounds", [*PROPAGATION_TESTS, *filters]
    unit_tests = {name: path for name, path in executables.items() if name != "all"}
    stages = [[executables["all"], name] for name in filters]
    stages.insert(2, [executables["all"], f"{crate}::"])
    if crate_tests := unit_tests.pop(f"dhncheck_{crate}", None):
        stages.insert(3, [crate_tests])
    if not quick:
        # That test reads the source, which has the faults in the copy.
        skipped = [*filters, "planted_faults::"]
        stages.append([executables["all"], *(f"--skip={name}" for name in skipped)])
        stages.extend([path] for path in unit_tests.values())
    for command in stages:
        if test := find_first_failure(command, fault_index):
            require_baseline_pass(command[0], test)
            return test
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="?", default="", help="a regex that selects faults by name"
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="run only the tests that are most likely to detect a fault",
    )
    options = parser.parse_args()
    faults = tomllib.loads((ROOT / "tests/planted.toml").read_text())["fault"]
    write_mutated_copy(faults)
    executables = build_tests()
    missed = 0
    for fault_index, fault in enumerate(faults):
        if re.search(options.only, fault["name"]):
            test = find_detecting_test(
                executables, fault_index, fault["file"], options.quick
            )
            missed += test is None
            print(f"{fault['name']}\t{test or 'MISSED'}", flush=True)
    sys.exit(f"{missed} missed" if missed else 0)


if __name__ == "__main__":
    main()
