"""An export accepts exactly the nodes that PyTorch accepts, or `export` raises."""

# mypy: ignore-errors

import itertools
import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from models import Model
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import global_add_pool

from dhncheck import (
    DhncheckError,
    Encoding,
    Mismatch,
    Unsupported,
    _tracing,
    export,
    scores,
    subsumes,
)
from dhncheck._questions import evaluate_model

#: Every combination of these is a node, so the inputs include exact ties.
LOGITS = torch.tensor(list(itertools.product([-3.0, -0.5, 0, 0.25, 1, 4], repeat=3)))


def export_function(function, limit=4, **options):
    Path("logits.dhn").write_text(
        f"relation E(a, b)\nfeature h[3](id) in [-{limit}, {limit}]\n"
    )
    layer = nn.Linear(3, 3)
    layer.weight.data, layer.bias.data = torch.eye(3), torch.zeros(3)
    model = Model(lambda m, x, *_: function(m.layer(x)), layer=layer)
    return export(model, "logits.dhn", **options)


def assert_decisions(exported, expected):
    graph = Data(LOGITS, torch.zeros(2, 0, dtype=torch.long))
    database = Encoding("logits.dhn").from_pyg(graph)
    predictions = evaluate_model(exported, database)
    actual = [predictions[value].accepted for value in database.domain]
    assert actual == expected.flatten().tolist()


#: The function, its default threshold (`None` if it has none), and another threshold.
OUTPUTS = {
    "logit": (lambda h: h[:, 1], 0, 0.25),
    "sigmoid": (lambda h: h[:, 1:2].sigmoid(), 0.5, 0.7),
    "sigmoid, slice": (lambda h: h.sigmoid()[:, 1], 0.5, 0.3),
    "in-place sigmoid": (lambda h: h.sigmoid_()[:, 1:][:, :1].squeeze(1), 0.5, 0.3),
    "complement": (lambda h: 1 - h.sigmoid()[:, 1], 0.5, 0.7),
    "clamp": (lambda h: h[:, 1].sigmoid().clamp(1e-7, 1 - 1e-7), 0.5, 0.9),
    "centred": (lambda h: 2 * h[:, 1].sigmoid() - 1, 0, 0.3),
    "percentage": (lambda h: 100 * h[:, 1].sigmoid(), None, 70),
    "product": (lambda h: h[:, 0].sigmoid() * (h[:, 1] + 1.5).sigmoid(), 0.5, 0.3),
    "mean": (lambda h: (h + 0.3).sigmoid().mean(dim=1), 0.5, 0.7),
    "sum": (lambda h: (h + 0.3).sigmoid().sum(dim=1), None, 1.7),
    "gate": (lambda h: h[:, 0] * h[:, 1].sigmoid(), 0, 0.3),
    "tanh": (lambda h: h.tanh()[:, 2], 0, -0.5),
    "rescaled tanh": (lambda h: (h[:, 2].tanh() + 1) / 2, None, 0.7),
    "hard sigmoid": (lambda h: F.relu6(h[:, 0] + 3) / 6, None, 0.5),
    "softmax": (lambda h: h[:, :2].softmax(1)[:, 0], 0.5, 0.8),
    "log_softmax": (lambda h: h[:, :2].log_softmax(1)[:, 1], math.log(0.5), -2),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_default_threshold(name):
    function, default, _ = OUTPUTS[name]
    if default is None:
        with pytest.raises(DhncheckError, match="pass the `threshold`"):
            export_function(function)
    else:
        assert_decisions(export_function(function), function(LOGITS.double()) > default)


@pytest.mark.parametrize("name", OUTPUTS)
def test_threshold_applies_to_the_output(name):
    function, _, threshold = OUTPUTS[name]
    exported = export_function(function, threshold=threshold)
    assert_decisions(exported, function(LOGITS.double()) > threshold)


@pytest.mark.parametrize("name", ["logit", "sigmoid", "complement", "softmax"])
def test_inclusive_threshold(name):
    function, default, _ = OUTPUTS[name]
    exported = export_function(function, inclusive=True)
    assert_decisions(exported, function(LOGITS.double()) >= default)


@pytest.mark.parametrize(
    ("activation", "threshold"),
    [
        (nn.Softmax(1), 0.7),
        (nn.LogSoftmax(1), -2),
        (nn.Sigmoid(), 0.7),
        (nn.Tanh(), 0),
        (nn.Hardtanh(0, 1), 0.5),
    ],
)
def test_threshold_on_one_of_two_columns(activation, threshold):
    exported = export_function(lambda h: activation(h[:, :2]), threshold=threshold)
    assert_decisions(exported, activation(LOGITS[:, :2])[:, 1] > threshold)


@pytest.mark.parametrize("activation", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
@pytest.mark.parametrize(
    ("width", "positive"), [(2, 0), (2, 1), (3, 0), (3, 1), (3, 2)]
)
def test_ties_follow_argmax(activation, width, positive):
    exported = export_function(
        lambda h: activation(h[:, :width].relu()), positive=positive
    )
    assert_decisions(exported, LOGITS[:, :width].relu().argmax(1) == positive)


def test_verifier_follows_argmax_for_a_middle_class():
    exported = export_function(lambda h: h, positive=1)
    Path("rule.dhn").write_text('import "logits.dhn"\naccept(x) = argmax(h(x)) == 1\n')
    assert subsumes("rule.dhn", exported, exact=True, timeout=60)
    assert subsumes(exported, "rule.dhn", exact=True, timeout=60)


def test_score_of_a_saturated_output_is_the_logit():
    exported = export_function(lambda h: h.sigmoid()[:, 1], limit=1e6)
    graph = Data(torch.tensor([[0, -5e5, 0]]), torch.zeros(2, 0, dtype=torch.long))
    assert list(scores(exported, exported.encoding.from_pyg(graph)).values()) == [-5e5]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (OUTPUTS["sigmoid"][0], {"threshold": 0}, r"range is \[0, 1\]"),
        (OUTPUTS["sigmoid"][0], {"threshold": 1 - 1e-9}, "saturation"),
        (OUTPUTS["mean"][0], {"threshold": 0}, r"range is \[0, 1\]"),
        (OUTPUTS["tanh"][0], {"threshold": -1}, r"range is \[-1, 1\]"),
        (OUTPUTS["log_softmax"][0], {"threshold": 0.5}, r"range is \[-inf, 0\]"),
        (lambda h: h[:, 0].sigmoid().clamp(max=0.7), {"threshold": 0.7}, "constant"),
        (lambda h: h.softmax(1), {"positive": 1, "threshold": 0.5}, "3 columns"),
        (lambda h: h.softmax(1)[:, 1], {}, "3 columns"),
        (lambda h: h.sigmoid(), {"positive": 1}, "tie when they saturate"),
        (lambda h: h.tanh(), {"positive": 1}, "tie when they saturate"),
        (lambda h: global_add_pool(h.sigmoid(), None)[:, 0], {}, "no default"),
        (lambda h: h[:, 0].sigmoid() >= 0.5, {}, "`inclusive=True`"),
        (lambda h: h.argmax(1), {}, "`positive`"),
    ],
)
def test_ambiguous_decision_is_refused(function, options, message):
    with pytest.raises(DhncheckError, match=message):
        export_function(function, **options)
    assert not Path("model.dhn").exists()


@pytest.mark.parametrize(
    "activation",
    [
        lambda h: h.sigmoid()[:, 0],
        lambda h: h.sigmoid().mean(dim=1),
        lambda h: h.tanh()[:, 0],
        lambda h: h.clamp(-1, 1)[:, 0],
        lambda h: (h * torch.tensor([0.0, 1, 0])).softmax(1)[:, :],
        lambda h: h.tanh() @ torch.tensor([[1.0], [-1], [2]]).to(h.dtype),
    ],
)
def test_saturation_does_not_hide_a_mismatch(activation):
    positive = 0 if activation(LOGITS).numel() > len(LOGITS) else None
    with pytest.raises(Mismatch, match="as the input of"):
        export_function(lambda h: activation(1000 + h / len(h)), positive=positive)


def test_tie_caused_by_saturation_is_a_mismatch():
    with pytest.raises(Mismatch, match="saturates"):
        export_function(lambda h: (h[:, 0] + 25).sigmoid() - (h[:, 1] + 25).sigmoid())


def test_self_check_detects_a_wrong_tie_rule(monkeypatch):
    build_decision = _tracing.build_decision

    def build_strict_decision(*arguments):
        decision = build_decision(*arguments)
        classifier = replace(decision.classifier, inclusive=False)
        return replace(decision, classifier=classifier)

    monkeypatch.setattr(_tracing, "build_decision", build_strict_decision)
    with pytest.raises(Mismatch, match="as the decision"):
        export_function(lambda h: h.relu(), positive=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_is_refused():
    layer = nn.Linear(3, 1)
    for scripted in (torch.jit.script(layer), torch.jit.trace(layer, LOGITS)):
        for model in (scripted, nn.Sequential(scripted, nn.Sigmoid())):
            with pytest.raises(Unsupported, match="TorchScript"):
                export(model, "graph.dhn", call=lambda m, graph: m(graph.x))
    function = torch.jit.trace(lambda h: h.sigmoid(), LOGITS)
    with pytest.raises(Unsupported, match="TorchScript"):
        export_function(lambda h: function(h)[:, 0])


def test_compiled_module_is_refused():
    model = torch.compile(nn.Linear(3, 1), backend="eager")
    with pytest.raises(Unsupported, match="torch.compile"):
        export(model, "graph.dhn", call=lambda m, graph: m(graph.x))
