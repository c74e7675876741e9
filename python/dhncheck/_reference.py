"""Running the PyTorch model that an export is compared with."""

import copy
from dataclasses import dataclass
from typing import Any

import torch

from ._convert import get_storage
from ._encoding import Encoding
from ._readout import Readout
from ._recorder import ActivationRecorder


@dataclass(frozen=True)
class ForwardPass:
    """The result of one forward pass."""

    output: Any
    #: The name and input of each saturating activation, in call order.
    activations: list[tuple[str, Any]]
    #: `torch.float64` if both the inputs and the output have that type, otherwise `torch.float32`.
    precision: Any


class ReferenceModel:
    """Copies of a model in eval mode, in float64 and in float32."""

    def __init__(self, model: Any, encoding: Encoding, readout: Readout) -> None:
        self._encoding, self._readout = encoding, readout
        self._models = {
            dtype: copy.deepcopy(model).cpu().eval().to(dtype)
            for dtype in (torch.float64, torch.float32)
        }

    def run_model(self, graph: Any, preferred_dtype: Any) -> ForwardPass:
        """Runs in `preferred_dtype`, or in the other dtype if the model requires that."""
        try:
            return self._run_in_dtype(graph, preferred_dtype)
        except RuntimeError:
            (other_dtype,) = self._models.keys() - {preferred_dtype}
            return self._run_in_dtype(graph, other_dtype)

    def _run_in_dtype(self, graph: Any, dtype: Any) -> ForwardPass:
        graph = graph.clone().cpu()
        for name in self._encoding.nodes:
            nodes = get_storage(graph, name)
            nodes.x = nodes.x.to(dtype)
            nodes.batch = torch.zeros(len(nodes.x), dtype=torch.long)
        # An in-place activation overwrites its input, so the input is copied.
        recorder = ActivationRecorder(lambda tensor: tensor.double().clone())
        with torch.no_grad(), recorder:
            output = self._readout.run_model(self._models[dtype], graph)
        is_float64 = dtype == output.dtype == torch.float64
        precision = torch.float64 if is_float64 else torch.float32
        return ForwardPass(output, recorder.calls, precision)
