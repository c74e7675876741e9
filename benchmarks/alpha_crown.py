"""Runs the corpus's alpha-CROWN baseline on one model and policy, and prints its bound and time as JSON.

The Python that runs it needs torch and safetensors. The time leaves out imports and loading.
"""

import argparse
import importlib
import json
import math
import re
import sys
import time
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

Box = dict[str, tuple[float, float]]
# For each policy of the corpus: the sign of its margin, the box of the root, and the
# quantifier, relation and box of its condition on neighbours.
POLICIES: dict[str, tuple[int, Box, tuple[str, str, Box] | None]] = {
    "clean": (
        -1,
        {"overdue_months": (0, 1)},
        ("forall", "Similar", {"overdue_months": (0, 3)}),
    ),
    "delinquent": (
        1,
        {"overdue_months": (12, math.inf)},
        ("exists", "Similar", {"overdue_months": (10, math.inf)}),
    ),
    "small": (
        -1,
        {"duration": (0, 10), "amount": (0, 2000)},
        ("forall", "Similar", {"duration": (0, 36)}),
    ),
    "long": (
        1,
        {"duration": (42, math.inf), "CheckingAccountBalance_geq_0": (1, 1)},
        None,
    ),
    "backmarker": (
        -1,
        {"grid": (10, math.inf)},
        ("forall", "DriverForm", {"finish": (4, math.inf)}),
    ),
    "favourite": (1, {"grid": (0, 1)}, ("exists", "DriverForm", {"finish": (0, 1)})),
}


def load_model(baseline: Any, shared: Path, name: str) -> Any:
    task, aggregate, size, _ = name.split("-")
    depth, width = map(int, size.split("x"))
    text = (shared / f"corpus/real/{name}.dhn").read_text()

    def read_constants(kind: str) -> dict[str, Any]:
        rows = re.findall(rf"const (\w+)\.{kind} = (\[.*\])", text)
        return {entity: torch.tensor(json.loads(row)).float() for entity, row in rows}

    schema = baseline.Schema.read(shared / f"data/{task}/schema.dhn")
    target = re.findall(r"accept\(x: (\w+)\)", text)[0]
    model = baseline.Sage(
        schema,
        target,
        aggregate,
        depth,
        width,
        read_constants("shift"),
        read_constants("scale"),
    )
    model.load_state_dict(load_file(shared / f"corpus/real/{name}.safetensors"))
    return model.requires_grad_(False)


def build_region(baseline: Any, model: Any, entity: str, box: Box) -> Any:
    """The values of `entity` that lie in `box` and in the declared ranges."""
    ranges = model.schema.columns[entity]
    return baseline.Region(
        entity,
        {
            name: (max(low, ranges[name][0]), min(high, ranges[name][1]))
            for name, (low, high) in box.items()
        },
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the directory with the corpus")
    parser.add_argument("model", help="a name such as credit-mean-2x64-plain")
    parser.add_argument("policy", choices=list(POLICIES))
    options = parser.parse_args()
    sys.path.insert(0, str(options.shared / "tools"))
    baseline = importlib.import_module("tree_bounds")
    model = load_model(baseline, options.shared, options.model)
    sign, box, condition = POLICIES[options.policy]
    region = build_region(baseline, model, model.target, box)
    if condition:
        quantifier, relation, neighbour_box = condition
        entity = model.schema.relations[relation][1]
        getattr(region, quantifier)[relation] = build_region(
            baseline, model, entity, neighbour_box
        )
    # The first steps of an optimiser import further modules.
    baseline.run_alpha_crown(model, region, sign, 2)
    started = time.perf_counter()
    bound = baseline.run_alpha_crown(model, region, sign)
    print(
        json.dumps(
            {"sign": sign, "bound": bound, "seconds": time.perf_counter() - started}
        )
    )


if __name__ == "__main__":
    main()
