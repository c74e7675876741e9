"""Conversion between databases and PyTorch Geometric graphs."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData

from ._database import Database
from ._errors import DhncheckError
from ._layout import EdgeSet, Layout, NodeSet


def build_graph(
    layout: Layout,
    build_x: Callable[[NodeSet], Any],
    build_edge_index: Callable[[EdgeSet], Any],
) -> Any:
    """Builds a graph from the tensors that `build_x` and `build_edge_index` return.

    Every edge type is present, since `HeteroConv` skips a missing one.
    """
    data = HeteroData() if layout.heterogeneous else Data()
    for name, nodes in layout.nodes.items():
        get_storage(data, name).x = build_x(nodes)
    for name, edges in layout.edges.items():
        get_storage(data, name).edge_index = build_edge_index(edges)
    return data


def get_storage(data: Any, name: Any) -> Any:
    """Returns the object that holds the tensors of the node type or edge type `name`."""
    return data if name is None else data[name]


def to_pyg(layout: Layout, database: Database, dtype: Any = None) -> Any:
    def build_x(nodes: NodeSet) -> Any:
        values = database.members(nodes.entity)
        blocks = [
            _build_feature_block(layout, database, name, values, dtype)
            for name in nodes.inputs
        ]
        return (
            torch.cat(blocks, dim=1)
            if blocks
            else torch.ones(len(values), 1, dtype=dtype)
        )

    def build_edge_index(edges: EdgeSet) -> Any:
        sources, targets = (
            {value: index for index, value in enumerate(database.members(nodes.entity))}
            for nodes in (edges.source, edges.target)
        )
        rows = [
            row[::-1] if edges.reversed else row
            for row in database.facts.get(edges.relation.name, [])
        ]
        if edges.relation.symmetric:
            rows += [row[::-1] for row in rows]
        pairs = [
            (sources[source], targets[target]) for source, target in dict.fromkeys(rows)
        ]
        return torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).t().contiguous()

    return build_graph(layout, build_x, build_edge_index)


def _build_feature_block(
    layout: Layout, database: Database, name: str, values: list[str], dtype: Any
) -> Any:
    width = layout.get_input_width(name)
    rows_by_value = database.features.get(name) or {
        row[0]: [1.0] for row in database.facts.get(name, [])
    }
    rows = [rows_by_value.get(value, [0.0] * width) for value in values]
    return torch.tensor(rows, dtype=dtype or torch.get_default_dtype()).reshape(
        -1, width
    )


def from_pyg(layout: Layout, data: Any) -> Database:
    _check_types(layout, data)
    database = Database([])
    node_names: dict[NodeSet, list[str]] = {}
    for name, nodes in layout.nodes.items():
        x = get_storage(data, name).x
        node_names[nodes] = [
            f"{nodes.entity or 'node'}:{index}" for index in range(len(x))
        ]
        database.domain += node_names[nodes]
        entities = [nodes.entity] if nodes.entity else layout.schema.entities
        if len(entities) == 1:
            database.facts[entities[0]] = [(value,) for value in node_names[nodes]]
        _read_node_inputs(
            layout,
            database,
            nodes,
            node_names[nodes],
            x,
            "`x`" if name is None else f"`x` of {name}",
        )
    for feature in layout.schema.features.values():
        # A feature that is not in `x` defaults to the midpoint of its range. Nodes outside its entity get no
        # row.
        rows_from_x = database.features.get(feature.name, {})
        database.features[feature.name] = {
            value: rows_from_x.get(
                value, [(feature.low + feature.high) / 2] * feature.width
            )
            for value in database.members(feature.entity)
        }
    for name, edges in layout.edges.items():
        if name is None or name in data.edge_types:
            description = "`edge_index`" if name is None else f"`edge_index` of {name}"
            storage = get_storage(data, name)
            if "edge_index" not in storage and ("adj_t" in storage or "adj" in storage):
                raise DhncheckError(
                    f"the data has a sparse matrix in place of {description}"
                )
            rows = _read_edges(edges, node_names, storage.edge_index, description)
            if set(database.facts.setdefault(edges.relation.name, rows)) != set(rows):
                raise DhncheckError(
                    f"{description} disagrees with another edge type for `{edges.relation.name}`"
                )
    return database


def _check_types(layout: Layout, data: Any) -> None:
    expected_type = HeteroData if layout.heterogeneous else Data
    if not isinstance(data, expected_type):
        raise DhncheckError(
            f"the encoding is for {expected_type.__name__}, but this is {type(data).__name__}"
        )
    if layout.heterogeneous:
        for name in [*data.node_types, *data.edge_types]:
            if name not in layout.nodes and name not in layout.edges:
                raise DhncheckError(
                    f"the data has the type {name!r}, which the encoding lacks"
                )
    for name in layout.nodes:
        if (name is not None and name not in data.node_types) or "x" not in get_storage(
            data, name
        ):
            raise DhncheckError(
                "the data has no `x`" + ("" if name is None else f" for {name}")
            )


def _read_node_inputs(
    layout: Layout,
    database: Database,
    nodes: NodeSet,
    values: list[str],
    x: Any,
    description: str,
) -> None:
    widths = [layout.get_input_width(name) for name in nodes.inputs]
    if x.dim() != 2 or x.size(1) != max(sum(widths), 1):
        columns = ", ".join(nodes.inputs) or "one column of ones"
        raise DhncheckError(
            f"{description} has shape {list(x.shape)}, but the encoding has {columns}"
        )
    if not widths:
        if not (x == 1).all():
            raise DhncheckError(
                f"{description} must be all ones, as the encoding gives it no columns"
            )
        return
    for name, block in zip(
        nodes.inputs, x.detach().cpu().split(widths, dim=1), strict=True
    ):
        if feature := layout.schema.features.get(name):
            # A value at a bound of the range, such as 0.1, may lie just outside it after rounding to float32.
            clamped = block.double().clamp(feature.low, feature.high)
            numbers = torch.where(
                clamped.to(block.dtype) == block, clamped, block.double()
            )
            database.features.setdefault(name, {}).update(
                zip(values, numbers.tolist(), strict=True)
            )
        elif ((block == 0) | (block == 1)).all():
            rows = [
                (value,)
                for value, bit in zip(values, block.flatten().tolist(), strict=True)
                if bit
            ]
            database.facts.setdefault(name, []).extend(rows)
        else:
            raise DhncheckError(
                f"{description} has a number other than 0 and 1 for `{name}`; declare that as a `feature`"
            )


def _read_edges(
    edges: EdgeSet,
    node_names: dict[NodeSet, list[str]],
    edge_index: Any,
    description: str,
) -> list[tuple[str, ...]]:
    sources, targets = node_names[edges.source], node_names[edges.target]
    pairs = Counter(map(tuple, [] if edge_index is None else edge_index.t().tolist()))
    for (source, target), count in pairs.items():
        edge = f"{description} has the edge {source} -> {target}"
        if not (0 <= source < len(sources) and 0 <= target < len(targets)):
            raise DhncheckError(f"{edge}, but no such node")
        if count > 1:
            raise DhncheckError(
                f"{edge} {count} times, but a database has no repeated facts; use `coalesce`"
            )
        if edges.relation.symmetric and (target, source) not in pairs:
            raise DhncheckError(
                f"{edge} in one direction only, but `{edges.relation.name}` is symmetric"
            )
    return [
        (sources[source], targets[target])[:: -1 if edges.reversed else 1]
        for source, target in pairs
    ]
