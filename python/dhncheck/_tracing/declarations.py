"""The `linear`, `param` and `buffer` items of an exported file, and the tensors that they store."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import torch

from .._errors import DhncheckError
from .._schema import Schema, quote_identifier
from .._state_dict import StateMapping, TensorSource, compute_digest
from .expression import StoredTensor
from .state import ModelState

#: A definition with one of these names would shadow a built-in function, or be shadowed by a variable.
_RESERVED_NAMES = re.compile(
    r"relu|leaky_relu|abs|clamp|sigmoid|tanh|gelu|rsqrt|layer_norm|batch_norm|score|schema|x|y\d*"
)


class Namespace:
    """The names that a file defines or imports."""

    def __init__(self, schema: Schema) -> None:
        self.used_names = {*schema.entities, *schema.relations, *schema.features}

    def reserve_name(self, name: str, suffixes: Iterable[str] = ()) -> str:
        """Reserves and returns `name`, with underscores appended until it is unused, also with each suffix."""
        suffixes = ["", *suffixes]
        while _RESERVED_NAMES.fullmatch(name) or any(
            name + suffix in self.used_names for suffix in suffixes
        ):
            name += "_"
        self.used_names.update(name + suffix for suffix in suffixes)
        return name


class Declarations:
    """Declares each tensor of `parts` once, so that tied weights stay tied in training."""

    def __init__(
        self, parts: list[StoredTensor], state: ModelState, namespace: Namespace
    ) -> None:
        self.lines: list[str] = []
        #: The contents of the weights file.
        self.tensors: dict[str, Any] = {}
        self.mapping = StateMapping()
        self._state, self._namespace = state, namespace
        self._sources = {
            id(tensor): state.find_source(tensor)
            for part in parts
            for tensor in part.list_tensors()
        }
        distinct_parts = {self._identify_part(part): part for part in parts}
        self._use_counts = Counter(
            self._identify_tensor(tensor)
            for part in distinct_parts.values()
            for tensor in part.list_tensors()
        )
        self._frozen_keys = state.folded_keys | self._find_aliased_keys(parts)
        self._tensor_names: dict[Hashable, str] = {}
        self._part_names = {
            identity: self._declare_part(part)
            for identity, part in distinct_parts.items()
        }
        for key in sorted(state.folded_keys):
            self.mapping.digests[key] = compute_digest(state.tensors[key])

    def get_name(self, part: StoredTensor) -> str:
        return self._part_names[self._identify_part(part)]

    def _identify_tensor(self, tensor: Any) -> Hashable:
        return self._sources[id(tensor)] or id(tensor)

    def _identify_part(self, part: StoredTensor) -> Hashable:
        return tuple(
            map(self._identify_tensor, part.list_tensors())
        ), part.matrix is None

    def _find_aliased_keys(self, parts: list[StoredTensor]) -> set[str]:
        """Returns the keys with an entry that is stored twice. Training would make the copies differ."""
        copies = {
            (self._sources[id(tensor)], tensor is part.matrix)
            for part in parts
            for tensor in part.list_tensors()
        }
        indices: dict[str, list[Any]] = {}
        for source, _ in copies:
            if source is not None:
                base = self._state.tensors[source.key]
                indices.setdefault(source.key, []).append(source.compute_indices(base))
        return {
            key
            for key, blocks in indices.items()
            if torch.cat(blocks).bincount().max() > 1
        }

    def _is_trainable(self, tensor: Any) -> bool:
        source = self._sources[id(tensor)]
        if source is None or source.key in self._frozen_keys:
            return False
        base = self._state.tensors[source.key]
        return isinstance(base, torch.nn.Parameter) and bool(base.requires_grad)

    def _get_key(self, tensor: Any, default: str) -> str:
        source = self._sources[id(tensor)]
        return source.key if source else default

    def _declare_part(self, part: StoredTensor) -> str:
        if part.matrix is None:
            return self._declare_tensor(part.vector, is_matrix=False)
        name = self._get_key(part.matrix, "matrix").removesuffix(".weight")
        if all(
            self._is_trainable(tensor)
            and self._use_counts[self._identify_tensor(tensor)] == 1
            for tensor in part.list_tensors()
        ):
            return self._declare_linear(name, part)
        body = f"{self._declare_tensor(part.matrix, is_matrix=True)} @ x"
        if part.vector is not None:
            body += f" + {self._declare_tensor(part.vector, is_matrix=False)}"
        name = quote_identifier(self._namespace.reserve_name(name))
        self.lines.append(f"fn {name}(x) = {body}")
        return name

    def _declare_linear(self, name: str, layer: StoredTensor) -> str:
        name = self._namespace.reserve_name(name, [".weight", ".bias"])
        self._store_tensor(f"{name}.weight", layer.matrix, layer.matrix.shape)
        if layer.vector is not None:
            self._store_tensor(f"{name}.bias", layer.vector, [layer.vector.numel()])
        outputs, inputs = layer.matrix.shape
        bias = " nobias" if layer.vector is None else ""
        self.lines.append(
            f"linear {quote_identifier(name)}({inputs} -> {outputs}){bias}"
        )
        return quote_identifier(name)

    def _declare_tensor(self, tensor: Any, *, is_matrix: bool) -> str:
        identity = (self._identify_tensor(tensor), is_matrix)
        if identity not in self._tensor_names:
            key = self._get_key(tensor, "matrix.weight" if is_matrix else "constant")
            name = self._namespace.reserve_name(key)
            shape = list(tensor.shape) if is_matrix else [tensor.numel()]
            self._store_tensor(name, tensor, shape)
            keyword = "param" if self._is_trainable(tensor) else "buffer"
            self._tensor_names[identity] = quote_identifier(name)
            self.lines.append(f"{keyword} {quote_identifier(name)}{shape}")
        return self._tensor_names[identity]

    def _store_tensor(self, name: str, tensor: Any, shape: Any) -> None:
        if not tensor.isfinite().all():
            raise DhncheckError(f"`{name}` has an entry that is not finite")
        source = self._sources[id(tensor)]
        if source != TensorSource(name):
            self.mapping.sources[name] = source
        tensor = tensor if tensor.is_floating_point() else tensor.double()
        self.tensors[name] = (
            tensor.detach().reshape(shape).clone(memory_format=torch.contiguous_format)
        )
