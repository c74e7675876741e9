"""Compares dhncheck with CEGARBox++ on the modal-logic suites.

SUITES is the directory that SHARED/tools/modal.py writes. The solvers run sequentially on each formula, and
the time is that of the whole process. An answer is wrong if it differs from the known one or, where none is
known, from the peer's with a longer timeout.
"""

import argparse
import csv
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from measure import (
    BenchmarkError,
    BenchmarkTimeoutError,
    print_header,
    print_row,
    run_command,
    run_main,
)

PEER = "CEGARBox++"
DHNCHECK_CONFIGURATIONS = {"dhncheck": [], "dhncheck --jobs 1": ["--jobs", "1"]}


@dataclass(frozen=True)
class Answer:
    """The verdict on emptiness, or `None` after a timeout."""

    verdict: str | None
    seconds: float


def run_solver(command: list[str], timeout: float) -> Answer:
    try:
        result = run_command(command, timeout=timeout, allowed_exit_codes=(0, 1, 3))
    except BenchmarkTimeoutError:
        return Answer(None, timeout)
    verdicts = {"holds": "holds", "Unsat": "holds", "fails": "fails", "Satis": "fails"}
    return Answer(
        verdicts.get(result.stdout[:5]) if result.seconds <= timeout else None,
        result.seconds,
    )


@dataclass(frozen=True)
class Formula:
    """One formula, in both syntaxes."""

    stem: Path
    expected: str

    def run_peer(self, peer: Path, timeout: float) -> Answer:
        return run_solver([str(peer), "-f", f"{self.stem}.k"], timeout)

    def run_all_solvers(self, options: argparse.Namespace) -> dict[str, Answer]:
        timeout = options.timeout
        command = [
            str(options.binary),
            "empty",
            f"{self.stem}.dhn",
            f"--timeout={timeout}",
        ]
        answers = {
            name: run_solver(command + flags, timeout)
            for name, flags in DHNCHECK_CONFIGURATIONS.items()
        }
        return answers | {PEER: self.run_peer(options.peer, timeout)}


def iter_formulas(directory: Path) -> Iterator[Formula]:
    with (directory / "cases.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            yield Formula(directory / row["name"], row["expected"])


def run_suite(suite: str, options: argparse.Namespace) -> list[dict[str, Answer]]:
    """Prints the suite's rows of the table."""
    results = []
    wrong_counts = dict.fromkeys([*DHNCHECK_CONFIGURATIONS, PEER], 0)
    unconfirmed = 0
    for formula in iter_formulas(options.suites / suite):
        answers = formula.run_all_solvers(options)
        print(formula.stem.name, *answers.values(), file=sys.stderr)
        expected = (
            formula.expected if formula.expected != "?" else answers[PEER].verdict
        )
        if not expected and any(answer.verdict for answer in answers.values()):
            expected = formula.run_peer(
                options.peer, options.confirmation_timeout
            ).verdict
            # A witness has been replayed, so only a proof needs confirmation.
            unconfirmed += not expected and "holds" in (
                a.verdict for a in answers.values()
            )
        for name, answer in answers.items():
            wrong_counts[name] += bool(
                expected and answer.verdict and answer.verdict != expected
            )
        results.append(answers)
    for name, count in wrong_counts.items():
        solved = [answers for answers in results if answers[name].verdict]
        solved_by_both = [answers for answers in solved if answers[PEER].verdict]
        solver_seconds, peer_seconds = (
            sum(a[solver].seconds for a in solved_by_both) for solver in (name, PEER)
        )
        times = (
            [
                f"{solver_seconds:.2f}",
                f"{peer_seconds:.2f}",
                f"{peer_seconds / solver_seconds:.1f}",
            ]
            if solved_by_both and name != PEER
            else [""] * 3
        )
        print_row(suite, name, f"{len(solved)} of {len(results)}", str(count), *times)
    print(
        f"{suite}: {unconfirmed} proofs that the peer did not confirm", file=sys.stderr
    )
    if any(wrong_counts[name] for name in DHNCHECK_CONFIGURATIONS):
        raise BenchmarkError("dhncheck gave a wrong answer")
    return results


def draw_cactus_plot(suites: dict[str, list[dict[str, Answer]]], path: Path) -> None:
    """For each time limit, the number of formulas solved within it."""
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(
        1, len(suites), figsize=(10, 3.2), sharey=True, squeeze=False, layout="tight"
    )
    for plot, (suite, results) in zip(axes[0], suites.items(), strict=True):
        for name, style in zip(results[0], ["-", ":", "--"], strict=True):
            times = sorted(a[name].seconds for a in results if a[name].verdict)
            plot.semilogy(range(1, len(times) + 1), times, style, label=name)
        plot.set(title=suite, xlabel=f"formulas solved, of {len(results)}")
    axes[0][0].set_ylabel("seconds for one formula")
    axes[0][0].legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument = parser.add_argument
    names = ["lwb", "mqbf", "3cnf"]
    add_argument("suites", type=Path)
    add_argument("binary", type=Path, help="a release build of dhncheck")
    add_argument("peer", type=Path, help="the program `kaleidoscope` of CEGARBox++")
    add_argument(
        "--timeout", type=float, default=2, help="seconds for a formula (default: 2)"
    )
    add_argument(
        "--patience",
        dest="confirmation_timeout",
        type=float,
        default=90,
        help="seconds for the peer to confirm a verdict (default: 90)",
    )
    add_argument(
        "--suite", action="append", choices=names, help="only this one (may repeat)"
    )
    add_argument(
        "--plot", type=Path, help="write a cactus plot, which needs matplotlib"
    )
    options = parser.parse_args()
    metrics = ["Solved", "Wrong", "Time on shared (s)", "Peer's (s)", "Speed-up"]
    print_header(["Suite", "Solver"], metrics)
    results = {suite: run_suite(suite, options) for suite in options.suite or names}
    if options.plot:
        draw_cactus_plot(results, options.plot)


if __name__ == "__main__":
    run_main(main)
