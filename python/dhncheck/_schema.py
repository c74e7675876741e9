"""The declarations of a `.dhn` file, as `dhncheck info` reports them, and quoting for `.dhn` source."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from . import _native
from ._errors import DhncheckError
from ._files import File

_KEYWORDS = re.compile(
    "accept|and|as|assume|const|count|entity|exists|false|feature|fn|forall|import|irreflexive|key|let|linear"
    "|max|mean|min|nobias|not|or|param|ratio|relation|sum|symmetric|true|weights|where"
)


def quote_identifier(name: str) -> str:
    """Puts `name` in backticks if it is a keyword or not a plain identifier."""
    is_plain = re.fullmatch(
        r"[A-Za-z_]\w*(\.\w+)*", name, re.ASCII
    ) and not _KEYWORDS.fullmatch(name)
    return name if is_plain else f"`{name}`"


def quote_path(path: Path | str) -> str:
    """Formats `path` as a `.dhn` string literal, which has no escapes."""
    text = Path(path).as_posix()
    if re.search('["\r\n]', text):
        raise DhncheckError(
            f"a path in a `.dhn` file cannot contain a quote or a line break: {text!r}"
        )
    return f'"{text}"'


@dataclass(frozen=True)
class Relation:
    name: str
    #: The entity of each column, if it has one.
    columns: list[str | None]
    symmetric: bool
    irreflexive: bool
    #: Each key, as a list of column indices.
    keys: list[list[int]]


@dataclass(frozen=True)
class Feature:
    name: str
    entity: str | None
    width: int
    low: float
    high: float


@dataclass(frozen=True)
class Schema:
    path: Path
    entities: list[str]
    #: The relations other than entities, in the order of their declarations.
    relations: dict[str, Relation]
    features: dict[str, Feature]

    @staticmethod
    def read_file(file: File) -> "Schema":
        path = Path(file).resolve()
        if not path.is_file():
            raise DhncheckError(f"cannot read {file}: there is no such file")
        schema = json.loads(_native.read_schema(path))
        return Schema(
            path,
            schema["entities"],
            {
                relation["name"]: Relation(**relation)
                for relation in schema["relations"]
            },
            {feature["name"]: Feature(**feature) for feature in schema["features"]},
        )

    def get_relations_of_arity(self, arity: int) -> list[Relation]:
        return [
            relation
            for relation in self.relations.values()
            if len(relation.columns) == arity
        ]
