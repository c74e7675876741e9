"""Temporary `.dhn` files that expose the logits of a model, for comparison with PyTorch's."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from ._schema import Schema
from ._tracing import Trace
from ._tracing.decision import Classifier
from ._tracing.expression import Operand, StoredTensor, combine_parts
from ._tracing.write import render_classifier

#: The input of a wider activation gets one probe, a random weighted sum, instead of one per column.
_MAX_SEPARATE_COLUMNS = 4
#: `eval` fails on a tie between irrational numbers, so this is a value that no logit is likely to equal.
_THRESHOLD = 1.2345678e-7


@dataclass(frozen=True)
class Probe:
    """A file whose `classifier.score` is `input @ weights`, for the input of one activation."""

    file: Path
    classifier: Classifier
    #: The index of the activation in `Trace.activations`.
    call_index: int
    weights: Any


def write_probes(trace: Trace, schema: Schema, directory: Path) -> Iterator[Probe]:
    """Writes probes for each saturating activation that the output depends on."""
    used = set(trace.output.collect_subexpressions())
    for call_index, (_, logits) in enumerate(trace.activations):
        if logits is None or logits not in used:
            continue
        for index, weights in enumerate(_choose_weights(logits.width)):
            layer = StoredTensor(None, weights.unsqueeze(0))
            score = combine_parts("linear", [layer, "(", Operand(logits), ")"], width=1)
            classifier = Classifier(score, _THRESHOLD)
            file = directory / f"{call_index}-{index}.dhn"
            weights_file = file.with_suffix(".safetensors")
            text, tensors = render_classifier(
                classifier,
                trace.state,
                schema,
                schema.path,
                weights_file.name,
            )
            file.write_text(text, encoding="utf-8")
            weights_file.write_bytes(save(tensors))
            yield Probe(file, classifier, call_index, weights)


def _choose_weights(width: int) -> Any:
    if width <= _MAX_SEPARATE_COLUMNS:
        return torch.eye(width, dtype=torch.float64)
    generator = torch.Generator().manual_seed(0)
    return 1 + torch.rand(1, width, dtype=torch.float64, generator=generator)
