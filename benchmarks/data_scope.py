"""Measures `robust` and `--hint` on real data, and on ten disjoint copies of the credit data."""

import argparse
import csv
import json
import tempfile
from pathlib import Path

from measure import Command, print_header, print_row, run_command, run_main

COPY_COUNT = 10
VERDICT_EXIT_CODES = (0, 1, 3)
ID_COLUMN_COUNTS = {"Similar.csv": 2}


def write_disjoint_copies(source_directory: Path, output_directory: Path) -> None:
    """Writes each table `COPY_COUNT` times over, with a different prefix on the ids of each copy."""
    for source in source_directory.glob("*.csv"):
        id_count = ID_COLUMN_COUNTS.get(source.name, 1)
        header, *rows = csv.reader(source.read_text().splitlines())
        with (output_directory / source.name).open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(header)
            for copy_index in range(COPY_COUNT):
                for row in rows:
                    ids = [f"c{copy_index}-{value}" for value in row[:id_count]]
                    writer.writerow(ids + row[id_count:])


def measure_robustness(name: str, command: Command, options: str) -> None:
    """Runs the `robust` command with `options`, and prints its row."""
    result = run_command(
        [*command, *options.split()], allowed_exit_codes=VERDICT_EXIT_CODES
    )
    verdicts = [line.rsplit(",", 1)[1] for line in result.stdout.splitlines()[1:]]
    counts = [f"{verdicts.count(word):,}" for word in ("holds", "fails", "unknown")]
    print_row(
        name,
        f"`{options}`",
        *counts,
        f"{result.seconds:.1f}",
        f"{result.megabytes:,.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the directory with the corpus")
    parser.add_argument("binary", type=Path)
    options = parser.parse_args()
    corpus, binary = options.shared / "corpus", options.binary
    berka_data = options.shared / "data/berka/berka.sqlite"
    berka_model = corpus / "berka/max32.dhn"
    credit_data = options.shared / "data/credit"

    diff = run_command(
        [binary, "diff", berka_model, corpus / "berka/max32_v2.dhn"]
        + ["--hint", berka_data, "--json"],
        allowed_exit_codes=VERDICT_EXIT_CODES,
    )
    report = json.loads(diff.stdout)
    loan_count = sum(report[side][0]["in_data"]["count"] for side in ("lost", "gained"))
    print(f"diff --hint: {loan_count} loans in {diff.seconds:.2f} s")

    print_header(["Model", "Options"], ["Holds", "Fails", "Unknown", "Time (s)", "MB"])
    for scope in ("--noise all=1% --timeout 10", "--insert Trans --edits 3"):
        measure_robustness("Berka", [binary, "robust", berka_model, berka_data], scope)
    for name in ("credit-max-3x128", "credit-sum-2x64", "credit-mean-2x64"):
        model = corpus / f"real/{name}-plain.dhn"
        measure_robustness(
            name, [binary, "robust", model, credit_data], "--noise all=1%"
        )
    with tempfile.TemporaryDirectory() as copies:
        write_disjoint_copies(credit_data, Path(copies))
        measure_robustness(
            f"{name}, {COPY_COUNT} copies",
            [binary, "robust", model, copies],
            "--noise all=1% --timeout 600",
        )


if __name__ == "__main__":
    run_main(main)
