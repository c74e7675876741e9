"""Makes and verifies a certificate for each `holds` of the corpus, and prints a Markdown table."""

import argparse
import csv
import statistics
import sys
import tempfile
from pathlib import Path

from measure import print_header, print_row, run_json_command, run_main

SUITES = ["unfo", "degree", "trained", "counting", "beyond", "real"]
# Only the policies of this suite are measured, and their certificates must cover float32.
POLICY_SUITE = "real"


def measure_certificate(
    binary: Path, question: str, suite: Path, timeout: float
) -> tuple[float, float, int] | None:
    """Returns (seconds to certify, seconds to verify, certificate bytes), or `None` unless the verdict is
    `holds`.
    """
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "proof.json")
        options = ["--certificate", str(path), "--timeout", str(timeout)]
        if suite.name != POLICY_SUITE:
            options.append("--exact")
        report = run_json_command([binary, *question.split(), *options], suite)
        if report["verdict"] != "holds":
            print(f"{question}: {report['summary']}", file=sys.stderr)
            return None
        verified = run_json_command([binary, "verify", path], suite)
        covers_float32 = verified["float32"] or suite.name != POLICY_SUITE
        if verified["verdict"] != "holds" or not covers_float32:
            print(f"{question}: not verified as asked", file=sys.stderr)
            return None
        return report["seconds"], verified["seconds"], path.stat().st_size


def format_median_and_max(metrics: list[float]) -> str:
    return f"{statistics.median(metrics):.2f} / {max(metrics):.2f}" if metrics else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the directory that holds corpus/")
    parser.add_argument("binary", type=Path, help="a release build of dhncheck")
    parser.add_argument("--suites", nargs="+", default=SUITES)
    parser.add_argument("--timeout", type=float, default=60)
    options = parser.parse_args()
    print_header(["Suite"], ["`holds`", "Verified", "Answer (s)", "Verify (s)", "MB"])
    for name in options.suites:
        suite = options.shared.resolve() / "corpus" / name
        with (suite / "cases.tsv").open() as file:
            cases = csv.DictReader(file, delimiter="\t")
            questions = [
                case["question"]
                for case in cases
                if case["expected"] == "holds"
                and (name != POLICY_SUITE or case["name"].startswith("policy-"))
            ]
        binary = options.binary.resolve()
        attempts = (
            measure_certificate(binary, text, suite, options.timeout)
            for text in questions
        )
        measurements = [metrics for metrics in attempts if metrics]
        print_row(
            name,
            str(len(questions)),
            str(len(measurements)),
            format_median_and_max([answer for answer, _, _ in measurements]),
            format_median_and_max([verify for _, verify, _ in measurements]),
            format_median_and_max([size / 1e6 for _, _, size in measurements]),
        )


if __name__ == "__main__":
    run_main(main)
