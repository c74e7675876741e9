"""A Deep Homomorphism Network layer that `export` supports, and a penalty for properties."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch_geometric.utils import scatter

from ._penalty import PropertyPenalty

__all__ = ["DHNLayer", "Pattern", "PropertyPenalty"]

#: The edges of a pattern, between variables numbered from 0. Variable 0 is the node that gets the result.
Pattern = Sequence[tuple[int, int]]


# The linters run without torch, so its classes have the type `Any`.
class DHNLayer(torch.nn.Module):  # type: ignore[misc,unused-ignore]
    """A linear map of a node's vector and of one aggregate for each pattern.

    Each match of a pattern gives the product of `relu(linear(x))` at its variables, with a linear map
    for each variable. A node with no match gets zeros. Repeated edges count once.

    Args:
        in_channels: The width of the input.
        out_channels: The width of the output, and of the factors.
        patterns: Such as `[[(0, 1)], [(0, 1), (1, 2), (2, 0)]]`, for an outgoing edge and a triangle.
        aggr: `sum`, `mean` or `max`.
        injective: Whether the variables of a match must be different nodes.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        patterns: Sequence[Pattern],
        aggr: str = "sum",
        injective: bool = False,
    ) -> None:
        super().__init__()
        if aggr not in ("sum", "mean", "max"):
            raise ValueError(f"`aggr` must be sum, mean or max; found {aggr!r}")
        self.patterns = [_sort_for_join(pattern) for pattern in patterns]
        self.aggr = aggr
        self.injective = injective
        self.factors = torch.nn.ModuleList(
            torch.nn.ModuleList(
                torch.nn.Linear(in_channels, out_channels)
                for _ in range(_count_variables(pattern))
            )
            for pattern in self.patterns
        )
        self.combine = torch.nn.Linear(
            in_channels + len(patterns) * out_channels, out_channels
        )

    def forward(self, x: Any, edge_index: Any) -> Any:
        aggregates = [
            self.aggregate(
                pattern, [linear(x).relu() for linear in linears], edge_index
            )
            for pattern, linears in zip(self.patterns, self.factors, strict=True)
        ]
        return self.combine(torch.cat([x, *aggregates], dim=1))

    def aggregate(self, pattern: Pattern, factors: list[Any], edge_index: Any) -> Any:
        """For each node, the aggregate over its matches of the product of each variable's factor."""
        node_count = len(factors[0])
        bindings = _enumerate_matches(pattern, edge_index, node_count)
        if self.injective:
            for first, second in itertools.combinations(range(len(factors)), 2):
                bindings = bindings[:, bindings[first] != bindings[second]]
        products = math.prod(
            factor[column] for factor, column in zip(factors, bindings, strict=True)
        )
        return scatter(
            products, bindings[0], dim=0, dim_size=node_count, reduce=self.aggr
        )


def _count_variables(pattern: Pattern) -> int:
    return 1 + max(max(edge) for edge in pattern)


def _sort_for_join(pattern: Pattern) -> list[tuple[int, int]]:
    """Orders the edges so that each shares a variable with the root or an earlier edge.

    An edge between two bound variables only filters, so it is placed as early as possible.
    """
    remaining = [(source, target) for source, target in pattern]
    ordered = []
    bound_variables = {0}
    while remaining and (
        adjacent := [edge for edge in remaining if bound_variables & set(edge)]
    ):
        ordered.append(min(adjacent, key=lambda edge: len(set(edge) - bound_variables)))
        remaining.remove(ordered[-1])
        bound_variables.update(ordered[-1])
    if (
        remaining
        or len(bound_variables) < 2
        or bound_variables != set(range(len(bound_variables)))
    ):
        raise ValueError(
            f"a pattern must connect the variables 0, 1, ... with no gap; found {pattern}"
        )
    return ordered


def _enumerate_matches(pattern: Pattern, edge_index: Any, node_count: int) -> Any:
    """Returns the homomorphisms from `pattern`, with one row per variable and one column per match."""
    bindings = {0: torch.arange(node_count, device=edge_index.device)}
    for source, target in pattern:
        bound, other, row = (
            (source, target, 0) if source in bindings else (target, source, 1)
        )
        # Encodes each edge as one integer, sorted by the endpoint of the bound variable.
        edge_keys = torch.unique(edge_index[row] * node_count + edge_index[1 - row])
        if other in bindings:
            mask = torch.isin(bindings[bound] * node_count + bindings[other], edge_keys)
            bindings = {variable: column[mask] for variable, column in bindings.items()}
            continue
        start = torch.searchsorted(edge_keys, bindings[bound] * node_count)
        counts = (
            torch.searchsorted(edge_keys, (bindings[bound] + 1) * node_count) - start
        )
        parent = torch.repeat_interleave(counts)
        offset = (
            torch.arange(len(parent), device=parent.device)
            - (counts.cumsum(0) - counts)[parent]
        )
        bindings = {variable: column[parent] for variable, column in bindings.items()}
        bindings[other] = edge_keys[start[parent] + offset] % node_count
    return torch.stack([bindings[variable] for variable in range(len(bindings))])
