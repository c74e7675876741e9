"""Trains a heterogeneous GraphSAGE model to flag premium customers, exports it, and checks two properties."""

import argparse
import sqlite3
from pathlib import Path
from typing import Any

import shop
import torch
from torch_geometric.nn import HeteroConv, SAGEConv

import dhncheck

EXAMPLE_DIRECTORY = Path(__file__).parent
WIDTH = 8
EPOCHS = 300


class PremiumClassifier(torch.nn.Module):  # type: ignore[misc,unused-ignore]
    """Two layers, so that messages from tracks reach a customer through their invoices."""

    def __init__(self, edge_types: list[Any]) -> None:
        super().__init__()
        self.convs = torch.nn.ModuleList(
            HeteroConv(
                {
                    edge_type: SAGEConv(inputs, WIDTH, aggr="max")
                    for edge_type in edge_types
                }
            )
            for inputs in (1, WIDTH)
        )
        self.out = torch.nn.Linear(WIDTH, 1)

    def forward(self, x_dict: Any, edge_index_dict: Any) -> Any:
        x_dict = {
            **x_dict,
            "Invoice": x_dict["Invoice"] / 10,
            "Track": x_dict["Track"] / 10,
        }
        for conv in self.convs:
            x_dict = {
                name: x.relu() for name, x in conv(x_dict, edge_index_dict).items()
            }
        return self.out(x_dict["Customer"]).squeeze(-1)


def train(data: Any, labels: Any) -> Any:
    torch.manual_seed(0)
    model = PremiumClassifier(data.edge_types)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=1e-3)
    for _ in range(EPOCHS):
        optimiser.zero_grad()
        logits = model(data.x_dict, data.edge_index_dict)
        torch.nn.functional.binary_cross_entropy_with_logits(
            logits, labels.float()
        ).backward()
        optimiser.step()
    is_correct = (model(data.x_dict, data.edge_index_dict) > 0) == labels
    print(f"trained: correct on {is_correct.sum()} of {len(labels)} training customers")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--chinook",
        type=Path,
        help="a Chinook SQLite file to use instead of synthetic data",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("target/chinook"),
        help="the output directory for the model",
    )
    parser.add_argument(
        "--timeout", type=float, default=60, help="seconds for each property"
    )
    arguments = parser.parse_args()
    try:
        database = shop.load_database(arguments.chinook)
    except sqlite3.Error as cause:
        parser.error(f"cannot read {arguments.chinook}: {cause}")

    encoding = dhncheck.Encoding(EXAMPLE_DIRECTORY / "schema.dhn")
    data = encoding.to_pyg(database)
    model = train(data, torch.tensor(shop.compute_premium_labels(database)))
    arguments.output.mkdir(parents=True, exist_ok=True)
    exported = dhncheck.export(
        model, encoding, arguments.output / "model.dhn", data=data, overwrite=True
    )

    for rule in ("notable.dhn", "spender.dhn"):
        result = dhncheck.subsumes(
            EXAMPLE_DIRECTORY / rule, exported, timeout=arguments.timeout
        )
        print(f"\n{result}")
        if result.witness is not None:
            graph = result.witness.to_pyg()
            logit = model(graph.x_dict, graph.edge_index_dict)[0].item()
            outcome = (
                "flags the witness too"
                if logit > 0
                else "rounds the witness the other way"
            )
            print(f"PyTorch Geometric {outcome}: its logit is {logit:.6g}")


if __name__ == "__main__":
    main()
