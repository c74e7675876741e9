"""The questions, their results, and witnesses in PyTorch Geometric."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch_geometric.nn as G

import dhncheck


def write_rule(name: str, accept: str, schema: str = "plain.dhn") -> Path:
    Path(name).write_text(f'import "{schema}"\naccept(x) = {accept}\n')
    return Path(name)


def test_result_is_truthy_only_for_holds() -> None:
    has_p_neighbour = write_rule("some.dhn", "exists y { E(x, y) and P(y) }")
    has_neighbour = write_rule("any.dhn", "exists y { E(x, y) }")
    assert dhncheck.subsumes(has_neighbour, has_p_neighbour)
    assert dhncheck.nonempty(has_p_neighbour).witness is not None
    assert dhncheck.empty(
        has_p_neighbour, max_degree=0, active_domain=False, max_size=None
    )
    Path("no-p.dhn").write_text('import "plain.dhn"\nassume forall x { not P(x) }')
    Path("all-p.dhn").write_text('import "plain.dhn"\nassume forall x { P(x) }')
    assert dhncheck.equivalent(has_neighbour, has_p_neighbour, assume="all-p.dhn")
    with pytest.warns(dhncheck.VacuityWarning, match="some.dhn accepts nothing"):
        assert dhncheck.subsumes(
            has_neighbour, has_p_neighbour, assume="no-p.dhn"
        ).report["vacuous"]

    refuted = dhncheck.equivalent(has_neighbour, has_p_neighbour)
    assert not refuted
    assert refuted.verdict == "fails"
    assert repr(refuted).startswith(
        "fails: any.dhn accepts a value that some.dhn rejects\n  root a\n  E(a, b)"
    )

    tie = write_rule("tie.dhn", "max(0.1 * P(x) + 0.2 * P(x), 0) > 0.3")
    unknown = dhncheck.empty(tie, float32=True, max_size=1)
    assert not unknown
    assert repr(unknown).startswith("unknown: ")


def test_default_verdict_matches_pytorch_in_float32() -> None:
    model = G.SAGEConv(3, 1)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    model.lin_l.weight.data[0, 0], model.lin_l.bias.data[0] = 1, -0.7
    exported = dhncheck.export(model, "graph.dhn")
    ratio_rule = write_rule(
        "most.dhn", "ratio y where E(y, x) { P(y) } >= 0.7", "graph.dhn"
    )
    assert dhncheck.subsumes(exported, ratio_rule, max_degree=10, exact=True)
    witness = dhncheck.subsumes(exported, ratio_rule, max_degree=10).witness
    assert witness is not None
    data = witness.to_pyg()
    assert model(data.x, data.edge_index)[0].item() <= 0


def test_overwrite_does_not_affect_a_copy_of_the_previous_export() -> None:
    database = dhncheck.Database(["a"], {"P": [("a",)]}, {"f": {"a": [0.5, 0.5]}})
    first = dhncheck.export(G.SAGEConv(3, 1), "graph.dhn")
    Path("old.dhn").write_text(first.path.read_text())
    expected = dhncheck.scores(first, database)
    second = dhncheck.export(G.SAGEConv(3, 1), "graph.dhn", overwrite=True)
    assert dhncheck.scores("old.dhn", database) == expected
    assert dhncheck.scores(second, database) != expected


def test_bad_input_raises() -> None:
    with pytest.raises(dhncheck.DhncheckError, match="Nothing"):
        dhncheck.empty(write_rule("bad.dhn", "Nothing(x)"))
    with pytest.raises(TypeError, match="max_degre"):
        dhncheck.empty("bad.dhn", max_degre=3)  # type: ignore[call-arg]


def test_pytorch_reproduces_a_witness() -> None:
    model = G.GraphConv(3, 1)
    torch.nn.init.constant_(model.lin_rel.weight, 1)
    exported = dhncheck.export(model, "graph.dhn", threshold=4)
    result = dhncheck.empty(exported)
    assert result.witness is not None
    data = result.witness.to_pyg()
    score = model(data.x, data.edge_index)[0].item() - 4
    assert score == pytest.approx(result.report["at_root"][0]["score"], abs=1e-4)
    assert dhncheck.scores(exported, result.witness)[
        result.witness.root
    ] == pytest.approx(score, abs=1e-4)


def test_database_round_trips_through_pyg() -> None:
    encoding = dhncheck.Encoding("shop.dhn")
    database = dhncheck.Database(
        ["u", "i", "j"],
        {
            "User": [("u",)],
            "Item": [("i",), ("j",)],
            "Buys": [("u", "j")],
            "Vip": [("u",)],
        },
        {"age": {"u": [2.0]}, "size": {"i": [0.0, 0.1, 0.0], "j": [0.1, 0.1, 0.1]}},
    )
    data = encoding.to_pyg(database)
    assert data["User"].x.tolist() == [[1, 2]]
    assert data["Item", "rev_Buys", "User"].edge_index.tolist() == [[1], [0]]
    round_tripped = encoding.from_pyg(data)
    assert round_tripped.facts["Buys"] == [("User:0", "Item:1")]
    assert round_tripped.features["size"]["Item:1"] == [0.1, 0.1, 0.1]


def test_importing_the_package_does_not_import_torch() -> None:
    script = "import sys, dhncheck; assert 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(dhncheck.__file__).parents[1],
        check=True,
    )
