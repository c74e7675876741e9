"""Supported layers and operations. `export` compares each model with PyTorch, and raises if they differ."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as G
from models import Model, build_conv_model, build_function_model, perturb_weights
from torch import nn
from torch_geometric.data import Batch, Data

from dhncheck import Database, Encoding, export, scores
from dhncheck.nn import DHNLayer

TRIANGLE = [(0, 1), (1, 2), (2, 0)]

CONVS: dict[str, Callable[[], Any]] = {
    "sage": lambda: G.SAGEConv(3, 4),
    "sage options": lambda: G.SAGEConv(
        3, 4, "max", project=True, root_weight=False, bias=False, normalize=True
    ),
    "sage backwards": lambda: G.SAGEConv(3, 4, ["sum", "min"], flow="target_to_source"),
    "sage projected backwards": lambda: G.SAGEConv(
        3, 4, project=True, flow="target_to_source"
    ),
    "gin": lambda: G.GINConv(G.MLP([3, 5, 4], dropout=0.5), train_eps=True),
    "gin sequential": lambda: G.GINConv(
        nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True))
    ),
    "graph": lambda: G.GraphConv(3, 4),
    "gcn": lambda: G.GCNConv(3, 4),
    "gcn backwards": lambda: G.GCNConv(3, 4, flow="target_to_source", bias=False),
    "gcn improved": lambda: G.GCNConv(3, 4, improved=True),
    "gcn without loops": lambda: G.GCNConv(3, 4, add_self_loops=False),
    "gcn unnormalised": lambda: G.GCNConv(3, 4, normalize=False),
    "GraphSAGE": lambda: G.GraphSAGE(3, 4, 2, norm="batch_norm", jk="max"),
    "GIN": lambda: G.GIN(3, 4, 2, jk="cat", dropout=0.2),
    "GCN": lambda: G.GCN(3, 4, 2),
    "Sequential": lambda: G.Sequential(
        "x, edge_index", [(G.SAGEConv(3, 4), "x, edge_index -> x"), nn.Tanh()]
    ),
    "dhn": lambda: DHNLayer(3, 4, [[(1, 0)], TRIANGLE, [(0, 1), (2, 1), (2, 2)]]),
    "dhn mean": lambda: DHNLayer(3, 4, [[(0, 1), (0, 2)]], "mean", injective=True),
    "dhn max": lambda: DHNLayer(3, 4, [TRIANGLE], "max"),
}


def _add_in_place(x: Any) -> Any:
    alias = x
    x += x.relu()
    return alias


FUNCTIONS: dict[str, Callable[[], Any]] = {
    "activations": lambda: nn.Sequential(
        nn.LeakyReLU(0.2), nn.GELU(), nn.SiLU(), nn.PReLU(4), nn.Sigmoid()
    ),
    "clamps": lambda: (
        lambda x: (
            F.relu6(9 * x)
            + F.hardtanh(3 * x)
            + x.clamp(min=0.1)
            - x.clamp(max=-0.1).abs()
        )
    ),
    "norms": lambda: nn.Sequential(
        nn.LayerNorm(4), G.BatchNorm(4), G.LayerNorm(4, mode="node"), nn.Dropout()
    ),
    "arithmetic": lambda: (
        lambda x: 1 - (x - (x / 3 - x)) * -x + x**2 * torch.tensor([1.0, 2, 3, 4]) / -2
    ),
    "columns": lambda: (
        lambda x: torch.cat(
            [x[:, 1:3], x[:, -1].unsqueeze(1), x.mean(1, keepdim=True)], -1
        )
    ),
    "matrix": lambda: (
        lambda x: x.float() @ torch.arange(16.0).reshape(4, 4).to(x.dtype)
    ),
    "in place": lambda: _add_in_place,
    "in place on a view": lambda: lambda x: x.view(-1, 4).relu_(),
}


@pytest.mark.parametrize("name", CONVS)
def test_convolution(name: str) -> None:
    export(perturb_weights(build_conv_model(CONVS[name]())), "graph.dhn")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name: str) -> None:
    export(perturb_weights(build_function_model(FUNCTIONS[name]())), "graph.dhn")


@pytest.mark.parametrize(
    "pool",
    [G.global_add_pool, G.global_mean_pool, G.global_max_pool, G.aggr.MinAggregation()],
)
def test_pooling(pool: Any) -> None:
    model = Model(
        lambda m, x, edges, batch: m.out(m.pool(m.conv(x, edges), batch)).view(-1),
        conv=G.GCNConv(1, 4),
        pool=pool,
        out=nn.Linear(4, 1),
    )
    export(perturb_weights(model), "plain.dhn")


@pytest.mark.parametrize(
    ("width", "last", "positive", "threshold"),
    [
        (1, torch.sigmoid, None, 0.25),
        (2, nn.LogSoftmax(dim=1), None, -0.25),
        (4, nn.Softmax(dim=-1), 2, None),
        (3, nn.Identity(), 0, -0.25),
    ],
)
def test_classes(
    width: int, last: Any, positive: int | None, threshold: float | None
) -> None:
    model = Model(
        lambda m, x, edges, _: m.last(m.conv(x, edges.flip(0))),
        conv=G.SAGEConv(3, width),
        last=last,
    )
    export(model, "graph.dhn", positive=positive, threshold=threshold)


def test_underflowing_softmax_is_exported() -> None:
    model = Model(lambda m, x, *_: (1e5 * m.out(x)).softmax(1), out=nn.Linear(3, 2))
    export(model, "graph.dhn")


@pytest.mark.parametrize("aggr", ["sum", "mean", "max", "cat"])
def test_hetero_conv(aggr: str) -> None:
    convs = {
        ("user", "buys", "item"): G.GraphConv((2, 3), 4),
        ("item", "bought_by", "user"): G.SAGEConv((3, 2), 4),
        ("user", "follows", "user"): G.GCNConv(2, 4),
    }
    model = Model(
        lambda m, x, edges, _: {"user": m.out(m.conv(x, edges)["user"])},
        conv=G.HeteroConv(convs, aggr),
        out=nn.Linear(8 if aggr == "cat" else 4, 1),
    )
    edges = dict(zip(convs, ["Buys", "rev_Buys", "Follows"], strict=True))
    encoding = Encoding(
        "shop.dhn",
        nodes={"user": "User", "item": "Item"},
        x={"user": ["age", "Vip"]},
        edges=edges,
    )
    export(perturb_weights(model), encoding)


class TwoLayerSage(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = G.SAGEConv((-1, -1), 4), G.SAGEConv((-1, -1), 1)

    def forward(self, x: Any, edge_index: Any) -> Any:
        return self.conv2(self.conv1(x, edge_index).relu(), edge_index)


def test_to_hetero() -> None:
    encoding = Encoding("shop.dhn")
    model = G.to_hetero(
        TwoLayerSage(), (list(encoding.nodes), list(encoding.edges)), aggr="mean"
    )
    no_edges = torch.zeros(2, 0, dtype=torch.long)
    model(
        {"User": torch.ones(1, 2), "Item": torch.ones(1, 3)},
        dict.fromkeys(encoding.edges, no_edges),
    )
    export(model, encoding, target="Item")


def test_pooling_of_node_types() -> None:
    def run(model: Any, x: Any, edges: Any, batch: Any) -> Any:
        return model.out(
            torch.cat([G.global_max_pool(x[name], batch[name]) for name in x], dim=1)
        )

    export(Model(run, out=nn.Linear(5, 1)), "shop.dhn")


def test_exported_file_uses_module_and_layer_names() -> None:
    export(build_conv_model(G.SAGEConv(3, 4)), "graph.dhn")
    text = Path("model.dhn").read_text()
    assert "linear conv.lin_r(3 -> 4) nobias\n" in text
    assert (
        "let input(x) = [P(x), f(x)]\nlet gathered1(x) = mean y where E(y, x) { input(y) }\n"
        in text
    )


def test_module_names_may_clash_with_schema_or_keywords() -> None:
    layers = {"f": nn.Linear(3, 3), "relu": nn.Linear(3, 3), "linear": nn.Linear(3, 1)}
    export(
        Model(lambda m, x, *_: m.linear(m.relu(m.f(m.f(x))).relu()), **layers),
        "graph.dhn",
    )


class DataArgumentModel(nn.Module):  # type: ignore[misc,unused-ignore]
    """As in the tutorials of PyTorch Geometric."""

    def __init__(self) -> None:
        super().__init__()
        self.conv, self.out = G.GCNConv(3, 4), nn.Linear(4, 2)

    def forward(self, data: Any, **unused: Any) -> Any:
        x = F.relu(self.conv(data.x.float(), data.edge_index))
        x = F.dropout(G.global_mean_pool(x, data.batch), training=self.training)
        return F.log_softmax(self.out(x), dim=1)


def test_float32_only_model_with_data_argument_is_exported() -> None:
    graphs = [Data(torch.ones(size, 3), torch.tensor([[0], [1]])) for size in (2, 3)]
    export(DataArgumentModel(), "graph.dhn", data=Batch.from_data_list(graphs))


def test_custom_call_and_output_directory() -> None:
    Path("out").mkdir()
    exported = export(
        G.SAGEConv(3, 5),
        "graph.dhn",
        "out/m.dhn",
        call=lambda m, g: m(g.x, g.edge_index)[:, 4],
    )
    assert 'import "../graph.dhn"' in exported.path.read_text()
    assert scores(exported, Database(["a"], features={"f": {"a": [0, 0]}})).keys() == {
        "a"
    }
