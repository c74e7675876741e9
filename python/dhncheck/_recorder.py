"""Recording the inputs of saturating activations, whose outputs can hide a wrong input."""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

_SATURATING = {"sigmoid", "tanh", "softmax", "log_softmax", "hardtanh", "relu6"}


class ActivationRecorder(TorchFunctionMode):  # type: ignore[misc,unused-ignore]
    """A context that appends `(name, convert(input))` to `calls` for each saturating activation.

    Tracing and the reference run both use it, so their calls correspond by index.
    """

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        super().__init__()
        self.calls: list[tuple[str, Any]] = []
        self._convert = convert

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "").strip("_")
        if name in _SATURATING or _is_two_sided_clamp(name, args, kwargs):
            self.calls.append(
                (name, self._convert(args[0] if args else kwargs["input"]))
            )
        return function(*args, **kwargs)


def _is_two_sided_clamp(name: str, args: Any, kwargs: Any) -> bool:
    # PyTorch Geometric calls `clamp(min=1)` in message passing, which tracing does not run.
    limits = [*args[1:], kwargs.get("min"), kwargs.get("max")]
    return name in ("clamp", "clip") and sum(limit is not None for limit in limits) == 2
