"""Measures how far `train --until-proved` reaches in layers, width, Boolean inputs and degree.

Each model is a GraphSAGE network on an undirected graph. Its rule accepts a node with the label `L1` and a path, of one
edge for each layer, to a node with the label `L0`. A cell has the seconds of training until the claim is proved, and
of a separate proof.
"""

import argparse
import tempfile
import time
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from measure import print_header, print_row, run_command, run_json_command, run_main


@dataclass(frozen=True)
class ModelSize:
    layers: int = 2
    width: int = 16
    labels: int = 16
    degree: int = 4


SIZES = [
    *(replace(ModelSize(), layers=layers) for layers in (1, 2, 3, 4)),
    replace(ModelSize(), width=256),
    replace(ModelSize(), labels=256),
    *(replace(ModelSize(), degree=degree) for degree in (16, 200)),
]
# The model must accept what the rule accepts, and may accept only nodes with the label `L1`.
POLICY_CHECKS = """
[[check]]
subsumes = ["model.dhn", "rule.dhn"]
[[check]]
subsumes = ["ceiling.dhn", "model.dhn"]
"""
EQUIVALENCE_CHECK = '[[check]]\nequivalent = ["model.dhn", "rule.dhn"]\n'
AGGREGATES = ["sum", "max"]
TRAINING_FLAGS = ["--random", "60", "--epochs", "200", "--learning-rate", "0.005"]


def write_task(directory: Path, size: ModelSize, manifest: str) -> None:
    labels = "".join(f"relation L{label}(id)\n" for label in range(size.labels))
    path = "L0(x0)"
    for layer in range(size.layers):
        path = f"exists x{layer} {{ E(x{layer + 1}, x{layer}) and {path} }}"
    root = f"x{size.layers}"
    files = {
        "schema.dhn": f"relation E(a, b) symmetric irreflexive\n{labels}",
        "rule.dhn": f'import "schema.dhn"\naccept({root}) = L1({root}) and {path}\n',
        "ceiling.dhn": 'import "schema.dhn"\naccept(x) = L1(x)\n',
        "dhncheck.toml": f"max-degree = {size.degree}\n{manifest}",
    }
    for name, text in files.items():
        (directory / name).write_text(text)


def measure_cell(
    options: argparse.Namespace, size: ModelSize, aggregate: str, manifest: str
) -> str:
    """Returns the seconds of training and of the proof, or the verdict if it is not `holds`."""
    binary = options.binary.resolve()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_task(directory, size, manifest)
        create = [binary, "new", "schema.dhn", "--preset", "sage", "--agg", aggregate]
        create += ["--depth", size.layers, "--width", size.width, "-o", "untrained.dhn"]
        run_command(create, directory=directory)
        train = [binary, "train", "untrained.dhn", "--rule", "rule.dhn"]
        train += [*TRAINING_FLAGS, "--max-degree", size.degree, "-o", "model.dhn"]
        train += ["--timeout", options.timeout, "--until-proved", "dhncheck.toml"]
        started = time.perf_counter()
        run_json_command(train, directory)
        training_seconds = time.perf_counter() - started
        check = [binary, "check", "--no-cache", "--timeout", options.timeout / 4]
        report = run_json_command(check, directory)
    if report["verdict"] != "holds":
        return str(report["verdict"])
    return f"{training_seconds:.1f}; {report['seconds']:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument(
        "--equivalence", action="store_true", help="prove equivalence to the rule"
    )
    options = parser.parse_args()
    print_header(
        [], ["Layers", "Width", "Labels", "Degree", *map(str.title, AGGREGATES)]
    )
    manifest = EQUIVALENCE_CHECK if options.equivalence else POLICY_CHECKS
    for size in SIZES:
        cells = [measure_cell(options, size, name, manifest) for name in AGGREGATES]
        print_row(*map(str, astuple(size)), *cells)


if __name__ == "__main__":
    run_main(main)
