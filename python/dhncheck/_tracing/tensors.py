"""Symbolic tensors, which hold expressions. Torch operations on them dispatch to `OPERATIONS`."""

from collections.abc import Callable
from typing import Any

import torch

from .._errors import Unsupported
from .._layout import EdgeSet
from .expression import Expression, StoredTensor, build_constant

#: The number of nodes during tracing, chosen so that it is unlikely to equal a layer's width.
TRACE_NODE_COUNT = 1009

#: The symbolic implementation of each torch function or method, by its name without outer underscores.
OPERATIONS: dict[str, Callable[..., Any]] = {}

#: The tensor attributes and methods that do not read the tensor's data.
_METADATA_ACCESSORS = {
    "dim",
    "size",
    "shape",
    "ndim",
    "dtype",
    "device",
    "len",
    "numel",
    "is_floating_point",
    "layout",
}
_METADATA_ACCESSORS |= {"is_sparse", "is_cuda", "requires_grad", "is_nested", "hash"}
_IN_PLACE_OPERATORS = {"__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__"}

#: A TorchScript function bypasses tracing, so its result appears to be a constant.
TORCHSCRIPT_HINT = (
    "if a TorchScript function computes it, call the Python function instead"
)
_HINTS = {
    "argmax": "for a final `argmax`, return its input and pass `positive`",
    **dict.fromkeys(
        ("gt", "ge", "lt", "le", "round"),
        "for a final comparison, return its input and pass `threshold`, with `inclusive=True` for `>=`",
    ),
}


# The linters run without torch, so its classes have the type `Any`.
class SymbolicTensor(torch.Tensor):  # type: ignore[misc,unused-ignore]
    """A tensor with a shape and a symbolic `payload`, but no data."""

    #: An `Expression`, `EdgeSet` or `Stack`; `None` after an in-place change through another view.
    payload: Any
    #: The tensors that share its memory, including itself.
    views: list["SymbolicTensor"]

    @classmethod
    def create(cls, payload: Any, *shape: int) -> Any:
        dtype = torch.long if isinstance(payload, EdgeSet) else torch.float32
        symbol = torch.zeros((), dtype=dtype).expand(shape).as_subclass(cls)
        symbol.payload, symbol.views = payload, [symbol]
        return symbol

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        full_name = (
            function.__self__.__name__
            if function.__name__ == "__get__"
            else function.__name__
        )
        name = (
            full_name[3:-2]
            if full_name in _IN_PLACE_OPERATORS
            else full_name.strip("_")
        )
        in_place = (
            kwargs.pop("inplace", False)
            or full_name in _IN_PLACE_OPERATORS
            or full_name == f"{name}_"
        )
        with torch._C.DisableTorchFunctionSubclass():
            if name in _METADATA_ACCESSORS:
                return function(*args, **kwargs)
            if name == "repr":
                return f"<traced tensor of shape {list(args[0].shape)}>"
            if name not in OPERATIONS:
                raise Unsupported(f"the operation `{name}`", _HINTS.get(name, ""))
            try:
                result = OPERATIONS[name](*args, **kwargs)
            except TypeError as cause:
                raise Unsupported(f"`{name}` with these arguments") from cause
        if in_place and not isinstance(args[0], SymbolicTensor):
            raise Unsupported(f"`{full_name}` on a tensor that does not come from `x`")
        if in_place and result is not args[0]:
            for view in args[0].views:
                view.payload = result.payload if view is args[0] else None
        return args[0] if in_place else result


def wrap_as_matrix(expression: Expression) -> Any:
    """Returns a symbolic matrix whose rows are `expression`."""
    return SymbolicTensor.create(
        expression, TRACE_NODE_COUNT if expression.nodes else 1, expression.width
    )


def wrap_broadcast(tensors: list[Any], expression: Expression) -> Any:
    """Wraps the result `expression` of an elementwise operation in the broadcast shape of `tensors`."""
    shapes = [tensor.shape for tensor in tensors if isinstance(tensor, torch.Tensor)]
    return wrap_with_shape(expression, torch.broadcast_shapes(*shapes))


def wrap_with_shape(expression: Expression, shape: Any) -> Any:
    """Wraps `expression` in `shape`: a matrix, or a flattened one if it has one row or one column."""
    height, width = TRACE_NODE_COUNT if expression.nodes else 1, expression.width
    allowed_shapes: list[tuple[int, ...]] = [(height, width)]
    allowed_shapes += [(height * width,)] if 1 in (height, width) else []
    allowed_shapes += [()] if height == width == 1 else []
    if tuple(shape) not in allowed_shapes:
        raise Unsupported("a shape that is not one row for each node")
    return SymbolicTensor.create(expression, *shape)


def register_view(base: Any, view: Any) -> Any:
    """Records that `view` shares the memory of `base`, and returns `view`."""
    view.views = base.views
    view.views.append(view)
    return view


def to_expression(operand: Any) -> Expression:
    """The expression of a traced tensor, a number, or a constant that is the same for each node."""
    if isinstance(operand, SymbolicTensor):
        if operand.payload is None:
            raise Unsupported("a tensor that was changed in place through a view")
        if not isinstance(operand.payload, Expression):
            raise Unsupported("arithmetic on `edge_index` or on a `stack`")
        return operand.payload
    if not isinstance(operand, torch.Tensor):
        return build_constant(operand)
    if operand.dim() > 0 and (
        operand.numel() != operand.size(-1) or operand.numel() == TRACE_NODE_COUNT
    ):
        raise Unsupported(
            "a constant with a row for each node, such as an embedding",
            TORCHSCRIPT_HINT,
        )
    # `ModelState` must not take this read for the computation of a constant.
    with torch._C.DisableTorchFunction():
        bounds = [(value, value) for value in operand.double().flatten().tolist()]
    return Expression([StoredTensor(operand)], operand.numel(), None, bounds=bounds)


def get_edge_set(edge_index: Any) -> EdgeSet:
    if not isinstance(edge_index, SymbolicTensor) or not isinstance(
        edge_index.payload, EdgeSet
    ):
        raise Unsupported("edges that are not an `edge_index` of the graph")
    return edge_index.payload
