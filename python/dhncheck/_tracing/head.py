"""The head of a model: a final activation, followed by slices, affine maps and clamps.

A head is monotonic, so a threshold on its output is equivalent to a threshold on its logit.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import torch

from .._errors import DhncheckError, Unsupported
from .expression import Expression, build_binary, select_columns
from .ranges import Range

#: Within this distance of a limit of an activation, float32 rounding decides a comparison.
_SATURATION_MARGIN = Fraction(1, 10**6)
#: Approximately the smallest normal float32, below which a probability underflows.
_MIN_PROBABILITY = 1e-37


@dataclass(frozen=True)
class Step:
    """The function `clamp(scale * value + offset, low, high)`. `scale` is not 0."""

    scale: Fraction = Fraction(1)
    offset: Fraction = Fraction(0)
    low: Fraction | float = -math.inf
    high: Fraction | float = math.inf


@dataclass(frozen=True)
class Head:
    """One output column as a function of `logit`."""

    logit: Expression
    #: `sigmoid`, `tanh` or `logsigmoid`, as named in `torch.nn.functional`.
    activation: str
    #: The operations after the activation, last one first.
    steps: list[Step]

    @property
    def is_increasing(self) -> bool:
        return math.prod(step.scale for step in self.steps) > 0

    def compute_output(self, logits: Any) -> Any:
        values = getattr(torch.nn.functional, self.activation)(logits)
        for step in reversed(self.steps):
            values = float(step.scale) * values + float(step.offset)
            values = values.clamp(float(step.low), float(step.high))
        return values

    def invert_threshold(self, threshold: float, *, inclusive: bool) -> float:
        """The logit at which the output crosses `threshold`."""
        value = _to_fraction(threshold)
        is_increasing = True
        for step in self.steps:
            # A clamp is constant beyond each limit, so only one limit is a valid threshold.
            invalid_limit = step.high if is_increasing != inclusive else step.low
            if not step.low <= value <= step.high or value == invalid_limit:
                raise self._build_range_error(threshold)
            value = (value - step.offset) / step.scale
            is_increasing ^= step.scale < 0
        if self.activation == "logsigmoid":
            if value > -_SATURATION_MARGIN:
                raise self._build_range_error(threshold)
            return float(value) - math.log(-math.expm1(value))
        is_tanh = self.activation == "tanh"
        probability = (value + 1) / 2 if is_tanh else value
        # Adding an offset rounds a small probability away.
        has_offset = is_tanh or any(step.offset for step in self.steps)
        minimum = _SATURATION_MARGIN if has_offset else _MIN_PROBABILITY
        if not minimum <= probability <= 1 - _SATURATION_MARGIN:
            raise self._build_range_error(threshold)
        return math.log(probability / (1 - probability)) / (2 if is_tanh else 1)

    def _build_range_error(self, threshold: float) -> DhncheckError:
        limits = torch.tensor([-math.inf, math.inf], dtype=torch.float64)
        output_range = Range(*sorted(self.compute_output(limits).tolist()))
        return build_range_error(threshold, output_range)


def build_range_error(threshold: float, output_range: Range) -> DhncheckError:
    return DhncheckError(
        f"`threshold={threshold}` applies to the model's output, whose range is {output_range}, so the "
        "decision would be constant or depend on saturation; pass a `threshold` further inside that "
        "range, or return the logit from the model or from `call`"
    )


def find_head(expression: Expression, column: int) -> Head | None:
    """The head that computes `column` of `expression`, or `None` if it is computed otherwise."""
    steps: list[Step] = []
    while True:
        operator, operands = expression.operator, expression.operands
        if operator in ("sigmoid", "tanh"):
            return Head(select_columns(operands[0], [column]), operator, steps)
        if operator in ("softmax", "log_softmax"):
            activation = "sigmoid" if operator == "softmax" else "logsigmoid"
            return Head(_build_softmax_logit(expression, column), activation, steps)
        if operator == "select_columns":
            expression, column = operands[0], expression.columns[column]
        elif operator == "concatenate":
            expression, column = [
                (operand, index)
                for operand in operands
                for index in range(operand.width)
            ][column]
        else:
            constants = [_get_constant(operand, column) for operand in operands]
            if constants.count(None) != 1:
                return None
            step = _match_step(operator, constants)
            if step is None:
                return None
            steps.append(step)
            expression = operands[constants.index(None)]
            column %= expression.width


def _build_softmax_logit(softmax: Expression, column: int) -> Expression:
    """The logit whose sigmoid is `column` of a two-class softmax."""
    if softmax.width != 2:
        raise Unsupported(
            f"a threshold on one of the {softmax.width} columns of `{softmax.operator}` cannot be exported, "
            "because it is not equivalent to a threshold on a logit; return all columns and pass `positive` without "
            "`threshold` for `argmax`, or return the logits for a `threshold` on the margin of `positive`"
        )
    logits = softmax.operands[0]
    return build_binary(
        select_columns(logits, [column]), "-", select_columns(logits, [1 - column])
    )


def _get_constant(operand: Expression, column: int) -> Fraction | None:
    if not operand.bounds:
        return None
    low, high = operand.bounds[column % operand.width]
    return _to_fraction(low) if low == high and math.isfinite(low) else None


def _match_step(operator: str | None, constants: list[Fraction | None]) -> Step | None:
    """The step for an operator whose one variable operand is `None` in `constants`."""
    match operator, *constants:
        case ("+", None, Fraction() as value) | ("+", Fraction() as value, None):
            return Step(offset=value)
        case "-", None, Fraction() as value:
            return Step(offset=-value)
        case "-", Fraction() as value, None:
            return Step(scale=Fraction(-1), offset=value)
        case "negate", None:
            return Step(scale=Fraction(-1))
        case ("*", None, Fraction() as value) | ("*", Fraction() as value, None):
            return Step(scale=value) if value else None
        case "/", None, Fraction() as value:
            return Step(scale=1 / value) if value else None
        case "relu", None:
            return Step(low=0)
        case ("max", None, Fraction() as value) | ("max", Fraction() as value, None):
            return Step(low=value)
        case ("min", None, Fraction() as value) | ("min", Fraction() as value, None):
            return Step(high=value)
        case "clamp", None, Fraction() as low, Fraction() as high:
            return Step(low=low, high=high)
    return None


def _to_fraction(value: float) -> Fraction:
    """Returns the shortest decimal of `value`, which is how the exported file writes a number."""
    return Fraction(repr(float(value)))
