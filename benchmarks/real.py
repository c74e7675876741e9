"""Measures proofs about the models of the corpus's `real` suite that have no bound in their training loss.

For each model and policy, dhncheck must first prove the bound that alpha-CROWN reaches in
PyTorch, and then the threshold halfway from that bound to the baseline's attack. Each proof of
the second is checked for soundness: the prover gets the same time for a threshold that is known to be
reached. The exit status is 1 if it proves that false claim.
"""

import argparse
import csv
import json
import sys
import tempfile
from pathlib import Path

from measure import print_header, print_row, run_command, run_json_command, run_main

# The attack uses floats and cannot satisfy this condition, so it cannot end the run before an unsound proof does.
ATTACK_BLOCKER_DECLARATION = "feature third(id) in [0, 1]"
ATTACK_BLOCKER_CONDITION = "third(x) * third(x) * 9 == 1"
MIN_SOUNDNESS_CHECK_SECONDS = 3.0


def compare_with_baseline(
    options: argparse.Namespace, name: str, scope: list[str], question: Path
) -> list[str]:
    """The baseline's time, the time in which dhncheck proves its bound, and their ratio."""
    model, policy = name.rsplit("-", 1)
    script = Path(__file__).with_name("alpha_crown.py")
    baseline = json.loads(
        run_command([options.python, script, options.shared, model, policy]).stdout
    )
    directory = options.shared / "corpus/real"
    task = model.split("-")[0]
    question.write_text(
        f'import "{directory}/{model}.dhn" import "{directory}/{task}.{policy}.dhn"\n'
        f"accept(x) = region(x) and {baseline['sign']} * score(x) < {baseline['bound']}\n"
    )
    seconds = run_command(
        [options.binary, "empty", question, "--exact", *scope]
    ).seconds
    return [
        f"{baseline['seconds']:.2f}",
        f"{seconds:.3f}",
        f"{baseline['seconds'] / seconds:.1f}",
    ]


def check_proof_soundness(
    options: argparse.Namespace,
    name: str,
    scope: list[str],
    question: Path,
    seconds: float,
) -> str:
    """The prover's verdict on the threshold that the baseline's attack reaches."""
    directory = options.shared / "corpus/real"
    *imports, accept = (directory / f"attack-{name}.dhn").read_text().splitlines()
    absolute_imports = [
        line.replace('import "', f'import "{directory}/') for line in imports
    ]
    question.write_text(
        "\n".join(
            [
                *absolute_imports,
                ATTACK_BLOCKER_DECLARATION,
                f"{accept} and {ATTACK_BLOCKER_CONDITION}",
            ]
        )
    )
    limits = [
        "--engine",
        "propagation",
        "--timeout",
        str(max(seconds, MIN_SOUNDNESS_CHECK_SECONDS)),
    ]
    report = run_json_command(
        [options.binary, "empty", question, "--exact", *scope, *limits], directory
    )
    return "PROVED" if report["verdict"] == "holds" else "not proved"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the directory with the corpus")
    parser.add_argument("binary", type=Path)
    parser.add_argument(
        "--python", default=sys.executable, help="a Python with torch and safetensors"
    )
    parser.add_argument("--timeout", type=float, default=60)
    options = parser.parse_args()
    options.shared = options.shared.resolve()
    options.binary = options.binary.resolve()
    directory = options.shared / "corpus/real"
    is_unsound = False
    print_header(
        ["Model and policy"],
        [
            "alpha-CROWN (s)",
            "dhncheck (s)",
            "Speed-up",
            "Halfway",
            "Time (s)",
            "False claim",
        ],
    )
    for case in csv.DictReader(
        (directory / "frontier.tsv").read_text().splitlines(), delimiter="\t"
    ):
        name = case["name"].removeprefix("half-")
        argv = case["question"].split()
        with tempfile.TemporaryDirectory() as temporary_directory:
            question = Path(temporary_directory) / "question.dhn"
            times = compare_with_baseline(options, name, argv[2:], question)
            report = run_json_command(
                [options.binary, *argv, "--exact", "--timeout", options.timeout],
                directory,
            )
            is_proved = report["verdict"] == "holds"
            soundness_result = (
                check_proof_soundness(
                    options, name, argv[2:], question, report["seconds"]
                )
                if is_proved
                else ""
            )
        is_unsound |= soundness_result == "PROVED"
        print_row(
            name,
            *times,
            report["verdict"],
            f"{report['seconds']:.1f}",
            soundness_result,
        )
    sys.exit(is_unsound)


if __name__ == "__main__":
    run_main(main)
