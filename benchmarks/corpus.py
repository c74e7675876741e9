"""Scores dhncheck and the direct Z3 encoding on the corpus, and prints a Markdown table.

Run it with a Python that has the packages of SHARED/tools/requirements.txt. The exit
status is 1 if dhncheck gave a wrong answer, and 2 if a suite could not be run.
"""

import argparse
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# For each row of the table, its directory in the corpus and the prefix of its case names.
SUITES = {
    "unfo": ("unfo", ""),
    "degree": ("degree", ""),
    "counting": ("counting", ""),
    "beyond": ("beyond", ""),
    "trained": ("trained", ""),
    "trained-max": ("trained", "max"),
    "real": ("real", ""),
    "real-policy": ("real", "policy"),
    "monotonic": ("monotonic", ""),
}
PRODUCT = "dhncheck"
BASELINE = "direct Z3"
HEADER = """\
| Suite | Solver | Solved | Wrong | Median (s) | Slowest (s) | Total (s) |
|---|---|--:|--:|--:|--:|--:|"""


@dataclass(frozen=True)
class Outcome:
    """One line of score.py's output."""

    name: str
    grade: str
    seconds: float


class ScoringError(Exception):
    """score.py did not finish."""


def score_suite(shared: Path, directory: str, arguments: list[str]) -> list[Outcome]:
    """Runs score.py on one `directory` of the corpus, forwarding its output to stderr as progress."""
    script = shared / "tools" / "score.py"
    suite = shared / "corpus" / directory
    command = [sys.executable, str(script), str(suite), *arguments]
    outcomes = []
    line = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        for line in process.stdout:
            print(line, end="", file=sys.stderr)
            if row := re.match(r"([^\t]+)\t(solved|unknown|WRONG)\t([\d.]+)\t", line):
                outcomes.append(Outcome(row[1], row[2], float(row[3])))
    if not re.match(rf"\d+ of {len(outcomes)} solved", line):
        raise ScoringError(f"{script} did not finish {suite}")
    return outcomes


def format_table_row(suite: str, solver: str, outcomes: list[Outcome]) -> str:
    """The times cover every case, so an unsolved case contributes its running time."""
    grades = [outcome.grade for outcome in outcomes]
    seconds = [outcome.seconds for outcome in outcomes]
    cells = [
        suite,
        solver,
        f"{grades.count('solved')} of {len(grades)}",
        str(grades.count("WRONG")),
        f"{statistics.median(seconds):.3f}",
        f"{max(seconds):.3f}",
        f"{sum(seconds):.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "shared", type=Path, help="the directory that holds corpus/ and tools/"
    )
    add_argument("binary", type=Path, help="a release build of dhncheck")
    add_argument(
        "--timeout", type=float, default=10, help="seconds for each case (default: 10)"
    )
    add_argument(
        "--suite", action="append", choices=SUITES, help="only this one (may repeat)"
    )
    add_argument("--only", default="", help="a regular expression on case names")
    add_argument(
        "--no-baseline", action="store_true", help="leave out the direct encoding"
    )
    options = parser.parse_args()
    for path in (options.shared / "tools" / "score.py", options.binary):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    return options


def main() -> int:
    options = parse_options()
    solvers = {PRODUCT: ["--bin", str(options.binary), "--exact"]}
    if not options.no_baseline:
        solvers[BASELINE] = ["--baseline"]

    # A row that is part of a directory already scored reuses those outcomes.
    scored: dict[tuple[str, str], list[Outcome]] = {}
    rows = []
    has_wrong_answer = False
    for suite, (directory, prefix) in SUITES.items():
        if options.suite and suite not in options.suite:
            continue
        only = f"^(?={prefix}).*(?:{options.only})"
        limits = ["--timeout", str(options.timeout), "--only", only]
        for solver, arguments in solvers.items():
            if (directory, solver) not in scored:
                print(f"# {suite}, {solver}", file=sys.stderr)
                scored[directory, solver] = score_suite(
                    options.shared, directory, arguments + limits
                )
            outcomes = [
                outcome
                for outcome in scored[directory, solver]
                if outcome.name.startswith(prefix)
            ]
            if outcomes:
                rows.append(format_table_row(suite, solver, outcomes))
            has_wrong_answer |= solver == PRODUCT and any(
                outcome.grade == "WRONG" for outcome in outcomes
            )
    if not rows:
        raise ScoringError("no case matches the selection")
    print(HEADER, *rows, sep="\n")
    return int(has_wrong_answer)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ScoringError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
