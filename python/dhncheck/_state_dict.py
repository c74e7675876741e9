"""The correspondence between the tensors of an exported file and the `state_dict` of the model.

A tensor is stored under its key. Each exception is recorded in a `# state_dict:` comment of the `.dhn`
file, which `dhncheck train` preserves.
"""

import hashlib
import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from ._errors import DhncheckError

_COMMENT_PREFIX = "# state_dict: "
_DIGEST_LENGTH = 12


def get_named_tensors(model: Any, *, remove_duplicate: bool = False) -> dict[str, Any]:
    """Returns the parameters and buffers of `model` by key, including non-persistent buffers."""
    if not isinstance(model, torch.nn.Module):
        raise DhncheckError(
            f"expected a `torch.nn.Module`, but this is a {type(model).__name__}"
        )
    tensors = dict(model.named_parameters(remove_duplicate=remove_duplicate))
    tensors.update(model.named_buffers(remove_duplicate=remove_duplicate))
    for key, tensor in tensors.items():
        if torch.nn.parameter.is_lazy(tensor):
            raise DhncheckError(
                f"`{key}` has no weights yet; run the model once, or load its `state_dict`"
            )
    return tensors


def compute_digest(tensor: Any) -> str:
    """Hashes the entries of `tensor` in float32, the type in which `dhncheck train` stores them."""
    entries = tensor.detach().cpu().to_dense().float().numpy().tobytes()
    return hashlib.sha256(entries).hexdigest()[:_DIGEST_LENGTH]


@dataclass(frozen=True)
class View:
    """A transpose, slice or reshape of a contiguous tensor, as the arguments of `torch.as_strided`."""

    base_shape: tuple[int, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def is_in_bounds(self) -> bool:
        dimensions = zip(self.shape, self.strides, strict=True)
        last_index = self.offset + sum(
            (size - 1) * stride for size, stride in dimensions
        )
        return 0 <= self.offset <= last_index < math.prod(self.base_shape)

    def compute_indices(self) -> Any:
        """Returns the index in the flattened base of each entry of the flattened view."""
        indices = torch.arange(math.prod(self.base_shape))
        return indices.as_strided(self.shape, self.strides, self.offset).flatten()


@dataclass(frozen=True)
class TensorSource:
    """The parameter or buffer `key`, or a view of it."""

    key: str
    view: View | None = None

    def compute_indices(self, base: Any) -> Any:
        """Returns the index in the flattened `base` of each stored entry."""
        return self.view.compute_indices() if self.view else torch.arange(base.numel())


@dataclass
class StateMapping:
    """The contents of the `# state_dict:` comments of a file."""

    #: The source of each tensor that is not simply stored under its key; `None` for a computed constant.
    sources: dict[str, TensorSource | None] = field(default_factory=dict)
    #: The digest of each tensor that a constant was computed from, by key.
    digests: dict[str, str] = field(default_factory=dict)

    def get_source(self, name: str) -> TensorSource | None:
        return self.sources.get(name, TensorSource(name))

    def format_comments(self) -> list[str]:
        records: list[dict[str, Any]] = []
        for name, source in self.sources.items():
            view = asdict(source.view) if source and source.view else {}
            records.append({"tensor": name, "key": source and source.key, **view})
        records += [
            {"key": key, "digest": digest} for key, digest in self.digests.items()
        ]
        return [_COMMENT_PREFIX + json.dumps(record) for record in records]

    @staticmethod
    def parse_comments(text: str, path: str) -> "StateMapping":
        mapping = StateMapping()
        for line_number, line in enumerate(text.split("\n"), start=1):
            if line.startswith(_COMMENT_PREFIX):
                try:
                    mapping._add_record(json.loads(line.removeprefix(_COMMENT_PREFIX)))
                except (ValueError, LookupError, TypeError) as cause:
                    raise DhncheckError(
                        f"{path}:{line_number}: invalid `state_dict` comment: {cause}"
                    ) from cause
        return mapping

    def _add_record(self, record: dict[str, Any]) -> None:
        key, view = record["key"], None
        if "digest" in record:
            self.digests[str(key)] = record["digest"]
            return
        if "strides" in record:
            base_shape, shape, strides = (
                tuple(map(int, record[name]))
                for name in ("base_shape", "shape", "strides")
            )
            view = View(base_shape, shape, strides, int(record["offset"]))
            if min((*shape, *strides), default=0) < 0 or not view.is_in_bounds():
                raise ValueError("the view is outside `base_shape`")
        source = None if key is None else TensorSource(str(key), view)
        self.sources[record["tensor"]] = source
