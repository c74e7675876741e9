"""Running a model on a graph, and selecting the output to classify."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch_geometric.data import HeteroData

from ._errors import DhncheckError

_BATCH_PARAMETERS = ("batch", "batch_dict")


@dataclass(frozen=True)
class Readout:
    """The `export` arguments of the same names."""

    call: Callable[[Any, Any], Any] | None
    target: str | None
    positive: int | None
    threshold: float | None
    inclusive: bool

    def __post_init__(self) -> None:
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise DhncheckError(f"`threshold` must be finite; found {self.threshold}")

    def run_model(self, model: Any, graph: Any) -> Any:
        """Calls `model` on `graph`, and returns the output tensor for `target`."""
        output = (self.call or _call_model)(model, graph)
        if isinstance(output, Mapping):
            name = (
                next(iter(output))
                if self.target is None and len(output) == 1
                else self.target
            )
            if name not in output:
                raise DhncheckError(
                    f"set `target` to the output to classify: {', '.join(map(str, output))}"
                )
            output = output[name]
        if not isinstance(output, torch.Tensor):
            raise DhncheckError(
                f"the model returns a {type(output).__name__}, not a tensor; select its scores with `call`"
            )
        return output

    def get_class_columns(self, width: int) -> tuple[int, list[int]]:
        """Returns the column of the positive class and the other columns, for an output of `width` columns."""
        positive = width - 1 if self.positive is None and width <= 2 else self.positive
        if positive is None or not 0 <= positive < width:
            raise DhncheckError(
                f"`positive` must be the index of one of the output's {width} columns; found {self.positive}"
            )
        return positive, [column for column in range(width) if column != positive]


def _call_model(model: Any, graph: Any) -> Any:
    parameters = inspect.signature(model.forward).parameters
    required = [
        name
        for name, parameter in parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind is not parameter.VAR_KEYWORD
        and name not in _BATCH_PARAMETERS
    ]
    if isinstance(graph, HeteroData):
        x = graph.x_dict
        edge_index = {name: graph[name].edge_index for name in graph.edge_types}
        batch = {name: graph[name].get("batch") for name in graph.node_types}
    else:
        x, edge_index, batch = graph.x, graph.edge_index, graph.batch
    keywords = {name: batch for name in _BATCH_PARAMETERS if name in parameters}
    # A model that was trained with these would otherwise be compared without them.
    for name in {"edge_weight", "edge_attr"} & set(graph.keys()):
        keywords |= {
            keyword: _get_graph_attribute(graph, name)
            for keyword in (name, f"{name}_dict")
            if keyword in parameters
        }
    if len(required) == 1:
        return model(x if required[0] in ("x", "x_dict") else graph, **keywords)
    if len(required) == 2:
        return model(x, edge_index, **keywords)
    raise DhncheckError(
        f"cannot infer the arguments of `forward({', '.join(parameters)})`; pass `call`"
    )


def _get_graph_attribute(graph: Any, name: str) -> Any:
    return graph.collect(name) if isinstance(graph, HeteroData) else graph[name]
