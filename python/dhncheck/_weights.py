"""Loading the weights of a `.dhn` file into the PyTorch model that it was exported from."""

import os
from typing import Any

from ._errors import DhncheckError
from ._files import File


def load_weights(model: Any, path: File) -> None:
    """Copies the weights of the `.dhn` file `path` into `model`, in place.

    The file is one that `export` wrote, or that `dhncheck train` wrote from it. Tensors that the file does
    not use keep their values. If any tensor does not match, `DhncheckError` names it and `model` is unchanged.
    """
    import torch

    from ._linked_model import LinkedModel

    linked = LinkedModel(model, path)
    # The new value of each tensor, flattened, by its `id`, since tied tensors have several keys.
    updates: dict[int, tuple[Any, Any]] = {}
    for link in linked.links.values():
        if link.target is None:
            continue
        entries = link.entries.to(link.target.dtype)
        if not torch.equal(entries.double(), link.entries):
            raise DhncheckError(
                f"`{link.key}` has type {link.target.dtype}, which cannot represent its entries in "
                f"{os.fspath(path)} exactly; convert the model with `float()` or `double()`"
            )
        if id(link.target) not in updates:
            updates[id(link.target)] = (
                link.target,
                link.target.detach().cpu().flatten().clone(),
            )
        updates[id(link.target)][1][link.indices] = entries
    with torch.no_grad():
        for target, entries in updates.values():
            target.copy_(entries.reshape(target.shape))
