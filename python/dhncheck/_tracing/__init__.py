"""Symbolic tracing: runs a copy of a model on symbolic tensors to extract its expression graph."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo import OptimizedModule

from .._convert import build_graph
from .._encoding import Encoding
from .._errors import DhncheckError, Unsupported
from .._layout import NodeSet
from .._readout import Readout
from .._recorder import ActivationRecorder
from .._schema import quote_identifier
from .._state_dict import get_named_tensors
from . import arithmetic, shapes  # noqa: F401  Importing them populates `OPERATIONS`.
from .decision import Decision, build_decision
from .expression import Expression
from .layers import patch_module
from .state import ModelState
from .tensors import (
    TORCHSCRIPT_HINT,
    TRACE_NODE_COUNT,
    SymbolicTensor,
    to_expression,
    wrap_as_matrix,
)


@dataclass(frozen=True)
class Trace:
    """The result of tracing a model."""

    output: Expression
    decision: Decision
    #: The name and input of each call that `ActivationRecorder` saw. The input is `None` for a constant.
    activations: list[tuple[str, Expression | None]]
    state: ModelState

    @property
    def uses_pooling(self) -> bool:
        return any(
            expression.label == "pooled"
            for expression in self.output.collect_subexpressions()
        )


def trace_model(model: Any, encoding: Encoding, readout: Readout) -> Trace:
    # This refuses an object that is not a module, and lazy tensors, which cannot be copied.
    get_named_tensors(model)
    _reject_compiled_modules(model)
    model = copy.deepcopy(model).cpu().eval()
    state = ModelState(model)
    module_stack: list[str] = []
    for name, module in model.named_modules():
        patch_module(module, encoding)
        if name:
            module.forward = _track_module(
                module.forward, f"`{name}` ({type(module).__name__})", module_stack
            )
    # With no `batch`, PyTorch Geometric pools by reducing over the rows, which can be traced.
    graph = build_graph(
        encoding,
        lambda nodes: wrap_as_matrix(_build_input_expression(encoding, nodes)),
        lambda edges: SymbolicTensor.create(edges, 2, TRACE_NODE_COUNT),
    )
    recorder = ActivationRecorder(
        lambda tensor: (
            to_expression(tensor) if isinstance(tensor, SymbolicTensor) else None
        )
    )
    try:
        with torch.no_grad(), state, recorder:
            output = readout.run_model(model, graph)
        if not isinstance(output, SymbolicTensor):
            raise Unsupported("an output that does not depend on `x`", TORCHSCRIPT_HINT)
        expression = to_expression(output)
    except Unsupported as error:
        location = f" in {module_stack[-1]}" if module_stack else ""
        hint = f"; {error.hint}" if error.hint else ""
        raise Unsupported(f"{error} cannot be exported{location}{hint}") from error
    if (
        readout.target is not None
        and encoding.nodes.get(readout.target, expression.nodes) != expression.nodes
    ):
        raise DhncheckError(
            f"the model's output does not have one row for each node of the target `{readout.target}`"
        )
    return Trace(expression, build_decision(expression, readout), recorder.calls, state)


def _reject_compiled_modules(model: Any) -> None:
    for name, module in model.named_modules():
        if isinstance(module, OptimizedModule):
            raise Unsupported(
                "a module from `torch.compile` cannot be exported; export the module that was passed to it"
            )
        if isinstance(module, torch.jit.ScriptModule):
            subject = (
                f"the TorchScript module `{name}`" if name else "a TorchScript module"
            )
            raise Unsupported(
                f"{subject} cannot be exported, because its operations bypass tracing; export the "
                "original `torch.nn.Module`, after `load_state_dict(scripted.state_dict())` if needed"
            )


def _track_module(
    forward: Callable[..., Any], name: str, module_stack: list[str]
) -> Callable[..., Any]:
    """Wraps `forward` to push `name` on `module_stack` during the call. It stays there if the call raises."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        module_stack.append(name)
        output = forward(*args, **kwargs)
        module_stack.pop()
        return output

    return wrapper


def _build_input_expression(encoding: Encoding, nodes: NodeSet) -> Expression:
    text = ", ".join(f"{quote_identifier(name)}(x)" for name in nodes.inputs) or "1"
    bounds: list[tuple[float, float]] = []
    for name in nodes.inputs:
        feature = encoding.schema.features.get(name)
        interval = (feature.low, feature.high) if feature else (0.0, 1.0)
        bounds += [interval] * encoding.get_input_width(name)
    bounds = bounds or [(1.0, 1.0)]
    return Expression([f"[{text}]"], len(bounds), nodes, label="input", bounds=bounds)
