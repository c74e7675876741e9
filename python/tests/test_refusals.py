"""Errors of `export`. Each message names the cause, and the output directory is unchanged."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as G
from models import Model, build_conv_model, build_function_model
from torch import nn
from torch_geometric.data import Data, HeteroData

from dhncheck import DhncheckError, Encoding, Mismatch, Unsupported, export
from dhncheck.nn import DHNLayer


def assert_export_raises(
    error_type: type[Exception],
    expected_message: str,
    model: Any,
    schema: Any = "graph.dhn",
    **options: Any,
) -> None:
    original_files = {file: file.read_bytes() for file in Path().iterdir()}
    with pytest.raises(error_type, match=re.escape(expected_message)):
        export(model, schema, **options)
    assert {file: file.read_bytes() for file in Path().iterdir()} == original_files


UNSUPPORTED: dict[str, Callable[[], Any]] = {
    "the layer `GATConv` cannot be exported in `conv`": lambda: build_conv_model(
        G.GATConv(3, 4)
    ),
    "`SoftmaxAggregation`": lambda: build_conv_model(G.SAGEConv(3, 4, "softmax")),
    "`cached=True`": lambda: build_conv_model(G.GCNConv(3, 4, cached=True)),
    "a layer that takes 7 columns": lambda: build_conv_model(G.SAGEConv(7, 4)),
    '`mode="graph"`': lambda: build_function_model(G.LayerNorm(4)),
    "`elu` cannot be exported in `middle` (ELU)": lambda: build_function_model(
        nn.ELU()
    ),
    "approximate='tanh'": lambda: build_function_model(nn.GELU("tanh")),
    "track_running_stats=False": lambda: build_function_model(
        nn.BatchNorm1d(4, track_running_stats=False)
    ),
    "training=self.training": lambda: build_function_model(F.dropout),
    "`softmax` anywhere but": lambda: build_function_model(nn.Softmax(dim=1)),
    "the operation `gt`": lambda: build_function_model(lambda x: x * (x > 0)),
    "through a view": lambda: build_function_model(
        lambda x: (x[:, :2].clamp_(max=50), x)[1]
    ),
    "indexing": lambda: build_function_model(lambda x: x[1:]),
    "`edge_weight`": lambda: Model(
        lambda m, x, e, _: m.conv(x, e, torch.ones(3)), conv=G.GraphConv(3, 1)
    ),
}


@pytest.mark.parametrize("expected_message", UNSUPPORTED)
def test_unsupported(expected_message: str) -> None:
    assert_export_raises(Unsupported, expected_message, UNSUPPORTED[expected_message]())


@pytest.mark.parametrize("layer", [G.SAGEConv, G.GCNConv])
def test_message_passing_hook_is_unsupported(layer: Any) -> None:
    def clamp_output(module: Any, inputs: Any, output: Any) -> Any:
        return output.clamp(max=50)

    message_hook_layer, aggregation_hook_layer = layer(3, 1), layer(3, 1)
    message_hook_layer.register_message_forward_hook(clamp_output)
    aggregation_hook_layer.aggr_module.register_forward_hook(clamp_output)
    assert_export_raises(Unsupported, "a hook", message_hook_layer)
    assert_export_raises(Unsupported, "a hook", aggregation_hook_layer)


def test_edge_type_missing_from_encoding_is_unsupported() -> None:
    conv = G.HeteroConv({("User", "likes", "User"): G.SAGEConv(2, 1)})
    assert_export_raises(
        Unsupported,
        "'likes'",
        Model(lambda m, x, edges, _: m.conv(x, edges), conv=conv),
        "shop.dhn",
    )


def test_mismatch_on_random_database_raises() -> None:
    assert_export_raises(
        Mismatch, "of a random database", build_function_model(lambda x: x / x.size(0))
    )


def build_graph(*edges: tuple[int, int], x: Any = None, **attributes: Any) -> Any:
    return Data(
        torch.zeros(2, 3) if x is None else x, torch.tensor(edges).t(), **attributes
    )


def test_mismatch_on_user_data_raises() -> None:
    data = build_graph((0, 1), x=torch.ones(2, 3), edge_weight=torch.tensor([5.0]))
    assert_export_raises(Mismatch, "of your data", G.GraphConv(3, 1), data=data)


def test_data_that_violates_the_schema_raises() -> None:
    model = build_conv_model(G.SAGEConv(3, 4))
    assert_export_raises(
        DhncheckError, "0 -> 1 2 times", model, data=build_graph((0, 1), (0, 1))
    )
    assert_export_raises(
        DhncheckError, "no such node", model, data=[build_graph((0, 2))]
    )
    assert_export_raises(
        DhncheckError,
        "other than 0 and 1 for `P`",
        model,
        data=build_graph((0, 1), x=torch.full((2, 3), 0.5)),
    )
    assert_export_raises(
        DhncheckError,
        "`f`",
        model,
        data=build_graph((0, 1), x=torch.tensor([[0.0, 0, 7], [0, 0, 0]])),
    )
    assert_export_raises(DhncheckError, "this is HeteroData", model, data=HeteroData())
    assert_export_raises(
        DhncheckError,
        "one direction",
        G.SAGEConv(1, 1),
        "plain.dhn",
        data=build_graph((0, 1), x=torch.ones(2, 1)),
    )


def test_sparse_adjacency_matrix_raises() -> None:
    data = Data(torch.zeros(2, 3), adj_t=torch.eye(2).to_sparse())
    with pytest.raises(DhncheckError, match="a sparse matrix"):
        Encoding("graph.dhn").from_pyg(data)


def test_ambiguous_output_or_lazy_weights_raise() -> None:
    assert_export_raises(DhncheckError, "`positive`", G.SAGEConv(3, 3))
    assert_export_raises(
        DhncheckError, "`target`", Model(lambda m, x, *_: x), "shop.dhn"
    )
    assert_export_raises(DhncheckError, "no weights yet", G.SAGEConv(-1, 1))


def test_overwrite_is_required_and_replaces_only_exports() -> None:
    export(G.SAGEConv(3, 1), "graph.dhn")
    assert_export_raises(DhncheckError, "overwrite=True", G.SAGEConv(3, 1))
    assert_export_raises(
        DhncheckError,
        "did not come from `export`",
        G.SAGEConv(3, 1),
        path="plain.dhn",
        overwrite=True,
    )
    assert_export_raises(
        Mismatch,
        "PyTorch gives",
        build_function_model(lambda x: x / x.size(0)),
        overwrite=True,
    )
    export(G.GraphConv(3, 1), "graph.dhn", overwrite=True)
    assert "lin_rel" in Path("model.dhn").read_text()


def test_model_is_left_in_training_mode() -> None:
    model = build_function_model(nn.BatchNorm1d(4))
    export(model, "graph.dhn")
    assert model.training
    assert model.middle.num_batches_tracked == 0


def test_invalid_encodings_and_patterns_raise() -> None:
    with pytest.raises(DhncheckError, match="cannot be a column"):
        Encoding("shop.dhn", x={"Item": ["age"]})
    with pytest.raises(DhncheckError, match="goes from User to Item"):
        Encoding("shop.dhn", edges={("Item", "to", "User"): "Buys"})
    with pytest.raises(ValueError, match="must connect"):
        DHNLayer(1, 1, [[(1, 2)]])
