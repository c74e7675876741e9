"""The jobs of scale.py. Each generator writes its input files, and returns the commands to time, by title."""

import itertools
import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from measure import run_command

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
GRAPH_SCHEMA = "relation E(a, b)\nrelation P(id)\nrelation Q(id)\n"

Jobs = dict[str, str]


@dataclass(frozen=True)
class Workspace:
    """An empty `directory` for input files, and the `scale_factor` of their size."""

    directory: Path
    scale_factor: int
    binary: Path
    python: str

    def write_file(self, name: str, *parts: str) -> None:
        (self.directory / name).write_text("\n".join(parts) + "\n")

    def run_data_job(self, *arguments: str | int | Path) -> None:
        run_command(
            [self.python, BENCHMARK_DIRECTORY / "inference_data.py", *arguments]
        )

    def write_network(self, name: str, options: str) -> None:
        """Writes a network over schema.dhn, with random weights, to the file `name`."""
        command = [self.binary, "new", "schema.dhn", "-o", name, *options.split()]
        run_command([str(word) for word in command], directory=self.directory)
        self.run_data_job("add_weights", self.directory / name)


def generate_startup_jobs(workspace: Workspace) -> Jobs:
    workspace.write_file("p.dhn", GRAPH_SCHEMA, "accept(x) = P(x)")
    workspace.write_file("pq.dhn", GRAPH_SCHEMA, "accept(x) = P(x) and Q(x)")
    workspace.write_file("one.facts", "P(a)")
    jobs = {
        "A trivial proof": "subsumes p.dhn pq.dhn",
        "A trivial witness": "empty p.dhn",
        "`eval` on one fact": "eval p.dhn one.facts",
    }
    return jobs if workspace.scale_factor == 1 else {}


def generate_large_formula_jobs(workspace: Workspace) -> Jobs:
    """Layers of random definitions, each over the layer before."""
    rng = random.Random(0)
    label_count = 50
    width = 100_000 * workspace.scale_factor
    # Line by line, since this process's memory would count towards its children's.
    with (workspace.directory / "m.dhn").open("w") as file:
        file.write(
            GRAPH_SCHEMA + "".join(f"relation L{n}(id)\n" for n in range(label_count))
        )
        for layer, index in itertools.product(range(6), range(width)):
            prefix, count = (f"f{layer - 1}_", width) if layer else ("L", label_count)
            a, b, c = (f"{prefix}{rng.randrange(count)}" for _ in range(3))
            body = f"exists y {{ E(x, y) and {a}(y) }} or {b}(x) and not {c}(x)"
            file.write(f"let f{layer}_{index}(x) = {body}\n")
        file.write("accept(x) = false")
        file.writelines(f" or f5_{index}(x)" for index in range(width))
    workspace.write_file("few.facts", "E(a, b) E(b, c) L1(c) L2(b)")
    return {
        "`info` on a formula of 50 MB": "info m.dhn",
        "`empty` on it": "empty m.dhn",
        "`eval` of it on four facts": "eval m.dhn few.facts",
    }


def generate_large_network_jobs(workspace: Workspace) -> Jobs:
    workspace.run_data_job("write_graph", workspace.directory, 10_000, 5, 0)
    workspace.write_network(
        "m.dhn", f"--preset sage --width {round(450 * workspace.scale_factor**0.5)}"
    )
    workspace.write_file("l0.dhn", 'import "schema.dhn"', "accept(x) = L0(x)")
    return {
        "`info` on a million parameters": "info m.dhn",
        "A witness for them": "equivalent m.dhn l0.dhn",
        "`diff` of them and a rule": "diff m.dhn l0.dhn --examples 1 --timeout 5",
        "`eval` of them on 10,000 facts": "eval m.dhn .",
        "Ten epochs of `train`": "train m.dhn . --rule l0.dhn --epochs 10 -o out.dhn",
        "SQL for them": "translate m.dhn --to sql",
    }


def generate_large_schema_jobs(workspace: Workspace) -> Jobs:
    names = [f"R{index}" for index in range(100 * workspace.scale_factor)]
    workspace.write_file(
        "schema.dhn", "relation P(id)", *(f"relation {r}(a, b)" for r in names)
    )
    for file, body in {"near.dhn": "P(y)", "far.dhn": "P(y) and near(y)"}.items():
        steps = " or ".join(f"exists y {{ {r}(x, y) and {body} }}" for r in names)
        imported = '"near.dhn" as near' if "near" in body else '"schema.dhn"'
        workspace.write_file(file, f"import {imported}", f"accept(x) = {steps}")
    workspace.write_file("p.dhn", 'import "schema.dhn"', "accept(x) = P(x)")
    workspace.write_network("m.dhn", "--preset sage --width 8 --agg max")
    return {
        "A proof over 100 relations": "subsumes near.dhn far.dhn",
        "The same at degree 3": "subsumes near.dhn far.dhn --max-degree 3",
        "`new` for them": "new schema.dhn --preset sage --width 8",
        "A witness for that network": "equivalent m.dhn p.dhn",
        "`compile` of a formula over them": "compile far.dhn --agg max",
        "SMT-LIB for it": "translate far.dhn --to smtlib --max-size 3",
    }


def generate_large_pattern_jobs(workspace: Workspace) -> Jobs:
    """At ten times the size, the data has ten times the facts; the patterns are unchanged."""
    names = ["x", *(f"y{index}" for index in range(7))]
    path = list(itertools.pairwise(names))
    shapes = {
        "path": path,
        "cycle": [*path, (names[-1], "x")],
        "clique": list(itertools.permutations(names, 2)),
    }
    workspace.run_data_job(
        "write_graph", workspace.directory, 100_000 * workspace.scale_factor, 2, 0
    )
    for shape, edges in shapes.items():
        facts = " and ".join(f"E({a}, {b})" for a, b in edges)
        binder = f"exists {', '.join(names[1:])} {{ {facts} }}"
        workspace.write_file(
            f"{shape}.dhn", 'import "schema.dhn"', f"accept(x) = {binder}"
        )
    questions = {
        "A cycle of 8 variables implies a path": "subsumes path.dhn cycle.dhn",
        "A clique of 8 implies a cycle": "subsumes cycle.dhn clique.dhn",
        "A cycle of 8 does not imply a clique": "subsumes clique.dhn cycle.dhn",
    }
    evaluations = {
        f"`eval` of the {s} on 100,000 facts": f"eval {s}.dhn ." for s in shapes
    }
    return (questions if workspace.scale_factor == 1 else {}) | evaluations


def generate_large_witness_jobs(workspace: Workspace) -> Jobs:
    size = 10_000 * workspace.scale_factor
    workspace.write_file(
        "star.dhn",
        GRAPH_SCHEMA,
        f"accept(x) = count y {{ E(x, y) and P(y) }} >= {size}",
    )
    total = "sum y where E(x, y) { 2 * P(y) + Q(y) }"
    workspace.write_file(
        "sum.dhn", GRAPH_SCHEMA, f"accept(x) = relu({total} - 5) > {3 * size}"
    )
    ratio = "ratio y where E(x, y) { P(y) }"
    workspace.write_file(
        "share.dhn", GRAPH_SCHEMA, f"accept(x) = {ratio} > 0 and {ratio} < 1 / {size}"
    )
    return {
        "Shrinking 10,000 values: a count": "empty star.dhn",
        "The same, a sum": "empty sum.dhn",
        "The same, a ratio": "empty share.dhn",
    }


def generate_data_format_jobs(workspace: Workspace) -> Jobs:
    workspace.run_data_job(
        "write_graph", workspace.directory, 1_000_000 * workspace.scale_factor, 10, 0
    )
    workspace.run_data_job("convert_formats", workspace.directory)
    rule = "accept(x) = exists y { E(x, y) and L0(y) }"
    workspace.write_file("m.dhn", 'import "schema.dhn"', rule)
    return {
        "A million facts from CSV": "eval m.dhn .",
        "From Parquet": "eval m.dhn parquet",
        "From SQLite": "eval m.dhn data.sqlite",
        "From a `.facts` file": "eval m.dhn data.facts",
    }


def generate_large_manifest_jobs(workspace: Workspace) -> Jobs:
    shutil.copytree(
        BENCHMARK_DIRECTORY.parent / "examples/max",
        workspace.directory,
        dirs_exist_ok=True,
    )
    checks = []
    for index in range(100 * workspace.scale_factor):
        rule = f"accept(x) = r(x) and count y {{ E(y, x) }} >= {index % 2}"
        workspace.write_file(f"r{index}.dhn", 'import "rule.dhn" as r', rule)
        checks.append(f"[[check]]\nsubsumes = ['guess.dhn', 'r{index}.dhn']")
    workspace.write_file("dhncheck.toml", *checks)
    jobs = {
        "`check` on 100 small properties": "check",
        "The same from the cache, with reports": "check --html r.html --junit r.xml",
    }
    unscaled_jobs = {
        "`bounds` of the example network": "bounds model.dhn --precision 0.1",
        "That network as logic": "translate model.dhn --to logic",
    }
    return jobs | (unscaled_jobs if workspace.scale_factor == 1 else {})


# The keys are the choices of `scale.py --only`.
JOB_GENERATORS: dict[str, Callable[[Workspace], Jobs]] = {
    "start_up": generate_startup_jobs,
    "long_formula": generate_large_formula_jobs,
    "many_parameters": generate_large_network_jobs,
    "many_relations": generate_large_schema_jobs,
    "large_patterns": generate_large_pattern_jobs,
    "large_witnesses": generate_large_witness_jobs,
    "data_formats": generate_data_format_jobs,
    "many_checks": generate_large_manifest_jobs,
}
