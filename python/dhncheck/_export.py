"""Exporting a PyTorch model as a `.dhn` file with its weights."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._encoding import Encoding
from ._errors import DhncheckError
from ._files import File

#: The number of hexadecimal digits of the hash in the name of a weights file.
_HASH_LENGTH = 12


@dataclass(frozen=True)
class Exported:
    """An exported model. It is path-like, and its `encoding` lets a witness convert to PyTorch Geometric."""

    path: Path
    encoding: Encoding
    #: The safetensors file that `path` names.
    weights_path: Path

    def __fspath__(self) -> str:
        return str(self.path)


def export(
    model: Any,
    schema: File | Encoding,
    path: File = "model.dhn",
    *,
    target: str | None = None,
    positive: int | None = None,
    threshold: float | None = None,
    inclusive: bool = False,
    call: Callable[[Any, Any], Any] | None = None,
    data: Any = None,
    overwrite: bool = False,
) -> Exported:
    """Writes the model, as it is in eval mode, to `path` and to a `.safetensors` file beside it.

    The name of the weights has a hash of their contents, so a later export never changes what a copy
    of `path` computes.

    Logits and decisions are first compared with PyTorch's, on random databases and on `data`. After a
    `Mismatch`, an `Unsupported` layer or any other error, nothing is written. The model is not changed.

    Args:
        model: A `torch.nn.Module`.
        schema: A `.dhn` file of declarations, or an `Encoding` of one.
        path: The path of the `.dhn` file to write.
        target: The node type to classify, if the model returns a dictionary of several.
        positive: The class to accept, if there are several. Of two, the default is 1.
        threshold: A node is accepted if the model's output is above this, in the units of that output. The
            default is 0 for a logit, 0.5 for a probability, and `argmax` for several classes. For
            several columns of logits, it applies to the logit of `positive` minus the largest other logit.
        inclusive: Whether to compare with `>=` instead of `>`.
        call: `call(model, graph)` runs the model, if it takes neither `(x, edge_index)` nor one graph.
        data: A graph, a batch or a sequence of graphs to compare the scores on as well.
        overwrite: Whether to replace `path` if an earlier export wrote it.
    """
    from safetensors.torch import save

    from ._compare import compare_with_pytorch
    from ._readout import Readout
    from ._tracing import trace_model
    from ._tracing.write import HEADER, render_classifier

    encoding = schema if isinstance(schema, Encoding) else Encoding(schema)
    path = Path(path)
    _check_destination(path, HEADER if overwrite else None)
    readout = Readout(call, target, positive, threshold, inclusive)
    trace = trace_model(model, encoding, readout)
    directory = path.parent.resolve()

    def render_model(schema_path: Path | str, weights_name: str) -> tuple[str, Any]:
        classifier = trace.decision.classifier
        return render_classifier(
            classifier,
            trace.state,
            encoding.schema,
            schema_path,
            weights_name,
        )

    weights = save(render_model(encoding.schema.path, "")[1])
    digest = hashlib.sha256(weights).hexdigest()[:_HASH_LENGTH]
    weights_path = path.with_suffix(f".{digest}.safetensors")
    try:
        if weights_path.exists() and weights_path.read_bytes() != weights:
            raise DhncheckError(f"{weights_path} exists, with other contents")
        with tempfile.TemporaryDirectory(
            dir=directory, prefix=".export-"
        ) as temporary_directory:
            staged_model = Path(temporary_directory, path.name)
            staged_weights = Path(temporary_directory, weights_path.name)
            text, _ = render_model(encoding.schema.path, weights_path.name)
            staged_model.write_text(text, encoding="utf-8")
            staged_weights.write_bytes(weights)
            compare_with_pytorch(model, staged_model, encoding, readout, trace, data)
            schema_path = os.path.relpath(encoding.schema.path, directory)
            text, _ = render_model(schema_path, weights_path.name)
            staged_model.write_text(text, encoding="utf-8")
            if not weights_path.exists():
                staged_weights.replace(weights_path)
            staged_model.replace(path)
    except OSError as cause:
        raise DhncheckError(f"cannot write {path}: {cause}") from cause
    return Exported(path, encoding, weights_path)


def _check_destination(path: Path, replaceable_header: str | None) -> None:
    """Only a file that starts with `replaceable_header` is replaced, never a schema or a rule."""
    if path.suffix != ".dhn":
        raise DhncheckError(
            f"the name of the exported file must end in `.dhn`; found {path}"
        )
    if not path.parent.is_dir():
        raise DhncheckError(f"cannot write {path}: its directory does not exist")
    if not os.access(path.parent, os.W_OK):
        raise DhncheckError(f"cannot write {path}: its directory is write-protected")
    if not path.exists():
        return
    if replaceable_header is None:
        raise DhncheckError(
            f"{path} exists; pass `overwrite=True` to replace an earlier export"
        )
    if not (
        path.is_file() and path.read_bytes().startswith(replaceable_header.encode())
    ):
        raise DhncheckError(f"{path} did not come from `export`, so it is not replaced")
    if not path.stat().st_mode & stat.S_IWUSR:
        raise DhncheckError(f"cannot write {path}: it is write-protected")
