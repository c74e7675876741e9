"""Matching the tensors of a `.dhn` file with those of a PyTorch model."""

import math
import os
from dataclasses import dataclass
from typing import Any

import torch

from . import _native
from ._errors import DhncheckError
from ._files import File
from ._state_dict import StateMapping, TensorSource, compute_digest, get_named_tensors


@dataclass(frozen=True)
class TensorLink:
    """A tensor of the file, and the entries of the model that it corresponds to."""

    #: The stored entries, flattened, in float64.
    entries: Any
    #: The key and the parameter or buffer; `None` for a computed constant.
    key: str | None = None
    target: Any = None
    #: The index in the flattened `target` of each of `entries`.
    indices: Any = None

    def gather_entries(self) -> Any:
        """Returns the model's current entries in the layout of the file, differentiably."""
        if self.target is None:
            return self.entries
        return self.target.flatten().cpu()[self.indices]


class LinkedModel:
    """The links of the file `path`, by tensor name. A mismatch with `model` raises `DhncheckError`."""

    def __init__(self, model: Any, path: File) -> None:
        self._path = os.fspath(path)
        self._tensors = get_named_tensors(model)
        text, parameters = _native.read_parameters(path)
        mapping = StateMapping.parse_comments(text, self._path)
        self.links = {
            name: self._link_tensor(mapping.get_source(name), shape, entries)
            for name, shape, entries in parameters
        }
        self._digests = mapping.digests
        self.check_folded_tensors()

    def check_folded_tensors(self) -> None:
        """Raises `DhncheckError` if a tensor that a constant of the file was computed from has changed."""
        for key, digest in self._digests.items():
            if compute_digest(self._get_tensor(key)) != digest:
                raise DhncheckError(
                    f"{self._path} has a constant that was computed from `{key}`, whose value in the "
                    "model differs from that at the export; restore it, or export again"
                )

    def _get_tensor(self, key: str) -> Any:
        if key not in self._tensors:
            raise DhncheckError(
                f"{self._path} needs the tensor `{key}`, but the model has no parameter or buffer with that key"
            )
        return self._tensors[key]

    def _link_tensor(
        self, source: TensorSource | None, shape: list[int], data: bytearray
    ) -> TensorLink:
        entries = torch.frombuffer(data, dtype=torch.float64)
        if source is None:
            return TensorLink(entries)
        target = self._get_tensor(source.key)
        actual_shape = list(target.shape)
        if source.view is not None:
            expected_shape = list(source.view.base_shape)
            is_match = actual_shape == expected_shape and math.prod(
                source.view.shape
            ) == len(entries)
        else:
            # A scalar or a single row is stored as a vector.
            expected_shape = shape
            is_row = [target.numel()] == shape == (actual_shape[-1:] or [1])
            is_match = is_row or actual_shape == shape
        if not is_match:
            raise DhncheckError(
                f"`{source.key}` has shape {actual_shape} in the model, but {expected_shape} in {self._path}"
            )
        return TensorLink(entries, source.key, target, source.compute_indices(target))
