"""The mutation testing script, `scripts/plant_faults.py`."""

import runpy
import shutil
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/plant_faults.py"


def test_mutated_build_uses_its_own_target_directory(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    copy = tmp_path / "target/planted"
    for name, text in {
        "Cargo.toml": '[package]\nname = "tiny"\nedition = "2024"\n',
        "src/lib.rs": "",
        "tests/all.rs": "",
    }.items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_text(text)
    (tmp_path / "scripts").mkdir()
    script = runpy.run_path(shutil.copy(SCRIPT, f"{tmp_path}/scripts"))
    monkeypatch.setenv("CARGO_TARGET_DIR", str(tmp_path / "target"))

    assert Path(script["build_tests"]()["all"]).is_relative_to(copy)
    assert list((tmp_path / "target").iterdir()) == [copy]
