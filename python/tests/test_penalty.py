"""The differentiable penalty, and its example in `docs/python.md`."""

import re
from pathlib import Path
from typing import Any

import pytest
import torch
import torch_geometric.nn as G
from models import Model, build_conv_model
from torch.nn import Buffer, Linear, Parameter

import dhncheck
from dhncheck.nn import PropertyPenalty

MANUAL = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_example_of_the_manual_proves_a_false_policy() -> None:
    section = MANUAL.read_text().split("## A penalty for your own training loop")[1]
    blocks = re.findall(r"```\w*\n(.*?)```", section, flags=re.DOTALL)
    for text in blocks[:2]:
        Path(text.split()[1]).write_text(text)
    variables: dict[str, Any] = {}
    exec(blocks[2], variables)  # noqa: S102
    model, x, edge_index, y = (
        variables[name] for name in ("model", "x", "edge_index", "y")
    )
    assert ((model(x, edge_index) > 0) == y).float().mean() > 0.9


def test_the_margins_of_a_linear_model_have_exact_gradients() -> None:
    model = Model(
        lambda m, x, *_: (x * m.scale) @ m.w + m.bias,
        scale=Buffer(torch.tensor([1.0, 2.0, 4.0])),
        w=Parameter(torch.tensor([[1.0], [0.5], [-0.25]])),
        bias=Parameter(torch.tensor(0.0)),
    )
    exported = dhncheck.export(model, "graph.dhn")
    Path("p.dhn").write_text('import "graph.dhn" accept(x) = P(x)')
    Path("dhncheck.toml").write_text(
        'schema = "graph.dhn"\n[[check]]\nname = "none"\nempty = "model.dhn"\n'
        '[[check]]\nname = "all-p"\nsubsumes = ["model.dhn", "p.dhn"]\n'
    )
    penalty = PropertyPenalty(model, exported, "dhncheck.toml")
    assert penalty.check_names == ["none", "all-p"]
    model.bias.data.fill_(0.5)
    margins = penalty.compute_margins()
    # The score is at most 3.5, and at least -0.5 where `P` holds.
    assert margins.tolist() == pytest.approx([-3.5, -0.5], abs=1e-3)
    (margins[0] + 10 * margins[1]).backward()
    assert model.w.grad.flatten().tolist() == pytest.approx([9, -22, 44], abs=1e-3)
    assert model.bias.grad.item() == pytest.approx(9, abs=1e-3)
    assert penalty().item() < penalty().item(), "the multipliers of false checks grow"


def test_bad_input_raises() -> None:
    model = build_conv_model(G.GINConv(Linear(3, 4), train_eps=True))
    exported = dhncheck.export(model, "graph.dhn")
    with pytest.raises(dhncheck.DhncheckError, match="nonempty model.dhn"):
        PropertyPenalty(model, exported, [dhncheck.Check("nonempty", exported)])
    penalty = PropertyPenalty(
        model, exported, [dhncheck.Check("empty", exported, max_degree=2)]
    )
    model.out.bias.data.fill_(float("nan"))
    with pytest.raises(dhncheck.DhncheckError, match="out.bias"):
        penalty()
    model.conv.eps.data.fill_(1)
    with pytest.raises(dhncheck.DhncheckError, match="computed from `conv.eps`"):
        penalty()
