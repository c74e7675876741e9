"""Relating the constant tensors of a trace to the parameters and buffers of the model."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._state_dict import TensorSource, View, get_named_tensors
from .tensors import SymbolicTensor

#: The methods that return a tensor's entries as Python objects.
_DATA_ACCESSORS = {"item", "tolist", "numpy", "array", "float", "int", "index", "bool"}


class ModelState(TorchFunctionMode):  # type: ignore[misc,unused-ignore]
    """The named tensors of a model. As a context, it records those from which constants are computed."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.tensors = get_named_tensors(model, remove_duplicate=True)
        #: The keys of the tensors that a constant was computed from, as `eps` in `1 + eps`.
        self.folded_keys: set[str] = set()
        self._keys_by_storage: dict[int | None, list[str]] = {}
        for key, tensor in self.tensors.items():
            self._keys_by_storage.setdefault(_get_address(tensor), []).append(key)

    def find_source(self, tensor: Any) -> TensorSource | None:
        """Returns the named tensor that `tensor` is, or is a view of."""
        keys = self._keys_by_storage.get(_get_address(tensor), [])
        for key in keys:
            if self.tensors[key] is tensor:
                return TensorSource(key)
        for key in keys:
            base = self.tensors[key]
            offset = tensor.storage_offset() - base.storage_offset()
            view = View(tuple(base.shape), tuple(tensor.shape), tensor.stride(), offset)
            is_comparable = base.is_contiguous() and base.dtype == tensor.dtype
            if is_comparable and view.is_in_bounds():
                return TensorSource(key, view)
        # This view cannot be inverted, so it is a constant that depends on these tensors.
        self.folded_keys.update(keys)
        return None

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        result_addresses = set(map(_get_address, _iter_constant_tensors(result)))
        name = getattr(function, "__name__", "").strip("_")
        if result_addresses or name in _DATA_ACCESSORS:
            operands = _iter_constant_tensors([args, list(kwargs.values())])
            for address in set(map(_get_address, operands)) - result_addresses:
                self.folded_keys.update(self._keys_by_storage.get(address, []))
        return result


def _get_address(tensor: Any) -> int | None:
    """Returns the address of the storage of a dense `tensor`, which its views share."""
    is_dense = tensor.layout == torch.strided
    return int(tensor.untyped_storage().data_ptr()) if is_dense else None


def _iter_constant_tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _iter_constant_tensors(item)
    elif isinstance(value, torch.Tensor) and not isinstance(value, SymbolicTensor):
        yield value
