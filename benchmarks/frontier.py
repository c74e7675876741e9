"""Decides the corpus's questions that have no known answer, and checks each proof for soundness.

The check searches for the score that is closest to violating the property, and then claims that no score
reaches it. The engine that gave the proof must not prove this false claim. The exit status is 1 if it does.
"""

import argparse
import csv
import io
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import print_header, print_row, run_command, run_json_command, run_main

# The false claim's threshold is this far below the score that the search reached.
FALSE_CLAIM_MARGIN = 1e-4
SEARCH_SECONDS = 0.4


@dataclass(frozen=True)
class SoundnessCheck:
    """Queries on the score of `model` at the values where `rule` forbids one decision."""

    binary: Path
    directory: Path
    temporary_directory: Path
    model: Path
    rule: Path
    # 1 if the model must reject, so that high scores violate the property; -1 if it must accept.
    sign: int
    scope: list[str]

    def query_score_above(
        self, threshold: float, engine: str, seconds: float
    ) -> dict[str, Any]:
        """Returns the report on whether some such value has `sign * score > threshold`."""
        probe = self.temporary_directory / "probe.dhn"
        probe.write_text(
            f'import "{self.model}" as model import "{self.rule}" as other\n'
            f"accept(x) = {'not' if self.sign > 0 else ''} other(x)"
            f" and {self.sign} * model.score(x) > {threshold:.6f}\n"
        )
        options = [
            "--exact",
            "--engine",
            engine,
            "--timeout",
            str(seconds),
            *self.scope,
        ]
        witness = ["--witness", str(self.temporary_directory / "witness.facts")]
        return run_json_command(
            [self.binary, "nonempty", probe, *options, *witness], self.directory
        )

    def search_worst_score(self) -> float | None:
        """Returns the largest `sign * score` that the search finds."""
        best = None
        step = 1.0
        while step > 0.01:
            threshold = -1e6 if best is None else best + step
            report = self.query_score_above(threshold, "finder", SEARCH_SECONDS)
            if "witness" not in report:
                step /= 16
                continue
            table = run_command(
                [
                    self.binary,
                    "eval",
                    self.model,
                    self.temporary_directory / "witness.facts",
                ]
            )
            rows = csv.DictReader(io.StringIO(table.stdout))
            root = next(
                row for row in rows if row["value"] == report["witness"]["root"]
            )
            best = self.sign * float(root["score"])
        return best


def check_proof_soundness(
    binary: Path, directory: Path, argv: list[str], proof: dict[str, Any]
) -> list[str]:
    """Returns two table cells: the worst score found, and the prover's result on the false claim."""
    superset, subset = (directory / name for name in argv[1:3])
    is_model = re.search(r"^weights ", subset.read_text(), re.MULTILINE)
    model, rule, sign = (subset, superset, 1) if is_model else (superset, subset, -1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        check = SoundnessCheck(
            binary, directory, Path(temporary_directory), model, rule, sign, argv[3:]
        )
        if (worst_score := check.search_worst_score()) is None:
            return ["none found", ""]
        seconds = max(3.0, 2 * proof["seconds"])
        report = check.query_score_above(
            worst_score - FALSE_CLAIM_MARGIN, proof["engine"], seconds
        )
    labels = {"holds": "refuted", "unknown": "not proved", "fails": "PROVED"}
    return [f"{sign * worst_score:.3f}", labels[report["verdict"]]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the directory with the corpus")
    parser.add_argument("binary", type=Path)
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("--only", default="", help="a pattern for the names of cases")
    options = parser.parse_args()
    binary = options.binary.resolve()
    is_unsound = False
    print_header(
        ["Case", "Verdict", "Engine"], ["Time (s)", "Nearest score", "False claim"]
    )
    # real.py has the frontier of `real`, whose questions are thresholds.
    for suite in ("paper", "trained"):
        cases_file = options.shared.resolve() / "corpus" / suite / "frontier.tsv"
        for case in csv.DictReader(cases_file.read_text().splitlines(), delimiter="\t"):
            if not re.search(options.only, case["name"]):
                continue
            argv = case["question"].split()
            directory = cases_file.parent
            report = run_json_command(
                [binary, *argv, "--exact", "--timeout", options.timeout], directory
            )
            is_proof = report["verdict"] == "holds"
            soundness_cells = (
                check_proof_soundness(binary, directory, argv, report)
                if is_proof
                else ["", ""]
            )
            is_unsound |= "PROVED" in soundness_cells
            cells = [
                report["verdict"],
                report["engine"] or "",
                f"{report['seconds']:.2f}",
            ]
            print_row(case["name"], *cells, *soundness_cells)
    sys.exit(is_unsound)


if __name__ == "__main__":
    run_main(main)
