"""The public `Encoding`: a `Layout` with conversions, which import torch only when they are called."""

from typing import Any

from ._database import Database
from ._layout import Layout


class Encoding(Layout):
    """The layout of a schema's databases as `Data` or `HeteroData`.

    For `Data`, `x` lists the unary relations and features that are its columns, and `edges` names a
    binary relation. For `HeteroData` both are dictionaries, by node type and by edge type, and
    `nodes` gives the entity of each node type that is not named as its entity. `rev_R` stands for
    `R` with its columns swapped.

    By default `x` is every unary relation that fits and then every feature, in the order declared.
    A schema with entities gives `HeteroData`, with the edge types `(A, "R", B)` and `(B, "rev_R", A)`,
    unless it has just one entity and one binary relation.
    """

    def to_pyg(self, database: Database) -> Any:
        """The database as `Data` or `HeteroData`."""
        from ._convert import to_pyg

        return to_pyg(self, database)

    def from_pyg(self, data: Any) -> Database:
        """Converts `Data` or `HeteroData` to a database. Raises `DhncheckError` if `data` does not fit the
        encoding.
        """
        from ._convert import from_pyg

        return from_pyg(self, data)
