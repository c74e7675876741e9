"""A differentiable penalty that trains a PyTorch model until bound propagation proves its properties."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from . import _native
from ._check import Check
from ._files import File
from ._linked_model import LinkedModel


class PropertyPenalty:
    """A loss term that falls as the bounds on `checks` come closer to proving them.

    Args:
        model: The `torch.nn.Module` that is being trained. Each call reads its current weights.
        exported: An export of `model`, which gives the architecture.
        checks: `Check`s that name `exported`, or the path of a manifest of such checks.
    """

    def __init__(
        self, model: Any, exported: File, checks: File | Sequence[Check]
    ) -> None:
        self._linked_model = LinkedModel(model, exported)
        self._bounds = _native.PropertyBounds(
            exported,
            checks
            if isinstance(checks, str | os.PathLike)
            else [check.native for check in checks],
        )
        #: The name of each check, in the order of the margins.
        self.check_names = self._bounds.check_names
        self._schedule = _native.PenaltySchedule(len(self.check_names))
        #: The margin of each check at the last call, or `-inf` before the first.
        self.margins = [-float("inf")] * len(self.check_names)

    def __call__(self) -> Any:
        """Returns the penalty as a scalar tensor, and adapts the multiplier of each check. Call it once per step."""
        margins = self.compute_margins()
        penalty = _Penalty.apply(self._schedule, margins)
        self.margins = margins.tolist()
        for index, margin in enumerate(self.margins):
            self._schedule.update(index, margin)
        return penalty

    def compute_margins(self) -> Any:
        """Returns a differentiable vector with the margin of each check. If it is positive, the check holds in exact arithmetic."""
        self._linked_model.check_folded_tensors()
        links = self._linked_model.links
        weights = [
            links[name].gather_entries().float()
            for name in self._bounds.parameter_names
        ]
        return _Margins.apply(self._bounds, *weights)


# The linters run without torch, so its classes have the type `Any`.
class _Margins(torch.autograd.Function):  # type: ignore[misc,unused-ignore]
    """The margins as a function of the flattened float32 weights."""

    @staticmethod
    def forward(context: Any, bounds: _native.PropertyBounds, *weights: Any) -> Any:
        margins = bounds.compute_margins(
            [tensor.detach().numpy().tobytes() for tensor in weights]
        )
        context.gradients = [gradients for _, gradients in margins]
        return torch.tensor([value for value, _ in margins], dtype=torch.float64)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator,unused-ignore]
    def backward(context: Any, output_gradient: Any) -> tuple[Any, ...]:
        totals: list[Any] = [None] * len(context.needs_input_grad)
        for factor, gradients in zip(
            output_gradient.tolist(), context.gradients, strict=True
        ):
            for index, gradient in enumerate(gradients, start=1):
                if factor != 0 and gradient:
                    term = factor * torch.frombuffer(gradient, dtype=torch.float32)
                    totals[index] = (
                        term if totals[index] is None else totals[index] + term
                    )
        return tuple(totals)


class _Penalty(torch.autograd.Function):  # type: ignore[misc,unused-ignore]
    """The sum of the penalties as a function of the margins, at the schedule's current multipliers."""

    @staticmethod
    def forward(context: Any, schedule: _native.PenaltySchedule, margins: Any) -> Any:
        terms = [
            schedule.compute_penalty(index, margin)
            for index, margin in enumerate(margins.tolist())
        ]
        context.derivatives = margins.new_tensor(
            [derivative for _, derivative in terms]
        )
        return torch.tensor(sum(value for value, _ in terms), dtype=torch.float32)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator,unused-ignore]
    def backward(context: Any, output_gradient: Any) -> tuple[Any, ...]:
        return None, output_gradient * context.derivatives
