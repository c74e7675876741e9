"""Shared fixtures. Tests of the command run the binary that cargo has built, unless `DHNCHECK` names another."""

import os
import signal
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]

os.environ.setdefault("DHNCHECK", str(ROOT / "target" / "debug" / "dhncheck"))
torch.set_num_threads(1)
# A background job of a shell inherits an ignored SIGINT, which the tests of Ctrl-C send.
signal.signal(signal.SIGINT, signal.default_int_handler)

SCHEMAS = {
    "graph.dhn": "relation E(a, b)\nrelation P(id)\nfeature f[2](id) in [-1, 1]\n",
    "plain.dhn": "relation E(a, b) symmetric irreflexive\nrelation P(id)\n",
    "shop.dhn": """
        entity User, Item
        relation Buys(user: User, item: Item)
        relation Follows(fan: User, idol: User) key(fan)
        relation Vip(id: User)
        feature age(id: User) in [1, 3]
        feature size[3](id: Item) in [0, 0.1]
    """,
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Runs each test in a new directory that contains the schemas, with a fixed torch seed."""
    for name, text in SCHEMAS.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
