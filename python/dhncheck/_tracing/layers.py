"""Tracing of graph layers. Only their message passing is replaced; the rest of their code runs unchanged."""

import itertools
from functools import partial
from typing import Any

import torch_geometric.nn as geometric

from .._encoding import Encoding
from .._errors import Unsupported
from .._layout import EdgeSet
from .._schema import quote_identifier
from ..nn import DHNLayer, Pattern
from .expression import (
    Expression,
    Precedence,
    build_aggregate,
    build_binary,
    build_call,
    concatenate,
)
from .shapes import pool_rows
from .tensors import get_edge_set, to_expression, wrap_as_matrix

_AGGREGATE_NAMES = {
    geometric.aggr.SumAggregation: "sum",
    geometric.aggr.MeanAggregation: "mean",
    geometric.aggr.MaxAggregation: "max",
    geometric.aggr.MinAggregation: "min",
}
#: Layers whose message is the neighbour's unchanged vector. Subclasses are excluded, as they may override
#: that.
_IDENTITY_MESSAGE_LAYERS = (geometric.SAGEConv, geometric.GINConv, geometric.GraphConv)


def patch_module(module: Any, encoding: Encoding) -> None:
    """Patches `module`, of the traced copy, to accept symbolic tensors or to raise `Unsupported` when called."""
    module_type = type(module)
    if module_type in _IDENTITY_MESSAGE_LAYERS:
        module.propagate = partial(_trace_propagate, module)
    elif module_type is geometric.GCNConv:
        module.forward = partial(_trace_gcn, module)
    elif issubclass(module_type, DHNLayer):
        module.aggregate = partial(_trace_pattern, module)
    elif isinstance(module, geometric.aggr.Aggregation):
        module.forward = partial(_trace_pooling, module)
    elif isinstance(module, geometric.MessagePassing):
        module.forward = partial(
            _raise_unsupported, f"the layer `{module_type.__name__}`"
        )
    elif isinstance(module, geometric.LayerNorm) and module.mode != "node":
        module.forward = partial(
            _raise_unsupported,
            f'`LayerNorm` with `mode="{module.mode}"`, rather than `mode="node"`,',
        )
    elif isinstance(module, geometric.HeteroConv):
        # `HeteroConv` skips an edge type that it is not given, so both sides of the comparison would lack it.
        missing_types = [
            name for name, _ in module.convs.items() if name not in encoding.edges
        ]
        if missing_types:
            edge_types = ", ".join(map(str, encoding.edges))
            module.forward = partial(
                _raise_unsupported,
                f"the edge type {missing_types[0]}, which is not among the encoding's ({edge_types}),",
            )


def _raise_unsupported(description: str, *args: Any, **kwargs: Any) -> Any:
    raise Unsupported(description)


def _list_aggregates(aggregation: Any) -> list[str]:
    """Returns the names of the aggregates whose results `aggregation` concatenates."""
    if type(aggregation) is geometric.aggr.MultiAggregation:
        if aggregation.mode != "cat":
            raise Unsupported(f"`MultiAggregation` with `mode={aggregation.mode!r}`")
        return [name for part in aggregation.aggrs for name in _list_aggregates(part)]
    if type(aggregation) not in _AGGREGATE_NAMES:
        raise Unsupported(f"the aggregation `{type(aggregation).__name__}`")
    return [_AGGREGATE_NAMES[type(aggregation)]]


def _trace_pooling(
    aggregation: Any, x: Any, *args: Any, dim: int = -2, **kwargs: Any
) -> Any:
    if dim not in (0, -2) or x.dim() != 2:
        raise Unsupported("an aggregation other than over the nodes")
    return wrap_as_matrix(
        concatenate([pool_rows(name, x) for name in _list_aggregates(aggregation)])
    )


def _format_fact(edge_set: EdgeSet, source: str, target: str) -> str:
    first, second = (target, source) if edge_set.reversed else (source, target)
    return f"{quote_identifier(edge_set.relation.name)}({first}, {second})"


def _has_hooks(conv: Any) -> bool:
    """Whether there is a hook on a step that tracing replaces, and so would not run."""
    steps = [(conv, "_propagate"), (conv, "_message"), (conv, "_aggregate")]
    steps += [(part, "") for part in conv.aggr_module.modules()]
    return any(
        getattr(module, f"{step}_forward{when}_hooks")
        for module, step in steps
        for when in ("_pre", "")
    )


def _get_message_edges(conv: Any, edge_index: Any, edge_weight: Any) -> EdgeSet:
    """Returns the edge set of `edge_index`, oriented so that messages go from source to target."""
    if edge_weight is not None:
        raise Unsupported("`edge_weight`")
    if _has_hooks(conv):
        raise Unsupported("a hook on message passing")
    return (
        get_edge_set(edge_index)
        if conv.flow == "source_to_target"
        else get_edge_set(edge_index).reverse_direction()
    )


def _get_source_expression(edge_set: EdgeSet, x: Any) -> Expression:
    if to_expression(x).nodes != edge_set.source:
        raise Unsupported(
            f"sending along `{edge_set.relation.name}` the rows of a node type that it does not start at"
        )
    return to_expression(x)


def _trace_propagate(
    conv: Any, edge_index: Any, x: Any, size: Any = None, edge_weight: Any = None
) -> Any:
    edge_set = _get_message_edges(conv, edge_index, edge_weight)
    if edge_set.source != edge_set.target and conv.flow != "source_to_target":
        raise Unsupported('`flow="target_to_source"` between two node types')
    # The `propagate` that PyTorch Geometric generates for a layer sends the first of the pair in either flow.
    message = _get_source_expression(edge_set, x[0])
    binder = f"y where {_format_fact(edge_set, 'y', 'x')}"
    return wrap_as_matrix(
        concatenate(
            [
                build_aggregate(name, binder, [(message, "y")], edge_set.target)
                for name in _list_aggregates(conv.aggr_module)
            ]
        )
    )


def _trace_gcn(conv: Any, x: Any, edge_index: Any, edge_weight: Any = None) -> Any:
    # `improved` only sets the weights of added loops, and PyTorch Geometric drops those if there are no others.
    if conv.cached:
        raise Unsupported(
            "`cached=True`, which makes the layer ignore every graph but its first,"
        )
    if _list_aggregates(conv.aggr_module) != ["sum"]:
        raise Unsupported(f"`aggr={conv.aggr!r}`")
    edge_set = _get_message_edges(conv, edge_index, edge_weight)
    if edge_set.source != edge_set.target:
        raise Unsupported("`GCNConv` between two node types")
    message = _get_source_expression(edge_set, conv.lin(x))
    fact = _format_fact(edge_set, "y", "x")
    # Each node has exactly one loop after `add_self_loops`, whether or not it had one before.
    if conv.add_self_loops and not edge_set.relation.irreflexive:
        fact += " and y != x"
    factors = [(message, "y")]
    if conv.normalize:
        count = f"count y {{ {fact} }}" + (" + 1" if conv.add_self_loops else "")
        scale = build_call(
            "rsqrt", Expression([count], 1, edge_set.target, Precedence.SUM)
        )
        scale.label = "scale"
        factors = [(scale, "x"), (scale, "y"), *factors]
    total = build_aggregate("sum", f"y where {fact}", factors, edge_set.target)
    if conv.add_self_loops:
        total = build_binary(
            total, "+", build_binary(build_binary(scale, "*", scale), "*", message)
        )
    return wrap_as_matrix(
        total
        if conv.bias is None
        else build_binary(total, "+", to_expression(conv.bias))
    )


def _trace_pattern(
    layer: DHNLayer, pattern: Pattern, factors: list[Any], edge_index: Any
) -> Any:
    edge_set = get_edge_set(edge_index)
    if edge_set.source != edge_set.target:
        raise Unsupported("`DHNLayer` between two node types")
    variables = ["x", *(f"y{index}" for index in range(1, len(factors)))]
    atoms = [
        _format_fact(edge_set, variables[source], variables[target])
        for source, target in pattern
    ]
    if layer.injective:
        atoms += [
            f"{first} != {second}"
            for first, second in itertools.combinations(variables, 2)
        ]
    binder = f"{', '.join(variables[1:])} where {' and '.join(atoms)}"
    bound_factors = [
        (_get_source_expression(edge_set, factor), variable)
        for factor, variable in zip(factors, variables, strict=True)
    ]
    return wrap_as_matrix(
        build_aggregate(layer.aggr, binder, bound_factors, edge_set.target)
    )
