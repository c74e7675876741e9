"""Random databases that satisfy the declarations of a schema."""

import itertools
import random
from collections.abc import Iterator

from ._database import Database
from ._schema import Relation, Schema

#: The probability of including each possible binary fact. Low densities give isolated nodes and one-way
#: edges; high ones give loops and several neighbours.
_DENSITIES = (0.3, 0.0, 0.1, 0.6, 0.2, 1.0)
_MAX_ENTITY_SIZE = 6
_DATABASE_COUNT = 24


def generate_databases(
    schema: Schema, *, nonempty_entities: bool
) -> Iterator[Database]:
    """Yields a fixed sequence of small databases. If `nonempty_entities` is true, no entity is empty."""
    rng = random.Random(0)
    for density in itertools.islice(itertools.cycle(_DENSITIES), _DATABASE_COUNT):
        database = Database([])
        for entity_index, entity in enumerate(schema.entities or [""]):
            size = rng.randint(
                1 if nonempty_entities or entity_index == 0 else 0, _MAX_ENTITY_SIZE
            )
            values = [f"v{len(database.domain) + offset}" for offset in range(size)]
            database.domain += values
            if entity:
                database.facts[entity] = [(value,) for value in values]
        for relation in [
            *schema.get_relations_of_arity(1),
            *schema.get_relations_of_arity(2),
        ]:
            probability = 0.5 if len(relation.columns) == 1 else density
            database.facts[relation.name] = _generate_facts(
                relation, database, probability, rng
            )
        for feature in schema.features.values():
            database.features[feature.name] = {
                value: [
                    rng.uniform(feature.low, feature.high) for _ in range(feature.width)
                ]
                for value in database.members(feature.entity)
            }
        yield database


def _generate_facts(
    relation: Relation, database: Database, probability: float, rng: random.Random
) -> list[tuple[str, ...]]:
    candidates = list(itertools.product(*map(database.members, relation.columns)))
    rng.shuffle(candidates)
    rows: list[tuple[str, ...]] = []
    for row in candidates:
        if rng.random() >= probability or (relation.irreflexive and row[0] == row[1]):
            continue
        extended_rows = list(
            dict.fromkeys([*rows, row, *([row[::-1]] if relation.symmetric else [])])
        )
        if all(
            len({tuple(fact[column] for column in key) for fact in extended_rows})
            == len(extended_rows)
            for key in relation.keys
        ):
            rows = extended_rows
    return rows
