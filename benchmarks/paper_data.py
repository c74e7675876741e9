"""Random data for the paper's two experiments, of the sizes and shapes that it uses."""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

CYCLE_LENGTH = 6


@dataclass
class Graph:
    """A directed graph with labels on some of its values."""

    size: int = 0
    edges: list[tuple[int, int]] = field(default_factory=list)
    labels: dict[int, bool] = field(default_factory=dict)

    def add_nodes(self, count: int) -> range:
        self.size += count
        return range(self.size - count, self.size)

    def add_undirected_edge(self, a: int, b: int) -> None:
        self.edges += [(a, b), (b, a)]


def generate_transitivity_graph(rng: random.Random) -> Graph:
    """200 linear orders of 20 values, less 4,000 of their 38,000 edges.

    A value is positive if it reaches in one step whatever it reaches in two.
    """
    graph = Graph()
    orders = [graph.add_nodes(20) for _ in range(200)]
    pairs = [pair for order in orders for pair in itertools.combinations(order, 2)]
    graph.edges = sorted(rng.sample(pairs, len(pairs) - 4000))
    successors = defaultdict(set)
    for a, b in graph.edges:
        successors[a].add(b)
    for value in sorted(set(itertools.chain(*graph.edges))):
        graph.labels[value] = all(
            successors[step] <= successors[value] for step in successors[value]
        )
    return graph


def add_cycle_with_pendants(
    graph: Graph, cycle: list[int], pendant_degrees: list[int]
) -> None:
    """Joins `cycle` in a cycle, and gives each of its nodes a new neighbour whose degree is in `pendant_degrees`."""
    for value, next_value, degree in zip(
        cycle, cycle[1:] + cycle[:1], pendant_degrees, strict=True
    ):
        pendant, *leaves = graph.add_nodes(degree)
        graph.add_undirected_edge(value, next_value)
        for neighbour in (value, *leaves):
            graph.add_undirected_edge(pendant, neighbour)


def generate_sun_graph(rng: random.Random) -> Graph:
    """100 suns and 100 near misses, with a decoy cycle through each labelled value.

    A sun is a cycle of six values that each have a neighbour of degree 1. A near miss
    lacks that at one value, or at two opposite ones.
    """
    graph = Graph()
    for is_sun in [True] * 100 + [False] * 100:
        cycle = list(graph.add_nodes(CYCLE_LENGTH))
        defective_indices = [] if is_sun else rng.choice([[0], [0, CYCLE_LENGTH // 2]])
        pendant_degrees = [
            rng.randint(2, 8) if i in defective_indices else 1
            for i in range(CYCLE_LENGTH)
        ]
        add_cycle_with_pendants(graph, cycle, pendant_degrees)
        for value in cycle:
            graph.labels[value] = is_sun
            # A decoy must not be a sun, nor turn the near miss that it is attached to into one.
            other_degrees = [1]
            while max(other_degrees) == 1:
                other_degrees = [rng.randint(1, 8) for _ in range(CYCLE_LENGTH - 1)]
            first_degree = rng.randint(1 if is_sun else 2, 8)
            add_cycle_with_pendants(
                graph,
                [value, *graph.add_nodes(CYCLE_LENGTH - 1)],
                [first_degree, *other_degrees],
            )
    return graph


def write_csv(path: Path, header: str, rows: Iterable[Iterable[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        print(header, file=file)
        file.writelines(",".join(map(str, row)) + "\n" for row in rows)


def write_dataset(directory: Path, task: str) -> None:
    """Writes TASK/E.csv and TASK.labels.csv, whose split is 60%, 20% and 20%."""
    rng = random.Random(0)
    graph = {"transitivity": generate_transitivity_graph, "sun": generate_sun_graph}[
        task
    ](rng)
    splits = itertools.cycle(["train", "train", "train", "valid", "test"])
    shuffled = rng.sample(list(graph.labels), len(graph.labels))
    rows = [(value, int(graph.labels[value]), next(splits)) for value in shuffled]
    write_csv(directory / task / "E.csv", "src,dst", graph.edges)
    write_csv(directory / f"{task}.labels.csv", "value,label,split", sorted(rows))
