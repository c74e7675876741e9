"""Small models, made of some layers and a function that uses them."""

from collections.abc import Callable
from typing import Any

import torch


class Model(torch.nn.Module):  # type: ignore[misc,unused-ignore]
    """`run(model, x, edge_index, batch)`, with the layers as attributes of the model."""

    def __init__(self, run: Callable[..., Any], **layers: Any) -> None:
        super().__init__()
        self.run = run
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x: Any, edge_index: Any, batch: Any = None) -> Any:
        return self.run(self, x, edge_index, batch)


def build_conv_model(conv: Any) -> Any:
    """Returns a model that applies `conv`, which maps 3 columns to 4, then a ReLU and a linear layer."""
    return Model(
        lambda m, x, edges, _: m.out(m.conv(x, edges).relu()),
        conv=conv,
        out=torch.nn.Linear(4, 1),
    )


def build_function_model(function: Callable[[Any], Any]) -> Any:
    """Returns a model that applies `function`, which maps 4 columns to 4, between two linear layers."""
    layers = {
        "first": torch.nn.Linear(3, 4),
        "middle": function,
        "out": torch.nn.Linear(4, 1),
    }
    return Model(lambda m, x, *_: m.out(m.middle(m.first(x))), **layers)


def perturb_weights(model: Any) -> Any:
    """Adds noise to every float tensor. At its initial value, an omitted bias or statistic would have no effect."""
    with torch.no_grad():
        for tensor in model.state_dict().values():
            if tensor.is_floating_point():
                tensor.add_(0.3 * torch.rand_like(tensor))
    return model
