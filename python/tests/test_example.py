"""The worked example of `docs/chinook.md`."""

import runpy
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "chinook"


def test_example_proves_one_property_and_refutes_another(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setattr(sys, "argv", ["run.py", "--output", "out", "--timeout", "300"])
    runpy.run_path(str(EXAMPLE / "run.py"), run_name="__main__")
    stdout = capsys.readouterr().out
    assert "\nholds: " in stdout
    assert "\nfails: " in stdout
    assert "PyTorch Geometric flags the witness too" in stdout


def test_sqlite_file_loads_as_the_generated_database() -> None:
    shop = runpy.run_path(str(EXAMPLE / "shop.py"))
    with (
        closing(shop["generate_tables"]()) as generated,
        closing(sqlite3.connect("shop.sqlite")) as file,
    ):
        generated.backup(file)
        assert shop["read_database"](generated) == shop["load_database"](
            Path("shop.sqlite")
        )
