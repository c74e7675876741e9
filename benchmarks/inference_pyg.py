"""The PyTorch Geometric side of inference.py: a two-layer GNN of width 32."""

import argparse
import json
import time
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from inference_data import LABELS
from safetensors.torch import load_file, save_file
from torch_geometric.nn import GraphConv, SAGEConv
from torch_geometric.utils import to_torch_csr_tensor

WIDTH = 32
# For each kind of layer: its class, its aggregate, and its names for the linear maps
# of the neighbours and of the value itself.
LAYERS = {
    "GraphConv": (GraphConv, "sum", "lin_rel", "lin_root"),
    "SAGEConv": (SAGEConv, "mean", "lin_l", "lin_r"),
}


def build_network(kind: str) -> Any:
    layer = LAYERS[kind][0]
    convolutions = {"conv0": layer(len(LABELS), WIDTH), "conv1": layer(WIDTH, WIDTH)}
    return torch.nn.ModuleDict({**convolutions, "out": torch.nn.Linear(WIDTH, 1)})


def export_model(directory: Path, kind: str) -> None:
    """Writes KIND.dhn and its weights."""
    torch.manual_seed(0)
    save_file(build_network(kind).state_dict(), directory / f"{kind}.safetensors")
    _, aggregate, neighbour_linear, root_linear = LAYERS[kind]
    lines = ['import "schema.dhn"', f'weights "{kind}.safetensors"']
    lines.append(f"let h0(x) = [{', '.join(f'{label}(x)' for label in LABELS)}]")
    for i, inputs in enumerate([len(LABELS), WIDTH]):
        message = (
            f"conv{i}.{neighbour_linear}({aggregate} y where E(y, x) {{ h{i}(y) }})"
        )
        lines += [
            f"linear conv{i}.{neighbour_linear}({inputs} -> {WIDTH})",
            f"linear conv{i}.{root_linear}({inputs} -> {WIDTH}) nobias",
            f"let h{i + 1}(x) = relu({message} + conv{i}.{root_linear}(h{i}(x)))",
        ]
    lines += [f"linear out({WIDTH} -> 1)", "accept(x) = out(h2(x)) > 0"]
    (directory / f"{kind}.dhn").write_text("\n".join(lines) + "\n")


def read_graph(directory: Path, graph_format: str) -> tuple[Any, Any]:
    """Reads the graph. The ids are used as row indices, so PyG does not have to renumber them."""
    edges = torch.tensor(pd.read_csv(directory / "E.csv").to_numpy().T).contiguous()
    tables = [pd.read_csv(directory / f"{label}.csv") for label in LABELS]
    members = [torch.tensor(table["id"].to_numpy()) for table in tables]
    size = 1 + max(int(ids.max()) for ids in [edges, *members] if ids.numel())
    features = torch.zeros(size, len(LABELS))
    for column, ids in enumerate(members):
        features[ids, column] = 1
    if graph_format == "csr":
        edges = to_torch_csr_tensor(edges.flip(0), size=(size, size))
    return features, edges


def run_inference(directory: Path, kind: str, graph_format: str, output: Path) -> None:
    """Writes the scores, and prints the times, which leave out Python's imports."""
    started = time.perf_counter()
    model = build_network(kind).eval()
    model.load_state_dict(load_file(directory / f"{kind}.safetensors"))
    features, edges = read_graph(directory, graph_format)

    def time_forward_pass() -> tuple[Any, float]:
        forward_started = time.perf_counter()
        with torch.inference_mode():
            hidden = model["conv0"](features, edges).relu_()
            scores = model["out"](model["conv1"](hidden, edges).relu_())[:, 0].numpy()
        return scores, time.perf_counter() - forward_started

    scores, cold_seconds = time_forward_pass()
    table = pd.DataFrame({"accept": scores > 0, "score": scores})
    table.to_csv(output, index_label="value")
    total = time.perf_counter() - started
    print(
        json.dumps(
            {
                "total_seconds": total,
                "inference_seconds": min(cold_seconds, time_forward_pass()[1]),
            }
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("kind", choices=LAYERS)
    parser.add_argument("--form", choices=["edge_index", "csr"], default="csr")
    parser.add_argument("--scores", type=Path, help="without it, export the model")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message="Sparse")
    if options.scores:
        run_inference(options.directory, options.kind, options.form, options.scores)
    else:
        export_model(options.directory, options.kind)


if __name__ == "__main__":
    main()
