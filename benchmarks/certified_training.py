"""Trains the architectures of the corpus's `real` suite from scratch until their policies are proved.

The table compares the test AUROC with that of the same architecture trained in PyTorch without the policies.
"""

import argparse
import csv
import re
import tempfile
import time
from pathlib import Path

from measure import print_header, print_row, run_json_command, run_main

MODELS = [
    "credit-mean-2x64",
    "credit-sum-2x64",
    "racing-max-3x128",
    "racing-mean-3x128",
    "german-max-2x32",
    "german-mean-2x64",
]
SUM_MAX_DEGREE = 8


def write_task(shared: Path, model: str, directory: Path) -> None:
    """Writes the architecture without its weights, the policies and the manifest."""
    corpus = shared / "corpus/real"
    task = model.split("-")[0]
    for file in [*corpus.glob(f"{task}.*.dhn"), corpus / f"{model}-plain.dhn"]:
        text = re.sub(r"(?m)^weights .*\n", "", file.read_text())
        text = text.replace('import "../../data/', f'import "{shared}/data/')
        (directory / file.name).write_text(text)
    scope = f"max-degree = {SUM_MAX_DEGREE}\n" if "-sum-" in model else ""
    manifest = scope + (corpus / f"{task}.toml").read_text()
    (directory / "dhncheck.toml").write_text(manifest)


def measure_training(options: argparse.Namespace, model: str, seed: int) -> list[str]:
    """Returns the ending, the seconds, and the test AUROC with and without the policies."""
    shared = options.shared.resolve()
    data = shared / "data" / model.split("-")[0]
    command = [options.binary.resolve(), "train", f"{model}-plain.dhn", data]
    command += ["--labels", f"{data}.labels.csv", "-o", "model.dhn", "--seed", seed]
    command += ["--until-proved", "dhncheck.toml", "--timeout", options.timeout]
    with tempfile.TemporaryDirectory() as name:
        write_task(shared, model, Path(name))
        started = time.perf_counter()
        report = run_json_command(command, Path(name))
    return [
        report["until_proved"]["ending"],
        f"{time.perf_counter() - started:.0f}",
        f"{report['test_auroc']:.3f}",
        f"{report['until_proved']['unconstrained']['test']['auroc']:.3f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--model", action="append", choices=MODELS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--timeout", type=float, default=120)
    options = parser.parse_args()
    with (options.shared / "corpus/real/baseline.tsv").open() as file:
        rows = csv.DictReader(file, delimiter="\t")
        pytorch_auroc = {row["model"]: float(row["test_auroc"]) for row in rows}
    print_header(
        ["Model", "Seed", "Ending"], ["Time (s)", "AUROC", "Unconstrained", "PyTorch"]
    )
    for model in options.model or MODELS:
        for seed in options.seeds:
            cells = measure_training(options, model, seed)
            baseline = f"{pytorch_auroc[f'{model}-plain']:.3f}"
            print_row(model, str(seed), *cells, baseline)


if __name__ == "__main__":
    run_main(main)
