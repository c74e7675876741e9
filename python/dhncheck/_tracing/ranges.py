"""Interval analysis that tells whether an output is a logit, a probability or neither.

The intervals only select or validate a threshold. They never become part of the exported file.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from .expression import Expression, StoredTensor

_ACTIVATION_BOUNDS = {
    "sigmoid": (0.0, 1.0),
    "softmax": (0.0, 1.0),
    "log_softmax": (-math.inf, 0.0),
    "tanh": (-1.0, 1.0),
}
#: Allows for float32 weights that sum to 1 only approximately.
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Range:
    """An interval that contains the values of one column."""

    low: float = -math.inf
    high: float = math.inf
    #: The operators that limit the column: keys of `_ACTIVATION_BOUNDS`, and `clamp`.
    sources: frozenset[str] = frozenset()

    @property
    def activations(self) -> frozenset[str]:
        return self.sources - {"clamp"}

    @property
    def is_unbounded(self) -> bool:
        return self.low == -math.inf and self.high == math.inf

    @property
    def is_symmetric(self) -> bool:
        return math.isclose(-self.low, self.high, rel_tol=_TOLERANCE)

    @property
    def is_within_unit_interval(self) -> bool:
        return self.low >= -_TOLERANCE and self.high <= 1 + _TOLERANCE

    @property
    def is_probability(self) -> bool:
        has_source = bool(self.sources & {"sigmoid", "softmax"})
        return has_source and self.is_within_unit_interval

    @property
    def is_clamped_probability(self) -> bool:
        return "clamp" in self.sources and self.is_within_unit_interval

    def __str__(self) -> str:
        return f"[{self.low:g}, {self.high:g}]"


def infer_ranges(root: Expression) -> list[Range]:
    """The range of each column of `root`."""
    ranges: dict[Expression, list[Range]] = {}
    for expression in root.collect_subexpressions():
        operands = [ranges[operand] for operand in expression.operands]
        ranges[expression] = _infer_columns(expression, operands)
    return ranges[root]


def _infer_columns(expression: Expression, operands: list[list[Range]]) -> list[Range]:
    if expression.bounds:
        return [Range(low, high) for low, high in expression.bounds]
    match expression.operator, expression.parts[0]:
        case "select_columns", _:
            return [operands[0][column] for column in expression.columns]
        case "concatenate", _:
            return [column for operand in operands for column in operand]
        case "linear", StoredTensor() as layer:
            return _infer_linear(layer, operands[0])
        case None | "@" | "layer_norm" | "batch_norm", _:
            return [Range()] * expression.width
    return [
        _infer_elementwise(
            str(expression.operator),
            [operand[column % len(operand)] for operand in operands],
        )
        for column in range(expression.width)
    ]


def _infer_linear(layer: StoredTensor, inputs: list[Range]) -> list[Range]:
    """A linear layer gives logits, unless it is a non-negative weighted sum without a bias."""
    if layer.vector is not None or (layer.matrix < 0).any():
        return [Range()] * len(layer.matrix)
    return [
        reduce(_add_ranges, map(_multiply_ranges, inputs, map(Range, row, row)))
        for row in layer.matrix.tolist()
    ]


def _infer_elementwise(operator: str, operands: Sequence[Range]) -> Range:
    if operator in _ACTIVATION_BOUNDS:
        return Range(*_ACTIVATION_BOUNDS[operator], frozenset([operator]))
    first, last = operands[0], operands[-1]
    match operator:
        case "+":
            return _add_ranges(first, last)
        case "-":
            return _add_ranges(first, _multiply_ranges(last, Range(-1, -1)))
        case "negate":
            return _multiply_ranges(first, Range(-1, -1))
        case "*":
            return _multiply_ranges(first, last)
        case "/" if last.low != 0:
            return _multiply_ranges(first, Range(1 / last.high, 1 / last.low))
        case "max" | "min":
            return _combine_endpoints(max if operator == "max" else min, first, last)
        case "relu":
            return _combine_endpoints(max, first, Range(0, 0))
        case "abs":
            high = max(-first.low, first.high)
            return Range(max(0, first.low, -first.high), high, first.sources)
        case "clamp":
            upper = Range(last.low, last.high, frozenset(["clamp"]))
            return _combine_endpoints(
                min, _combine_endpoints(max, first, operands[1]), upper
            )
        case "aggregate_mean" | "aggregate_max" | "aggregate_min" | "aggregate_sum":
            body = reduce(_multiply_ranges, operands)
            # An aggregate of no rows is 0.
            scale = math.inf if operator == "aggregate_sum" else 1
            return _multiply_ranges(body, Range(0, scale))
    # The remaining functions, such as `gelu`, preserve non-negativity.
    return Range(0 if first.low >= 0 else -math.inf, math.inf, first.sources)


def _combine_endpoints(
    combine: Callable[[float, float], float], left: Range, right: Range
) -> Range:
    """The range of a function that is non-decreasing in both arguments."""
    return Range(
        combine(left.low, right.low),
        combine(left.high, right.high),
        left.sources | right.sources,
    )


def _add_ranges(left: Range, right: Range) -> Range:
    return _combine_endpoints(lambda first, second: first + second, left, right)


def _multiply_ranges(left: Range, right: Range) -> Range:
    products = [
        first * second if first and second else 0.0
        for first in (left.low, left.high)
        for second in (right.low, right.high)
    ]
    return Range(min(products), max(products), left.sources | right.sources)
