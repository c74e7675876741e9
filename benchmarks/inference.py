"""Times `dhncheck eval` on large random graphs, and prints two Markdown tables.

The first compares it with PyTorch Geometric on a two-layer GNN, from CSV files to a CSV
file of scores. PyG's times leave out Python's start and imports, and are those of the
better of its two graph formats. The second has dhncheck alone, on patterns of two
edges in a graph with a hub. Times are the best of the repeats.
"""

import argparse
import itertools
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from measure import (
    BenchmarkTimeoutError,
    RunResult,
    parse_positive_int,
    print_header,
    print_row,
    run_command,
    run_main,
)

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
DEGREE = 10
# Sparser, so that a million facts have enough values for the hub.
HUB_GRAPH_DEGREE = 4
TWO_EDGE_PATTERNS = [
    "E(x, y) and E(y, z)",
    "E(x, y) and E(z, y)",
    "E(x, y) and E(x, z)",
]


@dataclass(frozen=True)
class PygRun:
    """One run of PyG, with the graph stored in `graph_format`."""

    graph_format: str
    total_seconds: float
    inference_seconds: float
    megabytes: float


@dataclass(frozen=True)
class InferenceBenchmark:
    """The options, and a temporary directory that holds one graph at a time."""

    options: argparse.Namespace
    directory: Path

    @property
    def scores_path(self) -> Path:
        return self.directory / "dhncheck.scores"

    def run_script(self, name: str, *arguments: str | int | Path) -> RunResult:
        return run_command(
            [
                self.options.python,
                BENCHMARK_DIRECTORY / f"inference_{name}.py",
                *arguments,
            ]
        )

    def run_dhncheck(self, model: Path) -> RunResult:
        command = [self.options.binary, "eval", model, self.directory]
        repeats = range(self.options.repeats)
        runs = [
            run_command(command, self.scores_path, self.options.timeout)
            for _ in repeats
        ]
        return min(runs, key=lambda result: result.seconds)

    def run_pyg(self, layer: str) -> tuple[list[PygRun], float]:
        """Returns PyG's runs in both graph formats, and the largest score difference from dhncheck."""
        runs = []
        differences = []
        scores = self.directory / "pyg.scores"
        for graph_format in ("edge_index", "csr"):
            for _ in range(self.options.repeats):
                arguments = [layer, "--form", graph_format, "--scores", str(scores)]
                result = self.run_script("pyg", self.directory, *arguments)
                times = json.loads(result.stdout)
                runs.append(PygRun(graph_format, megabytes=result.megabytes, **times))
            compared = self.run_script(
                "data", "compare_scores", self.scores_path, scores
            )
            differences.append(float(compared.stdout))
        return runs, max(differences)

    def print_gnn_table(self) -> None:
        metrics = ["Facts", "dhncheck (s)", "PyG (s)", "Speed-up"]
        metrics += ["PyG, inference alone (s)", "dhncheck (MB)", "PyG (MB)"]
        print_header(["Layer", "PyG's best form"], [*metrics, "Largest difference"])
        for facts in self.options.facts:
            self.run_script("data", "write_graph", self.directory, facts, DEGREE, 0)
            for layer in self.options.layers:
                self.run_script("pyg", self.directory, layer)
                dhncheck_run = self.run_dhncheck(self.directory / f"{layer}.dhn")
                runs, difference = self.run_pyg(layer)
                best = min(runs, key=lambda result: result.total_seconds)
                print_row(
                    layer,
                    best.graph_format,
                    f"{facts:,}",
                    f"{dhncheck_run.seconds:.2f}",
                    f"{best.total_seconds:.2f}",
                    f"{best.total_seconds / dhncheck_run.seconds:.1f}",
                    f"{min(result.inference_seconds for result in runs):.2f}",
                    f"{dhncheck_run.megabytes:.0f}",
                    f"{min(result.megabytes for result in runs):.0f}",
                    f"{difference:.1e}",
                )

    def write_hub_model(self, aggregate: str, injective: bool) -> Path:
        """One layer of width 32 over the three patterns, with random weights."""
        model = self.directory / "hub.dhn"
        architecture_flags = [
            "--depth",
            "1",
            "--agg",
            aggregate,
            *["--injective"] * injective,
        ]
        architecture_flags += [f"--pattern={pattern}" for pattern in TWO_EDGE_PATTERNS]
        run_command(
            [
                self.options.binary,
                "new",
                self.directory / "schema.dhn",
                *architecture_flags,
            ],
            model,
        )
        self.run_script("data", "add_weights", model)
        return model

    def print_hub_table(self) -> None:
        print_header(["Aggregate", "With `!=`"], ["Facts", "Time (s)", "Peak (MB)"])
        for facts in self.options.facts:
            sizes = [facts, HUB_GRAPH_DEGREE, self.options.hub]
            self.run_script("data", "write_graph", self.directory, *sizes)
            for aggregate, injective in itertools.product(
                ["sum", "max"], [False, True]
            ):
                try:
                    result = self.run_dhncheck(
                        self.write_hub_model(aggregate, injective)
                    )
                    metrics = [f"{result.seconds:.2f}", f"{result.megabytes:.0f}"]
                except BenchmarkTimeoutError:
                    metrics = [f"over {self.options.timeout}", ""]
                print_row(
                    aggregate, "yes" if injective else "no", f"{facts:,}", *metrics
                )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument = parser.add_argument
    sizes = [1_000_000, 3_000_000, 10_000_000]
    layers = ["GraphConv", "SAGEConv"]
    add_argument("binary", type=Path, help="a release build of dhncheck")
    add_argument(
        "--python",
        default=sys.executable,
        help="an interpreter with torch_geometric and pandas",
    )
    add_argument(
        "--facts",
        type=parse_positive_int,
        nargs="+",
        default=sizes,
        help="the number of facts in each graph",
    )
    add_argument(
        "--layers",
        nargs="+",
        choices=layers,
        default=layers[:1],
        help="the GNN layer types",
    )
    add_argument(
        "--hub",
        type=parse_positive_int,
        default=100_000,
        help="the degree of the hub node (default: 100000)",
    )
    add_argument("--only", choices=["gnn", "hub"], help="print one table only")
    add_argument(
        "--repeats",
        type=parse_positive_int,
        default=1,
        help="repetitions of each run (default: 1)",
    )
    add_argument(
        "--timeout",
        type=parse_positive_int,
        default=120,
        help="seconds for a run of dhncheck",
    )
    options = parser.parse_args()
    if not options.binary.is_file():
        parser.error(f"there is no file {options.binary}")
    options.binary = options.binary.resolve()
    return options


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as directory:
        benchmark = InferenceBenchmark(options, Path(directory))
        if options.only != "hub":
            benchmark.print_gnn_table()
        if options.only != "gnn":
            benchmark.print_hub_table()


if __name__ == "__main__":
    run_main(main)
