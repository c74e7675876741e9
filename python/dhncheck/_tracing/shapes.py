"""Symbolic implementations of torch's concatenation, slicing, reshaping and pooling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .._errors import Unsupported
from .._schema import quote_identifier
from .expression import (
    Expression,
    build_aggregate,
    build_call,
    concatenate,
    reduce_elementwise,
    select_columns,
)
from .tensors import (
    OPERATIONS,
    SymbolicTensor,
    get_edge_set,
    register_view,
    to_expression,
    wrap_as_matrix,
    wrap_broadcast,
    wrap_with_shape,
)


@dataclass(frozen=True)
class Stack:
    """Matrices stacked along a new dimension, which can only be reduced again."""

    items: list[Expression]
    dim: int


class MinMaxResult(NamedTuple):
    """The result of `max` or `min` along a dimension. The indices are not traced."""

    values: Any
    indices: None = None


def pool_rows(name: str, x: Any) -> Expression:
    """Aggregates all rows of `x` with `name`: `sum`, `mean`, `max` or `min`."""
    row = to_expression(x)
    if row.nodes is None:
        return row
    binder = (
        f"y where {quote_identifier(row.nodes.entity)}(y)" if row.nodes.entity else "y"
    )
    return build_aggregate(name, binder, [(row, "y")], None)


def make_reduction(name: str) -> Callable[..., Any]:
    def operation(input: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        if (
            isinstance(input.payload, Stack)
            and dim is not None
            and dim % 3 == input.payload.dim
            and not keepdim
        ):
            return wrap_as_matrix(reduce_elementwise(name, input.payload.items))
        row = to_expression(input)
        if input.dim() != 2 or not isinstance(dim, int):
            raise Unsupported(f"`{name}` other than along one dimension of a matrix")
        columns = [select_columns(row, [column]) for column in range(row.width)]
        result = (
            pool_rows(name, input)
            if dim % 2 == 0
            else reduce_elementwise(name, columns)
        )
        return wrap_with_shape(result, torch.zeros(input.shape).sum(dim, keepdim).shape)

    return operation


def make_min_max_operation(name: str) -> Callable[..., Any]:
    def operation(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
        if isinstance(dim, torch.Tensor):
            return wrap_broadcast(
                [input, dim], build_call(name, to_expression(input), to_expression(dim))
            )
        return MinMaxResult(make_reduction(name)(input, dim, keepdim))

    return operation


def cat(tensors: Sequence[Any], dim: int = 0) -> Any:
    joined = concatenate([to_expression(tensor) for tensor in tensors])
    if dim not in (-1, tensors[0].dim() - 1) or (
        joined.nodes and tensors[0].dim() == 1
    ):
        raise Unsupported("`cat` along the nodes")
    return wrap_with_shape(joined, (*tensors[0].shape[:-1], joined.width))


def stack(tensors: Sequence[Any], dim: int = 0) -> Any:
    if any(tensor.dim() != 2 for tensor in tensors):
        raise Unsupported("`stack` of anything but matrices")
    shape = list(tensors[0].shape)
    shape.insert(dim % 3, len(tensors))
    return SymbolicTensor.create(
        Stack([to_expression(tensor) for tensor in tensors], dim % 3), *shape
    )


def getitem(input: Any, index: Any) -> Any:
    is_pair = (
        isinstance(index, tuple)
        and len(index) == 2
        and not any(isinstance(i, torch.Tensor) for i in index)
    )
    if (
        not is_pair
        or index[0] not in (slice(None), ...)
        or index[1] is None
        or input.dim() != 2
    ):
        raise Unsupported("indexing other than `x[:, columns]`")
    row = to_expression(input)
    columns = torch.arange(row.width)[index[1]]
    if columns.numel() == 0:
        raise Unsupported("an empty slice")
    selected = select_columns(row, columns.flatten().tolist())
    return register_view(input, wrap_with_shape(selected, (len(input), *columns.shape)))


def make_reshape_operation(name: str) -> Callable[..., Any]:
    def operation(input: Any, *args: Any, **kwargs: Any) -> Any:
        row = to_expression(input)
        shape = getattr(torch.zeros(input.shape), name)(*args, **kwargs).shape
        return register_view(input, wrap_with_shape(row, shape))

    return operation


def flip(input: Any, dims: Any) -> Any:
    if dims not in (0, [0], (0,)):
        raise Unsupported("`flip` other than `edge_index.flip(0)`")
    return SymbolicTensor.create(get_edge_set(input).reverse_direction(), *input.shape)


def convert_dtype(input: Any, *args: Any, **kwargs: Any) -> Any:
    for argument in [*args, *kwargs.values()]:
        if isinstance(argument, torch.dtype) and argument not in (
            input.dtype,
            torch.float64,
        ):
            raise Unsupported(f"conversion to `{argument}`")
    return input


OPERATIONS.update(
    {
        name: make_reshape_operation(name)
        for name in ("view", "reshape", "squeeze", "unsqueeze", "flatten")
    }
)
OPERATIONS.update(
    dict.fromkeys(
        ("to", "float", "double", "cpu", "contiguous", "detach"), convert_dtype
    )
)
OPERATIONS.update(
    sum=make_reduction("sum"),
    mean=make_reduction("mean"),
    amax=make_reduction("max"),
    amin=make_reduction("min"),
    max=make_min_max_operation("max"),
    maximum=make_min_max_operation("max"),
    min=make_min_max_operation("min"),
    minimum=make_min_max_operation("min"),
    cat=cat,
    concat=cat,
    stack=stack,
    getitem=getitem,
    flip=flip,
    new_zeros=lambda input, *size, **options: torch.zeros(*size, **options),
    clone=lambda input: SymbolicTensor.create(input.payload, *input.shape),
)
