"""Databases, and their text as `.facts` files."""

import json
from dataclasses import dataclass, field

from ._schema import quote_identifier


@dataclass
class Database:
    """Values, facts and features."""

    #: The names of the values. In PyTorch Geometric, the nodes of each type come in this order.
    domain: list[str]
    #: The tuples of each relation. Entities are unary facts, and symmetric facts go in both directions.
    facts: dict[str, list[tuple[str, ...]]] = field(default_factory=dict)
    #: For each feature, the vector of each value that has it.
    features: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def members(self, entity: str | None) -> list[str]:
        """The values of an entity, or all values."""
        if entity is None:
            return self.domain
        entity_rows = set(self.facts.get(entity, []))
        return [value for value in self.domain if (value,) in entity_rows]

    def __str__(self) -> str:
        """The text of a `.facts` file."""
        mentioned = {
            value for rows in self.facts.values() for row in rows for value in row
        }
        lines = [
            f"value {quote_value(value)}"
            for value in self.domain
            if value not in mentioned
        ]
        for relation, rows in self.facts.items():
            lines += [
                f"{quote_identifier(relation)}({', '.join(map(quote_value, row))})"
                for row in rows
            ]
        for feature, vectors in self.features.items():
            for value, vector in vectors.items():
                lines.append(
                    f"{quote_identifier(feature)}({quote_value(value)}) = {vector[0] if len(vector) == 1 else vector}"
                )
        return "".join(f"{line}\n" for line in lines)


def quote_value(value: str) -> str:
    """Formats the name `value` for a `.facts` file, in quotes unless it is a plain identifier."""
    is_plain = (
        value.isascii() and value.isidentifier() and value not in ("root", "value")
    )
    return (
        value
        if is_plain and quote_identifier(value) == value
        else json.dumps(value, ensure_ascii=False)
    )
