"""Symbolic implementations of torch's linear maps, arithmetic, activations and norms.

Each takes the supported parameters of the torch function of the same name.
"""

from collections.abc import Callable
from typing import Any

import torch

from .._errors import Unsupported
from .expression import (
    Operand,
    StoredTensor,
    build_binary,
    build_call,
    build_constant,
    combine_parts,
    negate_vector,
)
from .tensors import (
    OPERATIONS,
    TRACE_NODE_COUNT,
    SymbolicTensor,
    to_expression,
    wrap_broadcast,
    wrap_with_shape,
)


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    if (
        isinstance(weight, SymbolicTensor)
        or isinstance(bias, SymbolicTensor)
        or weight.dim() != 2
    ):
        raise Unsupported(
            "a matrix product of two traced tensors, or with an operand that is not a matrix"
        )
    if input.size(-1) != weight.size(1):
        raise Unsupported(
            f"a layer that takes {weight.size(1)} columns, when the encoding gives it {input.size(-1)},"
        )
    result = combine_parts(
        "linear",
        [StoredTensor(bias, weight), "(", Operand(to_expression(input)), ")"],
        width=len(weight),
    )
    return wrap_with_shape(result, (*input.shape[:-1], len(weight)))


def matmul(input: Any, other: Any) -> Any:
    return linear(
        input,
        other if isinstance(other, SymbolicTensor) or other.dim() != 2 else other.t(),
    )


def make_binary_operation(operator: str) -> Callable[..., Any]:
    def operation(input: Any, other: Any) -> Any:
        if operator == "/" and isinstance(other, SymbolicTensor):
            raise Unsupported("division by a traced tensor")
        return wrap_broadcast(
            [input, other],
            build_binary(to_expression(input), operator, to_expression(other)),
        )

    return operation


def apply_function(name: str, input: Any, *constants: Any) -> Any:
    return wrap_broadcast([input], build_call(name, to_expression(input), *constants))


def make_softmax_operation(name: str) -> Callable[..., Any]:
    def operation(
        input: Any, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
    ) -> Any:
        if dim not in (None, -1, input.dim() - 1) or to_expression(input).width == 1:
            raise Unsupported(f"`{name}` over the nodes, or over one column,")
        return apply_function(name, input)

    return operation


def clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    if isinstance(min, torch.Tensor) or isinstance(max, torch.Tensor):
        raise Unsupported("`clamp` between tensors")
    if min is None or max is None:
        return (
            apply_function("min", input, max)
            if min is None
            else apply_function("max", input, min)
        )
    return apply_function("clamp", input, min, max)


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0) -> Any:
    return clamp(input, min_val, max_val)


def gelu(input: Any, approximate: str = "none") -> Any:
    if approximate != "none":
        raise Unsupported(f"`gelu` with `approximate={approximate!r}`")
    return apply_function("gelu", input)


def prelu(input: Any, weight: Any) -> Any:
    negative_part = build_binary(
        to_expression(weight), "*", build_call("min", to_expression(input), 0)
    )
    return wrap_broadcast(
        [input],
        build_binary(build_call("relu", to_expression(input)), "+", negative_part),
    )


def silu(input: Any) -> Any:
    return wrap_broadcast(
        [input],
        build_binary(
            to_expression(input), "*", build_call("sigmoid", to_expression(input))
        ),
    )


def negate(input: Any) -> Any:
    return wrap_broadcast([input], negate_vector(to_expression(input)))


def power(input: Any, exponent: Any) -> Any:
    if isinstance(exponent, torch.Tensor) or exponent != 2:
        raise Unsupported("`pow` with an exponent other than 2")
    return make_binary_operation("*")(input, input)


def dropout(input: Any, p: float = 0.5, training: bool = True) -> Any:
    if training and p > 0:
        raise Unsupported(
            "`dropout` that stays on in eval mode, because the call lacks `training=self.training`,"
        )
    return input


def scale_and_shift(normalised: Any, weight: Any, bias: Any) -> Any:
    scaled = (
        normalised if weight is None else make_binary_operation("*")(normalised, weight)
    )
    return scaled if bias is None else make_binary_operation("+")(scaled, bias)


def layer_norm(
    input: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    if (
        list(normalized_shape) != [to_expression(input).width]
        or input.size(-1) == TRACE_NODE_COUNT
    ):
        raise Unsupported("`layer_norm` over the nodes")
    return scale_and_shift(apply_function("layer_norm", input, eps), weight, bias)


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    if training:
        raise Unsupported(
            "`batch_norm` with the statistics of the batch, as with `track_running_stats=False`,"
        )
    return scale_and_shift(
        apply_function(
            "batch_norm",
            input,
            to_expression(running_mean),
            to_expression(running_var),
            eps,
        ),
        weight,
        bias,
    )


def normalize(
    input: Any, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: None = None
) -> Any:
    if p != 2 or input.dim() != 2 or dim not in (1, -1):
        raise Unsupported("`normalize` other than of each row, with `p=2`,")
    row = to_expression(input)
    squared_norm = build_call(
        "max",
        build_binary(row, "@", row),
        build_binary(build_constant(eps), "*", build_constant(eps)),
    )
    return wrap_broadcast(
        [input], build_binary(row, "*", build_call("rsqrt", squared_norm))
    )


OPERATIONS.update(
    linear=linear,
    matmul=matmul,
    mm=matmul,
    add=make_binary_operation("+"),
    radd=make_binary_operation("+"),
    sub=make_binary_operation("-"),
    rsub=lambda input, other: make_binary_operation("-")(other, input),
    mul=make_binary_operation("*"),
    rmul=make_binary_operation("*"),
    div=make_binary_operation("/"),
    truediv=make_binary_operation("/"),
    true_divide=make_binary_operation("/"),
    neg=negate,
    pow=power,
    square=lambda input: power(input, 2),
    relu=lambda input: apply_function("relu", input),
    abs=lambda input: apply_function("abs", input),
    tanh=lambda input: apply_function("tanh", input),
    leaky_relu=lambda input, negative_slope=0.01: apply_function(
        "leaky_relu", input, negative_slope
    ),
    relu6=lambda input: clamp(input, 0, 6),
    sigmoid=lambda input: apply_function("sigmoid", input),
    softmax=make_softmax_operation("softmax"),
    log_softmax=make_softmax_operation("log_softmax"),
    clamp=clamp,
    clip=clamp,
    hardtanh=hardtanh,
    gelu=gelu,
    prelu=prelu,
    silu=silu,
    dropout=dropout,
    layer_norm=layer_norm,
    batch_norm=batch_norm,
    normalize=normalize,
)
