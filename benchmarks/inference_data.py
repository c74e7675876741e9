"""The jobs of inference.py that need NumPy. Each runs in a process of its own."""

import argparse
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import save_file

LABELS = [f"L{number}" for number in range(8)]
LABEL_FREQUENCY = 0.25
TOLERANCE = 1e-3


def write_graph(directory: Path, fact_count: int, degree: int, hub_degree: int) -> None:
    """Writes about `fact_count` facts, in random order, and their schema.

    A value has `degree` successors on average. Value 0 is also linked in both directions with `hub_degree`
    others.
    """
    rng = np.random.default_rng(0)
    size = int((fact_count - 2 * hub_degree) / (degree + len(LABELS) * LABEL_FREQUENCY))
    if size <= hub_degree + 1:
        sys.exit(f"error: {fact_count} facts are too few for this graph")
    # Each edge is encoded as one integer, for fast deduplication.
    hub_neighbours = np.arange(1, hub_degree + 1)
    random_edges = rng.integers(size * size, size=size * degree)
    edges = rng.permutation(
        pd.unique(np.hstack([random_edges, hub_neighbours, hub_neighbours * size]))
    )
    table = pd.DataFrame({"src": edges // size, "dst": edges % size})
    table.to_csv(directory / "E.csv", index=False)
    for label in LABELS:
        members = np.flatnonzero(rng.random(size) < LABEL_FREQUENCY)
        pd.DataFrame({"id": members}).to_csv(directory / f"{label}.csv", index=False)
    relations = ["E(src, dst)", *(f"{label}(id)" for label in LABELS)]
    (directory / "schema.dhn").write_text("".join(f"relation {r}\n" for r in relations))


def convert_formats(directory: Path) -> None:
    """Converts the CSV files in `directory` to `parquet/`, `data.sqlite` and `data.facts`."""
    (directory / "parquet").mkdir()
    database = sqlite3.connect(directory / "data.sqlite")
    with closing(database), (directory / "data.facts").open("w") as facts:
        for file in directory.glob("*.csv"):
            name = file.stem
            table = pd.read_csv(file)
            table.to_parquet(directory / "parquet" / f"{name}.parquet")
            table.to_sql(name, database, index=False)
            rows = file.read_text().splitlines()[1:]
            facts.writelines(f"{name}({row})\n" for row in rows)


def add_weights(model: Path) -> None:
    """Gives random weights to an architecture from `dhncheck new`."""
    rng = np.random.default_rng(0)
    text = model.read_text()
    tensors = {}
    for name, inputs, outputs in re.findall(r"linear (\S+)\((\d+) -> (\d+)\)", text):
        bound = int(inputs) ** -0.5
        shapes = {"weight": (int(outputs), int(inputs)), "bias": (int(outputs),)}
        for part, shape in shapes.items():
            tensors[f"{name}.{part}"] = rng.uniform(-bound, bound, shape).astype("f4")
    weights = model.with_suffix(".safetensors")
    save_file(tensors, weights)
    model.write_text(f'{text}weights "{weights.name}"\n')


def compare_scores(actual: Path, expected: Path) -> None:
    """Fails unless every score in `actual` is also in `expected`, within `TOLERANCE`."""
    actual_scores, expected_scores = (
        pd.read_csv(p, index_col="value")["score"] for p in (actual, expected)
    )
    # PyG also scores the few ids that occur in no fact, and so are not in the domain.
    if len(actual_scores) < 0.999 * len(expected_scores):
        sys.exit(
            f"error: {len(actual_scores)} scores, but expected {len(expected_scores)}"
        )
    errors = (actual_scores - expected_scores.reindex(actual_scores.index)).abs() / (
        1 + actual_scores.abs()
    )
    max_error = errors.max(skipna=False)
    if not max_error <= TOLERANCE:
        sys.exit(f"error: the scores differ by {max_error:.2g}")
    print(max_error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(required=True)
    for job, arguments in (
        (
            write_graph,
            {"directory": Path, "fact_count": int, "degree": int, "hub_degree": int},
        ),
        (convert_formats, {"directory": Path}),
        (add_weights, {"model": Path}),
        (compare_scores, {"actual": Path, "expected": Path}),
    ):
        command = jobs.add_parser(job.__name__, description=job.__doc__)
        command.set_defaults(job=job)
        for name, kind in arguments.items():
            command.add_argument(name, type=kind)
    options = vars(parser.parse_args())
    options.pop("job")(**options)


if __name__ == "__main__":
    main()
