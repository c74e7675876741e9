"""Times `dhncheck check` on a manifest of the corpus's trained cases: cold, then cached."""

import argparse
import csv
import json
import tempfile
from pathlib import Path

from measure import BenchmarkError, print_header, print_row, run_command, run_main


def format_check(name: str, question: str, directory: Path) -> str:
    """Converts the command line `question` to a `[[check]]` table of a manifest."""
    command, *options = question.split(" --")
    kind, *names = command.split()
    files = [str(directory / file) for file in names]
    lines = [
        f"name = {json.dumps(name)}",
        f"{kind} = {json.dumps(files if files[1:] else files[0])}",
    ]
    for key, _, value in (option.partition(" ") for option in options):
        assumed = json.dumps([str(directory / value)])
        lines.append(f"{key} = {assumed if key == 'assume' else value or 'true'}")
    return "[[check]]\n" + "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the directory that holds corpus/")
    parser.add_argument("binary", type=Path, help="a release build of dhncheck")
    options = parser.parse_args()
    suite = options.shared.resolve() / "corpus/trained"
    with (suite / "cases.tsv").open() as file:
        cases = list(csv.DictReader(file, delimiter="\t"))
    print_header(["Run"], ["Checks", "From the cache", "Seconds"])
    with tempfile.TemporaryDirectory() as directory:
        checks = (format_check(case["name"], case["question"], suite) for case in cases)
        Path(directory, "dhncheck.toml").write_text("exact = true\n" + "".join(checks))
        for name in ("cold", "cached"):
            result = run_command(
                [options.binary, "check", directory, "--json"],
                allowed_exit_codes=(0, 1, 3),
            )
            report = json.loads(result.stdout)
            for case, check in zip(cases, report["checks"], strict=True):
                if check["verdict"] != case["expected"]:
                    raise BenchmarkError(
                        f"{case['name']}: expected {case['expected']}, found {check['verdict']}"
                    )
            cached = report["tally"]["cached"]
            print_row(name, str(len(cases)), str(cached), f"{result.seconds:.2f}")


if __name__ == "__main__":
    run_main(main)
