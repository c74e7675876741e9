"""`robust`, and the keywords for real data."""

from pathlib import Path

import pytest

import dhncheck

DATA = "E(a, b) E(a, c) P(b) P(c) E(d, b)"


def write_inputs() -> None:
    Path("data.facts").write_text(DATA)
    Path("rule.dhn").write_text(
        'import "plain.dhn"\naccept(x) = exists y { E(x, y) and P(y) }'
    )


def test_robust_reports_each_value() -> None:
    write_inputs()
    result = dhncheck.robust("rule.dhn", "data.facts", delete="E", edits=2, radius=True)
    assert result.verdict == "fails"
    radii = {row["value"]: row["radius"] for row in result.report["values"]}
    assert radii == {"a": 1, "b": 2, "c": 2, "d": 0}
    assert result.witness is not None and result.witness.edits is not None
    assert result.witness.edits["deleted"] in ({"E": [["b", "d"]]}, {"E": [["d", "b"]]})
    assert dhncheck.robust("rule.dhn", "data.facts", delete="E", edits=1, at_least=0.75)


def test_hint_counts_the_real_witnesses() -> None:
    write_inputs()
    result = dhncheck.empty("rule.dhn", hint="data.facts")
    assert result.report["in_data"]["values"] == ["a", "d"]
    assert "2 of 4 real values" in repr(result)


def test_data_may_be_a_database() -> None:
    write_inputs()
    witness = dhncheck.empty("rule.dhn", data="data.facts", at="d").witness
    assert dhncheck.empty("rule.dhn", data=witness, at="d").verdict == "fails"
    assert dhncheck.empty("rule.dhn", data=witness, at="b")


def test_budget_without_data_is_refused() -> None:
    write_inputs()
    with pytest.raises(dhncheck.DhncheckError, match="need `data`"):
        dhncheck.empty("rule.dhn", edits=1, delete="E")
