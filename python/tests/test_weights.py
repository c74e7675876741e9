"""Buffers in exports, and the round trip of weights through `dhncheck train` and `load_weights`."""

import copy
import csv
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
import torch_geometric.nn as G
from models import Model, build_conv_model, perturb_weights
from torch.nn import Buffer, Linear, Parameter

import dhncheck

NODES = [f"n{index}" for index in range(12)]
DATABASE = dhncheck.Database(
    NODES,
    {"E": list(zip(NODES, NODES[1:] + NODES[:1])), "P": [(n,) for n in NODES[::3]]},
    {"f": {n: [index / 16, 0.5 - index % 4 / 4] for index, n in enumerate(NODES)}},
)


def run_command(arguments: str) -> str:
    command = [os.environ["DHNCHECK"], *arguments.split()]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def export_and_train(model: Any) -> None:
    """Writes `model.dhn` and `trained.dhn`."""
    dhncheck.export(model, "graph.dhn")
    Path("data.facts").write_text(str(DATABASE))
    rows = [f"{node},{index % 2},train\n" for index, node in enumerate(NODES)]
    Path("labels.csv").write_text("".join(["value,label,split\n", *rows]))
    run_command(
        "train model.dhn data.facts --labels labels.csv --epochs 5 -o trained.dhn"
    )


def list_changed_keys(first: Any, second: Any) -> set[str]:
    first_state, second_state = first.state_dict(), second.state_dict()
    return {
        key
        for key in first_state
        if not torch.equal(first_state[key], second_state[key])
    }


def build_standardised_model() -> Any:
    model = Model(
        lambda m, x, edges, _: m.out(
            m.norm(m.conv((x - m.mu) * m.scale + m.shift, edges)).tanh()
        ),
        mu=Buffer(torch.rand(1, 3)),
        scale=Buffer(torch.tensor([1, 2, 3])),
        shift=Parameter(torch.rand(3), requires_grad=False),
        conv=G.SAGEConv(3, 4),
        norm=torch.nn.BatchNorm1d(4, affine=False),
        out=Linear(4, 1),
    )
    model.conv.lin_r.requires_grad_(False)
    model.out.bias.requires_grad_(False)
    return model


def build_renamed_model() -> Any:
    """`score` is reserved, `P` is a relation, and `score_` is the name that `score` is exported under."""
    return Model(
        lambda m, x, *_: m.score(m.score_(x).tanh()) * m.P,
        score_=Linear(3, 4),
        score=Linear(4, 1),
        P=Parameter(torch.tensor(0.5)),
    )


def build_view_model() -> Any:
    return Model(
        lambda m, x, *_: (
            ((x @ m.w + m.rows[1]).abs() * m.rows[0] + x @ m.w) @ m.head[:, 1:2]
        ),
        w=Parameter(torch.rand(3, 4)),
        rows=Parameter(torch.rand(2, 4)),
        head=Parameter(torch.rand(4, 3)),
    )


def build_tied_model() -> Any:
    model = Model(
        lambda m, x, *_: m.out(m.second(m.first(x).tanh())),
        first=Linear(3, 3, bias=False),
        second=Linear(3, 3),
        out=Linear(3, 1),
    )
    model.second.weight = model.first.weight
    return model


def build_folded_model() -> Any:
    """`w` is stored twice, and `gain` both by itself and in a constant, so neither can be trained."""
    return Model(
        lambda m, x, *_: m.out((x @ m.w).tanh() @ m.w.t() * m.gain + m.gain.sum()),
        w=Parameter(torch.rand(3, 4)),
        gain=Parameter(torch.rand(3)),
        out=Linear(3, 1),
    )


def build_gin_model() -> Any:
    return build_conv_model(G.GINConv(Linear(3, 4), train_eps=True)).double()


@pytest.mark.parametrize(
    ("build_model", "trained_keys"),
    [
        (build_standardised_model, "conv.lin_l.weight conv.lin_l.bias out.weight"),
        (build_renamed_model, "score.weight score.bias score_.weight score_.bias P"),
        (build_view_model, "w rows head"),
        (
            build_tied_model,
            "first.weight second.weight second.bias out.weight out.bias",
        ),
        (build_folded_model, "out.weight out.bias"),
        (build_gin_model, "conv.nn.weight conv.nn.bias out.weight out.bias"),
    ],
)
def test_trained_weights_reproduce_the_scores_of_eval(
    build_model: Callable[[], Any], trained_keys: str
) -> None:
    model = perturb_weights(build_model()).eval()
    original = copy.deepcopy(model)
    export_and_train(model)
    dhncheck.load_weights(model, "trained.dhn")
    assert list_changed_keys(model, original) == set(trained_keys.split())
    rows = csv.DictReader(run_command("eval trained.dhn data.facts").splitlines())
    expected = {row["value"]: float(row["score"]) for row in rows}
    graph = dhncheck.Encoding("graph.dhn").to_pyg(DATABASE)
    x = graph.x.to(next(model.parameters()).dtype)
    actual = model(x, graph.edge_index).flatten().tolist()
    assert dict(zip(NODES, actual)) == pytest.approx(expected, abs=1e-5)
    dhncheck.load_weights(model, "model.dhn")
    assert not list_changed_keys(model, original)


def test_a_mismatch_is_refused_by_name_and_changes_nothing() -> None:
    model = build_gin_model().float()
    export_and_train(model)
    changes: list[tuple[Callable[[Any], Any], str]] = [
        (lambda m: delattr(m, "out"), "needs the tensor `out.weight`"),
        (lambda m: setattr(m, "out", Linear(1, 4)), r"`out.weight` has shape \[4, 1\]"),
        (lambda m: m.out.half(), "`out.weight` has type torch.float16"),
        (lambda m: m.conv.eps.data.fill_(1), "computed from `conv.eps`"),
    ]
    for change_model, message in changes:
        other = copy.deepcopy(model)
        change_model(other)
        original = copy.deepcopy(other)
        with pytest.raises(dhncheck.DhncheckError, match=message):
            dhncheck.load_weights(other, "trained.dhn")
        assert not list_changed_keys(other, original)


def test_a_file_without_valid_weights_or_comments_is_refused() -> None:
    model = build_view_model()
    text = dhncheck.export(model, "graph.dhn").path.read_text()
    for bad_text, message in [
        (text.replace("\nweights", "\n# weights"), "bad.dhn has no weights"),
        (
            text.replace('"offset": 4', '"offset": 5'),
            r"bad.dhn:\d+: invalid `state_dict`",
        ),
    ]:
        Path("bad.dhn").write_text(bad_text)
        with pytest.raises(dhncheck.DhncheckError, match=message):
            dhncheck.load_weights(model, "bad.dhn")
