"""A question with its files and options."""

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from . import _native
from ._database import Database
from ._files import File


class Options(TypedDict, total=False):
    """The options of the command line, with `_` for `-`."""

    max_degree: int | None
    max_size: int | None
    active_domain: bool
    assume: File | Sequence[File]
    exact: bool
    float32: bool
    timeout: float
    max_ticks: int | None
    engine: str | None
    jobs: int | None
    seed: int
    memory: str | int
    hint: File | Database | None
    data: File | Database | None
    at: str | int | Sequence[str | int]
    edits: int | None
    edits_per_value: int | None
    insert: str | Sequence[str]
    delete: str | Sequence[str]
    noise: str | Sequence[str] | Mapping[str, str | float]


class Check:
    """A property, stated as the name of a question and its arguments: `Check("subsumes", a, b, max_degree=8)`."""

    def __init__(self, question: str, *files: File, **options: Unpack[Options]) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(
                f"unknown option `{min(unknown)}`; the options are {', '.join(Options.__annotations__)}"
            )
        values: dict[str, object] = {
            name: value
            for name, value in options.items()
            if value is not None and value is not False
        }
        if isinstance(values.get("assume"), str | os.PathLike):
            values["assume"] = [values["assume"]]
        for name in values.keys() & {"at", "insert", "delete", "noise"}:
            values[name] = _list_items(values[name])
        for name in ("hint", "data"):
            if isinstance(database := values.get(name), Database):
                values[name] = self._write_database(database)
        self._arguments = (question, files, values)
        self.native = _native.Check(*self._arguments)

    def _write_database(self, database: Database) -> Path:
        """Writes `database` to a file that lasts as long as this check."""
        directory = tempfile.mkdtemp(prefix="dhncheck-")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        path = Path(directory, "data.facts")
        path.write_text(str(database), encoding="utf-8")
        return path

    def run(self, **command_options: object) -> dict[str, Any]:
        """Decides the question with these further options, and returns its JSON report."""
        question, files, values = self._arguments
        native = _native.Check(question, files, values | command_options)
        report: dict[str, Any] = json.loads(native.run())
        return report


def _list_items(option: object) -> list[str]:
    """Converts one item, a sequence of items, or a mapping to items `KEY=VALUE`."""
    if isinstance(option, Mapping):
        return [f"{key}={amount}" for key, amount in option.items()]
    if isinstance(option, Iterable) and not isinstance(option, str):
        return [str(item) for item in option]
    return [str(option)]
